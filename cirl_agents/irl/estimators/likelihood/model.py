"""The likelihood of logged actions under the constrained soft-optimal policy.

For weights w the policy is the optimum of Φw − Ψξ(w), where ξ(w) are the multipliers that meet the
budgets. The score of a step is its advantage over β: d log π(a | s) = A(s, a)·dθ / β for
θ = (w, ξ). An active budget stays met, which ties dξ to dw.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cirl_agents.data.checks import check_demonstrations
from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.irl.tasks import Task, naming
from cirl_agents.planning.policies import row_sums
from cirl_agents.solvers.curvature import Curvature
from cirl_agents.solvers.descent.dual import MANY_PARTS, Point
from cirl_agents.solvers.descent.search import Descent
from cirl_agents.solvers.descent.secant import HessianModel
from cirl_agents.solvers.feasibility import require_feasible
from cirl_agents.solvers.loop import PATIENCE
from cirl_agents.solvers.problem import Part, Problem
from cirl_envs.arrays import Bools, Floats


def checked_logs(parts: Sequence[Part], tasks: Sequence[Task]) -> list[Demonstrations]:
    """Each task's demonstrations in its model's numbering. Their states now count as reachable."""
    logs = []
    for index, (part, task) in enumerate(zip(parts, tasks, strict=True)):
        with naming(index, len(tasks)):
            if not isinstance(task.expert, Demonstrations):
                raise ValueError(
                    "The likelihood needs Demonstrations. For a policy, collect(env, policy, "
                    'episodes); for an occupancy, use estimator="occupancy".'
                )
            demos = check_demonstrations(task.cmdp, task.expert)
            if (bad := ~part.dynamics.allowed[demos.states, demos.actions]).any():
                raise ValueError(
                    f"{demos.place(bad.argmax())}: a budget of zero or the KL reference rules this "
                    f"action out ({bad.sum():,} such steps), so no reward makes the log likely. "
                    "Raise that budget, or give the reference some probability there."
                )
        part.dynamics.also_start_from(demos.states)
        logs.append(demos)
    return logs


def count_choices(part: Part, demos: Demonstrations, repeats: Floats | None = None) -> Floats:
    """How often each pair was chosen, (S, A), with each episode counted `repeats` (N,) times."""
    pairs = demos.states.astype(np.intp) * part.cmdp.n_actions + demos.actions
    weights = None if repeats is None else np.repeat(repeats, demos.lengths)
    counts = np.bincount(pairs, weights, part.cmdp.allowed.size).astype(np.float64)
    return part.dynamics.live(counts.reshape(part.dynamics.shape))


class Likelihood:
    """The mean negative log-likelihood of the `counts` of each part, plus the problem's ridge."""

    def __init__(self, problem: Problem, counts: Sequence[Floats], tol: float = 1e-8) -> None:
        self.problem, self.counts, self.tol = problem, counts, min(tol, 1e-8)
        self.steps = float(sum(table.sum() for table in counts))
        if self.steps == 0:
            raise ValueError("The demonstrations hold no step outside terminal states.")

    def at(self, parameters: Floats, near: Point | None = None) -> "Position":
        """Solve each part under the weights of θ, from its multipliers and the `near` plans."""
        problem, plans = self.problem, []
        parameters = problem.region.project(parameters)
        for index, (part, entries) in enumerate(zip(problem.parts, problem.entries, strict=True)):
            prices = entries[part.n_weights :]
            forward = Problem(
                [part.paying(part.own_reward(parameters[entries]))], problem.regularizer
            )
            descent = Descent(forward, HessianModel(), self.tol)
            if near is None:
                path = descent.run(descent.aim)
            else:
                path = descent.resume(parameters[prices], near.plans[index])
            for taken, _ in enumerate(path):
                if taken == PATIENCE:
                    require_feasible(problem)
                if taken == 10 * PATIENCE:
                    break
            if descent.point.error > self.tol:
                require_feasible(problem)
            parameters[prices] = descent.point.parameters
            plans.append(descent.point.plans[0])
            if len(problem.parts) > MANY_PARTS:
                plans[-1].release()
                if near is not None:
                    near.plans[index].release()
        return Position(self, Point(problem, problem.smoothing, parameters, plans, 0.0))


