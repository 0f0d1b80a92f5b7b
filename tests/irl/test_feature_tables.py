import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import cirl_agents as ca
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
