"""Dividing X into the score map's input and the correction's features."""

from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.preprocessing import TargetEncoder
from sklearn.utils import get_tags, indexable

from ..._meta.probing import probe_columns
from ..._meta.unwrap import nested_estimators
from ..._meta.wrapper import is_fixed
from ..._utils.columns import Columns, kinds_in, rising_columns
from ..._utils.features import (
    column_positions,
    fit_features,
    select_features,
    take_columns,
)
from ..._utils.sklearn_compat import safe_indexing
from ..._utils.table import Table, TableSchema, encode_table, fit_table
from ..._utils.validation import to_numpy
from ..._utils.warnings import warn

# Up to this many numeric columns get splines, and are read as dense if they are sparse.
NARROW = 128


class View(TypedDict):
    """How the features are taken from X."""

    #: A fitted transformer or a list of columns, applied before the schema; or None.
    features: Any
    schema: TableSchema
    is_sparse: bool


def score_positions(estimator: Any, score_columns: Any, X: Any) -> list[int] | None:
    """Find the score columns, or return None if a classifier makes the scores."""
    if isinstance(estimator, str) and score_columns is None:
        raise ValueError(
            f"With estimator={estimator!r}, X holds the scores beside the features. "
            "Pass score_columns to say which columns are the scores, or use "
            "CalibratorCV if there are no features."
        )
    if score_columns is None:
        return None
    if not isinstance(estimator, str):
        raise ValueError(
            "score_columns is for precomputed scores, but estimator is a classifier. "
            'Leave it out, or pass estimator="logits" or "probabilities".'
        )
    positions = column_positions(X, score_columns, "score_columns")
    columns = Columns(take_columns(X, positions))
    for j in np.flatnonzero(~columns.are_numbers()).tolist():
        if other := kinds_in(columns.values(j), "score_columns") - {"number"}:
            raise ValueError(
                f"score_columns must hold numbers, but column {positions[j]} of X "
                f"holds {min(other)} values. Pick the columns that hold the scores."
            )
    return positions


def score_input(X: Any, positions: list[int] | None) -> Any:
    """Return what the score map takes: X untouched, or its score columns."""
    if positions is None:
        return X
    scores = take_columns(X, positions)
    return scores.toarray() if sparse.issparse(scores) else scores


def check_features(features: Any, X: Any) -> None:
    """Refuse features that cannot be read, before any classifier is fitted."""
    if features is None:
        shape = X.shape if hasattr(X, "shape") else np.asarray(X, dtype=object).shape
        if len(shape) != 2:
            raise ValueError(
                f"The correction needs a 2D table of features, but X is {len(shape)}D. "
                "For texts or images, pass `features`: a transformer that makes such a "
                "table, like TfidfVectorizer(). Reshape your data to (-1, 1) if it is "
                "one column."
            )
    elif hasattr(features, "transform"):
        _warn_if_supervised(features)
    else:
        column_positions(X, features, "features")


def fit_view(
    features: Any,
    scores: list[int] | None,
    models: list[Any],
    X: Any,
    y: NDArray,
    weight: NDArray | None,
    units: NDArray | None,
) -> tuple[View | None, Table]:
    """Learn to read the features, unless there are none; return those of X too.

    `features` is the user's option, `scores` the positions of any score columns, and
    `models` the fitted classifiers. The weights must be positive. A level that only
    one of the `units` has is not stored.
    """
    transformer, ignore = None, None
    if hasattr(features, "transform"):
        transformer, X = fit_features(features, X, y)
    elif features is not None and not len(features):
        return None, read_view(None, X, len(y))
    else:
        ignore = np.ones(Columns(X).shape[1], dtype=bool)
        if features is None:
            ignore[_default_columns(scores, models, X)] = False
        else:
            ignore[column_positions(X, features, "features")] = False
        if ignore.all():
            return None, read_view(None, X, len(y))
    schema = fit_table(X, sample_weight=weight, ignore=ignore, units=units)
    is_sparse = sparse.issparse(X) and len(schema["numeric"]) > NARROW
    view = View(features=transformer, schema=schema, is_sparse=is_sparse)
    return view, _encode(view, X)


def _default_columns(scores: list[int] | None, models: list[Any], X: Any) -> NDArray:
    """Pick the columns that the classifier is free to use, and that do not rise."""
    if scores is None:
        is_read, is_constrained = probe_columns(models, X)
        columns = np.flatnonzero(is_read & ~is_constrained)
    else:
        columns = np.setdiff1d(np.arange(Columns(X).shape[1]), scores)
    if not len(columns):
        return columns
    return columns[~rising_columns(take_columns(X, columns.tolist()))]


def take_rows(X: Any, rows: NDArray) -> Any:
    """Return some rows of any input, in its own container."""
    return safe_indexing(indexable(to_numpy(X))[0], rows)


def read_view(view: View | None, X: Any, n_rows: int) -> Table:
    """Return the encoded features of new rows; without a view they have none."""
    if view is None:
        return Table(np.empty((n_rows, 0)), np.empty((n_rows, 0), dtype=np.intp))
    return _encode(view, select_features(X, view["features"]))


def _encode(view: View, selected: Any) -> Table:
    """Encode features as dense or sparse as in `fit`, whatever holds them now."""
    numeric, codes = encode_table(selected, view["schema"], allow_infinity=True)
    if view["is_sparse"]:
        return Table(sparse.csr_array(numeric), codes)
    return Table(numeric.toarray() if sparse.issparse(numeric) else numeric, codes)


def _warn_if_supervised(features: Any) -> None:
    for _, part in nested_estimators(features):
        # A target encoder keeps each row's own label out of its features.
        is_safe = is_fixed(part) or isinstance(part, TargetEncoder)
        if not is_safe and _learns_from_labels(part):
            warn(
                f"features holds a {type(part).__name__}, which learns from the labels "
                "of all rows, so the correction will look better on held-out rows than "
                "it is. Fit it on other rows and pass it in a FrozenEstimator."
            )
            return


def _learns_from_labels(part: Any) -> bool:
    # The tags of SelectKBest and its like allow for a score_func that needs no labels.
    if hasattr(part, "score_func"):
        return True
    return hasattr(part, "__sklearn_tags__") and get_tags(part).target_tags.required
