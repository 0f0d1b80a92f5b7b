"""What estimated models add to the error of the outcomes, besides their part in the weights'.

The changed model is drawn anew, as its log might have given it. If the fit's model comes from the
same log, the same draw moves the weights too, and the two errors may add up or cancel.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cirl_agents.decisions.outcomes import Reached
from cirl_agents.errors import ConvergenceError, EndlessError, InfeasibleError
from cirl_agents.irl.estimators.likelihood.information import Information
from cirl_agents.irl.intervals import Examined
from cirl_agents.irl.noise.influence import Influence, tally_of
from cirl_agents.irl.noise.refits import LARGE_MODEL, Refits
from cirl_agents.irl.noise.sampling import drawn_error, sharing
from cirl_agents.irl.tasks import Task
from cirl_agents.planning.unrolling import source_of
from cirl_envs.arrays import Floats

DRAWS, FEW_DRAWS = 80, 16


def drawn_errors(
    start: Reached, peak: Examined | None, seed: int | None
) -> tuple[Floats, Floats, float]:
    """The errors of n draws in the J outcomes at fixed weights, and in the peak's weights.

    With them comes the share of the draws that had no solution. n is zero for exact models.
    """
    tasks, outcomes = start.outcomes.tasks, start.outcomes
    count = 0 if peak is None else len(peak.here.weights)
    if not sharing([task.cmdp for task in tasks]):
        return np.zeros((0, len(start.values))), np.zeros((0, count)), 0.0
    fitted, influences = _influences(peak)
    models = [task.cmdp for task in (*tasks, *fitted)]
    groups = sharing(models)
    large = sum(task.cmdp._given_transitions.nnz for task in tasks) > LARGE_MODEL
    every_seed = np.random.default_rng(seed).integers(
        2**63, size=(FEW_DRAWS if large else DRAWS, len(groups))
    )
    direct, moves = [], []
    for seeds in every_seed.tolist():
        drawn, move = list(tasks), np.zeros(count)
        for index, own_seed in (
            (i, x) for x, group in zip(seeds, groups, strict=True) for i in group
        ):
            tally = tally_of(models[index])
            assert tally is not None
            error = drawn_error(models[index], tally, own_seed)
            if index < len(tasks):
                drawn[index] = replace(tasks[index], cmdp=error.added_to(models[index]))
            else:
                move += influences[index - len(tasks)].of(error)
        try:
            there = outcomes.moved_to(drawn).at(start.weights)
        except (InfeasibleError, EndlessError, ConvergenceError):
            continue
        direct.append(there.values - start.values)
        moves.append(move)
    shapes = (len(direct), len(start.values)), (len(direct), count)
    return (
        np.reshape(direct, shapes[0]),
        np.reshape(moves, shapes[1]),
        1 - len(direct) / len(every_seed),
    )


def _influences(peak: Examined | None) -> tuple[Sequence[Task], dict[int, Influence]]:
    if peak is None:
        return [], {}
    tasks = [replace(task, cmdp=source_of(task.cmdp)) for task in peak.tasks]
    refits, models = Refits(peak.here, tasks, peak.rewards), [task.cmdp for task in tasks]
    return tasks, refits.influences(peak.here, Information.of(peak.here).inverse, models)
