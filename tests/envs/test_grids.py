"""Models on grids, against closed forms and against the systems that they stand for."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
from scipy.interpolate import RegularGridInterpolator

import cirl_agents as ca
from cirl_envs import discretize, load_cmdp, save_cmdp
from cirl_envs.errors import InputError, ModelWarning
from cirl_envs.grids.lattice import Lattice
from cirl_envs.wrappers import AddCosts

pytestmark = pytest.mark.filterwarnings("error")

LINE = [np.linspace(-2, 2, 81)]
PUSHES = np.linspace(-1, 1, 21)[:, None]
SWING = [np.linspace(-np.pi, np.pi, 12, endpoint=False), np.linspace(-8, 8, 9)]
TURN = {0: 2 * np.pi}


def regulator(noise=0.0, unit=1.0, origin=0.0):
    """x' = x + a + noise, with the reward −x² − a² and the cost a²."""

    def step(states, actions, rng):
        x, a = (states[:, 0] - origin) / unit, actions[:, 0]
        moved = (x + a + (noise and rng.normal(0, noise, len(x)))).clip(-2, 2)
        return origin + unit * moved[:, None], -(x**2) - a**2, a[:, None] ** 2, x > np.inf

    return step


def walk(states, actions, rng):
    """Every step costs one, until the point reaches 1."""
    reached = states + actions
    return reached, -np.ones(len(states)), None, reached[:, 0] >= 1


def uniform(grid):
    return np.full(grid.cmdp.allowed.shape, 1 / grid.cmdp.n_actions)


def test_weights_interpolate_as_scipy_does():
    rng = np.random.default_rng(0)
    axes = [np.sort(rng.uniform(0, 1, size)) for size in (4, 5, 3)]
    values, points = rng.normal(size=(4, 5, 3)), rng.uniform(0, 1, (200, 3))
    lattice = Lattice.of(axes)
    corners, weights = lattice.spread(points)
    inside = points.clip([x[0] for x in axes], [x[-1] for x in axes])
    expected = RegularGridInterpolator(axes, values)(inside)
    np.testing.assert_allclose((values.ravel()[corners] * weights).sum(axis=1), expected)
    assert (lattice.outside(points) == (inside != points).any(axis=1)).all()


@pytest.mark.parametrize("axis", [np.arange(4.0), np.arange(5.0)])
def test_a_periodic_axis_wraps_with_or_without_its_end(axis):
    lattice, points = Lattice.of([axis], {0: 4}), np.linspace(-9, 9, 50)
    corners, weights = lattice.spread(points[:, None])
    values = np.array([3, 1, 4, 2, 3.0])
    expected = np.interp(points, axis[:4], values[:4], period=4)
    np.testing.assert_allclose((values[corners] * weights).sum(axis=1), expected)
    assert not lattice.outside(points[:, None]).any()


@pytest.mark.parametrize(("noise", "unit", "origin"), [(0, 1, 0), (0, 1e-4, 5), (0.2, 1, 0)])
def test_the_optimum_is_riccatis(noise, unit, origin):
    discount, p = 0.8, 1.0
    for _ in range(100):
        p = 1 + discount * p / (1 + discount * p)
    exact = -p * (1 + noise**2 * discount / (1 - discount))
    axes, start = [origin + unit * LINE[0]], [[origin + unit]]
    step = regulator(noise, unit, origin)
    grid = discretize(step, axes, PUSHES, start, discount, samples=100 if noise else None)
    plan = ca.solve(grid.cmdp, None)
    check = grid.check(plan, 2000)
    assert plan.expected_return == pytest.approx(exact, rel=0.02)
    assert check.real_return == pytest.approx(exact, rel=0.02)


def test_random_steps_are_sampled_and_others_are_not():
    grid = discretize(regulator(), LINE, [0.0], [[0.0]], 0.5)
    assert np.diff(grid.cmdp.transitions.indptr).max() <= 2
    moves = discretize(regulator(0.2), LINE, [0.0], [[0.0]], 0.5).cmdp.transitions[20:60]
    squares = moves.toarray() * (LINE[0] - LINE[0][20:60, None]) ** 2
    assert squares.sum(axis=1) == pytest.approx(0.2**2, rel=0.3)  # 16 samples are 80% off.


def test_a_rare_cost_that_may_break_the_budget_is_a_doubt():
    def step(states, actions, rng):
        return states, actions[:, 0], 100.0 * (rng.random(len(states)) < 0.003), False

    grid = discretize(step, [[0, 1]], [0], [[0.0]], 0.9, [0.1], samples=2)
    with pytest.warns(ModelWarning, match="cannot tell whether the plan keeps"):
        grid.check(ca.solve(grid.cmdp, None), 50)


