"""Fitting clones of a classifier on some of the rows, and out of fold."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags, indexable
from sklearn.utils.parallel import Parallel, delayed

from .._utils.sklearn_compat import check_method_params, safe_indexing
from .._utils.validation import num_rows, to_numpy
from .._utils.warnings import quiet
from .folds import Split
from .relabel import RelabelledClassifier
from .routing import FitArguments, request_everywhere
from .unwrap import clone_estimator


class Fold(NamedTuple):
    """What the model of one fold says about the rows that it did not see.

    Attributes
    ----------
    rows : the positions of those rows in `X`.
    classes : the labels that the model knows, in the order of its columns.
    response : what the caller's function returned for the model and those rows.
    model : the fitted classifier, if it is kept.
    train : the positions of its training rows; None if it was not fitted here.
    """

    rows: NDArray
    classes: NDArray
    response: Any
    model: Any = None
    train: NDArray | None = None


def is_pairwise(estimator: Any) -> bool:
    """Say whether the columns of X are rows too, as in a precomputed kernel."""
    return hasattr(estimator, "__sklearn_tags__") and (
        get_tags(estimator).input_tags.pairwise
    )


def rows_that_count(estimator: Any, weight: NDArray | None) -> NDArray | None:
    """Return the rows of positive weight for a final fit, or None for all rows."""
    # A kernel keeps its columns, or the final model would refuse new rows.
    if weight is None or weight.all() or is_pairwise(estimator):
        return None
    return np.flatnonzero(weight)


def take_rows(estimator: Any, X: Any, rows: NDArray, train: NDArray) -> Any:
    """Select rows of X for an estimator that is fitted on the rows `train`."""
    if is_pairwise(estimator):
        X = np.asarray(X) if isinstance(X, list) else X
        X = safe_indexing(X, train, axis=1)
    return safe_indexing(X, rows)


def fit_on_rows(
    estimator: Any, X: Any, y: NDArray, rows: NDArray | None, arguments: FitArguments
) -> Any:
    """Fit a clone of the estimator on some rows, or on all if `rows` is None."""
    params = arguments.values
    if rows is not None:
        if is_pairwise(estimator) and np.shape(X)[1] != num_rows(X):
            raise ValueError(
                f"A precomputed kernel or distance must be square, got {np.shape(X)}."
            )
        params = check_method_params(X, params, rows)
        X, y = take_rows(estimator, X, rows, rows), y[rows]
    model = clone_estimator(estimator)
    with config_context(enable_metadata_routing=arguments.needs_routing or None):
        if arguments.needs_routing:
            request_everywhere(model, list(params))
        model.fit(X, y, **params)
    return model


def _fit_fold(
    estimator: Any, X: Any, y: NDArray, train: NDArray, arguments: FitArguments
) -> Any:
    """Fit one fold's model, also if a missing class leaves a gap in its labels."""
    try:
        return fit_on_rows(estimator, X, y, train, arguments)
    except (ValueError, IndexError):
        # XGBoost refuses such a gap. The labels are kept wherever they are accepted,
        # since options such as class_weight name them.
        classes = np.unique(y[train])
        if y.dtype.kind not in "iuf" or len(classes) == len(np.unique(y)):
            raise
    model = fit_on_rows(estimator, X, np.searchsorted(classes, y), train, arguments)
    return RelabelledClassifier(model, classes)


def cross_fit(
    estimator: Any,
    X: Any,
    y: NDArray,
    weight: NDArray | None,
    splits: list[Split],
    arguments: FitArguments,
    respond: Callable[[Any, Any], Any],
    n_jobs: int | None,
    *,
    keep_unseen: bool = False,
    refit: bool = True,
    keep_folds: bool = False,
) -> tuple[Any, list[Fold]]:
    """Fit on all rows and on each split, and call `respond` on the held-out rows.

    Rows of a class that their fold's model never saw are dropped, as their scores say
    nothing of the final model, unless the cautious `keep_unseen` counts them. Without
    `refit`, there is no model of all rows, and each fold keeps its own, as it does
    with `keep_folds`.
    """
    (X,) = indexable(to_numpy(X))

    # X is an argument, so that joblib can share it between its workers.
    def run(X: Any, train: NDArray, test: NDArray, may_warn: bool) -> Fold:
        with nullcontext() if may_warn else quiet():
            model = _fit_fold(estimator, X, y, train, arguments)
        classes = np.asarray(model.classes_)
        if not keep_unseen:
            test = test[np.isin(y[test], classes)]
        if not len(test):
            return Fold(test, classes, None)
        with quiet():
            response = respond(model, take_rows(estimator, X, test, train))
        return Fold(
            test, classes, response, model if keep_folds or not refit else None, train
        )

    # One fit may warn about the data; the others would repeat it.
    tasks = [delayed(run)(X, *s, not refit and i == 0) for i, s in enumerate(splits)]
    if refit:
        kept = rows_that_count(estimator, weight)
        tasks.insert(0, delayed(fit_on_rows)(estimator, X, y, kept, arguments))
    results = Parallel(n_jobs=n_jobs)(tasks)
    model = results.pop(0) if refit else None
    folds = [fold for fold in results if len(fold.rows)]
    if splits and not folds:
        raise ValueError(
            "Every held-out row has a class that its training rows lack. Use a "
            "splitter that puts each class on both sides, such as StratifiedKFold."
        )
    return model, folds


def complete_fold_model(
    estimator: Any,
    fold: Fold,
    X: Any,
    y: NDArray,
    weight: NDArray | None,
    arguments: FitArguments,
) -> Any:
    """Return a fold's model so that it knows every class, and takes `X` as it is.

    A model that lacks a class would veto it in an ensemble, so it is fitted again with
    that class's rows. One of a precomputed kernel gets its own columns picked out.
    """
    model, train = fold.model, fold.train
    assert train is not None
    is_lacking = ~np.isin(y, y[train])
    if weight is not None:
        is_lacking &= weight > 0
    if is_lacking.any():
        train = np.union1d(train, np.flatnonzero(is_lacking))
        with quiet():
            model = fit_on_rows(
                estimator, indexable(to_numpy(X))[0], y, train, arguments
            )
    if not is_pairwise(estimator):
        return model
    columns = ColumnTransformer(
        [("training_rows", "passthrough", train)], sparse_threshold=1.0
    )
    return Pipeline([("columns", columns.fit(X)), ("classifier", model)])
