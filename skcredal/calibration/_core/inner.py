"""Calibrators that another calibrator fits on its own scores."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context

from ..._utils.chunks import stack_chunks
from ..._utils.warnings import quiet
from .base import BaseCalibrator, name_inner_columns
from .scores import Scores


def check_on_logits(calibrator: Any, name: str) -> None:
    """Refuse anything but a calibrator, or chain of them, that takes logits."""
    source = calibrator
    while isinstance(source, BaseCalibrator) and source.classes is None:
        source = source.estimator
    if source is calibrator or not (isinstance(source, str) and source == "logits"):
        raise ValueError(
            f'{name} must be a calibrator built on "logits", without `classes`, such '
            f'as TemperatureScaling("logits"); got {calibrator!r}.'
        )


def raw_logits(scores: Scores) -> NDArray:
    """Return scores as the input of an inner calibrator, with -inf for a zero."""
    if scores.is_logits:
        return scores.values
    dtype = scores.values.dtype if scores.values.size > 2**21 else np.float64
    chunks = (chunk.raw_log_proba().astype(dtype) for _, chunk in scores.chunks())
    return stack_chunks(chunks, len(scores))


class InnerData(NamedTuple):
    """Checked rows for inner calibrators, with the floor that was fitted to them."""

    logits: NDArray
    y: NDArray
    weight: NDArray
    log_floor: float | None
    groups: NDArray | None

    @classmethod
    def build(
        cls, scores: Scores, y: NDArray, weight: NDArray, groups: NDArray | None = None
    ) -> Self:
        log_floor = scores.log_floor if scores.add_floor else None
        return cls(raw_logits(scores), y, weight, log_floor, groups)

    def fit(
        self, calibrator: BaseCalibrator, rows: Any = slice(None)
    ) -> BaseCalibrator:
        """Fit a clone on some rows. Its classes are the column indices."""
        model = name_inner_columns(calibrator, np.arange(self.logits.shape[1]))
        groups = None if self.groups is None else self.groups[rows]
        # The weights have been routed this far, so no request for them is needed.
        with quiet(), config_context(enable_metadata_routing=False):
            return model._fit(
                self.logits[rows],
                self.y[rows],
                self.weight[rows],
                {"groups": groups},
                self.log_floor,
            )
