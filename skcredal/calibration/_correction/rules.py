"""Yes-or-no questions about one column, which trees split on and reports name."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._utils.scaling import column_quantiles

_THRESHOLD_LEVELS = np.r_[0.01, np.arange(1, 32) / 32, 0.99]
_MOST_LEVELS = 32


class Rules(NamedTuple):
    """The questions ``low < values[column] <= high``, in arrays of any one shape."""

    column: NDArray
    low: NDArray
    high: NDArray

    def take(self, index: Any) -> "Rules":
        """Return some of the rules."""
        return Rules(*(part[index] for part in self))

    def ask(self, values: NDArray) -> NDArray[np.bool_]:
        """Return the answers, with the rows of `rule_values` on the last axis."""
        picked = values[self.column]
        return (picked > self.low[..., None]) & (picked <= self.high[..., None])


def rule_values(numeric: NDArray, codes: NDArray) -> NDArray[np.float64]:
    """Return a column in each row: numbers, with infinity if missing, then codes."""
    values = np.empty((numeric.shape[1] + codes.shape[1], len(codes)))
    np.concatenate([numeric.T, codes.T], out=values)
    values[np.isnan(values)] = np.inf
    return values


def candidate_rules(values: NDArray, n_numeric: int, weight: NDArray) -> Rules:
    """List "at most a quantile" and "missing" for numbers, and the common levels."""
    found = []
    for column, cells in enumerate(values):
        if column < n_numeric:
            is_missing = np.isinf(cells)
            edges = column_quantiles(cells, weight * ~is_missing, _THRESHOLD_LEVELS)
            largest = cells.max(where=~is_missing, initial=-np.inf)
            found += [
                (column, -np.inf, edge) for edge in np.unique(edges[edges < largest])
            ]
            if is_missing.any():
                found.append((column, np.finfo(float).max, np.inf))
        else:
            counts = np.bincount(cells.astype(np.intp), weight)
            common = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
            found += [(column, code - 1, code) for code in common if counts[code]]
    columns, low, high = np.reshape(found, (-1, 3)).T
    return Rules(columns.astype(np.intp), low, high)
