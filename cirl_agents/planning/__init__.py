"""Regularizers, Bellman operators, linear systems, evaluation and advantages."""
