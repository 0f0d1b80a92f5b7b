"""Solvers and agents for constrained inverse reinforcement learning."""
