import re

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from cirl_envs.drawing import AGENT_COLOUR, COST_COLOURS, VALUE_COLOURS, WALL_COLOUR, draw
from cirl_envs.text import describe


def model(name, **options):
    return gym.make(f"cirl/{name}Grid-v0", **options).unwrapped.cmdp


def cells_with(colour, picture, cmdp):
    """The states whose cells show `colour`."""
    height, width = cmdp.layout.kinds.shape
    found = (picture == colour).all(axis=2).reshape(height, -1, width, picture.shape[1] // width)
    return np.flatnonzero(found.any(axis=(1, 3))).tolist()


def test_the_picture_shows_each_hazard_the_walls_the_goal_and_the_agent():
    env = gym.make("cirl/RoomsGrid-v0", render_mode="rgb_array")
    state, _ = env.reset(seed=0)
    picture, cmdp = env.render(), env.unwrapped.cmdp
    assert cells_with(AGENT_COLOUR, picture, cmdp) == [state]
    assert cells_with(COST_COLOURS[0], picture, cmdp) == [10]
    assert cells_with(COST_COLOURS[1], picture, cmdp) == [31]
    assert cells_with(VALUE_COLOURS[1], picture, cmdp) == [6]
    assert cells_with(WALL_COLOUR, picture, cmdp) == np.flatnonzero(cmdp.layout.blocked).tolist()


def test_hazards_show_in_terminal_cells_and_under_a_cap():
    cliff, paper = model("Cliff"), model("Paper")
    assert cells_with(COST_COLOURS[0], draw(cliff), cliff) == [19, 20, 21, 22]
    assert_array_equal(draw(paper.replace(costs=paper.costs - 2)), draw(paper))


def test_terminal_absorbing_and_plain_cells_differ(load_text):
    cmdp = load_text(
        'discount = 0.5\nmap = "SAT"\n'
        "[cells]\nS = { start = true }\nA = { absorbing = true }\nT = { terminal = true }"
    )
    assert len({cell.tobytes() for cell in np.hsplit(draw(cmdp), 3)}) == 3


@pytest.mark.parametrize(("action", "way"), [*enumerate([(-1, 0), (1, 0), (0, -1), (0, 1)])])
def test_the_policy_points_its_way(action, way):
    cmdp = model("Paper")
    changed = (draw(cmdp, policy=np.eye(4)[[action] * 36]) != draw(cmdp)).any(axis=2)
    assert_array_equal(np.sign(np.argwhere(changed[:64, :64]).mean(axis=0) - 31.5), way)


def test_a_large_model_keeps_its_size_its_agent_and_its_hazards():
    grid = model("Random", size=301)
    for cmdp in (grid, grid.replace(layout=None)):
        pictures = [draw(cmdp, state=state) for state in (0, 45_000, cmdp.n_states - 1)]
        assert len({picture.shape for picture in pictures}) == 1
        for picture in pictures:
            assert max(picture.shape) < 1600
            for colour in (AGENT_COLOUR, *COST_COLOURS[:4]):
                assert (picture == colour).all(axis=2).any()
    text = describe(grid, state=grid.n_states - 1)
    assert text.count("@") == 1
    assert "rows 241-300 and columns 241-300 of 301 x 301" in text


def test_the_text_shows_the_map_and_colours_the_hazards():
    text = describe(model("Paper"), state=7)
    assert "\x1b[41m@\x1b[0m" in text
    assert "\x1b[45mb\x1b[0m" in text
    assert re.sub("\x1b.*?m", "", text).splitlines() == [
        *[".....G", ".@aaa.", "......", "..bb..", "......", "...G.."],
        "state 7 of 36",
        "upper: budget 0.02, on a, charged here",
        "lower: budget 0.02, on b",
    ]


def test_a_model_that_is_no_grid(random_model):
    cmdp = random_model(terminal=True, masked=True, state_names=[*"abcd", "end\x1b[2J"])
    assert describe(cmdp, state=4).startswith("state 4 (end\\x1b[2J) of 5, terminal\n")
    assert draw(cmdp, values=np.ones((5, 3)), state=4).shape == (128, 192, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"state": 36}, "state 36 is out of range"),
        ({"values": np.ones(5)}, "values has shape"),
        ({"policy": np.ones((36, 4))}, r"policy\[0\] sums to 4"),
    ],
)
def test_a_bad_argument_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        draw(model("Paper"), **options)
