"""Guessing a pair's moves and costs from those of other pairs.

The guess is a mixture of three pools: where the pair's state leads under any action, where its
action leads from any state, and where the whole log leads. Held-out moves choose each action's
mixture, and how many logged moves a guess is worth.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import sparse

from cirl_envs.arrays import Bools, Floats, Ints, Sparse

Source = Literal["state", "action"]

STATE, ACTION, ANYWHERE = POOLS = range(3)
MAX_TARGETS = 32  # that one pool adds to a row
MAX_ENTRIES = 1_000_000  # that one pool adds to a model, unless that is under one for each row
MAX_HELD_OUT = 200_000  # distinct moves that are scored, which is ample for a few shares
LEAST_CHANCE = 0.002  # of a target in a guess, below which it is left out
COMMON_MOVES = 2.0  # the weight, in moves, of the whole log's mixture in that of one action
MIXING_ROUNDS = 30  # of expectation-maximization; the shares are no more exact than that anyway
STRENGTHS = np.array([1, 0, *2.0 ** np.arange(-6, 10.5, 0.5)])  # a tie goes to the first


@dataclass(frozen=True, eq=False)
class Pools:
    """The pools of a log.

    Attributes:
        tables: each pool's frequencies, with a row for each state or action, or one for all.
        shares: (A, 3), each action's mixture of them.
        strength: how many logged moves a guess is worth.
        terminal: (S,), the states that end an episode.
    """

    tables: list[Sparse]
    shares: Floats
    strength: float
    terminal: Bools

    @staticmethod
    def of(moves: Sparse, terminal: Bools) -> "Pools":
        """From the logged `moves` (S*A, S), of which there must be some."""
        n_states, entries = len(terminal), moves.tocoo()
        n_actions, stride = moves.shape[0] // n_states, 1 + moves.nnz // MAX_HELD_OUT
        pairs, targets, counts = (x[::stride] for x in (entries.row, entries.col, entries.data))
        sequels, tables, chances = moves.sum(axis=1)[pairs], [], []
        for pool in POOLS:
            places = _groups(pool, entries.row, n_actions), entries.col
            table = sparse.csr_array((entries.data, places), (max(n_states, n_actions), n_states))
            tables.append(frequencies(table))
            # Each row is held out whole, as an unseen one is. The last pool rules nothing out.
            groups, spare = _groups(pool, pairs, n_actions), float(pool == ANYWHERE)
            hits = np.maximum(table[groups, targets] - counts, 0) + spare / n_states
            others = table.sum(axis=1)[groups] - sequels + spare
            chances.append(np.where(others > 0.5, hits / np.maximum(others, 0.5), np.nan))
        shares, guesses = _mixture(np.transpose(chances), pairs % n_actions, n_actions)
        return Pools(tables, shares, _strength(counts, sequels, guesses), terminal)

    def shrink(
        self, rows: Sparse, sequels: Floats | Ints, thin: Bools, source: Source | None = None
    ) -> tuple[Sparse, Floats]:
        """The `rows` (S*A, S) with the `thin` ones shrunk, and the share (S, A) that is guessed.

        `sequels` (S, A) are their logged moves. The guess is the mixture, or its one `source`.
        """
        shares = np.where(sequels > 0, self.strength / (self.strength + sequels.clip(1)), 1) * thin
        guesses = scaled_rows(self._guess(shares > 0, source), shares)
        return scaled_rows(rows, 1 - shares) + guesses, shares

    def _guess(self, wanted: Bools, source: Source | None) -> Sparse:
        """(S*A, S), empty but for the `wanted` (S, A) rows.

        To stay sparse, it has only the mixture's likeliest targets, so a diffuse pool counts for
        little. They are scaled up so that the chance of ending stays that of the whole mixture.
        """
        pairs, shares = np.flatnonzero(wanted), self.shares
        if source is not None:
            shares = shares * ((np.array(POOLS) == STATE) == (source == "state"))
        limit = int(np.clip(MAX_ENTRIES // max(len(pairs), 1), 1, MAX_TARGETS))
        rows, totals = sparse.csr_array((wanted.size, len(wanted))), np.zeros((wanted.size, 2))
        for pool, table in enumerate(self.tables):
            share = shares[pairs % len(shares), pool]
            if pool == ANYWHERE:  # It stands in where the other pools are empty.
                share = np.where(totals[pairs].any(axis=1), share, 1)
            if pool == STATE and source == "state":  # A state that is never left acts by staying.
                unleft = table.sum(axis=1)[: len(wanted)] == 0
                table = table + sparse.diags_array(unleft.astype(float), shape=table.shape)
            places = pairs, _groups(pool, pairs, len(shares))
            taken = sparse.csr_array((share, places), (wanted.size, table.shape[0]))
            rows = rows + taken @ self._likeliest(table, limit)
            totals += taken @ (table @ np.c_[~self.terminal, self.terminal])
        entries = rows.tocoo()
        kinds = self._kinds(entries.row, entries.col)
        kept = entries.data * (
            entries.data >= LEAST_CHANCE * np.bincount(kinds, entries.data)[kinds]
        )
        entries.data = kept / np.bincount(kinds, kept)[kinds] * totals.ravel()[kinds]
        return frequencies(entries.tocsr())

    def _likeliest(self, table: Sparse, limit: int) -> Sparse:
        """Each row's `limit` likeliest targets of each kind. The other rows break a tie."""
        entries, overall = table.tocoo(), table.sum(axis=0)
        kinds = self._kinds(entries.row, entries.col)
        order = np.lexsort((-overall[entries.col], -entries.data, kinds))
        kept = order[np.arange(len(order)) - np.searchsorted(kinds[order], kinds[order]) < limit]
        places = entries.row[kept], entries.col[kept]
        return sparse.csr_array((entries.data[kept], places), table.shape)

    def _kinds(self, rows: Ints, targets: Ints) -> Ints:
        """A label for the moves of each row that go on, and the next for those that end."""
        return 2 * rows.astype(np.intp) + self.terminal[targets]


