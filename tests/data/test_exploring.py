"""Models over finitely many observations: from exploring or from a log, and acting by them."""

import gymnasium as gym
import numpy as np
import pytest
from exploring import blackjack_return
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

import cirl_agents as ca
import cirl_envs
from cirl_agents.data.models import doubted
from cirl_agents.solvers.leaning import _cost_error
from cirl_envs.errors import each_warning_once
from cirl_envs.wrappers import AddCosts


class Hidden(gym.Env):
    """A toy-text environment that shows neither its table nor its mask."""

    def __init__(self, name):
        self._inner = gym.make(name).unwrapped
        self.observation_space = self._inner.observation_space
        self.action_space = self._inner.action_space

    def reset(self, *, seed=None, options=None):
        return self._inner.reset(seed=seed)[0], {}

    def step(self, action):
        return *self._inner.step(action)[:4], {}


class Lock(gym.Env):
    """One action of four leads on, and the others back to the start. The last digit opens it."""

    action_space = MultiDiscrete([2, 2], start=[1, -1])
    observation_space = Dict([("place", Discrete(21, start=5)), ("half", Box(0, 10, (1,)))])

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return self._shown(), {}

    def step(self, action):
        right = action.tolist() == [1 + self.place % 2, -(self.place % 3 == 0)]
        self.place = (self.place + 1) * right
        return self._shown(), float(self.place == 20), self.place == 20, False, {}

    def _shown(self):
        return {"half": np.float32([self.place * 0.1]), "place": self.place + 5}


@pytest.fixture(scope="module")
def lock():
    return ca.explore(Lock(), 0.9, steps=4000, seed=0)


@pytest.mark.filterwarnings("ignore:The model has no step from")
def test_blackjack_is_played_well_and_a_log_of_it_is_fitted():
    env = gym.make("Blackjack-v1", sab=False, disable_env_checker=True)
    with pytest.warns(ca.DataWarning, match="still untried"):
        model = ca.explore(env, 1.0, steps=4000, seed=1, unseen="pool")
    with pytest.warns(ca.ModelWarning, match="leans on pairs that were hardly seen"):
        solution = ca.solve(model.cmdp, None)
    agent, best = model.agent(solution), blackjack_return()
    assert best == pytest.approx(-0.0466, abs=1e-4)
    assert blackjack_return(lambda seen: agent.predict(seen, deterministic=True)[0]) > best - 0.1
    assert agent.unseen < 10  # of 280

    total, hit = model.observations[:, :1], model.actions == 1
    rewards = ca.LinearRewards(
        np.stack([hit * (total - 15) / 5 * ~model.cmdp.terminal[:, None]], axis=-1)
    )
    expert = ca.solve(
        model.cmdp.replace(reward=-2 * rewards.features[..., 0], counts=None), ca.Entropy(1)
    )
    demos = ca.collect(env, model.agent(expert), 300, seed=2)
    assert demos.states.shape[1:] == (3,)
    fit = ca.fit_reward(model.cmdp, demos, rewards, estimator="likelihood")
    assert fit.weights == pytest.approx([-2], abs=3 * fit.standard_errors[0])


@pytest.mark.parametrize(
    ("name", "steps", "error"), [("FrozenLake-v1", 8000, 0.1), ("Taxi-v4", 14_000, 0.25)]
)
def test_a_hidden_table_is_found_with_no_false_alarm(name, steps, error):
    true = cirl_envs.from_gymnasium(gym.make(name), 0.99)
    best = ca.solve(true, None).expected_return
    model = ca.explore(Hidden(name), 0.99, steps=steps, seed=1)
    solution = ca.solve(model.cmdp, None)
    assert (solution.doubts, model.coverage.fraction, model.cmdp.counts.sum()) == ((), 1, steps)
    assert solution.expected_return == pytest.approx(best, abs=error)
    assert np.array_equal(model.observations, np.arange(true.n_states))
    assert ca.evaluate_policy(true, solution.policy).expected_return > 0.93 * best


