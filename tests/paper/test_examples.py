"""The one-state examples, against their closed forms."""

import numpy as np
import pytest

import cirl_agents as ca
from cirl_agents.paper.cones import figure_one, figure_two, one_state

ENTROPY, NORM = ca.Entropy(1.0), ca.OccupancyL2(1.0)


def explained(occupancy, reward, regularizer, budget=np.inf):
    """Theorem 4.5's answer, checked by planning with the reward."""
    cmdp = one_state(reward, budget)
    answer = bool(ca.explains(cmdp, occupancy, cmdp.reward, regularizer))
    assert answer == np.allclose(ca.solve(cmdp, regularizer).occupancy, occupancy, atol=1e-4)
    return answer


def test_example_4_4():
    expert = ca.solve(one_state([0, 2], budget=0.75), ENTROPY)
    assert expert.occupancy[0] == pytest.approx([1 / 4, 3 / 4])
    assert expert.multipliers == pytest.approx([2 - np.log(3)])
    gradient = np.log([1 / 4, 3 / 4])
    for reward, with_budget, without in [
        ([0, 2], True, False),
        (gradient + 5, True, True),
        (gradient + np.array([0, 9]), True, False),
        (gradient - [0, 0.1], False, False),
    ]:
        assert explained(expert.occupancy, reward, ENTROPY, budget=0.75) == with_budget
        assert explained(expert.occupancy, reward, ENTROPY) == without


def test_example_4_8():
    soft, sharp = (ca.solve(one_state([0, 2]), f).occupancy for f in (ENTROPY, NORM))
    assert soft[0] == pytest.approx(np.exp([0, 2]) / (1 + np.exp(2)))
    assert sharp[0] == pytest.approx([0, 1], abs=1e-7)
    for reward, by_entropy, by_norm in [
        ([3, 5], True, True),
        ([-4, 2], False, True),
        ([0, 1.1], False, True),
        ([0, 0.9], False, False),
    ]:
        assert explained(soft, reward, ENTROPY) == by_entropy
        assert explained(sharp, reward, NORM) == by_norm


def test_example_b_4():
    best = ca.solve(one_state([0, 1], budget=0.75), None)
    assert best.occupancy[0] == pytest.approx([1 / 4, 3 / 4])
    assert best.multipliers == pytest.approx([1])
    assert best.objective == pytest.approx(3 / 4)  # The paper prints 1/2.
    for price in (0, 0.5, 1, 2):  # equation 59
        dual = ca.solve(one_state([0, 1 - price]), None).objective + 0.75 * price
        assert dual == pytest.approx(max(1 - price / 4, 3 * price / 4))
    priced = one_state([0, 1 - best.multipliers[0]])
    greedy = ca.evaluate_policy(priced, [[0, 1]])
    assert greedy.objective == pytest.approx(ca.solve(priced, None).objective, abs=1e-9)
    assert greedy.expected_costs[0] > 0.75


@pytest.mark.parametrize(
    ("draw", "printed"), [(figure_one, [[-0.39, 0.71]] * 2), (figure_two, [[-1.13, 0.87], [0, 1]])]
)
def test_the_figures_mark_the_printed_gradients(draw, printed):
    marks = [text.xy for text in draw().axes[1].texts]
    assert np.array(marks) == pytest.approx(np.array(printed), abs=0.005)
