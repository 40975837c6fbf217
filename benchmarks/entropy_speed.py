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


def network_like(n_rows: int, n_classes: int) -> CredalSet:
    """Return envelopes of five softmaxes of shared logits with noise of their own."""
    rng = np.random.default_rng(0)
    logits = 3 * rng.normal(size=(n_rows, 1, n_classes))
    noise = 0.7 * rng.normal(size=(n_rows, 5, n_classes))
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
