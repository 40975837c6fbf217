"""The reading of labels, predictions, weights and groups that all metrics share."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._meta.hashing import hash_rows
from .._meta.units import find_units, number_in_order
from .._utils.columns import distinct_values, is_missing
from .._utils.probabilities import check_probabilities
from .._utils.validation import (
    check_class_names,
    check_labels,
    check_same_length,
    column_names,
    is_text,
    label_codes,
    relative_weights,
    to_numpy,
    warn_if_numerals,
)


class Predictions(NamedTuple):
    """The checked rows of positive weight, and the class of each column."""

    y: NDArray
    """The column of each row's label."""
    proba: NDArray
    weight: NDArray
    unit: NDArray
    """A number that related rows share. Different units are independent."""
    row: NDArray
    """The position of each row in the input."""
    classes: NDArray

    def take(self, rows: Any) -> "Predictions":
        """Return some rows."""
        return Predictions._make([*(array[rows] for array in self[:-1]), self.classes])

    def with_units(self, y_true: ArrayLike, groups: Any = None) -> "Predictions":
        """Find the units: `groups`, or else what the scores and the labels show."""
        if groups is None:
            # As two columns, p and 1 - p would tie together, as a customer's do.
            scores = hash_rows(self.proba)
            found = find_units(scores[:, None], self.y), exact_copies(scores, self.y)
            return self._replace(unit=min(found, key=np.max))
        unit = find_units(None, check_labels(y_true, warn_on_column=False), groups)
        return self._replace(unit=number_in_order(unit[self.row]))


def exact_copies(scores: NDArray, y: NDArray) -> NDArray:
    """Number the rows so that copies are alike, if equal `scores` never differ in `y`.

    With few rows or a rare class, labels cannot prove that ties are copies. But taking
    them for copies only costs a test a little power. A common value, such as a
    probability of 1, marks no copies.
    """
    sets, alone = number_in_order(scores), np.arange(len(y))
    _, first, sizes = np.unique(sets, return_index=True, return_counts=True)
    if not np.array_equal(y[first][sets], y):
        return alone
    is_common = sizes[sets] > max(5, len(y) / 50)
    return number_in_order(np.where(is_common, ~alone, sets))


def named_models(y_proba: Any, name: str) -> Mapping[Any, Any]:
    """Return the predictions of several models by name; a lone one gets `name`."""
    models = y_proba if isinstance(y_proba, Mapping) else {name: y_proba}
    if not models:
        raise ValueError("y_proba is an empty dict. Pass at least one model.")
    return models


def as_text(names: Any) -> list[str]:
    """Spell classes or column names alike, whether they are 1, 1.0 or "1"."""
    return [str(name).removesuffix(".0") for name in names]


def score_names(scores: Any) -> list[str]:
    """Return the names of a frame's columns, or that of a series.

    The numbers that pandas gives to unnamed columns are no names.
    """
    names = as_text(column_names(scores) or [getattr(scores, "name", 0)])
    is_lone_number = len(names) == 1 and names[0].isdigit()
    return [] if is_lone_number or names == as_text(range(len(names))) else names


def order_columns(table: NDArray, names: list[str], classes: Any) -> NDArray:
    """Put columns whose `names` are the `classes` in that order; leave any others.

    One name belongs to the second of two columns, as a lone column of scores does.
    """
    wanted = as_text(classes)
    if len(wanted) == 2 and names == wanted[:1]:
        return table[:, ::-1]
    if names == wanted or sorted(names) != sorted(wanted):
        return table
    position = {name: column for column, name in enumerate(names)}
    return table[:, [position[name] for name in wanted]]


