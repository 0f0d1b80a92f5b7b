"""A plan on a grid, held against rollouts of the real system."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from cirl_envs.arrays import Bools, Floats
from cirl_envs.errors import Message, Remedy
from cirl_envs.grids.lattice import Lattice
from cirl_envs.grids.systems import System
from cirl_envs.time_limit import steps_until

MATERIAL = 0.03  # the error that is worth a warning, as a share of the sum's scale
OVERRUN = 0.01  # of a budget: a smaller excess does not count as breaking it
UNSURE = 0.1  # of a budget: an excess that is worth a warning even if it may be chance
CHANCE = 3.0  # standard errors that are put down to sampling
MOST_STEPS = 20_000  # of an episode
TAIL = 1e-3  # the share of a discounted sum that is not rolled out
_ROUNDING = 1e-9  # of a sum

FINER = Remedy("use finer or longer {}", axes=...)
MORE_SAMPLES = Remedy("take more {} if steps are random", samples=...)


@dataclass(frozen=True, kw_only=True, eq=False)
class GridCheck:
    """A policy's discounted sums on the grid and in the real system. `str()` gives a table.

    Both returns are under the system's own reward, whichever the policy was planned for.

    Attributes:
        return_error, cost_errors: the standard errors of the real sums, over the `episodes`.
        planned_costs, real_costs, budgets: (K,).
        outside: the share of the real discounted steps that begin outside the grid.
        doubts: what the rollouts show against the plan. Each is also a warning.
    """

    planned_return: float
    real_return: float
    return_error: float
    planned_costs: Floats
    real_costs: Floats
    cost_errors: Floats
    budgets: Floats
    constraint_names: tuple[str, ...]
    episodes: int
    outside: float
    doubts: tuple[str, ...] = ()

    def __str__(self) -> str:
        names = ["return", *(f"cost/{name}" for name in self.constraint_names)]
        costs = zip(self.planned_costs, self.real_costs, self.cost_errors, strict=True)
        rows = [(self.planned_return, self.real_return, self.return_error), *costs]
        budgets, width = ["", *(f"{x:10.4g}" for x in self.budgets)], max(map(len, names))
        lines = [f"{'':{width}} {'planned':>10} {'real':>10} {'error':>9} {'budget':>10}"]
        for name, (planned, real, error), budget in zip(names, rows, budgets, strict=True):
            lines.append(f"{name:{width}} {planned:10.5g} {real:10.5g} {error:9.2g} {budget}")
        return "\n".join([*map(str.rstrip, lines), *self.doubts])


@dataclass(frozen=True, eq=False)
class Rollouts:
    """The discounted sums of N real episodes.

    Attributes:
        sums: (N, 1 + K), of the reward and the costs.
        outside: the share of the discounted steps that begin outside the grid.
        unfinished: the mean discount that is left where the episodes were cut off.
    """

    sums: Floats
    outside: float
    unfinished: float

    @staticmethod
    def of(
        system: System,
        lattice: Lattice,
        act: Callable[[Floats], Floats],
        discount: float,
        episodes: int,
        rng: np.random.Generator,
    ) -> "Rollouts":
        """An episode that is cut off is taken to go on as in its last step."""
        limit = rollout_length(discount)
        states, going = rng.choice(system.starts, episodes), np.arange(episodes)
        for time in range(limit):
            reached, rewards, costs, ended = system.step(states, act(states), rng)
            paid = np.column_stack([np.ones(len(going)), lattice.outside(states), rewards, costs])
            if time == 0:
                sums = np.zeros(paid.shape)
            sums[going] += discount**time * paid
            states, going, paid = reached[~ended], going[~ended], paid[~ended]
            if not len(going):
                break
        if discount < 1:
            sums[going] += discount**limit / (1 - discount) * paid
        outside = sums[:, 1].sum() / sums[:, 0].sum()
        return Rollouts(sums[:, 2:], float(outside), discount**limit * len(going) / episodes)


def rollout_length(discount: float) -> int:
    """The steps after which a real episode with no horizon is cut off."""
    return MOST_STEPS if discount == 1 else min(steps_until(discount, TAIL), MOST_STEPS)


def over_budget(costs: Floats, errors: Floats, budgets: Floats) -> Bools:
    """Whether each real sum, with its standard error, breaks its budget beyond chance."""
    return costs - _slack(costs, errors) > budgets + OVERRUN * abs(budgets)


def _slack(sums: Floats, errors: Floats) -> Floats:
    """What sampling and rounding can account for."""
    return CHANCE * errors + _ROUNDING * abs(sums)


def doubts_of(
    check: GridCheck, aimless: Floats, unfinished: float, *, endings: bool
) -> Iterator[Message]:
    """`aimless` (1 + K,) are the sums of a random policy, which give errors their scale.

    A return is measured by its gain over that policy. With `endings` zero is no arbitrary origin,
    and the return's own size counts if it is less. A cost is measured by the larger of its own sum
    and its budget, or without a budget that policy's sum.
    """
    if unfinished > 2 * TAIL:
        yield Message(
            f"The rollouts were cut off after {MOST_STEPS:,} steps, with {unfinished:.1%} of their "
            "weight still to come, so the real sums are unknown.",
            FINER,
            Remedy("lower the {}", discount=...),
        )
    planned, limited = np.r_[check.planned_return, check.planned_costs], check.budgets < np.inf
    real = np.r_[check.real_return, check.real_costs]
    errors = np.r_[check.return_error, check.cost_errors]
    sizes = np.maximum(abs(planned[1:]), abs(np.where(limited, check.budgets, aimless[1:])))
    scales = np.r_[min(abs(planned[0] - aimless[0]), abs(planned[0]) if endings else np.inf), sizes]
    budgets = np.r_[np.inf, check.budgets]
    slack, broken = _slack(real, errors), over_budget(real, errors, budgets)
    rounding = _ROUNDING * abs(real)
    names = ["return", *(f"cost {name!r}" for name in check.constraint_names)]
    for row, (name, budget) in enumerate(zip(names, budgets, strict=True)):
        figures = f"{real[row]:.4g} ± {errors[row]:.2g} in the real system"
        if broken[row]:
            yield Message(
                f"The plan breaks a budget of {budget:.4g}: its {name} is {figures}.",
                FINER,
                MORE_SAMPLES,
                Remedy("plan with lower {}", budgets=...),
            )
        elif abs(real[row] - planned[row]) - slack[row] > MATERIAL * scales[row]:
            yield Message(
                f"The grid misleads: the {name} is {planned[row]:.4g} in the plan, and {figures}.",
                FINER,
                MORE_SAMPLES,
            )
        elif real[row] - rounding[row] > budget + UNSURE * max(abs(budget), errors[row]):
            yield Message(
                f"The rollouts cannot tell whether the plan keeps a budget of {budget:.4g}: its "
                f"{name} is {figures}.",
                Remedy("roll out more {}", episodes=...),
            )
