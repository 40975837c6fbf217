"""Small boosted trees on the features and the score, which find interactions.

scikit-learn's histogram boosting cannot start from given scores, and its fitted trees
are private. These trees ask the same question throughout a level, so that a level is
one matrix product and the model is a few arrays. A leaf shifts each class and changes
the slope, since a classifier can be overconfident in one segment only.
"""

from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from ..._utils.table import Table
from .problem import Candidate, Problem, slope_curvature
from .rules import Rules, candidate_rules, rule_values

_DEPTH = 3
_LEARNING_RATE = 0.3
_LEAF_PENALTY = 10.0
_MAX_TREES = 100
_PATIENCE = 6
# Each tree chooses among this many random rules, by about this many random rows.
_RULES_TRIED = 128
_ROWS_SEARCHED = 20_000


class Trees(TypedDict):
    """Rules as (n_trees, depth), and leaves as (n_trees, n_leaves, n_classes + 1)."""

    column: NDArray
    low: NDArray
    high: NDArray
    leaves: NDArray


def _inputs(table: Table, log_proba: NDArray) -> NDArray:
    """Put the score before the features: the log-odds, or the top log-probability."""
    if log_proba.shape[1] == 2:
        score = log_proba[:, 1] - log_proba[:, 0]
    else:
        score = log_proba.max(axis=1)
    # Rounding keeps a row that lies on a threshold on the same side in every batch.
    return rule_values(np.column_stack([score.round(6), table.numeric]), table.codes)


def apply_trees(
    trees: Trees, table: Table, log_proba: NDArray, lever: NDArray
) -> NDArray:
    """Return the change to the log-probabilities of some rows."""
    rules = Rules(trees["column"], trees["low"], trees["high"])
    answers = rules.ask(_inputs(table, log_proba))
    leaf = np.einsum("tdn,d->tn", answers, 2 ** np.arange(answers.shape[1])[::-1])
    total = trees["leaves"][np.arange(len(leaf))[:, None], leaf].sum(axis=0)
    return total[:, :-1] + total[:, -1:] * lever


def search_trees(
    problem: Problem, table: Table, rng: np.random.RandomState
) -> Candidate | None:
    """Boost until the held-out loss stops falling; None if no column varies."""
    values = _inputs(table, problem.log_proba)
    rules = candidate_rules(values, table.numeric.shape[1] + 1, problem.weight)
    if not len(rules.column):
        return None
    change = np.zeros((problem.n_fits, *problem.scores.shape), dtype=problem.dtype)
    grown, least, n_trees, best = [], np.inf, 0, np.empty(0)
    while len(grown) < min(n_trees + _PATIENCE, _MAX_TREES):
        derivatives = _derivatives(problem, change)
        tried = rules.take(rng.permutation(len(rules.column))[:_RULES_TRIED])
        rows = slice(None)
        if (stride := problem.n_rows // _ROWS_SEARCHED) > 1:
            rows = slice(rng.randint(stride), None, stride)
        chosen = tried.take(_choose(derivatives[..., rows], tried.ask(values[:, rows])))
        leaves = _add_tree(problem, derivatives, chosen.ask(values), change)
        grown.append((*chosen.take(np.array(-1)), leaves))

        held_out = problem.held_out(change)
        if (loss := problem.losses(held_out).sum()) < least:
            least, n_trees, best = loss, len(grown), held_out
    column, low, high, leaves = map(np.array, zip(*grown[:n_trees], strict=True))
    trees = Trees(column=column, low=low, high=high, leaves=leaves)
    return Candidate(trees, best, f"{n_trees} trees" if n_trees > 1 else "1 tree")


def _derivatives(problem: Problem, change: NDArray) -> NDArray:
    """Return residuals and curvatures, as (n_fits, 2, n_classes + 1, n_rows)."""
    _, proba = problem.evaluate(change)
    out = np.empty((len(proba), 2, problem.n_classes + 1, problem.n_rows), proba.dtype)
    out[:, 0, :-1] = problem.labels - proba
    out[:, 0, -1] = np.einsum("fkn,kn->fn", out[:, 0, :-1], problem.lever)
    # All classes step at once, which Friedman's factor K / (K - 1) allows for.
    out[:, 1, :-1] = proba * (1 - proba) * (problem.n_classes / (problem.n_classes - 1))
    out[:, 1, -1] = slope_curvature(proba, problem.lever)
    out *= problem.fit_weight[:, None, None]
    return out


def _choose(derivatives: NDArray, answers: NDArray) -> NDArray:
    """Return the best rule for each fit and level, as (n_fits, depth)."""
    n_fits, n_rows = len(derivatives), answers.shape[1]
    # The last column, which every row answers with yes, gives each leaf's total.
    yes = np.ones((n_rows, len(answers) + 1), dtype=derivatives.dtype)
    yes[:, :-1] = answers.T
    chosen = np.empty((n_fits, _DEPTH), dtype=np.intp)
    for fit, own in enumerate(derivatives):
        parts, members = own.reshape(-1, n_rows), np.ones((1, n_rows), dtype=bool)
        for level in range(_DEPTH):
            sums = (members[:, None] * parts).reshape(-1, n_rows) @ yes
            sums = sums.reshape(len(members), 2, -1, yes.shape[1])
            gain = sum(
                (side[:, 0] ** 2 / (side[:, 1] + _LEAF_PENALTY)).sum(axis=(0, 1))
                for side in (sums[..., :-1], sums[..., -1:] - sums[..., :-1])
            )
            # Rules that split alike tie, and rounding must not pick among them.
            chosen[fit, level] = np.argmax(gain >= np.max(gain) * (1 - 1e-6))
            answer = answers[chosen[fit, level]]
            members = np.concatenate([members & answer, members & ~answer])
    return chosen


def _add_tree(
    problem: Problem, derivatives: NDArray, answers: NDArray, change: NDArray
) -> NDArray:
    """Add a Newton step in each leaf to `change`, and return the last fit's leaves."""
    leaf = np.einsum("fdn,d->fn", answers, 2 ** np.arange(_DEPTH)[::-1])
    for fit, own in enumerate(derivatives):
        members = (leaf[fit] == np.arange(2**_DEPTH)[:, None]).astype(change.dtype)
        residual, curvature = own @ members.T
        step = _LEARNING_RATE * residual / (curvature + _LEAF_PENALTY)
        # Few confident mistakes make a huge Newton step, which would overshoot.
        step = step.clip(-0.5, 0.5)
        step[-1] = step[-1].clip(-0.15, 0.15)
        by_row = step @ members
        change[fit] += by_row[:-1] + by_row[-1] * problem.lever
    return step.T.astype(np.float64)
