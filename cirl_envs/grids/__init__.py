"""A continuous system as a model on a grid of points."""
