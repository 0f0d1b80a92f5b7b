"""Environments whose states and actions are vectors."""
