"""Whether all the rewards that fit behave alike in another model (Definition 4.11).

One reward that fits is solved in the new model. The others behave as it does exactly when they all
explain that solution, which is when one set of weights lies inside another. Near a threshold a
proof takes the widest set that may fit, and a witness comes from the narrowest.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice, product, repeat
from typing import TYPE_CHECKING, Any

import numpy as np

from cirl_agents.analysis.doubts import Doubts
from cirl_agents.analysis.evidence import CLEAR_SHARE, Evidence, Models, gather, unobserved
from cirl_agents.analysis.explanation import explains
from cirl_agents.analysis.fitting_set import FittingSet
from cirl_agents.analysis.optimality import UNUSED_PROBABILITY, live_mass, optimum
from cirl_agents.analysis.ranges import Extremes
from cirl_agents.analysis.sources import named
from cirl_agents.analysis.subspaces import SUBSPACE_TOLERANCE, distinct_rows, outside, simplest
from cirl_agents.analysis.verdict import budgets, caveats, flaw_of, not_covered, spoken, too_near
from cirl_agents.analysis.verdict_display import (
    doubts_of,
    draw_transferability,
    verdict_lines,
    witness_table,
)
from cirl_agents.errors import ConvergenceError
from cirl_agents.irl.comparison import DEFAULT_REGULARIZER, occupancy_error
from cirl_agents.irl.rewards import FeatureInput, RewardClass, rewarded
from cirl_agents.irl.tasks import Task
from cirl_agents.planning.ending import PayingLoop
from cirl_agents.planning.evaluation import evaluate_policy
from cirl_agents.planning.regularizers import Regularizer
from cirl_agents.planning.units import Units
from cirl_agents.planning.unrolling import unrolled
from cirl_agents.solvers.balls import Ball
from cirl_agents.solvers.feasibility import require_feasible
from cirl_agents.solvers.forward import Solution
from cirl_envs import CMDP
from cirl_envs.arrays import Floats
from cirl_envs.display import Part, Summarized
from cirl_envs.errors import InputError

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

UNSOLVED = (ConvergenceError, PayingLoop)
MAX_LIMITS = 500  # inequalities of the new model that are each checked by a linear program
TRIED_DIRECTIONS = 2  # directions along which a witness is sought, of each kind
ROUNDING = 1e-9  # a relative change of a weight or of an inequality that counts as none
BOUND_SLACK = 1e-6  # of the radius: how far outside the bound a solver may leave a witness

# 1-norms between occupancies, as shares of the mass outside terminal states.
WITNESS_GAP = CLEAR_SHARE  # other behaviour: a witness is at an edge, where ties leave that noise
SAME_BEHAVIOUR = 5e-6  # what a proof may overlook


@dataclass(frozen=True, kw_only=True, eq=False)
class Witness:
    """Two rewards that both explain the expert, and behave differently in the new model.

    Attributes:
        weights: (2, D).
        solutions: the optimum of each in the new model.
        occupancy_gap: the 1-norm between the two optimal occupancies.
        objective_gap: the most that one solution loses under the other reward, as a discounted sum.
        within_bound: whether both keep to the class's bound.
    """

    weights: Floats = field(repr=False)
    solutions: tuple[Solution, Solution] = field(repr=False)
    occupancy_gap: float
    objective_gap: float
    within_bound: bool


@dataclass(frozen=True, kw_only=True, eq=False)
class Transferability(Summarized):
    """`transfers` is True with a proof, False with a `witness`, and None with neither.

    It says whether all the rewards that fit behave alike in the new model. The result is truthy
    only with a proof.

    Attributes:
        witness: a `Witness`, with two rewards that fit but behave differently there, or None.
        verdict: the finding in words, which `str()` gives too.
    """

    transfers: bool | None
    verdict: str
    witness: Witness | None = None
    _names: tuple[str, ...] = field(default=(), repr=False)
    _doubts: tuple[str, ...] = field(default=(), repr=False)
    _in_repr = ("transfers",)

    @property
    def table(self) -> "pd.DataFrame":
        """The witness's `first` and `second` weight for each feature. With none it has no rows."""
        return witness_table(self)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw any witness's two rewards over the verdict, on `ax` or in a new figure."""
        return draw_transferability(self, ax)

    def _summary(self) -> Iterator[Part]:
        return verdict_lines(self)

    def __bool__(self) -> bool:
        return self.transfers is True

    def __str__(self) -> str:
        return self.verdict


