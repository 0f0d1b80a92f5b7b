"""Holding demonstrations against a model: errors for what cannot be, warnings for what is odd."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cirl_agents.data.costs import contradicted, shared_costs
from cirl_agents.data.demonstrations import UNKNOWN, Demonstrations
from cirl_agents.data.endings import ending_chance, terminal_arrivals
from cirl_agents.data.observations import OTHER_WAYS, label_width, labelled_for
from cirl_agents.data.placing import Placed, placed
from cirl_agents.data.spreading import refuse_spread
from cirl_agents.data.starts import FALSE_ALARM_RATE, start_p_value
from cirl_agents.data.times import following_within, with_first_step
from cirl_agents.errors import DataWarning
from cirl_agents.planning.routes.roads import RoadModel
from cirl_agents.planning.units import Units
from cirl_agents.planning.unrolling import Unrolled, state_in_words
from cirl_envs.arrays import Bools, Floats, Ints, Sparse
from cirl_envs.cmdp import CMDP, END
from cirl_envs.errors import InputError, Remedy
from cirl_envs.labels import has_numerals, listing, look_up, model_labels
from cirl_envs.time_limit import steps_until

MISSING_MASS = 1e-3  # the share of an occupancy that truncated episodes may lack with no warning
_ROUNDING = 1e-9  # relative; episodes of exactly the advised length must not draw the warning
_TABLE_ENTRIES = 100  # for each logged step
_ANY_EPISODES = Remedy("use {}, which needs no long episodes", estimator="likelihood")


def align(cmdp: CMDP, demos: Demonstrations) -> Demonstrations:
    """The demonstrations in the model's numbering.

    An unknown label, a number out of range and a forbidden action are each a ValueError. In an
    unrolled model each row goes to the layer of its step.
    """
    if isinstance(cmdp, Unrolled):
        return demos if isinstance(demos, Placed) else placed(cmdp, align(cmdp.source, demos))
    demos = renumber(cmdp, demos)
    if not cmdp.allowed.all() and (bad := ~demos._at_steps(cmdp.allowed)).any():
        raise InputError(
            f"{demos.place(bad.argmax())}: the model forbids {_move(demos, bad.argmax())} "
            f"({bad.sum():,} such steps). Correct the log, or the model's `allowed`."
        )
    if cmdp.horizon is not None:
        demos = with_first_step(demos, cmdp.horizon, cmdp.terminal)
    return with_added_end(demos, cmdp.terminal) if has_added_end(cmdp) else demos


def renumber(cmdp: CMDP, demos: Demonstrations) -> Demonstrations:
    """The part of `align` that gives labels the model's numbers, and refuses other numbers."""
    require_demonstrations(demos)
    refuse_spread(cmdp, demos)
    demos = demos if demos._tabular else labelled_for(cmdp, demos)
    require_tabular(demos)
    changes = _renumbered(cmdp, demos, "state") | _renumbered(cmdp, demos, "action")
    if changes or demos.provisional:
        demos = replace(demos, provisional=False, **changes)
    require_range(demos, cmdp.n_states, cmdp.n_actions, "model")
    return demos


def has_added_end(cmdp: CMDP) -> bool:
    """Whether the model's last state stands for the endings that have no state of their own."""
    return bool(cmdp.state_names and cmdp.state_names[-1] == END and cmdp.terminal[-1])


def require_demonstrations(demos: object) -> None:
    """Refuse anything else."""
    if not isinstance(demos, Demonstrations):
        raise InputError(
            f"Expected Demonstrations, not {type(demos).__name__}; make them with collect, "
            "load_demonstrations or Demonstrations.from_episodes."
        )


