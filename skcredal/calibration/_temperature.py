"""Temperature scaling."""

from numpy.typing import NDArray

from ._core.base import BaseCalibrator
from ._core.checks import POSITIVE, check_numbers
from ._core.docs import fill_docstring
from ._core.scores import Scores
from ._core.steps import Affine, Chain, Clip, Read, Softmax, Step
from ._solvers.temperature import fit_temperature


@fill_docstring
class TemperatureScaling(BaseCalibrator):
    """Divide all logits by one temperature: ``softmax(z / T)``.

    It never changes the predicted class, and its one parameter needs few rows.

    Parameters
    ----------
    %(estimator)s
    %(common)s

    Attributes
    ----------
    temperature_ : float
        The temperature that minimises the log loss. Above 1, the scores were
        overconfident.
    %(attributes)s

    References
    ----------
    C. Guo, G. Pleiss, Y. Sun and K. Q. Weinberger, "On calibration of modern neural
    networks", ICML 2017.

    Examples
    --------
    >>> from skcredal import TemperatureScaling
    >>> logits, y = [4.0, 4.0, 4.0, 4.0, -4.0], [1, 1, 1, 0, 0]
    >>> model = TemperatureScaling("logits").fit(logits, y)
    >>> model.predict_proba([4.0]).round(3)
    array([[0.2, 0.8]])
    """

    def _fit_map(self, scores: Scores, y: NDArray, weight: NDArray) -> None:
        self.temperature_ = fit_temperature(scores, y, weight)

    def _describe_map(self) -> Step:
        return Chain(Read("logits"), Affine(1 / self.temperature_), Softmax(), Clip())

    def _check_loaded(self) -> None:
        check_numbers("temperature_", self.temperature_, (), POSITIVE)
