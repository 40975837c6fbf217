"""The splits of any splitter, checked for what each fold lacks."""

import warnings
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import (
    KFold,
    StratifiedGroupKFold,
    StratifiedKFold,
    check_cv,
)

from .._utils.validation import check_same_length, describe_classes, to_numpy
from .._utils.warnings import warn
from .repeats import find_copies

Split = tuple[NDArray, NDArray]

# Many real tables have some repeats, which new rows share. More than this are copies.
_COPIED_SHARE = 1 / 3


def check_groups(groups: Any, n_rows: int) -> NDArray:
    """Read the group of each row by position."""
    groups = np.asarray(to_numpy(groups))
    check_same_length(n_rows, groups, "groups")
    return groups


def _draw(
    cv: Any, X: Any, y: NDArray, params: dict[str, Any]
) -> tuple[list[Split], NDArray]:
    """Return a splitter's splits, and which classes are too rare to stratify."""
    counts = np.unique(y, return_counts=True)[1]
    if cv is None or isinstance(cv, Integral):
        n_splits = max(2, min(5 if cv is None else int(cv), counts.max()))
        cv = StratifiedKFold(n_splits) if counts.max() > 1 else KFold(n_splits)
        if "groups" in params:
            n_groups = len(np.unique(params["groups"]))
            if n_groups < 2:
                raise ValueError("groups holds one group; holding one out needs two.")
            cv = StratifiedGroupKFold(min(n_splits, n_groups))

    splitter = check_cv(cv, y, classifier=True)
    is_rare = np.zeros(len(counts), dtype=bool)
    if isinstance(splitter, StratifiedKFold | StratifiedGroupKFold):
        is_rare = counts < splitter.n_splits
    if not is_rare.any():
        return list(splitter.split(X, y, **params)), is_rare
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        return list(splitter.split(X, y, **params)), is_rare


def _draw_around_copies(
    cv: Any, X: Any, y: NDArray, params: dict[str, Any]
) -> tuple[list[Split], NDArray]:
    """Keep copies of a row in one fold, or warn if the user's splitter parts them."""
    copies = None if X is None else find_copies(X, y, _COPIED_SHARE)
    if copies is None:
        return _draw(cv, X, y, params)
    if (cv is None or isinstance(cv, Integral)) and "groups" not in params:
        originals = y[np.unique(copies, return_index=True)[1]]
        drawn, is_rare = _draw(cv, originals, originals, params)
        is_held_out = (np.isin(copies, test) for _, test in drawn)
        return [(np.flatnonzero(~m), np.flatnonzero(m)) for m in is_held_out], is_rare
    drawn, is_rare = _draw(cv, X, y, params)
    masks = [np.isin(copies[test], copies[train]) for train, test in drawn]
    leaked = np.concatenate([np.empty(0, bool), *masks])
    if leaked.sum() > 0.1 * len(leaked):
        warn(
            f"{leaked.mean():.0%} of the held-out rows are repeats of training rows, "
            "so the model looks better than it is. Drop the repeated rows and pass "
            "their counts as sample_weight, or pass a number as cv and no groups, "
            "which keeps the copies of a row in one fold."
        )
    return drawn, is_rare


def resolve_splits(
    cv: Any,
    X: Any,
    y: NDArray,
    weight: NDArray | None,
    split_params: dict[str, Any],
) -> list[Split]:
    """Split the original rows, then drop those of weight zero.

    Splits that are left with nothing to test, or with one class to train on, are
    skipped. Classes that are too rare for the folds get one warning.
    """
    params = {k: v for k, v in split_params.items() if v is not None}
    if "groups" in params:
        params["groups"] = check_groups(params["groups"], len(y))
    classes, codes = np.unique(y, return_inverse=True)
    drawn, is_rare = _draw_around_copies(cv, X, y, params)

    index = np.arange(len(y))
    is_kept = np.full(len(y), True) if weight is None else weight > 0
    is_present = np.bincount(codes[is_kept], minlength=len(classes)) > 0
    splits = []
    for split in drawn:
        train, test = (rows[is_kept[rows]] for rows in (index[part] for part in split))
        is_trained = np.bincount(codes[train], minlength=len(classes)) > 0
        if len(test):
            is_rare |= ~is_trained
            if is_trained.sum() >= 2:
                splits.append((train, test))
    if not splits:
        raise ValueError(
            "No split of cv has two classes to train on and a row to test. Pass more "
            "rows of each class, or a stratified splitter."
        )
    if (is_rare & is_present).any():
        warn(
            f"The classes {describe_classes(classes[is_rare & is_present])} have too "
            "few rows to appear in every fold, so what is learnt about them is "
            "uncertain. Use fewer or stratified folds, or add rows."
        )
    return splits