def require_tabular(demos: Demonstrations) -> None:
    """Refuse a log of observations or actions themselves, where a table's indices are needed."""
    if demos._tabular:
        return
    columns = {"observations": demos.states, "actions": demos.actions}
    held = " and ".join(
        f"{kind} of shape {x.shape[1:]}" for kind, x in columns.items() if x.ndim > 1
    )
    columnar = any(x.shape[1:] == (1,) and x.dtype.kind in "iu" for x in columns.values())
    raise InputError(
        f"The log holds {held}, but this needs the numbered states and actions of a table. With "
        f"finitely many of them, use a model of them from explore or estimate_model. {OTHER_WAYS}"
        + " If the numbers are indices already, give them the shape (T,)."
        * columnar
    )


def with_added_end(demos: Demonstrations, terminal: Bools) -> Demonstrations:
    """The log with every termination outside the `terminal` states (S,) led to the last state."""
    if demos.next_states is None:
        return demos
    ends = demos.offsets[1:][demos.terminated] - 1
    moved = ends[(demos.next_states[ends] == UNKNOWN) | ~terminal[demos.next_states[ends]]]
    if not moved.size:
        return demos
    next_states = demos.next_states.copy()
    next_states[moved] = len(terminal) - 1
    return replace(demos, next_states=next_states)


def require_range(demos: Demonstrations, n_states: int, n_actions: int, owner: str) -> None:
    """Refuse a state or action that the model or policy (`owner`) does not have."""
    for name, values, count, unit in (
        ("state", demos.states, n_states, "states"),
        ("action", demos.actions, n_actions, "actions"),
        ("next state", demos.next_states, n_states, "states"),
    ):
        if values is not None and values.max() >= count:
            position = (values >= count).argmax()
            raise InputError(
                f"{demos.place(position)}: {name} {values[position]} is out of range, since the "
                f"{owner} has {unit} 0 to {count - 1}. Number them from 0, as the {owner} does."
            )


def check_demonstrations(cmdp: CMDP, demos: Demonstrations) -> Demonstrations:
    """`align`, and warn of transitions, costs and endings that the model calls impossible."""
    if isinstance(cmdp, Unrolled):
        checked = demos if isinstance(demos, Placed) else check_demonstrations(cmdp.source, demos)
        return align(cmdp, checked)
    demos = align(cmdp, demos)
    _warn_about_transitions(cmdp, demos, pairs := demos._pairs(cmdp.n_actions))
    _warn_about_costs(cmdp, demos, pairs)
    last = demos.offsets[1:] - 1
    if (bad := demos.terminated & (ending_chance(cmdp, demos) == 0)).any():
        DataWarning._issue(
            f"{bad.sum():,} of {len(demos):,} episodes are logged as terminated where the model "
            f"reaches no terminal state, first at {demos.place(last[bad][0])}. They count as cut "
            "off. Mark the model's terminal states, or do not log a time limit as termination."
        )
    return demos


def warn_about_estimate(cmdp: CMDP, demos: Demonstrations, occupancy: Floats) -> None:
    """Warn where equation 22's `occupancy` (S, A) is one that no policy of the model can have."""
    demos = align(cmdp, demos)
    units = Units.of(cmdp)
    if units.episodic:
        if not isinstance(cmdp, RoadModel):  # A trip is whole by definition.
            _warn_about_cuts(cmdp, demos)
    elif (missing := 1 - occupancy.sum()) > MISSING_MASS * (1 + _ROUNDING):
        needed = steps_until(cmdp.discount, MISSING_MASS)
        DataWarning._issue(
            f"Truncated episodes are too short for the discount {cmdp.discount:g}: the missing "
            f"mass is {missing:.3g} ({missing:.1%} of the occupancy), which biases the fit.",
            _ANY_EPISODES,
            Remedy(f"use episodes of at least {needed:,} steps"),
            Remedy("lower the {}", discount=...),
        )
    _warn_about_starts(cmdp, demos)


