"""A smooth correction in all columns at once, by a Gaussian kernel on some rows."""

from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from ..._utils.chunks import row_chunks, stack_chunks
from ..._utils.scaling import fit_robust_scaling
from ..._utils.table import Table
from .inputs import squash
from .problem import Candidate, Problem
from .ridge import Ridge

_N_LANDMARKS = 256
_SPREAD = 0.5
# Directions with a smaller eigenvalue add rounding error and nothing else.
_LEAST_EIGENVALUE = 1e-4


class KernelBasis(TypedDict):
    """The similarities to some training rows, which are called landmarks."""

    centre: NDArray
    scale: NDArray
    #: Each number's factor after squashing, and what a differing level costs.
    stretch: NDArray
    mismatch: float
    points: NDArray
    codes: NDArray


def fit_kernel_basis(
    problem: Problem, table: Table, rng: np.random.RandomState
) -> KernelBasis:
    """Draw landmarks, most of them where the classifier is in doubt."""
    share = problem.weight / problem.weight.sum()
    centre, scale = fit_robust_scaling(table.numeric, problem.weight)
    points = squash(table.numeric, centre, scale)
    variance = share @ (points - share @ points) ** 2
    varies = variance > 1e-12
    # Two random rows are then `_SPREAD` apart on average, in squared distance.
    differ = sum(1 - np.sum(np.bincount(c, share) ** 2) for c in table.codes.T)
    total = 2 * max(varies.sum() + differ, 1e-12) / _SPREAD
    stretch = varies / np.sqrt(total * np.maximum(variance, 1e-12))

    cumulative = np.cumsum(share * np.sqrt(problem.curvature.sum(axis=0) + 1e-12))
    drawn = np.searchsorted(cumulative, rng.random(_N_LANDMARKS) * cumulative[-1])
    return KernelBasis(
        centre=centre,
        scale=scale,
        stretch=stretch,
        mismatch=2 / total,
        points=points[drawn] * stretch,
        codes=table.codes[drawn],
    )


def kernel_features(basis: KernelBasis, table: Table) -> NDArray:
    """Return each row's similarity to each landmark."""
    points = squash(table.numeric, basis["centre"], basis["scale"]) * basis["stretch"]
    return _similarity(basis, points, table.codes)


def _similarity(basis: KernelBasis, points: NDArray, codes: NDArray) -> NDArray:
    exponent = points @ (2 * basis["points"].T)
    exponent -= np.einsum("nd,nd->n", points, points)[:, None]
    exponent -= np.einsum("md,md->m", basis["points"], basis["points"])
    if codes.shape[1]:
        n_differing = np.zeros(exponent.shape, dtype=np.int16)
        for ours, theirs in zip(codes.T, basis["codes"].T, strict=True):
            n_differing += ours[:, None] != theirs
        exponent -= basis["mismatch"] * n_differing
    return np.exp(exponent, out=exponent)


def search_kernel(
    problem: Problem, basis: KernelBasis, table: Table, refit_noise: Any
) -> Candidate:
    """Fit a ridge on Nyström features, and express it in the similarities."""
    values, vectors = np.linalg.eigh(
        _similarity(basis, basis["points"], basis["codes"])
    )
    kept = values > _LEAST_EIGENVALUE
    whitening = vectors[:, kept] / np.sqrt(values[kept])
    chunks = (
        (kernel_features(basis, table.take(rows)) @ whitening).astype(problem.dtype)
        for rows in row_chunks(problem.n_rows, 32 * _N_LANDMARKS)
    )
    features = stack_chunks(chunks, problem.n_rows)
    mean = problem.fit_weight[-1] @ features / problem.fit_weight[-1].sum()
    features -= mean
    variance = np.ones((problem.n_fits, kept.sum()))
    candidate = Ridge(problem, features).search(variance, refit_noise)
    linear = candidate.term
    linear["intercept"] = linear["intercept"] - linear["coef"] @ mean
    linear["coef"] = linear["coef"] @ whitening.T
    return candidate
