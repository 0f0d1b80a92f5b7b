"""What a log's flags leave open: an ending or a time limit, and a step or a reset."""

from dataclasses import replace

import numpy as np

from cirl_agents.data.checks import has_added_end, renumber
from cirl_agents.data.demonstrations import UNKNOWN, Demonstrations
from cirl_agents.data.endings import CERTAIN, ending_chance
from cirl_agents.errors import DataWarning
from cirl_envs.arrays import Bools
from cirl_envs.cmdp import CMDP
from cirl_envs.errors import Remedy

_PILE = 5  # episodes; fewer share the greatest length by chance too often


def settle_done(demos: Demonstrations, header: str, cmdp: CMDP | None) -> Demonstrations:
    """The log, whose `terminated` holds the column `header`, with time limits taken out of it.

    Where neither the model nor the final state tells, the lengths decide, with a warning.
    """
    done = demos.terminated
    if cmdp is None:
        ended = _in_shared_dead_end(demos)
        unsure = done & ~ended
    else:
        demos = renumber(cmdp, demos)
        # A logged final state says nothing if the model's episodes end in an added one.
        blind = replace(demos, next_states=None) if has_added_end(cmdp) else demos
        chance = ending_chance(cmdp, blind)
        ended = done & (chance > CERTAIN)
        unsure = done & ~ended & (chance > 0)
    if unsure.any():
        longest = demos.lengths == demos.lengths.max()
        cut = unsure & longest & (longest.sum() > 1 or len(demos) == 1)
        ended |= unsure & ~cut
        reading = "They count as terminated"
        if cut.any():
            reading = f"The {cut.sum():,} with the most steps, {demos.lengths.max():,}, count as "
            reading += "cut off, and any others as terminated"
        DataWarning._issue(
            f"{header!r} may mean that an episode terminated or that it was cut off, and nothing "
            f"shows which in {unsure.sum():,} of {len(demos):,} episodes, first at "
            f"{demos.place(demos.offsets[1:][unsure][0] - 1)}. {reading}.",
            Remedy("say which it means with {}", columns={"terminated": header}),
            Remedy("with {}", columns={"truncated": header}),
            Remedy("add a `truncated` column"),
        )
    return replace(demos, terminated=ended)


def warn_about_time_limit(demos: Demonstrations, header: str) -> None:
    """Doubt a column such as `terminals` if it is set on a pile of the longest episodes."""
    counts, longest = np.bincount(demos.lengths), demos.lengths == demos.lengths.max()
    piled = counts[-1] >= max(_PILE, counts.max()) and demos.terminated[longest].all()
    if piled and not _in_shared_dead_end(demos)[longest].all():
        DataWarning._issue(
            f"{demos.source}: {header!r} marks all {counts[-1]:,} episodes of the most steps, "
            f"{len(counts) - 1:,}, as if it marked a time limit too. They count as terminated.",
            Remedy("confirm that with {}", columns={"terminated": header}),
            Remedy("let it mean either with {}", columns={"done": header}),
        )


def warn_about_resets(demos: Demonstrations) -> None:
    """Doubt first rows that look like the step in which a vector environment only resets."""
    firsts = demos.offsets[1:-1][demos.terminated[:-1]]
    if len(firsts) < _PILE:
        return
    starts = demos.states[firsts]
    if demos.next_states is not None:
        resets = (starts == demos.next_states[firsts - 1]).all() and demos.states[0] not in starts
    else:  # They would be in terminal states, and lead to the real starts.
        later = np.delete(demos.states, demos.offsets[1:-1])
        seconds = demos.states[np.minimum(firsts + 1, len(demos.states) - 1)]
        resets = not np.isin(starts, later).any() and demos.states[0] in seconds
    if resets:
        DataWarning._issue(
            f"{demos.place(firsts[0])}: after each termination, the next episode starts where "
            "that one ended. A vector environment logs such a row when it resets itself, and it is "
            "no step. If so, remove the row after each ending."
        )


def _in_shared_dead_end(demos: Demonstrations) -> Bools:
    """(N,) the flagged episodes that end where another one does, in a state that no step leaves."""
    if demos.next_states is None:
        return np.zeros(len(demos), bool)
    finals = np.where(demos.terminated, demos.next_states[demos.offsets[1:] - 1], UNKNOWN)
    seen, counts = np.unique(finals, return_counts=True)
    shared = seen[(counts > 1) & (seen != UNKNOWN)]
    return np.isin(finals, shared[~np.isin(shared, demos.states)])
