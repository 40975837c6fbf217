import pickle
from itertools import combinations, product

import cvxpy as cp
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from scipy.stats import entropy
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning

from skcredal import CredalSet
from skcredal.credal import _entropy, _hartley

KINDS = ["network", "flat", "discounted", "wide", "grid", "twins", "vacuous", "point"]


def make_sets(kind, n, K, seed=0):
    rng = np.random.default_rng(seed)
    spread = 0.3 if kind == "flat" else 3
    logits = spread * rng.normal(size=(n, 1, K)) + 0.7 * rng.normal(size=(n, 5, K))
    members = softmax(logits, axis=2)
    lower, upper = members.min(axis=1), members.max(axis=1)
    if kind == "discounted":
        share = rng.uniform(size=(n, 1)) ** 3
        lower, upper = (1 - share) * lower, (1 - share) * upper + share
    elif kind == "wide":
        lower, upper = rng.uniform(0, 1 / K, (n, K)), rng.uniform(1 / K, 0.6, (n, K))
    elif kind == "grid":
        lower, upper = np.floor(5 * lower) / 5, np.ceil(5 * upper) / 5
    elif kind == "twins":
        lower, upper = 0 * lower, np.ones(K) * rng.uniform(1 / K, 1, (n, 1))
    elif kind == "vacuous":
        lower, upper = np.zeros((n, K)), np.ones((n, K))
    elif kind == "point":
        lower = upper = members[:, 0]
    return lower, upper


small_sets = st.builds(
    make_sets,
    st.sampled_from(KINDS),
    st.just(4),
    st.integers(2, 7),
    st.integers(0, 9999),
)


def vertices(lower, upper):
    """List every vertex: all classes but one are at a bound."""
    corners = np.array(list(product(*zip(lower, upper, strict=True))))
    found = []
    for k in range(len(lower)):
        points = corners.copy()
        points[:, k] += 1 - points.sum(axis=1)
        fits = (points[:, k] >= lower[k] - 1e-12) & (points[:, k] <= upper[k] + 1e-12)
        found.append(points[fits])
    return np.maximum(np.concatenate(found), 0)


@settings(max_examples=200)
@given(small_sets)
def test_bounds_and_lower_entropy_equal_brute_force(bounds):
    sets = CredalSet(*bounds)
    corners = [vertices(*row) for row in zip(*bounds, strict=True)]
    assert_allclose(sets.lower, [v.min(axis=0) for v in corners], atol=1e-11)
    assert_allclose(sets.upper, [v.max(axis=0) for v in corners], atol=1e-11)
    expected = [entropy(v, base=2, axis=1).min() for v in corners]
    assert_allclose(sets.lower_entropy(), expected, atol=2e-8)


@pytest.mark.parametrize("kind", ["flat", "wide", "discounted"])
def test_lower_entropy_equals_brute_force_at_twelve_classes(kind):
    bounds = make_sets(kind, 15, 12)
    expected = [
        entropy(vertices(*row), base=2, axis=1).min()
        for row in zip(*bounds, strict=True)
    ]
    assert_allclose(CredalSet(*bounds).lower_entropy(), expected, atol=2e-8)


@given(small_sets)
def test_upper_entropy_equals_cvxpy(bounds):
    q = cp.Variable(bounds[0].shape)
    constraints = [q >= bounds[0], q <= bounds[1] + 1e-12, cp.sum(q, axis=1) == 1]
    cp.Problem(cp.Maximize(cp.sum(cp.entr(q))), constraints).solve(solver="CLARABEL")
    expected = entropy(np.maximum(q.value, 0), base=2, axis=1)
    assert_allclose(CredalSet(*bounds).upper_entropy(), expected, atol=1e-6)


