"""Forecasts of yes-or-no events, and their sums within bins."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._utils.numerics import weighted_quantile
from .._utils.sklearn_compat import Interval, StrOptions
from .._utils.warnings import warn
from ._inputs import Predictions

BIN_OPTIONS = {
    "n_bins": [Interval(Integral, 1, None, closed="left")],
    "strategy": [StrOptions({"uniform", "quantile", "unique"})],
}


class Forecasts(NamedTuple):
    """Probabilities of an event, whether it happened, and each weight and unit."""

    probability: NDArray
    outcome: NDArray
    weight: NDArray
    unit: NDArray

    def take(self, rows: Any) -> "Forecasts":
        """Return some rows."""
        return Forecasts(*(array[rows] for array in self))

    def residual(self) -> NDArray:
        """Return each row's weighted error."""
        return self.weight * (self.outcome - self.probability)


def class_forecasts(data: Predictions, column: int) -> Forecasts:
    """Return the forecasts that the label is that of one column."""
    return Forecasts(data.proba[:, column], data.y == column, data.weight, data.unit)


def forecasts_of(data: Predictions, kind: str) -> list[Forecasts]:
    """Return the forecasts of the top label, of the second class, or of each class."""
    n_classes = data.proba.shape[1]
    if kind == "top_label" or (kind == "auto" and n_classes > 2):
        is_right = data.proba.argmax(axis=1) == data.y
        return [Forecasts(data.proba.max(axis=1), is_right, data.weight, data.unit)]
    if kind == "classwise":
        return [class_forecasts(data, column) for column in range(n_classes)]
    if n_classes != 2:
        raise ValueError(
            f"The binary measure needs two classes, but there are {n_classes}. Use the "
            "top-label or class-wise one."
        )
    return [class_forecasts(data, 1)]


class Bins(NamedTuple):
    """The bins that hold any rows: weight, mean forecast and rate of the event."""

    weight: NDArray
    forecast: NDArray
    rate: NDArray
    member: NDArray
    """The bin of each row."""


def bin_edges(forecasts: Forecasts, n_bins: int, strategy: str) -> NDArray:
    """Return the upper edges of the bins; the last may be left out."""
    levels = np.arange(1, n_bins) / n_bins
    if strategy == "uniform":
        # The slack keeps 1 - 0.7 in the same bin as 0.3.
        return levels + 1e-14
    if strategy == "quantile":
        return weighted_quantile(forecasts.probability, forecasts.weight, levels)
    return np.unique(forecasts.probability)


def fill_bins(forecasts: Forecasts, edges: NDArray) -> Bins:
    """Sort forecasts into bins of the form (a, b]; the first also holds 0."""
    probability, outcome, weight, _ = forecasts
    member = np.searchsorted(edges, probability)
    member = (np.cumsum(np.bincount(member) > 0) - 1)[member]
    total = np.bincount(member, weight)
    return Bins(
        total,
        np.bincount(member, weight * probability) / total,
        np.bincount(member, weight * outcome) / total,
        member,
    )


def bin_all(events: list[Forecasts], n_bins: int, strategy: str) -> list[Bins]:
    """Bin each event's forecasts, and warn once if exact bins do not suit them."""
    binned = [fill_bins(e, bin_edges(e, n_bins, strategy)) for e in events]
    n_filled = sum(len(bins.weight) for bins in binned)
    if strategy == "unique" and 2 * n_filled > sum(len(b.member) for b in binned):
        warn(
            'Most probabilities are distinct, so strategy="unique" measures the noise '
            'of single rows. Use "uniform" or "quantile", unless these are the values '
            "of a binning calibrator's predict_one_vs_rest."
        )
    return binned
