"""`cirl evaluate`: arguments in, a table or JSON out."""

from dataclasses import asdict, dataclass
from pathlib import Path

import tyro

from cirl_agents.cli import terminal
from cirl_agents.runs.settings import EvaluateConfig


@dataclass(frozen=True, kw_only=True)
class Arguments(EvaluateConfig):
    """Score a run exactly and by rollouts, under its own or other budgets, or on another map."""

    run: tyro.conf.Positional[Path]
    """The run's folder."""
    regularizer: str | None = None
    """The module:Name that the run was trained with. Planning again needs it, and it is imported
    only if you name it here."""
    json: bool = False
    """Print one JSON object in place of the table."""


def run(given: Arguments) -> int:
    """Score a run and report."""
    from cirl_agents.cli.reports.scores import report_score
    from cirl_agents.runs.evaluate import score_run
    from cirl_agents.runs.real.scoring import score_in_env
    from cirl_agents.runs.reporting.keeping import Keeper
    from cirl_agents.runs.storage import records
    from cirl_agents.runs.storage.folder import load_run

    with terminal.progress() as bar:
        trained = load_run(given.run, regularizer=given.regularizer, reward=given.reward)
        keeper = Keeper(trained, given)
        score = (score_run if trained.way == "table" else score_in_env)(
            trained, given, [bar, keeper]
        )
    keeper.save(score)
    if given.json:
        print(records.dumps(asdict(score)))
    else:
        report_score(score, trained)
        places = {"Flows written to": given.flows, "Drawn in": given.picture}
        for words, path in (places | {"Saved in": keeper.path}).items():
            if path is not None:
                terminal.line()
                terminal.line(f"{words} {path}")
    if score.broken_budgets:
        terminal.say("Warning", f"The policy breaks a budget: {', '.join(score.broken_budgets)}.")
    place = keeper.send(score)
    if not given.json:
        terminal.tracked_at(place)
    return 0