def test_endings_lead_to_terminal_copies_of_their_points():
    grid = discretize(walk, [np.linspace(0, 1.5, 7)], [0.25, 0.375], [[0.0]], 1.0)
    assert grid.states[grid.cmdp.terminal, 0].tolist() == [1, 1.25, 1.5]
    assert grid.states.shape == (grid.cmdp.n_states, 1)
    assert not grid.tabulate(lambda seen, actions: seen)[grid.cmdp.terminal].any()
    check = grid.check(ca.evaluate_policy(grid.cmdp, np.zeros(10, int)), 2)
    assert check.planned_return == pytest.approx(-4) == check.real_return


@pytest.mark.parametrize("name", ["PointHazards", "Pendulum"])
def test_plans_hold_in_the_bundled_environments_and_their_budgets_matter(name):
    grid = discretize(gym.make(f"cirl/{name}-v0"))
    plan, free = (ca.solve(x, ca.Entropy(1.0)) for x in (grid.cmdp, grid.cmdp.unconstrained()))
    check = grid.check(plan, 1000)
    assert check.real_return == pytest.approx(plan.expected_return, rel=0.03)
    assert check.real_costs == pytest.approx(grid.cmdp.budgets, rel=0.03)
    assert free.expected_return > 1.15 * plan.expected_return
    assert free.expected_costs > 4 * grid.cmdp.budgets


def test_a_coarse_grid_is_found_out():
    grid = discretize(gym.make_vec("cirl/PointHazards-v0", 2), [np.linspace(-1, 1, 6)] * 2)
    plan = ca.solve(grid.cmdp, ca.Entropy(1.0))
    with pytest.warns(ModelWarning, match="misleads|breaks a budget"):
        check = grid.check(plan, 200)
    assert check.doubts[0] in str(check)


def test_a_cost_between_the_points_breaks_the_budget_that_was_planned_for():
    def step(states, actions, rng):
        return 0 * states + 0.5, actions[:, 0], actions * np.sin(np.pi * states) ** 2, False

    grid = discretize(step, [[0, 1]], [0, 1], [[0.0]], 0.5)
    plan = ca.solve(grid.cmdp.replace(budgets=[0.5]), None)
    with pytest.warns(ModelWarning, match="breaks a budget of 0.5"):
        assert grid.check(plan, 5).real_costs == pytest.approx([1])


def test_leaving_the_grid_is_a_warning_only_where_a_plan_does_it():
    with pytest.warns(ModelWarning, match="50.0% of the starts"):
        discretize(regulator(), LINE, PUSHES, [[0.0], [3.0]], 0.8)
    grid = discretize(regulator(), [np.linspace(-1, 1, 21)], PUSHES, [[0.5]], 0.8)
    assert grid._leaving.any()
    grid.agent(ca.solve(grid.cmdp, None))
    with pytest.warns(ModelWarning, match="leave the grid"):
        grid.agent(ca.evaluate_policy(grid.cmdp, uniform(grid)))


def test_the_agent_mixes_the_policies_of_the_corners():
    grid = discretize(walk, [[0, 1]], [-1, 0], [[0.0]], 0.5)
    agent = grid.agent(np.resize([0, 1], grid.cmdp.n_states))
    actions, state = agent.predict(np.full((4000, 1), 0.25))
    assert (actions.shape, state) == ((4000, 1), None)
    assert actions.mean() == pytest.approx(-0.75, abs=0.03)
    assert agent.predict([0.6], deterministic=True)[0].tolist() == [0]
    with pytest.raises(InputError, match=r"\(N, 1\)"):
        agent.predict([0.1, 0.2])


def test_gymnasiums_pendulum_is_stepped_through_its_wrappers():
    env = AddCosts(gym.make("Pendulum-v1"), lambda seen, actions: seen[:, 2] ** 2)
    grid = discretize(env, SWING, [-2, 0, 2], [[3.0, 0.0]], 0.9, [50], TURN)
    angles, speeds = grid.states.T[..., None]
    torques = grid.actions.T
    expected = -(angles**2) - 0.1 * speeds**2 - 0.001 * torques**2
    np.testing.assert_allclose(grid.cmdp.reward, expected, atol=1e-6)
    np.testing.assert_allclose(grid.cmdp.costs[..., 0], speeds**2 + 0 * torques)
    following = (grid.cmdp.transitions @ speeds).reshape(-1, 3)
    np.testing.assert_allclose(
        following, (speeds + 0.75 * np.sin(angles) + 0.15 * torques).clip(-8, 8), atol=1e-6
    )
    seen, _ = env.reset(seed=0)
    np.testing.assert_allclose(grid._frame.locate([seen])[0], env.unwrapped.state, 1e-5)
    assert grid.agent(uniform(grid)).predict(seen)[0] in env.action_space


def test_a_wrapped_bundled_environment_has_its_wrappers_reward():
    env, options = gym.make("cirl/Pendulum-v0"), {"actions": [-1, 1], "starts": [[3.0, 0.0]]}
    plain = discretize(env, SWING, **options)
    costly = AddCosts(env, lambda seen, actions: actions)
    doubled = discretize(gym.wrappers.TransformReward(costly, lambda x: 2 * x), SWING, **options)
    np.testing.assert_allclose(doubled.cmdp.reward, 2 * plain.cmdp.reward)
    np.testing.assert_allclose(
        plain.tabulate(env.unwrapped.features) @ env.unwrapped.weights, plain.cmdp.reward
    )
    assert abs(doubled.cmdp.transitions - plain.cmdp.transitions).max() == 0
    assert doubled.cmdp.constraint_names == ("speed", "cost_1")
    assert doubled.cmdp.budgets.tolist() == [5, np.inf]


