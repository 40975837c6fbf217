"""A classifier that declines to answer where it is least sure."""

from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_is_fitted

from .._meta.repeats import draw_weights
from .._utils.numerics import round_off_noise
from .._utils.sklearn_compat import HasMethods, Interval, StrOptions
from .._utils.validation import (
    atomic_fit,
    check_targets,
    describe_classes,
    label_codes,
    to_numpy,
)
from .._utils.warnings import warn
from ..metrics._docs import fill_docstring
from ..metrics._ranking import KINDS, MEASURES, check_ranking, uncertainty_of
from ._base import BaseDecisionClassifier
from ._carry import carry_over
from ._targets import Answers, Candidates, bound_risk, meet_coverage, meet_risk


def _score(kind: str, measure: str | None, model: Any, X: Any) -> NDArray:
    return round_off_noise(uncertainty_of(kind, measure, model, X))


@fill_docstring
class AbstainingClassifier(BaseDecisionClassifier):
    """Learn, out of fold, how much uncertainty is too much to answer.

    :meth:`predict` answers every row as usual, and :meth:`predict_abstain` says which
    answers to withhold. Around a credal classifier it has the credal methods too.

    Parameters
    ----------
    estimator : classifier
        It is scored out of fold and refitted on all rows. A
        :class:`~sklearn.frozen.FrozenEstimator` is scored once, so fit on rows that
        it has not seen.
    max_risk : float, default=None
        The error rate to stay under among the answered rows. If no cut-off reaches
        it, `fit` warns and the classifier abstains on every row.
    coverage : float, default=None
        The share of rows to answer; 0.9 if neither target is given. If ties in the
        uncertainty force a clearly larger share, `fit` warns.
    confidence : float, default=None
        The probability with which `max_risk` holds, such as 0.95. Without it, the
        target is met on average, and exceeded by a little in about half of all fits.
    by_class : bool, default=False
        Whether the target holds within each true class. Otherwise most answers to the
        rows of a rare class can be wrong.
    %(uncertainty)s
    cv : int, splitter or iterable of splits, default=5
        The folds. An integer means stratified folds, which keep `groups` together.
    n_jobs : int, default=None
        The number of joblib workers for the folds.

    Attributes
    ----------
    threshold_ : float or ndarray of shape (n_classes,)
        The largest uncertainty of `estimator_` that is answered; with `by_class`, one
        for each predicted class.
    coverage_, risk_ : float
        The share of held-out rows that are answered, and their error rate.
    target_met_ : bool
        Whether the held-out rows met the target.
    estimator_ : classifier
        The fitted classifier.
    classes_ : ndarray of shape (n_classes,)
        Its labels.
    %(features)s

    Notes
    -----
    The targets hold for new rows from the distribution of those in `fit`. `confidence`
    rests on exact binomial tests if the classifier is frozen and the rows are
    independent. A group, or a row with its copies, counts as one observation, and
    unequal weights count for their effective number, which is an approximation. So is
    the step from fold models to the refitted one, which gets the cut-off at which it
    answers the same share of new rows.

    References
    ----------
    A. Angelopoulos, S. Bates, E. Candès, M. Jordan and L. Lei, "Learn then Test:
    calibrating predictive algorithms to achieve risk control", 2021.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skcredal import AbstainingClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = AbstainingClassifier(GaussianNB(), coverage=0.8).fit(X, y)
    >>> model.coverage_, model.predict_abstain(X[[0, 70]])
    (0.8, array([False,  True]))
    """

    _parameter_constraints: ClassVar[dict[str, list]] = {
        "estimator": [HasMethods(["fit", "predict"])],
        "max_risk": [Interval(Real, 0, 1, closed="both"), None],
        "coverage": [Interval(Real, 0, 1, closed="right"), None],
        "confidence": [Interval(Real, 0, 1, closed="neither"), None],
        "by_class": ["boolean"],
        "uncertainty": [StrOptions(set(KINDS))],
        "measure": [StrOptions(set(MEASURES)), None],
        "cv": ["cv_object"],
        "n_jobs": [Integral, None],
    }

    def __init__(
        self,
        estimator: Any,
        *,
        max_risk: float | None = None,
        coverage: float | None = None,
        uncertainty: str = "total",
        measure: str | None = None,
        cv: Any = 5,
        n_jobs: int | None = None,
        confidence: float | None = None,
        by_class: bool = False,
    ) -> None:
        self.estimator = estimator
        self.max_risk = max_risk
        self.coverage = coverage
        self.uncertainty = uncertainty
        self.measure = measure
        self.cv = cv
        self.n_jobs = n_jobs
        self.confidence = confidence
        self.by_class = by_class

    @atomic_fit
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Learn the cut-off, and fit the classifier unless it is frozen.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            The classifier's input.
        y : array-like of shape (n_samples,)
            The labels.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.
        **params : dict
            ``groups`` of rows that belong together, and arguments of the classifier's
            `fit`.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        self._check_options()
        labels, weight, _ = check_targets(X, y, sample_weight)
        score = partial(_score, self.uncertainty, self.measure)
        held_out = self._hold_out(
            self.estimator,
            X,
            labels,
            weight,
            params,
            lambda model, rows: (score(model, rows), np.asarray(model.predict(rows))),
        )
        uncertainty, predicted = (
            np.concatenate([fold.response[i] for fold in held_out.folds])
            for i in (0, 1)
        )
        truth = labels[held_out.rows]
        present, stratum = np.unique(truth, return_inverse=True)
        stratum *= self.by_class
        totals = np.bincount(stratum, held_out.weight)
        rare = present[totals < totals.mean() / 2] if self.by_class else present[:0]
        draw_weight = draw_weights(X, labels, weight)[held_out.rows]
        if held_out.group is not None and self.confidence is not None:
            cell = held_out.group * len(totals) + stratum
            cell = np.unique(cell, return_inverse=True)[1]
            draw_weight = np.maximum(
                draw_weight, np.bincount(cell, held_out.weight)[cell]
            )
        answers = Answers(
            uncertainty,
            predicted != truth,
            held_out.weight,
            draw_weight,
            stratum,
            np.isin(predicted, rare),
        )
        cut_offs = self._choose_cut_offs(answers, present)
        # Novelty is a rank already, and so has the same scale for every model.
        if held_out.splits and self.uncertainty != "novelty":
            cut_offs = carry_over(
                cut_offs,
                self.estimator,
                self.estimator_,
                X,
                labels,
                np.ones(len(labels)) if weight is None else weight,
                held_out,
                uncertainty,
                score,
                self.n_jobs,
            )
        self.threshold_: Any = float(cut_offs[0])
        if self.by_class:
            is_rare = np.isin(self.classes_, rare)
            self.threshold_ = np.where(is_rare, cut_offs.max(), cut_offs[0])
        return self

    def _check_options(self) -> None:
        if self.max_risk is not None and self.coverage is not None:
            raise ValueError(
                "Give max_risk or coverage, not both: each fixes the cut-off."
            )
        if self.confidence is not None and self.max_risk is None:
            raise ValueError(
                "confidence is the probability with which max_risk holds. Give "
                "max_risk too, or leave confidence out."
            )
        check_ranking(self.estimator, self.uncertainty, self.measure)

    def _choose_cut_offs(self, answers: Answers, present: NDArray) -> NDArray:
        """Return the cut-off, and the floor under that of the rare classes."""
        if self.by_class and len(present) < len(self.classes_):
            absent = describe_classes(np.setdiff1d(self.classes_, present))
            warn(
                f"The held-out rows lack the classes {absent}, so by_class cannot "
                "protect them. Add rows."
            )
        candidates = Candidates(answers, self.by_class or self.confidence is not None)
        choice: tuple[int, int] | None
        if self.max_risk is None:
            target = 0.9 if self.coverage is None else self.coverage
            choice, self.target_met_ = meet_coverage(candidates, target)
        else:
            choice, risks = (
                meet_risk(candidates, self.max_risk)
                if self.confidence is None
                else bound_risk(candidates, self.max_risk, self.confidence)
            )
            self.target_met_ = choice is not None
        if choice is None:
            self._warn_of_risk(risks, present, candidates.n_kept[0, -1])
            self.coverage_, self.risk_ = 0.0, np.nan
            return np.full(2, -np.inf)

        kept = candidates.kept[choice].sum()
        self.coverage_ = float(kept / candidates.kept[0, -1].sum())
        self.risk_ = float(candidates.wrong[choice].sum() / kept)
        if not self.target_met_:
            warn(
                f"coverage={target} cannot be met: so many rows have the same "
                f"uncertainty that {self.coverage_:.1%} are answered. Use a "
                "classifier with finer scores."
            )
        return np.array([candidates.cut_offs[choice[1]], candidates.floors[choice[0]]])

    def _warn_of_risk(self, risks: NDArray, present: NDArray, n_rows: NDArray) -> None:
        hardest = risks.min(axis=0).argmax()
        rows = "They"
        if self.by_class:
            rows = f"Those of the class {present.tolist()[hardest]!r}, the hardest,"
        how = "" if self.confidence is None else f" with confidence={self.confidence}"
        warn(
            f"max_risk={self.max_risk} cannot be met{how}, so every row is abstained "
            "on: the held-out rows support no error rate below "
            f"{risks.max(axis=1).min():.3g}{' in all classes' * self.by_class}. {rows} "
            f"count as {n_rows[hardest]:,.0f} independent rows. Raise max_risk, add "
            "rows or use a better classifier."
        )

    def predict_abstain(self, X: Any) -> NDArray:
        """Mark the rows whose prediction should be withheld.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            The classifier's input.

        Returns
        -------
        ndarray of shape (n_samples,)
            True where the uncertainty is above `threshold_`.
        """
        check_is_fitted(self)
        score = uncertainty_of(
            self.uncertainty, self.measure, self.estimator_, to_numpy(X)
        )
        if np.ndim(self.threshold_):
            return score > self.threshold_[label_codes(self.predict(X), self.classes_)]
        return score > self.threshold_

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"confidence": None, "by_class": False} | state)
