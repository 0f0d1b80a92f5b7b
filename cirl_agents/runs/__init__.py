"""Whole experiments: their configuration, folders, metrics, pictures and W&B. Prints nothing."""
