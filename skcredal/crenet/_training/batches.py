"""Training batches, sliced from the data without a ``DataLoader``."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from sklearn import get_config
from torch import Tensor

from ..._utils.chunks import row_chunks
from .._modules import Network
from .._scaling import to_dense


class Batch(NamedTuple):
    """The members' batches laid end to end, and weights stacked by member."""

    X: Tensor
    y: Tensor
    weight: Tensor | None


class TrainingData:
    """The training rows, kept on the network's device if they fit there."""

    def __init__(
        self, X: Any, y: np.ndarray, weight: np.ndarray | None, network: Network
    ) -> None:
        like = network.head.weight
        self.X = X
        self.network = network
        self.y = torch.tensor(y, dtype=torch.long, device=like.device)
        self.weight = None
        if weight is not None:
            self.weight = torch.from_numpy(weight / weight.max()).to(like.dtype)
            self.weight = self.weight.to(like.device)
        self.resident = None
        if not sparse.issparse(X) and X.size * like.itemsize <= _room(like.device):
            self.resident = like.new_empty(X.shape)
            for rows in row_chunks(len(X), 16 * X[0].size):
                self.resident[rows] = network.to_input(X[rows])

    def batches(self, rows: np.ndarray, batch_size: int) -> Iterator[Batch]:
        """Cut each member's `rows`, of shape (n_members, n), into batches."""
        cuts = batch_cuts(rows.shape[1], batch_size)
        on_device = torch.from_numpy(rows).to(self.y.device)
        for host_index, index in zip(
            np.split(rows, cuts, axis=1),
            on_device.tensor_split(cuts, dim=1),
            strict=True,
        ):
            flat = index.flatten()
            if self.resident is None:
                X = self.network.to_input(self.X[host_index.ravel()])
            else:
                X = self.resident.index_select(0, flat)
            weight = None if self.weight is None else self.weight[index]
            yield Batch(X, self.y.index_select(0, flat), weight)


def count_batches(n_rows: int, batch_size: int) -> int:
    """Count the batches of at most `batch_size` rows, such that none has one row."""
    return max(1, min(-(-n_rows // batch_size), n_rows // 2))


def batch_cuts(n_rows: int, batch_size: int) -> list[int]:
    """Return where batches end: all are full, but the last few share the shortfall.

    Matrix products are a quarter slower on 127 rows than on 128, and one tiny last
    batch would give a noisy step.
    """
    n_batches = count_batches(n_rows, batch_size)
    n_short = min(n_batches, 4)
    start = (n_batches - n_short) * batch_size
    short = start + np.arange(n_short) * (n_rows - start) // n_short
    return [*range(0, start, batch_size), *short.tolist()][1:]


def split_rows(
    y: np.ndarray,
    rows: np.ndarray,
    share: float,
    n_members: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Hold out a `share` of each class, and another part of it for each member.

    So every row trains most of the ensemble, and the members' validation sets
    add up to a large one. The results have the shape (n_members, n).
    """
    rows = rng.permutation(rows)
    rows = rows[np.argsort(y[rows], kind="stable")]
    counts = np.bincount(y[rows])
    count = np.repeat(counts, counts)
    rank = np.arange(len(rows)) - np.repeat(counts.cumsum() - counts, counts)
    n_held = (share * count).astype(np.intp)
    held = [(rank + i * n_held) % count < n_held for i in range(n_members)]
    return np.stack([rows[~h] for h in held]), np.stack([rows[h] for h in held])


def merge_duplicates(
    X: Any, y: np.ndarray, weight: np.ndarray | None, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """Keep one of each group of equal `rows`, with the weight of the group.

    The rows come back sorted by content, so repeating a row and doubling its
    weight lead to the very same validation split.
    """
    table = np.column_stack([to_dense(X[rows]).reshape(len(rows), -1), y[rows]])
    _, first, group = np.unique(table, axis=0, return_index=True, return_inverse=True)
    totals = np.bincount(group.ravel(), None if weight is None else weight[rows])
    if np.all(totals == totals[0]):
        return rows[first], None
    return rows[first], np.bincount(rows[first], totals, minlength=len(y))


def _room(device: torch.device) -> int:
    """Bytes that a copy of the data may take on `device`."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] // 4
    return int(get_config()["working_memory"] * 2**20)
