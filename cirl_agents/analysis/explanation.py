"""Whether a reward makes an occupancy optimal (Theorem 4.5).

It does exactly when r ∈ ∂f(μ) + U + C(μ) + E(μ): a subgradient, potential shaping, the costs of
active budgets at non-negative prices, and penalties on unused actions.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from cirl_agents.analysis import optimality
from cirl_agents.analysis.split import Split, Splitter
from cirl_agents.errors import InfeasibleError
from cirl_agents.irl.estimators.occupancy import as_occupancy
from cirl_agents.planning.budgets import BUDGET_TOLERANCE
from cirl_agents.planning.dynamics import Dynamics
from cirl_agents.planning.ending import PayingLoop
from cirl_agents.planning.evaluation import check_model
from cirl_agents.planning.policies import policy_of, row_sums
from cirl_agents.planning.regularizers import Entropy, Regularizer, is_steep
from cirl_agents.planning.unrolling import state_in_words
from cirl_agents.solvers.terms import TaskTerm
from cirl_envs import CMDP
from cirl_envs.arrays import Bools, Floats, as_floats
from cirl_envs.display import Brief
from cirl_envs.errors import InputError

CLIPPED_PROBABILITY = 1e-100  # a probability below this may have been clipped
ZERO_REMAINDER = 1e-7  # of the reward's size: an entry that is left below this counts as explained
BLURRED = 1e-3  # of the reward's size: rounding beyond this could hide another policy
NEAR_UNDERFLOW = 1e-250  # an occupancy below this may be a zero, or be rounded to one
LEAST_FLOW_TOLERANCE = 1e-7  # even at tol=0, a computed occupancy meets its flow only roughly
NOISE_FLOOR = 1e-6  # added to a share of the mass, so that a zero is allowed some noise too


@dataclass(frozen=True, kw_only=True, eq=False)
class Explanation(Brief):
    """True if the reward makes the occupancy optimal. `str()` is the reason.

    Attributes:
        explained: None if float64 cannot tell. The result is then falsy.
        distance: the 2-norm from the reward to the nearest that explains the occupancy; infinite if
            none does. Under `Tsallis` it is an upper bound if some state is never visited.
        split: the terms of Theorem 4.5, or None if no reward explains the occupancy.
        reason: the finding in words.
    """

    explained: bool | None
    distance: float
    reason: str
    split: Split | None = field(default=None, repr=False)

    def __bool__(self) -> bool:
        return self.explained is True

    def __str__(self) -> str:
        return self.reason


def explains(
    cmdp: CMDP,
    occupancy: ArrayLike,
    reward: ArrayLike,
    regularizer: Regularizer | None = Entropy(1.0),
    *,
    tol: float = 1e-5,
) -> Explanation:
    """Test whether an (S, A) occupancy is optimal for an (S,), (S, A) or (S, A, S) reward.

    Args:
        tol: allows for the noise of the solver that made the occupancy, whose smallest entries say
            nothing about the reward. It counts as the optimum if each entry is within
            tol · √(μ + 1e-6) of it and the total within 10 · tol, all as shares of the mass outside
            terminal states. With no regularizer it may lose, in a step, tol / 100 of the range of
            the rewards that the optimum collects. Zero takes every entry as it is.
    """
    check_model(cmdp, regularizer)
    if np.ndim(tol) or as_floats("tol", tol) < 0:
        raise InputError(f"tol is {tol!r}, but must be zero or a positive number.")
    model, table = optimality.with_reward(cmdp, reward)
    term = TaskTerm.of(model, table, regularizer=regularizer)
    dynamics, given = term.dynamics, as_occupancy(cmdp, occupancy, "occupancy")
    try:
        best = optimality.optimum(model, regularizer)
    except (InfeasibleError, PayingLoop) as error:
        return Explanation(explained=False, distance=np.inf, reason=str(error))
    optimal, optimal_policy = best._mass, best._table
    errors = dynamics.live(np.abs(given - optimal))
    close = bool((errors <= _noise(dynamics, optimal, tol)).all())
    close = close and bool(errors.sum() <= _total_noise(dynamics, optimal, tol))
    if not close and (flaw := _flaw(term, given, max(tol, LEAST_FLOW_TOLERANCE))):
        return Explanation(explained=False, distance=np.inf, reason=flaw)
    policy = optimal_policy if close else policy_of(given * dynamics.allowed, optimal_policy)
    given, pairs = optimal if close else given, dynamics.possible
    if is_steep(regularizer):
        used = pairs & (policy > CLIPPED_PROBABILITY) & (given > NEAR_UNDERFLOW)
        if not close and (never := pairs & (given == 0) & (optimal > NEAR_UNDERFLOW)).any():
            state, action = np.argwhere(never)[0]
            reason = (
                f"The occupancy never takes action {action} in {state_in_words(term.cmdp, state)}, "
                f"but under {type(regularizer).__name__} every optimum takes every action."
            )
            return Explanation(explained=False, distance=np.inf, reason=reason)
    else:
        shares = optimality.shares(dynamics, regularizer, policy, given)
        used = optimality.used_pairs(dynamics, policy, shares)
        policy = np.where(used.any(axis=1, keepdims=True), policy, optimal_policy)
    splitter = Splitter(term, best)
    if regularizer is None:
        used = _without_noise(dynamics, splitter, given, used, tol)
    slope = optimality.subgradient(dynamics, regularizer, policy, given)
    split, rounding = splitter.split(slope, used, _margins(term, given, tol) <= 1)
    left, size = np.abs(split.remainder), splitter.size
    explained: bool | None = close or bool((left <= ZERO_REMAINDER * size + rounding).all())
    distance = float(np.linalg.norm(split.remainder))
    reason = "The reward makes the occupancy optimal."
    if not explained:
        reason = (
            f"The reward is {distance:.3g} from the nearest that makes the occupancy optimal, and "
            f"its own optimum is {errors.sum():.3g} from the occupancy."
        )
    elif not close and left.max() > BLURRED * size:
        explained = None
        reason = (
            "Unknown: the reward is so large beside what decides between actions that float64 "
            "cannot tell whether the occupancy is optimal. Take offsets and penalties out of it."
        )
    return Explanation(explained=explained, distance=distance, reason=reason, split=split)


def _margins(term: TaskTerm, occupancy: Floats, tol: float) -> Floats:
    """`budget_margins`, widened to `tol`."""
    return optimality.budget_margins(term, occupancy) / max(1, tol / BUDGET_TOLERANCE)


def _noise(dynamics: Dynamics, occupancy: Floats, tol: float) -> Floats:
    mass = optimality.live_mass(dynamics, occupancy)
    return np.asarray(tol * mass * np.sqrt(occupancy / mass + NOISE_FLOOR))


def _total_noise(dynamics: Dynamics, occupancy: Floats, tol: float) -> float:
    return 10 * tol * optimality.live_mass(dynamics, occupancy)


def _flaw(term: TaskTerm, occupancy: Floats, tol: float) -> str | None:
    """Why the occupancy is not feasible, if it is not."""
    dynamics, cmdp, noise = term.dynamics, term.cmdp, _noise(term.dynamics, occupancy, tol)
    errors = dynamics.live(np.abs(dynamics.outflow(occupancy) - dynamics.start))
    worst = int(errors.argmax())
    local = (errors > 2 * row_sums(noise) - dynamics.outflow(noise)).any()
    if local or errors.sum() > _total_noise(dynamics, occupancy, tol):
        return (
            "No policy has this occupancy under the model's dynamics, start and discount: the flow "
            f"is off by {errors.sum():.2g}, most of all in {state_in_words(cmdp, worst)}."
        )
    if (excluded := ~dynamics.allowed & (occupancy > noise)).any():
        state, action = np.argwhere(excluded)[0]
        return (
            f"The occupancy takes action {action} in {state_in_words(cmdp, state)}, which a budget "
            "of zero or the reference policy rules out."
        )
    for index in term.priced[_margins(term, occupancy, tol) < -1]:
        return f"The occupancy breaks the budget {cmdp.constraint_names[index]!r}."
    return None


def _without_noise(
    dynamics: Dynamics, splitter: Splitter, occupancy: Floats, used: Bools, tol: float
) -> Bools:
    """With no regularizer: the used pairs less the worse ones, if those hold only noise."""
    losses = splitter.losses() / (splitter.size or 1.0)
    shares = occupancy / optimality.live_mass(dynamics, occupancy)
    harmless = (np.maximum(shares - tol * np.sqrt(NOISE_FLOOR), 0) * losses)[used].sum() < tol / 100
    return used & (losses < ZERO_REMAINDER) if harmless else used
