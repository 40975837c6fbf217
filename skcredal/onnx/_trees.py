"""Decision trees in one form for all libraries, and their one writer."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._graph import ML, Tensor

_MODES = np.array([b"LEAF", b"BRANCH_LEQ", b"BRANCH_EQ"])


class Tree(NamedTuple):
    """A tree as arrays with an entry for each node. The root comes first.

    A row goes left if its value of `feature` is at most `threshold`, or is NaN and
    `nan_goes_left`. At a node in `members` it goes left if the value is one of these.
    """

    #: The children's positions, which are -1 in a leaf.
    left: NDArray
    right: NDArray
    feature: NDArray
    threshold: NDArray
    nan_goes_left: NDArray
    #: What each leaf adds to the outputs from `first_output` on: (n_nodes, width).
    value: NDArray
    first_output: int = 0
    members: dict[int, Any] = {}  # noqa: RUF012


def sum_trees(trees: list[Tree], x: Tensor, n_outputs: int) -> Tensor:
    """Return the sum of the leaves that each row of the matrix `x` reaches.

    Splits are decided and leaves are added up in the precision of `x`.

    The operator returns float32 in any case, which would move scores off the ties that
    step maps and cut-offs are fitted on. So for float64 each leaf is cut into three
    parts, each of whose sums fits into a float32 of its own.
    """
    trees = [_with_binary_tests(tree) for tree in trees]
    sizes = [len(tree.left) for tree in trees]
    tree_ids = np.repeat(np.arange(len(trees)), sizes)
    node_ids = np.concatenate([np.arange(size) for size in sizes])
    left, right, feature, threshold, nan_goes_left = (
        np.concatenate(arrays) for arrays in zip(*(t[:5] for t in trees), strict=True)
    )
    is_split = left >= 0
    is_equality = np.concatenate(
        [np.isin(np.arange(len(tree.left)), [*tree.members]) for tree in trees]
    )
    nodes, outputs, weights = _leaf_weights(trees, n_outputs, x.dtype == np.float64)
    n_parts = weights.shape[1]
    entry, part = np.nonzero(weights) if weights.any() else ([0], [0])
    threshold, weights = np.where(is_split, threshold, 0), weights[entry, part]
    suffix = "_as_tensor" if x.dtype == np.float64 else ""
    sums = x.graph(
        "TreeEnsembleRegressor",
        x,
        domain=ML,
        shape=(None, n_outputs * n_parts),
        n_targets=n_outputs * n_parts,
        nodes_treeids=tree_ids,
        nodes_nodeids=node_ids,
        nodes_modes=_MODES[is_split * (1 + is_equality)],
        nodes_featureids=(feature * is_split).astype(int),
        nodes_truenodeids=left * is_split,
        nodes_falsenodeids=right * is_split,
        nodes_missing_value_tracks_true=(nan_goes_left * is_split).astype(int),
        target_treeids=tree_ids[nodes[entry]],
        target_nodeids=node_ids[nodes[entry]],
        target_ids=outputs[entry] * n_parts + part,
        **{f"nodes_values{suffix}": threshold, f"target_weights{suffix}": weights},
    )
    if n_parts == 1:
        return sums.astype(x.dtype)
    return sums.astype(np.float64).reshape(-1, n_outputs, n_parts).sum(axis=2)


def _leaf_weights(
    trees: list[Tree], n_outputs: int, in_parts: bool
) -> tuple[NDArray, NDArray, NDArray]:
    """List the leaves' entries: their nodes, their outputs, and their values' parts."""
    entries, start, bound = [], 0, np.zeros(n_outputs)
    for tree in trees:
        leaves, width = np.flatnonzero(tree.left < 0), tree.value.shape[1]
        values, outputs = tree.value[leaves], tree.first_output + np.arange(width)
        row, column = np.nonzero(values) if values.any() else ([0], [0])
        entries.append((start + leaves[row], outputs[column], values[row, column]))
        bound[outputs] += np.abs(values).max(axis=0)
        start += len(tree.left)
    nodes, outputs, rest = map(np.concatenate, zip(*entries, strict=True))
    parts, largest = [], bound.max() or 1.0
    for _ in range(2 * in_parts):
        # Any sum of multiples of this unit is exact in 24 bits.
        unit = 2.0 ** (np.ceil(np.log2(largest)) - 23)
        parts.append(np.round(rest / unit) * unit)
        rest, largest = rest - parts[-1], len(trees) * unit / 2
    parts = [part for part in (*parts, rest) if part.any()]
    return nodes, outputs, np.column_stack(parts or [rest])


def _with_binary_tests(tree: Tree) -> Tree:
    """Turn each set of members into a chain of tests for equality, from the root on.

    All links of a chain share their left child, which ONNX Runtime reads as one set.
    The newer operator that has sets of its own copies that child for each member.
    In the result, `members` only marks the nodes that test for equality.
    """
    if not tree.members:
        return tree
    # A test for NaN is never true, as that for an empty set must be.
    sets = {node: [*values] or [np.nan] for node, values in tree.members.items()}
    counts = np.ones(len(tree.left), dtype=int)
    counts[[*sets]] = [len(values) for values in sets.values()]
    first = np.cumsum(counts) - counts
    left, right, feature, threshold, nan_goes_left, value = (
        np.repeat(array, counts, axis=0) for array in tree[:6]
    )
    left, right = (np.where(child < 0, -1, first[child]) for child in (left, right))
    links: list[int] = []
    for node, values in sets.items():
        chain = first[node] + np.arange(len(values))
        threshold[chain], right[chain[:-1]] = values, chain[1:]
        links.extend(chain)
    arrays = (left, right, feature, threshold, nan_goes_left, value)
    return Tree(*arrays, tree.first_output, dict.fromkeys(links))


def bits_set(words: Any) -> NDArray:
    """Return the members of a set that is stored as 32-bit words."""
    octets = np.asarray(words, dtype="<u4").view(np.uint8)
    return np.flatnonzero(np.unpackbits(octets, bitorder="little"))
