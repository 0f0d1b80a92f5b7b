"""How an error in a model moves the most likely weights, to first order.

An error δP in a row acts as the error γ δP·V in its pair's reward, and an error δc in its costs as
−ξ·δc. Both also change what the policy spends of a binding budget, as does an error in the start,
and the multipliers then move to meet it again. The weights move so that the expected score stays
zero.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from cirl_agents.data.pooling import frequencies, scaled_rows
from cirl_agents.irl.estimators.likelihood.information import logged_scores
from cirl_agents.irl.estimators.likelihood.model import LikelihoodPoint
from cirl_agents.planning.bellman import soft
from cirl_agents.planning.policies import averages, row_sums
from cirl_agents.planning.unrolling import by_step
from cirl_envs import CMDP
from cirl_envs.arrays import Floats, Ints, Sparse
from cirl_envs.tally import Tally

MAX_SHAPES, FAINT_SHAPE = 6, 1e-3  # of the values over a horizon: the most, and the least kept
DEPENDENT_BUDGETS = 1e-10  # the relative curvature below which budgets count as the same one


@dataclass(frozen=True)
class ModelError:
    """A difference of two models: in the transitions (S*A, S), costs (S, A, K) and start (S,)."""

    transitions: Sparse
    costs: Floats | None = None
    initial: Floats | None = None

    def added_to(self, cmdp: CMDP) -> CMDP:
        """The model with this error."""
        changes = {"transitions": (cmdp._given_transitions + self.transitions).maximum(0)}
        for name in ("costs", "initial"):
            if (error := getattr(self, name)) is not None:
                changes[name] = getattr(cmdp, name) + error
        return cmdp.replace(**changes)


@dataclass(frozen=True)
class Influence:
    """The derivative of the D weights in one task's model, where B budgets bind.

    A step matters through its M = 1 + B *worths*: its priced reward and its binding costs, each
    with the discounted value of the state that it leads to.

    Attributes:
        model, tally: the task's, with the fitted reward, and the record of its noise.
        pricing: (K, M), what a unit of each cost adds to the worths.
        values: (S, M), the worths from each state on.
        by_pair: (S*A, M, D), the derivative in each pair's mean worths.
        by_start: (S, D), that in the start distribution.
        on_entry: (S,), a reward for entering each state, of which the model has only the mean.
    """

    model: CMDP
    tally: Tally
    pricing: Floats
    values: Floats
    by_pair: Floats
    by_start: Floats
    on_entry: Floats | None = None

    def worths(self, pairs: Ints, targets: Ints) -> Floats:
        """(n, M) of n moves."""
        states, actions = np.divmod(pairs, self.model.n_actions)
        rewards, costs = self.model.paid(states, actions, targets)
        worths = costs @ self.pricing + self.model.discount * self.values[targets]
        worths[:, 0] += rewards if self.on_entry is None else rewards + self.on_entry[targets]
        return worths

    def of(self, error: ModelError) -> Floats:
        """(D,) the change of the weights."""
        moved = error.transitions.tocoo()
        worths = moved.data[:, None] * self.worths(moved.row, moved.col)
        means = summed(moved.row, worths, len(self.by_pair))
        if error.costs is not None:
            means += error.costs.reshape(len(means), len(self.pricing)) @ self.pricing
        change = np.tensordot(means, self.by_pair, 2)
        return change if error.initial is None else change + error.initial @ self.by_start

    @cached_property
    def pooling_pull(self) -> Sparse:
        """(S*A, S), by how much pooling moved the logged rows from their own frequencies."""
        pooled = (self.tally.guessed > 0) & (self.tally.guessed < 1)
        return scaled_rows(self.model._given_transitions - frequencies(self.tally.moves), pooled)


def _over_steps(
    model: CMDP, pricing: Floats, values: Floats, by_pair: Floats
) -> tuple[Floats, Floats, Floats]:
    """Those parts of an `Influence`, from the unrolled model's. An error in a row is in all steps.

    The values at each step are mixes of a few shapes over the states. Each shape is one more worth,
    and the first M keep only what a step pays at once.
    """
    ahead, by_pair = np.roll(by_step(model, values), -1, axis=0), by_step(model, by_pair)
    ahead[-1] = 0
    shapes, slopes = [np.zeros(ahead.shape[1:])], [by_pair.sum(axis=0)]
    for worth, table in enumerate(np.moveaxis(ahead, 2, 0)):
        mixes, sizes, basis = np.linalg.svd(table - table.mean(axis=1)[:, None], False)
        count = min(MAX_SHAPES, int((sizes > FAINT_SHAPE * sizes[0]).sum()))
        shapes.append(basis[:count].T)
        slopes.append(
            np.einsum("hr,hsad->sard", (mixes * sizes)[:, :count], by_pair[..., worth, :])
        )
    values = np.hstack(shapes)
    pricing = np.pad(pricing, [(0, 0), (0, values.shape[1] - pricing.shape[1])])
    return pricing, values, np.concatenate(slopes, axis=2)


def summed(labels: Ints, rows: Floats, count: int) -> Floats:
    """(count, N), the sum of the `rows` (n, N) that have each of the `labels` (n,)."""
    entries = np.ones(len(labels)), labels, np.arange(len(labels) + 1)
    return np.asarray(sparse.csc_array(entries, (count, len(labels))) @ rows)


def tally_of(cmdp: CMDP) -> Tally | None:
    """What is known of a model's noise, or None if it is exact."""
    if cmdp._tally is not None or cmdp.counts is None:
        return cmdp._tally
    return Tally.of_counts(cmdp.counts, cmdp._given_transitions)


