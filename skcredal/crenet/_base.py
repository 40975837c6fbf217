"""What the network ensembles share: options, input and prediction."""

from abc import ABCMeta, abstractmethod
from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import torch
from narwhals.dependencies import is_into_dataframe
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from .._utils.chunks import stack_chunks
from .._utils.columns import as_matrix
from .._utils.sklearn_compat import Interval, StrOptions
from .._utils.table import TableSchema
from .._utils.validation import (
    atomic_fit,
    check_finite_rows,
    check_sample_weight,
    num_rows,
    to_numpy,
)
from ..credal._mixin import CredalMixin
from ._architecture import Architecture
from ._custom.backbone import inspect_module
from ._custom.rows import check_like_training, is_container, read_array, read_container
from ._fitting import FitData, NetworkFitting
from ._network import Activations, run_networks
from ._runtime import nearest_device
from ._tabular.layout import fit_layout
from ._tabular.rows import fit_schema, pack, unpack
from ._training.split import Sample

_AUTO = StrOptions({"auto"})
_COUNT = Interval(Integral, 1, None, closed="left")
_RATE = Interval(Real, 0, None, closed="neither")


class BaseNetworkEnsemble(
    CredalMixin, ClassifierMixin, NetworkFitting, metaclass=ABCMeta
):
    """Base class of the ensembles of networks."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "n_members": [_COUNT],
        "hidden_layer_sizes": [_AUTO, _COUNT, "array-like"],
        "categorical_features": [StrOptions({"from_dtype"}), "array-like", None],
        "numeric_embedding": [_AUTO, "boolean"],
        "module": [callable, None],
        "module_params": [dict, None],
        "max_epochs": [_AUTO, _COUNT],
        "batch_size": [_AUTO, Interval(Integral, 2, None, closed="left")],
        "learning_rate": [_AUTO, _RATE],
        "backbone_learning_rate": [_AUTO, _RATE],
        "weight_decay": [_AUTO, Interval(Real, 0, None, closed="left")],
        "optimizer": [callable, None],
        "class_weight": [StrOptions({"balanced"}), dict, None],
        "early_stopping": [_AUTO, "boolean"],
        "batch_norm": ["boolean"],
        "device": [str, torch.device],
        "dtype": [StrOptions({"auto", "float32", "float64"})],
        "callbacks": [list, tuple, None],
        "n_jobs": [Integral, None],
        "verbose": ["verbose"],
        "random_state": ["random_state"],
    }

    categorical_features: Any
    batch_norm: bool
    _schema: TableSchema | None

    @abstractmethod
    def _head_options(self) -> dict[str, Any]:
        """Give the `interval`, `dropout` and `n_draws` of the architecture."""

    @abstractmethod
    def _proba_chunks(self, X: Any) -> Iterator[np.ndarray]:
        """Yield the probabilities of successive chunks of validated rows."""

    @abstractmethod
    def _finish_fit(self, data: FitData) -> None:
        """Set what follows from the trained networks."""

    @atomic_fit
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        X_val: ArrayLike | None = None,
        y_val: ArrayLike | None = None,
    ) -> Self:
        """Train the members.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training rows, which may hold categories, text, booleans and NaN. With
            `module`, a numeric array of any shape ``(n_samples, ...)``, a dict of
            such arrays, or a map-style torch ``Dataset``.
        y : array-like of shape (n_samples,)
            Class labels. With None, they are read from a ``Dataset`` of pairs.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the rows. Rows of weight zero are left out.
        groups : array-like of shape (n_samples,), default=None
            Labels of rows that belong together, such as a patient's visits. A member
            holds out all of a group or none of it, as it does with repeated rows.
        X_val : {array-like, sparse matrix} of shape (n_val, n_features), default=None
            Rows to validate on. Every member then trains on all of `X`.
        y_val : array-like of shape (n_val,), default=None
            Class labels of `X_val`.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        self._schema = None
        if self.module is None:
            X = self._check_table(X, reset=True)
            weight = check_sample_weight(sample_weight, num_rows(X), counts=False)
            self._schema = fit_schema(X, self.categorical_features, weight)
            X = pack(X, self._schema)
        else:
            X = self._check_rows(X, reset=True, custom=True)
        self._finish_fit(self._fit_networks(X, y, sample_weight, groups, X_val, y_val))
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Predict the probability of each class.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to predict.

        Returns
        -------
        proba : ndarray of shape (n_samples, n_classes)
            Probabilities, with columns in the order of `classes_`.
        """
        rows = self._check_new_rows(X)
        return stack_chunks(self._proba_chunks(rows), rows.shape[0])

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict a class for each row.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to predict.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            Labels from `classes_`.
        """
        rows = self._check_new_rows(X)
        labels = (self.classes_[codes] for codes in self._decision_chunks(rows))
        return stack_chunks(labels, rows.shape[0])

    def _decision_chunks(self, X: Any) -> Iterator[np.ndarray]:
        return (proba.argmax(axis=1) for proba in self._proba_chunks(X))

    def _check_table(self, X: Any, *, reset: bool) -> Any:
        """Check the shape and the names of a table, and leave its cells as they are."""
        if is_container(X):
            raise TypeError(
                f"X is a {type(X).__name__}, which only a backbone of your own can "
                "take. Pass it as module, or pass X as an array or a data frame."
            )
        X = to_numpy(X)
        if not is_into_dataframe(X):
            X = as_matrix(X)
            # A matrix of booleans, such as fingerprints, is one of zeros and ones.
            X = X.astype(np.float32) if X.dtype == bool else X
        return validate_data(self, X, reset=reset, skip_check_array=True)

    def _check_rows(self, X: Any, *, reset: bool, custom: bool) -> Any:
        """Check finite numbers, for a module or for networks from version 0.1.0."""
        if custom and is_container(X):
            return read_container(X)
        options = {"accept_sparse": "csr", "ensure_all_finite": False}
        try:
            X = validate_data(
                self, to_numpy(X), reset=reset, allow_nd=custom, **options
            )
        except ValueError as error:
            if "could not convert string" not in str(error):
                raise
            raise ValueError(
                f"X must be numeric ({error}). Encode text and categories in a "
                "pipeline first, for example with OneHotEncoder."
            ) from error
        check_finite_rows(X, "X")
        return X

    def _check_new_rows(self, X: Any) -> Any:
        check_is_fitted(self)
        design = self._architecture
        if design.schema is not None:
            return design.read(self._check_table(X, reset=False))
        if design.module is None:
            return self._check_rows(X, reset=False, custom=False)
        if design.integers and not is_container(X):
            # Sequences of ids may be padded to another length than in `fit`.
            X = read_array(X, "X")
        else:
            X = self._check_rows(X, reset=False, custom=True)
        shape = None if design.integers else design.input_shape
        check_like_training(X, shape, design.input_keys)
        return X

    def _design(self, sample: Sample, dtype: torch.dtype) -> Architecture:
        X, module_params = sample.X, dict(self.module_params or {})
        layers: dict[str, Any]
        if self.module is not None:
            device = nearest_device(self.device)
            takes = inspect_module(self.module, module_params, X, device, dtype)
            layers = {
                "widths": (takes.width,),
                "integers": takes.integers,
                "input_keys": takes.keys,
            }
        elif module_params:
            raise ValueError(
                f"module_params has the entries {sorted(module_params)}, but module is "
                "None. Pass a module, or size the built-in one by hidden_layer_sizes."
            )
        else:
            assert self._schema is not None
            layout = fit_layout(unpack(X, self._schema), self._schema, sample.weight)
            # The recipes fill in the layers.
            layers = {"widths": (), "schema": self._schema, "layout": layout}
        return Architecture(
            n_members=int(self.n_members),
            n_classes=len(self.classes_),
            input_shape=X.shape[1:],
            batch_norm=bool(self.batch_norm),
            scaling=None,
            module=self.module,
            module_params=module_params,
            **layers,
            **self._head_options(),
        )

    def _forward(self, X: Any, draw: int | None = None) -> Activations:
        activations = run_networks([net.module_ for net in self.nets_], X, draw)
        design, logits = self._architecture, activations.output[0]
        offsets = torch.tensor(
            design.logit_offsets, dtype=logits.dtype, device=logits.device
        )
        activations.output[0] = (logits * design.logit_factor).add_(offsets)
        return activations

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.module is None
        tags.input_tags.three_d_array = self.module is not None
        return tags
