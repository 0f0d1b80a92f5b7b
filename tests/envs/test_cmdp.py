import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from cirl_envs import CMDP
from cirl_envs.layout import Layout

# Action 0 stays, and action 1 reaches the other state a quarter of the time.
MOVES = np.array([[[1, 0], [0.75, 0.25]], [[0, 1], [0.25, 0.75]]])
VALID = {"transitions": MOVES, "initial": [1, 0], "discount": 0.9}


def test_dense_and_sparse_transitions_give_the_same_rows():
    repeated = sparse.coo_array(
        ([0.5, 0.5, 0.75, 0.25, 1, 0.25, 0.75], ([0, 0, 1, 1, 2, 3, 3], [0, 0, 0, 1, 1, 0, 1]))
    )
    for given in (MOVES, MOVES.tolist(), repeated, sparse.csc_matrix(repeated)):
        rows = CMDP(given, [1, 0], 0.9).transitions
        assert (rows.format, rows.nnz) == ("csr", 6)
        assert_array_equal(rows.toarray(), MOVES.reshape(4, 2))


def test_float32_rows_are_rescaled():
    rows = np.random.default_rng(0).dirichlet(np.ones(9), (9, 2)).astype(np.float32)
    cmdp = CMDP(rows, rows[0, 0], 0.5)
    assert_allclose(cmdp.transitions.sum(axis=1), 1, rtol=1e-14)
    assert_allclose(cmdp.initial.sum(), 1, rtol=1e-14)


def test_a_terminal_state_absorbs_and_is_charged_on_entry():
    cmdp = CMDP(**VALID, reward=[1, 8], costs=[[0], [4]], budgets=[1], terminal=[False, True])
    assert_array_equal(cmdp.reward, [[1, 3], [0, 0]])
    assert_array_equal(cmdp.costs[..., 0], [[0, 1], [0, 0]])
    assert_array_equal(cmdp.transitions.toarray()[2:], [[0, 1], [0, 1]])
    assert_array_equal(cmdp.replace(transitions=MOVES[:, ::-1]).reward, [[3, 1], [0, 0]])


def test_a_dropped_terminal_reward_warns_once():
    with pytest.warns(UserWarning, match="reward of terminal state 1 is ignored") as caught:
        cmdp = CMDP(**VALID, reward=np.ones((2, 2)), terminal=[False, True])
    assert caught[0].filename == __file__
    assert_array_equal(cmdp.replace(transitions=MOVES).reward, [[1, 1], [0, 0]])


@pytest.mark.parametrize("terminal", [False, True])
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_the_tables_are_the_mean_of_what_is_paid(random_model, axes, terminal):
    cmdp = random_model(axes, terminal=terminal)
    chances = cmdp.transitions.toarray().reshape(5, 3, 5)
    rewards, costs = cmdp.paid(*np.indices((5, 3, 5)).reshape(3, -1))
    assert_allclose((chances * rewards.reshape(5, 3, 5)).sum(axis=2), cmdp.reward)
    assert_allclose(np.einsum("sat,satk->sak", chances, costs.reshape(5, 3, 5, 2)), cmdp.costs)


def test_a_model_cannot_be_changed():
    reward = np.ones(2)
    cmdp = CMDP(**VALID, reward=reward)
    reward[0] = 5
    assert cmdp.reward[0, 0] == 1
    for model in (cmdp, pickle.loads(pickle.dumps(cmdp))):
        with pytest.raises(AttributeError, match="replace"):
            model.discount = 0.5
        for array in (model.reward, model.initial, model.allowed, model.transitions.data):
            assert not array.flags.writeable


