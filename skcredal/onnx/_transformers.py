"""scikit-learn's imputers, scalers, encoders and selectors, and their containers.

They compute in the precision that Python does, to the last bit: XGBoost's thresholds
are values of training rows, so one bit can send a row down the other branch.
"""

from functools import partial, reduce
from typing import Any

import numpy as np
import sklearn
from numpy.typing import NDArray
from scipy import sparse
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline

from .._meta.unwrap import is_sampler
from .._utils.columns import Columns, is_missing
from .._utils.sklearn_compat import safe_indexing
from ._dispatch import converts, transform
from ._graph import Tensor, cannot_export
from ._inputs import MISSING, UNSEEN, Column, Rows, precision, split_columns
from ._numpy import take
from ._variants import first_rows, refuse_like, unseen_level

# From this version on, StandardScaler rounds its statistics to the rows' precision.
_ROUNDS_STATISTICS = tuple(map(int, sklearn.__version__.split(".")[:2])) >= (1, 8)


@converts(Pipeline, FrozenEstimator)
def _pipeline(model: Any, method: str, rows: Rows) -> list[Column]:
    is_frozen = isinstance(model, FrozenEstimator)
    for _, step in [("", model.estimator)] if is_frozen else model.steps:
        if step not in (None, "passthrough") and not is_sampler(step):
            rows = transform(step, rows)
    return rows.columns


@converts(FeatureUnion)
def _union(model: Any, method: str, rows: Rows) -> list[Column]:
    parts = [(name, step, rows) for name, step in model.transformer_list]
    return _side_by_side(model, parts)


@converts(ColumnTransformer)
def _column_transformer(model: Any, method: str, rows: Rows) -> list[Column]:
    fitted_names, names = getattr(model, "feature_names_in_", None), rows.names
    parts = []
    for name, step, key in model.transformers_:
        positions = model._transformer_to_input_indices[name]
        if step == "drop" or not len(positions):
            continue
        if fitted_names is not None and names is not None:
            positions = [names.index(column) for column in fitted_names[positions]]
        # A single name or index selects a column of one dimension, as for a vectorizer.
        index = positions[0] if np.isscalar(key) else positions
        select = partial(safe_indexing, indices=index, axis=1)
        parts.append(
            (name, step, rows.then([rows.columns[j] for j in positions], select))
        )
    return _side_by_side(model, parts)


def _side_by_side(model: Any, parts: list[tuple[str, Any, Rows]]) -> list[Column]:
    """Join the results of the named steps of a container, each on its own rows."""
    columns = []
    for name, step, rows in parts:
        if step != "drop":
            result = rows if step == "passthrough" else transform(step, rows)
            weight = (model.transformer_weights or {}).get(name)
            columns += (
                result.columns
                if weight is None
                else split_columns(
                    weight * result.numbers(dtype=precision(result.example))
                )
            )
    return columns


def _read_numbers(model: Any, rows: Rows) -> Tensor:
    """Return the rows in the precision of a transformer's result."""
    refuse_like(model.transform, rows)
    return rows.numbers(dtype=precision(model.transform(first_rows(rows.example))))


@converts(preprocessing.FunctionTransformer)
def _function(model: Any, method: str, rows: Rows) -> list[Column]:
    if model.func is None:
        return rows.columns
    # A function that is written in NumPy's ufuncs runs on tensors as it is.
    try:
        return split_columns(
            model.func(_read_numbers(model, rows), **(model.kw_args or {}))
        )
    except Exception as error:
        reason = "its function is more than arithmetic. Apply it before the model."
        raise cannot_export(model, reason) from error


@converts(SelectorMixin)
def _selector(model: Any, method: str, rows: Rows) -> Any:
    if method != "transform":
        return NotImplemented
    refuse_like(model.transform, rows)
    return [rows.columns[j] for j in model.get_support(indices=True)]


