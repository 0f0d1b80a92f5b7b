"""Costs, spaces and time limits as other people's environments give them."""

import json
import pickle
import random
import zipfile
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Dict, Discrete, MultiDiscrete
from gymnasium.wrappers import NormalizeReward, TimeLimit
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnvWrapper, VecNormalize

import cirl_agents as ca
import cirl_envs
from cirl_envs.wrappers import RecordEpisodeCosts, SafetyGymnasiumStep, StandardStep

FORMS = {
    "an integer zero": lambda cost: (False, False, {"cost": cost or 0}),
    "a false flag": lambda cost: (False, False, {"cost": cost or False}),
    "a list": lambda cost: (False, False, {"costs": [cost or 0]}),
    "an integer array": lambda cost: (False, False, {"costs": np.array([cost or 0])}),
    "six values": lambda cost: (cost or 0, False, False, {}),
}


class Lever(gym.Env):
    """Pulling pays 1 and costs 0.5, so at discount 0.5 the cost is the chance of pulling."""

    observation_space, action_space = Discrete(1), Discrete(2)

    def __init__(self, form="an integer zero"):
        self.form = FORMS.get(form, form)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, float(action), *self.form(0.5 * int(action))


def first_report(train, env, **options):
    """What a learner estimates for the even policy that it starts with."""

    def stop(report):
        reports.append(report)
        raise KeyboardInterrupt

    reports = []
    with pytest.raises(KeyboardInterrupt):
        train(env, **{"budgets": [1], "discount": 0.5, "callback": stop} | options)
    return reports[0]


def test_a_vector_class_that_restarts_every_copy_at_once_is_refused():
    options = {"budgets": [], "steps": 10_000}
    with pytest.raises(ca.InputError, match="reset_mask"):
        ca.train_ppo(gym.make_vec("CartPole-v1", 16), discount=0.5, **options)
    copies = gym.make_vec("CartPole-v1", 16, "sync")
    noisy = gym.wrappers.vector.TransformObservation(copies, lambda x: x + random.random() / 99)
    assert first_report(ca.train_ppo, noisy, **options).estimated_return == pytest.approx(2, 0.2)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("train", [ca.train_sampled_npg, ca.train_ppo])
