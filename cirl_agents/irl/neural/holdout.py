"""The episodes that are held out in turn to choose a network's ridge, and to measure its noise."""

from collections.abc import Iterator

import numpy as np

from cirl_agents.irl.neural.objectives import Objective
from cirl_agents.irl.tasks import clusters_of
from cirl_envs.arrays import Bools, Floats
from cirl_envs.errors import Message, Remedy

FOLDS = 3
MOST_NOISE = 0.15  # of the learned reward's variance, and roughly the share of regret on a new map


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


def noise_doubts(rewards: Floats, by_fold: Floats) -> Iterator[Message]:
    """The doubt, if any, about (U,) rewards, by the jackknife over those without each fold."""
    centred = by_fold - by_fold.mean(axis=1, keepdims=True)
    noise = (len(by_fold) - 1) * centred.var(axis=0).mean()
    if noise > MOST_NOISE * rewards.var() > 0:
        yield Message(
            "The log is too short for this network: fits to parts of it disagree, so that about "
            f"{min(noise / rewards.var(), 1):.0%} of the learned reward's variance is noise. Plans "
            "in another model may be poor.",
            Remedy("log more episodes"),
            Remedy("use fewer {}", features=...),
        )
