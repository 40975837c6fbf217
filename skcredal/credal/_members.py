"""The members of scikit-learn's ensembles, and bootstrap copies of other models."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.ensemble import (
    BaggingClassifier,
    ExtraTreesClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import get_tags
from sklearn.utils.validation import validate_data

from .._meta.responses import classifier_proba
from .._meta.routing import resamples
from .._meta.unwrap import clone_estimator, final_estimator, unwrap
from .._utils.chunks import input_chunks
from .._utils.numerics import row_max, row_sum
from .._utils.probabilities import normalize_rows
from .._utils.validation import label_codes, num_rows

_FORESTS = (RandomForestClassifier, ExtraTreesClassifier)
# Boosted trees and stacks are left out: their parts are not rival predictions.
ENSEMBLES = (*_FORESTS, BaggingClassifier, VotingClassifier)
# With fewer members, those that left a row out agree too often.
_FEWEST_BAGS = 50


class Vote(NamedTuple):
    """One member's probabilities for the given columns, and its weight."""

    proba: NDArray
    columns: NDArray
    weight: float = 1.0


def is_tree(model: Any) -> bool:
    """Say whether a model is a single tree, whose probabilities are mostly 0 or 1."""
    return isinstance(final_estimator(model), DecisionTreeClassifier)


def vote(model: Any, X: Any, classes: NDArray, weight: float = 1.0) -> Vote:
    """Return a model's probabilities; one without them puts all on its prediction."""
    if hasattr(model, "predict_proba"):
        columns = label_codes(np.asarray(model.classes_), classes, "a member")
        return Vote(classifier_proba(model, X), columns, weight)
    columns = np.arange(len(classes))
    predicted = label_codes(np.ravel(model.predict(X)), classes, "a member")
    return Vote(predicted[:, None] == columns, columns, weight)


def ensemble_votes(ensemble: Any, X: Any) -> Iterator[Vote]:
    """Yield the vote of each member of a fitted forest, bagging or voting ensemble."""
    # Their members are trained on the indices of the classes.
    codes = np.arange(len(ensemble.classes_))
    if isinstance(ensemble, VotingClassifier):
        weights = ensemble.weights
        if weights is None:
            weights = np.ones(len(ensemble.estimators))
        for (name, member), weight in zip(ensemble.estimators, weights, strict=True):
            if member != "drop" and weight > 0:
                yield vote(ensemble.named_estimators_[name], X, codes, weight)
        return
    is_forest = isinstance(ensemble, _FORESTS)
    X = validate_data(
        ensemble,
        X,
        reset=False,
        accept_sparse="csr",
        dtype=np.float32 if is_forest else None,
        ensure_all_finite=is_forest
        and ("allow-nan" if get_tags(ensemble).input_tags.allow_nan else True),
    )
    if is_forest:
        for tree in ensemble.estimators_:
            yield Vote(tree.predict_proba(X, check_input=sparse.issparse(X)), codes)
    else:
        for member, columns in zip(
            ensemble.estimators_, ensemble.estimators_features_, strict=True
        ):
            yield vote(member, X[:, columns], codes)


def has_bags(model: Any) -> bool:
    """Say whether each training row of an ensemble is out of many members' bags."""
    ensemble = final_estimator(model)
    is_bagged = getattr(ensemble, "bootstrap", False) and not resamples(model)
    return is_bagged and len(ensemble.estimators_) >= _FEWEST_BAGS


def out_of_bag_votes(model: Any, X: Any, rows: NDArray) -> Iterator[Iterator[Vote]]:
    """Yield, for each chunk of `X`, votes by members that did not draw the row.

    `rows` are the positions that `model` was fitted on. Only about a third of the
    members qualify, and fewer votes would scatter more. So as many as there are members
    are drawn from them, with replacement.
    """
    ensemble, rng, start = final_estimator(model), np.random.default_rng(0), 0
    is_drawn = np.zeros((len(ensemble.estimators_), num_rows(X)), dtype=bool)
    for drawn, sample in zip(is_drawn, ensemble.estimators_samples_, strict=True):
        drawn[rows[sample]] = True
    # A row that every member drew has no better judges.
    is_drawn[:, is_drawn.all(axis=0)] = False
    codes = np.arange(len(ensemble.classes_))
    for chunk in input_chunks(X, 2 * len(is_drawn) * len(codes)):
        drawn = is_drawn[:, start : (start := start + num_rows(chunk))]
        proba = np.zeros((*drawn.shape, len(codes)))
        for own, given in zip(
            proba, ensemble_votes(*unwrap(model, chunk)), strict=True
        ):
            own[:, given.columns] = given.proba
        places = rng.integers((~drawn).sum(axis=0), size=drawn.shape)
        picks = np.take_along_axis(np.argsort(drawn, axis=0, kind="stable"), places, 0)
        yield (Vote(proba[pick, np.arange(len(pick))], codes) for pick in picks)


class Pools(NamedTuple):
    """Votes averaged into pools."""

    members: NDArray
    """The pools' probabilities, (n_pools, n_samples, n_classes)."""
    mean: NDArray
    dissent: NDArray | float
    """The share of votes against each row's most popular class, as a column."""


def pool_votes(
    votes: Iterator[Vote], n_pools: int, n_classes: int, with_dissent: bool
) -> Pools:
    """Deal the votes into pools in turn, holding one vote at a time."""
    weights = np.zeros(n_pools)
    sums: list[Any] = [np.float64(0)] * n_pools
    ballots: Any = 0.0
    for index, (proba, columns, weight) in enumerate(votes):
        if not np.array_equal(columns, np.arange(n_classes)):
            proba = proba @ np.eye(n_classes)[columns]
        sums[index % n_pools] += proba if weight == 1 else weight * proba
        weights[index % n_pools] += weight
        if with_dissent:
            is_top = (proba == row_max(proba)).astype(np.float64)
            ballots += is_top / row_sum(is_top)
    filled = np.flatnonzero(weights)
    members = np.stack([normalize_rows(sums[i] / weights[i]) for i in filled])
    mean = (members * weights[filled, None, None]).sum(axis=0) / weights.sum()
    dissent = 1 - row_max(ballots) / row_sum(ballots) if with_dissent else 0.0
    return Pools(members, mean, dissent)


def reseed(estimator: Any, rng: np.random.RandomState, *, keep_seeds: bool) -> Any:
    """Return a clone whose `random_state` parameters come from `rng`."""
    model = clone_estimator(estimator)
    seeds = {
        name: rng.randint(2**31 - 1)
        for name, value in sorted(model.get_params().items())
        if name.rsplit("__", 1)[-1] == "random_state"
        and not (keep_seeds and value is not None)
    }
    return model.set_params(**seeds) if seeds else model


def bootstrap_rows(
    y: NDArray, weight: NDArray | None, rng: np.random.RandomState
) -> NDArray:
    """Resample within each class, so that every copy knows every class."""
    weight = np.ones(len(y)) if weight is None else weight
    # Weights are counts, up to ten times the size of the data.
    scale = min(1.0, 10 * len(y) / weight.sum())
    drawn = []
    for label in np.unique(y[weight > 0]):
        rows = np.flatnonzero(y == label)
        total = weight[rows].sum()
        drawn.append(
            rng.choice(rows, max(1, round(scale * total)), p=weight[rows] / total)
        )
    return rng.permutation(np.concatenate(drawn))
