"""Dicts of arrays and torch datasets, presented as rows that can be indexed."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array
from skorch.helper import SliceDict
from torch.utils.data import Dataset, IterableDataset

from .._utils.validation import check_finite_rows, to_numpy


class DatasetRows:
    """The inputs of a map-style dataset, which are loaded when they are indexed.

    An item is an array or a dict of arrays, alone or, as in skorch, with its label.
    """

    def __init__(self, dataset: Any) -> None:
        if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__len__"):
            raise TypeError(
                f"X is a {type(dataset).__name__} whose rows cannot be counted and "
                "indexed. Pass a map-style Dataset, with __len__ and __getitem__."
            )
        if not len(dataset):
            raise ValueError("X has 0 rows (0 samples), but at least 1 is required.")
        self.dataset = dataset
        self.shape: tuple[int, ...] = (len(dataset),)
        self.shape += self[:1].shape[1:]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, slice):
            rows = range(len(self))[rows]
        elif np.ndim(rows) == 0:
            return _split_item(self.dataset[int(rows)])[0]
        items = [self[row] for row in rows]
        if isinstance(items[0], Mapping):
            columns = {key: [item[key] for item in items] for key in items[0]}
            return SliceDict(**{k: _stack(v, rows) for k, v in columns.items()})
        return _stack(items, rows)

    def labels(self) -> np.ndarray:
        """Read the label of each item."""
        labels = [_split_item(self.dataset[row])[1] for row in range(len(self))]
        if labels[0] is None:
            raise ValueError(
                "y is None, and the items of the Dataset have no label. Pass y, or "
                "let the Dataset return pairs (input, label)."
            )
        return np.array([to_numpy(label) for label in labels])


def is_container(X: Any) -> bool:
    """Tell whether `X` is a dict of arrays or a dataset, rather than one array."""
    is_dict = isinstance(X, Mapping) and not sparse.issparse(X)
    return is_dict or isinstance(X, Dataset | DatasetRows)


def read_container(X: Any) -> SliceDict | DatasetRows:
    """Check a dict of arrays or a dataset, and give its rows."""
    if not isinstance(X, Mapping):
        return X if isinstance(X, DatasetRows) else DatasetRows(X)
    arrays = {key: read_array(X[key], f"X[{key!r}]") for key in X}
    lengths = {key: len(array) for key, array in arrays.items()}
    if len(set(lengths.values())) != 1:
        raise ValueError(
            "A dict X needs one or more arrays with one entry for each row, but their "
            f"lengths are {lengths}."
        )
    return SliceDict(**arrays)


def check_like_training(
    X: Any, shape: tuple[int, ...] | None, keys: tuple[str, ...]
) -> None:
    """Refuse rows that lack the `keys`, or else the `shape`, of the training rows."""
    first = X[:1]
    found = sorted(first) if isinstance(first, dict) else []
    if found != sorted(keys):
        given, fitted = (
            f"the keys {k}" if k else "one array" for k in (found, list(keys))
        )
        raise ValueError(f"X has {given}, but the model was fitted on {fitted}.")
    if shape is not None and X.shape[1:] != shape:
        raise ValueError(
            f"X has rows of shape {X.shape[1:]}, but the model was fitted on rows of "
            f"shape {shape}."
        )


def as_rows(X: Any) -> Any:
    """Make any input of a network indexable by rows."""
    if is_container(X):
        return read_container(X)
    return X.tocsr() if sparse.issparse(X) else np.asarray(to_numpy(X))


def read_labels(X: Any, y: Any) -> Any:
    """Take the labels from a dataset's items, unless `y` is given."""
    return X.labels() if y is None and isinstance(X, DatasetRows) else y


def _split_item(item: Any) -> tuple[Any, Any]:
    """Give an item's input, and its label or None."""
    parts = item if isinstance(item, tuple) else (item,)
    if len(parts) > 2:
        raise ValueError(
            f"The items of the Dataset have {len(parts)} parts. Return the input, or a "
            "pair (input, label); several inputs go in a dict."
        )
    return parts[0], parts[1] if len(parts) == 2 else None


def _stack(items: list[Any], rows: Any) -> np.ndarray:
    """Check and stack the `items` that a dataset has at the positions `rows`."""
    arrays = [np.asarray(to_numpy(item)) for item in items]
    for row, array in zip(rows, arrays, strict=True):
        if array.shape != arrays[0].shape:
            raise ValueError(
                f"Row {row} of the Dataset has the shape {array.shape}, and row "
                f"{rows[0]} has {arrays[0].shape}. Pad or crop them to one shape."
            )
    stacked = np.stack(arrays)
    if stacked.dtype.kind not in "biuf" or not np.isfinite(stacked).all():
        for row, array in zip(rows, arrays, strict=True):
            read_array(array[None], f"Item {row} of the Dataset")
    return stacked


def read_array(values: Any, name: str) -> np.ndarray:
    """Check a finite array of numbers with any number of dimensions."""
    if sparse.issparse(values):
        values = values.toarray()
    try:
        array: np.ndarray = check_array(
            to_numpy(values), ensure_2d=False, allow_nd=True, ensure_all_finite=False
        )
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must be an array of numbers, with rows of one shape: {error}"
        ) from error
    check_finite_rows(array, name)
    return array
