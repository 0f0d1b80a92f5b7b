"""Constrained Markov decision processes, and Gymnasium environments with costs."""

from cirl_envs.cmdp import CMDP

__all__ = ["CMDP"]
