"""Which columns of X a fitted classifier reads, and which of them it constrains.

A wrapper must not bring back a column that the user dropped, nor bend an effect that
the user made monotone. No list of transformers could say where a column ends up, so
the fitted model is probed: one column at a time runs through some of its values, and
the learner's input, after all the transformers, shows what that column feeds.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import indexable

from .._utils.columns import Columns, as_matrix, is_missing
from .._utils.sklearn_compat import safe_indexing
from .._utils.validation import to_numpy
from .unwrap import is_estimator, take_apart
from .wrapper import WrapperMixin

# The parameters of scikit-learn, LightGBM, XGBoost and CatBoost, with their aliases,
# that make an effect monotone, and those that can hide an input from the learner.
_MONOTONE = {"monotonic_cst", "monotone_constraints", "monotone_constraint", "mc"}
_HIDING = {"ignored_features", "feature_weights", "interaction_constraints"}
_HIDING |= {"feature_contri", "feature_contrib", "feature_penalty", "fc", "fp"}
_LIBRARIES = {"sklearn", "lightgbm", "xgboost", "catboost"}
# A column takes this many values in each of this many rows; fewer in a wide table.
_N_VALUES, _N_ROWS = 8, 32
_CELLS = 4_000_000
# The values come from about this many rows.
_N_SAMPLED = 1000
# Equal rows can give outputs that differ by this share, through float32 rounding.
_NOISE = 1e-5


def probe_columns(models: list[Any], X: Any) -> tuple[NDArray, NDArray]:
    """Mark the columns that any of the fitted `models` reads, and those it constrains.

    `X` is a table of rows like those of their training. Where the probe cannot tell, a
    column counts as unread or as constrained, so that it is left alone.
    """
    n_rows, n_columns = Columns(X).shape
    sample = np.arange(0, n_rows, 1 + n_rows // _N_SAMPLED)
    X = safe_indexing(indexable(to_numpy(X))[0], sample)
    is_read, is_constrained = np.zeros((2, n_columns), dtype=bool)
    probed = []
    for transformers, learner in (path for m in models for path in _paths(m)):
        inputs = _constrained_inputs(learner, _transform(transformers, X))
        if inputs is None or transformers:
            probed.append((transformers, learner, inputs))
        else:
            is_read[:] = True
            is_constrained |= inputs
    for columns, rows, shape in _probes(X) if probed else ():
        for transformers, learner, inputs in probed:
            seen = _transform(transformers, rows)
            if inputs is None:
                has_proba = hasattr(learner, "predict_proba")
                method = "predict_proba" if has_proba else "decision_function"
                seen = getattr(learner, method)(seen)
            seen = _as_numbers(seen)
            moves = _moves(seen, shape[0])
            is_read[columns] |= moves.sum(axis=1).reshape(shape).any(axis=(0, 2))
            if inputs is not None:
                feeds = (moves @ inputs).reshape(shape)
                is_constrained[columns] |= feeds.any(axis=(0, 2))
            elif holds_constraints(learner):
                is_constrained[columns] |= _is_ordered(seen[:, -1].reshape(shape))
    return is_read, is_constrained


def holds_constraints(model: Any, depth: int = 12) -> bool:
    """Say whether a monotone constraint is set anywhere inside a model or a grid."""
    if is_estimator(model) or type(model).__module__.split(".")[0] in _LIBRARIES:
        model = getattr(model, "__dict__", None)
    if isinstance(model, Mapping):
        if any(_is_set(model, _MONOTONE)):
            return True
        model = list(model.values())
    is_nested = depth > 0 and isinstance(model, list | tuple)
    return is_nested and any(holds_constraints(part, depth - 1) for part in model)


def _is_set(params: Mapping, names: set[str]) -> list[str]:
    """List the keys that end in one of these parameter names and have a value."""
    keys = (key for key in params if str(key).split("__")[-1] in names)
    return [key for key in keys if params[key] is not None]


def _paths(model: Any) -> Iterator[tuple[list[Any], Any]]:
    """Yield each learner inside a model, after the transformers that lead to it."""
    transformers, last = take_apart(model)
    members = last._fitted_models() if isinstance(last, WrapperMixin) else []
    if not members:
        yield transformers, last
    for member in members:
        for further, learner in _paths(member):
            yield transformers + further, learner


def _transform(transformers: list[Any], X: Any) -> Any:
    for step in transformers:
        X = step.transform(X)
    return X


def _constrained_inputs(learner: Any, X: Any) -> NDArray[np.bool_] | None:
    """Mark the columns of its input `X` that a learner's parameters make monotone.

    Return None for a learner that may not read all its input, such as an ensemble of
    pipelines or a user's own class. Only its scores can show what it does. The others
    count as reading every column, even one that a small tree never splits on.
    """
    if type(learner).__module__.split(".")[0] not in _LIBRARIES or np.ndim(X) != 2:
        return None
    params = learner.get_params()
    if _is_set(params, _HIDING) or any(hasattr(v, "fit") for v in params.values()):
        return None
    names = [str(name) for name in getattr(learner, "feature_names_in_", ())]
    if hasattr(learner, "feature_names_"):
        # CatBoost picks its columns by name, from a frame that may hold others.
        names = learner.feature_names_
        if Columns(X).header() not in (None, names):
            return None
    keys = {key for name in _is_set(params, _MONOTONE) for key in _keys(params[name])}
    positions = np.arange(np.shape(X)[1]).astype(str)
    if not keys <= {*positions, *names}:
        return None
    return np.isin(positions, [*keys]) | np.isin(names or positions, [*keys])


def _keys(constraints: Any) -> list[str]:
    """List the constrained columns of [1, 0], "(1,0)", {"age": 1} or "age:1"."""
    if isinstance(constraints, str):
        items = [item for item in constraints.strip("()[] ").split(",") if item.strip()]
        is_keyed = ":" in constraints
        constraints = dict(item.rsplit(":", 1) for item in items) if is_keyed else items
    if not isinstance(constraints, Mapping):
        constraints = dict(enumerate(constraints))
    return [str(key).strip() for key, sign in constraints.items() if float(sign)]


def _probes(X: Any) -> Iterator[tuple[NDArray, Any, tuple[int, int, int]]]:
    """Yield some columns, and copies of rows in which one of them at a time varies.

    The rows are in X's own container. The third item is their layout: the numbers of
    values, of columns, and of original rows.
    """
    table = Columns(X)
    n_rows, n_columns = table.shape
    width = 1 + X.nnz // n_rows if sparse.issparse(X) else n_columns
    each = int(np.clip(_CELLS // (n_columns * width), 2, _N_VALUES * _N_ROWS))
    n_values = 2 if sparse.issparse(X) else min(each, _N_VALUES)
    originals = _spread(np.arange(n_rows), min(each // n_values, _N_ROWS))
    X = nw.from_native(X, eager_only=True) if table.is_frame else as_matrix(X)
    if sparse.issparse(X):
        X = X.astype(float)
        ends = sparse.vstack([X.min(axis=0), X.max(axis=0)]).toarray()
    else:
        donors = np.transpose([_donors(table, j, n_values) for j in range(n_columns)])

    n_chunks = min(1 + n_columns * each * width // _CELLS, n_columns)
    for columns in np.array_split(np.arange(n_columns), n_chunks):
        shape = (n_values, len(columns), len(originals))
        value, varied, row = (index.ravel() for index in np.indices(shape))
        varied, row = columns[varied], originals[row]
        rows, cells = X[row], (np.arange(len(row)), varied)
        if table.is_frame:
            for j in columns:
                taken = np.where(varied == j, donors[value, j], row)
                rows = rows.with_columns(X.get_column(X.columns[j])[taken])
            rows = nw.maybe_reset_index(rows).to_native()
        elif sparse.issparse(X):
            step = ends[value, varied] - np.ravel(X[row, varied])
            rows = rows + type(X)((step, cells), shape=rows.shape)
        else:
            rows[cells] = X[donors[value, varied], varied]
        yield columns, rows, shape


def _spread(items: NDArray, n: int) -> NDArray:
    return items[np.linspace(0, len(items) - 1, n).round().astype(int)]


def _donors(table: Columns, column: int, n_values: int) -> NDArray:
    """Pick rows whose values span a column's distinct ones, none of them missing."""
    values = table.values(column)
    present = np.flatnonzero([not is_missing(value) for value in values])
    if not len(present):
        return np.zeros(n_values, dtype=np.intp)
    values = values[present]
    if values.dtype == object and not table.are_numbers()[column]:
        values = np.array([str(value) for value in values], dtype=object)
    return _spread(present[np.unique(values, return_index=True)[1]], n_values)


