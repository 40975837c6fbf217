"""The classifiers of the folds: fitting them, and combining their predictions."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.utils import indexable

from ..._meta.fitting import Fold, cross_fit, fit_on_rows, is_pairwise, rows_that_count
from ..._meta.folds import Split
from ..._meta.routing import FitArguments
from ..._utils.numerics import clip_proba
from ..._utils.validation import to_numpy
from ..._utils.warnings import quiet
from .reader import Response
from .sources import respond_in_fit
from .steps import Chain, Clip, Elementwise, Softmax

# The fold models' probabilities are averaged between these two steps.
BEFORE_MEAN = Chain(Clip(), Elementwise("log"))
AFTER_MEAN = Chain(Softmax(), Clip())

# A fold model's offset is measured on at most this many of its training rows.
_OFFSET_ROWS = 1000


def pool_probabilities(proba: NDArray) -> NDArray:
    """Return the softmax of the mean log-probability over the first axis."""
    return AFTER_MEAN(BEFORE_MEAN(proba).mean(axis=0))


def pool_one_vs_rest(proba: NDArray) -> NDArray:
    """Pool each class against the rest, as `pool_probabilities` does two classes."""
    return clip_proba(expit(logit(clip_proba(proba)).mean(axis=0)))


@dataclass(frozen=True)
class FoldFitter:
    """An unfitted classifier, with all that it takes to fit and score it in folds."""

    estimator: Any
    method: str
    X: Any
    y: NDArray
    weight: NDArray | None
    arguments: FitArguments
    splits: list[Split]
    n_jobs: int | None

    def score_held_out(self, ensemble: bool) -> tuple[list[Any], list[Response]]:
        """Return the classifiers that will predict, and each fold's held-out scores."""
        model, folds = self._cross_fit(self.splits, refit=not ensemble)
        responses = [Response(f.response, f.classes, f.rows) for f in folds]
        if not ensemble:
            return [model], responses
        pairs = zip(folds, self._training_rows(), strict=True)
        return [self._complete(fold.model, train) for fold, train in pairs], responses

    def score_training_rows(self) -> list[Response]:
        """Fit each fold's model again, and score a sample of its own training rows."""
        # One order for all folds makes their samples as alike as they can be.
        priority = np.random.default_rng(0).random(len(self.y))
        splits = [
            (train, train[np.argsort(priority[train])[:_OFFSET_ROWS]])
            for train in self._training_rows()
        ]
        with quiet():
            _, folds = self._cross_fit(splits, refit=False)
        return [Response(f.response, f.classes, f.rows) for f in folds]

    def fit_on_all_rows(self) -> Any:
        """Return the classifier fitted on every row that counts."""
        return self._fit(rows_that_count(self.estimator, self.weight))

    def _cross_fit(self, splits: list[Split], refit: bool) -> tuple[Any, list[Fold]]:
        return cross_fit(
            self.estimator,
            self.X,
            self.y,
            self.weight,
            splits,
            self.arguments,
            partial(respond_in_fit, self.method),
            self.n_jobs,
            refit=refit,
        )

    def _fit(self, rows: NDArray | None) -> Any:
        (X,) = indexable(to_numpy(self.X))
        with quiet():
            return fit_on_rows(self.estimator, X, self.y, rows, self.arguments)

    def _training_rows(self) -> list[NDArray]:
        """Return those of each fold that could score some held-out row."""
        y = self.y
        return [a for a, b in self.splits if np.isin(y[b], y[a]).any()]

    def _complete(self, model: Any, train: NDArray) -> Any:
        """Make a fold's model know every class, and take the same input as `fit`."""
        # A model that gives a class no probability would veto it in the ensemble.
        is_lacking = ~np.isin(self.y, self.y[train])
        if self.weight is not None:
            is_lacking &= self.weight > 0
        if is_lacking.any():
            train = np.union1d(train, np.flatnonzero(is_lacking))
            model = self._fit(train)
        if not is_pairwise(self.estimator):
            return model
        columns = ColumnTransformer(
            [("training_rows", "passthrough", train)], sparse_threshold=1.0
        )
        return Pipeline([("columns", columns.fit(self.X)), ("classifier", model)])
