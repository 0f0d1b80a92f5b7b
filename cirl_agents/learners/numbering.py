"""How the table that an agent learned behind wrappers stands to the environment inside them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from cirl_envs.arrays import Floats, Ints, Sparse
from cirl_envs.errors import InputError
from cirl_envs.spaces import table_spaces
from cirl_envs.wrapping import Env, Wrapper, around_table, inner_actions, numbers, observer


@dataclass(frozen=True, eq=False)
class Numbering:
    """Plain data, so that a result keeps no environment.

    Attributes:
        first_state, first_action: the numbers of row 0 and column 0 in the agent's spaces.
        rows: the agent's row for each inner state; None if there are no wrappers.
        moves: the table of `action_moves`, likewise.
        refusal: why the wrappers cannot be followed, if they cannot.
    """

    first_state: int = 0
    first_action: int = 0
    rows: Ints | None = None
    moves: Sparse | None = None
    refusal: str | None = None

    @classmethod
    def of(cls, env: Env) -> "Numbering":
        """That of an agent which acts in `env`."""
        remedy = "A table is for an environment that shows and takes numbers."
        found = cls(*table_spaces(env.observation_space, env.action_space, remedy)[1:])
        wrappers, inner = around_table(env)
        try:
            observe = observer(wrappers, inner.observation_space)
            moves = action_moves(wrappers, env.action_space, inner.action_space)
        except InputError as error:
            return replace(found, refusal=str(error))
        seen = [observe(state) for state in numbers(inner.observation_space).tolist()]
        return replace(found, rows=np.array(seen, np.int64) - found.first_state, moves=moves)

    def table_for(self, policy: Floats, shape: tuple[int, ...]) -> Floats:
        """The agent's `policy` inside the wrappers, unless a model's `shape` rules that out."""
        if self.refusal is not None:
            raise InputError(self.refusal)
        if self.rows is None or self.moves is None:
            return policy
        inside = moved(policy[..., self.rows, :], self.moves)
        return policy if inside.shape[-2:] != shape == policy.shape[-2:] else inside


def moved(policy: Floats, moves: Sparse) -> Floats:
    """An (S, A) or (H, S, A) policy in the actions that `action_moves` turns its own into."""
    return np.asarray(policy.reshape(-1, policy.shape[-1]) @ moves).reshape(*policy.shape[:-1], -1)


def action_moves(wrappers: list[Wrapper], outer: Any, inner: Any) -> Sparse:
    """A sparse table with a 1 where `wrappers` turn an `outer` action into an `inner` one."""
    ones = np.ones(outer.n), (np.arange(outer.n), inner_actions(wrappers, outer) - inner.start)
    return sparse.csr_array(ones, (outer.n, inner.n))
