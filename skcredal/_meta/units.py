"""The one rule for related rows, which folds, tests and guarantees all follow.

A unit is a set of rows that are not independent of each other: a model that saw one
of them is flattered by the others, and together they are less evidence than their
number says. Users name units with ``groups``. Without those, three kinds are looked
for, and each counts only if the labels bear it out:

- rows with the same fine-grained values, such as the visits of one customer;
- copies, from oversampling, joins or repeated exports;
- neighbours in the file, such as readings in time order.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._utils.validation import check_same_length, to_numpy
from .hashing import hash_columns, hash_rows, is_in_memory

# A value that more than this share of the rows hold is a common one, which new rows
# will have too. A column is fine-grained if two rows tie with at most this chance.
_RARE = 0.02
# The standard errors by which labels must agree more within units than between them.
_CLEAR = 4.0
# Up to this share of the rows, exact repeats are part of the data and no copies.
_NATURAL_SHARE = 1 / 3
# Neighbours are never joined into fewer units than this.
_FEWEST_RUNS = 20
# Columns are compared on so many pairs of rows.
_N_PAIRS = 500


def check_groups(groups: Any, n_rows: int) -> NDArray:
    """Read the group of each row by position."""
    groups = np.asarray(to_numpy(groups))
    check_same_length(n_rows, groups, "groups")
    return groups


def number_in_order(keys: NDArray) -> NDArray[np.intp]:
    """Give the distinct keys the numbers 0, 1, ... in the order in which they come."""
    _, first, codes = np.unique(keys, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[codes]


def find_units(X: Any, y: NDArray, groups: Any = None) -> NDArray[np.intp]:
    """Return the unit of each row, numbered 0, 1, ... in the order of the file.

    Parameters
    ----------
    X : array, frame, sparse matrix, list, dict of those, or None
        The rows or their scores. Rows that are loaded on demand are not read.
    y : ndarray of shape (n_samples,)
        The labels.
    groups : array-like of shape (n_samples,), default=None
        If given, these are the units. Rows with a missing group form one.
    """
    if groups is not None:
        return number_in_order(hash_rows(check_groups(groups, len(y))))
    y = np.unique(y, return_inverse=True)[1]
    units = find_repeats(X, y)
    # A unit is placed where its first row is, so copies are no neighbours.
    first = np.unique(units, return_index=True)[1]
    return units // _run_length(y[first])


def find_repeats(X: Any, y: NDArray) -> NDArray[np.intp]:
    """Number the units that show in the values of `X`, whatever the rows' order."""
    sets = None
    if X is not None and is_in_memory(X):
        cells = hash_columns(X)
        rates, is_fine = np.reshape([*map(_tie_rate, cells)], (-1, 2)).T
        sets = _shared_values(cells, rates, np.flatnonzero(is_fine), y)
        if sets is None and rates.all():
            sets = _copies(hash_rows(X), rates.prod() * (len(rates) > 1), y)
        # Copies may differ in a row number or in an amount.
        for is_used in (rates > 0, rates > _RARE):
            if sets is None and 1 < is_used.sum() < len(rates):
                sets = _copies(hash_rows(cells[is_used].T), rates[is_used].prod(), y)
    alone = np.arange(len(y))
    if sets is None:
        return alone
    units = number_in_order(np.where(sets < 0, ~alone, sets))
    return alone if _are_natural(X, y, units) else units


def _are_natural(X: Any, y: NDArray, units: NDArray) -> bool:
    """Say whether units are just the exact repeats that many real tables have.

    New rows repeat those too, so holding them out together would understate the model.
    Copies of a large part of the rows, or of most of a class, were made.
    """
    is_repeat = np.bincount(units)[units] > 1
    by_class = np.bincount(y, is_repeat) / np.maximum(np.bincount(y), 1)
    if is_repeat.mean() > _NATURAL_SHARE or by_class.max() > 0.75:
        return False
    n_distinct = len(np.unique(hash_rows(X)[is_repeat]))
    return n_distinct <= 1.1 * len(np.unique(units[is_repeat]))


def is_sorted_by_label(y: NDArray) -> bool:
    """Say whether each class fills a few stretches of the file, given codes from 0."""
    n_stretches = 1 + np.count_nonzero(np.diff(y))
    return bool(n_stretches <= min(5 * (y.max() + 1), len(y) / 3))


def _tie_rate(column: NDArray) -> tuple[float, bool]:
    """Return the chance that two rows tie, and whether the ties are fine-grained."""
    ordered = np.sort(column)
    counts = np.diff(np.flatnonzero(np.r_[True, ordered[1:] != ordered[:-1], True]))
    # One common value, such as 0 or a missing one, does not make a column coarse.
    rest = np.delete(counts, counts.argmax())
    is_fine = 0 < rest @ (rest - 1) <= _RARE * rest.sum() ** 2
    return counts @ (counts - 1) / len(column) ** 2, is_fine


