"""The base of every estimator that wraps classifiers: columns, methods and routes."""

from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import MetaEstimatorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .._utils.state import VersionedMixin
from .._utils.validation import column_names, describe_classes, to_numpy
from .folds import is_default
from .responses import classifier_proba
from .unwrap import has_method, rebuild, unwrap

# The methods that every wrapper offers where the classifier inside it does, unless it
# has its own: the summary of each, and the type and meaning of its result.
_FORWARDED = {
    "predict_set": (
        "Predict the sets of classes of a conformal or credal classifier.",
        "ndarray of shape (n_samples, n_classes)",
        "A boolean mask, with columns in the order of `classes_`.",
    ),
    "predict_abstain": (
        "Mark the rows that a wrapped abstaining classifier declines to answer.",
        "ndarray of shape (n_samples,)",
        "True where the prediction should be withheld.",
    ),
    "predict_novelty": (
        "Predict how unfamiliar each row is to the wrapped classifier.",
        "ndarray of shape (n_samples,)",
        "The share of familiar rows that are less novel.",
    ),
    "explain_novelty": (
        "Say which columns make each row unfamiliar to the wrapped classifier.",
        "ndarray of shape (n_samples, n_features)",
        "Each column's share in the row's novelty.",
    ),
    "predict_credal_set": (
        "Predict the wrapped classifier's set of plausible class distributions.",
        "CredalSet",
        "The sets, with columns in the order of `classes_`.",
    ),
    "predict_interval": (
        "Predict the wrapped classifier's probability interval for each class.",
        "ndarray of shape (n_samples, n_classes, 2)",
        "The lower and upper bounds.",
    ),
    "score_samples": (
        "Score how familiar each row is to the wrapped classifier.",
        "ndarray of shape (n_samples,)",
        "Lower is more abnormal.",
    ),
}
_DOCSTRING = """{}

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Input as in `fit`.

        Returns
        -------
        {}
            {}
        """


def _forwarded(name: str) -> Any:
    """Make the method `name` of `_FORWARDED`."""

    def method(self: "WrapperMixin", X: Any) -> Any:
        return self._delegate(name, X)

    method.__name__, method.__doc__ = name, _DOCSTRING.format(*_FORWARDED[name])
    return available_if(lambda self: self._wraps_method(name))(method)


def record_columns(wrapper: Any, X: Any, model: Any = None) -> None:
    """Store the names and the number of the columns that `fit` was given.

    They are read from `X` itself, since some classifiers change or invent names. A
    fitted `model` tells the number where `X` has no shape.
    """
    wrapper._columns_ = names = column_names(X)
    native = getattr(X, "column_names", None) if names is not None else None
    if names is not None and all(isinstance(n, str) for n in native or X.columns):
        wrapper.feature_names_in_ = np.array(names, dtype=object)
    shape: tuple[int, ...] = getattr(X, "shape", ())
    if len(shape) == 2:
        wrapper.n_features_in_ = shape[1]
    elif hasattr(model, "n_features_in_"):
        wrapper.n_features_in_ = model.n_features_in_


def is_unnamed(names: list[str] | None, fitted: list[str] | None = None) -> bool:
    """Say whether a header is 0, 1, ..., and not the `fitted` one in another order."""
    is_range = names is None or names == [str(j) for j in range(len(names))]
    return is_range and (not names or sorted(names) != sorted(fitted or ()))


def check_columns(wrapper: Any, X: Any) -> None:
    """Refuse a frame whose columns are not those of `fit`, in scikit-learn's words."""
    fitted, names = getattr(wrapper, "_columns_", None), column_names(X)
    if fitted is None or names is None or names == fitted:
        return
    if is_unnamed(names, fitted) or is_unnamed(fitted, names):
        return
    message = "The feature names should match those that were passed during fit.\n"
    unseen, missing = sorted({*names} - {*fitted}), sorted({*fitted} - {*names})
    for kind, found in (
        ("unseen at fit time", unseen),
        ("seen at fit time, yet now missing", missing),
    ):
        if found:
            listed = [*found[:5], "..."] if len(found) > 5 else found
            message += f"Feature names {kind}:\n" + "".join(f"- {n}\n" for n in listed)
    if not unseen and not missing:
        message += "Feature names must be in the same order as they were in fit.\n"
    raise ValueError(message + "Select them with X[model.feature_names_in_].")


