"""Centred scaling, for scores with a large bias for each class."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import minimize

from .._meta.source import ScoreClassifier
from .._meta.wrapper import check_order_of_columns, is_fixed, record_columns
from .._utils.numerics import at_labels, log_softmax
from .._utils.probabilities import sum_tolerance
from .._utils.validation import atomic_fit, check_sample_weight
from ._core.base import BaseCalibrator
from ._core.checks import POSITIVE, check_numbers
from ._core.docs import fill_docstring
from ._core.reader import ScoreReader, resolve_response_method, respond_in_fit
from ._core.rows import sample_rows
from ._core.scores import Scores
from ._core.steps import Affine, Chain, Clip, Read, Softmax, Step
from ._solvers.temperature import NEGLIGIBLE_GAP

# A class's own rows are pooled with so many rows of an average class: for its own
# score, and for the other classes' scores.
_PRIOR_ROWS = 5
_PRIOR_ROWS_OF_CENTROID = 15
# Student's t priors, with 4 degrees of freedom, on the logarithm of the slope of the
# standardised scores, and on the share of the bias that is taken out.
_PRIOR_CENTRE = np.array([np.log(2), 1.0])
_PRIOR_SCALE = np.array([0.35, 0.1])
# Those two numbers, and the floor for zeros, are fitted on so many scores at most.
_MOST_SCORES = 2**21


@fill_docstring
class CenteredScaling(BaseCalibrator):
    """Subtract a bias from each class's score: ``softmax((z - bias) / T)``.

    A language model favours some labels whatever the text says, for example the short
    ones. A few labelled rows cannot show that class by class, but the scores' own
    means do, also for a class without any labelled row.

    Without labels, the bias is each class's mean score and `T` is 1. **That assumes
    classes of about equal size**, since it takes a common class for a favoured one.
    With labels, the bias is midway between a class's mean score on its own rows and on
    the others, and allows for the classes' sizes. Only two numbers are then fitted by
    likelihood: `T`, and how much of that bias to take out.

    A score of ``-inf``, as from an API that returns only its top few
    log-probabilities, is read as lying below the other scores of its row.

    Parameters
    ----------
    %(estimator)s
    %(common)s

    Attributes
    ----------
    bias_ : ndarray of shape (n_classes,)
        What is subtracted from each class's logit. It sums to 0.
    temperature_ : float
        The temperature of the centred scores.
    %(attributes)s

    References
    ----------
    H. Zhou et al., "Batch calibration: rethinking calibration for in-context learning
    and prompt engineering", ICLR 2024.

    Examples
    --------
    The first label always has the higher score, but less so in the last two rows.

    >>> from skcredal import CenteredScaling
    >>> scores = [[-1.0, -9.0], [-2.0, -9.0], [-3.0, -6.0], [-3.0, -5.0]]
    >>> model = CenteredScaling("logits", classes=["bug", "feature request"])
    >>> model.fit(scores).predict(scores).tolist()
    ['bug', 'bug', 'feature request', 'feature request']
    """

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Fit the bias and the temperature, or without labels only the bias.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            The classifier's input, or the scores if `estimator` is a string.
        y : array-like of shape (n_samples,), default=None
            The labels. Precomputed scores and frozen classifiers can do without. The
            classes of such scores are then `classes`, or else 0, 1, ...
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts, for the classifier and for the map.
        **params : dict
            ``groups`` for the splitter, and arguments of the classifier's `fit`.
            With metadata routing enabled, they go where they are requested.

        Returns
        -------
        self : object
            The fitted calibrator.
        """
        if y is None and is_fixed(self.estimator):
            self._fit_unlabelled(X, sample_weight)
        else:
            self._fit(X, y, sample_weight, params)
        return self

    @atomic_fit
    def _fit_unlabelled(self, X: Any, sample_weight: ArrayLike | None) -> None:
        method = resolve_response_method(self.estimator, self.response_method)
        if method is None:
            model = ScoreClassifier(self.estimator, self.classes).fit(X)
            columns, is_logits = model.columns_, self.estimator == "logits"
        else:
            check_order_of_columns(model := self.estimator, X)
            self.estimator_ = model
            columns, is_logits = np.asarray(model.classes_), "decision" in method
        values = respond_in_fit(method, model, X)
        record_columns(self, X, model)
        tolerance = 0.0 if is_logits else sum_tolerance(values)
        reader = ScoreReader(method, columns, is_logits, tolerance)
        scores = reader.read(values)
        weight = check_sample_weight(sample_weight, len(scores))
        weight = np.ones(len(scores)) if weight is None else weight
        scores, weight = scores[weight > 0], weight[weight > 0]
        if len(scores) < 2:
            raise ValueError(
                "Without labels the bias is the mean over the rows, but X has 1 "
                "sample. Pass several rows for each class."
            )
        scores = _floor_below_rows(scores)
        bias = sum(weight[rows] @ _row_centred(c) for rows, c in scores.chunks())
        self.classes_, self._reader_ = np.sort(columns), reader.with_floor_of(scores)
        self.bias_, self.temperature_ = bias / weight.sum(), 1.0

    def _fit_map(self, scores: Scores, y: NDArray, weight: NDArray) -> None:
        # A forest's zero is a small probability, and an API's is a score that was cut
        # off. The likelihood tells which these are.
        readings = [scores]
        if scores.has_zeros and scores.n_classes > 2:
            readings.append(_floor_below_rows(scores))
        fits = [_fit_centred(reading, y, weight) for reading in readings]
        best = int(np.argmin([fit.loss for fit in fits]))
        self._reader_ = self._reader_.with_floor_of(readings[best])
        self.bias_, self.temperature_ = fits[best].bias, fits[best].temperature

    def _describe_map(self) -> Step:
        affine = Affine(1 / self.temperature_, -self.bias_ / self.temperature_)
        return Chain(Read("logits"), affine, Softmax(), Clip())

    def _check_loaded(self) -> None:
        check_numbers("bias_", self.bias_, self.classes_.shape)
        check_numbers("temperature_", self.temperature_, (), POSITIVE)


