"""Coordinates for the rows of a table, in which distances are Euclidean.

A space is a dict of arrays, since models store it. A dense one holds the scaled
numbers, a mark for each missing one, and a vector for each level. It also numbers
every column's levels in one sequence, so that a score can allow for them.
"""

from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils.extmath import row_norms

from .._utils.scaling import Scaling, fit_scaling, squash, standardize
from .._utils.table import MIN_ROWS, UNSEEN, Table, TableSchema, n_codes
from ._prototypes import Sample

# Sparse input that is narrower or fuller than this is read as a dense table.
_MOST_DENSE_COLUMNS, _LEAST_DENSITY = 64, 0.2
# A column with more levels gives them random directions in this many dimensions.
_LEVEL_WIDTH = 24
# Numbers are scaled on about this many cells at most.
_SCALED_CELLS = 2**20
# A value that this share of the training rows had is no surprise.
_ORDINARY_SHARE = 0.1
# A number's three levels: any value, a missing one, and the rarer of only two values.
_GAP, _RARER, _NUMBER_LEVELS = 1, 2, 3


class DenseSpace(TypedDict):
    """How the rows of a dense table are placed."""

    scaling: Scaling
    #: Beyond this many scales, a column's own tail grows logarithmically.
    knee: float
    #: Each number's last factor: larger if it tells the classes apart, 0 if ignored.
    gain: NDArray
    #: The numeric columns in which a missing value is ordinary enough to be marked.
    with_gaps: NDArray[np.intp]
    #: For each categorical column, one row for each code.
    vectors: list[NDArray]
    #: The rarer value of each numeric column that has two; NaN for the others.
    rarer: NDArray
    #: Where each column's levels start in the sequence; the numeric columns first.
    starts: NDArray[np.intp]
    #: What each level adds to the score: more than 0 if it was (almost) never seen.
    surprise: NDArray
    #: The position in X of each column as `starts` orders them, and of each coordinate.
    columns: NDArray[np.intp]
    origins: NDArray[np.intp]


class SparseSpace(TypedDict):
    """The direction of a wide sparse row, and the logarithm of its length."""

    #: The columns that enough rows have. The others count only in a row's length.
    is_kept: NDArray[np.bool_]
    factor: NDArray
    length: float
    origins: NDArray[np.intp]


