"""What an expert in another model would add to what the data tell."""