def transferability(
    cmdp: Models,
    new_cmdp: CMDP,
    rewards: RewardClass,
    regularizer: Regularizer | None = DEFAULT_REGULARIZER,
    *,
    expert: Any = None,
    features: FeatureInput | None = None,
    pooled_budgets: Mapping[str, float] | None = None,
) -> Transferability:
    """Whether every reward that fits in `cmdp` has the same optimum in `new_cmdp`.

    The class's bound is no evidence, so a proof never rests on it. `features` are the same D
    features in the new model, if they differ. The other arguments are those of `identifiability`;
    without an expert there can be a proof, but no witness.

    Raises:
        InfeasibleError: no policy meets the new budgets.
        EndlessError: at discount 1, the expert's reward has no finite value in the new model.
    """
    if isinstance(new_cmdp, Sequence):
        raise InputError(
            "new_cmdp must be one model, such as tasks[0].cmdp; ask for each in turn. Weights that "
            "identifiability finds identified transfer to all."
        )
    if verdict := not_covered(rewards, expert):
        return Transferability(transfers=None, verdict=verdict)
    here = gather(cmdp, rewards, regularizer, expert, pooled_budgets)
    regularizer, no_expert = here.problem.regularizer, np.zeros(0)
    there = unobserved([Task(new_cmdp, no_expert, features)], rewards, regularizer)
    require_feasible(there.problem)
    if here.parameters is not None and Units.of(new_cmdp).open_ended:
        weights = here.parameters[: here.problem.n_weights]
        with suppress(ConvergenceError):  # It raises if a loop pays for ever.
            optimum(rewarded(new_cmdp, rewards, weights, features), regularizer)

    def answer(transfers: bool | None, text: str, found: Witness | None = None) -> Transferability:
        if transfers and fitting.barely_identified().size:
            text += (
                f" This rests on probabilities below {UNUSED_PROBABILITY:g}, which no sample shows."
            )
        verdict = " ".join([text, *caveats(here, ambiguous=False)])
        return Transferability(
            transfers=transfers,
            verdict=verdict,
            witness=found,
            _names=tuple(here.rewards.names),
            _doubts=doubts_of(here),
        )

    def proved(text: str) -> Transferability:
        """A proof must also hold if the expert was bound where only the sample leaves room."""
        if not own and (near := here.slack_by_chance()).any():
            wide = FittingSet(replace(here, movable=here.movable | near))
            alike = _moves_within(wide, prior, shaping)
            if not (alike or (regularizer is not None and _Comparison(wide, there).contained())):
                names = [name for entry, name in here.constraint_names().items() if near[entry]]
                return answer(
                    None,
                    f"Unknown: it transfers if the expert left room in {budgets(names)}, as the "
                    "fit does. That room may be sampling error, and then more rewards fit, which "
                    "may behave differently in the new model. A what-if gives their range.",
                )
        return answer(True, text)

    if flaw := flaw_of(here):
        return answer(None, f"Unknown: the answer {too_near([flaw])}")
    own = any(task.cmdp is new_cmdp and task.features is features for task in here.tasks)
    fitting, prior = FittingSet(here), FittingSet(there)
    strict = Doubts(prior).reading
    unpriced = there.problem.is_weight & strict.movable
    shaping = prior.weights_of(prior.flat(unpriced, noise=strict.noise))
    if here.decisive and _moves_within(fitting, prior, shaping):
        if not fitting.weights_of(fitting.hull).size:
            return proved("Transfers: only one set of weights fits.")
        return proved(
            "Transfers: in the new model the rewards that fit differ only by a constant, by "
            "shaping, or where no policy goes.",
        )
    if here.parameters is None:
        return answer(
            None,
            "Unknown: the models alone do not show that the rewards that fit behave alike in the "
            "new one. Pass the expert to find out.",
        )
    if own and regularizer is not None:
        return answer(True, "Transfers: the new model is the expert's own.")
    comparison = _Comparison(fitting, there)
    if regularizer is not None and comparison.contained():
        return proved(
            "Transfers: every reward that fits has the same optimum in the new model, whose active "
            "budgets and unused actions absorb the differences. Other budgets may not.",
        )
    if (doubts := Doubts(fitting)).reasons:
        comparison = _Comparison(doubts.narrowest(), there)
        comparison.contained()  # It finds the limits that are crossed, where a witness may lie.
    if (witness := comparison.witness()) is None:
        if doubts.reasons:
            return answer(None, f"Unknown: a proof {too_near(doubts.reasons)}")
        return answer(
            None,
            "Unknown: there is no proof that the rewards that fit behave alike in the new model, "
            "but no two were found that differ noticeably.",
        )
    change = (witness.weights[1] - witness.weights[0]) * prior.weight_scales
    moved = named(simplest(change[:, None], shaping), rewards.names, share=0.01)
    differing = spoken(rewards, moved)
    text = (
        f"Does not transfer: two rewards that both explain the expert, and differ on {differing}, "
        f"have occupancies {witness.occupancy_gap:.3g} apart in the new model (of at most 2), and "
        f"planning with the wrong one of these loses {witness.objective_gap:.3g} of objective."
    )
    if not witness.within_bound:
        text += " No such pair was found within the class's bound."
    return answer(False, text, witness)


