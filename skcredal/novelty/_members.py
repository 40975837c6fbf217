"""Prototypes of the hidden features of an ensemble's networks.

No training row is new to all members, but each is new to at most one. Its score by that
member is honest, and only noisier than the mean over members that a new row gets.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._meta.folds import Split
from ._model import Novelty, Views, soft_maximum
from ._prototypes import N_SCORES, Reference, Sample, fit_reference, measure

# Prototypes are made from this many rows, and this many numbers, at most.
_MEMBER_ROWS, _MOST_NUMBERS = 6000, 2**24
_MEMBER_COMPONENTS = 32
# The members are compared on about this many rows.
_PROBE_ROWS = 300


class Networks(NamedTuple):
    """The trained members of an ensemble."""

    #: Yields the features and logits of some training rows, a chunk at a time.
    run: Callable[[NDArray], Iterator[Views]]
    #: For each member, the rows that it did not train on; there may be none.
    held_out: list[NDArray]


class FittedMembers(NamedTuple):
    """The members' prototypes, and the training rows' scores against them."""

    references: list[Reference]
    #: Each row's scores by one member, and whether the row was new to that member.
    scores: NDArray
    is_new: NDArray[np.bool_]
    #: A few rows, their scores by every member, and whether that one trained on them.
    probes: NDArray
    of_probes: NDArray
    is_seen: NDArray[np.bool_]


def fit_members(
    networks: Networks, sample: Sample, folds: list[Split], n_rows: int
) -> FittedMembers:
    """Fit each member's prototypes, and score every row by one of the members.

    Training draws a row's features towards those of its class. So a member's
    prototypes come from the rows that it trained on, and a row is scored by a member
    that held it out. If none held rows out, the prototypes alone are cross-fitted.
    """
    width = sum(f.shape[1] for f in next(networks.run(sample.rows[:1])).features)
    most = np.clip(_MOST_NUMBERS // width, 500, _MEMBER_ROWS)
    spread = np.linspace(0, len(sample.rows) - 1, min(most, len(sample.rows))).round()
    drawn = np.union1d(spread.astype(np.intp), np.flatnonzero(np.isinf(sample.sizes)))
    batches = [views.features for views in networks.run(sample.rows[drawn])]
    references, judges = [], []
    for member, held_out in enumerate(networks.held_out):
        points = np.vstack([batch[member] for batch in batches])

        def fit(kept: NDArray, points: NDArray = points) -> Reference:
            kept = kept | ~kept.any() | np.isinf(sample.sizes[drawn])
            some = sample.take(drawn[kept])
            return fit_reference(points[kept], some, _MEMBER_COMPONENTS, len(drawn))

        references.append(fit(~np.isin(sample.rows[drawn], held_out)))
        if len(held_out):
            judges.append((member, references[-1], held_out))
        else:
            judges += [
                (member, fit(np.isin(drawn, train)), test)
                for train, test in folds[member :: len(networks.held_out)]
            ]
    judge = np.full(n_rows, len(judges))
    for number, (_, _, rows) in enumerate(judges):
        judge[rows] = number
    is_new = judge < len(judges)
    judges.append((0, references[0], np.flatnonzero(~is_new)))

    scores, start = np.empty((n_rows, N_SCORES)), 0
    for views in networks.run(np.arange(n_rows)):
        own = judge[start : start + len(views.features[0])]
        for number in np.unique(own):
            member, reference, _ = judges[number]
            rows = np.flatnonzero(own == number)
            features, logits = views.features[member][rows], views.logits[member][rows]
            scores[start + rows] = measure(reference, features, logits)
        start += len(own)
    if is_new.any() and not is_new.all():
        # The rows that every member trained on look too familiar.
        gap = np.median(scores[is_new], axis=0) - np.median(scores[~is_new], axis=0)
        scores[~is_new] += gap
    probes = sample.rows[:: 1 + len(sample.rows) // _PROBE_ROWS]
    by_all = [
        list(map(measure, references, views.features, views.logits))
        for views in networks.run(probes)
    ]
    is_seen = np.array([~np.isin(probes, rows) for rows in networks.held_out])
    return FittedMembers(references, scores, is_new, probes, np.hstack(by_all), is_seen)


def as_if_averaged(
    model: Novelty,
    members: FittedMembers,
    parts: NDArray,
    scores: NDArray,
    rows: NDArray,
) -> NDArray:
    """Shrink single members' `scores` to the variance that their mean has on `rows`.

    How much the members differ shows on the probes, among those that trained on each.
    `parts` are the scores of all rows before they are joined.
    """
    of_tables = parts[members.probes, :-N_SCORES]
    joined = model["slope"] * np.array(
        [
            soft_maximum(
                np.hstack([of_tables, own]) * model["slopes"] + model["offsets"]
            )
            for own in members.of_probes
        ]
    )
    n_seen = members.is_seen.sum(axis=0)
    means = (joined * members.is_seen).sum(axis=0) / n_seen.clip(1)
    noise = np.sum((joined - means) ** 2 * members.is_seen) / max(
        (n_seen - 1).clip(0).sum(), 1
    )
    lost = noise * (1 - 1 / len(joined)) / (scores[rows].var() + 1e-12)
    mean = scores[rows].mean()
    return mean + (scores - mean) * np.sqrt(1 - min(lost, 0.5))
