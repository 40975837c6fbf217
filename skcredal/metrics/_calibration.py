"""Calibration errors."""

from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import isotonic_regression

from .._utils.sklearn_compat import Interval, StrOptions, validate_params
from .._utils.validation import check_labels
from ._bins import BIN_OPTIONS, Bins, Forecasts, bin_all, fill_bins, forecasts_of
from ._docs import fill_docstring
from ._inputs import exact_copies, read_predictions

_ECE_OPTIONS = {
    **BIN_OPTIONS,
    "norm": [StrOptions({"l1", "l2"})],
    "debias": ["boolean"],
}


def _error(forecasts: Forecasts, bins: Bins, norm: str, debias: bool) -> float:
    gap = np.abs(bins.rate - bins.forecast)
    if norm == "l1":
        return float(np.average(gap, weights=bins.weight))
    square = gap**2
    if debias:
        # Kish's effective sample size, in which copies add up to one heavier row.
        probability, outcome, weight, _ = forecasts
        unit = exact_copies(probability, outcome)
        squares = np.bincount(bins.member, weight * np.bincount(unit, weight)[unit])
        size = bins.weight**2 / squares
        has_spread = size > 1 + 1e-9
        square[~has_spread] = 0
        noise = (bins.rate * (1 - bins.rate))[has_spread]
        square[has_spread] -= noise / (size[has_spread] - 1)
    return float(np.sqrt(max(np.average(square, weights=bins.weight), 0)))


def mean_error(
    events: list[Forecasts],
    n_bins: int = 15,
    strategy: str = "uniform",
    norm: str = "l1",
    debias: bool = False,
) -> float:
    """Return the mean over events of their expected calibration errors."""
    if debias and norm != "l2":
        raise ValueError('Only the L2 error can be debiased: also pass norm="l2".')
    binned = zip(events, bin_all(events, n_bins, strategy), strict=True)
    return float(np.mean([_error(*pair, norm, debias) for pair in binned]))


@validate_params(_ECE_OPTIONS, prefer_skip_nested_validation=True)
@fill_docstring
def binary_ece(
    y_true: ArrayLike,
    probability: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    n_bins: int = 15,
    strategy: str = "uniform",
    norm: str = "l1",
    debias: bool = False,
    check_sum: bool = True,
) -> float:
    """Compute the expected calibration error of the positive class.

    It is the mean over bins, weighted by their size, of the gap between the rate of
    positives and the mean probability.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The labels. Booleans, or 0 and 1, need no `labels` even if one is absent.
    probability : array-like of shape (n_samples,) or (n_samples, 2)
        The probability of the second class, or of both.
    %(labels)s
    %(bins)s
    %(norm)s
    %(check_sum)s

    Returns
    -------
    float
        The error, from 0 to 1.

    Examples
    --------
    >>> from skcredal.metrics import binary_ece
    >>> binary_ece([1, 0], [0.95, 1.0], n_bins=10)
    0.475
    """
    if labels is None:
        y_true = check_labels(y_true, "y_true", warn_on_column=False)
        if y_true.dtype.kind in "biuf" and np.isin(y_true, (0, 1)).all():
            labels = [0, 1]
    data = read_predictions(y_true, probability, labels, sample_weight, check_sum)
    return mean_error(forecasts_of(data, "binary"), n_bins, strategy, norm, debias)


@validate_params(_ECE_OPTIONS, prefer_skip_nested_validation=True)
@fill_docstring
def top_label_ece(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    n_bins: int = 15,
    strategy: str = "uniform",
    norm: str = "l1",
    debias: bool = False,
    check_sum: bool = True,
) -> float:
    """Compute the expected calibration error of the most probable class.

    It is :func:`binary_ece` of being right, against the top probability.

    Parameters
    ----------
    %(predictions)s
    %(labels)s
    %(bins)s
    %(norm)s
    %(check_sum)s

    Returns
    -------
    float
        The error, from 0 to 1.

    Examples
    --------
    >>> from skcredal.metrics import top_label_ece
    >>> top_label_ece(["no", "yes"], [[0.75, 0.25], [0.75, 0.25]])
    0.25
    """
    data = read_predictions(y_true, y_proba, labels, sample_weight, check_sum)
    return mean_error(forecasts_of(data, "top_label"), n_bins, strategy, norm, debias)


