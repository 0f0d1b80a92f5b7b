"""Solvers and agents for constrained inverse reinforcement learning.

The public names are listed in `__init__.pyi`. Each is imported on first use, so that the command
line starts at once.
"""

from importlib.util import find_spec as _find_spec

import lazy_loader as _lazy_loader

__getattr__, _, __all__ = _lazy_loader.attach_stub(__name__, __file__)

if _find_spec("stable_baselines3") is None:  # so that help() and `import *` work without the extra
    __all__ = sorted(set(__all__) - {"GradeCallback", "LagrangianPPO", "train_ppo"})


def __dir__() -> list[str]:
    return list(__all__)
