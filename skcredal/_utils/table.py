"""The one encoder for everything that reads a table itself.

`fit_table` learns a schema, and `encode_table` uses it to split any table into
floats and integer codes. The schema is a dict of arrays, lists and strings, so an
estimator can store it and its pickles name no private class.
"""

from bisect import bisect_left
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import bdtrc

from .columns import Columns, distinct_values, is_missing, kinds_in, to_floats
from .warnings import warn

# A categorical column's codes: these two, then one for each level.
MISSING, UNSEEN, FIRST_LEVEL = 0, 1, 2
#: Whatever a model stores about its training data stands for at least this many rows.
MIN_ROWS = 5
#: What infinity is read as, where it is allowed: beyond any data, yet safe to square.
WILD = 1e30


class TableSchema(TypedDict):
    """What `fit_table` has learnt about the columns."""

    #: Every column's name; "x0", "x1", ... if the table had none.
    names: list[str]
    #: The names that a later frame must have, if a frame was fitted.
    header: list[str] | None
    #: What every column holds: number, boolean, datetime, duration, text or mixed.
    #: A numeric column without any value is "empty", and an ignored one "unused".
    kinds: list[str]
    #: The positions of the numeric and of the categorical columns.
    numeric: NDArray[np.intp]
    categorical: NDArray[np.intp]
    #: Each categorical column's sorted levels. ``levels[j][i]`` has the code
    #: ``FIRST_LEVEL + i``.
    levels: list[list[str]]
    #: The weight of the fitted rows that have each code, one array a column.
    counts: list[NDArray[np.float64]]


class Table(NamedTuple):
    """An encoded table. `numeric` may share memory with the input: never write."""

    #: Floats with NaN, unscaled; CSR if the input was sparse.
    numeric: Any
    #: Integers of shape (n_rows, n_categorical).
    codes: NDArray[np.intp]

    def take(self, rows: Any) -> "Table":
        """Return some rows."""
        return Table(self.numeric[rows], self.codes[rows])


def fit_table(
    X: Any,
    categorical_features: Any = "from_dtype",
    sample_weight: NDArray | None = None,
    *,
    max_levels: int | None = None,
    ignore: NDArray[np.bool_] | None = None,
    units: NDArray | None = None,
) -> TableSchema:
    """Find each column's kind, and the levels of the categorical ones.

    `categorical_features` is "from_dtype" (categorical, text and boolean columns),
    None, or indices, names or a mask. `sample_weight` must have been checked.

    A level is stored only if it stands for `MIN_ROWS` rows, so that a saved model
    names nobody. If `units` numbers the rows' customers or groups, a level that only
    one of them has is not stored either. Nor is one outside the `max_levels` most
    frequent. All these count as unseen.

    The columns in the mask `ignore` are never read, now or later. They are neither
    numeric nor categorical, and only their names are stored.
    """
    columns = Columns(X)
    header = columns.header()
    positional = [str(j) for j in range(columns.shape[1])]
    names = header if header and header != positional else [f"x{j}" for j in positional]
    listed = _listed_columns(categorical_features, header, len(names))
    is_categorical = np.zeros(len(names), dtype=bool) if listed is None else listed
    is_used = np.ones(len(names), dtype=bool) if ignore is None else ~ignore
    is_categorical &= is_used
    kinds = np.where(is_used, "number", "unused").tolist()
    is_plain = columns.are_numbers() & ~is_categorical & is_used
    if not sparse.issparse(X):
        plain = np.flatnonzero(is_plain)
        for j in plain[np.isnan(columns.numbers(plain)).all(axis=0)]:
            kinds[j] = "empty"
    levels, counts = [], []
    for j in np.flatnonzero(is_used & ~is_plain).tolist():
        values = columns.values(j)
        found = kinds_in(values, names[j])
        is_empty = not found
        kinds[j] = found.pop() if len(found) == 1 else "mixed"
        if found == {"number", "boolean"}:
            kinds[j] = "number"
        if listed is None:
            declared = columns.is_declared_categorical(j)
            is_categorical[j] = declared or kinds[j] in ("text", "boolean", "mixed")
        if is_categorical[j]:
            kept, weights = _fit_levels(
                values, names[j], kinds[j], sample_weight, units, max_levels
            )
            levels.append(kept)
            counts.append(weights)
        elif kinds[j] == "text" or found - {"number", "boolean"}:
            raise ValueError(
                f"Column {names[j]!r} does not hold numbers, but categorical_features "
                'leaves it out. Add it, or pass categorical_features="from_dtype".'
            )
        elif is_empty:
            kinds[j] = "empty"
    return TableSchema(
        names=names,
        header=header,
        kinds=kinds,
        numeric=np.flatnonzero(is_used & ~is_categorical),
        categorical=np.flatnonzero(is_categorical),
        levels=levels,
        counts=counts,
    )


