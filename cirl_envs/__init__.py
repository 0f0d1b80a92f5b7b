"""Constrained Markov decision processes, and Gymnasium environments with costs.

Importing this package registers the `cirl/` environments.
"""

from cirl_envs.cmdp import CMDP
from cirl_envs.files import load_cmdp, save_cmdp
from cirl_envs.registration import register_environments
from cirl_envs.time_limit import horizon

__all__ = ["CMDP", "horizon", "load_cmdp", "save_cmdp"]

register_environments()
