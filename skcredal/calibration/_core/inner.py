"""Calibrators that another calibrator fits on its own scores."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context

from ..._meta.folds import Split, resolve_splits
from ..._meta.source import name_score_columns
from ..._utils.chunks import row_chunks, stack_chunks
from ..._utils.probabilities import BASE_TOLERANCE
from ..._utils.sklearn_compat import check_parameters
from ..._utils.warnings import quiet
from .base import BaseCalibrator
from .reader import ScoreReader
from .rows import CalibrationRows, fit_floor
from .scores import Scores

# More scores than this are copied as float32, whose error is far below their noise.
_LARGE = 2**23


def check_on_logits(calibrator: Any, name: str) -> None:
    """Refuse anything but a calibrator, or chain of them, that takes logits."""
    source = calibrator
    while isinstance(source, BaseCalibrator) and source.classes is None:
        check_parameters(source)
        source = source.estimator
    if source is calibrator or not (isinstance(source, str) and source == "logits"):
        raise ValueError(
            f'{name} must be a calibrator built on "logits", without `classes`, such '
            f'as TemperatureScaling("logits"); got {calibrator!r}.'
        )


def raw_logits(scores: Scores) -> NDArray:
    """Return scores as the input of an inner calibrator, with -inf for a zero."""
    dtype = np.float32 if scores.values.size > _LARGE else np.float64
    if scores.is_logits:
        if scores.values.size <= _LARGE:
            return scores.values
        return scores.values.astype(dtype, copy=False)
    chunks = (chunk.raw_log_proba().astype(dtype) for _, chunk in scores.chunks())
    return stack_chunks(chunks, len(scores))


class InnerData(NamedTuple):
    """Checked rows for inner calibrators, with the floor that was fitted to them."""

    logits: NDArray
    y: NDArray
    weight: NDArray
    log_floor: float | None
    units: NDArray

    @classmethod
    def build(
        cls, scores: Scores, y: NDArray, weight: NDArray, units: NDArray | None = None
    ) -> Self:
        log_floor = scores.log_floor if scores.add_floor else None
        units = np.arange(len(y)) if units is None else units
        return cls(raw_logits(scores), y, weight, log_floor, units)

    def take(self, rows: NDArray) -> Self:
        """Return some of the rows."""
        return self._replace(
            logits=self.logits[rows],
            y=self.y[rows],
            weight=self.weight[rows],
            units=self.units[rows],
        )

    def fit(
        self,
        calibrator: BaseCalibrator,
        fitted: dict[int, BaseCalibrator] | None = None,
    ) -> BaseCalibrator:
        """Fit a clone, whose classes are the column indices.

        The outer fit has checked the data and warned of it, so neither is repeated.
        Chains that start with the same object share its clone through `fitted`.
        """
        fitted = {} if fitted is None else fitted
        if id(calibrator) not in fitted:
            model = name_score_columns(
                calibrator, None, self.y, np.arange(self.logits.shape[1])
            )
            # The weights have been routed this far, so no request for them is needed.
            with quiet(), config_context(enable_metadata_routing=False):
                if isinstance(model.estimator, str):
                    self._fit_stage(model, None)
                elif isinstance(model.cv, str):
                    self._fit_stage(model, self.fit(calibrator.estimator, fitted))
                else:
                    model.fit(self.logits, self.y, self.weight, groups=self.units)
            fitted[id(calibrator)] = model
        return fitted[id(calibrator)]

    def _fit_stage(self, model: BaseCalibrator, inner: BaseCalibrator | None) -> None:
        """Fit a map to the logits, or to what a fitted calibrator makes of them."""
        y, weight, classes = self.y, self.weight, np.arange(self.logits.shape[1])
        if inner is None:
            reader, values = ScoreReader(None, classes, True), self.logits
        else:
            reader = ScoreReader("predict_proba", classes, False, BASE_TOLERANCE)
            model.estimator_, values = inner, predict_inner(inner, self.logits)
        scores = reader.as_step()(values)
        if inner is None and self.log_floor is not None:
            scores = replace(scores, log_floor=self.log_floor, add_floor=True)
        else:
            scores = fit_floor(scores, y, weight)
        model.classes_, model.n_features_in_ = classes, len(classes)
        model._reader_ = reader.with_floor_of(scores)

        def get_splits() -> list[Split]:
            cv = 5 if isinstance(model.cv, str) else model.cv
            return resolve_splits(cv, self.logits, y, weight, {"groups": self.units})

        position = np.arange(len(y))
        model._fit_rows(
            CalibrationRows(scores, y, weight, position, get_splits, lambda: self.units)
        )


def predict_inner(calibrator: BaseCalibrator, logits: NDArray) -> NDArray:
    """Return an inner calibrator's probabilities for logits that need no check."""
    steps, (n_rows, n_classes) = calibrator._score_steps(), logits.shape
    chunks = (steps(logits[rows]) for rows in row_chunks(n_rows, 64 * n_classes))
    return stack_chunks(chunks, n_rows)
