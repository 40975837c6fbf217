"""Where a calibrator's scores come from: an array, or a classifier."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from .._cross_fit import Fold, Split, cross_fit
from .._probabilities import as_score_matrix, sum_tolerance
from .._unwrap import final_estimator
from .._validation import check_class_names, label_codes, sorted_classes, to_numpy
from .._warnings import warn
from ._scores import Scores, look_like_probabilities, read_scores

PRECOMPUTED = ("logits", "probabilities")


class Response(NamedTuple):
    """Unchecked scores of some rows, and the class of each column."""

    values: NDArray
    columns: NDArray
    rows: NDArray | None = None


def resolve_response_method(estimator: Any, response_method: str) -> str:
    """Return the name of the method that gives the classifier's scores."""
    names = [response_method]
    if response_method == "auto":
        names = ["decision_function", "predict_proba"]
    for name in names:
        if hasattr(estimator, name):
            return name
    raise TypeError(
        f"{type(estimator).__name__} has no {' or '.join(names)} to calibrate. Use a "
        "classifier that gives scores, or another response_method."
    )


def score_name(method: str | None) -> str:
    """Name the scores in error messages."""
    return "X" if method is None else f"the classifier's {method}"


def respond(method: str, model: Any, X: Any) -> NDArray:
    """Return a fitted classifier's scores as a matrix."""
    n_classes = len(model.classes_)
    shape = getattr(final_estimator(model), "decision_function_shape", None)
    if method == "decision_function" and shape == "ovo" and n_classes > 2:
        raise ValueError(
            "The classifier scores pairs of classes, not classes. Set "
            "decision_function_shape='ovr'."
        )
    values = as_score_matrix(getattr(model, method)(X), score_name(method))
    check_width(values, n_classes, score_name(method))
    return values


def check_width(values: NDArray, n_classes: int, name: str) -> None:
    """Refuse scores that do not have a column for each class."""
    if max(values.shape[1], 2) != n_classes:
        raise ValueError(
            f"{name} has {values.shape[1]} score columns, but there are {n_classes} "
            "classes. Pass one column for each class, and one row as shape "
            f"(1, {n_classes})."
        )


def precomputed_response(X: Any, y: NDArray, classes: Any, is_logits: bool) -> Response:
    """Read scores that were computed elsewhere, and name their columns."""
    values = as_score_matrix(X, "X")
    if is_logits and look_like_probabilities(values):
        warn(
            'Every row of these "logits" is non-negative and sums to 1, so they look '
            'like probabilities. If they are, use estimator="probabilities".'
        )
    if classes is not None:
        columns = check_class_names(classes, "classes")
        check_width(values, len(columns), "X")
        return Response(values, columns)
    columns = sorted_classes(y)
    if values.shape[1] > len(columns):
        raise ValueError(
            f"X has {values.shape[1]} score columns, but y holds only {len(columns)} "
            "classes. Pass `classes` to name the class of each column."
        )
    check_width(values, len(columns), "X")
    header, names = list(map(str, getattr(X, "columns", ()))), list(map(str, columns))
    if header != names and sorted(header) == sorted(names):
        raise ValueError(
            f"The columns of X are named after the classes, but in the order {header}, "
            "not sorted. Pass `classes` to name the class of each column."
        )
    return Response(values, columns)


def reads_scores(estimator: Any) -> bool:
    """Say whether an estimator is a chain of calibrators on precomputed scores."""
    while hasattr(estimator, "_fit_map"):
        estimator = estimator.estimator
    return isinstance(estimator, str)


def name_inner_columns(estimator: Any, classes: Any) -> Any:
    """Tell an inner calibrator of scores the classes, since a fold may lack one."""
    inner = root = clone(estimator)
    while hasattr(inner := final_estimator(inner), "_fit_map"):
        if hasattr(inner, "classes_"):
            break
        if isinstance(inner.estimator, str) and inner.classes is None:
            inner.set_params(classes=classes)
        inner = inner.estimator
    return root


def classifier_responses(
    calibrator: Any,
    X: Any,
    y: NDArray,
    weight: NDArray | None,
    splits: list[Split],
    params: dict[str, Any],
    method: str,
) -> tuple[Any, list[Response]]:
    """Return the final classifier, and its scores: held out if there are splits."""
    model, named = calibrator.estimator, calibrator.classes
    folds: list[Fold] = []
    if isinstance(model, FrozenEstimator):
        check_is_fitted(model)
    else:
        model = name_inner_columns(model, np.unique(y) if named is None else named)
        score, n_jobs = partial(respond, method), calibrator.n_jobs
        model, folds = cross_fit(model, X, y, weight, splits, params, score, n_jobs)
    columns = np.asarray(model.classes_)
    if named is not None and set(check_class_names(named, "classes")) != set(columns):
        raise ValueError(
            f"classes={list(named)} differs from the classifier's {columns.tolist()}. "
            "Leave it out: it only names the columns of precomputed scores."
        )
    if not folds:
        return model, [Response(respond(method, model, to_numpy(X)), columns)]
    return model, [Response(fold.response, fold.classes, fold.rows) for fold in folds]


def align(scores: Scores, columns: NDArray, classes: NDArray) -> Scores:
    """Put the columns in the order of `classes`; one that is missing is all zeros."""
    if np.array_equal(columns, classes):
        return scores
    fill = -np.inf if scores.is_logits else 0
    values = np.full((len(scores), len(classes)), fill, dtype=scores.values.dtype)
    values[:, label_codes(columns, classes)] = scores.values
    return Scores(
        values, scores.is_logits, scores.has_zeros or len(columns) < len(classes)
    )


def pool(
    responses: list[Response], classes: NDArray, is_logits: bool, name: str
) -> tuple[Scores, float]:
    """Check and join responses. Also returns the tolerance on their row sums."""
    tolerance = 0.0 if is_logits else max(sum_tolerance(r.values) for r in responses)
    parts = [
        align(read_scores(r.values, is_logits, tolerance, name), r.columns, classes)
        for r in responses
    ]
    if len(parts) == 1:
        return parts[0], tolerance
    values = np.concatenate([part.values for part in parts])
    return Scores(values, is_logits, any(part.has_zeros for part in parts)), tolerance
