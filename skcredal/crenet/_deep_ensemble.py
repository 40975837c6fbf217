"""The deep ensemble and its variants, as baselines for the credal one."""

from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.special import entr
from torch import Tensor, nn

from .._utils.chunks import stack_chunks
from .._utils.sklearn_compat import Interval, StrOptions
from ..credal import CredalSet, Uncertainty
from ._base import BaseNetworkEnsemble, FitData
from ._docs import fill_docstring
from ._loss import SoftmaxLoss

_MEASURES = ("mutual_information", "entropy", "hartley")


@fill_docstring
class DeepEnsembleClassifier(BaseNetworkEnsemble):
    """Deep ensemble of softmax networks, the baseline for credal ensembles.

    It has the layers, the trainer and the defaults of :class:`CreNetClassifier`,
    so a comparison shows the effect of the intervals alone. Its credal set is the
    envelope of the members and of `predict_proba`, and its epistemic uncertainty
    is by default the mutual information between the class and the member.

    Parameters
    ----------
    n_members : int, default=5
        Number of networks.
    delta : float, default=None
        A value in [0.5, 1] turns on the robust loss: as for a credal network, half
        of the loss comes from the share `delta` of each batch that fits worst.
    combine : {"mean", "product"}, default="mean"
        Whether `predict_proba` averages the members' probabilities, or takes their
        normalised geometric mean (a product of experts).
    dropout : float, default=0.0
        Dropout rate after each hidden layer, or on the features of `module`.
    n_dropout_samples : int, default=0
        If positive, Monte Carlo dropout: each network predicts under this many
        dropout masks, and each mask counts as a member. They are drawn in `fit`,
        so predictions repeat.
    %(network_options)s

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    aleatoric_, epistemic_ : ndarray of shape (n_samples,)
        Uncertainty of the training rows by mutual information, in bits.
    %(network_attributes)s
    %(features)s

    See Also
    --------
    CreNetClassifier : Networks that predict intervals.

    References
    ----------
    B. Lakshminarayanan, A. Pritzel and C. Blundell, "Simple and Scalable
    Predictive Uncertainty Estimation using Deep Ensembles", NeurIPS 2017.

    Y. Gal and Z. Ghahramani, "Dropout as a Bayesian Approximation", ICML 2016.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skcredal import DeepEnsembleClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = DeepEnsembleClassifier(random_state=0).fit(X, y)
    >>> model.predict(X[:2])
    array([0, 0])
    >>> model.predict_uncertainty(X[:2]).epistemic.shape
    (2,)
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseNetworkEnsemble._parameter_constraints,
        "delta": [Interval(Real, 0.5, 1, closed="both"), None],
        "combine": [StrOptions({"mean", "product"})],
        "dropout": [Interval(Real, 0, 1, closed="left")],
        "n_dropout_samples": [Interval(Integral, 0, None, closed="left")],
    }

    def __init__(
        self,
        n_members: int = 5,
        *,
        delta: float | None = None,
        combine: str = "mean",
        dropout: float = 0.0,
        n_dropout_samples: int = 0,
        hidden_layer_sizes: Any = "auto",
        categorical_features: Any = "from_dtype",
        numeric_embedding: bool | str = "auto",
        module: Any = None,
        module_params: dict[str, Any] | None = None,
        max_epochs: int | str = "auto",
        batch_size: int | str = "auto",
        learning_rate: float | str = "auto",
        backbone_learning_rate: float | str = "auto",
        weight_decay: float | str = "auto",
        optimizer: Any = None,
        class_weight: dict[Any, float] | str | None = None,
        early_stopping: bool | str = "auto",
        batch_norm: bool = True,
        device: Any = "auto",
        dtype: str = "auto",
        callbacks: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self.n_members = n_members
        self.delta = delta
        self.combine = combine
        self.dropout = dropout
        self.n_dropout_samples = n_dropout_samples
        self.hidden_layer_sizes = hidden_layer_sizes
        self.categorical_features = categorical_features
        self.numeric_embedding = numeric_embedding
        self.module = module
        self.module_params = module_params
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.backbone_learning_rate = backbone_learning_rate
        self.weight_decay = weight_decay
        self.optimizer = optimizer
        self.class_weight = class_weight
        self.early_stopping = early_stopping
        self.batch_norm = batch_norm
        self.device = device
        self.dtype = dtype
        self.callbacks = callbacks
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def predict_uncertainty(
        self, X: ArrayLike, measure: str | None = "mutual_information"
    ) -> Uncertainty:
        """Split each row's uncertainty into an aleatoric and an epistemic part.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to predict.
        measure : {"mutual_information", "entropy", "hartley"}, \
                default="mutual_information"
            With ``"mutual_information"``, the total is the entropy of the
            members' mean and the aleatoric part is the mean of their entropies,
            whatever `combine` is. The others measure the credal set: see
            :meth:`skcredal.CredalSet.uncertainty`.

        Returns
        -------
        uncertainty : Uncertainty
            The named tuple ``(total, aleatoric, epistemic)`` of arrays, in bits.
        """
        measure = "mutual_information" if measure is None else measure
        if measure not in _MEASURES:
            raise ValueError(f"measure must be one of {_MEASURES}, got {measure!r}.")
        if measure != "mutual_information":
            return super().predict_uncertainty(X, measure)
        return self._mutual_information(self._check_new_rows(X))

    def _head_options(self) -> dict[str, Any]:
        if self.n_dropout_samples and not self.dropout:
            raise ValueError(
                f"n_dropout_samples={self.n_dropout_samples} needs a dropout above 0, "
                "or all the samples would be equal. Set dropout, for example to 0.1."
            )
        return {
            "interval": False,
            "dropout": float(self.dropout),
            "n_draws": int(self.n_dropout_samples),
        }

    def _criterion(self) -> nn.Module:
        return SoftmaxLoss(self.delta)

    def _finish_fit(self, data: FitData) -> None:
        _, self.aleatoric_, self.epistemic_ = self._mutual_information(data.X)

    def _logit_chunks(self, X: Any) -> Iterator[Tensor]:
        """Yield logits of shape (n_members * n_draws, n_classes, n_rows)."""
        draws = range(self._architecture.n_draws) or [None]
        for rows in self._architecture.chunks(X.shape[0]):
            yield torch.cat(
                [self._forward(X[rows], draw).output[0].mT for draw in draws]
            )

    def _combine(self, logits: Tensor) -> Tensor:
        if self.combine == "product":
            return logits.mean(dim=0).softmax(dim=0)
        return logits.softmax(dim=1).mean(dim=0)

    def _proba_chunks(self, X: Any) -> Iterator[np.ndarray]:
        for logits in self._logit_chunks(X):
            yield self._combine(logits).T.contiguous().cpu().numpy()

    def _credal_chunks(self, X: Any) -> Iterator[CredalSet]:
        for logits in self._logit_chunks(self._check_new_rows(X)):
            # A product of experts can lie outside the envelope of the members.
            points = torch.cat([logits.softmax(dim=1), self._combine(logits)[None]])
            yield CredalSet.from_members(points.permute(2, 0, 1).cpu().numpy())

    def _mutual_information(self, X: Any) -> Uncertainty:
        def entropies(logits: Tensor) -> np.ndarray:
            proba = logits.softmax(dim=1).cpu().numpy()
            total = entr(proba.mean(axis=0)).sum(axis=0)
            aleatoric = np.minimum(entr(proba).sum(axis=1).mean(axis=0), total)
            return np.column_stack([total, aleatoric, total - aleatoric]) / np.log(2)

        parts = stack_chunks(map(entropies, self._logit_chunks(X)), X.shape[0])
        return Uncertainty(*parts.T)
