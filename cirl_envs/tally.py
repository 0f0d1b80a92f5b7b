"""What a model that is estimated from a log records of its own noise."""

from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cirl_envs.arrays import Floats, Sparse, require_choice
from cirl_envs.errors import InputError
from cirl_envs.storage import Stored, csr_arrays

UNSEEN = ("pool", "forbid", "stay")
WELL_LOGGED = 20  # steps of a pair, from which on its frequencies can stand alone
_ROUNDING = 1e-9  # of the largest value: a standard error that is no noise


def is_noisy(variances: Floats, values: Floats) -> bool:
    """Whether any of these `variances` of mean `values` is more than rounding."""
    return bool((np.sqrt(variances) > _ROUNDING * np.abs(values).max()).any())


@dataclass(frozen=True, eq=False)
class Tally:
    """The log behind a model, as far as error bars need it.

    Attributes:
        counts: (S, A) the logged steps of each pair.
        moves: CSR (S*A, S), each pair's logged frequencies times its steps with a known sequel.
        guessed: (S, A) the share of each row of the transitions that is a guess.
        cost_variances: (S, A, K) of each mean cost, or None if the costs are not estimated.
        episodes: how many the start is estimated from, or 0 if it is not estimated.
        unseen: what `estimate_model` did with the pairs never logged, or None if only the counts
            are known.
        noisy_reward: whether the reward is estimated, and varied among the steps of some pair.
    """

    counts: Floats
    moves: Sparse
    guessed: Floats
    cost_variances: Floats | None
    episodes: int
    unseen: str | None
    noisy_reward: bool = False

    @staticmethod
    def of_counts(counts: Floats, transitions: Sparse) -> "Tally":
        """What the counts alone tell: that the rows which have any are frequencies."""
        moves = sparse.csr_array(sparse.diags_array(counts.ravel()) @ transitions)
        return Tally(counts, moves, (counts == 0).astype(float), None, 0, None)

    @cached_property
    def sequels(self) -> Floats:
        """(S*A,) the steps behind each row of `moves`."""
        return np.asarray(self.moves.sum(axis=1).round(6))

    def without(self, replaced: Collection[str]) -> "Tally":
        """The tally of a model whose `replaced` arguments are now given, and so have no noise."""
        tally = self
        if "transitions" in replaced:
            none = sparse.csr_array(self.moves.shape)
            tally = replace(tally, moves=none, guessed=np.zeros(self.counts.shape))
        if "costs" in replaced:
            tally = replace(tally, cost_variances=None)
        if "reward" in replaced:
            tally = replace(tally, noisy_reward=False)
        return replace(tally, episodes=0) if "initial" in replaced else tally

    def arrays(self) -> dict[str, NDArray[Any]]:
        """The entries of a model's file."""
        moves = csr_arrays("moves", self.moves)
        entries = {x.name: getattr(self, x.name) for x in fields(self) if x.name != "moves"} | moves
        return {f"tally_{name}": np.asarray(x) for name, x in entries.items() if x is not None}

    @staticmethod
    def read(stored: Stored, shape: tuple[int, ...]) -> "Tally":
        """From those entries, for a model whose costs have this `shape`."""
        moves = stored.csr("tally_moves", shape[0], rows=shape[0] * shape[1])
        counts, guessed = (stored.array(f"tally_{x}", shape[:2]) for x in ("counts", "guessed"))
        variances = None
        if "tally_cost_variances" in stored.arrays:
            variances = stored.array("tally_cost_variances", shape)
        episodes = int(stored.array("tally_episodes", (), int))
        amounts = counts, moves.data, guessed, 1 - guessed, episodes, variances
        if not all(x is None or np.all(np.isfinite(x) & (x >= 0)) for x in amounts):
            raise InputError("the tally holds a number that is negative or not finite.")
        require_choice("tally_unseen", unseen := str(stored.arrays["tally_unseen"]), UNSEEN)
        noisy = "tally_noisy_reward" in stored.arrays and stored.array(
            "tally_noisy_reward", (), bool
        )
        return Tally(counts, moves, guessed, variances, episodes, unseen, bool(noisy))
