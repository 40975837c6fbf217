"""What a fitted calibrator predicts, from one classifier or from those of the folds."""

from abc import ABCMeta, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.metaestimators import available_if

from ..._meta.responses import classifier_proba
from ..._meta.source import read_scores
from ..._meta.wrapper import WrapperMixin
from ..._utils.chunks import input_chunks, row_chunks, stack_chunks
from ..._utils.probabilities import normalize_rows
from ..._utils.validation import num_rows
from ...credal import CredalSet
from ...credal._mixin import CredalMixin
from ...credal._predict import predict_credal_set
from .fold_models import move_bound, pool_bounds, pool_probabilities
from .reader import ScoreReader, respond
from .scores import Scores, join_scores
from .steps import Chain, Step

# Each calibrator's steps, with a snapshot of the values that they were built from. They
# are kept outside it, so that predicting changes no state.
_BUILT: WeakKeyDictionary[Any, tuple[list[Any], dict[str, Step]]] = WeakKeyDictionary()
_NO_MAP = ("estimator", "estimator_", "estimators_", "cv", "cv_results_", "_columns_")


def _snapshot(values: Iterable[Any], into: list[Any]) -> list[Any]:
    """List the content of attributes, so that a change in place shows too."""
    for value in values:
        kind = type(value)
        if kind is np.ndarray:
            into += id(value), value.tobytes()
        elif kind is list or kind is dict:
            _snapshot(value.values() if kind is dict else value, into)
        elif isinstance(value, float | int | str):
            into.append(value)
        elif "_reader_" in getattr(value, "__dict__", ()):
            _snapshot(vars(value).values(), into)
        else:
            into.append(id(value))
    return into


class CalibratedMixin(CredalMixin, WrapperMixin):
    """The methods of a wrapper that follow from its own `predict_proba`."""

    classes_: NDArray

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
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    @available_if(lambda self: self._is_credal() or self._wraps_method("predict_set"))
    def predict_set(self, X: Any) -> NDArray:
        """Predict a set of classes for each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Input as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            A boolean mask: the classes that no other class beats throughout the
            credal set, or else the set of a wrapped conformal classifier.
        """
        if self._is_credal():
            return CredalMixin.predict_set(self, X)
        return self._delegate("predict_set", X)


class PredictionMixin(CalibratedMixin, metaclass=ABCMeta):
    """Read the scores of new rows as in `fit`, and pass them through the map."""

    _reader_: ScoreReader
    _has_intervals = False

    @abstractmethod
    def _describe_map(self) -> Step:
        """Build the steps from `Scores` to probabilities from the fitted attributes."""

    def _steps(self, describe: Callable[[], Step]) -> Step:
        """Reuse a method's steps, which take longer to build than to run on a row."""
        state = _snapshot((v for k, v in vars(self).items() if k not in _NO_MAP), [])
        known, steps = _BUILT.get(self, ([], {}))
        if known != state:
            _BUILT[self] = state, (steps := {})
        if describe.__name__ not in steps:
            steps[describe.__name__] = describe()
        return steps[describe.__name__]

    def _apply_map(self, scores: Scores) -> NDArray:
        """Return the calibrated probabilities of a chunk of rows."""
        return self._steps(self._describe_map)(scores)

    def _fitted_models(self) -> list[Any]:
        return getattr(self, "estimators_", None) or super()._fitted_models()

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
            *(Chain(c._reader_.as_step(), c._describe_map()) for c in self._stages())
        )

    def _score_chunks(self, X: Any) -> Iterator[tuple[Any, Scores]]:
        """Yield successive chunks of X with their scores, model after model."""
        self._check_fitted()
        reader, n_classes = self._reader_, len(self.classes_)
        if reader.method is None:
            values = read_scores(self, X, reader.columns, reader.is_logits)
            for rows in row_chunks(len(values), 64 * n_classes):
                yield None, reader.read(values[rows], rows.start)
            return
        self._check_columns(X)
        models, first_row = self._fitted_models(), 0
        for chunk in input_chunks(X, 32 * n_classes * len(models)):
            responses = [respond(reader.method, model, chunk) for model in models]
            yield chunk, join_scores([reader.read(r, first_row) for r in responses])
            first_row += len(responses[0])

    def _map_chunks(
        self,
        X: Any,
        function: Callable[[Scores], NDArray],
        pool: Callable[[NDArray], NDArray] = pool_probabilities,
    ) -> Iterator[NDArray]:
        """Yield a function of the scores of X; `pool` combines the fold models'."""
        return (self._pool(function(s), pool) for _, s in self._score_chunks(X))

    def _pool(
        self, values: NDArray, pool: Callable[[NDArray], NDArray] = pool_probabilities
    ) -> NDArray:
        """Combine the results of the fold models, whose rows follow one another."""
        if (n_models := len(self._fitted_models())) > 1:
            return pool(values.reshape(n_models, -1, values.shape[1]))
        return values

    def _map_scores(self, X: Any, *functions: Any) -> NDArray:
        """Join the chunks of `_map_chunks`."""
        return stack_chunks(self._map_chunks(X, *functions), num_rows(X))

    def predict(self, X: Any) -> NDArray:
        # Chunk by chunk, so that the probabilities of a large input are never held.
        self._check_fitted()
        best = (
            p.argmax(axis=1)
            for p in self._map_chunks(X, self._steps(self._describe_map))
        )
        return self.classes_[stack_chunks(best, num_rows(X))]

    predict.__doc__ = CalibratedMixin.predict.__doc__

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
        self._check_fitted()
        return self._map_scores(X, self._steps(self._describe_map))

    def _is_credal(self) -> bool:
        return self._has_intervals or self._wraps_method("predict_credal_set")

    def _credal_chunks(self, X: Any) -> Iterator[CredalSet]:
        wraps_sets = self._wraps_method("predict_credal_set")
        for chunk, scores in self._score_chunks(X):
            wrapped = self._wrapped_bounds(chunk, scores) if wraps_sets else None
            yield CredalSet(*self._bounds(scores, wrapped))

    def _bounds(self, scores: Scores, wrapped: Any) -> tuple[NDArray, NDArray]:
        """Join the map's own bounds with those from `_wrapped_bounds`, unless None."""
        proba = self._apply_map(scores)
        lower, upper = self._apply_intervals(scores, proba)
        if wrapped is not None:
            low, high, before = wrapped
            lower = np.minimum(lower, move_bound(low, before, proba))
            upper = np.maximum(upper, move_bound(high, before, proba))
        lower, upper = np.minimum(lower, proba), np.maximum(upper, proba)
        if (n_models := len(self._fitted_models())) <= 1:
            return lower, upper
        shape = n_models, -1, proba.shape[1]
        return pool_bounds(*(part.reshape(shape) for part in (lower, upper, proba)))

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
