import pickle

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog, nnls
from scipy.stats import entropy

from skcredal import CredalPolytope, CredalSet

RNG = np.random.default_rng(0)
MEMBERS = RNG.dirichlet(np.ones(4), (6, 3))
SETS = CredalSet.from_members(MEMBERS)


def test_hull_equals_a_dense_grid_of_mixtures():
    hull = pickle.loads(pickle.dumps(CredalPolytope.from_vertices(MEMBERS)))
    a, b = np.triu_indices(401)
    points = np.c_[a, b - a, 400 - b] / 400 @ MEMBERS
    values = np.array([3.0, -1, 0, 2])
    assert_allclose(
        hull.upper_entropy(), entropy(points, base=2, axis=2).max(axis=1), atol=2e-5
    )
    assert_allclose(hull.lower_entropy(), entropy(points, base=2, axis=2).min(axis=1))
    assert_allclose(
        hull.expectation_bounds(values),
        [(points @ values).min(axis=1), (points @ values).max(axis=1)],
    )
    assert_allclose([hull.lower, hull.upper], [SETS.lower, SETS.upper])
    assert hull.contains(MEMBERS.mean(axis=1)).all()
    assert hull.contains(MEMBERS[:, 0]).all()
    beside = SETS.intersection_probability()
    distance = [nnls(m.T, p)[1] for m, p in zip(MEMBERS, beside, strict=True)]
    assert_array_equal(hull.contains(beside), np.less(distance, 1e-9))
    assert not hull.contains(beside).all()


def test_degenerate_hulls():
    members = [[[1, 0, 0], [0, 1, 0]], [[1, 0, 0], [1, 0, 0]], [[0.2, 0.3, 0.5]] * 2]
    expected = [1, 0, entropy([0.2, 0.3, 0.5], base=2)]
    assert_allclose(
        CredalPolytope.from_vertices(members).upper_entropy(), expected, atol=1e-6
    )


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_constraints_equal_linprog(scale):
    A = RNG.normal(size=(2, 4))
    b = MEMBERS.mean(axis=1) @ A.T + 0.01
    cut = CredalPolytope.from_constraints(SETS, scale * A, scale * b)

    def minimum(row, c):
        return linprog(
            c, A, b[row], np.ones((1, 4)), [1], np.c_[SETS.lower[row], SETS.upper[row]]
        ).fun

    assert_allclose(
        cut.lower, [[minimum(r, c) for c in np.eye(4)] for r in range(6)], atol=1e-7
    )
    assert_allclose(
        cut.upper, [[-minimum(r, -c) for c in np.eye(4)] for r in range(6)], atol=1e-7
    )
    assert_allclose(
        cut.expectation_bounds(A[0])[0], [minimum(r, A[0]) for r in range(6)], atol=1e-7
    )
    assert (cut.upper_entropy() <= SETS.upper_entropy() + 1e-7).all()
    assert_array_equal(
        cut.contains(MEMBERS[:, 0]), (MEMBERS[:, 0] @ A.T <= b).all(axis=1)
    )


def test_idle_constraints_give_the_intervals_from_one_problem(monkeypatch):
    cut = CredalPolytope.from_constraints(SETS, [1, 1, 0, 0], 5)
    built, problem = [], cp.Problem
    monkeypatch.setattr(
        cp, "Problem", lambda *args: built.append(problem(*args)) or built[-1]
    )
    assert_allclose(cut.upper_entropy(), SETS.upper_entropy(), atol=1e-6)
    assert len(built) == 1
    assert built[0].is_dpp()


def test_errors(monkeypatch):
    with pytest.raises(ValueError, match="infeasible in row 2"):
        CredalPolytope.from_constraints(
            SETS, [[1, 0, 0, 0]], np.c_[[1, 1, -1, -1, 1, 1]]
        )
    with pytest.raises(ValueError, match=r"\(n_constraints, 4\)"):
        CredalPolytope.from_constraints(SETS, [[1, 0]], [1])
    with pytest.raises(TypeError, match="must be a CredalSet"):
        CredalPolytope.from_constraints(MEMBERS, [[1, 0]], [1])
    with pytest.raises(TypeError, match="needs the vertices"):
        CredalPolytope.from_constraints(SETS, [1, 1, 0, 0], 5).lower_entropy()

    def fail(*args, **kwargs):
        raise cp.SolverError("stalled")

    monkeypatch.setattr(cp.Problem, "solve", fail)
    with pytest.raises(RuntimeError, match=r"failed on row 0 \(stalled\)"):
        CredalPolytope.from_vertices(MEMBERS).upper_entropy()
