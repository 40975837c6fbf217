"""The scores of a wrapped classifier."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import AdaBoostClassifier, StackingClassifier
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier

from .._utils.numerics import replace_where, row_sum
from .._utils.probabilities import (
    BASE_TOLERANCE,
    as_score_matrix,
    check_probability_rows,
)
from .unwrap import final_estimator, is_estimator

_PROBA_NAME = "the classifier's predict_proba"
# These compute a score for each class, whatever their parts return.
_OWN_SCORES = (AdaBoostClassifier, OneVsOneClassifier, OneVsRestClassifier)


def classifier_proba(model: Any, X: Any) -> NDArray:
    """Return a classifier's probabilities, with rows that sum to 1.

    Some classifiers' rows do not: naive Bayes far from its data returns (1, 1), and
    a radius search without neighbours (0, 0). Such rows are renormalised.
    """
    proba = as_score_matrix(model.predict_proba(X), _PROBA_NAME)
    check_probability_rows(proba, _PROBA_NAME, tolerance=None)
    return proba if proba.shape[1] == 1 else mend_sums(proba)


def mend_sums(proba: NDArray) -> NDArray:
    """Rescale the rows whose sum is far from 1; a row of zeros becomes uniform."""

    def rescale(rows: NDArray) -> NDArray:
        rows = np.maximum(rows, 0)
        rows = np.where(row_sum(rows) > 0, rows, 1)
        return rows / row_sum(rows)

    is_off = np.abs(row_sum(proba) - 1) > BASE_TOLERANCE
    return replace_where(is_off, proba, rescale, proba)


def _scores_pairs(model: Any) -> bool:
    model = final_estimator(model)
    if isinstance(model, _OWN_SCORES):
        return False
    if isinstance(model, StackingClassifier):
        return _scores_pairs(model.final_estimator)
    if getattr(model, "decision_function_shape", None) == "ovo":
        return True
    params = model.get_params(deep=False).values() if is_estimator(model) else ()
    return any(map(_scores_pairs, filter(is_estimator, params)))


def check_margins_are_per_class(model: Any) -> None:
    """Refuse a fitted classifier whose `decision_function` scores pairs of classes.

    Three classes make three pairs, so the shape of the scores would not show it.
    """
    if len(model.classes_) > 2 and _scores_pairs(model):
        raise ValueError(
            "The classifier's decision_function gives one-vs-one margins "
            "(decision_function_shape='ovo'), which score pairs of classes, not "
            "classes. Set decision_function_shape='ovr', or use predict_proba."
        )
