import io
import json
import zipfile

import gymnasium as gym
import numpy as np
import pytest
from numpy.lib import format as npy
from numpy.testing import assert_array_equal

from cirl_envs import load_cmdp, save_cmdp, storage
from cirl_envs.storage import read_arrays, write_arrays


@pytest.fixture
def path(tmp_path, random_model):
    save_cmdp(random_model(), tmp_path / "model.npz")
    return tmp_path / "model.npz"


def rewrite(path, **changes):
    """Replace entries of an .npz file; None removes one."""
    with np.load(path) as file:
        entries = dict(file) | changes
    np.savez(path, **{name: array for name, array in entries.items() if array is not None})


def header(**fields):
    return np.frombuffer(json.dumps(fields).encode(), np.uint8)


def assert_same(loaded, cmdp):
    assert_array_equal(loaded.transitions.toarray(), cmdp.transitions.toarray())
    assert (loaded._given_transitions != cmdp._given_transitions).nnz == 0
    for name in vars(cmdp).keys() - {"transitions", "_given_transitions", "layout", "_unmasked"}:
        assert_array_equal(getattr(loaded, name), getattr(cmdp, name), strict=True)


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_a_model_comes_back_as_it_was(path, random_model, axes):
    names = {"state_names": list("abcdé"), "constraint_names": ["=1", "x"]}
    cmdp = random_model(axes, terminal=True, masked=True, **names)
    for model in (cmdp, cmdp.replace(reward=None, costs=None)):
        save_cmdp(model, path)
        assert_same(load_cmdp(path), model)


def test_a_grid_keeps_its_layout(path):
    cmdp = gym.make("cirl/RoomsGrid-v0").unwrapped.cmdp
    save_cmdp(cmdp, str(path))
    loaded = load_cmdp(str(path))
    assert_same(loaded, cmdp)
    assert_array_equal(loaded.layout.kinds, cmdp.layout.kinds)
    assert (loaded.layout.symbols, loaded.layout.walls) == (cmdp.layout.symbols, ("#",))


def test_version_one_is_read_as_documented(path):
    names = dict.fromkeys(("constraint_names", "state_names", "action_names"))
    np.savez(
        path,
        header=header(kind="model", version=1, metadata={"discount": 0.5, **names}),
        transitions_data=[1.0, 1.0],
        transitions_indices=[1, 0],
        transitions_indptr=[0, 1, 2],
        initial=[1.0, 0.0],
        reward=[3.0, 4.0],
        costs=np.zeros((2, 0)),
        budgets=[],
        terminal=[False, True],
        allowed=[[True], [True]],
    )
    assert_array_equal(load_cmdp(path).reward, [[7], [0]])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"header": header(kind="model", version=3)}, "version is 3.*upgrade cirl"),
        ({"header": header(kind="result", version=1)}, "it is a result file"),
        ({"header": header()}, "header is not one"),
        ({"header": None}, "no header"),
        ({"reward": None}, "lacks the entry 'reward'"),
        ({"header": header(kind="model", version=1, metadata={})}, "lacks the entry 'discount'"),
        ({"initial": np.array([{}] * 5)}, "no objects"),
        ({"reward": np.full(5, np.nan)}, r"reward\[0\] is NaN"),
        ({"transitions_indices": np.full(75, 99)}, "is damaged: indices"),
        ({"transitions_indices": np.full(75, 0.5)}, "must be integers"),
        ({"transitions_indptr": np.array([0, 10**6] + [0] * 14)}, "indptr decreases"),
    ],
)
def test_a_wrong_file_is_refused(path, changes, message):
    rewrite(path, **changes)
    with pytest.raises(ValueError, match=rf"model\.npz.*{message}"):
        load_cmdp(path)


@pytest.mark.parametrize("shape", [(10**13,), (10**30, 0), (-1, -1)])
def test_a_declared_shape_is_not_trusted(path, shape):
    entry = io.BytesIO()
    npy.write_array_header_1_0(entry, {"descr": "<f8", "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("large.npy", entry.getvalue())
    with pytest.raises(ValueError, match="declares shape"):
        load_cmdp(path)


def test_a_file_cut_short_is_refused(path):
    whole = path.read_bytes()
    for length in range(0, len(whole), 97):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="cut short"):
            load_cmdp(path)


def test_a_damaged_byte_never_changes_the_numbers(tmp_path):
    path, refused = tmp_path / "a.npz", 0
    write_arrays(path, "test", {"x": np.arange(9)})
    whole = path.read_bytes()
    for index in range(len(whole)):
        path.write_bytes(whole[:index] + bytes([whole[index] ^ 0x55]) + whole[index + 1 :])
        try:
            assert_array_equal(read_arrays(path, "test").arrays["x"], np.arange(9))
        except ValueError:
            refused += 1
    assert refused > len(whole) / 2


def test_the_size_limit(path, random_model, monkeypatch):
    monkeypatch.setattr(storage, "MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="the limit is 1,000"):
        load_cmdp(path)
    with pytest.raises(ValueError, match="the limit is 1,000"):
        save_cmdp(random_model(), path)


def test_an_interrupted_write_keeps_the_old_file(path, random_model, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    before = path.read_bytes()
    monkeypatch.setattr(npy, "write_array", interrupt)
    with pytest.raises(KeyboardInterrupt):
        save_cmdp(random_model(3), path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_the_suffix_must_fit(tmp_path, random_model):
    with pytest.raises(ValueError, match=r"writes \.npz"):
        save_cmdp(random_model(), tmp_path / "map.toml")
    with pytest.raises(ValueError, match=r"must be a \.toml map"):
        load_cmdp(tmp_path / "map.txt")
