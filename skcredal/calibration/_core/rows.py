"""The scored rows that a map is fitted on, their folds, and a floor for zeros."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar

from ..._meta.folds import Split, resolve_splits
from ..._meta.source import HeldOut
from ..._utils.numerics import at_labels, log_softmax, row_sum
from ..._utils.validation import are_counts, label_codes
from ..._utils.warnings import quiet
from .._solvers.temperature import fit_temperature
from .reader import ScoreReader
from .scores import Scores, join_scores

# Larger weights that cannot be counts describe a population. As evidence they would
# outweigh every prior of a map.
_LARGEST_FRACTIONAL_MEAN = 3
# Leave-one-out and its like are merged into half this many folds.
_MAX_FOLDS = 20
# With more scores than this, folds stop once they have tested enough rows.
MANY_SCORES = 2**18
_ENOUGH_ROWS = 3000


class CalibrationRows(NamedTuple):
    """Held-out or precomputed scores, pooled over the folds.

    Attributes
    ----------
    scores : the checked scores.
    y, weight : each label as its column, and the positive weights.
    position : each row's position in the input of `fit`.
    get_splits : gives the splits of `cv`, as such positions.
    get_units : gives the unit of each position. Few maps need these two.
    has_folds : whether the scores come from fold models.
    """

    scores: Scores
    y: NDArray
    weight: NDArray
    position: NDArray
    get_splits: Callable[[], list[Split]]
    get_units: Callable[[], NDArray]
    has_folds: bool = False

    @property
    def units(self) -> NDArray:
        """The unit of each row; related rows share one."""
        return self.get_units()[self.position]

    def take(self, index: Any) -> Self:
        """Return some of the rows."""
        return self._replace(
            scores=self.scores[index],
            y=self.y[index],
            weight=self.weight[index],
            position=self.position[index],
        )


def pool_rows(reader: ScoreReader, held: HeldOut) -> CalibrationRows:
    """Check and join the folds' scores, and fit the floor for their zeros."""
    if held.has_folds:
        parts = [reader.read(f.response, columns=f.classes) for f in held.folds]
    else:
        parts = [reader.read(held.folds[0].response)]
    y = label_codes(held.labels[held.rows], np.sort(reader.columns))
    weight = np.ones(len(y)) if held.weight is None else held.weight[held.rows]
    if weight.mean() > _LARGEST_FRACTIONAL_MEAN and not are_counts(weight):
        weight = weight / weight.mean()
    return CalibrationRows(
        fit_floor(join_scores(parts), y, weight),
        y,
        weight,
        held.rows,
        lambda: held.splits,
        lambda: held.all_units,
        held.has_folds,
    )


def selection_folds(rows: CalibrationRows, may_warn: bool = False) -> list[Split]:
    """Apply the splits of `cv` to the scored rows.

    Those are positions in the input of `fit`, of which the scored rows can hold
    some twice and others not at all. With `may_warn`, faults of the splits are
    reported, which is of use if the user chose the splitter.
    """
    with nullcontext() if may_warn else quiet():
        splits = rows.get_splits()
    tested = np.concatenate([test for _, test in splits])
    is_partition = len(np.unique(tested)) == len(tested) and all(
        len(train) + len(test) == len(tested) for train, test in splits
    )
    if len(splits) > _MAX_FOLDS and is_partition:
        step = _MAX_FOLDS // 2
        tests = [
            np.concatenate([test for _, test in splits[i::step]]) for i in range(step)
        ]
        splits = [(np.setdiff1d(tested, test), test) for test in tests]

    folds: list[Split] = []
    for split in splits:
        train, test = (np.flatnonzero(np.isin(rows.position, part)) for part in split)
        if len(test) and len(np.unique(rows.y[train])) > 1:
            folds.append((train, test))
    if not folds:
        # A single split scores only its test rows, so those are split again.
        with quiet():
            folds = resolve_splits(5, None, rows.y, None, {}, rows.units)
    if rows.scores.values.size > MANY_SCORES:
        # The last folds are kept, since in a time series those train on the most.
        n_tested = np.cumsum([len(test) for _, test in reversed(folds)])
        needed = max(_ENOUGH_ROWS, MANY_SCORES // rows.scores.n_classes)
        folds = folds[-(int(np.searchsorted(n_tested, needed)) + 1) :]
    return folds


def sample_rows(n_rows: int, size: int) -> NDArray:
    """Return the same sorted sample of positions on every call, or all if few."""
    if n_rows <= size:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(0).choice(n_rows, size, replace=False))


def fit_floor(scores: Scores, y: NDArray, weight: NDArray) -> Scores:
    """Give the scores the value that stands in for a probability of zero.

    If they hold zeros, `f` in ``log(p + f)`` is fitted by likelihood together with
    a temperature. If not, only a fallback for later zeros is set.
    """
    if not scores.has_zeros:
        if scores.is_logits:
            least = float(scores.values.min()) - float(scores.values.max())
        else:
            least = np.log(float(scores.values.min()))
        return replace(scores, log_floor=float(least) - 1)

    sample, y, weight = _sample_for_floor(scores, y, weight)
    logs = sample.raw_log_proba()
    is_zero = np.isneginf(logs)
    is_missed = at_labels(is_zero, y).any()

    def loss(depth: float) -> float:
        floored = replace(sample, log_floor=-np.exp(depth), add_floor=True)
        logits = floored.logits()
        with quiet():
            logits /= fit_temperature(Scores(logits, True), y, weight)
        log_proba = log_softmax(logits)
        value = -weight @ at_labels(log_proba, y)
        if not is_missed:
            # No label had a zero, so the likelihood alone would keep zeros impossible.
            # A prior of half a row whose label had one prevents that.
            on_zeros = weight @ row_sum(np.exp(log_proba) * is_zero)[:, 0]
            value -= np.log(on_zeros + 1e-300) / 2
        return float(value)

    # The profile can have several minima, so a coarse scan comes first.
    grid = np.linspace(-1, np.log(20 - 2 * logs[~is_zero].min()), 7)
    best = int(np.argmin(np.round([loss(depth) for depth in grid], 7)))
    bounds = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    depth = minimize_scalar(loss, bounds=bounds, options={"xatol": 5e-3}).x
    return replace(scores, log_floor=float(-np.exp(depth)), add_floor=True)


def _sample_for_floor(
    scores: Scores, y: NDArray, weight: NDArray
) -> tuple[Scores, NDArray, NDArray]:
    """Thin large scores, but keep the rare rows whose label was given a zero."""
    stride = scores.values.size // 2**18
    if stride < 2:
        return scores, y, weight
    is_missed, has_zero = np.empty((2, len(y)), dtype=bool)
    for rows, chunk in scores.chunks():
        is_zero = np.isneginf(chunk.raw_log_proba())
        is_missed[rows] = at_labels(is_zero, y[rows])
        has_zero[rows] = is_zero.any(axis=1)
    picked, scaled = [], []
    for stratum in (is_missed, has_zero & ~is_missed, ~has_zero):
        members = np.flatnonzero(stratum)
        step = max(1, len(members) * stride // len(y))
        picked.append(members[::step])
        scaled.append(weight[picked[-1]] * step)
    index = np.concatenate(picked)
    return scores[index], y[index], np.concatenate(scaled)
