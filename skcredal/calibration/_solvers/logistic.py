"""Many small logistic regressions on one score each, solved together."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..._utils.chunks import row_chunks
from ..._utils.numerics import warn_not_converged

# Takes a block of scores (maps, rows) and the indices of those maps; returns
# features of shape (maps, features, rows).
Features = Callable[[NDArray, NDArray], NDArray]

_MAX_ITER = 200
_N_BINS = 512
_RIDGE = 1e-9


@dataclass(frozen=True)
class LogisticData:
    """Scores, labels and weights, all of shape (n_maps, n_rows).

    `targets` holds Platt's smoothed label of a negative and of a positive for each
    map, which keeps the optimum finite on separable data.
    """

    score: NDArray
    positive: NDArray
    weight: NDArray
    targets: NDArray

    def binned(self) -> Self:
        """Pool nearby scores at their mean: nearly the same fit at a fixed cost."""
        sums = np.zeros((3, len(self.score), _N_BINS))
        for index, score in enumerate(self.score):
            low, high = np.arcsinh([score.min(), score.max()])
            scale = (_N_BINS - 1) / (high - low) if high - low > 1e-200 else 0.0
            for rows in row_chunks(len(score), 128):
                cell = ((np.arcsinh(score[rows]) - low) * scale + 0.5).astype(np.intp)
                weight = self.weight[index, rows]
                hits = np.flatnonzero(self.positive[index, rows])
                sums[0, index] += np.bincount(cell, weight * score[rows], _N_BINS)
                sums[1, index] += np.bincount(cell[hits], weight[hits], _N_BINS)
                sums[2, index] += np.bincount(cell, weight, _N_BINS)
        # Filled bins move to the front, so that the empty rest can be cut off.
        order = np.argsort(sums[2] == 0, axis=1, kind="stable")
        n_filled = np.count_nonzero(sums[2], axis=1).max()
        sums = np.take_along_axis(sums, order[None, :, :n_filled], axis=2)
        score, positive = sums[:2] / np.where(sums[2] > 0, sums[2], 1)
        return replace(self, score=score, positive=positive, weight=sums[2])


class LogisticFit(NamedTuple):
    """Coefficients of each map, with the penalised loss and its Hessian."""

    coef: NDArray
    loss: NDArray
    hessian: NDArray


def _evaluate(
    data: LogisticData,
    features: Features,
    maps: NDArray,
    coef: NDArray,
    penalty: NDArray,
) -> tuple[NDArray, NDArray, NDArray]:
    """Return the penalised loss, gradient and Hessian of some maps."""
    hessian = penalty.copy()
    gradient = np.einsum("mfg,mg->mf", penalty, coef)
    loss = np.einsum("mf,mf->m", gradient, coef) / 2
    n_rows, entry_bytes = data.score.shape[1], 200 + 30 * coef.shape[1]
    for block in row_chunks(len(maps), entry_bytes * n_rows):
        index = maps[block]
        low, high = data.targets[index].T[:, :, None]
        for rows in row_chunks(n_rows, entry_bytes * len(index)):
            design = features(data.score[index, rows], index)
            weight = data.weight[index, rows]
            target = low + (high - low) * data.positive[index, rows]
            margin = np.einsum("mf,mfn->mn", coef[block], design)
            clipped = np.maximum(margin, -700)
            odds = np.exp(-clipped)
            proba = 1 / (1 + odds)
            clipped -= np.log(proba)
            clipped -= target * margin
            loss[block] += np.einsum("mn,mn->m", weight, clipped)
            gradient[block] += np.einsum(
                "mfn,mn->mf", design, weight * (proba - target)
            )
            curvature = odds * proba * proba * weight
            hessian[block] += (design * curvature[:, None]) @ design.transpose(0, 2, 1)
    return loss, gradient, hessian


def newton(
    data: LogisticData,
    features: Features,
    start: NDArray,
    penalty: NDArray | float = 0.0,
    maps: NDArray | None = None,
) -> LogisticFit:
    """Minimise each map's log loss plus ``coef @ penalty @ coef / 2``.

    Only the given `maps` are solved; `start` has a row for each of them.
    """
    maps = np.arange(len(start)) if maps is None else maps
    eye = np.eye(start.shape[1])
    penalty = np.broadcast_to(penalty + _RIDGE * eye, (len(start), *eye.shape))
    coef, step = start.copy(), np.zeros_like(start)
    best, hessians = np.full(len(start), np.inf), np.empty(penalty.shape)
    active = np.arange(len(start))
    for _ in range(_MAX_ITER):
        trial = coef[active] + step[active]
        loss, gradient, hessian = _evaluate(
            data, features, maps[active], trial, penalty[active]
        )
        is_better = loss <= best[active] * (1 + 1e-10)
        step[active[~is_better]] /= 4
        moved = active[is_better]
        gradient, hessian = gradient[is_better], hessian[is_better]
        coef[moved], best[moved] = trial[is_better], loss[is_better]
        hessians[moved] = hessian
        damped = hessian * (1 + 1e-13 * eye)
        step[moved] = -np.linalg.solve(damped, gradient[:, :, None])[:, :, 0]
        gain = -np.einsum("mf,mf->m", gradient, step[moved])
        # The last step is taken unchecked, and squares the remaining error.
        is_done = np.zeros(len(active), dtype=bool)
        is_done[is_better] = gain <= 1e-9 * best[moved]
        coef[active[is_done]] += step[active[is_done]]
        active = active[~is_done]
        if not len(active):
            break
    else:
        warn_not_converged("a logistic map")
    return LogisticFit(coef, best, hessians)


def fit_logistic(
    data: LogisticData,
    coarse: LogisticData,
    features: Features,
    n_features: int,
    maps: NDArray | None = None,
) -> LogisticFit:
    """Solve on the binned data, which leaves a pass or two over the full data."""
    start = np.zeros((len(data.score if maps is None else maps), n_features))
    start = newton(coarse, features, start, maps=maps).coef
    return newton(data, features, start, maps=maps)


def fit_line(data: LogisticData) -> tuple[NDArray, NDArray]:
    """Return each map's slope and intercept in the score, whatever its scale."""
    coarse = data.binned()
    center = np.average(coarse.score, axis=1, weights=coarse.weight)
    offset = coarse.score - center[:, None]
    spread = np.sqrt(np.average(offset**2, axis=1, weights=coarse.weight))
    is_varied = spread > 1e-12 * np.abs(center) + 1e-90
    scale = np.divide(1, spread, out=np.zeros_like(spread), where=is_varied)

    def features(score: NDArray, maps: NDArray) -> NDArray:
        design = np.ones((len(score), 2, score.shape[1]))
        np.multiply(score - center[maps, None], scale[maps, None], out=design[:, 0])
        return design

    slope, intercept = fit_logistic(data, coarse, features, 2).coef.T
    return slope * scale, intercept - slope * scale * center
