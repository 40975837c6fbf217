"""What sample weights say about the amount of evidence.

A metric's value is a weighted mean, whatever the weights stand for. Its sampling noise
is not: 50 repeats of an experiment are 50 observations, whereas a respondent who
stands for 50 people is one.
"""

import numpy as np
from numpy.typing import NDArray

from .._meta.repeats import row_identities
from .._utils.warnings import warn

_LARGEST_MEAN_COUNT = 20


def are_whole(weight: NDArray) -> bool:
    """Say whether weights are whole numbers whose sum a float holds exactly."""
    return np.array_equal(weight, np.round(weight)) and weight.sum() < 2**53


def is_frequency_table(inputs: NDArray, y: NDArray, weight: NDArray) -> bool:
    """Say whether the rows tally the labels of each distinct input, one row a label."""
    if not are_whole(weight):
        return False
    identity = row_identities(inputs)
    pairs = row_identities(np.column_stack([identity, y]))
    has_siblings = np.bincount(identity)[identity] > 1
    return bool(
        pairs.max() + 1 == len(y) and np.average(has_siblings, weights=weight) > 0.5
    )


def count_observations(y: NDArray, proba: NDArray, weight: NDArray) -> NDArray:
    """Return how many independent observations each row stands for.

    Whole numbers are counts if they are small, or form a frequency table. Any other
    weights are survey or importance weights, and each row is one observation.
    """
    are_small = are_whole(weight) and weight.mean() <= _LARGEST_MEAN_COUNT
    are_counts = are_small or is_frequency_table(proba, y, weight)
    return weight if are_counts else np.ones(len(weight))


def warn_if_shares(weight: NDArray) -> None:
    """Warn of weights so small that they may be counts that were normalised."""
    if weight.mean() < 0.1:
        warn(
            f"The mean sample_weight is {weight.mean():.2g}. Weights are counts only "
            "if they are whole numbers, so each row is taken as one observation. If "
            "that is meant, pass sample_weight / sample_weight.mean(); if not, pass "
            "the counts."
        )
