"""Discount 1 and horizons, in every source of a model and in the environments."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from oracles import dense_transitions

import cirl_envs
from cirl_envs import load_cmdp, wrappers
from cirl_envs.time_limit import steps_until

MAP = (Path(__file__).parent.parent / "fixtures/v2/map.toml").read_text("utf-8")
TABLE = {"state": [0, 1, 2], "action": [0, 0, 0], "next_state": [1, 2, 0]}


def optimum(cmdp, steps):
    values, moves = np.zeros(cmdp.n_states), dense_transitions(cmdp)
    for _ in range(steps):
        values = (cmdp.reward + moves @ values).max(axis=1)
    return cmdp.initial @ values


@pytest.fixture
def write(tmp_path):
    def write(text):
        (tmp_path / "map.toml").write_text(text)
        return tmp_path / "map.toml"

    return write


@pytest.mark.parametrize("kind", ["table", "toml", "npz"])
def test_discount_one_comes_with_a_horizon_or_terminal_states(kind, write, tmp_path):
    source = TABLE if kind == "table" else write(MAP.replace("1\nhorizon = 4", "0.9"))
    if kind == "npz":
        cirl_envs.save_cmdp(load_cmdp(source), source := tmp_path / "model.npz")
    timed = load_cmdp(source, 1.0, horizon=7)
    ended = load_cmdp(source, 1.0, terminal=np.array([False, False, True]))
    assert (timed.discount, timed.horizon, ended.discount, ended.horizon) == (1, 7, 1, None)
    with pytest.raises(ValueError, match="no state is terminal"):
        load_cmdp(source, 1.0)


def test_a_map_s_horizon_is_kept_replaced_or_supplied(write):
    assert load_cmdp(write(MAP), 0.5).horizon == 4
    assert load_cmdp(write(MAP), horizon=9).horizon == 9
    endless = write(MAP.replace("horizon = 4", ""))
    assert gym.make("cirl/Gridworld-v0", map=endless, horizon=3).spec.max_episode_steps == 3
    assert load_cmdp(endless, 0.5).discount == 0.5
    with pytest.raises(ValueError, match=r"map\.toml: discount is 1"):
        load_cmdp(endless)


@pytest.mark.parametrize("value", ["0", "2.5", "true", '"4"'])
def test_a_map_s_horizon_is_a_whole_number(value, write):
    with pytest.raises(ValueError, match=r"horizon is .*whole number of steps"):
        load_cmdp(write(MAP.replace("= 4", f"= {value}")))


@pytest.mark.parametrize(
    ("name", "horizon", "expected"),
    [
        ("CliffWalking-v1", None, -13),
        ("CliffWalking-v1", 5, -5),
        ("Taxi-v4", None, 7.93),
        ("FrozenLake-v1", None, 14 / 17),
        ("FrozenLake-v1", 100, 0.7442),
    ],
)
def test_toy_text_optima(name, horizon, expected):
    cmdp = cirl_envs.from_gymnasium(gym.make(name), 1.0, horizon=horizon)
    steps = cmdp.horizon or (30 if name == "Taxi-v4" else 1000)
    assert optimum(cmdp, steps) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("limit", [None, 2, 50])
def test_environments_truncate_at_the_horizon(limit):
    options = {"discount": 1.0, "horizon": 3, "max_episode_steps": limit}
    expected = [False] * (min(limit or 3, 3) - 1) + [True]
    env = wrappers.LearnedReward(gym.make("cirl/PaperGrid-v0", **options), np.ones(36))
    env, envs = wrappers.RecordEpisodeCosts(env), gym.make_vec("cirl/PaperGrid-v0", 2, **options)
    for seed in range(2):
        env.reset(seed=seed), envs.reset(seed=seed)
        steps = [env.step(0) for _ in expected]
        assert [step[1:4] for step in steps] == [(1.0, False, flag) for flag in expected]
        assert "episode_costs" in steps[-1][4]
        assert [envs.step(np.zeros(2, int))[3].all() for _ in expected] == expected


def test_default_time_limits():
    assert gym.make("cirl/PaperGrid-v0", horizon=500).spec.max_episode_steps == 500
    assert gym.make("cirl/CliffGrid-v0", discount=1.0).spec.max_episode_steps == 100_000
    assert gym.make_vec("cirl/CliffGrid-v0", discount=1.0).max_episode_steps == 100_000
    with pytest.raises(ValueError, match="discount is 1"):
        steps_until(1.0, 0.01)
