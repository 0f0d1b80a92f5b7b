import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from cirl_envs import wrappers


def episode(env, seed):
    """What each step of a random episode returns."""
    env.reset(seed=seed)
    env.action_space.seed(seed)
    while True:
        yield (step := env.step(env.action_space.sample()))
        if step[-3] or step[-2]:
            return


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_a_swapped_reward_is_paid_as_a_model_with_it_pays(random_model, axes):
    model = random_model(axes, terminal=True)
    other = model.replace(reward=np.ones(5))
    plain, own = (gym.make("cirl/Tabular-v0", cmdp=cmdp) for cmdp in (model, other))
    swapped = wrappers.LearnedReward(gym.make("cirl/Tabular-v0", cmdp=other), model.given_reward)
    for seed in range(10):
        for found, wanted, true in zip(
            *(episode(env, seed) for env in (swapped, plain, own)), strict=True
        ):
            assert found[1] == pytest.approx(wanted[1])
            assert found[4]["true_reward"] == true[1]
            assert found[4]["costs"] == pytest.approx(wanted[4]["costs"])


def test_episode_costs_are_the_sums_of_the_steps(random_model):
    env = wrappers.RecordEpisodeCosts(gym.make("cirl/Tabular-v0", cmdp=random_model(terminal=True)))
    for seed in range(5):
        infos = [step[4] for step in episode(env, seed)]
        costs = np.array([info["costs"] for info in infos])
        assert not any("episode_costs" in info for info in infos[:-1])
        assert infos[-1]["episode_costs"] == pytest.approx(costs.sum(axis=0))
        assert infos[-1]["discounted_costs"] == pytest.approx(0.6 ** np.arange(len(costs)) @ costs)


def test_coordinates_are_row_then_column():
    env = wrappers.CoordinateObservation(gym.make("cirl/CliffGrid-v0"))
    assert env.reset(seed=0)[0].tolist() == [1, 0]
    assert env.observation(8) == pytest.approx([1 / 3, 2 / 5])


def test_six_values_have_the_summed_cost_third(random_model):
    plain, inner = (gym.make("cirl/Tabular-v0", cmdp=random_model()) for _ in range(2))
    six = wrappers.SafetyGymnasiumStep(inner)
    for found, wanted in zip(episode(six, 0), episode(plain, 0), strict=True):
        assert found[:5] == (*wanted[:2], pytest.approx(wanted[4]["cost"]), *wanted[2:4])


@pytest.mark.filterwarnings("ignore:.*is different from the unwrapped version")
def test_stacked_wrappers_pass_the_checker_and_rebuild_from_the_spec():
    env = wrappers.LearnedReward(gym.make("cirl/PaperGrid-v0"), np.arange(36.0))
    env = wrappers.CoordinateObservation(wrappers.RecordEpisodeCosts(env))
    check_env(env, skip_render_check=True)
    again = gym.make(env.spec)
    assert [step[1] for step in episode(again, 1)] == [step[1] for step in episode(env, 1)]


@pytest.mark.parametrize(
    ("name", "wrap", "message"),
    [
        ("FrozenLake-v1", lambda env: wrappers.LearnedReward(env, np.ones(3)), r"shape \(3,\)"),
        ("FrozenLake-v1", lambda env: wrappers.LearnedReward(env, [np.nan] * 16), "NaN"),
        ("CartPole-v1", lambda env: wrappers.LearnedReward(env, [1]), "Discrete"),
        ("FrozenLake-v1", wrappers.CoordinateObservation, "grid"),
        ("FrozenLake-v1", wrappers.RecordEpisodeCosts, "discount"),
        ("FrozenLake-v1", lambda env: wrappers.RecordEpisodeCosts(env, 0.9), 'no "costs"'),
        ("FrozenLake-v1", wrappers.SafetyGymnasiumStep, 'no "costs"'),
    ],
)
def test_mistakes_are_named(name, wrap, message):
    with pytest.raises(ValueError, match=message):
        next(episode(wrap(gym.make(name)), 0))
