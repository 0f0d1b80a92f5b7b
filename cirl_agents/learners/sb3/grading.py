"""Following a Stable-Baselines3 model's exact score while it trains."""

import math
from collections.abc import Callable

from stable_baselines3.common.callbacks import BaseCallback

from cirl_agents.errors import BudgetWarning, EndlessError
from cirl_agents.learners.results import Grade, grade
from cirl_agents.planning.regularizers import Regularizer
from cirl_agents.solvers.forward import solve
from cirl_envs import CMDP
from cirl_envs.errors import InputError
from cirl_envs.wrapping import Env


class GradeCallback(BaseCallback):
    """Grades the model in `cmdp` at the start, about every `every` steps, and at the end.

    The figures go to the model's logger under `exact/`, and to `callback(step, grade)`. `env` is
    as for `grade`.

    Attributes:
        grades: each `Grade`, by the number of environment steps taken. At discount 1 a policy that
            may never end has none: its figures are logged as NaN, and the last one draws a warning.
    """

    def __init__(
        self,
        cmdp: CMDP,
        regularizer: Regularizer | None = None,
        *,
        every: int = 10_000,
        callback: Callable[[int, Grade], object] | None = None,
        env: Env | None = None,
    ) -> None:
        super().__init__()
        if not every >= 1:
            raise InputError(f"every is {every}; give a number of steps, 1 or more.")
        self.cmdp, self.regularizer, self.every = cmdp, regularizer, every
        self.optimum = solve(cmdp, regularizer)
        self.grades: dict[int, Grade] = {}
        self._callback, self._due, self._env = callback, 0, env

    def _on_training_start(self) -> None:
        self._grade()

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps >= self._due:
            self._grade()

    def _on_step(self) -> bool:
        return True

    def _on_training_end(self) -> None:
        endless = self._grade()
        self.logger.dump(self.model.num_timesteps)
        if endless is not None:
            BudgetWarning._issue(endless.args[0])

    def _grade(self) -> EndlessError | None:
        step, cmdp = self.model.num_timesteps, self.cmdp
        self._due = step + self.every
        try:
            found = grade(cmdp, self.model, self.regularizer, optimum=self.optimum, env=self._env)
        except EndlessError as error:
            self._record([math.nan] * (3 + cmdp.n_constraints))
            return error
        self.grades[step] = found
        figures = found.expected_return, found.share_of_optimum, len(found.broken_budgets)
        self._record([*figures, *found.expected_costs])
        if self._callback is not None:
            self._callback(step, found)
        return None

    def _record(self, figures: list[float]) -> None:
        costs = (f"cost/{name}" for name in self.cmdp.constraint_names)
        names = "return", "share_of_optimum", "broken_budgets", *costs
        for name, figure in zip(names, figures, strict=True):
            self.logger.record(f"exact/{name}", figure)
