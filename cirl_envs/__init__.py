"""Constrained Markov decision processes, and Gymnasium environments with costs.

Importing this package registers the `cirl/` environments.
"""

from cirl_envs.cmdp import CMDP
from cirl_envs.files import load_cmdp, save_cmdp
from cirl_envs.grids.building import discretize
from cirl_envs.grids.grid import Grid
from cirl_envs.networks.loading import load_network
from cirl_envs.networks.network import Network
from cirl_envs.registration import register_environments
from cirl_envs.time_limit import horizon
from cirl_envs.toy_text import from_gymnasium

__all__ = [
    "CMDP",
    "Grid",
    "Network",
    "discretize",
    "from_gymnasium",
    "horizon",
    "load_cmdp",
    "load_network",
    "save_cmdp",
]

register_environments()
