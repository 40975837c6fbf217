"""Binary calibration problems: one class against the rest, or several pooled."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import starmap

import numpy as np
from numpy.typing import NDArray

from ..._utils.numerics import quantile_index
from .._solvers.logistic import LogisticData


class SortedProblem:
    """One binary problem in order of score, for maps that only use that order."""

    def __init__(
        self, score: NDArray, positive: NDArray, weight: NDArray | None
    ) -> None:
        self.score, self.weight = _sort(score, weight)
        self._positive_score, self._positive_weight = _sort(
            score[positive], None if weight is None else weight[positive]
        )
        self._cumulative = _accumulate(self.weight)
        self._positive_cumulative = _accumulate(self._positive_weight)
        self.total = len(score) if self._cumulative is None else self._cumulative[-1]

    def quantiles(self, levels: NDArray) -> NDArray:
        """Return quantiles by the inverted CDF."""
        if self._cumulative is not None:
            return self.score[quantile_index(self._cumulative[1:], levels)]
        index = np.ceil(levels * (self.total * (1 - 1e-12))).astype(np.intp) - 1
        return self.score[np.maximum(index, 0)]

    def up_to(self, edges: NDArray) -> tuple[NDArray, NDArray]:
        """Weigh all rows, and the positives, at or below each edge."""

        def weigh(score: NDArray, cumulative: NDArray | None) -> NDArray:
            count = np.searchsorted(score, edges, side="right")
            return count if cumulative is None else cumulative[count]

        return (
            weigh(self.score, self._cumulative),
            weigh(self._positive_score, self._positive_cumulative),
        )

    def distinct(self) -> tuple[NDArray, NDArray, NDArray]:
        """Pool ties: return each distinct score, its weight and its positive weight."""
        is_new = np.r_[True, self.score[1:] != self.score[:-1]]
        if is_new.all():
            score = self.score
            total = np.ones(len(score)) if self.weight is None else self.weight.copy()
        else:
            starts = np.flatnonzero(is_new)
            score = self.score[starts]
            total = (
                np.diff(starts, append=len(is_new)).astype(np.float64)
                if self.weight is None
                else np.add.reduceat(self.weight, starts)
            )
        where = np.searchsorted(score, self._positive_score)
        positive = np.bincount(where, self._positive_weight, len(score))
        return score, total, np.minimum(positive, total)


def _sort(score: NDArray, weight: NDArray | None) -> tuple[NDArray, NDArray | None]:
    if weight is None:
        return np.sort(score), None
    order = np.argsort(score)
    return score[order], weight[order]


def _weigh(score: NDArray, weight: NDArray | None, edges: NDArray) -> NDArray:
    # With many classes nearly all scores are in the first bin, and need no search.
    is_first = score <= edges.min(initial=np.inf)
    rest = np.flatnonzero(~is_first)
    bins = np.searchsorted(edges, score[rest])
    totals = np.bincount(bins, None if weight is None else weight[rest], len(edges) + 1)
    first = len(score) - len(rest) if weight is None else weight @ is_first
    return np.concatenate([[first], totals[1:]])


def _accumulate(weight: NDArray | None) -> NDArray | None:
    return None if weight is None else np.r_[0.0, np.cumsum(weight)]


@dataclass(frozen=True)
class BinaryProblems:
    """The one-vs-rest problems of a calibration set, with a row for each class.

    Attributes
    ----------
    score, positive : arrays of shape (n_columns, n_samples).
    weight : shape (n_samples,), or None if all are 1, which sorts faster.
    map_index : the map that each column is pooled into.
    """

    score: NDArray
    positive: NDArray
    weight: NDArray | None
    map_index: NDArray

    @cached_property
    def n_maps(self) -> int:
        return int(self.map_index.max()) + 1

    def pool(self, values: NDArray, index: int) -> NDArray:
        """Join the columns of one map from an array that is shaped like `score`."""
        if self.n_maps == 1:
            return values.ravel()
        if self.n_maps == len(values):
            return values[np.argmax(self.map_index == index)]
        return values[self.map_index == index].ravel()

    def pooled_weight(self, index: int) -> NDArray | None:
        """Return the weights that go with `pool`."""
        if self.weight is None:
            return None
        return np.tile(self.weight, np.count_nonzero(self.map_index == index))

    def count(self, index: int, edges: NDArray) -> tuple[NDArray, NDArray]:
        """Weigh all rows of one map, and its positives, in each bin between `edges`."""
        score, weight = self.pool(self.score, index), self.pooled_weight(index)
        hits = np.flatnonzero(self.pool(self.positive, index))
        hit_weight = None if weight is None else weight[hits]
        return _weigh(score, weight, edges), _weigh(score[hits], hit_weight, edges)

    def logistic_data(self) -> LogisticData:
        """Return the problems with a row for each map, and smoothed labels."""
        score = self.score.reshape(self.n_maps, -1)
        positive = self.positive.reshape(score.shape)
        weight = self.pooled_weight(0)
        if weight is None:
            n_all, n_positive = score.shape[1], np.count_nonzero(positive, axis=1)
        else:
            n_all, n_positive = weight.sum(), np.array([weight @ p for p in positive])
        targets = [1 / (n_all - n_positive + 2), (n_positive + 1) / (n_positive + 2)]
        weights = np.broadcast_to(1.0 if weight is None else weight, score.shape)
        return LogisticData(score, positive, weights, np.column_stack(targets))

    def each(self) -> Iterator[tuple[NDArray, NDArray, NDArray | None]]:
        """Yield the scores, labels and weights of each map."""
        for index in range(self.n_maps):
            yield (
                self.pool(self.score, index),
                self.pool(self.positive, index),
                self.pooled_weight(index),
            )

    def sorted(self) -> Iterator[SortedProblem]:
        """Yield the problem of each map in order of score."""
        return starmap(SortedProblem, self.each())
