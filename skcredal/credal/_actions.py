"""The cheapest action under a classifier's probabilities, or over its credal sets."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_is_fitted

from .._meta.responses import classifier_proba
from .._meta.unwrap import final_estimator, has_method
from .._utils.chunks import input_chunks, stack_chunks
from .._utils.probabilities import normalize_rows
from .._utils.validation import describe_classes, num_rows
from ._arguments import check_costs
from ._decision import TIE
from ._predict import predict_credal_set

RULES = ("expected", "maximin", "maximax")


def cheapest_actions(model: Any, X: Any, costs: ArrayLike, rule: str) -> NDArray:
    """Return the index of the action that one of the `RULES` takes in each row."""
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