class CentroidScaling(CenteredScaling):
    """The candidate that also learns which labels rise together, from a few rows.

    Before centring, a row is compared with each class's mean row, as in a nearest
    centroid classifier. The centroids are shrunk towards those that `CenteredScaling`
    assumes, where only a class's own score is raised. Matrix scaling learns the same
    better, but needs several rows for each class.
    """

    def _fit_map(self, scores: Scores, y: NDArray, weight: NDArray) -> None:
        super()._fit_map(scores, y, weight)
        reader = self._reader_
        scores = replace(scores, log_floor=reader.log_floor, add_floor=reader.add_floor)
        others, lead = _mean_scores(scores, y, weight)
        logits, identity = _row_centred(scores), np.eye(scores.n_classes)
        members = identity[y] * weight[:, None]
        shifts = (logits - others).T @ members * (1 - identity)
        shifts /= members.sum(axis=0) + _PRIOR_ROWS_OF_CENTROID
        centroids = shifts + max(lead.mean(), 0) * identity
        centroids -= centroids.mean(axis=0)
        self.centroids_ = centroids / (np.abs(centroids).max() or 1.0)
        fit = _fit_centred(Scores(logits @ self.centroids_, True), y, weight)
        self.bias_, self.temperature_ = fit.bias, fit.temperature

    def _describe_map(self) -> Step:
        scale = 1 / self.temperature_
        affine = Affine(self.centroids_ * scale, -self.bias_ * scale)
        return Chain(Read("logits"), affine, Softmax(), Clip())

    def _check_loaded(self) -> None:
        super()._check_loaded()
        check_numbers("centroids_", self.centroids_, self.classes_.shape * 2)


class _Fit(NamedTuple):
    """A fitted map, and its mean log loss with the priors."""

    bias: NDArray
    temperature: float
    loss: float


def _row_centred(scores: Scores) -> NDArray:
    """Return the logits without each row's own level, which the softmax ignores."""
    logits = scores.logits()
    return logits - logits.mean(axis=1, keepdims=True)


