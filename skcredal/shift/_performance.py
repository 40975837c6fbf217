"""Estimates of a period's metrics while some or all of its labels are missing."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import convolve1d
from scipy.special import ndtr, softmax

from .._utils.numerics import row_max

# The sizes that a residual's change from one period to the next may have.
_SCALES = 2.0 ** np.arange(-12, 1)
# How much of a drift is left after a period, and the share of the change that is noise.
_DRIFTS = ((0, 0), (0.7, 0), (1, 0), (1, 0.7))
# The prior spread of the residual's slope on the expected value. At a slope of -1, a
# change in the model's confidence says nothing of its performance.
_SLOPES = (0, 0.7)

# A metric takes `truth`, which has each row's label as a one-hot row or else its
# probabilities, and the model's `proba`. It returns its value on the expected
# confusion matrix, and its derivative by `truth`, which gives the sampling variance.
Metric = Callable[[NDArray, NDArray], tuple[float, NDArray]]


def _mean(
    score: Callable[[NDArray], NDArray], truth: NDArray, proba: NDArray
) -> tuple[float, NDArray]:
    """Average a `score` that each row would get under each label."""
    gradient = score(proba) / len(proba)
    return float(np.vdot(truth, gradient)), gradient


def _is_predicted(proba: NDArray) -> NDArray:
    return proba.argmax(axis=1)[:, None] == np.arange(proba.shape[1])


def _log_loss(proba: NDArray) -> NDArray:
    return -np.log(np.maximum(proba, np.finfo(np.float64).eps))


def _brier(proba: NDArray) -> NDArray:
    """Return the squared error; as in scikit-learn, it is halved for two classes."""
    squares = np.einsum("nk,nk->n", proba, proba)[:, None] + 1 - 2 * proba
    return squares / (1 + (proba.shape[1] == 2))


def _over_classes(
    values: NDArray, gradient: NDArray, counted: NDArray
) -> tuple[float, NDArray]:
    """Return the second of two classes' value, or else the mean of those `counted`."""
    share = counted * [0, 1] if len(values) == 2 else counted
    if not share.any():
        return np.nan, gradient
    return float(values @ share / share.sum()), gradient * share / share.sum()


def _f_score(
    recall_share: float, truth: NDArray, proba: NDArray
) -> tuple[float, NDArray]:
    """Return the precision (`recall_share` 0), the F1 score (1/2) or the recall (1)."""
    predicted = _is_predicted(proba)
    n_true, n_predicted = truth.sum(axis=0), predicted.sum(axis=0)
    size = recall_share * n_true + (1 - recall_share) * n_predicted
    # As in scikit-learn, a mean takes in each class that is seen or predicted.
    counted = size > 0 if len(size) == 2 else np.minimum(n_true + n_predicted, 1)
    size = np.maximum(size, 1e-9)
    values = (truth * predicted).sum(axis=0) / size
    return _over_classes(values, (predicted - recall_share * values) / size, counted)


def _roc_auc(truth: NDArray, proba: NDArray) -> tuple[float, NDArray]:
    """Return the area under the ROC curve, of each class against the rest."""
    n_true, n_classes = truth.sum(axis=0), truth.shape[1]
    n_false = len(truth) - n_true
    values, gradient = np.zeros(n_classes), np.zeros(truth.shape)
    counted = np.clip(np.minimum(n_true, n_false), 0, 1)
    for k in np.flatnonzero(counted > 1e-9)[int(n_classes == 2) :]:
        level = np.unique(proba[:, k], return_inverse=True)[1]
        yes, no = (
            np.bincount(level, w) / w.sum() for w in (truth[:, k], 1 - truth[:, k])
        )
        # The shares of the negatives below each score, and of the positives above it.
        below, above = no.cumsum() - no / 2, 1 - yes.cumsum() + yes / 2
        values[k] = area = yes @ below
        gradient[:, k] = ((below - area) / n_true[k] - (above - area) / n_false[k])[
            level
        ]
    return _over_classes(values, gradient, counted)


METRICS: dict[str, Metric] = {
    "accuracy": partial(_mean, _is_predicted),
    "precision": partial(_f_score, 0.0),
    "recall": partial(_f_score, 1.0),
    "f1": partial(_f_score, 0.5),
    "roc_auc": _roc_auc,
    "log_loss": partial(_mean, _log_loss),
    "brier": partial(_mean, _brier),
}


def _measure(
    metric: Metric, truth: NDArray, proba: NDArray, rows: NDArray
) -> tuple[float, float, float]:
    """Return a metric, and what the labels of the masked `rows` mean for it.

    That is the variance that they add if drawn from `proba`, and their share of all
    the labels' influence.
    """
    value, gradient = metric(truth, proba)
    mean = np.einsum("nk,nk->n", proba, gradient)
    variance = np.einsum("nk,nk,nk->n", proba, gradient, gradient) - mean**2
    reach = row_max(gradient) + row_max(-gradient)
    return (
        value,
        max(variance[rows].sum(), 0),
        reach[rows].sum() / (reach.sum() + 1e-300),
    )


