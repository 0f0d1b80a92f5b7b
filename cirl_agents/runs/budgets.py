"""From the words of --budgets and --pooled-budgets to the limits of a model or a scenario."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from cirl_agents.runs.parsing import ESTIMATE, named_budgets
from cirl_agents.runs.scenario import Scenario
from cirl_agents.runs.settings import EvaluateConfig, TrainConfig
from cirl_envs import CMDP
from cirl_envs.arrays import Floats
from cirl_envs.errors import InputError, Remedy


def chosen_budgets(
    names: Sequence[str], own: Iterable[float], budgets: Sequence[float | str] | None
) -> Floats:
    """(K,) the `own` budgets under any --budgets. One that is to be estimated stays as it is."""
    own, listed = list(own), ", ".join(names) or "it has none"
    if budgets is None or tuple(budgets) == (ESTIMATE,):
        return np.array(own, float)
    if named := named_budgets(budgets):
        if unknown := [name for name in named if name not in names]:
            raise InputError(f"--budgets names {unknown[0]!r}, which is no cost here ({listed}).")
        budgets = tuple(map(named.get, names, own))
    if len(budgets) != len(names):
        raise InputError(
            f"--budgets needs one value for each of the model's costs ({listed}), "
            f"but got {len(budgets)}. Or name those to change, as NAME=VALUE."
        )
    return np.array([y if x == ESTIMATE else x for x, y in zip(budgets, own, strict=True)], float)


def with_budgets_of(config: TrainConfig | EvaluateConfig, scenario: Scenario) -> Scenario:
    """`scenario` with --budgets in each task, and with --pooled-budgets beside its own."""
    tasks, names = scenario.tasks, scenario.cost_names
    pooled = {**scenario.pooled, **named_budgets(config.pooled_budgets)}
    # One that is to be estimated is no limit until it is known.
    pooled |= dict.fromkeys(estimated_costs(config.pooled_budgets, names), np.inf)
    if unknown := [name for name in pooled if name not in names]:
        raise InputError(
            f"--pooled-budgets names {unknown[0]!r}, which is no cost here "
            f"({', '.join(names) or 'there are none'}).",
            *[Remedy("train with it among the {}", costs=...)] * scenario.on_roads,
        )
    if config.budgets is not None and tuple(config.budgets) != (ESTIMATE,):
        named = named_budgets(config.budgets)
        if not (named or scenario.lone) and len(names) > 1:
            raise InputError("With several tasks and costs, give --budgets as NAME=VALUE.")
        if both := [name for name in named or names if name in pooled]:
            raise InputError(
                f"The budget for {both[0]!r} is pooled, in place of each task's own. Set it with "
                "--pooled-budgets alone."
            )
        tasks = [replace(task, cmdp=with_budgets(task.cmdp, config.budgets)) for task in tasks]
    return Scenario(tasks, pooled)


def with_budgets(cmdp: CMDP, budgets: tuple[float | str, ...] | None) -> CMDP:
    """`cmdp` under the values of --budgets, if any. One that is to be estimated stays as it is."""
    if budgets is None or tuple(budgets) == (ESTIMATE,):
        return cmdp
    return cmdp.replace(budgets=chosen_budgets(cmdp.constraint_names, cmdp.budgets, budgets))


def estimated_costs(budgets: Sequence[float | str], names: Sequence[str]) -> list[str]:
    """The costs whose budgets the words of a flag leave to the fit."""
    if tuple(budgets) == (ESTIMATE,):
        return list(names)
    given = named_budgets(budgets) or dict(zip(names, budgets, strict=False))
    return [name for name, x in given.items() if x == ESTIMATE]