def _floor_below_rows(scores: Scores) -> Scores:
    """Read a zero as a score that was cut off, just below the least of its row.

    A row may hold one score only, which says nothing of where the cut was. So a zero is
    also below the upper quartile of the other rows' least scores. With two classes it
    is below all of them, which keeps the ranking.
    """
    logs = scores[sample_rows(len(scores), _sample_size(scores))].raw_log_proba()
    is_kept = np.isfinite(logs)
    least = np.where(is_kept, logs, 0).min(axis=1)[is_kept.sum(axis=1) > 1]
    level = np.quantile(least, 0.75 * (scores.n_classes > 2)) if len(least) else -2
    return replace(scores, log_floor=float(level) - 1, add_floor=False)


def _sample_size(scores: Scores) -> int:
    return max(500, _MOST_SCORES // scores.n_classes)


def _mean_scores(
    scores: Scores, y: NDArray, weight: NDArray
) -> tuple[NDArray, NDArray]:
    """Return each class's mean score on others' rows, and the lead of its own rows.

    Unlike the mean over all rows, neither depends on how many rows the class has. The
    lead is shrunk towards that of all classes, since a class's own rows may be few.
    """
    total, own = np.zeros((2, scores.n_classes))
    for rows, chunk in scores.chunks():
        logits = _row_centred(chunk)
        total += weight[rows] @ logits
        own += np.bincount(y[rows], weight[rows] * at_labels(logits, y[rows]), len(own))
    counts = np.bincount(y, weight, len(own))
    others = (total - own) / np.maximum(weight.sum() - counts, 1e-9 * weight.sum())
    lead = own - counts * others
    lead = (lead + _PRIOR_ROWS * lead.sum() / weight.sum()) / (counts + _PRIOR_ROWS)
    return others, lead


def _log_class_sizes(counts: NDArray) -> NDArray:
    """Estimate the log of the classes' sizes, taking unevenness by chance for none.

    This is the James-Stein estimate, with a row added to each class.
    """
    excess, n_free = counts - counts.mean(), len(counts) - 1
    chi_square = excess @ (excess / counts.mean())
    return np.log1p(counts - excess * n_free / max(chi_square, n_free))


def _fit_centred(scores: Scores, y: NDArray, weight: NDArray) -> _Fit:
    """Fit ``softmax(slope * (z - share * midpoints) + share * log(sizes))``.

    With a share of 1 that is the rule of linear discriminant analysis, and with 0 it is
    temperature scaling.
    """
    others, lead = _mean_scores(scores, y, weight)
    midpoints = others + lead / 2
    log_sizes = _log_class_sizes(np.bincount(y, weight, scores.n_classes))
    index = sample_rows(len(y), _sample_size(scores))
    logits, y, n_rows = _row_centred(scores[index]), y[index], weight.sum()
    weight = weight[index] / weight[index].sum()
    spread = np.sqrt(weight @ (logits - midpoints).var(axis=1))
    spread = spread if spread > NEGLIGIBLE_GAP + 1e-12 * np.ptp(midpoints) else 1.0

    def loss(coef: NDArray) -> tuple[float, NDArray]:
        slope, share = np.exp(coef[0]) / spread, coef[1]
        scaled = slope * (logits - share * midpoints)
        log_proba = log_softmax(scaled + share * log_sizes)
        error = np.exp(log_proba)
        error[np.arange(len(y)), y] -= 1
        gradient = [
            np.einsum("n,nk,nk->", weight, error, scaled),
            weight @ error @ (log_sizes - slope * midpoints),
        ]
        t = (coef - _PRIOR_CENTRE) / _PRIOR_SCALE
        return (
            2.5 * np.log1p(t**2 / 4).sum() / n_rows - weight @ at_labels(log_proba, y),
            gradient + 5 * t / (4 + t**2) / _PRIOR_SCALE / n_rows,
        )

    bounds = [(-10, 50), (-10, 10)]
    best = minimize(loss, _PRIOR_CENTRE, jac=True, bounds=bounds, tol=1e-13)
    temperature = float(spread * np.exp(-best.x[0]))
    bias = best.x[1] * (midpoints - temperature * log_sizes)
    return _Fit(bias - bias.mean(), temperature, best.fun)
