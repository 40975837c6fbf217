"""The performance of a deployed model over time, from a log with late labels."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._meta.units import find_units
from .._utils.probabilities import check_probabilities
from .._utils.sklearn_compat import Interval, validate_params
from .._utils.validation import check_labels, check_same_length, label_codes
from ..metrics._inputs import column_classes, order_columns, read_levels, score_names
from ._alarm import find_alarms
from ._performance import METRICS, track

_MOST_PERIODS = 10_000
_MOST_CLASSES = 1000


@validate_params(
    {
        "confidence_level": [Interval(Real, 0, 1, closed="neither")],
        "tolerance": [Interval(Real, 0, 1, closed="left")],
        "random_state": ["random_state"],
    },
    prefer_skip_nested_validation=True,
)
def monitor(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    period: ArrayLike,
    *,
    metrics: Sequence[str] = ("accuracy",),
    labels: ArrayLike | None = None,
    confidence_level: float = 0.9,
    tolerance: float = 0.02,
    groups: ArrayLike | None = None,
    random_state: Any = None,
) -> dict[str, NDArray]:
    """Say how good a model is in each period of a log, and whether to recalibrate it.

    A period whose labels have all come is measured. Any other is estimated: what its
    probabilities expect, corrected by how far off that was in the labelled rows so far.
    A period's results use only its own and earlier rows.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The labels, with None or NaN where none has come yet.
    y_proba : array-like of shape (n_samples, n_classes) or (n_samples,)
        The probabilities that the model gave at the time; one column is the second of
        two classes.
    period : array-like of shape (n_samples,)
        When each row was scored, as a number, a date or a pandas period. Each distinct
        value is one period, and there may be 10,000. They count as evenly spaced.
    metrics : sequence of str, default=("accuracy",)
        Any of ``"accuracy"``, ``"precision"``, ``"recall"``, ``"f1"``, ``"roc_auc"``,
        ``"log_loss"`` and ``"brier"``. The most probable class is the prediction.
        Precision, recall, F1 and AUC are those of the second of two classes, and else
        the plain mean over the classes.
    labels : array-like of shape (n_classes,), default=None
        The class of each column, in the order given. By default, the sorted labels of
        `y_true`. Columns that are named after the classes are read by name.
    confidence_level : float, default=0.9
        How often an interval should hold the value that the missing labels will give.
    tolerance : float, default=0.02
        The share of the log loss that is not worth recalibrating for.
    groups : array-like of shape (n_samples,), default=None
        What related rows share, such as a customer or a day. For alarms, the rows of
        one group count as one unit of evidence. By default, related rows are allowed
        for by how much runs of consecutive rows, and successive periods, differ.
    random_state : int, RandomState instance or None, default=None
        Has no effect, since nothing is drawn at random.

    Returns
    -------
    dict of ndarray
        Columns for ``pandas.DataFrame``, with a row for each period, in order:

        - ``period``, ``n_rows`` and ``n_labelled``.
        - ``<metric>``, ``<metric>_low`` and ``<metric>_high``: the value and its
          interval. They are equal once all labels have come, and NaN where the metric
          is undefined, as is the AUC of one class.
        - ``recalibration_gain``: the share of the log loss that a new slope and new
          class biases would save on the period's labelled rows; where an alarm rests on
          several periods, on those.
        - ``alarm``: whether that gain surely exceeds `tolerance`. It then stays on
          until the gain is back within it.

        A period without labels repeats the gain and the alarm of the one before.

    See Also
    --------
    skcredal.plot.MonitorDisplay : Draws the table.
    skcredal.OnlineCalibration : Keeps the probabilities calibrated as labels come in.

    Notes
    -----
    The expected value is that of the expected confusion matrix, as in NannyML's
    confidence-based performance estimation. Kalman filters forecast its residual, and
    their past errors set the interval. That is no guarantee: a change in the labels
    alone cannot be seen until they come, and until then the estimate rests on the last
    labelled periods. The labels that have come must be typical of their period.

    For a calibrated model the chance of any alarm in the whole log is at most 5%,
    however long it grows, in the approximation of the likelihood-ratio test. That
    assumes independent groups. Without `groups`, a period must hold several independent
    stretches of rows, such as five days or more.

    Examples
    --------
    >>> import numpy as np
    >>> from skcredal.shift import monitor
    >>> rng = np.random.default_rng(0)
    >>> month, proba = np.repeat([1, 2, 3, 4], 2000), rng.random(8000)
    >>> y = rng.random(8000) < np.where(month < 3, proba, proba**3)
    >>> table = monitor(np.where(month < 4, y, np.nan), proba, month)
    >>> table["n_labelled"], table["alarm"]
    (array([2000, 2000, 2000,    0]), array([False, False,  True,  True]))
    """
    names = [metrics] if isinstance(metrics, str) else list(metrics)
    if unknown := [name for name in names if name not in METRICS]:
        raise ValueError(f"metrics must be among {[*METRICS]}, got {unknown[0]!r}.")
    y, proba = _read_log(y_true, y_proba, labels)
    levels, members = _read_periods(period, len(y))
    labelled = [rows[y[rows] >= 0] for rows in members]
    n_labelled = np.array(list(map(len, labelled)))
    labelled = list(filter(len, labelled))
    units = None if groups is None else find_units(None, y, groups)

    table = {
        "period": np.array(levels),
        "n_rows": np.array(list(map(len, members))),
        "n_labelled": n_labelled,
    }
    periods = [(y[rows], proba[rows]) for rows in members]
    for name in names:
        most = {"log_loss": np.inf, "brier": 1 + (proba.shape[1] > 2)}.get(name, 1)
        found = track(METRICS[name], periods, confidence_level).clip(0, most)
        table[name], table[f"{name}_low"], table[f"{name}_high"] = found
    results = find_alarms(
        [(y[rows], proba[rows]) for rows in labelled],
        None if units is None else [units[rows] for rows in labelled],
        tolerance,
    )
    gain, alarm = np.array([(np.nan, False), *results])[np.cumsum(n_labelled > 0)].T
    return table | {"recalibration_gain": gain, "alarm": alarm > 0}


def _read_log(y_true: Any, y_proba: Any, labels: Any) -> tuple[NDArray, NDArray]:
    """Return the column of each row's label, or -1, and the probabilities."""
    proba, names = check_probabilities(y_proba, "y_proba"), score_names(y_proba)
    if (n_classes := proba.shape[1]) > _MOST_CLASSES:
        raise ValueError(
            f"monitor takes at most {_MOST_CLASSES} classes, got {n_classes}. Pass "
            "whether the top class was right, and its probability."
        )
    levels, code = read_levels(y_true, "y_true")
    check_same_length(len(proba), code, "y_true", of="y_proba")
    if not levels:
        return code, proba
    seen = check_labels(levels, "y_true")
    if labels is None and n_classes == 2 and set(levels) <= {0, 1}:
        labels = np.array([0, 1], seen.dtype)
    classes = column_classes(seen, n_classes, labels, names)
    columns = np.r_[label_codes(seen, classes, "y_true"), -1]
    return columns[code], order_columns(proba, names, classes)


def _read_periods(period: Any, n_rows: int) -> tuple[list, list[NDArray]]:
    """Return the periods in order, and the positions of each one's rows."""
    levels, code = read_levels(period, "period")
    check_same_length(n_rows, code, "period", of="y_proba")
    if code.min() < 0:
        raise ValueError(f"period is missing in row {code.argmin()}. Drop such rows.")
    if len(levels) > _MOST_PERIODS:
        raise ValueError(
            f"period has {len(levels):,} values, but the limit is {_MOST_PERIODS:,}. "
            'Round the times, as in frame["time"].dt.to_period("W").'
        )
    is_ordered = getattr(getattr(period, "dtype", None), "ordered", False)
    # Text sorts as time does if the log is in that order, or if it is like "2024-03".
    is_unclear = isinstance(levels[0], str) and (np.diff(code) < 0).any()
    if (
        is_unclear
        and not is_ordered
        and not all(v[:4].isdigit() and len(v) == len(levels[0]) for v in levels)
    ):
        raise ValueError(
            f"period holds text such as {levels[0]!r}, whose order in time is not "
            "known. Pass numbers, dates, or an ordered categorical."
        )
    order = np.argsort(code, kind="stable")
    return levels, np.split(order, np.bincount(code).cumsum()[:-1])
