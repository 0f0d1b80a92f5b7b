"""Files as NumPy, R, pandas and spreadsheets write them."""

import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

import cirl_agents as ca
from cirl_envs.errors import MissingExtraError

LOG = pd.DataFrame(
    {"episode": [7, 7, 9], "state": [3, 1234567, 5], "action": [1, 0, 2], "reward": [1.234, -2, 0]}
)
HEADER = " ".join(LOG)
WRITERS = {
    "savetxt.txt": lambda path: np.savetxt(path, LOG, header=HEADER),
    "savetxt.txt.gz": lambda path: np.savetxt(path, LOG, header=HEADER),
    "savetxt.csv": lambda path: np.savetxt(path, LOG, delimiter=",", header=",".join(LOG)),
    "spaces above commas.csv": lambda path: np.savetxt(path, LOG, delimiter=",", header=HEADER),
    "commas above spaces.txt": lambda path: np.savetxt(path, LOG, header=",".join(LOG)),
    "fixed.txt": lambda path: np.savetxt(path, LOG, "%14.6f", header=f"Run 3\n{HEADER}"),
    "numbered.txt": lambda path: LOG.to_csv(path, sep=" ", index_label="#"),
    "write.table.txt": lambda path: path.write_text(
        '"episode" "state" "action" "reward"\n"4" 7 3 1 1.234\n"2" 7 1234567 0 -2\n"9" 9 5 2 0\n'
    ),
    "unquoted.tsv": lambda path: LOG.set_axis([1, 2, 3]).to_csv(path, sep="\t", index_label=False),
    **{f"log.csv.{end}": LOG.to_csv for end in ("gz", "bz2", "xz", "zip")},
    "log.xlsx": LOG.to_excel,
    "titled.xlsx": lambda path: LOG.to_excel(path, index=False, startrow=3, startcol=2),
    "log.parquet": LOG.to_parquet,
    "indexed.parquet": LOG.set_index("episode").to_parquet,
    "log.dta": LOG.to_stata,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_writer_gives_the_same_log(tmp_path, name):
    WRITERS[name](tmp_path / name)
    demos = ca.load_demonstrations(tmp_path / name)
    assert (demos.episode_names.tolist(), demos.lengths.tolist()) == ([7, 9], [2, 1])
    assert (demos.states.tolist(), demos.actions.tolist()) == ([3, 1234567, 5], [1, 0, 2])
    assert demos.rewards == pytest.approx([1.234, -2, 0])


@pytest.mark.parametrize("header", ["episode state action", "episode state action my reward x"])
def test_a_header_that_does_not_fit_its_numbers(tmp_path, header):
    np.savetxt(tmp_path / "log.txt", LOG, header=header)
    with pytest.raises(ca.InputError, match=r"log.txt: its header has \d names"):
        ca.load_demonstrations(tmp_path / "log.txt")


@pytest.mark.parametrize(
    ("name", "row"), [("log.xlsx", 4), ("log.csv.gz", 4), ("log.parquet", 3), ("log.dta", 3)]
)
def test_faults_are_named(tmp_path, name, row):
    path = tmp_path / name
    write = {".xlsx": "to_excel", ".gz": "to_csv", ".parquet": "to_parquet", ".dta": "to_stata"}
    with pytest.raises(FileNotFoundError):
        ca.load_demonstrations(path)
    getattr(LOG.assign(state=[1, 2, None]), write[path.suffix])(path)
    with pytest.raises(ca.InputError, match=f"{name}, row {row}: the 'state' cell is missing"):
        ca.load_demonstrations(path)
    path.write_bytes(path.read_bytes()[:60])
    with pytest.raises(ca.InputError, match=f"{name}: it is damaged"):
        ca.load_demonstrations(path)


@pytest.mark.parametrize(
    ("name", "write", "words"),
    [
        ("log.pkl", LOG.to_pickle, "pickle"),
        ("log.pkl.gz", LOG.to_pickle, "pickle"),
        ("log.feather", LOG.to_feather, "Arrow"),
        ("log.json", LOG.to_json, "JSON"),
        ("log.npy", lambda path: np.save(path, LOG), "NumPy"),
        ("log.dta.gz", LOG.to_stata, "unpack it"),
    ],
)
def test_a_format_that_is_not_read_is_named(tmp_path, name, write, words):
    write(tmp_path / name)
    with pytest.raises(ca.InputError, match=words) as caught:
        ca.load_demonstrations(tmp_path / name)
    assert "UTF-8" not in str(caught.value)


def test_an_archive_of_several_files_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "logs.zip", "w") as archive:
        for name in ("a.csv", "b.csv"):
            archive.writestr(name, LOG.to_csv())
    with pytest.raises(ca.InputError, match=r"logs.zip.*a\.csv"):
        ca.load_demonstrations(tmp_path / "logs.zip")


def test_the_sheet_with_the_table_is_found(tmp_path):
    path = tmp_path / "log.xlsx"
    LOG.to_excel(path, sheet_name="May")
    book = openpyxl.load_workbook(path)
    book.create_sheet("Notes", 0).append(["Collected in May"])
    book.save(path)
    assert len(ca.load_demonstrations(path)) == 2
    book.copy_worksheet(book["May"]).title = "June"
    book.save(path)
    with pytest.raises(ca.InputError, match="the sheets 'May', 'June'"):
        ca.load_demonstrations(path)


def test_value_labels_of_stata_and_lists_of_parquet(tmp_path):
    LOG.to_stata(tmp_path / "log.dta", value_labels={"action": {0: "keep", 1: "fix", 2: "sell"}})
    demos = ca.load_demonstrations(tmp_path / "log.dta")
    assert [demos.action_names[action] for action in demos.actions] == ["fix", "keep", "sell"]
    LOG.assign(state=[[0, 1], [2, 0], [0, 1]]).to_parquet(tmp_path / "log.parquet")
    assert ca.load_demonstrations(tmp_path / "log.parquet").state_names == ("(0, 1)", "(2, 0)")


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [("log.xlsx", "openpyxl", "excel"), ("log.parquet", "pyarrow", "parquet")],
)
def test_a_missing_extra_is_named(tmp_path, monkeypatch, name, module, extra):
    WRITERS[name](tmp_path / name)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MissingExtraError, match=rf"{name}.*\[{extra}\]"):
        ca.load_demonstrations(tmp_path / name)
