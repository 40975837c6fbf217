"""The scales of a reliability diagram, and the histogram under it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._common import split_axes
from ._reliability_curves import SCALES

_MAX_GROUPED = 4


def count_axes(ax: Any) -> Any:
    """Return the histogram under `ax`, which an earlier display may have made."""
    label = f"counts of {id(ax)}"
    for other in ax.figure.axes:
        if other.get_label() == label:
            return other
    ax.tick_params(labelbottom=False)
    return split_axes(ax, "bottom", 0.2, sharex=ax, label=label)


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
