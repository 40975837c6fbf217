"""Probabilities under a change in how common each class is (prior or label shift)."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._utils.mixture import mixture_weights
from .._utils.probabilities import BASE_TOLERANCE, check_probabilities, sum_tolerance
from .._utils.sklearn_compat import Interval, validate_params
from .._utils.validation import (
    check_labels,
    check_sample_weight,
    describe_classes,
    to_float_array,
    warn_if_numerals,
)
from ..metrics._inputs import as_text, order_columns, score_names


def _by_name(prior: Any, name: str, columns: list[str]) -> list:
    """Return the shares of a dict or a series, in the order of the score columns.

    Columns that are not named after its classes hold them in sorted order.
    """
    classes = check_labels(list(prior.keys()), f"the index of {name}")
    order = np.argsort(classes)
    if len(columns) < 2 or set(columns).isdisjoint(as_text(classes)):
        warn_if_numerals(classes[order], "proba with named columns")
    elif sorted(columns) == sorted(as_text(classes)):
        order = order_columns(np.arange(len(order))[None], as_text(classes), columns)[0]
    else:
        raise ValueError(
            f"{name} is for the classes {describe_classes(classes)}, but the columns "
            f"of proba are {describe_classes(columns)}. Give a share for each column."
        )
    shares = [share for _, share in prior.items()]
    return [shares[index] for index in order]


def _read_proba(proba: Any, source_prior: Any) -> NDArray:
    """Check probabilities; a lone column may be named after the first class."""
    table, names = check_probabilities(proba, "proba"), score_names(proba)
    if len(names) == 1 and hasattr(source_prior, "keys"):
        return order_columns(table, names, sorted(source_prior.keys()))
    return table


def _check_prior(
    prior: Any, name: str, n_classes: int, proba: Any, *, allow_zero: bool = False
) -> NDArray:
    """Return a share for each of the `n_classes` columns of the user's `proba`."""
    if hasattr(prior, "keys"):
        prior = _by_name(prior, name, score_names(proba))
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
    Use it where you know that to be the cause, as after training on a balanced sample.
    It is no remedy for drift: the scores cannot tell new shares from other changes,
    after which adjusting does harm. See :class:`skcredal.OnlineCalibration` for that.

    Parameters
    ----------
    proba : array-like of shape (n_samples, n_classes) or (n_samples,)
        Calibrated probabilities; one column is the second of two classes.
    source_prior : array-like of shape (n_classes,), dict or Series
        The class frequencies of the data that `proba` was calibrated on. A dict or a
        series is read by name: its classes are those that the columns are named after,
        or else the columns hold them in sorted order.
    target_prior : array-like of shape (n_classes,), dict or Series
        The frequencies where it is used.

    Returns
    -------
    ndarray of shape (n_samples, n_classes)
        The adjusted probabilities, in the order of the columns of `proba`.

    Examples
    --------
    >>> from skcredal.shift import adjust_to_prior
    >>> adjust_to_prior([[0.5, 0.5]], [0.5, 0.5], [0.9, 0.1])
    array([[0.9, 0.1]])
    """
    adjusted = _read_proba(proba, source_prior)
    source = _check_prior(source_prior, "source_prior", adjusted.shape[1], proba)
    target = _check_prior(
        target_prior, "target_prior", len(source), proba, allow_zero=True
    )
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

    It assumes that each class still looks the same, which the scores cannot confirm.
    The estimate is also only as good as the calibration: use a calibrator with a bias
    for each class, such as :class:`skcredal.CalibratorCV`.

    Parameters
    ----------
    proba : array-like of shape (n_samples, n_classes) or (n_samples,)
        Calibrated probabilities of the unlabelled rows.
    source_prior : array-like of shape (n_classes,), dict or Series
        The class frequencies of the data that `proba` was calibrated on. A dict or a
        series is read by name: its classes are those that the columns are named after,
        or else the columns hold them in sorted order.
    sample_weight : array-like of shape (n_samples,), default=None
        How many times each row counts.
    alpha : float, default=0.0
        Pseudo-rows to add to each class. Maximum likelihood often gives a rare class
        a share of 0, which rules it out for every row; 1 prevents that.

    Returns
    -------
    ndarray of shape (n_classes,)
        The estimated frequencies, in the order of the columns of `proba`.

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
    likelihood = _read_proba(proba, source_prior)
    source = _check_prior(source_prior, "source_prior", likelihood.shape[1], proba)
    weight = check_sample_weight(sample_weight, len(likelihood))
    weight = np.ones(len(likelihood)) if weight is None else weight
    likelihood /= source
    # A very weak prior keeps the source's shares where the rows say nothing.
    prior = 1e-8 * source + alpha / weight.sum()
    return mixture_weights(likelihood, weight / weight.sum(), prior)[0]
