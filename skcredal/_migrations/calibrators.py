"""Calibrators and wrappers of the versions 0.1.0 and 0.2.0, pickled or as JSON."""

from typing import Any

import numpy as np

from .._utils.state import State, upgrades


@upgrades("WrapperMixin")
def _recorded_columns(_: Any, state: State) -> State:
    # Around a classifier the names were that classifier's, which may have changed or
    # invented them, so there it alone checks them.
    if isinstance(state.get("estimator"), str) and "feature_names_in_" in state:
        return {"_columns_": list(state["feature_names_in_"])} | state
    return state


@upgrades("BaseCalibrator")
def _one_classifier(_: Any, state: State) -> State:
    return {"ensemble": False} | state


@upgrades("GaussianProcessCalibration")
def _no_intercept(_: Any, state: State) -> State:
    if "draws_" not in state:
        return state
    no_error = np.zeros(len(state["draws_"]))
    return {"intercept_": 0.0, "intercept_factor_": no_error} | state


@upgrades("CalibratorCV")
def _blend_as_it_is(_: Any, state: State) -> State:
    if state.get("candidates"):
        named = state["candidates"].items()
        state["candidates"] = {k: "passthrough" if v is None else v for k, v in named}
    if "weights_" in state:
        state = {"log_odds_limit_": None, "monotone_map_": None} | state
    return {"monotone": "auto"} | state
