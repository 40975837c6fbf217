"""The sparse variational model of Gaussian process calibration.

The latent function is ``g(x) = x / T + f(x)``, and `f` has an RBF prior. The inducing
values are whitened, so their prior is standard normal and ``q = N(mean, covariance)``.
All that depends on `x` is tabulated on a grid over the unit interval, so a pass over
the scores is a look-up, a softmax and a few sparse products.

With two classes ``g(x1) - g(x0)`` is odd in the margin, and so cannot move the base
rate. The kernel then has a constant term for the second class against the first, which
is one more whitened value, and each class has its own copy of the grid.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.sparse import csr_array

from ..._utils.chunks import row_chunks
from ..._utils.numerics import row_max, row_sum, warn_not_converged

N_CELLS = 2049
_MAX_ITER = 300
_AMPLITUDES = np.geomspace(0.02, 40, 23)


def _rbf(a: NDArray, b: NDArray, length_scale: float) -> NDArray:
    return np.exp(-0.5 * ((a[:, None] - b) / length_scale) ** 2)


def _whitened(grid: NDArray, inducing: NDArray, length_scale: float) -> NDArray:
    """Return features whose products are the kernel as the inducing points see it."""
    gram = _rbf(inducing, inducing, length_scale) + 1e-8 * np.eye(len(inducing))
    return np.linalg.solve(
        np.linalg.cholesky(gram), _rbf(inducing, grid, length_scale)
    ).T


@lru_cache(maxsize=16)
def kernel_tables(n_inducing: int, length_scale: float) -> tuple[NDArray, NDArray]:
    """Factor the unit kernel on the grid into an inducing and a residual part.

    The residual is what the inducing values leave unexplained. A smooth kernel has
    few such directions, so full covariances need no n_classes x n_classes matrix.
    """
    grid = np.linspace(0, 1, N_CELLS)
    inducing = (np.arange(n_inducing) + 0.5) / n_inducing
    dense = np.r_[inducing, np.linspace(0, 1, int(4 / length_scale) + 8)]
    # A Cholesky factor's leading columns do not depend on the later points.
    features, rest = np.hsplit(_whitened(grid, dense, length_scale), [n_inducing])
    variance, axes = np.linalg.eigh(rest.T @ rest / N_CELLS)
    return np.ascontiguousarray(features), rest @ axes[:, variance > 1e-9]


@dataclass(frozen=True)
class GridData:
    """Scores as the prior mean and the grid cell of each, with labels and weights."""

    prior: NDArray
    cell: NDArray
    y: NDArray
    weight: NDArray
    has_intercept: bool = False
    """Whether the second of two classes has the cells from `N_CELLS` on."""

    def tables(self, n_inducing: int, length_scale: float) -> tuple[NDArray, NDArray]:
        """Return `kernel_tables` with a row for each of the cells in use."""
        features, residual = kernel_tables(n_inducing, length_scale)
        if not self.has_intercept:
            return features, residual
        half = np.full((N_CELLS, 1), 0.5)
        features = np.block([[features, -half], [features, half]])
        return features, np.vstack([residual, residual])


def _covariance_factor(curvature: NDArray) -> NDArray:
    """Return a factor of ``inverse(I + curvature)``.

    Under a large total weight, rounding leaves the inverse itself indefinite.
    """
    precision = np.eye(len(curvature)) + curvature
    return np.linalg.inv(np.linalg.cholesky(precision)).T


class Evaluation(NamedTuple):
    """The data's terms of the objective at one `mean`."""

    log_likelihood: float
    gradient: NDArray
    """Of the whole objective in `mean`, if a covariance was given."""
    hessian: NDArray
    """Of minus the log-likelihood."""
    cost: NDArray
    """The inducing covariance S lowers the objective by ``trace(cost @ S) / 2``."""
    residual_cost: float

    def objective(self, mean: NDArray, covariance: NDArray) -> float:
        """Return the approximate expected log-likelihood minus the KL divergence."""
        spread = np.sum(self.cost * covariance) + self.residual_cost
        divergence = np.trace(covariance) + mean @ mean - len(mean)
        divergence -= np.linalg.slogdet(covariance)[1]
        return float(self.log_likelihood - (spread + divergence) / 2)

    def best_covariance(self) -> NDArray:
        factor = _covariance_factor(self.cost)
        return factor @ factor.T


