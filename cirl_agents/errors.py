"""What is raised when there is no answer."""

from typing import Any

from cirl_envs.arrays import Floats


class InfeasibleError(ValueError):
    """No policy meets the budgets. `nearest_budgets` (K,) is the least total raise that helps."""

    def __init__(self, message: str, nearest_budgets: Floats | None = None) -> None:
        super().__init__(message)
        self.nearest_budgets = nearest_budgets


class UnboundedError(ValueError):
    """The fit improves for ever as the weights grow, so no weights are best."""


class ConvergenceError(RuntimeError):
    """A solver stopped short of its tolerance. `result` is what it had reached."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a solve. `result` is what had been reached, marked as not converged."""

    def __init__(self, result: Any = None) -> None:
        super().__init__()
        self.result = result
