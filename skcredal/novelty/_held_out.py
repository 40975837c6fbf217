"""Learning how novel new familiar rows are, from the training rows alone."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.parallel import Parallel, delayed

from .._meta.arguments import argument_names
from .._meta.fitting import fit_on_rows
from .._meta.folds import check_groups, resolve_splits
from .._meta.repeats import row_identities
from .._meta.routing import FitArguments
from .._utils.sklearn_compat import safe_indexing
from .._utils.warnings import quiet
from ._percentiles import Scale, Widening, fit_scale, rank_gap
from ._sample import Sample, draw_sample
from ._table import FittedTable, TableReference, fit_table_reference, join, measure_own
from ._view import apply_steps, as_table, learns, preprocessing

# At this level a sure belief loses a tenth, which is about one bit.
_WIDENING = Widening(level=0.975, margin=0.55, steepness=4.0, implausibility=2.0)


class Rows(NamedTuple):
    """The arguments of `fit`."""

    X: Any
    y: NDArray
    weight: NDArray | None
    split_params: dict[str, Any]


class Fold(NamedTuple):
    """A split, in terms of the sample."""

    #: The positions in the sample of the test rows, and the mask of the training rows.
    test: NDArray
    is_visible: NDArray[np.bool_] | None
    #: The positions in X of all the training rows.
    train: NDArray | None


def fit_novelty(
    view: Any,
    rows: Rows,
    steps: list[Any],
    cv: Any,
    n_jobs: int | None,
    rng: np.random.RandomState,
) -> tuple[TableReference, Scale]:
    """Fit to the table `view`, which the fitted `steps` made from the rows."""
    groups = rows.split_params.get("groups")
    groups = None if groups is None else check_groups(groups, len(rows.y))
    sample = draw_sample(row_identities(view), rows.y, rows.weight, groups, rng)
    fitted = fit_table_reference(view, sample)

    # Folds would take a fifth of the neighbours away, and make distances too long.
    leaves_groups_out = cv is None or isinstance(cv, Integral)
    if groups is not None and hasattr(cv, "get_metadata_routing"):
        leaves_groups_out = get_routing_for_object(cv).consumes("split", ["groups"])
    must_refit = any(map(learns, steps))
    splits = []
    if must_refit or not leaves_groups_out:
        splits = resolve_splits(cv, rows.X, rows.y, rows.weight, rows.split_params)
    folds = [_fold(sample, fitted.held_out, *split) for split in splits]
    folds = [fold for fold in folds if len(fold.test)]

    everything = [Fold(fitted.held_out, None, None)]
    measured = everything if leaves_groups_out or not folds else folds
    parts, is_common = _measure_folds(fitted, sample, measured)
    if must_refit and folds:
        seen, _ = _measure_folds(fitted, sample, folds)
        refitted = Parallel(n_jobs=n_jobs)(
            delayed(_measure_refitted)(steps, rows, sample, fold) for fold in folds
        )
        # A fold's table can be too wide for the last scores.
        n_shared = min(each.shape[1] for each in [parts, *refitted])
        for j in range(n_shared):
            unseen = np.concatenate([each[:, j] for each in refitted])
            parts[:, j] += rank_gap(parts[:, j], seen[:, j], unseen, parts[:, j])
    weight = sample.weight[np.concatenate([fold.test for fold in measured])]
    importance = np.ones(parts.shape[1])
    return fitted.kept, fit_scale(parts, is_common, weight, importance, _WIDENING)


def _fold(sample: Sample, held_out: NDArray, train: NDArray, test: NDArray) -> Fold:
    is_visible = np.isin(np.arange(len(sample.rows)), sample.position[train])
    return Fold(np.intersect1d(held_out, sample.position[test]), is_visible, train)


def _measure_folds(
    fitted: FittedTable, sample: Sample, folds: list[Fold]
) -> tuple[NDArray, NDArray[np.bool_]]:
    own = fitted.without_own, fitted.table, sample
    return join([measure_own(*own, sample.rows[f.test], f.is_visible) for f in folds])


def _measure_refitted(
    steps: list[Any], rows: Rows, sample: Sample, fold: Fold
) -> NDArray:
    """Measure a fold's test rows through transformers that have not seen them."""
    pipeline = make_pipeline(*steps, DummyClassifier())
    given = {"sample_weight": rows.weight, "groups": rows.split_params.get("groups")}
    values = {
        key: value
        for name, value in given.items()
        if value is not None
        for key in argument_names(pipeline, name) or ()
    }
    with quiet(), config_context(enable_metadata_routing=False):
        arguments = FitArguments(values)
        pipeline = fit_on_rows(pipeline, rows.X, rows.y, fold.train, arguments)
        X, alone = safe_indexing(rows.X, sample.rows), sample.alone()
        view = as_table(apply_steps(preprocessing(pipeline), X))
        fitted = fit_table_reference(view, alone)
    return measure_own(fitted.kept, fitted.table, alone, fold.test, fold.is_visible)[0]
