"""Signs that the selected candidates only make up for a wrong reward or model.

Prices on enough states can mimic any reward on states, and then pass the test of fit. So the
selection itself is examined too.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from cirl_agents.irl.constraints.experts import Expert, PricedFit
from cirl_agents.irl.constraints.information import FEW_PRICES
from cirl_agents.irl.constraints.screening import NO_INFORMATION, nats_of
from cirl_agents.irl.constraints.search import RIVAL_NATS, Selection, proposed
from cirl_agents.irl.tasks import Task, clusters_of, task_prefix
from cirl_agents.planning.ending import PayingLoop
from cirl_envs.arrays import Floats
from cirl_envs.errors import Message, Remedy
from cirl_envs.labels import listing

MOST_STEPS = 0.5  # of the log: hazards that are met more often than this are not avoided
FEW_CANDIDATES = 3  # So few may well be costs of every step, such as fuel.
MANY_CANDIDATES, MOST_CANDIDATES = 10, 1 / 3  # a number and a share, which together are not few
EXTREME_PRICE = 1e3  # in regularizer's weights for a step
EVEN_NATS = 1.0  # Within this, a rescaled reward does as well.

LEARN = Remedy("learn more of the reward with {}", rewards=...)
_BROADER = Remedy("give fewer and broader {}", candidates=...)


def doubts_about(
    best: Selection, names: Sequence[str], rescalable: Sequence[Expert]
) -> Iterator[Message]:
    """`rescalable` are the experts with known rewards, whose scales are left free."""
    if not all(fit.converged for fit in best.fits):
        yield Message("The fit of the prices did not converge.", _BROADER)
    if best.cut_short:
        problem = (
            f"The search stopped at its limit of {best.most:,} candidates, and more are priced."
        )
        yield Message(problem, _BROADER, Remedy("raise {}", max_selected=...))
    elif (gains := best.survey.gains).max() > 2 * best.threshold:
        name = names[int(gains.argmax())]
        yield Message(f"The search did not settle, and left out {name!r}, which looks priced.")
    scores, variances = best.survey.slopes
    sought = nats_of(-scores, variances, NO_INFORMATION).sum(axis=0)
    # The score of a rare event has a long tail on this side, so it counts as a Poisson count does.
    sought /= 1 + (np.maximum(-scores, 0) / np.maximum(variances, NO_INFORMATION)).max(axis=0) / 3
    if sought.max() > best.threshold + RIVAL_NATS:
        yield Message(
            f"The expert seeks out {names[int(sought.argmax())]!r} more than the reward explains "
            f"({sought.max():.0f} nats), which no constraint can cause.",
            LEARN,
        )
    if not len(best.chosen):
        return
    informed = len(best.chosen) + int((variances > NO_INFORMATION).any(axis=0).sum())
    if len(best.chosen) > max(MANY_CANDIDATES, MOST_CANDIDATES * informed):
        yield Message(
            f"{len(best.chosen)} of the {informed} candidates that the log informs on have a "
            "price, which is more like a part of the reward than like hazards.",
            LEARN,
        )
    elif (share := _share_paying(best)) > MOST_STEPS:
        yield Message(
            f"{share:.0%} of the logged steps pay for a selected candidate, which is more like "
            "a part of the reward than like hazards.",
            LEARN,
        )
    if max((fit.prices / fit.expert.units).max() for fit in best.fits) > EXTREME_PRICE:
        yield Message(
            "The prices dwarf the regularizer, as under a budget that can hardly be met. Very "
            "different candidates then give the same policy.",
            _BROADER,
        )
    if any(fit.plan.dynamics.cmdp.counts is not None for fit in best.fits):
        yield Message("The evidence takes the estimated model as exact, so its noise may be in it.")
    if rescalable and best.is_small:
        with suppress(PayingLoop):
            yield from _against_rescaling(best, proposed(Selection.empty(rescalable, best.most)))


def against_groups(best: Selection, evidence: Floats, names: Sequence[str]) -> Iterator[Message]:
    """If dependence within the logs' groups may account for some of the (N,) `evidence`."""
    grouped = [fit for fit in best.fits if fit.expert.log.groups is not None]
    weakest = best.chosen[np.argsort(evidence[best.chosen], kind="stable")[:FEW_PRICES]]
    weak = [
        names[index]
        for index in (weakest.tolist() if grouped else ())
        if evidence[index] / max(_dependence(fit, index) for fit in grouped) < best.threshold
    ]
    if weak:
        yield Message(
            "The evidence counts episodes as independent, but those of a group are alike. That "
            f"may be all there is to {listing(weak)}.",
            Remedy("log more groups"),
        )


def _dependence(fit: PricedFit, candidate: int) -> float:
    """The factor, at least 1, by which the groups raise the variance of a price's score."""
    log, one = fit.expert.log, np.array([candidate])
    growth = fit.plan.log_growth(fit.expert.columns(one).combine(fit.expert.units[one]))
    sums = np.add.reduceat(growth[log.states, log.actions], log.offsets[:-1])
    by_group = np.bincount(clusters_of([log])[0], sums := sums - sums.mean())
    return max(1.0, float(by_group @ by_group / (sums @ sums or np.inf)))


def of_one_log(best: Selection, tasks: Sequence[Task], names: Sequence[str]) -> Iterator[Message]:
    """The prices of an expert about which its own log says nothing."""
    for index, fit in enumerate(best.fits if len(best.fits) > 1 and best.is_small else ()):
        unseen = [
            names[x]
            for x in best.chosen.tolist()
            if min(fit.gain_at(x, price) for price in (0, fit.expert.units[x])) > -EVEN_NATS
        ]
        if unseen:
            yield Message(
                f"{task_prefix(index, tasks)}its own log hardly comes near {listing(unseen)}, so "
                "its price and budget there are arbitrary."
            )


def _against_rescaling(best: Selection, other: Selection) -> Iterator[Message]:
    """What a search in which the reward's scale is free, and counts as a candidate, shows."""
    if other.merit - best.threshold < best.merit - EVEN_NATS:
        return
    if other.nats - best.on(other.chosen).nats < best.threshold - EVEN_NATS:
        yield Message("Quite another set of candidates explains the log as well.", _BROADER)
        return
    scales = ", ".join(f"{1 + fit.weights[0]:.3g}" for fit in other.fits)
    yield Message(
        f"The reward times {scales} explains the log as well or better, with "
        f"{len(other.chosen)} candidates for these {len(best.chosen)}.",
        Remedy("give the expert's {}", regularizer=...),
        LEARN,
    )


def _share_paying(best: Selection) -> float:
    """The largest share of an expert's steps that pay, if many candidates are chosen."""
    shares = [0.0]
    for fit in best.fits if len(best.chosen) > FEW_CANDIDATES else ():
        paid = fit.expert.candidates.combine(fit.prices)
        shares.append(fit.expert.counts[paid < 0].sum() / fit.expert.counts.sum())
    return max(shares)
