"""Following a Stable-Baselines3 model's exact score while it trains."""

from collections.abc import Callable

from stable_baselines3.common.callbacks import BaseCallback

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
        grades: each `Grade`, by the number of environment steps taken.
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
        self._grade()
        self.logger.dump(self.model.num_timesteps)

    def _grade(self) -> None:
        step = self.model.num_timesteps
        found = grade(self.cmdp, self.model, self.regularizer, optimum=self.optimum, env=self._env)
        self.grades[step], self._due = found, step + self.every
        self.logger.record("exact/return", found.expected_return)
        self.logger.record("exact/share_of_optimum", found.share_of_optimum)
        self.logger.record("exact/broken_budgets", len(found.broken_budgets))
        for name, cost in zip(self.cmdp.constraint_names, found.expected_costs, strict=True):
            self.logger.record(f"exact/cost/{name}", cost)
        if self._callback is not None:
            self._callback(step, found)
