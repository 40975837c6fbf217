"""Allowances that keep a small group's rows from being flagged for their level."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._utils.table import MIN_ROWS, UNSEEN

# A level may have this share of its rows above the cut at 0.95, by a normal fit to
# their scores and by their count. Few rows add this error, over the root of that.
_FITTED_RATE, _COUNTED_RATE, _LEVEL_ERROR = 0.07, 0.045, 3.5
_N_SWEEPS = 4


def allow_for_levels(
    scores: NDArray, level: NDArray, space: Any, weight: NDArray, rows: NDArray
) -> tuple[NDArray, NDArray]:
    """Return each level's allowance, and the scores that new rows would have with them.

    `level` numbers the level of every cell, and `rows` are those that set the cut.
    """
    counts = np.bincount(level[weight > 0].ravel(), minlength=len(space["surprise"]))
    # But for the row itself, a level of just enough rows would be an unseen one.
    surprise, n_numeric = space["surprise"].copy(), len(space["gain"])
    for start, vectors in zip(
        space["starts"][n_numeric:], space["vectors"], strict=True
    ):
        own = surprise[start : start + len(vectors)]
        own[counts[start : start + len(vectors)] == MIN_ROWS] = own[UNSEEN]
        # A column that does not count has only zero vectors, and gets no allowance.
        counts[start : start + len(vectors)] *= vectors.any()
    scores = scores + surprise[level].max(axis=1)
    is_small = (counts >= MIN_ROWS) & (counts < np.count_nonzero(weight) / 2)
    is_small &= surprise == 0
    level = level[:, is_small[level].any(axis=0)]
    sizes = counts * is_small
    if not level.size:
        return np.zeros(len(counts)), scores
    left, fold = scores.copy(), np.arange(len(scores)) % 5
    for k in range(5):
        allowances = _fit_allowances(scores, level, sizes, weight * (fold != k), rows)
        left[fold == k] -= allowances[level[fold == k]].sum(axis=1)
    return _fit_allowances(scores, level, sizes, weight, rows), left


def _fit_allowances(
    scores: NDArray, level: NDArray, sizes: NDArray, weight: NDArray, rows: NDArray
) -> NDArray:
    """Find how much to take off the scores of each level that has one of `sizes`.

    A small group lies where the data is sparse, but is not strange for that. A level's
    allowance brings a high quantile of its scores down to the cut of all the `rows`.
    That quantile is estimated twice, since counting it is noisy in a small level and a
    normal fit misses a second mode. The columns take turns, as in backfitting, so that
    a row which is rare for one reason is not allowed for twice.
    """
    is_counted = weight > 0
    rows = rows[is_counted[rows]]
    allowances, left = np.zeros(len(sizes)), scores.copy()
    members = [np.flatnonzero(sizes[column] * is_counted) for column in level.T]
    for _ in range(_N_SWEEPS if len(rows) else 0):
        quantiles = [0.95, 1 - _FITTED_RATE]
        cut, high = np.quantile(
            left[rows], quantiles, weights=weight[rows], method="inverted_cdf"
        )
        mean, variance = left[rows].mean(), left[rows].var() + 1e-12
        for column, own in zip(level.T, members, strict=True):
            small, code, n = np.unique(
                column[own], return_inverse=True, return_counts=True
            )
            values = left[own] + allowances[column[own]]
            means = np.bincount(code, values) / n
            squares = np.bincount(code, (values - means[code]) ** 2)
            deviations = np.sqrt((squares + 10 * variance) / (n + 9))
            reach = (high - mean) / np.sqrt(variance) + _LEVEL_ERROR / np.sqrt(
                sizes[small]
            )
            rank = np.cumsum(n) - 1 - (_COUNTED_RATE * n).astype(np.intp)
            counted = values[np.lexsort((values, code))][rank]
            allowances[small] = (
                np.maximum(means + reach * deviations, counted) - cut
            ).clip(0)
            left[own] = values - allowances[column[own]]
    return allowances
