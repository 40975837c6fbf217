"""The tables that distances are taken on, given a classifier and its input."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn import config_context
from sklearn import preprocessing as scalers
from sklearn.compose import ColumnTransformer
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils import get_tags

from .._meta.fitting import fit_on_rows
from .._meta.routing import FitArguments, argument_names
from .._meta.unwrap import _inner, is_sampler, nested_estimators
from .._meta.wrapper import WrapperMixin
from .._utils.columns import Columns, kinds_in, rising_columns
from .._utils.table import encode_table, fit_table
from .._utils.validation import to_numpy
from .._utils.warnings import quiet
from ._fitting import TrainingTable

# What these make of a table says nothing that its own columns do not.
_RECODERS = (
    ColumnTransformer,
    Pipeline,
    SimpleImputer,
    scalers.MaxAbsScaler,
    scalers.MinMaxScaler,
    scalers.OneHotEncoder,
    scalers.OrdinalEncoder,
    scalers.RobustScaler,
    scalers.StandardScaler,
)


class Rows(NamedTuple):
    """The arguments of `fit`, and the units of related rows."""

    X: Any
    y: NDArray
    weight: NDArray | None
    groups: Any
    units: NDArray


def preprocessing(model: Any) -> list[Any]:
    """List the transformers that a fitted model applies before its last step.

    Those of a frozen model come frozen. Of several fold models, the first counts.
    """
    steps, is_frozen = [], False
    while model is not None:
        is_frozen |= isinstance(model, FrozenEstimator)
        if isinstance(model, Pipeline):
            steps += [
                FrozenEstimator(step) if is_frozen and learns(step) else step
                for _, step in model.steps[:-1]
                if step not in (None, "passthrough") and not is_sampler(step)
            ]
        is_ours = isinstance(model, WrapperMixin)
        model = next(iter(model._fitted_models()), None) if is_ours else _inner(model)
    return steps


def learns(step: Any) -> bool:
    """Say whether a transformer's output depends on the rows that it is fitted to."""
    has_tags = hasattr(step, "__sklearn_tags__")
    return not isinstance(step, FrozenEstimator) and (
        not has_tags or get_tags(step).requires_fit
    )


def apply_steps(steps: list[Any], X: Any) -> Any:
    """Transform X by each fitted step in turn."""
    for step in steps:
        X = step.transform(X)
    return X


def as_table(X: Any) -> Any:
    """Flatten images and the like, and refuse what has no columns."""
    X = to_numpy(X)
    is_texts = isinstance(X, list | tuple) and len(X) and isinstance(X[0], str)
    if isinstance(X, dict) or is_texts or getattr(X, "ndim", 2) < 2:
        raise ValueError(
            "Distances need a table, but the classifier's last step gets rows without "
            "columns, such as texts. Pass a transformer as features, for example "
            "features=TfidfVectorizer(). Reshape your data if it is one row."
        )
    if isinstance(X, np.ndarray) and X.ndim > 2:
        return X.reshape(len(X), -1)
    return X


def only_recodes(step: Any) -> bool:
    """Say whether a transformer just picks, fills, scales or encodes columns."""
    step = step.estimator if isinstance(step, FrozenEstimator) else step
    return all(isinstance(part, _RECODERS) for _, part in nested_estimators(step))


def is_table(X: Any) -> bool:
    """Say whether X has dense columns of plain values, unlike texts or images."""
    if sparse.issparse(X) or isinstance(X, dict):
        return False
    try:
        columns = Columns(X)
        for j in np.flatnonzero(~columns.are_numbers()).tolist():
            kinds_in(columns.values(j), "")
    except (TypeError, ValueError):
        return False
    return True


def read_table(
    X: Any, rows: Rows, is_used: NDArray | None = None, keeps_rising: bool = False
) -> TrainingTable:
    """Encode the columns in the mask `is_used`; by default, all that do not rise."""
    if is_used is None or not is_used.any():
        is_used = np.ones(Columns(X).shape[1], dtype=bool)
    if not keeps_rising and (is_steady := is_used & ~rising_columns(X)).any():
        is_used = is_steady
    schema = fit_table(X, sample_weight=rows.weight, ignore=~is_used, units=rows.units)
    return TrainingTable(encode_table(X, schema, allow_infinity=True), schema)


def read_refitted(steps: list[Any], rows: Rows, train: NDArray) -> TrainingTable | None:
    """Encode all rows through clones of the `steps` that saw only the rows `train`.

    Return None if those fail, as an encoder does on a level that `train` lacks.
    """
    pipeline = make_pipeline(*steps, DummyClassifier())
    given = {"sample_weight": rows.weight, "groups": rows.groups}
    values = {
        key: value
        for name, value in given.items()
        if value is not None
        for key in argument_names(pipeline, name) or ()
    }
    with quiet(), config_context(enable_metadata_routing=False):
        try:
            pipeline = fit_on_rows(
                pipeline, rows.X, rows.y, train, FitArguments(values)
            )
            output = apply_steps(preprocessing(pipeline), rows.X)
        except ValueError:
            return None
        return read_table(as_table(output), rows)