def test_it_opens_a_lock_that_a_random_walk_never_would(lock):
    solution = ca.solve(lock.cmdp.replace(counts=None), None)
    assert solution.expected_return == pytest.approx(0.9**19)
    assert lock.cmdp.state_names[3] == "(8, 0.3)"
    assert lock.actions.tolist() == [[1, -1], [1, 0], [2, -1], [2, 0]]
    for env in (Lock(), gym.vector.SyncVectorEnv([Lock] * 2)):
        demos = ca.collect(env, lock.agent(solution), 2, max_steps=30)
        assert demos.lengths.tolist() == [20, 20]
    assert ca.log_likelihood(solution, demos, cmdp=lock.cmdp) == pytest.approx(0)
    with pytest.raises(ca.InputError, match=r"agent\(solution\)"):
        ca.collect(Lock(), solution, 1)


def test_unknown_observations_are_named(lock):
    agent = lock.agent(np.full((21, 4), 0.25))
    with pytest.warns(ca.DataWarning, match=r"no step from the observation \(6, 7\)"):
        actions, _ = agent.predict({"place": [6] * 50, "half": [[7]] * 50})
    assert (agent.unseen, len(np.unique(actions, axis=0))) == (50, 4)
    log = ca.Demonstrations.from_episodes([([[5, 0], [6, 7], [5, 0]], [[1, -1], [1, 0]])])
    with pytest.raises(ca.InputError, match=r"step 1: the model has no state '\(6, 7\)'"):
        ca.clone_policy(lock.cmdp, log)
    log = ca.Demonstrations.from_episodes([([[5, 0], [6, 7]], [[1, -1]])])  # only at its end
    assert ca.estimate_occupancy(lock.cmdp, log)[0, 0] == pytest.approx(0.1)


def test_costs_budgets_masks_and_a_horizon_carry_over():
    true = gym.make("cirl/PaperGrid-v0").unwrapped.cmdp
    true = true.replace(allowed=np.arange(144).reshape(36, 4) % 7 > 0, horizon=8)
    env = AddCosts(gym.make("cirl/Tabular-v0", cmdp=true), lambda states, actions: actions)
    model = ca.explore(env, 0.9, budgets={"cost_2": 4}, steps=3000, seed=0, horizon=8)
    seen = model.cmdp.counts > 0
    assert np.array_equal(seen[seen.any(axis=1)], true.allowed[seen.any(axis=1)])
    assert np.allclose(model.cmdp.costs[seen][:, :2], true.costs[seen])
    solution = ca.solve(model.cmdp.replace(counts=None), ca.Entropy(1.0))
    demos = ca.collect(env, model.agent(solution), 50, seed=0)
    assert (demos.costs[:, 2] * 0.9**demos.times).sum() / 50 == pytest.approx(4, abs=0.7)


def test_one_lucky_step_is_doubted_however_long_the_plan():
    """A jump was tried once and worked. The safe action is well known."""
    safe = [([*range(41)], [0] * 40)] * 30
    log = ca.Demonstrations.from_episodes([*safe, ([0, 5], [1])], terminated=[1] * 30 + [0])
    cmdp = ca.estimate_model(log, 1.0).cmdp
    with pytest.warns(ca.ModelWarning, match="1 of its 36 .* action 1 in state 0") as caught:
        solution = ca.solve(cmdp.replace(reward=-1.0 * ~cmdp.terminal), None)
    assert solution.doubts == (str(caught[0].message),)
    assert ca.solve(cmdp.replace(reward=1.0 * ~cmdp.terminal), None).doubts == ()


