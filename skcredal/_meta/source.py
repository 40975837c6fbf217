"""The one source of held-out scores, for every kind of `estimator`.

A classifier is fitted in folds and scored on the rows that each left out. A frozen one
is scored once. Precomputed scores are shown as a fitted classifier, so that nothing
downstream needs to tell them apart.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.frozen import FrozenEstimator
from sklearn.utils import indexable
from sklearn.utils.validation import check_is_fitted

from .._utils.numerics import softmax
from .._utils.probabilities import (
    LARGEST_LOGIT,
    as_score_matrix,
    check_scores,
    check_width,
    classes_by_name,
    normalize_rows,
    sum_tolerance,
    warn_if_probabilities,
)
from .._utils.sklearn_compat import safe_indexing
from .._utils.state import VersionedMixin
from .._utils.validation import (
    check_class_names,
    check_targets,
    column_names,
    describe_classes,
    label_codes,
    sorted_classes,
    to_numpy,
    warn_if_numerals,
)
from .._utils.warnings import warn
from .fitting import Fold, cross_fit
from .folds import Split, is_default, resolve_splits
from .responses import classifier_proba
from .routing import FitArguments, route_fit_params
from .units import find_units
from .unwrap import clone_estimator, final_estimator
from .wrapper import (
    WrapperMixin,
    check_columns,
    check_order_of_columns,
    is_unnamed,
    record_columns,
)

PRECOMPUTED = ("logits", "probabilities")

# A frozen model that errs on at most this share of so many rows may have seen them.
_FEW_MISTAKES = 0.005
_MANY_ROWS = 200


class ScoreClassifier(VersionedMixin, ClassifierMixin, BaseEstimator):
    """Show precomputed scores as a fitted classifier whose input is those scores.

    Parameters
    ----------
    kind : "logits" or "probabilities"
        What the scores are.
    classes : array-like of shape (n_classes,), default=None
        The class of each column, unless a frame's columns are named after the classes.
        By default the sorted labels of `fit`, or 0, 1, ... if it gets none.

    Attributes
    ----------
    classes_ : the sorted labels, which is the order of the output's columns.
    columns_ : the class of each column of the input.
    tolerance_ : how far a row of probabilities may be from summing to 1.
    """

    def __init__(self, kind: str, classes: ArrayLike | None = None) -> None:
        self.kind = kind
        self.classes = classes

    def fit(self, X: Any, y: NDArray | None = None) -> Self:
        """Name the columns of the scores, given the checked labels if there are any."""
        if self.kind not in PRECOMPUTED:
            raise ValueError(
                'The source of the scores must be a classifier, "logits" or '
                f'"probabilities", got {self.kind!r}.'
            )
        values = as_score_matrix(X, "X")
        self.columns_ = _name_columns(X, values.shape[1], y, self.classes)
        check_width(values, len(self.columns_), "X")
        self.classes_ = np.sort(self.columns_)
        self.tolerance_ = 0.0 if self.kind == "logits" else sum_tolerance(values)
        record_columns(self, X)
        self.n_features_in_ = values.shape[1]
        return self

    def read(self, X: Any) -> NDArray:
        """Return the unchecked scores, with columns in the order of `columns_`."""
        return read_scores(self, X, self.columns_, self.kind == "logits")

    def predict_proba(self, X: Any) -> NDArray:
        """Return the scores as probabilities, in the order of `classes_`."""
        values = self.read(X)
        check_scores(values, self.kind == "logits", self.tolerance_, "X")
        return self._to_proba(values)

    def _to_proba(self, values: NDArray) -> NDArray:
        """Turn checked scores from `read` into probabilities."""
        if self.kind == "logits":
            logits = values.clip(-LARGEST_LOGIT, None).astype(np.float64)
            is_single = logits.shape[1] == 1
            values = softmax(logits * [-0.5, 0.5] if is_single else logits)
        return normalize_rows(values)[:, np.argsort(self.columns_)]

    def predict(self, X: Any) -> NDArray:
        """Return the class with the highest score."""
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


def _name_columns(X: Any, width: int, y: NDArray | None, classes: Any) -> NDArray:
    """Return the class of each of `width` columns of precomputed scores."""
    if classes is not None:
        known = check_class_names(classes, "classes")
        # An unnamed frame's header is 0, 1, ..., which says nothing against `classes`.
        if is_unnamed(column_names(X)):
            return known
    else:
        known = np.arange(max(width, 2)) if y is None else sorted_classes(y)
        if width > len(known):
            raise ValueError(
                f"X has {width} score columns, but y holds only {len(known)} "
                "classes. Pass `classes` to name the class of each column."
            )
    if (named := classes_by_name(X, known)) is not None:
        return named
    if classes is None:
        warn_if_numerals(known, "classes")
    return known


def read_scores(model: Any, X: Any, columns: NDArray, is_logits: bool) -> NDArray:
    """Read a batch of precomputed scores as `model` did in `fit`.

    `columns` is the class that each column had there. A frame whose columns are named
    after the classes is brought into that order; other names must be those of `fit`.
    """
    values = as_score_matrix(X, "X")
    ordered = order_scores(model, X, values, columns, is_logits)
    if values.shape[1] != model.n_features_in_:
        check_width(values, len(columns), "X")
    if is_logits:
        warn_if_probabilities(values)
    return ordered


def order_scores(
    model: Any, X: Any, values: NDArray, columns: NDArray, is_logits: bool
) -> NDArray:
    """Check the header of `X` for `read_scores`, and reorder its `values` by that."""
    header, named = column_names(X), None
    if header is not None and header != getattr(model, "_columns_", None):
        if not is_unnamed(header, getattr(model, "_columns_", None)):
            named = classes_by_name(X, columns)
        if named is None:
            check_columns(model, X)
    if named is None or np.array_equal(named, columns):
        return values
    if values.shape[1] == 1:
        return -values if is_logits else 1 - values
    return values[:, label_codes(columns, named)]


@dataclass
class HeldOut:
    """What models say about rows that they did not see, and what ties those rows.

    The first attributes describe the input of `fit`. The properties from `rows` on have
    an entry for each response, in the order of the folds; a splitter can hold a row
    out several times, or never.

    Attributes
    ----------
    X, labels, weight : the input, its checked labels, and its weights or None.
    seen : the sorted classes that have rows of positive weight.
    cv, split_params : the option `cv`, and the splitter's arguments.
    arguments : those of the classifier's `fit`.
    model : the classifier of all rows: frozen, refitted or a `ScoreClassifier`. None if
        there are only fold models.
    folds : each fold's response. A classifier that is not fitted in folds has one.
    """

    X: Any
    labels: NDArray
    weight: NDArray | None
    seen: NDArray
    cv: Any
    split_params: dict[str, Any]
    arguments: FitArguments
    model: Any = None
    folds: list[Fold] = field(default_factory=list)

    @cached_property
    def all_units(self) -> NDArray[np.intp]:
        """The unit of each row of the input. Like `splits`, it is found on demand."""
        return find_units(self.X, self.labels, self.split_params.get("groups"))

    @cached_property
    def splits(self) -> list[Split]:
        """The splits of `cv`, as positions in the input."""
        units = self.all_units if is_default(self.cv) else None
        return resolve_splits(
            self.cv, self.X, self.labels, self.weight, self.split_params, units
        )

    @property
    def has_folds(self) -> bool:
        """Whether the classifier was fitted here, fold by fold."""
        return self.folds[0].train is not None

    @cached_property
    def rows(self) -> NDArray[np.intp]:
        """The position in the input."""
        return np.concatenate([fold.rows for fold in self.folds])

    @property
    def shares(self) -> NDArray:
        """The weight, which a row that is held out several times shares out."""
        weight = 1.0 if self.weight is None else self.weight[self.rows]
        return weight / np.bincount(self.rows)[self.rows]

    @property
    def units(self) -> NDArray[np.intp]:
        """The unit, numbered from 0 without gaps."""
        return np.unique(self.all_units[self.rows], return_inverse=True)[1]


def hold_out(
    wrapper: WrapperMixin,
    X: Any,
    y: ArrayLike,
    sample_weight: ArrayLike | None,
    params: dict[str, Any],
    respond: Callable[[Any, Any], Any],
    *,
    refit: bool = True,
    keep_folds: bool = False,
    keep_unseen: bool = False,
) -> HeldOut:
    """Get held-out responses from a wrapper's `estimator`, and record the columns.

    Parameters
    ----------
    wrapper : estimator
        Its options `estimator` and `cv` are read, and `classes` and `n_jobs` if it has
        them. ``cv="in_sample"`` scores the rows that the classifier was fitted on.
    X, y, sample_weight, params : the arguments of the wrapper's `fit`.
    respond : callable
        ``respond(model, rows)`` returns what is wanted of a fitted classifier.
    refit : bool, default=True
        Whether a classifier that is fitted in folds is also fitted on all rows.
    keep_folds : bool, default=False
        Whether the fold models are kept beside that one. Without `refit` they are.
    keep_unseen : bool, default=False
        Whether rows count whose class their fold's model never saw.
    """
    labels, weight, seen = check_targets(X, y, sample_weight)
    estimator, classes = wrapper.estimator, getattr(wrapper, "classes", None)
    is_in_sample = isinstance(wrapper.cv, str)
    arguments, split_params = route_fit_params(wrapper, estimator, weight, params)
    cv = None if is_in_sample else wrapper.cv
    held = HeldOut(X, labels, weight, seen, cv, split_params, arguments)

    if isinstance(estimator, str):
        held.model = ScoreClassifier(estimator, classes).fit(X, labels)
    elif isinstance(estimator, FrozenEstimator):
        check_is_fitted(estimator)
        check_order_of_columns(estimator, X)
        held.model = estimator
    else:
        estimator = name_score_columns(estimator, X, labels, classes)
        if is_in_sample:
            held.model = estimator.fit(X, labels, **arguments.values)

    if held.model is None:
        held.model, held.folds = cross_fit(
            estimator,
            X,
            labels,
            weight,
            held.splits,
            arguments,
            respond,
            getattr(wrapper, "n_jobs", None),
            keep_unseen=keep_unseen,
            refit=refit,
            keep_folds=keep_folds,
        )
    else:
        held.folds = [_respond_once(held, respond)]
    model = held.folds[0].model if held.model is None else held.model
    if held.model is not None or len(model.classes_) == len(seen):
        _check_named_classes(classes, model.classes_)
    record_columns(wrapper, X, model)
    return held


def _respond_once(held: HeldOut, respond: Callable[[Any, Any], Any]) -> Fold:
    """Score the rows of positive weight with the one classifier that there is."""
    model, X, rows = held.model, to_numpy(held.X), np.arange(len(held.labels))
    if held.weight is not None and not held.weight.all():
        rows = np.flatnonzero(held.weight)
        X = safe_indexing(indexable(X)[0], rows)
    classes = np.asarray(model.classes_)
    codes = label_codes(held.labels[rows], classes)
    response = respond(model, X)
    if isinstance(model, FrozenEstimator) and len(rows) >= _MANY_ROWS:
        is_scores = isinstance(response, np.ndarray) and response.ndim == 2
        if is_scores and max(response.shape[1], 2) == len(classes):
            _warn_if_trained_on(response, codes)
        elif hasattr(model, "predict_proba"):
            _warn_if_trained_on(classifier_proba(model, X), codes)
        else:
            predicted = np.ravel(model.predict(X))
            _warn_if_trained_on(predicted[:, None] == classes, codes)
    return Fold(rows, classes, response, model)


def _warn_if_trained_on(scores: NDArray, y: NDArray) -> None:
    """Warn if a frozen model's scores make no mistake on the labels' codes `y`.

    A few mistakes are a sign too if its own probabilities expect many more, as a
    forest's do.
    """
    predicted = scores.argmax(axis=1) if scores.shape[1] > 1 else scores[:, 0] > 0
    is_proba = scores.shape[1] > 1 and scores.min() >= 0 and scores.max() <= 1
    expected = 1 - scores.max(axis=1).mean() if is_proba else 0.0
    error = np.mean(predicted != y)
    if error <= min(_FEW_MISTAKES, expected / 20):
        warn(
            f"The frozen classifier is right on {1 - error:.1%} of these {len(y)} "
            "rows, so they may be its training rows. What is learnt from those does "
            "not hold for new ones. Pass rows that it has not seen, or the classifier "
            "without FrozenEstimator, which is then scored out of fold."
        )


def _check_named_classes(named: Any, columns: NDArray) -> None:
    """Refuse a `classes` option that contradicts the wrapped classifier."""
    if named is not None and set(check_class_names(named, "classes")) != set(columns):
        raise ValueError(
            f"classes={describe_classes(named)} differs from the classifier's "
            f"{describe_classes(columns)}. Leave it out: it only names the columns of "
            "precomputed scores."
        )


def name_score_columns(estimator: Any, X: Any, y: NDArray, classes: Any = None) -> Any:
    """Return a clone whose wrapper of scores knows the classes that a fold may lack.

    They are `classes`, or else the sorted labels `y`, whose order is checked against
    the scores `X`.
    """
    inner = root = clone_estimator(estimator)
    while isinstance(inner := final_estimator(inner), WrapperMixin):
        if hasattr(inner, "classes_"):
            break
        if isinstance(inner.estimator, str) and getattr(inner, "classes", 0) is None:
            if classes is None:
                known = sorted_classes(y)
                if (classes := classes_by_name(X, known)) is None:
                    warn_if_numerals(classes := known, "classes")
            inner.set_params(classes=classes)
        inner = inner.estimator
    return root