def test_replace_shares_what_does_not_change(random_model):
    cmdp = random_model()
    mask = np.tile([True, False, True], (5, 1))
    for other in (cmdp.unconstrained(), cmdp.replace(discount=0), cmdp.replace(allowed=mask)):
        assert other.transitions is cmdp.transitions
        assert other.costs is cmdp.costs
    assert_array_equal(cmdp.replace(allowed=mask).allowed, mask)
    assert_array_equal(cmdp.unconstrained().budgets, [np.inf, np.inf])
    assert (cmdp.discount, cmdp.budgets[0], cmdp.allowed.all()) == (0.6, 1, True)
    assert cmdp.replace(costs=None).costs.shape == (5, 3, 0)


def test_replace_checks_what_changes(random_model):
    cmdp = random_model(masked=True)
    with pytest.raises(ValueError, match="state 0, action 0 sum to 0"):
        cmdp.replace(allowed=None)
    with pytest.raises(ValueError, match="no 'gamma'"):
        cmdp.replace(gamma=0.5)
    with pytest.raises(ValueError, match="budgets is required"):
        cmdp.replace(costs=np.ones((5, 3)))


def edited(*values):
    moves = MOVES.copy()
    moves[1, 0] = values
    return moves


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transitions": edited(0.5, 0.4)}, "state 1, action 0 sum to 0.9"),
        ({"transitions": edited(1.5, -0.5)}, "state 1, action 0 to state 1 is -0.5"),
        ({"transitions": edited(np.nan, 1)}, r"transitions\[1, 0, 0\] is NaN"),
        ({"transitions": sparse.csr_array(edited(np.nan, 1).reshape(4, 2))}, "state 0 is NaN"),
        ({"transitions": MOVES.reshape(4, 2)}, r"shape \(4, 2\)"),
        ({"transitions": sparse.eye_array(2, dtype=complex)}, "complex"),
        ({"transitions": sparse.coo_array((10**9, 10))}, "the limit is"),
        ({"initial": [0.5, 0.4]}, "initial sums to 0.9"),
        ({"initial": [2, -1]}, r"initial\[1\] is negative"),
        ({"initial": [1]}, r"initial has shape \(1,\)"),
        ({"discount": 1}, "discount is 1"),
        ({"discount": np.nan}, "discount is NaN"),
        ({"reward": [1, 2, 3]}, r"reward has shape \(3,\)"),
        ({"reward": [[1, 2], [3]]}, "reward must be a rectangular"),
        ({"reward": [[0, np.inf], [0, 0]]}, r"reward\[0, 1\] is inf"),
        ({"costs": [1, 2], "budgets": [1]}, r"costs has shape \(2,\)"),
        ({"costs": np.ones((2, 1))}, "budgets is required"),
        ({"costs": np.ones((2, 2)), "budgets": [1]}, r"\(S, A, 1\)"),
        ({"costs": np.ones((2, 1)), "budgets": [-np.inf]}, "is -inf"),
        ({"terminal": [1]}, "terminal has shape"),
        ({"terminal": [0, 2]}, "not indices"),
        ({"allowed": [[True, True], [False, False]]}, "leaves state 1 no action"),
        ({"action_names": ["go", "go"]}, "repeats 'go'"),
        ({"layout": Layout(np.zeros((2, 2), int), (".",))}, "one cell for each of 2"),
    ],
)
def test_a_mistake_is_named_with_its_place(change, message):
    with pytest.raises(ValueError, match=message):
        CMDP(**VALID | change)


def test_budgets_by_name_follow_names_that_change_with_them():
    costs = np.arange(8.0).reshape(2, 2, 2)
    cmdp = CMDP(**VALID, costs=costs, budgets=[5, 6], constraint_names=["a", "b"])
    swap = {"costs": costs[..., ::-1], "constraint_names": ["b", "a"]}
    assert cmdp.replace(**swap, budgets={"a": 1, "b": 2}).budgets.tolist() == [2, 1]
    assert cmdp.replace(**swap, budgets={"a": 1}).budgets.tolist() == [6, 1]
    for name in ("a", "x"):
        renamed = cmdp.replace(constraint_names=["x", "y"], budgets={name: 1})
        assert renamed.budgets.tolist() == [1, 6]
