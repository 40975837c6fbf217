"""The table encoder of `_utils.table`, on a graph's columns."""

from typing import Any

import numpy as np

from .._utils.columns import to_floats
from .._utils.features import column_positions
from .._utils.table import FIRST_LEVEL, MISSING, UNSEEN, WILD, Table, TableSchema
from . import _inputs
from ._dispatch import transform
from ._graph import Tensor
from ._inputs import Column, Rows, join_columns
from ._numpy import stored


def select_features(rows: Rows, fitted: Any) -> Rows:
    """Return all the columns, those in a list, or the output of a transformer."""
    if fitted is None:
        return rows
    if isinstance(fitted, list):
        return rows.select(column_positions(rows.example, fitted, "features"))
    return transform(fitted, rows)


def empty_table(rows: Rows) -> Table:
    """Return a table of these rows that has no columns."""
    nothing: Any = rows.numbers([])
    return Table(nothing, nothing.astype(np.int64))


def encode_table(
    rows: Rows, schema: TableSchema, allow_infinity: bool = False
) -> Table:
    """Split rows into float64 numbers and integer codes, which may have no columns."""
    kinds, (numeric, codes) = schema["kinds"], empty_table(rows)
    if columns := [_numbers(rows.columns[j], kinds[j]) for j in schema["numeric"]]:
        numeric = join_columns(columns)
        if allow_infinity:
            numeric = np.clip(numeric, -WILD, WILD)
        else:
            rows.graph.refuse(np.isinf(numeric))
    if schema["levels"]:
        positions = [
            _find_levels(rows.columns[j], levels, kinds[j])
            for j, levels in zip(schema["categorical"], schema["levels"], strict=True)
        ]
        code_of = FIRST_LEVEL + np.arange(max(map(len, schema["levels"])) + 2)
        code_of[[_inputs.UNSEEN, _inputs.MISSING]] = UNSEEN, MISSING
        codes = stored(code_of)[np.concatenate(positions, axis=1)]
    return Table(numeric, codes)


def _numbers(column: Column, kind: str) -> Column:
    """Read a numeric column. One that was empty in `fit` may now hold text."""
    if kind == "empty" and column.is_text:
        return Column(np.where(column.look_up([]) == _inputs.MISSING, np.nan, 0.0))
    return column


def _find_levels(column: Column, labels: list[str], kind: str) -> Tensor:
    """Return the position of each value among a schema's labels, which are text."""
    if column.is_text and kind == "mixed":
        # The float 3.0 is the level "3", but arrives as the text "3.0".
        found = column.look_up([*(f"{label}.0" for label in labels), *labels])
        return np.where(found < len(labels), found, found - len(labels))
    if column.is_text and kind != "number":
        return column.look_up(labels)
    if column.is_text:
        column = Column(column.numbers())
    values = [_parse(label, kind) for label in labels]
    if column.block.dtype == np.float32:
        values = [None if value is None else np.float32(value) for value in values]
    return column.look_up(values)


def _parse(label: str, kind: str) -> Any:
    """Return the number that a level arrives as, or None if it is no number."""
    if kind == "datetime":
        return to_floats(np.array([np.datetime64(label, "us")]))[0]
    label = {"False": "0", "True": "1"}.get(label, label)
    try:
        number = float(label.removesuffix(" s") if kind == "duration" else label)
    except ValueError:
        return None
    return int(label) if label.lstrip("-").isdigit() else number
