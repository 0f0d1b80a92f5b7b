"""Whether a log's observations are states: given one and its action, the past should tell nothing.

The step before, or the time, is shuffled among the steps of the same pair, which leaves a Markov
log as likely as it was. The statistic is the log-likelihood of each outcome given both.
"""

import numpy as np
from scipy.special import xlogy

from cirl_agents.data.demonstrations import UNKNOWN, Demonstrations
from cirl_agents.data.times import step_numbers
from cirl_envs.arrays import Bools, Ints

_MOST_STEPS = 50_000
_SHUFFLES = 20
_DEVIATIONS = 8  # of the shuffles' own spread, beyond which chance is no explanation
_LEAST_NATS = 0.01  # a step; less is real but harmless, as Blackjack's naturals are
_EPISODE_NATS = 0.05  # A deadline or a hidden key shows only once in an episode, however long.
_AGES_PER_DOUBLING = 2


def memory_doubts(demos: Demonstrations, reached: Ints) -> tuple[str, ...]:
    """The doubt, if any, about a numbered log whose steps have `reached` (T,) these states."""
    pairs = _codes(demos.states, demos.actions)
    follows = (demos.times > 0) & np.append(False, np.diff(step_numbers(demos)) == 1)
    before = np.where(follows, np.roll(pairs, 1) + 1, 0)
    outcomes = reached + 1
    columns = [x for x in (demos.rewards, demos.costs) if x is not None]
    for values in np.column_stack(columns).T if columns else ():
        means = np.bincount(pairs, values) / np.bincount(pairs)
        outcomes = _codes(outcomes, values > means[pairs])
    steps = np.flatnonzero(reached != UNKNOWN)
    if len(steps) > _MOST_STEPS:  # A fixed stride could miss every episode's last step.
        steps = np.random.default_rng(0).choice(steps, _MOST_STEPS, replace=False)
    if not len(steps):
        return ()
    steps = steps[np.argsort(pairs[steps], kind="stable")]
    ages = np.ceil(_AGES_PER_DOUBLING * np.log2(demos.times + 1.0)).astype(np.int64)
    for what, past, least in (
        ("the step before", before, _LEAST_NATS),
        (
            "the time in the episode",
            ages,
            min(_LEAST_NATS, _EPISODE_NATS * len(demos) / len(pairs)),
        ),
    ):
        if (gain := _gain(pairs[steps], past[steps], outcomes[steps])) > least:
            return (
                "The observations are not states: what follows one and its action also depends on "
                f"{what}, by {gain:.2g} nats a step. The model averages over what is hidden, so "
                "its returns and costs may be wrong for any plan. Add what is missing to the "
                "observation, or stack recent ones.",
            )
    return ()


def _gain(pairs: Ints, past: Ints, outcomes: Ints) -> float:
    """The nats a step that the past adds to the sorted pairs, or zero if chance explains them."""
    contexts = _codes(pairs, past)

    def likelihood(order: Ints) -> float:
        counts = np.bincount(_codes(contexts[order], outcomes))
        return float(xlogy(counts, counts).sum())

    rng = np.random.default_rng(0)
    shuffled = [
        likelihood(np.argsort(pairs + rng.random(len(pairs)) / 2)) for _ in range(_SHUFFLES)
    ]
    gain = likelihood(np.arange(len(pairs))) - np.mean(shuffled)
    return float(gain / len(pairs)) if gain > _DEVIATIONS * max(float(np.std(shuffled)), 1) else 0.0


def _codes(first: Ints, second: Ints | Bools) -> Ints:
    """A number from 0 for each combination of two columns of numbers from 0."""
    import pandas as pd

    return pd.factorize(first.astype(np.int64) * (int(second.max()) + 1) + second)[0]
