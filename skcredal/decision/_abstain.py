"""A classifier that declines to answer where it is least sure."""

from collections.abc import Callable, Iterator
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.frozen import FrozenEstimator
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .._meta.fitting import cross_fit
from .._meta.folds import resolve_splits
from .._meta.responses import classifier_proba
from .._meta.routing import route_fit_params
from .._meta.unwrap import has_method
from .._meta.wrapper import WrapperMixin
from .._utils.chunks import input_chunks, stack_chunks
from .._utils.numerics import quantile_index, round_off_noise
from .._utils.sklearn_compat import HasMethods, Interval, StrOptions
from .._utils.validation import (
    atomic_fit,
    check_targets,
    label_codes,
    num_rows,
    to_numpy,
)
from .._utils.warnings import warn
from ..credal._mixin import CredalMixin
from ..credal._predict import predict_credal_set, predict_uncertainty
from ..credal._set import CredalSet, Uncertainty
from ..metrics._docs import fill_docstring
from ..metrics._ranking import KINDS, MEASURES, check_ranking, uncertainty_of


def _respond(
    kind: str, measure: str | None, model: Any, X: Any
) -> tuple[NDArray, NDArray]:
    score = round_off_noise(uncertainty_of(kind, measure, model, X))
    return score, np.asarray(model.predict(X))


def _estimator_has(method: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(getattr(self, "estimator_", self.estimator), method)


@fill_docstring
class AbstainingClassifier(CredalMixin, WrapperMixin, ClassifierMixin, BaseEstimator):
    """Learn, out of fold, how much uncertainty is too much to answer.

    :meth:`predict` answers every row as usual, and :meth:`predict_abstain` says which
    answers to withhold. The target holds within sampling error for new rows from the
    training distribution. Around a credal classifier it has the credal methods too.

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
    %(uncertainty)s
    cv : int, splitter or iterable of splits, default=5
        The folds. An integer means stratified folds, which keep `groups` together.
    n_jobs : int, default=None
        The number of joblib workers for the folds.

    Attributes
    ----------
    threshold_ : float
        The largest uncertainty that is answered.
    coverage_, risk_ : float
        The share of held-out rows that are answered, and their error rate.
    target_met_ : bool
        Whether the held-out rows met the target.
    estimator_ : classifier
        The fitted classifier.
    classes_ : ndarray of shape (n_classes,)
        Its labels.
    %(features)s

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
    ) -> None:
        self.estimator = estimator
        self.max_risk = max_risk
        self.coverage = coverage
        self.uncertainty = uncertainty
        self.measure = measure
        self.cv = cv
        self.n_jobs = n_jobs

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
            ``groups`` for the splitter, and arguments of the classifier's `fit`.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        if self.max_risk is not None and self.coverage is not None:
            raise ValueError(
                "Give max_risk or coverage, not both: each fixes the cut-off."
            )
        check_ranking(self.estimator, self.uncertainty, self.measure)
        labels, weight, _ = check_targets(X, y, sample_weight)
        fit_params, split_params = route_fit_params(
            self, self.estimator, weight, params
        )
        respond = partial(_respond, self.uncertainty, self.measure)
        counts = np.ones(len(labels)) if weight is None else weight
        if isinstance(self.estimator, FrozenEstimator):
            check_is_fitted(self.estimator)
            self.estimator_, rows = self.estimator, np.flatnonzero(counts)
            label_codes(labels[rows], np.asarray(self.estimator.classes_))
            score, predicted = (
                part[rows] for part in respond(self.estimator, to_numpy(X))
            )
        else:
            splits = resolve_splits(self.cv, X, labels, weight, split_params)
            self.estimator_, folds = cross_fit(
                self.estimator,
                X,
                labels,
                weight,
                splits,
                fit_params,
                respond,
                self.n_jobs,
                keep_unseen=True,
            )
            rows = np.concatenate([fold.rows for fold in folds])
            score, predicted = (
                np.concatenate([f.response[i] for f in folds]) for i in (0, 1)
            )
        self.classes_ = self.estimator_.classes_
        self._inherit_features(self.estimator_)
        self._fit_threshold(score, predicted != labels[rows], counts[rows])
        return self

    def _fit_threshold(
        self, score: NDArray, is_wrong: NDArray, weight: NDArray
    ) -> None:
        levels, index = np.unique(score, return_inverse=True)
        kept = np.cumsum(np.bincount(index, weight))
        wrong = np.cumsum(np.bincount(index, weight * is_wrong))
        if self.max_risk is None:
            target = 0.9 if self.coverage is None else self.coverage
            best = int(quantile_index(kept, np.array(target)))
            noise = 2 * np.sqrt(target * (1 - target) / kept[-1]) + 1 / kept[-1]
            self.target_met_ = bool(kept[best] / kept[-1] <= target + max(noise, 0.01))
            if not self.target_met_:
                warn(
                    f"coverage={target} cannot be met: so many rows have the same "
                    f"uncertainty that {kept[best] / kept[-1]:.1%} are answered. Use a "
                    "classifier with finer scores."
                )
        else:
            # One more mistake is assumed, or a short lucky run would set the cut-off.
            risk = (wrong + 1) / (kept + 1)
            feasible = np.flatnonzero(risk <= self.max_risk)
            self.target_met_ = bool(len(feasible))
            if not self.target_met_:
                warn(
                    f"max_risk={self.max_risk} cannot be met: the held-out rows "
                    f"support no error rate below {risk.min():.3g}, so every row is "
                    "abstained on. Raise max_risk, add rows or use a better classifier."
                )
                self.threshold_, self.coverage_, self.risk_ = -np.inf, 0.0, np.nan
                return
            best = feasible[-1]
        is_last = best == len(levels) - 1
        self.threshold_ = np.inf if is_last else float(levels[best : best + 2].mean())
        self.coverage_ = float(kept[best] / kept[-1])
        self.risk_ = float(wrong[best] / kept[best])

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
        score = uncertainty_of(self.uncertainty, self.measure, self.estimator_, X)
        return score > self.threshold_

    def predict(self, X: Any) -> NDArray:
        """Predict a class for every row, also for those to abstain on.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            The classifier's input.

        Returns
        -------
        ndarray of shape (n_samples,)
            The classifier's labels.
        """
        return self._forward(lambda model, rows: model.predict(rows), X)

    @available_if(_estimator_has("predict_proba"))
    def predict_proba(self, X: Any) -> NDArray:
        """Predict the classifier's probabilities.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            The classifier's input.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities.
        """
        return self._forward(classifier_proba, X)

    def _forward(self, respond: Callable[[Any, Any], NDArray], X: Any) -> NDArray:
        check_is_fitted(self)
        chunks = input_chunks(X, 32 * len(self.classes_))
        return stack_chunks(map(partial(respond, self.estimator_), chunks), num_rows(X))

    def _is_credal(self) -> bool:
        return has_method(
            getattr(self, "estimator_", self.estimator), "predict_credal_set"
        )

    def _credal_chunks(self, X: Any) -> Iterator[CredalSet]:
        for chunk in input_chunks(X, 32 * len(self.classes_)):
            yield predict_credal_set(self.estimator_, chunk)

    def _uncertainty(self, X: Any, measure: str | None) -> Uncertainty:
        check_is_fitted(self)
        return predict_uncertainty(self.estimator_, X, measure)
