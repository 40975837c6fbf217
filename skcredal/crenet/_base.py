"""What the network ensembles share: options, input, fitting and pickling."""

import math
from abc import ABCMeta, abstractmethod
from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from skorch.history import History
from torch import nn

from .._utils.chunks import stack_chunks
from .._utils.sklearn_compat import Interval, StrOptions
from .._utils.validation import (
    atomic_fit,
    check_finite_rows,
    check_same_length,
    check_sample_weight,
    encode_labels,
    to_numpy,
)
from ..credal._mixin import CredalMixin
from ._architecture import Architecture, feature_width
from ._modules import Activations, run_networks
from ._runtime import is_available, resolve_device
from ._scaling import fit_scaling
from ._training.batches import count_batches
from ._training.schedule import choose_widths, make_plan
from ._training.trainer import Trainer, export_net, make_net, mean_history

_STATE_VERSION = 1
_MODULE_PREFIX = "module__"
_AUTO = StrOptions({"auto"})
_COUNT = Interval(Integral, 1, None, closed="left")


class BaseNetworkEnsemble(
    CredalMixin, ClassifierMixin, BaseEstimator, metaclass=ABCMeta
):
    """Base class of the ensembles of networks."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "n_members": [_COUNT],
        "hidden_layer_sizes": [_AUTO, _COUNT, "array-like"],
        "module": [callable, None],
        "module_params": [dict, None],
        "max_epochs": [_AUTO, _COUNT],
        "batch_size": [_AUTO, Interval(Integral, 2, None, closed="left")],
        "learning_rate": [_AUTO, Interval(Real, 0, None, closed="neither")],
        "early_stopping": [_AUTO, "boolean"],
        "batch_norm": ["boolean"],
        "device": [str, torch.device],
        "dtype": [StrOptions({"auto", "float32", "float64"})],
        "callbacks": [list, tuple, None],
        "n_jobs": [Integral, None],
        "verbose": ["verbose"],
        "random_state": ["random_state"],
    }

    n_members: int
    hidden_layer_sizes: Any
    module: Any
    module_params: dict[str, Any] | None
    max_epochs: int | str
    batch_size: int | str
    learning_rate: float | str
    early_stopping: bool | str
    batch_norm: bool
    device: str | torch.device
    dtype: str
    callbacks: Any
    n_jobs: int | None
    verbose: int
    random_state: Any

    @abstractmethod
    def _head_options(self) -> dict[str, Any]:
        """Give the `interval`, `dropout` and `n_draws` of the architecture."""

    @abstractmethod
    def _criterion(self) -> nn.Module:
        """Make the training loss."""

    @abstractmethod
    def _proba_chunks(self, X: Any) -> Iterator[np.ndarray]:
        """Yield the probabilities of successive chunks of validated rows."""

    @abstractmethod
    def _finish_fit(self, X: Any, rows: np.ndarray) -> None:
        """Set what follows from the trained networks; `rows` have weight."""

    @atomic_fit
    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Train the members.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training rows. With `module`, of any shape ``(n_samples, ...)``.
        y : array-like of shape (n_samples,)
            Class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the rows. Rows of weight zero are left out.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        device = resolve_device(self.device)
        X = self._check_rows(X, reset=True, custom=self.module is not None)
        weight = check_sample_weight(sample_weight, X.shape[0], counts=False)
        self.classes_, codes = encode_labels(y, weight)
        check_same_length(X.shape[0], codes, "y")
        rows = np.arange(len(codes)) if weight is None else np.flatnonzero(weight)
        if weight is not None and np.all(weight == weight[0]):
            weight = None
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        rng = np.random.default_rng(seed)

        plan = make_plan(
            len(rows),
            math.prod(X.shape[1:]),
            np.bincount(codes, weight),
            max_epochs=self.max_epochs,
            batch_size=self.batch_size,
            learning_rate=self.learning_rate,
            early_stopping=self.early_stopping,
            custom=self.module is not None,
            callbacks=self.callbacks or [],
        )
        one_batch = count_batches(len(rows), plan.batch_size) == 1
        dtype = self._choose_dtype(X, affordable=one_batch or device.type == "cpu")
        trainer = Trainer(
            plan,
            self._criterion(),
            self.callbacks or [],
            device,
            dtype if one_batch or self.dtype != "auto" else torch.float32,
            self.verbose,
        )
        self._architecture = self._design(X, rows, weight, dtype)
        trained = trainer.train(self._architecture, X, codes, weight, rng, self.n_jobs)
        self._load_nets(trained, device, dtype)
        self.history_ = mean_history([net["history"] for net in trained])
        self._finish_fit(X, rows)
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

    def _check_rows(self, X: Any, *, reset: bool, custom: bool) -> Any:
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
        architecture = self._architecture
        X = self._check_rows(X, reset=False, custom=architecture.module is not None)
        if X.shape[1:] != architecture.input_shape:
            raise ValueError(
                f"X has rows of shape {X.shape[1:]}, but {type(self).__name__} was "
                f"fitted on rows of shape {architecture.input_shape}."
            )
        return X

    def _choose_dtype(self, X: Any, affordable: bool) -> torch.dtype:
        """Choose the precision of the fitted networks: double, if `affordable`."""
        if self.dtype == "auto":
            double = affordable and (self.module is None or X.dtype == "f8")
        else:
            double = self.dtype == "float64"
        return torch.float64 if double else torch.float32

    def _design(
        self, X: Any, rows: np.ndarray, weight: np.ndarray | None, dtype: torch.dtype
    ) -> Architecture:
        module_params = dict(self.module_params or {})
        if self.module is not None:
            widths: tuple[int, ...]
            widths = (feature_width(self.module, module_params, X, dtype),)
            scaling = None
        elif module_params:
            raise ValueError(
                f"module_params has the entries {sorted(module_params)}, but module is "
                "None. Pass a module, or size the built-in one by hidden_layer_sizes."
            )
        else:
            widths = choose_widths(self.hidden_layer_sizes, len(self.classes_))
            scaling = fit_scaling(X, rows, weight)
        return Architecture(
            n_members=int(self.n_members),
            n_classes=len(self.classes_),
            input_shape=X.shape[1:],
            batch_norm=bool(self.batch_norm),
            widths=widths,
            scaling=scaling,
            module=self.module,
            module_params=module_params,
            **self._head_options(),
        )

    def _load_nets(
        self, trained: list[dict[str, Any]], device: torch.device, dtype: torch.dtype
    ) -> None:
        """Build `nets_` from arrays, after training and after unpickling alike."""
        self.nets_ = []
        self.device_ = str(device)
        for state in trained:
            network = self._architecture.build(seed=0).to(dtype).eval()
            network.set_weights(state["weights"])
            net = make_net(network, self._criterion(), device).initialize()
            net.history = History({**row, "batches": []} for row in state["history"])
            self.nets_.append(net)

    def _forward(self, X: Any, draw: int | None = None) -> Activations:
        return run_networks([net.module_ for net in self.nets_], X, draw)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the parameters, with the entries of `module_params` as ``module__*``.

        Parameters
        ----------
        deep : bool, default=True
            Whether to include the ``module__*`` entries.

        Returns
        -------
        params : dict
            Parameter names mapped to their values.
        """
        params: dict[str, Any] = super().get_params(deep=deep)
        if deep and isinstance(self.module_params, dict):
            params |= {_MODULE_PREFIX + k: v for k, v in self.module_params.items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set the parameters, and entries of `module_params` as ``module__*``.

        Parameters
        ----------
        **params : dict
            Parameter names and their new values.

        Returns
        -------
        self : object
            The estimator.
        """
        entries = {
            name.removeprefix(_MODULE_PREFIX): params.pop(name)
            for name in list(params)
            if name.startswith(_MODULE_PREFIX)
        }
        super().set_params(**params)
        if entries:
            self.module_params = {**(self.module_params or {}), **entries}
        return self

    def __getstate__(self) -> dict[str, Any]:
        state = {**super().__getstate__(), "_state_version": _STATE_VERSION}
        if "nets_" in state:
            state["_architecture"] = dict(vars(self._architecture))
            state["nets_"] = [export_net(net) for net in self.nets_]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop("_state_version")
        if version > _STATE_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was saved in format {version}, and this "
                f"release reads formats up to {_STATE_VERSION}. Upgrade skcredal."
            )
        super().__setstate__(state)
        if "nets_" in state:
            self._architecture = Architecture(**state["_architecture"])
            device = torch.device(self.device_)
            dtype = getattr(torch, state["nets_"][0]["weights"]["head.bias"].dtype.name)
            self._load_nets(
                state["nets_"],
                device if is_available(device) else torch.device("cpu"),
                dtype,
            )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.three_d_array = self.module is not None
        return tags
