"""Ridge regression of the labels on features, on top of the calibrated scores."""

from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import minimize

from .problem import Candidate, Problem, slope_curvature

# The prior standard deviations of the change in the logits that are tried in turn,
# until the held-out loss is this many nats above its best.
_STRENGTHS = (0.1, 0.3, 0.7, 1.5, 4.0, 10.0)
_CLEARLY_WORSE = 3.0
# Weak priors on the intercepts and on the logarithm of the slope.
_INTERCEPT_PRECISION = 1.0
_SLOPE_PRECISION = 10.0


class Linear(TypedDict):
    """A change of ``features @ coef.T + intercept + slope * centred scores``."""

    coef: NDArray
    intercept: NDArray
    slope: float


class _Solution(NamedTuple):
    coef: NDArray
    intercept: NDArray
    log_slope: NDArray


def sum_over_rows(values: NDArray, features: Any) -> NDArray:
    """Return ``values @ features`` as one matrix product, for any leading axes."""
    product = values.reshape(-1, values.shape[-1]) @ features
    return product.reshape(*values.shape[:-1], features.shape[1])


def squared(features: Any) -> Any:
    """Square each entry of a dense or sparse matrix."""
    return features.power(2) if sparse.issparse(features) else np.square(features)


class Ridge:
    """Softmax regression with the scores as an offset, for all the fits at once.

    The scores get a slope too, which is kept positive so that it cannot reverse them.
    """

    def __init__(self, problem: Problem, features: Any) -> None:
        self.problem = problem
        self.features = features.astype(problem.dtype, copy=False)
        weight, squares = problem.fit_weight[-1], squared(self.features)
        by_row = problem.curvature * weight
        total = by_row.sum(axis=1, keepdims=True) + _INTERCEPT_PRECISION
        # Measured from these means, the features do not pull against the intercepts,
        # which saves the solver many steps.
        self._means = sum_over_rows(by_row, self.features) / total
        #: The loss's second derivative in each coefficient, at the start.
        self.curvature = sum_over_rows(by_row, squares) - total * self._means**2
        self.curvature = np.maximum(self.curvature, 0)
        #: The mean square of each feature.
        self.power = weight @ squares / weight.sum()
        self._other_curvature = (
            total.ravel(),
            slope_curvature(problem.proba, problem.centred) @ weight + _SLOPE_PRECISION,
        )

    def normalise(self, variance: NDArray) -> NDArray:
        """Scale prior variances so that the change in a logit has the variance 1."""
        return variance / np.maximum(variance @ self.power, 1e-12)[:, None]

    def search(self, variance: NDArray, refit_noise: Any) -> Candidate:
        """Cross-validate the strength of a prior with these relative variances.

        `variance` has shape (n_fits, n_features). `refit_noise` is taken off the
        held-out changes: see `intercept_noise`.
        """
        variance = self.normalise(variance)
        solution, best, least = None, None, np.inf
        for strength in _STRENGTHS:
            solution = self.solve(strength**2 * variance, solution)
            held_out = self.problem.held_out(self.change(solution)) - refit_noise
            loss = self.problem.losses(held_out).sum()
            if loss < least:
                least, best = loss, (solution, held_out, strength)
            elif loss > least + _CLEARLY_WORSE:
                break
        assert best is not None
        (coef, intercept, log_slope), held_out, strength = best
        slope = float(np.expm1(log_slope[-1]))
        linear = Linear(coef=coef[-1].copy(), intercept=intercept[-1], slope=slope)
        return Candidate(linear, held_out, f"prior scale {strength:g}")

    def change(self, solution: _Solution) -> NDArray:
        """Return what each fit adds to the scores of all rows."""
        problem = self.problem
        coef, intercept, log_slope = (part.astype(problem.dtype) for part in solution)
        change = np.expm1(log_slope)[:, None, None] * problem.centred
        change += intercept[:, :, None]
        product = self.features @ coef.reshape(-1, coef.shape[-1]).T
        change += product.T.reshape(change.shape)
        return change

    def solve(self, variance: NDArray, start: _Solution | None = None) -> _Solution:
        """Minimise the summed log loss under a normal prior on the coefficients."""
        problem = self.problem
        precision = 1 / np.maximum(variance, 1e-12)[:, None]
        shape = (problem.n_fits, problem.n_classes)
        # L-BFGS works on one vector, scaled to make the curvature about 1 throughout.
        curvatures = (
            self.curvature + precision,
            np.broadcast_to(self._other_curvature[0], shape),
            np.broadcast_to(self._other_curvature[1], shape[:1]),
        )
        unit = _flatten(curvatures) ** -0.5
        ends = np.cumsum([part.size for part in curvatures])[:-1]
        priors = _flatten(
            (
                np.broadcast_to(precision, curvatures[0].shape),
                np.full(shape, _INTERCEPT_PRECISION),
                np.full(shape[0], _SLOPE_PRECISION),
            )
        )

        def unflatten(x: NDArray) -> _Solution:
            coef, intercept, log_slope = np.split(x, ends)
            coef = coef.reshape(curvatures[0].shape)
            intercept = intercept.reshape(shape) - (coef * self._means).sum(axis=2)
            return _Solution(coef, intercept, log_slope)

        def objective(scaled: NDArray) -> tuple[float, NDArray]:
            x = scaled * unit
            solution = unflatten(x)
            loss, error = problem.evaluate(self.change(solution))
            error -= problem.labels
            error *= problem.fit_weight[:, None]
            by_slope = error.reshape(shape[0], -1) @ problem.centred.ravel()
            by_intercept = error.sum(axis=2, keepdims=True)
            gradient = (
                sum_over_rows(error, self.features) - by_intercept * self._means,
                by_intercept,
                by_slope * np.exp(solution.log_slope),
            )
            return loss + priors @ x**2 / 2, (_flatten(gradient) + priors * x) * unit

        first = np.zeros(len(unit))
        if start is not None:
            centred = start.intercept + (start.coef * self._means).sum(axis=2)
            first = _flatten(start._replace(intercept=centred)) / unit
        # Stopping early only regularises further, and the folds judge the result.
        options = {"ftol": 1e-5, "maxiter": 60, "maxcor": 5}
        found = minimize(objective, first, jac=True, method="L-BFGS-B", options=options)
        return unflatten(found.x * unit)


def intercept_noise(problem: Problem) -> Any:
    """Return the held-out change of a fit without features, if that is only noise.

    The score map has seen the tested rows, so refitting its intercepts and slope
    without them looks worse by about a nat for each class. That says nothing against
    the features, and is taken off their held-out changes.
    """
    ridge = Ridge(problem, np.zeros((problem.n_rows, 1)))
    change = problem.held_out(ridge.change(ridge.solve(np.ones((problem.n_fits, 1)))))
    return change if problem.losses(change).sum() > problem.losses(0).sum() else 0.0


def _flatten(parts: Any) -> NDArray[np.float64]:
    return np.concatenate([np.ravel(part) for part in parts], dtype=np.float64)
