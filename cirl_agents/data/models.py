"""A model estimated from logged transitions, by counting."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from cirl_agents.data.acting import ModelAgent
from cirl_agents.data.checks import require_demonstrations, with_added_end
from cirl_agents.data.coverage import Coverage
from cirl_agents.data.demonstrations import UNKNOWN, Demonstrations
from cirl_agents.data.durations import at_horizon, logged_starts, require_endings
from cirl_agents.data.memory import memory_doubts
from cirl_agents.data.observations import require_repeats, rows_of, with_labels
from cirl_agents.data.pooling import Pools, pooled_means, scaled_rows
from cirl_agents.data.rollouts.stepping import Copies
from cirl_agents.data.times import successors, with_first_step
from cirl_agents.errors import DataWarning
from cirl_envs.arrays import (
    Bools,
    Floats,
    Ints,
    Sparse,
    frozen,
    require_choice,
    require_count,
    require_discount,
)
from cirl_envs.cmdp import CMDP, END, MAX_HORIZON
from cirl_envs.display import Brief
from cirl_envs.errors import InputError, Remedy
from cirl_envs.labels import listing, look_up
from cirl_envs.packing import Rows
from cirl_envs.tally import UNSEEN, WELL_LOGGED, Tally, is_noisy
from cirl_envs.transitions import MAX_PAIRS
from cirl_envs.wrapping import Env

MAX_GUESSED_ENDINGS = 0.2  # warn if a larger share of episodes stops where the model guesses
MAX_POOLED_PAIRS = 2_000_000  # never logged; more would make the model far larger than its log


@dataclass(frozen=True, eq=False)
class EstimatedModel(Brief):
    """A model, the log in its numbering, and how much of the model the log shows.

    `doubts` are the reasons, in words, not to trust a model over observations. Each was a warning.

    Attributes:
        cmdp: the estimated model.
        demonstrations: the log, with its states and actions numbered as in `cmdp`.
        coverage: a `Coverage`, which counts what the log shows and what had to be guessed.
    """

    cmdp: CMDP
    demonstrations: Demonstrations
    coverage: Coverage
    doubts: tuple[str, ...] = ()
    _spaces: tuple[Any, Any] | None = field(default=None, repr=False, kw_only=True)

    @cached_property
    def observations(self) -> Rows | None:
        """(S, d) the observation of each state, flat, or (S,) its number; None for words.

        An added last state, "(end)", has zeros.
        """
        return rows_of(self.cmdp.state_names, self.cmdp.n_states)

    @cached_property
    def actions(self) -> Rows | None:
        """(A, m) the real action behind each of the model's, or (A,) its number; None for words."""
        return rows_of(self.cmdp.action_names, self.cmdp.n_actions)

    def agent(self, solution: Any, env: Env | None = None) -> ModelAgent:
        """A solution, fit or policy of this model, as an agent for the real observations.

        Where the log shows no action for an observation, the agent acts at random and warns. `env`
        gives the spaces. A model from a log needs it for a `Dict`, for a `Discrete` that does not
        start at 0, and for actions that are neither a number nor a flat array.
        """
        if env is None:
            return ModelAgent(self.cmdp, solution, self._spaces)
        copies = Copies(env)
        return ModelAgent(self.cmdp, solution, (copies.observation_space, copies.action_space))


