import json
import zipfile

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env

import cirl_agents as ca


class Throttle(gym.Env):
    """Pays the throttle, from 0 to 1, and reports `report(throttle)`. It never ends by itself."""

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, report):
        self.report = report

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        throttle = float(action[0] + 1) / 2
        return self.reset()[0], throttle, False, False, self.report(throttle)


def throttles(report=lambda throttle: {"cost": throttle**2}, limit=8):
    return make_vec_env(lambda: gym.wrappers.TimeLimit(Throttle(report), limit), 16)


def agent(envs, budgets, **options):
    settings = {"gamma": 0.5, "n_steps": 8, "batch_size": 128, "n_epochs": 2, "seed": 0}
    return ca.LagrangianPPO("MlpPolicy", envs, budgets=budgets, **settings | options)


def test_a_continuous_agent_meets_its_budget_at_the_right_price():
    # The best throttle is √(budget (1 − γ)) = 0.3, at the price 1 / (2 × 0.3).
    options = {"learning_rate": 0.02, "policy_kwargs": {"net_arch": [], "log_std_init": -1.5}}
    model = agent(throttles(), [0.18], gae_lambda=0.0, **options)
    model.learn(15_000)
    late = []
    for _ in range(80):
        model.learn(1, reset_num_timesteps=False)
        late.append([model.estimated_return, *model.estimated_costs, *model.multipliers])
    earned, cost, price = np.mean(late, axis=0)
    assert cost == pytest.approx(0.18, rel=0.1)
    assert earned == pytest.approx(0.6, rel=0.1)
    assert price == pytest.approx(1 / 0.6, rel=0.25)


def test_a_short_time_limit_does_not_hide_the_rest_of_the_sum():
    envs = throttles(lambda _: {"costs": [1.0, -2.0, 1.0]}, limit=3)
    model = agent(envs, [5, 0, np.inf], gamma=0.9).learn(256)
    assert model.estimated_costs == pytest.approx([10, -20, 10])
    assert (model.multipliers > 0).tolist() == [True, False, False]


def test_a_resumed_model_goes_on_from_its_prices(tmp_path):
    def envs():
        return throttles(lambda _: {"costs": [3.0, 1.0]})

    model = agent(envs(), [1, 1.5], integral_gain=0.05).learn(1024)
    model.save(path := tmp_path / "model.zip")
    loaded = ca.LagrangianPPO.load(path, envs())
    assert (loaded.multipliers == model.multipliers).all()
    assert (before := model.multipliers).min() > 0
    for each in (model, loaded):
        each.learn(256, reset_num_timesteps=False)
    assert loaded.multipliers == pytest.approx(model.multipliers)
    assert (loaded.multipliers > before).all()

    with zipfile.ZipFile(path) as archive:
        state = json.loads(archive.read("data"))["price_state"]
    assert ca.LagrangianPPO.load(path, budgets=[np.inf, 1]).multipliers.tolist() == [0, before[1]]
    with pytest.raises(ValueError, match="2 budgets"):
        ca.LagrangianPPO.load(path, budgets=[1])
    with pytest.raises(ValueError, match="newer"):
        ca.LagrangianPPO.load(path, price_state=state | {"version": state["version"] + 1})


@pytest.mark.parametrize(
    ("report", "budgets", "message"),
    [
        (lambda _: {}, [1], 'no "costs" or "cost"'),
        (lambda throttle: {"cost": 1.0} if throttle > 0 else {}, [1], 'no "costs" or "cost"'),
        (lambda _: {"costs": [1, 2]}, [1], "reports 2 costs"),
        (lambda _: {"cost": np.nan}, [1], "not finite"),
        (lambda _: {"cost": 1}, None, "Give budgets"),
        (lambda _: {"cost": 1}, [np.nan], "NaN"),
    ],
)
def test_mistakes_are_named(report, budgets, message):
    with pytest.raises(ValueError, match=message):
        agent(throttles(report), budgets).learn(128)


def test_budgets_that_never_acted_are_reported():
    with pytest.warns(UserWarning, match="No episode has ended"):
        agent(throttles(limit=1000), [1]).learn(128)
