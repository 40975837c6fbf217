"""The reading of labels, predictions and weights that all metrics share."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._utils.probabilities import check_probabilities
from .._utils.validation import (
    check_class_names,
    check_labels,
    check_same_length,
    check_sample_weight,
    describe_classes,
    label_codes,
    warn_if_numerals,
)
from .._utils.warnings import warn
from ._weights import count_observations


class Predictions(NamedTuple):
    """Checked rows of positive weight."""

    y: NDArray
    """The column of each row's label."""
    proba: NDArray
    weight: NDArray
    n_observations: NDArray
    """How many independent observations each row stands for."""

    def take(self, rows: Any) -> "Predictions":
        """Return some rows."""
        return Predictions(*(array[rows] for array in self))


def named_models(y_proba: Any, name: str) -> Mapping[Any, Any]:
    """Return the predictions of several models by name; a lone one gets `name`."""
    models = y_proba if isinstance(y_proba, Mapping) else {name: y_proba}
    if not models:
        raise ValueError("y_proba is an empty dict. Pass at least one model.")
    return models


def read_truth(
    y_true: ArrayLike, n_rows: int, sample_weight: ArrayLike | None, name: str
) -> tuple[NDArray, NDArray]:
    """Return the labels and weights of the `n_rows` predictions called `name`."""
    y = check_labels(y_true, "y_true", warn_on_column=False)
    check_same_length(n_rows, y, "y_true", of=name)
    weight = check_sample_weight(sample_weight, n_rows, counts=False)
    return y, np.ones(n_rows) if weight is None else weight


def column_classes(y: NDArray, n_columns: int, labels: ArrayLike | None) -> NDArray:
    """Return the class of each column: `labels`, or else the sorted labels seen."""
    classes = np.unique(y) if labels is None else check_class_names(labels, "labels")
    if len(classes) != n_columns:
        source = "y_true holds" if labels is None else "labels names"
        count = "only one class" if len(classes) == 1 else f"{len(classes)} classes"
        raise ValueError(
            f"The predictions are for {n_columns} classes, but {source} {count}. Pass "
            "`labels` to name the class of each column, such as the model's classes_."
        )
    if labels is None:
        warn_if_numerals(classes, "labels")
    return classes


def warn_if_misordered(given: Any, classes: NDArray, name: str) -> None:
    """Warn if a frame's columns are named after the classes, but in another order."""
    header = list(map(str, getattr(given, "columns", ())))
    if not header or header == list(map(str, range(len(header)))):
        return
    names = list(map(str, classes))
    if header != names and sorted(header) == sorted(names):
        warn(
            f"The columns of {name} are named {describe_classes(header)}, but are read "
            f"by position as the classes {describe_classes(classes)}. Pass `labels` in "
            "the order of the columns."
        )


def read_columns(
    y_true: ArrayLike,
    table: NDArray,
    labels: ArrayLike | None,
    sample_weight: ArrayLike | None,
    name: str,
    given: Any = None,
) -> Predictions:
    """Match labels to the columns of a table, and drop the rows of weight zero.

    `given` is the container that the table came in, which may name its columns.
    """
    y, weight = read_truth(y_true, len(table), sample_weight, name)
    classes = column_classes(y, table.shape[1], labels)
    warn_if_misordered(given, classes, name)
    if not weight.all():
        y, table, weight = (array[weight > 0] for array in (y, table, weight))
    codes = label_codes(y, classes, "y_true")
    return Predictions(codes, table, weight, count_observations(codes, table, weight))


def counted_rows(sample_weight: ArrayLike | None, n_rows: int) -> NDArray:
    """Return the positions of the rows that `read_columns` keeps."""
    weight = check_sample_weight(sample_weight, n_rows, counts=False)
    return np.arange(n_rows) if weight is None else np.flatnonzero(weight)


def read_predictions(
    y_true: ArrayLike,
    y_proba: Any,
    labels: ArrayLike | None,
    sample_weight: ArrayLike | None,
    check_sum: bool = True,
) -> Predictions:
    """Check the arguments that the metrics of probabilities have in common."""
    proba = check_probabilities(y_proba, "y_proba", check_sum=check_sum)
    return read_columns(y_true, proba, labels, sample_weight, "y_proba", y_proba)
