"""Conformal sets and abstention."""

from typing import Any

import numpy as np

from .._meta.unwrap import has_method
from .._utils.numerics import round_off_noise, softmax
from .._utils.probabilities import normalize_rows
from .._utils.table import MISSING, UNSEEN
from .._utils.validation import label_codes
from ..credal._bounds import intersection_probability
from ..credal._entropy import entropy, upper_entropy
from ..credal._hartley import hartley
from ..credal._mixin import CredalMixin
from ..crenet import DeepEnsembleClassifier
from ..decision import AbstainingClassifier, ConformalClassifier
from ..decision._sets import conformity, fill_sets, tie_keys
from ..metrics._ranking import CREDAL_KINDS, point_uncertainty
from ._credal import bounds_of, noise, proba_of, unwrap
from ._dispatch import converts, trace
from ._graph import cannot_export
from ._inputs import Rows
from ._networks import member_probabilities
from ._numpy import take
from ._table import encode_table

# The lower entropy is found among all corners of a set, of which there are K * 2**K.
_MOST_CLASSES_FOR_CORNERS = 10


def _point_prediction(model: Any, rows: Rows) -> Any:
    """Return probabilities, or the softmax of the scores of a model that has none."""
    if hasattr(model, "predict_proba"):
        return normalize_rows(proba_of(model, rows))
    logits = trace(model, "decision_function", rows)
    rows.graph.refuse(~np.isfinite(logits))
    return softmax(logits if logits.ndim > 1 else logits[:, None] * np.arange(2.0))


@converts(ConformalClassifier)
def _conformal(model: ConformalClassifier, method: str, rows: Rows) -> Any:
    if method != "predict_set":
        return NotImplemented
    parts = getattr(model, "estimators_", [model.estimator_])
    folds = [_aligned(model, part, rows) for part in parts]
    score = _median([conformity(proba, model.conformity_score) for proba in folds])
    cut_offs: Any = model._cut_offs_
    if hasattr(model, "_by_column_"):
        column = rows.select([model._by_column_])
        code = encode_table(column, model._by_schema_).codes[:, 0]
        segment = np.where(code == UNSEEN, 0, np.where(code == MISSING, 1, code))
        cut_offs = take(cut_offs, segment)
    threshold, last_key = cut_offs[..., 0], cut_offs[..., 1]

    # Noise from float32 must not split the rows whose score equals the threshold.
    size = np.clip(threshold, 0, 1)
    is_near = np.abs(score - threshold) <= noise(rows.graph) * size * (1 - size)
    is_equal = score == threshold if rows.graph.is_exact else is_near
    # Python orders those by their top probability, and then by a hash that a graph
    # cannot compute. So each row gets the hash that is admitted first.
    excess = tie_keys(_median(folds), np.zeros(1, np.uint64))[:, None] - last_key
    # A last key below 1, from `partial_fit`, goes by the hash alone.
    excess = np.where(last_key < 1, 0.0, excess)
    slack = noise(rows.graph) * 2**20
    sets = np.where(is_equal, excess <= slack, score > threshold)
    by_chance = is_equal & (np.abs(excess) <= 1 + slack)
    is_open = by_chance | (is_near & (score != threshold))
    if not model.allow_empty:
        # Where Python leaves a tied class out, its set may be empty and get filled.
        proba = _aligned(model, model.estimator_, rows)
        filled = fill_sets(sets & ~by_chance, proba, only_empty=model.by_class)
        is_open |= filled & ~sets & by_chance.any(axis=1, keepdims=True)
        sets |= filled
    rows.graph.ties[method] = is_open
    return sets


def _aligned(model: ConformalClassifier, part: Any, rows: Rows) -> Any:
    """Return a fold's rounded probabilities, with a column for each class."""
    proba = round_off_noise(_point_prediction(part, rows))
    columns = label_codes(np.asarray(part.classes_), model.classes_)
    if np.array_equal(columns, range(len(model.classes_))):
        return proba
    return proba @ np.eye(len(model.classes_))[columns]


def _median(arrays: list[Any]) -> Any:
    return arrays[0] if len(arrays) == 1 else np.median(np.stack(arrays), axis=0)


@converts(AbstainingClassifier)
def _abstaining(model: AbstainingClassifier, method: str, rows: Rows) -> Any:
    if method != "predict_abstain":
        return NotImplemented
    kind, inner = model.uncertainty, model.estimator_
    if kind == "novelty":
        score = trace(inner, "predict_novelty", rows)
    elif kind in CREDAL_KINDS and has_method(inner, "predict_uncertainty"):
        score = _credal_uncertainty(kind, model.measure, inner, rows)
    else:
        score = point_uncertainty(kind, _point_prediction(inner, rows))
    threshold = model.threshold_
    if np.ndim(threshold):
        threshold = take(threshold, trace(model, "predict", rows))
    rows.graph.ties[method] = np.abs(score - threshold) < noise(rows.graph)
    return score > threshold


def _credal_uncertainty(kind: str, measure: str | None, model: Any, rows: Rows) -> Any:
    """Return the field `kind` of a credal classifier's `predict_uncertainty`."""
    model, rows = unwrap(model, rows)
    if not isinstance(model, CredalMixin):
        return _credal_uncertainty(kind, measure, model._fitted_models()[-1], rows)
    lower, upper = bounds_of(model, rows)
    total = upper_entropy(lower, upper)
    if isinstance(model, DeepEnsembleClassifier) and measure not in (
        "entropy",
        "hartley",
    ):
        members = member_probabilities(model, rows)
        total, aleatoric = entropy(members.mean(axis=0)), entropy(members).mean(axis=0)
    elif kind == "total":
        return total
    elif measure == "hartley":
        width = hartley(lower, upper, intersection_probability(lower, upper))
        aleatoric = np.maximum(total - width, 0)
    else:
        aleatoric = _lower_entropy(lower, upper)
    aleatoric = np.minimum(aleatoric, total)
    return {"total": total, "aleatoric": aleatoric, "epistemic": total - aleatoric}[
        kind
    ]


def _lower_entropy(lower: Any, upper: Any) -> Any:
    """Try every corner of each set, since a graph cannot branch and bound.

    At a corner all classes are at a bound, but for one that takes the remaining mass.
    """
    n_classes = lower.shape[1]
    if n_classes > _MOST_CLASSES_FOR_CORNERS:
        raise cannot_export(
            "AbstainingClassifier",
            f"the lower entropy of over {_MOST_CLASSES_FOR_CORNERS} classes needs a "
            'search. Use uncertainty="total", or measure="hartley".',
        )
    # The last axis runs through the subsets of the classes that are at their top.
    is_high = 1.0 * (np.arange(2**n_classes) >> np.arange(n_classes)[:, None] & 1)
    at_low, at_high = (entropy(bound[:, :, None]) for bound in (lower, upper))
    left = 1 - lower.sum(axis=1, keepdims=True) - (upper - lower) @ is_high
    others = at_low.sum(axis=1, keepdims=True) + (at_high - at_low) @ is_high
    left, others = left[:, None], others[:, None] - at_low[:, :, None]
    fits = (left >= -1e-12) & (left <= (upper - lower)[:, :, None] + 1e-12)
    corners = others + entropy((lower[:, :, None] + left)[..., None])
    return np.where(fits & (is_high == 0), corners, np.inf).min(axis=(1, 2))
