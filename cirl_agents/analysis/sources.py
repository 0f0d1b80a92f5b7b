"""What each ambiguous direction comes from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from scipy import sparse

from cirl_agents.analysis.fitting_set import FittingSet
from cirl_agents.analysis.subspaces import (
    SUBSPACE_TOLERANCE,
    factor_of,
    intersection,
    kernel,
    outside,
    simplest,
    span,
)
from cirl_agents.planning.dynamics import Dynamics
from cirl_agents.planning.unrolling import at_each_step, source_of, unrolled
from cirl_agents.solvers.descent.selection import ZERO_ADVANTAGE
from cirl_agents.solvers.terms import TaskTerm
from cirl_envs import CMDP
from cirl_envs.arrays import Bools, Floats
from cirl_envs.display import Brief

Source = Literal[
    "repeated features",
    "unreachable states",
    "excluded actions",
    "constant",
    "shaping",
    "constraint",
    "unused actions",
]


@dataclass(frozen=True, eq=False)
class Ambiguity(Brief):
    """Changes of the weights that the expert does not react to, all for one reason.

    Attributes:
        source: the reason. It is "repeated features", "unreachable states", "excluded actions",
            "constant", "shaping", "constraint" or "unused actions".
        directions: (n, D) rows of length one, written with as few features as could be found.
        features: the names of the weights that they move.
        constraints: the names of the budgets behind them.
    """

    source: Source
    directions: Floats = field(repr=False)
    features: tuple[str, ...]
    constraints: tuple[str, ...] = ()


class Sources:
    """Splits the ambiguous `directions`, (D, n) in units of the scales, by their cause."""

    def __init__(self, fitting: FittingSet) -> None:
        self.fitting, self.problem = fitting, fitting.problem
        self.directions = fitting.weights_of(fitting.hull)
        self._scales = fitting.weight_scales[:, None]
        self._shaping = fitting.weights_of(fitting.flat(self.problem.is_weight & fitting.movable))
        terms = self.problem.terms if self._shaping.size else []
        self._features = [_CentredFeatures(term) for term in terms]
        self._possible = [term.dynamics.possible for term in self.problem.terms]

    def only_constants(self) -> bool:
        """Whether every direction adds a harmless constant, wherever the agent could be put."""
        return bool(self.constants().shape[1] >= self.directions.shape[1])

    def constants(self) -> Floats:
        """The directions that do."""
        pairs = [_existing_pairs(task.cmdp) for task in self.fitting.evidence.tasks]
        return self._unseen(pairs, centred=True)

    def ambiguities(self) -> tuple[Ambiguity, ...]:
        """Each direction under the first cause that accounts for it."""
        found, known = [], self.directions[:, :0]
        for source, subspace, constraints in self._causes():
            if known.shape[1] >= self.directions.shape[1]:
                break
            new = span(outside(intersection(subspace, self.directions), known))
            if new.size:
                plain = simplest(new, known)
                features = named(plain, self.fitting.evidence.rewards.names)
                rows = (plain / self._scales / np.linalg.norm(plain / self._scales, axis=0)).T
                rows *= np.where(rows.sum(axis=1, keepdims=True) < 0, -1, 1)
                found.append(Ambiguity(source, rows, features, constraints))
                known = np.hstack([known, new])
        return tuple(found)

    def _causes(self) -> Iterator[tuple[Source, Floats, tuple[str, ...]]]:
        fitting, problem, evidence = self.fitting, self.problem, self.fitting.evidence
        cmdps = [unrolled(task.cmdp) for task in evidence.tasks]
        everything = [np.ones(cmdp.allowed.shape, bool) for cmdp in cmdps]
        yield "repeated features", self._unseen(everything), ()
        yield "unreachable states", self._unseen([Dynamics(c).possible for c in cmdps]), ()
        yield "excluded actions", self._unseen(self._possible), evidence.zero_budgets()
        yield "constant", self._unseen(self._possible, centred=True), ()
        yield "shaping", self._shaping, ()
        names = {k: name for k, name in evidence.constraint_names().items() if fitting.movable[k]}
        priced = fitting.rank_basis
        involved = [k for k in names if np.abs(priced[k]).max(initial=0) > SUBSPACE_TOLERANCE]
        # One budget at a time, then the same budget in every task, then all together.
        alike: dict[str, list[int]] = {}
        for entry in involved:
            alike.setdefault(problem.budgets[entry - problem.n_weights].name, []).append(entry)
        for group in (*([k] for k in involved), *alike.values(), involved):
            subspace = priced @ kernel(priced[[k for k in involved if k not in group]])
            yield "constraint", fitting.weights_of(subspace), tuple(names[k] for k in group)
        yield "unused actions", self.directions, ()

    def _unseen(self, pairs: Sequence[Bools], *, centred: bool = False) -> Floats:
        """The shaping directions that leave the reward on `pairs` as it is, or add a constant."""
        if not self._shaping.size:
            return self._shaping
        # The rounding of a weight that does not move must not meet a filler.
        moves = self._shaping * (np.abs(self._shaping) > ZERO_ADVANTAGE) / self._scales
        factors = [
            features.factor(mask, moves, centred)
            for features, mask in zip(self._features, pairs, strict=True)
        ]
        return self._shaping @ kernel(np.vstack(factors))


def named(directions: Floats, names: Sequence[str], share: float = 1e-4) -> tuple[str, ...]:
    """The features that the columns of `directions` move by at least `share` of the most."""
    sizes = np.linalg.norm(directions, axis=1)
    order = np.argsort(-(sizes / sizes.max()).round(3), kind="stable")
    return tuple(names[index] for index in order if sizes[index] >= share * sizes.max())


class _CentredFeatures:
    """A term's features less their offsets, with all that they hold where no policy goes."""

    def __init__(self, term: TaskTerm) -> None:
        self._origins, self._first = term.features.origins, term.dynamics.free_pairs[:1]
        live = sparse.csr_array(term.dynamics.live(np.ones(term.dynamics.shape)).reshape(-1, 1))
        self._rows = term.given_features.matrix() - live @ sparse.csr_array(self._origins[None])

    def factor(self, pairs: Bools, moves: Floats, centred: bool) -> Floats:
        """R with Rz = 0 if `moves` @ z adds a constant on `pairs`; unless `centred`, that is 0."""
        rows, first = self._rows[np.flatnonzero(pairs)], self._rows[self._first] @ moves
        first = first.sum(axis=0) if centred or self._origins.any() else 0 * moves[0]
        # Each row is cut back to its own size, so that a large one does not pass its rounding on.
        reach = np.abs(moves).max(axis=1)
        sizes = np.maximum(1, abs(rows) @ reach)[:, None]
        factor = factor_of(lambda r: (rows[r] @ moves - first) / sizes[r], len(sizes), len(first))
        level = (first + self._origins @ moves) / max(1, np.abs(self._origins) @ reach)
        return factor if centred else np.vstack([factor, level])


def _existing_pairs(cmdp: CMDP) -> Bools:
    """The allowed pairs of the states that are neither terminal nor walls."""
    cmdp = source_of(cmdp)
    places = ~cmdp.terminal
    if (layout := cmdp.layout) is not None:
        places &= ~layout.blocked.ravel()
    return at_each_step(cmdp, cmdp.allowed & places[:, None])