def encode_table(X: Any, schema: TableSchema, *, allow_infinity: bool = False) -> Table:
    """Split a table into floats and codes. Levels are matched by their values.

    Infinity is refused, or with `allow_infinity` read as plus or minus `WILD`. A
    column whose values are mostly unseen, unlike those in `fit`, gets a warning.
    """
    columns = Columns(X)
    _check_layout(columns, schema)
    codes = np.empty((columns.shape[0], len(schema["levels"])), dtype=np.intp)
    for i, j in enumerate(schema["categorical"].tolist()):
        name, kind = schema["names"][j], schema["kinds"][j]
        distinct, inverse = distinct_values(columns.values(j), name)
        found = [_code(value, schema["levels"][i], name, kind) for value in distinct]
        codes[:, i] = np.array(found)[inverse]
        if UNSEEN in found:
            _warn_if_mostly_unseen(codes[:, i], schema["counts"][i], name)
    numeric = _read_numeric(columns, schema)
    if np.isinf(numeric.data if sparse.issparse(numeric) else numeric).any():
        if not allow_infinity:
            raise _infinity_error(numeric, schema)
        numeric = numeric.astype(np.float64)
        cells = numeric.data if sparse.issparse(numeric) else numeric
        np.clip(cells, -WILD, WILD, out=cells)
    return Table(numeric, codes)


def n_codes(schema: TableSchema) -> list[int]:
    """Count each categorical column's codes, `MISSING` and `UNSEEN` included."""
    return [FIRST_LEVEL + len(levels) for levels in schema["levels"]]


def one_hot(codes: NDArray, sizes: list[int]) -> sparse.csr_array:
    """Return the indicators of the codes, with `sizes[j]` columns for column j."""
    starts = np.cumsum([0, *sizes])
    pointers = np.arange(len(codes) + 1) * len(sizes)
    entries = (np.ones(codes.size), (codes + starts[:-1]).ravel(), pointers)
    return sparse.csr_array(entries, shape=(len(codes), starts[-1]))


def _listed_columns(listed: Any, header: list[str] | None, n: int) -> NDArray | None:
    """Turn `categorical_features` into a mask, or into None for "from_dtype"."""
    if isinstance(listed, str) and listed == "from_dtype":
        return None
    keys = np.asarray([] if listed is None else listed)
    if keys.ndim == 1 and keys.dtype == bool and len(keys) == n:
        return keys.copy()
    if keys.ndim == 1 and (len(keys) == 0 or keys.dtype.kind in "iu"):
        if ((keys >= 0) & (keys < n)).all():
            return np.isin(np.arange(n), keys)
    elif keys.ndim == 1 and all(isinstance(key, str) for key in keys):
        if unknown := [str(key) for key in keys if key not in (header or [])]:
            raise ValueError(
                f"categorical_features names {unknown[:5]}, but X has no such "
                "columns. Check the names, or use indices if X is not a data frame."
            )
        return np.isin(np.array(header), keys.astype(str))
    raise ValueError(
        'categorical_features must be "from_dtype", None, or a list of column names, '
        f"of indices from 0 to {n - 1} or of {n} booleans, got {listed!r}."
    )


def _label(value: Any, kind: str) -> str:
    """Name a level alike in every container: 3, 3.0 and "3" are one level."""
    if kind == "boolean" and value in (0, 1):
        return str(bool(value))
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    if kind in ("datetime", "duration") and not isinstance(value, str):
        seconds = to_floats(np.array([value], dtype=object))[0]
        when = np.datetime64(round(seconds * 1e6), "us")
        text = np.datetime_as_string(when, unit="auto")
        return str(text) if kind == "datetime" else f"{seconds} s"
    return str(value)


def _fit_levels(
    values: NDArray,
    name: str,
    kind: str,
    weight: NDArray | None,
    units: NDArray | None,
    max_levels: int | None,
) -> tuple[list[str], NDArray]:
    """Return one column's stored levels, and the weight of each of its codes."""
    distinct, inverse = distinct_values(values, name)
    labels = [None if is_missing(v) else _label(v, kind) for v in distinct]
    levels = sorted({label for label in labels if label is not None})
    position = {label: i for i, label in enumerate([*levels, None])}
    level = np.array([position[label] for label in labels])[inverse]
    weight = np.ones(len(level)) if weight is None else weight
    counts = np.bincount(level, weight, len(position))
    # Whole weights count rows, as in a table of frequencies. But one row or unit
    # never makes a level, however heavy: survey weights are whole numbers too.
    n_rows = np.bincount(level, weight > 0, len(position))
    if (weight == weight.round()).all():
        n_rows = counts
    owner = np.arange(len(level)) if units is None else units
    pairs = np.unique((owner * len(position) + level)[weight > 0])
    n_owners = np.bincount(pairs % len(position), minlength=len(position))
    kept = ((n_rows >= MIN_ROWS) & (n_owners > 1))[:-1]
    missing, counts = counts[-1], counts[:-1]
    if max_levels is not None:
        kept[np.argsort(-counts * kept, kind="stable")[max_levels:]] = False
    stored = [levels[i] for i in np.flatnonzero(kept)]
    return stored, np.r_[missing, counts[~kept].sum(), counts[kept]]


