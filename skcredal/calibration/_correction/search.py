"""Comparing and blending the corrections, and applying the result."""

from collections.abc import Iterator
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..._utils.numerics import clip_proba, softmax
from ..._utils.scaling import Scaling, squash
from ..._utils.table import Table
from .bases import (
    AdditiveBasis,
    Kernel,
    Splines,
    fit_kernel,
    kernel_features,
    search_kernel,
    spline_features,
)
from .problem import Candidate, Problem, fit_factors
from .ridge import Ridge, intercept_noise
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
# The solver keeps about 150 copies of the coefficients, over its folds and its history.
_MOST_COEFFICIENTS = 1_000_000


class Correction(TypedDict, total=False):
    """The blend, with its weights multiplied in. Parts of weight zero are absent.

    The corrected logits are ``intercept + shifts + slope * (log p - centre)``. Every
    table of coefficients has a column for each class.
    """

    floor: float
    centre: NDArray
    intercept: NDArray
    slope: float
    #: The additive part: `splines`, or `scaling` for a wide table, and the effect of
    #: each code. Those of column ``j`` start at the row ``level_starts[j]``.
    splines: Splines
    scaling: Scaling
    number_coef: NDArray
    level_coef: NDArray
    level_starts: NDArray
    kernel: Kernel
    kernel_coef: NDArray
    trees: Trees
    tree_weight: float


def correct(correction: Correction, table: Table, proba: NDArray) -> NDArray:
    """Return the corrected probabilities of some rows, by NumPy calls alone."""
    logits, slope = correction["intercept"], correction["slope"]
    if "number_coef" in correction:
        if "splines" in correction:
            numbers = spline_features(correction["splines"], table.numeric)
        else:
            numbers = squash(correction["scaling"], table.numeric)
        logits = logits + numbers @ correction["number_coef"]
    if "level_coef" in correction:
        rows = table.codes + correction["level_starts"]
        logits = logits + np.take(correction["level_coef"], rows, axis=0).sum(axis=1)
    if "kernel" in correction:
        similarities = kernel_features(correction["kernel"], table)
        logits = logits + similarities @ correction["kernel_coef"]
    if "trees" in correction:
        shift, steeper = apply_trees(correction["trees"], table)
        logits = logits + correction["tree_weight"] * shift
        slope = slope + correction["tree_weight"] * steeper
    # The corrections may flatten the scores, but not reverse them. So whatever is
    # monotone in a column that they do not read stays monotone.
    centred = log_of(proba, correction["floor"]) - correction["centre"]
    return clip_proba(softmax(logits + np.maximum(slope, 0.0) * centred))


def log_of(proba: NDArray, floor: float) -> NDArray:
    """Return finite log-probabilities."""
    return np.log(np.maximum(proba, floor))


def combine(
    terms: dict[str, Any],
    weights: dict[str, float],
    centre: NDArray,
    bases: dict[str, Any],
    n_codes: list[int],
) -> Correction:
    """Add up the candidates' terms, by name, with their weights in the blend.

    `bases` holds the "kernel", and the additive part's "splines" or "scaling".
    """

    def total(part: str, names: Any) -> Any:
        return sum(weights[n] * terms[n][part] for n in names if n in weights)

    parts = {
        "floor": FLOOR,
        "centre": centre,
        "intercept": centre + total("intercept", NAMES[:3]),
        "slope": 1.0 + total("slope", NAMES[:3]),
    }
    if weights.keys() & _ADDITIVE:
        coef = total("coef", _ADDITIVE).T.copy()
        n_numbers = len(coef) - sum(n_codes)
        if n_numbers:
            basis = "scaling" if bases["splines"] is None else "splines"
            parts |= {basis: bases[basis], "number_coef": coef[:n_numbers]}
        if n_codes:
            starts = np.cumsum([0, *n_codes[:-1]])
            parts |= {"level_coef": coef[n_numbers:], "level_starts": starts}
    if "kernel" in weights:
        coef = total("coef", ["kernel"]).T.copy()
        parts |= {"kernel": bases["kernel"], "kernel_coef": coef}
    if "trees" in weights:
        parts |= {"trees": terms["trees"], "tree_weight": weights["trees"]}
    return parts  # type: ignore[return-value]