@given(small_sets, st.integers(0, 99))
def test_decisions_equal_brute_force(bounds, seed):
    sets, K = CredalSet(*bounds), bounds[0].shape[1]
    costs = np.random.default_rng(seed).normal(size=(4, K))
    for row, corners in enumerate(vertices(*r) for r in zip(*bounds, strict=True)):
        risk = corners @ costs.T
        low, high = sets.expectation_bounds(costs[0])
        assert_allclose([low[row], high[row]], [risk[:, 0].min(), risk[:, 0].max()])
        assert sets.maximin(costs)[row] == risk.max(axis=0).argmin()
        assert sets.maximax(costs)[row] == risk.min(axis=0).argmin()
        beaten = (risk[:, :, None] > risk[:, None, :]).all(axis=0).any(axis=1)
        assert_array_equal(sets.undominated(costs)[row], ~beaten)
    assert_array_equal(sets.undominated(), sets.undominated(1 - np.eye(K)))
    assert_array_equal(sets.maximin(), sets.lower.argmax(axis=1))
    assert_array_equal(sets.maximax(), sets.upper.argmax(axis=1))


@given(small_sets)
def test_intersection_probability_takes_one_share_of_each_interval(bounds):
    sets = CredalSet(*bounds)
    point, width = sets.intersection_probability(), sets.upper - sets.lower
    share = (point - sets.lower).sum(axis=1) / np.maximum(width.sum(axis=1), 1e-300)
    assert_allclose(point, sets.lower + share[:, None] * width, atol=1e-12)
    assert sets.contains(point).all()
    assert not sets.contains(0.9 * point).any()


@given(small_sets)
def test_hartley_equals_the_moebius_sum(bounds):
    sets = CredalSet(*bounds)[0]
    lower, upper, mass = sets.lower[0], sets.upper[0], {}
    for size in range(1, len(lower) + 1):
        for subset in map(list, combinations(range(len(lower)), size)):
            belief = max(lower[subset].sum(), 1 - upper.sum() + upper[subset].sum())
            below = sum(m for part, m in mass.items() if part < set(subset))
            mass[frozenset(subset)] = belief - below
    expected = sum(m * np.log2(len(part)) for part, m in mass.items())
    assert sets.hartley()[0] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("kind", KINDS)
def test_sampled_hartley_is_close_to_exact(kind, monkeypatch):
    sets = CredalSet(*make_sets(kind, 30, 15))
    sampled = sets.hartley()
    monkeypatch.setattr(_hartley, "MAX_EXACT_CLASSES", 15)
    monkeypatch.setattr(_hartley, "_subsets", _hartley._subsets.__wrapped__)
    assert_allclose(sampled, sets.hartley(), atol=0.02)


@pytest.mark.parametrize("K", [13, 150, 1000])
def test_hartley_of_a_contaminated_point(K):
    point = softmax(3 * np.random.default_rng(0).normal(size=K))
    share = np.array([[0], [0.3], [1]])
    sets = CredalSet((1 - share) * point, (1 - share) * point + share)
    assert_allclose(sets.hartley(), share[:, 0] * np.log2(K), atol=0.01)


def test_worked_examples():
    sets = CredalSet(
        [[0.1, 0.2, 0.3], [0.1, 0.3, 0.2], [0.1, 0.1, 0.1]],
        [[0.5, 0.4, 0.6], [0.3, 0.5, 0.6], [0.9, 0.2, 0.3]],
    )
    total, aleatoric, epistemic = sets.uncertainty()
    assert_allclose(total, [1.5849625, 1.5812909, 1.4854753], atol=1e-7)
    assert_allclose(aleatoric, [1.2954618, 1.2954618, 0.9219281], atol=1e-7)
    assert_allclose(epistemic, total - aleatoric)
    assert_allclose(
        sets.uncertainty("hartley").epistemic, [0.4584963, 0.4, 0.3], atol=1e-7
    )


@pytest.mark.parametrize("kind", KINDS)
def test_many_classes_are_certified_whatever_the_batch(kind):
    sets = CredalSet(*make_sets(kind, 20, 100))
    value, gap = sets.lower_entropy(return_gap=True)
    assert gap.max() < 1e-6
    with config_context(working_memory=0.05):
        assert_array_equal(sets[::-1].lower_entropy()[::-1], value)


