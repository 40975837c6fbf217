"""Carrying cut-offs over from the fold models to the model of all rows.

That model is usually more confident, so the same cut-off would answer more rows. It
has no held-out rows of its own, so the cut-off of the same rank must be inferred.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri
from sklearn.utils import indexable

from .._meta.fitting import cross_fit, take_rows
from .._meta.repeats import row_identities
from .._utils.validation import to_numpy
from .._utils.warnings import quiet
from ._base import HeldOut
from ._targets import cut_offs_above

# So many rows fix a rank to about one percent.
_MOST_ROWS = 2000
# With fewer training rows, smaller models add more noise than they remove bias.
_FEWEST_ROWS = 100
# Training rows show where a cut-off lies if at least this part of the share of
# held-out rows on each side of it is there for them too.
_LEAST_OVERLAP = 0.25
# The lead of training rows over new rows shrinks with this power of their number. It
# is 1 for a model of few parameters, and about 1/2 for one of very many.
_OPTIMISM_POWER = 0.75


class Ranks:
    """The distribution of some weighted uncertainties."""

    def __init__(self, values: NDArray, weight: NDArray) -> None:
        self.levels, index = np.unique(values, return_inverse=True)
        self.shares = np.cumsum(np.r_[0, np.bincount(index, weight)]) / weight.sum()

    def share(self, cut_off: float) -> float:
        """Return the share of the rows that a cut-off answers."""
        return self.shares[np.searchsorted(self.levels, cut_off, side="right")]

    def probit(self, cut_off: float) -> float:
        """Return that share on a scale where a change of model is about a shift."""
        return ndtri(np.clip(self.share(cut_off), 1e-3, 1 - 1e-3))

    def cut_off(self, probit: float) -> float:
        """Return the cut-off that answers some rows, and most nearly this share."""
        nearest = np.abs(self.shares[1:] - ndtr(probit)).argmin()
        # It stays finite, since new rows can be more uncertain than any of these.
        return min(cut_offs_above(self.levels)[nearest], self.levels[-1])


def carry_over(
    cut_offs: NDArray,
    estimator: Any,
    model: Any,
    X: Any,
    y: NDArray,
    weight: NDArray,
    held_out: HeldOut,
    uncertainty: NDArray,
    score: Callable[[Any, Any], NDArray],
    n_jobs: int | None,
) -> NDArray:
    """Return cut-offs at which `model` answers as many new rows as the folds did.

    `uncertainty` is that of the held-out rows, and ``score(model, rows)`` computes it.
    A cut-off has some rank among the fold models' own training rows, and `model` gets
    the cut-off of about that rank among the same rows. A classifier that memorises its
    rows shows nothing there. Then models of fewer rows are fitted, and the trend in
    the share that they answer is extended.
    """
    if np.isinf(cut_offs).all():
        return cut_offs
    (X,) = indexable(to_numpy(X))
    new = Ranks(uncertainty, held_out.weight)
    seen_by_folds, seen_by_model = _training_ranks(model, X, weight, held_out, score)
    sizes = [weight[train].sum() for train, _ in held_out.splits]
    size_ratio = np.mean(sizes) / weight.sum()

    @cache
    def trend() -> Callable[[float], float]:
        return _trend(estimator, X, y, weight, held_out, uncertainty, score, n_jobs)

    def carry(cut_off: float) -> float:
        if np.isinf(cut_off):
            return cut_off
        share, seen = new.share(cut_off), seen_by_folds.share(cut_off)
        probit = new.probit(cut_off)
        if _LEAST_OVERLAP * share <= seen <= 1 - _LEAST_OVERLAP * (1 - share):
            optimism = seen_by_folds.probit(cut_off) - probit
            return seen_by_model.cut_off(
                probit + optimism * size_ratio**_OPTIMISM_POWER
            )
        return new.cut_off(probit - trend()(cut_off) * (1 - size_ratio))

    return np.array([carry(cut_off) for cut_off in cut_offs])


def _training_ranks(
    model: Any,
    X: Any,
    weight: NDArray,
    held_out: HeldOut,
    score: Callable[[Any, Any], NDArray],
) -> tuple[Ranks, Ranks]:
    """Score a sample of the folds' training rows, by their models and by `model`."""
    trained = np.unique(np.concatenate([train for train, _ in held_out.splits]))
    sample = np.sort(np.random.default_rng(0).permutation(trained)[:_MOST_ROWS])
    rows, by_folds = [], []
    with quiet():
        for fold, (train, _) in zip(held_out.folds, held_out.splits, strict=True):
            if len(seen := np.intersect1d(sample, train)):
                rows.append(seen)
                by_folds.append(score(fold.model, take_rows(model, X, seen, train)))
        by_model = score(model, take_rows(model, X, sample, np.arange(len(weight))))
    pooled = np.concatenate(rows)
    return (
        Ranks(np.concatenate(by_folds), weight[pooled]),
        Ranks(by_model[np.searchsorted(sample, pooled)], weight[pooled]),
    )


def _trend(
    estimator: Any,
    X: Any,
    y: NDArray,
    weight: NDArray,
    held_out: HeldOut,
    uncertainty: NDArray,
    score: Callable[[Any, Any], NDArray],
    n_jobs: int | None,
) -> Callable[[float], float]:
    """Return how far a cut-off's probit would rise if the folds had unlimited rows.

    Like a learning curve, it is taken to near its limit as one over their number.
    """
    n_scored = np.cumsum([len(test) for _, test in held_out.splits])
    splits = held_out.splits[: np.searchsorted(n_scored, _MOST_ROWS) + 1]
    identity = row_identities(X)
    if min(len(np.unique(identity[train])) for train, _ in splits) < _FEWEST_ROWS:
        return lambda cut_off: 0.0
    smaller = [(_two_thirds(train, y, identity), test) for train, test in splits]
    with quiet():
        _, folds = cross_fit(
            estimator,
            X,
            y,
            weight,
            smaller,
            held_out.arguments,
            score,
            n_jobs,
            keep_unseen=True,
            refit=False,
        )
    scores = np.concatenate([fold.response for fold in folds])
    shares = held_out.weight[: len(scores)]
    before, after = Ranks(scores, shares), Ranks(uncertainty[: len(scores)], shares)
    return lambda cut_off: 2 * (after.probit(cut_off) - before.probit(cut_off))


def _two_thirds(rows: NDArray, y: NDArray, identity: NDArray) -> NDArray:
    """Drop every third distinct row of each class, together with its copies."""
    codes = np.unique(y[rows], return_inverse=True)[1]
    keys, rank = np.unique(codes * len(y) + identity[rows], return_inverse=True)
    return rows[(rank - np.searchsorted(keys, codes * len(y))) % 3 < 2]
