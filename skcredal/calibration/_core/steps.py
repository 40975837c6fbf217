"""The steps in which every fitted map describes itself.

A step is a plain record that is also a function. Prediction calls it on arrays and the
ONNX export on tensors, so no map is written twice. A map takes `Scores`, which `Read`
turns into an array of shape (n_samples, n_columns). No step changes its input.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, singledispatch
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from ..._utils.chunks import row_chunks, stack_chunks
from ..._utils.numerics import (
    LARGEST,
    SMALLEST,
    is_traced,
    log_softmax,
    replace_where,
    round_off_absolute_noise,
    round_off_noise,
    row_max,
    row_sum,
    softmax,
    softplus,
)
from .scores import Scores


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
        values = self.step(x).astype(np.float64, order="C", copy=False)
        total = row_sum(values)
        is_empty = total < 2 * SMALLEST * values.shape[1]
        filled = replace_where(is_empty, values, self.fallback, x)
        return filled / (total if filled is values else row_sum(filled))


@dataclass(frozen=True, eq=False)
class Average(Step):
    """Average a step's output, of shape (n_draws, n_samples, n_columns), over draws."""

    step: Step
    n_draws: int

    def _summarise(self, draws: NDArray) -> NDArray:
        return draws.mean(axis=0)

    def __call__(self, x: NDArray) -> NDArray:
        if is_traced(x):
            return self._summarise(self.step(x))
        chunks = row_chunks(len(x), 32 * self.n_draws * x.shape[1])
        return stack_chunks((self._summarise(self.step(x[c])) for c in chunks), len(x))


@dataclass(frozen=True, eq=False)
class Quantiles(Average):
    """Take quantiles over the draws instead, along a new last axis."""

    levels: Sequence[float]

    def _summarise(self, draws: NDArray) -> NDArray:
        return np.quantile(draws, self.levels, axis=0).transpose(1, 2, 0)


FUNCTIONS: dict[str, Callable[[NDArray], NDArray]] = {
    "sigmoid": expit,
    "softplus": softplus,
    "log": np.log,
    "arcsinh": np.arcsinh,
    "log_log": lambda x: -np.log1p(-x),
    # Rounding keeps tied scores on one side of a table's edge, whatever their noise.
    "round_relative": round_off_noise,
    "round_absolute": round_off_absolute_noise,
    "round_decimals": lambda x: x.round(10),
}


@dataclass(frozen=True, eq=False)
class Read(Step):
    """Take one view of `Scores`. All but ``"proba"`` floor zeros and take the log."""

    view: Literal["proba", "logits", "log_proba", "log_odds"]

    def __call__(self, x: Scores) -> NDArray:
        return getattr(x, self.view)()


@dataclass(frozen=True, eq=False)
class Affine(Step):
    """Return ``x * scale + offset``, or for a matrix ``x @ scale + offset``."""

    scale: float | NDArray | None = None
    offset: float | NDArray | None = None

    def __call__(self, x: NDArray) -> NDArray:
        if self.scale is not None:
            is_matrix = isinstance(self.scale, np.ndarray) and self.scale.ndim == 2
            x = x @ self.scale if is_matrix else x * self.scale
        return x if self.offset is None else x + self.offset


@dataclass(frozen=True, eq=False)
class Elementwise(Step):
    """Apply one of `FUNCTIONS` to every value."""

    function: str

    def __call__(self, x: NDArray) -> NDArray:
        return FUNCTIONS[self.function](x)


@dataclass(frozen=True, eq=False)
class Clip(Step):
    """Bound every value; by default, keep probabilities off 0 and 1."""

    low: float | NDArray = SMALLEST
    high: float | NDArray = LARGEST

    def __call__(self, x: NDArray) -> NDArray:
        return x.clip(self.low, self.high)


@dataclass(frozen=True, eq=False)
class Softmax(Step):
    """Take the softmax along the last axis."""

    def __call__(self, x: NDArray) -> NDArray:
        return softmax(x)


@dataclass(frozen=True, eq=False)
class LogSoftmax(Step):
    """Take the logarithm of the softmax along the last axis."""

    def __call__(self, x: NDArray) -> NDArray:
        return log_softmax(x)


@dataclass(frozen=True, eq=False)
class RowMax(Step):
    """Keep each row's largest value, as one column."""

    def __call__(self, x: NDArray) -> NDArray:
        return row_max(x)


@dataclass(frozen=True, eq=False)
class SecondColumn(Step):
    """Keep the second of two columns."""

    def __call__(self, x: NDArray) -> NDArray:
        return x[:, 1:]


@dataclass(frozen=True, eq=False)
class BothColumns(Step):
    """Turn one column of probabilities `p` into the two columns ``1 - p`` and `p`."""

    def __call__(self, x: NDArray) -> NDArray:
        return np.concatenate((1 - x, x), axis=1)


# Up to this many comparisons a column, making them all beats a call for each column.
_FEW = 1000
ONE_MAP = np.zeros(1, dtype=np.intp)


