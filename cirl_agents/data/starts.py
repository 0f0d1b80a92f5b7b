"""A test of whether logged starts came from a model's start distribution.

Pearson's χ² raises false alarms when most states expect less than one start. Each of the bounds
here holds at any sample size, and Bonferroni's correction joins them.
"""

import numpy as np

from cirl_envs.arrays import Floats, Ints

FALSE_ALARM_RATE = 1e-6


def start_p_value(counts: Ints, initial: Floats) -> float:
    """A conservative p-value for `counts` (S,) being independent draws from `initial` (S,)."""
    from scipy import special

    if counts[initial == 0].any():
        return 0.0
    counts, chances = counts[initial > 0], initial[initial > 0]
    if len(chances) == 1:
        return 1.0
    draws = int(counts.sum())
    excess = counts / draws - chances

    # One state with too many or too few: exact binomial tails. Of the states with no start, the
    # likeliest has the least.
    some = np.r_[np.flatnonzero(counts), np.where(counts, 0, chances).argmax()]
    seen, due = counts[some], chances[some]
    tails = special.bdtr(seen, draws, due), special.bdtrc(seen - 1, draws, due)
    bounds = [2 * len(chances) * min(tail.min() for tail in tails)]

    # A range of states, by number or by chance: the Dvoretzky-Kiefer-Wolfowitz inequality.
    for ordered in (excess, excess[np.argsort(chances, kind="stable")]):
        bounds.append(2 * np.exp(-2 * draws * np.abs(ordered.cumsum()).max() ** 2))

    # Many small differences: McDiarmid's inequality for the L1 distance, whose mean is de Moivre's.
    chances, alike = np.unique(chances, return_counts=True)
    above = np.minimum(np.floor(draws * chances) + 1, draws)
    ways = -np.log(draws + 1) - special.betaln(above + 1, draws - above + 1)
    mass = np.exp(ways + special.xlogy(above, chances) + special.xlog1py(draws - above, -chances))
    mean = 2 * (above * (1 - chances) * mass) @ alike / draws
    bounds.append(np.exp(-draws * max(np.abs(excess).sum() - mean, 0) ** 2 / 2))
    return min(1.0, len(bounds) * float(min(bounds)))