@pytest.mark.parametrize("kind", KINDS)
def test_fixing_classes_keeps_the_minimum_of_the_whole_search(kind):
    sets = CredalSet(*make_sets(kind, 10, 60))
    whole, gap = _entropy._search(sets.lower, sets.upper, np.ones(10), 1e-10, 10_000)
    assert gap.max() < 1e-9
    assert_allclose(sets.lower_entropy(), whole / np.log(2), atol=2e-8)


@pytest.mark.parametrize("shape", [(2, 0.5), (1, 0.3), (0, 3)])
def test_the_search_of_many_classes_visits_few_of_them(shape, monkeypatch):
    rng, cells, relax = np.random.default_rng(0), [], _entropy._relax
    logits = shape[0] * rng.normal(size=(2, 1, 30_000))
    members = softmax(logits + shape[1] * rng.normal(size=(2, 5, 30_000)), axis=2)
    monkeypatch.setattr(
        _entropy, "_relax", lambda *box: cells.append(box[0].size) or relax(*box)
    )
    assert CredalSet.from_members(members).lower_entropy(True)[1].max() < 1e-6
    assert sum(cells) < 8 * logits.size


def test_small_budget_gives_a_true_gap_and_a_warning():
    sets = CredalSet(*make_sets("wide", 50, 8))
    with pytest.warns(ConvergenceWarning, match="max_nodes"):
        value, gap = sets.lower_entropy(return_gap=True, max_nodes=1)
    exact = sets.lower_entropy()
    assert (value > exact + 1e-3).any()
    assert ((value - gap <= exact + 1e-12) & (exact <= value + 1e-12)).all()


def test_container():
    lower, upper = make_sets("wide", 5, 3)
    before = lower.copy()
    sets = pickle.loads(pickle.dumps(CredalSet(lower, torch.tensor(upper))))
    assert_array_equal(lower, before)
    assert [len(sets[i]) for i in (0, slice(3), [1, 1], lower[:, 0] > 9)] == [
        1,
        3,
        2,
        0,
    ]
    assert len(list(sets)) == 5
    assert sets[:0].uncertainty().total.shape == (0,)
    with pytest.raises(ValueError, match="read-only"):
        sets.lower[0, 0] = 0
    with pytest.raises(TypeError, match="rows only"):
        sets[0, 1]


def test_float32_rounding_is_allowed():
    point = make_sets("point", 50, 300)[0].astype(np.float32)
    for sets in (CredalSet(point, point), CredalSet.from_members(point[:, None])):
        assert_allclose(sets.intersection_probability().sum(axis=1), 1, atol=1e-12)
        assert_allclose(sets.uncertainty().epistemic, 0, atol=1e-9)


@pytest.mark.parametrize(
    ("lower", "upper", "message"),
    [
        ([0.6, 0.1], [0.5, 0.9], "row 1.*exceeds"),
        ([0.6, 0.6], [0.9, 0.9], "row 1.*more than 1"),
        ([0.1, 0.1], [0.4, 0.4], "row 1.*less than 1"),
        ([-0.5, 0.1], [0.9, 0.9], r"row 1.*outside \[0, 1\]"),
        ([np.nan, 0.1], [0.9, 0.9], "NaN.*row 1"),
    ],
)
def test_bad_bounds(lower, upper, message):
    with pytest.raises(ValueError, match=message):
        CredalSet([[0, 0], lower], [[1, 1], upper])


def test_bad_arguments():
    sets = CredalSet([[0, 0]], [[1, 1]])
    for call, message in [
        (lambda: CredalSet([0, 0], [1, 1]), "single set"),
        (lambda: CredalSet.from_members([[0.5, 0.5]]), "n_members"),
        (lambda: CredalSet.from_members([[[2.0, -1.0]]]), "logits"),
        (lambda: sets.maximin([[1, 2, 3]]), r"\(n_actions, 2\)"),
        (lambda: sets.undominated([[1, np.nan]]), "NaN"),
        (lambda: sets.expectation_bounds([1, 2, 3]), "shape"),
        (lambda: sets.uncertainty("variance"), "'hartley'"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