@converts(
    preprocessing.StandardScaler, preprocessing.RobustScaler, preprocessing.MaxAbsScaler
)
def _scaler(model: Any, method: str, rows: Rows) -> list[Column]:
    x = _read_numbers(model, rows)
    dtype, centre, scale = x.dtype, getattr(model, "center_", None), model.scale_
    is_sparse = sparse.issparse(rows.example)
    if isinstance(model, preprocessing.StandardScaler):
        centre = model.mean_ if model.with_mean else None
        if _ROUNDS_STATISTICS and not is_sparse:
            centre, scale = (
                v if v is None else v.astype(dtype) for v in (centre, scale)
            )
    if centre is not None:
        x = (x - centre).astype(dtype)
    if scale is not None:
        x = (x * (1 / scale) if is_sparse else x / scale).astype(dtype)
    return split_columns(np.clip(x, -1, 1) if getattr(model, "clip", False) else x)


@converts(preprocessing.MinMaxScaler)
def _min_max(model: Any, method: str, rows: Rows) -> list[Column]:
    x = _read_numbers(model, rows)
    x = ((x * model.scale_).astype(x.dtype) + model.min_).astype(x.dtype)
    return split_columns(np.clip(x, *model.feature_range) if model.clip else x)


@converts(preprocessing.Binarizer)
def _binarizer(model: Any, method: str, rows: Rows) -> list[Column]:
    x = _read_numbers(model, rows)
    return split_columns((x > model.threshold).astype(x.dtype))


@converts(preprocessing.PolynomialFeatures)
def _polynomial(model: Any, method: str, rows: Rows) -> list[Column]:
    x = _read_numbers(model, rows)
    x = np.concatenate([x, x[:, :1] * 0 + 1], axis=1)
    # Each term is a product of as many columns, which the last one of ones fills up.
    degrees = model.powers_.sum(axis=1)
    powers = np.c_[model.powers_, degrees.max() - degrees]
    factors = np.array([np.repeat(np.arange(len(row)), row) for row in powers])
    return split_columns(reduce(np.multiply, [x[:, f] for f in factors.T[::-1]]))


@converts(preprocessing.KBinsDiscretizer)
def _bins(model: Any, method: str, rows: Rows) -> list[Column]:
    x, columns = _read_numbers(model, rows), []
    for j, edges in enumerate(model.bin_edges_):
        bins = np.searchsorted(edges[1:-1], x[:, [j]], side="right")
        block = bins if model.encode == "ordinal" else bins == np.arange(len(edges) - 1)
        columns += split_columns(block.astype(x.dtype))
    return columns


def _is_marker(value: Any, marker: Any) -> bool:
    """Say whether an imputer replaces a value. It tells None from NaN."""
    if is_missing(marker) or is_missing(value):
        return (
            is_missing(marker)
            and is_missing(value)
            and (value is None) == (marker is None)
        )
    return bool(value == marker)


def _gaps(x: Tensor, marker: Any) -> Tensor:
    return np.isnan(x) if is_missing(marker) else x == marker


@converts(SimpleImputer)
def _imputer(model: Any, method: str, rows: Rows) -> list[Column]:
    marker, fills = model.missing_values, model.statistics_
    if any(column.is_text for column in rows.columns) or fills.dtype == object:
        columns = list(map(partial(_impute, marker=marker), rows.columns, fills))
    else:
        x = _read_numbers(model, rows)
        columns = split_columns(np.where(_gaps(x, marker), fills.astype(x.dtype), x))
    # A column that had no value in fit is dropped.
    kept = [c for c, fill in zip(columns, fills, strict=True) if not is_missing(fill)]
    if model.add_indicator:
        kept += _indicator(model.indicator_, method, rows)
    return kept


