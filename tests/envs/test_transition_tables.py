"""Tables of transitions, against arrays, closed forms and Gymnasium's own tables."""

import io

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import cirl_agents as ca
from cirl_envs import CMDP, from_gymnasium, load_cmdp, save_cmdp

MACHINE = """state,action,next_state,probability,reward,cost_wear
good,run,good,0.75,1,0
good,run,worn,0.25,1,2
worn,run,worn,1,0.5,1
worn,repair,good,1,-1,0
"""


def frame(text):
    return pd.read_csv(io.StringIO(text))


def dumped(env):
    rows = [
        (state, action, *outcome)
        for state, actions in env.unwrapped.P.items()
        for action, outcomes in actions.items()
        for outcome in outcomes
    ]
    headers = ["state", "action", "probability", "next_state", "reward", "terminated"]
    return pd.DataFrame(rows, columns=headers)


@pytest.mark.parametrize("seed", range(4))
def test_a_shuffled_table_is_its_arrays(seed, tmp_path):
    rng = np.random.default_rng(seed)
    moves = rng.dirichlet(np.ones(12), (12, 3))
    allowed = (rng.random((12, 3)) < 0.7) | (np.arange(3) == seed % 3)
    reward, cost = rng.normal(size=(12, 3, 12)), rng.random((12, 3, 12))
    where = np.nonzero(moves * allowed[..., None])
    table = pd.DataFrame(np.transpose(where) + seed % 2, columns=["state", "action", "next_state"])
    table = table.assign(probability=moves[where], reward=reward[where], cost_heat=cost[where])
    table.sample(frac=1, random_state=seed).to_csv(tmp_path / "moves.csv", index=False)

    cmdp = load_cmdp(tmp_path / "moves.csv", discount=0.9)
    assert cmdp.state_names == (tuple(map(str, range(1, 13))) if seed % 2 else None)
    assert np.array_equal(cmdp.allowed, allowed)
    assert not cmdp.terminal.any()
    assert cmdp.transitions.toarray()[allowed.ravel()] == pytest.approx(moves[allowed])
    assert cmdp.reward[allowed] == pytest.approx((moves * reward).sum(2)[allowed])
    assert cmdp.costs[allowed, 0] == pytest.approx((moves * cost).sum(2)[allowed])
    assert cmdp.initial == pytest.approx(np.full(12, 1 / 12))
    assert cmdp.constraint_names == ("heat",)
    assert cmdp.budgets.tolist() == [np.inf]


@pytest.mark.parametrize("name", ["FrozenLake-v1", "CliffWalkingSlippery-v1", "Taxi-v4"])
def test_a_dump_of_gymnasiums_table_is_its_model(name):
    env = gym.make(name)
    best = ca.solve(from_gymnasium(env, 0.99), None)
    start = env.unwrapped.initial_state_distrib
    given = ca.solve(load_cmdp(dumped(env), 0.99, initial=start), None)
    assert given.expected_return == pytest.approx(best.expected_return)
    anywhere = ca.solve(load_cmdp(dumped(env), 0.99), None)
    assert start @ anywhere.values[: len(start)] == pytest.approx(best.expected_return)


def test_labels_headers_budgets_and_starts(tmp_path):
    text = MACHINE.replace("state,action,next_state", "From,Action,To").replace(",", ";")
    (tmp_path / "moves.txt").write_text("My machine\n" + text.replace("0.", "0,"))
    options = {"columns": {"state": "From", "next_state": "To"}, "budgets": {"wear": 2}}
    cmdp = load_cmdp(tmp_path / "moves.txt", 0.5, initial={"Worn": 1}, **options)
    assert cmdp.action_names == ("repair", "run")
    assert cmdp.allowed.tolist() == [[0, 1], [1, 1]]
    assert cmdp.costs[0, 1, 0] == 0.5
    assert cmdp.budgets.tolist() == [2]
    assert ca.evaluate_policy(cmdp, [1, 1]).expected_return == pytest.approx(0.5 / (1 - 0.5))
    for weights in ([3, None, 1, 1], [0, 0.75, 0.25, 0]):
        assert load_cmdp(frame(MACHINE).assign(initial=weights), 0.5).initial[0] == 0.75


def test_a_state_with_no_rows_ends_the_episode_and_says_so():
    table = frame(MACHINE + "worn,sell,sold,1,30,0\n")
    with pytest.warns(ca.ModelWarning, match="no rows.*'sold'"):
        models = [load_cmdp(table, 0.9)]
    models.append(load_cmdp(table, 0.9, terminal=["sold"]))
    models.append(load_cmdp(table.assign(terminated=[0, 0, 0, 0, 1]), 0.9))
    for cmdp in models:
        assert cmdp.terminal.tolist() == [0, 1, 0]
        assert cmdp.initial.tolist() == [0.5, 0, 0.5]
        good = (1 + 0.9 * 0.25 * 30) / (1 - 0.9 * 0.75)
        assert ca.solve(cmdp, None).values == pytest.approx([good, 0, 30])


def test_an_ending_in_a_state_where_episodes_also_start():
    table = {"state": [0, 1], "action": [0, 0], "next_state": [1, 0], "reward": [1, 2]}
    cmdp = load_cmdp(table | {"terminated": [False, True]}, 0.5)
    assert ca.solve(cmdp, None).values == pytest.approx([2, 2, 0])


