"""What the optimal policy does in some tasks, as a function of the weights, with its derivative.

Costs and features are discounted sums. An episode's length and the chance of each ending are not
discounted, unless episodes need not end: the length is then discounted too.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from cirl_agents.data.checks import align
from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.endings import terminal_arrivals
from cirl_agents.data.estimates import mean_occupancy
from cirl_agents.errors import ConvergenceError
from cirl_agents.irl.estimators.occupancy import as_occupancy
from cirl_agents.irl.rewards import RewardClass
from cirl_agents.irl.tasks import Task, episodes_of, problem_of
from cirl_agents.planning.bellman import Plan, SoftPlan
from cirl_agents.planning.columns import Columns
from cirl_agents.planning.dynamics import Dynamics
from cirl_agents.planning.paths import leading_to
from cirl_agents.planning.policies import averages, policy_of, row_sums
from cirl_agents.planning.regularizers import PolicyRegularizer, Regularizer
from cirl_agents.planning.unrolling import Unrolled, source_of
from cirl_agents.solvers.descent.dual import DualPoint
from cirl_agents.solvers.descent.optimum import Budgets, optimum_at
from cirl_agents.solvers.terms import TaskTerm
from cirl_envs.arrays import Floats, Ints

MOST_ROWS = 100  # of features, and of endings, past which they are left out
ALMOST_ONE = 1 - 1e-10  # a discount under which a policy that never ends still has sums
SOLVED = 1e-6  # the largest residual of an optimum that is reported


@dataclass(frozen=True)
class _Sums:
    """One task's outcomes `names`: the sums of `columns` under their own dynamics, plus `start`."""

    names: Sequence[str]
    columns: Columns
    start: Floats | float = 0.0


class Outcomes:
    """The J outcomes `names`, as means over the episodes of tasks that are `prepared`.

    With `mixes`, a (K, J) matrix for each task, they are only those combinations of its costs.
    """

    n_valued = 0  # So many of the last outcomes are in units of the reward, and may grow with it.

    def __init__(
        self,
        tasks: Sequence[Task],
        rewards: RewardClass,
        regularizer: Regularizer | None,
        mixes: Sequence[Floats] = (),
    ) -> None:
        self.tasks = tasks
        self.problem = replace(problem_of(tasks, rewards, regularizer), bound=None, ridge=0.0)
        self.shares = episodes_of(tasks) / episodes_of(tasks).sum()
        self._arguments, terms = (rewards, regularizer, mixes), self.problem.terms
        self._sums = [*map(_mixed, terms, mixes)] or [_sums_of(x, rewards.names) for x in terms]
        names = dict.fromkeys(name for own in self._sums for x in own for name in x.names)
        kinds = ("cost", "feature", "steps", "ends")
        self.names = sorted(names, key=lambda name: kinds.index(name.partition("/")[0]))
        self._rows = {name: row for row, name in enumerate(self.names)}

    def moved_to(self, tasks: Sequence[Task]) -> "Outcomes":
        """The same outcomes in like tasks."""
        return Outcomes(tasks, *self._arguments)

    def at(self, weights: Floats, near: "Reached | None" = None) -> "Reached":
        """The optimum for these (D,) weights. Raises `PayingLoop` if it has no finite value."""
        problem, warm = self.problem, isinstance(self.problem.smoothing, PolicyRegularizer)
        for start in [near.point, None] if near and warm else [None]:
            prices = (start.parameters if start else np.zeros(problem.size))[len(weights) :]
            point = optimum_at(problem, np.r_[weights, prices], start)
            if max(point.residuals["violation"], point.residuals["slackness"]) <= SOLVED:
                return Reached(self, point)
        raise ConvergenceError("The plan for some weights did not converge; loosen the budgets.")

    def logged(self) -> Floats:
        """(J,) in the tasks' own logs, or of their exact experts."""
        total = np.zeros(len(self.names))
        for index, (task, term) in enumerate(zip(self.tasks, self.problem.terms, strict=True)):
            if not isinstance(task.expert, Demonstrations):
                mass = as_occupancy(term.cmdp, task.expert)
                total += self._of_policy(index, policy_of(mass, term.dynamics.uniform()), mass)
                continue
            demos = align(term.cmdp, task.expert)
            for sums in self._sums[index]:
                cmdp = sums.columns.dynamics.cmdp
                values = self._totals(sums, mean_occupancy(cmdp, demos))
                if sums.names and sums.names[0].startswith("ends/"):  # The log has its own.
                    source, count = source_of(term.cmdp), len(demos)
                    arrivals = terminal_arrivals(source, align(source, task.expert), np.ones(count))
                    values = arrivals[source.terminal] / count
                total[self._places(sums)] += self.shares[index] * values
        return total

    @cached_property
    def limits(self) -> Floats:
        """(J, 2) what no policy goes past, by the signs of what is summed."""
        limits = np.zeros((len(self.names), 2))
        for sums in (x for own in self._sums for x in own if x.names):
            ranges, rows = sums.columns.ranges, self._places(sums)
            limits[rows[ranges.lows < 0], 0], limits[rows[ranges.highs > 0], 1] = -np.inf, np.inf
        limits[[name.startswith("ends/") for name in self.names], 1] = 1
        return limits

    @cached_property
    def sizes(self) -> Floats:
        """(J,) the most that one step adds to each, up or down."""
        sizes = np.zeros(len(self.names))
        for sums in (x for own in self._sums for x in own if x.names):
            np.maximum.at(sizes, self._places(sums), sums.columns.ranges.sizes)
        return sizes

    def per_step(self, dynamics: Dynamics, flow: Floats) -> Floats:
        """(J,) what a step of a loop with this (S, A) flow adds."""
        found = np.zeros(len(self.names))
        for sums in (x for own in self._sums for x in own if x.columns.dynamics is dynamics):
            found[self._places(sums)] = sums.columns.expectations(flow)
        return found

    def _of_policy(self, index: int, policy: Floats, occupancy: Floats) -> Floats:
        found, own = np.zeros(len(self.names)), self.problem.terms[index].dynamics
        masses = {own: occupancy}
        for sums in self._sums[index]:
            if (dynamics := sums.columns.dynamics) not in masses:
                masses[dynamics] = dynamics.occupancy(policy)
            found[self._places(sums)] = self._totals(sums, masses[dynamics])
        return np.asarray(self.shares[index] * found)

    def _slope(self, index: int, plan: Plan, mix: Floats) -> Floats:
        """The derivative of mix · outcomes in one term's reward, (S, A)."""
        found = np.zeros(plan.policy.shape)
        for sums in self._sums[index]:
            if not (own := mix[self._places(sums)]).any():
                continue
            table, dynamics = sums.columns.combine(own), sums.columns.dynamics
            if dynamics is plan.dynamics or not isinstance(plan, SoftPlan):
                found += plan.dynamics.units.total(plan.response(table))
                continue
            system = dynamics.system(plan.policy)
            values = system.values(dynamics.live(averages(plan.policy, table)))
            mass = dynamics.live(row_sums(dynamics.occupancy(plan.policy)))
            scores = table + dynamics.shaping(values)
            found += plan.response_to(scores, dynamics.units.total(mass))
        return np.asarray(self.shares[index] * found)

    def _places(self, sums: _Sums) -> Ints:
        return np.array([self._rows[name] for name in sums.names], np.intp)

    @staticmethod
    def _totals(sums: _Sums, occupancy: Floats) -> Floats:
        return sums.columns.dynamics.units.total(sums.columns.expectations(occupancy)) + sums.start


