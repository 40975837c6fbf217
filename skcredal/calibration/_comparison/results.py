"""The candidates' scores on held-out rows, and the table of them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin

from ..._meta.folds import Split
from .._core.inner import InnerData
from .contest import Trial


class _Echo(ClassifierMixin, BaseEstimator):
    """Shows held-out probabilities to a scorer as a classifier's output."""

    def __init__(self, classes: NDArray) -> None:
        self.classes = self.classes_ = classes

    def predict_proba(self, X: NDArray) -> NDArray:
        return X

    def predict(self, X: NDArray) -> NDArray:
        return self.classes_[X.argmax(axis=1)]


class HeldOut:
    """The trials of the candidates that ran on every fold, pooled over the folds.

    Without a `scorer`, the score is minus the log loss.
    """

    def __init__(
        self,
        trials: list[dict[str, Trial]],
        folds: list[Split],
        data: InnerData,
        classes: NDArray,
        scorer: Callable[..., float] | None,
    ) -> None:
        self.trials, self.classes, self.scorer = trials, classes, scorer
        self.names = [name for name in trials[0] if all(name in t for t in trials)]
        rows = np.concatenate([test for _, test in folds])
        self.y, self.weight = classes[data.y[rows]], data.weight[rows]
        ends = np.cumsum([len(test) for _, test in folds])
        self.parts = np.split(np.arange(len(rows)), ends[:-1])

        in_turn = (fold[name] for name in self.names for fold in trials)
        likelihoods, probas, _ = zip(*in_turn, strict=True)
        self.likelihood = np.concatenate(likelihoods).reshape(-1, len(rows)).T
        self.outputs: NDArray = self.likelihood.T
        if scorer is not None:
            self.outputs = np.concatenate(probas).reshape(-1, len(rows), len(classes))
        self.scores = np.array([self._score(output) for output in self.outputs])

    def _score(self, output: NDArray, part: Any = slice(None)) -> float:
        weight = self.weight[part]
        if self.scorer is None:
            return float(np.average(np.log(output), weights=weight))
        weights = {} if (self.weight == 1).all() else {"sample_weight": weight}
        with config_context(enable_metadata_routing=False):
            return self.scorer(_Echo(self.classes), output, self.y[part], **weights)

    def _score_fold(self, trial: Trial | None, part: NDArray) -> float:
        if trial is None:
            return np.nan
        try:
            return self._score(
                trial.likelihood if trial.proba is None else trial.proba, part
            )
        except ValueError:
            # A metric such as the AUC is undefined on a tiny fold.
            return np.nan

    def score_mixture(self, shares: NDArray) -> float:
        """Score the candidates' predictions, mixed in these shares."""
        return self._score(np.tensordot(shares, self.outputs, 1))

    def table(
        self, names: list[str], shares: NDArray, notes: dict[str, str]
    ) -> dict[str, NDArray]:
        """Make `cv_results_`, with rows also for the `names` that did not finish."""

        def column(values: NDArray, fill: float = np.nan) -> NDArray:
            full = np.full(len(names), fill)
            full[np.isin(names, self.names)] = values
            return full

        ranks = rankdata(-self.scores, method="min")
        by_fold = np.array(
            [
                [self._score_fold(fold.get(name), part) for name in names]
                for fold, part in zip(self.trials, self.parts, strict=True)
            ]
        )
        seconds = [
            [t[name].seconds for t in self.trials if name in t] for name in names
        ]
        return {
            "name": np.array(names),
            "mean_test_score": column(self.scores),
            "rank_test_score": column(ranks, len(self.names) + 1),
            "weight": column(shares, 0.0),
            "note": np.array([notes.get(name, "") for name in names]),
            "mean_fit_time": np.array([np.mean(row or np.nan) for row in seconds]),
            "std_test_score": by_fold.std(axis=0),
            **{f"split{i}_test_score": row for i, row in enumerate(by_fold)},
        }
