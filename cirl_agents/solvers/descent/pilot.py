"""A first guess of θ for many tasks, from a fit to a few of them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from cirl_agents.errors import CirlError
from cirl_agents.planning.dynamics import MANY_TASKS
from cirl_agents.solvers.descent.dual import DualPoint
from cirl_agents.solvers.problem import Problem
from cirl_envs.arrays import Floats

PILOT_TASKS = 12


def pilot_guess(
    problem: Problem, fit: Callable[[Problem, Sequence[int]], DualPoint | None]
) -> Floats | None:
    """The weights that `fit` finds for some terms by index, with each cost's median multiplier.

    None if the terms are too few to gain by it, or if that fit fails.
    """
    if len(problem.terms) < MANY_TASKS or not problem.n_weights:
        return None
    random, count = np.random.default_rng(0), problem.n_weights
    chosen = random.choice(len(problem.terms), PILOT_TASKS, replace=False).tolist()
    with suppress(CirlError):
        if (found := fit(pilot := _of_some(problem, chosen), chosen)) is not None:
            prices = (found.parameters * pilot.scales)[count:]  # Tasks may differ in their units.
            by_name = defaultdict(list)
            for budget, price in zip(pilot.budgets, prices, strict=True):
                by_name[budget.name].append(price)
            usual = {name: np.median(own) for name, own in by_name.items()}
            guesses = [usual.get(x.name, 0.0) for x in problem.budgets]
            return np.append(found.parameters[:count], guesses / problem.scales[count:])
    return None


def _of_some(problem: Problem, chosen: Sequence[int]) -> Problem:
    terms = [problem.terms[index] for index in chosen]
    entries = np.unique(np.concatenate([x.entries for x in terms]))
    whole = sum(x.share for x in terms)
    placed = [
        replace(x, entries=entries.searchsorted(x.entries), share=x.share / whole) for x in terms
    ]
    budgets = [problem.budgets[x - problem.n_weights] for x in entries[problem.n_weights :]]
    return replace(problem, terms=placed, budgets=budgets)
