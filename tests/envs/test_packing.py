"""Members of Gymnasium's spaces as rows, and back."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector.utils import batch_space, iterate

from cirl_envs.errors import InputError
from cirl_envs.packing import (
    packed,
    packed_limits,
    packed_members,
    packed_shape,
    unpacked,
    unpacked_members,
)

NESTED = Dict(b=Tuple([Discrete(3, start=-1), MultiBinary(2)]), a=Box(-1, 1, (2, 2)))


@pytest.mark.parametrize(
    ("space", "shape", "dtype"),
    [
        (Discrete(4, start=7), (), np.int64),
        (Box(-1, 1, ()), (1,), np.float32),
        (Box(0, 255, (2, 3), np.uint8), (2, 3), np.uint8),
        (MultiDiscrete([3, 4], start=[1, -2]), (2,), np.int64),
        (MultiBinary([2, 2]), (2, 2), np.int8),
        (Tuple([Discrete(32), Discrete(11), Discrete(2)]), (3,), np.int64),
        (NESTED, (7,), np.float64),
    ],
)
def test_a_batch_comes_back_from_its_rows(space, shape, dtype):
    batched = batch_space(space, 50)
    batched.seed(0)
    batch = batched.sample()
    rows = packed(space, batch)
    assert (rows.shape[1:], packed_shape(space), rows.dtype) == (shape, shape, dtype)
    assert data_equivalence(unpacked(space, rows), batch, exact=True)
    assert np.array_equal(packed_members(space, list(iterate(batched, batch))), rows)
    assert all(map(space.contains, unpacked_members(space, rows)))
    low, high, whole = packed_limits(space)
    assert ((low <= rows) & (rows <= high)).all()
    assert np.array_equal(whole, (rows == np.round(rows)).all(axis=0))


def test_parts_keep_the_order_of_the_space_and_their_own_numbers():
    space = Dict([("z", Discrete(3, start=5)), ("a", Box(-9, 9, (2,)))])
    assert packed_members(space, [{"a": [1.5, 2], "z": 6}]).tolist() == [[6, 1.5, 2]]
    assert packed(space["z"], [5, 7]).tolist() == [0, 2]
    assert packed_limits(space["z"])[:2] == (0, 2)


@pytest.mark.parametrize(
    ("space", "member", "message"),
    [
        (Tuple([Discrete(2), Text(3)]), (0, "a"), "no fixed number"),
        (Box(0, 1, (2,)), [0, 0, 0], r"shape \(2,\)"),
        (MultiDiscrete([3]), [1.5], "1.5 is no int64"),
        (NESTED, {"a": np.zeros((2, 2))}, "does not have the parts"),
    ],
)
def test_what_does_not_fit_is_refused(space, member, message):
    with pytest.raises(InputError, match=message):
        packed_members(space, [member])
