"""`cirl train`: arguments in, a report out."""

from cirl_agents.cli import terminal
from cirl_agents.runs.settings import TrainConfig

Arguments = TrainConfig


def run(config: Arguments) -> int:
    """Train with W&B listening, and report before waiting for it."""
    from cirl_agents.cli.reports.runs import report_run
    from cirl_agents.runs.methods import unsuitable
    from cirl_agents.runs.reporting.tracking import Tracker
    from cirl_agents.runs.train import train

    if problem := unsuitable(config):
        terminal.say("Error", problem)
        return 2
    done = None
    try:
        with Tracker() as tracker:
            with terminal.progress() as bar:
                done = train(config, [bar, tracker])
            kept = f"What was reached is in {done.path}, marked as unfinished."
            if done.status == "finished":
                report_run(done)
            elif done.status == "interrupted":
                terminal.say("Interrupted", kept)
            else:
                if done.learned is not None:  # The gap and the rollouts show how near it came.
                    report_run(done)
                terminal.say("Error", f"{done.warnings[-1]} {kept}")
    except KeyboardInterrupt:
        if done is None:
            raise
        terminal.say("Interrupted", f"W&B may lack the end of the run, which is in {done.path}.")
        terminal.tracked_at(tracker.place)
        return 130
    terminal.tracked_at(tracker.place)
    return {"finished": 0, "interrupted": 130}.get(done.status, 1)
