"""`cirl reproduce`: the paper's table and figures."""

from dataclasses import dataclass

from cirl_agents.cli import terminal
from cirl_agents.cli.sweep import Placement
from cirl_agents.runs.settings import ReproduceConfig


@dataclass(frozen=True, kw_only=True)
class Arguments(Placement, ReproduceConfig):
    """Compute the paper's Table 1, beside the printed values, and its Figures 1 to 4."""


def run(config: Arguments) -> int:
    """Compute, report, and then tell W&B."""
    from cirl_agents.paper import reproduction, sampled, setting, table

    with terminal.progress() as bar:
        done = reproduction.reproduce(
            config, workers=config.workers, scheduler=config.scheduler, listener=bar
        )

    terminal.line("Table 1, with the printed values in brackets. Test is without the budgets.")
    rows: list[list[str]] = []
    for name, method in setting.EXACT_METHODS.items():
        entries = [entry for entry in done.table if entry.method == name]
        rows.append([method.label, *(f"{entry.computed:.2e}" for entry in entries)])
        rows.append(["", *(f"({entry.printed:.1e})" for entry in entries)])
    terminal.table(["Method", *table.COLUMNS.values()], rows)

    terminal.line()
    terminal.line(f"Figure 4: medians by the number of episodes, with --seeds {config.seeds}.")
    counts = sorted(set(config.episodes))
    medians = {(x.metric, *x.settings.values()): x.median for x in done.bands}
    for error, title in sampled.ERRORS.items():
        rows = [
            [method.label, *(f"{medians[error, name, count]:.3g}" for count in counts)]
            for name, method in setting.SAMPLED_METHODS.items()
        ]
        terminal.table([title, *(f"{count:,}" for count in counts)], rows)
    terminal.line()
    terminal.line(f"Saved in {done.path}")
    terminal.tracked_at(reproduction.publish(done))
    return 0
