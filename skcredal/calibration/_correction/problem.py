"""The rows and folds on which every correction is fitted and judged."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from ..._meta.folds import Split
from ..._utils.numerics import at_labels, log_softmax

# Folds stop once they have tested this many rows, which is enough to judge by.
_ENOUGH_ROWS = 50_000
# From this many scores on, the fits work in float32.
_LARGE = 8_000


class Candidate(NamedTuple):
    """One kind of correction, at the setting that cross-validation chose."""

    term: Any
    """The correction fitted on all rows: a `Linear` or `Trees`."""
    held_out: NDArray
    """What each fold's fit adds to the log-probabilities of its tested rows."""
    setting: str


class Problem:
    """Calibrated held-out scores, their labels, and the fits to make on them.

    There is a fit for each fold and a last one on all rows. They differ only in the
    weights of the rows, so they are solved together, in the same matrix products.
    Arrays of scores have the shape (n_fits, n_classes, n_rows), in which sums over
    the classes are fast.
    """

    def __init__(
        self, log_proba: NDArray, y: NDArray, weight: NDArray, folds: list[Split]
    ) -> None:
        n_tested = np.cumsum([len(test) for _, test in reversed(folds)])
        folds = folds[-(int(np.searchsorted(n_tested, _ENOUGH_ROWS)) + 1) :]
        self.log_proba, self.y, self.weight, self.folds = log_proba, y, weight, folds
        self.n_rows, self.n_classes = log_proba.shape
        self.dtype: Any = np.float32 if log_proba.size >= _LARGE else np.float64

        self.fit_weight = np.zeros((len(folds) + 1, self.n_rows), dtype=self.dtype)
        self.fit_weight[-1] = weight
        for fit, (train, _) in enumerate(folds):
            self.fit_weight[fit, train] = weight[train]
        self.tested = np.concatenate([test for _, test in folds])
        self.fold = np.arange(len(folds)).repeat([len(test) for _, test in folds])
        # A row that several folds test is still one row of evidence.
        self.test_weight = weight[self.tested] / np.bincount(self.tested)[self.tested]

        self.scores = np.ascontiguousarray(log_proba.T, dtype=self.dtype)
        self.labels = (y == np.arange(self.n_classes)[:, None]).astype(self.dtype)
        self.proba = np.exp(self.scores)
        self.curvature = self.proba * (1 - self.proba)
        # A slope multiplies the scores after their mean is taken off. Weighting that
        # mean by the loss's curvature makes the slope orthogonal to the intercepts.
        information = self.curvature.sum(axis=0) * weight + 1e-12
        self.centre = information @ log_proba / information.sum()
        self.centred = self.scores - self.centre.astype(self.dtype)[:, None]

    @property
    def n_fits(self) -> int:
        return len(self.fit_weight)

    def with_scores(self, log_proba: NDArray) -> "Problem":
        """Return the same rows and folds with other scores."""
        return Problem(log_proba, self.y, self.weight, self.folds)

    def held_out(self, change: NDArray) -> NDArray:
        """Pick each tested row's change from the fit that did not see it."""
        return change[self.fold, :, self.tested].astype(np.float64)

    def losses(self, held_out: Any) -> NDArray:
        """Return the weighted log loss of each tested row after a change."""
        changed = log_softmax(self.log_proba[self.tested] + held_out)
        return -self.test_weight * at_labels(changed, self.y[self.tested])

    def evaluate(self, change: NDArray) -> tuple[float, NDArray]:
        """Return the summed training loss after a change, and the probabilities."""
        logits = change + self.scores
        logits -= logits.max(axis=1, keepdims=True)
        at_label = np.einsum("fkn,kn->fn", logits, self.labels)
        # The cut-off keeps float32 clear of denormal numbers, which are slow.
        proba = np.exp(np.maximum(logits, -40, out=logits), out=logits)
        total = proba.sum(axis=1)
        proba /= total[:, None]
        loss = np.sum(self.fit_weight * (np.log(total) - at_label), dtype=np.float64)
        return float(loss), proba


def slope_curvature(proba: NDArray, centred: NDArray) -> NDArray:
    """Return the loss's second derivative in the slope: the variance of the scores."""
    mean = (proba * centred).sum(axis=-2, keepdims=True)
    return (proba * (centred - mean) ** 2).sum(axis=-2)


def fit_factors(
    problem: Problem,
    changes: NDArray,
    bounds: list[tuple[float, float]],
    penalty: float = 1.0,
) -> NDArray:
    """Return the factors of held-out changes whose sum has the least loss.

    `changes` has shape (n_changes, n_tested, n_classes), and each has its `bounds`.
    The penalty, in nats for a factor of 1, shrinks the changes that save little and
    spreads the weight over those that do equally well.
    """
    changes = np.ascontiguousarray(changes.transpose(0, 2, 1))
    scores, labels = (
        problem.log_proba[problem.tested].T,
        problem.labels[:, problem.tested],
    )
    scores, weight = np.ascontiguousarray(scores), problem.test_weight

    def objective(factors: NDArray) -> tuple[float, NDArray]:
        logits = scores + np.tensordot(factors, changes, 1)
        logits -= logits.max(axis=0)
        proba = np.exp(logits)
        total = proba.sum(axis=0)
        loss = weight @ (np.log(total) - (logits * labels).sum(axis=0))
        gradient = np.tensordot(changes, (proba / total - labels) * weight, 2)
        return loss + penalty * factors @ factors, gradient + 2 * penalty * factors

    start = np.zeros(len(changes))
    return minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds).x
