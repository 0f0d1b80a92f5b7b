import numpy as np
import pytest

import cirl_agents as ca
from cirl_envs import load_cmdp


def test_rollouts_agree_with_the_exact_score(cirl, score):
    cirl("train --task rl --out run")
    found = score("run --episodes 500")
    assert found["expected_return"] == pytest.approx(2.9443825155)
    assert found["expected_costs"] == pytest.approx([0.02, 0.02])
    assert (found["reward"], found["policy"], found["broken_budgets"]) == ("true", "stored", [])
    simulated = found["rollouts"]["expected_return"]
    width = simulated["high"] - simulated["low"]
    assert abs(simulated["mean"] - 2.9443825155) < width < 0.3


def test_a_stored_policy_can_break_other_budgets(cirl, score):
    cirl("train --task rl --out run")
    flags = "run --budgets 0.015 inf --episodes 0"
    found = score(flags)
    assert (found["budgets"], found["broken_budgets"]) == ([0.015, None], ["upper"])
    assert "BROKEN" in cirl(f"evaluate {flags}").out
    found = score(f"{flags} --policy replanned")
    assert found["broken_budgets"] == []
    assert found["expected_costs"][0] == pytest.approx(0.015)


def test_a_learned_reward_is_planned_again(cirl, score):
    cirl("train --episodes 100 --out run")
    run = ca.load_run("run")
    free = run.cmdp.unconstrained()
    expected = ca.evaluate_policy(free, run.result.solve(free).policy)
    found = score("run --unconstrained --episodes 0")
    assert (found["policy"], found["budgets"]) == ("replanned", [None, None])
    assert found["expected_return"] == pytest.approx(expected.expected_return)
    assert found["expected_costs"] == pytest.approx(expected.expected_costs)


@pytest.mark.parametrize("rewards", [True, False])
def test_weights_move_to_a_map_of_another_size(cirl, score, write_map, expert, rewards):
    cirl("train --env true.toml --demos demos.csv --out run")
    cells = "G...\n.hh.\n....\n...."
    write_map("other.toml", cells, rewards=rewards)
    true = load_cmdp(write_map("truth.toml", cells))
    fit = ca.load_run("run").result
    by_state = fit.rewards.features @ fit.weights
    by_cell = {".": by_state[0], "h": by_state[3], "G": by_state[5]}
    learned = true.replace(reward=[by_cell[cell] for cell in cells.replace("\n", "")])
    planned = ca.solve(learned, ca.Entropy(1.0))
    assert np.abs(planned.occupancy - ca.solve(true, ca.Entropy(1.0)).occupancy).sum() < 0.1

    found = score("run --env other.toml")
    expected = ca.evaluate_policy(true if rewards else learned, planned.policy)
    assert found["reward"] == ("true" if rewards else "learned")
    assert found["expected_return"] == pytest.approx(expected.expected_return)
    simulated = found["rollouts"]["expected_return"]
    assert (
        np.abs(simulated["mean"] - found["expected_return"]) < simulated["high"] - simulated["low"]
    )


@pytest.mark.parametrize(
    ("training", "message"),
    [
        ("--features cells", "The other map has the cell 'm'"),
        ("--features states", "--features cells"),
        ("--task rl", "--policy replanned"),
    ],
)
def test_what_cannot_move_is_refused(cirl, write_map, training, message):
    write_map("map.toml")
    write_map("other.toml", "..mG", more="m = { reward = -3.0 }")
    cirl(f"train --env map.toml {training} --out run")
    assert message in cirl("evaluate run --env other.toml", status=1).err


@pytest.mark.parametrize("features", ["cells", "contrasts"])
def test_a_loaded_fit_follows_the_symbols_to_another_map(cirl, write_map, expert, features):
    cirl(f"train --env true.toml --demos demos.csv --features {features} --out run")
    run = ca.load_run("run")
    mirrored = load_cmdp(write_map("mirrored.toml", "G.h...\n..h.#.\n......"))
    visits = run.result.solve(mirrored).occupancy.sum(axis=1).reshape(3, 6)[:, ::-1]
    assert visits.ravel() == pytest.approx(run.result.occupancy.sum(axis=1), abs=1e-6)
