"""`cirl sweep` and its TOML file."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import cirl_agents as ca
from cirl_agents.cli import terminal
from cirl_agents.sweeps.file import read_sweep
from cirl_agents.sweeps.training import train_cell
from cirl_envs import load_cmdp

EXAMPLE = Path(__file__).parents[2] / "examples" / "sweep.toml"
SWEEP = "sweep study/s.toml --workers=1 --wandb=disabled"
RL = "[settings]\ntask = 'rl'\n"


def write(text):
    Path("study").mkdir(exist_ok=True)
    Path("study/s.toml").write_text(text)


def test_cells_are_runs_on_the_file_s_own_map(cirl, score, write_map):
    write(
        '[settings]\ntask = "rl"\nenv = "map.toml"\n'
        "[[grid]]\nbudgets = [[0.1], [inf]]\n"
        '[[grid]]\nsolver = ["npg"]\nmax-steps = [1]\n'
    )
    cmdp = load_cmdp(write_map("study/map.toml"))
    printed = cirl(SWEEP, status=1)
    assert "2 computed, 0 reused, 1 failed" in printed.out
    table = pd.read_csv("runs/s/results.csv")
    assert table.status.tolist() == ["finished", "finished", "failed"]
    assert "ConvergenceError" in table.message[2]
    exact = [
        ca.solve(x, ca.Entropy(1.0)) for x in (cmdp.replace(budgets=[0.1]), cmdp.unconstrained())
    ]
    assert table["return"][:2].tolist() == pytest.approx([x.expected_return for x in exact])
    assert score(f"runs/s/{table.cell[0]}")["expected_costs"] == pytest.approx([0.1])

    assert "0 computed, 2 reused" in cirl(SWEEP, status=1).out
    assert pd.read_csv("runs/s/results.csv").equals(table)
    write_map("study/map.toml", "..h.G")
    assert "2 computed, 0 reused" in cirl(SWEEP, status=1).out


def test_a_regularizer_beside_the_file(cirl):
    write('[settings]\ntask = "rl"\n[grid]\nregularizer = ["beside:MINE", "entropy"]')
    Path("study/beside.py").write_text("import cirl_agents as ca\nMINE = ca.Entropy(1.0)")
    cirl(SWEEP)
    mine, ours = pd.read_csv("runs/s/results.csv").objective
    assert mine == pytest.approx(ours)


def test_runs_are_grouped_in_wandb_once(write_map):
    write('seeds = 2\n[settings]\ntask = "rl"\nenv = "map.toml"')
    write_map("study/map.toml")
    code = "import os; from cirl_agents.cli import main; del os.environ['WANDB_DIR']; exit(main())"
    for _ in range(2):
        command = [sys.executable, "-c", code, "sweep", "study/s.toml", "--workers=1", "--out=mine"]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    started = []
    for file in Path().glob(printed.split("wandb sync ")[1].strip() + "/*.wandb"):
        command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", file]
        lines = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
        started.append(next(x["run"] for x in map(json.loads, lines) if x["type"] == "run"))
    assert sorted(run["display_name"] for run in started) == ["seed=0", "seed=1"]
    assert {run["run_group"] for run in started} == {"mine"}
    assert started[0]["config"]["update"]["env"] == "study/map.toml"


def test_unlike_default_regularizers_are_told_with_a_remedy_that_works():
    grid = "[grid]\nsolver = ['newton', 'npg', 'sampled-npg']"
    write(RL + grid)
    told = 'entropy for newton and npg; none for sampled-npg. Set regularizer = "entropy"'
    with pytest.warns(UserWarning, match=told):
        read_sweep(Path("study/s.toml"))
    write(RL + "regularizer = 'entropy'\n" + grid)
    assert len(read_sweep(Path("study/s.toml")).cells) == 3
    write(RL + "[grid]\nsolver = ['newton', 'ppo']")
    with pytest.warns(UserWarning, match='none for ppo. Set regularizer = "entropy"'):
        read_sweep(Path("study/s.toml"), local=False)


def test_the_table_has_broken_budgets_and_a_learner_s_share(cirl):
    write(
        RL + "regularizer = 'none'\nbudgets = [0.01074, inf]\n[[grid]]\nsolver = ['lp']\n"
        "[[grid]]\nsolver = ['sampled-npg']\nsteps = [90000]"
    )
    printed = cirl(SWEEP).out
    learner = pd.read_csv("runs/s/results.csv").iloc[1]
    assert learner["cost/upper"] > 0.01074  # Hardly more than the least that any policy costs.
    assert f"{learner['cost/upper']:.5g}*" in printed
    assert f"{learner['share_of_optimum']:.5g}" in printed
    assert "* Over budget with solver=sampled-npg steps=90000: upper in 1 of 1 seeds\n" in printed
    assert printed.count("*") == 2
    excess = pd.read_csv("runs/s/quantiles.csv").query("metric == 'excess/upper'")["median"]
    assert excess.tolist() == pytest.approx([0, learner["cost/upper"] - 0.01074])


def test_a_doubt_that_is_no_warning_reaches_the_sweep(write_map):
    with pytest.warns(UserWarning, match="its price and no preference") as caught:
        train_cell(env=write_map("map.toml"), episodes=50, radius=30.0, seed=1)
    assert [str(x.message) for x in caught] == list(ca.load_run(".").result.doubts)


def test_a_wide_table_splits_no_number(capsys):
    terminal.table(["method", *"abcdefghijkl"], [["ignore-budgets", *[-1.2345e-5] * 12]])
    assert capsys.readouterr().out.split()[-13:] == ["ignore-budgets", *["-1.2345e-05"] * 12]


def test_equal_failures_are_printed_once(cirl):
    write("seeds = 3\n" + RL + "budgets = [-1, -1]")
    printed = cirl(SWEEP, status=1).err
    assert printed.count("InfeasibleError") == 1
    assert "3 cells (such as seed=0): InfeasibleError" in printed


def test_a_missing_extra_is_named_before_anything_runs(cirl, monkeypatch):
    monkeypatch.setitem(sys.modules, "stable_baselines3", None)
    write(RL + "[grid]\nsolver = ['ppo']")
    assert "cirl[sb3]" in cirl(SWEEP, status=1).err
    assert os.listdir() == ["study"]


def test_the_example_is_valid():
    assert len(read_sweep(EXAMPLE).cells) == 2 * 3 * 5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[grid]\nsolvr = ['npg']", "unknown key 'solvr'; did you mean 'solver'?"),
        ("[Grid]\nsolver = ['npg']", "did you mean 'grid'?"),
        ("solver = ['npg']", "belongs under [settings] or [grid]"),
        ("[grid]\nseeds = 3", "above the first table"),
        ("[settings]\nout = 'x'", "as --out"),
        ("[grid]\nsolver = 'npg'", "not a list"),
        ("[grid]\nsolver = ['ngp']", "'ngp', but must be one of"),
        ("[grid]\nepisodes = [10, 2.5]", "2.5, but must be a whole number"),
        ("[grid]\nepisodes = [true]", "must be a whole number"),
        ("[grid]\nepisodes = [10, 10]", "twice"),
        ("[grid]\nbudgets = [0.1, 0.2]", "must be a list"),
        ("[grid]\nbudgets = [[nan, 1]]", "each item a number"),
        ("[grid]\nbudgets = [[0.1]]", "one value for each of the model's costs"),
        ("[grid]\nregularizer = ['entropi']", "'entropi', but must be one of"),
        ("[grid]\nregularizer = ['absent:X']", "absent cannot be imported"),
        ("[grid]\nenv = ['cirl/Absent-v0']", "cannot be made"),
        ("[grid]\ndemos = ['log.csv']", "there is no study/log.csv"),
        ("[grid]\nsolver = ['npg', 'lp']\nstep_size = [1]", "cell solver=lp step_size=1.0: --step"),
        (RL + "regularizer = 'kl'\n[grid]\nsolver = ['lp']", 'Set regularizer = "none"'),
        (RL + "regularizer = 'none'\n[grid]\nsolver = ['newton']", "newton needs a regularizer"),
        ("[grid]\nsolver = ['npg']\nregularizer = ['tsallis']", "npg needs Entropy, KL or no"),
        (RL + "steps = 5000\n[grid]\nsolver = ['sampled-npg']", "at least 84,480"),
        ("[grid]\ndiscount = [1]", "no state is terminal"),
        ("seeds = 0", "at least one value"),
        ("seeds = [-1]", "--seed is -1"),
        ("seeds = '3'", "must be a whole number or a list"),
        ("seeds = 2\n[plot]\nx = 'solver'", "one of the settings"),
        ("", "nothing to vary"),
        ("seeds 3", "not valid TOML"),
    ],
)
def test_mistakes_are_named_before_anything_runs(cirl, text, message):
    write(text)
    assert message in cirl(SWEEP, status=1).err
    assert os.listdir() == ["study"]


def test_the_names_of_every_cells_budgets_are_checked():
    Path("s.toml").write_text('[grid]\nbudgets = [["upper=0.1"], ["uper=0.2"]]')
    with pytest.raises(ValueError, match="'uper', which is no cost"):
        read_sweep(Path("s.toml"))
