"""Three-class predictions in a triangle."""

from itertools import permutations
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._meta.responses import classifier_proba
from .._meta.unwrap import final_estimator, has_method
from .._meta.wrapper import check_order_of_columns
from .._utils.probabilities import check_probabilities
from ..calibration._core.base import BaseCalibrator
from ..credal import CredalSet
from ..credal._predict import predict_credal_set
from ._common import (
    COLORS,
    GUIDE,
    Display,
    as_credal_set,
    before_and_after,
    class_names,
    fill_docstring,
    read_proba,
    row_label,
)

_CORNERS = np.array([[0, 0], [1, 0], [0.5, np.sqrt(0.75)]])
# In this order of filling the classes, successive vertices are neighbours.
_FILL_ORDERS = [list(permutations(range(3)))[i] for i in (0, 2, 3, 5, 4, 1)]


def _polygon(lower: NDArray, upper: NDArray) -> NDArray:
    """Return the six vertices of a set, some of which may coincide."""
    vertices = np.tile(lower, (6, 1))
    for vertex, order in zip(vertices, _FILL_ORDERS, strict=True):
        for k in order:
            vertex[k] = min(upper[k], vertex[k] + 1 - vertex.sum())
    return vertices


@fill_docstring
class SimplexDisplay(Display):
    """Predictions for three classes as points, credal sets as polygons.

    A corner is certainty of its class. Arrows show how a calibrator moves the points.
    Build it with :meth:`from_estimator` or :meth:`from_predictions`, for a few rows.

    Parameters
    ----------
    proba : ndarray of shape (n_samples, 3)
        The points.
    credal_set : CredalSet, default=None
        A set for each point.
    before : ndarray of shape (n_samples, 3), default=None
        Where an arrow to each point starts.
    labels : array-like of shape (3,), default=None
        The names of the corners.

    Attributes
    ----------
    points_ : matplotlib.collections.PathCollection
        The points.
    polygons_ : list of matplotlib.patches.Polygon
        The sets.
    arrows_ : matplotlib.quiver.Quiver or None
        The arrows.
    %(display)s

    Examples
    --------
    >>> from skcredal import CredalSet
    >>> from skcredal.plot import SimplexDisplay
    >>> sets = CredalSet([[0.1, 0.2, 0.3]], [[0.5, 0.4, 0.6]])
    >>> len(SimplexDisplay.from_predictions(sets).polygons_)
    1
    """

    def __init__(
        self,
        proba: NDArray,
        *,
        credal_set: CredalSet | None = None,
        before: NDArray | None = None,
        labels: ArrayLike | None = None,
    ) -> None:
        self.proba, self.credal_set = proba, credal_set
        self.before, self.labels = before, labels

    @fill_docstring
    def plot(self, ax: Any = None) -> Self:
        """Draw the triangle.

        Parameters
        ----------
        %(ax)s

        Returns
        -------
        self : object
            The display.
        """
        if self.proba.shape[1] != 3:
            raise ValueError(
                f"A simplex plot needs 3 classes, but there are {self.proba.shape[1]}. "
                "Use CredalIntervalDisplay or CalibrationMapDisplay."
            )
        for other in (self.before, self.credal_set and self.credal_set.lower):
            if isinstance(other, np.ndarray) and other.shape != self.proba.shape:
                raise ValueError(
                    f"The shapes {other.shape} and {self.proba.shape} differ."
                )
        names = class_names(self.labels, 3)
        ax = self._set_axes(ax, (5.2, 4.8))
        ax.fill(*_CORNERS.T, facecolor="none", edgecolor="0.2")
        for corner, name, side in zip(_CORNERS, names, (-1, -1, 1), strict=True):
            ax.annotate(
                row_label(name),
                corner,
                (0, 5 * side),
                textcoords="offset points",
                ha="center",
                va="bottom" if side > 0 else "top",
            )
            # Between these lines the predicted class is the same.
            ax.plot(
                *np.c_[_CORNERS.mean(axis=0), (_CORNERS.sum(axis=0) - corner) / 2],
                **GUIDE,
            )

        points = self.proba @ _CORNERS
        n_colors = 1 if self.credal_set is None else len(COLORS) - 1
        colors = [COLORS[row % n_colors] for row in range(len(points))]
        self.polygons_, self.arrows_ = [], None
        if self.credal_set is not None:
            for lower, upper, color in zip(
                self.credal_set.lower, self.credal_set.upper, colors, strict=True
            ):
                outline = _polygon(lower, upper) @ _CORNERS
                self.polygons_ += ax.fill(
                    *outline.T, facecolor=(color, 0.15), edgecolor=color
                )
        if self.before is not None:
            starts = self.before @ _CORNERS
            self.arrows_ = ax.quiver(
                *starts.T,
                *(points - starts).T,
                angles="xy",
                scale_units="xy",
                scale=1,
                width=0.004,
                headwidth=5,
                color="0.35",
            )
        self.points_ = ax.scatter(*points.T, s=14, color=colors, zorder=3)
        ax.set(aspect="equal", xlim=(-0.1, 1.1), ylim=(-0.08, 0.95))
        ax.set_axis_off()
        return self

    @classmethod
    @fill_docstring
    def from_estimator(cls, estimator: Any, X: Any, *, ax: Any = None) -> Self:
        """Draw a classifier's predictions: with sets if credal, arrows if a calibrator.

        Parameters
        ----------
        estimator : classifier
            Fitted on three classes. It may be inside pipelines and searches.
        X : array-like of shape (n_samples, ...)
            The rows to draw.
        %(ax)s

        Returns
        -------
        SimplexDisplay
            The display.
        """
        check_order_of_columns(estimator, X)
        before, sets = None, None
        if isinstance(final_estimator(estimator), BaseCalibrator):
            before, proba = before_and_after(estimator, X)
        else:
            proba = check_probabilities(classifier_proba(estimator, X), "predict_proba")
        if has_method(estimator, "predict_credal_set"):
            sets = predict_credal_set(estimator, X)
        display = cls(proba, credal_set=sets, before=before, labels=estimator.classes_)
        return display.plot(ax)

    @classmethod
    @fill_docstring
    def from_predictions(
        cls,
        predictions: Any,
        *,
        before: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        ax: Any = None,
    ) -> Self:
        """Draw given probabilities or sets.

        Parameters
        ----------
        predictions : CredalSet or array-like
            Probabilities of shape (n_samples, 3), or sets or intervals of shape
            (n_samples, 3, 2), which are drawn with their intersection probabilities.
        before : array-like of shape (n_samples, 3), default=None
            The probabilities before calibration, where the arrows start.
        labels : array-like of shape (3,), default=None
            The names of the corners.
        %(ax)s

        Returns
        -------
        SimplexDisplay
            The display.
        """
        sets = None
        if isinstance(predictions, CredalSet) or np.ndim(predictions) == 3:
            sets = as_credal_set(predictions)
            predictions = sets.intersection_probability()
        starts = None if before is None else read_proba(before, "before", labels)
        proba = read_proba(predictions, "predictions", labels)
        return cls(proba, credal_set=sets, before=starts, labels=labels).plot(ax)
