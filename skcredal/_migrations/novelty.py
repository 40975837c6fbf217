"""The novelty models of versions 0.1.0 and 0.2.0, which hold training rows.

They have no equal among today's models, so their formulas are kept here, unchanged.
Each becomes a dict that names its formula, beside the entries that all models have.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._utils.state import State, upgrades
from ..novelty._model import EARLIER_FORMULAS, Views, place, soft_maximum
from ..novelty._prototypes import project, two_nearest


@upgrades("DistanceAwareClassifier")
def upgrade_wrapper(_: Any, state: State) -> State:
    """Put the reference and the scale into one model."""
    if "_reference_" not in state:
        return state
    kept, scale = state.pop("_reference_"), state.pop("_scale_")
    model = kept | {"formula": "0.2.0", "inputs": kept["reference"], "scale": scale}
    model["width"] = len(kept["reference"]["index"]["halves"])
    return state | {
        "_novelty": model,
        "_schemas_": [kept["schema"]],
        "_reads_X_": False,
    }


@upgrades("CreNetClassifier")
def upgrade_crenet(_: Any, state: State) -> State:
    """Name the formula of whichever model the networks have."""
    design, first = state.get("_architecture"), state.pop("_reference", None)
    if (kept := state.get("_novelty")) is not None:
        assert design is not None
        has_inputs = not (
            design.get("schema") or design["integers"] or design["input_keys"]
        )
        width = len(kept["inputs"]["index"]["halves"])
        state["_novelty"] = kept | {
            "formula": "0.2.0",
            "pool": int(has_inputs),
            "width": width,
        }
    elif first is not None:
        scale = {"midpoint": 1.2, "steepness": 4.0, "implausibility": 2.0}
        more = {"formula": "0.1.0", "pool": 1, "width": len(first["points"][0])}
        state["_novelty"] = first | more | {"scale": scale}
    return state


def _squares(points: Any) -> NDArray:
    if sparse.issparse(points):
        return np.asarray(points.multiply(points).sum(axis=1)).reshape(-1, 1)
    return np.sum(points * points, axis=1, keepdims=True)


def _scores_0_1_0(model: Any, views: Views) -> NDArray:
    """Score by the nearest row among the inputs, the features and their directions."""
    new = []
    given = views.tables[0].numeric, np.concatenate(views.features, axis=1)
    for view, centre, axes in zip(given, model["centres"], model["axes"], strict=True):
        components = (view - centre) @ axes
        rest = np.maximum(_squares(view - centre) - _squares(components), 0.0)
        new.append(np.concatenate([components, np.sqrt(rest)], axis=1))
    spaces = (
        [a, b, b / (np.sqrt(_squares(b)) + 1e-100)] for a, b in (new, model["points"])
    )
    squares = [
        np.min(
            _squares(rows) - 2 * (rows @ kept.T) + _squares(kept).T,
            axis=1,
            keepdims=True,
        )
        for rows, kept in zip(*spaces, strict=True)
    ]
    logs = (
        np.log(np.maximum(np.concatenate(squares, axis=1), 0.0) + model["floors"]) / 2
    )
    scores = (logs - model["scales"][0]) / model["scales"][1]
    origin, unit = model["novelty_scale"]
    total = (np.sum(scores * model["weights"], axis=1) - origin) / unit
    return np.maximum(total, scores[:, 0] - 1)


def _scores_0_2_0(model: Any, views: Views) -> NDArray:
    """Score by the nearest rows that are no near-copies, in up to four ways."""
    if "neighbours" in model:
        features = _project(np.concatenate(views.features, axis=1), model["projection"])
    if model["space"] is not None:
        inputs = _coordinates(model["space"], views.tables[0])
    else:
        inputs = views.tables[0].numeric if views.tables else features
    inputs = _project(inputs, model["inputs"]["projection"])
    index, copies = model["inputs"]["index"], model["inputs"]["twins"]
    squares = _distances(index, inputs)
    is_copy = squares < copies["radius"]
    found = [(index, np.where(is_copy, np.inf, squares), copies["radius"])]
    if (kept := model.get("directions")) is not None:
        turned = (inputs - kept["centre"]) @ kept["whitening"]
        turned = np.concatenate([turned, 0 * turned[:, :1] + 1], axis=1)
        angles = _angles(kept["index"], turned)
        found.append((index, np.where(is_copy, np.inf, angles), 1e-7))
    if (kept := model.get("neighbours")) is not None:
        for measure, floor in ((_distances, kept["floor"]), (_angles, 1e-7)):
            squares = measure(kept["index"], features)
            found.append((index, np.where(is_copy, np.inf, squares), floor))
        kept = model["gaussians"]
        directions = features[:, :-1] / (np.sqrt(_squares(features)) + 1e-50)
        squares = _distances(kept["means"], directions @ kept["whitening"])
        found.append((kept["means"], squares, 1e-6))

    parts = []
    for index, squares, floor in found:
        labels = np.searchsorted(
            index["starts"], np.arange(len(index["halves"])), "right"
        )
        first, second = two_nearest(np.maximum(squares, floor), labels)
        first = np.where(first < np.inf, first, floor)
        parts += [first, np.maximum(first / second, 1e-6)]
    scale, logs = model["scale"], np.log(np.concatenate(parts, axis=1)) / 2
    scores = soft_maximum(logs * scale["slopes"] + scale["offsets"])
    scores = scores * scale["slope"] + scale["offset"]
    is_common = np.sum(np.where(is_copy, copies["shares"], 0.0), axis=1) >= 1
    capped = np.minimum(scores, 0.0) - np.log1p(np.exp(-np.abs(scores)))
    return np.where(is_common, capped, scores)


def _coordinates(space: Any, table: Any) -> Any:
    if "factor" in space:
        return place(space, table)
    numeric, numbers = table.numeric, space["numbers"]
    numeric = numeric.toarray() if sparse.issparse(numeric) else numeric
    is_gap = np.where(np.isnan(numeric), 1.0, 0.0)
    scaled = np.where(is_gap > 0, 0.0, (numeric - numbers["centre"]) / numbers["scale"])
    inside = np.clip(scaled, numbers["low"], numbers["high"])
    compressed = numbers["knee"] * np.arcsinh(inside / numbers["knee"])
    parts = [
        (compressed + np.clip(scaled - inside, -1e12, 1e12)) * numbers["gain"],
        np.sqrt(2) * is_gap[:, space["with_gaps"]],
        np.sqrt(np.sum(is_gap * space["gap_cost"], axis=1, keepdims=True)),
        *(
            np.take(v, table.codes[:, j], axis=0)
            for j, v in enumerate(space["vectors"])
        ),
    ]
    return np.concatenate(parts, axis=1)


def _project(points: Any, projection: Any) -> Any:
    return points if projection is None else project(points, **projection)


def _distances(index: Any, points: Any) -> NDArray:
    dots = points @ index["points"]
    dots = dots.toarray() if sparse.issparse(dots) else dots
    return _squares(points) - 2 * (dots - index["halves"])


def _angles(index: Any, points: NDArray) -> NDArray:
    along = (points @ index["points"]) * (2 * index["halves"] + 1e-100) ** -0.5
    return 2 - 2 * along / (np.sqrt(_squares(points)) + 1e-50)


EARLIER_FORMULAS.update({"0.1.0": _scores_0_1_0, "0.2.0": _scores_0_2_0})
