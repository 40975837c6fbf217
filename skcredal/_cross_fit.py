"""Out-of-fold responses of a classifier, for any splitter."""

import warnings
from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import (
    KFold,
    StratifiedGroupKFold,
    StratifiedKFold,
    check_cv,
)
from sklearn.utils import indexable
from sklearn.utils.parallel import Parallel, delayed

from ._validation import check_same_length, to_numpy
from ._warnings import quiet, warn
from ._wrapping import fit_on_rows, rows_that_count, take_rows

Split = tuple[NDArray, NDArray]


class Fold(NamedTuple):
    """What the model of one fold says about the rows that it did not see."""

    rows: NDArray
    classes: NDArray
    response: Any


def routed_splitter(cv: Any) -> Any:
    """Return the splitter to route metadata to; a number of folds takes groups."""
    return StratifiedGroupKFold() if cv is None or isinstance(cv, Integral) else cv


def check_groups(groups: Any, n_rows: int) -> NDArray:
    """Read the group of each row by position."""
    groups = np.asarray(to_numpy(groups))
    check_same_length(n_rows, groups, "groups")
    return groups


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
    classes, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
    if cv is None or isinstance(cv, Integral):
        n_splits = max(2, min(5 if cv is None else int(cv), counts.max()))
        cv = StratifiedKFold(n_splits) if counts.max() > 1 else KFold(n_splits)
        if "groups" in params:
            n_groups = len(np.unique(params["groups"]))
            if n_groups < 2:
                raise ValueError("groups holds one group; holding one out needs two.")
            cv = StratifiedGroupKFold(min(n_splits, n_groups))

    splitter = check_cv(cv, y, classifier=True)
    is_rare = np.zeros(len(classes), dtype=bool)
    if isinstance(splitter, StratifiedKFold | StratifiedGroupKFold):
        is_rare = counts < splitter.n_splits
    if is_rare.any():
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The least populated class")
            drawn = list(splitter.split(X, y, **params))
    else:
        drawn = list(splitter.split(X, y, **params))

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
            f"The classes {classes[is_rare & is_present].tolist()} have too few rows "
            "to appear in every fold, so what is learnt about them is uncertain. Use "
            "fewer or stratified folds, or add rows."
        )
    return splits


def _respond(
    estimator: Any,
    X: Any,
    y: NDArray,
    split: Split,
    params: dict[str, Any],
    respond: Callable[[Any, Any], Any],
    keep_unseen: bool,
) -> Fold:
    train, test = split
    with quiet():
        model = fit_on_rows(estimator, X, y, train, params)
        classes = np.asarray(model.classes_)
        if not keep_unseen:
            test = test[np.isin(y[test], classes)]
        if not len(test):
            return Fold(test, classes, None)
        return Fold(test, classes, respond(model, take_rows(model, X, test, train)))


def cross_fit(
    estimator: Any,
    X: Any,
    y: NDArray,
    weight: NDArray | None,
    splits: list[Split],
    params: dict[str, Any],
    respond: Callable[[Any, Any], Any],
    n_jobs: int | None,
    keep_unseen: bool = False,
) -> tuple[Any, list[Fold]]:
    """Fit on all rows and on each split, and call `respond` on the held-out rows.

    Rows of a class that their fold's model never saw are dropped, as their scores say
    nothing of the final model, unless the cautious `keep_unseen` counts them.
    """
    kept = rows_that_count(estimator, weight)
    (X,) = indexable(to_numpy(X))
    model, *folds = Parallel(n_jobs=n_jobs)(
        [
            delayed(fit_on_rows)(estimator, X, y, kept, params),
            *(
                delayed(_respond)(estimator, X, y, s, params, respond, keep_unseen)
                for s in splits
            ),
        ]
    )
    folds = [fold for fold in folds if len(fold.rows)]
    if splits and not folds:
        raise ValueError(
            "Every held-out row has a class that its training rows lack. Use a "
            "splitter that puts each class on both sides, such as StratifiedKFold."
        )
    return model, folds
