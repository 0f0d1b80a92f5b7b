"""`solve` as users call it. The plans that cirl makes on the way to another result stay silent."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec

from cirl_agents.solvers import forward
from cirl_envs.errors import ModelWarning

_Arguments = ParamSpec("_Arguments")


def _announcing(
    plan: Callable[_Arguments, forward.Solution],
) -> Callable[_Arguments, forward.Solution]:
    @wraps(plan, assigned=("__name__", "__qualname__", "__doc__"))
    def announced(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> forward.Solution:
        solution = plan(*arguments, **options)
        for doubt in solution.doubts:
            ModelWarning._issue(doubt)
        return solution

    return announced


solve = _announcing(forward.solve)
