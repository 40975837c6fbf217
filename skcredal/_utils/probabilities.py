"""Checks of probabilities and logits, and which class each column stands for."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .chunks import row_chunks
from .numerics import replace_where, row_sum
from .validation import column_names, to_float_array
from .warnings import warn

BASE_TOLERANCE = 1e-3
# Masks are often written as the most negative float; such a logit is a zero.
LARGEST_LOGIT = 1e30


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
    total = row_sum(proba)
    proba = replace_where(np.abs(total - 1) > precision, proba, np.divide, proba, total)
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


def check_scores(
    values: NDArray, is_logits: bool, tolerance: float, name: str, first_row: int = 0
) -> bool:
    """Check a matrix of scores, and say whether any stands for a probability of 0."""
    has_zeros = False
    for rows in row_chunks(len(values), 16 * values.shape[1]):
        chunk, start = values[rows], first_row + rows.start
        if is_logits:
            has_zeros |= _check_logits(chunk, name, start)
        else:
            check_probability_rows(chunk, name, tolerance, start)
            has_zeros |= bool(chunk.min() <= 0)
    return has_zeros


def _check_logits(logits: NDArray, name: str, first_row: int) -> bool:
    """Refuse logits that give no distribution, and say whether any is a zero."""
    if not logits.max() < LARGEST_LOGIT:
        row = first_row + np.argmin((logits < LARGEST_LOGIT).all(axis=1))
        raise ValueError(
            f"{name} contains NaN, +inf or a logit above {LARGEST_LOGIT:g}, first "
            f"in row {row}. Drop such rows, or fix the model that scored them."
        )
    if logits.min() >= -LARGEST_LOGIT:
        return False
    is_empty = (logits < -LARGEST_LOGIT).all(axis=1)
    if logits.shape[1] > 1 and is_empty.any():
        raise ValueError(
            f"{name} is -inf for every class in row {first_row + is_empty.argmax()}, "
            "which leaves no class possible. Drop such rows."
        )
    return True


def warn_if_probabilities(logits: NDArray) -> None:
    """Warn if what should be logits is all probabilities, beyond chance."""
    n_rows, n_columns = logits.shape
    if n_rows < (2 if n_columns > 1 else 20):
        return
    for chunk in (logits[:16], logits):
        is_within = chunk.min() >= 0 and chunk.max() <= 1.01
        if not is_within or (n_columns > 1 and np.abs(row_sum(chunk) - 1).max() > 1e-2):
            return
    if n_columns > 1:
        evidence = 'Every row of these "logits" is non-negative and sums to 1'
    elif np.ptp(logits) > 0:
        evidence = 'All these "logits" lie between 0 and 1'
    else:
        return
    warn(
        f"{evidence}, so they look like probabilities. If they are, fit with "
        'estimator="probabilities". A map that was fitted on logits needs logits, '
        "such as the classifier's decision_function."
    )


def check_width(values: NDArray, n_classes: int, name: str) -> None:
    """Refuse scores that do not have a column for each class."""
    if max(values.shape[1], 2) != n_classes:
        raise ValueError(
            f"{name} has {values.shape[1]} score columns, but there are {n_classes} "
            "classes. Pass one column for each class, and one row as shape "
            f"(1, {n_classes})."
        )


def classes_by_name(X: Any, classes: NDArray) -> NDArray | None:
    """Return the class of each score column, if a frame's header names them.

    A single column that is named after one of two classes is that class's score, so
    that class comes second. Names that are numerals do not count there, since 0 is
    what an unnamed column is called.
    """
    header, names = column_names(X), [str(label) for label in classes]
    if header is None:
        return None
    if len(header) == 1 and len(names) == 2 and not header[0].isdigit():
        header = [name for name in names if name != header[0]] + header
    if sorted(header) != sorted(names):
        return None
    position = {name: index for index, name in enumerate(names)}
    return classes[[position[name] for name in header]]
