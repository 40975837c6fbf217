"""The rows and folds on which every correction is fitted and judged."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._meta.folds import Split
from ..._utils.numerics import at_labels, log_softmax

# Folds stop once they have tested this many rows, which is enough to judge by.
_ENOUGH_ROWS = 50_000
# From this many scores on, the fits work in float32.
_LARGE = 8_000


class Candidate(NamedTuple):
    """One kind of correction, at the setting that cross-validation chose."""

    term: Any
    """The correction fitted on all rows, as a dict of arrays."""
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
        # A change of slope turns the scores about the point where they are most in
        # doubt, which keeps it apart from a change of intercept.
        doubt = self.curvature.sum(axis=0) * weight + 1e-12
        self.pivot = doubt @ log_proba / doubt.sum()
        self.lever = self.scores - self.pivot.astype(self.dtype)[:, None]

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


def slope_curvature(proba: NDArray, lever: NDArray) -> NDArray:
    """Return the loss's second derivative in the slope: the variance of the scores."""
    mean = (proba * lever).sum(axis=-2, keepdims=True)
    return (proba * (lever - mean) ** 2).sum(axis=-2)
