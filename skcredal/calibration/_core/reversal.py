"""Maps that reverse the ranking of their scores: the diagnosis, and the remedy.

Scores that were pooled from folds can rank the labels backwards although no single
model does: a weak classifier leans away from the labels that its fold left out. Few
methods can be told to rise, but all follow their labels. So a map that loses the
ranking is fitted again, to the labels' projection on the rising softmax maps.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.stats import rankdata

from ..._utils.numerics import at_labels, log_softmax, quantile_index
from ..._utils.validation import describe_classes
from ..._utils.warnings import quiet, warn
from .rows import CalibrationRows, sample_rows
from .scores import Scores

Map = Callable[[Scores], NDArray]

# The least spread of the projection's logits. The first is all but flat, as befits
# scores that showed no skill; the others are for maps that cannot follow so slight
# a rise.
_LEAST_SPREADS = (0.02, 0.3, 1.5)
# Soft labels copy each row once for each class, up to about this many scores.
_MAX_SOFT_SCORES = 2**22


def skill(rows: CalibrationRows) -> float:
    """Return the correlation of the scores with the labels, over all classes.

    For scores of no skill, its standard error is one over the root of the rows' number.
    """
    share, n_classes = rows.weight / rows.weight.sum(), rows.scores.n_classes
    mean, square, own = np.zeros(n_classes), np.zeros(n_classes), 0.0
    for index, chunk in rows.scores.chunks():
        x = np.arcsinh(chunk.log_odds())
        mean += share[index] @ x
        square += share[index] @ x**2
        own += share[index] @ at_labels(x, rows.y[index])
    rates = np.bincount(rows.y, share, n_classes)
    variance = (rates * (1 - rates)) @ (square - mean**2) * n_classes / (n_classes - 1)
    return float((own - rates @ mean) / np.sqrt(variance)) if variance > 1e-20 else 0.0


def _sample(scores: Scores, n_scores: int) -> Scores:
    return scores[sample_rows(len(scores), max(64, n_scores // scores.n_classes))]


def _correlation(first: NDArray, second: NDArray) -> NDArray:
    """Correlate two arrays column by column; a constant column gives 0."""
    is_varied = (np.ptp(first, axis=0) > 0) & (np.ptp(second, axis=0) > 0)
    first, second = first - first.mean(axis=0), second - second.mean(axis=0)
    scale = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
    return is_varied * (first * second).sum(axis=0) / np.maximum(scale, 1e-300)


def _order_kept(sample: Scores, apply: Map) -> tuple[NDArray, NDArray]:
    """Return each class's rank correlation across a map, and what its ties allow."""
    before, after = (rankdata(p, axis=0) for p in (sample.log_odds(), apply(sample)))
    most = _correlation(np.sort(before, axis=0), np.sort(after, axis=0))
    return _correlation(before, after), most


def fit_in_order(
    rows: CalibrationRows, fit: Callable[[CalibrationRows], None], apply: Map
) -> None:
    """Fit a map to a classifier's held-out scores, so that it keeps their ranking.

    `fit` fits the map to some rows, and `apply` is the fitted map. If the scores show
    skill, it only has to rise on the whole. If not, its shape is noise, and it must
    keep the order.
    """
    fit(rows)
    sample, n_classes = _sample(rows.scores, 2**16), rows.scores.n_classes
    least_order = 0.99 if n_classes == 2 else 0.85
    has_skill = skill(rows) * np.sqrt(rows.weight.sum()) > 1
    is_lost = _correlation(sample.proba(), apply(sample)) < 0
    if not has_skill:
        is_lost |= _order_kept(sample, apply)[0] < least_order
    is_lost &= np.ptp(sample.log_odds(), axis=0) > 0
    is_lost = np.full(2, is_lost[1]) if n_classes == 2 else is_lost
    lost = np.intersect1d(np.flatnonzero(is_lost), rows.y)
    if not len(lost):
        return
    # With more classes no map keeps each order exactly, which is no reason to sharpen.
    for least_spread in _LEAST_SPREADS[: None if n_classes == 2 else 1]:
        with quiet():
            fit(_with_soft_labels(rows, lost, least_spread))
        # Ties are no fault now, since a map of bins cannot avoid them.
        order, most = _order_kept(sample, apply)
        if order[lost].sum() >= least_order * most[lost].sum():
            break
    if points_backwards(rows):
        warn(
            "The held-out scores point away from the labels. The map keeps the "
            "classifier's ranking, but is all but flat. That happens to a weak "
            "classifier if the folds hold unequal shares of the classes, as with "
            "leave-one-out, or if each fold is unlike the rest. Pass a number as cv."
        )


