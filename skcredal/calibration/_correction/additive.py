"""A correction that adds up one effect for each column."""

from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..._utils.scaling import column_quantiles, fit_robust_scaling
from ..._utils.table import Table, one_hot
from .inputs import NARROW, squash
from .problem import Problem
from .ridge import Ridge, squared, sum_over_rows

_KNOT_LEVELS = np.array([0, 0.05, 0.275, 0.5, 0.725, 0.95, 1])
# A column stands out if its errors exceed chance by this many standard deviations.
_STANDS_OUT = 2.0


class AdditiveBasis(TypedDict):
    """Indicators of the levels, and a linear spline of each number.

    The numbers of a wide table, such as embeddings or word counts, have no `knots`
    and enter linearly, after scaling.
    """

    n_codes: list[int]
    knots: list[NDArray] | None
    centre: NDArray
    scale: NDArray


def fit_additive_basis(
    table: Table, n_codes: list[int], weight: NDArray
) -> AdditiveBasis:
    """Place the knots at quantiles, or find the scales of a wide table."""
    if table.numeric.shape[1] > NARROW:
        centre, scale = fit_robust_scaling(table.numeric, weight)
        return AdditiveBasis(n_codes=n_codes, knots=None, centre=centre, scale=scale)
    knots = [
        np.unique(column_quantiles(values, weight, _KNOT_LEVELS))
        for values in table.numeric.T
    ]
    unused = np.empty(0)
    return AdditiveBasis(n_codes=n_codes, knots=knots, centre=unused, scale=unused)


def additive_features(basis: AdditiveBasis, table: Table) -> Any:
    """Return the basis at some rows, dense unless it is nearly all zeros."""
    if basis["knots"] is None:
        numbers = squash(table.numeric, basis["centre"], basis["scale"])
    else:
        numbers = _splines(table.numeric, basis["knots"])
    if not basis["n_codes"]:
        return numbers
    levels = one_hot(table.codes, basis["n_codes"])
    if sparse.issparse(numbers) or levels.shape[1] > 4 * NARROW:
        return sparse.hstack([sparse.csr_array(numbers), levels], format="csr")
    return np.hstack([numbers, levels.astype(np.float32).toarray()])


def _splines(numeric: NDArray, knots: list[NDArray]) -> NDArray:
    """Share each value between its two nearest knots; NaN has a slot of its own."""
    rows, start = np.arange(len(numeric)), 0
    out = np.zeros((len(numeric), sum(len(k) + 1 for k in knots)), dtype=np.float32)
    for values, edges in zip(numeric.T, knots, strict=True):
        place = np.interp(values, edges, np.arange(1.0, len(edges) + 1))
        place[np.isnan(values)] = 0
        below = place.astype(np.intp)
        out[rows, start + np.minimum(below + 1, len(edges))] = place - below
        out[rows, start + below] = 1 - (place - below)
        start += len(edges) + 1
    return out


def column_variances(problem: Problem, ridge: Ridge, basis: AdditiveBasis) -> NDArray:
    """Estimate how large each column's effect is, from each fit's own rows.

    One penalty for all would shrink a column that the classifier ignored as much as
    the many that need nothing. If a coefficient has the variance v, its gradient g
    and curvature h satisfy ``E[g²] = h + v h²``, which is solved for each column.
    """
    knots = basis["knots"]
    sizes = [1] * len(basis["scale"]) if knots is None else [len(k) + 1 for k in knots]
    sizes += basis["n_codes"]
    starts, weight = np.cumsum([0, *sizes[:-1]]), problem.fit_weight[:, None]
    gradient = sum_over_rows((problem.labels - problem.proba) * weight, ridge.features)
    curvature = sum_over_rows(problem.curvature * weight, squared(ridge.features))
    excess, spread = (
        np.add.reduceat(part.sum(axis=1), starts, axis=1)
        for part in (
            gradient.astype(float) ** 2 - curvature,
            curvature.astype(float) ** 2,
        )
    )
    # The classes' gradients sum to zero, so they vary more than independent ones.
    noise = np.sqrt(2 * spread * problem.n_classes / (problem.n_classes - 1))
    variance = np.maximum(excess - _STANDS_OUT * noise, 0) / (spread + 1)
    return variance.repeat(sizes, axis=1)
