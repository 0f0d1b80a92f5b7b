"""The constrained Markov decision process (Section 2 of the paper).

Returns, costs and budgets are expected discounted sums, E Σ γᵗ x, without the paper's factor
(1 − γ). A step's reward and costs belong to the state left and the action taken. A terminal state
ends the episode on arrival: a value given per state is charged on entry, and nothing accrues after.
A horizon ends it after so many steps, wherever it is, and charges nothing for the state reached.
"""

import copy
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from cirl_envs.arrays import (
    Bools,
    Floats,
    Ints,
    Sparse,
    as_distributions,
    as_floats,
    as_mask,
    by_label,
    frozen,
    require_count,
    require_discount,
    require_shape,
)
from cirl_envs.display import MOST_ITEMS, Part, Summarized, counted, label
from cirl_envs.errors import InputError, ModelWarning, Remedy
from cirl_envs.grids.frame import Frame
from cirl_envs.layout import Layout
from cirl_envs.steps import default_cost_names
from cirl_envs.tally import Tally
from cirl_envs.transitions import (
    absorbing,
    as_rows,
    checked_rows,
    interleaved,
    lists_matrices,
    pairs_that_risk,
    require_moves,
)

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

MAX_CONSTRAINTS = 1_000
MAX_HORIZON = 1_000_000
END = "(end)"  # names a last, terminal state, added for endings that have no state of their own

_ARGUMENTS = {"transitions", "initial", "discount", "reward", "costs", "budgets", "terminal"}
_ARGUMENTS |= {"allowed", "constraint_names", "state_names", "action_names", "layout", "counts"}
_ARGUMENTS |= {"horizon"}


