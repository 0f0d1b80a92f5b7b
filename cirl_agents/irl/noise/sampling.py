"""The sampling noise of one estimated model, and what it does to the weights to first order."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import sparse

from cirl_agents.data.demonstrations import UNKNOWN, Demonstrations
from cirl_agents.data.estimates import count_choices
from cirl_agents.data.pooling import frequencies, scaled_rows
from cirl_agents.data.times import successors
from cirl_agents.irl.noise.influence import Influence, ModelError, summed, tally_of
from cirl_envs import CMDP
from cirl_envs.arrays import Floats, Ints, Sparse
from cirl_envs.tally import Tally


def sharing(models: Sequence[CMDP]) -> list[list[int]]:
    """The indices of the estimated models, grouped by the log from which they come."""
    groups = defaultdict(list)
    for index, tally in enumerate(map(tally_of, models)):
        if tally is not None:
            groups[tally.counts.tobytes(), tally.moves.data.tobytes()].append(index)
    return list(groups.values())


def drawn_error(cmdp: CMDP, tally: Tally, seed: int) -> ModelError:
    """That of the frequencies and means of another log like the tally's, if `cmdp` were true."""
    by_move, by_cost, by_start = np.random.default_rng(seed).spawn(3)
    rows, sequels = cmdp._given_transitions, tally.sequels.round().astype(np.int64)
    errors, lengths = np.zeros(rows.nnz), np.diff(rows.indptr) * (sequels > 0)
    marks, order = _unlabelled(tally)
    for length in np.unique(lengths[lengths > 0]):
        pairs = order[lengths[order] == length]
        entries = rows.indptr[pairs, None] + np.arange(length)
        entries = np.take_along_axis(entries, marks[rows.indices[entries]].argsort(axis=1), 1)
        chances = rows.data[entries] / rows.data[entries].sum(axis=1, keepdims=True)
        drawn = by_move.multinomial(sequels[pairs], chances) / sequels[pairs, None]
        errors[entries] = drawn - rows.data[entries]
    costs = initial = None
    if tally.cost_variances is not None:
        normal = by_cost.normal(size=(len(order), cmdp.n_constraints))[order.argsort()]
        costs = np.sqrt(tally.cost_variances) * normal.reshape(cmdp.costs.shape)
        costs *= (cmdp.budgets != 0) & ~cmdp.terminal[:, None, None]  # Zero stays within reach.
    if tally.episodes:
        states = marks.argsort()
        starts = by_start.multinomial(tally.episodes, cmdp.initial[states] / cmdp.initial.sum())
        initial = starts[states.argsort()] / tally.episodes - cmdp.initial
    moves = sparse.csr_array((errors, rows.indices, rows.indptr), rows.shape, copy=True)
    return ModelError(moves, costs, initial)


def _unlabelled(tally: Tally) -> tuple[Floats, Ints]:
    """A mark for each state (S,) and an order of the pairs (S*A,), which no label affects.

    They mix each one's logged moves with its neighbours' marks, so that few are tied.
    """
    marks, moves = np.ones(len(tally.counts)), tally.moves.sqrt()
    for _ in range(3):
        pairs = np.log1p(moves @ marks + np.sqrt(tally.counts.ravel()))
        pairs += np.repeat(marks, tally.counts.shape[1])
        marks = np.sqrt(1 + pairs.reshape(tally.counts.shape).sum(axis=1) + pairs @ moves)
    return marks, pairs.argsort()


