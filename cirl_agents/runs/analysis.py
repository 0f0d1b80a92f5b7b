"""What a run finds out about its fit: error bars, errors against the truth, and the verdict."""

import numpy as np

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.irl.diagnostics import warn_of_other_expert
from cirl_agents.irl.intervals import uncertainty
from cirl_agents.irl.results import Fit
from cirl_agents.runs import metrics
from cirl_agents.runs.inputs import Inputs
from cirl_agents.runs.reporting.events import Measured, Produced, Reporter
from cirl_agents.runs.storage.folder import UNCERTAINTY, WEIGHTS
from cirl_agents.runs.storage.weights import weight_columns
from cirl_agents.runs.verdicts import judge
from cirl_agents.solvers.forward import Solution


def analyse(
    inputs: Inputs, demos: Demonstrations, fit: Fit, optimum: Solution | None, report: Reporter
) -> None:
    """`optimum` is that for the model's own reward, if there is one."""
    config, cmdp, bars = inputs.config, inputs.cmdp, None
    if (method := config.intervals) != "auto" and method != "none":
        with report.optional("Finding intervals"):
            bars = uncertainty(fit, cmdp, demos, method=method, seed=config.seed)
    if bars is not None:
        report(Produced(UNCERTAINTY, bars))
    report(Produced(WEIGHTS, weight_columns(fit, bars)))
    if inputs.expert is not None:
        figures = metrics.of_policy(cmdp, inputs.expert, learned=False)
        figures.pop(metrics.OBJECTIVE, None)
        report(Measured(metrics.named(metrics.EXPERT, figures, figures.values())))
    if optimum is not None:
        if inputs.has_own_expert:
            warn_of_other_expert(cmdp, demos, fit, optimum)
        with report.optional("Comparing with the true reward"):
            # With no regularizer many policies tie, and the fit's is the most flattering.
            reached = fit if inputs.regularizer else fit.solve(cmdp)
            report(Measured(metrics.of_errors(cmdp, fit.reward, reached, optimum)))
    if np.isfinite(cmdp.budgets).any():
        with report.optional("Planning without budgets"):
            free = cmdp.unconstrained()
            plan = fit.solve(free, callback=report.aside(free))
            figures = metrics.of_policy(free, plan, learned=True)
            if free.reward is not None:
                best = inputs.optimum(free, report.aside(free))
                figures |= metrics.of_errors(free, fit.reward, plan, best)
            report(Measured(metrics.named(metrics.UNCONSTRAINED, figures, figures.values())))
    report.enter("Checking identifiability")
    report(Measured({}, judge(cmdp, fit)))
