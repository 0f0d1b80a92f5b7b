"""Models and policies as other tools write them."""

import gymnasium as gym
import numpy as np
import pytest
from scipy import sparse

import cirl_agents as ca
from cirl_envs import CMDP, load_cmdp, save_cmdp

GROW, CUT = [[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]], [[1.0, 0, 0]] * 3
FOREST = CMDP(np.stack([GROW, CUT], 1), [1, 0, 0], 0.9, reward=[[0, 0], [0, 1], [4, 2]])
LEGEND = '[cells]\nX = {wall = true}\n" " = {}\nS = {start = true}\nG = {reward = 1.0}'


def test_a_matrix_for_each_action():
    boxed = np.empty(2, object)
    boxed[:] = [sparse.csr_matrix(GROW), sparse.coo_array(CUT)]
    for matrices in (boxed, tuple(boxed), [boxed[0], CUT]):
        cmdp = FOREST.replace(transitions=matrices)
        # These are the values that pymdptoolbox's manual gives for its forest.
        assert ca.solve(cmdp, None).values == pytest.approx([26.244, 29.484, 33.484])
    with pytest.raises(ca.InputError, match=r"transitions\[1\] has shape \(2, 3\)"):
        FOREST.replace(transitions=[boxed[0], CUT[:2]])
    with pytest.raises(ca.InputError, match=r"np\.swapaxes\(transitions, 0, 1\)"):
        FOREST.replace(transitions=[GROW, CUT])


@pytest.mark.parametrize("per_transition", [False, True])
def test_minus_infinity_forbids(per_transition, tmp_path):
    reward = np.array([[0, 0], [0, 1], [-np.inf, 2]])
    if per_transition:  # A mark on a move that cannot happen forbids nothing.
        reward = np.repeat(reward[..., None], 3, 2)
        reward[0, 1, 2] = -np.inf
    save_cmdp(FOREST.replace(reward=reward), tmp_path / "model.npz")
    cmdp = load_cmdp(tmp_path / "model.npz")
    assert cmdp.allowed.tolist() == [[1, 1], [1, 1], [0, 1]]
    assert np.isfinite(cmdp.reward).all()
    assert ca.solve(cmdp, ca.Entropy()).policy[2, 0] == 0
    assert not cmdp.replace(reward=np.zeros(3)).allowed[2, 0]


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        ([[0, 0], [-np.inf] * 2, [0, 0]], "leaves state 1 no action"),
        ([0, -np.inf, 0], r"reward\[1\]"),
        ([[0, 0], [np.inf, 0], [0, 0]], r"reward\[1, 0\]"),
    ],
)
def test_other_infinities_are_refused(reward, message):
    with pytest.raises(ca.InputError, match=message):
        FOREST.replace(reward=reward)


def test_a_space_is_a_cell(tmp_path):
    (tmp_path / "map.toml").write_text(f'discount = 0.5\nmap = """\nXS G\n X X\n"""\n{LEGEND}')
    cmdp = load_cmdp(tmp_path / "map.toml")
    assert cmdp.layout.kinds.shape == (2, 4)
    assert ca.solve(cmdp, None).expected_return == pytest.approx(0.25 / (1 - 0.5))
    assert "space" in ca.ready_features(cmdp, "cells").names
    (tmp_path / "map.toml").write_text(f'discount = 0.5\nmap = " S G\\n XXX"\n{LEGEND}')
    with pytest.warns(ca.ModelWarning, match="only a margin"):
        load_cmdp(tmp_path / "map.toml")


def test_a_policy_as_a_vector_of_actions():
    moves = np.array([GROW[0], CUT[1], GROW[2]])
    exact = np.linalg.solve(np.eye(3) - 0.9 * moves, [0, 1, 4])
    assert ca.evaluate_policy(FOREST, [0, 1, 0]).values == pytest.approx(exact)
    demos = ca.collect(gym.make("cirl/Tabular-v0", cmdp=FOREST), (0, 1, 0), 3, seed=0)
    assert np.array_equal(demos.actions, demos.states == 1)
    assert ca.log_likelihood([0, 1, 0], demos) == 0 > ca.log_likelihood([0, 0, 0], demos)
    for wrong in ([0, 2, 0], [0, 0.5, 0], [0, 1]):
        with pytest.raises(ca.InputError, match="policy"):
            ca.evaluate_policy(FOREST, wrong)


@pytest.mark.parametrize("name", ["PaperGrid", "CliffGrid"])
def test_values_are_the_returns_from_each_state(name):
    cmdp = gym.make(f"cirl/{name}-v0").unwrapped.cmdp
    best = ca.solve(cmdp, ca.Entropy())
    fit = ca.fit_reward(cmdp, best.occupancy, ca.LinearRewards(ca.ready_features(cmdp, "cells")))
    for result, reward in ((best, cmdp.reward), (fit, fit.reward)):
        moves = cmdp.transitions.toarray().reshape(*cmdp.allowed.shape, -1)
        system = np.eye(cmdp.n_states) - cmdp.discount * np.einsum(
            "sa,sat->st", result.policy, moves
        )
        exact = np.linalg.solve(system, (result.policy * reward).sum(axis=1))
        assert result.values == pytest.approx(exact, abs=1e-9)
        assert cmdp.initial @ result.values == pytest.approx(result.expected_return)
    assert ca.evaluate_policy(cmdp.replace(reward=None), best).values is None


def test_a_reward_matrix_for_each_action():
    paid = np.arange(18.0).reshape(2, 3, 3)
    cmdp = FOREST.replace(reward=[sparse.csr_array(matrix) for matrix in paid])
    assert cmdp.reward == pytest.approx((paid * [GROW, CUT]).sum(axis=2).T)
    with pytest.raises(ca.InputError, match=r"np\.swapaxes\(reward, 0, 1\)"):
        FOREST.replace(reward=paid)
