"""The native vector environment, against Gymnasium's SyncVectorEnv and the model."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import vector as wrappers

from cirl_envs import CMDP
from cirl_envs.vector import TabularVectorEnv

PAPER, TABULAR = "cirl/PaperGrid-v0", "cirl/Tabular-v0"


def pair(mode, masked=True):
    """Both kinds of vector environment, on a model with no chance in it."""
    rng = np.random.default_rng(0)
    allowed = np.ones((5, 3), bool)
    allowed[[1, 3, 4], [0, 0, 2]] = not masked
    targets = (np.arange(5)[:, None] + np.arange(3)) % 5
    cmdp = CMDP(
        np.eye(5)[targets] * allowed[..., None],
        np.eye(5)[0],
        0.9,
        reward=rng.random(5),
        costs=rng.random((5, 2)),
        budgets=[1, 1],
        terminal=np.arange(5) == 4,
        allowed=allowed,
    )
    options = {"cmdp": cmdp, "max_episode_steps": 4}
    return (
        gym.make_vec(TABULAR, 6, autoreset_mode=mode, **options),
        gym.make_vec(TABULAR, 6, "sync", {"autoreset_mode": mode}, **options),
    )


def run_alike(ours, theirs, mode, ignored=()):
    rng, endings = np.random.default_rng(0), set()
    found, expected = ours.reset(seed=0), theirs.reset(seed=0)
    assert data_equivalence(found, expected, exact=True)
    for _ in range(60):
        masks = found[-1].get("action_mask", np.ones((6, 3)))
        actions = (masks * rng.random((6, 3))).argmax(axis=1)
        found, expected = ours.step(actions), theirs.step(actions)
        for info in (found[-1], expected[-1]):
            for key in ignored:
                info.get("episode", {}).pop(key, None)
        assert data_equivalence(found, expected, exact=True)
        endings |= set(zip(*found[2:4], strict=True))
        if mode is AutoresetMode.DISABLED and (ended := found[2] | found[3]).any():
            restarts = [envs.reset(options={"reset_mask": ended}) for envs in (ours, theirs)]
            assert data_equivalence(*restarts, exact=True)
            if "action_mask" in found[-1]:
                found[-1]["action_mask"][ended] = restarts[0][1]["action_mask"][ended]
    assert len(endings) == 4


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_every_result_is_that_of_the_sync_environment(mode, masked):
    ours, theirs = pair(mode, masked)
    assert isinstance(ours, TabularVectorEnv)
    for name in ("metadata", "observation_space", "action_space", "single_action_space"):
        assert getattr(ours, name) == getattr(theirs, name)
    run_alike(ours, theirs, mode)


@pytest.mark.parametrize(
    ("wrap", "mode"),
    [
        (wrappers.RecordEpisodeStatistics, AutoresetMode.NEXT_STEP),
        (wrappers.RecordEpisodeStatistics, AutoresetMode.SAME_STEP),
        (wrappers.NormalizeReward, AutoresetMode.NEXT_STEP),
        (wrappers.FlattenObservation, AutoresetMode.NEXT_STEP),
    ],
)
def test_vector_wrappers_see_no_difference(wrap, mode):
    run_alike(*map(wrap, pair(mode)), mode, ignored=["t"])


def test_infos_unbatch():
    ours, theirs = map(wrappers.DictInfoToList, pair(AutoresetMode.SAME_STEP, masked=False))
    ours.reset(), theirs.reset()
    for _ in range(5):
        assert data_equivalence(ours.step(np.arange(6) % 3), theirs.step(np.arange(6) % 3))


@pytest.mark.parametrize("n_states", [5, 40])
def test_starts_and_successors_have_the_right_frequencies(random_model, n_states):
    cmdp = random_model(n_states=n_states)
    envs = gym.make_vec(TABULAR, 50_000, cmdp=cmdp)
    starts, reached = envs.reset(seed=0)[0], envs.step(np.ones(50_000, int))[0]
    expected = 50_000 * cmdp.initial[:, None] * cmdp.transitions[1::3].toarray()
    counts = np.bincount(starts * n_states + reached, minlength=n_states**2)
    assert (abs(counts - expected.ravel()) <= 5 * np.sqrt(expected.ravel()) + 2).all()


@pytest.mark.parametrize("seed", [3, list(range(50))])
def test_a_seed_repeats_and_results_are_the_callers_own(seed):
    envs, runs = gym.make_vec("cirl/RandomGrid-v0", 50, size=4), []
    for spoil in (False, True):
        states, _ = envs.reset(seed=seed)
        for _ in range(5):
            states *= not spoil
            states = envs.step(np.ones(50, int))[0]
        runs.append(states)
    assert np.array_equal(*runs)
    assert len(set(runs[0])) > 1


@pytest.mark.parametrize("kind", [None, "sync"])
@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({}, 132),
        ({"discount": 0.5}, 20),
        ({"max_episode_steps": 200}, 200),
        ({"max_episode_steps": -1}, 132),
    ],
)
def test_the_time_limit(kind, options, limit):
    first = gym.make_vec(PAPER, 2, kind, **options)
    from_single = gym.make_vec(gym.make(PAPER, **options).spec, 2, kind)
    for envs in (first, gym.make_vec(first.spec), from_single):
        assert isinstance(envs, TabularVectorEnv) == (kind is None)
        envs.reset(seed=0)
        assert [envs.step([0, 1])[3].any() for _ in range(limit)] == [False] * (limit - 1) + [True]


def test_each_copy_is_rendered():
    envs = gym.make_vec(PAPER, 3, render_mode="ansi")
    for state, frame in zip(envs.reset(seed=0)[0], envs.render(), strict=True):
        assert f"state {state} of 36" in frame


def test_refusals():
    envs, _ = pair(AutoresetMode.DISABLED)
    with pytest.raises(gym.error.ResetNeeded):
        envs.step([0] * 6)
    envs.reset()
    envs.step([1] * 6)
    for last, message in ((0, "5: action 0 is not allowed in state 1"), (-1, "-1"), (3, "0 to 2")):
        with pytest.raises(ValueError, match=message):
            envs.step([1] * 5 + [last])
    for actions in ([1], [1.0] * 6):
        with pytest.raises(ValueError, match="give 6 integers"):
            envs.step(actions)
    assert (envs.step([1] * 6)[0] == 2).all()
    envs.step([2] * 6)
    with pytest.raises(gym.error.ResetNeeded, match="reset_mask"):
        envs.step([1] * 6)
    for name, value in {"num_envs": 0, "max_episode_steps": 0, "autoreset_mode": "x"}.items():
        with pytest.raises(ValueError, match=f"{name} is"):
            gym.make_vec(PAPER, **{name: value})
