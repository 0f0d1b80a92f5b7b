"""I − γP_π by iteration, for models whose factors would fill in.

The iterations may be in float32. Each run of them corrects the solution by its true residual.
"""

import numpy as np
from scipy import sparse

from cirl_agents.errors import ConvergenceError
from cirl_agents.planning.linear import kernels
from cirl_agents.planning.linear.bicgstab import PATIENCE, Iteration
from cirl_agents.planning.linear.direct import SparseSystem, Tolerance
from cirl_agents.planning.linear.kernels import Array
from cirl_agents.planning.linear.lanes import WIDTH
from cirl_agents.planning.linear.pattern import Pattern
from cirl_envs.arrays import Floats
from cirl_envs.threads import cached_property, share_out

ROUNDING = 9.0  # times the precision: the residual that rounding leaves, relative to the solution
MAX_ITERATIONS = 20_000
STALLED = 50  # times the rounding: a residual below this that no longer halves is final
RUN_GAIN = 100.0  # times the precision: the least share of a residual that one run aims to leave
MARGIN = 0.7  # of the residual that is allowed: a run's aim, since it sees another one
FAINT_SHARE = 1e-8  # of its unit: the squares of a smaller residual would underflow in float32
THREADED_STATES = 10_000  # from which threads take a few columns each
ITERATION_WORK = 25  # operations of a factorization that take as long as an iteration on an entry


class KrylovSystem:
    """The `System` whose matrix has this `data` in its `pattern`."""

    def __init__(self, pattern: Pattern, data: Floats) -> None:
        self.pattern, self._data = pattern, data
        self._factors: SparseSystem | None = None
        self._spent = 0  # iterations

    def values(self, rewards: Floats, tolerance: Tolerance = 0.0) -> Floats:
        self.improve(values := np.zeros(rewards.shape), rewards, tolerance)
        return values

    def visits(
        self, start: Floats, tolerance: Tolerance = 0.0, guess: Floats | None = None
    ) -> Floats:
        visits = np.zeros(start.shape) if guess is None else np.array(guess)
        self.improve(visits, start, tolerance, transposed=True, summed=True)
        return visits

    def improve(
        self,
        solution: Array,
        target: Array,
        tolerance: Tolerance = 0.0,
        share: float = 0.0,
        *,
        transposed: bool = False,
        summed: bool = False,
    ) -> None:
        """Correct a `solution`, (S,) or (S, N), in place. A `share` of its residual may be left.

        The residual is the largest over the states, or their sum if `summed`.
        """
        if solution.ndim == 1:
            self._refine(solution, np.array(target, float), tolerance, share, transposed, summed)
            return
        tolerances = np.broadcast_to(tolerance, solution.shape[1])

        def some(first: int, end: int) -> None:
            for part in (slice(x * WIDTH, (x + 1) * WIDTH) for x in range(first, end)):
                own, wanted = np.zeros((2, len(solution), WIDTH), solution.dtype)
                count, allowed = len(tolerances[part]), np.resize(tolerances[part], WIDTH)
                own[:, :count], wanted[:, :count] = solution[:, part], target[:, part]
                self._refine(own, wanted, allowed, share, transposed, summed)
                solution[:, part] = own[:, :count]

        if not self._factored():
            _ = self._adjoint if transposed else self._onward  # Threads share it.
        share_out(some, -(-len(tolerances) // WIDTH), threaded=len(solution) > THREADED_STATES)

    @cached_property
    def _pivots(self) -> Floats:
        return self.pattern.pivots(self._data)

    @cached_property
    def _onward(self) -> Iteration:
        return Iteration(self.pattern, self.pattern.rows, self._data, self._pivots)

    @cached_property
    def _adjoint(self) -> Iteration:
        return Iteration(self.pattern, self.pattern.columns, self._data, self._pivots)

    def _refine(
        self,
        solution: Array,
        target: Array,
        tolerance: Tolerance,
        share: float,
        transposed: bool,
        summed: bool,
    ) -> None:
        """Correct `solution` in place, for one right side or a table of `lanes`."""
        pattern, lanes = self.pattern, target.shape[1:]
        scaled = np.empty(target.shape, pattern.precision)
        sums = np.zeros((4, len(pattern.edges) - 1, *lanes))
        rounding = ROUNDING * np.finfo(solution.dtype).eps
        least_share = RUN_GAIN * np.finfo(pattern.precision).eps
        size = np.where(
            (size := _largest(target)) > (tiny := 1e3 * np.finfo(solution.dtype).tiny), size, 1
        )
        largest = size * pattern.growth * (len(target) if summed else 1)
        taken, best, allowed = 0, np.full(lanes, np.inf), None
        while not self._factored():
            iteration = self._adjoint if transposed else self._onward
            unit = np.reshape(size, (1, *lanes))
            vectors = target, solution, scaled, 1 / unit
            pattern.run(kernels.check, iteration.matrix, self._pivots, vectors, sums)
            left, own = sums[::2].sum(axis=1) if summed else sums[1::2].max(axis=1)
            allowed = np.maximum(tolerance, share * left) if allowed is None else allowed
            floor = rounding * np.minimum(own, largest)
            done = left <= np.maximum(allowed, floor)
            if (done := done | ((best / 2 < left) & (left < STALLED * floor))).all():
                return
            if taken > MAX_ITERATIONS or not (taken or np.isfinite(sums).all()):
                raise ConvergenceError(
                    "The linear system of a policy did not converge, and the model is too large to "
                    "factor. Lower the discount."
                )
            if not (np.isfinite(sums).all() and (left <= 1e6 * best).all()):  # a breakdown
                solution[:], best, taken = 0, np.full(lanes, np.inf), taken + PATIENCE
                pattern.shadow = np.roll(pattern.shadow, 1)
                continue
            found = np.maximum(sums[1].max(axis=0), tiny)
            if (faint := ~done & (found < FAINT_SHARE * size)).any():
                size = np.where(faint, found, size)
                continue
            best, size = np.minimum(best, left), np.where(done, size, found)
            goal = np.maximum(MARGIN * allowed, floor / 2) / np.where(done, 1, left)
            aim = np.where(done, 1, np.clip(goal, least_share, 0.5))
            step, used = iteration.solve(scaled, aim, summed=summed)
            pattern.run(kernels.add_scaled, solution, unit, step)
            taken, self._spent = taken + max(used, 1), self._spent + used
            pattern.stalled |= used >= PATIENCE
        assert self._factors is not None
        solution[:] = (self._factors.visits if transposed else self._factors.values)(
            np.asarray(target, float)
        )

    def _factored(self) -> bool:
        """Factor once iterating has cost about as much, or has stalled on this model."""
        pattern, spent = self.pattern, ITERATION_WORK * self._spent * len(self._data)
        due = pattern.stalled or (self._spent > 600 and spent > pattern.work)
        if self._factors is None and due and pattern.work < 3e12:
            places = (x.astype(np.int32) for x in (pattern.rows.indices, pattern.rows.indptr))
            matrix = sparse.csr_array((self._data, *places), (pattern.size,) * 2)
            self._factors = SparseSystem(matrix)
        return self._factors is not None


def _largest(vector: Array) -> Floats:
    """The largest size in each lane."""
    if vector.ndim == 1:
        return np.asarray(max(vector.max(), -vector.min()), float)
    return np.array([_largest(lane) for lane in vector.T])
