import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cirl_agents as ca
from cirl_envs import CMDP, load_cmdp, save_cmdp

ROOT = Path(__file__).parents[2]


def test_the_scripts_run_with_no_flags():
    def run(*arguments):
        return subprocess.run(
            [sys.executable, *arguments], capture_output=True, text=True, check=True
        )

    trained = run(ROOT / "train.py")
    (folder,) = Path("runs").iterdir()
    assert "Without budgets" in trained.stdout
    assert "wandb sync" in trained.stdout
    summary = ca.load_run(folder).summary
    assert summary["error/occupancy"] < 0.1
    assert summary["unconstrained/error/occupancy"] < 0.1
    assert "Return, true reward" in run(ROOT / "evaluate.py", folder, "--episodes=10").stdout


@pytest.mark.parametrize("script", ["train.py", "evaluate.py"])
def test_help_imports_nothing_heavy(script):
    command = [sys.executable, "-X", "importtime", ROOT / script, "--help"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in shown.stderr.splitlines()}
    assert "--budgets" in shown.stdout
    assert "tyro" in imported
    assert not imported & {"numpy", "scipy", "gymnasium", "wandb", "matplotlib", "pandas"}


@pytest.mark.parametrize(
    ("flags", "expected_return", "multipliers"),
    [
        ("", 2.9443825155, [31.11439835, 5.03319806]),
        ("--solver=npg", 2.9443825155, [31.11439835, 5.03319806]),
        ("--regularizer none", 3.6403057882, [3.57172003, 0.55638363]),
    ],
)
def test_solving_the_papers_grid(cirl, flags, expected_return, multipliers):
    cirl(f"train --task rl --out run {flags}")
    run = ca.load_run("run")
    assert run.demonstrations is None
    assert run.summary["return"] == pytest.approx(expected_return, rel=1e-5)
    assert run.result.multipliers == pytest.approx(multipliers, rel=1e-3)
    assert run.curves[-1]["multiplier/upper"] == pytest.approx(multipliers[0], rel=1e-3)


@pytest.mark.parametrize("flag", ["", "--estimator occupancy"])
@pytest.mark.parametrize("rewards", [True, False])
def test_own_map_and_log_need_no_other_flag(cirl, write_map, expert, rewards, flag):
    write_map("map.toml", rewards=rewards)
    printed = cirl(f"train --env map.toml --demos demos.csv {flag} --out run")
    run = ca.load_run("run")
    assert np.abs(run.result.occupancy - expert.occupancy).sum() < 0.05
    bound = run.result.rewards.bound
    assert bound.radius == run.summary["radius"] < 20 if flag else bound is None
    free = load_cmdp("true.toml").unconstrained()
    truth = ca.solve(free, ca.Entropy(1.0))
    assert np.abs(run.result.solve(free).occupancy - truth.occupancy).sum() < 0.1
    assert "poorly" not in printed.err
    assert ("error/occupancy" in run.summary) == ("true reward" in printed.out) == rewards


@pytest.mark.parametrize("flag", ["", "--estimator occupancy"])
def test_a_bound_that_shapes_the_weights_is_reported(cirl, expert, flag):
    printed = cirl(f"train --env true.toml --demos demos.csv --radius 0.5 {flag} --out run")
    assert "(l1, radius 0.5) shaped the weights" in printed.out
    assert "explains the demonstrations poorly" in printed.err
    assert np.abs(ca.load_run("run").result.weights).sum() == pytest.approx(0.5)


def test_a_warning_is_shown_once_and_stored(cirl):
    Path("short.csv").write_text("episode,state,action\n0,0,3\n0,1,3\n1,2,3\n")
    printed = cirl(
        "train --env cirl/PaperGrid-v0 --demos short.csv --estimator occupancy --out run"
    )
    assert printed.err.count("too short for the discount") == 1
    assert ".py" not in printed.err
    assert any("too short for the discount" in text for text in ca.load_run("run").warnings)


def test_a_model_off_the_grid_keeps_its_names_as_text(cirl):
    rng = np.random.default_rng(0)
    cmdp = CMDP(
        rng.dirichlet(np.ones(3), (3, 2)),
        np.ones(3) / 3,
        0.5,
        reward=rng.random((3, 2)),
        costs=rng.random((3, 2, 1)),
        budgets=[5.0],
        constraint_names=["[/red]$\\x$"],
        state_names=["$\\y$", ":smile:", "c"],
    )
    save_cmdp(cmdp, "model.npz")
    assert "[/red]$\\x$" in cirl("train --env model.npz --out run").out
    assert Path("run/picture.png").exists()
    assert ca.load_run("run").summary["error/occupancy"] < 0.1


def test_the_seed_decides_the_episodes(cirl):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        cirl(f"train --episodes 20 --seed {seed} --out {name}")
    a, b, c = (ca.load_run(name).result.weights for name in "abc")
    assert np.array_equal(a, b)
    assert not np.array_equal(a, c)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--env nowhere.toml", "nowhere.toml"),
        ("--env cirl/Nothing-v0", "cirl/PaperGrid-v0"),
        ("--env Blackjack-v1 --way table", "has no CMDP"),
        ("--env blank.toml", "--demos"),
        ("--demos nowhere.csv --discount 0.9", "nowhere.csv"),
        ("--budgets 1", "upper, lower"),
        ("--budgets 0.001 0.001", "budgets"),
        ("--features states --bound none --episodes 100", "--ridge"),
        ("--discount 1", "discount"),
    ],
)
def test_a_mistake_gets_a_message_and_leaves_no_folder(cirl, write_map, flags, message):
    write_map("blank.toml", rewards=False)
    assert message in cirl(f"train {flags} --out run", status=1).err
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train --episodes 0", "--episodes is 0"),
        ("train --radius nan", "--radius is nan"),
        ("train --step-size 1", "--solver npg"),
        ("train --task rl --demos x.csv", "--demos"),
        ("evaluate run --unconstrained --budgets 1 1", "--budgets or --unconstrained"),
        ("fly", "usage: cirl COMMAND"),
    ],
)
def test_a_malformed_command_is_refused(cirl, command, message):
    assert message in cirl(command, status=2).err
