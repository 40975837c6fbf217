"""The outputs of a graph."""

from functools import reduce
from typing import Any

import numpy as np

from .._utils.validation import is_text
from ._graph import Graph, Tensor
from ._numpy import take


def finish(
    graph: Graph, results: dict[str, Tensor]
) -> tuple[dict[str, Tensor], Tensor]:
    """Return the methods' results with the refused rows blanked, and those rows' mask.

    Such a row has NaN for numbers. It abstains, and its set holds every class.
    """
    masks = {mask.name: mask for mask in graph.refused}
    first = results.get("predict_proba", results["predict"][:, None].astype(float))
    refused = reduce(np.logical_or, masks.values(), np.isnan(first.sum(axis=1)))
    blanked = dict(results)
    for method, result in results.items():
        mask = refused[(slice(None), *[None] * (result.ndim - 1))]
        if result.dtype == bool:
            blanked[method] = result | mask
        elif result.dtype.kind == "f":
            blanked[method] = np.where(mask, np.nan, result)
    return blanked, refused


def labels_of(model: Any, positions: Tensor) -> Tensor:
    """Return the classes at these positions, as text or as int64."""
    classes = np.asarray(model.classes_)
    if classes.dtype == object:
        classes = np.array(classes.tolist())
    return take(classes if is_text(classes) else classes.astype(np.int64), positions)
