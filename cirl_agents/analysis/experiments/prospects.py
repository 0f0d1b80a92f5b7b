"""The ambiguity that an expert in another model would leave.

Each expert has prices and potentials of its own, so the weights that fit two are those that fit
each. Which budgets bind in the new model depends on the true reward. The rank condition with all of
them counted as binding holds whatever it is, and is the proof that an experiment settles it.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from cirl_agents.analysis.evidence import CLEAR_ROOM, Evidence, unobserved
from cirl_agents.analysis.fitting_set import FittingSet
from cirl_agents.analysis.sources import Sources
from cirl_agents.analysis.subspaces import intersection
from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.irl.results import Fit, SharedFit
from cirl_agents.irl.tasks import Task
from cirl_agents.planning.ending import PayingLoop
from cirl_agents.planning.plans import best_response
from cirl_agents.planning.regularizers import is_steep
from cirl_agents.solvers.forward import Solution
from cirl_envs.arrays import Bools, Floats

Settles = Literal["for every reward that fits", "if the fit is right", "no"]
ALWAYS: Settles = "for every reward that fits"
IF_RIGHT: Settles = "if the fit is right"


@dataclass(frozen=True)
class Prospect:
    """An expert with the fitted reward in a `task`. Directions are (D, n), in the data's scales.

    Attributes:
        left: the directions that are still open after it.
        at_most: how many are under any reward that fits.
    """

    task: Task
    solution: Solution
    left: Floats
    at_most: int
    settles: Settles


class Prospects:
    """What other experts would add to the `fitting` set of a converged, maybe `sampled` `fit`."""

    def __init__(self, fit: Fit | SharedFit, fitting: FittingSet) -> None:
        self.fit, self.fitting, self._sources = fit, fitting, Sources(fitting)
        self.open, self.scales = self._sources.directions, fitting.weight_scales
        logs = any(isinstance(task.expert, Demonstrations) for task in fitting.evidence.tasks)
        self.sampled = logs or fit.agreement is not None or fit.log_likelihood is not None

    def of(self, task: Task) -> Prospect:
        """Raises what `solve` raises."""
        fit = self.fit
        solution = fit._reward.plan([task], {}).tasks[0]
        blind = unobserved([task], fit.rewards, fit.regularizer)
        fitting = FittingSet(blind.solved(fit.weights, [solution]))
        sources = Sources(fitting)
        left = intersection(self.open, self._rescaled(sources.directions, fitting))
        harmless = intersection(self._harmless, self._rescaled(sources.constants(), fitting))
        worst = self._widest
        if is_steep(fit.regularizer):  # Otherwise another reward leaves other actions unused.
            hidden = fitting.weights_of(fitting.flat(_may_bind(blind) | fitting.movable))
            worst = intersection(worst, self._rescaled(hidden, fitting))
        sure, likely = (intersection(x, harmless).shape[1] >= x.shape[1] for x in (worst, left))
        settles = ALWAYS if sure and likely else IF_RIGHT if likely else "no"
        return Prospect(task, solution, left, max(worst.shape[1], left.shape[1]), settles)

    @cached_property
    def _harmless(self) -> Floats:
        return self._sources.constants()

    @cached_property
    def _widest(self) -> Floats:
        """What the data may leave open. A log does not prove that a budget was slack."""
        fitting, evidence = self.fitting, self.fitting.evidence
        if not self.sampled:
            return self.open
        if not is_steep(self.fit.regularizer):  # Nor does it prove which actions are unused.
            return np.eye(len(self.scales))
        return fitting.weights_of(fitting.flat(_may_bind(evidence) | fitting.movable))

    def _rescaled(self, directions: Floats, own: FittingSet) -> Floats:
        moved = directions * (self.scales / own.weight_scales)[:, None]
        return np.linalg.qr(moved)[0]


def _may_bind(evidence: Evidence) -> Bools:
    """The weights, and the multipliers of the budgets that some policy would reach."""
    problem = evidence.problem
    found = np.ones(problem.size, bool)
    for index in range(len(problem.budgets)):
        step = -np.eye(1, problem.size, problem.n_weights + index)[0]
        terms = [x for x in problem.terms if problem.n_weights + index in x.prices]
        try:
            dearest = [best_response(x.dynamics, x.change(step)).occupancy for x in terms]
        except PayingLoop:
            continue
        own = dict(zip(terms, dearest, strict=True))
        masses = [own.get(x, np.zeros(x.dynamics.shape)) for x in problem.terms]
        found[problem.n_weights + index] = problem.margins(masses)[index] <= CLEAR_ROOM
    return found
