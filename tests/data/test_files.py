import dataclasses

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from cirl_agents.data.checks import align
from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.estimates import estimate_occupancy, log_likelihood
from cirl_agents.data.files import load_demonstrations, save_demonstrations
from cirl_agents.data.rollouts.collecting import collect
from cirl_agents.errors import DataWarning
from cirl_envs import CMDP
from cirl_envs.tables import reading as tables

HEADER = "episode,step,state,action,terminated,reward\n"
ROWS = ["1,0,3,1,0,0.5\n", "1,1,4,0,1,-1.25\n", "2,0,5,2,0,2\n", "2,1,3,1,0,0\n"]
CLEAN = HEADER + "".join(ROWS)
SHORT = "episode,state,action\n"


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        path = tmp_path / "log.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_demonstrations(path, **options)

    return load


@pytest.fixture(params=[14, 2_000_000], ids=["in pieces", "at once"])
def chunks(request, monkeypatch):
    monkeypatch.setattr(tables, "_CHUNK_CELLS", request.param)


@pytest.fixture(scope="module")
def grid():
    return gym.make("cirl/PaperGrid-v0").unwrapped.cmdp


def wards(names=("ward", "icu", "home"), **options):
    options |= {"state_names": names, "action_names": ["wait", "None"], "terminal": [0, 0, 1]}
    return CMDP(np.full((3, 2, 3), 1 / 3), [1, 0, 0], 0.9, **options)


def content(demos, without=("source", "rows", "episode_names")):
    return {k: np.asarray(v).tolist() for k, v in vars(demos).items() if k not in without}


@pytest.mark.usefixtures("chunks")
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " "),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("0.5", '"0,5"').replace("-1.25", '"-1,25"'),
        CLEAN.replace("\n", ",\n"),
        HEADER + "".join(ROWS).replace("\n", ",,\n"),
        'The "state and action log, by episode\n\n' + CLEAN,
        CLEAN.replace("\n", "\n\n,,,,,\n   \n"),
        " Episode ID,STEP , State,Action,Terminated,Reward\n" + "".join(ROWS),
        CLEAN.replace(",3,", ",3.0,").replace("1,1,4", "1.0,1.0,4"),
        CLEAN.replace("\n", ',"note,\nlong"\n'),
        CLEAN.replace("1,0,0.5", "1,FALSE,0.5").replace("0,1,-1", "0,yes,-1"),
        CLEAN.replace("1,0,0.5", "1,1,0.5"),
        HEADER + ROWS[1] + ROWS[3] + ROWS[2] + ROWS[0],
        HEADER + ROWS[0] + ROWS[1] + HEADER + ROWS[2] + ROWS[3],
        HEADER + "b,0,3,1,0,0.5\na,0,5,2,0,2\nb,1,4,0,1,-1.25\na,1,3,1,0,0\n",
        (HEADER + ROWS[0] + ROWS[2] + ROWS[1] + ROWS[3]).replace("step", "other"),
    ],
)
def test_tables_as_people_save_them(load, text):
    expected = Demonstrations(
        [3, 4, 5, 3], [1, 0, 2, 1], [0, 2, 4], [True, False], rewards=[0.5, -1.25, 2, 0]
    )
    assert content(load(text)) == content(expected)


