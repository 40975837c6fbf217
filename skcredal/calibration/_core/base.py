"""The base class of all calibrators: everything but the map."""

from abc import ABCMeta
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin

from ..._meta.fitting import complete_fold_model
from ..._meta.source import PRECOMPUTED, HeldOut, hold_out
from ..._meta.wrapper import is_fixed
from ..._utils.probabilities import sum_tolerance
from ..._utils.sklearn_compat import HasMethods, StrOptions
from ..._utils.validation import atomic_fit, check_targets, describe_classes
from ..._utils.warnings import warn
from .export import ExportMixin
from .fold_models import FoldAverage
from .prediction import PredictionMixin
from .reader import ScoreReader, resolve_response_method, respond_in_fit
from .reversal import fit_in_order, warn_if_reversed
from .rows import CalibrationRows, pool_rows
from .scores import Scores


class BaseCalibrator(
    ExportMixin, PredictionMixin, ClassifierMixin, BaseEstimator, metaclass=ABCMeta
):
    """Scores, labels, weights, folds and tags for every calibrator.

    A subclass implements `_fit_map` and `_describe_map`. It stores the map in public
    fitted attributes of plain types, which is all that pickles and JSON need.
    """

    _parameter_constraints: ClassVar[dict[str, list]] = {
        "estimator": [StrOptions(set(PRECOMPUTED)), HasMethods(["fit"])],
        "cv": ["cv_object", StrOptions({"in_sample"})],
        "ensemble": ["boolean"],
        "classes": ["array-like", None],
        "response_method": [StrOptions({"auto", "decision_function", "predict_proba"})],
        "n_jobs": [Integral, None],
    }

    def __init__(
        self,
        estimator: Any,
        *,
        cv: Any = 5,
        ensemble: bool = True,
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

    def _check_options(self, n_classes: int) -> None:
        """Refuse options that cannot work, before any classifier is fitted."""

    def _fit_rows(self, rows: CalibrationRows) -> None:
        """Fit the map; override this instead of `_fit_map` to see the folds too."""
        self._fit_map(rows.scores, rows.y, rows.weight)

    def _fit_keeping_order(self, rows: CalibrationRows) -> None:
        """Fit the map. It may reverse only scores that were given, with a warning."""
        if rows.has_folds:
            fit_in_order(rows, self._fit_rows, self._apply_map)
        else:
            self._fit_rows(rows)
            warn_if_reversed(rows, self._apply_map, self.classes_)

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
        self._fit(X, y, sample_weight, params)
        return self

    @atomic_fit
    def _fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        params: dict[str, Any],
    ) -> CalibrationRows:
        """Do `fit`, and return the held-out scores for those who build on them."""
        seen = check_targets(X, y, sample_weight)[2]
        self._check_options(
            len(seen) if self.classes is None else np.size(self.classes)
        )
        source = chain_start(self).estimator
        if isinstance(self.cv, str) and not isinstance(source, str):
            raise ValueError(
                'cv="in_sample" only chains calibrators of precomputed scores: a '
                "classifier is overconfident on its own training rows. Use cv=5."
            )
        method = resolve_response_method(self.estimator, self.response_method)
        refit = not self.ensemble or is_fixed(source)
        respond = partial(respond_in_fit, method)
        held = hold_out(self, X, y, sample_weight, params, respond, refit=refit)
        reader = self._take_source(held, method)

        self.classes_ = np.sort(reader.columns)
        inner_warns = isinstance(held.model, BaseCalibrator)
        if len(seen) < len(self.classes_) and not inner_warns:
            absent = describe_classes(np.setdiff1d(self.classes_, seen))
            warn(
                f"The calibration rows lack the classes {absent}. They keep their "
                "columns, but their probabilities are not to be trusted; add rows."
            )
        rows = pool_rows(reader, held)
        held.folds.clear()  # Their scores are in `rows` now, and can be large.
        self._reader_ = reader.with_floor_of(rows.scores)
        self._fit_keeping_order(rows)
        return rows

    def _take_source(self, held: HeldOut, method: str | None) -> ScoreReader:
        """Keep the classifiers that will predict, and say how their scores are read."""
        if method is None:
            source = held.model
            self.n_features_in_ = source.n_features_in_
            return ScoreReader(
                None, source.columns_, source.kind == "logits", source.tolerance_
            )
        if held.model is not None:
            self.estimator_ = held.model
        else:
            data = held.X, held.labels, held.weight, held.arguments
            self.estimators_ = [
                complete_fold_model(self.estimator, fold, *data) for fold in held.folds
            ]
            self.estimator_ = FoldAverage(self.estimators_)
        columns = np.asarray(self.estimator_.classes_)
        if method == "decision_function":
            return ScoreReader(method, columns, True)
        tolerance = max(sum_tolerance(fold.response) for fold in held.folds)
        return ScoreReader(method, columns, False, tolerance)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if "_reader_" in state:
            state["_input_"] = dict(vars(state.pop("_reader_")))
        return state

    def _restore(self, state: dict[str, Any]) -> None:
        if "_input_" in state:
            state["_reader_"] = ScoreReader(**state.pop("_input_"))
        super()._restore(state)


def chain_start(calibrator: BaseCalibrator) -> BaseCalibrator:
    """Return the calibrator of a chain that the scores reach first."""
    while isinstance(calibrator.estimator, BaseCalibrator):
        calibrator = calibrator.estimator
    return calibrator
