"""Ensemble temperature scaling."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar

from .._utils.mixture import mixture_weights
from .._utils.numerics import at_labels, softmax
from ._core.base import BaseCalibrator
from ._core.checks import POSITIVE, PROBABILITY, check_numbers
from ._core.docs import fill_docstring
from ._core.scores import Scores
from ._core.steps import Affine, Chain, Clip, Mixture, Read, Softmax, Step
from ._solvers.temperature import fit_temperature


@fill_docstring
class EnsembleTemperatureScaling(BaseCalibrator):
    """Mix temperature-scaled, original and uniform probabilities.

    The map is ``w1 * softmax(z / T) + w2 * softmax(z) + w3 / n_classes``. It never
    changes the predicted class, and the uniform part absorbs label noise. `T` and
    the weights minimise the log loss together.

    Parameters
    ----------
    %(estimator)s
    %(common)s

    Attributes
    ----------
    temperature_ : float
        The temperature of the first part.
    weights_ : ndarray of shape (3,)
        The shares of the three parts, which sum to 1.
    %(attributes)s

    References
    ----------
    J. Zhang, B. Kailkhura and T. Y.-J. Han, "Mix-n-Match: ensemble and compositional
    methods for uncertainty calibration in deep learning", ICML 2020.

    Examples
    --------
    >>> from skcredal import EnsembleTemperatureScaling
    >>> logits, y = [4.0, 4.0, 4.0, 4.0, -4.0], [1, 1, 1, 0, 0]
    >>> model = EnsembleTemperatureScaling("logits").fit(logits, y)
    >>> model.predict_proba([4.0]).round(2)
    array([[0.2, 0.8]])
    """

    def _fit_map(self, scores: Scores, y: NDArray, weight: NDArray) -> None:
        likelihood = np.full((len(y), 3), 1 / scores.n_classes, order="F")

        def fill(column: int, temperature: float) -> None:
            for rows, chunk in scores.chunks():
                proba = softmax(chunk.logits() / temperature)
                likelihood[rows, column] = at_labels(proba, y[rows])

        def mix(temperature: float) -> tuple[NDArray, float]:
            fill(0, temperature)
            return mixture_weights(likelihood, weight, 1e-3)

        fill(1, 1.0)
        start = fit_temperature(scores, y, weight)
        search = minimize_scalar(
            lambda shift: -mix(start * np.exp(shift))[1],
            bounds=(-2, 1),
            options={"xatol": 1e-3},
        )
        # The profile can have several minima; plain scaling's is always considered.
        is_better = -search.fun > mix(start)[1] + 1e-6
        self.temperature_ = float(start * np.exp(search.x * is_better))
        self.weights_ = mix(self.temperature_)[0]

    def _describe_map(self) -> Step:
        scaled, raw, uniform = self.weights_
        parts = [Chain(Affine(1 / self.temperature_), Softmax()), Softmax()]
        return Chain(
            Read("logits"),
            Mixture(parts, [scaled, raw]),
            Affine(offset=uniform / len(self.classes_)),
            Clip(),
        )

    def _check_loaded(self) -> None:
        check_numbers("temperature_", self.temperature_, (), POSITIVE)
        check_numbers("weights_", self.weights_, (3,), PROBABILITY)
