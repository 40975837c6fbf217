"""Credal sets that are general polytopes, solved by cvxpy."""

import warnings
from functools import cached_property
from typing import Any, Self

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import ConvergenceWarning

from .._utils.validation import check_finite_rows, to_float_array, to_numpy
from .._utils.warnings import warn
from ._bounds import check_members, check_row_values
from ._entropy import entropy
from ._set import CredalSet


class _Program:
    """One convex problem over a polytope, compiled once and solved for each row."""

    def __init__(self, data: dict[str, NDArray], goal: str) -> None:
        self.data = data
        self.inputs = {
            name: cp.Parameter(array.shape[1:]) for name, array in data.items()
        }
        n_classes = next(iter(data.values())).shape[-1]
        self.point, self.vector = cp.Variable(n_classes), cp.Parameter(n_classes)
        point, inputs = self.point, self.inputs
        if "vertices" in inputs:
            share = cp.Variable(data["vertices"].shape[1], nonneg=True)
            constraints = [cp.sum(share) == 1, point == share @ inputs["vertices"]]
        else:
            constraints = [
                point >= inputs["lower"],
                point <= inputs["upper"],
                cp.sum(point) == 1,
                inputs["A"] @ point <= inputs["b"],
            ]
        cost = {
            "entropy": -cp.sum(cp.entr(point)),
            "linear": self.vector @ point,
            "distance": cp.norm_inf(point - self.vector),
        }[goal]
        self.problem = cp.Problem(cp.Minimize(cost), constraints)

    def solve(self, row: int | np.integer, vector: NDArray | None = None) -> NDArray:
        """Return the optimal point of one row's set."""
        for name, parameter in self.inputs.items():
            parameter.value = self.data[name][row]
        self.vector.value = vector
        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.filterwarnings("ignore", "Solution may be inaccurate")
                # A warm start would make a row's result depend on the one before.
                self.problem.solve(solver=cp.CLARABEL, warm_start=False)
            status = self.problem.status
        except cp.SolverError as error:
            status = str(error)
        if status in (cp.INFEASIBLE, cp.INFEASIBLE_INACCURATE):
            raise ValueError(
                f"The constraints are infeasible in row {row}: no distribution within "
                "its intervals has A @ p <= b. Relax b, or leave that row out."
            )
        if status == cp.OPTIMAL_INACCURATE:
            warn(f"Row {row} was solved only to about 1e-4.", ConvergenceWarning)
        elif status != cp.OPTIMAL:
            raise RuntimeError(
                f"The solver failed on row {row} ({status}). Check for constraints "
                "that nearly contradict each other."
            )
        return np.clip(np.asarray(self.point.value), 0, 1)


