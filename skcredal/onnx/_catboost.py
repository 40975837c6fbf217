"""CatBoost, read from its JSON dump.

CatBoost knows a level by its 32-bit hash. It splits on single levels, and on target
statistics, which it looks up under a 64-bit hash of several levels and splits. A graph
cannot hash text, so it maps the levels of the example rows to their hashes. That is
right for all rows if those are all the levels that the model knows, which is checked.
"""

import json
import tempfile
from collections.abc import Iterator
from functools import reduce
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from .._utils.columns import Columns, is_missing
from ._classifiers import from_margins, from_proba
from ._dispatch import converts
from ._graph import Tensor, cannot_export
from ._inputs import MISSING, Column, Rows
from ._numpy import take
from ._trees import Tree, sum_trees
from ._variants import refuse_like

_MULTIPLIER = np.int64(0x4906BA494954CB65)
_EMPTY_SLOT = str(2**64 - 1)
# No 32-bit hash has this value.
_UNSEEN_HASH = 2**40
_MOST_COMBINATIONS = 10**7


@converts("catboost.CatBoostClassifier")
def _catboost(model: Any, method: str, rows: Rows) -> Tensor:
    if model.get_text_feature_indices() or model.get_embedding_feature_indices():
        raise cannot_export(model, "it has text or embedding features.")
    levels = {j: _levels(rows, j) for j in model.get_cat_feature_indices()}
    dump, hash_of = _dump(model, levels, len(rows.columns))
    info = dump["features_info"]
    floats, categories = (
        info.get(f"{k}_features", []) for k in ("float", "categorical")
    )
    positions = [feature["flat_feature_index"] for feature in categories]
    known = [[hash_of[_text(level)] for level in levels[j]] for j in positions]
    if unknown := _incomplete_columns(dump, known):
        names = [categories[i].get("feature_id") or positions[i] for i in unknown]
        raise cannot_export(
            model,
            f"it stores only hashes of the levels of the columns {names}, and the "
            "example rows lack some. Pass rows that hold every level of its training.",
        )

    refuse_like(model.predict_proba, rows)
    hashes = []
    for j, values in zip(positions, known, strict=True):
        codes = rows.columns[j].look_up(levels[j])
        rows.graph.refuse(codes == MISSING)
        hashes.append(take(np.array([*values, _UNSEEN_HASH, _UNSEEN_HASH]), codes))
    numbers = rows.numbers([f["flat_feature_index"] for f in floats], np.float32)
    is_high = np.array([f["nan_value_treatment"] == "AsTrue" for f in floats], bool)
    filling = np.where(is_high, np.inf, -np.inf).astype(np.float32)
    numbers = np.where(np.isnan(numbers), filling, numbers)

    # The dump numbers the splits in this order: numbers, single levels, statistics.
    blocks, borders = [numbers], [feature.get("borders") or [] for feature in floats]
    for feature, column in zip(categories, hashes, strict=True):
        if values := feature.get("values"):
            blocks.append(column == np.array(values))
            borders += [[0.5]] * len(values)
    for ctr in info.get("ctrs", []):
        blocks.append(_statistic(ctr, dump["ctr_data"], numbers, hashes))
        borders.append(ctr["borders"])
    splits = np.array(
        [(j, b) for j, each in enumerate(borders) for b in each] + [(0, 0)]
    )
    x = np.concatenate([block.astype(np.float64) for block in blocks], axis=1)

    trees = [_symmetric_tree(tree, splits) for tree in dump.get("oblivious_trees", [])]
    trees += [_nested_tree(tree, splits) for tree in dump.get("trees", [])]
    scale, bias = dump["scale_and_bias"]
    margins = scale * sum_trees(trees, x, trees[0].value.shape[1]) + np.array(bias or 0)
    if model.get_all_params().get("loss_function") == "MultiClassOneVsAll":
        return from_proba(expit(margins), method)
    return from_margins(margins, method)


def _levels(rows: Rows, j: int) -> list[Any]:
    values = [*rows.categories().get(j, []), *Columns(rows.example).values(j)]
    return list({str(v): v for v in values if not is_missing(v)}.values())


def _text(level: Any) -> str:
    return str(int(level) if isinstance(level, bool | np.bool_) else level)


def _dump(model: Any, levels: dict[int, list], width: int) -> tuple[dict, dict]:
    """Return the model as JSON, and the signed hash of each of these levels' texts."""
    from catboost import Pool

    cells = np.zeros((max(map(len, levels.values()), default=1), width), dtype=object)
    for j, values in levels.items():
        cells[:, j] = np.resize(np.array([*map(_text, values)], object), len(cells))
    pool = Pool(cells, cat_features=[*levels], feature_names=model.feature_names_)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.json"
        model.save_model(str(path), format="json", pool=pool)
        dump = json.loads(path.read_bytes())
    entries = dump["features_info"].get("cat_features_hash") or []
    return dump, {e["value"]: (e["hash"] + 2**31) % 2**32 - 2**31 for e in entries}


def _combine(key: Any, value: Any) -> Any:
    """Add a value to a 64-bit hash. The products wrap around."""
    return _MULTIPLIER * (key + _MULTIPLIER * value)


