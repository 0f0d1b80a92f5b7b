"""The learners at discount 1 and under a horizon."""

import gymnasium as gym
import numpy as np
import pytest
from episodic import chain, ending_model
from oracles import bundled

import cirl_agents as ca
from cirl_agents.errors import BudgetWarning, EndlessError
from cirl_envs import CMDP, from_gymnasium

sb3 = pytest.importorskip("stable_baselines3")

LEARNERS = pytest.mark.parametrize(
    ("train", "steps"), [(ca.train_sampled_npg, 100_000), (ca.train_ppo, 30_000)]
)
# One state. Saving pays 1 and goes on; selling pays 2 and ends, so it is best at the last step.
SALE = chain([[0, 1], [1, 1]], [[1, 2], [0, 0]], [1], horizon=3)
LOOP = SALE.replace(horizon=None)


def made(cmdp, **options):
    return gym.make("cirl/Tabular-v0", cmdp=cmdp, **options)


def orchard():
    """A tree grows, or is picked for the square of its size. The budget limits the pickings."""
    moves = np.stack([0.8 * np.eye(4)[[1, 2, 3, 3]] + 0.2 * np.eye(4), np.eye(4)[[0] * 4]], axis=1)
    reward, costs = np.outer(np.arange(4) ** 2, [0, 1]), np.tile([[0.0], [1.0]], (4, 1, 1))
    return CMDP(moves, np.eye(4)[0], 1.0, reward=reward, costs=costs, budgets=[1.2], horizon=6)


@LEARNERS
@pytest.mark.parametrize("cmdp", [ending_model(0), orchard()])
def test_they_learn_near_the_optimum_within_the_budget(train, steps, cmdp):
    learned = train(cmdp, budgets=cmdp.budgets, discount=1.0, steps=steps)
    grade = ca.grade(cmdp, learned)
    assert grade.share_of_optimum > 0.93
    assert grade.expected_costs < 1.1 * cmdp.budgets
    assert learned.estimated_costs == pytest.approx(grade.expected_costs, rel=0.1)


def test_a_network_sees_the_step_and_keeps_it_when_loaded(tmp_path):
    options = {"budgets": [], "gamma": 1, "n_steps": 128, "learning_rate": 0.003, "seed": 0}
    ca.LagrangianPPO("MlpPolicy", made(SALE), **options).learn(1536).save(tmp_path / "agent")
    model = ca.LagrangianPPO.load(tmp_path / "agent")
    actions, steps = model.predict(np.zeros(3, int), np.arange(3), deterministic=True)
    assert (actions.tolist(), steps.tolist()) == ([0, 0, 1], [1, 2, 3])
    assert ca.grade(SALE, model).share_of_optimum > 0.9
    assert ca.collect(made(SALE), model, 20, seed=0).lengths.mean() > 2.5
    with pytest.raises(ca.InputError, match="each of 3 steps"):
        ca.grade(SALE.replace(horizon=4), model)
    with pytest.raises(ca.InputError, match="made for the horizon 3"):
        ca.LagrangianPPO.load(tmp_path / "agent", horizon=4)


@LEARNERS
def test_what_does_not_end_is_refused(train, steps):
    with pytest.raises(EndlessError, match="pays for ever, 1 a step"):
        train(LOOP, budgets=[], discount=1.0)
    with pytest.raises(EndlessError, match="no state is terminal"):
        train("cirl/PaperGrid-v0", budgets=[1, 1], discount=1.0)
    hidden = gym.vector.VectorWrapper(gym.make_vec("cirl/Tabular-v0", 16, cmdp=LOOP))
    with pytest.raises(EndlessError, match="late in the run"):
        train(hidden, budgets=[], discount=1.0, steps=steps // 3)
    with pytest.raises(ca.InputError, match="off after 2 steps"):
        train(lambda: made(SALE, max_episode_steps=2), budgets=[], discount=1.0, steps=steps)


def test_a_cut_episode_has_no_total():
    env = made(bundled("CliffGrid").replace(discount=1.0), max_episode_steps=2)
    model = ca.LagrangianPPO("MlpPolicy", env, budgets=[9], gamma=1, n_steps=64, seed=0)
    with pytest.warns(BudgetWarning, match="may never end"):
        model.learn(64)
    assert np.isnan([model.estimated_return, *model.estimated_costs]).all()


def test_a_horizon_needs_an_environment_that_stops_there():
    model = ca.LagrangianPPO("MlpPolicy", "CliffWalking-v1", budgets=[], horizon=3, n_steps=64)
    with pytest.raises(ca.InputError, match="max_episode_steps=3"):
        model.learn(64)


def test_a_stock_agent_that_never_ends_has_no_grade():
    env = gym.make("CliffWalking-v1")
    watcher = ca.GradeCallback(from_gymnasium(env, discount=1.0))
    options = {"exploration_initial_eps": 0, "exploration_final_eps": 0, "buffer_size": 10}
    with pytest.warns(BudgetWarning, match="may never end"):
        sb3.DQN("MlpPolicy", env, gamma=1, seed=0, **options).learn(4, callback=watcher)
    assert not watcher.grades
