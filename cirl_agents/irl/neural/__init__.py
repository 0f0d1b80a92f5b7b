"""Rewards that a PyTorch module gives. Only `modules.py` imports PyTorch."""
