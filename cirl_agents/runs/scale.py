"""The size past which a run leaves out whatever would take many solves."""

from cirl_envs import CMDP

MAX_PAIRS = 400_000  # A fit takes seconds here, and over a minute at ten times as many.


def is_large(cmdp: CMDP) -> bool:
    """Whether there is time for only the solves that the result needs."""
    return cmdp.allowed.size > MAX_PAIRS