def test_actions_count_from_zero_for_features_and_from_the_start_for_the_environment():
    space = gym.spaces.Discrete(3, start=-1)
    env = gym.wrappers.TransformAction(gym.make("MountainCar-v0"), lambda x: x + 1, space)
    grid = discretize(env, [[-1, 0], [-0.07, 0.07]], [1, -1], [[-0.5, 0]], 0.9)
    assert grid.tabulate(lambda seen, actions: actions)[0].tolist() == [2, 0]
    assert grid.agent(np.ones(4, int)).predict([-0.5, 0])[0] == -1


def test_discrete_actions_and_an_environments_own_starts():
    env = gym.make("MountainCar-v0")
    grid = discretize(env, [np.linspace(-1.2, 0.6, 10), np.linspace(-0.07, 0.07, 5)], discount=0.9)
    np.testing.assert_allclose(grid.cmdp.initial @ grid.states, [-0.5, 0], atol=0.005)
    assert grid.cmdp.n_actions == 3
    assert grid.states[grid.cmdp.terminal, 0].min() > 0.39
    assert grid.agent(uniform(grid)).predict(env.reset(seed=0)[0])[0] in env.action_space


def test_observations_that_hide_the_state_need_locate(tmp_path):
    env = gym.make("cirl/PointHazards-v0")
    env = gym.wrappers.TransformObservation(env, lambda x: x[::-1] / 2, env.observation_space)
    arguments = env, [np.linspace(-1, 1, 4)] * 2, [[0, 0]], [[0, 0]]
    for locate in (None, lambda x: x):
        with pytest.raises(InputError, match="locate"):
            discretize(*arguments, locate=locate)
    grid = discretize(*arguments, locate=lambda x: 2 * x[:, ::-1])
    assert grid._frame.locate([[0.1, 0.2]]).tolist() == [[0.4, 0.2]]
    save_cmdp(grid.cmdp, tmp_path / "model.npz")
    with pytest.raises(InputError, match="could not keep"):
        load_cmdp(tmp_path / "model.npz")._grid.locate([[0.1, 0.2]])


class Forgetful(gym.Env):
    """Its `state` is only a copy of where it is."""

    observation_space, action_space = gym.spaces.Box(-99, 99, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.state = self.place = np.zeros(1, np.float32)
        return self.state, {}

    def step(self, action):
        self.state = self.place = self.place + np.float32(action)
        return self.state, 0.0, False, False, {}


def test_a_state_that_does_not_take_effect_is_refused():
    with pytest.raises(InputError, match="another next state"):
        discretize(Forgetful(), LINE, discount=0.9)
    with pytest.raises(InputError, match="another reward"):
        discretize(gym.wrappers.NormalizeReward(gym.make("Pendulum-v1")), SWING, [0], None, 0.9)


@pytest.mark.parametrize(("axes", "samples"), [([np.arange(1e3)] * 4, None), (LINE, 10**6)])
def test_a_huge_grid_is_refused_before_any_step(axes, samples):
    with pytest.raises(InputError, match=r"too large.*limit is"):
        discretize(pytest.fail, axes, PUSHES, np.zeros((1, len(axes))), 0.9, samples=samples)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"axes": LINE[0]}, "list of 1 to"),
        ({"axes": [LINE[0][::-1]]}, "rise"),
        ({"periodic": {0: 1}}, "length of that axis"),
        ({"periodic": {1: 9}}, "from 0 to 0"),
        ({"periodic": [0]}, "map axes"),
        ({"actions": [1, 1]}, "twice"),
        ({"starts": [0.0]}, r"\(N, 1\)"),
        ({"starts": None}, "needs starts"),
        ({"budgets": [1, 2]}, "1 costs"),
        ({"step": lambda s, a, rng: (s, s, s, False)}, "shapes"),
        ({"step": lambda s, a, rng: (s, s[:, 0])}, "four arrays"),
        ({"step": lambda s, a, rng: (s * np.nan, s[:, 0], s, False)}, "next state that is not"),
        ({"step": gym.make("Taxi-v4")}, "Box"),
        ({"step": gym.make("Pendulum-v1")}, "2 numbers"),
        ({"step": gym.make("MountainCar-v0")}, "not in the environment's"),
    ],
)
def test_bad_arguments_are_refused(change, words):
    given = {"step": regulator(), "axes": LINE, "actions": PUSHES, "starts": [[0.0]]}
    with warnings.catch_warnings(action="ignore"), pytest.raises(InputError, match=words):
        discretize(**given | change, discount=0.9)
