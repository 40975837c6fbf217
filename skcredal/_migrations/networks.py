"""The network ensembles of versions 0.1.0 and 0.2.0."""

import inspect
from typing import Any

import numpy as np

from .._utils.state import State, upgrades
from .._utils.table import fit_table


@upgrades("BaseNetworkEnsemble")
def upgrade_networks(estimator: Any, state: State) -> State:
    """Fill in the options and fields that came later, and convert the first layers."""
    options = inspect.signature(type(estimator)).parameters.values()
    state = {p.name: p.default for p in options if p.default is not p.empty} | state
    state.pop("_schema", None)
    if "nets_" not in state:
        return state
    design = dict(state["_architecture"])
    nets = [{"seed": 0, "constants": {}, "plan": {}} | net for net in state["nets_"]]
    # These steered the validation, which a fitted net no longer has.
    gone = "validation_share", "keep_best", "tolerance", "patience", "standard_errors"
    for net in nets:
        net["plan"] = {k: v for k, v in net["plan"].items() if k not in gone}
    if (scaling := design.pop("scaling")) is not None:
        design |= _as_table_design(*scaling)
        nets[0]["weights"] = _as_table_weights(nets[0]["weights"])
    precision = nets[0]["weights"]["head.bias"].dtype.name
    return state | {"_architecture": design, "nets_": nets, "_precision": precision}


def _as_table_design(mean: np.ndarray, scale: np.ndarray) -> State:
    """Describe the plain ReLU networks of 0.1.0 as table networks that equal them."""
    zeros, none = np.zeros(len(mean)), np.zeros(0, dtype=np.intp)
    empty = [
        "flagged",
        "hot_columns",
        "hot_codes",
        "embedded",
        "starts",
        "shrinkage",
        "terms",
    ]
    layout = {"numbers": np.arange(len(mean)), "centre": mean, "scale": scale}
    layout |= {"low": zeros - 1e9, "high": zeros + 1e9, "offset": zeros}
    constants = {"limit": np.inf, "term_unit": 1.0, "term_norm": 1.0}
    unused = "n_cosines frequency number_width level_width term_width dropout radius"
    return {
        "schema": fit_table(zeros[None]),
        "layout": layout | constants | dict.fromkeys(empty, none),
        "layers": {"activation": "relu"} | dict.fromkeys(unused.split(), 0),
    }


def _as_table_weights(old: State) -> State:
    first = old["backbone.weights.0"]
    weights = {"backbone.relu": first.ravel()[:0]}
    weights["backbone.scale"] = np.ones_like(first[:, :1])
    for name, value in old.items():
        _, kind, *index = name.split(".")
        if kind in ("weights", "biases"):
            name = (
                f"backbone.hidden.{index[0]}.{'bias' if kind == 'biases' else 'weight'}"
            )
        weights[name] = value
    return weights
