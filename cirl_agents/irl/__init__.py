"""Reward classes, estimators and the trainer."""
