"""Small boosted trees, which find steps and interactions.

scikit-learn's histogram boosting cannot start from given scores, and its fitted trees
are private. These trees ask the same question throughout a level, so that a level is
one matrix product and the model is a few arrays.

The score enters through the leaves, each of which shifts the classes and changes the
slope: a classifier can be overconfident in one segment only. Splitting on the score
would leak labels. Among rows with equal features, an out-of-fold score is lowest in the
fold that holds the most positives, and trees learn that.
"""

from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from ..._utils.table import Table
from .bases import pooled_quantiles
from .problem import Candidate, Problem, slope_curvature
from .ridge import sum_over_rows

_THRESHOLD_LEVELS = np.r_[0.01, np.arange(1, 32) / 32, 0.99]
_MOST_LEVELS = 32
_DEPTH = 3
_LEARNING_RATE = 0.4
_LEAF_PENALTY = 10.0
# A few confident mistakes make a huge Newton step, which would overshoot.
_LARGEST_SHIFT, _LARGEST_SLOPE_STEP = 0.5, 0.15
_MAX_TREES = 60
_PATIENCE = 4
# Each tree chooses among this many random rules, by about this many rows.
_RULES_TRIED = 256
_ROWS_SEARCHED = 20_000


class Rules(NamedTuple):
    """The questions ``low < values[column] <= high``, in arrays of any one shape."""

    column: NDArray
    low: NDArray
    high: NDArray

    def take(self, index: Any) -> "Rules":
        """Return some of the rules."""
        return Rules(*(part[index] for part in self))

    def ask(self, values: NDArray) -> NDArray[np.bool_]:
        """Return the answers, with the rows of `rule_values` on the last axis."""
        picked = values[self.column]
        return (picked > self.low[..., None]) & (picked <= self.high[..., None])


def rule_values(numeric: NDArray, codes: NDArray) -> NDArray[np.float64]:
    """Return a column in each row: numbers, with infinity if missing, then codes."""
    values = np.concatenate([numeric.T, codes.T], dtype=np.float64)
    return np.ascontiguousarray(np.where(np.isnan(values), np.inf, values))


def candidate_rules(values: NDArray, n_numeric: int, weight: NDArray) -> Rules:
    """List "at most a quantile" and "missing" for numbers, and the common levels."""
    found = []
    for column, cells in enumerate(values):
        if column < n_numeric:
            is_missing = np.isinf(cells)
            edges = pooled_quantiles(cells, weight, _THRESHOLD_LEVELS)
            largest = cells.max(where=~is_missing, initial=-np.inf)
            found += [(column, -np.inf, edge) for edge in edges[edges < largest]]
            if is_missing.any():
                found.append((column, np.finfo(float).max, np.inf))
        else:
            counts = np.bincount(cells.astype(np.intp), weight)
            common = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
            found += [(column, code - 1, code) for code in common if counts[code]]
    columns, low, high = np.reshape(found, (-1, 3)).T
    return Rules(columns.astype(np.intp), low, high)


class Trees(TypedDict):
    """Rules as (n_trees, depth), and leaves as (n_trees, n_leaves, n_classes + 1)."""

    column: NDArray
    low: NDArray
    high: NDArray
    leaves: NDArray


def _leaf_index(answers: NDArray) -> NDArray:
    """Read answers of shape (n_trees, depth, n_rows) as binary numbers."""
    return np.einsum("tdn,d->tn", answers, 2 ** np.arange(answers.shape[1]))


def apply_trees(trees: Trees, table: Table) -> tuple[NDArray, NDArray]:
    """Return the shifts of some rows, and the changes to their slopes as a column."""
    parts = [part for part in (table.numeric, table.codes * 1.0) if part.shape[1]]
    values = np.take(np.concatenate(parts, axis=1), trees["column"], axis=1)
    values = np.where(np.isnan(values), np.inf, values)
    answers = (values > trees["low"]) & (values <= trees["high"])
    n_trees, n_leaves, n_outputs = trees["leaves"].shape
    leaf = np.where(answers, 2 ** np.arange(trees["column"].shape[1]), 0).sum(axis=2)
    leaves = trees["leaves"].reshape(-1, n_outputs)
    total = np.take(leaves, leaf + n_leaves * np.arange(n_trees), axis=0).sum(axis=1)
    return total[:, :-1], np.maximum(total[:, -1:], -1.0)


