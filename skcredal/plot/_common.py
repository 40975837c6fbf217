"""Axes, colours, inputs and parts of docstrings that the displays share."""

from textwrap import fill
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._meta.unwrap import final_estimator, unwrap
from .._utils.docs import docstring_filler
from .._utils.probabilities import as_score_matrix, check_probabilities
from .._utils.validation import check_class_names, label_codes, to_float_array
from ..credal import CredalSet
from ..metrics._docs import PARTS as METRIC_PARTS
from ..metrics._inputs import order_columns, score_names

# The palette of Okabe and Ito, which colour-blind readers can tell apart.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "osD^vP*"
GUIDE = {"color": "0.45", "linestyle": ":", "linewidth": 1, "zorder": 1}
# Characters in a line of a tick label, and of a legend entry or an axis label.
_TICK_WIDTH = 36
_LINE_WIDTH = 48

_PARTS = {
    "ax": """\
ax : matplotlib.axes.Axes, default=None
    The axes to draw on; by default those of a new figure.""",
    "display": """\
ax_ : matplotlib.axes.Axes
    The axes.
figure_ : matplotlib.figure.Figure
    Their figure.""",
}

fill_docstring = docstring_filler(METRIC_PARTS | _PARTS)


class Display:
    """Base class of the displays."""

    def _set_axes(self, ax: Any, size: tuple[float, float] = (5.4, 4.4)) -> Any:
        """Store and return the axes to draw on, which are new if `ax` is None."""
        if ax is None:
            try:
                import matplotlib.pyplot as plt
            except ImportError as error:
                raise ImportError(
                    f"{type(self).__name__} needs matplotlib, which is skcredal's "
                    'extra "plot". Run pip install ".[plot]" in the checkout, or pip '
                    "install matplotlib."
                ) from error
            _, ax = plt.subplots(figsize=size, layout="constrained")
        self.ax_, self.figure_ = ax, ax.figure
        return ax


def split_axes(ax: Any, side: str, sizes: list[float], **options: Any) -> list:
    """Share an axes' room with new ones at its "bottom" or "right", and return those.

    Their `sizes` are relative to what the axes keeps.
    """
    from mpl_toolkits.axes_grid1 import make_axes_locatable

    if ax.get_subplotspec() is None:
        append = make_axes_locatable(ax).append_axes
        return [append(side, f"{size:.0%}", 0.1, **options) for size in sizes]
    # Unlike a divider, a grid is seen by matplotlib's layout engines.
    split, ratios = ax.get_subplotspec().subgridspec, [1, *sizes]
    kept, *given = (
        split(len(ratios), 1, height_ratios=ratios)
        if side == "bottom"
        else split(1, len(ratios), width_ratios=ratios)
    )
    ax.set_subplotspec(kept)
    return [ax.figure.add_subplot(place, **options) for place in given]


def plain(name: Any, width: int = _LINE_WIDTH) -> str:
    """Return a name as text that matplotlib draws as it is, in lines of `width`.

    Matplotlib would typeset ``$a$``, and hide ``_a`` in a legend.
    """
    lines = [] if name is None else str(name).splitlines()
    text = "\n".join(fill(line, width) for line in lines).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def row_label(name: Any, joint: str | None = None) -> str:
    """Return a plain tick label, broken into lines, before each `joint` if long."""
    text = str(name)
    if joint is not None and len(text) > _TICK_WIDTH:
        text = text.replace(joint, f"\n{joint.lstrip()}")
    return plain(text, _TICK_WIDTH)


def rows_height(labels: list[str], least: float) -> float:
    """Return the inches that evenly spaced rows need for their labels to stay apart."""
    n_lines = np.array([0, *(label.count("\n") + 1 for label in labels), 0])
    return len(labels) * max(least, 0.1 * (n_lines[1:] + n_lines[:-1]).max() + 0.05)


def next_style(ax: Any, **given: Any) -> dict[str, Any]:
    """Return the next colour and marker of an axes, under the user's own choices."""
    from matplotlib.cbook import normalize_kwargs
    from matplotlib.lines import Line2D

    index = sum(line.get_gid() == "skcredal" for line in ax.lines) % len(COLORS)
    style = {"color": COLORS[index], "marker": MARKERS[index], "gid": "skcredal"}
    return style | normalize_kwargs(given, Line2D)


def model_name(estimator: Any, name: str | None) -> str:
    """Return the given name, or the class of the estimator inside any wrappers."""
    return type(final_estimator(estimator)).__name__ if name is None else name


def class_names(labels: Any, n_classes: int) -> NDArray:
    """Return a name for each column; by default its index."""
    names = (
        np.arange(n_classes) if labels is None else check_class_names(labels, "labels")
    )
    if len(names) != n_classes:
        raise ValueError(
            f"labels names {len(names)} classes, but there are {n_classes} columns."
        )
    return names


def column_of(pos_label: Any, classes: NDArray) -> int:
    """Return the column of `pos_label`; by default the last."""
    if pos_label is None:
        return len(classes) - 1
    return int(label_codes(np.array([pos_label]), classes, "pos_label")[0])


def read_proba(proba: Any, name: str, labels: Any, check_sum: bool = True) -> NDArray:
    """Check probabilities; columns named after `labels` are put in that order."""
    table = check_probabilities(proba, name, check_sum=check_sum)
    classes = class_names(labels, table.shape[1])
    return order_columns(table, score_names(proba), classes)


def is_one_column(proba: Any) -> bool:
    """Say whether probabilities are those of one class only."""
    return as_score_matrix(proba, "the probabilities").shape[1] == 1


def as_credal_set(sets: Any) -> CredalSet:
    """Accept a CredalSet, or the array that `predict_interval` returns."""
    if isinstance(sets, CredalSet):
        return sets
    bounds = to_float_array(sets, "the intervals")
    if bounds.ndim != 3 or bounds.shape[2] != 2:
        raise ValueError(
            "Expected a CredalSet or intervals of shape (n_samples, n_classes, 2), got "
            f"shape {bounds.shape}."
        )
    return CredalSet(bounds[..., 0], bounds[..., 1])


def before_and_after(model: Any, X: Any) -> tuple[NDArray, NDArray]:
    """Return the probabilities that enter and leave a fitted calibrator's map."""
    calibrator, X = unwrap(model, X)
    before = calibrator._map_scores(X, lambda scores: scores.proba())
    return before, calibrator.predict_proba(X)
