"""What `Multicalibration` and `OnlineCalibration` share: a map, then a correction."""

from abc import ABCMeta, abstractmethod
from collections.abc import Iterator
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from tqdm.auto import tqdm

from ..._meta.folds import is_default
from ..._meta.source import PRECOMPUTED
from ..._utils.chunks import input_chunks, row_chunks, stack_chunks
from ..._utils.features import FEATURES_CONSTRAINT
from ..._utils.sklearn_compat import HasMethods, StrOptions
from ..._utils.table import Table, n_codes
from ..._utils.validation import atomic_fit, check_targets
from ...credal import CredalSet
from .._core.base import BaseCalibrator
from .._core.fold_models import move_bound
from .._core.prediction import CalibratedMixin
from .._core.rows import CalibrationRows, selection_folds
from .changes import describe_changes, no_changes
from .inputs import (
    View,
    check_features,
    fit_view,
    read_view,
    score_input,
    score_positions,
    take_rows,
)
from .problem import Problem
from .search import (
    FLOOR,
    NAMES,
    Correction,
    blend_candidates,
    combine,
    correct,
    log_of,
    try_candidates,
)

# Corrections are fitted on an even sample of the rows, of at most this many rows and
# scores. With more classes than this, it would hold too few rows of each to learn from.
_MOST_ROWS, _MOST_SCORES = 500_000, 3_000_000
_MOST_CLASSES = 500


