"""Maximum-likelihood weights of a mixture of predictions."""

import numpy as np
from numpy.typing import NDArray

from .numerics import warn_not_converged

_MAX_ITER = 200


def mixture_weights(
    likelihood: NDArray, weight: NDArray, prior: float | NDArray
) -> tuple[NDArray, float]:
    """Maximise ``weight @ log(likelihood @ w) + sum(prior * log(w))`` on the simplex.

    `likelihood` is (n_samples, n_components). The positive pseudo-counts `prior` make
    the optimum unique and interior. Returns it, with the objective's value. This is
    the fixed point of EM, which Newton's method reaches in far fewer steps when the
    components are alike.
    """
    n_components = likelihood.shape[1]
    counts = np.broadcast_to(prior, n_components)
    total = weight.sum() + counts.sum()

    # `total` is the Lagrange multiplier of sum(w) = 1, so no constraint is needed.
    def objective(w: NDArray) -> float:
        fit = weight @ np.log(likelihood @ w) + counts @ np.log(w)
        return float(fit - total * (w.sum() - 1))

    w = np.full(n_components, 1 / n_components)
    value = objective(w)
    for _ in range(_MAX_ITER):
        share = likelihood * w / (likelihood @ w)[:, None]
        gradient = weight @ share + counts - total * w
        # As in a primal-dual interior point method, the prior's curvature is raised
        # where the gradient is negative, so that those weights near 0 in few steps.
        barrier = np.maximum(counts, counts - gradient)
        step = np.linalg.solve((share.T * weight) @ share + np.diag(barrier), gradient)
        gain = gradient @ step
        step *= 0.99 / max(0.99, -step.min())
        while (trial := objective(w * (1 + step))) < value - 1e-12 * total:
            step /= 2
        w, value = w * (1 + step), trial
        if gain < 1e-17 * total:
            break
    else:
        warn_not_converged("the mixture weights")
    return w / w.sum(), value
