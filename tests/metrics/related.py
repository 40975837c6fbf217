"""Rows that are related, and calibrated all the same."""

import numpy as np
from scipy.special import expit, ndtr


def make_related(design, n_groups=None, offset=0.0, seed=0):
    """Return labels, their true log-odds and the groups, in a random order.

    The rows of a customer or a day share a part of their score and of their luck.
    """
    rng = np.random.default_rng(seed)
    n, size, shared = {
        "copies": (300, 3, 1.0),
        "customers": (150, 6, 0.9),
        "days": (40, 50, 0.2),
    }[design]
    groups = rng.permutation(np.arange(n_groups or n).repeat(size))
    score, luck = (
        np.sqrt(shared) * rng.normal(size=n_groups or n)[groups]
        + np.sqrt(1 - shared) * rng.normal(size=len(groups))
        for _ in range(2)
    )
    z = 1.5 * score + offset
    return (ndtr(luck) < expit(z)).astype(int), z, groups
