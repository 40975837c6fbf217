"""Sets of classes that hold the label at a stated rate."""

from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._meta.fitting import is_pairwise, take_rows
from .._meta.hashing import hash_rows
from .._meta.wrapper import is_fixed
from .._utils.docs import fill_docstring
from .._utils.numerics import at_labels, round_off_noise
from .._utils.sklearn_compat import HasMethods, Interval, StrOptions
from .._utils.validation import (
    atomic_fit,
    check_targets,
    describe_classes,
    label_codes,
    num_rows,
)
from .._utils.warnings import warn
from ..calibration._core.base import name_inner_columns
from ..calibration._core.sources import PRECOMPUTED, check_named_classes
from ..calibration._uncalibrated import Uncalibrated
from ..metrics._ranking import point_prediction
from ._base import BaseDecisionClassifier
from ._quantile import HeldOutScores, conformal_cut_offs, tie_keys


@fill_docstring
class ConformalClassifier(BaseDecisionClassifier):
    """Predict short lists of classes that hold the label at a stated rate.

    A set holds the classes whose probability reaches a cut-off, which is a quantile of
    the probabilities that held-out rows gave their own label. The other methods are
    those of the wrapped classifier, its credal ones included.

    Parameters
    ----------
    estimator : classifier, "logits" or "probabilities"
        Where the probabilities come from. A :class:`~sklearn.frozen.FrozenEstimator`
        is scored once, so fit on rows that it has not seen. Another classifier is
        scored out of fold, and its fold models make the sets. With a string, `X` holds
        the scores themselves: shape (n_samples, n_classes), or (n_samples,) for the
        second of two classes.
    coverage : float, default=0.9
        The share of new rows whose set holds their label.
    by_class : bool, default=False
        Whether that share holds within each true class, which protects rare classes
        and survives a change of class frequencies. Each class then needs
        ``coverage / (1 - coverage)`` rows, or it is in every set.
    allow_empty : bool, default=False
        Whether a set may be empty. If not, it gets the most probable class, so
        coverage is above the target where the classifier's accuracy is.
    cv : int, splitter or iterable of splits, default=5
        The folds. An integer means stratified folds, which keep `groups` together.
    n_jobs : int, default=None
        The number of joblib workers for the folds.
    classes : array-like of shape (n_classes,), default=None
        The class of each column of precomputed scores. Needed when `y` lacks a class
        or the columns are not in sorted order.

    Attributes
    ----------
    thresholds_ : ndarray of shape (n_classes,)
        The lowest probability at which each class enters a set. They are all the same
        unless `by_class` is set, and ``-inf`` where there were too few rows.
    estimator_ : classifier
        The frozen classifier, or one that is fitted on all rows. For precomputed
        scores, it turns them into probabilities.
    estimators_ : list of classifiers
        The fold models, if there are folds.
    classes_ : ndarray of shape (n_classes,)
        The labels, in the order of every output's columns.
    %(features)s

    Notes
    -----
    With a frozen classifier or precomputed scores, coverage is at least the target
    whatever the model, if new rows are exchangeable with those of `fit`. That is an
    average over both: it does not hold for each single row, or after a shift.

    With folds, the cut-off is applied to the median of the fold models' probabilities,
    since a model that is refitted on all rows has another scale. Coverage is then at
    or a little above the target in practice, but in the worst case the share of misses
    doubles.

    Rows whose probability equals the cut-off are told apart by a hash of the row, so a
    forest's coarse votes do not inflate the sets. Equal rows get equal sets.

    References
    ----------
    M. Sadinle, J. Lei and L. Wasserman, "Least ambiguous set-valued classifiers with
    bounded error levels", 2019.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skcredal import ConformalClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = ConformalClassifier(GaussianNB(), coverage=0.98).fit(X, y)
    >>> model.predict_set(X[[0, 70]])
    array([[ True, False, False],
           [False,  True,  True]])
    """

    _parameter_constraints: ClassVar[dict[str, list]] = {
        "estimator": [StrOptions(set(PRECOMPUTED)), HasMethods(["fit"])],
        "coverage": [Interval(Real, 0, 1, closed="neither")],
        "by_class": ["boolean"],
        "allow_empty": ["boolean"],
        "cv": ["cv_object"],
        "n_jobs": [Integral, None],
        "classes": ["array-like", None],
    }

    def __init__(
        self,
        estimator: Any,
        *,
        coverage: float = 0.9,
        by_class: bool = False,
        allow_empty: bool = False,
        cv: Any = 5,
        n_jobs: int | None = None,
        classes: ArrayLike | None = None,
    ) -> None:
        self.estimator = estimator
        self.coverage = coverage
        self.by_class = by_class
        self.allow_empty = allow_empty
        self.cv = cv
        self.n_jobs = n_jobs
        self.classes = classes

    @atomic_fit
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Learn the cut-offs, and fit the classifier unless it is frozen.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            The classifier's input, or the scores if `estimator` is a string.
        y : array-like of shape (n_samples,)
            The labels.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts. Weights that are not whole numbers are
            survey weights, and coverage holds in the population that they describe.
        **params : dict
            ``groups`` of rows that belong together, for coverage in new groups, and
            arguments of the classifier's `fit`.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        labels, weight, seen = check_targets(X, y, sample_weight)
        model = self.estimator
        if isinstance(model, str):
            model = Uncalibrated(model, classes=self.classes).fit(X, labels)
        elif not is_fixed(model):
            named = seen if self.classes is None else self.classes
            model = name_inner_columns(model, named)
        held_out = self._hold_out(model, X, labels, weight, params, point_prediction)
        check_named_classes(self.classes, self.classes_)
        if held_out.splits:
            self.estimators_ = [fold.model for fold in held_out.folds]
            if is_pairwise(model):
                self._kernel_columns_ = [train for train, _ in held_out.splits]

        proba = np.vstack([self._align(f.response, f.classes) for f in held_out.folds])
        is_scores = isinstance(self.estimator, str)
        hashes = hash_rows(proba) if is_scores else hash_rows(X)[held_out.rows]
        codes = label_codes(labels[held_out.rows], self.classes_)
        scores = HeldOutScores(
            at_labels(proba, codes),
            tie_keys(proba, hashes),
            held_out.weight,
            held_out.group,
        )
        self.thresholds_, self._last_keys_ = conformal_cut_offs(
            scores,
            codes if self.by_class else None,
            len(self.classes_),
            self.coverage,
            are_counts=weight is None or np.array_equal(weight, np.round(weight)),
        )
        self._warn_of_too_few_rows(seen, has_groups=held_out.group is not None)
        return self

    def _warn_of_too_few_rows(self, seen: NDArray, has_groups: bool) -> None:
        needed = int(np.ceil(self.coverage / (1 - self.coverage) - 1e-9))
        unit = "held-out rows" + " (alike rows of a group count as one)" * has_groups
        is_short = self.thresholds_ == -np.inf
        if is_short.any():
            result = "every set holds all classes"
            if self.by_class:
                unit += " of each class"
                short = describe_classes(self.classes_[is_short])
                result = f"the classes {short} are in every set"
            warn(
                f"coverage={self.coverage} needs at least {needed} {unit}. There are "
                f"too few, so {result}. Add rows, or lower the coverage."
            )
        elif len(seen) < len(self.classes_) and not isinstance(self.estimator, str):
            absent = describe_classes(np.setdiff1d(self.classes_, seen))
            warn(
                f"The held-out rows lack the classes {absent}, so the coverage says "
                "nothing of rows of those classes. Add rows."
            )

    def _align(self, proba: NDArray, columns: NDArray) -> NDArray:
        """Give each class a column, also one that a fold lacked, and keep ties tied."""
        aligned = np.zeros((len(proba), len(self.classes_)))
        aligned[:, label_codes(columns, self.classes_)] = round_off_noise(proba)
        return aligned

    def predict_set(self, X: Any) -> NDArray:
        """Predict a set of classes that holds the label at the rate `coverage`.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Input as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            A boolean mask, with columns in the order of `classes_`.
        """
        return self._forward(self._make_sets, X)

    def _make_sets(self, model: Any, X: Any) -> NDArray:
        proba = round_off_noise(point_prediction(model, X))
        best = proba.argmax(axis=1)
        if hasattr(self, "estimators_"):
            proba = np.median(list(self._fold_probabilities(X)), axis=0)
        sets = proba >= self.thresholds_
        is_tied = (proba == self.thresholds_) & np.isfinite(self._last_keys_)
        if is_tied.any():
            hashes = hash_rows(proba if isinstance(self.estimator, str) else X)
            sets &= ~is_tied | (tie_keys(proba, hashes)[:, None] <= self._last_keys_)
        if not self.allow_empty:
            rows = ~sets.any(axis=1) if self.by_class else np.full(len(sets), True)
            sets[rows, best[rows]] = True
        return sets

    def _fold_probabilities(self, X: Any) -> Iterator[NDArray]:
        for index, model in enumerate(self.estimators_):
            rows = X
            if hasattr(self, "_kernel_columns_"):
                columns = self._kernel_columns_[index]
                rows = take_rows(model, X, np.arange(num_rows(X)), columns)
            yield self._align(point_prediction(model, rows), np.asarray(model.classes_))

    def _has_proba(self) -> bool:
        return isinstance(self.estimator, str) or super()._has_proba()
