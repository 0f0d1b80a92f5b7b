"""The same fit in other models: simulated estimates of its own, and rivals to them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cirl_agents.data.pooling import scaled_rows
from cirl_agents.errors import EndlessError, InfeasibleError
from cirl_agents.irl.estimators.likelihood.information import Information, logged_scores
from cirl_agents.irl.estimators.likelihood.model import Likelihood, LikelihoodPoint
from cirl_agents.irl.noise.influence import Influence, ModelError, influences
from cirl_agents.irl.noise.sampling import drawn_error, sharing
from cirl_agents.irl.rewards import RewardClass, feature_parts, offset_of, rewarded
from cirl_agents.irl.tasks import Task, problem_of
from cirl_agents.planning.bellman import SoftPlan, soft
from cirl_agents.planning.dynamics import Dynamics
from cirl_agents.planning.plans import first_plan
from cirl_agents.planning.policies import row_sums
from cirl_envs import CMDP
from cirl_envs.arrays import Bools, Floats

SIMULATIONS = 8  # They measure only what the first order leaves out, so a few do.
LARGE_MODEL = 200_000  # transitions, over which errors average out so that two simulations do


@dataclass(frozen=True)
class Simulated:
    """What n simulated models did to D weights and B budgets.

    Attributes:
        errors: (n, D), of the weights, less what is first order in the noise and in pooling.
        margins: (n, B), the changes of the budgets' multipliers or slacks, at fixed weights.
        false_information: (D, D), what their noise alone would add to Fisher's information.
        infeasible: whether some others could not meet the budgets.
    """

    errors: Floats
    margins: Floats
    false_information: Floats
    infeasible: bool


@dataclass(frozen=True)
class Refits:
    """The maximum `here` of the `tasks`, moved to other models by one step of Fisher scoring."""

    here: LikelihoodPoint
    tasks: Sequence[Task]
    rewards: RewardClass

    @property
    def expected_choices(self) -> list[Floats]:
        """Each task's (S, A) counts that the fit expects in the logged states."""
        pairs = zip(self.here.likelihood.counts, self.here.point.plans, strict=True)
        return [row_sums(counts)[:, None] * plan.policy for counts, plan in pairs]

    def influences(
        self, there: LikelihoodPoint, inverse: Floats, models: Sequence[CMDP]
    ) -> dict[int, Influence]:
        """Those of the `models` at a point in them, whose information has this `inverse`."""
        pairs = zip(models, self.tasks, strict=True)
        priced = [rewarded(cmdp, self.rewards, there.weights, x.features) for cmdp, x in pairs]
        found = influences(there, inverse, priced)
        for index, own in found.items():
            given = self.rewards, models[index], self.tasks[index].features
            (values, entered), offset = feature_parts(*given), offset_of(*given)
            parts = [] if entered is None else [entered @ there.weights]
            paid = own.model.given_reward
            if paid is not None and paid.ndim == 2:  # It has only the mean of what an end pays.
                if values.shape[:-1] == own.model.initial.shape:
                    parts.append(values @ there.weights * own.model.terminal)
                if offset is not None and offset.ndim == 1:
                    parts.append(offset * own.model.terminal)
            if parts:
                found[index] = replace(own, on_entry=np.sum(parts, axis=0))
        return found

    def largest_shift(self, rivals: Sequence[Sequence[CMDP]]) -> Floats:
        """(D,) how far the tasks' `rivals` move each weight; infinite if one loses it."""
        largest = np.zeros(len(self.here.weights))
        for index in range(max(map(len, rivals))):
            pairs = zip(rivals, self.tasks, strict=True)
            models = [own[index % len(own)] if own else task.cmdp for own, task in pairs]
            if (there := self._at(models, self.here.likelihood.counts)) is None:
                return largest + np.inf
            # A bound or a ridge leaves a score at the fit itself.
            information = Information.of(there)
            shift = np.abs(information.inverse @ (_score(there) - _score(self.here)))
            largest = np.where(np.isinf(information.errors()), np.inf, np.maximum(largest, shift))
        return largest

    def simulate(self, found: Mapping[int, Influence], seed: int | None) -> Simulated:
        """Take the fit as true, estimate its models anew, and fit the choices that it expects.

        `found` are the fit's own `influences`.
        """
        binding, expected = self.here.binding(), self.expected_choices
        groups = sharing([task.cmdp for task in self.tasks])
        large = sum(own.model._given_transitions.nnz for own in found.values()) > LARGE_MODEL
        count, errors, margins = 2 if large else SIMULATIONS, [], []
        false_information = np.zeros((len(self.here.weights),) * 2)
        for seeds in np.random.default_rng(seed).integers(2**63, size=(count, len(groups))):
            models, pulls = [task.cmdp for task in self.tasks], {}
            error = np.zeros(len(self.here.weights))
            for group, group_seed in zip(groups, seeds.tolist(), strict=True):
                for index in group:
                    own, guessed = found[index], found[index].tally.guessed
                    drawn = drawn_error(models[index], own.tally, group_seed)
                    error -= own.of(drawn)
                    if own.pooling_pull.nnz:  # Pool the drawn frequencies with the same guesses.
                        kept = scaled_rows(own.pooling_pull, 1 - guessed)
                        pulls[index] = kept - scaled_rows(drawn.transitions, guessed)
                        drawn = replace(drawn, transitions=drawn.transitions + pulls[index])
                    models[index] = drawn.added_to(models[index])._tallied(own.tally)
            if (there := self._at(models, expected)) is None:
                continue
            inverse = Information.of(there).inverse
            moved = self.influences(there, inverse, models) if pulls else {}
            error -= sum(moved[index].of(ModelError(pull)) for index, pull in pulls.items())
            errors.append(error + inverse @ _score(there))
            margins.append(there.binding(binding.active).margins - binding.margins)
            false_information += self._information_apart(there, binding.active)
        return Simulated(
            np.array(errors or [np.zeros_like(self.here.weights)]),
            np.array(margins or [np.zeros_like(binding.margins)]),
            false_information / max(len(errors), 1),
            infeasible=len(errors) < count,
        )

    def _information_apart(self, there: LikelihoodPoint, active: Bools) -> Floats:
        """(D, D) Fisher's information of the difference between the scores `there` and here."""
        total, expected = np.zeros((len(there.weights),) * 2), self.expected_choices
        both = zip(logged_scores(self.here, active), logged_scores(there, active), strict=True)
        for (index, states, scores), (*_, others) in both:
            apart = others - scores
            apart -= self.here.point.plans[index].policy[states, None] @ apart
            rows = (np.sqrt(expected[index][states])[..., None] * apart).reshape(-1, len(total))
            total += rows.T @ rows
        return total

    def _at(self, models: Sequence[CMDP], counts: Sequence[Floats]) -> LikelihoodPoint | None:
        """The same weights in other models, or None if those cannot meet the same budgets."""
        point, logged = self.here.point, [np.flatnonzero(row_sums(table)) for table in counts]
        tasks = [replace(task, cmdp=model) for task, model in zip(self.tasks, models, strict=True)]
        try:
            problem = problem_of(tasks, self.rewards, point.problem.regularizer, also_from=logged)
            if problem.size != point.problem.size:
                return None
            plans = [
                _like(soft(plan), term.dynamics)
                for term, plan in zip(problem.terms, point.plans, strict=True)
            ]
            likelihood = Likelihood(problem, counts)
            near = LikelihoodPoint(likelihood, replace(point, problem=problem, plans=plans), 0)
            return likelihood.at(point.parameters, near)
        except (InfeasibleError, EndlessError):
            return None


def _like(plan: SoftPlan, dynamics: Dynamics) -> SoftPlan:
    """A start for planning in another model: the same policy, unless that might not end there."""
    first = first_plan(dynamics, plan.regularizer)
    return first if dynamics.units.open_ended else first.following(plan.policy)


def _score(point: LikelihoodPoint) -> Floats:
    """(D,) the derivative of the log-likelihood."""
    return -point.likelihood.steps * point.binding().lower(point.gradient)
