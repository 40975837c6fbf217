"""Keeping any map from reversing the ranking of the scores.

Few methods can be told to rise. But all of them follow their labels, so a map that
loses the ranking is fitted again on soft labels that rise with the scores.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.stats import rankdata

from ..._utils.numerics import at_labels, log_softmax, quantile_index
from ..._utils.validation import describe_classes
from ..._utils.warnings import quiet, warn
from .ranking import Ranking, sample_rows
from .rows import CalibrationRows
from .scores import Scores

Map = Callable[[Scores], NDArray]

# The least spread of the soft labels' logits. The first is all but flat, as befits
# scores that showed no skill; the others are for maps that cannot follow so slight
# a rise.
_LEAST_SPREADS = (0.02, 0.3, 1.5)
# Soft labels copy each row once for each class, up to about this many scores.
_MAX_SOFT_SCORES = 2**22


def fit_in_order(
    rows: CalibrationRows, fit: Callable[[CalibrationRows], None], apply: Map
) -> None:
    """Fit a map to a classifier's held-out scores, so that it keeps their ranking.

    Where the labels show that a class is ranked well, the map is only held to rise on
    the whole. Where they do not, its shape is noise, and it must keep the order.
    """
    ranking = Ranking.of(rows)
    is_binary = rows.scores.n_classes == 2
    least_order = 0.99 if is_binary else 0.85
    sample = _sample(rows.scores, 2**16)
    if rows.folds_agree or ranking.lift > 0:
        fit(rows)
        before, after = sample.log_odds(), apply(sample)
        is_doubtful = (ranking.lifts < ranking.errors) | (not rows.folds_agree)
        order = _correlation(rankdata(before, axis=0), rankdata(after, axis=0))
        is_lost = is_doubtful & (order < least_order)
        is_lost |= _correlation(sample.proba(), after) < 0
        is_lost &= np.ptp(before, axis=0) > 0
        is_lost = np.full(2, is_lost[1]) if is_binary else is_lost
    else:
        is_lost = np.full(rows.scores.n_classes, True)
    lost = np.flatnonzero(is_lost & (ranking.counts > 0))
    if not len(lost):
        return
    # With more classes, no map keeps each order exactly. Where the scores are known to
    # be noise, that is no reason to sharpen them.
    for least_spread in _LEAST_SPREADS[
        : None if is_binary or not rows.folds_agree else 1
    ]:
        with quiet():
            fit(_with_soft_labels(rows, lost, least_spread))
        # Ties are no fault here, since a map of bins cannot avoid them.
        before, after = (
            rankdata(p, axis=0) for p in (sample.log_odds(), apply(sample))
        )
        in_order = _correlation(np.sort(before, axis=0), np.sort(after, axis=0))
        if (
            _correlation(before, after)[lost].sum()
            >= least_order * in_order[lost].sum()
        ):
            return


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
        warn_of_reversal(classes[is_reversed])


def warn_of_reversal(classes: NDArray) -> None:
    """Say that the map follows the labels against the scores of these classes."""
    warn(
        f"The scores of the classes {describe_classes(classes)} point away from the "
        "labels, so the map reverses their ranking. Check that the score columns are "
        "in the order of the classes, and that one column is that of the second "
        "class. Scores that were pooled from folds can also run backwards, if the "
        "folds were not stratified and shuffled."
    )


def _sample(scores: Scores, n_scores: int) -> Scores:
    return scores[sample_rows(len(scores), max(200, n_scores // scores.n_classes))]


def _correlation(first: NDArray, second: NDArray) -> NDArray:
    """Correlate two arrays column by column; a constant column gives 0."""
    is_varied = (np.ptp(first, axis=0) > 0) & (np.ptp(second, axis=0) > 0)
    first, second = first - first.mean(axis=0), second - second.mean(axis=0)
    scale = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
    return is_varied * (first * second).sum(axis=0) / np.maximum(scale, 1e-300)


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
