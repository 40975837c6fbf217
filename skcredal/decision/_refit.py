"""Cut-offs for the model of all rows, from those that were learnt on fold models.

That model is usually more confident, so the same cut-off would answer several points
more of the rows. It has no held-out rows of its own, so the cut-off of the same rank
must be inferred.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri
from sklearn.utils import indexable

from .._meta.fitting import cross_fit, take_rows
from .._meta.source import HeldOut
from .._utils.validation import to_numpy
from .._utils.warnings import quiet
from ._targets import cut_offs_above

# So many rows fix a rank to about one percent.
_MOST_ROWS = 2000
# With fewer training units, smaller models add more noise than they remove bias.
_FEWEST_UNITS = 100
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


def refitted_cut_offs(
    cut_offs: NDArray, held: HeldOut, respond: Callable, n_jobs: int | None
) -> NDArray:
    """Return cut-offs at which `held.model` answers as many new rows as the folds did.

    The first item of ``respond(model, rows)`` is the uncertainty, as in the responses
    of `held`. A cut-off has some rank among the fold models' own training rows, and the
    refitted model gets the cut-off of about that rank among the same rows. A classifier
    that memorises its rows shows nothing there. Then models of fewer rows are fitted,
    and the trend in the share that they answer is extended.
    """
    if np.isinf(cut_offs).all():
        return cut_offs
    weight = np.ones(len(held.labels)) if held.weight is None else held.weight
    new = Ranks(np.concatenate([f.response[0] for f in held.folds]), held.shares)
    seen_by_folds, seen_by_model = _training_ranks(held, weight, respond)
    size_ratio = np.mean([weight[f.train].sum() for f in held.folds]) / weight.sum()
    trend = cache(lambda: _trend(held, respond, n_jobs))

    def move(cut_off: float) -> float:
        share, seen = new.share(cut_off), seen_by_folds.share(cut_off)
        probit = new.probit(cut_off)
        if _LEAST_OVERLAP * share <= seen <= 1 - _LEAST_OVERLAP * (1 - share):
            optimism = seen_by_folds.probit(cut_off) - probit
            return seen_by_model.cut_off(
                probit + optimism * size_ratio**_OPTIMISM_POWER
            )
        return new.cut_off(probit - trend()(cut_off) * (1 - size_ratio))

    return np.array([c if np.isinf(c) else move(c) for c in cut_offs])


def _training_ranks(
    held: HeldOut, weight: NDArray, respond: Callable
) -> tuple[Ranks, Ranks]:
    """Score a sample of the folds' training rows, by their models and the refitted."""
    (X,), model = indexable(to_numpy(held.X)), held.model
    trains: list[Any] = [fold.train for fold in held.folds]
    trained = np.unique(np.concatenate(trains))
    sample = np.sort(np.random.default_rng(0).permutation(trained)[:_MOST_ROWS])
    rows, by_folds = [], []
    with quiet():
        for fold, train in zip(held.folds, trains, strict=True):
            if len(seen := np.intersect1d(sample, train)):
                rows.append(seen)
                by_folds.append(
                    respond(fold.model, take_rows(model, X, seen, train))[0]
                )
        everyone = np.arange(len(weight))
        by_model = respond(model, take_rows(model, X, sample, everyone))[0]
    pooled = np.concatenate(rows)
    return (
        Ranks(np.concatenate(by_folds), weight[pooled]),
        Ranks(by_model[np.searchsorted(sample, pooled)], weight[pooled]),
    )


def _trend(
    held: HeldOut, respond: Callable, n_jobs: int | None
) -> Callable[[float], float]:
    """Return how far a cut-off's probit would rise if the folds had unlimited rows.

    Like a learning curve, it is taken to near its limit as one over their number.
    """
    n_scored = np.cumsum([len(fold.rows) for fold in held.folds])
    folds: list[Any] = held.folds[: np.searchsorted(n_scored, _MOST_ROWS) + 1]
    y, units = held.labels, held.all_units
    if min(len(np.unique(units[fold.train])) for fold in folds) < _FEWEST_UNITS:
        return lambda cut_off: 0.0
    splits = [(_two_thirds(fold.train, y, units), fold.rows) for fold in folds]
    inputs = held.model, held.X, y, held.weight, splits, held.arguments
    with quiet():
        _, smaller = cross_fit(*inputs, respond, n_jobs, keep_unseen=True, refit=False)
    weight = held.shares[: n_scored[len(folds) - 1]]
    before, after = (
        Ranks(np.concatenate([fold.response[0] for fold in each]), weight)
        for each in (smaller, folds)
    )
    return lambda cut_off: 2 * (after.probit(cut_off) - before.probit(cut_off))


def _two_thirds(rows: NDArray, y: NDArray, units: NDArray) -> NDArray:
    """Drop every third unit among the `rows` of each class."""
    codes = np.unique(y[rows], return_inverse=True)[1]
    keys, rank = np.unique(codes * len(y) + units[rows], return_inverse=True)
    return rows[(rank - np.searchsorted(keys, codes * len(y))) % 3 < 2]
