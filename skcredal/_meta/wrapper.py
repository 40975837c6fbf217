"""The tags, routes and forwarded methods of every estimator that wraps classifiers."""

from copy import deepcopy
from numbers import Integral
from typing import Any

from numpy.typing import NDArray
from sklearn.base import MetaEstimatorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .._utils.state import VersionedMixin
from .unwrap import has_method, unwrap


def is_fixed(estimator: Any) -> bool:
    """Say whether there is nothing to fit: a frozen model, or precomputed scores."""
    return isinstance(estimator, str | FrozenEstimator)


def route_name(index: int) -> str:
    """Name the route to one of the wrapped classifiers."""
    return f"estimator_{index}" if index else "estimator"


class WrapperMixin(VersionedMixin, MetaEstimatorMixin):
    """Accept what the wrapped classifier accepts, and route metadata to it."""

    estimator: Any
    cv: Any
    # Every wrapper uses weights itself, so users need only request them further in.
    __metadata_request__fit = {"sample_weight": True}  # noqa: RUF012

    def _wrapped(self) -> list[Any]:
        """Return the classifiers that `fit` passes its arguments to."""
        return [self.estimator]

    def _splitter(self) -> Any:
        """Return the splitter that takes `groups`, or None if no rows are held out."""
        is_number = self.cv is None or isinstance(self.cv, Integral)
        return StratifiedGroupKFold() if is_number else self.cv

    def _inherit_features(self, estimator: Any) -> None:
        """Copy what a fitted estimator knows of its input columns."""
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(estimator, name):
                setattr(self, name, getattr(estimator, name))

    def _fitted_models(self) -> list[Any]:
        """Return the fitted classifiers that predict; none before `fit`."""
        if hasattr(self, "estimator_"):
            return [self.estimator_]
        return getattr(self, "estimators_", [])

    def _wraps_method(self, method: str) -> bool:
        """Say whether all the wrapped classifiers, fitted or not, offer `method`."""
        models = self._fitted_models() or self.estimator
        models = models if isinstance(models, list | tuple) else [models]
        return all(has_method(model, method) for model in models)

    @available_if(lambda self: self._wraps_method("predict_novelty"))
    def predict_novelty(self, X: Any) -> NDArray:
        """Predict how unfamiliar each row is to the wrapped classifier.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Input as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            The share of familiar rows that are less novel. With several fitted
            classifiers, such as fold models, the last one answers: a mean of their
            percentiles would flag fewer rows than its cut states.
        """
        check_is_fitted(self)
        model, rows = unwrap(self._fitted_models()[-1], X)
        return model.predict_novelty(rows)

    def get_metadata_routing(self) -> MetadataRouter:
        """Describe where the metadata of `fit` goes.

        Returns
        -------
        MetadataRouter
            The routes to this estimator, its classifiers and its splitter.
        """
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        for index, estimator in enumerate(self._wrapped()):
            if not is_fixed(estimator):
                fit = MethodMapping().add(caller="fit", callee="fit")
                router.add(**{route_name(index): estimator}, method_mapping=fit)
        if (splitter := self._splitter()) is not None:
            split = MethodMapping().add(caller="fit", callee="split")
            router.add(splitter=splitter, method_mapping=split)
        return router

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        estimator = self.estimator
        if isinstance(estimator, list | tuple) and estimator:
            estimator = estimator[0]
        if hasattr(estimator, "__sklearn_tags__"):
            inner = get_tags(estimator)
            tags.input_tags = deepcopy(inner.input_tags)
            tags.non_deterministic = inner.non_deterministic
            if inner.classifier_tags is not None:
                tags.classifier_tags.multi_class = inner.classifier_tags.multi_class
        return tags
