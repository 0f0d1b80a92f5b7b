"""A fit to the routes of a network beside its trips."""

from dataclasses import replace

import numpy as np
from scipy.special import stdtr

from cirl_agents.irl.agreement.choices import Choices
from cirl_agents.irl.agreement.sums import Sums
from cirl_agents.irl.results import Fit
from cirl_agents.planning.columns import Columns
from cirl_agents.planning.policies import policy_of
from cirl_agents.planning.regularizers import Entropy
from cirl_agents.planning.routes.plan import RoutePlan
from cirl_agents.planning.routes.roads import RoadModel, Roads
from cirl_envs.arrays import Floats
from cirl_envs.sampling import mean_and_error

SOLVED = 1e-6  # of a sum: a gap that the tolerance of a fit may leave
MOST_STEPS = 100_000  # whose choices are tested, taken from the trips to the first destinations


def compare_trips(model: RoadModel, features: Floats, fit: Fit) -> tuple[Sums, Choices]:
    """The sums of the trips, of which the costs and the steps are tested, and their choices."""
    assert isinstance(fit.regularizer, Entropy)
    excluding, count = fit.multipliers == np.inf, len(model.origins)
    roads = Roads(model, model.allowed & ~model.costs[..., excluding].any(axis=2))
    reward = fit.reward - model.costs @ np.where(excluding, 0, fit.multipliers)
    plan = RoutePlan(roads, fit.regularizer).evaluated(reward)

    ones = np.ones((*roads.shape, 1))
    table = np.concatenate([model.costs, features, ones], axis=2).reshape(ones.size, -1)
    sums, fitted = model.taken @ table, fit.visits.ravel() @ table
    logged, errors = mean_and_error(sums)
    # As for other models, a gap must be large by the log's spread and by the fit's.
    tested = np.r_[: model.n_constraints, -1]
    spread = plan.spread(Columns(roads, [model.costs, ones]))
    variances = np.maximum(
        (sums[:, tested] - spread.means).var(axis=0), (spread.factor**2).sum(axis=0)
    )
    gaps = np.maximum(np.abs(logged - fitted) - SOLVED * np.abs(logged), 0)[tested]
    scores = np.divide(gaps, np.sqrt(variances / count), out=0 * gaps, where=variances > 0)
    p_values = np.ones(len(logged))
    p_values[tested] = np.minimum(2 * len(tested) * stdtr(max(count - 1, 1), -scores), 1)
    counts, policy = _choices(plan)
    choices = Choices(model, counts, replace(fit, policy=policy), np.zeros(0, int), errors)
    return Sums(logged, fitted, errors, p_values), choices


def _choices(plan: RoutePlan) -> tuple[Floats, Floats]:
    """The counts and the policy (n, A) of the logged pairs of a link and a destination."""
    model, counts, policies, left = plan.dynamics.cmdp, [], [], MOST_STEPS
    for batch in plan.routes.batches:
        taken = model.taken[batch.trips]
        links, turns = np.divmod(taken.indices, model.n_actions)
        columns = batch.columns.repeat(np.diff(taken.indptr))
        own = (np.bincount(columns).cumsum() - np.bincount(columns) < left)[columns]
        places, rows = np.unique((columns * model.n_states + links)[own], return_inverse=True)
        columns, links = np.divmod(places, model.n_states)
        counts.append(np.zeros((len(places), model.n_actions)))
        np.add.at(counts[-1], (rows, turns[own]), taken.data[own])
        onward = batch.onward[model.ahead[links], columns[:, None]]
        # A logged detour can be so unlikely that its sums underflow. Its choices are left out.
        policies.append(policy_of(batch.weights[links] * onward))
        counts[-1] *= policies[-1].any(axis=1, keepdims=True)
        if (left := left - int(own.sum())) <= 0:
            break
    return np.vstack(counts), np.vstack(policies)
