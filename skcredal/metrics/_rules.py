"""Readable rules on a table's columns, and the search for the most telling one."""

import datetime
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._utils.table import FIRST_LEVEL, MISSING, encode_table, fit_table, one_hot

_DAY = 86_400
_N_CUTS = 40
_MAX_LEVELS = 100
_MAX_SPARSE_COLUMNS = 500
_MAX_CONDITIONS = 3
_BEAM_WIDTH = 8
_FEWEST_ROWS = 10


class Condition(NamedTuple):
    """One comparison, and the cells of its column that satisfy it."""

    column: int
    operator: str
    value: str
    cells: NDArray[np.bool_]


def _round_within(low: float, high: float) -> float:
    """Return the number with the fewest digits in ``[low, high)``."""
    if low <= 0 < high:
        return 0.0
    ends = low / 2 + high / 2, low
    rounded = (float(f"{end:.{digits}e}") for digits in range(17) for end in ends)
    return next((value for value in rounded if low <= value < high), low)


def _cuts(values: NDArray) -> NDArray:
    """Return round thresholds that divide a column into ranges of similar size."""
    values = np.sort(values[~np.isnan(values)])
    distinct = np.unique(values)
    if len(distinct) <= 2.5 * _N_CUTS:
        lows, highs = distinct[:-1], distinct[1:]
    else:
        edges = np.unique(
            values[np.linspace(0, len(values) - 1, _N_CUTS + 1, dtype=int)]
        )
        lows, highs = edges[:-1], edges[1:]
    return np.array(list(map(_round_within, lows.tolist(), highs.tolist())))


def _format(value: float, kind: str) -> str:
    if kind == "datetime":
        when = datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=value)
        return str(when).removesuffix(" 00:00:00")
    if kind == "duration":
        return str(datetime.timedelta(seconds=value))
    return repr(value).removesuffix(".0")