def frequencies(moves: Sparse) -> Sparse:
    """Each row over its sum. An empty one stays so."""
    totals = moves.sum(axis=1)
    return scaled_rows(moves, 1 / np.where(totals > 0, totals, 1))


def scaled_rows(rows: Sparse, factors: Floats | Ints | Bools) -> Sparse:
    """(S*A, S) rows, each times its entry of `factors`, (S, A) or (S*A,)."""
    scaled = sparse.csr_array(rows, dtype=np.float64, copy=True)
    scaled.data *= np.repeat(factors.ravel(), np.diff(scaled.indptr))
    scaled.eliminate_zeros()
    return scaled


def pooled_means(means: Floats, logged: Bools, source: Source | None = None) -> Floats:
    """(S, A) `means`, with a guess wherever they are not `logged`.

    It lies between the mean of the state and that of the action, where held-out pairs put it.
    """
    centre = means[logged].mean()
    own = np.where(logged, means - centre, 0)
    by_state, by_action = (
        (own.sum(axis, keepdims=True) - own)
        / np.maximum(logged.sum(axis, keepdims=True) - logged, 1)
        for axis in (1, 0)
    )
    gap, share = (by_state - by_action)[logged], float(source == "state")
    if source is None:
        share = np.clip(gap @ (own - by_action)[logged] / (gap @ gap), 0, 1) if gap.any() else 0.5
    guess = centre + by_action + share * (by_state - by_action)
    return np.where(logged, means, np.clip(guess, means[logged].min(), means[logged].max()))


def _groups(pool: int, pairs: Ints, n_actions: int) -> Ints:
    """Each pair's row in a pool's table."""
    return (*np.divmod(pairs, n_actions), np.zeros_like(pairs))[pool]


def _normalized(shares: Floats) -> Floats:
    totals = shares.sum(axis=-1, keepdims=True)
    return np.asarray(shares / np.where(totals > 0, totals, 1))


def _mixture(chances: Floats, actions: Ints, n_actions: int) -> tuple[Floats, Floats]:
    """The pools' shares (A, 3) by expectation-maximization, and each move's chance.

    `chances` (n, 3) are those of the held-out moves in each pool, and NaN where it is empty.
    """
    empty, chances = np.isnan(chances), np.nan_to_num(chances)
    shares = _normalized(np.ones((n_actions, len(POOLS))))
    for _ in range(MIXING_ROUNDS):
        own = shares[actions]
        guesses = (_normalized(own * ~empty) * chances).sum(axis=1)
        # An empty pool passes its share on, so such a move says nothing against it.
        credit = own * np.where(empty, 1, chances / guesses[:, None])
        sums = np.transpose([np.bincount(actions, column, n_actions) for column in credit.T])
        shares = _normalized(sums + COMMON_MOVES * _normalized(sums.sum(axis=0)))
    return shares, guesses


def _strength(counts: Floats, sequels: Floats, guesses: Floats) -> float:
    """The strength under which each move is best predicted from the rest of its row."""
    counts, sequels, guesses = (x[sequels > 1.5] for x in (counts, sequels, guesses))
    with np.errstate(divide="ignore"):
        scores = [
            counts @ np.log((np.maximum(counts - 1, 0) + x * guesses) / (sequels - 1 + x))
            for x in STRENGTHS
        ]
    return float(STRENGTHS[np.argmax(scores)])
