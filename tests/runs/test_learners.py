"""The model-free learners from the command line."""

from pathlib import Path

import pytest

import cirl_agents as ca
from cirl_agents.runs import metrics
from cirl_agents.runs.settings import TrainConfig
from cirl_agents.runs.train import train

STEPS = {"sampled-npg": 200_000, "ppo": 8192}
OPTIMUM = 3.6403057882  # of the paper's grid with no regularizer


@pytest.mark.parametrize("solver", STEPS)
def test_a_short_run_is_graded_exactly(cirl, score, solver):
    printed = cirl(f"train --task rl --solver {solver} --steps {STEPS[solver]} --out run")
    run = ca.load_run("run")
    exact = ca.evaluate_policy(run.cmdp, run.result.policy)
    assert (run.config["regularizer"], run.result.converged) == ("none", False)
    assert run.summary["return"] == pytest.approx(exact.expected_return)
    assert run.summary["optimal/return"] == pytest.approx(OPTIMUM)
    assert run.summary["share_of_optimum"] == pytest.approx(exact.expected_return / OPTIMUM)
    assert run.curves[-1]["step"] == pytest.approx(STEPS[solver], rel=0.2)
    assert {"return", "estimated/return", "estimated/cost/upper"} <= run.curves[0].keys()
    assert Path("run/picture.png").exists()

    broken = [
        x
        for x, cost in zip(("upper", "lower"), exact.expected_costs, strict=True)
        if cost > 0.020001
    ]
    assert broken or solver != "ppo"  # Four updates are too few.
    assert printed.out.count("BROKEN") == len(broken)
    assert all(f"{name} costs" in run.warnings[-1] for name in broken)
    scored = score("run --episodes 10")
    assert scored["expected_costs"] == pytest.approx(exact.expected_costs)
    assert scored["broken_budgets"] == broken
    assert scored["metrics"]["share_of_optimum"] == run.summary["share_of_optimum"]


def test_entropy_when_asked_for(cirl):
    printed = cirl(
        "train --task rl --solver sampled-npg --regularizer entropy --budgets inf inf "
        "--steps 1000000 --out run"
    )
    run = ca.load_run("run")
    best = ca.solve(run.cmdp, ca.Entropy(1.0))
    assert run.summary["optimal/objective"] == pytest.approx(best.objective)
    assert run.summary["share_of_optimum"] > 0.99
    assert "BROKEN" not in printed.out


@pytest.mark.parametrize("solver", STEPS)
def test_ctrl_c_keeps_what_was_reached(listening, solver):
    seen = []

    def stop(stage, point):
        if metrics.ESTIMATED + metrics.RETURN in point:
            seen.append(point)
        if len(seen) == 2:
            raise KeyboardInterrupt

    run = train(TrainConfig(task="rl", solver=solver), listening(stop))
    assert run.status == "interrupted"
    assert run.result.steps == seen[-1]["step"]
    assert run.result.expected_return == pytest.approx(seen[-1]["return"])


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--solver ppo", 2, "--task rl"),
        ("--task rl --steps 9", 2, "--max-steps"),
        ("--task rl --solver ppo --max-steps 9", 2, "takes --steps"),
        ("--task rl --solver ppo --regularizer tsallis", 2, "--regularizer none"),
        ("--task rl --solver sampled-npg --regularizer-weight 2", 2, "no regularizer"),
        ("--task rl --solver ppo --budgets 0.001 0.001", 1, "budgets"),
    ],
)
def test_mistakes(cirl, flags, status, message):
    assert message in cirl(f"train {flags} --out run", status=status).err
    assert not Path("run").exists()
