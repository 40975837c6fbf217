"""The reliability diagram."""

from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._meta.responses import classifier_proba
from .._utils.sklearn_compat import Interval, StrOptions, validate_params
from .._utils.validation import check_labels
from ..metrics._bins import (
    BIN_OPTIONS,
    Forecasts,
    bin_all,
    class_forecasts,
    forecasts_of,
)
from ..metrics._inputs import column_classes, named_models, read_predictions
from ..metrics._noise import redraw_rates
from ._common import COLORS, GUIDE, Display, column_of, model_name, next_style
from ._docs import fill_docstring

_N_REDRAWS = 300


class Curve(NamedTuple):
    """One line of the diagram, with an entry for each bin that holds rows."""

    name: str
    forecast: NDArray
    rate: NDArray
    weight: NDArray
    band: NDArray | None


def _curve(
    name: str, forecasts: Forecasts, n_bins: int, strategy: str, level: float | None
) -> Curve:
    (bins,) = bin_all([forecasts], n_bins, strategy)
    band = None
    if level is not None:
        rates = redraw_rates(forecasts, bins, _N_REDRAWS, np.random.RandomState(0))
        band = np.quantile(rates, [(1 - level) / 2, (1 + level) / 2], axis=0)
    error = np.average(np.abs(bins.rate - bins.forecast), weights=bins.weight)
    label = f"{name} (ECE {error:.3f})" if name else f"ECE {error:.3f}"
    return Curve(label, bins.forecast, bins.rate, bins.weight, band)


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

    def __init__(self, curves: list[Any], *, event: str = "the event") -> None:
        self.curves = curves
        self.event = event

    @staticmethod
    def _count_axes(ax: Any) -> Any:
        """Return the histogram under `ax`, which an earlier display may have made."""
        from mpl_toolkits.axes_grid1 import make_axes_locatable

        label = f"counts of {id(ax)}"
        for other in ax.figure.axes:
            if other.get_label() == label:
                return other
        ax.tick_params(labelbottom=False)
        options = {"sharex": ax, "label": label}
        if ax.get_subplotspec() is None:
            return make_axes_locatable(ax).append_axes("bottom", "22%", 0.1, **options)
        # Unlike a divider, a grid is seen by matplotlib's layout engines.
        top, bottom = ax.get_subplotspec().subgridspec(2, 1, height_ratios=(4, 1))
        ax.set_subplotspec(top)
        return ax.figure.add_subplot(bottom, **options)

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
        ax = self._set_axes(ax, (5.4, 5.6))
        from matplotlib.patches import Patch

        self.count_ax_, self.lines_ = self._count_axes(ax), []
        if not any(line.get_label() == "Perfect" for line in ax.lines):
            ax.plot([0, 1], [0, 1], label="Perfect", **GUIDE)
        is_crowded = len(self.curves) > len(COLORS)
        for index, (name, forecast, rate, count, band) in enumerate(self.curves):
            style = next_style(ax, **{"markersize": 4, "label": name, **line_options})
            if is_crowded:
                label = f"{len(self.curves)} curves" if index == 0 else None
                style |= {
                    "color": COLORS[0],
                    "marker": "",
                    "alpha": 0.3,
                    "linewidth": 0.8,
                    "label": label,
                }
            self.lines_ += ax.plot(forecast, rate, **style)
            shade = {"color": style["color"], "linewidth": 0}
            if band is not None and not is_crowded:
                ax.fill_between(forecast, *band, alpha=0.15, **shade)
            width = min(0.04, 0.7 / len(forecast))
            self.count_ax_.bar(
                forecast, count, width, alpha=0.1 if is_crowded else 0.5, **shade
            )
        ax.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03), ylabel="Observed frequency")
        handles, _ = ax.get_legend_handles_labels()
        if any(band is not None for *_, band in self.curves) and not is_crowded:
            handles.append(Patch(color="0.85", label="Range if calibrated"))
        ax.legend(handles=handles, loc="best", fontsize="small")
        self.count_ax_.set(
            xlabel=f"Predicted probability of {self.event}", ylabel="Rows", yscale="log"
        )
        self.count_ax_.set_ylim(bottom=0.5, top=2 * self.count_ax_.dataLim.ymax)
        self.count_ax_.minorticks_off()
        return self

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
            Arguments of :meth:`from_predictions`, such as ``kind`` and ``ax``.

        Returns
        -------
        ReliabilityDisplay
            The display.
        """
        proba, name = classifier_proba(estimator, X), model_name(estimator, name)
        return cls.from_predictions(
            y, proba, labels=estimator.classes_, name=name, **options
        )

    @classmethod
    @validate_params(
        {
            **BIN_OPTIONS,
            "kind": [StrOptions({"auto", "top_label", "classwise", "binary"})],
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
        kind: str = "auto",
        pos_label: Any = None,
        n_bins: int = 15,
        strategy: str = "uniform",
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
        kind : {"auto", "top_label", "classwise", "binary"}, default="auto"
            One curve for the most probable class, one for each class, or one for
            `pos_label`. ``"auto"`` is the last if there are two classes or
            `pos_label` is given, and else the first.
        pos_label : label, default=None
            The positive class; by default the last column.
        %(bins)s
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
        y_true = check_labels(y_true, "y_true", warn_on_column=False)
        curves, event = [], "each class"
        for model, proba in named_models(y_proba, name).items():
            data = read_predictions(y_true, proba, labels, sample_weight, check_sum)
            classes = column_classes(y_true, data.proba.shape[1], labels)
            has_positive = len(classes) == 2 or pos_label is not None
            if kind == "classwise":
                names = [f"{model}: {c}" if model else str(c) for c in classes]
                events = dict(zip(names, forecasts_of(data, kind), strict=True))
            elif kind == "binary" or (kind == "auto" and has_positive):
                if not has_positive:
                    raise ValueError(
                        f"With {len(classes)} classes, pass pos_label to pick one."
                    )
                column = column_of(pos_label, classes)
                events = {model: class_forecasts(data, column)}
                event = f"class {classes[column]}"
            else:
                events = {model: forecasts_of(data, "top_label")[0]}
                event = "the top class"
            level = band_level if len(events) <= len(COLORS) else None
            curves += [
                _curve(str(n), f, n_bins, strategy, level) for n, f in events.items()
            ]
        return cls(curves, event=event).plot(ax, **line_options)