def estimate_model(
    demos: Demonstrations,
    discount: float,
    *,
    horizon: int | None = None,
    budgets: ArrayLike | Mapping[str, float] | None = None,
    unseen: Literal["forbid", "stay", "pool"] = "forbid",
) -> EstimatedModel:
    """The log's frequencies as dynamics and start, and its means as costs and reward.

    The model carries its counts, so that the error bars of a fit in it include its noise. Unless
    it is pooled, an allowed pair of which the log shows no sequel stays in place at the highest
    costs and lowest reward of any logged step, so that the guess is no way around a budget. A state
    that terminated episodes end in, and no other episode meets, is terminal; other terminations
    lead to an added last state, "(end)".

    States and actions keep their labels. They keep their numbers if the log uses at least half of
    those up to its largest; otherwise the numbers become labels. Observations and actions with more
    axes are numbered under labels such as (14, 10, 0), and refused if they look continuous.

    Args:
        demos: the log.
        discount: γ in [0, 1]. At 1 with no horizon, every logged state must be able to end.
        horizon: the most steps in an episode. The moves of all steps are pooled, the start is that
            of the episodes logged from the first step, and to reach the horizon is no termination.
        budgets: one for each of `demos.cost_names`, or a dict by name. Those left out are infinite.
        unseen: what becomes of a pair that was never logged. "forbid" forbids it, and "stay" allows
            it but leaves the state as it is. "pool" shrinks the rows with fewer than 20 logged
            moves toward the moves of their state and their action, as strongly as held-out moves
            say, and guesses an unseen pair's costs and reward from both. A logged pair is always
            allowed.
    """
    return counted_model(demos, discount, horizon, budgets, unseen)