def _as_numbers(output: Any) -> Any:
    """Turn what a transformer returned into a finite matrix, equal where it is."""
    if sparse.issparse(output):
        matrix = sparse.csr_array(output, dtype=float, copy=True)
        matrix.data = np.nan_to_num(matrix.data, nan=-1e30, posinf=1e30, neginf=-2e30)
        return matrix
    columns = []
    for cells in np.asarray(output).reshape(np.shape(output)[0], -1).T:
        try:
            columns.append(cells.astype(float))
        except (TypeError, ValueError):
            columns.append(np.unique(cells.astype(str), return_inverse=True)[1])
    return np.nan_to_num(np.transpose(columns), nan=-1e30, posinf=1e30, neginf=-2e30)


def _moves(seen: Any, n_values: int) -> Any:
    """Mark the entries that differ from those at the varied column's first value."""
    first = seen[np.tile(np.arange(seen.shape[0] // n_values), n_values)]
    if sparse.issparse(seen):
        return abs(seen - first) > _NOISE * abs(first)
    size = np.abs(first)
    typical = np.median(np.where(size < 1e30, size, 0), axis=0)
    return np.abs(seen - first) > _NOISE * (size + typical)


def _is_ordered(scores: NDArray) -> NDArray[np.bool_]:
    """Mark the columns whose values all rows rank alike, as under a constraint.

    `scores` has the layout of `_probes`. An effect that is merely additive is marked
    too, and so is left alone.
    """
    order = np.argsort(scores.mean(axis=2, keepdims=True), axis=0)
    steps = np.diff(np.take_along_axis(scores, order, axis=0), axis=0)
    return (steps >= -_NOISE * np.abs(scores).max()).all(axis=(0, 2))
