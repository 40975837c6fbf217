"""Bayesian binning into quantiles."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaln, softmax

from .._utils.validation import are_counts
from ._core.binary import BinaryProblems, SortedProblem
from ._core.bins import StepCalibrator
from ._core.docs import fill_docstring

# The work grows with the square of the number of bins. These serve 27 million rows.
_MAX_BINS = 3000
# Weights can stand for any number of rows, but far more bins than scores add nothing.
_MAX_MEAN_WEIGHT, _ALWAYS_COUNTED = 100, 10**6


@fill_docstring
class BayesianBinning(StepCalibrator):
    """Average equal-mass histograms, each weighted by its marginal likelihood (BBQ).

    For `n` rows the histograms have from ``n**(1/3) / 10`` to ``10 * n**(1/3)`` bins.
    Each of `B` bins has a beta prior of strength ``2 / B`` around its midpoint.

    Overstated evidence would favour bins that hold one row. Weights that are not whole
    numbers therefore count for at most their effective sample size,
    ``sum(w)**2 / sum(w**2)``.

    Parameters
    ----------
    %(estimator)s
    %(shared)s
    %(common)s

    Attributes
    ----------
    bin_edges_ : list of ndarray
        For each map, the probabilities at which the average steps.
    bin_values_ : list of ndarray
        For each map, the output between those steps.
    %(map_index)s
    %(attributes)s

    References
    ----------
    M. Pakdaman Naeini, G. Cooper and M. Hauskrecht, "Obtaining well calibrated
    probabilities using Bayesian binning", AAAI 2015.

    Examples
    --------
    >>> from skcredal import BayesianBinning
    >>> model = BayesianBinning("probabilities").fit([0.1, 0.3, 0.7, 0.9], [0, 0, 1, 1])
    >>> model.predict([0.05, 0.8])
    array([0, 1])
    """

    _on_log_odds = False

    def _fit_binary(self, problems: BinaryProblems) -> None:
        weight = problems.weight
        # The marginal likelihood is one of counts. Uneven survey weights would make it
        # prefer many bins, so they are scaled to their effective sample size.
        if weight is not None and not are_counts(weight):
            share = weight / weight.sum()
            size = min(weight.sum(), 1 / (share @ share))
            problems = replace(problems, weight=size * share)
        super()._fit_binary(problems)

    def _fit_table(self, problem: SortedProblem) -> tuple[NDArray, NDArray]:
        limit = max(_MAX_MEAN_WEIGHT * len(problem.score), _ALWAYS_COUNTED)
        root = min(round(float(np.cbrt(min(problem.total, limit))), 9), _MAX_BINS / 10)
        sizes = np.arange(max(1, int(root / 10)), max(1, int(np.ceil(10 * root))) + 1)
        # The bins of all the histograms stand side by side in flat arrays.
        starts = np.cumsum(sizes) - sizes
        size = np.repeat(sizes, sizes)
        rank = np.arange(len(size)) - np.repeat(starts, sizes) + 1
        upper = np.where(rank == size, 1.0, problem.quantiles(rank / size))

        def below(values: NDArray) -> NDArray:
            return np.where(rank == 1, 0, np.roll(values, 1))

        total, positive = (count - below(count) for count in problem.up_to(upper))
        middle = np.clip((below(upper) + upper) / 2, 1e-12, 1 - 1e-12)
        a, b = 2 * middle / size, 2 * (1 - middle) / size
        positive = np.minimum(positive, total)
        evidence = betaln(a + positive, b + (total - positive)) - betaln(a, b)
        posterior = softmax(np.add.reduceat(evidence, starts))
        rate = (a + positive) / (a + b + total)

        # The average changes at every inner edge by that histogram's weighted step.
        share = np.repeat(posterior, sizes)
        steps = np.flatnonzero((rank < size) & (share > 1e-14))
        edges, where = np.unique(upper[steps], return_inverse=True)
        rises = np.bincount(where, share[steps] * (rate[steps + 1] - rate[steps]))
        values = np.cumsum(np.r_[posterior @ rate[starts], rises])
        return edges, np.clip(values, rate.min(), rate.max())
