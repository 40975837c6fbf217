"""Novelty and credal sets around any classifier."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.frozen import FrozenEstimator
from sklearn.utils import check_random_state, indexable
from sklearn.utils.metaestimators import available_if
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from .._meta.fitting import fit_on_rows, rows_that_count
from .._meta.folds import Split, is_default, resolve_splits
from .._meta.probing import probe_columns
from .._meta.routing import route_fit_params
from .._meta.units import find_units
from .._meta.unwrap import has_method
from .._meta.wrapper import WrapperMixin
from .._utils.chunks import input_chunks
from .._utils.docs import fill_docstring
from .._utils.features import (
    FEATURES_CONSTRAINT,
    column_positions,
    fit_features,
    select_features,
)
from .._utils.probabilities import normalize_rows
from .._utils.sklearn_compat import HasMethods, safe_indexing
from .._utils.table import UNSEEN, Table, encode_table
from .._utils.validation import (
    atomic_fit,
    check_targets,
    label_codes,
    to_numpy,
)
from ..credal._bounds import mix_with_vacuous
from ..credal._mixin import CredalMixin
from ..credal._predict import predict_credal_set
from ..credal._set import CredalSet
from ._fitting import TrainingTable, default_splits, fit_novelty
from ._model import (
    NoveltyMixin,
    Views,
    explain,
    score_in_chunks,
    vacuous_share,
)
from ._transformers import (
    Rows,
    apply_steps,
    as_table,
    is_table,
    learns,
    only_recodes,
    preprocessing,
    read_refitted,
    read_table,
)

# About this many training rows are scored, and this many of each level.
_SCORED_ROWS, _LEVEL_ROWS = 20_000, 200


def _thin(
    training: TrainingTable, weight: NDArray | None, rng: np.random.RandomState
) -> tuple[NDArray, NDArray]:
    """Draw rows, those of small levels more often, and weigh them to stand for all."""
    codes = training.table.codes
    weight = np.ones(len(codes)) if weight is None else weight
    chance = np.full(len(codes), _SCORED_ROWS / np.count_nonzero(weight))
    for column in codes.T:
        wanted = min(_LEVEL_ROWS, 2 * _SCORED_ROWS / (column.max() + 1))
        chance = np.maximum(
            chance, wanted / np.bincount(column)[column] * (column != UNSEEN)
        )
    kept = np.flatnonzero((rng.random(len(codes)) < chance) & (weight > 0))
    return kept, weight[kept] / chance[kept].clip(max=1)


@fill_docstring
class DistanceAwareClassifier(
    NoveltyMixin, CredalMixin, WrapperMixin, ClassifierMixin, BaseEstimator
):
    """Tell how unfamiliar a row is, and widen a classifier's prediction with that.

    A row is novel if it is far from the training data, or about as far from two of
    their classes. :meth:`predict_novelty` gives that as a percentile, so a cut at 0.95
    flags 5% of new familiar rows. The credal set is the classifier's own, or its point
    prediction, and grows with novelty until it holds every distribution. `predict`
    and `predict_proba` are the classifier's. :meth:`explain_novelty` names the columns
    that make a row novel.

    The fitted model holds no training row, only the means of five or more.

    Parameters
    ----------
    estimator : classifier
        It is fitted once, unless it is a :class:`~sklearn.frozen.FrozenEstimator`.
        Novelty does not use its predictions, so a frozen model may have been trained
        on the rows that are passed to `fit`.
    features : list of columns, or transformer, default=None
        What distances are taken on. By default it is the columns of `X` that the
        classifier reads, but for dates and IDs, and also what a pipeline makes of them
        if it does more than scale and encode. Numbers are scaled, and categories, NaN
        and sparse rows are accepted. A transformer is cloned and fitted unless it is
        frozen.
    cv : int, splitter or iterable of splits, default=5
        How training rows are made to stand for new ones: the test rows of each split
        are compared with its training rows. Transformers that are not frozen are
        refitted for that, but the classifier is not.
    n_jobs : int, default=None
        The number of joblib workers for the folds.
    random_state : int, RandomState instance or None, default=None
        The seed of the sample, if there are more than 10,000 rows.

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
        given, (X,) = X, indexable(to_numpy(X))
        if isinstance(self.estimator, FrozenEstimator):
            check_is_fitted(self.estimator)
            self.estimator_ = self.estimator
        else:
            kept = rows_that_count(self.estimator, weight)
            self.estimator_ = fit_on_rows(self.estimator, X, labels, kept, arguments)
        self.classes_ = np.asarray(self.estimator_.classes_)
        label_codes(seen, self.classes_)
        self._record_columns(given, self.estimator_)

        groups = split_params.get("groups")
        rows = Rows(X, labels, weight, groups, find_units(X, labels, groups))
        if is_default(self.cv):
            splits = default_splits(int(self.cv or 5), labels, weight, rows.units)
        else:
            splits = resolve_splits(self.cv, X, labels, weight, split_params)
        tables = self._fit_tables(rows, splits)
        self._schemas_ = [table.schema for table in tables]
        rng = check_random_state(self.random_state)
        kept, weight = _thin(tables[0], weight, rng)
        self._novelty, _ = fit_novelty(
            [table.take(kept) for table in tables],
            None,
            np.unique(labels[kept], return_inverse=True)[1],
            weight,
            rows.units[kept],
            [
                (np.isin(kept, a).nonzero()[0], np.isin(kept, b).nonzero()[0])
                for a, b in splits
            ],
            rng,
        )
        return self

    def _fit_tables(self, rows: Rows, splits: list[Split]) -> list[TrainingTable]:
        """Choose what is measured: the columns of X, what is made of them, or both."""
        X, steps = rows.X, preprocessing(self.estimator_)
        self._features_, self._reads_X_ = None, True
        tables = []
        if hasattr(self.features, "transform"):
            kept = np.flatnonzero(
                np.ones(len(rows.y)) if rows.weight is None else rows.weight
            )
            self._features_, _ = fit_features(
                self.features, safe_indexing(X, kept), rows.y[kept]
            )
            steps = [self._features_]
        elif self.features is not None:
            named = column_positions(X, self.features, "features")
            is_named = np.isin(range(np.shape(X)[1]), named)
            return [read_table(X, rows, is_named, keeps_rising=True)]
        elif not steps:
            return [read_table(as_table(X), rows)]
        elif is_table(X):
            is_read = probe_columns([self.estimator_], X)[0]
            tables = [read_table(X, rows, is_read)]
            if all(map(only_recodes, steps)):
                return tables

        output = as_table(apply_steps(steps, X))
        if tables:
            # A date that went into the output cannot be taken out of it again, so the
            # output is then measured only for the sake of free text.
            schema = tables[0].schema
            has_dates = (is_read & (np.array(schema["kinds"]) == "unused")).any()
            has_text = any(2 * n[UNSEEN] > n.sum() for n in schema["counts"])
            if has_dates and not has_text:
                return tables
        self._reads_X_, refitted = bool(tables), None
        if any(map(learns, steps)):
            tasks = (delayed(read_refitted)(steps, rows, train) for train, _ in splits)
            refitted = Parallel(self.n_jobs, return_as="generator")(tasks)
        return [*tables, read_table(output, rows)._replace(refitted=refitted)]

    def _tables(self, X: Any) -> Iterator[Table]:
        """Yield the encoded tables that `_fit_tables` chose."""
        for number, schema in enumerate(self._schemas_):
            if number == 0 and self._reads_X_:
                view = X
            elif self._features_ is None:
                view = apply_steps(preprocessing(self.estimator_), X)
            else:
                view = select_features(X, self._features_)
            yield encode_table(as_table(view), schema, allow_infinity=True)

    def _scores(self, X: Any) -> NDArray:
        return score_in_chunks(self._novelty, Views(list(self._tables(X))))

    def _chunks(self, X: Any) -> Iterator[Any]:
        self._check_columns(X)
        return input_chunks(X, 32 * len(self.classes_))

    def _score_chunks(self, X: Any) -> Iterator[NDArray]:
        return map(self._scores, self._chunks(X))

    def _explain(self, X: Any) -> NDArray:
        self._check_columns(X)
        table = next(self._tables(to_numpy(X)))
        return explain(self._novelty, table, len(self._schemas_[0]["names"]))

    @available_if(
        lambda self: hasattr(
            getattr(self, "estimator_", self.estimator), "decision_function"
        )
    )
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
        self._check_columns(X)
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
            share = vacuous_share(self._novelty["scale"], self._scores(chunk), upper)
            yield CredalSet._from_valid(*mix_with_vacuous(lower, upper, share))
