"""Keeping a seed from reaching past the call that it was given to."""

import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np


@contextmanager
def keeping_global_generators() -> Iterator[None]:
    """Put the generators of Python, NumPy and PyTorch back, which Stable-Baselines3 reseeds."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state(legacy=False))  # noqa: NPY002
        if torch := sys.modules.get("torch"):
            devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
            stack.enter_context(torch.random.fork_rng(list(devices)))
        yield