@dataclass(frozen=True)
class Reached:
    """The optimum for some weights."""

    outcomes: Outcomes
    point: DualPoint

    @property
    def weights(self) -> Floats:
        return self.point.parameters[: self.point.problem.n_weights]

    @cached_property
    def values(self) -> Floats:
        """(J,)."""
        each = enumerate(self.point.each())
        parts = [self.outcomes._of_policy(i, x.policy, x.occupancy) for i, (_, x) in each]
        return np.asarray(np.sum(parts, axis=0))

    def slope(self, row: int) -> Floats:
        """(D,) the derivative of an outcome in the weights, while the same budgets bind."""
        total, mix = np.zeros(self.point.problem.size), np.eye(1, len(self.values), row)[0]
        for index, (term, plan) in enumerate(self.point.each()):
            total[term.entries] += term.columns.expectations(self.outcomes._slope(index, plan, mix))
        return self._budgets.binding().lower(total)

    def regret(self, other: "Reached") -> tuple[float, Floats]:
        """The objective that the `other` policy loses under these weights, and its derivative."""
        lost, slope = 0.0, np.zeros(len(self.weights))
        change = self.point.parameters - other.point.parameters
        prices = self.point.parameters * ~self.point.problem.is_weight
        each = self.outcomes.shares, self.point.each(), other.point.plans
        for share, (term, plan), theirs in zip(*each, strict=True):
            weight = term.dynamics.units.total(float(share))
            own, others = (term.columns.expectations(x.occupancy) for x in (plan, theirs))
            priced = plan.value - theirs.value - others @ change[term.entries]
            lost += float(weight * (priced - (own - others) @ prices[term.entries]))
            slope += weight * (own - others)[: len(slope)]
        return max(float(lost), 0.0), slope

    @cached_property
    def _budgets(self) -> Budgets:
        return Budgets(self.point)


def _mixed(term: TaskTerm, mix: Floats) -> list[_Sums]:
    names = [f"cost/{index}" for index in range(mix.shape[1])]
    return [_Sums(names, Columns(term.dynamics, [term.cmdp.given_costs @ mix]))]


def _sums_of(term: TaskTerm, features: Sequence[str]) -> list[_Sums]:
    dynamics, cmdp, source = term.dynamics, term.cmdp, source_of(term.cmdp)
    found = [
        _Sums([f"cost/{x}" for x in cmdp.constraint_names], Columns(dynamics, [cmdp.given_costs]))
    ]
    if len(features) <= MOST_ROWS:
        found.append(_Sums([f"feature/{x}" for x in features], term.given_features))
    ends, plain, endless = np.flatnonzero(source.terminal), dynamics, False
    if dynamics.discount < 1 and (len(ends) or source.horizon):
        traps = ~leading_to(source, source.allowed, source.terminal) & (source.horizon is None)
        bare = source.replace(reward=None, costs=None, terminal=source.terminal | traps)
        plain = Dynamics(bare.replace(discount=1.0 if source.horizon else ALMOST_ONE))
        endless = not source.horizon and bool((traps & dynamics.reachable).any())
    ones = np.ones((*dynamics.shape, 1))
    found.append(_Sums(["steps"], Columns(dynamics if endless else plain, [ones])))
    if 0 < len(ends) <= MOST_ROWS:
        marks = sparse.eye_array(source.n_states, format="csr")[:, ends]
        marks = plain.cmdp.tiled(marks) if isinstance(plain.cmdp, Unrolled) else marks
        names = [f"ends/{source.state_names[x] if source.state_names else x}" for x in ends]
        found.append(_Sums(names, Columns(plain, [marks]), source.initial[ends]))
    return found
