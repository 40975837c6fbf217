"""How CalibratorCV's candidates fared."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from .._meta.unwrap import final_estimator
from ..calibration import CalibratorCV
from ._common import (
    COLORS,
    Display,
    fill_docstring,
    plain,
    row_label,
    rows_height,
    split_axes,
)


@fill_docstring
class CalibratorRankingDisplay(Display):
    """How far each of :class:`skcredal.CalibratorCV`'s candidates trails the best.

    The whiskers are a standard error of that gap over the folds. The panel on the
    right has each candidate's share of the prediction. Candidates without a score,
    because they were left out or dropped early, come last with the reason.

    Parameters
    ----------
    cv_results : dict of ndarray
        The selector's `cv_results_`.
    best_name : str, default=None
        The best single candidate, or a simpler one that nearly ties with it. It is
        marked as chosen only if it makes the whole prediction.

    Attributes
    ----------
    bars_ : matplotlib.container.BarContainer
        The bars, best first.
    weight_ax_ : matplotlib.axes.Axes
        The axes of the shares.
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
        order = np.argsort(-score, kind="stable")
        table = {
            key: np.asarray(column)[order] for key, column in self.cv_results.items()
        }
        names = [row_label(name) for name in table["name"]]
        for row in np.flatnonzero(table["name"] == self.best_name):
            if table["weight"][row] == 1:
                names[row] += " (chosen)"
            else:
                names[row] += " (simpler, near tie)" if row else " (best alone)"
        ax = self._set_axes(ax, (8.2, 1.2 + rows_height(names, 0.3)))
        (self.weight_ax_,) = split_axes(ax, "right", [0.43], sharey=ax)
        self._draw_gaps(table)
        self._draw_weights(table["weight"])
        ax.set_yticks(range(len(names)), names)
        ax.set_ylim(len(names) - 0.4, -0.6)
        return self

    def _draw_gaps(self, table: dict[str, NDArray]) -> None:
        ax, score = self.ax_, table["mean_test_score"]
        n_scored = np.isfinite(score).sum()
        folds = np.ma.masked_invalid(
            [
                column[:n_scored]
                for key, column in table.items()
                if key.startswith("split")
            ]
        )
        lead = folds[:, :1] - folds
        error = lead.std(axis=0) / np.sqrt(np.maximum(lead.count(axis=0) - 1, 1))
        gap = score[0] - score[:n_scored]
        self.bars_ = ax.barh(
            range(n_scored),
            gap,
            xerr=error.filled(0),
            color=[
                COLORS[0] if share else "0.75" for share in table["weight"][:n_scored]
            ],
            error_kw={"linewidth": 0.8},
        )
        if gap[-1] > 10 * np.median(gap) > 0:
            # One hopeless candidate would flatten all the other bars.
            ax.set_xscale("symlog", linthresh=10 ** np.ceil(np.log10(np.median(gap))))
        else:
            ax.locator_params(axis="x", nbins=4)
        ax.set(xlim=(0, None), xlabel=f"Held-out score below the best ({score[0]:.4f})")
        for row, note in list(enumerate(table.get("note", [])))[n_scored:]:
            look = {
                "va": "center",
                "fontsize": "small",
                "color": "0.4",
                "clip_on": True,
            }
            ax.text(0.01, row, plain(note), transform=ax.get_yaxis_transform(), **look)

    def _draw_weights(self, weight: NDArray) -> None:
        ax, used = self.weight_ax_, np.flatnonzero(weight)
        bars = ax.barh(used, weight[used], color=COLORS[0])
        ax.bar_label(bars, [f"{share:.0%}" for share in weight[used]], padding=3)
        ax.set(
            xlim=(0, 1.45 * weight.max()), xticks=[], xlabel="Share of the prediction"
        )
        ax.tick_params(labelleft=False)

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
