"""Coordinates for the rows of a table, in which distances are Euclidean.

A space is a dict of arrays, since models store it. Each `fit` function also returns
the space as it would be without a row's own owner. Training rows are placed in that
one, so that a level or a word that only they have is as unknown as in a new row.
"""

from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils.extmath import row_norms

from .._utils.scaling import fit_robust_scaling
from .._utils.table import UNSEEN, Table, TableSchema, n_codes
from ._columns import find_identifiers, warn_of_trends
from ._numbers import LIMIT, Numbers, fit_numbers, scale_numbers
from ._sample import Sample, count_owners

# Sparse input that is narrower or fuller than this is read as a dense table.
_MOST_DENSE_COLUMNS, _LEAST_DENSITY = 64, 0.2
# A column with more levels gives them random directions in this many dimensions.
_LEVEL_WIDTH = 24


class DenseSpace(TypedDict):
    """Scaled numbers, marks for missing numbers, and a vector for each level."""

    numbers: Numbers
    #: The numeric columns that had NaN, and the squared distance for NaN in the rest.
    with_gaps: NDArray
    gap_cost: NDArray
    #: For each categorical column, one row for each code.
    vectors: list[NDArray]


class SparseSpace(TypedDict):
    """The direction of a sparse row, and the logarithm of its length."""

    factor: NDArray
    length: float


Space = DenseSpace | SparseSpace


def fit_space(table: Table, schema: TableSchema, sample: Sample) -> tuple[Space, Space]:
    """Return the space for new rows, and the one for the training rows."""
    numeric = table.numeric
    if sparse.issparse(numeric) and not table.codes.size:
        is_full = numeric.nnz >= _LEAST_DENSITY * np.prod(numeric.shape, dtype=float)
        if numeric.shape[1] > _MOST_DENSE_COLUMNS and not is_full:
            return _fit_sparse(numeric, sample)
    is_counter, is_label = find_identifiers(table, schema, sample)
    warn_of_trends(table, schema, is_counter)
    numeric, codes = table.take(sample.rows)
    numeric = _dense(numeric)
    has_gaps = np.isnan(numeric).any(axis=0)
    space = DenseSpace(
        numbers=fit_numbers(numeric, sample.labels, ~is_counter),
        with_gaps=np.flatnonzero(has_gaps & ~is_counter),
        gap_cost=(~has_gaps & ~is_counter) * np.log1p(len(numeric)),
        vectors=[],
    )
    without_own = []
    for column, size, skip in zip(codes.T, n_codes(schema), is_label, strict=True):
        n_owners = count_owners(column, sample.owner[sample.rows], size)
        vectors = np.zeros((size, 0)) if skip else _level_vectors(n_owners)
        space["vectors"].append(vectors)
        # If fitted rows are unseen, the schema wants two rows of a level.
        is_kept = n_owners > 1 + (n_owners[UNSEEN] > 0)
        without_own.append(np.where(is_kept[:, None], vectors, vectors[UNSEEN]))
    return space, space | {"vectors": without_own}


def coordinates(space: Any, table: Table) -> Any:
    """Place rows in a space: a float64 array, or CSR for a sparse space."""
    if "factor" in space:
        return _sparse_coordinates(space, table.numeric)
    numeric = _dense(table.numeric)
    numbers, is_gap = scale_numbers(space["numbers"], numeric), np.isnan(numeric)
    gaps = np.sqrt(2) * is_gap[:, space["with_gaps"]]
    new_gaps = np.sqrt(is_gap @ space["gap_cost"])
    levels = (v[c] for v, c in zip(space["vectors"], table.codes.T, strict=True))
    return np.column_stack([numbers, gaps, new_gaps, *levels])


def _dense(numeric: Any) -> NDArray:
    return np.asarray(numeric.toarray() if sparse.issparse(numeric) else numeric)


def _level_vectors(n_owners: NDArray) -> NDArray:
    """Put seen levels equally far apart, and unseen ones further if they are rare."""
    seen = np.flatnonzero(n_owners * (np.arange(len(n_owners)) != UNSEEN))
    if len(seen) <= _LEVEL_WIDTH:
        directions = np.eye(len(seen))
    else:
        signs = np.random.default_rng(0).choice([-1, 1], (len(seen), _LEVEL_WIDTH))
        directions = signs / np.sqrt(_LEVEL_WIDTH)
    # The chance of a new level is about the share of rows that brought one.
    surprise = np.log1p(n_owners.sum() / (len(seen) + n_owners[UNSEEN]))
    vectors = np.zeros((len(n_owners), directions.shape[1] + 1))
    vectors[:, -1] = np.sqrt(max(surprise, 1))
    vectors[seen] = np.column_stack([directions, np.zeros(len(seen))])
    return vectors


def _fit_sparse(matrix: Any, sample: Sample) -> tuple[SparseSpace, SparseSpace]:
    rows = matrix[sample.rows]
    lengths = row_norms(rows)
    # Rows of one length, such as tf-idf, have had their columns weighted already.
    is_normalised = np.allclose(lengths[lengths > 0], lengths.max(), rtol=1e-3)
    factor = (
        np.ones(rows.shape[1]) if is_normalised else 1 / fit_robust_scaling(rows)[1]
    )
    lengths = row_norms(_scaled(rows, factor))
    length = float(np.median(lengths[lengths > 0])) if lengths.any() else 1.0
    space = SparseSpace(factor=factor, length=np.inf if is_normalised else length)

    # If every column is in use, they are a vocabulary of these very rows, and
    # without one of its few owners a rarest column would not exist.
    entries = matrix.tocoo()
    n_owners = count_owners(entries.col, sample.owner[entries.row], matrix.shape[1])
    is_lost = (n_owners == n_owners.min()) & (0 < n_owners.min() <= 5)
    return space, space | {"factor": np.where(is_lost, 0, factor)}


def _scaled(matrix: Any, factor: NDArray) -> sparse.csr_array:
    scaled = sparse.csr_array(matrix, dtype=np.float64, copy=True)
    scaled.data = np.nan_to_num(scaled.data * factor[scaled.indices])
    scaled.data = scaled.data.clip(-LIMIT, LIMIT)
    return scaled


def _sparse_coordinates(space: SparseSpace, matrix: Any) -> sparse.csr_array:
    """Scale rows to unit length, or long documents would be far from everything.

    An empty row gets a direction of its own, since it shares nothing with any row.
    """
    scaled = _scaled(matrix, space["factor"])
    lengths = row_norms(scaled)
    scaled.data /= np.repeat(np.where(lengths > 0, lengths, 1), np.diff(scaled.indptr))
    extra = np.column_stack([lengths == 0, np.log1p(lengths / space["length"]) / 2])
    return sparse.hstack([scaled, sparse.csr_array(extra)], format="csr")