def evaluate(
    data: GridData,
    features: NDArray,
    residual: NDArray,
    is_full: bool,
    mean: NDArray,
    covariance: NDArray | None = None,
) -> Evaluation:
    """Make one pass over the scores.

    Without a `covariance` the gradient is that of the log-likelihood and prior alone.
    """
    n_classes, (n_cells, n_inducing) = data.prior.shape[1], features.shape
    table = features @ mean
    factor = residual
    if covariance is not None:
        factor = np.hstack([residual, features @ np.linalg.cholesky(covariance)])
    variance = np.sum(factor**2, axis=1)
    both = np.hstack([features, factor]) if is_full else features

    log_likelihood = 0.0
    cell_gradient, mass, square = np.zeros((3, n_cells))
    moments = np.zeros((both.shape[1], both.shape[1]))
    for rows in row_chunks(len(data.y), 160 * n_classes + 16 * both.shape[1]):
        cell, weight = data.cell[rows].astype(np.intp), data.weight[rows, None]
        labels = np.arange(len(cell)), data.y[rows]
        logits = table.take(cell)
        logits += data.prior[rows]
        logits -= row_max(logits)
        proba = np.exp(logits)
        total = row_sum(proba)
        proba /= total
        log_likelihood += weight[:, 0] @ (logits[labels] - np.log(total[:, 0]))

        flat, starts = cell.ravel(), np.arange(0, cell.size + 1, n_classes)
        by_cell = csr_array((proba.ravel(), flat, starts), shape=(len(cell), n_cells))
        average = by_cell @ both
        moments += average.T @ (weight * average)
        mass += by_cell.T @ weight[:, 0]
        cell_gradient += np.bincount(cell[labels], weight[:, 0], n_cells)
        if not is_full:
            square += np.bincount(flat, (proba * proba * weight).ravel(), n_cells)
        if covariance is None:
            continue
        # The term (p'Cp - diag(C)'p) / 2 has the derivative a = Cp - diag(C) / 2 in p,
        # and so p * (a - p'a) in the logits.
        if is_full:
            shared = average[:, n_inducing:]
            cell_gradient += np.sum((by_cell.T @ (weight * shared)) * factor, axis=1)
            inner = row_sum(shared**2)[:, 0] - by_cell @ variance / 2
            cell_gradient -= by_cell.T @ (weight[:, 0] * inner)
        else:
            inner = np.einsum("nk,nk,nk->n", variance.take(cell), proba, proba - 0.5)
            cell_gradient -= by_cell.T @ (weight[:, 0] * inner)
    cell_gradient -= mass
    if covariance is not None:
        cell_gradient += variance * (square - mass / 2)

    hessian = (features.T * mass) @ features - moments[:n_inducing, :n_inducing]
    residual_cost = (mass - square) @ np.sum(residual**2, axis=1)
    if is_full:
        residual_cost -= np.diag(moments)[n_inducing:][: residual.shape[1]].sum()
    cost = hessian if is_full else (features.T * (mass - square)) @ features
    return Evaluation(
        log_likelihood, features.T @ cell_gradient - mean, hessian, cost, residual_cost
    )


class Posterior(NamedTuple):
    """A kernel with its variational parameters and objective."""

    length_scale: float
    amplitude: float
    mean: NDArray
    covariance: NDArray
    objective: float


def _best_amplitude(point: Evaluation, values: NDArray) -> float:
    """Maximise the objective over the amplitude, with a quadratic log-likelihood."""
    curvature, axes = np.linalg.eigh(point.hessian)
    signal = (axes.T @ (point.gradient + values + point.hessian @ values)) ** 2
    scale = _AMPLITUDES[:, None] ** 2
    fit = signal * scale / (1 + scale * np.maximum(curvature, 0))
    complexity = np.log1p(scale * np.maximum(np.linalg.eigvalsh(point.cost), 0))
    bound = (fit - complexity).sum(axis=1) - scale[:, 0] * point.residual_cost
    return float(_AMPLITUDES[np.argmax(bound >= bound.max() - 1e-6)])


def fit_mode(
    data: GridData,
    n_inducing: int,
    length_scale: float,
    is_full: bool,
    start: Posterior | None,
) -> Posterior:
    """Alternate between the amplitude and Newton steps, from another kernel's mode."""
    features, residual = data.tables(n_inducing, length_scale)
    eye, values = np.eye(features.shape[1]), np.zeros(features.shape[1])
    if start is not None:
        table = data.tables(n_inducing, start.length_scale)[0] @ start.mean
        gram = features.T @ features + 1e-2 * eye
        values = np.linalg.solve(gram, features.T @ (start.amplitude * table))
    point = evaluate(data, features, residual, is_full, values)
    for _ in range(20):
        amplitude = _best_amplitude(point, values)
        gradient = point.gradient + values - values / amplitude**2
        step = np.linalg.solve(point.hessian + eye / amplitude**2, gradient)
        if gradient @ step < 0.05:
            break
        before = point.log_likelihood - values @ values / (2 * amplitude**2)
        for _ in range(30):
            trial = values + step
            point = evaluate(data, features, residual, is_full, trial)
            if point.log_likelihood - trial @ trial / (2 * amplitude**2) >= before:
                break
            step /= 3
        values = trial
    point = point._replace(
        cost=amplitude**2 * point.cost, residual_cost=amplitude**2 * point.residual_cost
    )
    mean, covariance = values / amplitude, point.best_covariance()
    return Posterior(
        length_scale, amplitude, mean, covariance, point.objective(mean, covariance)
    )


def maximize(data: GridData, is_full: bool, start: Posterior) -> Posterior:
    """Climb to the objective's maximum in the mean and the covariance.

    The best covariance for a mean has a closed form, so only the mean is searched:
    by BFGS, in coordinates that make the likelihood's Hessian the identity.
    """
    eye = np.eye(len(start.mean))
    tables = data.tables(len(eye) - data.has_intercept, start.length_scale)
    features, residual = (start.amplitude * table for table in tables)
    first = evaluate(data, features, residual, is_full, start.mean)
    axes = _covariance_factor(first.hessian)
    visited = {}

    def loss(offset: NDArray) -> tuple[float, NDArray]:
        mean = start.mean + axes @ offset
        point = (
            evaluate(data, features, residual, is_full, mean) if offset.any() else first
        )
        covariance = point.best_covariance()
        point = evaluate(data, features, residual, is_full, mean, covariance)
        value = point.objective(mean, covariance)
        visited[offset.tobytes()] = start._replace(
            mean=mean, covariance=covariance, objective=value
        )
        return -value, -axes.T @ point.gradient

    # The gradient is in units of posterior standard deviations.
    tolerance = np.clip(1e-8 * data.prior.size, 1e-4, 1e-2)
    options = {"gtol": tolerance, "maxiter": _MAX_ITER}
    result = minimize(
        loss, np.zeros(len(eye)), jac=True, method="BFGS", options=options
    )
    if not np.abs(result.jac).max() <= (tolerance if result.nit == _MAX_ITER else 0.05):
        warn_not_converged("the Gaussian process")
    return visited[result.x.tobytes()]
