"""LightGBM and XGBoost, read from their own dumps."""

import json
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit

from ._classifiers import both_columns, from_margins, from_proba
from ._dispatch import converts
from ._graph import Tensor, cannot_export
from ._inputs import UNSEEN, Column, Rows, is_frame, join_columns
from ._numpy import take
from ._trees import Tree, bits_set, sum_trees
from ._variants import find_error, refuse_like, unseen_level

# LightGBM takes smaller numbers for zero.
_ZERO = float(np.float32(1e-35))


def encode_categories(rows: Rows, levels: dict[int, list], dtype: Any) -> Tensor:
    """Return all columns, with codes in those of `levels` and NaN for other values."""
    columns = list(rows.columns)
    for j, known in levels.items():
        codes = np.r_[np.arange(len(known)), np.nan, np.nan].astype(dtype)
        columns[j] = Column(take(codes, columns[j].look_up(known)))
    return join_columns(columns, dtype)


@converts("lightgbm.LGBMClassifier")
def _lightgbm(model: Any, method: str, rows: Rows) -> Tensor:
    text = model.booster_.model_to_string().partition("end of trees")[0]
    header, *blocks = (
        {key: value for key, _, value in (line.partition("=") for line in lines)}
        for lines in map(str.splitlines, text.split("\nTree="))
    )
    objective, *options = header.get("objective", "custom").split()
    if objective not in ("binary", "cross_entropy", "multiclass", "multiclassova"):
        raise cannot_export(model, f"its objective is {objective}.")
    if any(block.get("is_linear") == "1" for block in blocks):
        raise cannot_export(model, "it has linear trees. Fit with linear_tree=False.")

    refuse_like(model.predict_proba, rows)
    stored = model.booster_.pandas_categorical or []
    levels = dict(zip(rows.categories(), stored, strict=False))
    x = encode_categories(rows, levels, np.float64)
    if not is_frame(rows.example) and rows.example.dtype != np.float64:
        x = x.astype(np.float32).astype(np.float64)
    n_outputs = int(header["num_tree_per_iteration"])
    is_code, zero_is_nan = np.zeros((2, x.shape[1]), dtype=bool)
    trees = [
        _lightgbm_tree(block, is_code, zero_is_nan)._replace(first_output=i % n_outputs)
        for i, block in enumerate(blocks)
    ]
    is_code[[*levels]] = False
    if is_code.any():
        x = np.where(is_code, np.sign(x) * np.floor(np.abs(x)), x)
    if zero_is_nan.any():
        x = np.where(zero_is_nan & (np.abs(x) <= _ZERO), np.nan, x)
    margins = sum_trees(trees, x, n_outputs)
    if method == "decision_function":
        return from_margins(margins, method)
    if "average_output" in header:
        margins = margins / (len(trees) // n_outputs)
    slope = float(dict(option.split(":") for option in options).get("sigmoid", 1))
    if objective == "multiclassova":
        return from_proba(expit(slope * margins), method)
    return from_margins(slope * margins, method)


def _lightgbm_tree(
    block: dict[str, str], is_code: NDArray, zero_is_nan: NDArray
) -> Tree:
    """Read a tree, and mark the columns in which it sees codes, or 0 as missing."""

    def read(key: str, dtype: type = int) -> NDArray:
        return np.array(block.get(key, "").split(), dtype=dtype)

    def with_leaves(values: NDArray) -> NDArray:
        return np.r_[values, np.full(len(leaves), -1)]

    feature, kind = read("split_feature"), read("decision_type")
    threshold, leaves = read("threshold", float), read("leaf_value", float)
    is_set, missing = kind & 1 == 1, kind >> 2
    is_code[feature[is_set]] = True
    zero_is_nan[feature[~is_set & (missing == 1)]] = True
    # Where training had no missing value, NaN is read as zero.
    nan_goes_left = ~is_set & np.where(missing == 0, threshold >= 0, kind & 2 == 2)
    words = read("cat_threshold")
    sets = [bits_set(words[a:b]) for a, b in pairwise(read("cat_boundaries"))]
    left, right = (
        np.where(child < 0, len(feature) + ~child, child)
        for child in (read("left_child"), read("right_child"))
    )
    splits = map(with_leaves, (left, right, feature, threshold, nan_goes_left))
    value = np.r_[np.zeros(len(feature)), leaves][:, None]
    members = {int(node): sets[int(threshold[node])] for node in np.flatnonzero(is_set)}
    return Tree._make([*splits, value, 0, members])


@converts("xgboost.XGBClassifier")
def _xgboost(model: Any, method: str, rows: Rows) -> Tensor:
    """Compute in float32, with XGBoost's roundings, so that ties mostly stay ties."""
    learner = json.loads(model.get_booster().save_raw("json"))["learner"]
    booster, objective = learner["gradient_booster"], learner["objective"]["name"]
    logistic = ("binary:logistic", "reg:logistic")
    if objective not in (*logistic, "multi:softprob", "multi:softmax"):
        raise cannot_export(model, f"its objective is {objective}.")
    if booster["name"] == "gblinear" or model.multi_strategy == "multi_output_tree":
        raise cannot_export(model, "it has no trees with one value in each leaf.")
    stored = booster.get("gbtree", booster)["model"]
    n_rounds = int(learner["attributes"].get("best_iteration", -2)) + 1
    n_trees = stored["iteration_indptr"][n_rounds]
    weights = booster.get("weight_drop", np.ones(n_trees))
    trees = list(
        map(_xgboost_tree, stored["trees"][:n_trees], stored["tree_info"], weights)
    )

    settings = learner["learner_model_param"]
    n_outputs = max(int(settings["num_class"]), 1)
    base = np.resize(np.float32(json.loads(settings["base_score"])), n_outputs)
    if objective in logistic:
        base = -np.log(np.float64(1 / base - 1)).astype(np.float32)
    leaf = np.array([-1])
    start = Tree(leaf, leaf, leaf, leaf, leaf, np.reshape(base, (1, -1)))

    refuse_like(model.predict_proba, rows)
    x = encode_categories(rows, _xgboost_levels(model, stored, rows), np.float32)
    if sparse.issparse(rows.example):
        x = np.where(x == 0, np.nan, x)
    if not np.isnan(model.missing):
        x = np.where(x == np.float32(model.missing), np.nan, x)
    if (is_code := np.array(learner["feature_types"]) == "c").any():
        x = np.where(is_code, np.floor(x), x)
    margins = sum_trees([start, *trees], x, n_outputs)
    rows.graph.is_exact = False

    def exp(values: Tensor) -> Tensor:
        return np.exp(values.astype(np.float64)).astype(np.float32)

    if n_outputs == 1:
        proba = both_columns(1 / (exp(np.minimum(-margins, 88.7)) + 1))
    else:
        shares = exp(margins - margins.max(axis=1, keepdims=True))
        total = shares.astype(np.float64).sum(axis=1, keepdims=True)
        proba = shares / total.astype(np.float32)
    return from_proba(proba, method)


def _xgboost_tree(tree: dict[str, Any], output: int, weight: float) -> Tree:
    """Read a tree, whose leaves hold their values in place of thresholds."""
    left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
    conditions = np.array(tree["split_conditions"], dtype=np.float32)
    parts = (tree[f"categories_{key}"] for key in ("nodes", "segments", "sizes"))
    members = {
        node: tree["categories"][start : start + size]
        for node, start, size in zip(*parts, strict=True)
    }
    # XGBoost sends the members of a set to the right, and so a value on a threshold.
    is_set = np.isin(np.arange(len(left)), [*members])
    return Tree(
        np.where(is_set, right, left),
        np.where(is_set, left, right),
        np.array(tree["split_indices"]),
        np.nextafter(conditions, np.float32(-np.inf)),
        np.array(tree["default_left"], dtype=bool) ^ is_set,
        (conditions * np.float32(weight))[:, None],
        output,
        members,
    )


def _xgboost_levels(model: Any, stored: dict[str, Any], rows: Rows) -> dict[int, list]:
    """Return the levels of the category columns, and refuse others as XGBoost does.

    Before version 3.1 it stores none, and takes the codes of whatever frame it gets.
    """
    levels, encodings = rows.categories(), stored.get("cats", {}).get("enc", [])
    for j, encoding in enumerate(encodings):
        values, offsets = encoding["values"], encoding.get("offsets")
        # It stores text that is not ASCII cut short, so then the frame's levels serve.
        if offsets and min(values, default=0) >= 0:
            levels[j] = [bytes(values[a:b]).decode() for a, b in pairwise(offsets)]
        elif values and offsets is None:
            levels[j] = values
    for j, known in levels.items():
        if find_error(model.predict_proba, rows, {j: unseen_level(known)}):
            rows.graph.refuse(rows.columns[j].look_up(known) == UNSEEN)
    return levels
