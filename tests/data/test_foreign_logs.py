"""Logs in the shapes that offline RL and analysts give them."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import cirl_agents as ca
from cirl_agents.cli import main
from cirl_envs import CMDP, from_gymnasium

load = ca.load_demonstrations
GRID = gym.make("cirl/PaperGrid-v0").unwrapped.cmdp
LAKE = from_gymnasium(gym.make("FrozenLake-v1"), 0.9)
PLAIN = {"episode": [0, 0, 1, 1], "state": [0, 1, 0, 1], "action": [3, 3, 3, 3]}


def rollouts(limit=6):
    """Random episodes, and the arrays that D4RL would keep of them."""
    env = gym.make("FrozenLake-v1", max_episode_steps=limit)
    demos = ca.collect(env, np.full((16, 4), 0.25), 200, seed=0)
    ends = demos.following == -1
    return demos, {
        "observations": demos.states,
        "actions": demos.actions,
        "rewards": demos.rewards,
        "next_observations": demos.next_states,
        "terminals": ends & np.repeat(demos.terminated, demos.lengths),
        "timeouts": demos.times == limit - 1,
    }


def assert_same(found, truth, names=("states", "actions", "offsets", "terminated")):
    for name in names:
        assert getattr(found, name).tolist() == getattr(truth, name).tolist(), name


def without(table, *names):
    return {name: values for name, values in table.items() if name not in names}


@pytest.mark.parametrize("shape", [(-1,), (-1, 1), (-1, 1, 1)])
def test_the_arrays_of_d4rl(tmp_path, shape):
    truth, arrays = rollouts()
    assert (arrays["terminals"] & arrays["timeouts"]).any()
    arrays = {name: values.astype(np.float32).reshape(shape) for name, values in arrays.items()}
    np.savez(tmp_path / "log.npz", infos=np.zeros((len(truth.states), 2, 2)), **arrays)
    assert_same(demos := load(tmp_path / "log.npz"), truth)
    assert_same(demos, truth, ("rewards", "next_states"))
    assert_same(load(without(arrays, "next_observations")), truth)


def test_done_beside_another_flag():
    truth, arrays = rollouts()
    arrays["dones"] = arrays["terminals"] | arrays["timeouts"]
    assert_same(load(without(arrays, "timeouts")), truth)
    arrays["timeouts"] &= ~arrays["terminals"]  # as Stable-Baselines3 has them
    assert_same(load(without(arrays, "terminals")), truth)


def test_done_alone_is_settled_by_the_model_or_the_final_states():
    truth, arrays = rollouts()
    log = without(arrays, "terminals", "timeouts") | {"done": truth.following == -1}
    assert_same(load(log, cmdp=LAKE), truth)
    with pytest.warns(ca.DataWarning, match="the most steps, 6, count as cut off"):
        found = load(log)
    assert_same(found[truth.lengths < 6], truth[truth.lengths < 6])
    assert not (found.terminated & ~truth.terminated).any()
    assert load(log, columns={"terminated": "done"}).terminated.all()
    cut = load(log, columns={"truncated": "done"})
    assert (cut.endings_logged, cut.terminated.any()) == (True, False)
    assert not load(log, columns={"terminated": None}).endings_logged


def test_terminals_that_mark_the_time_limit_too():
    truth, arrays = rollouts()
    log = without(arrays, "timeouts") | {"terminals": truth.following == -1}
    with pytest.warns(ca.DataWarning, match="'terminals' marks all .* most steps, 6"):
        assert load(log).terminated.all()
    assert_same(load(log, columns={"done": "terminals"}, cmdp=LAKE), truth)
    assert load(log, columns={"terminated": "terminals"}).terminated.all()


def test_done_in_a_state_that_is_never_left_needs_no_warning():
    assert load(PLAIN | {"next_state": [1, 2, 1, 2], "done": [0, 1, 0, 1]}).terminated.all()
    assert not load(PLAIN | {"done": [0, 1, 0, 1]}, cmdp=GRID).terminated.any()
    with pytest.warns(ca.DataWarning, match="'done' may mean"):
        assert not load(PLAIN | {"next_state": [1, 2, 1, 3], "done": [0, 1, 0, 1]}).terminated.any()
    with pytest.warns(ca.DataWarning, match="They count as terminated"):
        assert load(PLAIN | {"episode": [0, 0, 0, 1], "done": [0, 0, 1, 1]}).terminated.all()


@pytest.mark.parametrize(
    ("column", "part", "fault"),
    [
        ({"terminal": list("ABAB")}, "terminated", "row 0: 'terminal' is 'A'"),
        ({"timeout": [30] * 4}, "truncated", "row 0: 'timeout' is '30'"),
        ({"done": [1, 0, 0, 0], "episode": [0] * 4}, "done", "done, but goes on.*oldest first"),
        ({"rewards": ["gold"] * 4}, "reward", "row 0: 'rewards' is 'gold'"),
    ],
)
def test_a_column_that_only_sounds_like_a_part(column, part, fault):
    with pytest.warns(ca.DataWarning, match=fault) as caught:
        demos = load(PLAIN | column)
    assert (demos.endings_logged, demos.rewards, caught[0].filename) == (False, None, __file__)
    load(PLAIN | column, **caught[0].message.remedies[0].arguments)
    with pytest.raises(ca.InputError, match=fault):
        load(PLAIN | column, columns={part: next(iter(column))})


def test_our_own_names_come_first():
    others = {"obs": [5] * 4, "next_obs": [6] * 4, "trajectory": [0] * 4}
    demos = load(PLAIN | others)
    assert (len(demos), demos.states.tolist(), demos.next_states) == (2, [0, 1, 0, 1], None)
    placed = without(PLAIN, "state") | others | {"row": [1] * 4, "col": [2] * 4}
    assert load(placed).state_names == ("(1, 2)",)
    timed = GRID.replace(constraint_names=["timeout", "done"])
    assert load(PLAIN | {"timeout": [1] * 4, "done": [2] * 4}, cmdp=timed).costs.shape == (4, 2)
    with pytest.raises(ca.InputError, match="'obs', 'states' could each be 'state'"):
        load(without(PLAIN, "state") | others | {"states": [0] * 4})


@pytest.mark.parametrize(
    "columns",
    [
        {"terminated": [0, 1, 0, 1]},
        {"truncated": [0, 1, 0, 1]},
        {"next_state": [1, 2, 1, 2]},
        {"next_state": [1, None, 1, None]},
        {"next_state": [1, 0, 1, 0], "step": [1, 2, 1, 2], "note": list("abcd")},
    ],
)
def test_episodes_without_ids(columns):
    assert load(without(PLAIN, "episode") | columns).lengths.tolist() == [2, 2]


@pytest.mark.parametrize("flags", [[0, 1, 0, 1, 0], [0, 0, 1, 0, 1], [0, 1, 1, 1, None]])
def test_final_states_without_ids(flags):
    demos = load({"state": [0, 1, 2, 1, 2], "action": [0, 0, None, 0, None], "terminated": flags})
    assert (demos.lengths.tolist(), demos.next_states.tolist()) == ([2, 1], [-1, 2, 2])
    assert demos.terminated.all()


@pytest.mark.parametrize(
    ("columns", "doubt"),
    [
        ({"next_state": [5, 6, 7, 8]}, "shuffled"),
        ({"terminated": [0, 1, 0, 0]}, "the last has no flag"),
        ({"terminated": [0, 1, 0, 1], "patient": list("abbb")}, "'patient' may tell"),
        ({"next_state": [1, 0, 2, 3], "state": [0, 1, 1, 2]}, "stop in a state where others start"),
        ({"next_state": [1, 2, 1, 2], "terminal": [0] * 4, "timeout": [0] * 4}, "first row 1"),
    ],
)
def test_doubtful_episodes(columns, doubt):
    log = without(PLAIN, "episode") | columns
    with pytest.warns(ca.DataWarning, match=doubt):
        doubted = load(log)
    assert_same(load(log, columns={"episode": None}), doubted)


def test_nothing_shows_the_episodes():
    with pytest.raises(ca.InputError, match="no 'episode' column"):
        load(without(PLAIN, "episode"))


def ring(**options):
    """Four states, in which action 0 steps on or stays, and action 1 steps back."""
    here = np.eye(4)
    moves = np.stack([(here + np.roll(here, 1, 1)) / 2, np.roll(here, -1, 1)], axis=1)
    return CMDP(moves, here[0], 0.9, state_names=list("dcba"), **options)


def test_actions_from_the_model():
    cmdp = ring(action_names=["on", "back"])
    env = gym.make("cirl/Tabular-v0", cmdp=cmdp, max_episode_steps=5)
    truth = ca.collect(env, np.full((4, 2), 0.5), 20, seed=0)
    names = np.array(cmdp.state_names)
    log = {"episode": np.repeat(range(20), 5), "state": names[truth.states]}
    assert_same(load(log | {"next_state": names[truth.next_states]}, cmdp=cmdp), truth)
    shorter = load(log, cmdp=cmdp)  # each last row is a final state
    assert shorter.actions.tolist() == truth.actions[truth.times < 4].tolist()
    assert shorter.action_names == ("on", "back")
    for model in (None, ca.estimate_model(truth, 0.9).cmdp):
        with pytest.raises(ca.InputError, match="no 'action' column"):
            load(log, cmdp=model)


def test_actions_that_the_model_does_not_settle():
    with pytest.raises(ca.InputError, match=r"row 1 .* none of the .* state c to state a"):
        load({"episode": [0] * 3, "state": list("dca")}, cmdp=ring())
    with pytest.raises(ca.InputError, match=r"row 2 .* no next state"):
        load({"episode": [0, 0, 1], "state": list("dcd")}, cmdp=ring())
    slip = {"episode": [0, 0], "state": [0, 4]}
    with pytest.raises(ca.InputError, match=r"row 0 .* 3 of the model's can lead"):
        load(slip, cmdp=LAKE)
    only = np.tile([False, True, False, True], (LAKE.n_states, 1))
    assert load(slip, cmdp=LAKE.replace(allowed=only)).actions.tolist() == [1]


def test_an_ending_that_the_model_gives_a_state_of_its_own():
    env = gym.make("CliffWalking-v1")
    log = {"state": [34, 35], "next_state": [35, 47], "done": [0, 1]}
    demos = load(log, cmdp=from_gymnasium(env, 0.9))
    assert (demos.actions.tolist(), demos.terminated.tolist()) == ([1, 2], [True])


@pytest.mark.parametrize(
    "spelling", ["(0,{})", "[0, {}]", "[0. {}.]", "(np.int64(0), np.int64({}))"]
)
def test_cells_however_they_are_printed(spelling):
    log = PLAIN | {"state": [spelling.format(column) for column in (0, 1, 0, 2)]}
    assert load(log, cmdp=GRID).states.tolist() == [0, 1, 0, 2]


def test_negative_actions_are_labels_in_order(tmp_path):
    demos = load(PLAIN | {"action": [-1, 10, -2, 2]})
    assert (demos.action_names, demos.actions.tolist()) == (("-2", "-1", "2", "10"), [1, 3, 0, 2])
    ca.save_demonstrations(demos, tmp_path / "log.csv")
    assert_same(load(tmp_path / "log.csv"), demos)
    assert_same(load(PLAIN | {"action": ["\N{MINUS SIGN}1", "10", "-2", "2"]}), demos)
    signed = PLAIN | {"state": list("dcdc"), "action": [-1, 1, 1, -1]}
    assert load(signed, cmdp=ring(action_names=["1", "-1"])).actions.tolist() == [1, 0, 0, 1]
    with pytest.raises(ca.InputError, match=r"row 0 .* no action '-1'"):
        load(signed, cmdp=ring())
    for actions in ([1, -1, 0, -1], [-99, 0, 1, 1]):
        with pytest.warns(ca.DataWarning, match="may be a code for no action"):
            load(PLAIN | {"action": actions})


WARDS = pd.DataFrame(
    {"episode": 0, "ward": ["icu", "er", "er"], "day": [-1, 10, 2], "vent": 1, "action": [0, 1, 0]}
)
PARTS = ["ward", "day", "vent"]


def test_a_state_of_several_columns():
    later = [f"later {part}" for part in PARTS]
    log = WARDS.join(WARDS[PARTS].shift(-1).set_axis(later, axis=1))
    demos = load(log, columns={"state": PARTS, "next_state": later})
    assert demos.state_names == ("(er, 2, 1)", "(er, 10, 1)", "(icu, -1, 1)")
    assert (demos.states.tolist(), demos.next_states.tolist()) == ([2, 1, 0], [1, 0, -1])
    assert load(log, columns={"state": PARTS[:2]}).state_names[0] == "(er, 2)"
    assert load(log, columns={"state": ["ward"]}).state_names == ("er", "icu")
    cmdp = CMDP(np.ones((3, 2, 3)) / 3, [1, 0, 0], 0.9, state_names=demos.state_names[::-1])
    assert load(log, columns={"state": PARTS}, cmdp=cmdp).states.tolist() == [0, 1, 2]
    features = ca.load_features(
        log, cmdp, columns={"state": PARTS, "action": None, "features": "day"}
    )
    assert features.values.tolist() == [[-1], [10], [2]]


@pytest.mark.parametrize(
    ("change", "columns", "fault"),
    [
        ({"day": [1, 2.5, 3]}, {}, "row 1: 'day' is 2.5"),
        ({"ward": ["er", "er", None]}, {}, "row 2: the 'ward' cell is missing"),
        ({"next_state": 0}, {}, "but the next state in 'next_state'"),
        ({"a": "er", "b": [1, None, 1], "c": 1}, {"next_state": list("abc")}, "row 1: the 'b'"),
    ],
)
def test_faults_in_several_columns(change, columns, fault):
    with pytest.raises(ca.InputError, match=fault):
        load(WARDS.assign(**change), columns={"state": PARTS} | columns)


def test_a_mistyped_part_of_a_state():
    with pytest.warns(ca.DataWarning, match="row 2: the ward 'ER' looks like"):
        load(WARDS.assign(ward=["icu", "er", "ER"]), columns={"state": PARTS})


def test_observations_that_are_vectors():
    log = without(PLAIN, "state") | {"obs": np.array([[0, 0], [0, 1], [2, 0], [0, 1]], float)}
    assert load(log).state_names == ("(0, 0)", "(0, 1)", "(2, 0)")
    assert load(log, cmdp=GRID).states.tolist() == [0, 1, 12, 1]
    with pytest.raises(ca.InputError, match=r"'obs' has shape \(4, 2, 2\)"):
        load(log | {"obs": np.zeros((4, 2, 2))})


@pytest.mark.parametrize("other", ["Ann", "ann.", "ａｎｎ"])
@pytest.mark.parametrize("cmdp", [None, GRID])
def test_an_id_in_two_spellings(other, cmdp):
    ids = ["ann", "ann", other, other]
    with pytest.warns(ca.DataWarning, match=f"row 2 .* episode '{other}' looks like .* 'ann'"):
        load(PLAIN | {"episode": ids}, cmdp=cmdp)
    with pytest.warns(ca.DataWarning, match=f"row 2 .* group '{other}' looks like"):
        load(PLAIN | {"group": ids}, cmdp=cmdp)


def test_from_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    log = pd.DataFrame(rng.integers(2, size=(400, 4)), columns=["a", "b", "c", "act"])
    log.assign(done=np.arange(400) % 10 == 9).to_parquet("log.parquet")
    features = log.drop_duplicates()
    features.assign(both=features.a * features.act, any=features.act).to_excel(
        "f.xlsx", index=False
    )
    command = "train --demos log.parquet --discount 0.9 --columns state=a,b,c --features f.xlsx "
    command += "--feature-columns state=a,b,c action=act --wandb disabled --out run"
    assert main(command.split()) == 0
    assert len(ca.load_run("run").demonstrations) == 40
    printed = capsys.readouterr()
    assert "--columns truncated=done" in " ".join((printed.out + printed.err).split())


def test_the_reset_rows_of_a_vector_environment_are_doubted():
    envs = gym.make_vec("FrozenLake-v1", 1, vectorization_mode="sync")
    envs.action_space.seed(0)
    state, rows = envs.reset(seed=0)[0], []
    for _ in range(300):
        following, _, terminated, truncated, _ = envs.step(action := envs.action_space.sample())
        rows.append([state[0], action[0], following[0], terminated[0], truncated[0]])
        state = following
    log = pd.DataFrame(rows, columns=["obs", "action", "next_obs", "terminateds", "truncateds"])
    with pytest.warns(ca.DataWarning, match="resets itself"):
        load(log)
    mended = load(log[~log.terminateds.shift(fill_value=False)])
    assert set(mended.states[mended.offsets[:-1]]) == {0}


def test_ids_that_start_again_in_each_group_are_doubted():
    log = {name: values * 2 for name, values in PLAIN.items()} | {"group": list("aaaabbbb")}
    with pytest.warns(ca.DataWarning, match="ids start again"):
        load(log)


def test_an_empty_cell_between_spaces_shifts_nothing(tmp_path):
    log = pd.DataFrame({"episode": 0, "note": [7, None, 9], "state": [0, 1, 2], "action": 3})
    log["extra"] = 5
    log.to_csv(path := tmp_path / "log.txt", sep=" ", index=False)
    assert load(path).states.tolist() == [0, 1, 2]
    path.write_text(log.to_string(index=False, na_rep=""))
    with pytest.raises(ca.InputError, match="spaces do not show which is empty"):
        load(path)


def test_savetxt_appended_twice_with_a_footer(tmp_path):
    with open(path := tmp_path / "log.txt", "w") as file:
        for rows in np.split(np.transpose(list(PLAIN.values())), 2):
            np.savetxt(file, rows, header=" ".join(PLAIN), footer="the end")
    assert_same(load(path), load(PLAIN))


def test_an_action_that_r_left_empty_is_doubted():
    with pytest.warns(ca.DataWarning, match="'NA' may be a code for no action"):
        load(PLAIN | {"action": ["go", "NA", "stop", "NA"]})
