"""The two corrections that are linear in a basis: additive effects, and a kernel.

The kernel model is fitted to the labels and not to the classifier's errors, because
those mislead when the scores come from folds: the classifiers that scored the training
rows have seen the tested labels, so their errors lean the other way.
"""

from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..._utils.chunks import row_chunks, stack_chunks
from ..._utils.scaling import Scaling, column_quantiles, fit_scaling, squash
from ..._utils.table import MIN_ROWS, Table, one_hot
from .inputs import NARROW
from .problem import Candidate, Problem, fit_factors
from .ridge import Linear, Ridge, squared, sum_over_rows

_KNOT_LEVELS = np.array([0, 0.05, 0.275, 0.5, 0.725, 0.95, 1])
# A column stands out if its errors exceed chance by this many standard deviations.
_STANDS_OUT = 2.0

_N_LANDMARKS = 256
# The landmarks' rows are chosen among this many draws.
_N_DRAWS = 20_000
# The prior standard deviations of the kernel model's logits that are tried in turn.
_STRENGTHS = (3.0, 10.0, 30.0)
# A typical landmark lies at this squared distance from its fifth neighbour. That makes
# the kernel narrow where the rows have few dimensions, within these factors.
_NEIGHBOUR_DISTANCE = 0.15
_NARROWING = (0.5, 3.0)
# Directions with a smaller eigenvalue add rounding error and nothing else.
_LEAST_EIGENVALUE = 1e-4


class Splines(TypedDict):
    """Linear B-splines, and an indicator of NaN for each column, with an entry each."""

    column: NDArray
    knot: NDArray
    #: One over the distances to the knots before and after; 0 if there is none.
    rise: NDArray
    fall: NDArray
    is_missing: NDArray


class Kernel(TypedDict):
    """A Gaussian kernel's landmarks, each of them the mean of several rows."""

    scaling: Scaling
    #: Each number's factor after squashing, and the landmarks' numbers after both.
    stretch: NDArray
    points: NDArray
    #: What a level adds to the squared distance from each landmark. Levels that no
    #: landmark has share a row, so the code ``c`` of column ``j`` is in the row
    #: ``level_rows[j][c]``.
    level_distances: NDArray
    level_rows: list[NDArray]