def _warn_if_mostly_unseen(codes: NDArray, counts: NDArray, name: str) -> None:
    """Compare a column's share of unseen values with the share that `fit` met."""
    n_unseen, n_present = np.sum(codes == UNSEEN), np.sum(codes != MISSING)
    expected = (counts[UNSEEN] + 1) / (counts[UNSEEN:].sum() + 1)
    is_most = n_unseen >= MIN_ROWS and n_unseen > n_present * (1 + expected) / 2
    if is_most and bdtrc(n_unseen - 1, n_present, expected) < 1e-4:
        warn(
            f"Most values of column {name!r} were not seen in fit. Check that they "
            "are spelt as they were then: case, spaces and leading zeros count."
        )


def _code(value: Any, levels: list[str], name: str, kind: str) -> int:
    """Look one value up in a column's sorted levels."""
    if is_missing(value):
        return MISSING
    label = _label(value, kind)
    position = bisect_left(levels, label)
    if position < len(levels) and levels[position] == label:
        return FIRST_LEVEL + position
    if kind == "text":
        # A file reader may well parse a column of postcodes as numbers.
        changed = _is_numeral(label) and not isinstance(value, str)
        if changed and levels and not any(map(_is_numeral, levels)):
            raise _changed_kind(name, kind, "number")
    elif kind != "mixed" and isinstance(value, str) and not _is_numeral(label):
        raise _changed_kind(name, kind, "text")
    return UNSEEN


def _is_numeral(label: str) -> bool:
    return label.lstrip("-").replace(".", "", 1).isdigit()


def _changed_kind(name: str, before: str, now: str) -> ValueError:
    return ValueError(
        f"Column {name!r} held {before} values in fit, but holds {now} values now. "
        "Pass the columns in the same order and with the same dtypes as in fit."
    )


def _check_layout(columns: Columns, schema: TableSchema) -> None:
    n = len(schema["names"])
    if columns.shape[1] != n:
        raise ValueError(
            f"X has {columns.shape[1]} features, but {n} were seen in fit. Pass the "
            "same columns as in fit."
        )
    before, now = schema["header"], columns.header()
    if before is None or now is None or before == now:
        return
    # A frame that only numbers its columns is read by position, like an array.
    if [str(j) for j in range(n)] in (before, now) and set(before) != set(now):
        return
    j = next(j for j in range(n) if before[j] != now[j])
    raise ValueError(
        f"Column {j} of X is {now[j]!r}, but it was {before[j]!r} in fit. Pass the "
        "same columns in the same order as in fit."
    )


def _read_numeric(columns: Columns, schema: TableSchema) -> Any:
    wanted, kinds = schema["numeric"], schema["kinds"]
    plain = columns.are_numbers()[wanted]
    if "datetime" in kinds or "duration" in kinds:
        plain &= np.array(
            [kinds[j] not in ("datetime", "duration") for j in wanted], bool
        )
    if plain.all():
        return columns.numbers(wanted)
    numeric = np.empty((columns.shape[0], len(wanted)))
    numeric[:, plain] = columns.numbers(wanted[plain])
    for i in np.flatnonzero(~plain):
        j = int(wanted[i])
        values, name = columns.values(j), schema["names"][j]
        if kinds[j] == "empty":
            # Nothing was learnt about its values, but for the fact that it had none.
            numeric[:, i] = [np.nan if is_missing(value) else 0 for value in values]
            continue
        allowed = {"number", "boolean"} if kinds[j] in ("number", "boolean") else set()
        if foreign := kinds_in(values, name) - allowed - {kinds[j]}:
            raise _changed_kind(name, kinds[j], min(foreign))
        numeric[:, i] = to_floats(values)
    return numeric


def _infinity_error(numeric: Any, schema: TableSchema) -> ValueError:
    entries = sparse.coo_array(numeric)
    first = np.isinf(entries.data).argmax()
    name = schema["names"][schema["numeric"][entries.col[first]]]
    return ValueError(
        f"X contains infinity, first in row {entries.row[first]}, column {name!r}. "
        "Replace it with NaN if the value is unknown, or else with a finite number."
    )