@dataclass(frozen=True)
class Piece:
    """The linear model of θ along dw, while the budgets in `active` bind and the others are free.

    The multipliers change by `drift` + `prices` @ dw. The piece lasts while `margins` + `slopes` @
    dw ≥ 0, where a margin is an active budget's multiplier or another's slack.
    """

    active: Bools
    drift: Floats
    prices: Floats
    margins: Floats
    slopes: Floats

    def lift(self, step: Floats) -> Floats:
        """dθ for dw, (D,) or (D, N), without the drift."""
        return np.concatenate([step, self.prices @ step])

    def lower(self, gradient: Floats) -> Floats:
        """A derivative in θ, along the last axis, as one in w."""
        count = self.prices.shape[1]
        return gradient[..., :count] + gradient[..., count:] @ self.prices


@dataclass(frozen=True)
class Position:
    """Weights with their constrained optimum, and the derivatives there as if θ were free."""

    likelihood: Likelihood
    point: Point

    @property
    def weights(self) -> Floats:
        return self.point.parameters[: self.point.problem.n_weights]

    @cached_property
    def log_likelihoods(self) -> list[float]:
        """The sum over each part's steps."""
        pairs = zip(self.likelihood.counts, self.point.plans, strict=True)
        return [plan.log_likelihood(counts) for counts, plan in pairs]

    @property
    def value(self) -> float:
        ridge = self.point.problem.ridge * float(self.weights @ self.weights) / 2
        return ridge - sum(self.log_likelihoods) / self.likelihood.steps

    @cached_property
    def gradient(self) -> Floats:
        """In θ, without the ridge."""
        problem, sums = self.point.problem, []
        for (part, _, plan), counts in zip(self.point.each(), self.likelihood.counts, strict=True):
            surprise = counts - row_sums(counts)[:, None] * plan.policy
            sums.append(part.columns.expectations(plan.carried(surprise)) / part.share)
        return -problem.total(sums) / (self.likelihood.steps * self.point.regularizer.weight)

    @cached_property
    def information(self) -> Curvature:
        """Fisher's matrix of a mean step, in θ: g's Hessian, weighted by the logged states."""
        scale = self.likelihood.steps * self.point.regularizer.weight
        pairs = zip(self.point.problem.parts, self.likelihood.counts, strict=True)
        return self.point.hessian([row_sums(n) / (scale * part.share) for part, n in pairs])

    @cached_property
    def _slack_slopes(self) -> Floats:
        """The derivative in θ of each budget's slack: the multipliers' rows of g's Hessian."""
        problem = self.point.problem
        rows = np.zeros((problem.size - problem.n_weights, problem.size))
        for part, entries, plan in self.point.each():
            for own in range(part.n_weights, len(entries)):
                cost = part.columns.combine(np.eye(1, len(entries), own)[0])
                change = part.columns.expectations(plan.response(cost))
                rows[entries[own] - problem.n_weights, entries] = part.share * change
        return rows

    def piece(self, active: Bools | None = None) -> Piece:
        """The piece on which `active` bind; by default the present one."""
        count = self.point.problem.n_weights
        prices, slack = self.point.parameters[count:], self.point.gradient[count:]
        active = prices > 0 if active is None else active
        by_weight, by_price = self._slack_slopes[:, :count], self._slack_slopes[:, count:]
        drift, moves = np.where(active, 0.0, -prices), np.zeros((len(prices), count))
        if active.any():
            block = by_price[active][:, active]
            sizes = np.sqrt(np.maximum(block.diagonal(), 1e-300))
            scale = np.outer(sizes, sizes)
            inverse = np.linalg.pinv(block / scale, 1e-10, hermitian=True) / scale
            drift[active] = -inverse @ (slack + by_price @ drift)[active]
            moves[active] = -inverse @ by_weight[active]
        margins = np.where(active, prices + drift, slack + by_price @ drift)
        slopes = np.where(active[:, None], moves, by_weight + by_price @ moves)
        return Piece(active, drift, moves, margins, slopes)
