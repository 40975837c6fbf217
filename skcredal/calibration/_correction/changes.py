"""The segments whose probabilities a correction has moved most."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..._utils.table import FIRST_LEVEL, MIN_ROWS, MISSING, Table, TableSchema
from .trees import candidate_rules, rule_values

_N_SHOWN = 10
_COLUMNS = ("segment", "class", "n_rows", "before", "after", "observed")


def no_changes() -> dict[str, NDArray]:
    """Return the table without rows."""
    return {name: np.empty(0) for name in _COLUMNS}


def describe_changes(
    table: Table,
    schema: TableSchema,
    before: NDArray,
    after: NDArray,
    y: NDArray,
    weight: NDArray,
    classes: NDArray,
) -> dict[str, NDArray]:
    """Tabulate each column's most changed segment, with the largest changes first.

    `before` and `after` are the rows' probabilities, and `y` their labels' columns.
    """
    n_classes = len(classes)
    parts = [before, after, y[:, None] == np.arange(n_classes), np.ones((len(y), 1))]
    # The last column counts the rows, whatever they weigh.
    weighted = np.column_stack([np.hstack(parts) * weight[:, None], np.ones(len(y))])
    found: list[tuple] = []
    for segments, sums in _segments(table, schema, weighted, weight):
        large = np.flatnonzero(sums[:, -1] > MIN_ROWS - 0.5)
        if not len(large):
            continue
        size = sums[large, -2:-1]
        means = (sums[large, :-2] / size).reshape(-1, 3, n_classes)
        # About the log loss that the change saves.
        middle = (means[:, 0] + means[:, 1]) / 2
        effect = (
            size * (means[:, 1] - means[:, 0]) ** 2 / (middle * (1 - middle) + 1e-9)
        )
        if n_classes == 2:
            effect[:, 0] = -1
        i, k = np.unravel_index(effect.argmax(), effect.shape)
        found.append(
            (effect[i, k], segments[large[i]], classes[k], size[i, 0], *means[i, :, k])
        )
    if not found:
        return no_changes()
    found.sort(key=lambda row: -row[0])
    _, *columns = map(np.array, zip(*found[:_N_SHOWN], strict=True))
    changes = dict(zip(_COLUMNS, columns, strict=True))
    if np.allclose(changes["n_rows"], whole := changes["n_rows"].round(), rtol=0):
        changes["n_rows"] = whole.astype(np.int64)
    return changes


def _segments(
    table: Table, schema: TableSchema, weighted: NDArray, weight: NDArray
) -> Iterator[tuple[list[str], NDArray]]:
    """Yield the names of each column's segments, and the sums over their rows."""
    numeric, positions = table.numeric, schema["numeric"]
    if sparse.issparse(numeric):
        sums = (numeric != 0).T @ weighted
        n_classes = weighted.shape[1] // 3
        moved = np.abs(sums[:, :n_classes] - sums[:, n_classes : 2 * n_classes])
        size = moved.max(axis=1) / np.sqrt(sums[:, -2] + 1)
        for j in np.argsort(-size)[: 10 * _N_SHOWN]:
            yield [f"{schema['names'][positions[j]]} != 0"], sums[[j]]
        numeric, positions = np.empty((len(weight), 0)), positions[:0]

    values = rule_values(numeric, table.codes)
    rules = candidate_rules(values, len(positions), weight)
    for column in np.unique(rules.column):
        own = rules.take(rules.column == column)
        sums = np.array([a @ weighted for a in own.ask(values)])
        if column >= len(positions):
            j = column - len(positions)
            name, levels = (
                schema["names"][schema["categorical"][j]],
                schema["levels"][j],
            )
            yield [_level(name, levels, int(code)) for code in own.high], sums
            continue
        name, kind = (schema[key][positions[column]] for key in ("names", "kinds"))
        is_edge = np.isfinite(own.high)
        edges = [_number(edge, kind) for edge in own.high[is_edge]]
        above = weighted.sum(axis=0) - sums[~is_edge].sum(axis=0) - sums[is_edge]
        names = [f"{name} <= {edge}" for edge in edges]
        names += [f"{name} is missing"] * int((~is_edge).sum())
        yield names + [f"{name} > {edge}" for edge in edges], np.vstack([sums, above])


def _level(name: str, levels: list[str], code: int) -> str:
    if code >= FIRST_LEVEL:
        return f"{name} = {levels[code - FIRST_LEVEL]}"
    return f"{name} is {'missing' if code == MISSING else 'a rare level'}"


def _number(value: float, kind: str) -> str:
    if kind == "datetime":
        return np.datetime_as_string(np.datetime64(int(value), "s"), unit="auto")
    text = np.format_float_positional(value, 6, fractional=False, trim="-")
    return f"{text} s" if kind == "duration" else text
