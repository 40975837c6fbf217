"""The folds on which candidate calibrators are compared."""

from contextlib import nullcontext

import numpy as np

from ..._meta.folds import Split, resolve_splits
from ..._utils.warnings import quiet
from .._core.rows import CalibrationRows

# Leave-one-out and its like are merged into half this many folds.
_MAX_FOLDS = 20
# With more scores than this, folds stop once they have tested enough rows.
MANY_SCORES = 2**18
_ENOUGH_ROWS = 3000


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
