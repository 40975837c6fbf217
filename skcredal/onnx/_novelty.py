"""Novelty, and the credal sets that widen with it."""

from typing import Any

import numpy as np

from .._meta.unwrap import has_method
from .._utils.probabilities import normalize_rows
from ..credal._bounds import mix_with_vacuous
from ..novelty import DistanceAwareClassifier
from ..novelty._model import Views, novelty_scores, percentile, vacuous_share
from ..novelty._transformers import preprocessing
from ._credal import as_interval, bounds_of
from ._dispatch import converts, trace, transform
from ._graph import cannot_export
from ._inputs import Rows
from ._numpy import stored
from ._table import encode_table, select_features


def from_views(model: Any, method: str, views: Views, lower: Any, upper: Any) -> Any:
    """Answer `predict_novelty`, or else widen these bounds for `predict_interval`."""
    scale = model._novelty["scale"]
    scores = novelty_scores(stored(model._novelty), views)
    if method == "predict_novelty":
        return percentile(scale, scores)
    share = vacuous_share(scale, scores, upper)
    return as_interval(*mix_with_vacuous(lower, upper, share))


def refuse_training_rows(model: Any, remedy: str) -> None:
    """Refuse a novelty model that consists of training rows, not of prototypes."""
    if "formula" in model._novelty:
        raise cannot_export(
            model,
            "it was fitted by an earlier release, and its novelty model holds training "
            f"rows. Fit it again, or {remedy}.",
        )


@converts(DistanceAwareClassifier)
def _distance_aware(model: DistanceAwareClassifier, method: str, rows: Rows) -> Any:
    if method not in ("predict_novelty", "predict_interval"):
        return NotImplemented
    refuse_training_rows(model, "export its estimator_")
    tables = []
    for number, schema in enumerate(model._schemas_):
        view = rows
        if number or not model._reads_X_:
            view = select_features(rows, model._features_)
            for step in preprocessing(model.estimator_) * (model._features_ is None):
                view = transform(step, view)
        tables.append(encode_table(view, schema, allow_infinity=True))
    if has_method(model.estimator_, "predict_credal_set"):
        lower, upper = bounds_of(model.estimator_, rows)
    elif hasattr(model.estimator_, "predict_proba"):
        lower = upper = normalize_rows(trace(model, "predict_proba", rows))  # type: ignore
    else:
        label = trace(model, "predict", rows)[:, None]
        lower = upper = 1.0 * (label == np.arange(len(model.classes_)))
    return from_views(model, method, Views(tables), lower, upper)
