"""A test of whether the expert is optimal for the fitted reward, under any convex regularizer.

The regret J − r·μ + f(μ) of the expert's occupancy μ is zero under the true reward, and the paper's
estimator makes the sample's no larger than it is there. So its own noise cannot raise a false
alarm. A sample overstates f(μ), so f gives way to a tangent, which lies below it. Each half of the
episodes has the tangent at the policy of the other half, and the regret is then a mean over them.
"""

import numpy as np
from scipy.special import stdtr

from cirl_agents.data.checks import MISSING_MASS
from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.endings import ending_chance
from cirl_agents.data.estimates import count_choices, episode_sums
from cirl_agents.irl.results import Fit
from cirl_agents.planning.policies import policy_of, row_sums
from cirl_agents.planning.regularizers import PolicyRegularizer
from cirl_agents.planning.units import Units
from cirl_envs import CMDP
from cirl_envs.arrays import Floats

PRIOR_STEPS = 10.0  # of the fit's policy, which each state's logged shares are pooled with
LEAST_EPISODES = 10  # With fewer, the fit itself draws the tangents towards the sample.
LEAST_MASS = 1e-100  # so that a state which the fit never visits still has a tangent
SOLVER_SLACK = 1e-4  # of the regularizer's term: a regret that the fit's tolerance could leave


def regret_p_value(
    cmdp: CMDP, demos: Demonstrations, counts: Floats, fit: Fit, rng: np.random.Generator
) -> float:
    """For a log with these `counts` (S, A). It is one if the episodes are too few or too short."""
    count, regularizer, units = len(demos), fit.regularizer, Units.of(cmdp)
    missing = np.mean(cmdp.discount**demos.lengths * (1 - ending_chance(cmdp, demos)))
    if regularizer is None or count < LEAST_EPISODES or missing > MISSING_MASS:
        return 1.0
    mass = np.maximum(row_sums(fit.occupancy), LEAST_MASS) * ~cmdp.terminal
    halves = rng.permutation(count) % 2
    second, nets, bases = count_choices(cmdp, demos, halves.astype(float)), [], []
    for others in (second, counts - second):
        touching = mass[:, None] * policy_of(others + PRIOR_STEPS * fit.policy)
        slope = np.where(touching > 0, regularizer.gradient(touching), 0)
        base = 0.0  # A penalty on each state's policy grows in proportion to the occupancy.
        if not isinstance(regularizer, PolicyRegularizer):
            base = regularizer.value(touching) - float((slope * touching).sum())
        bases.append(units.total(base))
        nets.append(slope - fit.reward)
    places = np.repeat(halves * counts.size, demos.lengths) + demos._pairs(cmdp.n_actions)
    sums = episode_sums(demos, cmdp.discount, np.take(nets, places))
    if not cmdp.terminal.any():  # The tail that is cut off counts like the rest.
        sums /= 1 - cmdp.discount**demos.lengths
    regrets = fit.objective + np.array(bases)[halves] + sums
    regret = regrets.mean() - SOLVER_SLACK * abs(fit.objective - fit.expected_return)
    with np.errstate(divide="ignore"):
        score = regret * np.sqrt(count) / regrets.std(ddof=1) if regret > 0 else -np.inf
    return float(stdtr(count - 1, -score))
