"""Logs of observations in files, tables and Minari data sets."""

import warnings
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple

import cirl_agents as ca
from cirl_envs.wrappers import AddCosts

V2 = Path(__file__).parent.parent / "fixtures" / "v2"


class Parts(gym.Env):
    observation_space = Dict([("z", Discrete(3, start=4)), ("a", Box(0, 255, (32, 32), np.uint8))])
    action_space = Tuple([MultiBinary(2), Box(-1, 1, ())])

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 1.0, False, False, {}


RUNS = {
    "Pendulum-v1": lambda x: x[:, :1],
    "CartPole-v1": lambda x: x[:, 0] > 0,
    "Blackjack-v1": lambda x: x[:, 0] < 17,
    "parts": lambda x: np.column_stack([x[:, 1:3] % 2, x[:, 3] / 256]),
}


@pytest.fixture(autouse=True)
def _minari_root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


def made(name):
    return gym.wrappers.TimeLimit(Parts() if name == "parts" else gym.make(name), 3)


def logged(name):
    return ca.collect(AddCosts(made(name), lambda x, u: x[:, :2]), RUNS[name], 3, seed=0)


def assert_same(found, demos, exactly=True):
    for field in ("states", "actions", "next_states", "offsets", "terminated", "rewards", "costs"):
        ours, theirs = getattr(found, field), getattr(demos, field)
        if theirs is None:
            assert ours is None
        elif exactly:
            np.testing.assert_array_equal(ours, theirs, strict=True)
        else:
            np.testing.assert_allclose(ours.astype(theirs.dtype), theirs, 1e-12, strict=True)


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.parametrize("path", ["log.npz", "log.csv", "log-v0"])
def test_a_log_comes_back(name, path, tmp_path):
    if (name, path) != ("parts", "log.csv"):
        demos, path = logged(name), tmp_path / path if "." in path else path
    else:  # A thousand columns are slow, and show no more than three.
        whole, path = logged(name), tmp_path / path
        demos = ca.Demonstrations(whole.states[:, :3] / 7, whole.actions, whole.offsets)
    ca.save_demonstrations(demos, path)
    assert_same(ca.load_demonstrations(path), demos, exactly=not str(path).endswith(".csv"))


@pytest.mark.parametrize("name", ["Blackjack-v1", "parts"])
def test_minari_gets_the_environment_s_spaces(name):
    demos, env = logged(name), made(name)
    for part in ("one-v0", "two-v0"):
        ca.save_demonstrations(demos, part, env=env)
    dataset = minari.load_dataset("one-v0")
    assert (dataset.observation_space, dataset.action_space) == (
        env.observation_space,
        env.action_space,
    )
    assert np.array_equal(
        dataset[0].observations["z" if name == "parts" else 0][:-1], demos[0].states[:, 0]
    )
    both = minari.combine_datasets([dataset, minari.load_dataset("two-v0")], "both-v0")
    assert_same(ca.load_demonstrations(both), demos[[0, 1, 2] * 2])
    with pytest.raises(ca.InputError, match="which is not that of Box"):
        ca.save_demonstrations(demos, "other-v0", env=made("CartPole-v1"))


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # Minari leaves a temporary folder.
@pytest.mark.parametrize("name", RUNS)
def test_minari_s_own_recording_is_what_collect_saw(name):
    pytest.importorskip("jax")
    env = minari.DataCollector(made(name), jpeg_encoding=False)
    demos = ca.collect(env, RUNS[name], 2, seed=0)
    with warnings.catch_warnings(action="ignore"):
        env.create_dataset("own-v0")
    env.close()
    assert_same(ca.load_demonstrations("own-v0"), demos)


def test_missing_final_observations_are_not_made_up():
    demos = ca.Demonstrations([[0.5], [1.5]], [0, 1], [0, 2])
    with pytest.warns(ca.DataWarning, match="no logged final state"):
        ca.save_demonstrations(demos, "short-v0")
    assert_same(ca.load_demonstrations("short-v0"), demos)


