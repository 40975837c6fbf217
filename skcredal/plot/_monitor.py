"""A deployed model's performance over time."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._meta.responses import classifier_proba
from .._meta.wrapper import check_order_of_columns
from ..shift import monitor
from ._common import COLORS, Display, fill_docstring, plain, split_axes

_TITLES = {
    "f1": "F1",
    "roc_auc": "ROC AUC",
    "log_loss": "Log loss",
    "brier": "Brier score",
}
_MOST_TICKS = 8
_LEGEND = {
    "fontsize": "small",
    "frameon": False,
    "borderaxespad": 0,
    "columnspacing": 1,
}


def _bar_width(column: NDArray) -> float:
    """Leave gaps between bars, unless they would be narrower than a pixel."""
    return 0.8 if len(column) <= 100 else 1.0


@fill_docstring
class MonitorDisplay(Display):
    """The table of :func:`skcredal.shift.monitor` over time.

    Each metric has a panel, in which measured periods are filled dots, and estimated
    ones are hollow, with their intervals. The last panel has what recalibrating would
    save, and the alarms. Build it from the table, or with :meth:`from_estimator` or
    :meth:`from_predictions`.

    Parameters
    ----------
    table : dict of array-like, or dataframe
        The result of :func:`skcredal.shift.monitor`.
    confidence_level, tolerance : float, default=None
        Those that the table was made with, to be shown if given.

    Attributes
    ----------
    metric_axes_ : dict of matplotlib.axes.Axes
        The panel of each metric. The first is `ax_`.
    gain_ax_ : matplotlib.axes.Axes
        The last panel.
    %(display)s

    Examples
    --------
    >>> from skcredal.plot import MonitorDisplay
    >>> y, proba, month = [0, 1, 1, None], [0.2, 0.7, 0.6, 0.9], [1, 1, 2, 2]
    >>> list(MonitorDisplay.from_predictions(y, proba, month).metric_axes_)
    ['accuracy']
    """

    def __init__(
        self,
        table: Mapping[str, Any],
        *,
        confidence_level: float | None = None,
        tolerance: float | None = None,
    ) -> None:
        self.table, self.confidence_level = table, confidence_level
        self.tolerance = tolerance

    @fill_docstring
    def plot(self, ax: Any = None) -> Self:
        """Draw the panels, one below the other.

        Parameters
        ----------
        %(ax)s

        Returns
        -------
        self : object
            The display.
        """
        columns = getattr(self.table, "columns", self.table)
        table = {key: np.asarray(self.table[key]) for key in columns}
        names = [key for key in table if f"{key}_low" in table]
        ax = self._set_axes(ax, (8, 2.6 + 2 * len(names)))
        axes = [ax, *split_axes(ax, "bottom", [1] * len(names), sharex=ax)]
        self.metric_axes_, self.gain_ax_ = (
            dict(zip(names, axes, strict=False)),
            axes[-1],
        )
        for name, panel in self.metric_axes_.items():
            self._draw_metric(panel, table, name)
            panel.tick_params(labelbottom=False)
        self._draw_gain(self.gain_ax_, table)
        for panel in (axes[0], axes[-1]):
            panel.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, **_LEGEND)

        # The ticks are counted back from the latest period, which matters most.
        texts = [
            plain(str(p).split("T00:00:00")[0].removesuffix(" 00:00:00"))
            for p in table["period"]
        ]
        ticks = np.arange(len(texts))[:: -(1 + (len(texts) - 1) // _MOST_TICKS)]
        look = {"rotation": 30, "ha": "right"} if len(texts[-1]) > 7 else {}
        self.gain_ax_.set_xticks(ticks, [texts[tick] for tick in ticks], **look)
        self.gain_ax_.set(xlabel="Period", xlim=(-0.6, len(texts) - 0.4))
        return self

    def _draw_metric(self, ax: Any, table: dict[str, NDArray], name: str) -> None:
        value, is_measured = table[name], table["n_labelled"] == table["n_rows"]
        x, size = np.arange(len(value)), np.clip(200 / len(value), 2, 6)
        ax.plot(x, value, color="0.7", linewidth=1)
        look = {"marker": "o", "linestyle": "", "markersize": size, "color": COLORS[0]}
        if is_measured.any():
            ax.plot(x[is_measured], value[is_measured], label="Measured", **look)
        if len(x := x[~is_measured]):
            ax.plot(
                x, value[x], mfc="white", label="Estimated: labels are missing", **look
            )
            low, high = table[f"{name}_low"][x], table[f"{name}_high"][x]
            level = self.confidence_level
            label = (
                "Its likely range"
                if level is None
                else f"Its {100 * level:g}% interval"
            )
            bars = ax.bar(
                x,
                high - low,
                _bar_width(value),
                low,
                color=COLORS[0],
                alpha=0.2,
                label=label,
            )
            for bar in bars:
                bar.sticky_edges.y.clear()
        better = "lower" if name in ("log_loss", "brier") else "higher"
        ax.set_ylabel(f"{_TITLES.get(name, name.capitalize())}\n({better} is better)")

    def _draw_gain(self, ax: Any, table: dict[str, NDArray]) -> None:
        has_labels, alarm = table["n_labelled"] > 0, table["alarm"].astype(bool)
        gain = 100 * table["recalibration_gain"]
        for rows, color, label in (
            (~alarm, "0.7", "Small, or may be chance"),
            (alarm, COLORS[1], "Alarm: recalibrate"),
        ):
            if len(x := np.flatnonzero(rows & has_labels)):
                ax.bar(x, gain[x], _bar_width(gain), color=color, label=label)
        if self.tolerance is not None:
            label = f"Tolerance ({100 * self.tolerance:g}%)"
            ax.axhline(100 * self.tolerance, color="black", ls=":", label=label)
        # Trailing periods without labels have no gain of their own.
        last = np.flatnonzero(np.r_[True, has_labels])[-1]
        if last < len(gain):
            tint = COLORS[1] if alarm[-1] else "0.5", 0.12
            ax.axvspan(last - 0.5, len(gain) - 0.4, fc=tint, label="No labels yet")
        # Gains of a fraction of a percent should not fill the panel.
        ax.set(
            ylim=(0, max(ax.get_ylim()[1], 5)),
            ylabel="Log loss that\nrecalibrating saves",
        )
        ax.yaxis.set_major_formatter("{x:g}%")

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: ArrayLike, period: ArrayLike, **options: Any
    ) -> Self:
        """Draw how a fitted classifier, as it is now, does on the rows of each period.

        For a model that was updated along the way, draw its logged probabilities.

        Parameters
        ----------
        estimator : classifier
            A fitted classifier with ``predict_proba``.
        X : array-like of shape (n_samples, ...)
            Its input, which it has not learnt from.
        y : array-like of shape (n_samples,)
            The labels, with None or NaN where none has come yet.
        period : array-like of shape (n_samples,)
            The period of each row.
        **options : dict
            Arguments of :meth:`from_predictions`, such as ``metrics`` and ``ax``.

        Returns
        -------
        MonitorDisplay
            The display.
        """
        check_order_of_columns(estimator, X)
        proba = classifier_proba(estimator, X)
        return cls.from_predictions(
            y, proba, period, labels=estimator.classes_, **options
        )

    @classmethod
    @fill_docstring
    def from_predictions(
        cls,
        y_true: ArrayLike,
        y_proba: ArrayLike,
        period: ArrayLike,
        *,
        confidence_level: float = 0.9,
        tolerance: float = 0.02,
        ax: Any = None,
        **options: Any,
    ) -> Self:
        """Monitor a log of predictions, and draw the result.

        Parameters
        ----------
        y_true, y_proba, period, confidence_level, tolerance
            As in :func:`skcredal.shift.monitor`.
        %(ax)s
        **options : dict
            Its other arguments, such as ``metrics`` and ``groups``.

        Returns
        -------
        MonitorDisplay
            The display.
        """
        shown = {"confidence_level": confidence_level, "tolerance": tolerance}
        return cls(monitor(y_true, y_proba, period, **shown, **options), **shown).plot(
            ax
        )
