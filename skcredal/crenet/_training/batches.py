"""Training batches, sliced from the data without a ``DataLoader``."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from sklearn import get_config
from skorch.dataset import Dataset
from torch import Tensor
from torch.utils.data import Subset

from ..._utils.chunks import row_chunks
from .._network import Inputs, Network, to_tensors
from .._tensors import map_tensors
from .split import Sample


class Batch(tuple[Inputs, Tensor]):
    """The pair ``(inputs, y)`` that skorch expects, with weights on the side.

    The members' batches are laid end to end, and the weights are stacked by member.
    """

    weight: Tensor | None

    def __new__(cls, pair: tuple[Inputs, Tensor], weight: Tensor | None = None) -> Self:
        batch = super().__new__(cls, pair)
        batch.weight = weight
        return batch


class _ReadArray(np.ndarray):
    pass


class _ReadMatrix(sparse.csr_array):
    pass


def mark_as_read(X: Any) -> Any:
    """Mark the rows that callbacks get, so that the net does not encode them twice.

    An encoded table has the shape of the user's, so only its type can tell them apart.
    """
    if sparse.issparse(X):
        return _ReadMatrix(X)
    return X.view(_ReadArray) if isinstance(X, np.ndarray) else X


def read_rows(network: Network, X: Any) -> Any:
    """Prepare the user's rows, or some that a callback has got from the trainer."""
    if isinstance(X, MemberRows):
        return X.store.sample.X[X.members[0]]
    if isinstance(X, _ReadArray):
        return np.asarray(X)
    return X if isinstance(X, _ReadMatrix) else network.backbone.read(X)


class Store:
    """A sample whose inputs stay on the device if they fit there.

    They are copied once, for all the members that one process trains.
    """

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        self.resident: dict[tuple[torch.device, torch.dtype], Inputs] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.sample,)

    def batches(
        self,
        network: Network,
        rows: np.ndarray,
        weight: np.ndarray | None,
        batch_size: int,
    ) -> Iterator[Batch]:
        """Cut each member's `rows`, of shape (n_members, n), into batches."""
        like = network.head.weight
        place = like.device, like.dtype
        if place not in self.resident:
            self.resident[place] = self._upload(network)
        resident = self.resident[place]
        cuts = batch_cuts(rows.shape[1], batch_size)
        parts = [part.ravel() for part in np.split(rows, cuts, axis=1)]
        order, sizes = np.concatenate(parts), [len(part) for part in parts]
        indices = to_tensors(order, *place).split(sizes)
        labels = to_tensors(self.sample.y[order], *place).split(sizes)
        weights = [None] * len(parts)
        if weight is not None:
            weights = to_tensors(weight, *place).tensor_split(cuts, dim=1)
        for part, index, y, w in zip(parts, indices, labels, weights, strict=True):
            if resident is None:
                inputs = network.to_input(self.sample.X[part])
            else:
                inputs = _select(resident, index)
            yield Batch((inputs, y), w)

    def _upload(self, network: Network) -> Inputs:
        X, n_rows = self.sample.X, len(self.sample.y)
        if not isinstance(X, np.ndarray | dict):
            return None
        first = network.to_input(X[:1])
        row_bytes = sum(tensor.nbytes for tensor in _parts(first))
        if n_rows * row_bytes > _room(network.head.weight.device):
            return None
        resident = map_tensors(lambda t: t.new_empty((n_rows, *t.shape[1:])), first)
        for rows in row_chunks(n_rows, 4 * row_bytes):
            chunk = network.to_input(X[rows])
            for whole, part in zip(_parts(resident), _parts(chunk), strict=True):
                whole[rows] = part
        return resident


class MemberRows(Subset[Any]):
    """Each member's rows of a sample. As a dataset, it is the first member's.

    Stacked members need batches of one size, so those with fewer rows repeat some.
    """

    def __init__(self, store: Store, members: Sequence[np.ndarray]) -> None:
        self.store = store
        self.members = members
        self.length = max(map(len, members))

    @cached_property
    def dataset(self) -> Dataset:  # type: ignore[override]
        """All the rows of the sample."""
        X, y, _ = self.store.sample
        return Dataset(mark_as_read(X), y, len(y))

    @cached_property
    def indices(self) -> list[int]:  # type: ignore[override]
        """The first member's rows."""
        return list(self.members[0].tolist())

    def __len__(self) -> int:
        return self.length

    def shuffled(
        self, rng: np.random.Generator, limit: int | None = None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Give up to `limit` rows of each member in random order, and their weights."""
        length = min(self.length, limit or self.length)
        rows = np.stack([np.resize(rng.permutation(m), length) for m in self.members])
        weight = self.store.sample.weight
        return rows, None if weight is None else weight[rows] / weight.max()

    def in_order(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the rows, and weights of mean 1 in which the repeats have none."""
        rows = np.stack([np.resize(own, self.length) for own in self.members])
        weight = self.store.sample.weight
        weight = np.ones(rows.shape) if weight is None else weight[rows]
        weight *= np.arange(self.length) < np.c_[[len(own) for own in self.members]]
        return rows, weight / weight.mean()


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


def _parts(inputs: Inputs) -> list[Tensor]:
    return list(inputs.values()) if isinstance(inputs, dict) else [inputs]


def _select(inputs: Inputs, index: Tensor) -> Inputs:
    return map_tensors(lambda tensor: tensor.index_select(0, index), inputs)


def _room(device: torch.device) -> int:
    """Give the bytes that a copy of the data may take on `device`."""
    if device.type != "cuda":
        return int(get_config()["working_memory"] * 2**20)
    # The driver counts as used what torch has freed but keeps for reuse.
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return (torch.cuda.mem_get_info(device)[0] + cached) // 4
