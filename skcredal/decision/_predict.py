"""Decisions through pipelines, searches and frozen estimators."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_is_fitted

from .._meta.responses import classifier_proba
from .._meta.unwrap import call_inner, final_estimator, has_method
from .._utils.chunks import input_chunks, stack_chunks
from .._utils.probabilities import normalize_rows
from .._utils.sklearn_compat import StrOptions, validate_params
from .._utils.validation import describe_classes, num_rows
from ..credal._arguments import check_costs
from ..credal._decision import TIE
from ..credal._predict import predict_credal_set


def predict_abstain(model: Any, X: Any) -> NDArray:
    """Predict abstention through pipelines, searches and frozen estimators.

    Parameters
    ----------
    model : estimator
        A fitted :class:`AbstainingClassifier`, inside any nesting of those wrappers.
    X : array-like of shape (n_samples, ...)
        Input for `model`.

    Returns
    -------
    ndarray of shape (n_samples,)
        True where the classifier declines to answer.
    """
    remedy = "Wrap it in AbstainingClassifier."
    return call_inner(model, "predict_abstain", X, remedy=remedy)


@validate_params(
    {"rule": [StrOptions({"expected", "maximin", "maximax"})]},
    prefer_skip_nested_validation=True,
)
def predict_action(
    model: Any, X: Any, costs: ArrayLike, *, rule: str = "expected"
) -> NDArray:
    """Choose the cheapest action for each row.

    Parameters
    ----------
    model : classifier
        A fitted classifier with probabilities, inside any pipelines, searches and
        frozen estimators. The choice is as good as their calibration.
    X : array-like of shape (n_samples, ...)
        Input for `model`.
    costs : array-like of shape (n_actions, n_classes)
        ``costs[a, k]`` is the cost of action ``a`` when the class is
        ``model.classes_[k]``; a gain is negative. There may be more actions than
        classes, such as asking a person.
    rule : {"expected", "maximin", "maximax"}, default="expected"
        ``"expected"`` takes the smallest expected cost, which is the cheapest rule
        on rows like the training rows. For a credal classifier, ``"maximin"`` takes
        the smallest worst case over the credal set, which pays where unfamiliar rows
        turn up and one action is safe, and ``"maximax"`` the smallest best case.

    Returns
    -------
    ndarray of shape (n_samples,)
        The index of the action; of equally cheap ones, the first.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skcredal import predict_action
    >>> model = LogisticRegression().fit([[0.0], [10.0]], ["ham", "spam"])
    >>> deliver, delete, ask = [0, 2], [20, 0], [0.5, 0.5]
    >>> predict_action(model, [[0.0], [6.0], [12.0]], [deliver, delete, ask])
    array([0, 2, 1])
    """
    name = type(final_estimator(model)).__name__
    if rule != "expected" and not has_method(model, "predict_credal_set"):
        raise TypeError(
            f"rule={rule!r} needs a credal classifier, but {name} gives no sets. Use "
            'rule="expected", or wrap it in DistanceAwareClassifier.'
        )
    if rule == "expected" and not hasattr(model, "predict_proba"):
        raise TypeError(
            f"{name} has no predict_proba to weigh the costs by. Wrap it in a "
            "calibrator, such as CalibratorCV."
        )
    check_is_fitted(model)
    table = check_costs(costs, len(model.classes_))
    _check_column_names(costs, model.classes_)

    def choose(rows: Any) -> NDArray:
        if rule != "expected":
            return getattr(predict_credal_set(model, rows), rule)(table)
        expected = normalize_rows(classifier_proba(model, rows)) @ table.T
        # Rounding must not settle a tie, or a row's action would depend on its batch.
        margin = TIE * np.abs(table).max()
        return (expected <= expected.min(axis=1, keepdims=True) + margin).argmax(axis=1)

    chunks = input_chunks(X, 32 * sum(table.shape))
    return stack_chunks(map(choose, chunks), num_rows(X))


def _check_column_names(costs: Any, classes: NDArray) -> None:
    """Refuse a frame of costs whose columns name the classes in another order."""
    header, names = (
        list(map(str, getattr(costs, "columns", ()))),
        list(map(str, classes)),
    )
    if header != names and sorted(header) == sorted(names):
        raise ValueError(
            f"The columns of costs are in the order {describe_classes(header)}, but "
            f"the model's classes_ are {describe_classes(names)}. Reorder the columns."
        )