def test_a_log_of_observations_is_numbered_whatever_its_dtype():
    walk = np.array([[0, 0.1], [2, 0.1], [-0.0, 0.1], [10, -0.3]])
    logs = [
        ca.Demonstrations.from_episodes([(walk.astype(x), [0, 0, 1])], terminated=[1]) for x in "fd"
    ]
    model = ca.estimate_model(logs[0], 0.5)
    assert model.cmdp.state_names == ("(0, 0.1)", "(2, 0.1)", "(10, -0.3)")
    assert np.array_equal(model.observations, walk[[0, 1, 3]])
    assert model.cmdp.terminal.tolist() == [False, False, True]
    assert np.array_equal(*(ca.estimate_occupancy(model.cmdp, log) for log in logs))
    agent = model.agent(np.array([1, 0, 0]))
    assert (agent.predict((0, 0.1))[0], agent.predict(walk[:2])[0].tolist()) == (1, [1, 0])


def test_logged_actions_that_have_their_start_already_are_not_shifted_again():
    env = gym.Env()
    env.observation_space, env.action_space = Discrete(1), Discrete(3, start=-1)
    log = ca.load_demonstrations({"episode": [0] * 4, "state": [0] * 4, "action": [-1, 0, 1, 1]})
    model = ca.estimate_model(log, 0.9)
    assert model.agent([2]).predict(0)[0] == 1
    with pytest.raises(ca.InputError, match="the number -1"):
        model.agent([2], env)


def test_what_is_not_finitely_many_is_refused():
    cart = gym.make("CartPole-v1")
    clock = ca.Demonstrations(np.arange(1000)[:, None], np.zeros(1000), [0, 1000])
    for call, message in (
        (lambda: ca.explore(cart, 0.9, steps=10**7, seed=0), "look continuous.*discretize"),
        (lambda: ca.estimate_model(ca.collect(cart, lambda x: [0], 3), 0.9), "look continuous"),
        (lambda: ca.estimate_model(clock, 0.9), "hardly repeat"),
        (lambda: ca.explore(gym.make("Pendulum-v1"), 0.9), "finitely many actions"),
        (lambda: ca.explore(gym.make_vec("Taxi-v4"), 0.9), "one environment"),
        (lambda: ca.explore(gym.make("cirl/PaperGrid-v0"), 0.9, budgets={"x": 1}), "no cost"),
    ):
        with pytest.raises(ca.InputError, match=message):
            call()


def test_observations_that_hide_the_state_are_doubted():
    blind = gym.wrappers.TransformObservation(
        gym.make("FrozenLake-v1", is_slippery=False),
        lambda state: np.array([state % 4]),
        MultiDiscrete([4]),
    )
    with pytest.warns(ca.DataWarning, match="are not states|not stand one to one") as caught:
        model = ca.explore(blind, 0.9, steps=2000, seed=0)
    assert model.doubts == (str(caught[1].message),)
    swinging = ca.Demonstrations(np.resize([0, 1, 2, 1], (200, 1)), [0] * 200, [0, 200])
    with pytest.warns(ca.DataWarning, match="are not states"):
        ca.estimate_model(swinging, 0.9)


def test_a_second_doubt_is_not_taken_for_a_repeat_of_the_first():
    model, shown = ca.estimate_model(ca.Demonstrations([0, 0], [0, 0], [0, 2]), 0.9), []
    with each_warning_once(shown.append):
        doubted(model, "Hidden state.", "Untried actions.")
    assert [*map(str, shown)] == ["Hidden state.", "Untried actions."]


