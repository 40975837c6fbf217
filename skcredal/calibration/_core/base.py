"""The base class of all calibrators: everything but the map."""

from abc import ABCMeta
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from ..._meta.fitting import Fold, cross_fit
from ..._meta.folds import Split, check_groups, resolve_splits
from ..._meta.responses import classifier_proba
from ..._meta.routing import FitArguments, route_fit_params
from ..._meta.unwrap import final_estimator, has_method
from ..._meta.wrapper import WrapperMixin
from ..._utils.chunks import input_chunks, row_chunks, stack_chunks
from ..._utils.probabilities import as_score_matrix, normalize_rows
from ..._utils.sklearn_compat import HasMethods, StrOptions
from ..._utils.validation import (
    atomic_fit,
    check_targets,
    label_codes,
    num_rows,
    to_numpy,
)
from ..._utils.warnings import warn
from ...credal import CredalSet
from ...credal._mixin import CredalMixin
from ...credal._predict import predict_credal_set
from . import sources
from .export import ExportMixin
from .floor import fit_floor
from .intervals import move_bound
from .reader import Response, ScoreReader, check_width, respond
from .scores import Scores
from .steps import StepsMixin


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
    ExportMixin,
    StepsMixin,
    CredalMixin,
    WrapperMixin,
    ClassifierMixin,
    BaseEstimator,
    metaclass=ABCMeta,
):
    """Scores, labels, weights, folds and tags for every calibrator.

    A subclass implements `_fit_map` and `_describe_map`. It stores the map in public
    fitted attributes of plain types, which is all that pickles and JSON need.
    """

    _parameter_constraints: ClassVar[dict[str, list]] = {
        "estimator": [StrOptions(set(sources.PRECOMPUTED)), HasMethods(["fit"])],
        "cv": ["cv_object", StrOptions({"in_sample"})],
        "ensemble": ["boolean"],
        "classes": ["array-like", None],
        "response_method": [StrOptions({"auto", "decision_function", "predict_proba"})],
        "n_jobs": [Integral, None],
    }
    _has_intervals = False
    _reader_: ScoreReader

    def __init__(
        self,
        estimator: Any,
        *,
        cv: Any = 5,
        ensemble: bool = False,
        classes: ArrayLike | None = None,
        response_method: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.cv = cv
        self.ensemble = ensemble
        self.classes = classes
        self.response_method = response_method
        self.n_jobs = n_jobs

    def _fit_map(self, scores: Scores, y: NDArray, weight: NDArray) -> None:
        """Fit the map to scores, the column of each label, and positive weights."""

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
        return self._fit(X, y, sample_weight, params)

    @atomic_fit
    def _fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        params: dict[str, Any],
        log_floor: float | None = None,
    ) -> Self:
        """Do `fit`. An outer calibrator gives the `log_floor` that it has fitted."""
        labels, weight, seen = check_targets(X, y, sample_weight)
        n_classes = len(seen) if self.classes is None else np.size(self.classes)
        self._check_options(n_classes)
        fit_params, split_params = route_fit_params(
            self, self.estimator, weight, params
        )

        @cache
        def get_splits() -> list[Split]:
            cv = 5 if isinstance(self.cv, str) else self.cv
            return resolve_splits(cv, X, labels, weight, split_params)

        if isinstance(self.cv, str) and not isinstance(chain_source(self), str):
            raise ValueError(
                'cv="in_sample" only chains calibrators of precomputed scores: a '
                "classifier is overconfident on its own training rows. Use cv=5."
            )
        if isinstance(self.estimator, str):
            responses = self._use_precomputed(X, labels)
        else:
            responses = self._use_classifier(
                X, labels, weight, fit_params, get_splits, log_floor
            )
        self.classes_ = np.sort(self._reader_.columns)
        self._reader_ = self._reader_.allowing_rounding_of(responses)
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

        if log_floor is None or not isinstance(self.estimator, str):
            scores = fit_floor(scores, codes, counts)
        else:
            scores = replace(scores, log_floor=log_floor, add_floor=True)
        self._reader_ = self._reader_.with_floor_of(scores)
        groups = split_params.get("groups")
        if groups is not None:
            groups = check_groups(groups, len(labels))[index]
        rows = CalibrationRows(scores, codes, counts, index, get_splits, groups)
        self._fit_rows(rows)
        return self

    def _use_precomputed(self, X: Any, y: NDArray) -> list[Response]:
        """Take X as the scores."""
        is_logits = self.estimator == "logits"
        response = sources.precomputed_response(X, y, self.classes, is_logits)
        validate_data(self, X, skip_check_array=True, ensure_2d=False)
        self.n_features_in_ = response.values.shape[1]
        self._reader_ = ScoreReader(None, response.columns, is_logits)
        return [response]

    def _use_classifier(
        self,
        X: Any,
        y: NDArray,
        weight: NDArray | None,
        arguments: FitArguments,
        get_splits: Callable[[], list[Split]],
        log_floor: float | None,
    ) -> list[Response]:
        """Fit the classifier unless it is frozen, and return its held-out scores."""
        model, is_in_sample = self.estimator, isinstance(self.cv, str)
        method = sources.resolve_response_method(model, self.response_method)
        score = partial(sources.respond_in_fit, method)
        folds: list[Fold] = []
        if isinstance(model, FrozenEstimator):
            check_is_fitted(model)
        else:
            classes = np.unique(y) if self.classes is None else self.classes
            model = name_inner_columns(model, classes)
            if is_in_sample:
                params = dict(arguments.values)
                model._fit(X, y, params.pop("sample_weight", None), params, log_floor)
            else:
                model, folds = cross_fit(
                    model, X, y, weight, get_splits(), arguments, score, self.n_jobs
                )
        columns = np.asarray(model.classes_)
        sources.check_named_classes(self.classes, columns)
        self.estimator_ = model
        self._inherit_features(model)
        self._reader_ = ScoreReader(method, columns, method == "decision_function")
        if not folds:
            return [Response(score(model, to_numpy(X)), columns)]
        return [Response(fold.response, fold.classes, fold.rows) for fold in folds]

    def _pool(
        self, responses: list[Response], weight: NDArray | None
    ) -> tuple[Scores, NDArray]:
        """Return the checked scores of the rows that count, and their positions."""
        scores = self._reader_.pool(responses)
        if responses[0].rows is not None:
            return scores, np.concatenate([response.rows for response in responses])
        if weight is None or weight.all():
            return scores, np.arange(len(scores))
        index = np.flatnonzero(weight)
        scores = scores[index]
        return replace(scores, has_zeros=scores.has_zeros and _any_zero(scores)), index

    def _score_chunks(self, X: Any) -> Iterator[tuple[Any, Scores]]:
        """Yield successive chunks of X with their scores."""
        check_is_fitted(self)
        method, n_classes = self._reader_.method, len(self.classes_)
        if method is None:
            validate_data(self, X, skip_check_array=True, ensure_2d=False, reset=False)
            values = as_score_matrix(X, "X")
            check_width(values, n_classes, "X")
            for rows in row_chunks(len(values), 64 * n_classes):
                yield None, self._reader_.read(values[rows], rows.start)
            return
        first_row = 0
        for chunk in input_chunks(X, 32 * n_classes):
            values = respond(method, self.estimator_, chunk)
            yield chunk, self._reader_.read(values, first_row)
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
                    before = normalize_rows(classifier_proba(self.estimator_, chunk))
                lower = np.minimum(lower, move_bound(sets.lower, before, proba))
                upper = np.maximum(upper, move_bound(sets.upper, before, proba))
            yield CredalSet(np.minimum(lower, proba), np.maximum(upper, proba))

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "_reader_" in state:
            state["_input_"] = dict(vars(state.pop("_reader_")))
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle from before a parameter existed lacks it.
        state = {"ensemble": False, **state}
        if "_input_" in state:
            state["_reader_"] = ScoreReader(**state.pop("_input_"))
        super().__setstate__(state)


def chain_source(estimator: Any) -> Any:
    """Return what the first of a chain of calibrators takes its scores from."""
    while isinstance(estimator, BaseCalibrator):
        estimator = estimator.estimator
    return estimator


def name_inner_columns(estimator: Any, classes: Any) -> Any:
    """Return a clone whose calibrator of scores knows the classes a fold may lack."""
    inner = root = clone(estimator)
    while isinstance(inner := final_estimator(inner), BaseCalibrator):
        if hasattr(inner, "classes_"):
            break
        if isinstance(inner.estimator, str) and inner.classes is None:
            inner.set_params(classes=classes)
        inner = inner.estimator
    return root


def _any_zero(scores: Scores) -> bool:
    return any(np.isneginf(chunk.raw_log_proba()).any() for _, chunk in scores.chunks())
