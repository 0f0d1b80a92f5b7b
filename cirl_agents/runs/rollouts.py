"""Simulated episodes: to fit, or to hold exact figures against."""

from collections.abc import Sequence
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
from scipy.special import stdtrit

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.estimates import episode_sums
from cirl_agents.data.rollouts.collecting import collect
from cirl_agents.errors import DataWarning
from cirl_agents.planning.evaluation import Evaluation
from cirl_agents.planning.units import Units
from cirl_envs import CMDP
from cirl_envs.arrays import Floats
from cirl_envs.sampling import mean_and_error
from cirl_envs.time_limit import default_limit

CONFIDENCE = 0.95


@dataclass(frozen=True)
class MeanInterval:
    """A mean over episodes, and its Student's t interval."""

    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class Rollouts:
    """Discounted sums as simulation gives them."""

    episodes: int
    seed: int
    confidence: float
    expected_return: MeanInterval
    expected_costs: tuple[MeanInterval, ...]


def roll_out(cmdp: CMDP, behaviour: Evaluation, episodes: int | None, seed: int) -> Demonstrations:
    """So many episodes, or the default number."""
    if episodes is None:
        episodes = _default_episodes(_length(cmdp, behaviour))
    limit = default_limit(cmdp) if Units.of(cmdp).open_ended else None
    env = gym.make("cirl/Tabular-v0", cmdp=cmdp)
    demos = collect(env, behaviour, episodes, seed=seed, max_steps=limit)
    if limit is not None and (cut := np.count_nonzero(~demos.terminated)):
        DataWarning._issue(
            f"{cut:,} of {episodes:,} rollouts had not ended after {limit:,} steps, and were cut "
            "off. At discount 1 their totals lack all that would follow."
        )
    return demos


def simulate(
    models: Sequence[CMDP],
    behaviours: Sequence[Evaluation],
    shares: Floats,
    episodes: int | None,
    seed: int,
) -> Rollouts:
    """Roll out episodes, each in a model that is drawn by these `shares`."""
    if episodes is None:
        episodes = _default_episodes(float(shares @ [*map(_length, models, behaviours)]))
    counts, parts = np.random.default_rng(seed).multinomial(episodes, shares), []
    for index in np.flatnonzero(counts).tolist():
        cmdp, own_seed = models[index], seed * len(models) + index
        demos = roll_out(cmdp, behaviours[index], int(counts[index]), own_seed)
        paid = np.column_stack([x for x in (demos.rewards, demos.costs) if x is not None])
        parts.append(episode_sums(demos, cmdp.discount, paid))
    means, errors = mean_and_error(np.concatenate(parts))
    widths = stdtrit(episodes - 1, (1 + CONFIDENCE) / 2) * errors
    pairs = zip(means.tolist(), widths.tolist(), strict=True)
    first, *others = (MeanInterval(mean, mean - width, mean + width) for mean, width in pairs)
    return Rollouts(episodes, seed, CONFIDENCE, first, tuple(others))


def _length(cmdp: CMDP, behaviour: Evaluation) -> float:
    """About how many steps an episode takes."""
    if cmdp.discount == 1:
        return float(behaviour.visits.sum())
    return float(default_limit(cmdp) * behaviour.occupancy[..., ~cmdp.terminal, :].sum())


def _default_episodes(length: float) -> int:
    """1,000 episodes, cut to about two million steps, but at least 10."""
    return int(np.clip(2e6 / max(length, 1), 10, 1000))
