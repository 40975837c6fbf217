"""The scored rows that a map is fitted on."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..._meta.folds import Split
from ..._utils.validation import label_codes
from .reader import Response, ScoreReader
from .scores import Scores


class CalibrationRows(NamedTuple):
    """Held-out or precomputed scores, with labels as columns and positive weights."""

    scores: Scores
    y: NDArray
    weight: NDArray
    position: NDArray
    """Each row's position in the input of `fit`."""
    get_splits: Callable[[], list[Split]]
    """Gives the splits of `cv`, as such positions."""
    groups: NDArray | None
    fold: NDArray | None = None
    """The fold whose model scored each row, in rising order; None without folds."""
    folds_agree: bool = True
    """False if the way that the folds fell makes the scores a poor guide."""

    def take(self, index: Any) -> Self:
        """Return some of the rows."""
        return self._replace(
            scores=self.scores[index],
            y=self.y[index],
            weight=self.weight[index],
            position=self.position[index],
            groups=None if self.groups is None else self.groups[index],
            fold=None if self.fold is None else self.fold[index],
        )


def pool_rows(
    reader: ScoreReader,
    responses: list[Response],
    labels: NDArray,
    weight: NDArray | None,
    groups: NDArray | None,
    get_splits: Callable[[], list[Split]],
) -> CalibrationRows:
    """Check and join the responses, and keep the rows that count."""
    scores, fold = reader.pool(responses), None
    if responses[0].rows is not None:
        index = np.concatenate([response.rows for response in responses])
        fold = np.arange(len(responses)).repeat([len(r.values) for r in responses])
    elif weight is None or weight.all():
        index = np.arange(len(scores))
    else:
        index = np.flatnonzero(weight)
        scores = scores[index]
        scores = replace(scores, has_zeros=scores.has_zeros and _any_zero(scores))
    return CalibrationRows(
        scores,
        label_codes(labels[index], np.sort(reader.columns)),
        np.ones(len(index)) if weight is None else weight[index],
        index,
        get_splits,
        None if groups is None else groups[index],
        fold,
    )


def _any_zero(scores: Scores) -> bool:
    return any(np.isneginf(chunk.raw_log_proba()).any() for _, chunk in scores.chunks())
