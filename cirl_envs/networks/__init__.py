"""Road networks: links, the turns between them, and their attributes."""
