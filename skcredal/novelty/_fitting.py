"""Fitting the novelty model, and learning what its scores are on familiar rows.

A training row lies closer to its own prototype than a new row would, and a network is
surer of it. So every row is scored by prototypes, transformers and networks that did
not see it, and those scores set the scale, the levels' allowances and the percentiles.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binom, trim_mean

from .._meta.folds import Split, deal_folds
from .._meta.hashing import hash_rows
from .._utils.table import MIN_ROWS, Table, TableSchema
from ._model import Novelty, Scale, Views, chunks, place, soft_maximum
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
_TABLE_ROWS, _MEMBER_ROWS, _MOST_NUMBERS = 10_000, 6000, 2**24
_TABLE_COMPONENTS, _MEMBER_COMPONENTS = 128, 32
# The effect of a fold's size is measured on at least this many rows.
_SLOPE_ROWS = 600
# The weights of the four scores: of a table alone, of one beside hidden features, and
# of those features.
_ALONE = (1.0, 1.0, 1.0, 0.7)
_BESIDE = (1.0, 1.0, 0.3, 0.3)
_OF_MEMBERS = (1.0, 4.0, 1.0, 1.5)
# Near 0 the scores are averaged, and at large values the largest one counts.
_HARDNESS = 2.0
# Percentiles are tabulated at multiples of this. Rounding errors then cannot move a
# row across a tie.
_STEP = 2.0**-9
# A cut at 0.95 flags no more than this share of a level's rows, but for this risk.
_LEVEL_RATE, _LEVEL_RISK = 0.09, 0.02
# The odds of the vacuous set: see `Scale`.
_MARGIN, _STEEPNESS, _IMPLAUSIBILITY = 0.45, 4.0, 2.0


class TrainingTable(NamedTuple):
    """One table of all the training rows."""

    table: Table
    schema: TableSchema
    #: The mask of the columns that must not count.
    ignore: NDArray[np.bool_] | None = None
    #: For each split, the same rows through transformers that saw only its training
    #: part; or None where there are no such transformers.
    refitted: Iterable["TrainingTable | None"] | None = None


class Networks(NamedTuple):
    """The trained members of an ensemble."""

    #: Yields the features and logits of some training rows, a chunk at a time.
    run: Callable[[NDArray], Iterator[Views]]
    #: For each member, the rows that it did not train on; there may be none.
    held_out: list[NDArray]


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
    parts = [hash_rows(a) for t in tables[:1] for a in t.table if a.shape[1]]
    identity = hash_rows(np.transpose(parts)) if parts else np.arange(len(y))
    width = max([1, *(t.table.numeric.size // len(y) for t in tables)])
    most = int(np.clip(_MOST_NUMBERS // max(width, 1), 500, _TABLE_ROWS))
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
    columns, importance = [], []
    for table in tables:
        space, reference, scores = _fit_table(table, sample, weight, folds, ~is_tested)
        model["spaces"].append(space)
        model["tables"].append(reference)
        columns.append(scores)
        importance += _BESIDE if networks else _ALONE
    if networks is not None:
        model["members"], scores, is_new = _fit_members(networks, sample, folds, len(y))
        columns.append(scores)
        is_tested &= is_new
        # Without held-out rows, nothing shows how sure the networks are of new ones.
        importance += [
            *_OF_MEMBERS[:-1],
            _OF_MEMBERS[-1] * bool(len(networks.held_out[0])),
        ]
    rows = np.flatnonzero((weight > 0) & (is_tested | (not is_tested.any())))
    # Copies of a prototype lie at no distance, which says nothing of the others' scale.
    ordinary = rows[~np.append(np.isinf(sample.sizes), False)[position[rows]]]
    ordinary = ordinary if len(ordinary) >= 4 * MIN_ROWS else rows
    scores = _fit_combination(model, np.hstack(columns), np.array(importance), ordinary)

    if tables and "starts" in (space := model["spaces"][0]):
        level = levels(space, tables[0].table)
        scores += space["surprise"][level].max(axis=1)
        model["allowances"] = _fit_allowances(scores, level, space, weight, rows)
        scores -= model["allowances"][level].max(axis=1)
    model["width"] = _width(model["spaces"], model["tables"] + model["members"])
    model["scale"] = _fit_scale(scores[rows], weight[rows])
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

    prepared, slopes = prepare(training), []
    refitted = training.refitted or [None] * len(folds)
    for (train, test), other in zip(folds, refitted, strict=False):
        view = prepared if other is None else prepare(other)
        scores[test] = score(view, train, test)[1]
        growth[test] = np.log(len(sample.rows) / len(train))
        # A fold has fewer rows than the final model, so its distances are longer. How
        # much shows when as many are taken away again, in runs as the folds do it.
        run = np.arange(len(train)) * 40 // len(train)
        fewer = train[(run % 4 > 0) | np.isinf(sample.sizes[train])]
        if sum(map(len, slopes)) < _SLOPE_ROWS and 4 * MIN_ROWS <= len(fewer) < len(
            train
        ):
            some = test[:: 1 + len(test) // (2 * _SLOPE_ROWS)]
            change = score(view, fewer, some)[1] - scores[some]
            slopes.append(change / np.log(len(train) / len(fewer)))
    if sum(map(len, slopes)):
        scores -= growth[:, None] * trim_mean(np.vstack(slopes), 0.05)
    reference, scores[is_left] = score(prepared, slice(None), np.flatnonzero(is_left))
    return prepared[1], reference, scores


def _fit_members(
    networks: Networks, sample: Sample, folds: list[Split], n_rows: int
) -> tuple[list[Reference], NDArray, NDArray[np.bool_]]:
    """Return each member's prototypes, the scores of all rows, and which were new.

    Training draws a row's features towards those of its class. So a member's
    prototypes come from the rows that it trained on, and a row is scored by a member
    that held it out. If none held rows out, the prototypes alone are cross-fitted.
    """
    width = sum(f.shape[1] for f in next(networks.run(sample.rows[:1])).features)
    most = np.clip(_MOST_NUMBERS // width, 500, _MEMBER_ROWS)
    drawn = np.linspace(0, len(sample.rows) - 1, min(most, len(sample.rows))).round()
    drawn = np.union1d(drawn.astype(np.intp), np.flatnonzero(np.isinf(sample.sizes)))
    batches = [views.features for views in networks.run(sample.rows[drawn])]
    references, judges = [], []
    for member, held_out in enumerate(networks.held_out):
        points = np.vstack([batch[member] for batch in batches])

        def fit(kept: NDArray, points: NDArray = points) -> Reference:
            kept = kept | ~kept.any() | np.isinf(sample.sizes[drawn])
            some = sample.take(drawn[kept])
            return fit_reference(points[kept], some, _MEMBER_COMPONENTS, len(drawn))

        references.append(fit(~np.isin(sample.rows[drawn], held_out)))
        if len(held_out):
            judges.append((member, references[-1], held_out))
        else:
            judges += [
                (member, fit(np.isin(drawn, train)), test)
                for train, test in folds[member :: len(networks.held_out)]
            ]
    judge = np.full(n_rows, len(judges))
    for number, (_, _, rows) in enumerate(judges):
        judge[rows] = number
    is_new = judge < len(judges)
    judges.append((0, references[0], np.flatnonzero(~is_new)))

    scores, start = np.empty((n_rows, N_SCORES)), 0
    for views in networks.run(np.arange(n_rows)):
        own = judge[start : start + len(views.features[0])]
        for number in np.unique(own):
            member, reference, _ = judges[number]
            rows = np.flatnonzero(own == number)
            features, logits = views.features[member][rows], views.logits[member][rows]
            scores[start + rows] = measure(reference, features, logits)
        start += len(own)
    if is_new.any() and not is_new.all():
        # The rows that every member trained on look too familiar.
        gap = np.median(scores[is_new], axis=0) - np.median(scores[~is_new], axis=0)
        scores[~is_new] += gap
    return references, scores, is_new


def _fit_combination(
    model: Novelty, scores: NDArray, importance: NDArray, rows: NDArray
) -> NDArray:
    """Put the columns of `scores` on the scale that they have in `rows`; join them."""
    median, high = np.quantile(scores[rows], [0.5, 0.95], axis=0)
    # On a grid most distances are equal, and a small step must not look like a leap.
    model["slopes"] = _HARDNESS / np.maximum(high - median, 0.02) * (importance > 0)
    model["offsets"] = np.log(importance.clip(1e-30)) - median * model["slopes"]
    joined = soft_maximum(scores * model["slopes"] + model["offsets"])
    median, high = np.quantile(joined[rows], [0.5, 0.95])
    model["slope"] = 1 / max(float(high - median), _HARDNESS / 2)
    model["offset"] = -model["slope"] * float(median)
    return joined * model["slope"] + model["offset"]


def _fit_allowances(
    scores: NDArray, level: NDArray, space: Any, weight: NDArray, rows: NDArray
) -> NDArray:
    """Find how much to take off each level's scores, so that few of them are flagged.

    A small group lies where the data is sparse, but is not strange for that. Each
    level gets an upper tolerance limit (Wilks 1941) on the score that `_LEVEL_RATE` of
    its rows exceed, and its allowance brings that limit down to the cut of all `rows`.
    """
    is_counted = weight > 0
    counts = np.bincount(level[is_counted].ravel(), minlength=len(space["surprise"]))
    is_small = (counts >= MIN_ROWS) & (counts < is_counted.sum() / 2)
    is_small &= space["surprise"] == 0
    small, n = np.flatnonzero(is_small), counts[is_small]
    row, column = np.nonzero(is_small[level] & is_counted[:, None])
    falling = scores[row][np.lexsort((-scores[row], level[row, column]))]
    rank = np.maximum(binom.ppf(_LEVEL_RISK, n, _LEVEL_RATE).astype(np.intp) - 1, 0)
    # Where even the largest score is too low a limit, an exponential tail is added.
    enough = np.log(_LEVEL_RISK) / np.log1p(-_LEVEL_RATE)
    limits = falling[np.cumsum(n) - n + rank] + 0.3 * np.log(enough / n).clip(0)
    allowances = np.zeros(len(counts))
    for _ in range(4):
        allowed = scores[rows] - allowances[level[rows]].max(axis=1)
        cut = np.quantile(allowed, 0.95, weights=weight[rows], method="inverted_cdf")
        allowances[small] = np.maximum(limits - cut, 0)
    return allowances


def _fit_scale(scores: NDArray, weight: NDArray) -> Scale:
    """Tabulate the percentiles of held-out `scores`."""
    knots, inverse = np.unique(np.ceil(scores / _STEP - 1e-6), return_inverse=True)
    knots = np.append(knots, knots[-1] + 1) * _STEP
    # A new row has the chance of one more row to lie beyond the last.
    total = weight.sum() + np.median(weight)
    shares = np.append(0, np.cumsum(np.bincount(inverse, weight))) / total
    return Scale(
        knots=knots,
        levels=shares,
        midpoint=max(float(np.interp(0.95, shares, knots)), 1.0) + _MARGIN,
        steepness=_STEEPNESS,
        implausibility=_IMPLAUSIBILITY,
    )
