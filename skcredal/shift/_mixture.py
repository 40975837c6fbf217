"""Whether new rows fall into bins as a mixture of the reference's classes would."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls
from scipy.special import fdtrc

from .._utils.mixture import mixture_weights

N_DRAWS = 1999
_N_EM_STEPS = 50


def count_pairs(
    rows: NDArray, columns: NDArray, width: int, weight: NDArray | None = None
) -> NDArray:
    """Cross-tabulate two arrays of codes, the second of which stay below `width`."""
    size = (rows.max() + 1) * width
    return np.bincount(rows * width + columns, weight, size).reshape(-1, width)


def flip_signs(terms: NDArray, rng: np.random.Generator) -> NDArray:
    """Return the sum of the rows of `terms`, and below it sums under random signs."""
    signs = rng.choice([-1.0, 1.0], (N_DRAWS + 1, len(terms)))
    signs[0] = 1
    return signs @ terms


def joint_pvalue(*squares: NDArray) -> float:
    """Test by the largest of some statistics, each the real value and then draws."""
    statistics = np.sqrt(squares)
    statistics -= statistics.mean(axis=1, keepdims=True)
    largest = (statistics / (statistics.std(axis=1, keepdims=True) + 1e-6)).max(axis=0)
    return float(np.mean(largest >= largest[0] - 1e-6))


def _fit_shares(
    table: NDArray, implied: NDArray, new_counts: NDArray
) -> tuple[NDArray, NDArray]:
    """Return the new prior, and each class's bin shares given both samples.

    `table` counts the reference rows by class and bin, and `implied` is that table as
    the probabilities expect it. The prior is fitted first. Fitted together with the
    shares, a class of few reference rows would take over all unexplained new rows.
    """
    # One pseudo-row a class, spread as its probability is, leaves no bin impossible.
    shares = table + implied / implied.sum(axis=1, keepdims=True)
    shares /= shares.sum(axis=1, keepdims=True)
    source = table.sum(axis=1) / table.sum()
    prior = mixture_weights(shares.T, new_counts / new_counts.sum(), 1e-8 * source)[0]
    for _ in range(_N_EM_STEPS):
        imputed = shares * prior[:, None]
        shares = table + imputed * (new_counts / (imputed.sum(axis=0) + 1e-300))
        shares /= shares.sum(axis=1, keepdims=True)
    return prior, shares


class Mixture:
    """The mixture of the reference classes' bins that is closest to the new counts.

    `y` and `bins` are those of each reference row, and `new_bins` of each new one.
    `implied` sums the probabilities by class and bin, and `confidence` is each bin's
    mean rank.

    The variance allows for the noise of both samples. Taking it from the pooled shares,
    as Pearson's test does, keeps the test's size when a class has few reference rows.
    """

    def __init__(
        self,
        y: NDArray,
        bins: NDArray,
        new_bins: NDArray,
        implied: NDArray,
        confidence: NDArray,
    ) -> None:
        table, n_new = count_pairs(y, bins, len(confidence)), len(new_bins)
        new_counts = np.bincount(new_bins, minlength=len(confidence))
        self.y, self.bins, self.sizes = y, bins, table.sum(axis=1)
        self.prior, self.shares = _fit_shares(table, implied, new_counts)
        noise = self.prior**2 / self.sizes
        self.scale = np.sqrt((self.prior / n_new + noise) @ self.shares + 1e-30)
        # As in Welch's test, a variance that rests on few rows widens the tails.
        self.n_rows = (noise.sum() + 1 / n_new) ** 2 / (noise**2 / self.sizes).sum()
        components = (table / self.sizes[:, None] / self.scale).T
        target = new_counts / n_new / self.scale
        self.weights = nnls(components, target, maxiter=30 * len(table))[0]
        self.residual = target - components @ self.weights
        # A class that the fit holds at 0 uses up no degree of freedom.
        self.basis = np.linalg.qr(components[:, self.weights > 0])[0]
        # A fall in confidence is spread over all classes, and a sum would dilute it.
        self.direction = self._unexplained(confidence * self.scale)

    def _unexplained(self, values: NDArray) -> NDArray:
        return values - values @ self.basis @ self.basis.T

    def pvalue(self) -> float:
        """Test the residual by its length and its direction, for independent rows."""
        n_free = len(self.residual) - self.basis.shape[1]
        if n_free == 0:
            return 1.0
        pvalue = fdtrc(n_free, self.n_rows, self.residual @ self.residual / n_free)
        if n_free > 1 and (length := np.linalg.norm(self.direction)) > 1e-12:
            along = (self.direction @ self.residual / length) ** 2
            pvalue = 2 * min(pvalue, fdtrc(1, self.n_rows, along))
        return float(min(pvalue, 1))

    def block_pvalue(
        self, block: NDArray, new: NDArray, rng: np.random.Generator
    ) -> float:
        """Test the residual as a sum of one term a block, whose signs are flipped.

        `block` is that of each reference row, and `new` counts each new block's rows in
        each bin.
        """
        weight = (self.weights / self.sizes)[self.y]
        old = count_pairs(block, self.y, len(self.sizes), weight) @ self.shares
        old -= count_pairs(block, self.bins, len(self.scale), weight)
        new = (new - np.outer(new.sum(axis=1), self.weights @ self.shares)) / new.sum()
        drawn = flip_signs(self._unexplained(np.vstack([old, new]) / self.scale), rng)
        return joint_pvalue((drawn**2).sum(axis=1), (drawn @ self.direction) ** 2)