def column_classes(
    y: NDArray, n_columns: int, labels: ArrayLike | None, names: list[str]
) -> NDArray:
    """Return `labels`, or else the sorted classes in `y` or the columns' `names`."""
    classes = np.unique(y) if labels is None else check_class_names(labels, "labels")
    are_named = set(as_text(classes)) <= set(names)
    if labels is None and are_named and len(classes) < n_columns:
        # The names supply the classes that y lacks.
        if is_text(y):
            classes = np.unique(names)
        elif all(name.removeprefix("-").isdecimal() for name in names):
            classes = np.unique(list(map(int, names)))
    if len(classes) != n_columns:
        source = "y_true holds" if labels is None else "labels names"
        count = "only one class" if len(classes) == 1 else f"{len(classes)} classes"
        raise ValueError(
            f"The predictions are for {n_columns} classes, but {source} {count}. Pass "
            "`labels` to name the class of each column, such as the model's classes_."
        )
    if labels is None and not are_named:
        warn_if_numerals(classes, "labels")
    return classes


def read_columns(
    y_true: ArrayLike,
    table: NDArray,
    labels: ArrayLike | None,
    sample_weight: ArrayLike | None,
    given: Any = None,
    name: str = "y_proba",
    y_name: str = "y_true",
) -> Predictions:
    """Match labels to the columns of a table, and drop the rows of weight zero.

    `given` is the container that the table came in, which may name its columns.
    `name` and `y_name` are what messages call the table and the labels.
    """
    y = check_labels(y_true, y_name, warn_on_column=False)
    check_same_length(len(table), y, y_name, of=name)
    weight, names = relative_weights(sample_weight, len(y)), score_names(given)
    classes = column_classes(y, table.shape[1], labels, names)
    table, row = order_columns(table, names, classes), np.flatnonzero(weight)
    if len(row) < len(y):
        y, table, weight = y[row], table[row], weight[row]
    codes = label_codes(y, classes, y_name)
    return Predictions(codes, table, weight, np.arange(len(y)), row, classes)


def read_predictions(
    y_true: ArrayLike,
    y_proba: Any,
    labels: ArrayLike | None,
    sample_weight: ArrayLike | None,
    check_sum: bool = True,
) -> Predictions:
    """Check the arguments that the metrics of probabilities have in common."""
    proba = check_probabilities(y_proba, "y_proba", check_sum=check_sum)
    return read_columns(y_true, proba, labels, sample_weight, y_proba)


def _factorize(column: Any, name: str) -> tuple[list, NDArray]:
    """Return a column's distinct values, and each row's index among them or -1."""
    if hasattr(column, "factorize"):
        # NumPy would make an object of each of pandas' periods and zoned times.
        code, distinct = column.factorize()
        return distinct.tolist(), code
    if hasattr(getattr(column, "type", None), "index_type"):
        # On its way to NumPy, Arrow's dictionary-encoded column loses its nulls.
        column = column.to_pylist()
    # NumPy would turn a list's NaN into text if it also holds strings.
    is_list = isinstance(column, list | tuple)
    values = np.asarray(to_numpy(column), object if is_list else None)
    if values.ndim == 0 or values.size != len(values):
        raise ValueError(
            f"{name} must hold one value for each row, got shape {values.shape}. Pass "
            'the column itself, as in frame["month"]; join several columns into one.'
        )
    distinct, code = distinct_values(values.ravel(), name)
    is_plain = values.dtype.kind in "biufU"
    return np.array(distinct).tolist() if is_plain else distinct, code


def read_levels(column: Any, name: str) -> tuple[list, NDArray]:
    """Return a column's distinct values in order, and each row's index among them.

    The order is that of a categorical type, or else sorted. Missing values get -1.
    """
    distinct, code = _factorize(column, name)
    declared: Any = getattr(getattr(column, "dtype", None), "categories", None)
    rank = {v: i for i, v in enumerate(getattr(declared, "to_list", list)())}
    order = sorted(
        (index for index, value in enumerate(distinct) if not is_missing(value)),
        key=lambda i: (rank.get(distinct[i], 0), type(distinct[i]) is str, distinct[i]),
    )
    position = np.full(len(distinct) + 1, -1)
    position[order] = np.arange(len(order))
    return [distinct[index] for index in order], position[code]
