"""One table of the metrics that matter most."""

from collections.abc import Mapping
from itertools import product
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import minimize
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

from .._utils.numerics import at_labels
from .._utils.sklearn_compat import Interval, validate_params
from .._utils.validation import check_same_length, num_rows
from .._utils.warnings import warn, without_repeats
from ._bins import BIN_OPTIONS, Forecasts, forecasts_of
from ._calibration import mean_error
from ._docs import fill_docstring
from ._inputs import Predictions, named_models, read_levels, read_predictions
from ._noise import rate_interval
from ._report_text import Row, format_report


def log_loss_of(data: Predictions) -> float:
    """Return scikit-learn's log loss, without its one-hot copy of the labels."""
    likelihood = np.maximum(at_labels(data.proba, data.y), np.finfo(np.float64).eps)
    return float(np.average(-np.log(likelihood), weights=data.weight))


def brier_score_of(data: Predictions) -> float:
    """Return the Brier score; as in scikit-learn, it is halved for two classes."""
    squares = np.einsum("nk,nk->n", data.proba, data.proba)
    squares += 1 - 2 * at_labels(data.proba, data.y)
    return float(
        np.average(squares, weights=data.weight) / (1 + (data.proba.shape[1] == 2))
    )


def _slope_and_intercept(forecasts: Forecasts) -> tuple[float, float]:
    """Regress the outcome on the log-odds; NaN if the likelihood has no maximum."""
    probability, outcome, weight, _ = forecasts
    log_odds = logit(probability)
    finite = log_odds[np.isfinite(log_odds)]
    if not len(finite) or outcome.all() or not outcome.any():
        return np.nan, np.nan
    log_odds = np.clip(log_odds, finite.min(), finite.max())
    yes, no = log_odds[outcome], log_odds[~outcome]
    if yes.min() >= no.max() or no.min() >= yes.max():
        return np.nan, np.nan
    centre, scale, share = log_odds.mean(), log_odds.std(), weight / weight.sum()
    design = np.column_stack([(log_odds - centre) / scale, np.ones(len(share))])

    def loss(coef: NDArray) -> tuple[float, NDArray]:
        z = design @ coef
        gradient = (share * (expit(z) - outcome)) @ design
        return share @ (np.logaddexp(0, z) - outcome * z), gradient

    def hessian(coef: NDArray) -> NDArray:
        fitted = expit(design @ coef)
        return design.T * (share * fitted * (1 - fitted)) @ design

    slope, intercept = minimize(
        loss, np.zeros(2), jac=True, hess=hessian, method="trust-exact", tol=1e-9
    ).x
    return float(slope / scale), float(intercept - slope * centre / scale)


def _measure_two_classes(data: Predictions) -> dict[str, float]:
    (forecasts,) = forecasts_of(data, "binary")
    probability, outcome, weight, _ = forecasts
    expected = float(np.average(probability, weights=weight))
    observed = float(np.average(outcome, weights=weight))
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        ratios = np.divide([observed, *rate_interval(forecasts, 0.95)], expected)
    auc = np.nan
    if outcome.any() and not outcome.all():
        auc = float(roc_auc_score(outcome, probability, sample_weight=weight))
    slope, intercept = _slope_and_intercept(forecasts)
    return {
        "auc": auc,
        "expected": expected,
        "observed": observed,
        "observed_over_expected": float(ratios[0]),
        "observed_over_expected_low": float(ratios[1]),
        "observed_over_expected_high": float(ratios[2]),
        "calibration_slope": slope,
        "calibration_intercept": intercept,
    }


def _measure(data: Predictions, n_bins: int, strategy: str) -> dict[str, float]:
    y, proba, weight, *_ = data
    (top,) = forecasts_of(data, "top_label")
    own = at_labels(proba, y)[:, None]
    # Ties go to the earlier column, as they do in argmax.
    is_ahead = (proba > own) | (
        (proba == own) & (np.arange(proba.shape[1]) < y[:, None])
    )
    return {
        "accuracy": float(np.average(top.outcome, weights=weight)),
        "top_5_accuracy": float(np.average(is_ahead.sum(axis=1) < 5, weights=weight)),
        "log_loss": log_loss_of(data),
        "brier": brier_score_of(data),
        "top_label_ece": mean_error([top], n_bins, strategy),
        "classwise_ece": mean_error(forecasts_of(data, "classwise"), n_bins, strategy),
    } | (_measure_two_classes(data) if proba.shape[1] == 2 else {})


