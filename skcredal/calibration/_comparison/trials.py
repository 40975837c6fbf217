"""Candidate calibrators on held-out rows: their predictions and scores."""

from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin

from ..._meta.folds import Split
from ..._utils.numerics import at_labels
from .._core.base import BaseCalibrator
from .._core.inner import InnerData, predict_inner


class Trial(NamedTuple):
    """One candidate on one fold. `proba` is kept only if a scorer needs it."""

    likelihood: NDArray
    proba: NDArray | None
    seconds: float


def run_trial(
    candidate: BaseCalibrator, data: InnerData, fold: Split, keep_proba: bool
) -> Trial:
    """Fit a candidate on one side of a fold, and predict the other."""
    train, test = fold
    start = perf_counter()
    model = data.take(train).fit(candidate)
    seconds = perf_counter() - start
    proba = predict_inner(model, data.logits[test])
    likelihood = np.maximum(at_labels(proba, data.y[test]), np.finfo(np.float64).eps)
    return Trial(likelihood, proba if keep_proba else None, seconds)


class _Echo(ClassifierMixin, BaseEstimator):
    """Shows held-out probabilities to a scorer as a classifier's output."""

    def __init__(self, classes: NDArray) -> None:
        self.classes = self.classes_ = classes

    def predict_proba(self, X: NDArray) -> NDArray:
        return X

    def predict(self, X: NDArray) -> NDArray:
        return self.classes_[X.argmax(axis=1)]


class HeldOut:
    """The trials of every candidate in turn, pooled over the folds.

    Without a `scorer`, the score is minus the log loss.
    """

    def __init__(
        self,
        trials: list[Trial],
        folds: list[Split],
        data: InnerData,
        classes: NDArray,
        scorer: Callable[..., float] | None,
    ) -> None:
        self.classes, self.scorer = classes, scorer
        rows = np.concatenate([test for _, test in folds])
        self.y, self.weight = classes[data.y[rows]], data.weight[rows]
        ends = np.cumsum([len(test) for _, test in folds])
        self.parts = np.split(np.arange(len(rows)), ends[:-1])

        likelihoods, probas, seconds = zip(*trials, strict=True)
        self.likelihood = np.concatenate(likelihoods).reshape(-1, len(rows)).T
        self.seconds = np.reshape(seconds, (-1, len(folds))).mean(axis=1)
        self.outputs: NDArray = self.likelihood.T
        if scorer is not None:
            self.outputs = np.concatenate(probas).reshape(-1, len(rows), len(classes))
        self.scores = np.array([self._score(output) for output in self.outputs])

    def _score(self, output: NDArray, part: Any = slice(None)) -> float:
        output, weight = output[part], self.weight[part]
        if self.scorer is None:
            return float(np.average(np.log(output), weights=weight))
        weights = {} if (self.weight == 1).all() else {"sample_weight": weight}
        with config_context(enable_metadata_routing=False):
            return self.scorer(_Echo(self.classes), output, self.y[part], **weights)

    def _score_fold(self, output: NDArray, part: NDArray) -> float:
        try:
            return self._score(output, part)
        except ValueError:
            # A metric such as the AUC is undefined on a tiny fold.
            return np.nan

    def score_mixture(self, shares: NDArray) -> float:
        """Score the candidates' predictions, mixed in these shares."""
        return self._score(np.tensordot(shares, self.outputs, 1))

    def table(
        self, names: list[str], tried: list[str], shares: NDArray, notes: dict[str, str]
    ) -> dict[str, NDArray]:
        """Make `cv_results_`, with rows also for the `names` that were not tried."""

        def column(values: NDArray, fill: float = np.nan) -> NDArray:
            full = np.full(len(names), fill)
            full[np.isin(names, tried)] = values
            return full

        ranks = rankdata(-self.scores, method="min")
        by_fold = np.array(
            [[self._score_fold(o, part) for o in self.outputs] for part in self.parts]
        )
        return {
            "name": np.array(names),
            "mean_test_score": column(self.scores),
            "rank_test_score": column(ranks, len(tried) + 1),
            "weight": column(shares, 0.0),
            "note": np.array([notes.get(name, "") for name in names]),
            "mean_fit_time": column(self.seconds),
            "std_test_score": column(by_fold.std(axis=0)),
            **{f"split{i}_test_score": column(row) for i, row in enumerate(by_fold)},
        }