class BaseCorrection(
    CalibratedMixin, ClassifierMixin, BaseEstimator, metaclass=ABCMeta
):
    """Fit a score map and a correction by the features, and predict with both."""

    features: Any
    score_columns: Any
    classes: Any
    random_state: Any
    verbose: int = 0
    _view_: View | None
    _correction_: Correction | None

    _parameter_constraints: ClassVar[dict[str, list]] = {
        "estimator": [StrOptions(set(PRECOMPUTED)), HasMethods(["fit"])],
        "features": FEATURES_CONSTRAINT,
        "score_columns": ["array-like", str, Integral, None],
        "cv": ["cv_object"],
        "classes": ["array-like", None],
        "n_jobs": [Integral, None],
        "random_state": ["random_state"],
    }

    @abstractmethod
    def _score_map(self) -> BaseCalibrator:
        """Return the unfitted calibrator around `estimator`."""

    def _finish_fit(self, table: Table, proba: NDArray, weight: NDArray) -> None:
        """Go on from the held-out rows' features, probabilities and weights."""

    @atomic_fit
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Fit the classifier unless it is frozen, the score map and the correction.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            The classifier's input, or the scores and the features.
        y : array-like of shape (n_samples,)
            The labels.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts, in every part of the fit.
        **params : dict
            ``groups`` for the splitter, and arguments of the classifier's `fit`.
            With metadata routing enabled, they go where they are requested.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        labels, weight, seen = check_targets(X, y, sample_weight)
        n_classes = len(seen) if self.classes is None else np.size(self.classes)
        scores, features = self._check_inputs(X, n_classes)
        rows = self._fit_score_map(self._score_map(), scores, X, labels, weight, params)
        units = None
        if features is None and is_default(self.cv):
            # A level of one unit would name a customer, and these folds cannot test it.
            units = np.zeros(len(labels), dtype=np.intp)
            units[rows.position] = rows.units
        table = self._fit_features(features, X, labels, weight, units)
        position = (
            np.arange(len(labels)) if weight is None else np.cumsum(weight > 0) - 1
        )
        table = table.take(position[rows.position])
        most = min(_MOST_ROWS, _MOST_SCORES // len(self.classes_))
        if len(rows.y) > most:
            sample = np.linspace(0, len(rows.y) - 1, most).astype(np.intp)
            rows, table = rows.take(sample), table.take(sample)
        chunks = (self.calibrator_._apply_map(c) for _, c in rows.scores.chunks())
        proba = stack_chunks(chunks, len(rows.y))
        # A row that several folds have scored is still one row of evidence.
        weight = rows.weight / np.bincount(rows.position)[rows.position]
        problem = Problem(log_of(proba, FLOOR), rows.y, weight, selection_folds(rows))
        self._correction_ = self._fit_correction(problem, table)
        self.loss_before_ = float(self.cv_results_["log_loss"][0])
        self.loss_after_ = float(self.cv_results_["log_loss"][-1])
        after, self.changes_ = self._correct(table, proba), no_changes()
        if self._view_ and self._correction_:
            self.changes_ = describe_changes(
                table,
                self._view_["schema"],
                proba,
                after,
                rows.y,
                weight,
                self.classes_,
            )
        self._finish_fit(table, after, weight)
        return self

    def _check_inputs(self, X: Any, n_classes: int) -> tuple[list[int] | None, Any]:
        """Refuse what cannot work, before any classifier is fitted.

        Return the positions of the score columns, or None if the score map takes all
        of X, and the `features` to read.
        """
        if n_classes > _MOST_CLASSES:
            raise ValueError(
                f"{type(self).__name__} corrects at most {_MOST_CLASSES} classes by "
                f"the features, got {n_classes:,}. Calibrate the scores alone, with "
                "CalibratorCV or OnlineCalibration(features=[])."
            )
        positions = score_positions(self.estimator, self.score_columns, X)
        check_features(self.features, X)
        return positions, self.features

    def _fit_score_map(
        self,
        calibrator: BaseCalibrator,
        scores: list[int] | None,
        X: Any,
        y: NDArray,
        weight: NDArray | None,
        params: dict[str, Any],
    ) -> CalibrationRows:
        """Fit a calibrator on X or its columns `scores`; return the held-out rows."""
        rows = calibrator._fit(score_input(X, scores), y, weight, params)
        self.calibrator_, self.classes_ = calibrator, calibrator.classes_
        self._score_positions_ = scores
        self._record_columns(X, calibrator)
        if scores is not None:
            self.n_features_in_ = np.shape(X)[1]
        return rows

    def _fit_features(
        self,
        features: Any,
        X: Any,
        y: NDArray,
        weight: NDArray | None,
        units: Any = None,
    ) -> Table:
        """Learn to read the features, and return those of the rows that count."""
        if weight is not None and not weight.all():
            kept = np.flatnonzero(weight)
            X, y, weight = take_rows(X, kept), y[kept], weight[kept]
            units = None if units is None else units[kept]
        scores, models = self._score_positions_, self._fitted_models()
        self._view_, table = fit_view(features, scores, models, X, y, weight, units)
        return table

    def _fit_correction(self, problem: Problem, table: Table) -> Correction | None:
        """Set `cv_results_`, and return the blend if the rows support one."""
        sizes = n_codes(self._view_["schema"]) if self._view_ else []
        bases: dict[str, Any] = {}
        rng = check_random_state(self.random_state)
        found: Any = try_candidates(problem, table, sizes, rng, bases)
        if self._view_ is None:
            found = ["no column may be used"] * len(NAMES)
        if self.verbose:
            found = tqdm(found, desc="Correcting", total=len(NAMES), unit="candidate")
        tried = dict(zip(NAMES, found, strict=True))
        weights, self.cv_results_ = blend_candidates(problem, tried)
        terms = {name: tried[name].term for name in weights}
        return combine(terms, weights, problem.centre, bases, sizes) if terms else None

    @property
    def estimator_(self) -> Any:
        """The fitted classifier, or the mean of those of the folds."""
        return self.calibrator_.estimator_

    @property
    def estimators_(self) -> list[Any]:
        """The classifiers of the folds."""
        return self.calibrator_.estimators_

    def _fitted_models(self) -> list[Any]:
        return self.calibrator_._fitted_models() if "calibrator_" in vars(self) else []

    def _scored(self, X: Any) -> Any:
        """Check the columns, and return the score map's input."""
        self._check_fitted()
        # Bare scores are checked by the score map, which also takes them by name.
        if self._score_positions_ or not isinstance(self.estimator, str):
            self._check_columns(X)
        if self._score_positions_ and np.shape(X)[1:] != (self.n_features_in_,):
            raise ValueError(
                f"X has the shape {np.shape(X)}, but {type(self).__name__} expects "
                f"{self.n_features_in_} features as input. Pass the columns of fit."
            )
        return score_input(X, self._score_positions_)

    def _correct(self, table: Table, proba: NDArray) -> NDArray:
        """Apply the correction of `fit`, if there is one, to any number of rows."""
        if self._correction_ is None:
            return proba
        width = 0 if sparse.issparse(table.numeric) else table.numeric.shape[1]
        chunks = (
            correct(self._correction_, table.take(rows), proba[rows])
            for rows in row_chunks(len(proba), 64 * (128 + width + 8 * proba.shape[1]))
        )
        return stack_chunks(chunks, len(proba))

    def _adjust(self, X: Any, proba: NDArray) -> NDArray:
        """Turn the score map's probabilities for X into this estimator's."""
        return self._correct(read_view(self._view_, X, len(proba)), proba)

    def predict_proba(self, X: Any) -> NDArray:
        """Predict calibrated and corrected probabilities.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Input as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Probabilities as float64, with columns in the order of `classes_`.
        """
        scored = self._scored(X)
        return self._adjust(X, self.calibrator_.predict_proba(scored))

    def _is_credal(self) -> bool:
        if hasattr(self, "calibrator_"):
            return self.calibrator_._is_credal()
        calibrator = getattr(self, "calibrator", None)
        has_intervals = getattr(calibrator, "_has_intervals", False)
        return has_intervals or self._wraps_method("predict_credal_set")

    def _credal_chunks(self, X: Any) -> Iterator[CredalSet]:
        for chunk in input_chunks(X, 64 * len(self.classes_)):
            scored = self._scored(chunk)
            sets = self.calibrator_.predict_credal_set(scored)
            before = self.calibrator_.predict_proba(scored)
            after = self._adjust(chunk, before)
            lower = np.minimum(move_bound(sets.lower, before, after), after)
            upper = np.maximum(move_bound(sets.upper, before, after), after)
            yield sets if after is before else CredalSet(lower, upper)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if isinstance(self.estimator, str):
            tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags
