"""The parts of a reliability diagram: points, bands, scales and histogram."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from ..metrics._bins import (
    Forecasts,
    bin_all,
    bin_edges,
    class_forecasts,
    fill_bins,
    forecasts_of,
)
from ..metrics._inputs import Predictions
from ..metrics._noise import null_rates
from ._common import COLORS, column_of, split_axes

_N_REDRAWS = 300
# Up to so many curves have their counts as bars side by side.
_MAX_GROUPED = 4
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


def name_events(
    models: dict[Any, Predictions], kind: str, pos_label: Any
) -> tuple[list[tuple[str, Forecasts]], str]:
    """Return the name and the forecasts of each curve, and what they forecast."""
    events: list[tuple[str, Forecasts]] = []
    event = "each class"
    for model, data in models.items():
        classes, column = data.classes, column_of(pos_label, data.classes)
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


def _first_expected(probability: NDArray, weight: NDArray) -> float:
    """Return the probability up to which all rows together expect one event."""
    order = np.argsort(probability)
    expected = np.cumsum((probability * weight)[order])
    return float(probability[order.take(np.searchsorted(expected, 1), mode="clip")])


def _scaled_edges(events: list[Forecasts], n_bins: int, scale: str) -> NDArray:
    """Return inner edges that are evenly spaced on a log or logit axis.

    The outer bins take in the tails that expect less than one event, since no
    frequency can be measured there, however many powers of ten they span.
    """
    low = min(_first_expected(e.probability, e.weight) for e in events)
    high = 1 - min(_first_expected(1 - e.probability, e.weight) for e in events)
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
            rates = null_rates(forecasts, bins, _N_REDRAWS, np.random.RandomState(0))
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


def count_axes(ax: Any) -> Any:
    """Return the histogram under `ax`, which an earlier display may have made."""
    label = f"counts of {id(ax)}"
    for other in ax.figure.axes:
        if other.get_label() == label:
            return other
    ax.tick_params(labelbottom=False)
    return split_axes(ax, "bottom", [0.25], sharex=ax, label=label)[0]


def set_scale(ax: Any, scale: str, values: NDArray) -> tuple[float, float]:
    """Give both axes the scale, and limits that hold the values and earlier curves.

    Return the least and the greatest value that can be drawn. Values of 0 and 1 lie
    off a log or logit axis, so those two stand a little beyond all others.
    """
    if scale == "linear":
        ax.set(xscale=scale, yscale=scale, xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
        return 0.0, 1.0
    from matplotlib.ticker import NullFormatter

    forward, inverse = SCALES[scale]
    inner = values[(values > 0) & (values < 1)].clip(1e-9, 1 - 1e-9)
    low, high = forward([inner.min(), inner.max()] if len(inner) else [0.1, 0.9])
    margin = 0.04 * max(high - low, 2)
    if scale == "log" and values.max() == 1:
        high = -margin
    limits = inverse([low - 2 * margin, high + 2 * margin])
    if ax.get_xscale() == scale and ax.lines:
        limits = min(limits[0], ax.get_xlim()[0]), max(limits[1], ax.get_xlim()[1])
    ax.set(xscale=scale, yscale=scale, xlim=limits, ylim=limits)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter("{x:.10g}")
        axis.set_minor_formatter(NullFormatter())
    return inverse(low - margin), min(inverse(high + margin), 1.0)


def _share_bins(spans: list[NDArray]) -> bool:
    """Say whether any two bins of the curves are either the same or apart."""
    left, right = np.unique(np.hstack(spans), axis=1)
    return bool((left[1:] >= right[:-1]).all())


def draw_counts(
    ax: Any, spans: list[NDArray], counts: list[NDArray], styles: list[dict], scale: str
) -> None:
    """Draw bars side by side within their bins, or outlines if bars would overlap."""
    forward, inverse = SCALES[scale]
    lowest, highest = ax.get_xlim()
    is_free = not (ax.patches or ax.lines)
    as_bars = is_free and len(spans) <= _MAX_GROUPED and _share_bins(spans)
    for index, (span, count, style) in enumerate(
        zip(spans, counts, styles, strict=True)
    ):
        left, right = np.clip(span, lowest, highest)
        if as_bars:
            start, width = forward(left), forward(right) - forward(left)
            shares = 0.06 + 0.88 * np.array([[index], [index + 1]]) / len(spans)
            left, right = inverse(start + shares * width)
            look = {"color": style["color"], "alpha": 0.5, "linewidth": 0}
            ax.bar(left, count, right - left, align="edge", **look)
        else:
            # An outline is broken where the bins between two of its own are empty.
            gap = np.where(np.r_[left[1:] > right[:-1], True], np.nan, count)
            x, y = np.c_[left, right, right].ravel(), np.c_[count, count, gap].ravel()
            ax.plot(x, y, color=style["color"], alpha=style.get("alpha"), linewidth=1)
    ax.set(ylabel="Rows", yscale="log")
    least = min(1, *(count.min() for count in counts))
    ax.set_ylim(bottom=least / 2, top=2 * ax.dataLim.ymax)
    ax.minorticks_off()
