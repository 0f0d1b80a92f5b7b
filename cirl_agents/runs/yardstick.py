"""The optimal policy for a model's own reward, where it serves only to measure errors against."""

import warnings
from typing import Any

import numpy as np

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.estimates import log_likelihood
from cirl_agents.irl.results import Fit
from cirl_agents.planning.regularizers import Regularizer
from cirl_agents.solvers.forward import Solution, solve
from cirl_agents.warning import warn
from cirl_envs import CMDP

ABOUT = "About the optimal policy for the model's own reward, which is only the errors' yardstick:"
MISMATCH = "The model's own reward, at this --regularizer-weight, did not make the demonstrations"


def solve_yardstick(cmdp: CMDP, regularizer: Regularizer | None, **options: Any) -> Solution:
    """`solve`, with warnings that cannot be taken for ones about the fit."""
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        solution = solve(cmdp, regularizer, **options)
    for warning in caught:
        warn(f"{ABOUT} {warning.message}")
    return solution


def warn_if_another_expert(
    cmdp: CMDP, demos: Demonstrations, fit: Fit, yardstick: Solution
) -> None:
    """Warn if `yardstick` predicts the logged actions clearly worse than `fit` does.

    By chance alone, a fit gains about half a nat for each weight.
    """
    if fit.regularizer is None:  # Many policies tie, and the likelihood of one says nothing.
        return
    steps = max(1, int(np.count_nonzero(~cmdp.terminal[demos.states])))
    fitted, stated = (log_likelihood(x, demos, cmdp=cmdp) for x in (fit, yardstick))
    if fitted > stated + len(fit.weights) + 5 + 0.02 * steps:
        warn(
            f"{MISMATCH}: its optimal policy gives them a log-likelihood of {stated / steps:.3g} "
            f"a step, and the fit {fitted / steps:.3g}. Δμ and ΔJ are measured against that "
            "policy, so they do not show how good the fit is. Give the weight, discount and "
            "budgets that the expert had, or take the rewards out of the model."
        )
