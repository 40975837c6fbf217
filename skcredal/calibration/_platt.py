"""Platt scaling."""

import numpy as np
from numpy.typing import NDArray

from ._core.binary import BinaryProblems
from ._core.checks import check_numbers
from ._core.docs import fill_docstring
from ._core.one_vs_rest import OneVsRestCalibrator
from ._core.steps import Affine, Chain, Elementwise, Step
from ._solvers.logistic import fit_logistic


@fill_docstring
class PlattScaling(OneVsRestCalibrator):
    """Fit a sigmoid to each class's log-odds `s`: ``sigmoid(a * s + b)``.

    The labels are smoothed as Platt proposed, so separable data gives a finite map.

    Parameters
    ----------
    %(estimator)s
    %(shared)s
    %(common)s

    Attributes
    ----------
    coef_, intercept_ : ndarray of shape (n_maps,)
        The slope `a` and intercept `b` of each map.
    %(map_index)s
    %(attributes)s

    References
    ----------
    J. Platt, "Probabilistic outputs for support vector machines and comparisons to
    regularized likelihood methods", 1999.

    Examples
    --------
    >>> from skcredal import PlattScaling
    >>> model = PlattScaling("logits").fit([-2.0, -1.0, 1.0, 2.0], [0, 0, 1, 1])
    >>> model.predict_proba([0.0, 2.0]).round(2)
    array([[0.5 , 0.5 ],
           [0.21, 0.79]])
    """

    def _fit_binary(self, problems: BinaryProblems) -> None:
        data = problems.logistic_data()
        coarse = data.binned()
        center = np.average(coarse.score, axis=1, weights=coarse.weight)
        offset = coarse.score - center[:, None]
        spread = np.sqrt(np.average(offset**2, axis=1, weights=coarse.weight))
        is_varied = spread > 1e-12 * np.abs(center) + 1e-150
        scale = np.divide(1, spread, out=np.zeros_like(spread), where=is_varied)

        def features(score: NDArray, maps: NDArray) -> NDArray:
            design = np.ones((len(score), 2, score.shape[1]))
            np.multiply(score - center[maps, None], scale[maps, None], out=design[:, 0])
            return design

        slope, intercept = fit_logistic(data, coarse, features, 2).coef.T
        self.coef_ = slope * scale
        self.intercept_ = intercept - self.coef_ * center

    def _describe_binary(self) -> Step:
        line = Affine(self.coef_[self.map_index_], self.intercept_[self.map_index_])
        return Chain(line, Elementwise("sigmoid"))

    def _check_loaded(self) -> None:
        super()._check_loaded()
        check_numbers("coef_", self.coef_, (self._n_maps,))
        check_numbers("intercept_", self.intercept_, (self._n_maps,))
