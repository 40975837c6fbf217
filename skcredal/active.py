"""Choose the unlabelled rows that are most worth labelling."""

import warnings
from numbers import Integral
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import scale
from sklearn.utils import indexable

from ._meta.source import ScoreClassifier
from ._meta.unwrap import has_method, unwrap
from ._meta.wrapper import check_order_of_columns
from ._utils.sklearn_compat import Interval, safe_indexing, validate_params
from ._utils.table import MIN_ROWS, encode_table, fit_table, n_codes, one_hot
from ._utils.validation import num_rows, to_float_array, to_numpy
from .metrics._ranking import point_prediction, uncertainty_of

__all__ = ["query"]

# A diverse batch is drawn from this many times as many of the most uncertain rows.
_SHORTLIST = 5
# Rarer levels of a categorical column share one coordinate.
_MOST_LEVELS = 50


def _standardise(values: NDArray) -> NDArray:
    return np.nan_to_num(
        scale(np.where(np.isinf(values), np.nan, values.astype(float)))
    )


def _coordinates(model: Any, X: Any) -> Any:
    """Place rows as the final estimator sees them, or else by its predictions."""
    if isinstance(model, ScoreClassifier):
        return model.predict_proba(X)
    features = unwrap(model, X)[1]
    if sparse.issparse(features):
        return sparse.csr_matrix(features, dtype=np.float64)
    if nw.dependencies.is_into_dataframe(features):
        # Nothing is stored, so rare levels need not be hidden.
        weight = np.full(num_rows(features), float(MIN_ROWS))
        schema = fit_table(features, sample_weight=weight, max_levels=_MOST_LEVELS)
        numeric, codes = encode_table(features, schema, allow_infinity=True)
        numeric = _standardise(numeric) if numeric.size else numeric
        return np.c_[numeric, one_hot(codes, n_codes(schema)).toarray()]
    try:
        features = to_float_array(features, "X_pool")
    except (TypeError, ValueError):
        return point_prediction(model, X)
    return _standardise(features.reshape(len(features), -1))


@validate_params(
    {"n": [Interval(Integral, 1, None, closed="left")], "diverse": ["boolean"]},
    prefer_skip_nested_validation=True,
)
def query(
    model: Any,
    X_pool: Any,
    n: int,
    *,
    uncertainty: str | None = None,
    measure: str | None = None,
    diverse: bool = False,
) -> NDArray:
    """Pick the rows of an unlabelled pool that the model is least sure of.

    Parameters
    ----------
    model : classifier, "logits" or "probabilities"
        A fitted classifier, inside any pipelines, searches and frozen estimators.
    X_pool : array-like of shape (n_samples, ...)
        The unlabelled rows, or with a string their scores.
    n : int
        How many to pick.
    uncertainty : str, default=None
        As in :class:`skcredal.AbstainingClassifier`: ``"epistemic"``, ``"aleatoric"``
        or ``"total"`` of a credal classifier, the ``"novelty"`` of a distance-aware
        one, or the ``"entropy"``, ``"margin"`` or ``"confidence"`` of any classifier.
        By default ``"epistemic"`` where there is one, and else ``"margin"``.
    measure : str, default=None
        The measure for ``predict_uncertainty``; by default the classifier's own.
    diverse : bool, default=False
        Whether to avoid near-duplicates: the ``5 * n`` most uncertain rows are put in
        `n` clusters by k-means, and each gives its most uncertain row. Distances are
        on the standardised input of a pipeline's last step, or on the probabilities.

    Returns
    -------
    ndarray of shape (n,)
        Distinct row positions in `X_pool`, the most uncertain first.

    References
    ----------
    F. Zhdanov, "Diverse mini-batch active learning", 2019.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skcredal.active import query
    >>> model = LogisticRegression().fit([[0.0], [10.0]], [0, 1])
    >>> query(model, [[1.0], [5.0], [7.0]], 2, uncertainty="margin")
    array([1, 2])
    """
    if n > num_rows(X_pool):
        raise ValueError(
            f"n is {n}, but X_pool has only {num_rows(X_pool)} rows. Ask for fewer."
        )
    if isinstance(model, str):
        model = ScoreClassifier(model).fit(X_pool)
    check_order_of_columns(model, X_pool)
    if uncertainty is None:
        is_credal = has_method(model, "predict_uncertainty")
        uncertainty = "epistemic" if is_credal else "margin"
    order = np.argsort(
        -uncertainty_of(uncertainty, measure, model, X_pool), kind="stable"
    )
    if not diverse:
        return order[:n]

    (X_pool,) = indexable(to_numpy(X_pool))
    size = _SHORTLIST * n
    while True:
        shortlist = order[:size]
        points = _coordinates(model, safe_indexing(X_pool, shortlist))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            clusters = KMeans(n, n_init=1, random_state=0).fit_predict(points)
        firsts = np.unique(clusters, return_index=True)[1]
        # Duplicates can leave clusters empty; a longer list may hold other rows.
        if len(firsts) == n or size >= len(order):
            break
        size *= 4
    others = np.setdiff1d(np.arange(len(shortlist)), firsts)[: n - len(firsts)]
    return shortlist[np.sort(np.r_[firsts, others])]
