"""Platt scaling."""

from ._core.binary import BinaryProblems
from ._core.checks import check_numbers
from ._core.docs import fill_docstring
from ._core.one_vs_rest import OneVsRestCalibrator
from ._core.steps import Affine, Chain, Elementwise, Step
from ._solvers.logistic import fit_line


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
        self.coef_, self.intercept_ = fit_line(problems.logistic_data())

    def _describe_binary(self) -> Step:
        line = Affine(self.coef_[self.map_index_], self.intercept_[self.map_index_])
        return Chain(line, Elementwise("sigmoid"))

    def _check_loaded(self) -> None:
        super()._check_loaded()
        check_numbers("coef_", self.coef_, (self._n_maps,))
        check_numbers("intercept_", self.intercept_, (self._n_maps,))
