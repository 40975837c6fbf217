"""How a calibrator reads a classifier's output as `Scores`, in `fit` and after."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import StackingClassifier
from sklearn.linear_model import LogisticRegression

from ..._meta.responses import check_margins_are_per_class, classifier_proba
from ..._meta.source import ScoreClassifier
from ..._meta.unwrap import final_estimator
from ..._utils.probabilities import as_score_matrix, check_scores, check_width
from ..._utils.validation import label_codes
from .scores import Scores, any_zero, as_two_columns
from .steps import Step


@dataclass(frozen=True, eq=False)
class AsScores(Step):
    """Take an array as `Scores`, unchecked.

    Two classes may come as one column. Their logits are centred, and their
    probabilities normalised.

    Attributes
    ----------
    is_logits, log_floor, add_floor : as in `Scores`.
    order : the input column of each sorted class, if they differ. Only while fitting,
        -1 marks a class that a fold's model lacks.
    """

    is_logits: bool
    log_floor: float
    add_floor: bool
    order: NDArray | None = None

    def __call__(self, x: NDArray, has_zeros: bool | None = None) -> Scores:
        if has_zeros is None:
            has_zeros = any_zero(x, self.is_logits)
        if x.shape[1] <= 2:
            x = as_two_columns(x, self.is_logits, has_zeros)
            has_zeros = has_zeros if self.is_logits else any_zero(x, False)
        if self.order is not None:
            x = x.take(self.order, axis=1)
            if self.order.min() < 0:
                x[:, self.order < 0] = -np.inf if self.is_logits else 0
                has_zeros = True
        return Scores(x, self.is_logits, has_zeros, self.log_floor, self.add_floor)


@dataclass(frozen=True, eq=False)
class RawLogits(Step):
    """Turn `Scores` into logits or log-probabilities, with -inf for a zero."""

    def __call__(self, x: Scores) -> NDArray:
        return x.values if x.is_logits else x.raw_log_proba()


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
        has_zeros = check_scores(
            values, self.is_logits, self.tolerance, name, first_row
        )
        step = self.as_step() if columns is None else self._step_for(columns)
        return step(values, has_zeros)

    def as_step(self) -> AsScores:
        """Return what `read` does, without its checks."""
        return self._step_for(self.columns)

    def _step_for(self, columns: NDArray) -> AsScores:
        order = None
        if len(columns) < len(self.columns) or (columns[1:] < columns[:-1]).any():
            order = np.full(len(self.columns), -1)
            order[label_codes(columns, np.sort(self.columns))] = range(len(columns))
        return AsScores(self.is_logits, self.log_floor, self.add_floor, order)


def resolve_response_method(estimator: Any, response_method: str) -> str | None:
    """Name the classifier's method that gives the scores; None if they are given."""
    if isinstance(estimator, str):
        return None
    inner = final_estimator(estimator)
    if isinstance(inner, StackingClassifier) and inner.final_estimator is None:
        # It shows the methods of its default last step only once it is fitted.
        estimator = LogisticRegression()
    names = [response_method]
    if response_method == "auto":
        names = ["decision_function", "predict_proba"]
    for name in names:
        if hasattr(estimator, name):
            return name
    raise TypeError(
        f"{type(estimator).__name__} has no {' or '.join(names)} to calibrate. Use a "
        "classifier that gives scores, or another response_method."
    )


def respond_in_fit(method: str | None, model: Any, X: Any) -> NDArray:
    """Return the scores of any source, and refuse those of pairs of classes."""
    if method is None:
        assert isinstance(model, ScoreClassifier)
        return model.read(X)
    if method == "decision_function":
        check_margins_are_per_class(model)
    return respond(method, model, X)


def respond(method: str, model: Any, X: Any) -> NDArray:
    """Return a fitted classifier's scores as a matrix."""
    if method == "predict_proba":
        values = classifier_proba(model, X)
    else:
        values = as_score_matrix(model.decision_function(X), _score_name(method))
    check_width(values, len(model.classes_), _score_name(method))
    return values


def _score_name(method: str | None) -> str:
    return "X" if method is None else f"the classifier's {method}"
