"""A run's events, and how the folder and W&B show them."""
