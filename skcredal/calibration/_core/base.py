"""The base class of all calibrators: everything but the map."""

from abc import ABCMeta
from collections.abc import Callable
from functools import cache
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from ..._meta.folds import Split, check_groups, resolve_splits
from ..._meta.routing import FitArguments, route_fit_params
from ..._meta.unwrap import final_estimator
from ..._meta.wrapper import is_fixed
from ..._utils.sklearn_compat import HasMethods, StrOptions
from ..._utils.validation import (
    atomic_fit,
    check_targets,
    describe_classes,
    to_numpy,
)
from ..._utils.warnings import warn
from . import sources
from .export import ExportMixin
from .floor import fit_floor
from .fold_faults import folds_agree, remove_offsets
from .fold_models import FoldFitter
from .prediction import PredictionMixin
from .reader import Response, ScoreReader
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
        "estimator": [StrOptions(set(sources.PRECOMPUTED)), HasMethods(["fit"])],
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

    def _check_options(self, n_classes: int) -> None:
        """Refuse options that cannot work, before any classifier is fitted."""

    def _fit_rows(self, rows: CalibrationRows) -> None:
        """Fit the map; override this instead of `_fit_map` to see the folds too."""
        self._fit_map(rows.scores, rows.y, rows.weight)

    def _holds_ranking(self, rows: CalibrationRows) -> bool:
        """Say whether a map of these scores from folds must keep their ranking."""
        return True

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
        labels, weight, seen = check_targets(X, y, sample_weight)
        n_classes = len(seen) if self.classes is None else np.size(self.classes)
        self._check_options(n_classes)
        arguments, split_params = route_fit_params(self, self.estimator, weight, params)
        if (groups := split_params.get("groups")) is not None:
            groups = check_groups(groups, len(labels))

        @cache
        def get_splits() -> list[Split]:
            cv = 5 if isinstance(self.cv, str) else self.cv
            return resolve_splits(cv, X, labels, weight, split_params)

        if isinstance(self.cv, str) and not isinstance(
            chain_start(self).estimator, str
        ):
            raise ValueError(
                'cv="in_sample" only chains calibrators of precomputed scores: a '
                "classifier is overconfident on its own training rows. Use cv=5."
            )
        if isinstance(self.estimator, str):
            responses, fitter = self._use_precomputed(X, labels), None
        else:
            responses, fitter = self._use_classifier(
                X, labels, weight, arguments, get_splits
            )
        self.classes_ = np.sort(self._reader_.columns)
        self._reader_ = self._reader_.allowing_rounding_of(responses)
        inner = self._fitted_models()[:1]
        inner_warns = inner and isinstance(inner[0], BaseCalibrator)
        if len(seen) < len(self.classes_) and not inner_warns:
            absent = describe_classes(np.setdiff1d(self.classes_, seen))
            warn(
                f"The calibration rows lack the classes {absent}. They keep their "
                "columns, but their probabilities are not to be trusted; add rows."
            )

        rows = pool_rows(self._reader_, responses, labels, weight, groups, get_splits)
        rows = rows._replace(scores=fit_floor(*rows[:3]))
        self._reader_ = self._reader_.with_floor_of(rows.scores)
        if fitter is not None:
            rows = self._check_folds(rows, fitter)
        if fitter is not None and self._holds_ranking(rows):
            fit_in_order(rows, self._fit_rows, self._apply_map)
        else:
            self._fit_rows(rows)
            warn_if_reversed(rows, self._apply_map, self.classes_)
        return rows

    def _check_folds(
        self, rows: CalibrationRows, fitter: FoldFitter
    ) -> CalibrationRows:
        """Take out what the folds did to the scores, or mark what cannot be."""
        if (centred := remove_offsets(rows, fitter, self._reader_)) is not None:
            rows = centred
            if hasattr(self, "estimators_"):
                # The map would not suit models that still have their offsets.
                self.estimators_ = [fitter.fit_on_all_rows()]
        return rows._replace(folds_agree=folds_agree(rows))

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
    ) -> tuple[list[Response], FoldFitter | None]:
        """Fit the classifier unless it is frozen, and return its held-out scores.

        If they come from folds, also return what fitted those.
        """
        model, fitter = self.estimator, None
        method = sources.resolve_response_method(model, self.response_method)
        first = chain_start(self)
        if isinstance(first.estimator, str) and self.classes is first.classes is None:
            sources.check_column_order(X, np.unique(y))
        if not isinstance(model, FrozenEstimator):
            classes = np.unique(y) if self.classes is None else self.classes
            model = name_inner_columns(model, classes)
        keeps_folds = self.ensemble and not is_fixed(first.estimator)
        if isinstance(model, FrozenEstimator) or isinstance(self.cv, str):
            if isinstance(self.cv, str):
                model.fit(X, y, **arguments.values)
            check_is_fitted(model)
            models = [model]
            values = sources.respond_in_fit(method, model, to_numpy(X))
            responses = [Response(values, np.asarray(model.classes_))]
        else:
            fitter = FoldFitter(
                model, method, X, y, weight, arguments, get_splits(), self.n_jobs
            )
            models, responses = fitter.score_held_out(keeps_folds)
        columns = np.asarray(models[0].classes_)
        sources.check_named_classes(self.classes, columns)
        if keeps_folds:
            self.estimators_ = models
        else:
            self.estimator_ = models[0]
        self._inherit_features(models[0])
        self._reader_ = ScoreReader(method, columns, method == "decision_function")
        return responses, fitter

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


def chain_start(calibrator: BaseCalibrator) -> BaseCalibrator:
    """Return the calibrator of a chain that the scores reach first."""
    while isinstance(calibrator.estimator, BaseCalibrator):
        calibrator = calibrator.estimator
    return calibrator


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
