"""The base class of steps, and the steps that are made of other steps."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...._utils.chunks import row_chunks
from ...._utils.numerics import SMALLEST, row_sum


class Step(ABC):
    """A function of a chunk of rows, which treats each row apart."""

    @abstractmethod
    def __call__(self, x: Any) -> Any:
        """Return the step's output, and leave `x` as it is."""


class Chain(Step):
    """Apply steps one after the other. With none, return the input."""

    def __init__(self, *steps: Step) -> None:
        self.steps: tuple[Step, ...] = tuple(
            part
            for step in steps
            for part in (step.steps if isinstance(step, Chain) else [step])
        )

    def __call__(self, x: Any) -> Any:
        for step in self.steps:
            x = step(x)
        return x

    def __repr__(self) -> str:
        return f"Chain{self.steps}"


@dataclass(frozen=True, eq=False)
class Mixture(Step):
    """Give all parts the same input, and add their outputs with any weights."""

    parts: Sequence[Step]
    weights: Sequence[float]

    def __call__(self, x: Any) -> NDArray:
        terms = zip(self.parts, self.weights, strict=True)
        part, weight = next(terms)
        total = weight * part(x)
        for part, weight in terms:
            total += part(x) if weight == 1 else weight * part(x)
        return total


@dataclass(frozen=True, eq=False)
class Product(Step):
    """Give two steps the same input, and multiply their outputs."""

    first: Step
    second: Step

    def __call__(self, x: Any) -> NDArray:
        return self.first(x) * self.second(x)


@dataclass(frozen=True, eq=False)
class Normalize(Step):
    """Divide each row of a step's output by its sum.

    A row whose values all underflow is taken from `fallback` instead.
    """

    step: Step
    fallback: Step

    def __call__(self, x: Any) -> NDArray:
        # The order of a sum, and so its last bit, would depend on the memory layout.
        values = np.ascontiguousarray(self.step(x))
        total = row_sum(values)
        is_empty = total < 2 * SMALLEST * values.shape[1]
        if is_empty.any():
            values = np.where(is_empty, self.fallback(x), values)
            total = row_sum(values)
        return values / total


@dataclass(frozen=True, eq=False)
class Average(Step):
    """Average a step's output, of shape (n_draws, n_samples, n_columns), over draws."""

    step: Step
    n_draws: int

    def __call__(self, x: NDArray) -> NDArray:
        out = np.empty(x.shape)
        for rows in row_chunks(len(x), 32 * self.n_draws * x.shape[1]):
            out[rows] = self.step(x[rows]).mean(axis=0)
        return out
