"""What the network ensembles share: options, input, fitting and prediction."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from narwhals.dependencies import is_into_dataframe
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import check_is_fitted, validate_data

from .._meta.units import find_repeats, find_units
from .._utils.chunks import stack_chunks
from .._utils.columns import as_matrix
from .._utils.sklearn_compat import Interval, StrOptions
from .._utils.table import fit_table
from .._utils.validation import (
    atomic_fit,
    check_finite_rows,
    check_labels,
    check_same_length,
    check_sample_weight,
    encode_labels,
    label_codes,
    num_rows,
    to_numpy,
)
from ..credal._mixin import CredalMixin
from ._architecture import Architecture
from ._datasets import (
    check_like_training,
    is_container,
    read_array,
    read_container,
    read_labels,
)
from ._layout import fit_layout, pack, unpack
from ._module import inspect_module
from ._network import Activations, run_networks
from ._recipes import make_plan, train_built_in
from ._runtime import nearest_device
from ._state import NetworkState
from ._training.callbacks import bare, check_callbacks, wants_validation
from ._training.data import Sample, count_batches, split_rows
from ._training.finetuning import adapt_to_module, module_plan
from ._training.trainer import Trainer, mean_history

_AUTO = StrOptions({"auto"})
_COUNT = Interval(Integral, 1, None, closed="left")
_RATE = Interval(Real, 0, None, closed="neither")


class FitData(NamedTuple):
    """What the networks were trained on."""

    X: Any
    y: np.ndarray
    #: The weights without `class_weight`.
    sample_weight: np.ndarray | None
    #: The number of each row's unit of related rows.
    units: np.ndarray
    #: For each member, the indices of the rows that it did not train on.
    held_out: list[np.ndarray]


class BaseNetworkEnsemble(CredalMixin, ClassifierMixin, NetworkState):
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

    module: Any
    categorical_features: Any
    batch_norm: bool
    class_weight: Any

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
            holds out all of a group or none of it. By default, copies and other
            related rows are looked for.
        X_val : {array-like, sparse matrix} of shape (n_val, n_features), default=None
            Rows to validate on. Every member then trains on all of `X`.
        y_val : array-like of shape (n_val,), default=None
            Class labels of `X_val`.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        original = self._check_input(X, reset=True)
        weight = check_sample_weight(sample_weight, num_rows(original))
        self.classes_, y = encode_labels(read_labels(original, y), weight)
        check_same_length(num_rows(original), y, "y")
        units = find_units(original, y, groups)
        class_weights = self._weigh_classes(np.bincount(y, weight))
        total = class_weights[y] * (1 if weight is None else weight)
        sample = Sample(original, y, total if np.ptp(total) else None, original)
        schema = None
        if self.module is None:
            # A level that fills one run of a sorted file is not one customer's.
            owners = find_repeats(original, y) if groups is None else units
            schema = fit_table(
                original, self.categorical_features, weight, units=owners
            )
            sample = sample._replace(X=pack(original, schema))
        validation = X_val, y_val, class_weights
        held_out = self._train(sample, schema, units, groups is not None, validation)
        self._finish_fit(FitData(sample.X, y, weight, units, held_out))
        return self

    def _train(
        self,
        sample: Sample,
        schema: Any,
        units: np.ndarray,
        has_groups: bool,
        validation: tuple[Any, Any, np.ndarray],
    ) -> list[np.ndarray]:
        """Set `nets_` and `history_`, and return the rows that each member held out.

        `schema` describes the table, or is None with a module. `validation` holds the
        arguments of `_read_validation`.
        """
        options, has_validation = self.get_params(deep=False), validation[0] is not None
        callbacks = check_callbacks(options["callbacks"])
        if options["early_stopping"] == "auto":
            is_watched = has_validation or any(map(wants_validation, bare(callbacks)))
            options["early_stopping"] = is_watched or options["max_epochs"] == "auto"
        n_rows, device = len(sample.rows), nearest_device(self.device)
        if self.module is None:
            plan = make_plan(options)
        else:
            plan = module_plan(options, n_rows, math.prod(sample.X.shape[1:]))
        if self.optimizer is not None and options["weight_decay"] == "auto":
            plan = replace(plan, weight_decay=None)

        one_batch = count_batches(n_rows, plan.batch_size) == 1
        self._precision = training_precision = options["dtype"]
        if self._precision == "auto":
            allowed = self.module is None or getattr(sample.X, "dtype", None) == "f8"
            double = allowed and (one_batch or device.type == "cpu")
            self._precision = "float64" if double else "float32"
            training_precision = self._precision if one_batch else "float32"
        self._architecture = self._design(sample, schema, int(options["n_members"]))

        # Rows that are merged have their units looked for afresh.
        known = units if has_groups or not one_batch else None
        split = partial(split_rows, sample, known, merge=one_batch)
        holds_out = options["early_stopping"] and not has_validation
        n_folds = (5 if self.module is None else 10) if holds_out else 0
        trainer = Trainer(
            self._architecture,
            plan,
            split(n_folds, options["n_members"]),
            self._read_validation(*validation),
            self._criterion(),
            self.optimizer,
            callbacks,
            self.device,
            getattr(torch, training_precision),
            int(check_random_state(options["random_state"]).randint(2**31 - 3)),
            options["n_jobs"],
            options["verbose"],
        )
        if self.module is None:
            self._architecture, saved, _ = train_built_in(trainer, options)
        else:
            trial = split(0 if has_validation else 5, 1)
            saved = adapt_to_module(trainer, options, trial).train()
        self._load_nets(saved, device)
        self.history_ = mean_history([net["history"] for net in saved])
        return trainer.split.held_out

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

    def _check_input(self, X: Any, *, reset: bool) -> Any:
        """Check a table's shape and names, or the finite numbers for a module."""
        takes_table = (self if reset else self._architecture).module is None
        if is_container(X):
            if takes_table:
                raise TypeError(
                    f"X is a {type(X).__name__}, which only a backbone of your own can "
                    "take. Pass it as module, or pass X as an array or a data frame."
                )
            return read_container(X)
        X = to_numpy(X)
        if takes_table:
            if not is_into_dataframe(X):
                X = as_matrix(X)
                # A matrix of booleans, such as fingerprints, is one of zeros and ones.
                X = X.astype(np.float32) if X.dtype == bool else X
            return validate_data(self, X, reset=reset, skip_check_array=True)
        if not reset and self._architecture.integers:
            # Sequences of ids may be padded to another length than in `fit`.
            return read_array(X, "X")
        options = {"accept_sparse": "csr", "ensure_all_finite": False, "allow_nd": True}
        X = validate_data(self, X, reset=reset, **options)
        check_finite_rows(X, "X")
        return X

    def _check_new_rows(self, X: Any) -> Any:
        """Validate rows against the training rows, and encode a table."""
        check_is_fitted(self)
        X, design = self._check_input(X, reset=False), self._architecture
        if design.schema is not None:
            return pack(X, design.schema)
        shape = None if design.integers else design.input_shape
        check_like_training(X, shape, design.input_keys)
        return X

    def _weigh_classes(self, totals: np.ndarray) -> np.ndarray:
        """Give each class's weight, from the total sample weight of each."""
        if self.class_weight == "balanced":
            return np.asarray(totals.mean() / totals)
        classes = self.classes_
        weights = compute_class_weight(self.class_weight, classes=classes, y=classes)
        if not (np.isfinite(weights) & (weights >= 0)).all() or not weights.any():
            raise ValueError(
                "class_weight must hold finite weights of 0 or more, and not only "
                f"zeros, got {self.class_weight}."
            )
        return np.asarray(weights)

    def _read_validation(
        self, X: Any, y: Any, class_weights: np.ndarray
    ) -> Sample | None:
        if X is None and y is None:
            return None
        if X is None:
            raise ValueError("y_val is given without X_val. Pass both or neither.")
        try:
            rows = self._check_new_rows(X)
        except ValueError as error:
            raise ValueError(f"X_val is not like X: {error}") from error
        y = check_labels(read_labels(rows, y), "y_val")
        y = label_codes(y, self.classes_, "y_val")
        check_same_length(rows.shape[0], y, "y_val", of="X_val")
        weight = None if self.class_weight is None else class_weights[y]
        return Sample(rows, y, weight, self._check_input(X, reset=False))

    def _design(self, sample: Sample, schema: Any, n_members: int) -> Architecture:
        """Describe the networks; the recipes will fill in the built-in layers."""
        X, module_params = sample.X, dict(self.module_params or {})
        layers: dict[str, Any]
        if self.module is not None:
            place = nearest_device(self.device), getattr(torch, self._precision)
            width, integers = inspect_module(self.module, module_params, X, *place)
            keys = tuple(first) if isinstance(first := X[:1], dict) else ()
            layers = {"widths": (width,), "integers": integers, "input_keys": keys}
        elif module_params:
            raise ValueError(
                f"module_params has the entries {sorted(module_params)}, but module is "
                "None. Pass a module, or size the built-in one by hidden_layer_sizes."
            )
        else:
            layout = fit_layout(unpack(X, schema), schema, sample.weight)
            layers = {"widths": (), "schema": schema, "layout": layout}
        return Architecture(
            n_members=n_members,
            n_classes=len(self.classes_),
            input_shape=X.shape[1:],
            batch_norm=bool(self.batch_norm),
            module=self.module,
            module_params=module_params,
            **layers,
            **self._head_options(),
        )

    def _forward(self, X: Any, draw: int | None = None) -> Activations:
        """Run all members on validated rows, and calibrate their logits."""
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
