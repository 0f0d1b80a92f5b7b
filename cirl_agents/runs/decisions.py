"""What `evaluate` adds for a decision: a what-if, a frontier, and the next experiment."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from cirl_agents.decisions.experiments import rank_experiments
from cirl_agents.decisions.frontiers import frontier
from cirl_agents.decisions.knowledge import RESAMPLES, has_likelihood
from cirl_agents.decisions.what_ifs import what_if
from cirl_agents.irl.results import Fit, SharedFit
from cirl_agents.planning.regularizers import KL, Regularizer
from cirl_agents.runs.changes import changed_scenario
from cirl_agents.runs.findings import (
    UNASKED,
    Finding,
    attempted,
    metrics_of,
    require_quick,
    rows_of,
)
from cirl_agents.runs.metrics import prefixed
from cirl_agents.runs.scenario import Scenario
from cirl_agents.runs.settings import EvaluateConfig, as_flag, refuse_flags
from cirl_agents.runs.storage.folder import Run
from cirl_envs.errors import InputError, Message, about

if TYPE_CHECKING:
    from matplotlib.figure import Figure

WHAT_IF, EXPERIMENTS = "what_if.csv", "experiments.csv"
FRONTIER, FRONTIER_PICTURE = "frontier.csv", "frontier.png"
LEARNED_MODEL = (
    "The figures take the learned constraints, their budgets and the reward as exact, and have no "
    "intervals."
)


@dataclass(frozen=True)
class WhatIfFinding(Finding):
    """With the fields of `WhatIf`. They are None, like an infinite regret, if it was not made."""

    worst_regret: float | None = None
    level: float | None = None
    notes: tuple[str, ...] = ()


def require_decidable(run: Run, config: EvaluateConfig, *, has_what_if: bool) -> None:
    """Refuse the flags for reports that this evaluation does not have."""
    fitted = isinstance(run.result, Fit | SharedFit)
    has_band = fitted and config.frontier is not None
    asked = ["what_if"] * (config.what_if == "on" and not has_band)
    owner = "a learned reward that is planned with in a changed problem"
    refuse_flags(config, ["epsilon", *asked] * (not has_what_if), owner)
    refuse_flags(config, ["experiments"] * (not fitted), "a run that fitted a reward")
    refuse_flags(config, ["frontier"] * (run.config["method"] == "cloning"), "a run with a reward")
    if config.experiments and not run.scenario.lone:
        raise InputError("--experiments takes models only for a run of one; name none.")
    deciding = (config.frontier, config.experiments) != (None, None)
    if not deciding and (not has_what_if or config.what_if == "off"):
        kept = ["out", *["wandb"] * (config.wandb != "disabled")]
        refuse_flags(config, kept, "a what-if, --frontier or --experiments")


def on_change(
    run: Run,
    fit: Fit | SharedFit,
    now: Scenario,
    regularizer: Regularizer | None,
    config: EvaluateConfig,
) -> WhatIfFinding:
    """That of `what_if`, for the plan that is made `now` under `regularizer`."""

    def make() -> Finding:
        _require_same_reference(fit, regularizer)
        _require_intervals(run, fit, now, config)
        options: dict[str, Any] = {"epsilon": config.epsilon, "seed": config.seed}
        found = what_if(fit, run.tasks, now.tasks, pooled_budgets=now.pooled, **options)
        notes = [Message(note, spell=as_flag) for note in found.notes]
        found = replace(found, notes=(*notes, *_caveats(run, fit, now)))
        rows = rows_of(found.table.join(found.sources), "outcome")
        figures = metrics_of("what_if", rows, found.table.columns)
        figures["what_if/worst_regret"] = found.worst_regret
        return WhatIfFinding(
            str(found), rows, figures, found.worst_regret, found.level, found.notes
        )

    found = attempted(make)
    return found if isinstance(found, WhatIfFinding) else WhatIfFinding(found.text)


def on_frontier(
    run: Run, now: Scenario, regularizer: Regularizer | None, config: EvaluateConfig
) -> tuple[Finding, "Figure"]:
    """That of `frontier` in the problem as it is `now`, with its picture.

    A fit's has the band of the what-if, where that would be found.
    """
    from matplotlib.figure import Figure

    cost, fit, notes = next(iter(config.frontier or ()), None), run.result, []
    with about("--frontier: ", cost="frontier"):
        if isinstance(fit, Fit | SharedFit):
            _require_same_reference(fit, regularizer)
            options: dict[str, Any] = {"pooled_budgets": now.pooled, "seed": config.seed}
            try:
                _require_intervals(run, fit, now, config)
            except InputError as error:
                notes.append(f"There is no band. {error}")
            options |= {"band": 0} if notes or config.what_if == "off" else {}
            notes += ["The band leaves --epsilon out."] * (config.epsilon > 0 and not notes)
            found = frontier(fit, run.tasks, cost, changed=now.tasks, **options)
            notes += _caveats(run, fit, now, found.cost)
        else:
            notes += [LEARNED_MODEL] * (run.config["candidates"] is not None and not config.env)
            found = frontier(now.models[0], cost, regularizer)
    figure = Figure(figsize=(6.4, 4.4), dpi=150, layout="constrained")
    found.plot(figure.add_subplot())
    ends = {"least": found.least, "binds_until": found.binds_until}
    text = (
        f"The least cost {found.cost!r} is {found.least:.4g}, and its budget binds up to "
        f"{found.binds_until:.4g}."
    )
    rows = [{k: x for k, x in row.items() if k != "row"} for row in rows_of(found.table, "row")]
    figures = prefixed("frontier/", ends)
    return Finding("\n".join([text, str(found), *notes]), rows, figures), figure


def on_experiments(run: Run, config: EvaluateConfig) -> Finding:
    """That of `rank_experiments`. The flags that change the problem have no part in it."""
    fit, candidates = cast(Fit | SharedFit, run.result), []
    _require_budgets_heeded(run)
    for name in config.experiments or ():
        with about(f"--experiments {name}: "):
            (task,) = changed_scenario(run, EvaluateConfig(env=name))[1].tasks
            candidates.append(replace(task, name=name))
    found = rank_experiments(fit, run.tasks, candidates or None, config.experiment_episodes)
    rows = rows_of(found.table.set_index("candidate"), "candidate")
    figures = metrics_of("experiments", rows, ("ambiguity", "width", "episodes_needed"))
    return Finding(str(found), rows, figures)


def _require_intervals(
    run: Run, fit: Fit | SharedFit, now: Scenario, config: EvaluateConfig
) -> None:
    _require_budgets_heeded(run)
    if config.what_if == "auto" and not config.epsilon:
        remedy = "Add --what-if on to wait for it."
        if fit.regularizer is not None and not has_likelihood(fit, run.scenario.posed):
            raise InputError(f"Under this regularizer it takes {RESAMPLES} more fits. {remedy}")
        for scenario in (run.scenario, now):
            require_quick(scenario, fit, UNASKED, remedy)


def _require_budgets_heeded(run: Run) -> None:
    if run.config["method"] == "ignore-budgets" and run.scenario.has_budgets:
        raise InputError("The fit ignored the expert's budgets, so no interval from it would hold.")


def _require_same_reference(fit: Fit | SharedFit, regularizer: Regularizer | None) -> None:
    """The library plans under the fit's own regularizer."""
    own = fit.regularizer
    if isinstance(own, KL) and not np.array_equal(
        own.reference, getattr(regularizer, "reference", ())
    ):
        raise InputError("Under KL both models must have the same states and allowed actions.")


def kept_estimates(fit: Fit | SharedFit, own: Scenario, now: Scenario) -> list[str]:
    """The costs that the fit's `own` problem and that of `now` hold to an estimated budget."""

    def budgets(scenario: Scenario, name: str) -> set[float]:
        if name not in scenario.cost_names:
            return set()
        return {float(x.budgets[scenario.cost_names.index(name)]) for x in scenario.models}

    estimated = fit._asked.estimated_in(own.posed[0]) if fit._asked else []
    return [x for x in estimated if budgets(own, x) == budgets(now, x) != {np.inf}]


def _caveats(run: Run, fit: Fit | SharedFit, now: Scenario, varied: str = "") -> list[str]:
    """What the command has put into the changed problem without being told to."""
    return [
        f"The budget for {name!r} stays at its estimate, and the intervals take that as exact."
        for name in kept_estimates(fit, run.scenario, now)
        if name != varied
    ]
