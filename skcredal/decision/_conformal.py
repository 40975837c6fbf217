"""Sets of classes that hold the label at a stated rate."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline

from .._meta.fitting import is_pairwise, take_rows
from .._meta.hashing import hash_rows
from .._meta.probing import probe_columns
from .._meta.source import PRECOMPUTED, HeldOut, hold_out
from .._utils.chunks import input_chunks, stack_chunks
from .._utils.columns import Columns
from .._utils.docs import fill_docstring
from .._utils.features import column_positions, take_columns
from .._utils.numerics import at_labels, round_off_noise
from .._utils.sklearn_compat import HasMethods, Interval, StrOptions, safe_indexing
from .._utils.table import MIN_ROWS, MISSING, UNSEEN, encode_table, fit_table
from .._utils.validation import atomic_fit, describe_classes, label_codes, num_rows
from .._utils.warnings import quiet, warn
from ..metrics._ranking import point_prediction
from . import _online
from ._sets import (
    Calibration,
    conformity,
    fill_sets,
    fit_cut_offs,
    tie_keys,
    with_pooled_cells,
)

# So many rows show which columns a classifier reads.
_PROBED_ROWS = 200


@fill_docstring
class ConformalClassifier(_online.OnlineDecision):
    """Predict short lists of classes that hold the label at a stated rate.

    A set holds the classes whose score reaches a cut-off, which is a quantile of the
    scores that held-out rows gave their own label. :meth:`partial_fit` keeps the rate
    under drift. The other methods are those of the wrapped classifier.

    Parameters
    ----------
    estimator : classifier, "logits" or "probabilities"
        Where the probabilities come from. A :class:`~sklearn.frozen.FrozenEstimator`
        is scored once, so fit on rows that it has not seen. Another classifier is
        scored out of fold, and its fold models make the sets. With a string, `X` holds
        the scores themselves: shape (n_samples, n_classes), or (n_samples,) for the
        second of two classes.
    coverage : float, default=0.9
        The share of new rows whose set holds their label.
    by_class : bool, default=False
        Whether that share holds within each true class, which protects rare classes
        and survives a change of class frequencies. Each class then needs
        ``coverage / (1 - coverage)`` rows, or it is in every set.
    allow_empty : bool, default=False
        Whether a set may be empty. If not, it gets the most probable class, so
        coverage is above the target where the classifier's accuracy is.
    cv : int, splitter or iterable of splits, default=5
        The folds. An integer keeps `groups` and other related rows together.
    n_jobs : int, default=None
        The number of joblib workers for the folds.
    classes : array-like of shape (n_classes,), default=None
        The class of each column of precomputed scores. Needed when `y` lacks a class
        or the columns are neither sorted nor named after the classes.
    by : str or int, default=None
        The name or position of a column of `X`. The coverage then holds within each of
        its values, a missing one included. A value that is unseen, or has fewer than 5
        or ``coverage / (1 - coverage)`` rows, gets the cut-off of all rows pooled, and
        no guarantee of its own. A classifier gets this column with the others; among
        precomputed scores it is the one that is no score.
    conformity_score : {"lac", "aps"}, default="lac"
        ``"lac"`` takes the classes above a probability, which gives the smallest sets.
        ``"aps"`` takes the most probable classes until they add up to a total. Its sets
        are larger, and cover hard rows better.
    delay : int, default=0
        For :meth:`partial_fit`: how many further rows are scored before a batch's
        labels arrive. Around an :class:`OnlineCalibration`, that one's is taken.

    Attributes
    ----------
    thresholds_ : ndarray of shape (n_classes,)
        The lowest score at which each class enters a set: its probability, or for
        ``"aps"`` 1 less that of the more probable classes. They are all the same unless
        `by_class` is set, and ``-inf`` where there were too few rows. With `by`, these
        are the pooled ones.
    segment_thresholds_ : dict of str or None to ndarray of shape (n_classes,)
        With `by`, the same for each stored value, as text; None is the missing value.
    estimator_ : classifier
        The frozen classifier, or one that is fitted on all rows. For precomputed
        scores, it turns them into probabilities.
    estimators_ : list of classifiers
        The fold models, if they make the sets.
    classes_ : ndarray of shape (n_classes,)
        The labels, in the order of every output's columns.
    %(features)s

    Notes
    -----
    With a frozen classifier or precomputed scores, coverage is at least the target
    whatever the model, if new rows are exchangeable with those of `fit`. That is an
    average over both: it does not hold for each single row, or after a shift.

    With folds, the cut-off is applied to the median of the fold models' probabilities,
    since a model that is refitted on all rows has another scale. Coverage is then at
    or a little above the target in practice, but in the worst case the share of misses
    doubles.

    Under :meth:`partial_fit` no assumption on the rows is needed, but the guarantee is
    for the long run: in each class or value with its own cut-off, the misses exceed
    their target by a number that does not grow with the rows. It grows with the delay,
    and a single period can be far off.

    Rows whose score equals the cut-off are told apart by a hash of the columns
    that the classifier reads, so a forest's coarse votes do not inflate the sets. Equal
    rows get equal sets.

    References
    ----------
    M. Sadinle, J. Lei and L. Wasserman, "Least ambiguous set-valued classifiers with
    bounded error levels", 2019.

    Y. Romano, M. Sesia and E. Candès, "Classification with valid and adaptive
    coverage", 2020.

    I. Gibbs and E. Candès, "Adaptive conformal inference under distribution shift",
    2021.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skcredal import ConformalClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = ConformalClassifier(GaussianNB(), coverage=0.98).fit(X, y)
    >>> model.predict_set(X[[0, 70]])
    array([[ True, False, False],
           [False,  True,  True]])
    """

    _parameter_constraints: ClassVar[dict[str, list]] = {
        "estimator": [StrOptions(set(PRECOMPUTED)), HasMethods(["fit"])],
        "coverage": [Interval(Real, 0, 1, closed="neither")],
        "by_class": ["boolean"],
        "allow_empty": ["boolean"],
        "cv": ["cv_object"],
        "n_jobs": [Integral, None],
        "classes": ["array-like", None],
        "by": [str, Integral, None],
        "conformity_score": [StrOptions({"lac", "aps"})],
        "delay": [Interval(Integral, 0, None, closed="left")],
    }

    def __init__(
        self,
        estimator: Any,
        *,
        coverage: float = 0.9,
        by_class: bool = False,
        allow_empty: bool = False,
        cv: Any = 5,
        n_jobs: int | None = None,
        classes: ArrayLike | None = None,
        by: str | int | None = None,
        conformity_score: str = "lac",
        delay: int = 0,
    ) -> None:
        self.estimator = estimator
        self.coverage = coverage
        self.by_class = by_class
        self.allow_empty = allow_empty
        self.cv = cv
        self.n_jobs = n_jobs
        self.classes = classes
        self.by = by
        self.conformity_score = conformity_score
        self.delay = delay

    @atomic_fit
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Learn the cut-offs, and fit the classifier unless it is frozen.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            The classifier's input, or the scores if `estimator` is a string.
        y : array-like of shape (n_samples,)
            The labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Coverage holds in the population that these weights describe. Only their
            ratios matter to the cut-offs; the classifier takes them as counts.
        **params : dict
            ``groups`` of rows that belong together, for coverage in new groups, and
            arguments of the classifier's `fit`.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        held = self._hold_out(X, y, sample_weight, params)
        proba = np.vstack([self._align(f.response, f.classes) for f in held.folds])
        codes = label_codes(held.labels[held.rows], self.classes_)
        scores = at_labels(conformity(proba, self.conformity_score), codes)
        n_segments = 1 if self.by is None else self._fit_segments(X, held.weight)
        shape = n_segments, len(self.classes_) if self.by_class else 1
        cell = self._segments(X)[held.rows] * shape[1] + codes * self.by_class
        listed, cell = with_pooled_cells(cell, shape[1])

        has_ties = np.unique(scores, return_counts=True)[1].max() >= MIN_ROWS
        self._hashed_columns_ = self._read_columns(X) if has_ties else []
        hashes = self._hash(X, proba)
        hashes = hashes if self._has_scores() else hashes[held.rows]
        weight = np.ones(num_rows(X)) if held.weight is None else held.weight
        keys = tie_keys(proba, hashes)
        rows = Calibration(scores, keys, held.shares, weight[held.rows], held.units)
        found = fit_cut_offs(rows.take(listed), cell, shape, self.coverage)
        sizes = np.bincount(cell, None, np.prod(shape)).reshape(shape)
        is_own = np.isfinite(found[..., 0]) & (sizes >= MIN_ROWS)
        self._cut_offs_ = np.where(is_own[..., None], found, found[0])
        self._tracker_ = _online.start_tracker(
            scores[listed],
            (cell, 0),
            held.shares[listed],
            (sizes.size, 1),
            self._cut_offs_,
            n_rows=len(codes),
        )
        self._warn_of_too_few_rows(held, sizes[1:][is_own[1:]].sum() / len(codes))
        return self

    def _has_scores(self) -> bool:
        return isinstance(self.estimator, str)

    def _hold_out(self, X: Any, y: Any, weight: Any, params: dict[str, Any]) -> HeldOut:
        """Set the fitted classifiers, and return the held-out probabilities."""
        rows, columns = X, None
        if self.by is not None:
            (self._by_column_,) = column_positions(X, self.by, "by")
            if self._has_scores():
                columns = np.delete(np.arange(Columns(X).shape[1]), self._by_column_)
                rows = take_columns(X, columns.tolist())
        options = {"keep_folds": True, "keep_unseen": True}
        held = hold_out(self, rows, y, weight, params, point_prediction, **options)
        self.estimator_, self.classes_ = held.model, np.asarray(held.model.classes_)
        if columns is not None:
            scores = make_column_transformer(
                ("passthrough", columns), verbose_feature_names_out=False
            ).fit(X)
            self.estimator_ = make_pipeline(scores, held.model)
            self._record_columns(X)
        self._check_delay()
        # Fold models would not be updated, so an online `estimator_` makes the sets.
        if held.has_folds and not _online.is_online_model(self._online_parts()[-1]):
            self.estimators_ = [fold.model for fold in held.folds]
            if is_pairwise(held.model):
                self._kernel_columns_: list[Any] = [fold.train for fold in held.folds]
        return held

    def _fit_segments(self, X: Any, weight: NDArray | None) -> int:
        """Store the frequent values of `by`, and return the number of segments."""
        counted = None if weight is None else 1.0 * (weight > 0)
        self._by_schema_ = fit_table(take_columns(X, [self._by_column_]), [0], counted)
        return len(self._by_schema_["counts"][0])

    def _segments(self, X: Any) -> NDArray:
        """Return each row's row of `_cut_offs_`: pooled, missing, then the values."""
        if not hasattr(self, "_by_column_"):
            return np.zeros(num_rows(X), dtype=np.intp)
        column = take_columns(X, [self._by_column_])
        code = encode_table(column, self._by_schema_).codes[:, 0]
        return np.where(code == UNSEEN, 0, np.where(code == MISSING, 1, code))

    def _read_columns(self, X: Any) -> list[int] | None:
        """Return the columns of a table that the classifier reads; None for all."""
        is_table = nw.dependencies.is_into_dataframe(X) or (
            isinstance(X, np.ndarray) and X.ndim == 2
        )
        if self._has_scores() or not is_table:
            return None
        rows = safe_indexing(X, np.arange(0, len(X), 1 + len(X) // _PROBED_ROWS))
        # A model may refuse the probe's mixed rows, as a calibrator of scores does.
        with quiet(), suppress(ValueError):
            is_read, _ = probe_columns([self.estimator_], rows)
            return None if is_read.all() else np.flatnonzero(is_read).tolist()
        return None

    def _hash(self, X: Any, proba: NDArray) -> NDArray:
        """Hash each row, without the columns that must not bear on a prediction."""
        columns = self._hashed_columns_
        if columns == []:
            return np.zeros(
                len(proba) if self._has_scores() else num_rows(X), np.uint64
            )
        if self._has_scores():
            return hash_rows(proba)
        return hash_rows(X if columns is None else take_columns(X, columns))

    def _warn_of_too_few_rows(self, held: HeldOut, segmented_share: float) -> None:
        needed = int(np.ceil(self.coverage / (1 - self.coverage) - 1e-9))
        unit = "held-out rows" + " of each class" * self.by_class
        if held.weight is not None or held.units.max() + 1 < len(set(held.rows)):
            unit += " (related or unequally weighted rows count for fewer)"
        if (is_short := self.thresholds_ == -np.inf).any():
            result = "every set holds all classes"
            if self.by_class:
                short = describe_classes(self.classes_[is_short])
                result = f"the classes {short} are in every set"
            warn(
                f"coverage={self.coverage} needs at least {needed} {unit}. There are "
                f"too few, so {result}. Add rows, or lower the coverage."
            )
        elif self.by is not None and segmented_share < 0.5:
            warn(
                f"Most rows get the pooled cut-off, since their value of "
                f"by={self.by!r} has fewer than {max(needed, MIN_ROWS)} {unit}. Add "
                "rows, or merge the values into fewer groups."
            )
        elif len(held.seen) < len(self.classes_) and not self._has_scores():
            absent = describe_classes(np.setdiff1d(self.classes_, held.seen))
            warn(
                f"The held-out rows lack the classes {absent}, so the coverage says "
                "nothing of rows of those classes. Add rows."
            )

    @property
    def thresholds_(self) -> NDArray:
        """The lowest score at which each class enters a set."""
        return np.resize(self._cut_offs_[0, :, 0], len(self.classes_))

    @property
    def segment_thresholds_(self) -> dict[str | None, NDArray]:
        """The same for each value of `by`."""
        values = [None, *self._by_schema_["levels"][0]]
        rows = (np.resize(row, len(self.classes_)) for row in self._cut_offs_[1:, :, 0])
        return dict(zip(values, rows, strict=True))

    def predict_set(self, X: Any) -> NDArray:
        """Predict a set of classes that holds the label at the rate `coverage`.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Input as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            A boolean mask, with columns in the order of `classes_`.
        """
        self._check_columns(X)

        def sets(rows: Any) -> NDArray:
            proba = point_prediction(self.estimator_, rows)
            return self._sets(rows, proba, self._cut_offs_[self._segments(rows)])[0]

        chunks = input_chunks(X, 64 * len(self.classes_))
        return stack_chunks(map(sets, chunks), num_rows(X))

    def _sets(self, X: Any, proba: NDArray, cut_offs: NDArray) -> tuple[NDArray, ...]:
        """Return the sets and the scores, given each row's row of cut-offs.

        `proba` is from `estimator_`. Any fold models give the scores in its place.
        """
        folds = [proba := round_off_noise(proba)]
        if hasattr(self, "estimators_"):
            folds = list(self._fold_probabilities(X))
        scores = _median([conformity(p, self.conformity_score) for p in folds])
        thresholds, last_keys = cut_offs[..., 0], cut_offs[..., 1]
        sets = scores >= thresholds
        if (is_tied := (scores == thresholds) & np.isfinite(last_keys)).any():
            keys = tie_keys(median := _median(folds), self._hash(X, median))
            keys = np.where(last_keys < 1, keys[:, None] % 1, keys[:, None])
            sets &= ~is_tied | (keys <= last_keys)
        if not self.allow_empty:
            sets = fill_sets(sets, proba, only_empty=self.by_class)
        return sets, scores

    def _fold_probabilities(self, X: Any) -> Iterator[NDArray]:
        for index, model in enumerate(self.estimators_):
            rows = X
            if hasattr(self, "_kernel_columns_"):
                columns = self._kernel_columns_[index]
                rows = take_rows(model, X, np.arange(num_rows(X)), columns)
            yield self._align(point_prediction(model, rows), np.asarray(model.classes_))

    def _align(self, proba: NDArray, columns: NDArray) -> NDArray:
        """Give each class a column, also one that a fold lacked, and keep ties tied."""
        aligned = np.zeros((len(proba), len(self.classes_)))
        aligned[:, label_codes(columns, self.classes_)] = round_off_noise(proba)
        return aligned

    def _update(self, X: Any, y: NDArray, ask: Callable, delay: int) -> None:
        tracker, rate, shape = self._tracker_, 1 - self.coverage, self._cut_offs_.shape
        (proba,) = ask(lambda model, rows: (point_prediction(model, rows),))
        segment, past = self._segments(X), _online.past_of(tracker, len(y), delay)
        sets, scores = self._sets(X, proba, tracker["cut_offs"][past, segment])
        excess = ~at_labels(sets, y) - rate
        cell = segment * shape[1] + y * self.by_class
        listed, cell = with_pooled_cells(cell, shape[1])
        tracker, owed = _online.observe(
            tracker, at_labels(scores, y)[listed], (cell, 0), excess, rate, delay
        )
        levels = np.minimum(rate - owed, _online.MOST_RATE * rate)
        found = _online.lower_quantiles(tracker, levels).reshape(shape)
        # A cell with too few rows keeps the pooled cut-off, and a pooled one its own.
        n_needed = max(self.coverage / rate - 1e-6, MIN_ROWS)
        is_own = (tracker["sizes"] >= n_needed).reshape(*shape[:2], 1)
        pooled = np.where(is_own[0], found[0], self._cut_offs_[0])
        self._cut_offs_ = np.where(is_own, found, pooled)
        self._tracker_ = _online.remember(tracker, self._cut_offs_, delay)


def _median(arrays: list[NDArray]) -> NDArray:
    return arrays[0] if len(arrays) == 1 else np.median(arrays, axis=0)
