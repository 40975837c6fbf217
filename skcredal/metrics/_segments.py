"""The segments of a table in which probabilities are most clearly wrong."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_random_state

from .._meta.units import find_units
from .._utils.sklearn_compat import Interval, validate_params
from .._utils.validation import check_labels, check_same_length, num_rows
from ._bins import Forecasts, class_forecasts, forecasts_of
from ._docs import fill_docstring
from ._inputs import Predictions, read_predictions
from ._noise import design_effect, event_weight_ratio, excess_pvalue, shift_to_rate
from ._rules import Conditions, RuleSearch

# The search reads half of the rows, but no more than the larger of these two limits.
_MAX_SEARCHED_ROWS = 25_000
_MAX_SEARCHED_CELLS = 1_000_000
_MAX_CLASSES = 30
# A segment with a p-value below this may explain the error of a later one.
_CLEAR_PVALUE = 0.05


class Segment(NamedTuple):
    """A rule, its rows, and whether its event is too frequent (1) or too rare (-1)."""

    rule: tuple[int, ...]
    rows: NDArray
    event: int
    sign: int


def _events(data: Predictions) -> dict[str, Forecasts]:
    """Return the events to examine, by the words that they add to a rule."""
    if len(data.classes) == 2:
        return {"": class_forecasts(data, 1)}
    frequent = np.argsort(-(data.weight @ data.proba), kind="stable")[:_MAX_CLASSES]
    return {" (top label)": forecasts_of(data, "top_label")[0]} | {
        f" (class {data.classes[k]})": class_forecasts(data, k) for k in frequent
    }


def _corrected(forecasts: Forecasts, rows: NDArray) -> Forecasts:
    """Return forecasts that are right on average in the given rows."""
    part, outcome, weight, _ = forecasts.take(rows)
    if not len(rows):
        return forecasts
    # Half an event of each kind keeps the rate off 0 and 1.
    rate = (np.average(outcome, weights=weight) * len(rows) + 0.5) / (len(rows) + 1)
    probability = forecasts.probability.copy()
    probability[rows] = shift_to_rate(part, rate, weight)
    return forecasts._replace(probability=probability)


def _find(
    conditions: Conditions, events: list[Forecasts], searched: NDArray, n: int
) -> list[Segment]:
    """Find up to `n` segments in turn, each with the earlier ones corrected.

    Only the outcomes of the rows in the mask `searched` are read.
    """
    rows, every_row = np.flatnonzero(searched), np.arange(len(searched))
    # Scaled by the design effect, each copy is a fraction of one row.
    effect = design_effect(events[0].take(rows))
    segments: list[Segment] = []
    while len(segments) < n:
        gap = np.column_stack([e.residual() for e in events]) * searched[:, None]
        variance = np.column_stack([w**2 * p * (1 - p) for p, _, w, _ in events])
        search = RuleSearch(conditions, rows, gap / effect, variance / effect)
        best = search.best({segment.rule for segment in segments})
        if best is None:
            break
        inside = conditions.select(best.rule, every_row)
        sign = 1 if gap[inside, best.event].sum() > 0 else -1
        segments.append(Segment(best.rule, inside, best.event, sign))
        events = [
            _corrected(forecasts, inside[searched[inside]]) for forecasts in events
        ]
    return segments


def _test(
    segments: list[Segment], events: list[Forecasts], unseen: NDArray
) -> list[float]:
    """Return two-sided p-values from the rows `unseen`, with Bonferroni's correction.

    A segment must also stand out once the clear ones before it are corrected. Otherwise
    any rule that overlaps a faulty segment would look like a finding of its own.
    """
    pvalues, corrected = [], events
    for _, rows, event, sign in segments:
        rows = rows[unseen[rows]]
        ratio = event_weight_ratio(events[event])
        tail = max(
            excess_pvalue(e[event].take(rows), sign, ratio) for e in (events, corrected)
        )
        pvalues.append(min(2 * len(segments) * tail, 1.0))
        if pvalues[-1] < _CLEAR_PVALUE:
            corrected = [_corrected(forecasts, rows) for forecasts in corrected]
    return pvalues


@validate_params(
    {
        "n": [Interval(Integral, 1, None, closed="left")],
        "random_state": ["random_state"],
    },
    prefer_skip_nested_validation=True,
)
@fill_docstring
def worst_segments(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    X: Any,
    *,
    n: int = 5,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    random_state: Any = None,
) -> dict[str, NDArray]:
    """Find the segments of a table in which the probabilities are most clearly wrong.

    Rules of up to three conditions are searched for on half of the rows, or fewer in a
    very large table, and tested on the others. Related rows stay on one side. The
    p-values allow for the number of segments: if the probabilities are right and the
    units independent, the chance that any is below 0.05 is at most 5%. Segments are
    returned even then, so read the p-values first.

    With two classes, the frequency of the second is examined. With more, a rule ends
    with its event: that the top label is right, or one of the 30 likeliest classes.

    Parameters
    ----------
    %(predictions)s
    X : dataframe, array-like or sparse matrix of shape (n_samples, n_features)
        The columns to form rules from, which the model need not have used. Categories,
        text, dates and missing values are accepted. Of a sparse matrix, the 500 fullest
        columns are searched.
    n : int, default=5
        The largest number of segments to return.
    %(labels)s
    %(groups)s
    random_state : int, RandomState instance or None, default=None
        The seed that divides the rows.

    Returns
    -------
    dict of ndarray
        Columns for ``pandas.DataFrame``, with the smallest p-value first:

        - ``segment``: the rule, such as ``"age > 55 and region = c"``.
        - ``n_rows``: the number of rows that satisfy it.
        - ``expected``, ``observed``: the event's mean probability and its frequency in
          all of those rows. The search favours chance gaps, so their difference is
          somewhat larger than new rows will show.
        - ``pvalue``: from the rows that the search did not see.

    Examples
    --------
    >>> import numpy as np
    >>> from skcredal.metrics import worst_segments
    >>> rng = np.random.default_rng(0)
    >>> X = rng.integers(10, size=(2000, 3))
    >>> y = rng.random(2000) < np.where(X[:, 1] > 6, 0.6, 0.3)
    >>> found = worst_segments(y, np.full(2000, 0.3), X, random_state=0)
    >>> found["segment"][found["pvalue"] < 0.05].tolist()
    ['x1 > 6']
    """
    data = read_predictions(y_true, y_proba, labels, sample_weight)
    check_same_length(num_rows(y_true), X, "X", of="y_true")
    data, conditions = data.with_units(y_true, groups), Conditions(X, data.row)
    if groups is None:
        # The columns can show related rows that the scores do not, and the reverse.
        in_columns = find_units(X, check_labels(y_true, warn_on_column=False))[data.row]
        distinct, unit = np.unique(in_columns, return_inverse=True)
        if len(distinct) <= data.unit.max():
            data = data._replace(unit=unit)

    n_units, named = data.unit.max() + 1, _events(data)
    most = max(_MAX_SEARCHED_ROWS, _MAX_SEARCHED_CELLS / conditions.n_columns)
    turn = check_random_state(random_state).permutation(n_units)[data.unit]
    searched = turn < n_units * min(0.5, most / len(turn))
    names, events = list(named), list(named.values())
    segments = _find(conditions, events, searched, n)
    pvalue = np.array(_test(segments, events, ~searched))

    inside = [events[segment.event].take(segment.rows) for segment in segments]
    rules = [conditions.describe(s.rule) + names[s.event] for s in segments]
    table = {
        "segment": np.array(rules, dtype=object),
        "n_rows": np.array([len(s.rows) for s in segments], dtype=np.intp),
        "expected": np.array([np.average(p, weights=w) for p, _, w, _ in inside]),
        "observed": np.array([np.average(y, weights=w) for _, y, w, _ in inside]),
        "pvalue": pvalue,
    }
    order = np.argsort(pvalue, kind="stable")
    return {key: column[order] for key, column in table.items()}