def check_order_of_columns(model: Any, X: Any) -> None:
    """Refuse a frame that has a fitted classifier's columns in another order.

    LightGBM would read them by position, in silence. It also replaces spaces in names.
    """
    fitted = getattr(model, "feature_names_in_", None)
    if fitted is None or (names := column_names(X)) is None:
        return
    given, known = ([n.replace(" ", "_") for n in each] for each in (names, fitted))
    if given != known and sorted(given) == sorted(known):
        raise ValueError(
            "The columns of X are in another order than the classifier was fitted on, "
            f"which is {describe_classes(fitted)}. Select them in that order."
        )


def is_fixed(estimator: Any) -> bool:
    """Say whether there is nothing to fit: a frozen model, or precomputed scores."""
    return isinstance(estimator, str | FrozenEstimator)


def route_name(index: int) -> str:
    """Name the route to one of the wrapped classifiers."""
    return f"estimator_{index}" if index else "estimator"


class WrapperMixin(VersionedMixin, MetaEstimatorMixin):
    """Accept what the wrapped classifier accepts, and predict as it does.

    Every predict method is forwarded to the fitted classifier, and exists where that
    has it. A wrapper overrides those that it changes, and calls `_check_columns` there.
    """

    estimator: Any
    cv: Any
    # Every wrapper uses weights itself, so users need only request them further in.
    __metadata_request__fit = {"sample_weight": True}  # noqa: RUF012

    def _wrapped(self) -> list[Any]:
        """Return the classifiers that `fit` passes its arguments to."""
        return [self.estimator]

    def _splitter(self) -> Any:
        """Return the splitter that takes `groups`, or None if no rows are held out."""
        # The default folds take groups, as this splitter does.
        return StratifiedGroupKFold() if is_default(self.cv) else self.cv

    def _record_columns(self, X: Any, model: Any = None) -> None:
        """Store the columns of `fit`. `hold_out` does that for those who call it."""
        record_columns(self, X, model)

    def _check_fitted(self) -> None:
        # check_is_fitted builds the tags, which takes as long as the map of one row.
        if "classes_" not in vars(self):
            check_is_fitted(self)

    def _check_columns(self, X: Any) -> None:
        """Check that this wrapper is fitted, and on a frame with these columns."""
        self._check_fitted()
        # Bare scores are checked where they are read, by name if they can be.
        if not isinstance(self.estimator, str) or hasattr(self, "score_columns"):
            check_columns(self, X)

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

    def _delegate(self, method: str, X: Any, **options: Any) -> Any:
        """Call a method of the wrapped classifier, through any pipeline or search.

        Of several classifiers, such as fold models, the last one answers: a mean of
        their percentiles or sets would not have the rate that each of them has.
        """
        self._check_columns(X)
        model, rows = unwrap(self._fitted_models()[-1], to_numpy(X))
        return getattr(model, method)(rows, **options)

    predict_set = _forwarded("predict_set")
    predict_abstain = _forwarded("predict_abstain")
    predict_novelty = _forwarded("predict_novelty")
    explain_novelty = _forwarded("explain_novelty")
    predict_credal_set = _forwarded("predict_credal_set")
    predict_interval = _forwarded("predict_interval")
    score_samples = _forwarded("score_samples")

    @available_if(lambda self: self._wraps_method("predict_uncertainty"))
    def predict_uncertainty(self, X: Any, measure: str | None = None) -> Any:
        """Split each row's uncertainty as the wrapped classifier does.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Input as in `fit`.
        measure : str, default=None
            A measure that the classifier offers; by default its own default.

        Returns
        -------
        Uncertainty
            The named tuple ``(total, aleatoric, epistemic)`` of arrays, in bits.
        """
        options = {} if measure is None else {"measure": measure}
        return self._delegate("predict_uncertainty", X, **options)

    def _has_proba(self) -> bool:
        (model,) = self._fitted_models()[-1:] or [self.estimator]
        return isinstance(model, str) or hasattr(model, "predict_proba")

    @available_if(_has_proba)
    def predict_proba(self, X: Any) -> NDArray:
        """Predict the wrapped classifier's probabilities.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Input as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities, with columns in the order of `classes_`.
        """
        self._check_columns(X)
        return classifier_proba(self._fitted_models()[-1], to_numpy(X))

    @available_if(lambda self: hasattr(self, "predict_proba"))
    def predict_log_proba(self, X: Any) -> NDArray:
        """Predict the logarithm of the probabilities.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Input as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The logarithm of `predict_proba`.
        """
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> NDArray:
        """Predict the wrapped classifier's class for every row, however uncertain.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Input as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from `classes_`.
        """
        self._check_columns(X)
        # CatBoost returns a column.
        return np.ravel(self._fitted_models()[-1].predict(to_numpy(X)))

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

    def __sklearn_clone__(self) -> Any:
        try:
            return super().__sklearn_clone__()  # type: ignore[misc]
        except RuntimeError:
            return rebuild(self)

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
