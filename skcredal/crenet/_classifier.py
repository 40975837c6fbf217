"""The Credal Deep Ensemble."""

from collections.abc import Iterator
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from .._utils.sklearn_compat import Interval, StrOptions
from ..credal import CredalSet
from ._base import BaseNetworkEnsemble
from ._bounds import ensemble_bounds
from ._docs import fill_docstring
from ._loss import CreNetLoss
from ._novelty import DistanceAwareEnsemble


@fill_docstring
class CreNetClassifier(DistanceAwareEnsemble):
    """Credal Deep Ensemble: neural networks that predict probability intervals.

    Each member gives every class a lower and an upper probability. Together they
    form a credal set, whose size tells a lack of evidence (epistemic uncertainty)
    from an overlap of the classes (aleatoric uncertainty). `predict_proba` is the
    intersection probability of the members' averaged bounds.

    The built-in networks take categories, text, NaN and unscaled numbers: see
    :doc:`/tables`. ``credal_set="mean", distance_aware=False`` gives the sets as
    published.

    Parameters
    ----------
    n_members : int, default=5
        Number of networks.
    delta : float, default=0.5
        The share of each batch, in [0.5, 1], that trains the lower bounds: the
        rows that they fit worst. See :class:`~skcredal.crenet.CreNetLoss`.
    credal_set : {"envelope", "mean"}, default="envelope"
        Whether the set spans all the members' intervals or averages them. With the
        built-in networks, the envelope also spans a few standard deviations of the
        members' log-odds, so that it usually holds the true probability.
    distance_aware : bool, default=True
        Whether to widen the set with a row's distance from the training data,
        until it holds every distribution. Networks tend to agree far from their
        data, so without this a strange row can look certain. It changes neither
        `predict` nor `predict_proba`, and it provides `predict_novelty` and
        `explain_novelty`.
    decision : {"probability", "maximin", "maximax"}, default="probability"
        `predict` takes the class with the highest probability, the highest
        averaged lower bound or the highest averaged upper bound.
    %(network_options)s

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    aleatoric_, epistemic_ : ndarray of shape (n_samples,)
        Uncertainty of the training rows, in bits. Each is judged by the members and
        prototypes that did not see it, so these compare with those of new rows.
    %(network_attributes)s
    %(features)s

    See Also
    --------
    DeepEnsembleClassifier : The same networks with point predictions.

    References
    ----------
    K. Wang et al., "Credal Deep Ensembles for Uncertainty Quantification",
    NeurIPS 2024.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skcredal import CreNetClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = CreNetClassifier(random_state=0).fit(X, y)
    >>> model.predict(X[:2])
    array([0, 0])
    >>> model.predict_interval(X[:2]).shape
    (2, 3, 2)
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseNetworkEnsemble._parameter_constraints,
        "delta": [Interval(Real, 0.5, 1, closed="both")],
        "credal_set": [StrOptions({"envelope", "mean"})],
        "distance_aware": ["boolean"],
        "decision": [StrOptions({"probability", "maximin", "maximax"})],
    }

    def __init__(
        self,
        n_members: int = 5,
        *,
        delta: float = 0.5,
        credal_set: str = "envelope",
        distance_aware: bool = True,
        decision: str = "probability",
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
        self.credal_set = credal_set
        self.distance_aware = distance_aware
        self.decision = decision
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

    def _head_options(self) -> dict[str, Any]:
        return {"interval": True, "dropout": 0.0, "n_draws": 0}

    def _criterion(self) -> nn.Module:
        return CreNetLoss(self.delta)

    def _mean_sets(self, X: Any) -> Iterator[CredalSet]:
        for rows in self._architecture.chunks(X.shape[0]):
            yield self._combine(self._forward(X[rows]).output, "mean")

    def _proba_chunks(self, X: Any) -> Iterator[np.ndarray]:
        return map(CredalSet.intersection_probability, self._mean_sets(X))

    def _decision_chunks(self, X: Any) -> Iterator[np.ndarray]:
        if self.decision == "probability":
            return super()._decision_chunks(X)
        rule = CredalSet.maximin if self.decision == "maximin" else CredalSet.maximax
        return map(rule, self._mean_sets(X))

    def _combine(self, output: list[Tensor], rule: str) -> CredalSet:
        """Merge the members' probability bounds by their mean or their envelope."""
        logits, radius = (part.cpu().numpy() for part in output)
        bounds = ensemble_bounds(logits, radius, rule, self._architecture.spread)
        return CredalSet._from_valid(*bounds)