class CMDP(Summarized):
    """A validated, immutable model with S states, A actions and K constraints.

    Args:
        transitions: dense (S, A, S), SciPy sparse (S*A, S) with row s*A + a, or a list of one
            sparse (S, S) matrix for each action.
        initial: (S,) start distribution.
        discount: γ in [0, 1]. At 1 sums are totals over an episode, which `terminal` or `horizon`
            must end.
        reward: (S,), (S, A) or (S, A, S). IRL needs none. In the last two shapes −inf takes its
            action out of `allowed`, where it stays under any later reward, and is stored as zero.
        costs: (S, K), (S, A, K) or (S, A, S, K).
        budgets: (K,), required with costs. Infinity switches a constraint off.
        terminal: bool (S,). Entering such a state ends the episode. The steps out of it are
            ignored, but `replace` can bring them back.
        allowed: bool (S, A). The transitions of other pairs may be empty.
        constraint_names, state_names, action_names: labels for reports and tables.
        layout: the grid on which the states lie.
        counts: (S, A), the logged steps behind each row, if the model is estimated from a log.
            Error bars then count its noise.
        horizon: H, the most steps in an episode. Policies then have a first axis of length H.

    Attributes:
        n_states, n_actions: S and A.
        reward: (S, A) expected reward of a step, or None.
        costs: (S, A, K) expected costs of a step.
        given_reward, given_costs: the same in the shapes in which they were given.
    """

    n_states: int
    n_actions: int
    _given_transitions: Sparse
    initial: Floats
    discount: float
    horizon: int | None = None
    reward: Floats | None
    costs: Floats
    given_reward: Floats | None
    given_costs: Floats
    budgets: Floats
    terminal: Bools
    allowed: Bools
    constraint_names: tuple[str, ...]
    state_names: tuple[str, ...] | None
    action_names: tuple[str, ...] | None
    layout: Layout | None
    counts: Floats | None
    _unmasked: dict[str, Any]  # `allowed`, `reward` and `costs` before `terminal` masked them
    _tally: Tally | None = None  # the rest of what `estimate_model` knows of the noise
    _grid: Frame | None = None  # where `discretize` put the states and actions

    def __init__(
        self,
        transitions: ArrayLike | Sparse,
        initial: ArrayLike,
        discount: float,
        *,
        reward: ArrayLike | None = None,
        costs: ArrayLike | None = None,
        budgets: ArrayLike | None = None,
        terminal: ArrayLike | None = None,
        allowed: ArrayLike | None = None,
        constraint_names: Sequence[str] | None = None,
        state_names: Sequence[str] | None = None,
        action_names: Sequence[str] | None = None,
        layout: Layout | None = None,
        counts: ArrayLike | None = None,
        horizon: int | None = None,
    ) -> None:
        self._set({name: value for name, value in locals().items() if name in _ARGUMENTS})

    @cached_property
    def transitions(self) -> Sparse:
        """CSR (S*A, S), in which terminal states stay where they are."""
        rows = self._given_transitions
        return absorbing(rows, self.terminal) if self.terminal.any() else rows

    @property
    def n_constraints(self) -> int:
        """K, counting the constraints that are switched off."""
        return len(self.budgets)

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each `state` and `action` that can be taken, with its expected `reward`.

        Each cost has a column "cost/NAME". An estimated model adds the `count` of logged steps.
        """
        from cirl_envs.model_display import pair_table

        return pair_table(self)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the reward and the costs on `ax`, or in a new figure.

        A model with a `layout` is drawn as its map, and any other as a table of some of its states.
        """
        from cirl_envs.model_display import draw_model

        return draw_model(ax, self, self._doubts)

    def replace(self, **changes: Any) -> "CMDP":
        """A model with other arguments, which shares the arrays that do not change.

        A reward or cost given per state or per transition is tabulated anew under new dynamics.
        `budgets` may be a dict, which changes those that it names.
        In an estimated model, new transitions, costs or a new start count as exact, and with
        `counts=None` everything does.
        """
        if unknown := changes.keys() - _ARGUMENTS:
            raise InputError(f"replace() has no {min(unknown)!r}; it takes {sorted(_ARGUMENTS)}.")
        if "costs" in changes:
            costs = changes["costs"]
            same = costs is not None and np.shape(costs)[-1:] == self.budgets.shape
            for name in ("budgets", "constraint_names"):
                changes.setdefault(name, getattr(self, name) if same else None)
        other = copy.copy(self)
        if "budgets" in changes:
            changes["budgets"] = self._budgets_for(changes)
        tally = None if "counts" in changes or not self._tally else self._tally.without(changes)
        if "transitions" in changes:
            kept = {name: getattr(self, name) for name in _ARGUMENTS - {"transitions"}}
            changes = kept | self._unmasked | {"counts": None} | changes
        other._set(changes)
        alike = other.allowed.shape == self.allowed.shape
        vars(other).update(_tally=tally if alike else None, _grid=self._grid if alike else None)
        if "terminal" in changes:
            other._warn_of_traps(self.terminal & ~other.terminal)
        return other

    def _budgets_for(self, changes: dict[str, Any]) -> Any:
        """The new budgets in order. Their names are the costs' new ones, if they can be."""
        names, others, given = self.constraint_names, self.budgets, changes["budgets"]
        new = names if (new := changes.get("constraint_names")) is None else tuple(new)
        if len(new) == len(names) and (by_label(given) or {}).keys() <= set(new):
            before = dict(zip(names, others, strict=True))
            names, others = new, np.array([*map(before.get, new, others)])
        return budgets_in_order(given, names, others)

    def unconstrained(self) -> "CMDP":
        """The same model with every budget infinite. The costs stay, to be measured."""
        return self.replace(budgets=np.full(self.n_constraints, np.inf))

    def tabulate(self, values: Floats) -> Floats:
        """The expected value of each step, (S, A, K), from (S, K), (S, A, K) or (S, A, S, K).

        A value given per state counts for each step from that state, or on entry if it is terminal:
        x(s, a) = x(s) + Σ P(t | s, a) x(t) over terminal t. Terminal rows are zero.
        """
        shape = (self.n_states, self.n_actions, values.shape[-1])
        ended = self.terminal[:, None, None]
        if values.ndim == 4:
            moves = self._given_transitions.tocoo()
            table = np.zeros((self.n_states * self.n_actions, shape[2]))
            outcomes = values[*divmod(moves.row, self.n_actions), moves.col]
            np.add.at(table, moves.row, moves.data[:, None] * outcomes)
            values = table.reshape(shape)
        elif values.ndim == 2 and values[self.terminal].any():
            on_entry = self._given_transitions @ (values * ended[:, 0])
            values = values[:, None] + on_entry.reshape(shape)
        elif values.ndim == 2:
            values = np.broadcast_to(values[:, None], shape)
        return np.where(ended, 0.0, values) if ended.any() else values

    def paid(self, states: Ints, actions: Ints, next_states: Ints) -> tuple[Floats, Floats]:
        """The rewards (N,) and costs (N, K) of N transitions, as an environment pays them."""

        endings = self.terminal.take(next_states).nonzero()[0]
        over = self.terminal.take(states).nonzero()[0]

        def pay(given: Floats) -> Floats:
            if given.ndim == 2:
                values = given.take(states, axis=0)
                if len(endings):
                    values[endings] += given.take(next_states[endings], axis=0)
            else:
                values = given[(states, actions, next_states)[: given.ndim - 1]]
            if len(over):
                values[over] = 0
            return values

        if self.given_reward is None:
            return np.zeros(len(states)), pay(self.given_costs)
        return pay(self.given_reward[..., None])[:, 0], pay(self.given_costs)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"A CMDP is immutable; use replace({name}=...).")

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Make the arrays read-only again, since pickling does not keep that flag."""
        for value in (*state.values(), *state["_unmasked"].values()):
            for array in (value, *(getattr(value, x, None) for x in ("data", "indices", "indptr"))):
                if isinstance(array, np.ndarray):
                    frozen(array)
        vars(self).update(state)

    def __deepcopy__(self, memo: object) -> "CMDP":
        return self

    def __repr__(self) -> str:
        named = zip(map(label, self.constraint_names), self.budgets.tolist(), strict=True)
        budgets = dict(named) if (count := self.n_constraints) <= MOST_ITEMS else f"<{count} items>"
        horizon = f"horizon={self.horizon}, " * (self.horizon is not None)
        doubts = ", 1 doubt" * bool(self._doubts)
        return (
            f"CMDP({self.n_states} states, {self.n_actions} actions, "
            f"discount={self.discount}, {horizon}budgets={budgets}{doubts})"
        )

    @property
    def _doubts(self) -> Sequence[str]:
        if self.counts is None:
            return ()
        guessed = int(((self.counts == 0) & self.allowed)[~self.terminal].sum())
        pairs = counted(guessed, "state-action pair")
        return [f"The log never shows {pairs}, whose moves are guesses."] * bool(guessed)

    def _summary(self) -> Iterator[Part]:
        from cirl_envs.model_display import summary

        return summary(self)

    def _tallied(self, tally: Tally) -> "CMDP":
        """The same model, with this record of its noise."""
        vars(other := copy.copy(self)).update(_tally=tally)
        return other

    def _on_grid(self, frame: Frame) -> "CMDP":
        """The same model, with this record of its grid."""
        vars(other := copy.copy(self)).update(_grid=frame)
        return other

    def _set(self, given: dict[str, Any]) -> None:
        """Check and store the arguments in `given`."""
        store = vars(self).update
        store(_unmasked=dict(vars(self).get("_unmasked", {})))
        if "terminal" in given:
            given = self._unmasked | given
        if "allowed" in given:
            self._set_dynamics(given)
        if "reward" in given:
            self._set_reward(given["reward"])
        if "allowed" in given or "reward" in given:
            self._set_allowed(changed="allowed" in given)
        if "counts" in given:
            store(counts=None if given["counts"] is None else as_floats("counts", given["counts"]))
            if self.counts is not None:
                require_shape("counts", self.counts, self.allowed.shape)
        if "initial" in given:
            store(initial=as_distributions("initial", given["initial"], (self.n_states,)))
        self._set_duration(given)
        if "costs" in given:
            costs = np.zeros((self.n_states, 0)) if given["costs"] is None else given["costs"]
            costs = self._checked("costs", costs, ("K",))
            store(given_costs=costs, costs=frozen(self.tabulate(costs)))
        n_constraints = self.costs.shape[2]
        if "budgets" in given:
            store(budgets=as_budgets(given["budgets"], n_constraints))
        counts = {"state": self.n_states, "action": self.n_actions, "constraint": n_constraints}
        for kind, count in counts.items():
            if (name := f"{kind}_names") in given:
                store({name: as_names(name, given[name], count)})
        if vars(self)["constraint_names"] is None:
            store(constraint_names=default_cost_names(n_constraints))
        if "layout" in given:
            if given["layout"] is not None and given["layout"].kinds.size != self.n_states:
                raise InputError(f"layout must have one cell for each of {self.n_states} states.")
            store(layout=given["layout"])

    def _set_dynamics(self, given: dict[str, Any]) -> None:
        """Store any new transitions and terminal states, and `allowed` as it was given."""
        store = vars(self).update
        rows = as_rows(given["transitions"]) if "transitions" in given else self._given_transitions
        shape = (rows.shape[1], rows.shape[0] // rows.shape[1])
        if "terminal" in given:
            ends = np.zeros(shape[0], bool) if given["terminal"] is None else given["terminal"]
            store(terminal=frozen(as_mask("terminal", ends, shape[:1])))
            vars(self).pop("transitions", None)
        mask = np.ones(shape, bool) if given["allowed"] is None else given["allowed"]
        self._unmasked["allowed"] = as_mask("allowed", mask, shape)
        store(n_states=shape[0], n_actions=shape[1])
        if "transitions" in given:
            store(_given_transitions=checked_rows(rows, self.terminal))

    def _set_duration(self, given: dict[str, Any]) -> None:
        """Store any new discount and horizon, and check that the sums of an episode can end."""
        store = vars(self).update
        if "discount" in given:
            store(discount=require_discount(as_floats("discount", given["discount"])))
        if "horizon" in given:
            steps = given["horizon"]
            store(
                horizon=None if steps is None else require_count("horizon", steps, 1, MAX_HORIZON)
            )
        if self.discount == 1 and self.horizon is None and not self.terminal.any():
            raise InputError(
                "discount is 1, but no state is terminal, so no episode ends and no sum is finite.",
                Remedy("name the states that end it with {}", terminal=...),
                Remedy("limit its steps with {}", horizon=...),
                Remedy("use {}, say", discount=0.99),
            )

    def _set_reward(self, given: ArrayLike | None) -> None:
        if given is None:
            vars(self).update(reward=None, given_reward=None)
            self._unmasked["reward"] = None
        else:
            if lists_matrices(given):
                paid = self._given_transitions.multiply(interleaved("reward", given))
                given = paid.sum(axis=1).reshape(self.n_states, self.n_actions)
            reward = self._checked("reward", given, ())
            table = frozen(self.tabulate(reward[..., None]))
            vars(self).update(given_reward=reward, reward=table[..., 0])

    def _set_allowed(self, *, changed: bool) -> None:
        """Store `allowed` without the pairs that the reward rules out, and check what is left."""
        mask, reward, cause = self._unmasked["allowed"], self._unmasked["reward"], "allowed"
        if reward is not None and (marked := reward == -np.inf).any():
            if marked.ndim == 3:
                marked = pairs_that_risk(self._given_transitions, marked)
            mask, cause = mask & ~marked, "allowed, with the rewards of -inf,"
        elif not changed:
            return
        self._unmasked["allowed"] = mask
        vars(self).update(allowed=frozen(mask | self.terminal[:, None]))
        if (stuck := ~self.allowed.any(axis=1)).any():
            raise InputError(
                f"{cause} leaves state {stuck.argmax()} no action; allow one, or make it terminal."
            )
        require_moves(self._given_transitions, mask & ~self.terminal[:, None])

    def _warn_of_traps(self, reopened: Bools) -> None:
        for state in np.flatnonzero(reopened).tolist():
            pairs = state * self.n_actions + np.flatnonzero(self.allowed[state])
            if (self._given_transitions[pairs].indices == state).all():
                ModelWarning._issue(
                    f"State {state} is no longer terminal, but its transitions never leave it. "
                    "If it is not meant as a trap, give `transitions` with its moves."
                )
                return

    def _checked(self, name: str, given: ArrayLike, last: tuple[str, ...]) -> Floats:
        """A reward (`last` empty) or costs in a valid shape, with what is ignored zeroed."""
        kept = given is self._unmasked.get(name)
        values = self._unmasked[name] = as_floats(name, given, infinite=not last, copy=not kept)
        if not last and np.isinf(values).any():
            forbidding = (values == -np.inf) & (values.ndim > 1)
            values = as_floats(name, np.where(forbidding, 0.0, values), copy=False)
        full = (self.n_states, self.n_actions, self.n_states)
        columns = values if last else values[..., None]
        if columns.ndim < 2 or columns.shape[:-1] != full[: columns.ndim - 1]:
            forms = ", ".join(str(full[:axes] + last).replace("'", "") for axes in (1, 2, 3))
            by_action = columns.shape[:-1] == (full[1], full[0], full[0])
            raise InputError(
                f"{name} has shape {values.shape}, but must be one of {forms}."
                + f" If it starts with the action, give np.swapaxes({name}, 0, 1)." * by_action
            )
        if columns.shape[-1] > MAX_CONSTRAINTS:
            raise InputError(f"{name} has more than the limit of {MAX_CONSTRAINTS:,} constraints.")
        if columns.ndim > 2 and columns[self.terminal].any():
            before = getattr(self, f"given_{name}") if kept else values
            if ignored := [state for state in np.flatnonzero(self.terminal) if before[state].any()]:
                ModelWarning._issue(
                    f"{name} of terminal state {ignored[0]} is ignored, since nothing accrues "
                    f"there. Give {name} per state to have it charged on entry.",
                    subject=name,
                )
            values = values.copy()
            values[self.terminal] = 0
        return frozen(values)


def as_names(argument: str, names: Sequence[str] | None, count: int) -> tuple[str, ...] | None:
    """`count` distinct labels, or None for none."""
    if names is None:
        return None
    if isinstance(names, str) or len(names) != count:
        raise InputError(f"{argument} must be a list of {count} names.")
    labels = tuple(map(str, names))
    if len(set(labels)) < count:
        repeated = Counter(labels).most_common(1)[0][0]
        raise InputError(f"{argument} repeats {repeated!r}; make the names distinct.")
    return labels


def budgets_in_order(given: Any, names: Sequence[str], others: Floats) -> Any:
    """Budgets by name as a list, with `others` for those left out. Anything else stays as it is."""
    named = by_label(given)
    # A Series with none of the names is taken in order, as any array is.
    if named is None or (named.keys().isdisjoint(names) and not isinstance(given, Mapping)):
        return given
    if unknown := named.keys() - set(names):
        raise InputError(f"budgets has {min(unknown)!r}; the costs are {names}.")
    return list(map(named.get, names, others))


def as_budgets(given: Any, count: int) -> Floats:
    """`count` limits, of which any may be infinite."""
    if given is None and count:
        raise InputError(f"budgets is required with costs: give {count}, with inf for no limit.")
    budgets = np.atleast_1d(as_floats("budgets", () if given is None else given, infinite=True))
    if budgets.shape != (count,):
        raise InputError(
            f"budgets has shape {budgets.shape}, but the model has {count} costs (the last axis "
            "of `costs`); give one budget for each. One action cost has shape (S, A, 1)."
        )
    if np.isneginf(budgets).any():
        raise InputError(f"budgets[{budgets.argmin()}] is -inf; inf switches a constraint off.")
    return budgets
