"""The points, bands and bins of a reliability diagram."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, logit

from .._utils.validation import check_labels
from ..metrics._bins import (
    Forecasts,
    bin_all,
    bin_edges,
    class_forecasts,
    fill_bins,
    forecasts_of,
)
from ..metrics._inputs import column_classes, named_models, read_predictions
from ..metrics._noise import redraw_rates
from ._common import COLORS, column_of, is_one_column

_N_REDRAWS = 300
# Each scale's function of a probability, and its inverse.
SCALES: dict[str, tuple[Callable, Callable]] = {
    "linear": (np.asarray, np.asarray),
    "log": (np.log, np.exp),
    "logit": (logit, expit),
}


class Curve(NamedTuple):
    """One line of the diagram, with an entry for each bin that holds rows."""

    name: str
    forecast: NDArray
    rate: NDArray
    weight: NDArray
    band: NDArray | None


def read_events(
    y_true: ArrayLike,
    y_proba: Any,
    name: str,
    labels: ArrayLike | None,
    sample_weight: ArrayLike | None,
    check_sum: bool,
    kind: str,
    pos_label: Any,
) -> tuple[list[tuple[str, Forecasts]], str]:
    """Return the name and the forecasts of each curve, and what they forecast."""
    y_true = check_labels(y_true, "y_true", warn_on_column=False)
    events: list[tuple[str, Forecasts]] = []
    event = "each class"
    for model, proba in named_models(y_proba, name).items():
        data = read_predictions(y_true, proba, labels, sample_weight, check_sum)
        classes = column_classes(y_true, data.proba.shape[1], labels)
        column = column_of(pos_label, classes)
        if column == 0 and is_one_column(proba):
            data = data._replace(proba=data.proba[:, ::-1])
        prefix = "" if model is None else str(model)
        has_positive = len(classes) == 2 or pos_label is not None
        if kind == "classwise":
            names = [f"{prefix}: {c}" if prefix else str(c) for c in classes]
            events += zip(names, forecasts_of(data, kind), strict=True)
        elif kind == "binary" or (kind == "auto" and has_positive):
            if not has_positive:
                raise ValueError(
                    f"With {len(classes)} classes, pass pos_label to pick one."
                )
            events.append((prefix, class_forecasts(data, column)))
            event = f"class {classes[column]}"
        else:
            events.append((prefix, forecasts_of(data, "top_label")[0]))
            event = "the top class"
    return events, event


def _first_expected(probability: NDArray, count: NDArray) -> float:
    """Return the probability up to which all rows together expect one event."""
    order = np.argsort(probability)
    expected = np.cumsum((probability * count)[order])
    return float(probability[order.take(np.searchsorted(expected, 1), mode="clip")])


def _scaled_edges(events: list[Forecasts], n_bins: int, scale: str) -> NDArray:
    """Return inner edges that are evenly spaced on a log or logit axis.

    The outer bins take in the tails that expect less than one event, since no
    frequency can be measured there, however many powers of ten they span.
    """
    low = min(_first_expected(e.probability, e.n_observations) for e in events)
    high = 1 - min(_first_expected(1 - e.probability, e.n_observations) for e in events)
    forward, inverse = SCALES[scale]
    start, stop = forward(np.clip(sorted([low, high]), 1e-9, 1 - 1e-9))
    return inverse(np.linspace(start, stop, n_bins + 1)[1:-1])


def make_curves(
    events: list[tuple[str, Forecasts]],
    n_bins: int,
    strategy: str,
    scale: str,
    level: float | None,
) -> tuple[list[Curve], list[NDArray]]:
    """Return the curves, and the ends of their filled bins as (2, n_filled) arrays."""
    all_forecasts = [forecasts for _, forecasts in events]
    binned = bin_all(all_forecasts, n_bins, strategy)
    is_scaled = strategy == "uniform" and scale != "linear"
    shared = _scaled_edges(all_forecasts, n_bins, scale) if is_scaled else None
    curves, spans = [], []
    for (name, forecasts), bins in zip(events, binned, strict=True):
        # The legend has the metric's own figure, whatever the scale.
        error = np.average(np.abs(bins.rate - bins.forecast), weights=bins.weight)
        figure = f"ECE {error:.{4 if 0 < error < 0.01 else 3}f}"
        edges = bin_edges(forecasts, n_bins, strategy) if shared is None else shared
        bins = fill_bins(forecasts, edges)
        band = None
        if level is not None and len(events) <= len(COLORS):
            rates = redraw_rates(forecasts, bins, _N_REDRAWS, np.random.RandomState(0))
            band = np.quantile(rates, [(1 - level) / 2, (1 + level) / 2], axis=0)
            band = band.clip(0, 1)
        label = f"{name} ({figure})" if name else figure
        curves.append(Curve(label, bins.forecast, bins.rate, bins.weight, band))
        filled = np.unique(np.searchsorted(edges, forecasts.probability))
        span = np.r_[0, edges, 1][[filled, filled + 1]]
        spans.append(spans_around(bins.forecast) if strategy == "unique" else span)
    return curves, spans


def spans_around(forecast: NDArray) -> NDArray:
    """Return ranges that meet halfway between neighbouring forecasts."""
    edges = np.r_[0, (forecast[1:] + forecast[:-1]) / 2, 1]
    return np.array([edges[:-1], edges[1:]])
