"""The segments in which probabilities are most clearly wrong."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_scalar

from .._meta.responses import classifier_proba
from .._meta.wrapper import check_order_of_columns
from ..metrics import worst_segments
from ._common import COLORS, Display, fill_docstring, row_label, rows_height


def _pvalue_text(pvalue: float) -> str:
    return "p < 0.001" if pvalue < 0.001 else f"p = {pvalue:.{2 + (pvalue < 0.1)}f}"


@fill_docstring
class WorstSegmentsDisplay(Display):
    """The expected and the observed frequency in each of the worst segments.

    A gap is coloured if rows that the search did not see confirm it. The grey ones are
    what a search finds by chance. Build it from the result of
    :func:`skcredal.metrics.worst_segments`, or with :meth:`from_estimator` or
    :meth:`from_predictions`.

    Parameters
    ----------
    segments : dict of array-like, or dataframe
        The columns ``segment``, ``n_rows``, ``expected``, ``observed`` and ``pvalue``.
    alpha : float, default=0.05
        The p-value below which a gap counts as confirmed.

    Attributes
    ----------
    expected_, observed_ : matplotlib.collections.PathCollection
        The two ends of the gaps.
    %(display)s

    Examples
    --------
    >>> import numpy as np
    >>> from skcredal.plot import WorstSegmentsDisplay
    >>> X = np.arange(400).reshape(-1, 1) % 4
    >>> y, proba = X[:, 0] == 3, np.full(400, 0.1)
    >>> display = WorstSegmentsDisplay.from_predictions(y, proba, X, random_state=0)
    >>> display.segments["segment"][0]
    'x0 > 2'
    """

    def __init__(self, segments: Mapping[str, Any], *, alpha: float = 0.05) -> None:
        self.segments, self.alpha = segments, alpha

    @fill_docstring
    def plot(self, ax: Any = None) -> Self:
        """Draw the segments, with the worst at the top.

        Parameters
        ----------
        %(ax)s

        Returns
        -------
        self : object
            The display.
        """
        check_scalar(self.alpha, "alpha", Real, min_val=0, max_val=1)
        rules, n_rows, expected, observed, pvalue = (
            np.asarray(self.segments[key])
            for key in ("segment", "n_rows", "expected", "observed", "pvalue")
        )
        names = [row_label(rule, " and ") for rule in rules]
        ax = self._set_axes(ax, (7.6, 1.5 + rows_height(names, 0.55)))
        height = np.arange(len(rules))
        colors = [COLORS[1] if p < self.alpha else "0.7" for p in pvalue]
        ax.hlines(height, expected, observed, colors, linewidth=3)
        self.expected_ = ax.scatter(
            expected, height, facecolors="white", edgecolors="black", zorder=3
        )
        self.observed_ = ax.scatter(observed, height, c=colors, marker="D", zorder=3)
        ax.set_yticks(height, names)
        ax.set(
            xlim=(0, None), ylim=(max(len(rules), 1) - 0.4, -0.6), xlabel="Frequency"
        )
        notes = zip(n_rows, pvalue, strict=True)
        ax.secondary_yaxis("right").set_yticks(
            height, [f"{size:,} rows\n{_pvalue_text(p)}" for size, p in notes]
        )
        self._add_legend(ax)
        return self

    def _add_legend(self, ax: Any) -> None:
        from matplotlib.lines import Line2D

        entries: dict[str, dict[str, Any]] = {
            "Expected": {"marker": "o", "color": "black", "markerfacecolor": "white"},
            f"Observed, p < {self.alpha:g}": {"marker": "D", "color": COLORS[1]},
            "Observed, may be chance": {"marker": "D", "color": "0.7"},
        }
        ax.legend(
            [Line2D([], [], linestyle="", **style) for style in entries.values()],
            list(entries),
            loc="lower center",
            bbox_to_anchor=(0.5, 1),
            ncols=3,
            fontsize="small",
            frameon=False,
            columnspacing=0.8,
            handletextpad=0.1,
        )

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: ArrayLike, **options: Any
    ) -> Self:
        """Draw the worst segments of a fitted classifier on rows that it has not seen.

        Parameters
        ----------
        estimator : classifier
            A fitted classifier with ``predict_proba``.
        X : dataframe or array-like of shape (n_samples, n_features)
            Its input, whose columns also form the rules.
        y : array-like of shape (n_samples,)
            The labels.
        **options : dict
            Arguments of :meth:`from_predictions`, such as ``random_state`` and ``ax``.

        Returns
        -------
        WorstSegmentsDisplay
            The display.
        """
        check_order_of_columns(estimator, X)
        proba = classifier_proba(estimator, X)
        return cls.from_predictions(y, proba, X, labels=estimator.classes_, **options)

    @classmethod
    @fill_docstring
    def from_predictions(
        cls,
        y_true: ArrayLike,
        y_proba: ArrayLike,
        X: Any,
        *,
        alpha: float = 0.05,
        ax: Any = None,
        **options: Any,
    ) -> Self:
        """Find and draw the worst segments of given probabilities.

        Parameters
        ----------
        %(predictions)s
        X : dataframe or array-like of shape (n_samples, n_features)
            The columns to form rules from.
        alpha : float, default=0.05
            The p-value below which a gap counts as confirmed.
        %(ax)s
        **options : dict
            ``n``, ``labels``, ``sample_weight``, ``groups`` and ``random_state``, as in
            :func:`skcredal.metrics.worst_segments`.

        Returns
        -------
        WorstSegmentsDisplay
            The display.
        """
        return cls(worst_segments(y_true, y_proba, X, **options), alpha=alpha).plot(ax)
