"""What can be told about the cells' solvers before any of them runs."""

from collections.abc import Sequence
from importlib.util import find_spec

from cirl_agents.errors import RunWarning
from cirl_agents.learners import sampled_npg
from cirl_agents.runs.methods import regularizer_name, solver_refusal, unsuitable
from cirl_agents.runs.settings import TrainConfig
from cirl_envs.errors import InputError, Remedy, needing_extra


def check_solver(config: TrainConfig, discount: float | None, *, local: bool) -> None:
    """Refuse a solver that would fail at once. `local` says that it is to run on this machine."""
    name = regularizer_name(config)
    if problem := unsuitable(config):
        raise InputError(problem)
    if refusal := solver_refusal(config, name):
        suited = _shared([config])
        raise InputError(
            f"{config.solver} {refusal}, but the regularizer is {name}"
            f"{' by default' * (config.regularizer == 'auto')}.",
            *[Remedy(f'set regularizer = "{suited}" for it')] * bool(suited),
            Remedy("use another solver"),
        )
    if config.solver == "ppo" and local and find_spec("stable_baselines3") is None:
        with needing_extra("sb3", "ppo"):
            import stable_baselines3  # noqa: F401
    if config.solver == "sampled-npg" and discount is not None and config.steps is not None:
        sampled_npg.require_steps(config.steps, discount, sampled_npg.ENVIRONMENTS)


def warn_of_unlike_problems(configs: Sequence[TrainConfig]) -> None:
    """Warn if a default gives the solvers different problems to solve."""
    used: dict[str, set[str]] = {}
    for config in configs:
        used.setdefault(config.solver, set()).add(regularizer_name(config))
    groups: dict[str, list[str]] = {}
    for solver, names in used.items():
        groups.setdefault(" or ".join(sorted(names)), []).append(solver)
    if len(groups) < 2 or all(config.regularizer != "auto" for config in configs):
        return
    found = "; ".join(f"{name} for {' and '.join(solvers)}" for name, solvers in groups.items())
    remedy = "No regularizer suits them all: drop a solver, or name one in each [[grid]]."
    if shared := _shared(configs):
        remedy = f'Set regularizer = "{shared}" under [settings], and nowhere else.'
    RunWarning._issue(
        "These solvers solve different problems, so their returns cannot be compared. With the "
        f"defaults, the regularizer is {found}. {remedy}"
    )


def _shared(configs: Sequence[TrainConfig]) -> str | None:
    """A regularizer that the solvers of all the `configs` take."""
    names = ("entropy", "none")
    return next((x for x in names if not any(solver_refusal(one, x) for one in configs)), None)
