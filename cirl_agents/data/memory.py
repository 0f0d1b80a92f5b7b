"""Whether a log's observations are states: given one and its action, the past should tell nothing.

The step before is shuffled among the steps of the same pair, which leaves a Markov log as likely
as it was. The statistic is the log-likelihood of each outcome given its pair and that step.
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


def memory_doubts(demos: Demonstrations, reached: Ints) -> tuple[str, ...]:
    """The doubt, if any, about a numbered log whose steps have `reached` (T,) these states."""
    pairs = _codes(demos.states, demos.actions)
    follows = (demos.times > 0) & np.append(False, np.diff(step_numbers(demos)) == 1)
    before = np.where(follows, np.roll(pairs, 1) + 1, 0)
    outcomes = reached + 1
    if demos.rewards is not None:
        means = np.bincount(pairs, demos.rewards) / np.bincount(pairs)
        outcomes = _codes(outcomes, demos.rewards > means[pairs])
    steps = np.flatnonzero(reached != UNKNOWN)
    if not len(steps := steps[:: max(-(-len(steps) // _MOST_STEPS), 1)]):
        return ()
    steps = steps[np.argsort(pairs[steps], kind="stable")]
    pairs, contexts, outcomes = pairs[steps], _codes(pairs[steps], before[steps]), outcomes[steps]

    def likelihood(order: Ints) -> float:
        counts = np.bincount(_codes(contexts[order], outcomes))
        return float(xlogy(counts, counts).sum())

    rng = np.random.default_rng(0)
    shuffled = [
        likelihood(np.argsort(pairs + rng.random(len(pairs)) / 2)) for _ in range(_SHUFFLES)
    ]
    gain = likelihood(np.arange(len(pairs))) - np.mean(shuffled)
    if gain <= max(_DEVIATIONS * max(float(np.std(shuffled)), 1), _LEAST_NATS * len(pairs)):
        return ()
    return (
        "The observations are not states: what follows one and its action also depends on the step "
        f"before, by {gain / len(pairs):.2g} nats a step. The model averages over what is hidden, "
        "so its returns and costs may be wrong for any plan. Add what is missing to the "
        "observation, or stack recent ones.",
    )


def _codes(first: Ints, second: Ints | Bools) -> Ints:
    """A number from 0 for each combination of two columns of numbers from 0."""
    import pandas as pd

    return pd.factorize(first.astype(np.int64) * (int(second.max()) + 1) + second)[0]
