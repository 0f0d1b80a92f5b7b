"""Fits, intervals and verdicts at discount 1 and under a horizon."""

import numpy as np
import pytest
from episodic import chain, ending_model, induction, simulate
from scipy.optimize import minimize

import cirl_agents as ca

KINDS = {
    "discount 1": {},
    "horizon": {"horizon": 5},
    "horizon with no ends": {"horizon": 5, "ends": 0},
    "discounted horizon": {"horizon": 5, "discount": 0.8},
}
TRUTH = np.array([-2.0, 1.0, -0.7])
each_kind = pytest.mark.parametrize("kind", KINDS)


def setting(kind, seed=0, *, budget=True):
    """A model with the true reward, and its features. The first is near 1, a cost for each step."""
    cmdp, rng = ending_model(seed, **KINDS[kind]), np.random.default_rng(seed)
    features = rng.normal(size=(9, 3, 3)) * 0.4 + [1, 0, 0]
    features[cmdp.terminal] = 0
    cmdp = cmdp.replace(reward=features @ TRUTH).unconstrained()
    if budget:
        cmdp = cmdp.replace(budgets=0.8 * ca.solve(cmdp, ca.Entropy(1.0)).expected_costs)
    return cmdp, ca.LinearRewards(features)


def logged(cmdp, episodes, seed=0):
    return simulate(cmdp, ca.solve(cmdp, ca.Entropy(1.0)).policy, episodes, seed)


@each_kind
@pytest.mark.parametrize("solver", [None, ca.NPG()])
def test_an_exact_expert_gives_its_weights(kind, solver):
    cmdp, rewards = setting(kind)
    expert = ca.solve(cmdp, ca.Entropy(1.0))
    for given in (expert.occupancy, expert.visits * 0.37):
        fit = ca.fit_reward(cmdp, given, rewards, solver=solver)
        assert fit.weights == pytest.approx(TRUTH, abs=1e-5)
    assert fit.visits == pytest.approx(expert.visits, abs=1e-6)
    assert fit.values == pytest.approx(expert.values, abs=1e-4)
    assert ca.compare_rewards(cmdp, fit).occupancy_error < 1e-5


@each_kind
def test_the_likelihood_is_that_of_induction(kind):
    cmdp, rewards = setting(kind, budget=False)
    demos = logged(cmdp, 400)
    times = demos.times * (cmdp.horizon is not None)

    def loss(weights):
        logs, _ = induction(cmdp, rewards.features @ weights, steps=cmdp.horizon or 80)
        return -logs[times, demos.states, demos.actions].sum()

    fit = ca.fit_reward(cmdp, demos, rewards, estimator="likelihood")
    best = minimize(loss, TRUTH, method="BFGS", jac="3-point")
    assert fit.weights == pytest.approx(best.x, abs=1e-4)
    assert fit.log_likelihood == pytest.approx(-best.fun)
    assert fit.score(cmdp, demos) == pytest.approx(-best.fun)
    assert ca.log_likelihood(fit, demos, cmdp=cmdp) == pytest.approx(-best.fun)
    assert not fit.doubts
    assert fit.agreement.logged[-1] == pytest.approx(demos.lengths.mean())


@each_kind
@pytest.mark.filterwarnings("ignore::cirl_agents.BudgetWarning")
def test_samples_under_a_budget(kind):
    cmdp, rewards = setting(kind)
    demos = logged(cmdp, 3000)
    fit = ca.fit_reward(cmdp, demos, rewards, estimator="likelihood")
    assert fit.multipliers[0] > 0
    assert (np.abs(fit.weights - TRUTH) < 3.5 * fit.standard_errors).all()
    for method in ("clustered", "outer-product"):
        errors = ca.uncertainty(fit, cmdp, demos, method=method).standard_errors
        assert errors == pytest.approx(fit.standard_errors, rel=0.15)
    assert ca.fit_reward(cmdp, demos, rewards).weights == pytest.approx(TRUTH, abs=0.35)
    assert ca.estimate_occupancy(cmdp, demos) == pytest.approx(fit.occupancy, abs=0.015)
    assert ca.cross_validate(cmdp, demos, rewards, folds=2).log_likelihood == pytest.approx(
        fit.log_likelihood / len(demos.states), abs=0.01
    )


@each_kind
def test_a_wrong_class_fails_the_test_of_fit(kind):
    cmdp, rewards = setting(kind, budget=False)
    fewer = ca.LinearRewards(rewards.features[..., [0, 2]])
    for estimator in ("likelihood", "occupancy"):
        with pytest.warns(ca.FitWarning, match="explains the demonstrations poorly"):
            ca.fit_reward(cmdp, logged(cmdp, 2000), fewer, estimator=estimator)


