"""The regularizers, solvers and estimators that settings name, and whether they go together.

Each solver and estimator is asked what it takes. A user's own regularizer is named module:Name.
"""

import inspect
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, NoReturn

import numpy as np

import cirl_agents
from cirl_agents.data.rollouts.generators import keeping_global_generators
from cirl_agents.irl.estimators.protocol import Estimator
from cirl_agents.irl.fit import refusal_of
from cirl_agents.irl.results import SharedFit
from cirl_agents.irl.tasks import Task
from cirl_agents.learners.rounds import refusal as learner_refusal
from cirl_agents.planning.policies import uniform_policy
from cirl_agents.planning.regularizers import KL, Regularizer
from cirl_agents.planning.units import Units
from cirl_agents.planning.unrolling import unrolled
from cirl_agents.runs.settings import CLASSES, LEARNERS, TrainConfig
from cirl_agents.solvers.forward import Solution
from cirl_agents.solvers.loop import Demands
from cirl_envs import CMDP
from cirl_envs.arrays import Floats
from cirl_envs.errors import InputError, Remedy, needing_extra


def _classes(flag: str) -> dict[str, Any]:
    return {name: getattr(cirl_agents, kind) for name, kind in CLASSES[flag].items()}


BOUNDS = _classes("bound")
SOLVERS = _classes("solver")
REGULARIZERS = _classes("regularizer")


@dataclass(frozen=True)
class Unloaded:
    """Stands for a user's regularizer in a stored result: reading a folder runs no code."""

    source: str

    def value(self, occupancy: Floats) -> float:
        self.refuse()

    def gradient(self, occupancy: Floats) -> Floats:
        self.refuse()

    def refuse(self) -> NoReturn:
        """Say how to supply the real one."""
        raise InputError(
            f"This needs the run's own regularizer, {self.source!r}, and a run folder imports no "
            "code. If you trust it, name it again: evaluate's --regularizer module:Name, or "
            "load_run(path, regularizer=...)."
        )


def regularizer_name(config: TrainConfig) -> str:
    """--regularizer, with "auto" decided."""
    default = "none" if config.solver in LEARNERS and config.task == "rl" else "entropy"
    return default if config.regularizer == "auto" else config.regularizer


def make_regularizer(
    name: str, weight: float = 1.0, models: Sequence[CMDP] = ()
) -> Regularizer | None:
    """The regularizer of this name. KL is to the even policy of the `models`, or of one pair."""
    if ":" in name:
        return import_regularizer(name, weight)
    if name == "kl":
        if len(models) == 1 and (grid := models[0]._grid) is not None:
            return KL(np.tile(grid.action_shares(), (models[0].n_states, 1)), weight)
        allowed = models[0].allowed if models else np.ones((1, 1), bool)
        if not all(np.array_equal(cmdp.allowed, allowed) for cmdp in models):
            raise InputError(
                "kl has one reference, so all tasks need the same states and allowed actions.",
                Remedy("use {}", regularizer="entropy"),
            )
        return KL(uniform_policy(allowed), weight)
    if name not in (*REGULARIZERS, "none"):
        raise InputError(
            f"--regularizer is {name!r}, but must be one of {', '.join(REGULARIZERS)} or none, or "
            "your own as module:Name."
        )
    return None if name == "none" else REGULARIZERS[name](weight)


def solver_options(config: TrainConfig) -> dict[str, Any]:
    """The arguments of `solve` and `fit_reward` that the settings give."""
    own = {name: x for name in ("step_size", "updates") if (x := getattr(config, name)) is not None}
    solver = SOLVERS[config.solver](**own) if config.solver in SOLVERS else None
    return {"solver": solver, "tol": config.tol, "max_steps": config.max_steps}


def solver_refusal(config: TrainConfig, regularizer: str) -> str | None:
    """Why the solver takes no problem with the regularizer of this name, or None if it may."""
    if config.solver in LEARNERS:
        return learner_refusal(make_regularizer(regularizer))
    solver, fits = solver_options(config)["solver"], config.task == "irl"
    curved = fits and (bool(config.ridge) or config.bound == "l2")
    return solver._refusal(Demands(make_regularizer(regularizer), fits, curved)) if solver else None


def likelihood_refusal(config: TrainConfig) -> str | None:
    """Why the likelihood does not suit the settings. A user's own regularizer is not imported."""
    name = regularizer_name(config)
    regularizer = make_regularizer(name) if name in (*REGULARIZERS, "none") else Unloaded(name)
    return refusal_of("likelihood", regularizer, solver_options(config)["solver"])


def estimator_name(config: TrainConfig) -> Literal["auto", "likelihood", "occupancy"]:
    """--estimator, with "auto" decided unless the method has no use for it."""
    unused = config.method == "cloning" or ":" in config.method or config.candidates
    if config.estimator != "auto" or unused:
        return config.estimator
    # A sample may spend less than any policy can, and the occupancy's price is then infinite.
    logged = config.demos is not None or config.on_roads or config.estimates
    logged |= config.reward != "linear" or config.way == "explore"
    return "likelihood" if logged and not likelihood_refusal(config) else "occupancy"


