"""Holding a fit against its demonstrations: their sums side by side, and a test of fit."""
