"""A classifier that declines to answer where it is least sure."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._meta.source import PRECOMPUTED, ScoreClassifier, hold_out
from .._utils.numerics import round_off_noise
from .._utils.sklearn_compat import HasMethods, Interval, StrOptions
from .._utils.validation import atomic_fit, describe_classes, label_codes, to_numpy
from .._utils.warnings import warn
from ..metrics._docs import fill_docstring
from ..metrics._ranking import KINDS, MEASURES, check_ranking, uncertainty_of
from . import _online
from ._refit import refitted_cut_offs
from ._targets import (
    Answers,
    Candidates,
    bound_risk,
    meet_coverage,
    meet_risk,
    repay_risk,
)


@fill_docstring
class AbstainingClassifier(_online.OnlineDecision):
    """Learn, out of fold, how much uncertainty is too much to answer.

    :meth:`predict` answers every row as usual, and :meth:`predict_abstain` says which
    answers to withhold. :meth:`partial_fit` keeps the target under drift. The other
    methods are those of the wrapped classifier.

    Parameters
    ----------
    estimator : classifier, "logits" or "probabilities"
        A classifier is scored out of fold and refitted on all rows. A
        :class:`~sklearn.frozen.FrozenEstimator` is scored once, so fit on rows that
        it has not seen. With a string, `X` holds the scores themselves: shape
        (n_samples, n_classes), or (n_samples,) for the second of two classes.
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
        The folds. An integer keeps `groups` and other related rows together.
    n_jobs : int, default=None
        The number of joblib workers for the folds.
    classes : array-like of shape (n_classes,), default=None
        The class of each column of precomputed scores. Needed when `y` lacks a class
        or the columns are neither sorted nor named after the classes.
    delay : int, default=0
        For :meth:`partial_fit`: how many further rows are scored before a batch's
        labels arrive. Around an :class:`OnlineCalibration`, that one's is taken.

    Attributes
    ----------
    threshold_ : float or ndarray of shape (n_classes,)
        The largest uncertainty of `estimator_` that is answered; with `by_class`, one
        for each predicted class.
    coverage_, risk_ : float
        The share of held-out rows that are answered, and their error rate. After
        :meth:`partial_fit`, what the current cut-off gives on recent rows.
    target_met_ : bool
        Whether those rows met the target.
    estimator_ : classifier
        The fitted classifier.
    classes_ : ndarray of shape (n_classes,)
        Its labels.
    %(features)s

    Notes
    -----
    The targets hold for new rows from the distribution of those in `fit`. `confidence`
    rests on exact binomial tests if the classifier is frozen and the rows are
    independent. A group, or any other set of related rows, counts as one observation,
    and unequal weights count for their effective number, which is an approximation. So
    is the step from fold models to the refitted one, which gets the cut-off at which it
    should answer the same share of new rows.

    :meth:`partial_fit` steers the long-run rate to the target, and `confidence` then
    plays no part. For `coverage` that needs no assumption on the rows. For `max_risk`,
    recent rows must tell something of the next, since errors are paid back by answering
    where those had few. While no cut-off meets the target on them, nothing is answered.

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
        "estimator": [StrOptions(set(PRECOMPUTED)), HasMethods(["fit", "predict"])],
        "max_risk": [Interval(Real, 0, 1, closed="both"), None],
        "coverage": [Interval(Real, 0, 1, closed="right"), None],
        "confidence": [Interval(Real, 0, 1, closed="neither"), None],
        "by_class": ["boolean"],
        "uncertainty": [StrOptions(set(KINDS))],
        "measure": [StrOptions(set(MEASURES)), None],
        "cv": ["cv_object"],
        "n_jobs": [Integral, None],
        "classes": ["array-like", None],
        "delay": [Interval(Integral, 0, None, closed="left")],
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
        classes: ArrayLike | None = None,
        delay: int = 0,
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
        self.classes = classes
        self.delay = delay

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
            The classifier's input, or the scores if `estimator` is a string.
        y : array-like of shape (n_samples,)
            The labels.
        sample_weight : array-like of shape (n_samples,), default=None
            The target holds in the population that these weights describe. Only their
            ratios matter to the cut-off; the classifier takes them as counts.
        **params : dict
            ``groups`` of rows that belong together, and arguments of the classifier's
            `fit`.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        self._check_options()
        held = hold_out(
            self,
            X,
            y,
            sample_weight,
            params,
            self._respond,
            keep_folds=True,
            keep_unseen=True,
        )
        self.estimator_, self.classes_ = held.model, np.asarray(held.model.classes_)
        self._check_delay()
        uncertainty, predicted = (
            np.concatenate([fold.response[i] for fold in held.folds]) for i in (0, 1)
        )
        predicted = label_codes(predicted, self.classes_)
        truth, weight = label_codes(held.labels[held.rows], self.classes_), held.shares
        stratum = truth * self.by_class
        totals = np.bincount(stratum, weight, len(self.classes_))
        is_rare = (totals > 0) & (totals < totals[totals > 0].mean() / 2)
        self._is_rare_ = is_rare
        draw = held.rows if self.confidence is None else held.units
        draw = np.unique(draw * len(totals) + stratum, return_inverse=True)[1]
        answers = Answers(
            uncertainty,
            predicted != truth,
            weight,
            np.bincount(draw, weight)[draw],
            np.unique(stratum, return_inverse=True)[1],
            is_rare[predicted],
        )
        cut_offs = self._choose_cut_offs(answers, self.classes_[totals > 0])
        # Novelty is a rank already, and so has the same scale for every model.
        if held.has_folds and self.uncertainty != "novelty":
            cut_offs = refitted_cut_offs(cut_offs, held, self._respond, self.n_jobs)
        self._set_threshold(cut_offs)
        self._tracker_ = _online.start_tracker(
            uncertainty,
            (stratum, answers.is_wrong + 2 * answers.predicts_rare),
            weight,
            (len(totals), 4) if self.by_class else (1, 2),
            self.threshold_,
            top=np.log2(len(totals)),
        )
        return self

    def _respond(self, model: Any, X: Any) -> tuple[NDArray, NDArray]:
        """Return the uncertainty of each row, and its predicted label."""
        uncertainty = uncertainty_of(self.uncertainty, self.measure, model, X)
        return round_off_noise(uncertainty), np.ravel(model.predict(X))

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
        model = self.estimator
        model = ScoreClassifier(model) if isinstance(model, str) else model
        check_ranking(model, self.uncertainty, self.measure)

    def _choose_cut_offs(self, answers: Answers, present: NDArray) -> NDArray:
        """Return what `_take` does for the target, given the classes that have rows."""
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
        cut_offs = self._take(candidates, choice)
        if choice is not None and not self.target_met_:
            warn(
                f"coverage={target} cannot be met: so many rows have the same "
                f"uncertainty that {self.coverage_:.1%} are answered. Use a "
                "classifier with finer scores."
            )
        return cut_offs

    def _take(self, candidates: Candidates, choice: tuple[int, int] | None) -> NDArray:
        """Report on a choice; return its cut-off, and the floor for rare classes."""
        if choice is None:
            self.coverage_, self.risk_ = 0.0, np.nan
            return np.full(2, -np.inf)
        kept = candidates.kept[choice].sum()
        self.coverage_ = float(kept / candidates.kept[0, -1].sum())
        self.risk_ = float(candidates.wrong[choice].sum() / kept)
        return np.array([candidates.cut_offs[choice[1]], candidates.floors[choice[0]]])

    def _set_threshold(self, cut_offs: NDArray) -> None:
        self.threshold_: Any = float(cut_offs[0])
        if self.by_class:
            self.threshold_ = np.where(self._is_rare_, cut_offs.max(), cut_offs[0])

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
            Input as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            True where the uncertainty is above `threshold_`.
        """
        self._check_columns(X)
        X = to_numpy(X)
        score = uncertainty_of(self.uncertainty, self.measure, self.estimator_, X)
        if np.ndim(self.threshold_):
            return score > self.threshold_[label_codes(self.predict(X), self.classes_)]
        return score > self.threshold_

    def _update(self, X: Any, y: NDArray, ask: Callable, delay: int) -> None:
        tracker, stratum = self._tracker_, y * self.by_class
        uncertainty, predicted = ask(self._respond)
        predicted = label_codes(predicted, self.classes_)
        past, is_wrong = _online.past_of(tracker, len(y), delay), predicted != y
        in_force = tracker["cut_offs"][(past, predicted) if self.by_class else past]
        is_answered = uncertainty <= in_force
        if self.max_risk is None:
            rate = 0.1 if self.coverage is None else 1 - self.coverage
            excess, n_delays = ~is_answered - rate, 2
        else:
            # Only answers pay errors back, and slowly, so it pays to react sooner.
            rate, n_delays = self.max_risk, 1
            excess = is_answered * (is_wrong - rate)
        place = stratum, is_wrong + 2 * self._is_rare_[predicted]
        tracker, owed = _online.observe(
            tracker, uncertainty, place, excess, rate, delay, n_delays
        )
        # Each bin of the histogram stands in for its rows.
        stratum, kind, index = bins = np.nonzero(tracker["counts"] > 1e-6)
        present, stratum = np.unique(stratum, return_inverse=True)
        centres = (tracker["edges"][index] + tracker["edges"][index + 1]) / 2
        weight = tracker["counts"][bins].astype(float)
        answers = Answers(centres, kind % 2, weight, 1.0, stratum, kind > 1)
        candidates, owed = Candidates(answers, use_grid=False), owed[present]
        if self.max_risk is None:
            levels = np.clip(rate - owed, 0, min(_online.MOST_RATE * rate, 1 - 1e-9))
            choice: Any = meet_coverage(candidates, 1 - levels)[0]
        else:
            choice = repay_risk(candidates, rate, owed, _online.MOST_RATE)
        self.target_met_ = choice is not None
        self._set_threshold(self._take(candidates, choice))
        self._tracker_ = _online.remember(tracker, self.threshold_, delay)
