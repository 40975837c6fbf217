"""Checks of probability arrays, with an allowance for how they were rounded."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .chunks import row_chunks
from .validation import to_float_array

BASE_TOLERANCE = 1e-3


def as_score_matrix(scores: Any, name: str) -> NDArray:
    """Read scores as a float array with two axes; one column may come flat."""
    values = to_float_array(scores, name)
    if values.ndim == 1:
        values = values[:, None]
    if values.ndim != 2 or 0 in values.shape:
        raise ValueError(
            f"{name} must have shape (n_samples, n_classes), or (n_samples,) for two "
            f"classes, with at least 1 row and 1 column; got shape {values.shape}."
        )
    return values


def sum_tolerance(proba: NDArray) -> float:
    """Return how far rounding, as these values show it, can move a row's sum."""
    n_rows, n_columns = proba.shape

    def all_rows(test: Any) -> bool:
        chunks = (slice(0, 16), *row_chunks(n_rows, 32 * n_columns))
        return all(test(proba[rows].astype(np.float64)) for rows in chunks)

    def has_decimals(count: int) -> bool:
        return all_rows(lambda p: (np.abs(p - p.round(count)) < 1e-7).all())

    with np.errstate(invalid="ignore", over="ignore"):
        decimals = next((d for d in range(6) if has_decimals(d)), None)
        # Zeros and ones alone are votes or multilabel marks, not rounded values.
        if decimals:
            return BASE_TOLERANCE + n_columns * 10.0**-decimals / 2
        was_bfloat16 = all_rows(
            lambda p: not (p.astype(np.float32).view(np.uint32) & 0xFFFF).any()
        )
    return BASE_TOLERANCE + 2.0**-8 * was_bfloat16


def check_probability_rows(
    proba: NDArray, name: str, tolerance: float | None, first_row: int = 0
) -> None:
    """Refuse values outside [0, 1] and, given a `tolerance`, sums far from 1."""
    if not (proba.min() >= -BASE_TOLERANCE and proba.max() <= 1 + BASE_TOLERANCE):
        inside = (proba >= -BASE_TOLERANCE) & (proba <= 1 + BASE_TOLERANCE)
        row, column = np.argwhere(~inside)[0]
        value = proba[row, column]
        if not np.isfinite(value):
            raise ValueError(
                f"{name} contains NaN or infinity, first in row {first_row + row}. "
                "Drop such rows, or fix the model that scored them."
            )
        raise ValueError(
            f"{name} must be probabilities in [0, 1], but row {first_row + row} holds "
            f"{value:.6g}. These look like logits: apply a softmax first, or give a "
            'calibrator estimator="logits".'
        )
    if tolerance is None or proba.shape[1] == 1:
        return
    total = np.einsum("nk->n", proba)
    off = (np.abs(total - 1) > tolerance) | (total <= 0)
    if off.any():
        raise ValueError(
            f"The rows of {name} must sum to 1 within {tolerance:.3g}, but row "
            f"{first_row + off.argmax()} sums to {total[off.argmax()]:.6g}. These look "
            "like multilabel scores or logits: treat each label as a two-class "
            "problem, or normalise the rows."
        )


def normalize_rows(proba: NDArray) -> NDArray[np.float64]:
    """Return checked probabilities as new float64 rows that sum to 1.

    One column is read as the second of two classes. Rows that are right to the
    precision of their type keep their values, so that tied scores stay tied.
    """
    precision = 1e-6 if proba.dtype == np.float32 else 1e-12
    proba = np.maximum(proba, 0, dtype=np.float64)
    if proba.shape[1] == 1:
        second = np.minimum(proba[:, 0], 1)
        return np.stack([1 - second, second]).T
    total = np.einsum("nk->n", proba)
    off = np.abs(total - 1) > precision
    proba[off] /= total[off, None]
    return np.minimum(proba, 1, out=proba)


def check_probabilities(
    proba: Any, name: str, *, check_sum: bool = True
) -> NDArray[np.float64]:
    """Return probabilities from any container as a new (n, K) float64 array."""
    values = as_score_matrix(proba, name)
    check_probability_rows(values, name, sum_tolerance(values) if check_sum else None)
    if check_sum or values.shape[1] == 1:
        return normalize_rows(values)
    return np.clip(values, 0, 1, dtype=np.float64)
