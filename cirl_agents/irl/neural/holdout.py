"""The episodes that are held out in turn to choose a network's ridge."""

from collections.abc import Iterator

import numpy as np

from cirl_agents.irl.neural.objectives import Objective
from cirl_agents.irl.tasks import clusters_of
from cirl_envs.arrays import Bools, Floats

FOLDS = 3


def folds_of(whole: Objective, seed: int) -> Iterator[tuple[Objective, list[Floats]]]:
    """For each fold, the objective without it, and each task's (S, A) choices in it.

    Groups stay together, and the order of the episodes does not matter. There may be no fold.
    """
    if not (logs := whole.logs):
        return
    counts, clusters = whole.counts(), clusters_of([*logs.values()])
    marks = np.zeros(max(labels.max() for labels in clusters) + 1)
    for (index, log), labels in zip(logs.items(), clusters, strict=True):
        common = counts[index][log.states, log.actions] * (log.times + 1)
        marks += np.bincount(labels.repeat(log.lengths), common, len(marks))
    if len(informative := np.flatnonzero(marks)) < FOLDS:
        return
    order = informative[marks[informative].argsort(kind="stable")]
    fold_of = np.full(len(marks), -1)
    fold_of[order] = np.random.default_rng(seed).permutation(len(order)) % FOLDS
    for fold in range(FOLDS):
        held: dict[int, Bools] = {}
        for index, labels in zip(logs, clusters, strict=True):
            out = fold_of[labels] == fold
            held[index] = out & (whole.likelihood is not None or not out.all())
        pairs = zip(whole.counts(held), whole.problem.terms, strict=True)
        choices = [table * term.dynamics.possible for table, term in pairs]
        if any(table.any() for table in choices):
            yield whole.without(held), choices