def _rare_sets(keys: NDArray) -> NDArray[np.intp]:
    """Number the keys in sorted order, but give rows of a common key -1."""
    _, codes, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return np.where(counts[codes] <= max(5, _RARE * len(keys)), codes, -1)


def _tied_pairs(sets: NDArray) -> tuple[NDArray, NDArray]:
    """Pair each row with another of its set, regardless of the order of the file."""
    order = np.random.default_rng(0).permutation(np.flatnonzero(sets >= 0))
    order = order[np.argsort(sets[order], kind="stable")]
    is_tied = sets[order[1:]] == sets[order[:-1]]
    return order[:-1][is_tied], order[1:][is_tied]


def _disagreement(sets: NDArray, y: NDArray) -> tuple[float, float, bool]:
    """Compare how often labels differ within the sets, and from the next set's.

    The next set has nearly the same value. So a column that merely predicts the label
    makes no difference here, and one that identifies a customer does. Returns both
    rates, and whether the first is clearly the lower.
    """
    first, second = _tied_pairs(sets)
    if not len(first):
        return 0.0, 0.0, False
    rows = np.random.default_rng(1).permutation(np.flatnonzero(sets >= 0))
    rows = rows[np.argsort(sets[rows], kind="stable")]
    own, ordered = sets[first], sets[rows]
    # The pairs of a set are matched with successive rows after its end.
    place = np.arange(len(own)) - np.searchsorted(own, own)
    other = rows.take(np.searchsorted(ordered, own, "right") + place, mode="wrap")
    within, between = y[first] != y[second], y[first] != y[other]
    excess = np.bincount(own, between.astype(float) - within)
    is_clear = excess.sum() > _CLEAR * np.sqrt(excess @ excess)
    return within.mean(), between.mean(), bool(is_clear)


def _shared_values(
    cells: NDArray, rates: NDArray, fine: NDArray, y: NDArray
) -> NDArray | None:
    """Find sets of rows that tie in a fine-grained column, and then in others too.

    `cells` has a row for each column, `rates` are the columns' chances of a tie, and
    `fine` lists the fine-grained ones. One of those alone is a category with many
    levels, unless it is all that there is, as with scores.
    """
    rates = np.maximum(rates, 1 / len(y) ** 2)
    best, most_evidence = None, 0.0
    for key in fine:
        first, second = _tied_pairs(_rare_sets(cells[key]))
        if not len(first):
            continue
        step = 1 + len(first) // _N_PAIRS
        ties = cells[:, first[::step]] == cells[:, second[::step]]
        # Rounded values also tie by chance. The other column whose ties are the most
        # surprising picks out the pairs that do not.
        shares = np.maximum(ties.mean(axis=1), rates)
        surprise = shares * np.log(shares / rates)
        surprise[key] = 0
        is_pair = ties[surprise.argmax() if surprise.any() else key]
        is_shared = ties[:, is_pair].mean(axis=1) >= 0.9
        chance = rates[is_shared].prod() / rates[key]
        evidence = len(first) * is_pair.mean() * (1 + surprise.sum())
        is_found = is_shared.all() or chance <= _RARE * is_pair.mean()
        if is_found and evidence > most_evidence:
            best, most_evidence = (key, is_shared), evidence
    if best is None:
        return None
    value = np.unique(cells[best[0]], return_inverse=True)[1]
    sets = _rare_sets(value * len(y) + number_in_order(hash_rows(cells[best[1]].T)))
    return sets if _disagreement(sets, y)[2] else None


def _copies(hashes: NDArray, chance: float, y: NDArray) -> NDArray | None:
    """Find sets of equal rows with equal labels.

    Rows of coarse columns are also equal by `chance`, as they will be to new rows.
    Those give themselves away by their differing labels, or by their number.
    """
    sets = _rare_sets(hashes)
    sizes = np.bincount(sets[sets >= 0])
    if sizes @ (sizes - 1) <= 2 * chance * len(y) ** 2:
        return None
    within, between, is_clear = _disagreement(sets, y)
    return sets if is_clear and within <= 0.05 * between else None


def _run_length(y: NDArray) -> int:
    """Return how many consecutive rows form a unit; 1 if neighbours are unrelated.

    Related neighbours agree in their labels more than rows a little further apart do.
    In a file that is merely sorted, both agree alike.
    """
    longest = len(y) // _FEWEST_RUNS

    def agrees_more(lag: int, bar: float) -> bool:
        n = len(y) - 4 * lag
        near, far = y[:n] == y[lag : lag + n], y[:n] == y[4 * lag :]
        excess = np.bincount(np.arange(n) // (4 * lag), near.astype(float) - far)
        return bool(excess.sum() > bar * np.sqrt(excess @ excess))

    if longest < 4 or is_sorted_by_label(y) or not agrees_more(1, _CLEAR):
        return 1
    lag = 2
    while 4 * lag < longest and agrees_more(lag, _CLEAR / 2):
        lag *= 2
    # Runs are longer than the reach of the dependence, since their ends cut through it.
    return min(4 * lag, longest)
