"""Noise in a model that passes for information about the weights.

A feature of where actions lead matters only as far as they lead to different places. In an
estimated model they also differ by chance. If that makes a share M of Fisher's information, the fit
finds (1 − M) w for the true w, as a regression does on a predictor that is measured with error.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cirl_agents.irl.estimators.likelihood.information import Information
from cirl_agents.irl.estimators.likelihood.model import LikelihoodPoint
from cirl_envs.arrays import Bools, Floats

MOSTLY_NOISE = 0.5  # the share past which too little is left to scale up
# Whether a step ends the episode is worth all that would follow, and a few such steps show its
# noise poorly. The logs that understate the share then get the least correction and the least room.
NOISY_ENDINGS = 0.1
CORRELATED = 0.3  # the correlation of two weights' errors at which one's bias shows in the other
LOUD_NOISE = 2.0  # the variance that the model gives a choice's log-odds, over that of sampling
LEAST_SIGNAL = 20.0  # in units of one choice's noise; with less, the share itself is a guess


@dataclass(frozen=True)
class Attenuation:
    """The `false` information (D, D), and its `share` M (D, D), which is at most `MOSTLY_NOISE`.

    Before that cut, `largest` is the share in the worst direction, and `noisy` (D,) marks the
    weights that rest too much on noise, with those that move together with one.
    `spare` is the number of free choices in the logged states, less one for each weight.
    """

    false: Floats
    share: Floats
    noisy: Bools
    largest: float
    spare: int

    @staticmethod
    def of(
        here: LikelihoodPoint,
        information: Information,
        false: Floats,
        groups: Sequence[list[int]],
        thin_endings: bool,
    ) -> "Attenuation":
        """The tasks of each of the `groups` share a model, and so their choices count once.

        With a weight for each choice that the log shows, noise only relabels the weights.
        `thin_endings` is whether episodes can end, and some pair's chance of that is hardly logged.
        """
        pairs = zip(here.point.plans, here.likelihood.counts, strict=True)
        shown = [(plan.policy > 0) & counts.any(axis=1, keepdims=True) for plan, counts in pairs]
        options = (
            np.any([shown[index] for index in group], axis=0).sum(axis=1) for group in groups
        )
        choices = sum(np.maximum(count - 1, 0).sum() for count in options)
        spare = max(0, int(choices) - len(false) + information.unseen.shape[1])
        share = spare / max(choices, 1) * information.inverse @ false
        scaled = information.scales[:, None] * share / information.scales
        largest = float(np.linalg.eigvals(scaled).real.max())
        errors = information.errors()
        own = (share * information.inverse).sum(axis=1) / errors**2
        together = np.abs(information.inverse) > CORRELATED * np.outer(errors, errors)
        limit = NOISY_ENDINGS if thin_endings else MOSTLY_NOISE
        noisy = np.asarray(together[:, own > limit].any(axis=1))
        cut = share * MOSTLY_NOISE / max(largest, MOSTLY_NOISE)
        return Attenuation(false, cut, noisy, largest, spare)

    def drowned(self, weights: Floats) -> Bools:
        """(D,) which of the corrected `weights` may still be far off.

        One that rests mostly on noise may in truth be far larger. So is then the noise that it
        multiplies, and if that is loud already it may move all the others.
        """
        faint = self.spare * (1 - self.largest) < LEAST_SIGNAL * self.largest
        loud = weights @ self.false @ weights > LOUD_NOISE * self.spare
        return self.noisy | (loud and (faint or self.largest > MOSTLY_NOISE))

    def lost_variances(
        self, weights: Floats, bias: Floats, choices: Floats, model: Floats
    ) -> Floats:
        """(D,) what the covariances by the `choices` and by the `model` lack for the true weights.

        The model's is in proportion to the square of the reward, and so is too small at the fit.
        """
        fitted, true = (x @ self.false @ x for x in (weights, weights - bias))
        most = 1 / (1 - min(self.largest, MOSTLY_NOISE)) ** 2
        growth = np.clip(true / fitted, 1, most) if fitted > 0 else 1
        whole = self.restored(self.restored(choices + growth * model).T)
        return np.asarray(np.maximum((whole - choices - model).diagonal(), 0))

    def restored(self, shrunk: Floats) -> Floats:
        """What is `shrunk` (D, ...) at the fit, such as its bias, as it is at the true weights."""
        return np.asarray(np.linalg.solve(np.eye(len(self.share)) - self.share, shrunk))
