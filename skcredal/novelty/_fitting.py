"""Fitting the novelty model, and learning what its scores are on familiar rows.

A training row lies closer to its own prototype than a new row would, and a network is
surer of it. So every row is scored by prototypes, transformers and networks that did
not see it, and those scores set the scale, the levels' allowances and the percentiles.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._meta.folds import Split, deal_folds
from .._meta.hashing import hash_rows
from .._utils.table import MIN_ROWS, Table, TableSchema
from ._levels import allow_for_levels
from ._members import Networks, as_if_averaged, fit_members
from ._model import Novelty, Scale, chunks, place, soft_maximum
from ._prototypes import (
    N_SCORES,
    Reference,
    Sample,
    draw_sample,
    fit_reference,
    measure,
)
from ._space import fit_space, levels, storable

# Prototypes are made from this many rows, and this many numbers, at most.
_TABLE_ROWS, _MOST_NUMBERS = 10_000, 2**24
_TABLE_COMPONENTS = 128
# The effect of a fold's size is measured on at least this many rows.
_SLOPE_ROWS = 600
# Percentiles are tabulated at multiples of this. Rounding errors then cannot move a
# row across a tie.
_STEP = 2.0**-9


class Recipe(NamedTuple):
    """How the scores are joined, and how a set opens with the result."""

    #: The weights of the four scores of a table, and of a member.
    of_table: tuple[float, ...]
    of_member: tuple[float, ...]
    #: Near 0 the scores are averaged, and at large values the largest one counts.
    hardness: float
    #: How far past the cut at 0.95 a set is half vacuous, and how steeply it opens.
    margin: float
    steepness: float


_OF_TABLES = Recipe((1.0, 1.0, 1.0, 0.7), (), 2.0, 0.55, 4.0)
# Networks have wide sets of their own between the classes, which only an early and
# steep opening lets novel rows outrank.
_OF_NETWORKS = Recipe((1.0, 0.8, 0.2, 0.2), (1.2, 4.0, 1.0, 2.2), 1.0, -0.1, 10.0)


class TrainingTable(NamedTuple):
    """One table of all the training rows."""

    table: Table
    schema: TableSchema
    #: The mask of the columns that must not count.
    ignore: NDArray[np.bool_] | None = None
    #: For each split, the same rows through transformers that saw only its training
    #: part; or None where there are no such transformers.
    refitted: Iterable["TrainingTable | None"] | None = None

    def take(self, rows: NDArray) -> "TrainingTable":
        """Return some of the rows."""
        refitted = self.refitted and (
            each and each.take(rows) for each in self.refitted
        )
        return self._replace(table=self.table.take(rows), refitted=refitted)


def default_splits(
    n_folds: int, y: NDArray, weight: NDArray | None, units: NDArray
) -> list[Split]:
    """Deal the units of positive weight to folds. A class may be missing from some."""
    rows = np.arange(len(y)) if weight is None else np.flatnonzero(weight)
    fold = deal_folds(units[rows] if np.ptp(units[rows]) else rows, y[rows], n_folds)
    return [(rows[fold != k], rows[fold == k]) for k in range(fold.max() + 1)]


def fit_novelty(
    tables: list[TrainingTable],
    networks: Networks | None,
    y: NDArray,
    weight: NDArray | None,
    units: NDArray,
    splits: list[Split],
    rng: np.random.RandomState,
) -> tuple[Novelty, NDArray]:
    """Fit the model, and score each training row as if it were new.

    `y` holds the codes of the classes, and `units` those of related rows. A test row
    of the `splits` is scored by prototypes of its split's training rows.
    """
    weight = np.ones(len(y)) if weight is None else weight
    hashes = [hash_rows(a) for t in tables[:1] for a in t.table if a.shape[1]]
    identity = hash_rows(np.transpose(hashes)) if hashes else np.arange(len(y))
    width = max([1, *(t.table.numeric.size // len(y) for t in tables)])
    most = int(np.clip(_MOST_NUMBERS // width, 500, _TABLE_ROWS))
    sample, position = draw_sample(identity, y, units, weight > 0, most, rng)
    is_tested = np.zeros(len(y), dtype=bool)
    folds = []
    for train, test in splits:
        # New rows will meet the common rows too.
        is_trained = np.isinf(sample.sizes)
        is_trained[position[train][position[train] >= 0]] = True
        if sample.sizes[is_trained].sum() >= MIN_ROWS:
            folds.append((np.flatnonzero(is_trained), test[~is_tested[test]]))
            is_tested[test] = True

    model: Any = {"spaces": [], "tables": [], "members": [], "allowances": None}
    recipe = _OF_TABLES if networks is None else _OF_NETWORKS
    columns, importance = [], [*recipe.of_table * len(tables), *recipe.of_member]
    for table in tables:
        space, reference, scores = _fit_table(table, sample, weight, folds, ~is_tested)
        model["spaces"].append(space)
        model["tables"].append(reference)
        columns.append(scores)
    if networks is not None:
        members = fit_members(networks, sample, folds, len(y))
        model["members"] = members.references
        columns.append(members.scores)
        is_tested &= members.is_new
        # Without held-out rows, nothing shows how sure the networks are of new ones.
        importance[-1] *= any(map(len, networks.held_out))
    rows = np.flatnonzero((weight > 0) & (is_tested | (not is_tested.any())))
    # Copies of a prototype lie at no distance, which says nothing of the others' scale.
    ordinary = rows[~np.append(np.isinf(sample.sizes), False)[position[rows]]]
    ordinary = ordinary if len(ordinary) >= 4 * MIN_ROWS else rows
    parts = np.hstack(columns)
    scores = _fit_combination(
        model, parts, np.array(importance), recipe.hardness, ordinary
    )

    if tables and "starts" in (space := model["spaces"][0]):
        level = levels(space, tables[0].table)
        model["allowances"], scores = allow_for_levels(
            scores, level, space, weight, rows
        )
    if networks is not None:
        scores = as_if_averaged(model, members, parts, scores, ordinary)
    model["width"] = _width(model["spaces"], model["tables"] + model["members"])
    model["scale"] = _fit_scale(scores[rows], weight[rows], recipe)
    if networks is not None:
        # Where nearly all rows are sure, an early opening would fall on those. Only one
        # in 40 of them may lose the eighth of its belief that makes about a bit.
        sure = scores[rows][parts[rows, -1] < np.log(1 / 99)]
        if len(sure) >= 40:
            latest = np.quantile(sure, 0.975) + np.log(7) / recipe.steepness
            model["scale"]["midpoint"] = max(model["scale"]["midpoint"], float(latest))
    return model, scores


def _width(spaces: list[Any], references: list[Reference]) -> int:
    widths = [len(space["origins"]) for space in spaces if "factor" not in space]
    return max(widths + [len(reference["labels"]) for reference in references])


def _fit_table(
    training: TrainingTable,
    sample: Sample,
    weight: NDArray,
    folds: list[Split],
    is_left: NDArray,
) -> tuple[Any, Reference, NDArray]:
    """Return a table's space and prototypes, and the scores of all its rows.

    Each fold holds positions in the `sample` to train on, and the rows to test. The
    rows that no fold tests, in the mask `is_left`, are scored by the final prototypes.
    """
    scores, growth = np.zeros((len(weight), N_SCORES)), np.zeros(len(weight))

    def prepare(source: TrainingTable) -> tuple[Table, Any, Any]:
        table, schema, ignore, _ = source
        ignore = np.zeros(len(schema["names"]), bool) if ignore is None else ignore
        space = fit_space(table, schema, sample, weight, ignore)
        return table, space, storable(space, place(space, table.take(sample.rows)))

    def score(view: tuple, train: Any, test: NDArray) -> tuple[Reference, NDArray]:
        table, space, points = view
        reference = fit_reference(
            points[train], sample.take(train), _TABLE_COMPONENTS, len(sample.rows)
        )
        found = [
            measure(reference, place(space, table.take(test[rows])))
            for rows in chunks(len(test), _width([space], [reference]))
        ]
        return reference, np.vstack([np.empty((0, N_SCORES)), *found])

    prepared = prepare(training)
    pairs: list[NDArray] = []
    refitted = training.refitted or [None] * len(folds)
    for (train, test), other in zip(folds, refitted, strict=False):
        view = prepared if other is None else prepare(other)
        scores[test] = score(view, train, test)[1]
        growth[test] = np.log(len(sample.rows) / len(train))
        # A fold has fewer rows than the final model, so its distances are longer. How
        # much shows when a quarter more are taken away, in runs as the folds do it.
        run = np.arange(len(train)) * 40 // len(train)
        fewer = train[(run % 4 > 0) | np.isinf(sample.sizes[train])]
        if sum(map(len, pairs)) < _SLOPE_ROWS and 4 * MIN_ROWS <= len(fewer) < len(
            train
        ):
            some = test[:: 1 + len(test) // (2 * _SLOPE_ROWS)]
            pairs.append(np.dstack([scores[some], score(view, fewer, some)[1]]))
    if any(pair.size for pair in pairs):
        # On few rows the effect is measured with much noise, and is shrunk for that.
        growth *= len(sample.rows) / (len(sample.rows) + _SLOPE_ROWS / 2)
        scores -= growth[:, None] * _slopes(scores, np.vstack(pairs)) / np.log(4 / 3)
    reference, scores[is_left] = score(prepared, slice(None), np.flatnonzero(is_left))
    return prepared[1], reference, scores


def _slopes(scores: NDArray, pairs: NDArray) -> NDArray:
    """Return how much each of the `scores` would rise with fewer training rows.

    `pairs` has some rows' scores with more and with fewer, along its last axis. Their
    quantiles are compared, since a score that has a bound moves less the nearer it is.
    """
    bands = np.quantile(pairs, np.linspace(0.02, 0.98, 49), axis=0)
    bands = np.array([band.mean(axis=0) for band in np.split(bands, [10, 22, 34, 43])])
    columns = zip(scores.T, bands[..., 0].T, bands[..., 1].T, strict=True)
    return np.column_stack(
        [np.interp(x, more, fewer - more) for x, more, fewer in columns]
    )


def _fit_combination(
    model: Novelty, scores: NDArray, importance: NDArray, hardness: float, rows: NDArray
) -> NDArray:
    """Put the columns of `scores` on the scale that they have in `rows`; join them."""
    median, high = np.quantile(scores[rows], [0.5, 0.95], axis=0)
    # On a grid most distances are equal, and a small step must not look like a leap.
    model["slopes"] = hardness / np.maximum(high - median, 0.02) * (importance > 0)
    model["offsets"] = np.log(importance.clip(1e-30)) - median * model["slopes"]
    joined = soft_maximum(scores * model["slopes"] + model["offsets"])
    median, high = np.quantile(joined[rows], [0.5, 0.95])
    model["slope"] = 1 / max(float(high - median), hardness / 2)
    model["offset"] = -model["slope"] * float(median)
    return joined * model["slope"] + model["offset"]


def _fit_scale(scores: NDArray, weight: NDArray, recipe: Recipe) -> Scale:
    """Tabulate the percentiles of held-out `scores`."""
    knots, inverse = np.unique(np.ceil(scores / _STEP - 1e-6), return_inverse=True)
    knots = np.append(knots, knots[-1] + 1) * _STEP
    # A new row has the chance of one more row to lie beyond the last.
    total = weight.sum() + np.median(weight)
    shares = np.append(0, np.cumsum(np.bincount(inverse, weight))) / total
    return Scale(
        knots=knots,
        levels=shares,
        midpoint=max(float(np.interp(0.95, shares, knots)), 1.0) + recipe.margin,
        steepness=recipe.steepness,
        implausibility=2.0,
    )