def _numeric_column(
    values: NDArray, column: int, kind: str
) -> tuple[NDArray, list[Condition]]:
    """Return each row's cell, of which 0 is missing, and the conditions on them."""
    cuts = _cuts(values)
    if kind == "datetime" and len(cuts) and np.ptp(cuts) > _N_CUTS * _DAY:
        cuts = np.unique(cuts // _DAY) * _DAY
    codes = np.where(np.isnan(values), MISSING, 1 + np.searchsorted(cuts, values))
    cell = np.arange(len(cuts) + 2)
    conditions = []
    for index, cut in enumerate(cuts.tolist(), 1):
        text = _format(cut, kind)
        conditions += [
            Condition(column, ">", text, cell > index),
            Condition(column, "<=", text, (cell <= index) & (cell != MISSING)),
        ]
    return codes, [*conditions, *_missing_conditions(column, cell)]


def _categorical_conditions(levels: list[str], column: int) -> list[Condition]:
    cell = np.arange(FIRST_LEVEL + len(levels))
    signs = [("=", np.equal), ("!=", np.not_equal)]
    conditions = [
        Condition(column, sign, level, compare(cell, code))
        for sign, compare in signs
        for code, level in enumerate(levels, FIRST_LEVEL)
    ]
    return [*conditions, *_missing_conditions(column, cell)]


def _missing_conditions(column: int, cell: NDArray) -> list[Condition]:
    return [
        Condition(column, "is", "missing", cell == MISSING),
        Condition(column, "is", "not missing", cell != MISSING),
    ]


class Conditions:
    """Every condition that a rule may use. A rule is a tuple of their indices.

    Each column is cut into cells, and a condition is a set of one column's cells. Sums
    over the rows of all conditions are then two sparse products.
    """

    def __init__(self, X: Any, rows: NDArray) -> None:
        schema = fit_table(X, max_levels=_MAX_LEVELS)
        numeric, categories = encode_table(X, schema).take(rows)
        positions = schema["numeric"]
        if sparse.issparse(numeric):
            n_entries = np.bincount(numeric.indices, minlength=numeric.shape[1])
            fullest = np.argsort(-n_entries, kind="stable")[:_MAX_SPARSE_COLUMNS]
            numeric, positions = numeric[:, fullest].toarray(), positions[fullest]
        columns = {
            j: _numeric_column(values.astype(np.float64), j, schema["kinds"][j])
            for j, values in zip(positions.tolist(), numeric.T, strict=True)
        }
        for i, j in enumerate(schema["categorical"].tolist()):
            conditions = _categorical_conditions(schema["levels"][i], j)
            columns[j] = categories[:, i], conditions

        self.n_columns = len(columns)
        self._names = schema["names"]
        self._codes = {j: codes for j, (codes, _) in columns.items()}
        groups = [conditions for _, conditions in columns.values()]
        self._all = [condition for group in groups for condition in group]
        self.starts = np.cumsum([0, *map(len, groups)])
        """Where the conditions of each column begin, and where the last ones end."""
        self._row_cells = one_hot(
            np.column_stack(list(self._codes.values())),
            [len(group[0].cells) for group in groups],
        )
        self._condition_cells = sparse.block_diag(
            [sparse.csr_array(np.array([c.cells for c in g], float)) for g in groups],
            format="csr",
        )

    def sums(self, rows: NDArray, values: NDArray) -> NDArray:
        """Add up the `values` of some rows within each condition."""
        return self._condition_cells @ (self._row_cells[rows].T @ values)

    def select(self, rule: tuple[int, ...], rows: NDArray) -> NDArray:
        """Return those of the rows that satisfy a rule."""
        for index in rule:
            condition = self._all[index]
            rows = rows[condition.cells[self._codes[condition.column][rows]]]
        return rows

    def describe(self, rule: tuple[int, ...]) -> str:
        """Write a rule in the order of the columns, as in "age > 55 and region = c"."""
        conditions = sorted(
            (self._all[index] for index in rule),
            key=lambda c: (c.column, c.operator != ">", c.value),
        )
        parts = (f"{self._names[c.column]} {c.operator} {c.value}" for c in conditions)
        return " and ".join(parts) or "all rows"


class Finding(NamedTuple):
    """A rule, the event that it is about, and the strength of the evidence."""

    score: float
    rule: tuple[int, ...]
    event: int


def _evidence(gap: NDArray, variance: NDArray) -> NDArray:
    """Return the exponent of Bennett's bound, doubled: about a squared z-score.

    Unlike a z-score, it is not swept away by a single event that was very unlikely.
    """
    variance = variance + 1e-12
    ratio = np.abs(gap) / variance
    return 2 * variance * ((1 + ratio) * np.log1p(ratio) - ratio)


class RuleSearch:
    """A beam search over rules, on the given `rows` of a table.

    `gap` and `variance` have a column for each event, and hold each row's weighted
    residual and its variance.
    """

    def __init__(
        self, conditions: Conditions, rows: NDArray, gap: NDArray, variance: NDArray
    ) -> None:
        self.conditions, self.rows = conditions, rows
        self.gap, self.variance = gap, variance
        # A further condition must add more than the best of so many would by chance.
        self.price = 2 * np.log(8 * conditions.n_columns)

    def _extend(self, rule: tuple[int, ...], events: NDArray) -> list[Finding]:
        """Add one condition to a rule: return the best of each column, best first."""
        rows = self.conditions.select(rule, self.rows)
        cells = np.ix_(rows, events)
        values = np.c_[np.ones(len(rows)), self.gap[cells], self.variance[cells]]
        count, gap, variance = np.hsplit(
            self.conditions.sums(rows, values), [1, 1 + len(events)]
        )
        is_allowed = (count >= _FEWEST_ROWS) & (count < len(rows))
        score = np.where(is_allowed, _evidence(gap, variance), -np.inf)
        best, event = score.max(axis=1), events[score.argmax(axis=1)]
        winners = np.array(
            [a + best[a:b].argmax() for a, b in pairwise(self.conditions.starts)]
        )
        winners = winners[np.argsort(-best[winners], kind="stable")[:_BEAM_WIDTH]]
        return [
            Finding(
                best[i] - self.price * len(rule), tuple(sorted((*rule, i))), event[i]
            )
            for i in winners.tolist()
            if np.isfinite(best[i])
        ]

    def _refine(self, finding: Finding) -> list[Finding]:
        """Choose each condition anew, since it was chosen before the later ones."""
        rule, events = finding.rule, np.array([finding.event])
        rests = (rule[:i] + rule[i + 1 :] for i in range(len(rule)))
        return [found for rest in rests for found in self._extend(rest, events)[:1]]

    def best(self, taken: set[tuple[int, ...]]) -> Finding | None:
        """Return the best finding whose rule is not among those `taken`."""
        events = np.arange(self.gap.shape[1])
        beam = self._extend((), events)
        found = set(beam)
        for _ in range(_MAX_CONDITIONS - 1):
            longer = {
                child.rule: child
                for parent in beam
                for child in self._extend(parent.rule, np.array([parent.event]))
            }
            beam = sorted(longer.values(), reverse=True)[:_BEAM_WIDTH]
            found.update(beam, *map(self._refine, beam[:2]))
        overall = _evidence(*(a[self.rows].sum(0) for a in (self.gap, self.variance)))
        if overall.max() > self.price:
            found.add(Finding(overall.max() + self.price, (), int(overall.argmax())))
        return max((f for f in found if f.rule not in taken), default=None)
