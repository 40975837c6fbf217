"""The base class of all calibrators: everything but the map."""

from abc import ABCMeta, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import MetadataRouter
from sklearn.utils.validation import check_is_fitted, validate_data

from .._chunks import input_chunks, row_chunks, stack_chunks
from .._cross_fit import Split, check_groups, resolve_splits, routed_splitter
from .._probabilities import as_score_matrix, normalize_rows
from .._sklearn_compat import HasMethods, StrOptions
from .._unwrap import has_method, predict_credal_set
from .._validation import atomic_fit, check_targets, label_codes, num_rows
from .._warnings import warn
from .._wrapping import (
    inherit_features,
    inherit_input_tags,
    make_router,
    route_fit_params,
)
from ..credal import CredalSet
from ..credal._mixin import CredalMixin
from . import _sources
from ._intervals import move_bound
from ._scores import Scores, read_scores
from ._temperature_solver import fit_floor


class CalibrationRows(NamedTuple):
    """The scored rows that a map is fitted on."""

    scores: Scores
    y: NDArray
    weight: NDArray
    position: NDArray
    """Each row's position in the input of `fit`."""
    get_splits: Callable[[], list[Split]]
    """Gives the splits of `cv`, as such positions."""
    groups: NDArray | None


class BaseCalibrator(
    CredalMixin, MetaEstimatorMixin, ClassifierMixin, BaseEstimator, metaclass=ABCMeta
):
    """Scores, labels, weights, folds and tags for every calibrator.

    A subclass implements `_fit_map` and `_apply_map`. It stores the map in public
    fitted attributes of plain types, which is all that pickles and JSON need.
    """

    _parameter_constraints: ClassVar[dict[str, list]] = {
        "estimator": [StrOptions(set(_sources.PRECOMPUTED)), HasMethods(["fit"])],
        "cv": ["cv_object", StrOptions({"in_sample"})],
        "classes": ["array-like", None],
        "response_method": [StrOptions({"auto", "decision_function", "predict_proba"})],
        "n_jobs": [Integral, None],
    }
    _splits_by_groups = True
    _has_intervals = False
    _input_: dict[str, Any]

    def __init__(
        self,
        estimator: Any,
        *,
        cv: Any = 5,
        classes: ArrayLike | None = None,
        response_method: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.cv = cv
        self.classes = classes
        self.response_method = response_method
        self.n_jobs = n_jobs

    def _fit_map(self, scores: Scores, y: NDArray, weight: NDArray) -> None:
        """Fit the map to scores, the column of each label, and positive weights."""

    @abstractmethod
    def _apply_map(self, scores: Scores) -> NDArray:
        """Return the calibrated probabilities of a chunk of rows."""

    def _apply_intervals(
        self, scores: Scores, proba: NDArray
    ) -> tuple[NDArray, NDArray]:
        """Return the map's own bounds around `proba`, if it `_has_intervals`."""
        return proba, proba

    def _check_options(self, n_classes: int) -> None:
        """Refuse options that cannot work, before any classifier is fitted."""

    def _fit_rows(self, rows: CalibrationRows) -> None:
        """Fit the map; override this instead of `_fit_map` to see the folds too."""
        self._fit_map(rows.scores, rows.y, rows.weight)

    @atomic_fit
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Fit the calibration map, and the classifier unless it is frozen.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            The classifier's input, or the scores if `estimator` is a string.
        y : array-like of shape (n_samples,)
            The labels.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts, for the classifier and for the map.
        **params : dict
            ``groups`` for the splitter, and arguments of the classifier's `fit`.
            With metadata routing enabled, they go where they are requested.

        Returns
        -------
        self : object
            The fitted calibrator.
        """
        labels, weight, seen = check_targets(X, y, sample_weight)
        # An outer calibrator that has fitted the floor under zeros passes it inwards.
        is_precomputed = isinstance(self.estimator, str)
        log_floor = params.pop("_log_floor", None) if is_precomputed else None
        n_classes = len(seen) if self.classes is None else np.size(self.classes)
        self._check_options(n_classes)
        fit_params, split_params = route_fit_params(
            self, self.estimator, weight, params
        )

        @cache
        def get_splits() -> list[Split]:
            cv = 5 if isinstance(self.cv, str) else self.cv
            return resolve_splits(cv, X, labels, weight, split_params)

        responses = self._fit_source(X, labels, weight, fit_params, get_splits)
        scores, index = self._pool(responses, weight)
        codes = label_codes(labels[index], self.classes_)
        counts = np.ones(len(index)) if weight is None else weight[index]
        inner_warns = isinstance(getattr(self, "estimator_", None), BaseCalibrator)
        if len(seen) < len(self.classes_) and not inner_warns:
            absent = np.setdiff1d(self.classes_, labels[index]).tolist()
            warn(
                f"The calibration rows lack the classes {absent}. They keep their "
                "columns, but their probabilities are not to be trusted; add rows."
            )

        if log_floor is None:
            scores = fit_floor(scores, codes, counts)
        else:
            scores = replace(scores, log_floor=log_floor, add_floor=True)
        self._input_ |= {"log_floor": scores.log_floor, "add_floor": scores.add_floor}
        groups = split_params.get("groups")
        if groups is not None:
            groups = check_groups(groups, len(labels))[index]
        rows = CalibrationRows(scores, codes, counts, index, get_splits, groups)
        self._fit_rows(rows)
        return self

    def _fit_source(
        self,
        X: Any,
        y: NDArray,
        weight: NDArray | None,
        fit_params: dict[str, Any],
        get_splits: Callable[[], list[Split]],
    ) -> list[_sources.Response]:
        """Get the scores to calibrate on, and record how to get those of new rows."""
        source, in_sample = self.estimator, isinstance(self.cv, str)
        if in_sample and not _sources.reads_scores(source):
            raise ValueError(
                'cv="in_sample" only chains calibrators of precomputed scores: a '
                "classifier is overconfident on its own training rows. Use cv=5."
            )
        if isinstance(source, str):
            method, is_logits = None, source == "logits"
            responses = [_sources.precomputed_response(X, y, self.classes, is_logits)]
            columns = responses[0].columns
            validate_data(self, X, skip_check_array=True, ensure_2d=False)
            self.n_features_in_ = responses[0].values.shape[1]
        else:
            method = _sources.resolve_response_method(source, self.response_method)
            is_logits = method == "decision_function"
            is_scored_once = in_sample or isinstance(source, FrozenEstimator)
            splits = [] if is_scored_once else get_splits()
            self.estimator_, responses = _sources.classifier_responses(
                self, X, y, weight, splits, fit_params, method
            )
            columns = np.asarray(self.estimator_.classes_)
            inherit_features(self, self.estimator_)
        self.classes_ = np.sort(columns)
        self._input_ = {"method": method, "columns": columns, "is_logits": is_logits}
        return responses

    def _pool(
        self, responses: list[_sources.Response], weight: NDArray | None
    ) -> tuple[Scores, NDArray]:
        """Return the checked scores of the rows that count, and their positions."""
        spec = self._input_
        name = _sources.score_name(spec["method"])
        scores, spec["tolerance"] = _sources.pool(
            responses, self.classes_, spec["is_logits"], name
        )
        if responses[0].rows is not None:
            return scores, np.concatenate([response.rows for response in responses])
        if weight is None or weight.all():
            return scores, np.arange(len(scores))
        index = np.flatnonzero(weight)
        scores = scores[index]
        return replace(scores, has_zeros=scores.has_zeros and _any_zero(scores)), index

    def _read(self, values: NDArray, first_row: int = 0) -> Scores:
        """Check new scores, and treat them as those in `fit` were."""
        spec = self._input_
        name = _sources.score_name(spec["method"])
        scores = read_scores(
            values, spec["is_logits"], spec["tolerance"], name, first_row
        )
        scores = _sources.align(scores, spec["columns"], self.classes_)
        return replace(scores, log_floor=spec["log_floor"], add_floor=spec["add_floor"])

    def _score_chunks(self, X: Any) -> Iterator[tuple[Any, Scores]]:
        """Yield successive chunks of X with their scores."""
        check_is_fitted(self)
        method, n_classes = self._input_["method"], len(self.classes_)
        if method is None:
            validate_data(self, X, skip_check_array=True, ensure_2d=False, reset=False)
            values = as_score_matrix(X, "X")
            _sources.check_width(values, n_classes, "X")
            for rows in row_chunks(len(values), 64 * n_classes):
                yield None, self._read(values[rows], rows.start)
            return
        first_row = 0
        for chunk in input_chunks(X, 32 * n_classes):
            values = _sources.respond(method, self.estimator_, chunk)
            yield chunk, self._read(values, first_row)
            first_row += len(values)

    def _map_scores(self, X: Any, function: Callable[[Scores], NDArray]) -> NDArray:
        check_is_fitted(self)
        chunks = (function(scores) for _, scores in self._score_chunks(X))
        return stack_chunks(chunks, num_rows(X))

    def predict_proba(self, X: Any) -> NDArray:
        """Predict calibrated probabilities.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Input as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Probabilities as float64, with columns in the order of `classes_`.
        """
        return self._map_scores(X, self._apply_map)

    def predict_log_proba(self, X: Any) -> NDArray:
        """Predict the logarithm of the calibrated probabilities.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Input as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The logarithm of `predict_proba`.
        """
        proba = self.predict_proba(X)
        with np.errstate(divide="ignore"):
            return np.log(proba, out=proba)

    def predict(self, X: Any) -> NDArray:
        """Predict the class with the highest calibrated probability.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Input as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from `classes_`.
        """
        best = self._map_scores(X, lambda part: self._apply_map(part).argmax(axis=1))
        return self.classes_[best]

    def to_json(self) -> str:
        """Export the fitted map, without the classifier.

        Returns
        -------
        str
            Versioned JSON for :func:`skcredal.calibration.from_json`. A chain of
            calibrators is exported whole.
        """
        from ._export import to_json

        return to_json(self)

    def _wraps_credal(self) -> bool:
        model = getattr(self, "estimator_", self.estimator)
        return has_method(model, "predict_credal_set")

    def _is_credal(self) -> bool:
        return self._has_intervals or self._wraps_credal()

    def _credal_chunks(self, X: Any) -> Iterator[CredalSet]:
        for chunk, scores in self._score_chunks(X):
            proba = self._apply_map(scores)
            lower, upper = self._apply_intervals(scores, proba)
            if self._wraps_credal():
                sets = predict_credal_set(self.estimator_, chunk)
                before = scores.proba()
                if scores.is_logits:
                    before = normalize_rows(self.estimator_.predict_proba(chunk))
                lower = np.minimum(lower, move_bound(sets.lower, before, proba))
                upper = np.maximum(upper, move_bound(sets.upper, before, proba))
            yield CredalSet(np.minimum(lower, proba), np.maximum(upper, proba))

    def get_metadata_routing(self) -> MetadataRouter:
        """Describe where the metadata of `fit` goes.

        Returns
        -------
        MetadataRouter
            The routes to this calibrator, its classifier and its splitter.
        """
        return make_router(self, self.estimator, splitter=routed_splitter(self.cv))

    def __sklearn_tags__(self) -> Tags:
        return inherit_input_tags(super().__sklearn_tags__(), self.estimator)


def _any_zero(scores: Scores) -> bool:
    return any(np.isneginf(chunk.raw_log_proba()).any() for _, chunk in scores.chunks())
