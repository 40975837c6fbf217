"""The widening of version 0.1.0, which only its saved models still use.

They hold a dict of arrays that describes a sample of the training rows. A row is
scored by its nearest neighbour there: among the inputs, among the hidden features,
and among the features' directions.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit
from sklearn.metrics import pairwise_distances_argmin_min
from sklearn.utils.extmath import row_norms


def legacy_vacuous_share(
    reference: dict[str, Any], views: tuple[NDArray, NDArray], upper: NDArray
) -> NDArray:
    """Return, as a column, the vacuous set's share for some inputs and features."""
    queries = _spaces(*map(_project, views, reference["centres"], reference["axes"]))
    squares = [
        pairwise_distances_argmin_min(new, kept, metric="sqeuclidean")[1]
        for new, kept in zip(queries, _spaces(*reference["points"]), strict=True)
    ]
    logs = np.log(np.column_stack(squares) + reference["floors"]) / 2
    scores = (logs - reference["scales"][0]) / reference["scales"][1]
    origin, unit = reference["novelty_scale"]
    total = (scores @ reference["weights"] - origin) / unit
    log_odds = 4 * (np.maximum(total, scores[:, 0] - 1) - 1.2)
    return expit(log_odds - 2 * np.log(upper.max(axis=1)))[:, None]


def _project(view: NDArray, centre: NDArray, axes: NDArray) -> NDArray:
    centred = view - centre
    components = centred @ axes
    rest = row_norms(centred, squared=True) - row_norms(components, squared=True)
    return np.column_stack([components, np.sqrt(np.maximum(rest, 0))])


def _spaces(inputs: NDArray, features: NDArray) -> list[NDArray]:
    return [inputs, features, features / (row_norms(features)[:, None] + 1e-100)]
