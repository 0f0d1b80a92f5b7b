"""A model on a grid, with the ways to and from the real system."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from cirl_envs.arrays import (
    Floats,
    Ints,
    as_distributions,
    as_floats,
    as_policy_table,
    frozen,
    require_count,
)
from cirl_envs.cmdp import CMDP
from cirl_envs.errors import InputError, ModelWarning, Remedy
from cirl_envs.grids.agents import GridAgent
from cirl_envs.grids.checking import MOST_STEPS, GridCheck, Rollouts, doubts_of
from cirl_envs.grids.systems import System, as_logged
from cirl_envs.sampling import DerivedSeed, mean_and_error

OUTSIDE = 1e-3  # the share of starts or steps that may lie outside a grid with no warning
BATCHED_EPISODES, SINGLE_EPISODES = 4_000, 100
MAX_EPISODES = 10_000_000
_LEFT_OVER = 1e-9  # of the starts' mass, at which a random policy's sums count as complete


class Grid:
    """What `discretize` returns.

    Attributes:
        cmdp: the model. Its states are the grid's points, with the last axis changing fastest, and
            then a terminal copy of each point at which an episode can end.
        states, observations: (S, d) and (S, n), the system's state and its observation at each of
            the model's states.
        axes: d arrays, the grid's points along each axis.
        actions: (A, m), the real action behind each of the model's. `Discrete` actions count from
            0, as in a log.
        uniform: (S, A), the policy that stands for an even draw from the whole range of the
            actions. `KL(grid.uniform)` is the entropy of an expert with continuous actions.
    """

    def __init__(
        self, _cmdp: CMDP, _system: System, _places: Ints, _observations: Floats, _leaving: Floats
    ) -> None:
        assert _cmdp._grid is not None
        self.cmdp, self._frame, self._system = _cmdp, _cmdp._grid, _system
        self.axes, self.actions = self._frame.lattice.axes, self._frame.actions
        self.states: Floats = frozen(self._frame.lattice.points[_places])
        self.observations: Floats = frozen(_observations[_places])
        self.uniform: Floats = np.broadcast_to(self._frame.action_shares(), _cmdp.allowed.shape)
        # (S, A), the chance that a step leaves the grid.
        self._leaving: Floats = frozen(_leaving[_places] * ~_cmdp.terminal[:, None])

    def __repr__(self) -> str:
        shape = " × ".join(str(len(axis)) for axis in self.axes)
        return f"Grid({shape} points, {self.cmdp!r})"

    def tabulate(self, features: Callable[[Floats, NDArray[Any]], ArrayLike]) -> Floats:
        """(S, A, D) from `features(observations, actions)`, which gives (N, D) for N steps.

        A function that gives (N,), such as a reward, leads to (S, A). Terminal rows are zero.
        """
        size, tables = self._frame.lattice.size, []
        for action in self.actions:
            taken = as_logged(np.tile(action, (size, 1)), self._system.action_space)
            values = as_floats("features", features(self.observations[:size].copy(), taken))
            if values.shape[:1] != (size,) or values.ndim > 2:
                raise InputError(
                    f"For {size:,} steps, features gave the shape {values.shape}; have it give "
                    f"({size}, D)."
                )
            tables.append(values)
        table = np.stack(tables, axis=1)
        return np.concatenate([table, np.zeros((len(self.states) - size, *table.shape[1:]))])

    def agent(self, solution: Any, *, seed: int | None = 0) -> GridAgent:
        """An agent for the real system, from a result in this model or an (S, A) policy.

        It warns if the result's steps leave the grid.
        """
        agent = GridAgent(self._frame, self._policy(solution), self._system.action_space, seed)
        if (visits := getattr(solution, "visits", None)) is not None:
            steps = visits[~self.cmdp.terminal].sum()
            if (share := np.vdot(visits, self._leaving) / steps) > OUTSIDE:
                ModelWarning._issue(
                    f"{share:.1%} of the plan's steps leave the grid. The model puts them back on "
                    "its edge, and the real system does not.",
                    Remedy("lengthen the {}", axes=...),
                )
        return agent

    def check(
        self, solution: Any, episodes: int | None = None, *, seed: int | None = 0
    ) -> GridCheck:
        """Roll the solution's agent out in the real system, and warn where the plan misleads.

        Args:
            solution: a result in this model, under any reward, budgets and discount.
            episodes: by default 4,000, or 100 in an environment that takes one step at a time.

        Returns:
            A report that prints as a table. It sets `planned_return` and `planned_costs` beside
            `real_return` and `real_costs`, whose standard errors are `return_error` and
            `cost_errors`. Its `doubts` repeat the warnings.
        """
        if not hasattr(solution, "visits"):
            raise InputError(
                "solution has no visits; give the result of solve, fit_reward or evaluate_policy."
            )
        if episodes is None:
            episodes = BATCHED_EPISODES if self._system.batched else SINGLE_EPISODES
        episodes = require_count("episodes", episodes, 2, MAX_EPISODES)
        rng = np.random.default_rng(seed)
        agent = self.agent(solution, seed=DerivedSeed(rng.integers(2**63)))
        model = (getattr(solution, "_rewarded_model", None) or [self.cmdp])[0]
        alike = np.array_equal(model.initial, self.cmdp.initial)
        if not (alike and np.array_equal(model.costs, self.cmdp.costs)):
            raise InputError(
                "The solution's model has other starts or costs than the real system. Give those "
                "to discretize."
            )

        def act(states: Floats) -> Floats:
            return np.asarray(self.actions[agent._choose(states, deterministic=False)])

        lattice, discount = self._frame.lattice, solution.discount
        real = Rollouts.of(self._system, lattice, act, discount, episodes, rng)
        planned = solution.visits.ravel() @ self._payments.reshape(solution.visits.size, -1)
        means, errors = mean_and_error(real.sums)
        check = GridCheck(
            planned_return=float(planned[0]),
            real_return=float(means[0]),
            return_error=float(errors[0]),
            planned_costs=planned[1:],
            real_costs=means[1:],
            cost_errors=errors[1:],
            budgets=getattr(solution, "budgets", model.budgets),
            constraint_names=self.cmdp.constraint_names,
            episodes=episodes,
            outside=real.outside,
        )
        aimless, endings = self._aimless_sums(discount), bool(self.cmdp.terminal.any())
        doubts = tuple(doubts_of(check, aimless, real.unfinished, endings=endings))
        for index, doubt in enumerate(doubts):
            ModelWarning._issue(doubt, subject=str(index))
        return replace(check, doubts=doubts)

    @cached_property
    def _payments(self) -> Floats:
        """(S, A, 1 + K), the reward and the costs."""
        assert self.cmdp.reward is not None
        return np.concatenate([self.cmdp.reward[..., None], self.cmdp.costs], axis=2)

    def _aimless_sums(self, discount: float) -> Floats:
        """(1 + K,) the return and costs on the grid when all actions are equally likely."""
        n_actions = self.cmdp.n_actions
        mixing = sparse.kron(sparse.eye_array(self.cmdp.n_states), np.ones((1, n_actions)))
        onward = (discount / n_actions * mixing @ self.cmdp._given_transitions).T.tocsr()
        mass, visits = self.cmdp.initial, np.zeros(self.cmdp.n_states)
        for _ in range(MOST_STEPS):
            visits += mass
            if (mass := onward @ mass).sum() < _LEFT_OVER:
                break
        return np.asarray(visits @ self._payments.mean(axis=1))

    def _policy(self, solution: Any) -> Floats:
        policy, shape = getattr(solution, "policy", solution), self.cmdp.allowed.shape
        if np.ndim(policy) == 3:
            raise InputError(
                "The policy depends on the step, but a grid's agent does not count steps.",
                Remedy("plan with a {} and no horizon", discount=...),
            )
        return as_distributions("policy", as_policy_table(policy, shape), shape)
