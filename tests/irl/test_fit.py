"""Fitting rewards: Table 1, CVXPY, and the cases with no answer."""

import gymnasium as gym
import numpy as np
import pytest
from oracles import bundled, cvxpy_fit, occupancy_of, random_cmdp, random_policy
from scipy import sparse

import cirl_agents as ca
from cirl_envs import CMDP, load_cmdp

GRID = bundled("PaperGrid")
EXPERT = ca.solve(GRID, ca.Entropy(1.0))
noisy = pytest.mark.filterwarnings("ignore:The demonstrations break")


def ready(kind, cmdp=GRID, **options):
    return ca.LinearRewards(ca.ready_features(cmdp, kind), **options)


def sample(episodes, seed=0, **options):
    return ca.collect(gym.make("cirl/PaperGrid-v0"), EXPERT, episodes, seed=seed, **options)


@pytest.mark.parametrize(
    ("kind", "constrained", "row"),
    [
        ("boundary", True, [0, 0, 0, 0]),
        ("states", True, [0, 0, 8.024e-3, 3.630e-4]),
        ("boundary", False, [9.459e-2, 1.014e-1, 2.431e-1, 2.984e-1]),
        ("states", False, [0, 0, 2.848e-1, 6.137e-1]),
    ],
)
def test_table_one(kind, constrained, row):
    fit = ca.fit_reward(
        GRID if constrained else GRID.unconstrained(), EXPERT.occupancy, ready(kind)
    )
    errors = [ca.compare_rewards(cmdp, fit.reward) for cmdp in (GRID, GRID.unconstrained())]
    found = [value for error in errors for value in (error.occupancy_error, error.objective_gap)]
    assert found == pytest.approx(row, rel=5e-4, abs=1e-10)
    assert fit.steps <= 36


def test_npg_reaches_the_first_row():
    fit = ca.fit_reward(GRID, EXPERT.occupancy, ready("boundary"), solver=ca.NPG())
    assert np.abs(fit.occupancy - EXPERT.occupancy).sum() < 1e-6
    assert ca.compare_rewards(GRID.unconstrained(), fit.reward).occupancy_error < 1e-6


def test_the_least_norm_reward_in_closed_form():
    # Hazards get 0, since the multipliers can carry them; the other 30 cells are centred.
    expected = np.where(GRID.costs[:, 0].any(axis=1), 0, GRID.reward[:, 0] - 1 / 30)
    assert ca.fit_reward(GRID, EXPERT.occupancy, ready("states")).weights == pytest.approx(
        expected, abs=1e-8
    )


@pytest.mark.parametrize(
    ("bound", "expected"),
    [(None, [0.2, 0.4]), (ca.L1Ball(0.55), [0.1, 0.45]), (ca.LinfBall(0.35), [0.3, 0.35])],
)
def test_the_least_norm_reward_stays_in_the_ball(bound, expected):
    features = np.array([[[0, 0], [1.0, 2.0]]])
    cmdp = CMDP(np.ones((1, 2, 1)), [1], 0.5, reward=[[0, 1]])
    expert = ca.solve(cmdp, ca.Entropy()).occupancy
    fit = ca.fit_reward(cmdp, expert, ca.LinearRewards(features, bound=bound))
    assert fit.weights == pytest.approx(expected, abs=1e-7)


@pytest.mark.filterwarnings("ignore:The expert breaks")
@pytest.mark.parametrize("solver", [None, ca.NPG()])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "options",
    [
        {"bound": ca.L1Ball(0.7)},
        {"bound": ca.L2Ball(0.3)},
        {"bound": ca.LinfBall(0.2)},
        {"ridge": 0.1},
        {"bound": ca.L1Ball(0.3), "ridge": 0.1},
    ],
)
def test_agrees_with_cvxpy(solver, seed, options):
    cmdp, random = random_cmdp(seed, awkward=seed == 1), np.random.default_rng(seed)
    features = random.normal(size=(8, 3, 6))
    expert = occupancy_of(cmdp, random_policy(cmdp, random, 0.3))
    fit = ca.fit_reward(cmdp, expert, ca.LinearRewards(features, **options), solver=solver)
    expected = cvxpy_fit(cmdp, expert, features, ca.Entropy(), **options)
    assert fit.occupancy == pytest.approx(expected, abs=1e-5)
    assert fit.at_bound == ("bound" in options)
    assert fit.solve(cmdp).occupancy == pytest.approx(fit.occupancy, abs=1e-7)


@pytest.mark.parametrize("weight", [1e-3, 1e-2, 1e2])
@pytest.mark.parametrize("kind", ["boundary", "states", "state-actions"])
def test_recovers_sharp_and_soft_experts(weight, kind):
    expert = ca.solve(GRID, ca.Entropy(weight))
    fit = ca.fit_reward(GRID, expert.occupancy, ready(kind), ca.Entropy(weight))
    assert np.abs(fit.solve(GRID).occupancy - expert.occupancy).sum() < 1e-6


def test_state_features_recover_the_cliff():
    cliff = bundled("CliffGrid")
    expert = ca.solve(cliff, ca.Entropy())
    fit = ca.fit_reward(cliff.replace(reward=None), expert.occupancy, ready("states", cliff))
    assert np.abs(fit.solve(cliff).occupancy - expert.occupancy).sum() < 1e-9


