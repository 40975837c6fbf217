"""The steps of calibration maps, as nodes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._utils.numerics import SMALLEST, round_off_noise
from ..calibration._core import steps
from ..calibration._core.reader import AsScores, RawLogits
from ._graph import Tensor
from ._numpy import softmax
from ._scores import GraphScores, log_softmax, softplus

_FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": softplus,
    "log": np.log,
    "arcsinh": lambda x: np.sign(x) * np.log(abs(x) + np.sqrt(x * x + 1)),
    "log_log": lambda x: -np.log1p(-x),
    "round_relative": round_off_noise,  # type: ignore[dict-item]
    "round_absolute": lambda x: np.rint(x * 2.0**36) * 2.0**-36,
    "round_decimals": lambda x: np.rint(x * 1e10) / 1e10,
}


@dataclass(frozen=True)
class StepWriter:
    """Add the nodes of steps.

    Attributes
    ----------
    n_classes : the number of classes of the calibrator.
    has_noisy_ties : whether equal scores may differ by float32 rounding.
    """

    n_classes: int
    has_noisy_ties: bool = False

    def __call__(self, step: steps.Step, x: Any) -> Any:
        n_classes = self.n_classes
        match step:
            case AsScores():
                return GraphScores.read(x, n_classes, step)
            case RawLogits():
                return x.values if x.reader.is_logits else x.raw_log_proba
            case steps.Read(view):
                return getattr(x, view)
            case steps.Affine(scale, offset):
                if scale is not None:
                    scale = np.asarray(scale, np.float64)
                    x = x @ scale if scale.ndim == 2 else x * scale
                return x if offset is None else x + np.asarray(offset, np.float64)
            case steps.Elementwise(function):
                return _FUNCTIONS[function](x)
            case steps.Clip(low, high):
                return x.clip(np.float64(low), np.float64(high))
            case steps.Softmax():
                return softmax(x)
            case steps.LogSoftmax():
                return log_softmax(x)
            case steps.RowMax():
                return x.max(-1, keepdims=True)
            case steps.SecondColumn():
                return x[:, [1]]
            case steps.BothColumns():
                return np.concatenate([1.0 - x, x], -1)
            case steps.Table():
                return self._look_up(step, x)
            case steps.Chain():
                for part in step.steps:
                    x = self(part, x)
                return x
            case steps.Mixture(parts, weights):
                first, *rest = (
                    self(part, x) * float(weight)
                    for part, weight in zip(parts, weights, strict=True)
                )
                return sum(rest, first)
            case steps.Product(first, second):
                return self(first, x) * self(second, x)
            case steps.Normalize(part, fallback):
                values = self(part, x)
                is_empty = values.sum(-1, keepdims=True) < 2 * SMALLEST * n_classes
                values = np.where(is_empty, self(fallback, x), values)
                return values / values.sum(-1, keepdims=True)
            case steps.Average(part):
                return self(part, x).mean(axis=0, keepdims=False)
        raise TypeError(
            f"{getattr(step, 'name', type(step).__name__)} cannot be exported to ONNX, "
            "as its map is Python code. Use one of skcredal's own calibrators."
        )

    def _look_up(self, table: steps.Table, x: Tensor) -> Tensor:
        """Find each value's piece by an unrolled binary search, and evaluate it."""
        graph, (n_maps, n_edges) = x.graph, table.edges.shape
        edges = table.edges
        if self.has_noisy_ties and len(table.coefficients) == 1:
            edges = np.array([_clear_of_ties(row) for row in edges])
        # Each map ends in an edge that nothing exceeds, so the search stays within it.
        flat_edges = graph.constant(np.c_[edges, np.full(n_maps, np.inf)].ravel())
        first = (table.map_index if n_maps > 1 else np.zeros(1)) * (n_edges + 1)
        piece = graph.constant(first.astype(np.int64))
        last = graph.constant(first.astype(np.int64) + n_edges)
        for power in reversed(range(n_edges.bit_length())):
            probe = np.minimum(piece + (2**power - 1), last)
            piece = np.where(flat_edges.take(probe) < x, probe + 1, piece)

        *lower, top = (
            graph.constant(c.reshape(*c.shape[:-2], -1)).take(piece, axis=-1)
            for c in table.coefficients
        )
        if lower:
            offset = x - graph.constant(table.origins.ravel()).take(piece)
            for coefficient in reversed(lower):
                top = top * offset + coefficient
        return top


def _clear_of_ties(edges: NDArray) -> NDArray:
    """Move a staircase's edges a little, away from the scores that lie on them.

    The votes of a forest take few values, and those are the edges. Float32 noise would
    put every such row on a side of its edge at random.
    """
    moved = edges.copy()
    edges = edges[np.isfinite(edges)]
    above = np.nextafter(edges, np.inf)
    # An edge just below a rounded score opens a piece for that score alone.
    opens = (round_off_noise(above) == above) & (edges != 0)
    scores, index = np.unique(np.where(opens, above, edges), return_inverse=True)
    gaps = np.diff(scores, prepend=-np.inf, append=np.inf)
    room = np.minimum(3e-5 * (1 + abs(scores)), 0.01 * np.minimum(gaps[:-1], gaps[1:]))
    moved[: len(edges)] = edges + np.where(opens, -1, 1) * room[index]
    return moved