def fit_space(
    table: Table, schema: TableSchema, sample: Sample, weight: NDArray, ignore: NDArray
) -> Any:
    """Learn a space from a `sample` of a table, whose rows have a `weight` each.

    The columns of X in the mask `ignore` get no part in it.
    """
    numeric = table.numeric
    if sparse.issparse(numeric) and not table.codes.size:
        is_full = numeric.nnz >= _LEAST_DENSITY * np.prod(numeric.shape, dtype=float)
        if numeric.shape[1] > _MOST_DENSE_COLUMNS and not is_full:
            return _fit_sparse(numeric[sample.rows], schema)
    is_used, n_numeric = ~ignore[schema["numeric"]], numeric.shape[1]
    numeric = _dense(numeric[sample.rows])
    step = 1 + min(numeric.size // _SCALED_CELLS, len(numeric) // 500)
    scaling = fit_scaling(numeric[::step])
    is_constant = scaling["low"] == scaling["high"]
    if not is_constant.all():
        # A constant column has no unit of its own, and borrows a small one.
        scaling["scale"][is_constant] = np.quantile(scaling["scale"][~is_constant], 0.1)
    gain = _gains(squash(scaling, numeric[::step]), sample.labels[::step]) * is_used

    n_gaps = np.isnan(numeric).sum(axis=0)
    with_gaps = np.flatnonzero((n_gaps >= MIN_ROWS) & is_used)
    surprise = np.zeros((n_numeric, _NUMBER_LEVELS))
    surprise[:, _GAP] = _surprise(n_gaps, len(numeric)) * (n_gaps < MIN_ROWS) * is_used
    # In a column that was empty, it is a value that surprises.
    n_present = len(numeric) - n_gaps
    surprise[:, 0] = (
        _surprise(n_present, len(numeric)) * (n_present < MIN_ROWS) * is_used
    )
    surprises, vectors = [surprise.ravel()], []
    is_counted = weight > 0
    sizes = n_codes(schema)
    for j, codes, size in zip(schema["categorical"], table.codes.T, sizes, strict=True):
        counts = np.bincount(codes, is_counted, size)
        is_known = (counts >= MIN_ROWS) & (np.arange(size) != UNSEEN)
        vectors.append(_level_vectors(is_known & ~ignore[j]))
        surprises.append(_surprise(counts, counts.sum()) * ~(is_known | ignore[j]))
    sizes = [_NUMBER_LEVELS] * n_numeric + sizes
    widths = [vector.shape[1] for vector in vectors]
    return DenseSpace(
        scaling=scaling,
        knee=4.0,
        gain=gain,
        with_gaps=with_gaps,
        vectors=vectors,
        rarer=np.where(is_used, _rarer_values(numeric), np.nan),
        starts=np.cumsum(sizes) - sizes,
        surprise=np.concatenate(surprises),
        columns=np.r_[schema["numeric"], schema["categorical"]],
        origins=np.r_[
            schema["numeric"],
            schema["numeric"][with_gaps],
            np.repeat(schema["categorical"], widths),
        ],
    )


def coordinates(space: Any, table: Table) -> Any:
    """Place rows in a space: float64, and CSR for sparse rows in a sparse space."""
    if "factor" in space:
        return _sparse_coordinates(space, table.numeric)
    numeric, scaling = _dense(table.numeric), space["scaling"]
    is_gap = np.isnan(numeric)
    scaled = np.where(is_gap, 0.0, standardize(scaling, numeric))
    inside = np.clip(scaled, scaling["low"], scaling["high"])
    numbers = space["knee"] * np.arcsinh(inside / space["knee"]) + (scaled - inside)
    gaps = np.where(is_gap, np.sqrt(2), 0.0)[:, space["with_gaps"]]
    levels = [
        np.take(vectors, table.codes[:, j], axis=0)
        for j, vectors in enumerate(space["vectors"])
    ]
    return np.concatenate([numbers * space["gain"], gaps, *levels], axis=1)


def levels(space: DenseSpace, table: Table) -> NDArray[np.intp]:
    """Return the number of each cell's level, in the order of ``space["columns"]``."""
    numeric = _dense(table.numeric)
    rarer = np.where(numeric == space["rarer"], _RARER, 0)
    of_numbers = np.where(np.isnan(numeric), _GAP, rarer)
    return np.concatenate([of_numbers, table.codes], axis=1) + space["starts"]


def _dense(numeric: Any) -> Any:
    return numeric.toarray() if sparse.issparse(numeric) else numeric


def _gains(squashed: NDArray, labels: NDArray) -> NDArray:
    """Measure each column in its spread within the classes, and favour telling ones."""
    _, labels, counts = np.unique(labels, return_inverse=True, return_counts=True)
    centred = squashed - squashed.mean(axis=0)
    members = sparse.csr_array((np.ones(len(labels)), (labels, np.arange(len(labels)))))
    between = ((members @ centred) ** 2 / counts[:, None]).sum(axis=0)
    total = (centred**2).sum(axis=0) + 1e-12
    # Each class mean explains one row's worth of variance by chance.
    within = (1 - between / total) * len(labels) / max(len(labels) - len(counts), 1)
    # The floor keeps a mostly constant column's other values from swamping the rest.
    deviation = np.maximum(np.sqrt(total / len(labels)), 0.5)
    explained = 1 - within.clip(0, 1)
    mean = explained.mean() + 0.02 if len(explained) else 1
    relevance = ((explained + 0.02 + 0.3 * mean) / (1.3 * mean)) ** 0.25
    return relevance * np.sqrt(1.05 / (1.05 - explained)) / deviation


def _rarer_values(numeric: NDArray) -> NDArray:
    """Find indicator columns, whose rarer value is a level in all but its dtype."""
    low, high = np.fmin.reduce(numeric, axis=0), np.fmax.reduce(numeric, axis=0)
    n_low, n_high = (numeric == low).sum(axis=0), (numeric == high).sum(axis=0)
    has_two = n_low + n_high == (~np.isnan(numeric)).sum(axis=0)
    has_two &= np.minimum(n_low, n_high) >= MIN_ROWS
    return np.where(has_two, np.where(n_low < n_high, low, high), np.nan)


def _surprise(counts: NDArray, n_rows: float) -> NDArray:
    """Score the kinds of value that have no coordinates, by how few rows had them.

    Familiar rows span about 2, so a kind that no row had makes any row novel.
    """
    return np.log(_ORDINARY_SHARE * n_rows / (counts + 0.25)).clip(0, 3)


def _level_vectors(is_known: NDArray[np.bool_]) -> NDArray:
    """Put the known levels equally far apart, and the others at the origin."""
    if not (n_known := int(is_known.sum())):
        return np.zeros((len(is_known), 1))
    vectors = np.zeros((len(is_known), min(n_known, _LEVEL_WIDTH)))
    signs = np.random.default_rng(0).choice([-1, 1], (n_known, _LEVEL_WIDTH))
    is_narrow = n_known <= _LEVEL_WIDTH
    vectors[is_known] = np.eye(n_known) if is_narrow else signs / np.sqrt(_LEVEL_WIDTH)
    return vectors


def _fit_sparse(rows: Any, schema: TableSchema) -> SparseSpace:
    lengths = row_norms(rows)
    # Rows of one length, such as tf-idf, have had their columns weighted already.
    is_normalised = np.allclose(lengths[lengths > 0], lengths.max(), rtol=1e-3)
    n_rows = np.bincount(rows.indices, rows.data != 0, rows.shape[1])
    is_kept = n_rows >= MIN_ROWS
    factor = np.where(is_kept & (not is_normalised), 1 / fit_scaling(rows)["scale"], 1)
    if n_rows.all():
        # The columns are a vocabulary of these very rows. New rows lose their own
        # rare words to it, so the training rows must too.
        factor *= is_kept
    lengths = row_norms(_scaled(rows, factor))
    length = float(np.median(lengths[lengths > 0])) if lengths.any() else 1.0
    return SparseSpace(
        is_kept=is_kept,
        factor=factor,
        length=np.inf if is_normalised else length,
        origins=schema["numeric"],
    )


def _scaled(matrix: Any, factor: NDArray) -> sparse.csr_array:
    scaled = sparse.csr_array(matrix, dtype=np.float64, copy=True)
    scaled.data = np.nan_to_num(scaled.data * factor[scaled.indices]).clip(-1e12, 1e12)
    return scaled


def _sparse_coordinates(space: SparseSpace, numeric: Any) -> Any:
    """Scale rows to unit length, or long documents would be far from everything.

    An empty row gets a direction of its own, since it shares nothing with any row.
    """
    if sparse.issparse(numeric):
        scaled = _scaled(numeric, space["factor"])
        lengths = row_norms(scaled)[:, None]
    else:
        scaled = np.where(np.isnan(numeric), 0.0, numeric) * space["factor"]
        scaled = np.clip(scaled, -1e12, 1e12)
        lengths = np.sqrt(np.sum(scaled * scaled, axis=1, keepdims=True))
    size = np.log1p(lengths / space["length"]) / 2
    parts = [scaled * (1 / (lengths + 1e-100)), np.where(lengths > 0, 0.0, 1.0), size]
    if sparse.issparse(numeric):
        return sparse.hstack([sparse.csr_array(part) for part in parts], format="csr")
    return np.concatenate(parts, axis=1)


def storable(space: Any, points: Any) -> Any:
    """Take out of training rows what no prototype should hold.

    That is a wild cell's size, and the words that only a few documents have.
    """
    if not sparse.issparse(points):
        return points.clip(-100, 100)
    points = sparse.csr_array(points * np.r_[space["is_kept"], True, True])
    points.eliminate_zeros()
    return points
