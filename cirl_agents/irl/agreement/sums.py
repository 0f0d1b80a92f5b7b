"""A log's costs, feature sums and episode length beside those of a policy, and a test of each.

The gap in each row is held to Student's t. A rare event makes either estimate of its spread too
small: the log's if it holds too few such events, and the policy's if it holds too many. So a gap
must be large by both, and the policy's episodes are simulated only if it is large by the log's.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import stdtr

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.placing import Placed
from cirl_agents.data.times import step_numbers
from cirl_agents.irl.agreement.episodes import Schedule
from cirl_agents.planning.columns import as_rows
from cirl_agents.planning.dynamics import cheapest_form
from cirl_agents.planning.policies import row_sums
from cirl_envs import CMDP
from cirl_envs.arrays import Floats, Sparse

SIMULATED_EPISODES = 200  # They measure a spread to within about 5%.
USUAL_STEPS, MOST_STEPS = 100_000, 10_000_000  # of a simulation: past the log's size, and in all
ROUNDING = 1e-13  # of a sum: a gap that is smaller is none


@dataclass(frozen=True, eq=False)
class Sums:
    """The rows of an `Agreement`, and the p-value of each, corrected for their number."""

    logged: Floats
    fitted: Floats
    errors: Floats
    p_values: Floats


def compare_sums(
    cmdp: CMDP,
    demos: Demonstrations,
    features: Floats | Sparse,
    policy: Floats,
    schedule: Schedule,
    leeway: Floats,
    level: float,
    rng: np.random.Generator,
) -> Sums:
    """`leeway` (2, K + D + 1) is how far the log may lie below and above the policy, chance aside.

    A p-value above `level` may be too small, since it rests on the log's spread alone.
    """
    tables, count = (cmdp.given_costs, features), len(demos)
    logged, spread = _moments(cmdp, demos, tables)
    tested = max(1, np.isfinite(leeway).any(axis=0).sum())

    def p_values(fitted: Floats, errors: Floats) -> Floats:
        beyond = np.maximum(fitted - logged - leeway[0], logged - fitted - leeway[1])
        beyond = np.maximum(beyond - ROUNDING * np.abs(logged), 0)
        with np.errstate(divide="ignore", invalid="ignore"):
            scores = np.where(beyond > 0, beyond / errors, 0)
        return np.asarray(np.minimum(2 * tested * stdtr(max(count - 1, 1), -scores), 1))

    share, fitted = 1 / count, None
    if (exact := schedule.expected(cmdp, policy)) is not None:
        visits = exact[0].reshape(1, -1)
        fitted = np.concatenate([*(_totals(cmdp, visits, x)[0] for x in tables), exact[1:]])
        errors = spread * np.sqrt(share)
        if (found := p_values(fitted, errors)).min() > level:
            return Sums(logged, fitted, errors, found)
    steps = schedule.limits.sum()
    rounds = max(1, min(-(-SIMULATED_EPISODES // count), USUAL_STEPS // steps))
    size = max(1, min(rounds * count, MOST_STEPS * count // steps))
    drawn, own_spread = _moments(cmdp, schedule.simulated(cmdp, policy, size, rng), tables)
    if fitted is None:
        fitted, share = drawn, share + 1 / size
    errors = np.maximum(spread, own_spread) * np.sqrt(share)
    # An event so rare that the simulation missed it too has no spread, and is no evidence.
    return Sums(logged, fitted, errors, np.maximum(*(p_values(x, errors) for x in (fitted, drawn))))


def _moments(
    cmdp: CMDP, demos: Demonstrations, tables: tuple[Floats | Sparse, ...]
) -> tuple[Floats, Floats]:
    """The mean and standard deviation over the episodes, for the tables' columns and the steps."""
    live = ~cmdp.terminal.take(demos.states)
    if isinstance(demos, Placed):  # It may miss some steps.
        steps = step_numbers(demos)
        weights = cmdp.discount ** (steps - steps[demos.offsets[:-1]].repeat(demos.lengths)) * live
    else:
        weights = demos._discounts(cmdp.discount) * live
    pairs, shape = demos._pairs(cmdp.n_actions), (len(demos), cmdp.allowed.size)
    visits = sparse.csr_array((weights, pairs, demos.offsets), shape)
    if math.prod(shape) <= 3 * len(pairs):
        visits = visits.toarray()
    lengths = np.add.reduceat(live, demos.offsets[:-1], dtype=float)[:, None]
    sums = [*(cheapest_form(_totals(cmdp, visits, table)) for table in tables), lengths]
    return np.concatenate([*map(_means, sums)]), np.concatenate([*map(_deviations, sums)])


def _totals(cmdp: CMDP, visits: Floats | Sparse, values: Floats | Sparse) -> Floats | Sparse:
    """(N, n) the sums of n costs or features, in any of their forms, over `visits` (N, S*A)."""
    if values.ndim > 2 or values.shape[0] != cmdp.n_states:
        return visits @ as_rows(cmdp, values)
    if isinstance(visits, np.ndarray):
        charged = row_sums(visits.reshape(-1, cmdp.n_actions)).reshape(len(visits), -1)
    else:
        entries = visits.data, visits.indices // cmdp.n_actions, visits.indptr
        charged = sparse.csr_array(entries, (visits.shape[0], cmdp.n_states))
    if cmdp.terminal.any():
        ends = np.flatnonzero(cmdp.terminal)
        return charged @ values + visits @ cmdp._given_transitions[:, ends] @ values[ends]
    return charged @ values


def _means(sums: Floats | Sparse) -> Floats:
    return np.asarray(sums.sum(axis=0) / sums.shape[0])


def _deviations(sums: Floats | Sparse) -> Floats:
    count, width = sums.shape
    if count < 2:
        return np.full(width, np.inf)
    if isinstance(sums, np.ndarray):
        return np.asarray(sums.std(axis=0, ddof=1))
    means, columns = _means(sums), sums.indices
    stored = np.bincount(columns, (sums.data - means[columns]) ** 2, width)
    zeros = count - np.bincount(columns, minlength=width)
    return np.asarray(np.sqrt((stored + zeros * means**2) / (count - 1)))
