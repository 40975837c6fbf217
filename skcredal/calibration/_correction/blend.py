"""Factors for changes to the scores, fitted on the held-out rows."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from .problem import Problem


def fit_factors(
    problem: Problem,
    changes: NDArray,
    bounds: list[tuple[float, float]],
    penalty: float = 1.0,
) -> NDArray:
    """Return the factors of held-out changes whose sum has the least loss.

    The penalty, in nats for a factor of 1, shrinks the changes that save little and
    spreads the weight over those that do equally well.
    """
    changes = np.ascontiguousarray(changes.transpose(0, 2, 1))
    scores, labels = (
        problem.log_proba[problem.tested].T,
        problem.labels[:, problem.tested],
    )
    scores, weight = np.ascontiguousarray(scores), problem.test_weight

    def objective(factors: NDArray) -> tuple[float, NDArray]:
        logits = scores + np.tensordot(factors, changes, 1)
        logits -= logits.max(axis=0)
        proba = np.exp(logits)
        total = proba.sum(axis=0)
        loss = weight @ (np.log(total) - (logits * labels).sum(axis=0))
        gradient = np.tensordot(changes, (proba / total - labels) * weight, 2)
        return loss + penalty * factors @ factors, gradient + 2 * penalty * factors

    start = np.zeros(len(changes))
    return minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds).x
