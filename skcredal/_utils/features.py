"""The `features` parameter: which view of X an estimator reads for itself."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import clone

from .columns import as_matrix
from .sklearn_compat import HasMethods
from .validation import to_numpy

#: For an estimator's ``_parameter_constraints``.
FEATURES_CONSTRAINT = [None, "array-like", HasMethods(["fit", "transform"])]


def fit_features(features: Any, X: Any, y: Any = None) -> tuple[Any, Any]:
    """Return what `select_features` needs later, and the features of these rows.

    `features` is None (all of X), a list of columns or a transformer. A transformer
    is cloned and fitted, unless it is frozen. A list comes back as a plain list.
    """
    if hasattr(features, "transform") and hasattr(features, "fit"):
        transformer = clone(features)
        if hasattr(transformer, "fit_transform"):
            # A target encoder keeps each row's own label out only on this path.
            return transformer, transformer.fit_transform(to_numpy(X), y)
        transformer.fit(to_numpy(X), y)
        return transformer, transformer.transform(to_numpy(X))
    columns = None if features is None else np.asarray(features, dtype=object).tolist()
    if columns is not None:
        columns = [c.item() if isinstance(c, np.generic) else c for c in columns]
    return columns, select_features(X, columns)


def select_features(X: Any, fitted: Any) -> Any:
    """Return the features of X, given the first result of `fit_features`."""
    if fitted is None:
        return X
    if isinstance(fitted, list):
        return take_columns(X, column_positions(X, fitted, "features"))
    return fitted.transform(to_numpy(X))


def column_positions(X: Any, columns: Any, parameter: str) -> list[int]:
    """Find columns that are given as names, as indices or as a mask."""
    table = _as_table(X)
    n = table.shape[1]
    keys = np.atleast_1d(columns)
    if keys.ndim == 1 and len(keys):
        if keys.dtype == bool and len(keys) == n and keys.any():
            return np.flatnonzero(keys).tolist()
        if keys.dtype.kind in "iu" and ((keys >= -n) & (keys < n)).all():
            return (keys % n).tolist()
        if all(isinstance(key, str) for key in keys):
            header = table.columns if isinstance(table, nw.DataFrame) else []
            position = {name: j for j, name in enumerate(header)}
            if unknown := [str(key) for key in keys if key not in position]:
                raise ValueError(
                    f"{parameter} names {unknown[:5]}, but X has no such columns. "
                    "Check the names, or use indices if X is not a data frame."
                )
            return [position[key] for key in keys]
    raise ValueError(
        f"{parameter} must pick one or more of the {n} columns of X by name, by index "
        f"or with a mask, got {columns!r}."
    )


def take_columns(X: Any, positions: list[int]) -> Any:
    """Return some columns; a frame stays a frame of its library."""
    return nw.to_native(_as_table(X)[:, positions], pass_through=True)


def _as_table(X: Any) -> Any:
    X = to_numpy(X)
    if nw.dependencies.is_into_dataframe(X):
        return nw.from_native(X, eager_only=True)
    return as_matrix(X)
