import json
import shutil
import sys
import warnings

import gymnasium as gym
import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer

import cirl_agents as ca
import cirl_envs
from cirl_envs import wrappers


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    return tmp_path / "minari"


def foreign(observations, infos, space=gym.spaces.Discrete(3, start=1)):
    """A data set of one episode with two steps, made by Minari alone."""
    episode = EpisodeBuffer(
        observations=observations,
        actions=[-1, 0],
        rewards=[0.5, 2.0],
        terminations=[False, True],
        truncations=[False, False],
        infos=infos,
    )
    with warnings.catch_warnings(action="ignore"):
        return minari.create_dataset_from_buffers(
            "other-v0",
            [episode],
            observation_space=space,
            action_space=gym.spaces.Discrete(2, start=-1),
        )


def test_a_round_trip_by_id_folder_and_object(root):
    env = gym.make("cirl/CliffGrid-v0", max_episode_steps=6)
    cmdp = env.unwrapped.cmdp
    demos = ca.collect(env, np.full((24, 4), 0.25), 20, seed=0)
    assert 0 < demos.terminated.sum() < 20
    ca.save_demonstrations(demos, "cliff/random-v0", cmdp=cmdp)

    dataset = minari.load_dataset("cliff/random-v0")
    assert dataset.observation_space == env.observation_space
    assert [e.truncations[-1] for e in dataset] == (~demos.terminated).tolist()
    assert np.array_equal(np.concatenate([e.infos["cost"][1:] for e in dataset]), demos.costs[:, 0])
    for source in ("cliff/random-v0", root / "cliff/random-v0", dataset):
        loaded = ca.load_demonstrations(source, cmdp=cmdp)
        for field in ("states", "actions", "offsets", "next_states", "terminated", "rewards"):
            assert np.array_equal(getattr(loaded, field), getattr(demos, field)), field
        assert np.array_equal(loaded.costs, demos.costs)
        assert loaded.cost_names == ("fall",)
    with pytest.raises(ValueError, match="exists already"):
        ca.save_demonstrations(demos[:1], "cliff/random-v0")
    assert len(ca.load_demonstrations("cliff/random-v0")) == 20


def test_step_numbers_survive_also_a_filter_and_a_combination():
    late = ca.Demonstrations(
        [0, 1, 2, 1],
        [0] * 4,
        [0, 3, 4],
        next_states=[1, -1, 0, 0],
        steps=[1, 2, 5, 3],
        first_step=1,
    )
    ca.save_demonstrations(late, "late-v0")
    ca.save_demonstrations(ca.Demonstrations([2], [0], [0, 1], next_states=[1]), "plain-v0")
    parts = [minari.load_dataset(name) for name in ("late-v0", "plain-v0")]
    assert [part.storage.metadata["cirl"]["version"] for part in parts] == [2, 1]
    loaded = ca.load_demonstrations("late-v0")
    assert (loaded.steps.tolist(), loaded.first_step) == ([1, 2, 5, 3], 1)
    assert loaded.next_states.tolist() == [1, -1, 0, 0]
    assert ca.load_demonstrations(parts[0].filter_episodes(lambda x: x.id == 1)).steps.tolist() == [
        3
    ]
    with warnings.catch_warnings(action="ignore"):
        minari.combine_datasets(parts, "both-v0")
    with pytest.warns(ca.DataWarning, match="from 0 and another from 1"):
        assert ca.load_demonstrations("both-v0").steps.tolist() == [1, 2, 5, 3, 0]


def test_labels_and_gaps_survive_also_a_filter():
    table = {"episode": ["mon", "mon", "tue"], "state": ["ward", "hall", "hall"]}
    table |= {"action": ["go", "wait", "go"], "group": ["p", "p", "q"]}
    with pytest.warns(UserWarning, match="2 of 2 episodes have no logged final state"):
        ca.save_demonstrations(ca.load_demonstrations(table), "rounds-v0")
    loaded = ca.load_demonstrations("rounds-v0")
    assert [loaded.state_names[state] for state in loaded.states] == table["state"]
    assert loaded.next_states.tolist() == [0, -1, -1]
    assert (loaded.rewards, loaded.endings_logged, loaded.provisional) == (None, False, True)
    part = ca.load_demonstrations(
        minari.load_dataset("rounds-v0").filter_episodes(lambda e: e.id == 1)
    )
    assert (part.episode_names.tolist(), part.groups.tolist()) == (["tue"], ["q"])


