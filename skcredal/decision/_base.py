"""What the wrappers that learn a cut-off on held-out rows share."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import indexable
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .._meta.fitting import Fold, cross_fit
from .._meta.folds import Split, check_groups, resolve_splits
from .._meta.responses import classifier_proba
from .._meta.routing import FitArguments, route_fit_params
from .._meta.wrapper import WrapperMixin, is_fixed
from .._utils.chunks import input_chunks, stack_chunks
from .._utils.sklearn_compat import safe_indexing
from .._utils.validation import label_codes, num_rows, to_numpy
from ..credal._mixin import CredalMixin
from ..credal._predict import predict_credal_set, predict_set, predict_uncertainty
from ..credal._set import CredalSet, Uncertainty
from ._predict import predict_abstain


class HeldOut(NamedTuple):
    """What models say about rows that they did not see, pooled over the folds."""

    folds: list[Fold]
    splits: list[Split]
    """The split of each fold. A classifier that is not fitted here has none."""
    rows: NDArray
    weight: NDArray
    """A row that is held out several times shares its weight among them."""
    group: NDArray | None
    """Groups, numbered from 0."""
    arguments: FitArguments


class BaseDecisionClassifier(CredalMixin, WrapperMixin, ClassifierMixin, BaseEstimator):
    """Predict as `estimator_` does, with each of its methods that exists."""

    estimator_: Any
    classes_: NDArray
    n_jobs: int | None

    def _hold_out(
        self,
        model: Any,
        X: Any,
        y: NDArray,
        weight: NDArray | None,
        params: dict[str, Any],
        respond: Callable[[Any, Any], Any],
    ) -> HeldOut:
        """Set `estimator_` from `model`, and call `respond` on held-out rows."""
        arguments, split_params = route_fit_params(self, self.estimator, weight, params)
        counts = np.ones(len(y)) if weight is None else weight
        splits = []
        if is_fixed(self.estimator):
            check_is_fitted(model)
            rows, classes = np.flatnonzero(counts), np.asarray(model.classes_)
            label_codes(y[rows], classes)
            X = to_numpy(X)
            if len(rows) < len(y):
                X = safe_indexing(indexable(X)[0], rows)
            folds = [Fold(rows, classes, respond(model, X), model)]
        else:
            splits = resolve_splits(self.cv, X, y, weight, split_params)
            model, folds = cross_fit(
                model,
                X,
                y,
                weight,
                splits,
                arguments,
                lambda fitted, held_out: (respond(fitted, held_out), fitted),
                self.n_jobs,
                keep_unseen=True,
            )
            folds = [Fold(f.rows, f.classes, *f.response) for f in folds]
        self.estimator_, self.classes_ = model, np.asarray(model.classes_)
        self._inherit_features(model)

        rows = np.concatenate([fold.rows for fold in folds])
        group = split_params.get("groups")
        if group is not None:
            group = np.unique(check_groups(group, len(y))[rows], return_inverse=True)[1]
        shares = counts[rows] / np.bincount(rows)[rows]
        return HeldOut(folds, splits, rows, shares, group, arguments)

    def predict(self, X: Any) -> NDArray:
        """Predict one class for every row, however uncertain.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Input as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            The classifier's labels.
        """
        return self._forward(lambda model, rows: model.predict(rows), X)

    @available_if(lambda self: self._has_proba())
    def predict_proba(self, X: Any) -> NDArray:
        """Predict the classifier's probabilities.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Input as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities.
        """
        return self._forward(classifier_proba, X)

    @available_if(lambda self: self._wraps_method("predict_set"))
    def predict_set(self, X: Any) -> NDArray:
        """Predict the sets of classes of a conformal or credal classifier.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Input as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            A boolean mask, with columns in the order of `classes_`.
        """
        return self._forward(predict_set, X)

    @available_if(lambda self: self._wraps_method("predict_abstain"))
    def predict_abstain(self, X: Any) -> NDArray:
        """Mark the rows that a wrapped abstaining classifier declines to answer.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Input as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            True where the prediction should be withheld.
        """
        return self._forward(predict_abstain, X)

    def _has_proba(self) -> bool:
        return hasattr(getattr(self, "estimator_", self.estimator), "predict_proba")

    def _chunks(self, X: Any) -> Iterator[Any]:
        return input_chunks(X, 32 * len(self.classes_))

    def _forward(self, respond: Callable[[Any, Any], NDArray], X: Any) -> NDArray:
        check_is_fitted(self)
        parts = map(partial(respond, self.estimator_), self._chunks(X))
        return stack_chunks(parts, num_rows(X))

    def _is_credal(self) -> bool:
        return self._wraps_method("predict_credal_set")

    def _credal_chunks(self, X: Any) -> Iterator[CredalSet]:
        for chunk in self._chunks(X):
            yield predict_credal_set(self.estimator_, chunk)

    def _uncertainty(self, X: Any, measure: str | None) -> Uncertainty:
        check_is_fitted(self)
        return predict_uncertainty(self.estimator_, X, measure)