def _warn_about_cuts(cmdp: CMDP, demos: Demonstrations) -> None:
    """With no discount to make their rest small, episodes count only if they are whole."""
    ended = terminal_arrivals(cmdp, demos, np.ones(len(demos))).sum()
    last = demos.offsets[1:] - 1
    if demos.steps is not None and cmdp.horizon is not None:
        lacking = demos.steps[last] + 1 - demos.lengths > demos.steps[demos.offsets[:-1]]
        if lacking.any():
            DataWarning._issue(
                f"{lacking.sum():,} of {len(demos):,} episodes lack rows between their first and "
                f"last step, first before {demos.place(last[lacking][0])}, which biases the fit.",
                _ANY_EPISODES,
            )
    if (cut := len(demos) - ended) > MISSING_MASS * len(demos):
        goal = "a terminal state" + " or the horizon" * (cmdp.horizon is not None)
        DataWarning._issue(
            f"{cut:,.0f} of {len(demos):,} episodes are cut off before {goal}, so their sums are "
            "too small, which biases the fit.",
            _ANY_EPISODES,
            Remedy("log whole episodes"),
        )


def _renumbered(cmdp: CMDP, demos: Demonstrations, kind: str) -> dict[str, Any]:
    """The fields that change when the labels of states or actions take the model's numbers."""
    labels = getattr(demos, f"{kind}_names")
    fields = ("states", "next_states") if kind == "state" else ("actions",)
    logged = {field: values for field in fields if (values := getattr(demos, field)) is not None}
    if labels is None and demos.source is not None and has_numerals(cmdp, kind):
        seen = np.unique(np.concatenate([[UNKNOWN], *logged.values()]))
        labels = tuple(map(str, seen[1:].tolist()))
        logged = {field: np.searchsorted(seen, values) - 1 for field, values in logged.items()}
    if labels is None:
        return {}
    names = model_labels(cmdp, kind, labels)
    if names == getattr(demos, f"{kind}_names") or (names is None and not demos.provisional):
        return {}
    known = names or [str(index) for index in range(getattr(cmdp, f"n_{kind}s"))]
    numbers = np.append(look_up(labels, known), np.int32(UNKNOWN))  # so that UNKNOWN stays
    changes: dict[str, Any] = {f"{kind}_names": names}
    for field, values in logged.items():
        changes[field] = numbers[values]
        if (bad := (changes[field] < 0) & (values >= 0)).any():
            remedy = f"Its {kind}s are {listing(known)}."
            if names is None:
                remedy = f"Use numbers from 0 to {len(known) - 1}, or give it {kind}_names."
            raise InputError(
                f"{demos.place(bad.argmax())}: the model has no {kind} "
                f"{labels[values[bad.argmax()]]!r}. {remedy}"
            )
    return changes


def state_name(demos: Demonstrations, state: int) -> str:
    """A state in the words of a message."""
    return f"state {demos.state_names[state] if demos.state_names else state}"


def _move(demos: Demonstrations, position: Any) -> str:
    action = demos.actions[position]
    name = demos.action_names[action] if demos.action_names else action
    return f"action {name} in {state_name(demos, demos.states[position])}"


def _never_leads(moves: Sparse, pairs: Ints, targets: Ints) -> Bools:
    """Whether each of the `pairs` has no chance of its target. A table is faster for a long log."""
    height, width = moves.shape
    if height * width > _TABLE_ENTRIES * len(pairs):
        return np.asarray(moves[pairs, targets] == 0)
    possible = np.zeros(height * width, bool)
    rows = np.repeat(np.arange(0, len(possible), width), np.diff(moves.indptr))
    possible[rows + moves.indices] = moves.data > 0
    return np.asarray(~possible.take(pairs * width + targets))


