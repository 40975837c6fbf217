"""One table of the metrics that matter most."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._utils.numerics import at_labels
from .._utils.sklearn_compat import Interval, validate_params
from ._bins import BIN_OPTIONS, forecasts_of
from ._calibration import mean_error
from ._docs import fill_docstring
from ._inputs import Predictions, named_models, read_predictions

_HEADINGS = "accuracy", "top-5", "log loss", "Brier", "top-label ECE", "class-wise ECE"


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


def _measure(data: Predictions, n_bins: int, strategy: str) -> dict[str, float]:
    y, proba, weight = data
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
    }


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
    n_bins: int = 15,
    strategy: str = "uniform",
    digits: int = 4,
    output_dict: bool = False,
    check_sum: bool = True,
) -> str | dict[str, dict[str, float]]:
    """Tabulate accuracy, top-5 accuracy, log loss, Brier score and both ECEs.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The labels.
    y_proba : array-like of shape (n_samples, n_classes), or dict of them
        The probabilities of one model, or of several by name.
    %(labels)s
    %(bins)s
    digits : int, default=4
        The number of decimals in the text.
    output_dict : bool, default=False
        Whether to return the numbers, as ``{model: {metric: value}}``.
    %(check_sum)s

    Returns
    -------
    str or dict
        The table, with a row for each model.

    Examples
    --------
    >>> from skcredal.metrics import calibration_report
    >>> models = {"bold": [0.01, 0.99, 0.99], "modest": [0.3, 0.6, 0.6]}
    >>> print(calibration_report([0, 1, 0], models, digits=2))
            accuracy  top-5  log loss  Brier  top-label ECE  class-wise ECE
    bold        0.67   1.00      1.54   0.33           0.32            0.33
    modest      0.67   1.00      0.59   0.20           0.17            0.17
    """
    report = {
        name: _measure(
            read_predictions(y_true, proba, labels, sample_weight, check_sum),
            n_bins,
            strategy,
        )
        for name, proba in named_models(y_proba, "model").items()
    }
    if output_dict:
        return report
    table = [["", *_HEADINGS]]
    for name, row in report.items():
        table.append([str(name), *(f"{value:.{digits}f}" for value in row.values())])
    first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)])
        for name, *cells in table
    )