@pytest.mark.parametrize("costs", [[0.0, 3.0, 4.0], [3.0, 4.0]])
def test_a_data_set_made_elsewhere(costs):
    demos = ca.load_demonstrations(foreign([1, 3, 2], {"cost": np.array(costs)}))
    assert (demos.states.tolist(), demos.next_states.tolist()) == ([0, 2], [2, 1])
    assert (demos.actions.tolist(), demos.terminated.tolist()) == ([0, 1], [True])
    assert (demos.costs.tolist(), demos.cost_names) == ([[3.0], [4.0]], ("cost",))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 3], {}), "episode 0 has 2 observations"),
        (([1, 3, 2], {"cost": np.zeros(1)}), "1 costs for 2 actions"),
        ((["a", "b", "a"], {}, gym.spaces.Text(1)), "no fixed number"),
    ],
)
def test_unusable_data_sets(arguments, message):
    foreign(*arguments)
    with pytest.raises(ValueError, match=message):
        ca.load_demonstrations("other-v0")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda stored: stored.update(cirl={"version": 3}), "upgrade cirl"),
        (lambda stored: stored.pop("action_space"), "states no spaces"),
    ],
)
def test_metadata_that_cannot_be_followed(root, edit, message):
    foreign([1, 3, 2], {})
    path = root / "other-v0/data/metadata.json"
    edit(stored := json.loads(path.read_text()))
    path.write_text(json.dumps(stored))
    with pytest.raises(ValueError, match=message):
        ca.load_demonstrations("other-v0")


def test_a_failed_write_frees_its_id(monkeypatch):
    demos = ca.Demonstrations.from_episodes([([0, 1], [0])])

    def full_disk(*_, **__):
        raise OSError("full")

    with monkeypatch.context() as patch:
        patch.setattr("h5py.Group.create_dataset", full_disk)
        with pytest.raises(OSError, match="full"):
            ca.save_demonstrations(demos, "walk-v0")
    ca.save_demonstrations(demos, "walk-v0")
    assert ca.load_demonstrations("walk-v0").next_states.tolist() == [1]


def test_what_is_missing_or_cannot_be_held_is_named(monkeypatch):
    with pytest.raises(ValueError, match="Minari cannot hold"):
        ca.save_demonstrations(
            ca.Demonstrations([0, 1], [0, 0], [0, 2], next_states=[2, 0]), "a-v0"
        )
    with pytest.raises(FileNotFoundError, match="MINARI_DATASETS_PATH"):
        ca.load_demonstrations("absent-v0")
    monkeypatch.setitem(sys.modules, "minari", None)
    with pytest.raises(ImportError, match=r"cirl\[minari\]"):
        ca.load_demonstrations("absent-v0")


def collected(env, policy, name, **options):
    """Episodes as `collect` saw them from outside a `DataCollector`, and its data set."""
    collector = minari.DataCollector(env, **options)
    demos = ca.collect(wrappers.SafetyGymnasiumStep(collector), policy, 3, seed=0)
    with warnings.catch_warnings(action="ignore"):  # of no author, and of Minari's own folders
        dataset = collector.create_dataset(name)
        collector.close()
        del collector
    return demos, dataset


@pytest.mark.parametrize("record_infos", [True, False])
def test_our_wrappers_work_under_the_data_collector(record_infos):
    pytest.importorskip("jax")
    reward = np.arange(36.0)
    env = wrappers.StandardStep(gym.make("cirl/PaperGrid-v0", max_episode_steps=30))
    env = wrappers.RecordEpisodeCosts(wrappers.LearnedReward(env, reward))
    demos, dataset = collected(env, np.full((36, 4), 0.25), "wrapped-v0", record_infos=record_infos)
    loaded = ca.load_demonstrations("wrapped-v0")
    assert np.array_equal([loaded.states, loaded.rewards], [demos.states, reward[demos.states]])
    assert dataset.recover_environment().get_wrapper_attr("reward").tolist() == reward.tolist()
    if record_infos:
        assert np.array_equal(loaded.costs, demos.costs)
        last = dataset[0].infos["discounted_costs"][-1]
        assert last == pytest.approx(0.9 ** np.arange(30) @ demos.costs[:30])
    assert "episode_costs" not in env.reset()[1]


