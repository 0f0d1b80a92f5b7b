"""Solvers and agents for constrained inverse reinforcement learning.

Each name is imported on first use, so that the command line starts at once.
"""

from importlib import import_module

_MODULES = {
    "data.demonstrations": "Demonstrations",
    "data.estimates": "estimate_occupancy log_likelihood",
    "data.files": "load_demonstrations save_demonstrations",
    "data.rollouts": "collect",
    "errors": "ConvergenceError InfeasibleError Interrupted UnboundedError",
    "irl.comparison": "Comparison compare_rewards",
    "irl.features": "Features ready_features",
    "irl.fit": "Fit fit_reward",
    "irl.rewards": "LinearRewards",
    "irl.trainer": "IRLTrainer Training",
    "planning.evaluation": "Evaluation evaluate_policy",
    "planning.regularizers": "Entropy",
    "runs.folder": "load_run",
    "solvers.balls": "L1Ball L2Ball LinfBall",
    "solvers.forward": "Solution solve",
    "solvers.loop": "Progress",
    "solvers.lp": "LP",
    "solvers.newton": "Newton",
    "solvers.npg": "NPG",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