def _rescaling(first: FittingSet, second: FittingSet) -> Floats:
    """(D, 1) factors from one set's units of the weights to the other's."""
    return (second.weight_scales / first.weight_scales)[:, None]


def _moves_within(fitting: FittingSet, other: FittingSet, basis: Floats) -> bool:
    """Whether the weights that fit differ only along `basis`, which is in the units of `other`."""
    moves = np.linalg.qr(fitting.weights_of(fitting.hull) * _rescaling(fitting, other))[0]
    return bool(np.abs(outside(moves, basis)).max(initial=0) <= SUBSPACE_TOLERANCE)


def _explaining(solved: Evidence) -> FittingSet:
    """The changes that surely keep a solution, up to traces of mass that no witness could show."""
    wide = FittingSet(solved)
    doubts, dynamics, mass = Doubts(wide), solved.problem.terms[0].dynamics, solved.occupancies[0]
    if not doubts.reasons:
        return wide
    traces = mass[dynamics.possible & ~wide.used[0]].sum() / live_mass(dynamics, mass)
    used = wide.used if traces < SAME_BEHAVIOUR else doubts.reading.used
    return FittingSet(solved, replace(doubts.reading, used=used))


class _Comparison:
    """Compares the weights that fit with those that explain one solution in the new model."""

    def __init__(self, fitting: FittingSet, there: Evidence) -> None:
        self.fitting, self.there, self.rewards = fitting, there, there.rewards
        self.regularizer, count = there.problem.regularizer, there.problem.n_weights
        self._extremes = Extremes(fitting, None)
        self._start = self._extremes.start
        solution = optimum(self._model(there.tasks[0], self._start), self.regularizer)
        self._target = _explaining(there.solved(self._start, [solution]))
        self._moves = fitting.basis[:count] * _rescaling(fitting, self._target)  # for each z
        self._room = fitting.basis.T @ fitting.hull  # the z in which the set has room
        self._crossings: list[Floats] = []  # directions of z in which a limit is broken
        here = fitting.evidence
        self._reach = max(here.reward_size, float(np.abs(here.scaled[:count]).max()))

    def contained(self) -> bool:
        """Whether every reward that fits provably explains the solution."""
        target = self._target
        if not _moves_within(self.fitting, target, target.weight_basis):
            return False
        # One way to follow each change of the weights with multipliers and potentials.
        left, sizes, right = np.linalg.svd(target.basis[: len(self._moves)], full_matrices=False)
        seen = sizes > SUBSPACE_TOLERANCE
        follow = right[seen].T / sizes[seen] @ left[:, seen].T @ self._moves
        limits = target.inner_limits
        rows = limits.rows[:, : len(follow)] @ (follow @ self._room @ self._room.T)
        rows *= np.abs(rows) > ROUNDING * max(1, np.abs(self._moves).max(initial=0))
        moving = rows.any(axis=1)
        room = limits.room[moving] + target.negligible
        for number, (direction, lengths) in enumerate(distinct_rows(rows[moving])):
            if number == MAX_LIMITS or len(self._crossings) == TRIED_DIRECTIONS:
                return False
            point = self._extremes.farthest(direction)
            if point is None or (lengths * (direction @ point) > room).any():
                self._crossings.append(direction)
                needed = (room[lengths > 0] / lengths[lengths > 0]).min()
                self._reach = max(self._reach, 2 * float(needed))
        return not self._crossings

    def witness(self) -> Witness | None:
        """The first verified pair of rewards: within the bound and near the fit, if possible."""
        bounds = [self.rewards.bound, None] if self.rewards.bound else [None]
        for bound, factor in product(bounds, (1, 10, 100)):
            found = self._pairs(bound, factor * self._reach)
            for witness in sorted(found, key=lambda one: -one.occupancy_gap):
                if self._verified(witness):
                    return witness
        return None

    def _pairs(self, bound: Ball | None, reach: float) -> Iterator[Witness]:
        """The two ends of the set along the directions that the new model reacts to most."""
        target, extremes = self._target, Extremes(self.fitting, bound, reach)
        moves = self._moves @ self._room @ self._room.T
        reactions = (target.factor / target.problem.scales)[:, : len(moves)] @ moves
        unabsorbed = outside(moves, target.weight_basis)
        for direction in chain(self._crossings, _leading(unabsorbed), _leading(reactions)):
            ends = [extremes.farthest(sign * direction) for sign in (-1, 1)]
            weights = np.array([self._start + extremes.moves @ z for z in ends if z is not None])
            if len(weights) == 2 and not np.allclose(weights[0], weights[1], rtol=ROUNDING, atol=0):
                try:
                    yield self._compared(weights)
                except UNSOLVED:  # An extreme reward that cannot be solved proves nothing.
                    continue

    def _compared(self, weights: Floats) -> Witness:
        models = [self._model(self.there.tasks[0], one) for one in weights]
        first, second = (optimum(model, self.regularizer) for model in models)
        losses = [
            own.objective - (evaluate_policy(model, other, self.regularizer).objective or 0.0)
            for model, own, other in zip(models, (first, second), (second, first), strict=True)
        ]
        bound = self.rewards.bound
        inside = not bound or max(map(bound.norm, weights)) <= bound.radius * (1 + BOUND_SLACK)
        return Witness(
            weights=weights,
            solutions=(first, second),
            occupancy_gap=occupancy_error(first, second),
            objective_gap=max(0.0, *losses),
            within_bound=inside,
        )

    def _verified(self, witness: Witness) -> bool:
        here, new = self.fitting.evidence, self.there.tasks[0]

        def holds(task: Task, occupancy: Floats, weights: Floats) -> bool | None:
            model = self._model(task, weights)
            if task._pooled:  # At the common price, a task is optimal within its own spending.
                spent = np.tensordot(occupancy, unrolled(model).costs, 2)
                own = zip(model.constraint_names, Units.of(model).total(spent), strict=True)
                model = model.replace(budgets={x: cost for x, cost in own if x in task._pooled})
            assert model.reward is not None
            return explains(model, occupancy, model.reward, self.regularizer).explained

        def fits(weights: Floats) -> bool:
            """Where a solver left noise in the experts or in their fit, the other one counts."""
            behaviours = filter(None, (here.experts, here.occupancies))
            return any(all(map(holds, here.tasks, x, repeat(weights))) for x in behaviours)

        dynamics = self.there.problem.terms[0].dynamics
        first, second = (one._mass for one in witness.solutions)
        gap = dynamics.live(np.abs(first - second)).sum() / live_mass(dynamics, first)
        # A regularized optimum is unique, so two rewards that share one solution behave alike.
        enough = any if self.regularizer is None else all
        swapped = zip(witness.solutions, witness.weights[::-1], strict=True)
        try:
            return bool(
                gap > WITNESS_GAP
                and enough(holds(new, one.occupancy, other) is False for one, other in swapped)
                and all(map(fits, witness.weights))
            )
        except UNSOLVED:
            return False

    def _model(self, task: Task, weights: Floats) -> CMDP:
        return rewarded(task.cmdp, self.rewards, weights, task.features)


def _leading(matrix: Floats) -> Iterator[Floats]:
    """The few directions that a matrix stretches most, if it stretches them at all."""
    _, sizes, directions = np.linalg.svd(matrix, full_matrices=False)
    return islice(directions[sizes > SUBSPACE_TOLERANCE], TRIED_DIRECTIONS)
