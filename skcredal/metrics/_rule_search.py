"""The search for the rule under which probabilities are most clearly wrong."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._rules import Conditions

_MAX_CONDITIONS = 3
_BEAM_WIDTH = 8
_FEWEST_OBSERVATIONS = 10


class Finding(NamedTuple):
    """A rule, the event that it is about, and the strength of the evidence."""

    score: float
    rule: tuple[int, ...]
    event: int


def _evidence(gap: NDArray, variance: NDArray) -> NDArray:
    """Return the exponent of Bennett's bound, doubled: about a squared z-score.

    Unlike a z-score, it is not swept away by a single event that was very unlikely.
    """
    variance = variance + 1e-12
    ratio = np.abs(gap) / variance
    return 2 * variance * ((1 + ratio) * np.log1p(ratio) - ratio)


class RuleSearch:
    """A beam search over rules, on the given `rows` of a table.

    `gap` and `variance` have a column for each event, and hold each row's weighted
    residual and its variance. `count` is the number of observations in each row.
    """

    def __init__(
        self,
        conditions: Conditions,
        rows: NDArray,
        gap: NDArray,
        variance: NDArray,
        count: NDArray,
    ) -> None:
        self.conditions, self.rows = conditions, rows
        self.gap, self.variance, self.count = gap, variance, count
        # A further condition must add more than the best of so many would by chance.
        self.price = 2 * np.log(8 * conditions.n_columns)

    def _extend(self, rule: tuple[int, ...], events: NDArray) -> list[Finding]:
        """Add one condition to a rule: return the best of each column, best first."""
        rows = self.conditions.select(rule, self.rows)
        cells = np.ix_(rows, events)
        values = np.c_[self.count[rows], self.gap[cells], self.variance[cells]]
        count, gap, variance = np.hsplit(
            self.conditions.sums(rows, values), [1, 1 + len(events)]
        )
        is_allowed = (count >= _FEWEST_OBSERVATIONS) & (count < self.count[rows].sum())
        score = np.where(is_allowed, _evidence(gap, variance), -np.inf)
        best, event = score.max(axis=1), events[score.argmax(axis=1)]
        winners = np.array(
            [a + best[a:b].argmax() for a, b in pairwise(self.conditions.starts)]
        )
        winners = winners[np.argsort(-best[winners], kind="stable")[:_BEAM_WIDTH]]
        return [
            Finding(
                best[i] - self.price * len(rule), tuple(sorted((*rule, i))), event[i]
            )
            for i in winners.tolist()
            if np.isfinite(best[i])
        ]

    def _refine(self, finding: Finding) -> list[Finding]:
        """Choose each condition anew, since it was chosen before the later ones."""
        rule, events = finding.rule, np.array([finding.event])
        rests = (rule[:i] + rule[i + 1 :] for i in range(len(rule)))
        return [found for rest in rests for found in self._extend(rest, events)[:1]]

    def best(self, taken: set[tuple[int, ...]]) -> Finding | None:
        """Return the best finding whose rule is not among those `taken`."""
        events = np.arange(self.gap.shape[1])
        beam = self._extend((), events)
        found = set(beam)
        for _ in range(_MAX_CONDITIONS - 1):
            longer = {
                child.rule: child
                for parent in beam
                for child in self._extend(parent.rule, np.array([parent.event]))
            }
            beam = sorted(longer.values(), reverse=True)[:_BEAM_WIDTH]
            found.update(beam, *map(self._refine, beam[:2]))
        overall = _evidence(*(a[self.rows].sum(0) for a in (self.gap, self.variance)))
        if overall.max() > self.price:
            found.add(Finding(overall.max() + self.price, (), int(overall.argmax())))
        return max((f for f in found if f.rule not in taken), default=None)
