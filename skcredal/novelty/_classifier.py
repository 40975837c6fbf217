"""Novelty and credal sets around any classifier."""

from collections.abc import Callable, Iterator
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.frozen import FrozenEstimator
from sklearn.utils import check_random_state, indexable
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .._meta.fitting import fit_on_rows, rows_that_count
from .._meta.responses import classifier_proba
from .._meta.routing import route_fit_params
from .._meta.unwrap import has_method
from .._meta.wrapper import WrapperMixin
from .._utils.chunks import input_chunks, stack_chunks
from .._utils.docs import fill_docstring
from .._utils.features import FEATURES_CONSTRAINT, fit_features, select_features
from .._utils.probabilities import normalize_rows
from .._utils.sklearn_compat import HasMethods, safe_indexing
from .._utils.validation import (
    atomic_fit,
    check_targets,
    label_codes,
    num_rows,
    to_numpy,
)
from ..credal._bounds import mix_with_vacuous
from ..credal._mixin import CredalMixin
from ..credal._predict import predict_credal_set
from ..credal._set import CredalSet
from ._held_out import Rows, fit_novelty
from ._percentiles import combine, percentile, vacuous_share
from ._table import measure_table
from ._view import apply_steps, as_table, preprocessing


def _estimator_has(method: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(getattr(self, "estimator_", self.estimator), method)


@fill_docstring
class DistanceAwareClassifier(
    CredalMixin, WrapperMixin, ClassifierMixin, BaseEstimator
):
    """Tell how unfamiliar a row is, and widen a classifier's prediction with that.

    A row is novel if it is far from the training rows, or about as far from two of
    their classes. :meth:`predict_novelty` gives that as a percentile, so a cut at 0.95
    flags 5% of new familiar rows. The credal set is the classifier's own, or its point
    prediction, and grows with novelty until it holds every distribution. `predict`
    and `predict_proba` are the classifier's.

    The fitted model holds up to 10,000 training rows, rescaled. Treat a saved model
    as you would treat the data.

    Parameters
    ----------
    estimator : classifier
        It is fitted once, unless it is a :class:`~sklearn.frozen.FrozenEstimator`.
        Novelty does not use its predictions, so a frozen model may have been trained
        on the rows that are passed to `fit`.
    features : list of columns, or transformer, default=None
        What distances are taken on. By default it is what the last step of a pipeline
        sees, and else all of `X`. Numbers are scaled, and categories, NaN and sparse
        rows are accepted. A transformer is cloned and fitted unless it is frozen.
    cv : int, splitter or iterable of splits, default=5
        How training rows are made to stand for new ones. With an integer, each is
        compared with all rows outside its own group, and transformers that are not
        frozen are refitted in that many folds to see how they treat unseen rows. A
        splitter that does not use groups, such as ``TimeSeriesSplit``, also limits
        each test row to the training rows of its split.
    n_jobs : int, default=None
        The number of joblib workers for the folds.
    random_state : int, RandomState instance or None, default=None
        The seed of the sample, if there are more than 10,000 distinct rows.

    Attributes
    ----------
    estimator_ : classifier
        The fitted classifier.
    classes_ : ndarray of shape (n_classes,)
        Its labels.
    %(features)s

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skcredal import DistanceAwareClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = DistanceAwareClassifier(GaussianNB()).fit(X, y)
    >>> rows = [[5.0, 3.3, 1.4, 0.3], [5.0, 9.0, 1.4, 0.3]]
    >>> model.predict_novelty(rows) > 0.95
    array([False,  True])
    >>> model.predict_set(rows)
    array([[ True, False, False],
           [ True,  True,  True]])
    """

    _parameter_constraints: ClassVar[dict[str, list]] = {
        "estimator": [HasMethods(["fit", "predict"])],
        "features": FEATURES_CONSTRAINT,
        "cv": ["cv_object"],
        "n_jobs": [Integral, None],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        estimator: Any,
        *,
        features: Any = None,
        cv: Any = 5,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.features = features
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state

    @atomic_fit
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Fit the classifier unless it is frozen, and learn what familiar rows are.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            The classifier's input.
        y : array-like of shape (n_samples,)
            The labels.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.
        **params : dict
            ``groups``, if new rows will come from new groups, and arguments of the
            classifier's `fit`.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        labels, weight, seen = check_targets(X, y, sample_weight)
        arguments, split_params = route_fit_params(self, self.estimator, weight, params)
        (X,) = indexable(to_numpy(X))
        if isinstance(self.estimator, FrozenEstimator):
            check_is_fitted(self.estimator)
            self.estimator_ = self.estimator
        else:
            kept = rows_that_count(self.estimator, weight)
            self.estimator_ = fit_on_rows(self.estimator, X, labels, kept, arguments)
        self.classes_ = np.asarray(self.estimator_.classes_)
        label_codes(seen, self.classes_)
        self._inherit_features(self.estimator_)

        rows = Rows(X, labels, weight, split_params)
        self._features_ = None
        steps = preprocessing(self.estimator_)
        if self.features is not None:
            kept = np.arange(len(labels)) if weight is None else np.flatnonzero(weight)
            self._features_, _ = fit_features(
                self.features, safe_indexing(X, kept), labels[kept]
            )
            steps = [] if isinstance(self._features_, list) else [self._features_]
        self._reference_, self._scale_ = fit_novelty(
            self._view(X),
            rows,
            steps,
            self.cv,
            self.n_jobs,
            check_random_state(self.random_state),
        )
        return self

    def _view(self, X: Any) -> Any:
        """Return the table that distances are taken on."""
        if self._features_ is None:
            return as_table(apply_steps(preprocessing(self.estimator_), X))
        return as_table(select_features(X, self._features_))

    def _scores(self, X: Any) -> NDArray:
        return combine(self._scale_, *measure_table(self._reference_, self._view(X)))

    def _chunks(self, X: Any) -> Iterator[Any]:
        check_is_fitted(self)
        return input_chunks(X, 32 * len(self.classes_))

    def predict_novelty(self, X: Any) -> NDArray:
        """Predict how unfamiliar each row is.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            The classifier's input.

        Returns
        -------
        ndarray of shape (n_samples,)
            The share of familiar rows that are less novel. It is uniform on new
            familiar rows, and keeps rising towards 1 beyond the last of them.
        """
        scores = stack_chunks(map(self._scores, self._chunks(X)), num_rows(X))
        return percentile(self._scale_, scores)

    def predict(self, X: Any) -> NDArray:
        """Predict the classifier's class for each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            The classifier's input.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from `classes_`.
        """
        check_is_fitted(self)
        return self.estimator_.predict(to_numpy(X))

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
        check_is_fitted(self)
        return classifier_proba(self.estimator_, to_numpy(X))

    @available_if(_estimator_has("decision_function"))
    def decision_function(self, X: Any) -> NDArray:
        """Predict the classifier's margins.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            The classifier's input.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            The margins.
        """
        check_is_fitted(self)
        return self.estimator_.decision_function(to_numpy(X))

    def _own_bounds(self, X: Any) -> tuple[NDArray, NDArray]:
        """Return the classifier's set, which may be a point or just one class."""
        if has_method(self.estimator_, "predict_credal_set"):
            sets = predict_credal_set(self.estimator_, X)
            return sets.lower, sets.upper
        if hasattr(self.estimator_, "predict_proba"):
            point = normalize_rows(self.predict_proba(X))
        else:
            point = 1.0 * (np.reshape(self.predict(X), (-1, 1)) == self.classes_)
        return point, point

    def _credal_chunks(self, X: Any) -> Iterator[CredalSet]:
        for chunk in self._chunks(X):
            lower, upper = self._own_bounds(chunk)
            share = vacuous_share(self._scale_, self._scores(chunk), upper)
            yield CredalSet._from_valid(*mix_with_vacuous(lower, upper, share))
