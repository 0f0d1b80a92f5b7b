"""The likelihood behind the estimators' protocol."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from cirl_agents.data.estimates import count_choices
from cirl_agents.irl.estimators.likelihood.ascent import ScoringIterate
from cirl_agents.irl.estimators.likelihood.information import Information
from cirl_agents.irl.estimators.likelihood.model import likelihood_problem
from cirl_agents.irl.estimators.likelihood.profile import checked_errors
from cirl_agents.irl.estimators.likelihood.rivals import against_signs, contested
from cirl_agents.irl.estimators.likelihood.scoring import fisher_scoring
from cirl_agents.irl.estimators.protocol import Estimate, estimate_at
from cirl_agents.irl.estimators.spread_fits import snapping_doubts
from cirl_agents.irl.rewards import RewardClass
from cirl_agents.irl.tasks import Task
from cirl_agents.planning.regularizers import KL, Entropy, Regularizer
from cirl_agents.solvers.descent.dual import has_few_weights
from cirl_agents.solvers.loop import Solver
from cirl_agents.solvers.newton import Newton


@dataclass(frozen=True)
class MaximumLikelihood:
    """The weights under whose constrained optimal policy the logged actions are most likely."""

    with_errors: bool = True

    def refusal(self, regularizer: Regularizer | None, solver: Solver | None) -> str | None:
        if not isinstance(regularizer, Entropy | KL):
            return "needs Entropy or KL, under which every logged action has a probability"
        return None if solver in (None, Newton()) else "runs on Newton, and on no other solver"

    def estimate(
        self,
        tasks: Sequence[Task],
        rewards: RewardClass,
        regularizer: Regularizer | None,
        solver: Solver | None = None,
        **options: Any,
    ) -> Estimate:
        problem, logs = likelihood_problem(tasks, rewards, regularizer)

        def result(iterate: ScoringIterate, steps: int, converged: bool) -> Estimate:
            found = estimate_at(problem, iterate, steps, converged)
            snapped = snapping_doubts(tasks)
            found = replace(found, log_likelihoods=iterate.here.log_likelihoods, doubts=snapped)
            if not (self.with_errors and converged and has_few_weights(problem)):
                return found
            information = Information.of(iterate.here)
            errors = checked_errors(iterate.here, information)
            rivals = contested(iterate.here, iterate.rivals, errors, rewards.names)
            doubts = (*snapped, *rivals, *against_signs(iterate.here, information, rewards.names))
            return replace(found, standard_errors=errors, doubts=doubts, _one_peak=not rivals)

        counts = [count_choices(task.cmdp, demos) for task, demos in zip(tasks, logs, strict=True)]
        return fisher_scoring(problem, counts, result, **options)
