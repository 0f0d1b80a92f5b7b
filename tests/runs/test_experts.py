"""Stored policies as the expert."""

import json
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch

import cirl_agents as ca
from cirl_agents.runs.storage.sb3_files import read_sb3_policy
from cirl_envs import load_cmdp


def saved(kind=sb3.PPO, env="cirl/PaperGrid-v0", **options):
    """A model with weights large enough to make its policy differ from state to state."""
    more = {"buffer_size": 10} if kind is sb3.DQN else {}
    model = kind("MlpPolicy", gym.make(env), policy_kwargs=options, seed=0, **more)
    for parameter in model.policy.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    if kind is sb3.DQN:
        model.exploration_rate = 0.1
    model.save("model.zip")
    return model


def rewrite(name, change):
    with zipfile.ZipFile("model.zip") as archive:
        entries = {entry: archive.read(entry) for entry in archive.namelist()}
    with zipfile.ZipFile("model.zip", "w") as archive:
        for entry, content in entries.items():
            archive.writestr(entry, change(content) if entry == name else content)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (sb3.PPO, {}),
        (sb3.PPO, {"net_arch": []}),
        (sb3.A2C, {"net_arch": {"pi": [8] * 6, "vf": [4]}, "activation_fn": torch.nn.ELU}),
        (sb3.DQN, {}),
    ],
)
def test_a_saved_model_gives_its_policy_without_its_pickles(kind, options):
    def without_pickles(content):
        def strip(found):
            return {key: value for key, value in found.items() if key != ":serialized:"}

        return json.dumps(json.loads(content, object_hook=strip))

    model = saved(kind, **options)
    rewrite("data", without_pickles)
    policy = read_sb3_policy(Path("model.zip"), (36, 4))
    assert policy == pytest.approx(ca.tabular_policy(model), abs=1e-5)
    assert policy.std(axis=0).max() > 0.01


def test_a_saved_model_makes_the_demonstrations(cirl):
    exact = ca.evaluate_policy(
        gym.make("cirl/PaperGrid-v0").unwrapped.cmdp, ca.tabular_policy(saved())
    )
    assert "expert breaks a budget" in cirl("train --expert model.zip --radius 1 --out run").err
    run = ca.load_run("run")
    assert run.summary["expert/return"] == pytest.approx(exact.expected_return, abs=1e-4)
    sampled = ca.estimate_occupancy(run.cmdp, run.demonstrations)
    assert np.abs(sampled - exact.occupancy).sum() < 0.2


@pytest.mark.parametrize("source", ["solved", "policy.npy"])
def test_a_stored_expert_teaches_a_map_with_no_reward(cirl, write_map, source):
    best = ca.solve(load_cmdp(write_map("true.toml")), ca.Entropy(1.0))
    write_map("blank.toml", rewards=False)
    cirl("train --task rl --env true.toml --out solved")
    np.save("policy.npy", best.policy)
    printed = cirl(f"train --env blank.toml --expert {source} --out run")
    assert "expert breaks" not in printed.err
    assert np.abs(ca.load_run("run").result.occupancy - best.occupancy).sum() < 0.05


def objects_for_tensors():
    saved()
    torch.save({"action_net.weight": Path("no tensor")}, "objects.pth")
    rewrite("policy.pth", lambda _: Path("objects.pth").read_bytes())


@pytest.mark.parametrize(
    ("make", "name", "message"),
    [
        (lambda: saved(env="FrozenLake-v1"), "model.zip", "16 observations"),
        (lambda: saved(env="CartPole-v1"), "model.zip", "tabular_policy"),
        (lambda: saved(activation_fn=torch.nn.Softsign), "model.zip", "activation"),
        (objects_for_tensors, "model.zip", "no plain"),
        (lambda: Path("model.zip").write_text("text"), "model.zip", "damaged"),
        (lambda: np.save("p.npy", np.array([{}])), "p.npy", "no plain array"),
        (lambda: np.save("p.npy", np.ones((36, 3)) / 3), "p.npy", "(36, 4)"),
        (lambda: np.save("p.npy", np.ones((36, 4))), "p.npy", "does not suit"),
        (lambda: None, "model.pkl", "run folder"),
        (lambda: None, "missing.zip", "missing.zip"),
    ],
)
def test_what_cannot_be_an_expert(cirl, make, name, message):
    make()
    assert message in cirl(f"train --expert {name} --out run", status=1).err
    assert not Path("run").exists()
