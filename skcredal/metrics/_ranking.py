"""One number for how unsure any classifier is of each row."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._meta.responses import check_margins_are_per_class, classifier_proba
from .._meta.unwrap import final_estimator, has_method
from .._utils.chunks import input_chunks, stack_chunks
from .._utils.numerics import softmax
from .._utils.probabilities import as_score_matrix, normalize_rows
from .._utils.validation import check_finite_rows, num_rows
from ..credal._entropy import entropy
from ..credal._predict import predict_novelty, predict_uncertainty

CREDAL_KINDS = ("total", "aleatoric", "epistemic")
KINDS = (*CREDAL_KINDS, "entropy", "margin", "confidence", "novelty")
MEASURES = ("entropy", "hartley", "mutual_information")


def check_ranking(model: Any, kind: str, measure: str | None) -> None:
    """Refuse a kind of uncertainty that the model cannot give."""
    if kind not in KINDS:
        raise ValueError(f"uncertainty must be one of {KINDS}, got {kind!r}.")
    if measure not in (*MEASURES, None):
        raise ValueError(f"measure must be one of {MEASURES}, got {measure!r}.")
    name = type(final_estimator(model)).__name__
    if kind == "novelty" and not has_method(model, "predict_novelty"):
        raise ValueError(
            f'uncertainty="novelty" needs a distance-aware classifier, but {name} has '
            "no predict_novelty. Wrap it in DistanceAwareClassifier."
        )
    if has_method(model, "predict_uncertainty"):
        return
    if kind in ("aleatoric", "epistemic") or measure not in ("entropy", None):
        raise ValueError(
            f"uncertainty={kind!r} with measure={measure!r} needs a credal classifier, "
            f'but {name} gives no sets. Use uncertainty="entropy" or "margin", or wrap '
            "it in CredalEnsembleClassifier."
        )
    if not (hasattr(model, "predict_proba") or hasattr(model, "decision_function")):
        raise TypeError(
            f"{name} has no predict_proba or decision_function to rank rows by. Wrap "
            "it in CredalEnsembleClassifier."
        )


def point_prediction(model: Any, X: Any) -> NDArray:
    """Return probabilities, or the softmax of the scores of a model that has none."""
    if hasattr(model, "predict_proba"):
        return normalize_rows(classifier_proba(model, X))
    check_margins_are_per_class(model)
    name = "the classifier's decision_function"
    logits = as_score_matrix(model.decision_function(X), name).astype(np.float64)
    check_finite_rows(logits, name)
    return softmax(np.hstack([0 * logits, logits]) if logits.shape[1] == 1 else logits)


def uncertainty_of(kind: str, measure: str | None, model: Any, X: Any) -> NDArray:
    """Return a score for each row that is higher where the model is less sure."""
    check_ranking(model, kind, measure)
    if kind == "novelty":
        return predict_novelty(model, X)
    if kind in CREDAL_KINDS and has_method(model, "predict_uncertainty"):
        return getattr(predict_uncertainty(model, X, measure), kind)
    n_classes = len(getattr(model, "classes_", ()))
    chunks = (point_prediction(model, rows) for rows in input_chunks(X, 32 * n_classes))
    return stack_chunks((point_uncertainty(kind, p) for p in chunks), num_rows(X))


def point_uncertainty(kind: str, proba: NDArray) -> NDArray:
    """Return a kind of uncertainty that needs no more than the probabilities."""
    if kind in ("total", "entropy"):
        # Sorted, rows that differ only in their order of classes tie exactly.
        return entropy(np.sort(proba, axis=1))
    ranked = np.partition(proba, -2, axis=1)
    return 1 - ranked[:, -1] + ranked[:, -2] * (kind == "margin")