@dataclass(frozen=True, eq=False)
class Table(Step):
    """Apply a piecewise polynomial to each column.

    A value `x` lies in the piece ``i = sum(edges < x)`` of its column's map, so a
    piece holds its upper edge. The result is the sum over `d` of
    ``coefficients[d, ..., map, i] * (x - origins[map, i]) ** d``.

    Attributes
    ----------
    edges : shape (n_maps, n_edges), sorted; shorter maps are padded with +inf.
    coefficients : shape (degree + 1, n_maps, n_edges + 1). An axis of draws may stand
        before that of the maps, and then leads the output.
    map_index : the map of each column. One entry serves all columns.
    is_even : whether one continuous map has evenly spaced edges, which spares a search.
    """

    edges: NDArray
    coefficients: NDArray
    map_index: NDArray
    is_even: bool = False

    @classmethod
    def constant(
        cls,
        edges: Sequence[NDArray],
        values: Sequence[NDArray],
        map_index: NDArray = ONE_MAP,
    ) -> Self:
        """Build staircases, each with one value more than it has edges."""
        return cls._pack(edges, [np.asarray(v)[None] for v in values], map_index)

    @classmethod
    def linear(
        cls,
        knots: Sequence[NDArray],
        values: Sequence[NDArray],
        map_index: NDArray = ONE_MAP,
        *,
        end_slope: float = 0.0,
        is_even: bool = False,
    ) -> Self:
        """Join values at knots by straight lines, with `end_slope` beyond the ends."""
        pieces = []
        for x, y in zip(knots, values, strict=True):
            piece = np.full((2, *y.shape[:-1], y.shape[-1] + 1), float(end_slope))
            piece[0, ..., 0], piece[0, ..., 1:] = y[..., 0], y
            width = np.diff(x)
            np.divide(np.diff(y), width, out=piece[1, ..., 1:-1], where=width > 0)
            pieces.append(piece)
        return cls._pack(knots, pieces, map_index, is_even)

    @classmethod
    def cubic(
        cls,
        knots: NDArray,
        values: NDArray,
        curvatures: NDArray,
        map_index: NDArray = ONE_MAP,
    ) -> Self:
        """Build splines from their values and second derivatives, with straight ends.

        The three arrays have a row for each map.
        """
        if not knots.shape == values.shape == curvatures.shape:
            raise ValueError("a spline needs a value and a curvature for each knot")
        width, left, right = np.diff(knots), curvatures[:, :-1], curvatures[:, 1:]
        secant = np.diff(values) / width
        slope = secant - width * (2 * left + right) / 6
        end_slope = secant + width * (left + 2 * right) / 6
        pieces = np.zeros((4, len(knots), knots.shape[1] + 1))
        pieces[0] = np.hstack([values[:, :1], values])
        pieces[1] = np.hstack([slope[:, :1], slope, end_slope[:, -1:]])
        pieces[2:, :, 1:-1] = left / 2, (right - left) / (6 * width)
        return cls._pack(list(knots), list(pieces.swapaxes(0, 1)), map_index)

    @classmethod
    def _pack(
        cls,
        edges: Sequence[NDArray],
        pieces: Sequence[NDArray],
        map_index: NDArray,
        is_even: bool = False,
    ) -> Self:
        """Pad the maps to one length."""
        n_edges = max(1, *map(len, edges))
        all_edges = np.full((len(edges), n_edges), np.inf)
        coefficients = np.zeros((*pieces[0].shape[:-1], len(edges), n_edges + 1))
        for index, (x, piece) in enumerate(zip(edges, pieces, strict=True)):
            if piece.shape != (*coefficients.shape[:-2], len(x) + 1):
                raise ValueError("a table's values do not match its edges in number")
            all_edges[index, : len(x)] = x
            coefficients[..., index, : len(x) + 1] = piece
        return cls(all_edges, coefficients, map_index, is_even)

    @cached_property
    def origins(self) -> NDArray:
        """Each piece's lower edge; for the first piece, its upper edge."""
        return self.edges.take(np.r_[0, : self.edges.shape[1]], axis=1)

    @cached_property
    def _flat(self) -> list[NDArray]:
        """The coefficients of each power, with the maps' pieces end to end."""
        return [c.reshape(*c.shape[:-2], -1) for c in self.coefficients]

    def _find(self, x: NDArray) -> NDArray:
        """Return the piece of each value, counted through all the maps."""
        n_maps, n_edges = self.edges.shape
        if self.is_even:
            low, high = self.edges.item(0), self.edges.item(-1)
            step = (high - low) / (n_edges - 1)
            position = x - (low - step)
            position /= step
            return position.clip(0.0, float(n_edges), out=position).astype(np.intp)
        if n_maps == 1:
            return self.edges[0].searchsorted(x)
        if len(x) * n_edges <= _FEW:
            piece = (self.edges[self.map_index] < x[:, :, None]).sum(axis=2)
        else:
            columns = zip(self.map_index.tolist(), x.T.copy(), strict=True)
            piece = np.array([self.edges[m].searchsorted(c) for m, c in columns]).T
        return np.add(piece, self.map_index * (n_edges + 1), order="C")

    def __call__(self, x: NDArray) -> NDArray:
        return look_up(x, self)

    def evaluate(self, x: NDArray, piece: NDArray) -> NDArray:
        """Apply to each value the polynomial of its piece, counted through all maps."""
        *lower, top = self._flat
        out = top.take(piece, axis=-1)
        if lower:
            offset = x - self.origins.take(piece)
            for coefficient in reversed(lower):
                out *= offset
                out += coefficient.take(piece, axis=-1)
        return out


@singledispatch
def look_up(x: Any, table: Table) -> Any:
    """Apply a table. The ONNX export registers a search of its own for its tensors."""
    return table.evaluate(x, table._find(x))