def search_trees(
    problem: Problem, table: Table, rng: np.random.RandomState
) -> Candidate | None:
    """Boost until the held-out loss stops falling; None if no column varies."""
    values = rule_values(*table)
    rules = candidate_rules(values, table.numeric.shape[1], problem.weight)
    if not len(rules.column):
        return None
    shape = (problem.n_fits, problem.n_classes + 1, problem.n_rows)
    total = np.zeros(shape, dtype=problem.dtype)
    change = total[:, :-1]
    stride = max(problem.n_rows // _ROWS_SEARCHED, 1)
    grown: list[tuple] = []
    least, n_trees, best = np.inf, 0, np.empty(0)
    while len(grown) < min(n_trees + _PATIENCE, _MAX_TREES):
        derivatives = _derivatives(problem, change)
        tried = rules.take(rng.permutation(len(rules.column))[:_RULES_TRIED])
        # The last rule holds for every row, so choosing it splits nothing.
        tried = Rules(*map(np.append, tried, (0, -np.inf, np.inf)))
        rows = slice(len(grown) % stride, None, stride)
        chosen = tried.take(_choose(derivatives[..., rows], tried.ask(values[:, rows])))
        leaves = _add_tree(derivatives, _leaf_index(chosen.ask(values)), total)
        grown.append((*chosen.take(-1), leaves))

        change = total[:, :-1] + np.maximum(total[:, -1:], -1) * problem.centred
        held_out = problem.held_out(change)
        if (loss := problem.losses(held_out).sum()) < least:
            least, n_trees, best = loss, len(grown), held_out
    column, low, high, leaves = map(np.array, zip(*grown[:n_trees], strict=True))
    trees = Trees(column=column, low=low, high=high, leaves=leaves)
    return Candidate(trees, best, f"{n_trees} trees" if n_trees > 1 else "1 tree")


def _derivatives(problem: Problem, change: NDArray) -> NDArray:
    """Return residuals and curvatures, as (n_fits, 2, n_classes + 1, n_rows)."""
    _, proba = problem.evaluate(change)
    n_classes = problem.n_classes
    out = np.empty((len(proba), 2, n_classes + 1, problem.n_rows), proba.dtype)
    out[:, 0, :-1] = problem.labels - proba
    out[:, 0, -1] = np.einsum("fkn,kn->fn", out[:, 0, :-1], problem.centred)
    # All classes step at once, which Friedman's factor K / (K - 1) allows for.
    out[:, 1, :-1] = proba * (1 - proba) * (n_classes / (n_classes - 1))
    out[:, 1, -1] = slope_curvature(proba, problem.centred)
    out *= problem.fit_weight[:, None, None]
    return out


def _choose(derivatives: NDArray, answers: NDArray) -> NDArray:
    """Return the best rule for each fit and level, as (n_fits, depth)."""
    n_fits, _, n_outputs, n_rows = derivatives.shape
    yes = answers.astype(derivatives.dtype)

    def sum_by_rule(members: NDArray) -> NDArray:
        parts = members[:, :, None, None] * derivatives[:, None]
        return sum_over_rows(parts, yes.T)

    members = np.ones((n_fits, 1, n_rows), dtype=bool)
    sums = sum_by_rule(members)
    chosen = np.full((n_fits, _DEPTH), len(answers) - 1)
    for level in range(_DEPTH):
        gain = _gain(sums) + _gain(sums[..., -1:] - sums)
        best = gain.max(axis=1)
        # By chance the gain is chi-squared, with a degree for each new value.
        by_chance = 2 ** (level + 1) * (n_outputs - 1) + np.log(len(answers))
        splits = (best - gain[:, -1] >= by_chance) | (level == 0)
        # Rules that split alike tie, and rounding must not pick among them.
        first = np.argmax(gain >= best[:, None] * (1 - 1e-6), axis=1)
        chosen[splits, level] = first[splits]
        if level == _DEPTH - 1 or not splits.any():
            break
        answer = answers[chosen[:, level], None]
        left = sum_by_rule(members & answer)
        sums = np.concatenate([left, sums - left], axis=1)
        members = np.concatenate([members & answer, members & ~answer], axis=1)
    return chosen


def _gain(sums: NDArray) -> NDArray:
    """Return twice the loss that Newton steps in all nodes save, by fit and rule."""
    residual, curvature = sums[:, :, 0], np.maximum(sums[:, :, 1], 0)
    return (residual**2 / (curvature + _LEAF_PENALTY)).sum(axis=(1, 2))


def _add_tree(derivatives: NDArray, leaf: NDArray, total: NDArray) -> NDArray:
    """Add a Newton step in each leaf to `total`, and return the last fit's leaves."""
    for fit, own in enumerate(derivatives):
        members = (leaf[fit] == np.arange(2**_DEPTH)[:, None]).astype(total.dtype)
        residual, curvature = own @ members.T
        step = _LEARNING_RATE * residual / (curvature + _LEAF_PENALTY)
        step[:-1] = step[:-1].clip(-_LARGEST_SHIFT, _LARGEST_SHIFT)
        step[-1] = step[-1].clip(-_LARGEST_SLOPE_STEP, _LARGEST_SLOPE_STEP)
        total[fit] += step @ members
    return step.T.astype(np.float64)