@pytest.mark.parametrize("name", ["Pendulum-v1", "CartPole-v1"])
@pytest.mark.parametrize("chained", [True, False])
def test_arrays_of_offline_rl(name, chained, tmp_path):
    demos = logged(name)
    arrays = {"observations": demos.states, "actions": demos.actions, "rewards": demos.rewards}
    arrays |= {"terminals": np.zeros(9, bool), "timeouts": demos.times == 2, "costs": demos.costs}
    np.savez(
        tmp_path / "d4rl.npz",
        **arrays,
        **{"next_observations": demos.next_states} if chained else {},
    )
    found = ca.load_demonstrations(tmp_path / "d4rl.npz")
    assert (found.next_states is not None) == chained
    assert_same(
        found if chained else ca.Demonstrations(**vars(found) | {"next_states": demos.next_states}),
        demos,
    )


def test_headers_in_any_order_and_a_final_row():
    table = {"ep": [7, 7, 7], "obs[2]": [3, 4, 5], "Obs 1": [0, 1, 2], "act_0": [1, 0, None]}
    demos = ca.load_demonstrations(table)
    assert (demos.states.tolist(), demos.actions.tolist()) == ([[0, 3], [1, 4]], [[1], [0]])
    assert demos.next_states.tolist() == [[1, 4], [2, 5]]
    table = {"episode": [0, 0], "x": [0.5, 1], "v": [2, 3], "u": [-1, 1], "move": ["up", "down"]}
    demos = ca.load_demonstrations(table, columns={"state": ["v", "x"], "action": "u"})
    assert (demos.states.tolist(), demos.actions.tolist()) == ([[2, 0.5], [3, 1]], [[-1], [1]])
    demos = ca.load_demonstrations(table, columns={"state": ["x"], "action": "move"})
    assert (demos.states.tolist(), demos.action_names) == ([[0.5], [1]], ("down", "up"))
    demos = ca.load_demonstrations(table, columns={"state": "v", "action": ["u", "x"]})
    assert (demos.states.tolist(), demos.actions.tolist()) == ([2, 3], [[-1, 0.5], [1, 1]])


def test_whole_numbers_that_were_labels_still_are_and_fit_the_same_model():
    demos = logged("Blackjack-v1")
    table = {"episode": np.repeat(range(3), demos.lengths), "action": demos.actions}
    labelled = ca.load_demonstrations(table | {"state": demos.states, "state_0": demos.actions})
    cmdp = ca.estimate_model(demos, 0.9).cmdp
    assert labelled._tabular
    assert np.array_equal(ca.clone_policy(cmdp, labelled), ca.clone_policy(cmdp, demos))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"state_0": [1, 2], "state_2": [1, 2], "action": [0, 0]}, "not one name counted from 0"),
        ({"state_0": [1, 2], "obs_0": [1, 2], "action": [0, 0]}, "not one name counted from 0"),
        ({"state_0": [1, 2], "state_1": [1, None], "action": [0, 0]}, "row 1: the 'state_1' cell"),
        ({"state_0": [1, 2], "action_0": [0, "3 kg"]}, "row 1: 'action_0' is '3 kg'"),
        ({"state_0": [0.5, "x"], "action": [0, 0]}, "row 1: 'state_0' is 'x'"),
        ({"state_0": [1, np.inf], "action": [0, 0]}, "row 1: 'state_0' is infinite"),
        ({"state": [1, 2.5], "action": [0, 0]}, "must be a whole number"),
        ({"state": [[0, 1, 2]] * 2, "action": [[0, 1, 1]] * 2}, "use Demonstrations.from_episodes"),
    ],
)
def test_what_is_unclear_is_refused(table, message):
    with pytest.raises(ca.InputError, match=message):
        ca.load_demonstrations({"episode": [0, 1], **table})


@pytest.mark.parametrize("name", ["observations.npz", "observations.csv"])
def test_stored_files_open(name):
    demos = ca.load_demonstrations(V2 / name)
    assert demos.states.tolist() == [[0.5, -1], [0.25, 2], [0.5, -1]]
    assert demos.next_states.tolist() == [[0.25, 2], [0, 3.125], [0.25, 2]]
    assert (demos.actions.tolist(), demos.terminated.tolist()) == (
        [[-0.5], [1], [0]],
        [True, False],
    )