def counted_model(
    demos: Demonstrations,
    discount: float,
    horizon: int | None,
    budgets: ArrayLike | Mapping[str, float] | None,
    unseen: str,
    masks: Bools | None = None,
) -> EstimatedModel:
    """`estimate_model`, which allows no action outside the (S, A) `masks` of a labelled log."""
    require_demonstrations(demos)
    require_choice("unseen", unseen, UNSEEN)
    limits = logged_budgets(budgets, demos.cost_names or ())
    observed, demos = demos.states.ndim > 1, with_labels(demos)
    if observed:
        require_repeats(demos)
    demos, n_states, n_actions = _compact(demos)
    if n_states * n_actions > MAX_PAIRS:
        raise InputError(
            f"The log's {n_states:,} states and {n_actions:,} actions exceed the limit of "
            f"{MAX_PAIRS:,} pairs. Group them into fewer."
        )
    starts, timed_out = demos.states[demos.offsets[:-1]], np.zeros(len(demos), bool)
    if horizon is not None:
        demos = with_first_step(demos, require_count("horizon", horizon, 1, MAX_HORIZON))
        starts, (demos, timed_out) = logged_starts(demos, horizon), at_horizon(demos, horizon)
    demos, terminal = _endings(demos, n_states, horizon)
    n_states, targets = len(terminal), successors(demos, horizon)
    pairs = demos._pairs(n_actions)
    counts = np.bincount(pairs, minlength=n_states * n_actions).reshape(n_states, n_actions)

    acted, used = counts.any(axis=1), counts.any(axis=0)
    met = acted | (np.bincount(targets[targets != UNKNOWN], minlength=n_states) > 0)
    met &= ~terminal
    if unseen == "pool" and (n := (counts[met][:, used] == 0).sum()) > MAX_POOLED_PAIRS:
        DataWarning._issue(
            f"{n:,} pairs are never logged, which is too many to pool, so they are forbidden. "
            "Group the states or the actions into fewer."
        )
        unseen = "forbid"
    allowed = counts > 0 if unseen == "forbid" else np.tile(used, (n_states, 1))
    opened = np.ones_like(allowed)
    if masks is not None:
        opened[: len(masks)] = masks
    allowed &= opened
    allowed[~acted, np.where(opened[~acted], counts.sum(axis=0), -1).argmax(axis=1)] = True
    allowed[terminal] = False  # nothing to estimate; the model fills these rows in
    transitions, guessed = _frequencies(pairs, targets, counts, allowed, terminal)
    sequels = np.bincount(pairs[targets != UNKNOWN], minlength=counts.size).reshape(counts.shape)
    moves, shares = scaled_rows(transitions, sequels), (allowed & (sequels == 0)).astype(float)
    pooling = unseen == "pool" and moves.nnz > 0
    thin = allowed & met[:, None] & (sequels < WELL_LOGGED) & pooling
    if thin.any():
        transitions, pooled = Pools.of(moves, terminal).shrink(transitions, sequels, thin)
        shares = np.where(thin, pooled, shares)
    if require_discount(discount) == 1 and horizon is None:
        require_endings(demos, transitions, terminal, guessed & met[:, None], pooled=pooling)

    def averages(values: Floats) -> Floats:
        return np.bincount(pairs, values, counts.size).reshape(counts.shape) / np.maximum(counts, 1)

    def means(values: Floats, worst: float) -> Floats:
        if pooling:
            table = pooled_means(averages(values), counts > 0)
        else:
            table = np.where(guessed | (counts == 0), worst, averages(values))
        return np.where(terminal[:, None], 0.0, table)

    def variances(values: Floats) -> Floats:
        """Of each pair's mean. A pair that is logged once or never has the others' spread."""
        squares = averages((values - averages(values).ravel()[pairs]) ** 2) * counts
        common = squares.sum() / max(1, len(pairs) - np.count_nonzero(counts))
        return np.asarray((squares + common) / np.maximum(counts, 1) ** 2)

    columns = [] if demos.costs is None else list(demos.costs.T)
    costs = [means(cost, cost.max()) for cost in columns]
    cmdp = CMDP(
        transitions,
        np.bincount(starts, minlength=n_states) / len(starts),
        discount,
        horizon=horizon,
        reward=None if demos.rewards is None else means(demos.rewards, demos.rewards.min()),
        costs=np.stack(costs, axis=-1) if costs else None,
        budgets=limits,
        terminal=terminal,
        allowed=allowed,
        constraint_names=demos.cost_names,
        state_names=demos.state_names,
        action_names=demos.action_names,
        counts=counts,
    )
    noise = np.stack([variances(cost) for cost in columns], axis=-1) if columns else None
    noisy = demos.rewards is not None and is_noisy(variances(demos.rewards), demos.rewards)
    tally = Tally(counts.astype(float), moves, shares, noise, len(starts), unseen, noisy)
    last = demos.offsets[1:] - 1
    at_guess = ~timed_out & np.where(
        targets[last] == UNKNOWN, guessed.ravel()[pairs[last]], (met & ~acted)[targets[last]]
    )
    if at_guess.mean() > MAX_GUESSED_ENDINGS:
        guess = "stays there for ever, at the highest logged costs"
        DataWarning._issue(
            f"{at_guess.sum():,} of {len(demos):,} episodes stop where the log never shows what "
            f"follows, first at {demos.place(last[at_guess][0])}. The model "
            f"{'goes on from there as other pairs do' if pooling else guess}. If these episodes "
            "really ended, say so in `terminated`."
        )
    coverage = Coverage(
        frozen(counts),
        frozen(guessed & met[:, None]),
        states=int(met.sum()),
        actions=int(used.sum()),
        forbidden=int((opened & ~allowed)[met][:, used].sum()),
        dead_ends=int((met & ~acted).sum()),
        forced_steps=int(counts[allowed.sum(axis=1) == 1].sum()),
        _pooled=int(np.count_nonzero(shares * thin)),
    )
    model = EstimatedModel(cmdp._tallied(tally), demos, coverage)
    return doubted(model, *memory_doubts(demos, targets)) if observed else model


def doubted(model: EstimatedModel, *doubts: str) -> EstimatedModel:
    """The model with these doubts, each of which is a warning."""
    for index, doubt in enumerate(doubts):
        DataWarning._issue(doubt, subject=str(index))
    return replace(model, doubts=(*model.doubts, *doubts))


