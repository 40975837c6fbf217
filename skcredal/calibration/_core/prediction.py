"""What a fitted calibrator predicts, from one classifier or from those of the folds."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted, validate_data

from ..._meta.responses import classifier_proba
from ..._meta.wrapper import WrapperMixin
from ..._utils.chunks import input_chunks, row_chunks, stack_chunks
from ..._utils.probabilities import as_score_matrix, normalize_rows
from ..._utils.validation import num_rows
from ...credal import CredalSet
from ...credal._mixin import CredalMixin
from ...credal._predict import predict_credal_set
from .fold_models import pool_probabilities
from .intervals import move_bound
from .reader import ScoreReader, check_width, respond
from .scores import Scores, join_scores, warn_if_probabilities
from .steps import Chain, StepsMixin


class PredictionMixin(StepsMixin, CredalMixin, WrapperMixin):
    """Read the scores of new rows as in `fit`, and pass them through the map."""

    classes_: NDArray
    _reader_: ScoreReader
    _has_intervals = False

    def _apply_intervals(
        self, scores: Scores, proba: NDArray
    ) -> tuple[NDArray, NDArray]:
        """Return the map's own bounds around `proba`, if it `_has_intervals`."""
        return proba, proba

    def _stages(self) -> list["PredictionMixin"]:
        """Return the calibrators that scores pass through, with this one last."""
        inner = getattr(self, "estimator_", None)
        is_chain = isinstance(inner, PredictionMixin) and "estimators_" not in vars(
            inner
        )
        return [*inner._stages(), self] if is_chain else [self]  # type: ignore[union-attr]

    def _score_steps(self) -> Chain:
        """Return the steps from an array of the first stage's scores to the output."""
        return Chain(
            *(Chain(c._reader_.as_step(), c._map_steps()) for c in self._stages())
        )

    def _check_fitted(self) -> None:
        # check_is_fitted builds the tags, which takes as long as the map of one row.
        if not hasattr(self, "_reader_"):
            check_is_fitted(self, "_reader_")

    def _score_chunks(self, X: Any) -> Iterator[tuple[Any, Scores]]:
        """Yield successive chunks of X with their scores, model after model."""
        self._check_fitted()
        reader, n_classes = self._reader_, len(self.classes_)
        if reader.method is None:
            validate_data(self, X, skip_check_array=True, ensure_2d=False, reset=False)
            values = as_score_matrix(X, "X")
            check_width(values, n_classes, "X")
            if reader.is_logits:
                warn_if_probabilities(values)
            for rows in row_chunks(len(values), 64 * n_classes):
                yield None, reader.read(values[rows], rows.start)
            return
        models, first_row = self._fitted_models(), 0
        for chunk in input_chunks(X, 32 * n_classes * len(models)):
            responses = [respond(reader.method, model, chunk) for model in models]
            yield chunk, join_scores([reader.read(r, first_row) for r in responses])
            first_row += len(responses[0])

    def _by_model(
        self, function: Callable[[Scores], NDArray], scores: Scores
    ) -> NDArray:
        """Apply a function to a chunk's scores, and give each model its own block."""
        values = function(scores)
        return values.reshape(len(self._fitted_models()) or 1, -1, values.shape[1])

    def _map_chunks(
        self,
        X: Any,
        function: Callable[[Scores], NDArray],
        pool: Callable[[NDArray], NDArray] = pool_probabilities,
    ) -> Iterator[NDArray]:
        for _, scores in self._score_chunks(X):
            blocks = self._by_model(function, scores)
            yield blocks[0] if len(blocks) == 1 else pool(blocks)

    def _map_scores(
        self,
        X: Any,
        function: Callable[[Scores], NDArray],
        pool: Callable[[NDArray], NDArray] = pool_probabilities,
    ) -> NDArray:
        """Return a function of the scores of X; `pool` combines the fold models'."""
        self._check_fitted()
        return stack_chunks(self._map_chunks(X, function, pool), num_rows(X))

    def predict_proba(self, X: Any) -> NDArray:
        """Predict calibrated probabilities.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Input as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Probabilities as float64, with columns in the order of `classes_`.
        """
        return self._map_scores(X, self._apply_map)

    def predict_log_proba(self, X: Any) -> NDArray:
        """Predict the logarithm of the calibrated probabilities.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Input as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The logarithm of `predict_proba`.
        """
        proba = self.predict_proba(X)
        with np.errstate(divide="ignore"):
            return np.log(proba, out=proba)

    def predict(self, X: Any) -> NDArray:
        """Predict the class with the highest calibrated probability.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Input as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from `classes_`.
        """
        self._check_fitted()
        best = (proba.argmax(axis=1) for proba in self._map_chunks(X, self._apply_map))
        return self.classes_[stack_chunks(best, num_rows(X))]

    def _is_credal(self) -> bool:
        return self._has_intervals or self._wraps_method("predict_credal_set")

    def _credal_chunks(self, X: Any) -> Iterator[CredalSet]:
        for chunk, scores in self._score_chunks(X):
            proba = self._apply_map(scores)
            lower, upper = self._apply_intervals(scores, proba)
            if self._wraps_method("predict_credal_set"):
                low, high, before = self._wrapped_bounds(chunk, scores)
                lower = np.minimum(lower, move_bound(low, before, proba))
                upper = np.maximum(upper, move_bound(high, before, proba))
            lower, upper = np.minimum(lower, proba), np.maximum(upper, proba)
            if (n_models := len(self._fitted_models())) > 1:
                blocks = np.reshape(
                    [lower, upper, proba], (3, n_models, -1, proba.shape[1])
                )
                lower, upper = _pool_bounds(*blocks)
            yield CredalSet(lower, upper)

    def _wrapped_bounds(
        self, X: Any, scores: Scores
    ) -> tuple[NDArray, NDArray, NDArray]:
        """Return the bounds of credal classifiers, and their predictions."""
        models = self._fitted_models()
        sets = [predict_credal_set(model, X) for model in models]
        proba = scores.proba()
        if scores.is_logits:
            proba = np.vstack([normalize_rows(classifier_proba(m, X)) for m in models])
        lower, upper = (
            np.vstack([s.lower for s in sets]),
            np.vstack([s.upper for s in sets]),
        )
        return lower, upper, proba


def _pool_bounds(
    lower: NDArray, upper: NDArray, proba: NDArray
) -> tuple[NDArray, NDArray]:
    """Move each fold model's bounds to the pooled prediction, and average them."""
    pooled = pool_probabilities(proba)
    lower, upper = (move_bound(b, proba, pooled).mean(axis=0) for b in (lower, upper))
    return np.minimum(lower, pooled), np.maximum(upper, pooled)
