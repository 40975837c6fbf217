"""What wrappers forward, what follows from a credal set, and credal ensembles."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.ensemble import BaggingClassifier, VotingClassifier

from .._meta.responses import mend_sums
from .._meta.unwrap import take_apart
from .._meta.wrapper import WrapperMixin
from .._utils.validation import label_codes
from ..credal import CredalEnsembleClassifier
from ..credal._bounds import mix_with_vacuous, tighten
from ..credal._decision import TIE
from ..credal._members import Vote
from ..credal._mixin import CredalMixin
from ._classifiers import bagged_rows, from_proba
from ._dispatch import converts, trace, transform
from ._graph import Graph
from ._inputs import Rows
from ._variants import refuse_like


def noise(graph: Graph) -> float:
    """Return how far, relative to its size, a result may be from Python's."""
    return 1e-9 if graph.is_exact else 1e-5


def unwrap(model: Any, rows: Rows) -> tuple[Any, Rows]:
    """Return the estimator inside pipelines and the like, and the rows that it sees."""
    transformers, model = take_apart(model)
    for step in transformers:
        rows = transform(step, rows)
    return model, rows


def proba_of(model: Any, rows: Rows) -> Any:
    """Return a classifier's probabilities as `classifier_proba` does."""
    proba = trace(model, "predict_proba", rows)
    rows.graph.refuse(np.isnan(proba))
    return mend_sums(proba)


def bounds_of(model: Any, rows: Rows) -> tuple[Any, Any]:
    """Return the lower and upper probabilities of a credal classifier."""
    interval = trace(model, "predict_interval", rows)
    return interval[:, :, 0], interval[:, :, 1]


def as_interval(lower: Any, upper: Any) -> Any:
    """Tighten bounds as `CredalSet` does, and shape them for `predict_interval`."""
    return np.stack(tighten(lower, upper), axis=2)


@converts(WrapperMixin)
def _wrapper(model: WrapperMixin, method: str, rows: Rows) -> Any:
    inner = model._fitted_models()[-1]
    if method == "predict_proba":
        return proba_of(inner, rows)
    return trace(inner, method, rows)


@converts(CredalMixin)
def _credal(model: CredalMixin, method: str, rows: Rows) -> Any:
    if method != "predict_set" or not model._is_credal():
        return NotImplemented
    lower, upper = bounds_of(model, rows)
    margin = upper - (lower.max(axis=1, keepdims=True) - TIE)
    rows.graph.ties[method] = np.abs(margin) < noise(rows.graph)
    return margin >= 0


@converts(CredalEnsembleClassifier)
def _ensemble(model: CredalEnsembleClassifier, method: str, rows: Rows) -> Any:
    if method not in ("predict", "predict_proba", "predict_interval"):
        return NotImplemented
    if len(model.estimators_) == 1:
        votes = _own_votes(*unwrap(model.estimators_[0], rows))
    else:
        votes = (_vote(member, rows, model.classes_) for member in model.estimators_)
    members, mean, dissent = model._pool(votes, with_dissent=True)
    if method != "predict_interval":
        return from_proba(mean, method)
    envelope = members.min(axis=0), members.max(axis=0)
    return as_interval(*mix_with_vacuous(*envelope, dissent**model._dissent_power_))


def _vote(model: Any, rows: Rows, classes: Any, weight: float = 1.0) -> Vote:
    """Return a model's probabilities; one without them puts all on its prediction."""
    columns = label_codes(np.asarray(model.classes_), classes)
    if hasattr(model, "predict_proba"):
        return Vote(proba_of(model, rows), columns, weight)
    is_predicted = trace(model, "predict", rows)[:, None] == np.arange(len(columns))
    return Vote(is_predicted.astype(np.float64), columns, weight)


def _own_votes(ensemble: Any, rows: Rows) -> Iterator[Vote]:
    """Yield the votes of the members of a forest, bagging or voting ensemble."""
    codes = np.arange(len(ensemble.classes_))
    if isinstance(ensemble, VotingClassifier):
        for index, (name, member) in enumerate(ensemble.estimators):
            weight = 1.0 if ensemble.weights is None else ensemble.weights[index]
            if member != "drop" and weight > 0:
                yield _vote(ensemble.named_estimators_[name], rows, codes, weight)
    elif isinstance(ensemble, BaggingClassifier):
        views = bagged_rows(ensemble, rows)
        for member, seen in zip(ensemble.estimators_, views, strict=True):
            yield _vote(member, seen, codes)
    else:
        refuse_like(ensemble.predict_proba, rows)
        for tree in ensemble.estimators_:
            yield Vote(trace(tree, "predict_proba", rows), codes)