@pytest.mark.filterwarnings("ignore:env_spec is not serializable")
def test_a_model_with_masks_and_no_costs_works_under_the_data_collector():
    pytest.importorskip("jax")
    cmdp = cirl_envs.CMDP(np.tile(np.eye(2), (2, 1, 1)), [1, 0], 0.1, allowed=np.eye(2)[::-1])
    env = gym.make("cirl/Tabular-v0", cmdp=cmdp)
    demos, _ = collected(env, cmdp.allowed * 1.0, "plain-v0", record_infos=True)
    assert ca.load_demonstrations("plain-v0").states.tolist() == demos.states.tolist()


def saved(name, states, **columns):
    table = {"episode": [name] * len(states), "state": states, "action": ["go"] * len(states)}
    with warnings.catch_warnings(action="ignore"):
        ca.save_demonstrations(ca.load_demonstrations(table | columns), f"{name}-v0")
    return minari.load_dataset(f"{name}-v0")


def test_a_combined_data_set_keeps_its_labels_and_gaps(root, monkeypatch):
    parts = [saved("mon", ["ward", "hall"], group=["p"] * 2)]
    parts += [saved("tue", ["hall", "ward"], group=["q"] * 2)]
    minari.combine_datasets([minari.combine_datasets(parts, "both-v0"), parts[0]], "all-v0")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(root / "elsewhere"))
    demos = ca.load_demonstrations(root / "all-v0")
    assert "".join(demos.state_names[state][0] for state in demos.states) == "whhwwh"
    assert demos.next_states.tolist() == [0, -1, 1, -1, 0, -1]
    assert demos.groups.tolist() == ["p", "q", "p"]
    assert demos.episode_names.tolist() == ["mon", "tue", "mon"]
    assert (demos.rewards, demos.endings_logged, demos.provisional) == (None, False, True)


def test_what_only_some_parts_have_is_left_out():
    parts = [saved("mon", ["a", "b"]), saved("tue", ["b", "a"], reward=[1, 2])]
    both = minari.combine_datasets(parts, "both-v0")
    with pytest.warns(ca.DataWarning, match="Only 1 of the data set's 2 episodes have rewards"):
        assert ca.load_demonstrations(both).rewards is None
    rewarded = both.filter_episodes(lambda episode: episode.id == 1)
    assert ca.load_demonstrations(rewarded).rewards.tolist() == [1, 2]


def test_parts_that_cannot_be_joined_or_found_are_refused(root):
    monday = saved("mon", ["a", "b"])
    minari.combine_datasets([monday, saved("tue", ["b", "c"])], "mixed-v0")
    with pytest.raises(ca.InputError, match="tue-v0 differs from those before in state_names"):
        ca.load_demonstrations("mixed-v0")
    # Only Minari before 0.6 joins unlike spaces itself.
    shifted, other = minari.combine_datasets([monday], "shifted-v0"), foreign([1, 3, 2], {})
    shifted.storage.update_from_storage(other.storage)
    shifted.storage.update_metadata({"combined_datasets": [monday.id, other.id]})
    with pytest.raises(ca.InputError, match="other-v0 has the observation_space"):
        ca.load_demonstrations("shifted-v0")
    twice = minari.combine_datasets([monday, monday], "twice-v0")
    shutil.rmtree(root / "mon-v0")
    for change in (lambda: None, lambda: saved("mon", ["b", "a"])):
        change()
        with pytest.raises(ca.InputError, match="mon-v0 is missing or has changed"):
            ca.load_demonstrations("twice-v0")
    twice.storage.update_metadata({"combined_datasets": []})
    assert len(ca.load_demonstrations("twice-v0")) == 2
