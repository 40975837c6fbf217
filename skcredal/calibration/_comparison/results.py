"""The candidates' held-out likelihoods, their best mixture, and the table of scores."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from scipy.stats import rankdata
from sklearn import config_context

from ..._meta.folds import Split
from ..._meta.source import ScoreClassifier
from ..._utils.mixture import mixture_weights
from .._core.inner import InnerData

# The candidates' mean pseudo-count in the blend, how steeply a candidate's count falls
# with its log loss, and the least share that is kept.
_PRIOR = 0.3
_PRIOR_DECAY = 10
_LEAST_SHARE = 0.01


class Trial(NamedTuple):
    """One candidate on one fold. `proba` is kept only if a scorer needs it."""

    likelihood: NDArray
    proba: NDArray | None
    seconds: float


def _as_evidence(weight: NDArray) -> NDArray:
    """Scale down weights so large that the prior would be lost to rounding."""
    return weight * min(1.0, 1e8 / weight.sum())


def blend_shares(likelihood: NDArray, weight: NDArray) -> NDArray:
    """Return mixture weights, without those too small to be worth a prediction.

    `likelihood` has a row for each held-out label and a column for each candidate. A
    prior evens out the weights of candidates that do about equally well. It gives next
    to nothing to one that is far worse, which on a few rows would dilute the best.
    """
    mean_log = np.average(np.log(likelihood), axis=0, weights=weight)
    prior = _PRIOR * len(mean_log) * softmax(_PRIOR_DECAY * mean_log) + 1e-3
    shares = mixture_weights(likelihood, _as_evidence(weight), prior)[0]
    shares[shares < min(_LEAST_SHARE, shares.max())] = 0
    return shares / shares.sum()


def find_redundant(
    likelihood: NDArray, weight: NDArray, is_kept: NDArray, least_gain: float
) -> NDArray:
    """Mark the candidates that add less than `least_gain` to a blend's log-likelihood.

    A candidate's own score does not tell, since one that overfits can still be the
    most useful in a blend. They are removed one by one, the last and costliest first,
    so that one of two alike stays.
    """
    weight = _as_evidence(weight)

    def best_blend(is_in: NDArray) -> float:
        shares = mixture_weights(likelihood[:, is_in], weight, 0.01)[0]
        return float(weight @ np.log(likelihood[:, is_in] @ shares))

    is_in = np.full(len(is_kept), True)
    value = best_blend(is_in)
    for candidate in np.flatnonzero(~is_kept)[::-1]:
        is_in[candidate] = False
        without = best_blend(is_in)
        if without > value - least_gain:
            value = without
        else:
            is_in[candidate] = True
    return ~is_in


class PooledTrials:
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
            shown = ScoreClassifier("probabilities", self.classes).fit(output)
            return self.scorer(shown, output, self.y[part], **weights)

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