@pytest.mark.usefixtures("chunks")
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (HEADER, "no rows"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ((SHORT + "1,café,0\n").encode("latin-1"), "UTF-8"),
        (CLEAN.replace("action", "move"), "no 'action' column among .*'move'"),
        (CLEAN.replace("step", "State"), "could each be 'state'"),
        ("Title\n\n" + CLEAN.replace("2,0,5", "\n2,0,"), "row 7: the 'state' cell is missing"),
        (CLEAN.replace("2,0,5", "2,0,NA"), "row 4: the 'state' cell is missing"),
        (CLEAN.replace("2,0,5", ",0,5"), "row 4: the 'episode' cell is missing"),
        (CLEAN.replace("3,1,0,0\n", "3,,0,0\n"), "row 5: the 'action' cell is missing"),
        (CLEAN.replace("-1.25", ""), "row 3: the 'reward' cell is missing"),
        (CLEAN.replace("-1.25", "inf"), "row 3: 'reward' is 'inf'"),
        (CLEAN.replace("-1.25", '"1,250"'), "row 3: .* thousands"),
        ("episode;state;action;cost\n1;0;0;400\n1;0;1;1.500\n", "row 3: .* thousands"),
        (CLEAN.replace("-1.25", "-1,25"), "row 3 has more cells"),
        (CLEAN.replace("0,2\n", "0,2,5,5,5\n"), "row 4 has more cells"),
        (CLEAN.replace("2,0,5", '2,0,"5'), "row 4 opens a quotation"),
        (CLEAN.replace("2,0,5", "2,0,5.5"), "row 4: 'state' is 5.5"),
        (CLEAN.replace("2,0,5", "2,0,-5"), "row 4: 'state' is -5"),
        (CLEAN.replace("0,1,-1", "0,maybe,-1"), "row 3: 'terminated' is 'maybe'"),
        pytest.param(SHORT + '1,"2,3\n' + "1,2,3\n" * 30_000, "row 2 opens", id="long quote"),
        ("episode,state,action,cost\n1,0,0,5 kg\n", "row 2: 'cost' is '5 kg'"),
        (CLEAN + ROWS[0], "row 6: step 0 of episode 1 is repeated from row 2"),
        (CLEAN + "1,2,0,0,0,0\n1,3,0,0,0,0\n", "row 3: .* terminated, but goes on"),
    ],
)
def test_mistakes_are_named(load, text, message):
    with pytest.raises(ValueError, match=rf"log\.csv.*{message}"):
        load(text)


def test_doubts_are_voiced(load):
    with pytest.warns(UserWarning, match="row 5: episode 2 jumps from step 0 to 4"):
        load(CLEAN.replace("2,1,3", "2,4,3"))
    with pytest.warns(UserWarning, match="row 4 .* 'S' is no number"):
        load(CLEAN.replace("2,0,5", "2,0,S"))
    with pytest.warns(UserWarning, match="another spelling of .Up."):
        load(SHORT + "1,0,up\n1,0,Up\n")
    with pytest.warns(UserWarning, match="another spelling of .go +up."):
        load(SHORT + "1,0,go up\n1,0,go  up\n")


@pytest.mark.parametrize("ids", [("007", "7"), ("1.1", "1.10"), (2**60, 2**60 + 1)])
def test_ids_that_a_float_would_merge(load, ids):
    rows = "".join(f"{episode},0,0\n\n" for episode in ids)
    assert len(load(SHORT + rows)) == 2
    if ids[0] != "007":
        assert len(load(SHORT + "0,0,0\n" * 1500 + rows)) == 3


def test_two_encodings_of_an_accent_are_one_label(load):
    assert load(SHORT + "1,caf\u00e9,0\n1,cafe\u0301,0\n").states.tolist() == [0, 0]


def test_costs_take_the_models_names(load, grid):
    demos = load("episode,state,action,COST_UPPER,Lower\n1,0,0,1,2\n", cmdp=grid)
    assert (demos.cost_names, demos.costs.tolist()) == (("upper", "lower"), [[1, 2]])


def test_the_row_limit(load, monkeypatch):
    monkeypatch.setattr(tables, "MAX_ROWS", 3)
    with pytest.raises(ValueError, match="limit of 3 rows"):
        load(CLEAN)


