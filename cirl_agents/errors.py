"""The kinds of error and warning. `cirl_envs.errors` has their bases, and how remedies work."""

from typing import Any

from cirl_envs.arrays import Floats
from cirl_envs.errors import CirlError as CirlError
from cirl_envs.errors import CirlWarning as CirlWarning
from cirl_envs.errors import InputError as InputError
from cirl_envs.errors import ModelWarning as ModelWarning
from cirl_envs.errors import Remedy as Remedy


class InfeasibleError(CirlError, ValueError):
    """No policy meets the budgets.

    Attributes:
        nearest_budgets: (K,) budgets that can be met, raised by as little as possible in total.
    """

    def __init__(self, message: str, nearest_budgets: Floats | None = None) -> None:
        super().__init__(message)
        self.nearest_budgets = nearest_budgets


class UnboundedError(CirlError, ValueError):
    """The fit improves for ever as the weights grow, so no weights are best."""


class EndlessError(InputError):
    """At discount 1, an episode cannot be sure to end, or a loop pays for ever."""


class ConvergenceError(CirlError, RuntimeError):
    """A solver stopped short of its tolerance. `result` is what it had reached."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a solve. `result` is what had been reached, marked as not converged."""

    def __init__(self, result: Any = None) -> None:
        super().__init__()
        self.result = result


class DataWarning(CirlWarning):
    """A log or a table is odd in itself, or at odds with the model."""


class BudgetWarning(CirlWarning):
    """An expert, a log or a learned policy does not keep to the budgets."""


class FitWarning(CirlWarning):
    """A fit explains its data poorly, or owes its weights to something other than the data."""


class RunWarning(CirlWarning):
    """A part of a run or a sweep failed or was left out, and the rest stands."""


class LingeringWarning(ModelWarning):
    """An entropy bonus, a trap or a free loop makes it worth more never to end an episode."""


class OtherExpertWarning(DataWarning):
    """The model's own reward did not make the demonstrations, so errors against it mislead."""