@pytest.mark.parametrize("word", ["-inf", "-Inf"])
def test_minus_infinity_in_a_file(word, tmp_path):
    (tmp_path / "moves.csv").write_text(MACHINE.replace(",-1,", f",{word},"))
    assert load_cmdp(tmp_path / "moves.csv", 0.9).allowed.tolist() == [[0, 1], [0, 1]]


def test_another_spelling_is_pointed_out():
    with pytest.warns(ca.ModelWarning, match="'run' looks like another spelling of 'Run'"):
        load_cmdp(frame(MACHINE.replace("worn,run", "worn,Run")), 0.9)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.75", "0.7", "row 2: the probabilities of action run in state good sum to 0.95"),
        ("0.75", "-0.75", "row 2: 'probability' is negative"),
        ("0.75", "", "row 2: the 'probability' cell is missing"),
        ("0.5,1", ",1", "row 4: the 'reward' cell is missing"),
        ("0.5,1", "inf,1", "row 4: 'reward'"),
        ("run,worn,1", "run,,1", "row 4: the 'next_state' cell is missing"),
        ("probability", "share", "row 2: action run in state good has several rows"),
        ("next_state", "to", "no 'next_state' column"),
        ("0.75,1", "0.75,-inf", "every action of state 'good'"),
        ("cost_wear", "initial", "marks no state|differs"),
    ],
)
def test_faults_are_named(old, new, message, tmp_path):
    text = MACHINE.replace(old, new)
    if new == "initial":
        text = text.replace("0.75,1,0", "0.75,1,1")
    (tmp_path / "moves.csv").write_text(text)
    with pytest.raises(ca.InputError, match=message):
        load_cmdp(tmp_path / "moves.csv", 0.9)


def test_arguments_are_checked_and_apply_to_other_files(tmp_path):
    with pytest.raises(ca.InputError, match=r"discount=0\.95"):
        load_cmdp(frame(MACHINE))
    with pytest.raises(ca.InputError, match="initial has 'new', but the states are 'good'"):
        load_cmdp(frame(MACHINE), 0.9, initial={"new": 1})
    save_cmdp(CMDP(np.ones((1, 1, 1)), [1], 0.9), tmp_path / "model.npz")
    assert load_cmdp(tmp_path / "model.npz", discount=0.5).discount == 0.5
    with pytest.raises(ca.InputError, match="no table"):
        load_cmdp(tmp_path / "model.npz", columns={"state": "from"})


def test_other_headers_and_a_state_in_two_columns():
    table = {"ward": ["a", "a"], "day": [0, 1], "to": ["a", "b"], "then": [1, 0], "actions": [0, 0]}
    table |= {"p": [1, 1], "rewards": [1, 2], "done": [0, 1]}
    cmdp = load_cmdp(table, 0.5, columns={"state": ["ward", "day"], "next_state": ["to", "then"]})
    assert cmdp.state_names == ("(a, 0)", "(a, 1)", "(b, 0)")
    assert ca.solve(cmdp, None).values == pytest.approx([2, 2, 0])


SALE = "state,action,next_state,r\nnew,use,old,1\nold,use,sold,2\nsold,use,sold,0\n"


@pytest.mark.parametrize(
    "terminal", [["sold"], {"sold"}, [0, 0, 1], pd.Series({"sold": True, "new": False})]
)
def test_terminal_states_and_starts_by_label_or_as_a_mask(terminal):
    start = pd.Series({"old": 0.25, "new": 0.75})
    cmdp = load_cmdp(frame(SALE), discount=0.5, terminal=terminal, initial=start)
    assert cmdp.terminal.tolist() == [False, False, True]
    assert cmdp.initial @ ca.solve(cmdp, None).values == pytest.approx(0.75 * 2 + 0.25 * 2)
    assert cmdp.initial.tolist() == [0.75, 0.25, 0]


def test_what_a_terminal_state_pays_is_not_dropped_silently():
    with pytest.warns(ca.ModelWarning, match="terminal state 'sold' pay"):
        load_cmdp(frame(SALE.replace("sold,0", "sold,9")), discount=0.5, terminal=["sold"])


def test_a_policy_and_budgets_in_a_series_go_by_label():
    table = frame(MACHINE).assign(cost_noise=1)
    cmdp = load_cmdp(table, discount=0.5).replace(budgets=pd.Series({"noise": 9, "wear": 7}))
    assert dict(zip(cmdp.constraint_names, cmdp.budgets, strict=True)) == {"wear": 7, "noise": 9}
    found = ca.evaluate_policy(cmdp, pd.Series({"worn": 0, "good": 1}))
    assert found.policy.tolist() == [[0, 1], [1, 0]]


def test_a_fit_says_when_another_table_numbers_its_states_otherwise():
    cmdp = load_cmdp(frame(MACHINE), discount=0.5)
    expert = ca.solve(cmdp, ca.Entropy(1.0)).occupancy
    fit = ca.fit_reward(cmdp, expert, ca.LinearRewards([[1.0], [0.0]]))
    with pytest.warns(ca.ModelWarning, match="'worn' has another place"):
        fit.solve(load_cmdp(frame(MACHINE.replace("good", "young")), discount=0.5))