def _table(stored: dict[str, Any]) -> tuple[NDArray, NDArray]:
    """Return the keys of a table of statistics, and the counts that each one has."""
    slots = np.array(stored["hash_map"], object).reshape(-1, stored["hash_stride"])
    slots = slots[slots[:, 0] != _EMPTY_SLOT]
    keys = np.array([int(key) for key in slots[:, 0]], np.uint64).view(np.int64)
    return keys, slots[:, 1:].astype(np.float32)


def _incomplete_columns(dump: dict[str, Any], known: list[list[int]]) -> list[int]:
    """Find the category columns of which the model knows a hash that is not `known`.

    Each key of the smallest table that involves a column must be a combination of
    known hashes.
    """

    def choices(ctr: dict[str, Any]) -> list[list[int]]:
        return [
            known[part["cat_feature_index"]] if _is_level(part) else [0, 1]
            for part in ctr["elements"]
        ]

    def is_covered(ctr: dict[str, Any]) -> bool:
        if prod(map(len, choices(ctr))) > _MOST_COMBINATIONS:
            return False
        keys = np.zeros(1, np.int64)
        for values in choices(ctr):
            keys = _combine(keys[:, None], np.array(values, np.int64)).ravel()
        return bool(np.isin(_table(dump["ctr_data"][ctr["identifier"]])[0], keys).all())

    info, incomplete = dump["features_info"], []
    ctrs = sorted(info.get("ctrs", []), key=lambda ctr: prod(map(len, choices(ctr))))
    for i, feature in enumerate(info.get("categorical_features", [])):
        level = {"cat_feature_index": i, "combination_element": "cat_feature_value"}
        smallest = next((ctr for ctr in ctrs if level in ctr["elements"]), None)
        lacks_single = set(feature.get("values", [])) - set(known[i])
        if lacks_single or (smallest and not is_covered(smallest)):
            incomplete.append(i)
    return incomplete


def _is_level(part: dict[str, Any]) -> bool:
    return part["combination_element"] == "cat_feature_value"


def _statistic(
    ctr: dict[str, Any], tables: dict[str, Any], numbers: Tensor, hashes: list[Tensor]
) -> Tensor:
    """Return one target statistic of each row, in float32 like CatBoost."""

    def value_of(part: dict[str, Any]) -> Tensor:
        if "float_feature_index" in part:
            return numbers[:, [part["float_feature_index"]]] > part["border"]
        column = hashes[part["cat_feature_index"]]
        return column if _is_level(part) else column == part["value"]

    stored, target = tables[ctr["identifier"]], ctr["target_border_idx"]
    keys, counts = _table(stored)
    # Rows whose key is unseen get the last two entries.
    counts = np.pad(counts, [(0, 2), (0, 0)])
    hits, total = counts[:, target + 1 :].sum(axis=1), counts.sum(axis=1)
    if ctr["ctr_type"] == "Buckets":
        hits = counts[:, target]
    elif ctr["ctr_type"].endswith("TargetMeanValue"):
        hits, total = counts.T
    elif ctr["ctr_type"] in ("Counter", "FeatureFreq"):
        hits, total = counts[:, 0], np.float32(stored["counter_denominator"])
    rate = (hits + ctr["prior_numerator"]) / (total + ctr["prior_denomerator"])
    key = reduce(_combine, map(value_of, ctr["elements"]), 0)
    return take((rate + ctr["shift"]) * ctr["scale"], Column(key).look_up(keys))


def _as_tree(left: Any, right: Any, splits: NDArray, value: Any) -> Tree:
    feature, threshold = splits.T
    no_nan = np.zeros(len(splits), dtype=bool)
    return Tree(np.array(left), np.array(right), feature, threshold, no_nan, value)


def _symmetric_tree(tree: dict[str, Any], splits: NDArray) -> Tree:
    """Unfold a tree that has one split for each depth, of which the root's is last."""
    by_depth = [split["split_index"] for split in (tree["splits"] or [])[::-1]] + [-1]
    index = np.repeat(by_depth, 2 ** np.arange(len(by_depth)))
    children = np.where(index < 0, -1, 2 * np.arange(len(index)) + [[1], [2]])
    leaves = np.reshape(tree["leaf_values"], (2 ** (len(by_depth) - 1), -1))
    value = np.pad(leaves, [(len(leaves) - 1, 0), (0, 0)])
    return _as_tree(children[0], children[1], splits[index], value)


def _nested_tree(root: dict[str, Any], splits: NDArray) -> Tree:
    """Read a tree of any shape, breadth first."""

    def walk(queue: list[dict[str, Any]]) -> Iterator[tuple[int, int, int, Any]]:
        for node in queue:
            if "split" in node:
                yield len(queue), len(queue) + 1, node["split"]["split_index"], 0
                queue += [node["left"], node["right"]]
            else:
                yield -1, -1, -1, node["value"]

    left, right, index, values = zip(*walk([root]), strict=True)
    value = np.reshape(np.broadcast_arrays(*values), (len(values), -1))
    return _as_tree(left, right, splits[list(index)], value)
