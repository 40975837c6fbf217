"""The bounded sample of training rows that new rows are compared with."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MAX_ROWS = 10_000


class Sample(NamedTuple):
    """Distinct training rows, sorted by class."""

    #: Positions among the training rows.
    rows: NDArray[np.intp]
    #: Classes, numbered 0, 1, ... without gaps.
    labels: NDArray[np.intp]
    #: The weight of all the training rows that each one stands for.
    weight: NDArray[np.float64]
    #: For every training row, the position of its copy in the sample, or -1.
    position: NDArray[np.intp]
    #: For every training row, its group, or else a number shared with its copies.
    owner: NDArray[np.intp]
    #: For every training row, its owner's weight if that is all one row, else 0.
    copies: NDArray[np.float64]

    def alone(self) -> "Sample":
        """Return this sample as it is of a table that holds just its rows."""
        rows, own = np.arange(len(self.rows)), self.rows
        return self._replace(
            rows=rows, position=rows, owner=self.owner[own], copies=self.copies[own]
        )


def draw_sample(
    identity: NDArray,
    y: NDArray,
    weight: NDArray | None,
    groups: NDArray | None,
    rng: np.random.RandomState,
) -> Sample:
    """Merge the rows of equal `identity`, label and group, and keep `MAX_ROWS`.

    Heavy rows are the likelier to be kept. This is priority sampling (Duffield, Lund
    and Thorup 2007), whose adjusted weights sum to about the weight of any region.
    """
    weight = np.ones(len(y)) if weight is None else weight
    owner = _numbered(identity if groups is None else groups)
    distinct = _pairs(owner, identity)
    merged = _pairs(_numbered(y), distinct)
    rows = np.unique(merged, return_index=True)[1]
    totals: NDArray = np.bincount(merged, weight)

    kept = np.flatnonzero(totals)
    if len(kept) > MAX_ROWS:
        priority = totals / (1 - rng.random_sample(len(totals)))
        order = np.argsort(-priority)
        kept = np.sort(order[:MAX_ROWS])
        totals = np.maximum(totals, priority[order[MAX_ROWS]])
    position = np.full(len(rows), -1)
    position[kept] = np.arange(len(kept))

    owned = np.bincount(owner, weight)[owner]
    is_one_row = np.bincount(distinct, weight)[distinct] == owned
    return Sample(
        rows[kept],
        _numbered(y[rows[kept]]),
        totals[kept],
        position[merged],
        owner,
        np.where(is_one_row, owned, 0),
    )


def spread_out(n_rows: int, n_wanted: int) -> NDArray[np.intp]:
    """Pick evenly spaced positions, which stratifies rows that are sorted by class."""
    return np.linspace(0, n_rows - 1, min(n_rows, n_wanted)).round().astype(np.intp)


def count_owners(values: NDArray, owner: NDArray, n_values: int) -> NDArray[np.intp]:
    """Count the owners that have each of the integers below `n_values`."""
    first = np.unique(_pairs(values, owner), return_index=True)[1]
    return np.bincount(values[first], minlength=n_values)


def _numbered(keys: NDArray) -> NDArray[np.intp]:
    return np.unique(keys, return_inverse=True)[1]


def _pairs(first: NDArray, second: NDArray) -> NDArray[np.intp]:
    """Number the distinct pairs of integers in sorted order."""
    return _numbered(first.astype(np.int64) * (second.max(initial=0) + 1) + second)
