"""Networks, confidence, and rewards from samples alone, against closed forms and exact fits."""

import json
import warnings
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from episodic import ending_model
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector.utils import batch_space
from scipy.optimize import brentq
from scipy.special import softmax

import cirl_agents as ca
from cirl_envs import CMDP
from cirl_envs.wrappers import LearnedReward

LEVELS = np.linspace(-1, 1, 7)
WINDS = np.linspace(-1, 1, 401)[:, None]
BUDGET = 0.3
FIXTURE = Path(__file__).parents[1] / "fixtures" / "v2" / "sampled_fit.npz"


class Sail(gym.vector.VectorEnv):
    """Each step has a new wind x. The action a earns 4ax and costs a², in any units."""

    metadata = {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(self, count=256, shown=1.0, paid=1.0):
        self.num_envs, self.shown, self.paid = count, shown, paid
        self.single_observation_space = Box(2 * shown, 4 * shown, (1,), np.float64)
        self.single_action_space = Box(-1, 1, (1,))
        self.observation_space = batch_space(self.single_observation_space, count)
        self.action_space = batch_space(self.single_action_space, count)
        self.winds = np.zeros(count)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        chosen = (options or {}).get("reset_mask", True)
        self.winds = np.where(chosen, self.np_random.uniform(-1, 1, self.num_envs), self.winds)
        return (self.winds[:, None] + 3) * self.shown, {}

    def step(self, actions):
        rewards, never = 4 * self.paid * self.winds * actions[:, 0], np.zeros(self.num_envs, bool)
        return self.reset()[0], rewards, never, never, {"costs": actions.astype(float) ** 2}


def sail_chances(winds, price):
    return softmax(4 * winds * LEVELS - price * LEVELS**2, axis=1)


def sail_features(seen, actions):
    return np.column_stack([(seen[:, 0] - 3) * actions[:, 0], actions[:, 0]])


# At discount 0.5 a sum is twice a step's mean.
PRICE = brentq(lambda x: 2 * (sail_chances(WINDS, x) @ LEVELS**2).mean() - BUDGET, 0, 100)
SAIL = {"budgets": [BUDGET], "discount": 0.5}


@pytest.fixture(scope="module")
def sailed():
    rng = np.random.default_rng(1)

    def expert(seen):
        ends = sail_chances(seen - 3, PRICE).cumsum(axis=1)
        return LEVELS[(ends < rng.random((len(seen), 1))).sum(axis=1), None]

    return ca.collect(Sail(), expert, 2000, seed=0, max_steps=10)


@pytest.fixture(scope="module")
def sail_fit(sailed):
    reports, options = [], {"names": ["along", "right"], "steps": 150_000}
    fit = ca.train_irl(Sail(), sailed, sail_features, **SAIL, **options, callback=reports.append)
    return fit, reports


@pytest.mark.parametrize(("shown", "paid"), [(1.0, 1.0), (1e-6, 1e5)])
def test_a_network_has_the_closed_form_in_any_units(shown, paid):
    envs, entropy = Sail(shown=shown, paid=paid), ca.Entropy(paid)
    agent = ca.train_ppo(envs, **SAIL, regularizer=entropy, steps=60_000)
    assert agent.multipliers / paid == pytest.approx([PRICE], rel=0.15)
    played = ca.collect(envs, agent, 256, seed=1, max_steps=100)
    best = (sail_chances(WINDS, PRICE) * 4 * WINDS * LEVELS).sum(axis=1).mean()
    assert played.rewards.mean() / paid == pytest.approx(best, rel=0.1)
    assert 2 * played.costs.mean() == pytest.approx(BUDGET, rel=0.07)
    assert agent.estimated_costs == pytest.approx([2 * played.costs.mean()], rel=0.07)


def test_the_weights_and_the_price_of_a_continuous_expert_are_found(sail_fit, sailed):
    fit, reports = sail_fit
    assert fit.weights == pytest.approx([4, 0], abs=0.5)
    assert fit.multipliers == pytest.approx([PRICE], rel=0.15)
    assert (fit.converged, fit.doubts) == (True, ())
    each = np.add.reduceat(
        0.5 ** sailed.times[:, None] * sail_features(sailed.states, sailed.actions),
        sailed.offsets[:-1],
    )
    assert fit.expert_sums == pytest.approx(each.mean(axis=0), abs=1e-3)
    assert fit.gap_errors == pytest.approx(each.std(axis=0) / np.sqrt(2000), rel=0.15)
    assert reports[-1].gap == pytest.approx(fit.gap)
    assert abs(reports[0].gap[0]) > 10 * fit.gap_errors[0]
    assert "along" in str(fit)
    paid = ca.collect(LearnedReward(Sail(8), fit.reward), fit, 8, seed=0, max_steps=5)
    assert paid.rewards == pytest.approx(sail_features(paid.states, paid.actions) @ fit.weights)


def test_a_fit_comes_back_from_its_file(sail_fit, sailed, tmp_path):
    fit, seen = sail_fit[0], sailed.states[:200]
    ca.save_learned(fit, path := tmp_path / "fit.npz")
    again = ca.load_learned(path, sail_features)
    assert str(again) == str(fit)
    assert (again.reward(seen, seen / 4) == fit.reward(seen, seen / 4)).all()
    fit.set_random_seed(0)
    assert (again.predict(seen)[0] == fit.predict(seen)[0]).all()
    with pytest.raises(ca.InputError, match="only the weights"):
        ca.load_learned(path).reward(seen, seen)
    arrays = dict(np.load(path))
    for name in arrays.keys() - {"header"}:
        np.savez(path, **arrays | {name: np.ones((3, 3))})
        with pytest.raises(ca.InputError, match=r"fit\.npz"):
            ca.load_learned(path)
    header = json.loads(arrays["header"].tobytes())
    header["metadata"]["spaces"][0]["kind"] = "Space"
    np.savez(path, **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    with pytest.raises(ca.InputError, match="damaged"):
        ca.load_learned(path)


def test_the_stored_fixture_opens():
    fit = ca.load_learned(FIXTURE, sail_features)
    assert fit.weights == pytest.approx([4, 0], abs=0.5)
    assert np.sign(fit.predict([[2.1], [3.9]], deterministic=True)[0]).tolist() == [[-1], [1]]


def test_a_module_learns_a_reward_that_is_not_linear_in_its_inputs(sailed, tmp_path):
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.Sequential(
                torch.nn.Linear(2, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1)
            )

        def forward(self, seen, actions):
            return self.layers(torch.cat([seen - 3, actions], 1))

    torch.manual_seed(0)
    module = Net()
    before = [x.clone() for x in module.parameters()]
    with pytest.warns(ca.FitWarning) as caught:
        fit = ca.train_irl(Sail(), sailed, module, **SAIL, steps=60_000)
    assert any("take part of its price" in str(x.message) for x in caught)
    assert all(map(torch.equal, before, module.parameters()))
    # Only this contrast is free of the price and of terms in the wind alone.
    seen, ahead = np.array([[2.5], [3.5]]), np.full((2, 1), 1 / 3)
    contrast = np.diff(fit.reward(seen, ahead) - fit.reward(seen, -ahead))
    assert contrast == pytest.approx([8 / 3], rel=0.3)
    ca.save_learned(fit, tmp_path / "fit.npz")
    again = ca.load_learned(tmp_path / "fit.npz", Net())
    assert again.reward(seen, ahead) == pytest.approx(fit.reward(seen, ahead))


def small_world():
    rng = np.random.default_rng(3)
    table, costs = rng.normal(size=(4, 3, 2)), rng.random((4, 3, 1))
    costs += 0.5 * table[..., :1].clip(0)
    moves = rng.dirichlet(np.ones(4), (4, 3))
    free = CMDP(moves, [0.25] * 4, 0.7, reward=table @ [1, -1], costs=costs, budgets=[np.inf])
    return free.replace(budgets=0.8 * ca.solve(free, ca.Entropy()).expected_costs), table


@pytest.mark.parametrize(("learner", "steps"), [("ppo", 100_000), ("sampled-npg", 1_500_000)])
def test_a_table_reaches_the_exact_fit_with_no_reward_shown(learner, steps):
    cmdp, table = small_world()
    expert = ca.solve(cmdp, ca.Entropy())
    demos = ca.collect(gym.make("cirl/Tabular-v0", cmdp=cmdp), expert, 3000, seed=0)
    with warnings.catch_warnings(action="ignore", category=ca.CirlWarning):
        exact, blind = (
            ca.fit_reward(model, demos, ca.LinearRewards(table))
            for model in (cmdp, cmdp.replace(costs=None))
        )
    units, options = np.array([1e-4, 1e3]), {"learner": learner, "steps": steps, "discount": 0.7}
    fit = ca.train_irl(
        cmdp.replace(reward=None),
        demos,
        lambda states, actions: (table[states, actions] + 5) * units,
        budgets=cmdp.budgets,
        **options,
    )
    assert np.abs(fit.weights * units - exact.weights).max() < 0.08
    assert np.abs(blind.weights - exact.weights).max() > 0.3
    assert fit.multipliers == pytest.approx(exact.multipliers, rel=0.15)
    assert ca.grade(cmdp, fit, ca.Entropy()).occupancy_error < 0.06


def test_weights_that_end_the_episodes_are_found_at_discount_one():
    cmdp = ending_model(2)
    env, table = gym.make("cirl/Tabular-v0", cmdp=cmdp), cmdp.reward[..., None]
    demos = ca.collect(env, ca.solve(cmdp, ca.Entropy()), 3000, seed=0)
    with warnings.catch_warnings(action="ignore", category=ca.CirlWarning):
        exact = ca.fit_reward(cmdp, demos, ca.LinearRewards(table))
        envs = gym.make_vec("cirl/Tabular-v0", 128, cmdp=cmdp)
        options = {"budgets": cmdp.budgets, "discount": 1.0, "steps": 300_000}
        fit = ca.train_irl(envs, demos, lambda x, y: table[x, y], **options)
    assert fit.weights == pytest.approx(exact.weights, abs=0.15)


def doubts_of(*arguments, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = ca.train_irl(*arguments, **SAIL | {"steps": 30_000} | options)
    assert [str(x.message) for x in caught] == [*fit.doubts]
    return " ".join(fit.doubts), fit


def test_what_the_data_cannot_tell_is_flagged(sailed):
    def with_cost(seen, actions):
        return np.column_stack([sail_features(seen, actions), actions**2, np.ones(len(seen))])

    words, _ = doubts_of(Sail(), sailed, with_cost, names=["along", "right", "effort", "one"])
    assert "'effort'" in words.partition("not identified")[0].rpartition("The weights of")[2]
    words, fit = doubts_of(Sail(), sailed, sail_features, budgets=[0.05])
    assert "over the budget of 0.05" in words
    assert "differ from the expert's" in words
    assert not fit.converged


def test_an_expert_whose_actions_lie_between_the_options_is_flagged(sailed):
    finer = replace(sailed, actions=0.9 * sailed.actions)
    words, _ = doubts_of(Sail(), finer, sail_features, steps=4096)
    assert f"{(sailed.actions != 0).mean():.0%} of the logged actions lie between the 7" in words
    assert "lie between" not in doubts_of(Sail(), sailed, sail_features, steps=4096)[0]


def test_ctrl_c_keeps_a_fit_that_says_so(sailed):
    def stop(report):
        if report.step > 5000:
            raise KeyboardInterrupt

    with pytest.raises(ca.Interrupted) as caught:
        ca.train_irl(Sail(), sailed, sail_features, **SAIL, steps=100_000, callback=stop)
    assert not caught.value.result.converged
    assert caught.value.result.weights[0] > 0


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda _: {"features": np.ones((3, 2))}, "give a function"),
        (lambda _: {"features": lambda seen, _: seen[:, 0]}, "a column for each feature"),
        (lambda _: {"features": lambda seen, _: seen * np.nan}, "Make it finite"),
        (lambda _: {"features": torch.nn.Linear(5, 1)}, "takes 5 numbers"),
        (lambda _: {"features": torch.nn.Linear(2, 2)}, "one reward for each"),
        (lambda _: {"discount": 0.99}, "of the discounted time"),
        (lambda _: {"horizon": 3}, "the horizon is 3"),
        (lambda _: {"regularizer": None}, "takes Entropy"),
        (lambda _: {"learner": "sampled-npg"}, "not Discrete"),
        (lambda log: {"demos": log[:1]}, "no sampling error"),
        (lambda log: {"demos": replace(log, actions=2 * log.actions)}, "episode .* is outside"),
        (lambda log: {"demos": replace(log, steps=2 * log.times)}, "show gaps"),
        (lambda log: {"demos": replace(log, actions=log.actions[:, [0, 0]])}, "have shape"),
    ],
)
def test_mistakes_are_named_before_any_training(sailed, change, words):
    given = {"env": Sail(), "demos": sailed, "features": sail_features, **SAIL} | change(sailed)
    with pytest.raises(ca.InputError, match=words):
        ca.train_irl(**given)


