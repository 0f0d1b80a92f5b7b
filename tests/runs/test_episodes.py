"""One model at discount 1 or with a horizon, from the command line."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from episodic import convex, ending_model, highs, induction, simulate

import cirl_agents as ca
from cirl_agents.sweeps.file import read_sweep
from cirl_envs import load_cmdp, save_cmdp

DURATIONS = [(1.0, None), (1.0, 6), (0.8, 6)]


def stored(discount, horizon):
    """The model in m.npz, which states another discount, and the flags that give it this one."""
    cmdp = ending_model(1, discount=discount, horizon=horizon)
    save_cmdp(cmdp.replace(discount=0.5, horizon=None), "m.npz")
    return cmdp, f"--env m.npz --discount {discount}" + f" --horizon {horizon}" * bool(horizon)


@pytest.mark.parametrize(("discount", "horizon"), DURATIONS)
def test_a_solve_is_stored_whole(cirl, score, discount, horizon):
    cmdp, flags = stored(discount, horizon)
    cirl(f"train --task rl {flags} --out run")
    run, (objective, (visits,), price) = ca.load_run("run"), convex([cmdp])
    assert json.loads(Path("run/run.json").read_text())["version"] == 2
    assert run.result.visits.ravel() == pytest.approx(visits, abs=1e-4)
    total = visits.reshape(-1, cmdp.allowed.size).sum(axis=0) @ cmdp.reward.ravel()
    first = run.result.values[0] if horizon else run.result.values
    found = score("run --episodes 4000")
    returns = [run.summary["return"], run.curves[-1]["return"], cmdp.initial @ first]
    assert [*returns, found["expected_return"]] == pytest.approx([total] * 4, abs=1e-3)
    assert (found["objective"], *found["multipliers"]) == pytest.approx((objective, price), 1e-3)
    rolled = found["rollouts"]["expected_return"]
    assert abs(rolled["mean"] - total) < rolled["high"] - rolled["low"] < 0.1 * abs(total)


@pytest.mark.parametrize(("discount", "horizon"), DURATIONS)
def test_a_fit_and_its_curve_agree_with_the_library(cirl, discount, horizon):
    cmdp, flags = stored(discount, horizon)
    demos = simulate(cmdp, ca.solve(cmdp, ca.Entropy()).policy, 300)
    ca.save_demonstrations(demos, "log.csv")
    pairs = [(s, a, cmdp.reward[s, a]) for s in range(7) for a in range(3)]
    pd.DataFrame(pairs, columns=["state", "action", "pay"]).to_csv("f.csv", index=False)
    cirl(f"train {flags} --demos log.csv --features f.csv --out run")
    run, rewards = ca.load_run("run"), ca.LinearRewards(cmdp.reward[..., None])
    fit = ca.fit_reward(cmdp, demos, rewards, estimator="likelihood")
    assert run.result.weights == pytest.approx(fit.weights)
    assert run.uncertainty.intervals == pytest.approx(ca.uncertainty(fit, cmdp, demos).intervals)
    # The one feature is the true reward, so on every step the two returns differ by its weight.
    assert len(run.curves) > 1
    for point in run.curves:
        assert point["return"] * point["weight/pay"] == pytest.approx(point["learned_return"])


def test_another_horizon_is_planned_anew(cirl, score):
    cmdp, flags = stored(1.0, 6)
    cirl(f"train --task rl {flags} --regularizer none --budgets inf --out run")
    found = score("run --horizon 3 --discount 0.7")
    assert (found["policy"], found["duration"]) == ("replanned", "discount 0.7, horizon 3")
    best = [highs(x.unconstrained())[0] for x in (cmdp, cmdp.replace(horizon=3, discount=0.7))]
    assert [found["before"]["return"], found["expected_return"]] == pytest.approx(best)
    assert "is for 6 steps" in cirl("evaluate run --horizon 3 --policy stored", 1).err


def test_a_horizon_alone_means_discount_1_unless_one_is_stated(cirl, score):
    Path("moves.csv").write_text("state,action,next_state,reward\na,go,b,1\nb,go,a,2\nb,stay,b,0\n")
    for index, (env, discount) in enumerate(
        [("moves.csv", 1), ("FrozenLake-v1", 1), ("cirl/PaperGrid-v0", 0.9)]
    ):
        cirl(f"train --task rl --env {env} --horizon 4 --out run{index}")
        config = ca.load_run(f"run{index}").config
        assert (config["discount"], config["horizon"]) == (discount, 4)
    table = load_cmdp("moves.csv", 1.0, horizon=4)
    best = table.initial @ induction(table, table.reward)[1][0]
    assert score("run0 --env moves.csv --policy replanned")["objective"] == pytest.approx(best)


def test_cliff_walking_takes_13_steps(cirl, score):
    cirl("train --task rl --env CliffWalking-v1 --discount 1 --regularizer none --out run")
    found = score("run")
    assert (found["expected_return"], found["rollouts"]["expected_return"]["mean"]) == (-13, -13)


def test_the_first_step_places_a_log_in_an_estimated_model(cirl):
    cmdp = ending_model(1, horizon=5)
    ca.save_demonstrations(simulate(cmdp, ca.solve(cmdp, ca.Entropy()).policy, 200), "zero.csv")
    pd.read_csv("zero.csv").eval("step = step + 2020").to_csv("years.csv", index=False)
    flags = "--features states --ridge 0.1 --intervals none --horizon 5"
    assert "--first-step 2020" in cirl(f"train --demos years.csv {flags}", 1).err
    cirl(f"train --demos years.csv {flags} --first-step 2020 --out years")
    cirl(f"train --demos zero.csv {flags} --out zero")
    years, zero = ca.load_run("years"), ca.load_run("zero")
    assert (years.cmdp.discount, years.cmdp.horizon) == (1, 5)
    assert years.result.weights == pytest.approx(zero.result.weights)
    assert "add --horizon" in cirl("train --demos zero.csv --discount 0.9 --first-step 1", 1).err


def test_a_run_with_a_horizon_is_an_expert_and_a_reference(cirl, score):
    _, flags = stored(1.0, 6)
    cirl(f"train --task rl {flags} --out first")
    cirl(f"train {flags} --expert first --regularizer kl --reference first --radius 1 --out run")
    first, run = ca.load_run("first"), ca.load_run("run")
    assert run.summary["expert/return"] == pytest.approx(first.summary["return"])
    assert run.result.regularizer.reference == pytest.approx(first.result.policy)
    assert score("run")["objective"] == pytest.approx(run.summary["objective"])
    assert "is for 6 steps" in cirl("train --env m.npz --horizon 5 --expert first", 1).err


def test_the_search_for_a_radius_grows_past_loops_that_pay(cirl):
    Path("moves.csv").write_text(
        "state,action,next_state,reward,terminated,initial\n"
        "a,wait,a,-2,0,1\na,turn,a,-2,0,1\na,leave,b,-2,1,1\n"
    )
    Path("f.csv").write_text("state,step\na,1\n")
    cirl("train --env moves.csv --discount 1 --features f.csv --out run")
    assert ca.load_run("run").result.weights == pytest.approx([-2], abs=0.25)


def test_remedies_are_flags_of_the_command(cirl):
    assert "with --horizon, or use --discount 0.99" in cirl("train --discount 1", 1).err
    cirl("train --task rl --env Taxi-v4 --out run")
    said = cirl("evaluate run --discount 1", 1).err
    assert "--horizon" in said
    assert "--regularizer" not in said


def test_a_horizon_counts_towards_a_large_model(cirl):
    said = cirl("train --horizon 3000 --bound l1", 1).err
    assert "36 states at each of 3,000 steps" in said


def test_a_sweep_checks_the_discount_with_the_horizon():
    text = "[settings]\ntask = 'rl'\ndiscount = 1.0\n[grid]\n{} = [2, 3]\n"
    Path("sweep.toml").write_text(text.format("horizon"))
    assert [cell["horizon"] for cell in read_sweep(Path("sweep.toml")).cells] == [2, 3]
    Path("sweep.toml").write_text(text.format("regularizer_weight"))
    with pytest.raises(ValueError, match="no state is terminal"):
        read_sweep(Path("sweep.toml"))


def test_a_discounted_run_keeps_the_first_version(cirl):
    cirl("train --episodes 20 --radius 1 --out run")
    assert json.loads(Path("run/run.json").read_text())["version"] == 1
    with np.load("run/result.npz") as file:
        assert json.loads(file["header"].tobytes())["version"] == 1
