"""Where a calibrator's scores come from: an array, or a classifier."""

from typing import Any

from numpy.typing import NDArray
from sklearn.ensemble import StackingClassifier
from sklearn.linear_model import LogisticRegression

from ..._meta.responses import check_margins_are_per_class
from ..._meta.unwrap import final_estimator
from ..._utils.probabilities import as_score_matrix
from ..._utils.validation import (
    check_class_names,
    describe_classes,
    sorted_classes,
    warn_if_numerals,
)
from .reader import Response, check_width, respond
from .scores import warn_if_probabilities

PRECOMPUTED = ("logits", "probabilities")


def resolve_response_method(estimator: Any, response_method: str) -> str:
    """Return the name of the method that gives the classifier's scores."""
    inner = final_estimator(estimator)
    if isinstance(inner, StackingClassifier) and inner.final_estimator is None:
        # It shows the methods of its default last step only once it is fitted.
        estimator = LogisticRegression()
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


def respond_in_fit(method: str, model: Any, X: Any) -> NDArray:
    """Return a classifier's scores, after checking that they are of single classes."""
    if method == "decision_function":
        check_margins_are_per_class(model)
    return respond(method, model, X)


def precomputed_response(X: Any, y: NDArray, classes: Any, is_logits: bool) -> Response:
    """Read scores that were computed elsewhere, and name their columns."""
    values = as_score_matrix(X, "X")
    if is_logits:
        warn_if_probabilities(values)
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
    check_column_order(X, columns)
    return Response(values, columns)


def check_column_order(X: Any, columns: NDArray) -> None:
    """Look for signs that unnamed score columns are not in the classes' order."""
    header, names = list(map(str, getattr(X, "columns", ()))), list(map(str, columns))
    if header != names and sorted(header) == sorted(names):
        raise ValueError(
            "The columns of X are named after the classes, but in the order "
            f"{describe_classes(header)}, not sorted. Pass `classes` to name the class "
            "of each column."
        )
    if header != names:
        warn_if_numerals(columns, "classes")


def check_named_classes(named: Any, columns: NDArray) -> None:
    """Refuse a `classes` option that contradicts the wrapped classifier."""
    if named is not None and set(check_class_names(named, "classes")) != set(columns):
        raise ValueError(
            f"classes={describe_classes(named)} differs from the classifier's "
            f"{describe_classes(columns)}. Leave it out: it only names the columns of "
            "precomputed scores."
        )