def unsuitable(config: TrainConfig) -> str | None:
    """What an estimator or a learner has against the other flags, if anything."""
    if config.estimator == "likelihood" and (refusal := likelihood_refusal(config)):
        remedy = "Use --regularizer entropy with no --solver, or use --estimator occupancy."
        return f"--estimator likelihood {refusal}. {remedy}"
    if config.intervals not in ("auto", "none") and estimator_name(config) != "likelihood":
        return "--intervals belongs to --estimator likelihood; add that, or drop it."
    if config.contrasts and (config.intervals == "none" or estimator_name(config) != "likelihood"):
        return "--contrasts needs the intervals of --estimator likelihood; add that, or drop it."
    if config.solver in LEARNERS and (refusal := solver_refusal(config, regularizer_name(config))):
        return f"--solver {config.solver} {refusal}; use --regularizer none or entropy."
    exact = config.solver not in LEARNERS and config.way != "samples"
    if config.reward != "linear" and exact and (refusal := likelihood_refusal(config)):
        return f"--reward {config.reward} {refusal}. Use --regularizer entropy with no --solver."
    return None


@contextmanager
def searching_here(*folders: Path) -> Iterator[None]:
    """Let imports find the modules of these `folders`, and then those of the current one."""
    search_path = list(sys.path)
    sys.path.extend(str(folder.resolve()) for folder in (*folders, Path()))
    try:
        yield
    finally:
        sys.path[:] = search_path


@contextmanager
def _importing(flag: str, source: str, needs: str) -> Iterator[Any]:
    """The object that module:Name names, which may be in the current folder."""
    module, _, name = source.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), name)) or module[-3:] == ".py":
        raise InputError(f"{flag} is {source!r}; for Mine in mine.py, write mine:Mine.")
    try:
        with searching_here():
            yield getattr(import_module(module), name)
    except (ImportError, AttributeError, SyntaxError, TypeError) as error:
        raise InputError(
            f"{flag} {source} cannot be made: {error}. Give a module in this folder or an "
            f"installed one, and in it {needs}."
        ) from None


def _imported(flag: str, source: str, needs: str, **offered: Any) -> tuple[Any, bool]:
    """The object that module:Name names, or what it makes.

    A class or function is called, with the `offered` arguments if it takes them. The second value
    says whether it did.
    """
    with _importing(flag, source, needs) as found:
        is_maker = isinstance(found, type) or inspect.isfunction(found)
        takes = is_maker and offered.keys() <= inspect.signature(found).parameters.keys()
        return found(**offered) if takes else found() if is_maker else found, takes


def import_object(flag: str, source: str, needs: str) -> Any:
    """That of a flag's module:Name, as it is."""
    with _importing(flag, source, needs) as found:
        return found


def import_function(flag: str, source: str) -> Any:
    """That of --features or --costs module:Name."""
    needs = "a function of observations and actions"
    if not callable(found := import_object(flag, source, needs)) or isinstance(found, type):
        raise InputError(f"{flag} {source} must be {needs}.")
    return found


def import_network(source: str, seed: int = 0) -> Any:
    """That of --reward module:Name. The `seed` draws its first parameters."""
    with needing_extra("torch", "A neural reward"):
        import torch
    needs = "a PyTorch module, or a class or function that makes one with no argument"
    with keeping_global_generators():
        torch.manual_seed(seed)
        made, _ = _imported("--reward", source, needs)
    if not isinstance(made, torch.nn.Module):
        raise InputError(f"--reward {source} must be {needs}.")
    return made


def import_estimator(source: str) -> Estimator:
    """That of --method module:Name."""
    made, _ = _imported("--method", source, "an estimator, or a class that needs no argument")
    if not isinstance(made, Estimator):
        raise InputError(f"--method {source} needs the method `estimate`.")
    return made


def import_regularizer(source: str, weight: float) -> Regularizer:
    """That of --regularizer module:Name."""
    needs = "a regularizer, or a class that needs no argument but weight"
    made, weighted = _imported("--regularizer", source, needs, weight=weight)
    if not isinstance(made, Regularizer):
        raise InputError(f"--regularizer {source} needs the methods `value` and `gradient`.")
    if weight != 1 and not weighted:
        raise InputError(f"{source} takes no argument `weight`; drop --regularizer-weight.")
    return made


def restored(
    result: Solution | SharedFit, tasks: Sequence[Task], regularizer: Regularizer
) -> Solution | SharedFit:
    """`result` with `regularizer`, which must give the value that the run's own gave."""
    if not isinstance(regularizer, Regularizer) or isinstance(regularizer, type):
        raise InputError(f"regularizer is {regularizer!r}; give the object, or 'module:Name'.")
    if isinstance(result, SharedFit):
        pairs = zip(result.tasks, tasks, strict=True)
        fits: Any = tuple(restored(fit, [task], regularizer) for fit, task in pairs)
        return replace(result, regularizer=regularizer, tasks=fits)
    cmdp = unrolled(tasks[0].cmdp)
    stored = Units.of(cmdp).normalized(result.expected_return - result.objective)
    value = float(regularizer.value(result._mass * ~cmdp.terminal[:, None]))
    rounding = 1e-12 * abs(result.objective)
    if not math.isclose(value, stored, rel_tol=1e-6, abs_tol=rounding):
        raise InputError(
            f"This is not the regularizer that the run used: on the stored occupancy it gives "
            f"{value:.7g}, and the run's gave {stored:.7g}. Restore its code, or train again."
        )
    return replace(result, regularizer=regularizer)
