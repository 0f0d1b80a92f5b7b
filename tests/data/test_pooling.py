"""Pooled models, held against the true dynamics, and the record of a model's noise."""

import numpy as np
import pytest

import cirl_agents as ca
from cirl_envs import load_cmdp, save_cmdp
from cirl_envs.storage import read_arrays, write_arrays

STATES, ACTIONS = 30, 6


def dense(cmdp):
    return cmdp.transitions.toarray().reshape(cmdp.n_states, cmdp.n_actions, -1)


def world(shape, steps=500):
    """Rows and costs that vary along the axes of `shape`, and a log of single steps from them."""
    rng = np.random.default_rng(0)
    moves = np.broadcast_to(rng.dirichlet(np.full(STATES, 0.1), shape), (STATES, ACTIONS, STATES))
    costs = np.broadcast_to(rng.random(shape), (STATES, ACTIONS))
    states, actions = rng.integers(STATES, size=steps), rng.integers(ACTIONS, size=steps)
    targets = rng.multinomial(1, moves[states, actions]).argmax(axis=1)
    table = {"episode": np.arange(steps), "state": states, "action": actions}
    return moves, costs, table | {"next_state": targets, "cost": costs[states, actions]}


def estimated(table, unseen="pool"):
    return ca.estimate_model(ca.load_demonstrations(table), 0.9, unseen=unseen)


@pytest.mark.parametrize("shape", [(STATES, 1), (1, ACTIONS)])
def test_pooling_finds_whether_the_state_or_the_action_decides(shape):
    moves, costs, table = world(shape)
    pooled, counted = estimated(table), estimated(table, "forbid")
    seen = counted.cmdp.allowed
    errors, plain = (np.abs(dense(x.cmdp) - moves).sum(axis=2) for x in (pooled, counted))
    assert pooled.cmdp.allowed.all()
    assert max(errors[seen].mean(), errors[~seen].mean()) < 0.6 * plain[seen].mean()
    assert np.abs(pooled.cmdp.costs[..., 0] - costs)[~seen].mean() < 0.02
    assert f"of which {(~seen).sum()} have no logged next state" in str(pooled.coverage)


def test_rows_that_held_out_moves_confirm_are_left_alone():
    _, _, table = world((STATES, ACTIONS))
    table["next_state"] = (7 * table["state"] + 11 * table["action"]) % STATES
    pooled, counted = estimated(table).cmdp, estimated(table, "forbid").cmdp
    assert dense(pooled)[counted.allowed] == pytest.approx(dense(counted)[counted.allowed])


def test_well_logged_rows_are_the_frequencies():
    _, _, table = world((STATES, 1), steps=3600)
    pooled, counted = estimated(table).cmdp, estimated(table, "forbid").cmdp
    same = np.isclose(dense(pooled), dense(counted)).all(axis=2)
    assert np.array_equal(same, counted.counts >= 20)


def test_the_numbering_changes_nothing():
    _, _, table = world((STATES, ACTIONS))
    table["next_state"] = np.minimum(table["state"] + table["next_state"] % 3, STATES - 1)
    states, actions = (np.random.default_rng(1).permutation(n) for n in (STATES, ACTIONS))
    other = table | {name: states[table[name]] for name in ("state", "next_state")}
    shuffled = estimated(other | {"action": actions[table["action"]]}).cmdp
    plain = estimated(table).cmdp
    assert dense(shuffled)[np.ix_(states, actions, states)] == pytest.approx(dense(plain))
    assert shuffled.costs[np.ix_(states, actions)] == pytest.approx(plain.costs)


def test_a_large_model_stays_sparse_and_keeps_its_chance_of_ending():
    rng, steps = np.random.default_rng(0), 30_000
    ended = rng.random(steps) < 0.1
    table = {"episode": np.arange(steps), "terminated": ended}
    table |= {"state": rng.integers(3000, size=steps), "action": rng.integers(10, size=steps)}
    cmdp = estimated(
        table | {"next_state": np.where(ended, 3000, rng.permutation(table["state"]))}
    ).cmdp
    assert cmdp.transitions.nnz < 80 * cmdp.allowed.size
    endings = (cmdp.transitions @ cmdp.terminal).reshape(cmdp.allowed.shape)[:3000]
    assert endings[cmdp.counts[:3000] == 0].mean() == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize(
    ("entry", "damage"),
    [
        ("moves_indices", lambda x: x + STATES),
        ("moves_indptr", lambda x: x[::-1]),
        ("moves_data", np.negative),
        ("guessed", lambda x: x + 1),
        ("cost_variances", lambda x: x[1:]),
        ("unseen", lambda x: np.array("other")),
    ],
)
def test_a_damaged_tally_is_refused(tmp_path, entry, damage):
    save_cmdp(estimated(world((STATES, 1))[2]).cmdp, path := tmp_path / "model.npz")
    stored, entry = read_arrays(path, "model"), f"tally_{entry}"
    arrays = stored.arrays | {entry: damage(stored.arrays[entry])}
    write_arrays(path, "model", arrays, stored.metadata)
    with pytest.raises(ValueError, match=r"model\.npz is damaged"):
        load_cmdp(path)
