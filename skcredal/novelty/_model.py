"""The one novelty model, over several views of a row.

A view is a table (the inputs, or what a pipeline makes of them) or a network's hidden
features. Each gives the four scores of `measure`. They are put on one scale and joined
by a soft maximum, since a strange row may stand out in only one. The result is then
compared with that of training rows which were scored as if they were new: that gives
a percentile, and how far a credal set opens.

`novelty_scores`, `percentile` and `vacuous_share` are pure functions of the stored
model and of arrays.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils.metaestimators import available_if

from .._utils.chunks import row_chunks
from .._utils.table import Table
from ._prototypes import Reference, measure, squared_gaps
from ._space import coordinates, levels

#: The formulas of models that earlier releases stored, by the name that such a model
#: has under "formula". They take the arguments of `novelty_scores`.
EARLIER_FORMULAS: dict[str, Callable[..., NDArray]] = {}

# A row is explained by as many of its nearest prototypes as have this many numbers.
_EXPLAINED_NUMBERS = 2**15
# A squared distance, in radii, that few familiar rows reach.
_FAR = 4.0


class Scale(TypedDict):
    """What a combined score means. Familiar rows centre on 0, and few exceed 1."""

    #: Scores in rising order, and the share of familiar rows below each.
    knots: NDArray
    levels: NDArray
    #: The score at which half of a sure belief is withdrawn, and the slope there in
    #: log-odds.
    midpoint: float
    steepness: float
    #: Those odds are divided by the largest upper bound, raised to this power.
    implausibility: float


class Novelty(TypedDict):
    """A fitted novelty model. It is stored in pickles, and holds no training row."""

    #: For each table, its space and its prototypes. The first is the row as given.
    spaces: list[Any]
    tables: list[Reference]
    #: For each network, the prototypes of its hidden features.
    members: list[Reference]
    #: The scores of the tables and of one member are joined as
    #: ``logsumexp(scores * slopes + offsets) * slope + offset``, and averaged over the
    #: members.
    slopes: NDArray
    offsets: NDArray
    slope: float
    offset: float
    #: What each level of the first table takes off the score, if that is dense.
    allowances: NDArray | None
    scale: Scale
    #: The most prototypes or coordinates of any view, which sets the size of chunks.
    width: int


class Views(NamedTuple):
    """Some rows, as a model sees them."""

    tables: Sequence[Table]
    #: For each network, its last hidden layer and its logits.
    features: Sequence[NDArray] = ()
    logits: Sequence[NDArray] = ()

    def take(self, rows: Any) -> "Views":
        """Return some rows."""
        arrays = ([each[rows] for each in field] for field in self[1:])
        return Views([table.take(rows) for table in self.tables], *arrays)


class NoveltyMixin:
    """The public methods of an estimator that holds a novelty model."""

    _novelty: Any

    @abstractmethod
    def _score_chunks(self, X: Any) -> Iterator[NDArray]:
        """Validate `X` and yield the combined scores of successive chunks of it."""

    @abstractmethod
    def _explain(self, X: Any) -> NDArray:
        """Validate `X` and return the result of `explain` for its columns."""

    def _has_novelty(self) -> bool:
        """Return True, or raise an AttributeError that says why there is none."""
        return True

    @available_if(lambda self: self._has_novelty())
    def predict_novelty(self, X: Any) -> NDArray:
        """Predict how unfamiliar each row is.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Input as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            The share of familiar rows that are less novel, so a cut at 0.95 flags 5%
            of new familiar rows. It keeps rising towards 1 beyond the last of them.
        """
        scores = np.concatenate(list(self._score_chunks(X)))
        return percentile(self._novelty["scale"], scores)

    @available_if(lambda self: self._has_novelty())
    def explain_novelty(self, X: Any) -> NDArray:
        """Say which columns make each row unfamiliar.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Input as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            Each column's share in the row's distance from the prototypes of the
            training rows. An unseen level or a first NaN counts as a long distance.
            Each row sums to 1, however familiar, so read those of novel rows only.
            Images are flattened. Where only a transformer's output is measured, as
            with texts, the columns are those of that output.
        """
        return self._explain(X)


def novelty_scores(model: Any, views: Views) -> NDArray:
    """Return the combined score of each row."""
    if "formula" in model:
        return EARLIER_FORMULAS[model["formula"]](model, views)
    of_tables = [
        measure(reference, place(space, table))
        for space, reference, table in zip(
            model["spaces"], model["tables"], views.tables, strict=False
        )
    ]
    of_members = [
        [measure(*arguments)]
        for arguments in zip(
            model["members"], views.features, views.logits, strict=False
        )
    ]
    joined = [
        soft_maximum(
            np.concatenate(of_tables + own, axis=1) * model["slopes"] + model["offsets"]
        )
        for own in of_members or [[]]
    ]
    scores = (
        sum(joined[1:], joined[0]) * (model["slope"] / len(joined)) + model["offset"]
    )
    if model["allowances"] is None:
        return scores
    level = levels(model["spaces"][0], views.tables[0])
    surprise = np.max(np.take(model["spaces"][0]["surprise"], level), axis=1)
    return scores + surprise - np.sum(np.take(model["allowances"], level), axis=1)


def percentile(scale: Scale, scores: NDArray) -> NDArray:
    """Return the share of familiar rows below each score; it rises beyond the last."""
    knots, shares = scale["knots"], scale["levels"]
    beyond = np.maximum(scores - knots[-1], 0.0)
    return np.interp(scores, knots, shares) + (1 - shares[-1]) * beyond / (1 + beyond)


def vacuous_share(scale: Scale, scores: NDArray, upper: NDArray) -> NDArray:
    """Return, as a column, the share of each row's set to hand to the vacuous one.

    Its odds rise with novelty, and also when no class is plausible. The mixture would
    otherwise leave such a row's uncertainty to be read as aleatoric, and rank it as
    more familiar than a confident row at the same distance.
    """
    log_odds = scale["steepness"] * (scores - scale["midpoint"])
    plausibility = np.log(np.max(upper, axis=1))
    log_odds = log_odds - scale["implausibility"] * plausibility
    return 1 / (1 + np.exp(np.minimum(-log_odds, 700.0)))[:, None]


def score_in_chunks(model: Any, views: Views) -> NDArray:
    """Return `novelty_scores` of any number of rows, in bounded memory."""
    n_rows = len(views.features[0] if views.features else views.tables[0].codes)
    slices = chunks(n_rows, model["width"])
    return np.concatenate([novelty_scores(model, views.take(rows)) for rows in slices])


def explain(model: Any, table: Table, n_columns: int) -> NDArray:
    """Return each column's share in how far the rows are from their prototypes.

    A column counts for what the squared distance to the nearest prototype would lose
    without it. A kind of value that training never showed outweighs ordinary distances.
    """
    if "formula" in model:
        raise ValueError(
            "This model was fitted by an earlier release, and lacks what "
            "explain_novelty needs. Fit it again."
        )
    space, reference = model["spaces"][0], model["tables"][0]
    origins = space["origins"]
    entries = np.ones(len(origins)), (origins, np.arange(len(origins)))
    to_columns = sparse.csr_array(entries, shape=(n_columns, len(origins)))
    n_nearest = min(len(reference["labels"]), 1 + _EXPLAINED_NUMBERS // len(origins))
    shares = np.empty((len(table.codes), n_columns))
    for rows in chunks(len(shares), max(model["width"], n_nearest * len(origins))):
        some = table.take(rows)
        gaps = squared_gaps(reference, place(space, some), n_nearest)[
            ..., : len(origins)
        ]
        parts = to_columns @ gaps.reshape(-1, len(origins)).T
        parts = parts.reshape(n_columns, -1, n_nearest)
        whole = parts.sum(axis=0)
        found = (whole.min(axis=1) - (whole - parts).min(axis=2)).T
        found[:, origins] += 1e-100
        if "starts" in space:
            found[:, space["columns"]] += _FAR * space["surprise"][levels(space, some)]
        shares[rows] = found / found.sum(axis=1, keepdims=True)
    return shares


def place(space: Any, table: Table) -> Any:
    """Return coordinates that are sparse in a sparse space, whatever held the rows."""
    if "factor" in space and isinstance(table.numeric, np.ndarray):
        table = table._replace(numeric=sparse.csr_array(table.numeric))
    return coordinates(space, table)


def chunks(n_rows: int, width: int) -> Iterator[slice]:
    """Yield slices of rows whose distances to `width` prototypes fit in memory."""
    return row_chunks(n_rows, 24 * width)


def soft_maximum(values: NDArray) -> NDArray:
    """Return the log-sum-exp of each row."""
    top = np.max(values, axis=1, keepdims=True)
    return top[:, 0] + np.log(np.sum(np.exp(values - top), axis=1))
