"""The examples run as scripts, and find what they say."""

import runpy
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BUSES = ROOT.parent / "shared" / "data" / "bus_engines.csv"


@pytest.fixture
def example(monkeypatch):
    """Run a script, and give its variables."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")

    return run


def test_two_experts_tell_what_neither_does(example):
    first, second, both = example("two_experts.py")["errors"]
    assert min(first, second) > 0.1
    assert both < 1e-5


def test_the_city_gives_its_weights_back_and_detours_round_a_closure(example, tmp_path):
    found = example("city.py", tmp_path)
    fit, table = found["fit"], found["table"].set_index("link")
    assert (abs(fit.weights - [*found["TRUE_WEIGHTS"].values()]) < 3 * fit.standard_errors).all()
    assert table.loc[found["busiest"], "flow"] == 0 < table["change"].max()
    assert found["capped"].expected_costs == pytest.approx([found["cap"]])
    assert {"links.csv", "trips.csv", "closure.png"} < {path.name for path in tmp_path.iterdir()}


@pytest.mark.filterwarnings("ignore::cirl_envs.errors.CirlWarning")
def test_the_pendulum_goes_from_an_sb3_expert_to_a_picture(example, tmp_path):
    pytest.importorskip("stable_baselines3")
    found = example("pendulum_irl.py", tmp_path / "out.png", "--steps", 4096)
    assert found["demos"].states.shape == (500 * 228, 3)
    assert found["fit"].budgets == pytest.approx([found["spent"]])
    assert not found["fit"].converged
    assert (tmp_path / "out.png").stat().st_size > 10_000


@pytest.mark.skipif(not BUSES.exists(), reason="the bus-engine table does not come with cirl")
def test_bus_engines_give_the_published_estimates(example):
    found = example("bus_engines.py", BUSES)
    fit = found["fit"]
    assert fit.weights == pytest.approx([10.075, 2.293], abs=1e-3)
    assert fit.log_likelihood == pytest.approx(-163.584, abs=1e-3)
    assert found["bars"].standard_errors == pytest.approx([1.582, 0.639], abs=1e-3)
    halved = found["capped"][0.5]
    assert halved.expected_costs == pytest.approx(fit.expected_costs / 2)
    assert halved.multipliers[0] > 0


def test_bus_engines_name_a_missing_table(example, capsys):
    with pytest.raises(SystemExit, match="2"):
        example("bus_engines.py", "nowhere.csv")
    assert "nowhere.csv" in capsys.readouterr().err
