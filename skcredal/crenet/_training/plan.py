"""The training options as the user gave them, and with every "auto" resolved."""

from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

Number = TypeVar("Number", int, float)


@dataclass(frozen=True)
class Options:
    """The estimator's training options."""

    max_epochs: int | str
    batch_size: int | str
    learning_rate: float | str
    backbone_learning_rate: float | str
    weight_decay: float | str
    early_stopping: bool | str
    # Whether `fit` got validation rows, and whether a callback reads their scores.
    has_validation: bool
    wants_validation: bool

    def get(self, name: str, auto: Number) -> Number:
        """Give a numeric option, or `auto` if it is ``"auto"``."""
        value = getattr(self, name)
        return auto if isinstance(value, str) else type(auto)(value)

    @property
    def keeps_best(self) -> bool:
        """Whether the validation loss picks the weights and may end the training."""
        if isinstance(self.early_stopping, str):
            is_watched = self.has_validation or self.wants_validation
            return is_watched or isinstance(self.max_epochs, str)
        return bool(self.early_stopping)

    @property
    def holds_out(self) -> bool:
        """Whether the members need validation rows from among the training rows."""
        return self.keeps_best and not self.has_validation


@dataclass(frozen=True)
class Plan:
    """How the networks are trained.

    The fields are stored in pickles: a new one needs a default.
    """

    epochs: int = 10
    batch_size: int = 128
    learning_rate: float = 1e-3
    # None leaves it to the optimiser.
    weight_decay: float | None = 0.0
    betas: tuple[float, float] = (0.9, 0.999)
    # Patterns of parameter names, each with its own "lr" or "weight_decay". The
    # first match counts.
    parameter_groups: tuple[tuple[str, dict[str, Any]], ...] = ()
    # The share of the steps in which the rates rise, before they fall along a cosine.
    warmup: float = 0.0
    # The number of epochs that a moving average of the weights spans, or 0 for none.
    average_epochs: float = 0.0
    # The share of the rows that each member holds out.
    validation_share: float = 0.0
    # Whether to return to the weights of the best validation loss if the last ones
    # are clearly worse, and to stop after `patience` such epochs. A rise is taken for
    # noise up to the share `tolerance` of the best loss and of the labels' entropy.
    keep_best: bool = False
    tolerance: float = 0.05
    patience: int = 3
    # If positive, the rule is that of `KeepLatest`, with this many standard errors.
    standard_errors: float = 0.0

    def without_decay(self) -> Self:
        """Drop the weight decays, which suit AdamW but not every optimiser."""
        groups = tuple(
            (pattern, {k: v for k, v in group.items() if k != "weight_decay"})
            for pattern, group in self.parameter_groups
        )
        return replace(self, weight_decay=None, parameter_groups=groups)
