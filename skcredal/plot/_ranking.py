"""How CalibratorCV's candidates fared."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from .._meta.unwrap import final_estimator
from ..calibration import CalibratorCV
from ._common import COLORS, Display
from ._docs import fill_docstring


@fill_docstring
class CalibratorRankingDisplay(Display):
    """How far each of :class:`skcredal.CalibratorCV`'s candidates trails the best.

    The whiskers are a standard error of that gap over the folds. Beside each bar
    stand the candidate's score and its share of the prediction.

    Parameters
    ----------
    cv_results : dict of ndarray
        The selector's `cv_results_`.
    best_name : str, default=None
        The candidate to mark as chosen.

    Attributes
    ----------
    bars_ : matplotlib.container.BarContainer
        The bars, best first.
    %(display)s

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skcredal import CalibratorCV
    >>> from skcredal.plot import CalibratorRankingDisplay
    >>> model = CalibratorCV(GaussianNB(), cv=2).fit(*load_iris(return_X_y=True))
    >>> display = CalibratorRankingDisplay.from_estimator(model)
    """

    def __init__(
        self, cv_results: dict[str, NDArray], *, best_name: str | None = None
    ) -> None:
        self.cv_results, self.best_name = cv_results, best_name

    @fill_docstring
    def plot(self, ax: Any = None) -> Self:
        """Draw the ranking.

        Parameters
        ----------
        %(ax)s

        Returns
        -------
        self : object
            The display.
        """
        score = np.asarray(self.cv_results["mean_test_score"])
        order = np.argsort(-score, kind="stable")[: np.isfinite(score).sum()]
        table = {
            key: np.asarray(column)[order] for key, column in self.cv_results.items()
        }
        score, share = table["mean_test_score"], table["weight"]
        folds = np.array(
            [column for key, column in table.items() if key.startswith("split")]
        )
        error = (folds[:, :1] - folds).std(axis=0) / np.sqrt(max(len(folds) - 1, 1))

        ax = self._set_axes(ax, (6.4, 1.2 + 0.3 * len(order)))
        height, gap = np.arange(len(order)), score[0] - score
        colors = [COLORS[0] if used else "0.75" for used in share > 0]
        self.bars_ = ax.barh(
            height, gap, xerr=error, color=colors, error_kw={"linewidth": 0.8}
        )
        if gap[-1] > 10 * np.median(gap) > 0:
            # One hopeless candidate would flatten all the other bars.
            ax.set_xscale("symlog", linthresh=10 ** np.ceil(np.log10(np.median(gap))))
        ax.set_yticks(
            height,
            [f"{n} (chosen)" if n == self.best_name else n for n in table["name"]],
        )
        ax.set(
            xlim=(0, None),
            ylim=(len(order) - 0.4, -0.6),
            xlabel="Held-out score behind the best",
        )
        side = ax.secondary_yaxis("right")
        side.set_yticks(
            height,
            [f"{s:.4f}  {w:4.0%}" for s, w in zip(score, share, strict=True)],
            family="monospace",
        )
        side.set_ylabel("Score, and share of the prediction")
        return self

    @classmethod
    @fill_docstring
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Draw the ranking of a fitted selector.

        Parameters
        ----------
        estimator : CalibratorCV
            It may be inside pipelines and searches.
        %(ax)s

        Returns
        -------
        CalibratorRankingDisplay
            The display.
        """
        model = final_estimator(estimator)
        if not isinstance(model, CalibratorCV):
            raise TypeError(
                f"{type(model).__name__} ranks no calibrators. Pass a CalibratorCV."
            )
        check_is_fitted(model)
        return cls(model.cv_results_, best_name=model.best_name_).plot(ax)
