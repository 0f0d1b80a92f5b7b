"""`cirl train`: arguments in, a report out."""

from collections.abc import Sequence

from cirl_agents.cli import flags, terminal
from cirl_agents.runs.settings import TrainConfig


def main(arguments: Sequence[str], prog: str) -> int:
    """Train, report, and then tell W&B."""
    config = flags.parse(TrainConfig, arguments, prog)

    from cirl_agents.cli.reports import report_run
    from cirl_agents.runs.reporting.tracking import publish
    from cirl_agents.runs.train import train

    with terminal.progress() as callback:
        run = train(config, callback=callback)
    if run.status == "interrupted":
        terminal.say("Interrupted", f"What was reached is in {run.path}, marked as unfinished.")
        return 130
    if run.status == "finished":
        report_run(run)
    else:
        kept = f"What was reached is in {run.path}, marked as unfinished."
        terminal.say("Error", f"{run.warnings[-1]} {kept}")
    try:
        terminal.tracked_at(publish(run))
    except KeyboardInterrupt:
        terminal.say("Interrupted", f"W&B may lack the run, but it is safe in {run.path}.")
        return 130
    finally:
        if run.verdict is not None:
            terminal.paragraph("Verdict", run.verdict.text)
    return 0 if run.status == "finished" else 1