def test_every_form_of_the_features_gives_one_fit():
    cmdp = random_cmdp(1, awkward=True).unconstrained()
    per_state = np.random.default_rng(0).normal(size=(8, 2))
    table = cmdp.tabulate(per_state)
    on_entry = (
        per_state[:, None, None] + np.zeros((8, 3, 8, 2)) + per_state * cmdp.terminal[:, None]
    )
    expert = ca.solve(cmdp.replace(reward=per_state @ [1, -2]), ca.Entropy(0.1)).occupancy
    sparse_forms = sparse.csr_matrix(per_state), sparse.coo_array(table.reshape(-1, 2))
    for features in (per_state, table, on_entry, *sparse_forms):
        fit = ca.fit_reward(cmdp, expert, ca.LinearRewards(features), ca.Entropy(0.1))
        assert fit.weights == pytest.approx([1, -2])
        assert fit.solve(cmdp).occupancy == pytest.approx(expert, abs=1e-9)


def test_an_expert_with_a_solvers_noise_is_no_trouble():
    noise = 1e-9 * np.random.default_rng(0).random((36, 4))
    fit = ca.fit_reward(GRID, EXPERT.occupancy + noise, ready("states"))
    assert np.abs(fit.occupancy - EXPERT.occupancy).sum() < 1e-6


@noisy
@pytest.mark.parametrize("solver", [None, ca.NPG()])
def test_unattained_fits_raise(solver):
    free = GRID.unconstrained()
    deterministic = ca.evaluate_policy(free, np.eye(4)[ca.solve(free, None).policy.argmax(axis=1)])
    for cmdp, expert, kind in [
        (free, deterministic.occupancy, "boundary"),
        (free, deterministic.occupancy, "state-actions"),
        (GRID, sample(100), "states"),
    ]:
        with pytest.raises(ca.UnboundedError, match=r"L1Ball.*ridge"):
            ca.fit_reward(cmdp, expert, ready(kind), solver=solver)
        assert ca.fit_reward(cmdp, expert, ready(kind, ridge=1e-2), solver=solver).converged


@noisy
def test_few_features_on_a_sample_need_no_bound():
    goal = (GRID.reward[:, :1] > 0).astype(float)
    fit = ca.fit_reward(GRID, sample(500), ca.LinearRewards(goal))
    assert fit.weights == pytest.approx([0.5], abs=0.1)


@noisy
def test_infeasible_budgets_are_not_called_unbounded():
    with pytest.raises(ca.InfeasibleError):
        ca.fit_reward(GRID.replace(budgets=[0.001, 1]), sample(20), ready("boundary"))


@noisy
def test_short_episodes_are_warned_of():
    with pytest.warns(UserWarning, match="missing mass is 0.349"):
        ca.fit_reward(GRID, sample(20, max_steps=10), ready("states", bound=ca.L1Ball(1)))


@pytest.mark.parametrize(
    ("expert", "rewards", "message"),
    [
        (EXPERT.policy, ready("states"), "is a policy.*evaluate_policy"),
        (EXPERT, ready("states"), "is a policy"),
        (EXPERT.visits, ready("states"), "sums to 10"),
        (EXPERT.occupancy.T, ready("states"), "shape"),
        (EXPERT.occupancy, np.eye(36), "LinearRewards"),
        (EXPERT.occupancy, ca.LinearRewards(np.eye(35)), r"needs \(36, 35\)"),
    ],
)
def test_mistakes_are_named(expert, rewards, message):
    with pytest.raises(ValueError, match=message):
        ca.fit_reward(GRID, expert, rewards)


@noisy
def test_trainer_goes_from_rollouts_to_errors():
    rewards = ready("states", bound=ca.L1Ball(1.0))
    training = ca.IRLTrainer(gym.make("cirl/PaperGrid-v0"), rewards, episodes=300).train()
    assert len(training.demonstrations) == 300
    assert training.comparison.occupancy_error < 0.15
    assert training.transfer.expert.multipliers.tolist() == [0, 0]


@pytest.mark.parametrize("kind", ["cells", "contrasts"])
def test_cell_features_follow_their_symbols_to_another_map(kind, tmp_path):
    def grid(rows):
        cells = '"." = {start = true}\nG = {reward = 1.0}\nm = {reward = -1.0}\nx = {}'
        cells += '\n"#" = {wall = true}'
        (tmp_path / "map.toml").write_text(
            f'discount = 0.9\nmap = """\n{rows}\n"""\n[cells]\n{cells}'
        )
        return load_cmdp(tmp_path / "map.toml")

    first, second = grid("..G\n.m."), grid("Gm#m\nmm.m")
    fit = ca.fit_reward(first, ca.solve(first, ca.Entropy()).occupancy, ready(kind, first))
    assert ca.compare_rewards(second, fit).occupancy_error < 1e-8
    with pytest.raises(ValueError, match="the cell 'x'"):
        fit.solve(grid("..G\n.x."))


def test_budgets_by_name():
    assert GRID.replace(budgets={"lower": 1}).budgets.tolist() == [0.02, 1]
    with pytest.raises(ValueError, match="'middle'"):
        GRID.replace(budgets={"middle": 1})