def test_states_inside_a_wrapper_keep_the_numbers_that_collect_records():
    env = gym.wrappers.TransformObservation(
        gym.make("FrozenLake-v1", is_slippery=False),
        lambda state: np.array([state % 4, state // 4]),
        MultiDiscrete([4, 4]),
    )
    model = ca.explore(env, 0.9, steps=600, seed=0)
    assert model.observations[6].tolist() == [2, 1]
    solution = ca.solve(model.cmdp, None)
    demos = ca.collect(env, model.agent(solution), 1)
    occupancy = ca.estimate_occupancy(model.cmdp, demos)
    assert (occupancy * model.cmdp.reward).sum() / 0.1 == pytest.approx(0.9**5)


@pytest.mark.parametrize("unseen", ["forbid", "stay", "pool"])
@pytest.mark.parametrize("steps", [2, 200])
@pytest.mark.filterwarnings("ignore::cirl_agents.DataWarning")
def test_no_guess_opens_a_masked_action(unseen, steps):
    allowed = np.array([[1, 0, 0], [1, 0, 0], [0, 1, 1]], bool)
    true = cirl_envs.CMDP(np.eye(3)[[[1] * 3, [2] * 3, [0] * 3]], [1, 0, 0], 0.9, allowed=allowed)
    env = gym.make("cirl/Tabular-v0", cmdp=true)
    model = ca.explore(env, 0.9, steps=steps, seed=0, unseen=unseen)
    assert not model.cmdp.allowed[~allowed].any()
    assert model.coverage.forbidden == 0


def one_step_log(actions, **columns):
    count = len(actions)
    ends = {"offsets": np.arange(count + 1), "terminated": [True] * count}
    return ca.Demonstrations([0] * count, actions, **ends, **columns)


@pytest.mark.parametrize("kind", ["rewards", "costs"])
def test_a_few_steps_are_not_enough_where_rewards_or_costs_are_random(kind, tmp_path):
    actions = np.arange(10) % 2
    columns = {"rewards": 0.1 + 0.2 * actions, "costs": np.full(10, 0.7)}
    assert not ca.solve(ca.estimate_model(one_step_log(actions, **columns), 1.0).cmdp, None).doubts
    columns[kind][0] += 1e-3
    cmdp = ca.estimate_model(one_step_log(actions, **columns), 1.0).cmdp
    cirl_envs.save_cmdp(cmdp, tmp_path / "model.npz")
    with pytest.warns(ca.ModelWarning, match="fewer than 20 times"):
        ca.solve(cirl_envs.load_cmdp(tmp_path / "model.npz"), None)
    assert not ca.solve(cmdp.replace(reward=cmdp.reward, costs=cmdp.costs), None).doubts


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_a_budget_on_a_rare_cost_is_doubted_until_the_log_shows_it_often(unit):
    def plan(steps, budget):
        actions = np.arange(steps) % 2
        log = one_step_log(actions, rewards=actions, costs=unit * (np.arange(steps) % 100 == 1))
        return ca.solve(ca.estimate_model(log, 1.0, budgets=[budget * unit]).cmdp, None)

    with pytest.warns(ca.ModelWarning, match="may break its budget"):
        plan(400, 0.01)
    assert plan(400, 0.05).doubts == plan(20_000, 0.01).doubts == ()


@pytest.mark.parametrize(("discount", "horizon"), [(0.7, None), (0.9, 3)])
def test_the_error_of_a_planned_cost_is_its_spread_over_logs(discount, horizon):
    rng, planned, errors = np.random.default_rng(0), [], []
    states, policy = np.repeat([0, 1], 100), np.ones((2, 1))
    for _ in range(100):
        reached, costs = rng.random(200) < 0.2 + 0.6 * states, rng.normal(states, 0.5)
        log = ca.Demonstrations(
            states, [0] * 200, np.arange(201), next_states=reached * 1, costs=costs
        )
        cmdp = ca.estimate_model(log, discount, horizon=horizon).cmdp.replace(initial=[1, 0])
        plan = ca.evaluate_policy(cmdp, policy)
        planned.append(plan.expected_costs[0])
        errors.append(_cost_error(cmdp, cmdp._tally, plan.visits, 0))
    assert np.mean(errors) == pytest.approx(np.std(planned), rel=0.15)


def test_a_cost_that_remembers_and_an_ending_by_the_clock_are_doubted():
    states, actions = np.zeros((2000, 1)), np.random.default_rng(0).integers(2, size=2000)
    remembering = ca.Demonstrations(states, actions, [0, 2000], costs=actions * np.roll(actions, 1))
    with pytest.warns(ca.DataWarning, match="depends on the step before"):
        ca.estimate_model(remembering, 0.9)
    timed = ca.Demonstrations(states, actions, np.arange(0, 2001, 20), terminated=[True] * 100)
    with pytest.warns(ca.DataWarning, match="depends on the time"):
        ca.estimate_model(timed, 1.0)
