"""A kernel model of the labels on all the features, blended with the classifier.

It is fitted to the labels and not to the classifier's errors, because those mislead
when the scores come from folds: the classifiers that scored the training rows have seen
the tested labels, so their errors lean the other way.
"""

from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from ..._utils.chunks import row_chunks, stack_chunks
from ..._utils.scaling import fit_robust_scaling
from ..._utils.table import Table
from .blend import fit_factors
from .inputs import squash
from .problem import Candidate, Problem
from .ridge import Linear, Ridge

_N_LANDMARKS = 256
# The prior standard deviations of the model's logits that are tried in turn.
_STRENGTHS = (3.0, 10.0, 30.0)
# A typical landmark lies at this squared distance from its fifth neighbour. That makes
# the kernel narrow where the rows have few dimensions, within these factors.
_NEIGHBOUR_DISTANCE = 0.15
_NARROWING = (0.5, 3.0)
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
    # Two random rows are then one unit apart on average, in squared distance.
    differ = sum(1 - np.sum(np.bincount(c, share) ** 2) for c in table.codes.T)
    total = 2 * max(varies.sum() + differ, 1e-12)
    stretch = varies / np.sqrt(total * np.maximum(variance, 1e-12))

    cumulative = np.cumsum(share * np.sqrt(problem.curvature.sum(axis=0) + 1e-12))
    drawn = np.searchsorted(cumulative, rng.random(_N_LANDMARKS) * cumulative[-1])
    basis = KernelBasis(
        centre=centre,
        scale=scale,
        stretch=stretch,
        mismatch=2 / total,
        points=points[drawn] * stretch,
        codes=table.codes[drawn],
    )
    _fit_bandwidth(basis)
    return basis


def _fit_bandwidth(basis: KernelBasis) -> None:
    """Rescale the distances to suit the spacing of the landmarks."""
    distances = _distances(basis, basis["points"], basis["codes"])
    distances[distances < 1e-9] = np.inf
    spacing = np.median(np.sort(distances, axis=1)[:, 4])
    factor = float(np.clip(_NEIGHBOUR_DISTANCE / spacing, *_NARROWING))
    basis["stretch"] *= np.sqrt(factor)
    basis["points"] *= np.sqrt(factor)
    basis["mismatch"] *= factor


def kernel_features(basis: KernelBasis, table: Table) -> NDArray:
    """Return each row's similarity to each landmark."""
    points = squash(table.numeric, basis["centre"], basis["scale"]) * basis["stretch"]
    return np.exp(-_distances(basis, points, table.codes))


def _distances(basis: KernelBasis, points: NDArray, codes: NDArray) -> NDArray:
    """Return the squared distances from rows to the landmarks."""
    distances = points @ (-2 * basis["points"].T)
    distances += np.einsum("nd,nd->n", points, points)[:, None]
    distances += np.einsum("md,md->m", basis["points"], basis["points"])
    if codes.shape[1]:
        n_differing = np.zeros(distances.shape, dtype=np.int16)
        for ours, theirs in zip(codes.T, basis["codes"].T, strict=True):
            n_differing += ours[:, None] != theirs
        distances += basis["mismatch"] * n_differing
    return distances


def _nystroem(
    problem: Problem, basis: KernelBasis, table: Table
) -> tuple[NDArray, NDArray, NDArray]:
    """Return centred Nyström features, with the matrix and the mean that made them."""
    gram = np.exp(-_distances(basis, basis["points"], basis["codes"]))
    values, vectors = np.linalg.eigh(gram)
    kept = values > _LEAST_EIGENVALUE
    whitening = vectors[:, kept] / np.sqrt(values[kept])
    chunks = (
        (kernel_features(basis, table.take(rows)) @ whitening).astype(problem.dtype)
        for rows in row_chunks(problem.n_rows, 32 * _N_LANDMARKS)
    )
    features = stack_chunks(chunks, problem.n_rows)
    mean = problem.fit_weight[-1] @ features / problem.fit_weight[-1].sum()
    features -= mean
    return features, whitening, mean


def search_kernel(problem: Problem, basis: KernelBasis, table: Table) -> Candidate:
    """Cross-validate the strength of the model's prior, by the loss of the blend."""
    features, whitening, mean = _nystroem(problem, basis, table)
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
            intercept=intercept + slope * problem.pivot,
            slope=float(slope),
        )
        held_out = slope * scores + share * own
        found.append(Candidate(linear, held_out, f"prior scale {strength:g}"))
        losses.append(problem.losses(held_out).sum())
        # A weaker prior takes more steps, so the last one must have saved a nat.
        if not share or losses[-1] > losses[-2] - 1:
            break
    return found[np.argmin(losses[1:])]
