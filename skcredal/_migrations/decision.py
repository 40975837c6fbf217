"""Conformal sets, abstention and credal ensembles of the versions 0.1.0 and 0.2.0.

They kept no summary of their held-out scores. So `partial_fit` starts from an empty
one, and goes by the newly labelled rows alone.
"""

from typing import Any

import numpy as np

from .._utils.state import State, upgrades
from ..decision._online import Tracker, start_tracker


def _empty_tracker(shape: tuple[int, int], cut_offs: Any, top: float = 1) -> Tracker:
    none = np.zeros(0, dtype=np.intp)
    return start_tracker(none, (none, none), none, shape, cut_offs, top=top)


@upgrades("ConformalClassifier")
def _table_of_cut_offs(_: Any, state: State) -> State:
    state = {"by": None, "conformity_score": "lac", "delay": 0} | state
    if "thresholds_" not in state:
        return state
    pairs = np.c_[state.pop("thresholds_"), state.pop("_last_keys_")]
    cut_offs = pairs[None] if state["by_class"] else pairs[None, :1]
    tracker = _empty_tracker((cut_offs.shape[1], 1), cut_offs)
    return state | {
        "_cut_offs_": cut_offs,
        "_hashed_columns_": None,
        "_tracker_": tracker,
    }


@upgrades("AbstainingClassifier")
def _abstention_tracker(_: Any, state: State) -> State:
    state = {"confidence": None, "by_class": False, "classes": None, "delay": 0} | state
    if "threshold_" not in state:
        return state
    threshold, n_classes = state["threshold_"], len(state["classes_"])
    shape = (n_classes, 4) if state["by_class"] else (1, 2)
    return state | {
        "_is_rare_": np.resize(threshold > np.min(threshold), n_classes),
        "_tracker_": _empty_tracker(shape, threshold, np.log2(n_classes)),
    }


@upgrades("CredalEnsembleClassifier")
def _stored_pools(model: Any, state: State) -> State:
    if "estimators_" not in state or "_layout_" in state:
        return state
    vars(model).update(estimator=state["estimator"], n_members=state["n_members"])
    model.estimators_ = state["estimators_"]
    return state | {"_dissent_power_": 3, "_layout_": model._choose_layout(5)}
