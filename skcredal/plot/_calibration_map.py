"""The function that a calibrator has learnt."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit
from sklearn.utils.validation import check_is_fitted

from .._meta.unwrap import final_estimator
from ..calibration import BayesianBinning, GaussianProcessCalibration
from ..calibration._core.base import BaseCalibrator
from ..calibration._core.one_vs_rest import OneVsRestCalibrator
from ._common import (
    GUIDE,
    Display,
    before_and_after,
    class_names,
    column_of,
    fill_docstring,
    is_one_column,
    model_name,
    next_style,
    plain,
    read_proba,
)

_MAX_POINTS = 5000
_LATENT_INPUTS = {
    "log_proba": "Log-probability",
    "logits": "Logit",
    "log_log": "-log(1 - log p)",
}


def _trace_map(calibrator: BaseCalibrator, column: int) -> tuple[NDArray, NDArray, Any]:
    """Follow one class's probability from 0 to 1, with the rest shared equally.

    Return the inputs, the outputs, and their lower and upper bounds or None.
    """
    n_classes, reader = len(calibrator.classes_), calibrator._reader_
    before = np.unique(
        np.r_[np.linspace(0, 1, 801)[1:-1], expit(np.linspace(-12, 12, 200))]
    )
    proba = np.outer(1 - before, np.ones(n_classes) / (n_classes - 1))
    proba[:, column] = before
    logits = np.log(proba)
    logits -= logits.mean(axis=1, keepdims=True)
    values = logits if reader.is_logits else proba
    scores = reader.read(values, columns=calibrator.classes_)
    if isinstance(calibrator, OneVsRestCalibrator):
        after = calibrator._one_vs_rest(scores)
    else:
        after = calibrator._apply_map(scores)
    if not calibrator._has_intervals:
        return before, after[:, column], None
    lower, upper = calibrator._apply_intervals(scores, after)
    bounds = np.minimum(lower, after)[:, column], np.maximum(upper, after)[:, column]
    return before, after[:, column], bounds


def _bin_edges(calibrator: Any, column: int) -> NDArray:
    """Return the edges of a binning method as probabilities; BBQ has no one set."""
    if not hasattr(calibrator, "bin_edges_") or isinstance(calibrator, BayesianBinning):
        return np.empty(0)
    edges, n_classes = calibrator.bin_edges_, len(calibrator.classes_)
    if isinstance(calibrator, OneVsRestCalibrator):
        edges = edges[calibrator.map_index_[column if n_classes > 2 else 0]]
    if getattr(calibrator, "_on_log_odds", True):
        floor = np.exp(calibrator._reader_.log_floor) * calibrator._reader_.add_floor
        edges = expit(edges) * (1 + n_classes * floor) - floor
    if n_classes == 2 and not isinstance(calibrator, OneVsRestCalibrator):
        return np.r_[1 - edges, edges]
    return 1 - edges if n_classes == 2 and column == 0 else edges


@fill_docstring
class CalibrationMapDisplay(Display):
    """A calibrator's output against its input.

    Build it with :meth:`from_estimator` or :meth:`from_predictions`.

    Parameters
    ----------
    x, y : ndarray of shape (n_points,)
        The inputs and outputs.
    name : str, default=None
        The name in the legend.
    is_curve : bool, default=True
        Whether to join the points.
    bin_edges : ndarray, default=None
        Inputs to mark by vertical lines.
    std : ndarray of shape (n_points,), default=None
        If given, a band of two standard deviations is drawn around `y`.
    reference : tuple of (str, ndarray), default=None
        The name and outputs of the dotted line; by default the identity.
    axis_labels : tuple of str, default=None
        The labels of the two axes.
    interval : tuple of ndarray, default=None
        A lower and an upper bound for each point, drawn as a band.

    Attributes
    ----------
    line_ : matplotlib.lines.Line2D
        The map.
    %(display)s

    Examples
    --------
    >>> from skcredal import HistogramBinning
    >>> from skcredal.plot import CalibrationMapDisplay
    >>> model = HistogramBinning("probabilities", n_bins=2).fit([0.2, 0.8], [0, 1])
    >>> CalibrationMapDisplay.from_estimator(model).bin_edges
    array([0.5])
    """

    def __init__(
        self,
        x: NDArray,
        y: NDArray,
        *,
        name: str | None = None,
        is_curve: bool = True,
        bin_edges: NDArray | None = None,
        std: NDArray | None = None,
        reference: tuple[str, NDArray] | None = None,
        axis_labels: tuple[str, str] | None = None,
        interval: tuple[NDArray, NDArray] | None = None,
    ) -> None:
        self.x, self.y, self.name, self.is_curve = x, y, name, is_curve
        self.bin_edges, self.std, self.reference = bin_edges, std, reference
        self.axis_labels, self.interval = axis_labels, interval

    @fill_docstring
    def plot(self, ax: Any = None, **line_options: Any) -> Self:
        """Draw the map.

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
        ax = self._set_axes(ax)
        if self.reference is not None:
            name, values = self.reference
            ax.plot(self.x, values, "k--", linewidth=1, label=plain(name))
        elif not any(line.get_label() == "Unchanged" for line in ax.lines):
            ax.plot([0, 1], [0, 1], label="Unchanged", **GUIDE)
        look = (
            {"marker": ""}
            if self.is_curve
            else {"linestyle": "", "markersize": 2, "alpha": 0.4}
        )
        style = next_style(ax, **{"label": plain(self.name), **look, **line_options})
        (self.line_,) = ax.plot(self.x, self.y, **style)
        shade = {"color": style["color"], "alpha": 0.2, "linewidth": 0}
        if self.std is not None:
            low, high = self.y - 2 * self.std, self.y + 2 * self.std
            ax.fill_between(self.x, low, high, label="± 2 std", **shade)
        if self.interval is not None:
            ax.fill_between(self.x, *self.interval, label="Interval", **shade)
        if self.bin_edges is not None and len(self.bin_edges):
            faint = shade | {"alpha": 0.3, "linewidth": 0.6}
            ax.vlines(self.bin_edges, 0, 1, label="Bin edges", **faint)
        xlabel, ylabel = self.axis_labels or ("Probability before", "Probability after")
        ax.set(xlabel=xlabel, ylabel=ylabel)
        ax.legend(loc="upper left", fontsize="small")
        return self

    @classmethod
    @fill_docstring
    def from_estimator(
        cls,
        estimator: Any,
        X: Any = None,
        *,
        pos_label: Any = None,
        latent: bool = True,
        name: str | None = None,
        ax: Any = None,
        **line_options: Any,
    ) -> Self:
        """Draw the map of a fitted calibrator; of a chain, the last one.

        Parameters
        ----------
        estimator : calibrator
            It may be inside pipelines and searches.
        X : array-like of shape (n_samples, ...), default=None
            If given, these rows are drawn as points. If not, the curve is the class's
            own map for a one-vs-rest calibrator. Other maps depend on all of a row's
            scores, so the other classes then share the remaining probability equally.
            The curve of a map with intervals, such as Venn-Abers, has them as a band.
        pos_label : label, default=None
            The class to draw; by default the last for a curve, and all for points.
        latent : bool, default=True
            Whether a Gaussian process without `X` shows its latent function beside
            that of temperature scaling, instead of probabilities.
        name : str, default=None
            The name in the legend; by default the calibrator's class.
        %(ax)s
        **line_options : dict
            Arguments of matplotlib's ``plot``.

        Returns
        -------
        CalibrationMapDisplay
            The display.
        """
        model, name = final_estimator(estimator), model_name(estimator, name)
        if not isinstance(model, BaseCalibrator):
            raise TypeError(
                f"{type(model).__name__} is no calibrator. Use from_predictions."
            )
        check_is_fitted(model)
        if X is not None:
            return cls.from_predictions(
                *before_and_after(estimator, X),
                labels=model.classes_,
                pos_label=pos_label,
                name=name,
                ax=ax,
                **line_options,
            )
        if latent and isinstance(model, GaussianProcessCalibration):
            z = np.linspace(model.domain_[0], model.domain_[1], 200)
            (mean, std), linear = model.latent_function(z), z / model.temperature_
            # A constant changes no prediction, so the line is moved to meet the curve.
            reference = (
                "Temperature scaling",
                linear + np.average(mean - linear, weights=std**-2),
            )
            labels = _LATENT_INPUTS[model.input_space], "Latent function"
            display = cls(
                z, mean, name=name, std=std, reference=reference, axis_labels=labels
            )
            return display.plot(ax, **line_options)
        column = column_of(pos_label, model.classes_)
        labels = (
            plain(f"Probability of class {model.classes_[column]}, before"),
            "Probability after",
        )
        before, after, interval = _trace_map(model, column)
        display = cls(
            before,
            after,
            name=name,
            bin_edges=_bin_edges(model, column),
            interval=interval,
            axis_labels=labels,
        )
        return display.plot(ax, **line_options)

    @classmethod
    @fill_docstring
    def from_predictions(
        cls,
        before: ArrayLike,
        after: ArrayLike,
        *,
        labels: ArrayLike | None = None,
        pos_label: Any = None,
        name: str | None = None,
        ax: Any = None,
        **line_options: Any,
    ) -> Self:
        """Draw calibrated against raw probabilities, as at most 5,000 points.

        Parameters
        ----------
        before, after : array-like of shape (n_samples, n_classes) or (n_samples,)
            The probabilities.
        labels : array-like of shape (n_classes,), default=None
            The class of each column; by default its index.
        pos_label : label, default=None
            The class to draw; by default all, or the second of two. A single column
            of probabilities is this class's.
        name : str, default=None
            The name in the legend.
        %(ax)s
        **line_options : dict
            Arguments of matplotlib's ``plot``.

        Returns
        -------
        CalibrationMapDisplay
            The display.
        """
        x = read_proba(before, "before", labels, check_sum=False)
        y = read_proba(after, "after", labels, check_sum=False)
        if x.shape != y.shape:
            raise ValueError(f"before has shape {x.shape}, but after has {y.shape}.")
        if pos_label is not None or x.shape[1] == 2:
            classes = class_names(labels, x.shape[1])
            x = x[:, 1 if is_one_column(before) else column_of(pos_label, classes)]
            y = y[:, 1 if is_one_column(after) else column_of(pos_label, classes)]
        x, y = x.ravel(), y.ravel()
        if len(x) > _MAX_POINTS:
            # Most probabilities are tiny and would all land on one spot.
            chance = np.maximum(x, y) + 1e-6
            shown = np.random.default_rng(0).choice(
                len(x), _MAX_POINTS, replace=False, p=chance / chance.sum()
            )
            x, y = x[shown], y[shown]
        return cls(x, y, name=name, is_curve=False).plot(ax, **line_options)