def pooled_quantiles(values: NDArray, weight: NDArray, levels: NDArray) -> NDArray:
    """Return a column's distinct quantiles, none of which is a value of few rows.

    A quantile that fewer than `MIN_ROWS` rows share is replaced by the mean of that
    many distinct values around it, so that a saved model holds nobody's own value.
    """
    is_finite = np.isfinite(values)
    distinct, counts = np.unique(values[is_finite].astype(float), return_counts=True)
    if len(distinct) < MIN_ROWS:
        return distinct[counts >= MIN_ROWS]
    quantiles = column_quantiles(values, weight * is_finite, levels)
    at = np.searchsorted(distinct, quantiles)
    first = np.clip(at - MIN_ROWS // 2, 0, len(distinct) - MIN_ROWS)
    means = distinct[first[:, None] + np.arange(MIN_ROWS)].mean(axis=1)
    return np.unique(np.where(counts[at] >= MIN_ROWS, quantiles, means))


def make_splines(knots: list[NDArray]) -> Splines:
    """Lay out the basis, given each column's rising knots."""
    entries: list[tuple] = []
    for column, own in enumerate(knots):
        slopes = np.r_[0, 1 / np.diff(own), 0]
        entries.append((column, 0, 0, 0, True))
        entries += [(column, k, *slopes[i : i + 2], False) for i, k in enumerate(own)]
    column, knot, rise, fall, is_missing = np.reshape(entries, (-1, 5)).T.copy()
    return Splines(
        column=column.astype(np.intp),
        knot=knot,
        rise=rise,
        fall=fall,
        is_missing=is_missing > 0,
    )


def spline_features(splines: Splines, numeric: NDArray) -> NDArray:
    """Share each value between its two nearest knots; NaN has a slot of its own."""
    offset = np.take(numeric, splines["column"], axis=1) - splines["knot"]
    hats = 1 + np.minimum(offset * splines["rise"], -offset * splines["fall"])
    present = np.where(splines["is_missing"], 0.0, np.maximum(hats, 0.0))
    return np.where(np.isnan(offset), splines["is_missing"] * 1.0, present)


class AdditiveBasis:
    """Indicators of the levels, and a linear spline of each number, at a table's rows.

    The numbers of a wide table, such as embeddings or word counts, enter linearly
    after `scaling`, and have no `splines`. `n_codes` counts each column's codes.
    """

    def __init__(self, table: Table, n_codes: list[int], weight: NDArray) -> None:
        numeric, n_rows = table.numeric, len(weight)
        self.splines: Splines | None = None
        self.scaling: Scaling | None = None
        if numeric.shape[1] > NARROW:
            self.scaling = fit_scaling(numeric, weight)
            numbers, sizes = squash(self.scaling, numeric), [1] * numeric.shape[1]
        else:
            knots = [pooled_quantiles(v, weight, _KNOT_LEVELS) for v in numeric.T]
            self.splines, sizes = make_splines(knots), [len(k) + 1 for k in knots]
            chunks = (
                spline_features(self.splines, numeric[rows]).astype(np.float32)
                for rows in row_chunks(n_rows, 32 * sum(sizes))
            )
            numbers = stack_chunks(chunks, n_rows)
        #: How many features each column has.
        self.sizes = sizes + n_codes
        levels = one_hot(table.codes, n_codes)
        self.features: Any
        if sparse.issparse(numbers) or levels.shape[1] > 4 * NARROW:
            self.features = sparse.hstack([sparse.csr_array(numbers), levels], "csr")
        else:
            self.features = np.hstack([numbers, levels.astype(np.float32).toarray()])

    def column_variances(self, problem: Problem) -> NDArray:
        """Estimate how large each column's effect is, from each fit's own rows.

        One penalty for all would shrink a column that the classifier missed as much
        as the many that need nothing. If a coefficient has the variance v, its
        gradient g and curvature h satisfy ``E[g²] = h + v h²``, which is solved for
        each column. The result has shape (n_fits, n_features).
        """
        starts, weight = np.cumsum([0, *self.sizes[:-1]]), problem.fit_weight[:, None]
        residuals = (problem.labels - problem.proba) * weight
        gradient = sum_over_rows(residuals, self.features).astype(float)
        curvature = sum_over_rows(problem.curvature * weight, squared(self.features))
        excess, spread = (
            np.add.reduceat(part.sum(axis=1), starts, axis=1)
            for part in (gradient**2 - curvature, curvature.astype(float) ** 2)
        )
        # The classes' gradients sum to zero, so they vary more than independent ones.
        noise = np.sqrt(2 * spread * problem.n_classes / (problem.n_classes - 1))
        variance = np.maximum(excess - _STANDS_OUT * noise, 0) / (spread + 1)
        return variance.repeat(self.sizes, axis=1)


def kernel_features(kernel: Kernel, table: Table) -> NDArray:
    """Return each row's similarity to each landmark."""
    points = squash(kernel["scaling"], table.numeric) * kernel["stretch"]
    distances = _squared_distances(points, kernel["points"])
    for j, rows in enumerate(kernel["level_rows"]):
        row = np.take(rows, table.codes[:, j])
        distances = distances + np.take(kernel["level_distances"], row, axis=0)
    return np.exp(-distances)


def _squared_distances(points: Any, others: Any) -> NDArray:
    norms = (points * points).sum(axis=1, keepdims=True)
    return points @ (-2 * others.T) + norms + (others * others).sum(axis=1)


def level_tables(
    cells: NDArray, n_codes: list[int], cost: float
) -> tuple[NDArray, list[NDArray], NDArray]:
    """Treat levels as indicators, and a landmark as the mean of its rows' indicators.

    `cells` holds the codes as (n_landmarks, n_rows, n_columns), and `cost` is the
    squared distance between two levels. Return a `Kernel`'s two tables, and what the
    levels add to the squared distances among the landmarks.
    """
    tables, rows = [np.empty((0, len(cells)))], []
    among = np.zeros((len(cells), len(cells)))
    for j, size in enumerate(n_codes):
        levels = np.unique(cells[:, :, j])
        # The last row is for the levels that no landmark has.
        shares = (cells[:, :, j] == np.r_[levels, -1][:, None, None]).mean(axis=2)
        own = np.full(size, len(levels))
        own[levels] = np.arange(len(levels))
        rows.append(own + sum(map(len, tables)))
        tables.append(cost / 2 * (1 - 2 * shares + (shares**2).sum(axis=0)))
        among += cost / 2 * _squared_distances(shares.T, shares.T)
    return np.vstack(tables), rows, among


def _nearby_rows(points: NDArray, codes: NDArray, cost: float) -> NDArray:
    """Form disjoint cells of `MIN_ROWS` rows, around the first rows that are free."""
    is_taken = np.zeros(len(points), dtype=bool)
    norms, cells = (points**2).sum(axis=1), []
    for _ in range(min(_N_LANDMARKS, len(points) // MIN_ROWS)):
        seed = is_taken.argmin()
        distances = norms - 2 * (points @ points[seed])
        distances += cost * (codes != codes[seed]).sum(axis=1)
        distances[is_taken] = np.inf
        cells.append(np.argpartition(distances, MIN_ROWS - 1)[:MIN_ROWS])
        is_taken[cells[-1]] = True
    return np.array(cells, dtype=np.intp)


def fit_kernel(
    problem: Problem, table: Table, n_codes: list[int], rng: np.random.RandomState
) -> tuple[Kernel, NDArray] | None:
    """Place landmarks, mostly where the classifier is unsure; add their Gram matrix.

    Each is the mean of `MIN_ROWS` distinct rows that lie close together, and no row
    is in two, so no row can be worked out from them. None if the rows are too few.
    """
    share = problem.weight / problem.weight.sum()
    scaling = fit_scaling(table.numeric, problem.weight)
    points = squash(scaling, table.numeric)
    variance = share @ (points - share @ points) ** 2
    varies = variance > 1e-12
    # Two random rows are then one unit apart on average, in squared distance.
    differ = sum(1 - np.sum(np.bincount(c, share) ** 2) for c in table.codes.T)
    total = 2 * max(varies.sum() + differ, 1e-12)
    stretch = varies / np.sqrt(total * np.maximum(variance, 1e-12))

    cumulative = np.cumsum(share * np.sqrt(problem.curvature.sum(axis=0) + 1e-12))
    drawn = np.searchsorted(cumulative, rng.random(_N_DRAWS) * cumulative[-1])
    contents = np.hstack([points[drawn] * varies, table.codes[drawn]])
    drawn = drawn[np.sort(np.unique(contents, axis=0, return_index=True)[1])]
    cells = drawn[_nearby_rows(points[drawn] * stretch, table.codes[drawn], 2 / total)]
    if len(cells) < 6:
        return None
    means = points[cells].mean(axis=1) * stretch
    by_level, level_rows, among = level_tables(table.codes[cells], n_codes, 2 / total)
    among += _squared_distances(means, means)
    spacing = max(np.median(np.sort(among, axis=1)[:, 5]), 1e-9)
    factor = np.clip(_NEIGHBOUR_DISTANCE / spacing, *_NARROWING)
    kernel = Kernel(
        scaling=scaling,
        stretch=stretch * np.sqrt(factor),
        points=means * np.sqrt(factor),
        level_distances=by_level * factor,
        level_rows=level_rows,
    )
    return kernel, np.exp(-among * factor)


def search_kernel(
    problem: Problem, table: Table, kernel: Kernel, gram: NDArray
) -> Candidate:
    """Fit the labels on Nyström features, and blend that model with the scores.

    The strength of its prior is cross-validated by the loss of that blend.
    """
    values, vectors = np.linalg.eigh(gram)
    kept = values > _LEAST_EIGENVALUE
    whitening = vectors[:, kept] / np.sqrt(values[kept])
    chunks = (
        (kernel_features(kernel, table.take(rows)) @ whitening).astype(problem.dtype)
        for rows in row_chunks(problem.n_rows, 32 * _N_LANDMARKS)
    )
    features = stack_chunks(chunks, problem.n_rows)
    mean = problem.fit_weight[-1] @ features / problem.fit_weight[-1].sum()
    features -= mean

    counts = np.bincount(problem.y, problem.weight, problem.n_classes) + 0.5
    base_rate = np.log(counts / counts.sum())
    blank = problem.with_scores(np.tile(base_rate, (problem.n_rows, 1)))
    ridge = Ridge(blank, features)
    variance = ridge.normalise(np.ones((problem.n_fits, features.shape[1])))
    scores = problem.log_proba[problem.tested]
    solution, found, losses = None, [], [np.inf]
    for strength in _STRENGTHS:
        solution = ridge.solve(strength**2 * variance, solution)
        own = blank.held_out(ridge.change(solution)) + base_rate
        slope, share = fit_factors(problem, np.array([scores, own]), [(-1, 1), (0, 2)])
        coef = share * solution.coef[-1]
        intercept = share * (solution.intercept[-1] + base_rate) - coef @ mean
        linear = Linear(
            coef=coef @ whitening.T,
            intercept=intercept + slope * problem.centre,
            slope=float(slope),
        )
        held_out = slope * scores + share * own
        found.append(Candidate(linear, held_out, f"prior scale {strength:g}"))
        losses.append(problem.losses(held_out).sum())
        # A weaker prior takes more steps, so the last one must have saved a nat.
        if not share or losses[-1] > losses[-2] - 1:
            break
    return found[np.argmin(losses[1:])]