def test_every_form_of_cost_is_seen_in_full(train, form, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Lever-v0", Lever, kwargs={"form": form})
    monkeypatch.setitem(gym.registry, "Lever-v0", spec)
    sources = ["Lever-v0", lambda: Lever(form)]
    if form != "six values":
        sources.append(gym.vector.SyncVectorEnv([lambda: Lever(form)] * 64))
    for source in sources:
        report = first_report(train, source)
        assert report.estimated_costs == pytest.approx([report.estimated_return / 2])
        assert report.estimated_return == pytest.approx(1, abs=0.25)
    assert "_add_info" not in vars(sources[-1])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_costs_from_other_processes_are_seen_in_full():
    envs = gym.vector.AsyncVectorEnv([Lever] * 2)
    report = first_report(ca.train_sampled_npg, envs)
    envs.close()
    assert report.estimated_costs == pytest.approx([report.estimated_return / 2])


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_cost_is_collected_and_wrapped(form):
    for env in (Lever(form), StandardStep(Lever(form)), SafetyGymnasiumStep(Lever(form))):
        demos = ca.collect(env, [[0.5, 0.5]], 1, seed=0, max_steps=20)
        assert demos.costs[:, 0].tolist() == (demos.actions / 2).tolist()
    env = RecordEpisodeCosts(TimeLimit(StandardStep(Lever(form)), 2), 0.5)
    env.reset()
    assert [env.step(1) for _ in range(2)][1][4]["discounted_costs"].tolist() == [0.75]


def test_six_values_keep_separate_costs():
    env = SafetyGymnasiumStep(gym.make("cirl/PaperGrid-v0"))
    demos = ca.collect(env, np.full((36, 4), 0.25), 3, seed=0)
    assert (demos.costs == env.unwrapped.cmdp.costs[demos.states, demos.actions]).all()
    six = Lever(lambda _: (1, False, True, {}))
    assert ppo(six).learn(16).estimated_costs == pytest.approx([2])


@pytest.mark.parametrize(
    ("form", "message"),
    [
        (lambda _: (False, {}), "returned 4 values"),
        (lambda _: (False, False, {"cost": {"heat": 1}}), "a number, or a list"),
        (lambda _: (1.0, False, False, {"costs": [1, 2]}), "report their sum"),
        (lambda cost: (False, False, {"costs": [1, 1, 1] if cost else [1]}), "1 costs and 3"),
    ],
)
def test_steps_that_cannot_be_read_are_refused(form, message):
    with pytest.raises(ca.InputError, match=message):
        ca.collect(Lever(form), [[0.5, 0.5]], 1, seed=0, max_steps=20)


def test_a_short_run_meets_its_budget_or_says_so():
    lever = cirl_envs.CMDP(
        np.ones((1, 2, 1)), [1], 0.5, reward=[[0, 1]], costs=[[[0], [0.5]]], budgets=[0.2]
    )
    options = {"budgets": [0.2], "discount": 0.5, "steps": 25_000}
    with pytest.warns(ca.FitWarning, match="multipliers have not settled"):
        learned = ca.train_sampled_npg(lever, **options)
    assert learned.policy[0, 1] == pytest.approx(0.2, abs=0.03)
    assert learned.multipliers[0] > 2.5  # The true price is 2.
    with pytest.warns(ca.BudgetWarning, match="have not settled"):
        ca.train_sampled_npg(gym.make_vec("cirl/Tabular-v0", 256, cmdp=lever), **options)


def wearing(limit, copies=256, ending=0.1, start=0):
    """Two states cost nothing. Then each step costs 1, and may end the episode."""
    moves = np.array([[0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 1 - ending, ending], [0, 0, 0, 1]])[
        :, None
    ]
    costs, terminal = [[0], [0], [1], [0]], [False, False, False, True]
    cmdp = cirl_envs.CMDP(moves, np.eye(4)[start], 0.9, costs=costs, budgets=[9], terminal=terminal)
    return gym.make_vec("cirl/Tabular-v0", copies, cmdp=cmdp, max_episode_steps=limit)


@pytest.mark.parametrize("limit", [3, 10])
def test_sampled_npg_counts_what_lies_past_a_time_limit(limit):
    learned = ca.train_sampled_npg(wearing(limit), budgets=[9], discount=0.9, steps=85_000)
    assert learned.estimated_costs == pytest.approx([0.81 / (1 - 0.81)], rel=0.03)


def test_a_cost_that_a_time_limit_hides_is_flagged():
    with pytest.warns(ca.BudgetWarning, match="81% of the discounted time is a guess"):
        ca.train_sampled_npg(wearing(2, 16), budgets=[9], discount=0.9, steps=5280)


@pytest.mark.parametrize("envs", [{"ending": 0}, {"start": 2}], ids=["rising", "ending"])
def test_ppo_flags_a_doubtful_guess_past_a_time_limit(envs):
    with pytest.warns(ca.BudgetWarning, match="much of its sum is a guess") as caught:
        ca.train_ppo(wearing(6, **envs), budgets=[9], discount=0.9, steps=4096)
    assert len(caught) == 1


class Dial(gym.Env):
    """Shows −1 or 0, and pays for the action that is one more."""

    observation_space, action_space = Discrete(2, start=-1), Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(-1, 1))
        return self.state, {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward = float(action == self.state + 1)
        return self.reset()[0], reward, False, False, {"cost": 0}


def ppo(env, policy="MlpPolicy", **options):
    settings = {"budgets": [1], "gamma": 0.5, "n_steps": 16, "batch_size": 16, "n_epochs": 2}
    return ca.LagrangianPPO(policy, env, seed=0, **settings | options)


@pytest.mark.parametrize("train", [ca.train_sampled_npg, ca.train_ppo])
def test_a_table_acts_in_the_numbers_of_its_spaces(train):
    learned = pickle.loads(pickle.dumps(train(Dial, budgets=[1], discount=0.5, steps=13_000)))
    assert learned.policy.argmax(axis=1).tolist() == [1, 2]
    assert learned.predict([-1, 0], deterministic=True)[0].tolist() == [0, 1]
    with pytest.raises(ca.InputError, match="from -1 to 0"):
        learned.predict(1)


def test_a_network_acts_in_the_numbers_of_its_spaces(tmp_path):
    model = ppo(TimeLimit(Dial(), 4), learning_rate=0.01).learn(320)
    model.save(path := tmp_path / "model.zip")
    loaded = ca.LagrangianPPO.load(path, Dial())
    assert [loaded.predict(state, deterministic=True)[0] for state in (-1, 0)] == [0, 1]
    assert ca.tabular_policy(loaded).argmax(axis=1).tolist() == [1, 2]
    assert ca.collect(Dial(), loaded, 1, seed=0, max_steps=50).rewards.mean() > 0.8

    with zipfile.ZipFile(path) as archive:
        state = json.loads(archive.read("data"))["price_state"]
    del state["follows_start"]
    with pytest.raises(ca.InputError, match="train it again"):
        ca.LagrangianPPO.load(path, price_state=state)
    for use in (ca.tabular_policy, lambda model: ca.collect(Dial(), model, 1)):
        with pytest.raises(ca.InputError, match="counts from 0 whatever"):
            use(PPO("MlpPolicy", Dial()))


def test_starts_inside_other_spaces_are_followed():
    class Panel(Dial):
        observation_space = Dict({"dial": Dial.observation_space})
        action_space = MultiDiscrete([2, 2], start=[-5, 7])

        def reset(self, *, seed=None, options=None):
            return {"dial": super().reset(seed=seed)[0]}, {}

        def step(self, action):
            assert self.action_space.contains(action)
            return self.reset()[0], 0.0, False, True, {"cost": 0}

    model = ppo(Panel(), "MultiInputPolicy").learn(32)
    assert Panel.action_space.contains(model.predict({"dial": -1})[0])


def test_a_prediction_goes_straight_into_frozen_lake():
    env = gym.make("FrozenLake-v1")
    for agent in (ca.solve(cirl_envs.from_gymnasium(env, 0.9), None), ppo(env, budgets=[])):
        for greedy in (True, False):
            assert env.step(agent.predict(env.reset(seed=0)[0], deterministic=greedy)[0])[0] < 16


def levers():
    return make_vec_env(lambda: TimeLimit(Lever(), 4), 4)


def test_normalized_rewards_change_no_figure():
    plain, scaled = (
        ppo(envs, budgets=[0.1]).learn(256)
        for envs in (levers(), VecNormalize(levers(), norm_obs=False))
    )
    assert scaled.estimated_return == pytest.approx(2 * scaled.estimated_costs[0])
    assert scaled.multipliers == pytest.approx(plain.multipliers)
    assert plain.multipliers > 0


def test_rewards_whose_units_are_lost_are_named():
    class Doubled(VecEnvWrapper):
        def reset(self):
            return self.venv.reset()

        def step_wait(self):
            observations, rewards, *rest = self.venv.step_wait()
            return observations, 2 * rewards, *rest

    with pytest.raises(ca.InputError, match="outside VecNormalize"):
        ppo(Doubled(VecNormalize(levers(), norm_obs=False))).learn(64)
    with pytest.warns(ca.ModelWarning, match="NormalizeReward"):
        ppo(NormalizeReward(TimeLimit(Lever(), 4))).learn(16)
    with pytest.warns(ca.ModelWarning, match="NormalizeReward"):
        first_report(ca.train_sampled_npg, lambda: NormalizeReward(Lever()))


def test_a_seed_leaves_the_global_generators_alone():
    def states():
        own = model.action_space.np_random.bit_generator.state, list(model.get_env()._seeds)
        legacy = pickle.dumps(np.random.get_state())  # noqa: NPY002
        return random.getstate(), legacy, torch.get_rng_state().tolist(), own

    model = PPO("MlpPolicy", Lever(), seed=0)
    before = states()
    one, same, other = (ca.collect(Lever(), model, 1, seed=x, max_steps=30) for x in (1, 1, 2))
    first_report(ca.train_ppo, Lever, seed=3)
    assert states() == before
    assert one.actions.tolist() == same.actions.tolist() != other.actions.tolist()
    first, second = (ca.collect(Lever(), model, 1, max_steps=30) for _ in range(2))
    assert first.actions.tolist() != second.actions.tolist()


@pytest.mark.parametrize("train", [ca.train_sampled_npg, ca.train_ppo])
@pytest.mark.filterwarnings("ignore:.*fork")
def test_copies_whose_restarts_would_pass_for_steps_are_refused(train):
    unshared = gym.vector.AsyncVectorEnv([Lever], shared_memory=False)
    same_step = gym.vector.SyncVectorEnv([Lever], autoreset_mode="SameStep")
    for envs, words in (unshared, "shared_memory=True"), (same_step, "next-step autoreset"):
        with closing(envs), pytest.raises(ca.InputError, match=words):
            train(envs, budgets=[0.5], discount=0.5, steps=4000)
