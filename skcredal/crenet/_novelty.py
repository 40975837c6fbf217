"""The novelty of a row, from its inputs and from the members' hidden features.

The features show what the networks learnt to tell apart, and the inputs what they
learnt to ignore. Scoring is a function of stored arrays, and needs no torch.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from .._utils.table import Table, TableSchema
from ..novelty._neighbours import Projection, fit_projection, project
from ..novelty._percentiles import Scale, Widening, combine, fit_scale, rank_gap
from ..novelty._reference import (
    Distances,
    Reference,
    make_reference,
    measure,
    place_sample,
    reference_chunks,
)
from ..novelty._sample import Sample, spread_out
from ..novelty._space import Space, coordinates, fit_space
from ..novelty._table import join
from ..novelty._twins import Own, own_rows
from ._features import (
    Gaussians,
    Neighbours,
    fit_gaussians,
    fit_neighbours,
    gaussian_parts,
    held_out_gaussian_parts,
    neighbour_parts,
)

_N_COMPONENTS = 64
_AXIS_ROWS = 1000
# The scores come in pairs of a distance and its ratio: among the inputs, among the
# features, among their directions, and to the classes' means.
_IMPORTANCE = np.array([1.0, 0.5, 2.0, 1.0, 4.0, 1.0, 0.5, 0.5])
_OF_FEATURES, _OF_GAUSSIANS = slice(2, 8), slice(6, 8)
# The bounds on the rows on which single members are compared, and on their features.
_COMPARED_ROWS, _COMPARED_NUMBERS = 1500, 2**22
# Sure predictions are seldom among the most novel, so sets can widen early.
_WIDENING = Widening(level=0.95, margin=0.35, steepness=5.0, implausibility=4.0)
# The fewest held-out rows from which anything is learnt.
_FEWEST_UNSEEN = 20


class Views(NamedTuple):
    """Some rows as the networks see them."""

    #: The built-in networks' table, a custom module's numbers, or None for ids and
    #: the like, whose distances mean nothing.
    inputs: Table | NDArray | None
    #: The members' last hidden layers side by side, of shape (n_rows, width).
    features: NDArray


# Yields the views of the training rows at some positions, a chunk at a time.
View = Callable[[NDArray], Iterator[Views]]


class Members(NamedTuple):
    """Some trained networks."""

    view: View
    #: For each network, the training rows that it did not train on.
    held_out: list[NDArray]

    def are_held_out(self, n_rows: int) -> NDArray[np.bool_]:
        """Return a mask of shape (n_members, n_rows)."""
        return np.array([np.isin(np.arange(n_rows), rows) for rows in self.held_out])


class Novelty(TypedDict):
    """What is kept of the training rows. It is stored in pickles."""

    space: Space | None
    #: Where there are no inputs to measure, the features stand in for them.
    inputs: Reference
    projection: Projection
    neighbours: Neighbours
    gaussians: Gaussians
    scale: Scale


def needs_stand_in(members: Members, sample: Sample) -> bool:
    """Say whether only another network can show how unseen rows are treated."""
    is_enough = len(sample.rows) >= 5 * _FEWEST_UNSEEN
    return is_enough and not any(map(len, members.held_out))


def fit_novelty(
    members: Members,
    stand_in: Members | None,
    table: tuple[Table, TableSchema] | None,
    sample: Sample,
) -> tuple[Novelty, NDArray]:
    """Return what to keep, and the combined score of each training row as if new.

    `table` holds all training rows of the built-in networks.
    """
    view = members.view
    n_rows, labels = len(sample.rows), sample.labels
    width = next(view(sample.rows[:1])).features.shape[1]
    n_axis_rows = np.clip(min(n_rows // 3, 2**22 // width), _N_COMPONENTS, _AXIS_ROWS)
    some = _features(view, sample.rows[spread_out(n_rows, n_axis_rows)])
    projection = fit_projection(some, _N_COMPONENTS)
    points = np.vstack([project(v.features, projection) for v in view(sample.rows)])
    space, without_own = (None, None) if table is None else fit_space(*table, sample)

    def place(rows: NDArray) -> Any:
        if table is None:
            return np.vstack([_inputs(None, v, projection) for v in view(rows)])
        return coordinates(space, table[0].take(rows))

    input_projection, inputs, is_seen = place_sample(place, sample, _N_COMPONENTS)
    kept: Any = {
        "space": without_own,
        "inputs": make_reference(input_projection, inputs, sample),
        "projection": projection,
        "neighbours": fit_neighbours(points, labels),
        "gaussians": fit_gaussians(points, labels),
    }
    found = _own_chunks(kept, view, sample, np.arange(len(sample.owner)))
    parts, is_common = join([_parts(kept, *chunk) for chunk in found])
    is_sampled = sample.position >= 0
    central = held_out_gaussian_parts(points, labels, sample.owner[sample.rows])
    parts[is_sampled, _OF_GAUSSIANS] = central[sample.position[is_sampled]]
    gap = _training_gap(kept, members, stand_in, sample, parts[:, _OF_FEATURES])
    is_trained = ~members.are_held_out(len(parts))
    parts[:, _OF_FEATURES] += gap * is_trained.mean(axis=0)[:, None]
    rows, weight = sample.rows[~is_seen], sample.weight[~is_seen]
    importance = _IMPORTANCE.copy()
    # Features that are the same for all rows differ only by rounding errors.
    importance[_OF_FEATURES] *= np.ptp(points, axis=0).max() > 1e-5 * np.abs(some).max()
    scale = fit_scale(parts[rows], is_common[rows], weight, importance, _WIDENING)
    return kept | {"space": space, "scale": scale}, combine(scale, parts, is_common)


def novelty_scores(kept: Novelty, views: Views) -> NDArray:
    """Return the combined score of new rows."""
    chunks = _split(kept, views)
    return combine(kept["scale"], *join([_parts(kept, part) for _, part in chunks]))


def _split(kept: Novelty, views: Views) -> Iterator[tuple[slice, Views]]:
    """Cut rows into chunks whose distances can be held at once."""
    for rows in reference_chunks(kept["inputs"], len(views.features)):
        inputs = views.inputs
        if inputs is not None:
            inputs = inputs.take(rows) if isinstance(inputs, Table) else inputs[rows]
        yield rows, Views(inputs, views.features[rows])


def _own_chunks(
    kept: Novelty, view: View, sample: Sample, rows: NDArray
) -> Iterator[tuple[Views, Own]]:
    start = 0
    for batch in view(rows):
        for chunk, views in _split(kept, batch):
            yield views, own_rows(sample, rows[start:][chunk])
        start += len(batch.features)


def _features(view: View, rows: NDArray) -> NDArray:
    return np.vstack([views.features for views in view(rows)])


def _inputs(space: Space | None, views: Views, projection: Projection) -> Any:
    if isinstance(views.inputs, Table):
        return coordinates(space, views.inputs)
    return project(views.features, projection) if views.inputs is None else views.inputs


def _measure_inputs(kept: Novelty, views: Views, own: Own | None) -> Distances:
    inputs = _inputs(kept["space"], views, kept["projection"])
    return measure(kept["inputs"], project(inputs, kept["inputs"]["projection"]), own)


def _parts(
    kept: Novelty, views: Views, own: Own | None = None
) -> tuple[NDArray, NDArray[np.bool_]]:
    of_inputs, is_common, skipped = _measure_inputs(kept, views, own)
    points = project(views.features, kept["projection"])
    near = neighbour_parts(kept["neighbours"], points, skipped)
    central = gaussian_parts(kept["gaussians"], points)
    return np.hstack([of_inputs, near, central]), is_common


def _training_gap(
    kept: Novelty,
    members: Members,
    stand_in: Members | None,
    sample: Sample,
    parts: NDArray,
) -> NDArray:
    """Estimate how much higher the training rows' `parts` would be if they were new.

    Training draws a row's features towards those of its class, and no row is new to
    all members. So rows are scored by one member that held them out and by one that
    did not. The gap counts for the share of the members that trained on a row.
    """
    members = stand_in or members
    view, held_out = members
    n_rows = max(_COMPARED_NUMBERS // len(kept["projection"]["centre"]), 500)
    used = spread_out(len(sample.rows), n_rows)
    rows, labels = sample.rows[used], sample.labels[used]
    is_out = members.are_held_out(len(parts))[:, rows]
    # A lone member is compared on different rows.
    candidates = np.flatnonzero(is_out.any(axis=0) | (len(held_out) == 1))
    queries = candidates[spread_out(len(candidates), _COMPARED_ROWS)]
    if is_out[:, queries].sum() < _FEWEST_UNSEEN:
        return np.zeros_like(parts)

    own = _own_chunks(kept, view, sample, rows[queries])
    skipped = np.vstack([_measure_inputs(kept, *c).skipped[:, used] for c in own])
    features = _features(view, rows)
    features -= features.mean(axis=0)
    is_unseen = is_out[:, queries]
    is_seen = ~is_unseen & np.roll(is_unseen, 1, axis=int(len(held_out) == 1))
    seen: list[NDArray] = []
    unseen: list[NDArray] = []
    for member, points in enumerate(np.split(features, len(held_out), axis=1)):
        neighbours, is_trained = fit_neighbours(points, labels), ~is_out[member]
        is_fitted = is_trained.copy()
        is_fitted[queries[is_seen[member]]] = False
        of_all = fit_gaussians(points, labels)
        of_trained = fit_gaussians(points[is_fitted], labels[is_fitted])
        for found, mask in ((seen, is_seen[member]), (unseen, is_unseen[member])):
            some, skip = points[queries[mask]], skipped[mask]
            # Unseen rows lie near each other, so the gap is too small if they stay
            # in the sample. It is too large if they go, so both ways are averaged.
            near = (
                neighbour_parts(neighbours, some, s) for s in (skip, skip | ~is_trained)
            )
            central = (gaussian_parts(fitted, some) for fitted in (of_all, of_trained))
            found.append(np.hstack([sum(near), sum(central)]) / 2)

    def gap(first: NDArray, second: NDArray) -> NDArray:
        samples = (parts.T, first.T, second.T, parts[sample.rows].T)
        return np.column_stack(list(map(rank_gap, *samples)))

    total = gap(np.vstack(seen), np.vstack(unseen))
    if stand_in is None:
        return total
    # The members saw both sets of rows, so their gap is the luck of the split.
    total -= gap(*(parts[rows[queries[mask[0]]]] for mask in (is_seen, is_unseen)))
    # A gap of less than one standard error is more likely to add noise than to help.
    error = (seen[0].std(axis=0) + 1e-9) * np.sqrt(2 / len(unseen[0]))
    return total * np.clip(np.mean(total[sample.rows] / error) - 1, 0, 1)