def influences(
    here: LikelihoodPoint, inverse: Floats, models: Sequence[CMDP]
) -> dict[int, Influence]:
    """That of each estimated model, by its task's index.

    `inverse` (D, D) is the information's, and the `models` have the fitted reward.
    """
    point, count = here.point, len(here.weights)
    # Nβ times the fall of the mean score, for a unit more of each pair's reward.
    pulls = [np.zeros((*term.dynamics.shape, count)) for term in point.problem.terms]
    for index, states, scores in logged_scores(here):
        visits = row_sums(here.likelihood.counts[index][states])[:, None]
        pulls[index][states] = (visits * point.plans[index].policy[states])[..., None] * scores

    # The same for the multipliers, and how the spending responds to the reward and to them.
    by_price, curvature = np.zeros((point.problem.size, count)), np.zeros((point.problem.size,) * 2)
    responses = []
    for (term, plan), pull in zip(point.each(), pulls, strict=True):
        for column in range(count):
            pull[..., column] = soft(plan).carried(pull[..., column]) / point.regularizer.weight
        units = np.eye(len(term.prices))[binds := point.parameters[term.prices] > 0]
        costs = np.reshape([-term.costs.combine(unit) for unit in units], (-1, *pull.shape[:2]))
        response = term.share * np.reshape([plan.response(cost) for cost in costs], costs.shape)
        entries = term.prices[binds]
        by_price[entries] += np.tensordot(costs, pull, 2)
        curvature[np.ix_(entries, entries)] += np.tensordot(costs, response, ((1, 2), (1, 2)))
        responses.append((binds, costs, response))
    by_spending = np.zeros_like(by_price)
    if (active := curvature.diagonal() > 0).any():
        scale = np.sqrt(np.outer(*[curvature.diagonal()[active]] * 2))
        scaled = np.linalg.pinv(curvature[active][:, active] / scale, DEPENDENT_BUDGETS)
        by_spending[active] = scaled / scale @ by_price[active] @ inverse

    found = {}
    for index, (term, plan) in enumerate(point.each()):
        if (tally := tally_of(model := models[index])) is None:
            continue
        (binds, costs, response), dynamics = responses[index], term.dynamics
        spending = by_spending[term.prices[binds]]
        pricing = np.zeros((model.n_constraints, 1 + len(costs)))
        pricing[term.priced, 0] = -point.parameters[term.prices]
        pricing[term.priced[binds], 1:] = np.eye(len(costs))
        # The advantages are the reward shaped by the values, so the rest of it sums to those.
        tables = term.total_reward(point.parameters) - soft(plan).advantages, *costs
        means = np.transpose([averages(plan.policy, table) for table in tables])
        values = soft(plan).system.values(dynamics.live(means))
        by_reward = np.tensordot(response, spending, (0, 0)) - pulls[index] @ inverse
        by_cost = term.share * plan.occupancy[..., None, None] * spending
        by_pair = dynamics.live(np.concatenate([by_reward[:, :, None], by_cost], axis=2))
        by_start = term.share * dynamics.units.normalized(values[:, 1:] @ spending)
        if model.horizon is not None:
            pricing, values, by_pair = _over_steps(model, pricing, values, by_pair)
            by_start = by_start[: model.n_states]
        by_pair = by_pair.reshape(-1, *by_pair.shape[2:])
        found[index] = Influence(model, tally, pricing, values, by_pair, by_start)
    return found