class Panel(gym.Env):
    """Pays for copying its label to the first control, and at the last step for the switch."""

    observation_space = Dict(
        {"label": Discrete(3, start=5), "rest": Tuple([Box(0, 1, (2, 2)), MultiBinary(2)])}
    )
    action_space = Tuple([Discrete(3, start=5), MultiDiscrete([2], start=[-1]), Box(0, 2, ())])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.drawn(), {}

    def drawn(self):
        self.label = 5 + int(self.np_random.integers(3))
        return {"label": self.label, "rest": (np.zeros((2, 2), np.float32), np.ones(2, np.int8))}

    def step(self, action):
        self.time += 1
        reward = (action[0] == self.label) + 1.0 * (action[1][0] == (self.time == 2) - 1)
        return self.drawn(), reward, False, False, {}


def test_nested_spaces_and_a_horizon_are_learned_and_stored(tmp_path):
    envs = gym.vector.SyncVectorEnv([Panel] * 32)
    learned = ca.train_ppo(envs, budgets=[], discount=1.0, horizon=2, steps=4096)
    ca.save_learned(learned, tmp_path / "agent.npz")
    agent, env = ca.load_learned(tmp_path / "agent.npz"), Panel()
    for seed in range(4):
        seen, state = env.reset(seed=seed)[0], None
        for _ in range(2):
            action, state = agent.predict(seen, state, deterministic=True)
            assert env.action_space.contains(action)
            seen, reward, *_ = env.step(action)
            assert reward == 2
    with pytest.raises(ca.InputError, match="outside"):
        agent.predict(seen | {"label": 4})