class CredalPolytope:
    """A batch of convex sets of distributions, one for each row.

    It describes sets that intervals cannot. Build one with :meth:`from_vertices` or
    :meth:`from_constraints`. Most methods solve a small convex problem for each row,
    so they are far slower than those of :class:`CredalSet`. Entropies are in bits.

    Examples
    --------
    The first class is known to be at least as likely as the second:

    >>> from skcredal import CredalPolytope, CredalSet
    >>> intervals = CredalSet([[0.1, 0.1, 0.2]], [[0.6, 0.6, 0.4]])
    >>> polytope = CredalPolytope.from_constraints(intervals, [[-1, 1, 0]], [0])
    >>> polytope.upper.round(3)
    array([[0.6, 0.4, 0.4]])
    """

    _data: dict[str, NDArray]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError(
            "Use CredalPolytope.from_vertices or CredalPolytope.from_constraints."
        )

    @classmethod
    def _from_data(cls, **data: NDArray) -> Self:
        self = cls.__new__(cls)
        self._data = data
        return self

    @classmethod
    def from_vertices(cls, proba: ArrayLike) -> Self:
        """Build the convex hull of each row's members.

        Parameters
        ----------
        proba : array-like of shape (n_samples, n_members, n_classes)
            The members' probabilities.

        Returns
        -------
        CredalPolytope
            The hulls, which lie inside :meth:`CredalSet.from_members`.
        """
        return cls._from_data(vertices=check_members(proba))

    @classmethod
    def from_constraints(
        cls, credal_set: CredalSet, A: ArrayLike, b: ArrayLike
    ) -> Self:
        """Cut intervals by the linear constraints ``A @ p <= b``.

        Parameters
        ----------
        credal_set : CredalSet
            The intervals.
        A : array-like of shape (n_constraints, n_classes)
            The coefficients, or a stack of them with one matrix for each row.
        b : array-like of shape (n_constraints,) or (n_samples, n_constraints)
            The limits.

        Returns
        -------
        CredalPolytope
            The cut sets. A ``ValueError`` names the first row that is empty.
        """
        if not isinstance(credal_set, CredalSet):
            raise TypeError(
                f"credal_set must be a CredalSet, got {type(credal_set).__name__}. Use "
                "CredalSet(lower, upper) or predict_credal_set."
            )
        n_rows, n_classes = credal_set.lower.shape
        matrix = np.atleast_2d(to_float_array(A, "A")).astype(np.float64)
        shape = matrix.shape[-2], n_classes
        if matrix.shape not in (shape, (n_rows, *shape)) or not shape[0]:
            raise ValueError(
                f"A must have shape (n_constraints, {n_classes}) or ({n_rows}, "
                f"n_constraints, {n_classes}), got {matrix.shape}."
            )
        check_finite_rows(matrix, "A")
        limits = check_row_values(np.atleast_1d(to_numpy(b)), "b", (n_rows, shape[0]))
        scale = np.abs(matrix).max(axis=-1)
        scale[scale == 0] = 1
        self = cls._from_data(
            lower=credal_set.lower,
            upper=credal_set.upper,
            A=np.broadcast_to(matrix / scale[..., None], (n_rows, *shape)),
            b=limits / scale,
        )
        program = _Program(self._data, "linear")
        is_feasible = self.contains(credal_set.intersection_probability(), tol=1e-12)
        for row in np.flatnonzero(~is_feasible):
            program.solve(row, np.zeros(n_classes))
        return self

    @property
    def _shape(self) -> tuple[int, int]:
        array = next(iter(self._data.values()))
        return len(array), array.shape[-1]

    def __len__(self) -> int:
        return self._shape[0]

    def __repr__(self) -> str:
        return "CredalPolytope(n_samples={}, n_classes={})".format(*self._shape)

    def _minima(self, values: NDArray) -> NDArray:
        """Minimise several expectations, given as (n_samples, any, n_classes)."""
        if "vertices" in self._data:
            return (values @ self._data["vertices"].transpose(0, 2, 1)).min(axis=2)
        program, minima = _Program(self._data, "linear"), np.empty(values.shape[:2])
        for index in np.ndindex(minima.shape):
            vector = values[index]
            minima[index] = vector @ program.solve(
                index[0], vector / (np.abs(vector).max() or 1)
            )
        return minima

    @cached_property
    def _bounds(self) -> tuple[NDArray, NDArray]:
        if "vertices" in self._data:
            vertices = self._data["vertices"]
            return vertices.min(axis=1), vertices.max(axis=1)
        eye = np.eye(self._shape[1])
        signs = np.broadcast_to(np.r_[eye, -eye], (len(self), 2 * len(eye), len(eye)))
        lower, upper = np.hsplit(np.abs(self._minima(signs)), 2)
        lower = np.clip(lower, self._data["lower"], self._data["upper"])
        return lower, np.clip(upper, lower, self._data["upper"])

    @property
    def lower(self) -> NDArray:
        """The smallest probability of each class, (n_samples, n_classes)."""
        return self._bounds[0].copy()

    @property
    def upper(self) -> NDArray:
        """The largest probability of each class, (n_samples, n_classes)."""
        return self._bounds[1].copy()

    def upper_entropy(self) -> NDArray:
        """Compute the largest entropy in each set.

        Returns
        -------
        ndarray of shape (n_samples,)
            The entropy in bits.
        """
        program = _Program(self._data, "entropy")
        return np.array([entropy(program.solve(row)) for row in range(len(self))])

    def lower_entropy(self) -> NDArray:
        """Compute the smallest entropy in each convex hull, which a member attains.

        Returns
        -------
        ndarray of shape (n_samples,)
            The entropy in bits.
        """
        if "vertices" not in self._data:
            raise TypeError(
                "Lower entropy needs the vertices, which from_constraints does not "
                "give. CredalSet(polytope.lower, polytope.upper).lower_entropy() "
                "bounds it."
            )
        return entropy(self._data["vertices"]).min(axis=1)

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
        array = check_row_values(values, "values", self._shape)
        smallest, negated = self._minima(np.stack([array, -array], axis=1)).T
        return smallest, np.maximum(-negated, smallest)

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
            True where the set holds `proba`.
        """
        points, data = check_row_values(proba, "proba", self._shape), self._data
        if "vertices" not in data:
            meets = np.einsum("nck,nk->nc", data["A"], points) <= data["b"] + tol
            intervals = CredalSet(data["lower"], data["upper"])
            return meets.all(axis=1) & intervals.contains(points, tol=tol)
        is_inside = CredalSet(*self._bounds).contains(points, tol=tol)
        program = _Program(data, "distance")
        for row in np.flatnonzero(is_inside):
            is_inside[row] = (
                np.abs(program.solve(row, points[row]) - points[row]).max() <= tol
            )
        return is_inside
