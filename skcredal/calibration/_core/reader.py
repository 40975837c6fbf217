"""How a fitted calibrator reads scores."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..._meta.responses import classifier_proba
from ..._utils.probabilities import as_score_matrix, sum_tolerance
from ..._utils.validation import label_codes
from .scores import Scores, read_scores


class Response(NamedTuple):
    """Unchecked scores of some rows, and the class of each column."""

    values: NDArray
    columns: NDArray
    rows: NDArray | None = None


@dataclass(frozen=True)
class ScoreReader:
    """All that `fit` settled about the scores, so that new ones are read alike.

    Pickles and JSON store the fields by name, so a new one needs a default.

    Attributes
    ----------
    method : the classifier's method that gives the scores; None if they are `X`.
    columns : the class of each score column.
    is_logits : whether the scores are logits rather than probabilities.
    tolerance : how far a row of probabilities may be from summing to 1.
    log_floor, add_floor : what stands in for a zero, as in `Scores`.
    """

    method: str | None
    columns: NDArray
    is_logits: bool
    tolerance: float = 0.0
    log_floor: float = -700.0
    add_floor: bool = False

    def allowing_rounding_of(self, responses: list[Response]) -> Self:
        """Return a reader that accepts probabilities rounded like these."""
        if self.is_logits:
            return self
        return replace(self, tolerance=max(sum_tolerance(r.values) for r in responses))

    def with_floor_of(self, scores: Scores) -> Self:
        """Return a reader that treats zeros as these scores do."""
        return replace(self, log_floor=scores.log_floor, add_floor=scores.add_floor)

    def read(
        self, values: NDArray, first_row: int = 0, columns: NDArray | None = None
    ) -> Scores:
        """Check scores, and sort their columns by class.

        A fold's model may know only some `columns`; the others become zeros.
        """
        name = _score_name(self.method)
        scores = read_scores(values, self.is_logits, self.tolerance, name, first_row)
        columns = self.columns if columns is None else columns
        scores = _align(scores, columns, np.sort(self.columns))
        return replace(scores, log_floor=self.log_floor, add_floor=self.add_floor)

    def pool(self, responses: list[Response]) -> Scores:
        """Check and join the scores of several models."""
        parts = [self.read(part.values, columns=part.columns) for part in responses]
        if len(parts) == 1:
            return parts[0]
        return replace(
            parts[0],
            values=np.concatenate([part.values for part in parts]),
            has_zeros=any(part.has_zeros for part in parts),
        )


def respond(method: str, model: Any, X: Any) -> NDArray:
    """Return a fitted classifier's scores as a matrix."""
    if method == "predict_proba":
        values = classifier_proba(model, X)
    else:
        values = as_score_matrix(model.decision_function(X), _score_name(method))
    check_width(values, len(model.classes_), _score_name(method))
    return values


def check_width(values: NDArray, n_classes: int, name: str) -> None:
    """Refuse scores that do not have a column for each class."""
    if max(values.shape[1], 2) != n_classes:
        raise ValueError(
            f"{name} has {values.shape[1]} score columns, but there are {n_classes} "
            "classes. Pass one column for each class, and one row as shape "
            f"(1, {n_classes})."
        )


def _score_name(method: str | None) -> str:
    return "X" if method is None else f"the classifier's {method}"


def _align(scores: Scores, columns: NDArray, classes: NDArray) -> Scores:
    if np.array_equal(columns, classes):
        return scores
    fill = -np.inf if scores.is_logits else 0
    values = np.full((len(scores), len(classes)), fill, dtype=scores.values.dtype)
    values[:, label_codes(columns, classes)] = scores.values
    return Scores(
        values, scores.is_logits, scores.has_zeros or len(columns) < len(classes)
    )
