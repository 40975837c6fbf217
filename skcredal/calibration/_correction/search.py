"""Comparing and blending the corrections, and applying the result."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..._utils.chunks import row_chunks, stack_chunks
from ..._utils.numerics import clip_proba, softmax
from ..._utils.table import Table
from .additive import (
    AdditiveBasis,
    additive_features,
    column_variances,
    fit_additive_basis,
)
from .blend import fit_factors
from .kernel import KernelBasis, fit_kernel_basis, kernel_features, search_kernel
from .problem import Candidate, Problem
from .ridge import Linear, Ridge, apply_linear, intercept_noise
from .trees import Trees, apply_trees, search_trees

_ADDITIVE = ("all columns", "few columns")
NAMES = (*_ADDITIVE, "kernel", "trees")
# Probabilities are raised to this before their logarithm is corrected.
FLOOR = 1e-12
# The held-out nats that one candidate must save, which chance rarely gives. The
# kernel's gain rests on two fitted factors only, so it varies less by chance than those
# of the corrections that are fitted to errors.
_EVIDENCE = dict.fromkeys(NAMES, 7.0) | {"kernel": 4.0}
# A small held-out gain overstates that on new rows: it was chosen among several, and
# the final classifier is better than those of the folds.
_BLEND_PENALTY = 3.0
_MOST_CLASSES_FOR_TREES = 30


class Correction(TypedDict):
    """The corrections in the blend, by name. Those of weight zero are not stored."""

    floor: float
    pivot: NDArray
    weights: dict[str, float]
    terms: dict[str, Linear | Trees]
    additive: AdditiveBasis | None
    kernel: KernelBasis | None


class Outcome(NamedTuple):
    """The blend, or None if the rows support none, and the comparison behind it."""

    correction: Correction | None
    results: dict[str, NDArray]


class Search:
    """Fits the candidates one by one, so that the caller can show progress."""

    def __init__(
        self,
        problem: Problem,
        table: Table,
        n_codes: list[int],
        rng: np.random.RandomState,
    ) -> None:
        self.problem, self.table, self.rng = problem, table, rng
        self.additive = fit_additive_basis(table, n_codes, problem.weight)
        self.kernel: KernelBasis | None = None

    def candidates(self) -> Iterator[Candidate | str]:
        """Yield a candidate for each of `NAMES`, or the reason why there is none."""
        problem, table = self.problem, self.table
        noise = intercept_noise(problem)
        ridge = Ridge(problem, additive_features(self.additive, table))
        yield ridge.search(np.ones((problem.n_fits, len(ridge.power))), noise)
        variances = column_variances(problem, ridge, self.additive)
        yield (
            ridge.search(variances, noise) if variances[-1].any() else "none stands out"
        )
        del ridge
        if sparse.issparse(table.numeric):
            yield from ["the features are sparse and wide"] * 2
            return
        self.kernel = fit_kernel_basis(problem, table, self.rng)
        yield search_kernel(problem, self.kernel, table)
        if problem.n_classes > _MOST_CLASSES_FOR_TREES:
            yield "too costly for this many classes"
        else:
            yield search_trees(problem, table, self.rng) or "no column varies"

    def conclude(self, tried: list[Candidate | str]) -> Outcome:
        """Blend the candidates, if held-out rows clearly prefer one to none."""
        problem, before = self.problem, self.problem.losses(0)
        named = dict(zip(NAMES, tried, strict=True))
        fitted = {n: c for n, c in named.items() if isinstance(c, Candidate)}
        losses = {n: problem.losses(c.held_out) for n, c in fitted.items()}
        weights: dict[str, float] = {}
        after = before
        if any(_is_supported(before - losses[n], problem.fold, n) for n in losses):
            useful = [n for n, loss in losses.items() if loss.sum() < before.sum()]
            shares = _blend(problem, [fitted[name] for name in useful])
            weights = {n: float(s) for n, s in zip(useful, shares, strict=True) if s}
            after = problem.losses(
                sum(s * fitted[n].held_out for n, s in weights.items())
            )

        total = problem.test_weight.sum()
        rows = [("no correction", before.sum() / total, float(not weights), "")]
        for name, each in named.items():
            if isinstance(each, Candidate):
                loss = losses[name].sum() / total
                rows.append((name, loss, weights.get(name, 0.0), each.setting))
            else:
                rows.append((name, np.nan, 0.0, f"left out: {each}"))
        note = "the blend" if weights else "no correction is clearly better"
        results = results_table([*rows, ("result", after.sum() / total, np.nan, note)])
        if not weights:
            return Outcome(None, results)
        correction = Correction(
            floor=FLOOR,
            pivot=problem.pivot,
            weights=weights,
            terms={name: fitted[name].term for name in weights},
            additive=self.additive if weights.keys() & _ADDITIVE else None,
            kernel=self.kernel if "kernel" in weights else None,
        )
        return Outcome(correction, results)


def results_table(rows: list[tuple[str, float, float, str]]) -> dict[str, NDArray]:
    """Make `cv_results_` from its rows."""
    columns = map(np.array, zip(*rows, strict=True))
    return dict(zip(("name", "log_loss", "weight", "note"), columns, strict=True))


def _is_supported(gain: NDArray, fold: NDArray, name: str) -> bool:
    """Say whether a gain is too large for chance, and no accident of a few folds.

    Rows of one group or period err together, so that they hold less evidence than
    their number suggests. The spread between the folds shows that.
    """
    by_fold = np.bincount(fold, gain)
    error = np.sqrt(len(by_fold)) * by_fold.std(ddof=1) if len(by_fold) > 1 else 0
    return bool(gain.sum() > max(_EVIDENCE[name], error))


def _blend(problem: Problem, candidates: list[Candidate]) -> NDArray:
    """Return the candidates' weights, which may exceed 1 to undo their shrinkage."""
    changes = np.array([candidate.held_out for candidate in candidates])
    shares = fit_factors(problem, changes, [(0, 1.5)] * len(changes), _BLEND_PENALTY)
    return np.where(shares < 0.02, 0, shares)


def log_of(proba: NDArray, floor: float) -> NDArray:
    """Return finite log-probabilities."""
    return np.log(np.maximum(proba, floor))


def apply_correction(correction: Correction, table: Table, proba: NDArray) -> NDArray:
    """Return the corrected probabilities of any number of rows."""
    width = 0 if sparse.issparse(table.numeric) else table.numeric.shape[1]
    chunks = (
        _correct(correction, table.take(rows), proba[rows])
        for rows in row_chunks(len(proba), 32 * (256 + width + proba.shape[1]))
    )
    return stack_chunks(chunks, len(proba))


def _correct(correction: Correction, table: Table, proba: NDArray) -> NDArray:
    features: dict[str, Any] = {}
    if correction["additive"] is not None:
        basis = additive_features(correction["additive"], table)
        features = dict.fromkeys(_ADDITIVE, basis)
    if correction["kernel"] is not None:
        features["kernel"] = kernel_features(correction["kernel"], table)
    logits, slope = np.tile(correction["pivot"], (len(proba), 1)), np.ones(1)
    term: Any
    for name, term in correction["terms"].items():
        shift, turn = (
            apply_linear(term, features[name])
            if name in features
            else apply_trees(term, table)
        )
        logits += correction["weights"][name] * shift
        slope = slope + correction["weights"][name] * turn
    # Together the corrections may flatten the scores, but not reverse them.
    lever = log_of(proba, correction["floor"]) - correction["pivot"]
    return clip_proba(softmax(logits + np.maximum(slope, 0) * lever))
