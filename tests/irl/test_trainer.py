"""The trainer and `fit_reward` have the statistics that train.py has."""

import gymnasium as gym
import numpy as np
import pytest

import cirl_agents as ca
from cirl_agents.cli import main

ENV = gym.make("cirl_envs:cirl/PaperGrid-v0")
GRID = ENV.unwrapped.cmdp

# A sample exceeds a budget that binds about half of the time.
pytestmark = pytest.mark.filterwarnings("ignore::cirl_agents.BudgetWarning")


@pytest.mark.parametrize("estimator", ["occupancy", "likelihood"])
def test_a_tuned_trainer_is_train_py(tmp_path, estimator):
    flags = ["--episodes=200", f"--estimator={estimator}", "--wandb=disabled"]
    assert main(["train", *flags, f"--out={tmp_path}"]) == 0
    run, rewards = ca.load_run(tmp_path), ca.LinearRewards(ca.ready_features(GRID, "contrasts"))
    done = ca.IRLTrainer(ENV, rewards, episodes=200, estimator=estimator, tune=True).train()
    assert done.fit.rewards.bound == run.result.rewards.bound
    assert (done.fit.rewards.bound is None) == (estimator == "likelihood")
    assert done.fit.weights == pytest.approx(run.result.weights)
    assert str(done.uncertainty) == str(run.uncertainty)
    assert done.transfer.occupancy_error == pytest.approx(
        run.summary["unconstrained/error/occupancy"]
    )


@pytest.mark.parametrize("estimator", ["occupancy", "likelihood"])
def test_a_class_with_no_finite_fit_is_limited_and_says_so(estimator):
    rewards = ca.LinearRewards(ca.ready_features(GRID, "state-actions"))
    with pytest.warns(ca.FitWarning, match="No finite weights"):
        fit = ca.IRLTrainer(ENV, rewards, episodes=10, estimator=estimator).train().fit
    assert fit.converged
    assert (fit.rewards.ridge > 0) == (fit.rewards.bound is None) == (estimator == "likelihood")


@pytest.mark.parametrize("estimator", ["occupancy", "likelihood"])
def test_a_poor_fit_is_flagged_on_the_result(estimator):
    features = np.broadcast_to(np.eye(4)[:, :1], (36, 4, 1))  # a liking for the first action
    model = GRID.unconstrained().replace(reward=features @ [2.0])
    demos = ca.collect(ENV, ca.solve(model, ca.Entropy()), 300, seed=0, max_steps=70)
    wide, narrow = (ca.LinearRewards(features, bound=ca.L1Ball(x)) for x in (5.0, 0.01))
    assert ca.fit_reward(model, demos, wide, estimator=estimator).doubts == ()
    with pytest.warns(ca.FitWarning, match="poorly"):
        assert ca.fit_reward(model, demos, narrow, estimator=estimator).doubts


def test_intervals_are_doubtful_only_where_the_log_did_the_forbidding():
    demos = ca.collect(ENV, ca.solve(GRID, ca.Entropy()), 30, seed=0, max_steps=8)
    model = ca.estimate_model(demos, 0.9)
    cmdp, log = model.cmdp, model.demonstrations
    rewards = ca.LinearRewards(np.arange(cmdp.n_states)[:, None] % 6)
    with pytest.warns(ca.FitWarning, match="unseen='pool'"):
        fit = ca.fit_reward(cmdp, log, rewards, estimator="likelihood")
    guessed = ca.uncertainty(fit, cmdp.replace(discount=0.9), log)
    assert guessed.doubtful.all()
    assert "unseen='pool'" in guessed.notes[0]
    assert not ca.uncertainty(fit, cmdp.replace(counts=None), log).doubtful.any()
