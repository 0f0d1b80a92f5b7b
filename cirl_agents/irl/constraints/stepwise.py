"""The best set of candidates by a `Survey`'s quadratics, where each must be worth a threshold."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cirl_agents.irl.constraints.screening import nats_of
from cirl_agents.irl.constraints.survey import Survey
from cirl_envs.arrays import Bools, Floats

TIED_NATS = 0.01  # a difference that the climbs' own tolerance could make
PASSES = 4
UNSETTLED = 0.02  # of a large set: so many lie near the threshold, and come and go with each refit


def stepwise(survey: Survey, needed: Floats, movable: Bools, most: int) -> Survey:
    """Add, drop and swap until nothing helps, or `most` are chosen.

    Each place in the pool has the nats that are `needed` of it, and is swapped only if `movable`.
    """
    for _ in range(PASSES):
        before = survey
        survey = pruned(_with(survey, _added(survey, needed, most)), needed)
        survey = _with(survey, _swapped(survey, movable))
        if is_nearly(survey.chosen, before.chosen):
            break
    return survey


def pruned(survey: Survey, needed: Floats) -> Survey:
    """Without the weakest candidate, again and again, until each is worth what is needed."""
    return _with(survey, _dropped(survey, needed))


def is_nearly(chosen: Bools, before: Bools) -> bool:
    """Whether a set has changed too little to be worth another pass."""
    return bool((chosen != before).sum() <= UNSETTLED * before.sum())


def _with(survey: Survey, chosen: Bools) -> Survey:
    return survey if (chosen == survey.chosen).all() else replace(survey, chosen=chosen)


class _Elimination:
    """Each expert's vector and matrix, from which places are eliminated as in a Cholesky factor.

    On scores and their information that sets a price free. On prices and their covariance it holds
    one at zero.
    """

    def __init__(self, vectors: Sequence[Floats], matrices: Sequence[Floats], floors: Floats):
        self.vectors, self.matrices, self.floors = np.array(vectors), matrices, floors
        self.variances = np.array([matrix.diagonal() for matrix in matrices])
        self.rows, self.count = np.zeros((len(matrices), *matrices[0].shape)), 0

    @property
    def nats(self) -> Floats:
        return np.asarray(nats_of(self.vectors, self.variances, self.floors).sum(axis=0))

    def eliminate(self, place: int, experts: Bools) -> None:
        informed = experts & (self.variances[:, place] > self.floors[:, place])
        for index in np.flatnonzero(informed).tolist():
            rows, root = self.rows[index, : self.count], np.sqrt(self.variances[index, place])
            row = (self.matrices[index][place] - rows[:, place] @ rows) / root
            self.vectors[index] -= row * self.vectors[index, place] / root
            self.variances[index] -= row**2
            self.rows[index, self.count] = row
        self.count += 1


def _added(survey: Survey, needed: Floats, most: int) -> Bools:
    chosen, faces = survey.chosen.copy(), survey.faces
    places = np.flatnonzero(~chosen)
    floors = np.array([quadratic.floors[places] for quadratic in survey.quadratics])
    left = _Elimination([x.scores for x in faces], [x.information for x in faces], floors)
    for _ in range(min(len(places), most - chosen.sum())):
        gains = np.where(chosen[places], 0, left.nats / needed[places])
        if gains[best := int(gains.argmax())] < 1:
            break
        chosen[places[best]] = True
        left.eliminate(best, left.vectors[:, best] > 0)
    return chosen


def _dropped(survey: Survey, needed: Floats) -> Bools:
    chosen, experts = survey.chosen.copy(), len(survey.faces)
    places = np.flatnonzero(chosen)
    prices, covariances = np.zeros((experts, len(places))), []
    for own, face in zip(prices, survey.faces, strict=True):
        own[inside := places.searchsorted(face.inside)] = face.prices
        covariances.append(np.zeros((len(places), len(places))))
        covariances[-1][np.ix_(inside, inside)] = face.covariance
    left = _Elimination([*prices], covariances, np.zeros_like(prices))
    bars = np.where(needed > 0, needed, 1)[places]
    for _ in places:
        losses = np.where(chosen[places] & (needed[places] > 0), left.nats / bars, np.inf)
        if losses[worst := int(losses.argmin())] >= 1:
            break
        chosen[places[worst]] = False
        left.eliminate(worst, np.ones(experts, bool))
    return chosen


def _swapped(survey: Survey, movable: Bools) -> Bools:
    """Each swap in which either candidate is the other's best partner."""
    chosen, losses = survey.chosen.copy(), survey.swaps
    if losses.size:
        rows, partners = np.arange(len(losses)), losses.argmin(axis=1)
        good = (losses[rows, partners] < -TIED_NATS) & (losses.argmin(axis=0)[partners] == rows)
        good &= movable[survey.chosen]
        chosen[np.flatnonzero(survey.chosen)[good]] = False
        chosen[np.flatnonzero(~survey.chosen)[partners[good]]] = True
    return chosen
