"""Agents that learn from reset and step alone, and their exact grades."""
