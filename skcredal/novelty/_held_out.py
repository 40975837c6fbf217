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
from .._meta.folds import Split, check_groups, resolve_splits
from .._meta.repeats import row_identities
from .._meta.routing import FitArguments
from .._utils.sklearn_compat import safe_indexing
from .._utils.table import Table, TableSchema, encode_table, fit_table
from .._utils.warnings import quiet
from ._percentiles import Scale, carry_over, fit_scale
from ._reference import Fitted, Reference, fit_reference, measure_own
from ._sample import Sample, draw_sample
from ._view import apply_steps, as_table, learns, preprocessing

_N_COMPONENTS = 128


class Rows(NamedTuple):
    """The arguments of `fit`."""

    X: Any
    y: NDArray
    weight: NDArray | None
    split_params: dict[str, Any]


def fit_novelty(
    view: Any,
    rows: Rows,
    steps: list[Any],
    cv: Any,
    n_jobs: int | None,
    rng: np.random.RandomState,
) -> tuple[TableSchema, Reference, Scale]:
    """Fit to the table `view`, which the fitted `steps` made from the rows."""
    groups = rows.split_params.get("groups")
    groups = None if groups is None else check_groups(groups, len(rows.y))
    sample = draw_sample(row_identities(view), rows.y, rows.weight, groups, rng)
    schema, table, fitted = _fit_table(view, sample)

    # Folds would take a fifth of the neighbours away, and make distances too long.
    leaves_groups_out = cv is None or isinstance(cv, Integral)
    if groups is not None and hasattr(cv, "get_metadata_routing"):
        leaves_groups_out = get_routing_for_object(cv).consumes("split", ["groups"])
    must_refit = any(map(learns, steps))
    splits = []
    if must_refit or not leaves_groups_out:
        splits = resolve_splits(cv, rows.X, rows.y, rows.weight, rows.split_params)
    folds = [_fold(sample, fitted.held_out, *split) for split in splits]

    measured = [(fitted.held_out, None)] if leaves_groups_out else folds
    positions = np.concatenate([test for test, _ in measured])
    parts, is_common = _measure_folds(fitted, table, sample, measured)
    if must_refit and any(len(test) for test, _ in folds):
        seen, _ = _measure_folds(fitted, table, sample, folds)
        tasks = (
            delayed(_measure_refitted)(steps, rows, sample, split[0], fold)
            for split, fold in zip(splits, folds, strict=True)
        )
        unseen = np.vstack(Parallel(n_jobs=n_jobs)(tasks))
        parts = np.column_stack(list(map(carry_over, parts.T, seen.T, unseen.T)))
    scale = fit_scale(parts, is_common, sample.weight[positions], np.ones(2))
    return schema, fitted.reference, scale


def _fit_table(view: Any, sample: Sample) -> tuple[TableSchema, Table, Fitted]:
    # Only the sample's levels are kept, so an ID column cannot swell the model.
    is_sampled = 1.0 * (sample.position >= 0)
    schema = fit_table(view, sample_weight=is_sampled)
    table = encode_table(view, schema)
    return schema, table, fit_reference(table, schema, sample, _N_COMPONENTS)


def _fold(
    sample: Sample, held_out: NDArray, train: NDArray, test: NDArray
) -> tuple[NDArray, NDArray[np.bool_]]:
    """Return a split's test positions in the sample, and its mask of training ones."""
    is_train = np.isin(np.arange(len(sample.rows)), sample.position[train])
    return np.intersect1d(held_out, sample.position[test]), is_train


def _measure_folds(
    fitted: Fitted, table: Table, sample: Sample, folds: list[Any]
) -> tuple[NDArray, NDArray[np.bool_]]:
    found = [
        measure_own(fitted.without_own, table, sample, sample.rows[test], is_train)
        for test, is_train in folds
    ]
    parts, is_common = map(np.concatenate, zip(*found, strict=True))
    return parts, is_common


def _measure_refitted(
    steps: list[Any], rows: Rows, sample: Sample, train: Any, fold: Split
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
        pipeline = fit_on_rows(pipeline, rows.X, rows.y, train, FitArguments(values))
        X = safe_indexing(rows.X, sample.rows)
        view = as_table(apply_steps(preprocessing(pipeline), X))
        alone = sample.alone()
        _, table, fitted = _fit_table(view, alone)
    return measure_own(fitted.reference, table, alone, *fold)[0]
