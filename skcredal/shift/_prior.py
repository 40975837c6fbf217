"""Probabilities under a change in how common each class is (prior or label shift)."""

from numbers import Real

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._utils.mixture import mixture_weights
from .._utils.probabilities import BASE_TOLERANCE, check_probabilities, sum_tolerance
from .._utils.sklearn_compat import Interval, validate_params
from .._utils.validation import check_sample_weight, to_float_array


def _check_prior(
    prior: ArrayLike, name: str, n_classes: int, *, allow_zero: bool = False
) -> NDArray:
    shares = to_float_array(prior, name).astype(np.float64)
    if shares.shape != (n_classes,):
        raise ValueError(
            f"{name} has shape {shares.shape}, but proba has {n_classes} classes. "
            "Give one share for each, in the order of the columns."
        )
    tolerance = min(sum_tolerance(shares[None]), 20 * BASE_TOLERANCE)
    if not (shares.min() >= 0 and abs(shares.sum() - 1) <= tolerance):
        raise ValueError(
            f"{name} must be non-negative and sum to 1, got {shares}. Divide counts "
            "by their sum."
        )
    if not allow_zero and not shares.all():
        raise ValueError(
            f"{name} is 0 for column {shares.argmin()}, so the probabilities say "
            "nothing of that class. Drop the column."
        )
    return shares / shares.sum()


def adjust_to_prior(
    proba: ArrayLike, source_prior: ArrayLike, target_prior: ArrayLike
) -> NDArray:
    """Move calibrated probabilities to new class frequencies, by Bayes' rule.

    This is right if each class still looks the same, and only their shares changed.

    Parameters
    ----------
    proba : array-like of shape (n_samples, n_classes) or (n_samples,)
        Calibrated probabilities; one column is the second of two classes.
    source_prior : array-like of shape (n_classes,)
        The class frequencies of the data that `proba` was calibrated on.
    target_prior : array-like of shape (n_classes,)
        The frequencies where it is used.

    Returns
    -------
    ndarray of shape (n_samples, n_classes)
        The adjusted probabilities.

    Examples
    --------
    >>> from skcredal.shift import adjust_to_prior
    >>> adjust_to_prior([[0.5, 0.5]], [0.5, 0.5], [0.9, 0.1])
    array([[0.9, 0.1]])
    """
    adjusted = check_probabilities(proba, "proba")
    source = _check_prior(source_prior, "source_prior", adjusted.shape[1])
    target = _check_prior(target_prior, "target_prior", len(source), allow_zero=True)
    adjusted *= target / source
    total = adjusted.sum(axis=1, keepdims=True)
    if not total.all():
        raise ValueError(
            f"Row {total.argmin()} of proba allows only classes that target_prior "
            "rules out. Calibrate first, which removes exact zeros, or give those "
            "classes a small share."
        )
    adjusted /= total
    return adjusted


@validate_params(
    {"alpha": [Interval(Real, 0, None, closed="left")]},
    prefer_skip_nested_validation=True,
)
def estimate_prior(
    proba: ArrayLike,
    source_prior: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    alpha: float = 0.0,
) -> NDArray:
    """Estimate the class frequencies of unlabelled rows by maximum likelihood.

    The estimate is only as good as the calibration: use a calibrator with a bias for
    each class, such as :class:`skcredal.CalibratorCV`.

    Parameters
    ----------
    proba : array-like of shape (n_samples, n_classes) or (n_samples,)
        Calibrated probabilities of the unlabelled rows.
    source_prior : array-like of shape (n_classes,)
        The class frequencies of the data that `proba` was calibrated on.
    sample_weight : array-like of shape (n_samples,), default=None
        How many times each row counts.
    alpha : float, default=0.0
        Pseudo-rows to add to each class. Maximum likelihood often gives a rare class
        a share of 0, which rules it out for every row; 1 prevents that.

    Returns
    -------
    ndarray of shape (n_classes,)
        The estimated frequencies, for :func:`adjust_to_prior`.

    References
    ----------
    M. Saerens, P. Latinne and C. Decaestecker, "Adjusting the outputs of a classifier
    to new a priori probabilities: a simple procedure", 2002.

    Examples
    --------
    >>> from skcredal.shift import estimate_prior
    >>> estimate_prior([[0.9, 0.1]] * 7 + [[0.1, 0.9]] * 3, [0.5, 0.5]).round(2)
    array([0.75, 0.25])
    """
    likelihood = check_probabilities(proba, "proba")
    source = _check_prior(source_prior, "source_prior", likelihood.shape[1])
    weight = check_sample_weight(sample_weight, len(likelihood), counts=False)
    weight = np.ones(len(likelihood)) if weight is None else weight
    likelihood /= source
    # A very weak prior keeps the source's shares where the rows say nothing.
    prior = 1e-8 * source + alpha / weight.sum()
    return mixture_weights(likelihood, weight / weight.sum(), prior)[0]