def test_labels_take_the_models_numbers(load):
    text = SHORT + "a,ward,wait\na,ICU ,None\n"
    own, matched = load(text), load(text, cmdp=wards())
    assert (own.state_names, own.states.tolist()) == (("ICU", "ward"), [1, 0])
    assert (matched.states.tolist(), matched.actions.tolist()) == ([0, 1], [0, 1])
    assert content(align(wards(), own)) == content(matched)
    policy = np.array([[0.9, 0.1], [0.2, 0.8], [0.5, 0.5]])
    assert log_likelihood(policy, own, cmdp=wards()) == pytest.approx(np.log(0.72))
    with pytest.warns(UserWarning, match="sorted order"):
        log_likelihood(policy, own)
    with pytest.raises(ValueError, match=r"row 4 \(episode a, step 2\): .* no state 'gym'"):
        load(text + "a,gym,wait\n", cmdp=wards())
    with pytest.raises(ValueError, match=r"row 3 .* forbids action None in state icu"):
        load(text, cmdp=wards(allowed=[[1, 1], [1, 0], [1, 1]]))


def test_a_model_whose_names_are_numerals(load, tmp_path):
    cmdp, text = wards(("2", "1", "3")), SHORT + "a,1,0\na,2,0\n"
    assert load(text, cmdp=cmdp).states.tolist() == [1, 0]
    assert align(cmdp, align(cmdp, load(text))).states.tolist() == [1, 0]
    demos = collect(gym.make("cirl/Tabular-v0", cmdp=cmdp), np.full((3, 2), 0.5), 9, seed=0)
    save_demonstrations(demos, tmp_path / "saved.csv")
    assert (load_demonstrations(tmp_path / "saved.csv", cmdp=cmdp).states == demos.states).all()


def test_rows_and_columns_on_a_grid(load, grid):
    text = "episode,row,col,action,next row,next col\n1,2,0,Right,2,1\n1,2,1,up,1,1\n"
    for demos in (load(text, cmdp=grid), align(grid, load(text))):
        assert (demos.states.tolist(), demos.next_states.tolist()) == ([12, 13], [13, 7])
        assert demos.actions.tolist() == [3, 0]
    assert (estimate_occupancy(grid, load(text)) == estimate_occupancy(grid, demos)).all()
    renamed = load("episode,x,y,action\n1,1,2,0\n", columns={"state": ("y", "x")}, cmdp=grid)
    assert renamed.states.tolist() == [13]
    with pytest.raises(ValueError, match="row 3: 'col' is 6"):
        load(text.replace("1,2,1,up", "1,2,6,up"), cmdp=grid)


def test_a_last_row_without_an_action_is_the_final_state(load):
    demos = load(SHORT + "1,0,1\n2,1,0\n1,2,\n2,1,1\n2,0,\n")
    assert (demos.states.tolist(), demos.next_states.tolist()) == ([0, 1, 1], [2, -1, 0])
    demos = load(SHORT + "1,ward,wait\n1,home,\n2,ward,wait\n", cmdp=wards())
    assert (demos.states.tolist(), demos.next_states.tolist()) == ([0, 0], [2, -1])


def test_columns_costs_and_groups(load):
    text = "Trip,state,Bin,action,subject,Cost Wear,fuel,cost_centre\n"
    text += "1,x,4,0,ann,1,2,east\n2,y,5,1,bo,3,4,west\n"
    columns = {"episode": "trip", "state": "bin", "group": "subject"}
    demos = load(text, columns=columns)
    assert (demos.states.tolist(), demos.groups.tolist()) == ([4, 5], ["ann", "bo"])
    assert (demos.cost_names, demos.costs.tolist()) == (("Wear",), [[1], [3]])
    assert load(text, columns=columns | {"costs": ["fuel"]}).costs.tolist() == [[2], [4]]
    with pytest.raises(ValueError, match="row 3: 'subject' changes within an episode"):
        load(text.replace("\n2,", "\n1,"), columns=columns)
    with pytest.raises(ValueError, match="no column 'mileage'"):
        load(text, columns={"state": "mileage"})
    with pytest.raises(ValueError, match="the key 'Bin'"):
        load(text, columns={"Bin": "state"})


