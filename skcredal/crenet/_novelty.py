"""The networks' side of novelty: their views of a row, and the sets that widen.

The hidden features show what the networks learnt to tell apart, and the inputs what
they learnt to ignore. The model itself is that of :mod:`skcredal.novelty`.
"""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import check_random_state

from .._utils.columns import rising_columns
from .._utils.table import Table, TableSchema, fit_table
from ..credal import CredalSet
from ..credal._bounds import mix_with_vacuous
from ..novelty._fitting import TrainingTable, default_splits, fit_novelty
from ..novelty._members import Networks
from ..novelty._model import (
    NoveltyMixin,
    Views,
    explain,
    score_in_chunks,
    vacuous_share,
)
from ._base import BaseNetworkEnsemble, FitData
from ._layout import unpack
from ._network import Activations

# A custom backbone's inputs are averaged down to this many numbers at most.
_MOST_INPUTS = 1024


class DistanceAwareEnsemble(NoveltyMixin, BaseNetworkEnsemble):
    """An ensemble of interval networks whose sets widen with a row's novelty."""

    credal_set: str
    distance_aware: bool
    # The novelty model, with one more entry, "pool": how many of the backbone's inputs
    # are averaged into a column of its table. It is 0 for the built-in networks, whose
    # own table is read, and for ids and the like, whose distances mean nothing.
    _novelty: Any = None

    @abstractmethod
    def _combine(self, output: list[torch.Tensor], rule: str) -> CredalSet:
        """Merge the members' probability bounds by their mean or their envelope."""

    def _finish_fit(self, data: FitData) -> None:
        self._novelty, scores = None, np.zeros(len(data.y))
        if self.distance_aware:
            self._novelty, scores = self._fit_novelty(data)
        is_new = np.array([np.isin(range(len(scores)), r) for r in data.held_out])
        parts = []
        for rows, _, activations in self._runs(data.X):
            output = _as_if_new(activations.output, is_new[:, rows])
            sets = self._widen(self._combine(output, self.credal_set), scores[rows])
            parts.append(np.column_stack(sets.uncertainty()[1:]))
        self.aleatoric_, self.epistemic_ = np.vstack(parts).T

    def _fit_novelty(self, data: FitData) -> tuple[Any, NDArray]:
        """Return the novelty model, and the scores of the training rows as if new."""
        X, design, pool, tables = data.X, self._architecture, 0, []
        has_features = True
        if (schema := design.schema) is not None:
            table = unpack(X, schema)
            is_rising = _find_rising(table, schema)
            tables = [TrainingTable(table, schema, is_rising)]
            # The inputs alone keep the rate where nothing shows what the features of
            # new rows will be: if no row was held out, or later dates are new levels.
            has_features = any(map(len, data.held_out))
            has_features &= not is_rising[schema["categorical"]].any()
        elif not design.integers and not design.input_keys:
            pool = -(-int(np.prod(design.input_shape)) // _MOST_INPUTS)
            numbers = np.vstack([_pooled(a, pool).numeric for _, _, a in self._runs(X)])
            tables = [TrainingTable(_as_table(numbers), fit_table(numbers))]

        def run(rows: NDArray) -> Iterator[Views]:
            for chunk in design.chunks(len(rows)):
                yield _member_views([], self._forward(X[rows[chunk]]))

        model, scores = fit_novelty(
            tables,
            Networks(run, data.held_out) if has_features else None,
            data.y,
            data.sample_weight,
            data.units,
            default_splits(5, data.y, data.sample_weight, data.units),
            check_random_state(self.random_state),
        )
        return {**model, "pool": pool}, scores

    def _runs(self, X: Any) -> Iterator[tuple[slice, Any, Activations]]:
        """Yield the slice, the rows and the activations of each validated chunk."""
        for rows in self._architecture.chunks(X.shape[0]):
            chunk = X[rows]
            yield rows, chunk, self._forward(chunk)

    def _views(self, X: Any, activations: Activations) -> Views:
        """Give validated rows as their novelty is measured."""
        pool, schema = self._novelty["pool"], self._architecture.schema
        tables = [] if schema is None else [unpack(X, schema)]
        return _member_views(
            [_pooled(activations, pool)] if pool else tables, activations
        )

    def _widen(self, sets: CredalSet, scores: NDArray) -> CredalSet:
        if self._novelty is None:
            return sets
        share = vacuous_share(self._novelty["scale"], scores, sets.upper)
        return CredalSet._from_valid(*mix_with_vacuous(sets.lower, sets.upper, share))

    def _credal_chunks(self, X: Any) -> Iterator[CredalSet]:
        for _, chunk, activations in self._runs(self._check_new_rows(X)):
            sets = self._combine(activations.output, self.credal_set)
            if self.distance_aware and self._novelty is not None:
                views = self._views(chunk, activations)
                sets = self._widen(sets, score_in_chunks(self._novelty, views))
            yield sets

    def _has_novelty(self) -> bool:
        if not self.distance_aware:
            raise AttributeError("Novelty needs distance_aware=True.")
        scale = {} if self._novelty is None else self._novelty["scale"]
        if hasattr(self, "nets_") and "knots" not in scale:
            raise AttributeError(
                "This model was fitted with distance_aware=False, or by a release that "
                "had no percentiles of novelty. Fit it again to use them."
            )
        return True

    def _score_chunks(self, X: Any) -> Iterator[NDArray]:
        for _, chunk, activations in self._runs(self._check_new_rows(X)):
            yield score_in_chunks(self._novelty, self._views(chunk, activations))

    def _explain(self, X: Any) -> NDArray:
        rows, model = self._check_new_rows(X), self._novelty
        if (schema := self._architecture.schema) is not None:
            return explain(model, unpack(rows, schema), len(schema["names"]))
        if not (pool := model["pool"]):
            raise ValueError(
                "explain_novelty needs a table or an array of floats. Ids and dicts "
                "are measured by their hidden features only."
            )
        width = int(np.prod(self._architecture.input_shape))
        column = np.arange(width) // pool
        tables = (_pooled(a, pool) for _, _, a in self._runs(rows))
        shares = np.vstack([explain(model, table, column[-1] + 1) for table in tables])
        return (shares / np.bincount(column))[:, column]


def _numbers(tensor: torch.Tensor) -> NDArray:
    return tensor.cpu().double().numpy()


def _as_table(numbers: NDArray) -> Table:
    return Table(numbers, np.empty((len(numbers), 0), dtype=np.intp))


def _pooled(activations: Activations, pool: int) -> Table:
    """Flatten what the backbones took, and sum each `pool` consecutive numbers."""
    inputs = activations.inputs
    inputs = next(iter(inputs.values())) if isinstance(inputs, dict) else inputs
    flat = _numbers(inputs.reshape(len(inputs), -1))
    return _as_table(np.add.reduceat(flat, np.arange(0, flat.shape[1], pool), axis=1))


def _member_views(tables: list[Table], activations: Activations) -> Views:
    features = _numbers(torch.cat(activations.features).mT)
    return Views(tables, list(features), list(_numbers(activations.output[0])))


def _find_rising(table: Table, schema: TableSchema) -> NDArray[np.bool_]:
    """Mark the dates and IDs of an encoded table, unless it holds nothing else."""
    is_rising = np.array(schema["kinds"]) == "datetime"
    if table.numeric.shape[1] and not sparse.issparse(table.numeric):
        is_rising[schema["numeric"]] |= rising_columns(table.numeric)
    columns = zip(schema["categorical"], schema["levels"], table.codes.T, strict=True)
    for j, levels, codes in columns:
        labels = np.array([None, None, *levels], dtype=object)[codes]
        is_rising[j] |= rising_columns(labels[:, None])[0]
    return is_rising & ~is_rising.all()


def _as_if_new(output: list[torch.Tensor], is_new: NDArray) -> list[torch.Tensor]:
    """Centre the members' logits of training rows on those that held the row out.

    `is_new` has the shape (n_members, n_rows). A row that all trained on stays.
    """
    logits, radius = output
    share = torch.as_tensor(is_new / is_new.sum(axis=0).clip(1), device=logits.device)
    deviations = logits - logits.mean(dim=0)
    return [logits + (share[:, :, None] * deviations).sum(dim=0), radius]
