"""Probability intervals from the disagreement in any ensemble."""

from collections.abc import Iterator
from functools import reduce
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import VotingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.utils import check_random_state, indexable
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from .._meta.fitting import fit_on_rows, is_pairwise, rows_that_count, take_rows
from .._meta.folds import deal_folds
from .._meta.routing import FitArguments, argument_names, route_fit_params
from .._meta.units import find_units
from .._meta.unwrap import clone_estimator, final_estimator, unwrap
from .._meta.wrapper import WrapperMixin, check_order_of_columns, is_fixed
from .._utils.chunks import input_chunks, stack_chunks
from .._utils.docs import fill_docstring
from .._utils.sklearn_compat import HasMethods, Interval, check_method_params
from .._utils.validation import (
    atomic_fit,
    check_targets,
    label_codes,
    num_rows,
    to_numpy,
)
from .._utils.warnings import quiet, warn
from . import _members
from ._bounds import mix_with_vacuous
from ._mixin import CredalMixin
from ._set import CredalSet

_TREES_PER_MEMBER = 20
_FEWEST_TREES_PER_MEMBER = 5
_DISSENT_POWER = 3
# Members memorise if all of them miss no more than this share of the training rows.
# Fewer rows than these are not worth folds.
_MEMORISED_ERROR, _FEWEST_ROWS = 0.01, 100


def _is_fitted(model: Any) -> bool:
    try:
        check_is_fitted(model)
    except NotFittedError:
        return False
    return True


