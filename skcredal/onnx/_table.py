"""The table encoder, as nodes."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from .._utils.table import FIRST_LEVEL, MISSING, UNSEEN, TableSchema
from ._graph import Tensor
from ._inputs import Input, as_matrix, encode_levels, split_columns


class GraphTable(NamedTuple):
    """The numbers of some rows, with NaN, and each categorical column's codes."""

    numeric: Tensor
    codes: list[Tensor]


def encode_table(inputs: list[Input], schema: TableSchema) -> GraphTable:
    """Split the inputs into float64 numbers, and codes of shape (n_rows,)."""
    if not len(schema["categorical"]):
        return GraphTable(as_matrix(inputs, np.float64).tensor, [])
    columns = split_columns(inputs)
    codes = [
        _encode(columns[j], levels).astype(np.int64)
        for j, levels in zip(schema["categorical"], schema["levels"], strict=True)
    ]
    if len(schema["numeric"]):
        numeric = as_matrix([columns[j] for j in schema["numeric"]], np.float64).tensor
    else:
        numeric = codes[0].astype(np.float64).take(np.empty(0, np.int64))
    return GraphTable(numeric, [column.reshape(-1) for column in codes])


def _encode(column: Input, levels: list[str]) -> Tensor:
    coded = {level: code for code, level in enumerate(levels, FIRST_LEVEL)}
    if column.is_text:
        coded = {"": MISSING} | coded
        return encode_levels(column, list(coded), list(coded.values()), UNSEEN)
    is_float = column.dtype.kind == "f"
    dtype = column.dtype if is_float else np.dtype(np.int64)
    values, steps = [dtype.type(0)], [0.0]
    for level, code in coded.items():
        # A level that is no such number can never arrive through this input.
        with suppress(ValueError, OverflowError):
            values.append(dtype.type({"False": "0", "True": "1"}.get(level, level)))
            steps.append(code - UNSEEN)
    # LabelEncoder would compare in float32, which merges large numbers.
    matches = column.tensor.astype(dtype).apply("Equal", np.array(values))
    codes = matches.astype(np.float64) @ np.array(steps)[:, None] + float(UNSEEN)
    return column.tensor.is_nan().where(float(MISSING), codes) if is_float else codes