def try_candidates(
    problem: Problem,
    table: Table,
    n_codes: list[int],
    rng: np.random.RandomState,
    bases: dict[str, Any],
) -> Iterator[Candidate | str]:
    """Yield a candidate for each of `NAMES`, or the reason why there is none.

    They come one by one, so that the caller can show progress. What their features
    were made with is put in `bases`, for `combine`.
    """
    additive = AdditiveBasis(table, n_codes, problem.weight)
    bases |= {"splines": additive.splines, "scaling": additive.scaling}
    if sum(additive.sizes) * problem.n_classes > _MOST_COEFFICIENTS:
        yield from ["too costly for this many classes and columns"] * 2
    else:
        noise, ridge = intercept_noise(problem), Ridge(problem, additive.features)
        yield ridge.search(np.ones((problem.n_fits, len(ridge.power))), noise)
        variances = additive.column_variances(problem)
        stands_out = variances[-1].any()
        yield ridge.search(variances, noise) if stands_out else "none stands out"
        del ridge
    del additive
    if sparse.issparse(table.numeric):
        yield from ["the features are sparse and wide"] * 2
        return
    if landmarks := fit_kernel(problem, table, n_codes, rng):
        bases["kernel"] = landmarks[0]
        yield search_kernel(problem, table, *landmarks)
    else:
        yield "too few distinct rows"
    if problem.n_classes > _MOST_CLASSES_FOR_TREES:
        yield "too costly for this many classes"
    else:
        yield search_trees(problem, table, rng) or "no column varies"


def blend_candidates(
    problem: Problem, tried: dict[str, Candidate | str]
) -> tuple[dict[str, float], dict[str, NDArray]]:
    """Return the weights, if held-out rows clearly prefer a candidate to none.

    The second result is the table `cv_results_`. Weights may exceed 1, to undo the
    candidates' shrinkage.
    """
    before = after = problem.losses(0)
    fitted = {n: c for n, c in tried.items() if isinstance(c, Candidate)}
    losses = {n: problem.losses(c.held_out) for n, c in fitted.items()}
    weights: dict[str, float] = {}
    if any(_is_supported(before - losses[n], problem.fold, n) for n in losses):
        useful = [n for n, loss in losses.items() if loss.sum() < before.sum()]
        changes = np.array([fitted[name].held_out for name in useful])
        shares = fit_factors(problem, changes, [(0, 1.5)] * len(useful), _BLEND_PENALTY)
        weights = {n: float(s) for n, s in zip(useful, shares, strict=True) if s > 0.02}
        after = problem.losses(sum(s * fitted[n].held_out for n, s in weights.items()))

    total = problem.test_weight.sum()
    rows = [("no correction", before.sum() / total, float(not weights), "")]
    for name, each in tried.items():
        if isinstance(each, Candidate):
            loss = losses[name].sum() / total
            rows.append((name, loss, weights.get(name, 0.0), each.setting))
        else:
            rows.append((name, np.nan, 0.0, f"left out: {each}"))
    note = "the blend" if weights else "no correction is clearly better"
    rows.append(("result", after.sum() / total, np.nan, note))
    columns = map(np.array, zip(*rows, strict=True))
    names = ("name", "log_loss", "weight", "note")
    return weights, dict(zip(names, columns, strict=True))


def _is_supported(gain: NDArray, fold: NDArray, name: str) -> bool:
    """Say whether a gain is too large for chance, and no accident of a few folds.

    Rows of one group or period err together, so that they hold less evidence than
    their number suggests. The spread between the folds shows that.
    """
    by_fold = np.bincount(fold, gain)
    error = np.sqrt(len(by_fold)) * by_fold.std(ddof=1) if len(by_fold) > 1 else 0
    return bool(gain.sum() > max(_EVIDENCE[name], error))
