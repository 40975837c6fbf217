"""`Multicalibration` of version 0.2.0, whose blend was stored term by term."""

from typing import Any

import numpy as np

from .._utils.scaling import Scaling
from .._utils.state import State, upgrades
from .._utils.table import n_codes
from ..calibration._correction.bases import Kernel, level_tables, make_splines
from ..calibration._correction.search import combine


@upgrades("Multicalibration")
def _combine_terms(_: Any, state: State) -> State:
    """Add up the terms, and read each kernel row as a landmark of that one row."""
    if not (old := state.get("_correction_")):
        return state
    sizes = n_codes(state["_view_"]["schema"])
    bases: dict[str, Any] = {}
    if additive := old["additive"]:
        knots = additive["knots"]
        bases["splines"] = None if knots is None else make_splines(knots)
        bases["scaling"] = _unbounded_scaling(additive)
    if kernel := old["kernel"]:
        tables = level_tables(kernel["codes"][:, None], sizes, kernel["mismatch"])
        bases["kernel"] = Kernel(
            scaling=_unbounded_scaling(kernel),
            stretch=kernel["stretch"],
            points=kernel["points"],
            level_distances=tables[0],
            level_rows=tables[1],
        )
    correction = combine(old["terms"], old["weights"], old["pivot"], bases, sizes)
    return state | {"_correction_": correction}


def _unbounded_scaling(basis: State) -> Scaling:
    high = np.full(len(basis["scale"]), 1e9)
    return Scaling(
        centre=basis["centre"], scale=basis["scale"], low=-high, high=high, limit=3.0
    )