@each_kind
def test_verdicts(kind):
    cmdp, rewards = setting(kind)
    expert = ca.solve(cmdp, ca.Entropy(1.0))
    assert ca.identifiability(cmdp, rewards, expert=expert.occupancy).identified
    explained = ca.explains(cmdp, expert.occupancy, cmdp.reward)
    parts = [getattr(explained.split, x) for x in ("subgradient", "shaping", "active_costs")]
    used = expert.visits > 0
    assert explained
    assert sum(parts)[used] == pytest.approx(
        np.broadcast_to(cmdp.reward, used.shape)[used], abs=1e-6
    )
    assert not ca.explains(cmdp, expert.occupancy, 1.2 * cmdp.reward)
    mimic = ca.LinearRewards(np.dstack([rewards.features, cmdp.costs]))
    verdict = ca.identifiability(cmdp, mimic, expert=expert.occupancy)
    assert [one.source for one in verdict.ambiguities] == ["constraint"]
    moved = ca.transferability(cmdp, cmdp.unconstrained(), mimic, expert=expert.occupancy)
    assert moved.transfers is False
    assert (
        ca.reward_distance(cmdp, cmdp.reward, cmdp.reward - cmdp.costs[..., 0], up_to="costs")
        < 1e-9
    )


@each_kind
@pytest.mark.parametrize("regularizer", [ca.Tsallis(1.0), None])
def test_verdicts_on_experts_who_leave_actions_unused(kind, regularizer):
    cmdp, rewards = setting(kind)
    expert = ca.solve(cmdp, regularizer)
    assert ca.explains(cmdp, expert.occupancy, cmdp.reward, regularizer)
    ranges = ca.identifiability(cmdp, rewards, regularizer, expert=expert.occupancy).weight_ranges
    assert (ranges[:, 0] - 1e-4 <= TRUTH).all()
    assert (ranges[:, 1] + 1e-4 >= TRUTH).all()


def test_a_constant_is_identified_just_if_episodes_can_end():
    for kind in KINDS:
        cmdp, rewards = setting(kind, budget=False)
        constant = ca.LinearRewards(np.dstack([rewards.features, np.ones((9, 3))]))
        verdict = ca.identifiability(cmdp, constant)
        assert (verdict.identified, verdict.up_to_constant) == (cmdp.terminal.any(), True)


def test_shaping_is_identified_by_a_horizon_alone():
    for kind, identified in [("discount 1", False), ("horizon", True)]:
        cmdp, rewards = setting(kind, budget=False)
        potential = np.arange(9.0) * ~cmdp.terminal
        shaping = (cmdp._given_transitions @ potential).reshape(9, 3) - potential[:, None]
        more = ca.LinearRewards(np.dstack([rewards.features, shaping]))
        assert ca.identifiability(cmdp, more).identified is identified


def test_rows_are_placed_by_their_step():
    cmdp, rewards = setting("horizon with no ends", budget=False)
    demos = logged(cmdp, 300)
    rows = np.random.default_rng(0).random(len(demos.states)) < np.where(demos.times < 2, 0.3, 2)
    rows[demos.times == 1] |= rows[demos.times == 0]
    table = {"episode": np.arange(300).repeat(5), "step": demos.times + 1}
    table |= {"state": demos.states, "action": demos.actions}
    late = ca.load_demonstrations({name: column[rows] for name, column in table.items()})
    fit = ca.fit_reward(cmdp, late, rewards, estimator="likelihood")
    logs, _ = induction(cmdp, fit.reward)
    assert fit.log_likelihood == pytest.approx(
        logs[demos.times, demos.states, demos.actions][rows].sum()
    )
    with pytest.warns(ca.DataWarning, match="never does, first in state . at step [12]"):
        ca.fit_reward(
            cmdp, late, ca.LinearRewards(rewards.features, ridge=1.0), strict=False, max_steps=0
        )
    with pytest.raises(ca.InputError, match="outside the model's horizon of 4"):
        ca.fit_reward(cmdp.replace(horizon=4), demos, rewards)


@pytest.mark.parametrize("kind", ["discount 1", "horizon"])
def test_episodes_that_are_cut_off_bias_only_the_occupancy(kind):
    cmdp, rewards = setting(kind, budget=False)
    policy = ca.solve(cmdp, ca.Entropy(1.0)).policy
    demos = simulate(cmdp.replace(horizon=2), policy, 1500)
    fit = ca.fit_reward(cmdp, demos, rewards, estimator="likelihood")
    assert (np.abs(fit.weights - TRUTH) < 3.5 * fit.standard_errors).all()
    with pytest.warns(ca.DataWarning, match="are cut off before a terminal state"):
        ca.fit_reward(cmdp, demos, rewards, strict=False, max_steps=0)


