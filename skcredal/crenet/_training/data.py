"""Each member's training and held-out rows, and their batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn import get_config
from skorch.dataset import Dataset
from torch import Tensor
from torch.utils.data import Subset

from ..._meta.folds import deal_folds
from ..._meta.hashing import hash_rows, is_in_memory
from ..._meta.units import find_units
from ..._utils.chunks import row_chunks
from .._network import Inputs, Network, to_tensors
from .._tensors import map_tensors

# A member is validated on this many of its held-out rows at most.
_MOST_VALIDATION_ROWS = 5000
# A merged row that stands for this many rows, and this share of all, is a common value
# of discrete columns. A member that held it out would know nothing of that value.
_COMMON_ROWS, _COMMON_SHARE = 10, 1 / 60


class Sample(NamedTuple):
    """Validated rows, their class indices and their weights."""

    X: Any
    y: np.ndarray
    weight: np.ndarray | None
    #: The rows as the user gave them, which is how callbacks get them.
    original: Any

    @property
    def rows(self) -> np.ndarray:
        """The indices of the rows that have weight."""
        if self.weight is None:
            return np.arange(len(self.y))
        return np.flatnonzero(self.weight)


class Split(NamedTuple):
    """For each member, the indices of the rows that it trains and validates on."""

    #: The sample to train with, whose weights reflect any merging of copies.
    sample: Sample
    train: list[np.ndarray]
    valid: list[np.ndarray]
    #: All the rows that each member is kept from, copies included.
    held_out: list[np.ndarray]


def split_rows(
    sample: Sample, units: np.ndarray | None, n_folds: int, n_members: int, merge: bool
) -> Split:
    """Let each member hold out another of `n_folds` folds, or nothing if that is 0.

    `units` numbers the related rows, which stay on one side; None has them looked for.
    With `merge`, equal rows become one row with their total weight, and the rows are
    ordered by content. Repeating a row and doubling its weight then give one result.
    """
    X, y, rows = sample.X, sample.y, sample.rows
    weight = np.ones(len(y)) if sample.weight is None else sample.weight
    stands_for, kept = np.arange(len(y)), sample.rows
    if merge := merge and is_in_memory(X):
        content = hash_rows(np.column_stack([hash_rows(X), y.astype(np.uint64)]))
        keys = [content] if units is None else [content, units.astype(np.uint64)]
        _, first, copy_of = np.unique(
            np.stack(keys)[:, rows], axis=1, return_index=True, return_inverse=True
        )
        kept = rows[first]
        stands_for[rows] = kept[copy_of.ravel()]
        weight = np.bincount(stands_for, weight, len(y))
        sample = sample._replace(weight=weight)
    fold = np.full(len(y), -1)
    if n_folds:
        if units is None:
            units, in_order = np.zeros(len(y), np.intp), np.sort(kept)
            units[in_order] = find_units(X[in_order], y[in_order])
        common = max(_COMMON_ROWS, _COMMON_SHARE * weight.sum()) if merge else np.inf
        dealt = _deal(units[kept], y[kept], weight[kept] >= common, n_folds)
        fold[kept] = dealt
        fold[rows] = fold[stands_for[rows]]
    folds = np.arange(n_members) % max(fold.max() + 1, 1)
    valid = [kept[fold[kept] == own] for own in folds]
    return Split(
        sample,
        train=[kept[fold[kept] != own] for own in folds],
        valid=[own[:: 1 + len(own) // _MOST_VALIDATION_ROWS] for own in valid],
        held_out=[np.flatnonzero(fold == own) for own in folds],
    )


def _deal(
    units: np.ndarray, y: np.ndarray, is_needed: np.ndarray, n_folds: int
) -> np.ndarray:
    """Give each row's fold, or -1 if every member trains on it.

    That is so for the units of the rows in `is_needed`, and for one unit of each class
    that lies in a single fold.
    """
    fold = deal_folds(units, y, n_folds)
    _, example = np.unique(y, return_index=True)
    n_folds_of_class = np.bincount(np.unique(y * n_folds + fold) // n_folds)
    confined = example[n_folds_of_class[y[example]] == 1]
    is_held = ~np.isin(units, np.r_[units[confined], units[is_needed]])
    fold[is_held] = np.unique(fold[is_held], return_inverse=True)[1]
    return np.where(is_held, fold, -1)


@dataclass
class Batch:
    """The members' batches laid end to end. It unpacks as skorch's ``(X, y)``."""

    inputs: Inputs
    y: Tensor
    #: The rows' weights, of shape (n_members, n_rows).
    weight: Tensor | None
    n_rows: int

    def __getitem__(self, index: int) -> Any:
        return (self.inputs, self.y)[index]

    def __len__(self) -> int:
        return self.n_rows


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
        """Cut each member's `rows` and `weight`, of shape (n_members, n), to size."""
        place = network.head.weight.device, network.head.weight.dtype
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
            yield Batch(inputs, y, w, len(part) // len(rows))

    def _upload(self, network: Network) -> Inputs:
        """Copy all the inputs to the device, or give None if they must stream."""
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
    """Each member's rows of a sample. As a dataset, it is those of the largest member.

    Stacked members need batches of one size, so those with fewer rows repeat some.
    """

    def __init__(self, store: Store, members: Sequence[np.ndarray]) -> None:
        y = store.sample.y
        dataset = Dataset(store.sample.original, y, len(y))
        super().__init__(dataset, max(members, key=len).tolist())
        self.store, self.members = store, members

    def shuffled(
        self, rng: np.random.Generator, limit: int | None = None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Give up to `limit` rows of each member in random order, and their weights."""
        length = min(len(self), limit or len(self))
        rows = np.stack([np.resize(rng.permutation(m), length) for m in self.members])
        weight = self.store.sample.weight
        return rows, None if weight is None else weight[rows] / weight.max()

    def in_order(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the rows, and weights of mean 1 in which the repeats have none."""
        rows = np.stack([np.resize(own, len(self)) for own in self.members])
        weight = self.store.sample.weight
        weight = np.ones(rows.shape) if weight is None else weight[rows]
        weight *= np.arange(len(self)) < np.c_[[len(own) for own in self.members]]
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
