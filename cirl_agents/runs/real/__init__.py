"""Runs in an environment that has no table: on a grid, by exploring, or from samples alone."""
