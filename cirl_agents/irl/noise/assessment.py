"""All that estimated models add to the error of the most likely weights.

Their noise, and the pull of pooling on the logged rows, are carried to the weights to first order.
What that leaves out, a bias above all, is found in simulated models. What the log shows too rarely
for either is tried under rival guesses.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from cirl_agents.data.checks import align
from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.irl.estimators.likelihood.information import Information
from cirl_agents.irl.estimators.likelihood.model import LikelihoodPoint
from cirl_agents.irl.noise.attenuation import Attenuation
from cirl_agents.irl.noise.guesses import guess_remedies, rival_models, without_missing
from cirl_agents.irl.noise.influence import MAX_SHAPES, ModelError
from cirl_agents.irl.noise.refits import Refits
from cirl_agents.irl.noise.sampling import SamplingNoise, sharing
from cirl_agents.irl.rewards import RewardClass
from cirl_agents.irl.tasks import Task
from cirl_agents.planning.unrolling import source_of, summed_over_steps
from cirl_envs import CMDP
from cirl_envs.arrays import Bools, Floats, Ints
from cirl_envs.errors import Message, Remedy
from cirl_envs.labels import listing
from cirl_envs.tally import WELL_LOGGED

MAX_DERIVATIVES = 50_000_000  # of the weights in the pairs' worths, which take 8 bytes each
BIAS_ERROR = 0.25  # of the bias, which is measured around the fit and not around the truth
# In standard errors of a weight:
TELLING_SHIFT = 0.5  # by a rival guess; a bias of this size makes a 95% interval miss 8%
LARGE_BIAS = 1.5  # past which the correction's own error matters
WILD_ERROR = 3.0  # in a simulated model, past which one step from the fit no longer measures it

_GUESSED = "other guesses where the log shows few moves or none give other values"
_MISSING = "it matters whether actions that the fit expects, and the log never shows, were open"
_BIASED = "its thin rows bias the fit by more than can be corrected"
_DROWNED = "the log hardly shows which actions lead to some feature, such as a rare outcome"
_INFEASIBLE = "within its noise, it may have no policy that meets the budgets"
_UNCOUNTED = "a budget binds, and it does not record the noise of its costs and start"


@dataclass(frozen=True)
class ModelNoise:
    """The models' part in the error of D weights, and of the margins of B budgets.

    Attributes:
        bias: (D,), by how much the weights are expected to exceed the truth.
        rest: (D, D), the part of the covariance that no cluster shows.
        margin_variances: (B,), of each budget's multiplier or slack, at fixed weights.
        samples: the first-order noise of each distinct model.
        doubts: reasons not to trust some of the weights, each with its (D,) mask.
    """

    bias: Floats
    rest: Floats
    margin_variances: Floats
    samples: Sequence[SamplingNoise] = ()
    doubts: dict[str, Bools] = field(default_factory=dict)

    @property
    def covariance(self) -> Floats:
        """(D, D), what to add to that of the choices."""
        return sum((sample.measured for sample in self.samples), self.rest)

    def cluster_sums(self, clusters: Sequence[Ints], count: int) -> Floats:
        """(count, D), what each cluster adds to the weights' error through the models."""
        zero = np.zeros((count, len(self.bias)))
        return sum((sample.cluster_sums(clusters, count) for sample in self.samples), zero)


def _has_thin_endings(cmdp: CMDP) -> bool:
    if cmdp.counts is None or not cmdp.terminal.any():
        return False
    return bool((cmdp.counts[cmdp.allowed & ~cmdp.terminal[:, None]] < WELL_LOGGED).any())


