import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cirl_envs.gridworld import maps

MAP = '''discount = 0.9
slip = 0.2
map = """
S#G
wxT
"""

[cells]
S = { start = true }
"#" = { wall = true }
G = { reward = 2, absorbing = true }
w = { wind = { right = 0.5 } }
x = { costs = { heat = 3, noise = -1 }, start = true }
T = { reward = 10, terminal = true }

[budgets]
noise = inf
heat = 0.5
'''
UP, DOWN, LEFT, RIGHT = range(4)


def test_each_kind_of_cell(load_text):
    cmdp = load_text(MAP)
    moves = cmdp.transitions.toarray().reshape(6, 4, 6)
    assert_allclose(moves[0, RIGHT], [0.95, 0, 0, 0.05, 0, 0])  # into the wall
    assert_allclose(moves[3, UP], [0.425, 0, 0, 0.05, 0.525, 0])  # in the wind
    assert_allclose(moves[4, LEFT], [0, 0, 0, 0.85, 0.1, 0.05])
    assert_allclose(moves[2, :, 2], 1)
    assert_array_equal(moves[..., 1].any(axis=1), [0, 1, 0, 0, 0, 0])
    assert_allclose(cmdp.reward[[2, 4, 5]], [[2] * 4, [0.5, 0.5, 0.5, 8.5], [0] * 4])
    assert_array_equal(cmdp.terminal, [0, 0, 0, 0, 0, 1])
    assert_array_equal(cmdp.initial, [0.5, 0, 0, 0, 0.5, 0])
    assert_array_equal(cmdp.costs[4, DOWN], [-1, 3])
    assert_array_equal(cmdp.budgets, [np.inf, 0.5])
    assert cmdp.constraint_names == ("noise", "heat")
    assert cmdp.action_names == ("up", "down", "left", "right")
    assert_array_equal(cmdp.layout.blocked, [[0, 1, 0], [0, 0, 0]])


@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (5, 1), (4, 7)])
def test_moves_match_a_walk_cell_by_cell(load_text, shape):
    grid = np.random.default_rng(1).choice(list("..#"), shape)
    grid[0, 0] = "."
    rows = "\n".join(map("".join, grid))
    cmdp = load_text(
        f'discount = 0.5\nslip = 0.3\nmap = """{rows}"""\n'
        '[cells]\n"." = { start = true }\n"#" = { wall = true }'
    )
    expected = np.zeros((*shape, 4, *shape))
    for row, column, action in np.ndindex(*shape, 4):
        for way, (down, right) in enumerate([(-1, 0), (1, 0), (0, -1), (0, 1)]):
            to = (row + down, column + right)
            inside = 0 <= to[0] < shape[0] and 0 <= to[1] < shape[1]
            if not inside or "#" in (grid[to], grid[row, column]):
                to = (row, column)
            expected[row, column, action, *to] += 0.075 + 0.7 * (way == action)
    assert_allclose(cmdp.transitions.toarray(), expected.reshape(-1, grid.size))
    assert cmdp.reward is None
    assert cmdp.n_constraints == 0


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + MAP.replace("\n", "\r\n"),
        MAP.replace("S#G\nwxT", "\n\t S#G  \n\n    wxT\n  "),
        MAP.replace("wxT", "w🔥T").replace("x = ", '"🔥" = '),
    ],
)
def test_a_map_as_editors_save_it(load_text, text):
    clean, cmdp = load_text(MAP), load_text(text)
    assert_array_equal(cmdp.transitions.toarray(), clean.transitions.toarray())
    assert_array_equal(cmdp.costs, clean.costs)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("slip", "Slipp", "unknown key 'Slipp'; did you mean 'slip'"),
        ("absorbing", "colour", r"\[cells\] 'G' has the unknown key 'colour'; the keys are"),
        ("right", "east", "'w' wind has the unknown key 'east'"),
        ("wxT", "wx?", r"row 1, column 2 .* symbol '\?'"),
        ("S#G\nwxT", "S # G\nw x T", "no space between cells"),
        ("wxT", "wx", "row 1 has 2 cells, but row 0 has 3"),
        ("S#G\nwxT", "", "map must be rows"),
        ("discount = 0.9", "", "discount is missing"),
        ("0.9", "1.5", "discount is 1.5"),
        ("0.9", '"0.9"', "without quotes"),
        ("0.9", "0,9", "not valid TOML.*line 1"),
        ("0.2", "20", "slip is 20; give a probability"),
        ("reward = 2", "reward = nan", "'G' reward is NaN"),
        ("reward = 2", "reward = true", "'G' reward is True"),
        ("reward = 2", "reward = 1" + "0" * 400, "give a finite number"),
        ("heat = 0.5", "heat = -inf", "heat is -inf"),
        ("heat = 0.5", "", r"cost 'heat', which \[budgets\] lacks"),
        ("heat = 0.5", "heat = 0.5\ncold = 1", "'cold', but no cell"),
        ("{ heat = 3, noise = -1 }", "3", "'x' costs is 3, but must be a table"),
        ("{ right = 0.5 }", '"right"', "such as { up = 0.3 }"),
        ("right = 0.5", "right = 0.5, up = 0.6", "wind sums to 1.1"),
        ("start = true", "start = false", "no start cell"),
        ("wall = true", 'wall = "no"', "write true or false"),
        ("wall = true", "wall = true, start = true", "both wall and start"),
        ("terminal = true", "terminal = true, absorbing = true", "both terminal and absorbing"),
        ("S = ", "SS = ", "one character"),
        ("[cells]", "[cells]\nslip = 0", "move it above"),
    ],
)
def test_a_mistake_is_named_with_its_place(load_text, old, new, message):
    with pytest.raises(ValueError, match=rf"map\.toml.*{message}"):
        load_text(MAP.replace(old, new))


def test_another_encoding_is_named(load_text):
    with pytest.raises(ValueError, match="save it as UTF-8"):
        load_text(MAP.encode("utf-16"))


def test_a_map_past_the_limits_is_refused(load_text):
    with pytest.raises(ValueError, match="the limit is 4,000,000"):
        load_text(MAP.replace("S#G", "S" * maps.MAX_CELLS))
    with pytest.raises(ValueError, match="larger than"):
        load_text(b" " * (maps.MAX_MAP_BYTES + 1))
