"""The outputs that every credal estimator shares."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .._utils.chunks import stack_chunks
from .._utils.validation import num_rows
from ._set import CredalSet, Uncertainty

_if_credal = available_if(lambda self: self._is_credal())


class CredalMixin:
    """Derive every credal output from one hook, a chunk of rows at a time."""

    @abstractmethod
    def _credal_chunks(self, X: Any) -> Iterator[CredalSet]:
        """Validate `X` and yield the sets of successive chunks of its rows."""

    def _is_credal(self) -> bool:
        """Say whether the credal methods exist; wrappers ask what they wrap."""
        return True

    def _map_sets(self, X: Any, function: Callable[[CredalSet], NDArray]) -> NDArray:
        check_is_fitted(self)
        return stack_chunks(map(function, self._credal_chunks(X)), num_rows(X))

    def _uncertainty(self, X: Any, measure: str | None) -> Uncertainty:
        measure = "entropy" if measure is None else measure
        parts = self._map_sets(X, lambda s: np.column_stack(s.uncertainty(measure)))
        return Uncertainty(*parts.T)

    @_if_credal
    def predict_credal_set(self, X: Any) -> CredalSet:
        """Predict a set of plausible class distributions for each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Input as in `fit`.

        Returns
        -------
        CredalSet
            The sets, with columns in the order of `classes_`.
        """
        bounds = self._map_sets(X, lambda s: np.stack([s.lower, s.upper], axis=1))
        return CredalSet._from_reachable(bounds[:, 0], bounds[:, 1])

    @_if_credal
    def predict_interval(self, X: Any) -> NDArray:
        """Predict a probability interval for each class.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Input as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes, 2)
            Reachable lower and upper bounds, which enclose `predict_proba`.
        """
        return self._map_sets(X, lambda s: np.stack([s.lower, s.upper], axis=2))

    @_if_credal
    def predict_uncertainty(self, X: Any, measure: str | None = None) -> Uncertainty:
        """Split each row's uncertainty into an aleatoric and an epistemic part.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Input as in `fit`.
        measure : {"entropy", "hartley"}, default=None
            See :meth:`skcredal.CredalSet.uncertainty`. None is ``"entropy"``, but a
            wrapper that passes on another model's sets uses that model's default.

        Returns
        -------
        Uncertainty
            The named tuple ``(total, aleatoric, epistemic)`` of arrays, in bits.
        """
        return self._uncertainty(X, measure)

    @_if_credal
    def predict_set(self, X: Any) -> NDArray:
        """Mark the classes that no other class beats throughout the credal set.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Input as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            A boolean mask with at least one class in each row.
        """
        return self._map_sets(X, CredalSet.undominated)

    @_if_credal
    def score_samples(self, X: Any) -> NDArray:
        """Score how familiar each row is.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Input as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Minus the epistemic uncertainty, so that lower is more abnormal.
        """
        return -self.predict_uncertainty(X).epistemic
