"""A batch of probability intervals."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_scalar

from .._utils.chunks import row_chunks, stack_chunks
from .._utils.validation import check_finite_rows, to_float_array
from .._utils.warnings import warn
from . import _bounds, _decision, _entropy, _hartley
from ._bounds import check_members, check_row_values
from ._decision import check_costs

_GAP_WARNING = 1e-3


class Uncertainty(NamedTuple):
    """Uncertainty of each row in bits: ``total = aleatoric + epistemic``."""

    total: NDArray
    """All the uncertainty about the class."""
    aleatoric: NDArray
    """The part that more training data would not remove."""
    epistemic: NDArray
    """The part that comes from a lack of evidence."""


class CredalSet:
    """An immutable batch of probability intervals, one set for each row.

    A row's set holds every distribution ``q`` with ``lower <= q <= upper``. The
    bounds are tightened to values that the set reaches. Classes are column indices
    and entropies are in bits. ``len`` and indexing work on the rows.

    Parameters
    ----------
    lower, upper : array-like of shape (n_samples, n_classes)
        The bounds. They are copied.

    References
    ----------
    L. M. de Campos, J. F. Huete and S. Moral, "Probability intervals: a tool for
    uncertain reasoning", 1994.

    Examples
    --------
    >>> from skcredal import CredalSet
    >>> sets = CredalSet([[0.1, 0.1, 0.1]], [[0.9, 0.2, 0.3]])
    >>> sets.lower, sets.upper
    (array([[0.5, 0.1, 0.1]]), array([[0.8, 0.2, 0.3]]))
    >>> sets.uncertainty().epistemic.round(3)
    array([0.564])
    """

    def __init__(self, lower: ArrayLike, upper: ArrayLike) -> None:
        low = np.array(to_float_array(lower, "lower"), dtype=np.float64, order="C")
        high = np.array(to_float_array(upper, "upper"), dtype=np.float64, order="C")
        _bounds.check_bounds(low, high)
        for rows in row_chunks(len(low), 32 * low.shape[1]):
            low[rows], high[rows] = _bounds.tighten(low[rows], high[rows])
        self.__setstate__({"lower": low, "upper": high})

    @classmethod
    def from_members(cls, proba: ArrayLike) -> Self:
        """Build the smallest intervals that hold every member's prediction.

        Parameters
        ----------
        proba : array-like of shape (n_samples, n_members, n_classes)
            The members' probabilities.

        Returns
        -------
        CredalSet
            The envelope of the members.
        """
        members = check_members(proba)
        return cls(members.min(axis=1), members.max(axis=1))

    @classmethod
    def _from_valid(cls, lower: NDArray, upper: NDArray) -> Self:
        """Take over float64 bounds that hold a distribution by construction."""
        check_finite_rows(upper, "The model's output")
        return cls._from_reachable(*_bounds.tighten(lower, upper))

    @classmethod
    def _from_reachable(cls, lower: NDArray, upper: NDArray) -> Self:
        """Wrap bounds that come from other sets, with no copy or check."""
        self = cls.__new__(cls)
        self.__setstate__({"lower": lower, "upper": upper})
        return self

    def __getstate__(self) -> dict[str, NDArray]:
        return {"lower": self._lower, "upper": self._upper}

    def __setstate__(self, state: dict[str, NDArray]) -> None:
        self._lower, self._upper = state["lower"], state["upper"]
        self._lower.flags.writeable = self._upper.flags.writeable = False

    @property
    def lower(self) -> NDArray:
        """Reachable lower bounds, a read-only array (n_samples, n_classes)."""
        return self._lower

    @property
    def upper(self) -> NDArray:
        """Reachable upper bounds, a read-only array (n_samples, n_classes)."""
        return self._upper

    def __len__(self) -> int:
        return len(self._lower)

    def __getitem__(self, rows: Any) -> Self:
        if isinstance(rows, tuple) or rows is None or np.ndim(rows) > 1:
            raise TypeError(
                "A CredalSet is indexed by rows only. For classes, index its "
                "`lower` and `upper` arrays."
            )
        return self._from_reachable(
            np.atleast_2d(self._lower[rows]), np.atleast_2d(self._upper[rows])
        )

    def __repr__(self) -> str:
        return f"CredalSet(n_samples={len(self)}, n_classes={self._lower.shape[1]})"

    def _by_chunks(
        self, function: Callable[..., NDArray], *others: NDArray, row_bytes: int = 0
    ) -> NDArray:
        """Apply a function of (lower, upper, *others) to chunks of rows."""
        arrays = (self._lower, self._upper, *others)
        chunks = list(row_chunks(len(self), row_bytes + 128 * self._lower.shape[1]))
        return stack_chunks(
            (function(*(a[rows] for a in arrays)) for rows in chunks or [slice(0)]),
            len(self),
        )

    def upper_entropy(self) -> NDArray:
        """Compute the largest entropy in each set.

        Returns
        -------
        ndarray of shape (n_samples,)
            The entropy in bits.
        """
        return self._by_chunks(_entropy.upper_entropy)

    @overload
    def lower_entropy(
        self,
        return_gap: Literal[False] = ...,
        *,
        tol: float = ...,
        max_nodes: int = ...,
    ) -> NDArray: ...

    @overload
    def lower_entropy(
        self, return_gap: Literal[True], *, tol: float = ..., max_nodes: int = ...
    ) -> tuple[NDArray, NDArray]: ...

    def lower_entropy(
        self, return_gap: bool = False, *, tol: float = 1e-8, max_nodes: int = 2000
    ) -> NDArray | tuple[NDArray, NDArray]:
        """Compute the smallest entropy in each set, by branch and bound.

        The problem is NP-hard, so the search of a row stops at a budget. A
        ``ConvergenceWarning`` says if that leaves a gap of more than 0.001 bit.

        Parameters
        ----------
        return_gap : bool, default=False
            Whether to return the certified gap too.
        tol : float, default=1e-8
            The gap, in bits, at which a row counts as solved.
        max_nodes : int, default=2000
            A row's search ends with the round in which it reaches this many nodes.

        Returns
        -------
        entropy : ndarray of shape (n_samples,)
            The entropy, in bits, of the best point found in the set.
        gap : ndarray of shape (n_samples,)
            The true minimum is at least ``entropy - gap``. Only if `return_gap`.
        """
        check_scalar(tol, "tol", Real, min_val=0)
        check_scalar(max_nodes, "max_nodes", Integral, min_val=1)
        value, gap = self._by_chunks(
            lambda low, high: np.column_stack(
                _entropy.lower_entropy(low, high, tol, max_nodes)
            )
        ).T
        n_loose = np.count_nonzero(gap > max(_GAP_WARNING, tol))
        if n_loose:
            warn(
                f"The lower entropy of {n_loose} rows may be too high by up to "
                f"{gap.max():.2g} bit. Call CredalSet.lower_entropy with max_nodes "
                f"above {max_nodes} to close the gap.",
                ConvergenceWarning,
            )
        return (value, gap) if return_gap else value

    def hartley(self) -> NDArray:
        """Compute the generalised Hartley measure, which grows with a set's size.

        It is exact for up to 12 classes. For more it is estimated from 4,096 fixed
        subsets of the classes, to within about 0.03 bit.

        Returns
        -------
        ndarray of shape (n_samples,)
            From 0 for a single point to ``log2(n_classes)`` for the vacuous set.
        """
        return self._by_chunks(
            lambda low, high: _hartley.hartley(
                low, high, _bounds.intersection_probability(low, high)
            ),
            row_bytes=16 * min(2 ** self._lower.shape[1], _hartley.N_SUBSETS),
        )

    def uncertainty(self, measure: str = "entropy") -> Uncertainty:
        """Split the upper entropy into an aleatoric and an epistemic part.

        Parameters
        ----------
        measure : {"entropy", "hartley"}, default="entropy"
            With ``"entropy"`` the aleatoric part is the lower entropy. With
            ``"hartley"`` the epistemic part is :meth:`hartley`.

        Returns
        -------
        Uncertainty
            The named tuple ``(total, aleatoric, epistemic)`` of arrays, in bits.
        """
        if measure not in ("entropy", "hartley"):
            raise ValueError(
                f"measure must be 'entropy' or 'hartley', got {measure!r}."
            )
        total = self.upper_entropy()
        if measure == "hartley":
            epistemic = np.minimum(self.hartley(), total)
            return Uncertainty(total, total - epistemic, epistemic)
        aleatoric = np.minimum(self.lower_entropy(), total)
        return Uncertainty(total, aleatoric, total - aleatoric)

    def intersection_probability(self) -> NDArray:
        """Compute the point of each set that takes one share of every interval.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Probabilities whose rows sum to 1.
        """
        return self._by_chunks(_bounds.intersection_probability)

    def expectation_bounds(self, values: ArrayLike) -> tuple[NDArray, NDArray]:
        """Compute the range of an expectation over each set.

        Parameters
        ----------
        values : array-like of shape (n_classes,) or (n_samples, n_classes)
            A number for each class.

        Returns
        -------
        smallest, largest : ndarray of shape (n_samples,)
            The extremes of ``q @ values``.
        """
        array = check_row_values(values, "values", self._lower.shape)
        smallest = self._by_chunks(_decision.lower_expectation, array)
        return smallest, self._by_chunks(_decision.upper_expectation, array)

    def _cheapest(self, costs: ArrayLike, sign: int) -> NDArray:
        """Pick actions by their best (sign 1) or worst (sign -1) expected cost."""
        table = check_costs(costs, self._lower.shape[1])
        return self._by_chunks(
            lambda low, high: _decision.cheapest_at_extreme(low, high, table, sign),
            row_bytes=80 * len(table),
        )

    def maximin(self, costs: ArrayLike | None = None) -> NDArray:
        """Choose the action whose worst expected cost is smallest.

        Parameters
        ----------
        costs : array-like of shape (n_actions, n_classes), default=None
            ``costs[a, k]`` is the cost of action ``a`` when the class is ``k``, and may
            be infinite. By default the actions are the classes and every mistake
            costs 1.

        Returns
        -------
        ndarray of shape (n_samples,)
            The index of the action.
        """
        if costs is None:
            return self._lower.argmax(axis=1)
        return self._cheapest(costs, -1)

    def maximax(self, costs: ArrayLike | None = None) -> NDArray:
        """Choose the action whose best expected cost is smallest.

        Parameters
        ----------
        costs : array-like of shape (n_actions, n_classes), default=None
            As in :meth:`maximin`.

        Returns
        -------
        ndarray of shape (n_samples,)
            The index of the action.
        """
        if costs is None:
            return self._upper.argmax(axis=1)
        return self._cheapest(costs, 1)

    def undominated(self, costs: ArrayLike | None = None) -> NDArray:
        """Mark the actions that no other action beats at every point of the set.

        Parameters
        ----------
        costs : array-like of shape (n_actions, n_classes), default=None
            As in :meth:`maximin`.

        Returns
        -------
        ndarray of shape (n_samples, n_actions)
            A boolean mask with at least one action in each row.
        """
        if costs is None:
            return self._upper >= self._lower.max(axis=1, keepdims=True) - _decision.TIE
        table = check_costs(costs, self._lower.shape[1])
        return self._by_chunks(
            lambda low, high: _decision.undominated(low, high, table)
        )

    def contains(self, proba: ArrayLike, *, tol: float = 1e-6) -> NDArray:
        """Test whether each set holds a distribution.

        Parameters
        ----------
        proba : array-like of shape (n_classes,) or (n_samples, n_classes)
            One distribution for all rows, or one for each.
        tol : float, default=1e-6
            The allowance for rounding.

        Returns
        -------
        ndarray of shape (n_samples,)
            True where `proba` sums to 1 and respects every bound.
        """
        return self._by_chunks(
            lambda low, high, p: (
                ((p >= low - tol) & (p <= high + tol)).all(axis=1)
                & (np.abs(p.sum(axis=1) - 1) <= max(tol, _bounds.ROUNDING))
            ),
            check_row_values(proba, "proba", self._lower.shape),
        )
