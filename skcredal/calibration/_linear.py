"""Vector and matrix scaling."""

from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._utils.chunks import stack_chunks
from .._utils.sklearn_compat import Interval, StrOptions
from .._utils.warnings import quiet
from ._core.base import BaseCalibrator
from ._core.checks import POSITIVE, check_numbers
from ._core.docs import fill_docstring
from ._core.scores import Scores
from ._core.steps import Affine, Chain, Clip, LogSoftmax, Read, Softmax, Step
from ._solvers.softmax_regression import LARGE, fit_softmax_regression
from ._solvers.temperature import fit_temperature

# Keeps coefficients that have no penalty finite on separable data. It is added to
# the summed loss, for scores on the scale that temperature scaling gives them.
_WEAK_PRIOR = 1e-2
_MAX_MATRIX_CLASSES = 2000


class _LinearScaling(BaseCalibrator):
    """A softmax of an affine function of the scores."""

    _parameter_constraints: ClassVar[dict[str, list]] = {
        **BaseCalibrator._parameter_constraints,
        "penalty": [StrOptions({"structured"}), None],
        "alpha": [Interval(Real, 0, None, closed="left")],
    }
    _is_matrix: ClassVar[bool]

    def __init__(
        self,
        estimator: Any,
        *,
        penalty: str | None = "structured",
        alpha: float = 1.0,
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
        )
        self.penalty = penalty
        self.alpha = alpha

    def _describe_features(self) -> Step:
        if self.temperature_ is None:
            return Read("logits")
        return Chain(Read("logits"), Affine(1 / self.temperature_), LogSoftmax())

    def _penalties(self, n_classes: int, scale: float) -> NDArray:
        """Return the factor on each squared coefficient, for features over `scale`."""
        strength = 0.0 if self.penalty is None else self.alpha * n_classes
        slopes = np.full((1, n_classes), strength * (self.penalty == "structured"))
        if self._is_matrix:
            mixing = strength * (n_classes - 1) / scale**2
            slopes = np.where(np.eye(n_classes, dtype=bool), slopes, mixing)
        return np.maximum(
            np.vstack([slopes, np.full(n_classes, strength)]), _WEAK_PRIOR
        )

    def _fit_map(self, scores: Scores, y: NDArray, weight: NDArray) -> None:
        n_classes, scale, slope = scores.n_classes, 1.0, 1.0
        self.temperature_: float | None = None if self.penalty is None else 1.0
        if self.penalty == "structured":
            self.temperature_ = fit_temperature(scores, y, weight)
        else:
            with quiet():
                temperature = fit_temperature(scores, y, weight)
            # Scores that no temperature suits may still suit a matrix.
            spread = sum(weight[r] @ c.logits().std(axis=1) for r, c in scores.chunks())
            scale = min(temperature, 3 * spread / weight.sum()) or 1.0
            slope = scale / temperature

        is_large = weight.sum() * n_classes > LARGE and scores.values.size > 1000
        dtype = np.float32 if is_large else np.float64
        features = self._describe_features()
        x = stack_chunks(
            ((features(c) / scale).astype(dtype) for _, c in scores.chunks()),
            len(y),
        )
        identity = np.eye(n_classes) if self._is_matrix else np.ones(n_classes)
        start = np.vstack([slope * identity, np.zeros(n_classes)])
        coef = fit_softmax_regression(
            x, y, weight, start, self._penalties(n_classes, scale)
        )
        self.coef_ = (coef[:-1].T if self._is_matrix else coef[0]) / scale
        self.intercept_ = coef[-1].copy()

    def _check_loaded(self) -> None:
        shape = self.classes_.shape
        check_numbers("coef_", self.coef_, shape * 2 if self._is_matrix else shape)
        check_numbers("intercept_", self.intercept_, shape)
        if self.temperature_ is not None:
            check_numbers("temperature_", self.temperature_, (), POSITIVE)

    def _describe_map(self) -> Step:
        affine = Affine(self.coef_.T, self.intercept_)
        return Chain(self._describe_features(), affine, Softmax(), Clip())


@fill_docstring
class VectorScaling(_LinearScaling):
    """Give each class its own scale and bias: ``softmax(coef * x + intercept)``.

    Parameters
    ----------
    %(estimator)s
    penalty : "structured" or None, default="structured"
        With ``"structured"``, `x` is the log-probabilities after temperature scaling,
        and ``n_classes * (|coef - 1|^2 + |intercept|^2)`` is added to the summed log
        loss. With None, `x` is the logits, and only a very weak prior remains.
    alpha : float, default=1.0
        A factor on the penalty.
    %(common)s

    Attributes
    ----------
    coef_, intercept_ : ndarray of shape (n_classes,)
        The scale and bias of each class.
    temperature_ : float or None
        The temperature of the log-probabilities `x`; None if `x` is the logits.
    %(attributes)s

    References
    ----------
    C. Guo, G. Pleiss, Y. Sun and K. Q. Weinberger, "On calibration of modern neural
    networks", ICML 2017.

    E. Berta, D. Holzmüller, M. I. Jordan and F. Bach, "Structured matrix scaling for
    multi-class calibration", 2026.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skcredal import VectorScaling
    >>> VectorScaling(GaussianNB()).fit(*load_iris(return_X_y=True)).coef_.shape
    (3,)
    """

    _is_matrix = False


@fill_docstring
class MatrixScaling(_LinearScaling):
    """Let every score bear on every class: ``softmax(coef @ x + intercept)``.

    It takes at most 2,000 classes.

    Parameters
    ----------
    %(estimator)s
    penalty : {"structured", "odir"} or None, default="structured"
        ``"structured"`` is as in :class:`VectorScaling`, and also adds
        ``n_classes * (n_classes - 1)`` times the squares of the off-diagonal entries.
        ``"odir"`` (Dirichlet calibration) takes the log-probabilities as `x` and
        leaves the diagonal free. With None, `x` is the logits and only a very weak
        prior remains, which needs many rows for each entry of the matrix.
    alpha : float, default=1.0
        A factor on the penalty.
    %(common)s

    Attributes
    ----------
    coef_ : ndarray of shape (n_classes, n_classes)
        The matrix, with a row for each output.
    intercept_ : ndarray of shape (n_classes,)
        The bias of each class.
    temperature_ : float or None
        The temperature of the log-probabilities `x`; None if `x` is the logits.
    %(attributes)s

    References
    ----------
    M. Kull et al., "Beyond temperature scaling: obtaining well-calibrated multiclass
    probabilities with Dirichlet calibration", NeurIPS 2019.

    E. Berta, D. Holzmüller, M. I. Jordan and F. Bach, "Structured matrix scaling for
    multi-class calibration", 2026.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skcredal import MatrixScaling
    >>> MatrixScaling(GaussianNB()).fit(*load_iris(return_X_y=True)).coef_.shape
    (3, 3)
    """

    _parameter_constraints: ClassVar[dict[str, list]] = {
        **_LinearScaling._parameter_constraints,
        "penalty": [StrOptions({"structured", "odir"}), None],
    }
    _is_matrix = True

    def _check_options(self, n_classes: int) -> None:
        if n_classes > _MAX_MATRIX_CLASSES:
            raise ValueError(
                f"MatrixScaling has a limit of {_MAX_MATRIX_CLASSES} classes, as its "
                f"memory grows with their square, but there are {n_classes}. Use "
                "VectorScaling."
            )
