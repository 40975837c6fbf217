"""I-Max binning."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit

from .._utils.numerics import quantile_index, softplus
from .._utils.validation import check_labels, label_codes
from ._core.base import BaseCalibrator
from ._core.binary import SortedProblem
from ._core.bins import BinningCalibrator
from ._core.docs import fill_docstring

_MAX_ROUNDS = 200
_MAX_POINTS = 2**20
# Log-odds beyond this are all one certainty to the information in a bin.
_LIMIT = 50.0


def _points(problem: SortedProblem) -> tuple[NDArray, NDArray]:
    """Return sorted log-odds and weights, pooling runs if there are very many."""
    n_rows = len(problem.score)
    starts = np.arange(0, n_rows, -(-n_rows // _MAX_POINTS))
    counts = np.diff(starts, append=n_rows)
    weight = (
        counts if problem.weight is None else np.add.reduceat(problem.weight, starts)
    )
    return np.clip(problem.score[starts + counts // 2], -_LIMIT, _LIMIT), weight


def _edges_between(phi: NDArray) -> NDArray:
    """Return the log-odds at which two neighbouring bins fit equally well."""
    up, down = softplus(phi), softplus(-phi)
    gain = np.maximum(up[1:] - up[:-1], 1e-300)
    loss = np.maximum(down[:-1] - down[1:], 1e-300)
    return np.minimum(np.maximum(np.log(gain / loss), phi[:-1]), phi[1:])


@fill_docstring
class IMaxBinning(BinningCalibrator):
    """Bin each class's log-odds so that the bins keep the most label information.

    Unlike bins of equal size or mass, these keep the accuracy of a model with many
    classes. The edges get at most 200 rounds of the paper's alternating updates.
    The paper's calibration errors refer to :meth:`predict_one_vs_rest`.

    Parameters
    ----------
    %(estimator)s
    n_bins : int, default=15
        The number of bins. Tied scores can leave fewer.
    shared : bool or list of lists of labels, default=True
        Whether all classes share one map, which is why about 1,000 rows suffice.
        A list gives the groups of classes that share a map, such as those of
        similar frequency, and must name every class once.
    %(scaler)s
    %(common)s

    Attributes
    ----------
    bin_edges_ : list of ndarray
        For each map, the log-odds between its bins. A bin holds its upper edge.
    bin_values_ : list of ndarray
        For each map, the output of each bin.
    %(map_index)s
    %(attributes)s

    References
    ----------
    K. Patel, W. Beluch, B. Yang, M. Pfeiffer and D. Zhang, "Multi-class uncertainty
    calibration via mutual information maximization-based binning", ICLR 2021.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skcredal import IMaxBinning, TemperatureScaling
    >>> X, y = load_iris(return_X_y=True)
    >>> model = IMaxBinning(GaussianNB(), n_bins=5, scaler=TemperatureScaling("logits"))
    >>> model.fit(X, y).bin_values_[0].shape
    (5,)
    """

    _parameter_constraints: ClassVar[dict[str, list]] = {
        **BinningCalibrator._parameter_constraints,
        "shared": ["boolean", "array-like"],
    }

    def __init__(
        self,
        estimator: Any,
        *,
        n_bins: int = 15,
        shared: Any = True,
        scaler: BaseCalibrator | None = None,
        cv: Any = 5,
        ensemble: bool = True,
        classes: ArrayLike | None = None,
        response_method: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            estimator,
            cv=cv,
            ensemble=ensemble,
            classes=classes,
            response_method=response_method,
            n_jobs=n_jobs,
            shared=shared,
        )
        self.n_bins = n_bins
        self.scaler = scaler

    def _assign_maps(self, n_classes: int) -> NDArray:
        if isinstance(self.shared, bool | np.bool_) or n_classes == 2:
            return super()._assign_maps(n_classes)
        name = "each group in shared"
        groups = [
            label_codes(check_labels(g, name), self.classes_, name) for g in self.shared
        ]
        times = np.bincount(
            np.concatenate([np.arange(0), *groups]), minlength=n_classes
        )
        if (times != 1).any() or not all(map(len, groups)):
            raise ValueError(
                "The groups in shared must not be empty and must name every class "
                f"once; missing or repeated: {self.classes_[times != 1].tolist()}."
            )
        map_index = np.empty(n_classes, dtype=np.intp)
        for index, group in enumerate(groups):
            map_index[group] = index
        return map_index

    def _place_edges(self, problem: SortedProblem) -> NDArray:
        log_odds, weight = _points(problem)
        positive, negative = weight * expit(log_odds), weight * expit(-log_odds)
        levels = np.arange(1, self.n_bins) / self.n_bins
        cumulative_std = np.cumsum(np.sqrt(positive * negative))
        edges = np.unique(log_odds[quantile_index(cumulative_std, levels)])
        edges = edges[edges < log_odds[-1]]

        # Each sum starts from its small end, so that differences keep their precision.
        below = np.r_[0, np.cumsum(positive)]
        above = np.r_[np.cumsum(negative[::-1])[::-1], 0]
        cuts = np.r_[0, np.searchsorted(log_odds, edges, side="right"), len(log_odds)]
        odds = np.ones(len(edges) + 1)
        for _ in range(_MAX_ROUNDS):
            first, last = cuts[:-1], cuts[1:]
            yes, no = below[last] - below[first], above[first] - above[last]
            np.divide(yes, no, out=odds, where=(yes > 0) & (no > 0))
            edges = _edges_between(np.log(odds))
            inner = np.searchsorted(log_odds, edges, side="right")
            if (inner == cuts[1:-1]).all():
                break
            cuts[1:-1] = inner
        return np.unique(edges)
