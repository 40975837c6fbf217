"""Metrics for uncertainty scores and set-valued predictions."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from .._utils.numerics import at_labels
from .._utils.probabilities import as_score_matrix, check_probabilities
from .._utils.sklearn_compat import StrOptions, validate_params
from .._utils.validation import (
    check_finite_rows,
    check_labels,
    check_same_length,
    describe_classes,
    is_text,
    relative_weights,
    to_float_array,
    to_numpy,
)
from ._docs import fill_docstring
from ._inputs import read_columns


def _read_uncertainty(values: ArrayLike, name: str) -> NDArray:
    array = to_float_array(values, name)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1 or not len(array):
        raise ValueError(
            f"{name} must hold one number for each of 1 or more rows, got shape "
            f"{array.shape}. Pass one part of predict_uncertainty, like `.epistemic`."
        )
    check_finite_rows(array, name)
    return array


class OODScores(NamedTuple):
    """The outcome of :func:`ood_scores`."""

    auroc: float
    """The area under the ROC curve."""
    auprc: float
    """The average precision."""
    fpr_at_95_tpr: float
    """The share of familiar rows that are flagged when 95% of the others are."""


def ood_scores(in_uncertainty: ArrayLike, out_uncertainty: ArrayLike) -> OODScores:
    """Measure how well an uncertainty finds rows from outside the distribution.

    Parameters
    ----------
    in_uncertainty : array-like of shape (n_inside,)
        The uncertainty of familiar rows. Higher must mean more abnormal, so negate
        the output of ``score_samples``.
    out_uncertainty : array-like of shape (n_outside,)
        The uncertainty of the rows from outside, which are the positive class.

    Returns
    -------
    OODScores
        The named tuple ``(auroc, auprc, fpr_at_95_tpr)``.

    Examples
    --------
    >>> from skcredal.metrics import ood_scores
    >>> ood_scores([0.1, 0.4], [0.3, 0.8]).auroc
    0.75
    """
    inner = _read_uncertainty(in_uncertainty, "in_uncertainty")
    outer = _read_uncertainty(out_uncertainty, "out_uncertainty")
    is_out = np.repeat([False, True], [len(inner), len(outer)])
    score = np.concatenate([inner, outer])
    false_rate, true_rate, _ = roc_curve(is_out, score, drop_intermediate=False)
    return OODScores(
        float(roc_auc_score(is_out, score)),
        float(average_precision_score(is_out, score)),
        float(false_rate[np.argmax(true_rate >= 0.95)]),
    )


class RejectionCurve(NamedTuple):
    """The outcome of :func:`accuracy_rejection_curve`."""

    rejection_rate: NDArray
    """The share of rows that are rejected, rising from 0."""
    accuracy: NDArray
    """The accuracy on the rows that are kept."""
    thresholds: NDArray
    """The largest uncertainty that is kept."""

    @property
    def area(self) -> float:
        """The mean accuracy over all rejection rates from 0 to 1."""
        return float(np.diff(self.rejection_rate, append=1) @ self.accuracy)


def predict_labels(model: Any, X: Any) -> NDArray:
    """Predict labels that cannot be taken for probabilities, even if y was float."""
    predicted = np.ravel(model.predict(X))
    return predicted.astype(np.int64) if predicted.dtype.kind == "f" else predicted


def _is_right(y: NDArray, y_pred: ArrayLike, labels: ArrayLike | None) -> NDArray:
    """Compare labels with predicted labels, or with the argmax of probabilities."""
    predicted = np.asarray(to_numpy(y_pred))
    if predicted.dtype.kind == "f" or (predicted.ndim == 2 and predicted.shape[1] > 1):
        proba = check_probabilities(y_pred, "y_pred")
        data = read_columns(y, proba, labels, None, y_pred, "y_pred")
        return data.y == data.proba.argmax(axis=1)
    predicted = check_labels(y_pred, "y_pred", warn_on_column=False)
    if is_text(y) != is_text(predicted):
        raise ValueError(
            "One of y_true and y_pred holds strings and the other numbers. Pass the "
            "labels that `predict` returns, not column indices."
        )
    return y == predicted


@fill_docstring
def accuracy_rejection_curve(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    uncertainty: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> RejectionCurve:
    """Compute the accuracy that remains as the most uncertain rows are rejected.

    Rows of equal uncertainty are rejected together.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The labels.
    y_pred : array-like of shape (n_samples,) or (n_samples, n_classes)
        The predicted labels, or probabilities. Floats are read as probabilities.
    uncertainty : array-like of shape (n_samples,)
        Higher values are rejected first.
    %(labels)s

    Returns
    -------
    RejectionCurve
        The named tuple ``(rejection_rate, accuracy, thresholds)`` of arrays. Its
        attribute ``area`` is the area under the curve.

    Examples
    --------
    >>> from skcredal.metrics import accuracy_rejection_curve
    >>> curve = accuracy_rejection_curve([0, 1], [0, 0], [0.1, 0.9])
    >>> curve.rejection_rate, curve.accuracy, curve.area
    (array([0. , 0.5]), array([0.5, 1. ]), 0.75)
    """
    score = _read_uncertainty(uncertainty, "uncertainty")
    y = check_labels(y_true, "y_true", warn_on_column=False)
    check_same_length(len(score), y, "y_true", of="uncertainty")
    weight = relative_weights(sample_weight, len(y))
    check_same_length(len(y), y_pred, "y_pred", of="y_true")
    right = weight * _is_right(y, y_pred, labels)
    counts = weight > 0
    thresholds, level = np.unique(score[counts], return_inverse=True)
    kept, hits = (
        np.cumsum(np.bincount(level, a[counts]))[::-1] for a in (weight, right)
    )
    return RejectionCurve(1 - kept / kept[0], hits / kept, thresholds[::-1])


@validate_params(
    {"utility": [StrOptions({"u65", "u80"})]}, prefer_skip_nested_validation=True
)
@fill_docstring
def set_accuracy(
    y_true: ArrayLike,
    y_set: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    utility: str = "u65",
) -> float:
    """Compute the utility-discounted accuracy of predicted sets of classes.

    A set that misses the label earns 0, and the label alone earns 1.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The labels.
    y_set : array-like of shape (n_samples, n_classes)
        A boolean mask, as from ``predict_set``.
    %(labels)s
    utility : {"u65", "u80"}, default="u65"
        Whether a right set of two classes earns 0.65 or 0.80.

    Returns
    -------
    float
        The mean utility, from 0 to 1.

    References
    ----------
    M. Zaffalon, G. Corani and D. Mauá, "Evaluating credal classifiers by
    utility-discounted predictive accuracy", 2012.

    Examples
    --------
    >>> from skcredal.metrics import set_accuracy
    >>> round(set_accuracy([0, 1], [[True, False], [True, True]]), 3)
    0.825
    """
    mask = as_score_matrix(y_set, "y_set")
    is_binary = ((mask == 0) | (mask == 1)).all(axis=1)
    if not is_binary.all() or mask.shape[1] < 2:
        raise ValueError(
            "y_set must be a boolean mask with a column for each class, as from "
            f"predict_set, but row {is_binary.argmin()} is "
            f"{describe_classes(mask[is_binary.argmin()])}."
        )
    data = read_columns(y_true, mask, labels, sample_weight, y_set, "y_set")
    share = at_labels(data.proba, data.y) / np.maximum(data.proba.sum(axis=1), 1)
    bonus = {"u65": 0.6, "u80": 1.2}[utility]
    return float(np.average(share + bonus * share * (1 - share), weights=data.weight))
