"""Runs and scores as tables."""