class SamplingNoise:
    """The noise of one model in the weights. Tasks that share the model share its errors.

    Their worths stand side by side, M in all.

    Attributes:
        measured, rest: two covariances (D, D) that add up to that of the noise. The first is what
            `cluster_sums` measures too, and is zero if the model comes from another log.
    """

    def __init__(self, influences: Mapping[int, Influence], logs: Sequence[Demonstrations]) -> None:
        """`influences` are those of the model's tasks, by their index in `logs`."""
        self._influences = each = list(influences.values())
        tallies = [own.tally for own in each]
        self._tally, self._by_pair = tallies[0], np.concatenate([x.by_pair for x in each], axis=1)
        # A task may have given costs or a given start, in place of the estimated ones.
        variances = [x.cost_variances for x in tallies if x.cost_variances is not None]
        shape = variances[0].shape[2:] if variances else (0,)
        self._pricing = np.hstack([
            np.zeros(shape + x.values.shape[1:]) if x.tally.cost_variances is None else x.pricing
            for x in each
        ])  # fmt: skip
        started = max(each, key=lambda own: own.tally.episodes)
        initial, episodes = started.model.initial, max(1, started.tally.episodes)
        by_start = np.sum([own.by_start * (own.tally.episodes > 0) for own in each], axis=0)
        self._by_episode = (by_start - initial @ by_start) / episodes
        self._logs = self._own_logs({index: logs[index] for index in influences})

        sequels = np.maximum(self._tally.sequels, 1)
        if self._logs:
            squares = self._squares(*self._step_errors())
        else:
            squares = self._spread(frequencies(self._tally.moves)) / sequels[:, None, None]
        # A row's own mean hides one step's spread. That of all the rows takes its place.
        common = np.tensordot(sequels**2, squares, 1) / max(1, (sequels - 1).sum())
        estimated = self._tally.sequels + self._tally.guessed.ravel() > 0
        rest = np.multiply.outer(estimated / sequels**2, common)
        rest += self._spread(
            scaled_rows(started.model._given_transitions, self._tally.guessed == 1)
        )
        if variances and not self._logs:
            flat = variances[0].reshape(len(rest), -1)
            rest += np.einsum("pk,km,kn->pmn", flat, self._pricing, self._pricing)
        self.measured, self.rest = (
            np.tensordot(self._by_pair, x @ self._by_pair, ((0, 1), (0, 1)))
            for x in (squares, rest)
        )
        self.measured += self._by_episode.T @ (episodes * initial[:, None] * self._by_episode)
        if not self._logs:
            self.measured, self.rest = np.zeros_like(self.rest), self.measured + self.rest

    def cluster_sums(self, clusters: Sequence[Ints], count: int) -> Floats:
        """(count, D), what each cluster adds to the weights' error through the model.

        `clusters` has the labels of every task's episodes.
        """
        n_pairs, width, n_weights = self._by_pair.shape
        if not self._logs:
            return np.zeros((count, n_weights))
        (pairs, errors), logs = self._step_errors(), self._logs.values()
        labels = np.concatenate([clusters[index] for index in self._logs])
        rows = np.repeat(labels, np.concatenate([log.lengths for log in logs]) * width)
        entries = errors.ravel(), (rows, (pairs[:, None] * width + np.arange(width)).ravel())
        by_worth = self._by_pair.reshape(-1, n_weights)
        sums = sparse.csr_array(entries, (count, n_pairs * width)) @ by_worth
        starts = np.concatenate([log.states[log.offsets[:-1]] for log in logs])
        return np.asarray(sums + summed(labels, self._by_episode[starts], count))

    def _own_logs(self, logs: dict[int, Demonstrations]) -> dict[int, Demonstrations]:
        """Those of the `logs` from which the model was estimated: all together, one, or none."""
        model, n_costs = self._influences[0].model, len(self._pricing)
        for chosen in (logs, *({index: log} for index, log in logs.items())):
            counts = sum(count_choices(model, log) for log in chosen.values())
            costed = all(len(log.cost_names or ()) == n_costs for log in chosen.values())
            if np.array_equal(counts, self._tally.counts) and (costed or not self._pricing.any()):
                return chosen
        return {}

    def _step_errors(self) -> tuple[Ints, Floats]:
        """Each step's pair (T,), and what it adds to the error of that pair's worths, (T, M)."""
        tally, logs = self._tally, self._logs.values()
        n_actions, n_pairs = tally.counts.shape[1], tally.counts.size
        pairs = np.concatenate([x._pairs(n_actions) for x in logs])
        horizon, sequels = self._influences[0].model.horizon, tally.sequels[pairs]
        targets = np.concatenate([successors(log, horizon) for log in logs])
        known = (targets != UNKNOWN) & (sequels > 0)
        errors = np.zeros((len(pairs), self._by_pair.shape[1]))
        errors[known] = self._deviations(pairs[known], targets[known], 1 / sequels[known])
        errors /= np.maximum(sequels, 1)[:, None]
        if self._pricing.any():
            worths = np.concatenate([np.asarray(log.costs) @ self._pricing for log in logs])
            steps = tally.counts.ravel()[pairs, None]
            errors += (worths - summed(pairs, worths, n_pairs)[pairs] / steps) / steps
        return pairs, errors

    def _deviations(self, pairs: Ints, targets: Ints, shares: Floats) -> Floats:
        """(n, M), the worths of moves less their pair's mean, in which they have `shares` (n,)."""
        worths = np.hstack([own.worths(pairs, targets) for own in self._influences])
        return worths - summed(pairs, shares[:, None] * worths, len(self._by_pair))[pairs]

    def _spread(self, rows: Sparse) -> Floats:
        """(S*A, M, M), the covariance of the worths of one move from each of the `rows`."""
        moves = rows.tocoo()
        deviations = self._deviations(moves.row, moves.col, moves.data)
        return self._squares(moves.row, np.sqrt(moves.data)[:, None] * deviations)

    def _squares(self, pairs: Ints, errors: Floats) -> Floats:
        """(S*A, M, M), each pair's sum of the outer products of its `errors` (n, M)."""
        columns = [summed(pairs, errors * x[:, None], len(self._by_pair)) for x in errors.T]
        return np.stack(columns, axis=1)
