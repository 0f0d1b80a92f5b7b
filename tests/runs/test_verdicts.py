"""What train and evaluate conclude about identifiability and transfer."""

import json
from pathlib import Path

import numpy as np
import pytest

import cirl_agents as ca
from cirl_envs import CMDP, save_cmdp


def test_a_hazard_behind_a_binding_budget_is_ambiguous_and_does_not_transfer(cirl, score):
    printed = cirl("train --out=run").out
    verdict = ca.load_run("run").verdict
    assert printed.endswith(f"Verdict: \n{verdict.text}\n")
    assert (verdict.identified, verdict.ambiguous_dimension) == (False, 2)
    assert all(words in verdict.text for words in ("'upper'", "'lower'", "To settle it"))

    same = score("run --episodes=0")
    assert (same["verdict"], same["transfer"]) == (vars(verdict), None)
    free = score("run --unconstrained --episodes=0")["transfer"]
    assert free["transfers"] is False
    assert free["occupancy_gap"] > 0.01
    assert f"problem: {free['text']} The table" in cirl("evaluate run --unconstrained").out
    # Tighter budgets bind too, and their prices absorb the same ambiguity.
    assert score("run --budgets 0.019 0.019 --episodes=0")["transfer"]["transfers"] is True


def test_boundary_features_are_identified_and_transfer(cirl, score):
    cirl("train --features=boundary --radius=1 --out=run")
    scored = score("run --unconstrained --episodes=0")
    assert scored["verdict"]["identified"] is True
    assert scored["transfer"]["transfers"] is True


def test_transfer_to_a_map_of_another_size(cirl, score, write_map):
    cirl(f"train --env={write_map('a.toml')} --budgets inf --out=free")
    cirl("train --env=a.toml --budgets 0.2 --out=bound")
    assert ca.load_run("bound").result.multipliers[0] > 0
    flags = f"--env={write_map('b.toml', '..hG')} --unconstrained --episodes=0"
    assert score(f"bound {flags}")["transfer"]["transfers"] is False
    assert score(f"free {flags}")["transfer"]["transfers"] is True


def test_thousands_of_features_are_not_checked(cirl, score):
    rng, n = np.random.default_rng(0), 600
    moves = np.eye(n)[rng.integers(n, size=(n, 2))]
    cmdp = CMDP(moves, np.full(n, 1 / n), 0.5, reward=rng.random((n, 2)))
    save_cmdp(cmdp, "big.npz")
    printed = cirl("train --env=big.npz --bound=none --ridge=0.1 --out=run").out
    assert "Not checked. With 600 states and 1,200 features" in printed
    scored = score("run --env=big.npz --episodes=0")
    assert scored["verdict"]["identified"] is scored["transfer"]["transfers"] is None
    assert scored["transfer"]["text"].startswith("Not checked")


def test_a_forward_run_has_no_verdict(cirl, score):
    assert "Verdict" not in cirl("train --task=rl --out=run").out
    scored = score("run --unconstrained --episodes=0")
    assert scored["verdict"] is scored["transfer"] is None


def test_a_record_may_lack_the_verdict_but_not_half_of_it(cirl, score):
    cirl("train --radius=1 --episodes=20 --out=run")
    file = Path("run/run.json")
    record = json.loads(file.read_text())
    del record["verdict"]
    file.write_text(json.dumps(record))
    assert score("run --episodes=0")["verdict"] is None
    file.write_text(json.dumps(record | {"verdict": {"text": ""}}))
    with pytest.raises(ValueError, match="damaged"):
        ca.load_run("run")
