"""Whether a plan in an estimated model rests on pairs that its log hardly shows."""

import numpy as np

from cirl_envs import CMDP
from cirl_envs.arrays import Floats
from cirl_envs.errors import Message, Remedy
from cirl_envs.tally import WELL_LOGGED

# Expected discounted steps on such pairs. It is not a share of all steps, since one lucky guess can
# carry a long plan.
MAX_THIN_STEPS = 0.05
SEEN_ALIKE = 3  # steps of a pair that are enough where no pair of the log ever led two ways


def leaning_doubts(cmdp: CMDP, visits: Floats) -> tuple[str, ...]:
    """The doubt, if any, about a plan with these `visits`, (S, A) or (H, S, A), in its model."""
    assert cmdp.counts is not None
    outcomes = np.diff(cmdp.given_transitions.indptr).reshape(cmdp.counts.shape)
    enough = WELL_LOGGED if (outcomes[cmdp.counts > 0] > 1).any() else SEEN_ALIKE
    visits = visits.reshape(-1, *cmdp.counts.shape).sum(axis=0) * ~cmdp.terminal[:, None]
    thin = visits * (cmdp.counts < enough)
    if not thin.sum() > MAX_THIN_STEPS:
        return ()
    state, action = np.unravel_index(thin.argmax(), thin.shape)
    doubt = Message(
        f"The plan leans on pairs that were hardly seen: {thin.sum():.3g} of its "
        f"{visits.sum():.3g} expected discounted steps take one logged fewer than {enough} times, "
        f"most of all action {cmdp.action_names[action] if cmdp.action_names else action} in state "
        f"{cmdp.state_names[state] if cmdp.state_names else state}, with a count of "
        f"{cmdp.counts[state, action]:g}. A plan seeks out what luck has flattered, so its return "
        "may be too high and its costs too low.",
        Remedy("explore for longer"),
        Remedy("log more episodes"),
    )
    return (doubt,)