def model_noise(
    here: LikelihoodPoint,
    information: Information,
    tasks: Sequence[Task],
    logs: Sequence[Demonstrations],
    rewards: RewardClass,
    seed: int | None = 0,
) -> ModelNoise:
    """That of the maximum `here`, with Fisher's `information`. It is zero for exact models."""
    problem, known = here.point.problem, np.isfinite(information.errors())
    tasks = [replace(task, cmdp=source_of(task.cmdp)) for task in tasks]
    count, models = problem.n_weights, [task.cmdp for task in tasks]
    noise = ModelNoise(np.zeros(count), np.zeros((count, count)), np.zeros(len(problem.budgets)))
    if not (groups := sharing(models)):
        return noise
    logs = [
        log if task.cmdp.horizon is None else align(task.cmdp, cast(Demonstrations, task.expert))
        for task, log in zip(tasks, logs, strict=True)
    ]
    shapes = [1 + MAX_SHAPES * (cmdp.horizon is not None) for cmdp in models]
    worths = [(1 + len(term.prices)) * x for term, x in zip(problem.terms, shapes, strict=True)]
    widths = [sum(worths[index] for index in group) for group in groups]
    sizes = zip((models[group[0]].allowed.size for group in groups), widths, strict=True)
    if sum(pairs * width * (width + count) for pairs, width in sizes) > MAX_DERIVATIVES:
        note = "The estimated model is too large for its noise to be counted in the errors."
        return replace(noise, doubts={Message(note, Remedy("use fewer {}", features=...)): known})

    refits = Refits(here, tasks, rewards)
    found = refits.influences(here, information.inverse, models)
    samples = [SamplingNoise({index: found[index] for index in group}, logs) for group in groups]
    noise = replace(noise, rest=sum((x.rest for x in samples), noise.rest), samples=samples)
    if not known.any():
        return noise

    simulated = refits.simulate(found, seed)
    first_order = information.errors(information.inverse + noise.covariance)
    wildness = np.abs(simulated.errors) / (WILD_ERROR * first_order)
    errors = simulated.errors / np.maximum(wildness.max(axis=1, keepdims=True), 1)
    mean, draws = errors.mean(axis=0), len(errors)
    thin = any(map(_has_thin_endings, models))
    attenuation = Attenuation.of(here, information, simulated.false_information, groups, thin)
    pull = sum(own.of(ModelError(own.pooling_pull)) for own in found.values())
    bias = attenuation.restored(mean) + pull
    lost = attenuation.lost_variances(here.weights, bias, information.inverse, noise.covariance)
    # The spread of one more error around the simulated mean, and the doubt about that mean itself.
    scatter = (errors - mean).T @ (errors - mean) * (1 + 1 / draws) / max(draws - 1, 1)
    noise = replace(
        noise,
        bias=bias,
        rest=noise.rest + scatter + np.diag(lost) + BIAS_ERROR**2 * np.outer(bias, bias),
        margin_variances=(simulated.margins**2).mean(axis=0),
    )

    spread = information.errors(information.inverse + noise.covariance)
    guessed = refits.largest_shift([rival_models(cmdp) for cmdp in models])
    choices = [
        [*map(summed_over_steps, models, tables)]
        for tables in (here.likelihood.counts, refits.expected_choices)
    ]
    closed = refits.largest_shift(list(map(without_missing, models, *choices)))
    biased = (np.abs(noise.bias) > LARGE_BIAS * spread) | (wildness > 1).any(axis=0)
    uncounted = any(x.tally.unseen is None and x.pricing[:, 1:].any() for x in found.values())
    more_data, forbid = guess_remedies(models), Remedy("if they were not, use {}", unseen="forbid")
    findings = [
        (guessed > TELLING_SHIFT * spread, _GUESSED, more_data),
        (closed > TELLING_SHIFT * spread, _MISSING, [forbid]),
        (biased, _BIASED, more_data),
        (known & attenuation.drowned(here.weights - bias), _DROWNED, more_data),
        (known & simulated.infeasible, _INFEASIBLE, more_data),
        (known & uncounted, _UNCOUNTED, [Remedy("estimate the model again")]),
    ]
    doubts: dict[str, Bools] = {}
    for where, reason, remedies in findings:
        if names := [name for name, x in zip(rewards.names, where, strict=True) if x]:
            note = f"The estimated model leaves {listing(names)} in doubt: {reason}."
            doubts[Message(note, *remedies)] = where
    return replace(noise, doubts=doubts)