def test_actions_with_no_bounds_are_refused():
    envs = Sail()
    envs.single_action_space = Box(-np.inf, np.inf, (1,))
    with pytest.raises(ca.InputError, match="no bounds"):
        ca.train_ppo(envs, **SAIL)


def test_a_table_comes_back_with_its_wrappers(tmp_path):
    cmdp, _ = small_world()

    def turned():
        env = gym.make("cirl/Tabular-v0", cmdp=cmdp)
        return gym.wrappers.TransformAction(env, lambda x: (x + 1) % 3, env.action_space)

    envs = gym.vector.SyncVectorEnv([turned] * 16)
    learned = ca.train_sampled_npg(envs, budgets=[np.inf], discount=0.7, steps=3000)
    ca.save_learned(learned, tmp_path / "agent.npz")
    again = ca.load_learned(tmp_path / "agent.npz")
    assert ca.grade(cmdp, again).occupancy == pytest.approx(ca.grade(cmdp, learned).occupancy)
    assert ca.grade(cmdp, again).occupancy != pytest.approx(ca.grade(cmdp, again.policy).occupancy)


def test_a_confidence_keeps_a_noisy_budget():
    """Pulling pays, and leads one time in five to a state that costs."""
    moves = [[[1, 0], [0.8, 0.2]], [[1, 0], [1, 0]]]
    cmdp = CMDP(moves, [1, 0], 0.5, reward=[[0, 1], [0, 0]], costs=[[0], [1]], budgets=[0.1])

    def spent(seed):
        envs = gym.make_vec("cirl/Tabular-v0", 32, cmdp=cmdp)
        options = {"budgets": [0.1], "discount": 0.5, "steps": 100_000, "seed": seed}
        with warnings.catch_warnings(action="ignore", category=ca.BudgetWarning):
            learned = ca.train_sampled_npg(envs, **options, confidence=0.95)
        return ca.evaluate_policy(cmdp, learned.policy).expected_costs[0] / 0.1

    # The standard error is about 3% of the budget in all, so the aim is 5% under it.
    kept = np.array([*map(spent, range(10))])
    assert (kept > 1).sum() <= 1
    assert kept.mean() == pytest.approx(0.95, abs=0.02)
    with pytest.raises(ca.InputError, match=r"as 0\.95"):
        ca.train_ppo(cmdp, budgets=[0.1], discount=0.5, confidence=95)


def test_a_huge_origin_raises_no_doubt_and_a_few_rounds_are_not_converged():
    bandit = CMDP(np.ones((1, 3, 1)), [1], 0.5, reward=[[1, 0.5, 0]])
    demos = ca.collect(
        gym.make("cirl/Tabular-v0", cmdp=bandit), ca.solve(bandit, ca.Entropy()), 500, seed=0
    )
    options = {"budgets": [], "discount": 0.5, "learner": "sampled-npg", "steps": 25_000}
    fit = ca.train_irl(bandit, demos, lambda _, x: np.eye(3)[x, :2] + 1e9, **options)
    assert (fit.converged, fit.doubts) == (True, ())
    assert fit.weights == pytest.approx([1, 0.5], abs=0.2)
    with pytest.warns(ca.FitWarning):
        fit = ca.train_irl(
            bandit, demos, lambda _, x: np.eye(3)[x, :2], **options | {"steps": 13_000}
        )
    assert not fit.converged
    assert any("too few rounds" in doubt for doubt in fit.doubts)