def logged_budgets(given: Any, names: tuple[str, ...]) -> Any:
    """A budget for each of a log's costs, from a list or a dict by name."""
    known = f"The log's costs are {listing(names)}." if names else "The log has no costs."
    ways_to_add = Remedy("call a column cost or cost_NAME"), Remedy("name it in {}", columns=...)
    remedies = () if names else ways_to_add
    if given is None or isinstance(given, Mapping):
        keys = [str(key) for key in given or ()]
        places = look_up(keys, names)
        if (places < 0).any():
            problem = f"budgets has {keys[places.argmin()]!r}, which is no cost."
            raise InputError(f"{problem} {known}", *remedies)
        chosen = dict(zip(places.tolist(), (given or {}).values(), strict=True))
        return [chosen.get(index, np.inf) for index in range(len(names))]
    if np.size(given) != len(names):
        problem = f"budgets has {np.size(given)} entries; give one for each cost."
        raise InputError(f"{problem} {known}", *remedies)
    return given


def _compact(demos: Demonstrations) -> tuple[Demonstrations, int, int]:
    """The log with scattered numbers turned into labels, and its counts of states and actions."""
    import pandas as pd

    changes: dict[str, Any] = {}
    sizes = []
    for kind, fields in (("state", ("states", "next_states")), ("action", ("actions",))):
        if (names := getattr(demos, f"{kind}_names")) is not None:
            sizes.append(len(names))
            continue
        logged = {f: values for f in fields if (values := getattr(demos, f)) is not None}
        seen = np.unique(np.concatenate([pd.unique(values) for values in logged.values()]))
        seen = seen[seen != UNKNOWN]
        if seen[-1] < 2 * len(seen):
            sizes.append(int(seen[-1]) + 1)
            continue
        sizes.append(len(seen))
        changes[f"{kind}_names"] = [str(number) for number in seen.tolist()]
        changes |= {f: pd.Index(seen).get_indexer(pd.Index(v)) for f, v in logged.items()}
    return replace(demos, provisional=False, **changes), sizes[0], sizes[1]


def _endings(
    demos: Demonstrations, n_states: int, horizon: int | None
) -> tuple[Demonstrations, Bools]:
    """The terminal states, and the log with each termination leading to one."""
    targets, ends = successors(demos, horizon), demos.offsets[1:][demos.terminated] - 1
    terminal = np.zeros(n_states + 1, bool)  # the last place takes UNKNOWN
    terminal[targets[ends]] = True
    terminal[np.delete(targets, ends)] = terminal[demos.states] = terminal[UNKNOWN] = False
    if terminal[targets[ends]].all():
        return demos, terminal[:-1]
    terminal[-1] = True
    names = demos.state_names or tuple(map(str, range(n_states)))
    if END in names:  # from an earlier estimate, or the user's own
        terminal = terminal[:-1]
        if not terminal[-1] or names[-1] != END:
            raise InputError(f"The state label {END!r} is reserved; rename that state.")
    else:
        names = (*names, END)
    demos = replace(demos, state_names=names, next_states=targets)
    return with_added_end(demos, terminal), terminal


def _frequencies(
    pairs: Ints, targets: Ints, counts: Ints, allowed: Bools, terminal: Bools
) -> tuple[Sparse, Bools]:
    """The transitions (S*A, S), and the pairs (S, A) that stay put as no next state is logged.

    A step with no next state is known not to have terminated. So terminations count against all of
    a pair's steps, and the remaining chance is shared among the other logged successors.
    """
    shape, known = (counts.size, len(terminal)), targets != UNKNOWN
    moves = sparse.csr_array((np.ones(known.sum()), (pairs[known], targets[known])), shape)
    steps = np.maximum(counts.ravel(), 1)
    onward = 1 - moves @ terminal.astype(float) / steps
    sequels = moves @ (~terminal).astype(float)
    rows = np.repeat(np.arange(counts.size), np.diff(moves.indptr))
    shares = onward / np.maximum(sequels, 1)
    moves.data *= np.where(terminal[moves.indices], 1 / steps[rows], shares[rows])
    guessed = allowed.ravel() & (sequels == 0) & (onward > 0)
    at = np.flatnonzero(guessed)
    loops = sparse.csr_array((onward[at], (at, at // counts.shape[1])), shape)
    return moves + loops, guessed.reshape(counts.shape)