class ResidualFilter:
    """Forecasts of how far a metric lies from what the probabilities expect.

    That residual is modelled as a lasting bias, plus an autoregressive drift, plus a
    multiple of the change in the expected value, plus noise. One Kalman filter runs for
    each choice of their sizes. The filters are weighted by how likely they made the
    past residuals, so the spread of their mixture follows the forecast's own errors.
    """

    def __init__(self) -> None:
        grid = np.array([(s, *d, b) for s in _SCALES for d in _DRIFTS for b in _SLOPES])
        scale, persistence, noise_share, slope = grid.T
        zeros, ones = np.zeros(len(grid)), np.ones(len(grid))
        self.noise, self.innovation = (
            scale**2 * noise_share,
            scale**2 * (1 - noise_share),
        )
        self.transition = np.c_[ones, persistence, ones]
        self.mean = np.zeros((len(grid), 3))
        self.covariance = np.c_[scale**2, zeros, slope**2][:, :, None] * np.eye(3)
        self.weight, self.n_seen, self.origin = ones / len(grid), 0, np.nan

    def advance(self) -> None:
        """Move on by one period."""
        self.mean *= self.transition
        self.covariance *= self.transition[:, :, None] * self.transition[:, None]
        self.covariance[:, 1, 1] += self.innovation
        # By the rule of succession, a period may be unlike all that were seen. This
        # widens the interval while those are few, and the longer labels stay away.
        self.weight += (1 / len(self.weight) - self.weight) / (self.n_seen + 2)

    def _design(self, expected: float) -> NDArray:
        return np.array([1, 1, np.nan_to_num(expected - self.origin)])

    def update(self, realised: float, expected: float, variance: NDArray) -> None:
        """Take in the metric of some labelled rows, with its noise in each filter."""
        self.origin = self.origin if self.n_seen else expected
        design = self._design(expected)
        cross = self.covariance @ design
        spread = cross @ design + self.noise + variance
        error = realised - expected - self.mean @ design
        self.mean += cross * (error / spread)[:, None]
        self.covariance -= cross[:, :, None] * cross[:, None] / spread[:, None, None]
        weight = softmax(np.log(self.weight) - (error**2 / spread + np.log(spread)) / 2)
        # Calm and rough times follow each other, so weight seeps to the next scales.
        weight = weight.reshape(len(_SCALES), -1)
        self.weight = convolve1d(weight, [0.25, 0.5, 0.25], axis=0).ravel()
        self.n_seen += 1

    def quantiles(
        self, levels: NDArray, expected: float, share: float, variance: NDArray
    ) -> NDArray:
        """Return quantiles of `share` times the residual, plus noise of `variance`."""
        design = self._design(expected)
        spread = np.maximum(self.covariance @ design @ design, 0) + self.noise
        mean = share * self.mean @ design
        sd = np.sqrt(share**2 * spread + variance + 1e-30)
        found, step = np.zeros(len(levels)), np.max(np.abs(mean) + 8 * sd)
        for _ in range(20):  # Bisection, of all levels at once.
            step /= 2
            is_low = ndtr((found[:, None] - mean) / sd) @ self.weight < levels
            found += np.where(is_low, step, -step)
        return found


def track(
    metric: Metric, periods: list[tuple[NDArray, NDArray]], level: float
) -> NDArray:
    """Return each period's estimate and the ends of its interval, as three rows.

    A period is its rows' label codes, -1 if missing, and their probabilities.
    """
    residuals, levels = ResidualFilter(), 0.5 + np.array([0, -level, level]) / 2
    table, step = np.empty((len(periods), 3)), residuals.noise + residuals.innovation
    for index, (y, proba) in enumerate(periods):
        residuals.advance()
        known = y >= 0
        truth = np.where(known[:, None], y[:, None] == np.arange(proba.shape[1]), proba)
        if known.any():
            part = proba[known]
            table[index] = realised = metric(truth[known], part)[0]
            expected, variance, _ = _measure(metric, part, part, known[known])
            if np.isfinite(realised - expected):
                # One short stretch of a period says less of it than scattered rows do.
                is_stretch = np.count_nonzero(np.diff(known)) <= 2
                drift = is_stretch * (1 / known.mean() - 1) * step
                residuals.update(realised, expected, variance + drift)
        if not known.all():
            value, variance, share = _measure(metric, truth, proba, ~known)
            expected = metric(proba[~known], proba[~known])[0]
            # The labelled rows are often the period's first. The others then lie a
            # step further on, and fewer rows average less of the drift away.
            drift = share * known.any() * step
            table[index] = value + residuals.quantiles(
                levels, expected, share, variance + drift
            )
    return table.T
