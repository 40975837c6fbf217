"""Probabilities that are right within segments too."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from tqdm.auto import tqdm

from .._meta.wrapper import WrapperMixin
from .._utils.chunks import input_chunks, stack_chunks
from .._utils.features import FEATURES_CONSTRAINT
from .._utils.sklearn_compat import HasMethods, StrOptions
from .._utils.table import Table, TableSchema, n_codes
from .._utils.validation import atomic_fit, check_targets
from ..credal import CredalSet
from ..credal._mixin import CredalMixin
from ._comparison.folds import selection_folds
from ._core.base import BaseCalibrator
from ._core.docs import fill_docstring
from ._core.intervals import move_bound
from ._core.rows import CalibrationRows
from ._core.sources import PRECOMPUTED
from ._correction.changes import describe_changes, no_changes
from ._correction.inputs import fit_view, read_view, score_input, score_positions
from ._correction.problem import Problem
from ._correction.score_map import build_score_map
from ._correction.search import (
    FLOOR,
    NAMES,
    Search,
    apply_correction,
    log_of,
    results_table,
)


@fill_docstring
class Multicalibration(CredalMixin, WrapperMixin, ClassifierMixin, BaseEstimator):
    """Calibrate the scores, then correct them where the features show them wrong.

    A calibrator sees only the scores, so its probabilities can be right overall and
    yet too high in one region and too low in another. This estimator fits such a
    score map, and then cross-validates corrections that depend on the features: an
    effect for each column, a smooth function of all columns, and small boosted trees
    that shift and rescale the scores. It blends those that help. Unless held-out rows
    clearly prefer a correction, the result is exactly that of the score map.

    Parameters
    ----------
    estimator : classifier, "logits" or "probabilities"
        Where the scores come from. A classifier is scored out of fold by `cv`. A
        :class:`~sklearn.frozen.FrozenEstimator` is scored once, on rows that it must
        not have been trained on. With a string, `X` holds the scores in
        `score_columns`, beside the features.
    calibrator : calibrator, default=None
        The score map, built on ``"logits"``, such as ``PlattScaling("logits")``. None
        is :class:`CalibratorCV`. It takes `estimator`, `ensemble`, `cv`, `classes`
        and `n_jobs` from here.
    features : list of columns or transformer, default=None
        What the correction may depend on: columns of `X` by name, index or mask, or a
        transformer of `X`, such as a vectorizer for texts. None is every column that
        holds no scores. Categories, text, booleans, dates and NaN are read as they
        come. The classifier gets all of `X` in any case.
    score_columns : column or list of columns, default=None
        The columns of `X` that hold the scores if `estimator` is a string: one for
        each class, or one for the second of two classes.
    ensemble : bool, default=True
        Whether to predict with the classifiers of the folds, which is more accurate
        for boosted trees, or with one that is refitted on all rows, which is faster.
    cv : int, splitter or iterable of splits, default=5
        The folds on which the classifier is scored and the corrections are judged.
        An integer means stratified folds, which keep `groups` together.
    classes : array-like of shape (n_classes,), default=None
        The class of each score column. Needed when `y` lacks a class or the columns
        are not in sorted order.
    n_jobs : int, default=None
        The number of joblib workers for the classifier's and the score map's folds.
    verbose : int, default=0
        Whether to show progress bars.
    random_state : int, RandomState or None, default=None
        Seeds the kernel's landmarks and the rules that the trees try.

    Attributes
    ----------
    calibrator_ : calibrator
        The fitted score map around the classifier. Its predictions are those without
        the correction. With precomputed scores it takes the score columns alone.
    estimators_ : list of classifiers
        The classifiers of the folds, if `ensemble` keeps them.
    estimator_ : classifier
        Otherwise the fitted classifier, unless the scores are precomputed.
    loss_before_, loss_after_ : float
        The held-out log loss without and with the correction. They are equal if
        nothing was corrected.
    changes_ : dict of ndarray
        A table for ``pandas.DataFrame`` of the segments that were moved most, at most
        one for each column: ``"segment"``, ``"class"``, ``"n_rows"``, that class's
        mean probability ``"before"`` and ``"after"``, and its ``"observed"`` rate in
        the rows of `fit`. It has no rows if nothing was corrected.
    cv_results_ : dict of ndarray
        A table of the corrections that were tried: ``"name"``, the held-out
        ``"log_loss"``, the ``"weight"`` in the blend and a ``"note"``.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels, which is the order of every output's columns.
    %(features)s

    Notes
    -----
    Correcting by boosted trees is the idea of MCGrad. A model whose blend includes the
    kernel stores 256 of its training rows, scaled, and one with categories stores
    their levels.

    Examples
    --------
    A model has never heard of the region, so it is too low in the north:

    >>> import numpy as np
    >>> import pandas as pd
    >>> from skcredal import Multicalibration
    >>> rng = np.random.default_rng(0)
    >>> region = rng.choice(["north", "south", "west"], 900)
    >>> score = rng.normal(size=900)
    >>> y = rng.logistic(size=900) < score + 2 * (region == "north")
    >>> X = pd.DataFrame({"score": score, "region": region})
    >>> model = Multicalibration("logits", score_columns="score", random_state=0)
    >>> print(model.fit(X, y).changes_["segment"])
    ['region = north']
    """

    _parameter_constraints: ClassVar[dict[str, list]] = {
        "estimator": [StrOptions(set(PRECOMPUTED)), HasMethods(["fit"])],
        "calibrator": [BaseCalibrator, None],
        "features": FEATURES_CONSTRAINT,
        "score_columns": ["array-like", str, Integral, None],
        "ensemble": ["boolean"],
        "cv": ["cv_object"],
        "classes": ["array-like", None],
        "n_jobs": [Integral, None],
        "verbose": ["verbose"],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        estimator: Any,
        *,
        calibrator: Any = None,
        features: Any = None,
        score_columns: Any = None,
        ensemble: bool = True,
        cv: Any = 5,
        classes: ArrayLike | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.calibrator = calibrator
        self.features = features
        self.score_columns = score_columns
        self.ensemble = ensemble
        self.cv = cv
        self.classes = classes
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    @atomic_fit
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Fit the classifier unless it is frozen, the score map and the correction.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            The classifier's input, or the scores and the features.
        y : array-like of shape (n_samples,)
            The labels.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts, in every part of the fit.
        **params : dict
            ``groups`` for the splitter, and arguments of the classifier's `fit`.
            With metadata routing enabled, they go where they are requested.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        labels, weight, _ = check_targets(X, y, sample_weight)
        self.calibrator_ = self._score_map()
        self._score_positions_ = score_positions(self.estimator, self.score_columns, X)
        # The features come first, so that bad ones fail before the costly part.
        self._view_, table, index = fit_view(
            self.features, self._score_positions_, X, labels, weight
        )
        scored = score_input(X, self._score_positions_)
        rows = self.calibrator_._fit(scored, labels, weight, params)
        self.classes_ = self.calibrator_.classes_
        if self._score_positions_ is None:
            self._inherit_features(self.calibrator_)
        else:
            validate_data(self, X, skip_check_array=True)
        table = table.take(index[rows.position])
        self._fit_correction(rows, table, self._view_["schema"])
        self.loss_before_ = float(self.cv_results_["log_loss"][0])
        self.loss_after_ = float(self.cv_results_["log_loss"][-1])
        return self

    def _score_map(self) -> BaseCalibrator:
        shared = ("estimator", "ensemble", "cv", "classes", "n_jobs")
        options = {name: getattr(self, name) for name in shared}
        return build_score_map(self.calibrator, options, self.verbose)

    def _fit_correction(
        self, rows: CalibrationRows, table: Table, schema: TableSchema
    ) -> None:
        chunks = (self.calibrator_._apply_map(c) for _, c in rows.scores.chunks())
        proba = stack_chunks(chunks, len(rows.y))
        # A row that several folds have scored is still one row of evidence.
        weight = rows.weight / np.bincount(rows.position)[rows.position]
        problem = Problem(log_of(proba, FLOOR), rows.y, weight, selection_folds(rows))
        self._correction_, self.changes_ = None, no_changes()
        if not rows.folds_agree:
            # The errors of such scores are those of the folds, not of the classifier.
            loss = problem.losses(0).sum() / problem.test_weight.sum()
            note = "the folds disagree, so no correction was tried"
            self.cv_results_ = results_table(
                [("no correction", loss, 1.0, ""), ("result", loss, np.nan, note)]
            )
            return
        rng = check_random_state(self.random_state)
        search = Search(problem, table, n_codes(schema), rng)
        tried = search.candidates()
        if self.verbose:
            tried = tqdm(tried, desc="Correcting", total=len(NAMES), unit="candidate")
        self._correction_, self.cv_results_ = search.conclude(list(tried))
        if self._correction_ is not None:
            after = apply_correction(self._correction_, table, proba)
            self.changes_ = describe_changes(
                table, schema, proba, after, rows.y, weight, self.classes_
            )

    @property
    def estimator_(self) -> Any:
        """The fitted classifier, unless the folds' are kept or there is none."""
        return self.calibrator_.estimator_

    @property
    def estimators_(self) -> list[Any]:
        """The classifiers of the folds."""
        return self.calibrator_.estimators_

    def _scored(self, X: Any) -> Any:
        """Return the score map's input. A classifier checks its columns itself."""
        check_is_fitted(self)
        if self._score_positions_ is not None:
            validate_data(self, X, skip_check_array=True, reset=False)
        return score_input(X, self._score_positions_)

    def _correct(self, X: Any, proba: NDArray) -> NDArray:
        # The features are read in any case, so that what is refused does not depend
        # on how the fit turned out.
        table = read_view(self._view_, X)
        if self._correction_ is None:
            return proba
        return apply_correction(self._correction_, table, proba)

    def predict_proba(self, X: Any) -> NDArray:
        """Predict calibrated and corrected probabilities.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Input as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Probabilities as float64, with columns in the order of `classes_`.
        """
        scored = self._scored(X)
        return self._correct(X, self.calibrator_.predict_proba(scored))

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
        """Predict the class with the highest probability.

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

    def _is_credal(self) -> bool:
        if hasattr(self, "calibrator_"):
            return self.calibrator_._is_credal()
        has_intervals = getattr(self.calibrator, "_has_intervals", False)
        return has_intervals or self._wraps_method("predict_credal_set")

    def _credal_chunks(self, X: Any) -> Iterator[CredalSet]:
        for chunk in input_chunks(X, 64 * len(self.classes_)):
            scored = self._scored(chunk)
            sets = self.calibrator_.predict_credal_set(scored)
            if self._correction_ is not None:
                before = self.calibrator_.predict_proba(scored)
                after = self._correct(chunk, before)
                lower = np.minimum(move_bound(sets.lower, before, after), after)
                upper = np.maximum(move_bound(sets.upper, before, after), after)
                sets = CredalSet(lower, upper)
            yield sets

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if isinstance(self.estimator, str):
            tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags
