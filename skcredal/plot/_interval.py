"""The probability intervals of one row."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_scalar

from .._meta.responses import classifier_proba
from ..credal._predict import predict_credal_set
from ._common import (
    COLORS,
    Display,
    as_credal_set,
    class_names,
    fill_docstring,
    read_proba,
    row_label,
    rows_height,
)


@fill_docstring
class CredalIntervalDisplay(Display):
    """The intervals of one row's most probable classes.

    Classes that no other class beats are drawn thick. Build it with
    :meth:`from_estimator` or :meth:`from_predictions`.

    Parameters
    ----------
    lower, upper, proba : ndarray of shape (n_shown,)
        The bounds and the prediction of each class, from the top down.
    labels : ndarray of shape (n_shown,)
        Their names.
    undominated : ndarray of shape (n_shown,)
        Whether no other class beats each.

    Attributes
    ----------
    points_ : matplotlib.lines.Line2D
        The predictions.
    %(display)s

    Examples
    --------
    >>> from skcredal import CredalSet
    >>> from skcredal.plot import CredalIntervalDisplay
    >>> sets = CredalSet([[0.0, 0.2, 0.5]], [[0.1, 0.4, 0.8]])
    >>> CredalIntervalDisplay.from_predictions(sets, top_k=2).labels
    array([2, 1])
    """

    def __init__(
        self,
        lower: NDArray,
        upper: NDArray,
        proba: NDArray,
        labels: NDArray,
        undominated: NDArray,
    ) -> None:
        self.lower, self.upper, self.proba = lower, upper, proba
        self.labels, self.undominated = labels, undominated

    @fill_docstring
    def plot(self, ax: Any = None) -> Self:
        """Draw the intervals.

        Parameters
        ----------
        %(ax)s

        Returns
        -------
        self : object
            The display.
        """
        names = [row_label(label) for label in self.labels]
        longest = max(len(line) for name in names for line in f"{name} ".splitlines())
        size = max(5.4, 4.6 + 0.08 * longest), 1.4 + rows_height(names, 0.35)
        ax = self._set_axes(ax, size)
        height = np.arange(len(self.proba))
        for rows, label, color, width in (
            (self.undominated, "Possible winner", COLORS[0], 9),
            (~self.undominated, "Beaten", COLORS[4], 4),
        ):
            if rows.any():
                ends = self.lower[rows], self.upper[rows]
                ax.hlines(height[rows], *ends, color, linewidth=width, label=label)
        (self.points_,) = ax.plot(
            self.proba, height, "ko", mfc="white", markersize=5, label="Prediction"
        )
        ax.set_yticks(height, names)
        ax.set(
            xlim=(-0.02, 1.02),
            ylim=(len(height) + 0.4, -0.6),
            xlabel="Probability",
            ylabel="Class",
        )
        ax.legend(
            loc="lower center",
            ncols=3,
            fontsize="x-small",
            frameon=False,
            columnspacing=1,
        )
        return self

    @classmethod
    def from_estimator(cls, estimator: Any, X: Any, **options: Any) -> Self:
        """Draw a credal classifier's intervals for one row.

        Parameters
        ----------
        estimator : classifier
            A fitted credal classifier. It may be inside pipelines and searches.
        X : array-like of shape (n_samples, ...)
            Its input.
        **options : dict
            ``row``, ``top_k`` and ``ax``, as in :meth:`from_predictions`.

        Returns
        -------
        CredalIntervalDisplay
            The display.
        """
        sets = predict_credal_set(estimator, X)
        return cls.from_predictions(
            sets, classifier_proba(estimator, X), labels=estimator.classes_, **options
        )

    @classmethod
    @fill_docstring
    def from_predictions(
        cls,
        credal_set: Any,
        y_proba: ArrayLike | None = None,
        *,
        labels: ArrayLike | None = None,
        row: int = 0,
        top_k: int = 5,
        ax: Any = None,
    ) -> Self:
        """Draw given intervals for one row.

        Parameters
        ----------
        credal_set : CredalSet or array-like of shape (n_samples, n_classes, 2)
            The intervals.
        y_proba : array-like of shape (n_samples, n_classes), default=None
            The predictions; by default the intersection probabilities.
        labels : array-like of shape (n_classes,), default=None
            The class of each column; by default its index.
        row : int, default=0
            The position of the row to draw.
        top_k : int, default=5
            How many classes to draw.
        %(ax)s

        Returns
        -------
        CredalIntervalDisplay
            The display.
        """
        sets = as_credal_set(credal_set)
        check_scalar(row, "row", Integral, min_val=-len(sets), max_val=len(sets) - 1)
        check_scalar(top_k, "top_k", Integral, min_val=1)
        proba = (
            sets.intersection_probability()
            if y_proba is None
            else read_proba(y_proba, "y_proba", labels)
        )
        if proba.shape != sets.lower.shape:
            raise ValueError(
                f"y_proba has shape {proba.shape}, but the bounds {sets.lower.shape}."
            )
        top = np.argsort(-proba[row], kind="stable")[:top_k]
        names = class_names(labels, proba.shape[1])[top]
        undominated = sets[row].undominated()[0, top]
        bounds = sets.lower[row, top], sets.upper[row, top]
        return cls(*bounds, proba[row, top], names, undominated).plot(ax)
