"""Probabilities that stay right while the data drifts."""

from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_random_state

from .._meta.wrapper import is_fixed
from .._utils.chunks import row_chunks, stack_chunks
from .._utils.sklearn_compat import Interval
from .._utils.table import Table
from .._utils.validation import (
    atomic_fit,
    check_class_names,
    check_labels,
    check_same_length,
    check_sample_weight,
    describe_classes,
    label_codes,
    num_rows,
    to_numpy,
)
from .._utils.warnings import quiet
from . import _online_filters as filters
from ._core.base import BaseCalibrator
from ._core.docs import fill_docstring
from ._correction.base import BaseCorrection
from ._correction.inputs import read_view, score_positions, take_rows
from ._selection import CalibratorCV
from ._uncalibrated import Uncalibrated


@fill_docstring
class OnlineCalibration(BaseCorrection):
    """Keep the probabilities right after deployment, as labels come in.

    `fit` is that of :class:`Multicalibration`. After it, `partial_fit` takes newly
    labelled rows and moves a small correction, by the scores and by the features. The
    classifier is never refitted. The pace of the drift is learnt from the stream, so
    that there is nothing to tune, and next to nothing is lost if there is no drift.

    As in :class:`Multicalibration`, a column that the classifier cannot see has no
    effect, and its monotone constraints hold.

    Parameters
    ----------
    estimator : classifier, "logits" or "probabilities"
        Where the scores come from. A classifier is scored out of fold by `cv`. A
        :class:`~sklearn.frozen.FrozenEstimator` is scored as it is, on rows that it
        must not have been trained on. With a string, `X` holds the scores.
    features : list of columns or transformer, default=None
        What the correction may depend on: columns of `X` by name, index or mask, or a
        transformer of `X`. ``[]`` is the scores alone. None is every column but the
        scores, those that the classifier cannot see or constrains to be monotone, and
        IDs and dates. Naming such a column lets the correction use it freely.
    score_columns : column or list of columns, default=None
        The columns of `X` that hold the scores if `estimator` is a string: one for
        each class, or one for the second of two classes. None is all of `X`.
    delay : int, default=0
        How many further rows are scored before a batch's labels arrive. A rough figure
        will do. With 0, they arrive before the next batch is scored.
    cv : int, splitter or iterable of splits, default=5
        The folds of `fit`.
    classes : array-like of shape (n_classes,), default=None
        The class of each score column. Needed when `y` lacks a class or the columns
        are not in sorted order.
    n_jobs : int, default=None
        The number of joblib workers for the folds of `fit`.
    random_state : int, RandomState or None, default=None
        Seeds the correction of `fit`, and the projection of a wide table.

    Attributes
    ----------
    n_samples_seen_ : int
        The number of rows that `partial_fit` has taken since `fit`.
    calibrator_ : calibrator
        The score map of `fit` around the classifier. It never changes.
    estimator_, estimators_, loss_before_, loss_after_, changes_, cv_results_
        What `fit` found, as in :class:`Multicalibration`.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels, which is the order of every output's columns.
    %(features)s

    Notes
    -----
    Kalman filters with different paces track a bias, a slope and an effect of each
    feature. They are mixed by how well each predicted the rows at the time when those
    were scored, which is what `delay` is for. The state holds sums over the rows and no
    row, and neither its size nor an update's time grows with them. A state that was
    saved just after a batch of fewer than five rows can give those rows away, as any
    learner's last step does.

    Examples
    --------
    The positives become more common than the scores say:

    >>> import numpy as np
    >>> from skcredal import OnlineCalibration
    >>> rng = np.random.default_rng(0)
    >>> model = OnlineCalibration("logits")
    >>> for _ in range(20):
    ...     score = rng.normal(size=100)
    ...     y = rng.logistic(size=100) < score + 1.5
    ...     _ = model.partial_fit(score, y, classes=[False, True])
    >>> model.predict_proba([0.0]).round(1)
    array([[0.2, 0.8]])
    """

    _parameter_constraints: ClassVar[dict[str, list]] = {
        **BaseCorrection._parameter_constraints,
        "delay": [Interval(Integral, 0, None, closed="left")],
    }

    def __init__(
        self,
        estimator: Any,
        *,
        features: Any = None,
        score_columns: Any = None,
        delay: int = 0,
        cv: Any = 5,
        classes: ArrayLike | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.features = features
        self.score_columns = score_columns
        self.delay = delay
        self.cv = cv
        self.classes = classes
        self.n_jobs = n_jobs
        self.random_state = random_state

    @property
    def n_samples_seen_(self) -> int:
        """The number of rows that `partial_fit` has taken since `fit`."""
        return self._online_["n_seen"]

    def _score_map(self) -> BaseCalibrator:
        return CalibratorCV(
            self.estimator, cv=self.cv, classes=self.classes, n_jobs=self.n_jobs
        )

    def _is_scores_alone(self) -> bool:
        if self.features is None:
            return isinstance(self.estimator, str) and self.score_columns is None
        return not hasattr(self.features, "transform") and not len(self.features)

    def _check_inputs(self, X: Any, n_classes: int) -> tuple[list[int] | None, Any]:
        if not self._is_scores_alone():
            return super()._check_inputs(X, n_classes)
        if self.score_columns is None:
            return None, []
        return score_positions(self.estimator, self.score_columns, X), []

    def _finish_fit(self, table: Table, proba: NDArray, weight: NDArray) -> None:
        counts = self._view_["schema"]["counts"] if self._view_ else []
        rng = check_random_state(self.random_state)
        self._online_ = filters.start(table, counts, proba, weight, self.delay, rng)

    def partial_fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        classes: ArrayLike | None = None,
    ) -> Self:
        """Learn from newly labelled rows. If the call fails, nothing has changed.

        With scores or a frozen classifier this may be the first call, and the model
        then starts from the scores as they are. For a classifier that is still to be
        trained, a first call is a `fit`.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Input as in `fit`, in the order in which the rows were scored. There may be
            any number of them, or none.
        y : array-like of shape (n_samples,)
            Their labels.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row counts, relative to the other rows of the stream.
        classes : array-like of shape (n_classes,), default=None
            All the labels, for a first call whose `y` may lack some. Score columns are
            in their sorted order, unless the option `classes` says otherwise.

        Returns
        -------
        self : object
            The updated estimator.
        """
        if y is not None and num_rows(y) == 0 == num_rows(X):
            return self
        if "_online_" not in vars(self):
            return self._start(X, y, sample_weight, classes)
        self._check_classes(classes)
        labels = check_labels(y)
        table, proba = self._static(X)
        check_same_length(len(proba), labels, "y")
        codes = label_codes(labels, self.classes_)
        weight = np.ones(len(codes))
        if check_sample_weight(sample_weight, len(codes)) is not None:
            # The check scales small weights up, which would undo ratios across batches.
            weight = weight * np.asarray(to_numpy(sample_weight), dtype=float)
        state = filters.update(self._online_, table, proba, codes, weight, self.delay)
        self._online_ = state
        return self

    def _check_classes(self, classes: Any) -> None:
        if classes is not None and set(np.ravel(classes)) != set(self.classes_):
            raise ValueError(
                f"classes={describe_classes(classes)} differs from the model's "
                f"{describe_classes(self.classes_)}. Leave it out, or fit anew."
            )

    @atomic_fit
    def _start(self, X: Any, y: Any, sample_weight: Any, classes: Any) -> Self:
        """Make a first call of `partial_fit`, whose rows may all be of one class."""
        if not is_fixed(self.estimator):
            self.fit(X, y, sample_weight)._check_classes(classes)
            return self
        labels = check_labels(y)
        check_same_length(n_rows := num_rows(X), labels, "y")
        weight = check_sample_weight(sample_weight, n_rows)
        known = getattr(self.estimator, "classes_", self.classes)
        if known is None:
            known = np.unique(labels if classes is None else check_labels(classes))
        known = check_class_names(known, "classes")
        # The identity map learns nothing from labels, but its fit must see each class.
        rows = np.r_[:n_rows, np.zeros(len(known), dtype=int)]
        padded = known[np.r_[label_codes(labels, known), : len(known)]]
        scores, features = self._check_inputs(X, len(known))
        identity = Uncalibrated(self.estimator, classes=self.classes)
        with quiet():
            self._fit_score_map(identity, scores, take_rows(X, rows), padded, None, {})
        self._correction_ = None
        self._fit_features(features, X, labels, weight)
        table, proba = self._static(X)
        self._finish_fit(table, proba, np.ones(n_rows) if weight is None else weight)
        return self.partial_fit(X, labels, sample_weight, classes)

    def _static(self, X: Any) -> tuple[Table, NDArray]:
        """Return the features, and the probabilities of the model as `fit` left it."""
        is_plain = self._score_positions_ and not hasattr(self.features, "transform")
        if is_plain and {*map(str, getattr(X, "dtypes", ()))} == {"float64"}:
            # Taking a small frame apart would cost as much as the update itself.
            self._check_columns(X)
            X = np.asarray(X)
        proba = self.calibrator_.predict_proba(self._scored(X))
        table = read_view(self._view_, X, len(proba))
        return table, self._correct(table, proba)

    def _adjust(self, X: Any, proba: NDArray) -> NDArray:
        table = read_view(self._view_, X, len(proba))
        proba = self._correct(table, proba)
        basis, forecast = self._online_["basis"], self._online_["forecast"]
        chunks = (
            filters.predict(basis, forecast, table.take(rows), proba[rows])
            for rows in row_chunks(len(proba), 256 * (16 + proba.shape[1]))
        )
        return stack_chunks(chunks, len(proba))

    def _as_scored(self, n_rows: int) -> list[tuple[slice, Self]]:
        """Cut the next labelled rows into runs, each with the model that scored it."""
        runs = []
        for rows, forecast in filters.as_scored(self._online_, n_rows, self.delay):
            then = object.__new__(type(self))
            state = self._online_ | {"forecast": forecast}
            then.__dict__ = {**vars(self), "_online_": state}
            runs.append((rows, then))
        return runs
