"""Whether a plan is paid never to end, or would be if it did not have to."""

import numpy as np

from cirl_agents.errors import LingeringWarning
from cirl_agents.planning.bellman import spread
from cirl_agents.planning.dynamics import FINITE_SUMS, Dynamics
from cirl_agents.planning.ending import PayingLoop, paying_loop
from cirl_agents.planning.occupancy_regularizers import OccupancyEntropy
from cirl_agents.planning.paths import lasting, leading_to
from cirl_agents.planning.plans import FIT_ERROR, best_response
from cirl_agents.planning.regularizers import (
    Entropy,
    PolicyRegularizer,
    Regularizer,
    Tsallis,
    Unregularized,
    allowed_under,
)
from cirl_agents.solvers.problem import Problem
from cirl_agents.solvers.terms import TaskTerm
from cirl_envs.arrays import Bools, Floats
from cirl_envs.errors import Message, Remedy
from cirl_envs.transitions import reached

NOTHING = 1e-12  # of the rewards' range: what a step that pays nothing may pay by rounding


def check_lingering(
    term: TaskTerm, regularizer: Regularizer | None, parameters: Floats, occupancy: Floats
) -> None:
    """Warn of what keeps an optimum from ending, or would. A trap that pays is an error."""
    if term.dynamics.units.open_ended:
        assert isinstance(regularizer, PolicyRegularizer | None)
        _check_traps(term, regularizer)
        if regularizer is None:
            _warn_of_free_waiting(term, term.total_reward(parameters))
    elif isinstance(regularizer, Entropy | Tsallis | OccupancyEntropy):
        _warn_if_paid_to_linger(term, parameters, occupancy)


def with_its_budget(loop: PayingLoop, problem: Problem) -> PayingLoop:
    """The error for a loop that pays, which is another if a budget limits that loop."""
    term = next((x for x in problem.terms if x.dynamics is getattr(loop, "dynamics", None)), None)
    if term is None or problem.n_weights or not term.costs.count:
        return loop
    if (
        spent := -term.costs.expectations(loop.flow) / term.costs.largest.clip(1e-300)
    ).max() > 1e-3:
        name, places = term.cmdp.constraint_names[term.priced[spent.argmax()]], loop.places
        words = (
            f"At discount 1 no plan is best: a loop through {places} pays, and only the budget "
            f"{name!r} limits it. A plan gains by entering it ever more rarely, and staying longer."
        )
        loop.args = (Message(words, *term.dynamics.finite_sums),)
    return loop


def _warn_if_paid_to_linger(term: TaskTerm, parameters: Floats, occupancy: Floats) -> None:
    """Warn if the agent shuns an end that the reward alone would take it to."""
    dynamics = term.dynamics
    if dynamics.fixed_length:
        return
    if (ends := _ends(dynamics, occupancy)) >= 0.8 * _ends(
        dynamics, dynamics.occupancy(dynamics.uniform())
    ):
        return
    plain = best_response(dynamics, term.total_reward(parameters))
    if ends < 0.5 * (would := _ends(dynamics, plain.occupancy)):
        held = f"terminal states hold {ends:.2g} of its occupancy"
        if dynamics.units.episodic:
            held = f"its discounted chance to end before the horizon is {ends:.2g}"
        LingeringWarning._issue(
            "The regularizer's entropy bonus pays the agent never to reach a terminal state, where "
            f"the bonus stops: {held}, against {would:.2g} without it at the same prices. "
            "Lower the weight, charge "
            "for each step, or pay more at the end."
        )


def _ends(dynamics: Dynamics, occupancy: Floats) -> float:
    """E γᵀ, for the time T at which a terminal state is reached."""
    if not dynamics.units.episodic:
        return float(occupancy[dynamics.terminal].sum())
    arrivals = dynamics.start + dynamics.discount * (dynamics.transitions.T @ occupancy.ravel())
    return dynamics.units.total(float(arrivals[dynamics.terminal].sum()))


def _check_traps(term: TaskTerm, regularizer: PolicyRegularizer | None) -> None:
    """Plans keep out of states with no way to an end. That is right if staying there loses."""
    dynamics, cmdp, reward = term.dynamics, term.cmdp, term.given_reward
    if reward is None or not dynamics.trapped.any():
        return
    options = allowed_under(cmdp, regularizer) & ~cmdp.terminal[:, None]
    # No budget pays for a cost in every step for ever.
    limited = cmdp.costs[..., cmdp.budgets < np.inf]
    traps = ~leading_to(cmdp, options, cmdp.terminal)
    traps &= reached(cmdp._given_transitions, options, cmdp.initial > 0)
    free = lasting(cmdp, options & traps[:, None] & (limited <= 0).all(axis=2))
    if not (traps := np.asarray(free.any(axis=1))).any():
        return
    size = spread(dynamics, reward)
    chooser = regularizer or Unregularized(size)
    policy, gains = chooser._greedy(np.where(free | ~traps[:, None], reward, -np.inf))
    paying = _closed(term, free & (policy > 0), traps & (gains > NOTHING * size))
    if paying.any():
        raise paying_loop(dynamics, chooser, policy * paying[:, None], reward)
    if (tempting := traps & (gains >= -NOTHING * size)).any():
        LingeringWarning._issue(
            f"No terminal state can be reached from {dynamics.in_words(np.flatnonzero(tempting))}. "
            "At discount 1 every episode must end, so the plan takes no action that may lead "
            "there, although that may be worth more.",
            Remedy("if an episode ends there, mark that in {}", terminal=...),
            Remedy("forbid those actions in {}", allowed=...),
        )


def _closed(term: TaskTerm, used: Bools, states: Bools) -> Bools:
    """The `states` (S,) from which the `used` pairs never lead to another."""
    return states & ~leading_to(term.cmdp, used, ~states)


def _warn_of_free_waiting(term: TaskTerm, reward: Floats) -> None:
    """Warn if a loop pays nothing where every way to an end loses something."""
    dynamics, cmdp = term.dynamics, term.cmdp
    noise = FIT_ERROR * spread(dynamics, reward)
    if (reward[dynamics.possible] < -noise).all():
        return
    plan = best_response(dynamics, reward)
    free = (cmdp.costs[..., term.priced] <= 0).all(axis=2) & (np.abs(reward) <= noise)
    loops = lasting(cmdp, dynamics.possible & free).any(axis=1)
    if (waiting := loops & (plan._values < -noise)).any():
        LingeringWarning._issue(
            f"A loop through {dynamics.in_words(np.flatnonzero(waiting))} pays nothing, which "
            "is more than ending does. At discount 1 every episode must end, so the plan is the "
            "best of those that do.",
            Remedy("charge for each step"),
            *FINITE_SUMS,
        )