def points_backwards(rows: CalibrationRows) -> bool:
    """Say whether the scores rank the labels worse than chance, beyond doubt."""
    n_effective = rows.weight.sum() ** 2 / (rows.weight @ rows.weight)
    # Held-out scores depend on the other folds' labels, so they vary more than that.
    return skill(rows) * np.sqrt(n_effective) < (-4.5 if rows.has_folds else -3.5)


def warn_if_reversed(rows: CalibrationRows, apply: Map, classes: NDArray) -> None:
    """Warn if a map of scores that were given has learnt to reverse them."""
    index = sample_rows(len(rows.y), max(64, 2**12 // len(classes)))
    sample = rows.scores[index]
    correlation = _correlation(sample.proba(), apply(sample))
    is_reversed = correlation < -0.2
    if len(classes) > 2 and correlation.mean() > -0.2:
        # The column of a class that the sample hardly holds is noise.
        is_reversed &= np.bincount(rows.y[index], minlength=len(classes)) >= 5
    if is_reversed.any():
        warn(
            f"The scores of the classes {describe_classes(classes[is_reversed])} point "
            "away from the labels, so the map reverses their ranking. Check that the "
            "score columns are in the order of the classes, and that one column is "
            "that of the second class."
        )


def _rising_probabilities(rows: CalibrationRows, least_spread: float) -> NDArray:
    """Fit ``softmax(slope * logits + intercepts)`` with a positive slope."""
    share = rows.weight / rows.weight.sum()
    x = rows.scores.log_proba()
    x -= x.mean(axis=1, keepdims=True)
    x -= share @ x
    x /= np.sqrt(share @ (x**2).mean(axis=1)) or 1.0
    # Half a row of each class keeps the intercepts of absent classes finite.
    prior = 0.5 / rows.weight.sum()
    rates = np.bincount(rows.y, share, x.shape[1])
    rates = (rates + prior) / (1 + prior * len(rates))
    at_label = share @ at_labels(x, rows.y)

    def loss(coef: NDArray) -> tuple[float, NDArray]:
        logits = coef[0] * x + coef[1:]
        log_proba = log_softmax(logits)
        proba = np.exp(log_proba)
        value = (
            share @ (logits - log_proba)[:, 0] - coef[0] * at_label - rates @ coef[1:]
        )
        slope = share @ (proba * x).sum(axis=1) - at_label
        return value, np.r_[slope, share @ proba - rates]

    start = np.r_[least_spread, np.log(rates)]
    bounds = [(least_spread, 20)] + [(None, None)] * len(rates)
    coef = minimize(loss, start, jac=True, bounds=bounds, method="L-BFGS-B").x
    return np.exp(log_softmax(coef[0] * x + coef[1:]))


def _with_soft_labels(
    rows: CalibrationRows, lost: NDArray, least_spread: float
) -> CalibrationRows:
    """Replace the rows of the `lost` classes by weighted copies of all the rows."""
    proba = _rising_probabilities(rows, least_spread)
    n_rows, n_classes = proba.shape
    n_copies = max(_MAX_SOFT_SCORES // n_classes, 2 * n_rows) // len(lost) + 1
    kept = np.flatnonzero(~np.isin(rows.y, lost))
    parts = [(kept, rows.y[kept], rows.weight[kept])]
    for column in lost:
        weight = rows.weight * proba[:, column]
        index = np.flatnonzero(weight)
        if len(index) > n_copies:
            index = np.argsort(proba[:, column])
            levels = (np.arange(n_copies) + 0.5) / n_copies
            index = index[quantile_index(np.cumsum(weight[index]), levels)]
            weight = np.full(n_rows, weight.sum() / n_copies)
        parts.append((index, np.full(len(index), column), weight[index]))
    index, y, weight = map(np.concatenate, zip(*parts, strict=True))
    return rows.take(index)._replace(y=y, weight=weight)
