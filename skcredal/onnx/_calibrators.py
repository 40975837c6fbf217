"""Calibrators and their corrections, traced from their own code."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._meta.responses import mend_sums
from .._meta.source import ScoreClassifier, order_scores
from .._utils.numerics import row_sum
from .._utils.probabilities import BASE_TOLERANCE, LARGEST_LOGIT, normalize_rows
from ..calibration import _online_filters
from ..calibration._core.base import BaseCalibrator
from ..calibration._core.fold_models import move_bound
from ..calibration._core.scores import Scores
from ..calibration._core.steps import Table, look_up
from ..calibration._correction.base import BaseCorrection
from ..calibration._correction.search import correct
from ..calibration._online import OnlineCalibration
from ._classifiers import from_proba
from ._credal import as_interval, bounds_of, noise, proba_of
from ._dispatch import converts, trace
from ._graph import Graph, Tensor
from ._inputs import Rows, precision
from ._numpy import search_columns, stored
from ._table import empty_table, encode_table, select_features
from ._variants import first_rows

_METHODS = ("predict", "predict_proba", "predict_interval")


@converts(ScoreClassifier)
def _bare_scores(model: ScoreClassifier, method: str, rows: Rows) -> Tensor:
    scores = _given_scores(
        model, rows, model.columns_, model.kind == "logits", model.tolerance_
    )
    return from_proba(model._to_proba(scores), method)


def _given_scores(
    model: Any, rows: Rows, columns: NDArray, is_logits: bool, tolerance: float
) -> Any:
    """Read precomputed scores, and refuse the rows that `check_scores` does."""
    scores: Any = rows.numbers(dtype=precision(rows.example))
    scores = order_scores(model, rows.example, scores, columns, is_logits)
    if is_logits:
        rows.graph.refuse(_are_bad_logits(scores))
        return scores
    rows.graph.refuse(~(np.abs(scores - 0.5) <= 0.5 + BASE_TOLERANCE))
    if scores.shape[1] > 1:
        total = row_sum(scores)
        rows.graph.refuse((np.abs(total - 1) > tolerance) | (total <= 0))
    return scores


def _are_bad_logits(logits: Any) -> Any:
    """Mark the logits that are too large or NaN, and the rows that are all -inf."""
    is_bad = ~(logits < LARGEST_LOGIT)
    if logits.shape[1] == 1:
        return is_bad
    return is_bad | (logits.max(axis=1, keepdims=True) < -LARGEST_LOGIT)


@converts(BaseCalibrator)
def _calibrator(model: BaseCalibrator, method: str, rows: Rows) -> Any:
    if method not in _METHODS:
        return NotImplemented
    scores = _read_scores(model, rows)
    if method != "predict_interval":
        return from_proba(model._pool(model._apply_map(scores)), method)
    wrapped = None
    if model._wraps_method("predict_credal_set"):
        models, proba = model._fitted_models(), scores.proba()
        lower, upper = zip(*(bounds_of(each, rows) for each in models), strict=True)
        if scores.is_logits:
            proba = normalize_rows(np.concatenate([proba_of(m, rows) for m in models]))
        wrapped = np.concatenate(lower), np.concatenate(upper), proba
    return as_interval(*model._bounds(scores, wrapped))


def _read_scores(model: BaseCalibrator, rows: Rows) -> Scores:
    """Return the scores that the map takes; those of fold models follow one another."""
    reader = model._reader_
    if reader.method is None:
        return reader.as_step()(
            _given_scores(
                model, rows, reader.columns, reader.is_logits, reader.tolerance
            )
        )
    models = model._fitted_models()
    values = np.concatenate([trace(each, reader.method, rows) for each in models])
    values = values if values.ndim > 1 else values[:, None]
    is_bad = _are_bad_logits(values) if reader.is_logits else np.isnan(values)
    is_bad = is_bad.reshape(len(models), -1, values.shape[1])
    rows.graph.refuse(is_bad.transpose(1, 0, 2))
    if not reader.is_logits:
        # Their dtype decides which rows count as normalised, and so which stay tied.
        dtype = precision(models[0].predict_proba(first_rows(rows.example)))
        values = mend_sums(values.astype(dtype))
    return reader.as_step()(values)


@look_up.register
def _look_up(x: Tensor, table: Table) -> Any:
    edges, maps = table.edges, table.map_index
    if len(table.coefficients) == 1:
        edges = np.array([_clear_of_ties(each, x.graph) for each in edges])
    if len(edges) == 1:
        piece = np.searchsorted(edges[0], x)
    else:
        piece = search_columns(edges[maps], x) + maps * (edges.shape[1] + 1)
    arrays = stored([table.edges, table.coefficients, maps])
    return Table(*arrays).evaluate(x, piece)


def _clear_of_ties(edges: NDArray, graph: Graph) -> NDArray:
    """Move a staircase's edges a little, away from the scores that lie on them.

    The edges are scores from `fit`, which a classifier of few categories gives again
    and again. Rounding would put every such row on a side of its edge at random.
    """
    moved, edges = edges.copy(), edges[np.isfinite(edges)]
    # Scores are rounded, to bits or to decimals. An edge that is neither lies just
    # below a score, to give that one a piece of its own.
    is_below = (edges.view(np.int64) % 2 == 1) & (edges.round(10) != edges)
    scores = np.where(is_below, np.nextafter(edges, np.inf), edges)
    scores, index = np.unique(scores, return_inverse=True)
    gaps = np.diff(scores, prepend=-np.inf, append=np.inf)
    # Where float64 allows, probabilities next to 0 and 1 are still told apart.
    size = np.minimum(abs(scores), abs(1 - scores)) + (not graph.is_exact)
    room = np.minimum(noise(graph) * size, np.minimum(gaps[:-1], gaps[1:]) / 100)
    moved[: len(edges)] = edges + np.where(is_below, -1, 1) * room[index]
    return moved


@converts(BaseCorrection)
def _correction(model: BaseCorrection, method: str, rows: Rows) -> Any:
    if method not in _METHODS:
        return NotImplemented
    positions = model._score_positions_
    scored = rows if positions is None else rows.select(positions)
    before = after = trace(model.calibrator_, "predict_proba", scored)
    table = empty_table(rows)
    if (view := model._view_) is not None:
        features = select_features(rows, view["features"])
        table = encode_table(features, view["schema"], allow_infinity=True)
    if model._correction_ is not None:
        after = correct(stored(model._correction_), table, before)
    if isinstance(model, OnlineCalibration):
        state = stored(model._online_)
        after = _online_filters.predict(state["basis"], state["forecast"], table, after)
    if method != "predict_interval":
        return from_proba(after, method)
    lower, upper = bounds_of(model.calibrator_, scored)
    if after is not before:
        lower = np.minimum(move_bound(lower, before, after), after)
        upper = np.maximum(move_bound(upper, before, after), after)
    return as_interval(lower, upper)