def _read_segments(by: Any, n_rows: int, kept: NDArray) -> dict[Any, NDArray]:
    """Return the positions of each segment's rows among the `kept` ones of `n_rows`."""
    levels, code = read_levels(by, "by")
    check_same_length(n_rows, code, "by", of="y_true")
    if len(levels) > max(50, len(code) / 2):
        warn(
            f"by has {len(levels)} distinct values, so most segments are single "
            "rows. Cut a numeric column into ranges, for example with pandas.qcut."
        )
    code = code[kept] % (len(levels) + 1)  # Missing values come last.
    parts = np.split(np.argsort(code, kind="stable"), np.bincount(code).cumsum()[:-1])
    segments = zip([*levels, None], parts, strict=False)
    return {level: rows for level, rows in segments if len(rows)}


@validate_params(
    {**BIN_OPTIONS, "digits": [Interval(Integral, 0, None, closed="left")]},
    prefer_skip_nested_validation=True,
)
@fill_docstring
def calibration_report(
    y_true: ArrayLike,
    y_proba: Any,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    n_bins: int = 15,
    strategy: str = "uniform",
    digits: int = 4,
    output_dict: bool = False,
    check_sum: bool = True,
    by: ArrayLike | None = None,
) -> str | dict[Any, dict[str, float]]:
    """Tabulate the accuracy and calibration of one or more models, also by segment.

    The table has accuracy, log loss, Brier score and calibration errors, and top-5
    accuracy if there are over five classes. Two classes add, for the second class:

    - AUC, the area under the ROC curve.
    - O/E, its observed over its expected frequency, with a 95% interval. Above 1, the
      probabilities are too low.
    - The slope and intercept of one logistic regression of the label on the log-odds,
      which are 1 and 0 for a calibrated model. A slope below 1 means probabilities
      that are too extreme. Those of exactly 0 or 1 count as the most extreme others.

    A figure that the rows do not determine, such as the AUC of one class, is NaN in
    the dict and a dash in the text.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The labels.
    y_proba : array-like of shape (n_samples, n_classes), or dict of them
        The probabilities of one model, or of several by name.
    %(labels)s
    %(groups)s
    %(bins)s
    digits : int, default=4
        The number of decimals in the text.
    output_dict : bool, default=False
        Whether to return the numbers, as ``{model: {metric: value}}``. With `by`, the
        keys are the segments, or ``(model, segment)`` for a dict of models.
    %(check_sum)s
    by : array-like of shape (n_samples,), default=None
        The segment of each row, such as a column of a frame. Missing values form a
        segment, whose key is None.

    Returns
    -------
    str or dict
        The table, with a row for each model and segment. The text ends with all the
        segments together, and a notebook shows it as an HTML table.

    Examples
    --------
    >>> from skcredal.metrics import calibration_report
    >>> y, proba = [0, 1, 0, 1, 1, 0], [0.2, 0.4, 0.6, 0.5, 0.7, 0.6]
    >>> print(calibration_report(y, proba, by=list("aaabbb"), digits=2))
         rows  accuracy  log loss  Brier   ECE   AUC   O/E     95% CI  slope  intercept
    a       3      0.33      0.69   0.25  0.47  0.50  0.83  ...
    b       3      0.33      0.66   0.23  0.47  0.50  1.11  ...
    all     6      0.33      0.67   0.24  0.47  0.56  1.00  ...
    """
    with without_repeats():
        models = {}
        for name, proba in named_models(y_proba, "model").items():
            data = read_predictions(y_true, proba, labels, sample_weight, check_sum)
            models[name] = data.with_units(y_true, groups)
        segments = {} if by is None else _read_segments(by, num_rows(y_true), data.row)
        parts = []
        for (segment, rows), name in product(segments.items(), models):
            values = _measure(models[name].take(rows), n_bins, strategy)
            parts.append(Row(name, segment, values | {"n_rows": len(rows)}))
        has_names = isinstance(y_proba, Mapping)
        if output_dict and parts:
            return {(m, s) if has_names else s: values for m, s, values in parts}
        whole = {name: _measure(models[name], n_bins, strategy) for name in models}
    if output_dict:
        return whole
    totals = [Row(n, "all", v | {"n_rows": len(data.y)}) for n, v in whole.items()]
    return format_report(parts, totals, len(data.classes), digits, has_names)
