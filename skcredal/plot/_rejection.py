"""Accuracy against the share of rejected rows."""

from typing import Any, Self

from numpy.typing import ArrayLike, NDArray

from .._meta.wrapper import check_order_of_columns
from ..metrics import accuracy_rejection_curve
from ..metrics._credal import predict_labels
from ..metrics._ranking import uncertainty_of
from ._common import GUIDE, Display, fill_docstring, model_name, next_style, plain


@fill_docstring
class RejectionCurveDisplay(Display):
    """The accuracy that remains as the most uncertain rows are rejected.

    A useful uncertainty rises quickly above the dotted line of random rejection. Build
    it with :meth:`from_estimator` or :meth:`from_predictions`.

    Parameters
    ----------
    rejection_rate, accuracy : ndarray of shape (n_points,)
        The curve, as from :func:`skcredal.metrics.accuracy_rejection_curve`.
    name : str, default=None
        The name in the legend.

    Attributes
    ----------
    line_ : matplotlib.lines.Line2D
        The curve.
    %(display)s

    Examples
    --------
    >>> from skcredal.plot import RejectionCurveDisplay
    >>> RejectionCurveDisplay.from_predictions([0, 1], [0, 0], [0.1, 0.9]).accuracy
    array([0.5, 1. ])
    """

    def __init__(
        self, rejection_rate: NDArray, accuracy: NDArray, *, name: str | None = None
    ) -> None:
        self.rejection_rate, self.accuracy, self.name = rejection_rate, accuracy, name

    @fill_docstring
    def plot(self, ax: Any = None, **line_options: Any) -> Self:
        """Draw the curve.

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
        ax.axhline(
            self.accuracy[0], label=None if ax.lines else "Random rejection", **GUIDE
        )
        look = {
            "label": plain(self.name),
            "markevery": 0.1,
            "markersize": 4,
            "drawstyle": "steps-post",
        }
        (self.line_,) = ax.plot(
            self.rejection_rate, self.accuracy, **next_style(ax, **look | line_options)
        )
        # The least uncertain rows tie, so their accuracy holds to the end.
        ax.hlines(self.accuracy[-1], self.rejection_rate[-1], 1, self.line_.get_color())
        ax.set(
            xlim=(0, 1), xlabel="Share of rows rejected", ylabel="Accuracy on the rest"
        )
        ax.legend(loc="best", fontsize="small")
        return self

    @classmethod
    @fill_docstring
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: ArrayLike,
        *,
        uncertainty: str = "total",
        measure: str | None = None,
        name: str | None = None,
        **options: Any,
    ) -> Self:
        """Draw the curve of a fitted classifier on rows that it has not seen.

        Parameters
        ----------
        estimator : classifier
            It may be inside pipelines and searches.
        X : array-like of shape (n_samples, ...)
            Its input.
        y : array-like of shape (n_samples,)
            The labels.
        %(uncertainty)s
        name : str, default=None
            The name in the legend; by default the classifier's class.
        **options : dict
            Arguments of :meth:`from_predictions`, such as ``ax``.

        Returns
        -------
        RejectionCurveDisplay
            The display.
        """
        check_order_of_columns(estimator, X)
        score = uncertainty_of(uncertainty, measure, estimator, X)
        name = model_name(estimator, name)
        return cls.from_predictions(
            y, predict_labels(estimator, X), score, name=name, **options
        )

    @classmethod
    @fill_docstring
    def from_predictions(
        cls,
        y_true: ArrayLike,
        y_pred: ArrayLike,
        uncertainty: ArrayLike,
        *,
        labels: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        name: str | None = None,
        ax: Any = None,
        **line_options: Any,
    ) -> Self:
        """Draw the curve of given predictions.

        Parameters
        ----------
        y_true : array-like of shape (n_samples,)
            The labels.
        y_pred : array-like of shape (n_samples,) or (n_samples, n_classes)
            The predicted labels, or probabilities.
        uncertainty : array-like of shape (n_samples,)
            Higher values are rejected first.
        %(labels)s
        name : str, default=None
            The name in the legend.
        %(ax)s
        **line_options : dict
            Arguments of matplotlib's ``plot``.

        Returns
        -------
        RejectionCurveDisplay
            The display.
        """
        curve = accuracy_rejection_curve(
            y_true, y_pred, uncertainty, labels=labels, sample_weight=sample_weight
        )
        label = f"{name} (area {curve.area:.3f})" if name else f"Area {curve.area:.3f}"
        display = cls(curve.rejection_rate, curve.accuracy, name=label)
        return display.plot(ax, **line_options)
