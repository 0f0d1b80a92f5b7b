import gymnasium as gym
import numpy as np
import pytest

import cirl_agents as ca
import cirl_envs


def log(*rows, header="episode state action next_state terminated cost"):
    return ca.load_demonstrations(dict(zip(header.split(), zip(*rows, strict=True), strict=True)))


def dense(cmdp):
    return cmdp.transitions.toarray().reshape(cmdp.n_states, cmdp.n_actions, -1)


def test_counts_by_hand():
    demos = log(
        (0, "hall", "go", "ward", 0, 1.0),
        (0, "ward", "wait", "exit", 1, 0.0),
        (1, "hall", "go", "hall", 0, 2.0),
        (1, "hall", "go", "ward", 0, 6.0),
        (2, "ward", "go", "hall", 0, 0.0),
    )
    model = ca.estimate_model(demos, 0.9, budgets={"Cost": 30})
    cmdp = model.cmdp
    assert (cmdp.state_names, cmdp.action_names) == (("exit", "hall", "ward"), ("go", "wait"))
    assert cmdp.terminal.tolist() == [True, False, False]
    assert cmdp.allowed[1:].tolist() == [[True, False], [True, True]]
    assert dense(cmdp)[1, 0] == pytest.approx([0, 1 / 3, 2 / 3])
    assert cmdp.initial == pytest.approx([0, 2 / 3, 1 / 3])
    assert (cmdp.costs[1, 0, 0], cmdp.budgets.tolist(), cmdp.reward) == (3, [30], None)
    assert "cover 3 of 4 state-action pairs (75.0%)" in str(model.coverage)
    assert (model.coverage.forbidden, model.coverage.forced_steps) == (1, 3)

    staying = ca.estimate_model(demos, 0.9, unseen="stay").cmdp
    assert staying.allowed.all()
    assert (dense(staying)[1, 1, 1], staying.costs[1, 1, 0]) == (1, 6)


def test_a_long_log_gives_the_true_model():
    env = gym.make("cirl/CliffGrid-v0")
    truth, policy = env.unwrapped.cmdp, np.full((24, 4), 0.25)
    model = ca.estimate_model(ca.collect(env, policy, 40_000, seed=0), truth.discount)
    assert np.array_equal(model.cmdp.terminal, truth.terminal)
    noise = 2.5 / np.sqrt(np.maximum(model.coverage.counts, 1))  # five standard errors at most
    assert (np.abs(dense(model.cmdp) - dense(truth)).max(axis=2) < noise).all()
    found, exact = (ca.evaluate_policy(cmdp, policy) for cmdp in (model.cmdp, truth))
    assert found.expected_costs == pytest.approx(exact.expected_costs, abs=0.01)
    assert found.expected_return == pytest.approx(exact.expected_return, abs=0.01)


def test_cut_off_steps_count_against_termination():
    rows = (0, 0, 0, 0), (0, 0, 0, 1), (1, 0, 0, 0), (2, 0, 0, 0)
    model = ca.estimate_model(log(*rows, header="episode state action terminated"), 0.9)
    assert model.cmdp.state_names == ("0", "(end)")
    assert dense(model.cmdp)[0, 0].tolist() == [0.75, 0.25]
    again = ca.estimate_model(model.demonstrations, 0.9)
    assert np.array_equal(dense(again.cmdp), dense(model.cmdp))


def test_a_dead_end_is_no_way_around_a_budget():
    demos = log((0, 0, 0, 0, 0, 1.0), (0, 0, 1, 1, 0, 0.0))
    with pytest.warns(UserWarning, match="1 of 1 episodes stop where the log never shows"):
        model = ca.estimate_model(demos, 0.9, budgets=[5])
    assert (model.coverage.dead_ends, model.cmdp.terminal.any()) == (1, False)
    with pytest.raises(ca.InfeasibleError):
        ca.solve(model.cmdp.replace(reward=np.zeros(2)), ca.Entropy(1.0))


def test_scattered_numbers_become_labels_and_close_ones_stay():
    header = "episode state action"
    demos = log((0, 10001, 7), (0, 2_000_000_000, 7), (0, 10001, 7), header=header)
    model = ca.estimate_model(demos, 0.9)
    assert (model.cmdp.state_names, model.cmdp.action_names) == (("10001", "2000000000"), ("7",))
    assert model.demonstrations.states.tolist() == [0, 1, 0]
    assert ca.log_likelihood(np.ones((2, 1)), demos, cmdp=model.cmdp) == 0
    close = ca.estimate_model(log((0, 1, 0), (0, 3, 0), (0, 1, 0), header=header), 0.9)
    assert (close.cmdp.n_states, close.cmdp.state_names, close.coverage.states) == (4, None, 2)


def test_ids_too_long_to_be_indices(tmp_path):
    text = "episode,state,action,next_state\n0,12345678901,0,5\n0,5,0,12345678901\n1,5,0,\n"
    (tmp_path / "log.csv").write_text(text)
    cmdp = ca.estimate_model(ca.load_demonstrations(tmp_path / "log.csv"), 0.9).cmdp
    assert cmdp.state_names == ("12345678901", "5")
    assert dense(cmdp)[:, 0].tolist() == [[0, 1], [1, 0]]


@pytest.mark.filterwarnings("ignore:.* episodes stop where")
@pytest.mark.parametrize("seed", range(40))
def test_any_log_is_possible_in_its_own_model(seed):
    from cirl_agents.data.checks import check_demonstrations

    rng = np.random.default_rng(seed)
    episodes = [
        (rng.integers(9, size=n + rng.integers(2)) * (1 + seed % 3), rng.integers(3, size=n))
        for n in rng.integers(1, 5, size=4)
    ]
    ended = rng.random(4) < 0.5 if seed % 2 else None
    demos = ca.Demonstrations.from_episodes(episodes, terminated=ended)
    model = ca.estimate_model(demos, 0.9, unseen=("stay", "pool", "forbid")[seed // 3 % 3])
    checked = check_demonstrations(model.cmdp, model.demonstrations)  # or it warns or raises
    assert not model.cmdp.terminal[checked.states].any()
    assert model.coverage.counts.sum() == len(demos.states)


def test_weights_are_recovered_with_no_model():
    rng = np.random.default_rng(0)
    features, weights = rng.normal(size=(6, 3, 2)), np.array([0.5, -0.3])
    moves = rng.dirichlet(np.ones(6), (6, 3))
    truth = cirl_envs.CMDP(moves, np.full(6, 1 / 6), 0.9, reward=features @ weights)
    env = gym.make("cirl/Tabular-v0", cmdp=truth, max_episode_steps=10)
    model = ca.estimate_model(ca.collect(env, ca.solve(truth, ca.Entropy(1.0)), 3000, seed=0), 0.9)
    rewards = ca.LinearRewards(features)
    fit = ca.fit_reward(model.cmdp, model.demonstrations, rewards, estimator="likelihood")
    assert fit.weights == pytest.approx(weights, abs=0.03)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budgets": {"fuel": 1}}, "'fuel', which is no cost. The log's costs are 'cost'"),
        ({"budgets": [1, 2]}, "one for each cost"),
        ({"unseen": "guess"}, "'forbid' or 'stay'"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        ca.estimate_model(log((0, 0, 0, 0, 0, 1.0)), 0.9, **options)


def test_too_many_pairs_are_refused():
    steps = np.arange(20_000)
    with pytest.raises(ValueError, match="exceed the limit"):
        ca.estimate_model(ca.Demonstrations(steps, steps, [0, len(steps)]), 0.9)
