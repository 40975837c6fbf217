"""Dividing X into the score map's input and the correction's features."""

from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.preprocessing import TargetEncoder
from sklearn.utils import get_tags, indexable

from ..._meta.unwrap import nested_estimators
from ..._meta.wrapper import is_fixed
from ..._utils.columns import Columns, kinds_in
from ..._utils.features import (
    column_positions,
    fit_features,
    select_features,
    take_columns,
)
from ..._utils.scaling import robust_scale
from ..._utils.sklearn_compat import safe_indexing
from ..._utils.table import Table, TableSchema, encode_table, fit_table
from ..._utils.validation import to_numpy
from ..._utils.warnings import warn

# Up to this many numeric columns get splines, and are read as dense if they are sparse.
NARROW = 128
# Rarer levels share one effect, so that a column of IDs adds nothing to the model.
_LEAST_COUNT = 3


class View(TypedDict):
    """How the features are taken from X."""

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


def fit_view(
    features: Any, scores: list[int] | None, X: Any, y: NDArray, weight: NDArray | None
) -> tuple[View, Table, NDArray]:
    """Learn to read the features of the rows of positive weight.

    Also return their table, and where each row of X is in it.
    """
    index = np.arange(len(y))
    if weight is not None and not weight.all():
        kept, index = np.flatnonzero(weight), np.cumsum(weight > 0) - 1
        X = safe_indexing(indexable(to_numpy(X))[0], kept)
        y, weight = y[kept], weight[kept]
    if features is None:
        shape = _table_shape(X)
        if scores is not None:
            features = [j for j in range(shape[1]) if j not in scores] or None
    _warn_if_supervised(features)
    features, selected = fit_features(features, X, y)
    schema = fit_table(selected, sample_weight=weight, min_count=_LEAST_COUNT)
    is_sparse = sparse.issparse(selected) and selected.shape[1] > NARROW
    view = View(features=features, schema=schema, is_sparse=is_sparse)
    return view, _encode(view, selected), index


def read_view(view: View, X: Any) -> Table:
    """Return the encoded features of new rows."""
    return _encode(view, select_features(X, view["features"]))


def _encode(view: View, selected: Any) -> Table:
    """Encode features as dense or sparse as in `fit`, whatever holds them now."""
    numeric, codes = encode_table(selected, view["schema"])
    if view["is_sparse"]:
        return Table(sparse.csr_array(numeric), codes)
    return Table(numeric.toarray() if sparse.issparse(numeric) else numeric, codes)


def _table_shape(X: Any) -> tuple[int, ...]:
    shape = X.shape if hasattr(X, "shape") else np.asarray(X, dtype=object).shape
    if len(shape) != 2:
        raise ValueError(
            f"The correction needs a 2D table of features, but X is {len(shape)}D. For "
            "texts or images, pass `features`: a transformer that makes such a table, "
            "like TfidfVectorizer(). Reshape your data to (-1, 1) if it is one column."
        )
    return shape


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


def squash(numeric: Any, centre: NDArray, scale: NDArray) -> Any:
    """Scale numbers and bend them into (-3, 3), so that no outlier dominates.

    A missing number becomes 0, which is the median.
    """
    scaled = robust_scale(numeric, centre, scale)
    values = scaled.data if sparse.issparse(scaled) else scaled
    np.clip(values, -1e9, 1e9, out=values)
    values /= np.sqrt(1 + values**2 / 9)
    np.nan_to_num(values, copy=False)
    return scaled
