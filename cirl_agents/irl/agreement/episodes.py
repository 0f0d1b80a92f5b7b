"""Episodes of a policy that start and are cut off as those of a log are."""

from dataclasses import dataclass

import numpy as np

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.endings import ending_chance
from cirl_agents.data.rollouts.walks import Walk
from cirl_agents.data.times import step_numbers
from cirl_agents.planning.dynamics import Dynamics, cheapest_form
from cirl_agents.planning.policies import mixing
from cirl_agents.planning.units import Units
from cirl_agents.planning.unrolling import Unrolled
from cirl_envs import CMDP, horizon
from cirl_envs.arrays import Bools, Floats, Ints
from cirl_envs.sampling import RowSampler

OPEN_ENDED = 3  # times the longest episode: the limit of those that the log never cuts off
# Work in entries of P: NumPy's fixed cost for moving a distribution one step, the cost of one
# simulated step, and an amount too small to save.
STEP_WORK, SIMULATED_WORK, LITTLE_WORK = 5_000, 25, 2e7


@dataclass(frozen=True, eq=False)
class Schedule:
    """The `starts` (N,) of a log's episodes, and the most steps that each could take (N,).

    `regular` says that one time limit made every cut, and that no step of a horizon is missing.
    Other cuts may depend on what the expert did. `whole` says that there was none.
    With missing steps, `shown` (S,) has the share of each state's step that the log holds. The log
    is one of `n_logs` that are tested together.
    """

    starts: Ints
    limits: Ints
    regular: bool
    whole: bool
    shown: Floats | None = None
    n_logs: int = 1

    @staticmethod
    def of(cmdp: CMDP, demos: Demonstrations, rng: np.random.Generator) -> "Schedule":
        """An episode that ended hides its limit, which is drawn from Kaplan and Meier's curve."""
        starts, lengths, shown = demos.states[demos.offsets[:-1]], demos.lengths, None
        if isinstance(cmdp, Unrolled):
            steps = step_numbers(demos)
            first, last = steps[demos.offsets[:-1]], steps[demos.offsets[1:] - 1] + 1
            if (last - first > lengths).any():
                joining = np.bincount(first, None, last.max() + 1) - np.bincount(last)
                shares = np.bincount(steps, None, cmdp.horizon + 1)
                spanning = np.pad(joining.cumsum(), (0, len(shares) - len(joining)))
                shown = (shares / np.maximum(spanning, 1)).repeat(cmdp.source.n_states)
                lengths, shown = last - first, shown[: cmdp.n_states]
        ended, longest = _ended(cmdp, demos), int(lengths.max())
        limits = lengths.copy()
        if ended.any():
            cuts = np.bincount(lengths[~ended], minlength=longest + 1)
            longer = len(demos) - np.bincount(lengths).cumsum()
            uncut = np.cumprod(1 - cuts / np.maximum(cuts + longer, 1))
            chances = uncut[lengths[ended] - 1] * rng.random(ended.sum())
            drawn = np.searchsorted(-uncut, -chances)
            limits[ended] = np.where(drawn > longest, OPEN_ENDED * longest, drawn)
        regular = (lengths[~ended] == longest).all() and shown is None
        return Schedule(starts, limits, bool(regular), bool(ended.all()), shown)

    def expected(self, cmdp: CMDP, policy: Floats) -> tuple[Floats, float] | None:
        """An episode's discounted visits (S, A) and its steps, or None if simulating is faster.

        Each episode joins one distribution as many steps before the end as its limit allows.
        """
        shown = 1.0 if self.shown is None else self.shown[:, None]
        starts = np.bincount(self.starts, minlength=cmdp.n_states) / len(self.starts)
        if not cmdp.terminal.any() and self.limits.min() >= horizon(cmdp.discount):
            system = Dynamics(cmdp).among(self.n_logs).system(policy)
            visits = np.maximum(system.visits(starts), 0)
            mass = Units.of(cmdp).total(1 - np.mean(cmdp.discount**self.limits))
            return visits[:, None] * policy * (mass / visits.sum()), float(self.limits.mean())
        if cmdp.discount == 1 and self.whole:
            dynamics = Dynamics(cmdp.replace(initial=starts))
            visits = dynamics.units.total(dynamics.occupancy(policy)) * shown
            return visits, float(visits.sum())
        moves, longest = cheapest_form(cmdp._given_transitions), int(self.limits.max())
        slow = longest * (STEP_WORK + moves.size) > LITTLE_WORK + SIMULATED_WORK * self.limits.sum()
        if slow and self.shown is None:
            return None
        live = policy * ~cmdp.terminal[:, None]
        onward = cheapest_form(mixing(live) @ moves).T
        order = np.argsort(self.limits)
        limits, firsts = np.unique(self.limits[order], return_index=True)
        joining = dict(zip(limits.tolist(), np.split(self.starts[order], firsts[1:]), strict=True))
        here, total = np.zeros((2, cmdp.n_states, 2))  # The second column is not discounted.
        discounts = np.array([cmdp.discount, 1.0])
        for left in range(longest, 0, -1):
            if left in joining:
                here += np.bincount(joining[left], minlength=cmdp.n_states)[:, None]
            total += here
            here = onward @ here
            here *= discounts
        total *= shown / len(self.starts)
        return total[:, :1] * live, float(total[~cmdp.terminal, 1].sum())

    def simulated(
        self, cmdp: CMDP, policy: Floats, count: int, rng: np.random.Generator
    ) -> Demonstrations:
        """`count` episodes, which go round those of the log in a random order."""
        chosen = np.resize(rng.permutation(len(self.starts)), count)
        samplers = RowSampler.of(policy), RowSampler.of(cmdp.transitions)
        sizes, parts = np.log2(self.limits[chosen]).astype(int), []
        for size in np.unique(sizes):  # Episodes walk together with those of a similar limit.
            starts, limits = (x[chosen[sizes == size]] for x in (self.starts, self.limits))
            streams = rng.integers(2**64, size=len(starts), dtype=np.uint64)
            walk = Walk(cmdp, *samplers, starts.astype(np.intp), streams, int(limits.max()))
            drawn = walk.in_numpy() or walk.compiled()
            whole = Demonstrations(drawn["states"], drawn["actions"], drawn["offsets"], copy=False)
            kept = whole.times < np.repeat(limits, whole.lengths)
            parts.append(
                (whole.states[kept], whole.actions[kept], np.minimum(whole.lengths, limits))
            )
        states, actions, lengths = map(np.concatenate, zip(*parts, strict=True))
        return Demonstrations(states, actions, np.r_[0, lengths.cumsum()], copy=False)


def _ended(cmdp: CMDP, demos: Demonstrations) -> Bools:
    """(N,) whether each episode reached a terminal state. If the log is silent, those that can."""
    if not cmdp.terminal.any():
        return np.zeros(len(demos), bool)
    chance = ending_chance(cmdp, demos)
    likely = demos.terminated if demos.endings_logged else demos.lengths < demos.lengths.max()
    return np.asarray(np.isclose(chance, 1) | (likely & (chance > 0)))