def _warn_about_transitions(cmdp: CMDP, demos: Demonstrations, pairs: Ints) -> None:
    following = following_within(demos, cmdp.horizon)

    def impossible(targets: Ints) -> Ints:
        never = _never_leads(cmdp._given_transitions, pairs, np.maximum(targets, 0))
        if cmdp.terminal.any():  # A log may go on in a terminal state, but not leave it.
            never = np.where(cmdp.terminal[demos.states], targets != demos.states, never)
        return np.flatnonzero(never & (targets != UNKNOWN))

    logged = following if demos.next_states is None else demos.next_states
    bad = impossible(targets := np.where(following == UNKNOWN, logged, following))
    if (gaps := np.flatnonzero((logged != targets) & (logged != UNKNOWN))).size:
        DataWarning._issue(
            f"In {gaps.size:,} steps the next state is not the state of the following step, "
            f"first at {demos.place(gaps[0])}. Look for missing rows or mixed-up episodes."
        )
        also = impossible(np.where(logged == targets, UNKNOWN, logged))
        bad, targets[also] = np.union1d(bad, also), logged[also]
    if bad.size > _moves_by_chance(cmdp, pairs):
        DataWarning._issue(
            f"{bad.size:,} logged transitions are impossible in the model, first at "
            f"{demos.place(bad[0])}: {_move(demos, bad[0])} cannot lead to "
            f"{state_name(demos, targets[bad[0]])}. Check that the log numbers its states and "
            "actions as the model does."
        )


def _moves_by_chance(cmdp: CMDP, pairs: Ints) -> float:
    """How many of these steps may well lead where a model that was counted has never seen them go.

    A pair with k outcomes in n steps has a new one with a chance of about k / (n + k) at most. Only
    a model over observations gets this allowance, since no log can misnumber those.
    """
    if cmdp.counts is None or not label_width(cmdp.state_names):
        return 0
    outcomes = np.diff(cmdp._given_transitions.indptr)[pairs]
    return float((outcomes / np.maximum(cmdp.counts.ravel()[pairs] + outcomes, 1)).sum())


def _warn_about_costs(cmdp: CMDP, demos: Demonstrations, pairs: Ints) -> None:
    for index, logged in shared_costs(cmdp, demos).items():
        if not (steps := contradicted(cmdp, pairs, index, logged)).size:
            continue
        name, first = cmdp.constraint_names[index], steps[0]
        expected = cmdp.costs[demos.states[steps], demos.actions[steps], index]
        where = f"for {_move(demos, first)}, first at {demos.place(first)},"
        if np.ptp(demos.states[steps]) or np.ptp(demos.actions[steps]):
            where = "over all steps"
        DataWarning._issue(
            f"The log's cost {name!r} contradicts the model's: {where} it averages "
            f"{logged[steps].mean():.4g}, against {expected.mean():.4g}. Only the model's is used.",
            Remedy("check its units, and that it belongs to the state left and the action taken"),
            Remedy("ignore the log's with {}", columns={"costs": None}),
            subject=name,
        )


def _warn_about_starts(cmdp: CMDP, demos: Demonstrations) -> None:
    starts = demos.states[demos.offsets[:-1]]
    name = partial(state_in_words, cmdp) if cmdp.horizon else partial(state_name, demos)
    counts = np.bincount(starts, minlength=cmdp.n_states)
    if (never := cmdp.initial[starts] == 0).any():
        evidence = (
            f"{never.sum():,} of {len(demos):,} episodes start where the model never does, "
            f"first in {name(starts[never][0])} at "
            f"{demos.place(demos.offsets[never.argmax()])}"
        )
    elif start_p_value(counts, cmdp.initial) < FALSE_ALARM_RATE:
        state = int((counts - len(demos) * cmdp.initial).argmax())
        evidence = (
            f"{counts[state]:,} of {len(demos):,} episodes start in {name(state)}, "
            f"where it expects {len(demos) * cmdp.initial[state]:.3g}"
        )
    else:
        return
    DataWarning._issue(
        f"The logged starts are at odds with the model's start distribution: {evidence}. The "
        "occupancy estimate assumes that they agree.",
        Remedy("use {}, which does not", estimator="likelihood"),
        Remedy("make the log's starts the model's `initial`"),
    )
