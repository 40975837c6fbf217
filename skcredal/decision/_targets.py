"""Choosing the cut-off at which held-out rows meet a share of answers or a risk."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc, betaincinv

from .._utils.numerics import quantile_index, weighted_quantile

# Cut-offs are tried at shares of the rows that lie this factor apart.
_GRID_FACTOR = 1.005
# Testing starts afresh at every so many of them, which is a factor of 1.5.
_RESTART_EVERY = 80
# The shares of a rare class's predictions that may be answered whatever the cut-off.
_RARE_SHARES = np.array([0.5, 0.8, 1.0])


class Answers(NamedTuple):
    """The held-out predictions that a cut-off is chosen on."""

    uncertainty: NDArray
    is_wrong: NDArray
    weight: NDArray
    draw_weight: NDArray | float
    """The weight of the independent draw that each row is a part of."""
    stratum: NDArray
    """The target must hold within each of these, which are numbered from 0."""
    predicts_rare: NDArray
    """Whether a rare class is predicted, which may get a looser cut-off."""


def cut_offs_above(levels: NDArray) -> NDArray:
    """Place a cut-off above each sorted value, halfway so that noise cannot cross."""
    return np.append((levels[:-1] + levels[1:]) / 2, np.inf)


class Candidates:
    """The cut-offs to choose from, from strict to loose, and what each would answer.

    Answers that name a rare class are right for that class, and its errors are among
    the other answers. One cut-off for both would often leave it nothing but errors. So
    there are several sequences of cut-offs, each with a floor under the cut-off for
    predictions of rare classes. The tallies have the axes (floor, cut-off, stratum).
    """

    def __init__(self, answers: Answers, use_grid: bool) -> None:
        uncertainty, weight = answers.uncertainty, answers.weight
        levels, index = np.unique(uncertainty, return_inverse=True)
        edges = cut_offs_above(levels)
        chosen = np.arange(len(levels))
        self.is_restart = np.zeros(len(levels), dtype=bool)
        if use_grid:
            shares = _GRID_FACTOR ** -np.arange(2000.0)
            grid = quantile_index(np.cumsum(np.bincount(index, weight)), shares)
            chosen = np.unique(grid)
            self.is_restart = np.isin(chosen, grid[::_RESTART_EVERY])
        self.cut_offs, self.floors = edges[chosen], np.array([-np.inf])
        if (rare := answers.predicts_rare).any():
            tops = weighted_quantile(index[rare], weight[rare], _RARE_SHARES)
            self.floors = np.append(self.floors, edges[np.unique(tops)])

        shape = len(chosen), answers.stratum.max() + 1
        first = np.searchsorted(chosen, index)
        cells = [
            np.where(rare & (uncertainty <= floor), 0, first) * shape[1]
            + answers.stratum
            for floor in self.floors
        ]

        def tally(values: NDArray) -> NDArray:
            sums = [np.bincount(cell, values, np.prod(shape)) for cell in cells]
            return np.reshape(sums, (-1, *shape)).cumsum(axis=1)

        errors = weight * answers.is_wrong
        self.kept, self.wrong = tally(weight), tally(errors)
        # Kish's mean weight of a draw turns weight into a number of independent rows.
        # That of the errors counts if it is larger, since they make the variance.
        mass = np.maximum(
            _ratio(tally(weight * answers.draw_weight), self.kept),
            _ratio(tally(errors * answers.draw_weight), self.wrong),
        )
        self.n_kept, self.n_wrong = _ratio(self.kept, mass), _ratio(self.wrong, mass)

    def pick(self, is_feasible: NDArray, sign: int) -> tuple[int, int] | None:
        """Return the feasible candidate that answers most (sign 1) or least (-1)."""
        if not is_feasible.any():
            return None
        answered = np.where(is_feasible, sign * self.kept.sum(axis=2), -np.inf)
        return divmod(int(answered.argmax()), answered.shape[1])


def _ratio(numerator: NDArray, denominator: NDArray) -> NDArray:
    return numerator / np.where(denominator > 0, denominator, np.inf)


def meet_coverage(
    candidates: Candidates, coverage: NDArray | float
) -> tuple[tuple[int, int], bool]:
    """Answer at least this share of each stratum, and say if ties force many more."""
    share = candidates.kept / candidates.kept[0, -1]
    choice = candidates.pick((share >= coverage * (1 - 1e-12)).all(axis=2), -1)
    assert choice is not None
    n_rows = candidates.n_kept[0, -1]
    noise = 2 * np.sqrt(coverage * (1 - coverage) / n_rows) + 1 / n_rows
    return choice, bool((share[choice] <= coverage + np.maximum(noise, 0.01)).any())


def meet_risk(
    candidates: Candidates, max_risk: float
) -> tuple[tuple[int, int] | None, NDArray]:
    """Answer as much as the estimated risk allows.

    Also returns the risks, with a row for each candidate and a column for each stratum.
    """
    # One more mistake is assumed, or a short lucky run would set the cut-off.
    risk = (candidates.n_wrong + 1) / (candidates.n_kept + 1)
    choice = candidates.pick((risk <= max_risk * (1 + 1e-12)).all(axis=2), 1)
    return choice, risk.reshape(-1, risk.shape[2])


def repay_risk(
    candidates: Candidates, max_risk: float, owed: NDArray, most_rate: float
) -> tuple[int, int] | None:
    """Answer as much as still pays back the errors a row that each stratum has `owed`.

    An answer earns `max_risk`, and an error costs 1. If no cut-off earns enough, the
    one that comes nearest is taken, as long as it earns at all. A stricter one would
    pay back more slowly, and answering nothing never would. Credit, a negative `owed`,
    allows a risk of up to `most_rate` times the target.
    """
    # As in `meet_risk`, one more mistake is assumed.
    kept, wrong = candidates.kept + 1, candidates.wrong + 1
    earned = (max_risk * kept - wrong) / candidates.kept[0, -1]
    is_safe = (earned >= np.minimum(owed, 0)) & (wrong <= most_rate * max_risk * kept)
    slack = np.where(is_safe, earned - owed, -np.inf).min(axis=2)
    return candidates.pick(np.isfinite(slack) & (slack >= min(slack.max(), 0)), 1)


def bound_risk(
    candidates: Candidates, max_risk: float, confidence: float
) -> tuple[tuple[int, int] | None, NDArray]:
    """Answer as much as exact binomial tests allow, correcting for their number.

    This is Learn then Test with Wiens' fallback procedure. The significance level is
    divided among a few cut-offs. One that passes hands its level on to the next, and a
    failure loses only what had come so far. So strict cut-offs, which answer too few
    rows to pass, do not end the search, and most of the level reaches the cut-off where
    the risk nears the target. Every stratum must pass, which needs no correction.

    Also returns upper bounds on the risk of each stratum, at the starting points.
    """
    n_right = np.maximum(candidates.n_kept - candidates.n_wrong, 1e-300)
    pvalue = betainc(n_right, candidates.n_wrong + 1, 1 - max_risk).max(axis=2)
    # No level is spent where even a flawless record would be too short.
    can_pass = (1 - max_risk) ** candidates.n_kept.min(axis=2) <= 1 - confidence
    is_start = candidates.is_restart & can_pass
    is_start[0, -1] = True
    share = (1 - confidence) / is_start.sum()

    passes = np.zeros(pvalue.shape, dtype=bool)
    for floor in range(len(pvalue)):
        level = 0.0
        for step in range(pvalue.shape[1]):
            level += share * is_start[floor, step]
            passes[floor, step] = level > 0 and pvalue[floor, step] <= level
            level *= passes[floor, step]
    bounds = betaincinv(candidates.n_wrong[is_start] + 1, n_right[is_start], 1 - share)
    return candidates.pick(passes, 1), bounds
