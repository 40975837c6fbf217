"""A table as one matrix of floats: its numbers, and then its categories' codes."""

from typing import Any

import numpy as np
from scipy import sparse

from ..._utils.table import Table, TableSchema, encode_table, fit_table


def fit_schema(
    X: Any, categorical_features: Any, weight: np.ndarray | None
) -> TableSchema:
    """Learn the columns' kinds and levels. A level of one row counts as unseen.

    That trains the slot of unseen levels, and makes an ID column constant.
    """
    return fit_table(X, categorical_features, weight, min_count=2 * row_unit(weight))


def row_unit(weight: np.ndarray | None) -> float:
    """Give the weight that stands for one row: 1, unless some rows weigh less."""
    return 1.0 if weight is None else min(1.0, float(weight[weight > 0].min()))


def pack(X: Any, schema: TableSchema) -> Any:
    """Encode a table as an array, or as a CSR matrix if it is sparse."""
    numeric, codes = encode_table(X, schema)
    if not codes.shape[1]:
        return numeric
    if sparse.issparse(numeric):
        return sparse.hstack([numeric, sparse.csr_array(codes)], "csr", np.float64)
    return np.hstack([numeric, codes], dtype=np.float64)


def unpack(X: Any, schema: TableSchema) -> Table:
    """Split rows from `pack` into their numbers and their codes."""
    n_numeric = len(schema["numeric"])
    if n_numeric == X.shape[1]:
        return Table(X, np.empty((X.shape[0], 0), dtype=np.intp))
    codes = X[:, n_numeric:]
    codes = codes.toarray() if sparse.issparse(codes) else codes
    return Table(X[:, :n_numeric], codes.astype(np.intp))
