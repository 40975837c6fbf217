"""Cut-offs that keep their target under drift, as late labels come in.

Two things steer a cut-off. A histogram of recent scores says which cut-off would meet
a given level now. And the level itself is moved by the mistakes that were really made,
as in adaptive conformal inference (Gibbs and Candès 2021): an excess of mistakes over
the target is paid back within a horizon of some hundreds or thousands of rows.
"""

from abc import ABCMeta, abstractmethod
from collections.abc import Callable
from typing import Any, Self, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.frozen import FrozenEstimator
from sklearn.utils import indexable

from .._meta.source import ScoreClassifier
from .._meta.unwrap import clone_estimator, final_estimator, nested_estimators, unwrap
from .._meta.wrapper import WrapperMixin
from .._utils.sklearn_compat import safe_indexing
from .._utils.table import MIN_ROWS
from .._utils.validation import (
    check_labels,
    check_same_length,
    describe_classes,
    label_codes,
    num_rows,
    to_numpy,
)

# The horizon spans at least so many of the mistakes that the target allows, so that
# chance hardly moves the level.
_HORIZON_MISTAKES = 20
# Good periods earn credit for at most the mistakes that the target allows in so many
# rows, and it is spent at no more than this many times the target's rate.
_MOST_CREDIT, MOST_RATE = 10_000, 2
# Past cut-offs are kept at no more than this many points of the delay.
_N_PAST = 64
_N_QUANTILES = 100


class Tracker(TypedDict):
    """What `partial_fit` remembers. A cell is a set of rows with a target of its own.

    Its arrays are replaced and never written into, so a shallow copy is a snapshot.
    """

    #: The lower edge of each bin of scores, and the upper edge of the last.
    edges: NDArray
    #: The weight of recent rows, of shape (n_cells, n_kinds, n_bins).
    counts: NDArray
    #: The rows of each cell so far, and those of `fit` and of `partial_fit` in all.
    sizes: NDArray
    n_fitted: int
    n_seen: int
    #: Each cell's mistakes beyond the target; a credit is negative.
    excess: NDArray
    #: The cut-offs that rows without labels were scored by, and `n_seen` at each.
    cut_offs: NDArray
    starts: NDArray


