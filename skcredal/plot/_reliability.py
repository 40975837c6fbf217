"""The reliability diagram."""

from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._meta.responses import classifier_proba
from .._meta.wrapper import check_order_of_columns
from .._utils.sklearn_compat import Interval, StrOptions, validate_params
from .._utils.warnings import without_repeats
from ..metrics._bins import BIN_OPTIONS
from ..metrics._inputs import as_text, named_models, read_predictions, score_names
from ._common import (
    COLORS,
    GUIDE,
    Display,
    column_of,
    fill_docstring,
    is_one_column,
    model_name,
    next_style,
    plain,
)
from ._reliability_parts import (
    SCALES,
    Curve,
    count_axes,
    draw_counts,
    make_curves,
    name_events,
    set_scale,
    spans_around,
)

_FAINT = {"color": COLORS[0], "marker": "", "alpha": 0.3, "linewidth": 0.8}


@fill_docstring
class ReliabilityDisplay(Display):
    """Observed frequency against predicted probability, above the count of each bin.

    A calibrated model follows the diagonal. The shaded band is where its points would
    fall if it were perfectly calibrated, so only points outside it are evidence.
    Build it with :meth:`from_estimator` or :meth:`from_predictions`; pass a display's
    `ax_` to another to compare models.

    Parameters
    ----------
    curves : list of tuple
        For each line: its name, then over the filled bins the mean probability, the
        frequency, the count, and the band as a pair of arrays or None.
    event : str, default="the event"
        What the probabilities are of, for the axis label.
    scale : {"linear", "log", "logit"}, default="linear"
        The scale of both axes. ``"log"`` suits a rare event, and ``"logit"`` spreads
        out both ends. On those, a triangle at the edge marks a frequency of 0 or 1.
    bin_spans : list of ndarray of shape (2, n_filled), default=None
        For each line, where its bins begin and end; by default halfway to the next.

    Attributes
    ----------
    lines_ : list of matplotlib.lines.Line2D
        The curves.
    count_ax_ : matplotlib.axes.Axes
        The histogram's axes.
    %(display)s

    Examples
    --------
    >>> from skcredal.plot import ReliabilityDisplay
    >>> display = ReliabilityDisplay.from_predictions([0, 1, 1], [0.1, 0.7, 0.7])
    >>> display.lines_[0].get_ydata()
    array([0., 1.])
    """

    def __init__(
        self,
        curves: list[Any],
        *,
        event: str = "the event",
        scale: str = "linear",
        bin_spans: list[NDArray] | None = None,
    ) -> None:
        self.curves, self.event = curves, event
        self.scale, self.bin_spans = scale, bin_spans

    @fill_docstring
    def plot(self, ax: Any = None, **line_options: Any) -> Self:
        """Draw the diagram.

        Parameters
        ----------
        %(ax)s
        **line_options : dict
            Arguments of matplotlib's ``plot``.

        Returns
        -------
        self : object
            The display.
        """
        if self.scale not in SCALES:
            raise ValueError(f"scale must be one of {[*SCALES]}, got {self.scale!r}.")
        ax = self._set_axes(ax, (5.4, 5.6))
        self.count_ax_ = count_axes(ax)
        self.lines_: list[Any] = []
        curves = [
            Curve(name, np.asarray(x), np.asarray(y), np.asarray(count), band)
            for name, x, y, count, band in self.curves
        ]
        values = np.concatenate([np.r_[curve.forecast, curve.rate] for curve in curves])
        ends = set_scale(ax, self.scale, values)
        diagonal = (0, 1) if self.scale == "linear" else (1e-12, 1 - 1e-12)
        if not any(line.get_label() == "Perfect" for line in ax.lines):
            ax.plot(diagonal, diagonal, label="Perfect", **GUIDE)

        styles = []
        for index, curve in enumerate(curves):
            look = {"markersize": 4, "label": plain(curve.name)}
            style = next_style(ax, **look | line_options)
            if len(curves) > len(COLORS):
                style |= _FAINT | {"label": None if index else f"{len(curves)} curves"}
                curve = curve._replace(band=None)
            self._draw_curve(curve, style, ends)
            styles.append(style)
        spans = self.bin_spans or [spans_around(curve.forecast) for curve in curves]
        counts = [curve.weight for curve in curves]
        draw_counts(self.count_ax_, spans, counts, styles, self.scale)
        self.count_ax_.set_xlabel(plain(f"Predicted probability of {self.event}"))
        ax.set_ylabel("Observed frequency")
        self._add_legend()
        return self

    def _draw_curve(self, curve: Curve, style: dict, ends: tuple[float, float]) -> None:
        ax, color = self.ax_, style["color"]
        x, y = np.clip([curve.forecast, curve.rate], *ends)
        self.lines_ += ax.plot(x, y, **style)
        if curve.band is not None:
            shade = {"color": color, "alpha": 0.15, "linewidth": 0, "gid": "band"}
            ax.fill_between(x, *np.clip(curve.band, *ends), **shade)
        for rate, marker in ((0, "v"), (1, "^")):
            is_off = (curve.rate == rate) & (y != rate)
            if is_off.any() and style["marker"]:
                look = {"facecolor": "white", "edgecolor": color, "gid": marker}
                ax.scatter(x[is_off], y[is_off], 60, marker=marker, zorder=3, **look)

    def _add_legend(self) -> None:
        """List what is on the axes, also from earlier displays."""
        from matplotlib.lines import Line2D
        from matplotlib.patches import Patch

        handles, _ = self.ax_.get_legend_handles_labels()
        drawn = {collection.get_gid() for collection in self.ax_.collections}
        if "band" in drawn:
            handles.append(Patch(color="0.85", label="Range if calibrated"))
        look: dict[str, Any] = {"linestyle": "", "color": "0.3", "fillstyle": "none"}
        for marker, label in (("v", "Frequency of 0"), ("^", "Frequency of 1")):
            if marker in drawn:
                handles.append(Line2D([], [], marker=marker, label=label, **look))
        self.ax_.legend(handles=handles, loc="best", fontsize="small")

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: ArrayLike,
        *,
        name: str | None = None,
        **options: Any,
    ) -> Self:
        """Draw the diagram of a fitted classifier on rows that it has not seen.

        Parameters
        ----------
        estimator : classifier
            A fitted classifier with ``predict_proba``.
        X : array-like of shape (n_samples, ...)
            Its input.
        y : array-like of shape (n_samples,)
            The labels.
        name : str, default=None
            The name in the legend; by default the classifier's class.
        **options : dict
            Arguments of :meth:`from_predictions`, such as ``scale`` and ``ax``.

        Returns
        -------
        ReliabilityDisplay
            The display.
        """
        check_order_of_columns(estimator, X)
        proba, name = classifier_proba(estimator, X), model_name(estimator, name)
        return cls.from_predictions(
            y, proba, labels=estimator.classes_, name=name, **options
        )

    @classmethod
    @validate_params(
        {
            **BIN_OPTIONS,
            "kind": [StrOptions({"auto", "top_label", "classwise", "binary"})],
            "scale": [StrOptions(set(SCALES))],
            "band_level": [Interval(Real, 0, 1, closed="neither"), None],
        },
        prefer_skip_nested_validation=True,
    )
    @fill_docstring
    def from_predictions(
        cls,
        y_true: ArrayLike,
        y_proba: Any,
        *,
        labels: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        kind: str = "auto",
        pos_label: Any = None,
        n_bins: int = 15,
        strategy: str = "uniform",
        scale: str = "linear",
        band_level: float | None = 0.9,
        check_sum: bool = True,
        name: str = "",
        ax: Any = None,
        **line_options: Any,
    ) -> Self:
        """Draw the diagram of given probabilities.

        Parameters
        ----------
        y_true : array-like of shape (n_samples,)
            The labels.
        y_proba : array-like of shape (n_samples, n_classes), or dict of them
            The probabilities of one model, or of several by name.
        %(labels)s
        %(groups)s
        kind : {"auto", "top_label", "classwise", "binary"}, default="auto"
            One curve for the most probable class, one for each class, or one for
            `pos_label`. ``"auto"`` is the last if there are two classes or
            `pos_label` is given, and else the first.
        pos_label : label, default=None
            The positive class; by default the last column. A single column of
            probabilities is this class's.
        %(bins)s
        scale : {"linear", "log", "logit"}, default="linear"
            The scale of both axes. Bins of equal width are equal on this scale, but
            the legend has the ECE that the metrics give.
        band_level : float or None, default=0.9
            The chance that a calibrated model's point lies in the band.
        %(check_sum)s
        name : str, default=""
            The name in the legend.
        %(ax)s
        **line_options : dict
            Arguments of matplotlib's ``plot``.

        Returns
        -------
        ReliabilityDisplay
            The display.
        """
        models = {}
        with without_repeats():
            for model, proba in named_models(y_proba, name).items():
                data = read_predictions(y_true, proba, labels, sample_weight, check_sum)
                is_named = set(score_names(proba)) & set(as_text(data.classes))
                is_first = column_of(pos_label, data.classes) == 0
                if is_first and is_one_column(proba) and not is_named:
                    data = data._replace(proba=data.proba[:, ::-1])
                models[model] = data.with_units(y_true, groups)
        events, event = name_events(models, kind, pos_label)
        curves, spans = make_curves(events, n_bins, strategy, scale, band_level)
        display = cls(curves, event=event, scale=scale, bin_spans=spans)
        return display.plot(ax, **line_options)
