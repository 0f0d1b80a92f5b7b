"""The choice among the methods, from the shape of the transitions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Literal

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from cirl_agents.planning.linear.direct import BandedSystem, DenseSystem, System
from cirl_agents.planning.policies import mixing
from cirl_agents.planning.units import Units
from cirl_envs.arrays import Floats, Ints, Sparse

if TYPE_CHECKING:
    from cirl_agents.planning.linear.bands import BandPattern

# Factors win while they take fewer operations than this for each entry of P_π, at discount 0.99.
WORK_PER_ENTRY = 400
# Or than this in all, a millisecond or so: such a model does not repay loading the compiled code.
LITTLE_WORK = 1e7


@dataclass(frozen=True)
class Method:
    """`system(policy)` for one model, and whether it solves to rounding whatever the tolerance.

    `bands` is the pattern of the systems, if they are compiled banded factors.
    """

    system: Callable[[Floats], System]
    direct: bool
    bands: "BandPattern | None" = None


_FORCED: ContextVar[str | None] = ContextVar("forced", default=None)


@contextmanager
def forced(kind: Literal["direct", "iterative"]) -> Iterator[None]:
    """Override the choice, so that tests and benchmarks can compare the methods on one model."""
    token = _FORCED.set(kind)
    try:
        yield
    finally:
        _FORCED.reset(token)


def method_for(transitions: Floats | Sparse, units: Units, *, compiled: bool = False) -> Method:
    """Dense or banded factors where they are cheap, and otherwise iteration.

    With `compiled`, there are enough solves to repay loading compiled code for a small model.
    """
    size, discount = transitions.shape[1], units.discount
    if isinstance(transitions, np.ndarray) and _FORCED.get() != "iterative":
        cube = transitions.reshape(size, -1, size)
        return Method(lambda policy: DenseSystem((policy[:, None] @ cube)[:, 0], discount), True)
    transitions = sparse.csr_array(transitions)
    n_actions = transitions.shape[0] // size
    moves = cache(lambda: mixing(np.ones((size, n_actions))) @ transitions)
    order, width = _narrowest(transitions, moves)
    work = min(size * float(width) ** 2, size**3 / 10)
    # Iterations grow with the horizon only where the chain mixes slowly, as a narrow one does.
    steps = size if units.open_ended else units.lookahead
    slowness = np.sqrt(steps / 100) if width < 4 * np.sqrt(size) else 1.0
    costly = work > LITTLE_WORK and work > WORK_PER_ENTRY * moves().nnz * slowness
    costly |= size * width > 5e7
    if costly if _FORCED.get() is None else _FORCED.get() == "iterative":
        from cirl_agents.planning.linear.krylov import KrylovSystem
        from cirl_agents.planning.linear.pattern import ChainPattern

        pattern = ChainPattern(transitions, moves(), units, np.inf if _FORCED.get() else work)
        return Method(lambda policy: KrylovSystem(pattern, pattern.entries(policy)), False)
    place = np.argsort(np.arange(size)[order])
    if compiled and 3 * width + 1 <= size:
        from cirl_agents.planning.linear.bands import BandPattern

        bands = BandPattern(transitions, discount, place, width)
        return Method(bands.system, True, bands)
    entries = transitions.tocoo()
    source, target = entries.row.astype(np.intp) // n_actions, entries.col
    if 3 * width + 1 > size:
        chain = _scatter(transitions, source * size + target, size * size)
        return Method(
            lambda p: DenseSystem((chain @ p.ravel()).reshape(size, size), discount), True
        )
    slots = place[source] * 3 * width + 2 * width + place[target]
    band = _scatter(transitions, slots, size * (3 * width + 1))
    return Method(
        lambda p: BandedSystem((band @ p.ravel()).reshape(size, -1), discount, order), True
    )


def _scatter(transitions: Sparse, slots: Ints, count: int) -> Sparse:
    """The matrix that takes a flat policy to `count` slots, one for each entry of P_π."""
    arrays = transitions.data, slots.astype(transitions.indices.dtype), transitions.indptr
    return sparse.csc_array(arrays, (count, transitions.shape[0]))


def _narrowest(transitions: Sparse, moves: Callable[[], Sparse]) -> tuple[Ints | slice, int]:
    """An order of the states, and the farthest that one step goes in it.

    `moves` gives the (S, S) steps that some action makes, which a small grid has no need of.
    """
    size = transitions.shape[1]
    counts = np.diff(transitions.indptr[:: transitions.shape[0] // size])
    rows = np.repeat(np.arange(size, dtype=transitions.indices.dtype), counts)
    width = int(np.abs(rows - transitions.indices).max(initial=0))
    if width > 2 and (width**2 > size or width**2 < size / 4):
        order = reverse_cuthill_mckee(moves())
        place, entries = np.argsort(order), moves().tocoo()
        if (other := int(np.abs(place[entries.row] - place[entries.col]).max())) < width:
            return order, other
    return slice(None), width