@fill_docstring
class CredalEnsembleClassifier(
    CredalMixin, WrapperMixin, ClassifierMixin, BaseEstimator
):
    """Turn the disagreement in an ensemble into probability intervals.

    The intervals are the envelope of the members, and :meth:`predict_proba` is their
    mean. Single trees vote 0 or 1, which would make most sets vacuous, so trees are
    pooled into a few sub-ensembles first. Pooling hides how split the trees were, so
    the share ``d**3`` of such a set is then made vacuous, where `d` is the share of
    trees that vote against the most popular class. Members can agree far from the
    data: to flag unfamiliar rows, prefer :class:`CreNetClassifier`.

    Parameters
    ----------
    estimator : classifier or list of classifiers
        A random forest, extra trees, a bagging or a voting classifier gives its own
        members, also if frozen or at the end of a pipeline. In a list, fitted models
        are used as they are, even after ``clone``, and the others are fitted. Any
        other classifier is fitted to bootstrap samples, stratified by class.
    n_members : int, default=5
        The number of bootstrap copies, or of pools that the parts of a forest or a
        bagging classifier are averaged into. More give wider intervals. A pool has
        at least 5 trees where two such pools can be made, and a single tree is
        bootstrapped 20 times for each member.
    n_jobs : int, default=None
        The number of joblib workers for bootstrap copies and lists.
    random_state : int, RandomState instance or None, default=None
        The seed of the bootstrap, and of an ensemble that has none of its own.

    Attributes
    ----------
    estimators_ : list of classifiers
        The fitted models; one, if `estimator` is an ensemble itself.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    aleatoric_, epistemic_ : ndarray of shape (n_samples,)
        The uncertainty of the training rows, in bits, to compare that of new rows with.
        A forest or bagging classifier of 50 members or more scores them out of bag. Any
        other ensemble that memorises its rows is fitted again in five folds for this.
    %(features)s

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> from skcredal import CredalEnsembleClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = CredalEnsembleClassifier(RandomForestClassifier(), random_state=0)
    >>> model.fit(X, y).predict_set(X[:1])
    array([[ True, False, False]])
    """

    _parameter_constraints: ClassVar[dict[str, list]] = {
        "estimator": [HasMethods(["fit", "predict"]), list, tuple],
        "n_members": [Interval(Integral, 2, None, closed="left")],
        "n_jobs": [Integral, None],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        estimator: Any,
        *,
        n_members: int = 5,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.n_members = n_members
        self.n_jobs = n_jobs
        self.random_state = random_state

    def __sklearn_clone__(self) -> Self:
        cloned = super().__sklearn_clone__()
        if isinstance(self.estimator, list | tuple):
            kept = (m if _is_fitted(m) else clone_estimator(m) for m in self.estimator)
            cloned.estimator = type(self.estimator)(kept)
        return cloned

    def _wrapped(self) -> list[Any]:
        """Return `estimator` as a list, in which what must not be fitted is frozen."""
        if not isinstance(self.estimator, list | tuple):
            return [self.estimator]
        if len(self.estimator) < 2 or not all(
            hasattr(m, "predict") for m in self.estimator
        ):
            raise ValueError(
                f"A list must hold two or more classifiers, got {self.estimator!r}. To "
                "bootstrap one classifier, pass it without the list."
            )
        return [FrozenEstimator(m) if _is_fitted(m) else m for m in self.estimator]

    def _splitter(self) -> None:
        return None

    def _needs_bootstrap(self) -> bool:
        own_members = isinstance(final_estimator(self.estimator), _members.ENSEMBLES)
        return not own_members and not isinstance(self.estimator, list | tuple)

    def _plan_fits(
        self, y: NDArray, weight: NDArray | None, params: dict[str, Any]
    ) -> Iterator[tuple[Any, NDArray | None, FitArguments]]:
        """Yield each model to fit, with its rows and the arguments of its `fit`."""
        rng = check_random_state(self.random_state)
        if not self._needs_bootstrap():
            for index, model in enumerate(self._wrapped()):
                if isinstance(model, FrozenEstimator):
                    yield model, None, FitArguments({})
                    continue
                fit_params, _ = route_fit_params(self, model, weight, params, index)
                model = _members.reseed(model, rng, keep_seeds=True)
                yield model, rows_that_count(model, weight), fit_params
            return
        if isinstance(self.estimator, FrozenEstimator) or is_pairwise(self.estimator):
            raise ValueError(
                "A frozen classifier or one on a precomputed kernel cannot be "
                "bootstrapped. Pass it unfrozen and on features, or pass an ensemble "
                "or a list of models."
            )
        fit_params, _ = route_fit_params(self, self.estimator, None, params)
        n_copies = self.n_members * (
            _TREES_PER_MEMBER if _members.is_tree(self.estimator) else 1
        )
        for _ in range(n_copies):
            model = _members.reseed(self.estimator, rng, keep_seeds=False)
            yield model, _members.bootstrap_rows(y, weight, rng), fit_params

    @atomic_fit
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Fit the members that are not fitted yet, and score the training rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            The classifiers' input.
        y : array-like of shape (n_samples,)
            The labels.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.
        **params : dict
            Arguments of the classifiers' `fit`, such as ``groups``.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        labels, weight, seen = check_targets(X, y, sample_weight)
        (X,) = indexable(to_numpy(X))
        if params.get("groups") is not None and argument_names(self, "groups") == []:
            warn(
                "groups has no effect here, since no member holds rows out. Leave it "
                "out, or use members that take groups."
            )
        for model in self._wrapped():
            check_order_of_columns(model, X)
        self._fit_members(X, labels, weight, params)
        label_codes(seen, self.classes_)
        self.aleatoric_, self.epistemic_ = self._unseen_uncertainty(
            X, labels, weight, params
        )
        return self

    def _fit_members(
        self, X: Any, y: NDArray, weight: NDArray | None, params: dict[str, Any]
    ) -> None:
        self.estimators_ = Parallel(n_jobs=self.n_jobs)(
            delayed(fit_on_rows)(model, X, y, rows, arguments)
            for model, rows, arguments in self._plan_fits(y, weight, params)
        )
        self._dissent_power_ = _DISSENT_POWER
        self._layout_ = self._choose_layout(_FEWEST_TREES_PER_MEMBER)
        self.classes_ = reduce(np.union1d, (m.classes_ for m in self.estimators_))
        self._record_columns(X, self.estimators_[0])

    def _unseen_uncertainty(
        self, X: Any, y: NDArray, weight: NDArray | None, params: dict[str, Any]
    ) -> NDArray:
        """Return the aleatoric and the epistemic uncertainty of the training rows.

        Members that memorise their rows are far too sure of them. So a row is scored
        by the members whose bootstrap sample lacks it, or else out of fold.
        """
        model, everyone = self.estimators_[0], np.arange(len(y))
        is_counted = np.ones(len(y), dtype=bool) if weight is None else weight > 0
        is_fitted_here = not all(map(is_fixed, self.estimators_))
        if is_fitted_here and len(self.estimators_) == 1 and _members.has_bags(model):
            rows = everyone if is_pairwise(model) else everyone[is_counted]
            parts = _members.out_of_bag_votes(model, X, rows)
            sets = (self._credal_set(self._pool(votes, True)) for votes in parts)
            found = (np.column_stack(part.uncertainty()[1:]) for part in sets)
            return stack_chunks(found, len(y)).T
        seen = self.predict_credal_set(X)
        values = np.array(seen.uncertainty()[1:])
        codes = label_codes(y[is_counted], self.classes_)
        error = np.mean(seen.upper[everyone[is_counted], codes] < 0.5)
        if not is_fitted_here or len(y) < _FEWEST_ROWS or error > _MEMORISED_ERROR:
            return values
        fold = deal_folds(find_units(X, y, params.get("groups")), y, 5)
        for is_out in fold == np.unique(fold)[:, None]:
            # A class that the other folds lack lends its rows to them.
            train = everyone[~is_out | ~np.isin(y, y[~is_out & is_counted])]
            other = clone_estimator(self)
            with quiet():
                other._fit_members(
                    take_rows(self, X, train, train),
                    y[train],
                    None if weight is None else weight[train],
                    check_method_params(X, params, train),
                )
            rows = take_rows(self, X, everyone[is_out], train)
            values[:, is_out] = other.predict_uncertainty(rows)[1:]
        return values

    def _choose_layout(self, fewest_trees: int) -> tuple[int, bool]:
        """Return the number of members, and whether they are pools of trees."""
        parts = self.estimators_
        is_pooled = not isinstance(self.estimator, list | tuple)
        if len(parts) == 1:
            ensemble = final_estimator(parts[0])
            parts = ensemble.estimators_
            is_pooled = not isinstance(ensemble, VotingClassifier)
        if not is_pooled:
            return len(parts), False
        are_trees = _members.is_tree(parts[0])
        most = len(parts) // fewest_trees if are_trees else len(parts)
        return min(self.n_members, max(most, 2)), are_trees

    def _pooled_chunks(
        self, X: Any, with_dissent: bool = False
    ) -> Iterator[_members.Pools]:
        self._check_columns(X)
        for chunk in input_chunks(X, 8 * self._layout_[0] * len(self.classes_)):
            votes: Iterator[_members.Vote]
            if len(self.estimators_) == 1:
                votes = _members.ensemble_votes(*unwrap(self.estimators_[0], chunk))
            else:
                votes = (
                    _members.vote(m, chunk, self.classes_) for m in self.estimators_
                )
            yield self._pool(votes, with_dissent)

    def _pool(
        self, votes: Iterator[_members.Vote], with_dissent: bool
    ) -> _members.Pools:
        n_pools, are_trees = self._layout_
        n_classes = len(self.classes_)
        return _members.pool_votes(
            votes, n_pools, n_classes, with_dissent and are_trees
        )

    def _credal_set(self, pools: _members.Pools) -> CredalSet:
        envelope = pools.members.min(axis=0), pools.members.max(axis=0)
        return CredalSet(
            *mix_with_vacuous(*envelope, pools.dissent**self._dissent_power_)
        )

    def _credal_chunks(self, X: Any) -> Iterator[CredalSet]:
        return map(self._credal_set, self._pooled_chunks(X, with_dissent=True))

    def predict_proba(self, X: Any) -> NDArray:
        """Predict the mean of the members' probabilities.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            The classifiers' input.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities.
        """
        return stack_chunks(
            (pools.mean for pools in self._pooled_chunks(X)), num_rows(X)
        )

    def predict(self, X: Any) -> NDArray:
        """Predict the class with the highest mean probability.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            The classifiers' input.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from `classes_`.
        """
        check_is_fitted(self)
        best = (pools.mean.argmax(axis=1) for pools in self._pooled_chunks(X))
        return self.classes_[stack_chunks(best, num_rows(X))]
