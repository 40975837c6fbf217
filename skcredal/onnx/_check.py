"""Comparing a graph with its model, and finding the part that is to blame."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx import ModelProto
from scipy import sparse
from sklearn.utils import gen_batches

from .._meta.unwrap import final_estimator, unwrap
from .._utils.numerics import at_labels
from ._graph import Graph, Tensor, cannot_export
from ._inputs import Rows, as_feeds
from ._variants import make_variants, take_rows

_TOLERANCE = 1e-4
_ROWS_AT_ONCE, _CELLS_AT_ONCE = 1024, 2**22
# How many of a batch's rows that the graph refuses are tried in Python, one by one.
_REFUSALS_TRIED = 16
# Rounding in float32 moves a row across the edge of a bin or a cut-off now and then.
_MOST_MOVED = 0.01


def start_session(model: ModelProto) -> onnxruntime.InferenceSession:
    """Load a model into ONNX Runtime, which then logs nothing."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    providers = ["CPUExecutionProvider"]
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers)


def check(model: Any, rows: Rows, outputs: dict[str, Tensor], refused: Tensor) -> None:
    """Raise unless a graph answers the example rows and their variants as Python does.

    `outputs` holds the result of each of the model's methods, and `refused` marks the
    rows for which the graph expects an error.
    """
    graph = rows.graph
    tensors = outputs | {f"ties of {k}": v for k, v in graph.ties.items()}
    run = _Runner(graph, tensors | {"refused": refused}, final_estimator(model))
    for phrase, X in _batches(rows):
        try:
            found = run(X)
        except TypeError:
            _wrong_part(graph, X)  # This raises first if one part fails on its own.
            raise
        is_refused = found.pop("refused")
        for i in _spread(np.flatnonzero(is_refused), _REFUSALS_TRIED):
            if not isinstance(_predict(model, outputs, take_rows(X, [i])), Exception):
                raise _blame(model, graph, take_rows(X, [i]), phrase, "gives NaN")
        if is_refused.all():
            continue
        X = take_rows(X, np.flatnonzero(~is_refused))
        found = {key: value[~is_refused] for key, value in found.items()}
        expected = _predict(model, outputs, X)
        if isinstance(expected, Exception):
            reason = f"its graph answers {phrase}, which it refuses: {expected}"
            raise cannot_export(final_estimator(model), reason) from expected
        differs = np.flatnonzero(_compare(found, expected))
        if len(differs):
            X, n_rows = take_rows(X, differs), len(found["predict"])
            n_excused = 0 if graph.is_exact else np.ceil(_MOST_MOVED * (n_rows - 1))
            if len(differs) > n_excused or _wrong_part(graph, X, foreign_only=True):
                raise _blame(model, graph, X, phrase, "gives other results")


class _Runner:
    """Computes some of a graph's tensors in ONNX Runtime, from rows fed by name."""

    def __init__(self, graph: Graph, tensors: dict[str, Tensor], owner: Any) -> None:
        self.inputs, self.names, self.owner = graph.inputs, list(tensors), owner
        outputs = {f"skcredal/check/{k}": v for k, v in tensors.items()}
        self.model = graph.to_model("check", outputs)
        self.session: Any = None

    def __call__(self, X: Any) -> dict[str, NDArray]:
        feeds = as_feeds(X, self.inputs)
        try:
            self.session = self.session or start_session(self.model)
            results = self.session.run(None, feeds)
        except Exception as error:  # The runtime's errors have no base of their own.
            reason = f"ONNX Runtime fails on its graph: {error}"
            raise cannot_export(self.owner, reason) from error
        return dict(zip(self.names, results, strict=True))


def _batches(rows: Rows) -> Iterator[tuple[str, Any]]:
    index = np.arange(rows.example.shape[0])
    tensors = rows.graph.inputs + [part.tensor for part in rows.graph.parts]
    width = max(tensor.shape[-1] or 1 for tensor in tensors)
    size = min(_ROWS_AT_ONCE, _CELLS_AT_ONCE // width + 1)
    for batch in gen_batches(len(index), size):
        yield "example rows", take_rows(rows.example, index[batch])
    yield from make_variants(rows)


def _spread(index: NDArray, most: int) -> NDArray:
    return index[:: len(index) // most + 1]


def _predict(model: Any, methods: Any, X: Any) -> dict[str, NDArray] | Exception:
    """Return what the model's methods make of some rows, or the error of one."""
    try:
        inner, X = unwrap(model, X)
        results = {name: np.asarray(getattr(inner, name)(X)) for name in methods}
    except Exception as error:  # Each library has errors of its own.
        return error
    if np.isnan(results.get("predict_proba", 0.0)).any():
        return ValueError("its probabilities are NaN.")
    if "predict" in results:
        is_class = results["predict"].reshape(-1, 1) == np.asarray(model.classes_)
        results["predict"] = is_class.argmax(axis=1)
    return results


def _differ(found: NDArray, wanted: Any) -> NDArray:
    wanted = wanted.toarray() if sparse.issparse(wanted) else wanted
    wanted = np.asarray(wanted, dtype=np.float64).reshape(found.shape)
    return ~np.isclose(found, wanted, _TOLERANCE, _TOLERANCE, equal_nan=True)


def _compare(found: dict[str, NDArray], expected: dict[str, NDArray]) -> NDArray:
    """Mark the rows in which any output differs."""
    differs = {
        name: _differ(found[name], wanted) & ~found.get(f"ties of {name}", np.False_)
        for name, wanted in expected.items()
    }
    if (proba := expected.get("predict_proba")) is not None:
        # Of two classes that are as probable, either may be the label.
        ours, theirs = (at_labels(proba, r["predict"]) for r in (found, expected))
        differs["predict"] &= _differ(ours, theirs)
    return np.any([d.reshape(len(d), -1).any(axis=1) for d in differs.values()], axis=0)


def _wrong_part(graph: Graph, X: Any, foreign_only: bool = False) -> str | None:
    """Name the first estimator whose result for these rows is not Python's."""
    for estimator, tensor, replay in graph.parts:
        if foreign_only and estimator.__module__.startswith("skcredal"):
            continue
        found = _Runner(graph, {"part": tensor}, estimator)(X)["part"]
        # Where Python has no result, this part's does not matter.
        with suppress(Exception):
            if _differ(found, replay(X)).any():
                return type(estimator).__name__
    return None


def _blame(model: Any, graph: Graph, X: Any, phrase: str, fault: str) -> TypeError:
    return cannot_export(
        _wrong_part(graph, X) or final_estimator(model),
        f"its graph {fault} for {phrase}. Replace that part, or serve the model from "
        "a pickle or with skops.",
    )