def _impute(column: Column, fill: Any, marker: Any) -> Column:
    """Fill one column of a table that holds text, which changes what its texts mean."""
    if column.is_text:
        aliases = ({marker: marker} if isinstance(marker, str) else {}) | column.aliases
        filled = {k: fill if _is_marker(v, marker) else v for k, v in aliases.items()}
        return column._replace(aliases=filled)
    if isinstance(marker, str) or (
        column.block.dtype.kind != "f" and is_missing(marker)
    ):
        return column
    x = column.numbers()
    if isinstance(fill, str):
        text = x.graph("Where", _gaps(x, marker), fill, x.astype(int).astype(object))
        return Column(text)
    return Column(np.where(_gaps(x, marker), float(fill), x))


@converts(MissingIndicator)
def _indicator(model: Any, method: str, rows: Rows) -> list[Column]:
    def gaps(column: Column) -> Tensor:
        if column.is_text or isinstance(marker, str):
            is_gap = {k: _is_marker(v, marker) for k, v in column.aliases.items()}
            texts = [k for k, v in ({marker: True} | is_gap).items() if v]
            return column._replace(aliases={}).look_up(texts) >= 0
        return _gaps(column.numbers(), marker)

    marker = model.missing_values
    if model.error_on_new:
        for j in np.setdiff1d(np.arange(len(rows.columns)), model.features_):
            rows.graph.refuse(gaps(rows.columns[j]))
    return [Column(gaps(rows.columns[j])) for j in model.features_]


@converts(
    preprocessing.OneHotEncoder,
    preprocessing.OrdinalEncoder,
    preprocessing.TargetEncoder,
)
def _encoder(model: Any, method: str, rows: Rows) -> list[Column]:
    """Look each value up in a table of what the encoder itself makes of it.

    So its rules for rare, dropped, unknown and missing levels need no copy here.
    """
    is_one_hot = isinstance(model, preprocessing.OneHotEncoder)
    n_outputs = len(model.get_feature_names_out())
    widths = [n_outputs // len(rows.columns)] * len(rows.columns)
    ends = np.cumsum(model._n_features_outs if is_one_hot else widths)
    columns = []
    for j, (column, levels) in enumerate(
        zip(rows.columns, model.categories_, strict=True)
    ):
        missing = column.aliases.get("", np.nan)
        if missing is not None and any(level is None for level in levels):
            reason = "None is one of its levels. Pass example rows that hold it."
            raise cannot_export(model, reason)
        codes, outputs = column.look_up(levels), slice(ends[j - 1] if j else 0, ends[j])
        values = [
            *levels,
            unseen_level(levels),
            missing if is_missing(missing) else None,
        ]
        table, is_refused = _encode_values(model, rows, j, values, outputs)
        if is_refused.any():
            rows.graph.refuse(take(is_refused, codes))
        if is_one_hot:
            width = table.shape[1]
            hot = take(table @ np.arange(1, width + 1, dtype=int), codes)
            block = (hot == np.arange(1, width + 1)).astype(model.dtype)
        else:
            block = take(table.toarray(), codes[:, 0])
        columns += split_columns(block)
    refuse_like(model.transform, rows, [np.inf])
    return columns


def _encode_values(
    model: Any, rows: Rows, j: int, values: list[Any], outputs: slice
) -> tuple[sparse.csr_array, NDArray]:
    """Encode values of column `j`, of which the last two may be refused.

    Return the `outputs` for each value, as a sparse table, and which were refused.
    """
    example = Columns(first_rows(rows.example))
    row = np.array([[example.values(i)[0] for i in range(example.shape[1])]], object)
    parts, is_refused = [], np.zeros(len(values), dtype=bool)
    known = np.array_split(np.arange(len(values) - 2), len(values) // 256 + 1)
    for batch in [*known, np.array([UNSEEN]), np.array([MISSING])]:
        cells = np.repeat(row, len(batch), axis=0)
        cells[:, j] = [values[i] for i in batch]
        try:
            result = model.transform(cells)
        except (ValueError, TypeError):
            result, is_refused[batch] = np.zeros((len(batch), outputs.stop)), True
        result = result if sparse.issparse(result) else np.asarray(result)
        parts.append(sparse.csr_array(result)[:, outputs])
    return sparse.vstack(parts, format="csr"), is_refused
