"""Penalised softmax regression of labels on their own scores, by Newton-CG.

The coefficients are one array. Its last row is the intercept; the rest is a matrix
that multiplies the scores from the right, or a single row that scales them.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import LinearOperator, cg

from ..._utils.chunks import row_chunks
from ..._utils.numerics import row_max, row_sum, warn_not_converged

_MAX_ITER = 100
_MAX_CG_ITER = 500
# From this many scores on, the work is done in float32 and to a looser tolerance,
# which is still far below the sampling error.
LARGE = 20_000


def _forward(x: NDArray, coef: NDArray) -> NDArray:
    out = x * coef[0] if len(coef) == 2 else x @ coef[:-1]
    out += coef[-1]
    return out


def _backward(x: NDArray, error: NDArray, n_rows: int) -> NDArray:
    slopes = np.einsum("nk,nk->k", x, error) if n_rows == 2 else x.T @ error
    return np.vstack([slopes, np.einsum("nk->k", error)])


class _Problem:
    """The loss and its derivatives, at the point last given to `evaluate`."""

    def __init__(
        self, x: NDArray, y: NDArray, weight: NDArray, start: NDArray, penalty: NDArray
    ) -> None:
        self.x, self.y, self.weight = x, y, weight
        self.start, self.penalty = start, penalty
        self.row_weight = weight.astype(x.dtype)[:, None]
        self.chunks = list(row_chunks(len(x), 24 * x.shape[1]))
        self.proba = np.empty_like(x)

    def evaluate(self, coef: NDArray) -> tuple[float, NDArray]:
        gradient = 2 * self.penalty * (coef - self.start)
        loss = np.sum(gradient * (coef - self.start)) / 2
        coef = coef.astype(self.x.dtype)
        for rows in self.chunks:
            x = self.x[rows]
            labels = np.arange(len(x)), self.y[rows]
            logits = _forward(x, coef)
            logits -= row_max(logits)
            # The cut-off keeps float32 clear of denormal numbers, which are slow.
            proba = np.exp(np.maximum(logits, -40), out=self.proba[rows])
            total = row_sum(proba)
            proba /= total
            loss += self.weight[rows] @ (np.log(total[:, 0]) - logits[labels])
            error = np.multiply(proba, self.row_weight[rows], out=logits)
            error[labels] -= self.row_weight[rows, 0]
            gradient += _backward(x, error, len(coef))
        return float(loss), gradient

    def hessian_times(self, direction: NDArray) -> NDArray:
        out = 2 * self.penalty * direction
        direction = direction.astype(self.x.dtype)
        for rows in self.chunks:
            x, proba = self.x[rows], self.proba[rows]
            change = _forward(x, direction)
            change -= np.einsum("nk,nk->n", change, proba)[:, None]
            change *= proba
            change *= self.row_weight[rows]
            out += _backward(x, change, len(direction))
        return out

    def preconditioner(self) -> Callable[[NDArray], NDArray]:
        """Invert each class's curvature, treating its centred scores as independent."""
        first, second = np.zeros((2, *self.start.shape))
        for rows in self.chunks:
            x, proba = self.x[rows], self.proba[rows]
            curvature = (1 - proba) * proba * self.row_weight[rows]
            first += _backward(x, curvature, len(first))
            second += _backward(x * x, curvature, len(first))
        mass, bias_penalty = first[-1] + 1e-30, 2 * self.penalty[-1]
        mean = first[:-1] / mass
        spread = np.maximum(second[:-1] - first[:-1] * mean, 1e-6 * second[:-1])
        # That is a diagonal plus one outer product, so Sherman-Morrison applies.
        diagonal = np.vstack([spread + 2 * self.penalty[:-1], bias_penalty])
        vector = np.vstack([mean, np.ones_like(mass)])
        scaled = vector / diagonal
        factor = 1 / (1 / mass + np.sum(vector * scaled, axis=0))
        return lambda r: r / diagonal - scaled * (factor * np.sum(scaled * r, axis=0))


def _newton_step(problem: _Problem, gradient: NDArray, loss: float) -> NDArray:
    """Solve the Newton equations by conjugate gradients, more exactly near the end."""
    precondition = problem.preconditioner()

    def flattened(function: Callable[[NDArray], NDArray]) -> LinearOperator:
        return LinearOperator(
            (gradient.size, gradient.size),
            lambda vector: function(vector.reshape(gradient.shape)).ravel(),
            dtype=np.float64,
        )

    expected_gain = max(np.vdot(gradient, precondition(gradient)), 0)
    step, _ = cg(
        flattened(problem.hessian_times),
        -gradient.ravel(),
        rtol=np.clip((expected_gain / loss) ** 0.25, 1e-4, 0.17),
        maxiter=_MAX_CG_ITER,
        M=flattened(precondition),
    )
    return step.reshape(gradient.shape)


def fit_softmax_regression(
    x: NDArray, y: NDArray, weight: NDArray, start: NDArray, penalty: NDArray
) -> NDArray:
    """Minimise the summed log loss plus ``sum(penalty * (coef - start)**2)``."""
    problem = _Problem(x, y, weight, start, penalty)
    tolerance, noise = (2e-5, 1e-6) if x.dtype == np.float32 else (1e-13, 1e-12)
    coef = start
    loss, gradient = problem.evaluate(coef)
    for _ in range(_MAX_ITER):
        step = _newton_step(problem, gradient, loss + 1)
        gain = -np.vdot(gradient, step)
        if gain <= tolerance * (loss + 1):
            return coef + step
        for _ in range(40):
            trial, trial_gradient = problem.evaluate(coef + step)
            if trial <= loss - 1e-4 * gain + noise * (loss + 1):
                break
            step, gain = step / 2, gain / 2
        else:
            break
        coef, loss, gradient = coef + step, trial, trial_gradient
    warn_not_converged("vector or matrix scaling")
    return coef