@validate_params(
    {
        **_ECE_OPTIONS,
        "threshold": [
            Interval(Real, 0, 1, closed="left"),
            StrOptions({"uniform", "prior"}),
        ],
    },
    prefer_skip_nested_validation=True,
)
@fill_docstring
def classwise_ece(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    threshold: float | str = 0.0,
    n_bins: int = 15,
    strategy: str = "uniform",
    norm: str = "l1",
    debias: bool = False,
    check_sum: bool = True,
) -> float:
    """Compute the mean over classes of the one-vs-rest expected calibration error.

    Parameters
    ----------
    %(predictions)s
    %(labels)s
    threshold : float, "uniform" or "prior", default=0.0
        Each class uses only its probabilities above this, so that the many tiny ones
        do not hide the rest. ``"uniform"`` is ``1 / n_classes``, ``"prior"`` is the
        class's frequency, and 0 keeps all rows. Classes with no such row are skipped.
    %(bins)s
    %(norm)s
    %(check_sum)s

    Returns
    -------
    float
        The error, from 0 to 1.

    Examples
    --------
    >>> from skcredal.metrics import classwise_ece
    >>> classwise_ece([0, 1], [[0.75, 0.25], [0.75, 0.25]])
    0.25
    """
    data = read_predictions(y_true, y_proba, labels, sample_weight, check_sum)
    events = forecasts_of(data, "classwise")
    if threshold != 0:
        limits = np.full(
            len(events), 1 / len(events) if isinstance(threshold, str) else threshold
        )
        if threshold == "prior":
            limits = np.bincount(data.y, data.weight, len(events)) / data.weight.sum()
        events = [
            forecasts.take(is_above)
            for forecasts, is_above in zip(events, (data.proba > limits).T, strict=True)
            if is_above.any()
        ]
        if not events:
            raise ValueError(
                f"No probability is above threshold={threshold!r}. Lower it."
            )
    return mean_error(events, n_bins, strategy, norm, debias)


@validate_params(
    {**BIN_OPTIONS, "kind": [StrOptions({"auto", "top_label", "classwise", "binary"})]},
    prefer_skip_nested_validation=True,
)
@fill_docstring
def maximum_calibration_error(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    kind: str = "auto",
    n_bins: int = 15,
    strategy: str = "uniform",
    check_sum: bool = True,
) -> float:
    """Compute the largest gap in any bin between frequency and probability.

    A bin with few rows makes it noisy; equal-mass bins are steadier.

    Parameters
    ----------
    %(predictions)s
    %(labels)s
    kind : {"auto", "top_label", "classwise", "binary"}, default="auto"
        Judge the most probable class, every class, or the second of two. ``"auto"``
        is the last for two classes, and else the first.
    %(bins)s
    %(check_sum)s

    Returns
    -------
    float
        The error, from 0 to 1.

    Examples
    --------
    >>> from skcredal.metrics import maximum_calibration_error
    >>> maximum_calibration_error([0, 1], [0.25, 1.0])
    0.25
    """
    data = read_predictions(y_true, y_proba, labels, sample_weight, check_sum)
    binned = bin_all(forecasts_of(data, kind), n_bins, strategy)
    return float(max(np.abs(bins.rate - bins.forecast).max() for bins in binned))


class BrierDecomposition(NamedTuple):
    """The parts of ``Brier score = reliability - resolution + uncertainty``."""

    reliability: float
    """What calibration would remove; lower is better."""
    resolution: float
    """What the calibrated predictions gain over the base rates; higher is better."""
    uncertainty: float
    """The score of always predicting the base rates."""


@fill_docstring
def brier_decomposition(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    check_sum: bool = True,
) -> BrierDecomposition:
    """Split the Brier score into reliability, resolution and uncertainty.

    Each class is recalibrated by isotonic regression, so there are no bins to choose
    and the parts add up exactly. As in scikit-learn, the score sums over the classes
    and is halved if there are two.

    Parameters
    ----------
    %(predictions)s
    %(labels)s
    %(check_sum)s

    Returns
    -------
    BrierDecomposition
        The named tuple ``(reliability, resolution, uncertainty)``.

    References
    ----------
    T. Dimitriadis, T. Gneiting and A. I. Jordan, "Stable reliability diagrams for
    probabilistic classifiers", PNAS 2021.

    Examples
    --------
    >>> from skcredal.metrics import brier_decomposition
    >>> brier_decomposition([0, 1], [0.25, 0.75])
    BrierDecomposition(reliability=0.0625, resolution=0.25, uncertainty=0.25)
    """
    data = read_predictions(y_true, y_proba, labels, sample_weight, check_sum)
    scores = np.zeros(3)
    for forecasts in forecasts_of(data, "classwise"):
        probability, outcome, weight, _ = forecasts
        ties = fill_bins(forecasts, np.unique(probability))
        fitted = isotonic_regression(ties.rate, weights=ties.weight).x[ties.member]
        versions = probability, fitted, np.average(outcome, weights=weight)
        scores += [np.average((p - outcome) ** 2, weights=weight) for p in versions]
    given, calibrated, base = (scores / (1 + (data.proba.shape[1] == 2))).tolist()
    return BrierDecomposition(
        max(given - calibrated, 0.0), max(base - calibrated, 0.0), base
    )
