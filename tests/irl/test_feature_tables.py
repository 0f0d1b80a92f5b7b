import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import cirl_agents as ca
from cirl_agents.irl.rewards import rewarded
from cirl_envs import CMDP

MOVES = np.tile([[0.5, 0.25, 0.25]], (3, 2, 1))
NAMED = CMDP(
    MOVES,
    [1, 0, 0],
    0.9,
    terminal=[False, False, True],
    allowed=[[1, 1], [1, 0], [1, 1]],
    state_names=["good", "worn", "sold"],
    action_names=["run", "repair"],
)


@pytest.fixture
def load(tmp_path):
    def read(text, cmdp=NAMED, **columns):
        (tmp_path / "features.csv").write_text(text, encoding="utf-8")
        return ca.load_features(tmp_path / "features.csv", cmdp, columns=columns)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "state,wear,cost\ngood,0,1.5\nworn,2,3\nsold,0,0\n",
        "\ufeffMy machine\n\n State ;wear;cost\nWORN;2;3\n;;\ngood;0;1,5\n",
        "wear\tstate\tcost\n2\t1.0\t3\n0\t0\t1.5\n",
        ",state,wear,cost\n0,good,0,1.5\n1,worn,2,3\n",
    ],
)
def test_features_by_state(load, text):
    features = load(text)
    assert features.values.tolist() == [[0, 1.5], [2, 3], [0, 0]]
    assert ca.LinearRewards(features).names == ("wear", "cost")


def test_features_by_pair_under_other_headers(load):
    text = "bin,move,note,x\ngood,run,a,1\ngood,repair,b,2\nworn,run,c,3\n"
    features = load(text, state="bin", action="move", features=["x"])
    assert features.values[..., 0].tolist() == [[1, 2], [3, 0], [0, 0]]


def test_rows_and_columns_without_the_walls():
    cmdp = gym.make("cirl/RoomsGrid-v0").unwrapped.cmdp
    rows, columns = np.nonzero(~cmdp.layout.blocked)
    frame = pd.DataFrame({"row": rows, "col": columns, "x": 10 * rows + columns})[::-1]
    values = ca.load_features(frame, cmdp).values.reshape(cmdp.layout.kinds.shape)
    assert np.array_equal(values[rows, columns], 10 * rows + columns)


def test_numerals_mean_names_and_other_states_are_skipped(load):
    cmdp = NAMED.replace(state_names=["10001", "0", "(end)"])
    with pytest.warns(UserWarning, match="skipped: 1, first row 3"):
        features = load("state,x\n0,1\n2,7\n010001,5\n", cmdp)
    assert features.values[:, 0].tolist() == [5, 1, 0]


def test_dropped_terminal_rows_are_voiced(load):
    with pytest.warns(UserWarning, match="terminal states are ignored"):
        load("state,action,x\n0,0,1\n0,1,1\n1,0,1\n2,0,1\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("state,x\ngood,1\nwron,2\n", "no row for state 'worn'.*first row 3"),
        ("state,x\n1,1\n2,2\n3,3\n", "no row for state '0'"),
        ("state,action,x\ngood,run,1\nworn,run,2\n", "state 'good', action 'repair'"),
        ("state,x\ngood,1\nworn,2\nGood,3\n", "row 4: state 'good' is repeated from row 2"),
        ("state,x\ngood,1\nworn,\n", "row 3: the 'x' cell is missing"),
        ("state,x\ngood,1\nworn,high\n", "row 3: 'x' is 'high'.*If it is no feature"),
        ("state\ngood\nworn\n", "no feature"),
        ("place,x\ngood,1\n", "no 'state' column"),
    ],
)
def test_mistakes_are_named(load, text, message):
    with pytest.raises(ValueError, match=message):
        load(text)


MIXED = "state,action,next_state,dose,gain\ngood,run,,0,\ngood,repair,,1,\nworn,run,,2,\n"


@pytest.mark.parametrize(
    ("rows", "gains"),
    [
        (",,sold,,8\n", [2, 2]),
        ("sold,,,,8\n", [2, 2]),
        (",,worn,,4\nworn,,,,10\nsold,,,,8\n", [3, 13]),
    ],
)
def test_pairs_and_states_entered_add_up(load, rows, gains):
    rewards = ca.LinearRewards(load(MIXED + rows))
    table = rewarded(NAMED, rewards, np.array([100.0, 1.0])).reward
    assert [*table[0], table[1, 0]] == [gains[0], 100 + gains[0], 200 + gains[1]]
    certain = NAMED.replace(transitions=np.tile([0, 0, 1.0], (3, 2, 1)))
    assert rewarded(certain, rewards, np.array([0.0, 1.0])).reward[0].tolist() == [8, 8]


def test_a_mixed_table_still_needs_every_pair_and_cell(load):
    with pytest.raises(ca.InputError, match="no row for state 'worn', action 'run'"):
        load(MIXED.replace("worn,run", "worn,"))
    with pytest.raises(ca.InputError, match="row 3: the 'dose' cell is missing"):
        load(MIXED.replace("repair,,1", "repair,,") + ",,sold,,8\n")


@pytest.mark.filterwarnings("ignore::cirl_agents.FitWarning")
@pytest.mark.parametrize("alike", [0, 1e5])
def test_what_is_entered_has_the_error_bars_of_features_per_transition(alike):
    rng = np.random.default_rng(0)
    own, entered = rng.normal(size=(6, 2, 2)), rng.normal(size=(6, 2))
    whole = own[:, :, None] + entered
    true = CMDP(rng.dirichlet(np.ones(6), (6, 2)), np.full(6, 1 / 6), 0.8, reward=whole @ [1, -2])
    demos = ca.collect(
        gym.make("cirl/Tabular-v0", cmdp=true), ca.solve(true, ca.Entropy()), 20, seed=0
    )
    cmdp, mixing = ca.estimate_model(demos, 0.8).cmdp, np.array([[1, alike], [0, 1]])

    def intervals(features):
        fit = ca.fit_reward(cmdp, demos, ca.LinearRewards(features), estimator="likelihood")
        return ca.uncertainty(fit, cmdp, demos).intervals

    apart = ca.Features(own @ mixing, ("a", "b"), entered=entered @ mixing)
    assert intervals(apart) == pytest.approx(intervals(whole @ mixing), rel=1e-4)
    assert intervals(apart) != pytest.approx(intervals(cmdp.tabulate(whole @ mixing)), rel=1e-2)
