"""PPO's actor and critics as tables."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cirl_agents.learners.copies import numbering_of
from cirl_agents.learners.critics import Transitions, critic_for, state_values
from cirl_agents.learners.objectives import Objective
from cirl_agents.learners.results import Learned
from cirl_agents.learners.rounds import MeanOccupancy
from cirl_agents.learners.sb3.actor import FORBIDDEN_LOGIT, Actor, Cases
from cirl_agents.learners.sb3.restarts import Rollout
from cirl_agents.planning.policies import averages, policy_of, row_sums
from cirl_agents.planning.regularizers import Entropy, softmax
from cirl_agents.planning.units import Units
from cirl_agents.planning.unrolling import require_pairs
from cirl_envs.arrays import Floats, Ints
from cirl_envs.batches import Vector
from cirl_envs.errors import InputError
from cirl_envs.sampling import draw_actions
from cirl_envs.spaces import table_spaces

# A rare action has a tiny gradient, which a long memory of larger ones would freeze.
ADAM: dict[str, Any] = {"betas": (0.5, 0.7), "eps": 1e-16}
LEAST_LOGIT = -13  # below the best action's, so that an action can recover when prices change
OWN_SHARE = 0.1  # of a step's own row, since Adam moves a rarely seen row as fast as any


class TableActor(Actor):
    """Under a horizon the tables have the row t·S + s.

    One more row of logits for each state is then added at all steps, since each step alone has too
    few samples.

    Attributes:
        allowed: (S, A), false where an `action_mask` has said so.
    """

    settings = {  # noqa: RUF012
        "learning_rate": 0.1,
        "n_epochs": 4,
        "clip_range": 0.5,
        "gae_lambda": 0.0,
        "batch_size": 2**62,  # all the cases at once
        "ent_coef": 0.1,
        "integral_gain": 0.05,
        "proportional_gain": 0.3,
    }
    rollout_steps, final_entropy_share, early_share = 16384, 0.01, 0.25

    def __init__(self, envs: Vector, units: Units, objective: Objective) -> None:
        super().__init__()
        shape = table_spaces(envs.single_observation_space, envs.single_action_space, "").shape
        self._horizon, self._numbering = units.horizon, numbering_of(envs)
        if units.horizon is not None:
            require_pairs(shape[0] * shape[1], units.horizon)
        self._n_rows, self._layer = shape[0] * (units.horizon or 1), shape[0] * bool(units.horizon)
        self.allowed = np.ones(shape, bool)
        self.logits = torch.nn.Parameter(torch.zeros(self._n_rows + self._layer, shape[1]))
        self.optimizer = torch.optim.Adam(self.parameters(), **ADAM)
        self._critic = critic_for(units, (self._n_rows, shape[1]), objective, replay=True)
        self._values = np.zeros((self._n_rows + self._layer, 1 + objective.n_signals))
        self._seen = np.zeros(self._n_rows, bool)
        self._mean = MeanOccupancy(self._critic.values.shape, units.horizon)
        self._objective = objective

    def notice(self, observations: NDArray[Any], info: dict[str, Any]) -> None:
        if (observations < 0).any() or (observations >= len(self.allowed)).any():
            raise InputError("The environment shows a state that is outside its observation space.")
        if "action_mask" in info:
            masks = info["action_mask"]
            present = info["_action_mask"] & masks.any(axis=1)  # A last state may allow nothing.
            self.allowed[observations[present]] = masks[present]

    def choose(self, observations: NDArray[Any], times: Ints, random: Any) -> NDArray[Any]:
        return draw_actions(self._chances(self.inputs(observations, times)), random)[:, None]

    def actions_of(self, choices: NDArray[Any]) -> NDArray[Any]:
        return choices[:, 0]

    def prepare(self, rollout: Rollout, share: float) -> None:
        """Early on, a pair that was seldom tried looks as good as the best state."""
        self._critic.hope_samples = max(1 - share / self.early_share, 0.0) ** 2

    def restrain(self) -> None:
        table = self.logits.detach().numpy()
        shared, own = table[-len(self.allowed) :], table[: self._n_rows * bool(self._horizon)]
        shared -= np.where(self.allowed, shared, -np.inf).max(axis=1, keepdims=True)
        shared.clip(LEAST_LOGIT, 0, out=shared)
        own.clip(LEAST_LOGIT / OWN_SHARE, -LEAST_LOGIT / OWN_SHARE, out=own)

    def inputs(self, observations: NDArray[Any], times: Ints) -> NDArray[Any]:
        return np.asarray(times * self._layer + observations)

    def log_chances(self, inputs: torch.Tensor) -> torch.Tensor:
        states, logits = inputs % len(self.allowed), self.logits.index_select(0, inputs)
        if self._horizon:
            logits = OWN_SHARE * logits + self.logits.index_select(0, self._n_rows + states)
        allowed = torch.from_numpy(self.allowed).index_select(0, states)
        return logits.where(allowed, FORBIDDEN_LOGIT).log_softmax(1)[:, None]

    def entropies(self, inputs: NDArray[Any]) -> NDArray[Any]:
        return np.zeros(len(inputs))  # The critic adds them, since a replayed step needs today's.

    def values(self, inputs: NDArray[Any]) -> Floats:
        return self._values.take(inputs, axis=0)

    def correct(self, rollout: Rollout, signals: Floats, targets: Floats) -> None:
        rows = self.inputs(rollout.observations, rollout.times)
        pairs = rows * self.allowed.shape[1] + rollout.choices[:, 0]
        reached = self.inputs(rollout.reached, rollout.times + 1)
        policy = self._chances(np.arange(self._n_rows))
        entropy = -Entropy(1.0)._penalty(policy)
        self._critic.update(
            Transitions(pairs, signals, reached, rollout.terminated), policy, entropy
        )
        self._values[: self._n_rows] = state_values(policy, self._critic.values, entropy)
        visits = np.bincount(rows, minlength=self._n_rows)
        self._visits, self._seen = visits[:, None] * policy, self._seen | (visits > 0)

    def advantages(self, inputs: NDArray[Any], choices: NDArray[Any]) -> Floats:
        return np.asarray(self._critic.values[inputs, choices[:, 0]] - self.values(inputs))

    def cases(
        self, inputs: NDArray[Any], choices: NDArray[Any], advantages: Floats, prices: Floats
    ) -> Cases:
        """Every action of every state seen, at its probability, with the critic's advantage.

        Sampled steps would leave out the actions and states that the policy has given up, which it
        needs again when the prices change.
        """
        rows, n_actions = self._seen.nonzero()[0], self.allowed.shape[1]
        policy, allowed = self._chances(rows), self.allowed[rows % len(self.allowed)]
        self._critic.hope = self._values[rows[(self._values[rows] @ prices).argmax()]]
        scores = self._critic.values[rows] @ prices
        scores = (scores - averages(policy, scores)[:, None]) * allowed
        least = -self._objective.reward_size if self._objective.penalized else -np.inf
        sizes = np.sqrt(row_sums(np.maximum(scores, least) ** 2) / allowed.sum(axis=1))
        spread = np.average(sizes, weights=row_sums(self._visits[rows]))
        actions = np.tile(np.arange(n_actions), len(rows))[:, None]
        terms = n_actions * policy * scores
        return Cases(rows.repeat(n_actions), actions, terms.ravel(), float(spread))

    def add_to_mean(self, prices: Floats, anew: bool) -> None:
        self._mean.add(self._visits, self._critic.values, prices, anew)

    def regret(self) -> float:
        return self._mean.regret(np.resize(self.allowed, self._visits.shape))

    def mean(self, multipliers: Floats, costs: Floats, steps: int) -> Learned:
        latest = self._chances(np.arange(self._n_rows))
        return self._mean.learned(latest, multipliers, costs, steps, self._numbering)

    def _chances(self, rows: NDArray[Any]) -> Floats:
        table, states = self.logits.detach().numpy(), rows % len(self.allowed)
        logits = table.take(rows, axis=0).astype(np.float64)
        if self._horizon:
            logits = OWN_SHARE * logits + table.take(self._n_rows + states, axis=0)
        allowed = self.allowed.take(states, axis=0)
        return policy_of(softmax(np.where(allowed, logits, -np.inf))[0] * allowed)