def test_tables_in_memory(load, tmp_path):
    expected = content(load(CLEAN))
    frame = pd.read_csv(tmp_path / "log.csv")
    untouched = frame.copy()
    for table in (
        frame,
        frame.astype(str),
        frame.astype("category"),
        frame.convert_dtypes(),
        frame.astype({"terminated": bool, "step": np.uint8}),
        frame.set_index(["episode", "step"]),
        frame.to_records(index=False),
        {name: column.to_numpy() for name, column in frame.items()},
    ):
        assert content(load_demonstrations(table)) == expected
    assert frame.equals(untouched)
    with pytest.raises(ValueError, match="row 2: the 'state' cell is missing"):
        load_demonstrations(frame.assign(state=pd.array([1, 2, None, 3])))


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".npz"])
def test_round_trips(tmp_path, suffix):
    path = tmp_path / f"demos{suffix}"
    plain = collect(gym.make("cirl/PaperGrid-v0"), np.full((36, 4), 0.25), 3, seed=0)
    labelled = Demonstrations(
        [0, 1, 2],
        [1, 0, 1],
        [0, 2, 3],
        next_states=[1, 2, -1],
        costs=[[0.5, 1], [2, 3], [4, 5]],
        cost_names=["cost_0", "cost_of, wear"],
        state_names=["'=x", "=1+1", 'é;"b"\n,c'],
        action_names=["-a", "NA"],
        provisional=True,
        groups=["@ann", "007"],
        episode_names=["+1x", "b"],
    )
    for demos in (plain, labelled, labelled[[0, 0]], dataclasses.replace(plain, costs=None)):
        save_demonstrations(demos, path)
        assert content(load_demonstrations(path)) == content(demos)
    assert [file.name for file in tmp_path.iterdir()] == [path.name]


def test_labels_are_no_formulas(tmp_path):
    demos = Demonstrations([0], [0], [0, 1], state_names=["=1+1"], groups=["@x"])
    save_demonstrations(demos, tmp_path / "demos.csv")
    assert pd.read_csv(tmp_path / "demos.csv").iloc[0].tolist() == [0, 0, "'=1+1", 0, "'@x"]
    with pytest.raises(ValueError, match=r"\.npz, \.csv or \.tsv"):
        save_demonstrations(demos, tmp_path / "demos.xlsx")


def test_columns_saved_by_numpy(tmp_path):
    path = tmp_path / "log.npz"
    arrays = {"episode": [4, 4, 2], "obs": [0, 1, 2], "action": ["b", "a", "b"]}
    np.savez(path, costs=np.arange(6).reshape(3, 2), **arrays)
    demos = load_demonstrations(path, columns={"state": "obs"})
    assert (demos.states.tolist(), demos.actions.tolist()) == ([0, 1, 2], [1, 0, 1])
    assert (demos.costs[:, 1].tolist(), demos.cost_names) == ([1, 3, 5], ("cost_0", "cost_1"))
    np.savez(path, reward=np.zeros((3, 2)), **arrays)
    with pytest.raises(ValueError, match=r"log.npz: 'reward' has shape \(3, 2\)"):
        load_demonstrations(path)
    np.savez(path, state=np.array([0, None, 1]), **arrays)
    with pytest.raises(ValueError, match="no objects"):
        load_demonstrations(path)


@pytest.mark.parametrize(
    ("header", "times"),
    [
        ("Date", ["02/01/2023", "01/02/2023", "13/02/2023"]),
        ("Visit date", ["1/2/2023", "2/1/2023", "2/13/2023"]),
        ("timestamp", ["2023-01-02 09:00", "2023-02-01 08:00", "2023-02-01 10:00"]),
        ("Month", [11, 12, 1, 2]),
    ],
)
def test_dates_that_run_backwards_give_a_warning(load, header, times):
    def text(times):
        return f"{header},{SHORT}" + "".join(f"{x},{i},0,0\n" for x in times for i in (1, 2))

    assert len(load(text(times))) == len(load(text(times[::-1]), columns={"step": None})) == 2
    with pytest.warns(DataWarning, match=f"row 4: '{header}' goes back in time"):
        load(text(times[::-1]))
