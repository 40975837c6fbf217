"""Cost of the exact entropies, beside a sort, SciPy's SLSQP and probly."""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import entr, softmax

from skcredal import CredalSet

from .tools import Options, seconds, table


def network_like(
    n_rows: int, n_classes: int, spread: float = 3, disagreement: float = 0.7
) -> CredalSet:
    """Return envelopes of five softmaxes of shared logits with noise of their own."""
    rng = np.random.default_rng(0)
    logits = spread * rng.normal(size=(n_rows, 1, n_classes))
    noise = disagreement * rng.normal(size=(n_rows, 5, n_classes))
    return CredalSet.from_members(softmax(logits + noise, axis=2))


def slsqp(sets: CredalSet) -> np.ndarray:
    """Return SLSQP's lower entropy; the upper one is solved too, for the timing."""
    results = [
        minimize(
            lambda q, sign=sign: sign * entr(q).sum() / np.log(2),
            start,
            method="SLSQP",
            bounds=np.c_[lower, upper],
            constraints={"type": "eq", "fun": lambda q: q.sum() - 1},
        ).fun
        for lower, upper, start in zip(
            sets.lower, sets.upper, sets.intersection_probability(), strict=True
        )
        for sign in (1, -1)
    ]
    return np.array(results[::2])


def probly(sets: CredalSet) -> np.ndarray:
    """Return probly's lower entropy; the upper one is solved too, for the timing."""
    from probly.quantification.measure.credal_set import lower_entropy, upper_entropy
    from probly.representation.credal_set.torch import (
        TorchProbabilityIntervalsCredalSet,
    )

    theirs = TorchProbabilityIntervalsCredalSet(
        torch.tensor(sets.lower), torch.tensor(sets.upper)
    )
    upper_entropy(theirs, base=2)
    return lower_entropy(theirs, base=2).numpy()


def growth(options: Options) -> str:
    """Compare 30,000 classes with 1,000, from peaked predictions to flat ones."""
    n_cells, rows = 30_000 if options.quick else 300_000, []
    for shape in ((3, 0.7), (2, 0.5), (1, 0.3), (0, 3), (0, 1)):
        few, many = (network_like(n_cells // k, k, *shape) for k in (1000, 30_000))
        times = [1e3 * seconds(sets.uncertainty) / len(sets) for sets in (few, many)]
        rows.append([*shape, *times, times[1] / times[0]])
        if options.quick:
            break
    header = ["Shared logits' sd", "Members' sd", "ms a row at 1,000", "At 30,000"]
    return table("Growth with 30 times the classes", [*header, "Ratio"], rows)


def run(options: Options) -> Iterator[str]:
    rows = []
    for n_classes in (10, 100, 1000, 30_000):
        sets = network_like(
            (60_000 if options.quick else 600_000) // n_classes, n_classes
        )
        ours = 1e6 * seconds(sets.uncertainty) / len(sets)
        row: list[Any] = [
            n_classes,
            ours,
            ours / (1e6 * seconds(np.argsort, sets.lower) / len(sets)),
            f"{sets.lower_entropy(return_gap=True)[1].max():.0e}",
        ]
        for peer, part, can_run in (
            (slsqp, sets[:100], n_classes == 10),
            (probly, sets, n_classes <= 100 and find_spec("probly")),
        ):
            if not can_run:
                row.append("not run")
                continue
            ratio = 1e6 * seconds(peer, part) / len(part) / ours
            wrong = np.mean(peer(part) > part.lower_entropy() + 1e-4)
            row.append(f"{ratio:.1f} ({wrong:.0%} wrong)")
        rows.append(row)
    header = [
        "Classes",
        "µs a row",
        "Times an argsort",
        "Largest certified gap (bit)",
        "Speed-up on SLSQP",
        "Speed-up on probly",
    ]
    yield table("Both entropies of network-like sets", header, rows)
    yield growth(options)