def start_tracker(
    scores: NDArray,
    place: tuple[Any, Any],
    weight: NDArray,
    shape: tuple[int, int],
    cut_offs: Any,
    *,
    top: float = 1.0,
    n_rows: int | None = None,
) -> Tracker:
    """Summarise the held-out `scores` of `fit`, which lie between 0 and `top`.

    `place` is the cell and the kind of each, within `shape`. `n_rows` is their number
    if some are listed twice. The bins cover the whole range, and are finer where these
    scores are. An edge is a mean of several scores, so that no row's own is stored.
    A score that many rows share gets a bin of its own.
    """
    n_parts = min(_N_QUANTILES, len(scores) // MIN_ROWS)
    parts = np.array_split(np.sort(scores), n_parts) if n_parts else []
    # Overconfident models give probabilities of any order of magnitude.
    ends = 10 ** -np.geomspace(1.8, 300, 32)
    grid = top * np.r_[np.linspace(0, 1, 51), ends, 1 - ends]
    means = [part.mean() for part in parts if part[0] < part[-1]]
    tied = [part[0] for part in parts if part[0] == part[-1]]
    edges = np.unique(np.r_[grid, means, tied, np.nextafter(tied, np.inf)])
    n_rows = len(scores) if n_rows is None else n_rows
    weight = weight / weight.mean() if len(weight) else weight
    counts = _histogram(edges, scores, place, weight, shape)
    return Tracker(
        edges=edges,
        counts=counts,
        sizes=counts.sum(axis=(1, 2), dtype=float),
        n_fitted=n_rows,
        n_seen=0,
        excess=np.zeros(shape[0]),
        cut_offs=np.array([cut_offs]),
        starts=np.zeros(1, dtype=int),
    )


def _histogram(
    edges: NDArray, scores: NDArray, place: tuple, weight: Any, shape: tuple
) -> NDArray:
    counts = np.zeros((*shape, len(edges) - 1), dtype=np.float32)
    np.add.at(counts, (*place, np.searchsorted(edges[1:-1], scores, "right")), weight)
    return counts


def past_of(tracker: Tracker, n_rows: int, delay: int) -> NDArray:
    """Return which of the tracker's `cut_offs` each of the next rows was scored by."""
    known = np.maximum(tracker["n_seen"] + np.arange(n_rows) - delay, 0)
    return np.maximum(np.searchsorted(tracker["starts"], known, "right") - 1, 0)


def observe(
    tracker: Tracker,
    scores: NDArray,
    place: tuple[Any, Any],
    excess: NDArray,
    rate: float,
    delay: int,
    n_delays: int = 2,
) -> tuple[Tracker, NDArray]:
    """Take in a batch. Also return the mistakes a row that each cell must pay back.

    `scores` and `place` are as in `start_tracker`. They start with one entry for each
    row, whose `excess` is its mistake, 0 or 1, less what the target allows it. The
    target is `rate` mistakes a row. The horizon grows by `n_delays` times the rows that
    await their labels: with 2, a correction is seen before the next one is made.
    """
    shape, n_rows = tracker["counts"].shape[:2], len(excess)
    batch = _histogram(tracker["edges"], scores, place, 1, shape)
    n_new = batch.sum(axis=(1, 2))
    sizes, n_seen = tracker["sizes"] + n_new, tracker["n_seen"] + n_rows
    # Each cell counts time in its own rows, so a rare one keeps enough of them.
    n_waiting = delay * sizes / (tracker["n_fitted"] + n_seen) + n_new
    horizon = _HORIZON_MISTAKES / max(rate, 1e-3) + n_delays * n_waiting
    recent = tracker["counts"].sum(axis=(1, 2))
    kept = ((horizon - n_new) / np.maximum(recent, horizon - n_new)).astype(np.float32)
    excess = tracker["excess"] + np.bincount(place[0][:n_rows], excess, shape[0])
    excess = np.maximum(excess, -rate * _MOST_CREDIT)
    counts = kept[:, None, None] * tracker["counts"] + batch
    changes: Any = {
        "counts": counts,
        "sizes": sizes,
        "n_seen": n_seen,
        "excess": excess,
    }
    return tracker | changes, excess / horizon


def remember(tracker: Tracker, cut_offs: Any, delay: int) -> Tracker:
    """Add the cut-offs that hold from now on, and drop those that no row awaits."""
    if tracker["n_seen"] - tracker["starts"][-1] < delay / _N_PAST:
        return tracker
    starts = np.append(tracker["starts"], tracker["n_seen"])
    first = past_of(tracker | {"starts": starts}, 1, delay)[0]
    past = np.concatenate([tracker["cut_offs"][first:], [cut_offs]])
    return tracker | {"cut_offs": past, "starts": starts[first:]}


def lower_quantiles(tracker: Tracker, levels: NDArray) -> NDArray:
    """Return the score in each cell that a new row falls below at the rate `levels`.

    It is minus infinity where the level is too low for the number of recent rows. A
    second column has the share of the rows of exactly that score that are to count as
    above it, or infinity if ties are not worth splitting.
    """
    counts, edges = tracker["counts"].sum(axis=1, dtype=float), tracker["edges"]
    cumulative, cells = np.cumsum(counts, axis=1), np.arange(len(counts))
    # A new row falls below the k-th of n scores at the rate k / (n + 1).
    below = np.minimum(levels * (cumulative[:, -1] + 1) - 0.5, cumulative[:, -1])
    index = (cumulative < below[:, None]).sum(axis=1)
    in_bin = np.maximum(counts[cells, index], 1e-30)
    above = np.clip((cumulative[cells, index] - below) / in_bin, 0, 1 - 1e-9)
    is_tie = np.nextafter(edges[index], np.inf) == edges[index + 1]
    scores = edges[index] + (1 - above) * np.diff(edges)[index] * ~is_tie
    return np.c_[np.where(below > 0, scores, -np.inf), np.where(is_tie, above, np.inf)]


class OnlineDecision(WrapperMixin, ClassifierMixin, BaseEstimator, metaclass=ABCMeta):
    """The `partial_fit` of the wrappers that learn cut-offs on held-out rows."""

    classes: Any
    delay: int
    estimator_: Any
    classes_: NDArray
    _tracker_: Tracker

    @abstractmethod
    def _update(self, X: Any, y: NDArray, ask: Callable, delay: int) -> None:
        """Move the cut-offs, given the codes `y` of a batch's labels.

        ``ask(respond)`` returns the arrays ``respond(model, rows)`` for the batch, from
        the wrapped classifier as it was when the rows were scored.
        """

    def _check_columns(self, X: Any) -> None:
        self._check_fitted()
        # Bare scores are checked by their reader, which also takes them by name.
        if not isinstance(self.estimator_, ScoreClassifier):
            super()._check_columns(X)

    def _online_parts(self) -> list[Any]:
        """List this wrapper and the fitted ones within that `partial_fit` updates."""
        parts: list[Any] = [self]
        while isinstance(parts[-1], OnlineDecision):
            inner = final_estimator(model := parts[-1].estimator_)
            if not (isinstance(inner, OnlineDecision) or is_online_model(inner)) or any(
                isinstance(part, FrozenEstimator) and final_estimator(part) is inner
                for _, part in nested_estimators(model)
            ):
                break
            parts.append(inner)
        return parts

    def _check_delay(self) -> int:
        """Return the one delay of the labels, which an online calibrator dictates."""
        parts = self._online_parts()
        delays = {p.delay for p in parts if p.delay or is_online_model(p)}
        if len(delays) > 1:
            raise ValueError(
                f"The nested estimators have the delays {sorted(delays)}, but they get "
                "the same labels. Set delay on the innermost of them only."
            )
        return max(delays, default=0)

    def partial_fit(
        self, X: Any, y: ArrayLike, classes: ArrayLike | None = None
    ) -> Self:
        """Move the cut-offs, so that the target holds in the long run under drift.

        The classifier is not refitted. An :class:`OnlineCalibration` inside is updated
        too, unless it is frozen. If the call fails, nothing has changed.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Newly labelled rows, in the order in which they were scored. Pass them all,
            whatever was predicted for them.
        y : array-like of shape (n_samples,)
            Their labels.
        classes : array-like of shape (n_classes,), default=None
            All the labels. A call before `fit` is a `fit`, with these for the option
            `classes`.

        Returns
        -------
        self : object
            The updated estimator.
        """
        if not hasattr(self, "classes_"):
            first = clone_estimator(self)
            first.classes = classes if self.classes is None else self.classes
            fitted = vars(first.fit(X, y))
            self.__dict__.update({k: v for k, v in fitted.items() if k.endswith("_")})
            return self
        if classes is not None and set(check_labels(classes)) != set(self.classes_):
            raise ValueError(
                f"classes={describe_classes(classes)} differs from those of the fit, "
                f"{describe_classes(self.classes_)}. Leave it out, or fit anew."
            )
        if num_rows(X) == 0 == num_rows(y):
            return self
        self._check_columns(X)
        labels = check_labels(y)
        check_same_length(num_rows(X), labels, "y")
        codes, delay = label_codes(labels, self.classes_), self._check_delay()
        parts, inputs = self._online_parts(), [to_numpy(X)]
        for part in parts[:-1]:
            inputs.append(unwrap(part.estimator_, inputs[-1])[1])
        states = [vars(part).copy() for part in parts]
        try:
            for part, rows in zip(parts, inputs, strict=True):
                if is_online_model(part):
                    part.partial_fit(rows, labels)
                else:
                    part._update(rows, codes, _asker(parts[-1], inputs[-1]), delay)
        except BaseException:
            for part, state in zip(parts, states, strict=True):
                part.__dict__ = state
            raise
        return self


def is_online_model(model: Any) -> bool:
    """Say whether `partial_fit` changes a model's predictions, as in a calibrator."""
    return hasattr(model, "_as_scored")


def _asker(innermost: Any, X: Any) -> Callable:
    """Return the `ask` of `_update`, given the innermost part and its rows."""

    def ask(respond: Callable[[Any, Any], tuple]) -> tuple:
        if not is_online_model(innermost):
            return respond(innermost.estimator_, X)
        (rows,) = indexable(X)
        pasts = innermost._as_scored(num_rows(X))
        answers = [respond(past, safe_indexing(rows, part)) for part, past in pasts]
        return tuple(map(np.concatenate, zip(*answers, strict=True)))

    return ask