@pytest.mark.parametrize("estimator", ["occupancy", "likelihood"])
@pytest.mark.parametrize("scale", [1.0, -1e4])
def test_a_fit_finds_its_own_start_and_steps_back(estimator, scale):
    # Zero weights pay for ever, and the best ones lie within 1% of doing so.
    cmdp = chain([[0, 0, 1], [1, 1, 1]], np.zeros((2, 3)), [1])
    demos = ca.Demonstrations.from_episodes(
        [([0] * 101 + [1], [0, 1] * 50 + [2])] * 3, terminated=[1] * 3
    )
    fit = ca.fit_reward(cmdp, demos, ca.LinearRewards([[scale], [0]]), estimator=estimator)
    assert fit.weights[0] * scale == pytest.approx(np.log(50 / 101), rel=1e-6)


def test_a_class_in_which_some_loop_always_pays_is_refused():
    cmdp = chain([[0, 0, 1], [1, 1, 1]], np.zeros((2, 3)), [1])
    demos = ca.Demonstrations.from_episodes([([0, 0, 1], [0, 2])], terminated=[1])
    first = np.array([[1.0, 0, 0], [0, 0, 0]])[..., None]
    for rewards in (ca.LinearRewards(first), ca.LinearRewards([[1], [0]], bound=ca.L2Ball(0.5))):
        for estimator in ("occupancy", "likelihood"):
            with pytest.raises(ca.EndlessError, match=r"state '0'.*No weights.*Add a constant"):
                ca.fit_reward(cmdp, demos, rewards, estimator=estimator)


def test_a_logged_step_that_risks_a_trap_is_named():
    cmdp = chain([[1, 2], [1, 1], [2, 2]], np.zeros((3, 2)), [2])
    demos = ca.Demonstrations.from_episodes([([0, 2], [1]), ([0, 1], [0])])
    with pytest.raises(ca.EndlessError, match=r"episode 1, step 0.*may never reach"):
        ca.fit_reward(cmdp, demos, ca.LinearRewards(np.ones((3, 1))), estimator="likelihood")


@pytest.mark.parametrize("kind", ["discount 1", "horizon"])
@pytest.mark.filterwarnings("ignore::cirl_agents.FitWarning", "ignore::cirl_agents.DataWarning")
def test_the_noise_of_an_estimated_model_is_counted(kind):
    cmdp, rewards = setting(kind, budget=False)
    demos, weights, added = logged(cmdp, 2000), [], []
    for seed in range(1, 70):  # The choices stay, and only the model is estimated anew.
        model = ca.estimate_model(
            logged(cmdp, 4000, seed), 1.0, horizon=cmdp.horizon, unseen="pool"
        ).cmdp
        model = model.replace(allowed=cmdp.allowed)
        fit = ca.fit_reward(model.replace(counts=None), demos, rewards, estimator="likelihood")
        weights.append(fit.weights)
        if seed < 3:
            noisy = ca.fit_reward(model, demos, rewards, estimator="likelihood")
            added.append(np.sqrt(noisy.standard_errors**2 - fit.standard_errors**2))
    assert np.mean(added, axis=0) == pytest.approx(np.std(weights, axis=0, ddof=1), rel=0.45)


def test_theorem_five_one_says_what_to_use():
    cmdp, rewards = setting("horizon")
    with pytest.raises(ca.InputError, match=r"discount below 1 and no horizon.*uncertainty"):
        ca.required_samples(cmdp, rewards, objective_gap=1.0)


def test_a_step_that_no_episode_logs_is_no_misfit():
    cmdp, rewards = setting("horizon with no ends", budget=False)
    demos = logged(cmdp, 200)
    kept = demos.times != 2
    parts = demos.states[kept], demos.actions[kept], np.arange(201) * 4
    gapped = ca.Demonstrations(*parts, steps=demos.times[kept], first_step=0)
    found = ca.fit_reward(cmdp, gapped, rewards, estimator="likelihood").agreement
    assert not found.rejected
    assert (abs(found.logged - found.fitted) < 3 * found.errors + 1e-9).all()


def test_no_transfer_to_a_model_in_which_the_reward_has_no_value():
    cmdp = chain([[0, 1], [1, 1]], [[1.0, 0], [0, 0]], [1])
    cmdp = cmdp.replace(costs=cmdp.reward[..., None], budgets=[2.0])
    expert, rewards = ca.solve(cmdp, ca.Entropy()), ca.LinearRewards(cmdp.costs, names=["stay"])
    steep = ca.fit_reward(cmdp.unconstrained(), expert.occupancy, rewards)
    with pytest.raises(ca.EndlessError):
        ca.transferability(
            cmdp.unconstrained(), cmdp.unconstrained(), rewards, expert=steep, features=-cmdp.costs
        )
