"""The steps that maps are made of, and how calibrators keep them."""

import gc
import pickle
import weakref
from copy import deepcopy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import CubicSpline
from scipy.special import softmax

import skcredal as sc
from skcredal.calibration._core.base import BaseCalibrator
from skcredal.calibration._core.steps import Table
from tests.estimators import CALIBRATORS, name_of
from tests.scores import make_logits

Z, Y = make_logits(100)
seeds = st.integers(0, 9999)
# Few rows are compared with every edge, and many are searched.
n_rows = st.sampled_from([1, 7, 600])
map_indices = st.sampled_from([[0, 0, 0], [0, 1, 2], [1, 0, 1]]).map(np.array)


@given(seeds, n_rows, map_indices)
def test_staircases_hold_their_upper_edges(seed, n, index):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(6, size=index.max() + 1)
    edges = [np.sort(rng.choice(9, size, replace=False)) / 2 for size in sizes]
    values = [rng.normal(size=size + 1) for size in sizes]
    x = rng.integers(-2, 20, (n, 3)) / 4
    expected = [
        values[m][np.digitize(column, edges[m], right=True)]
        for m, column in zip(index, x.T, strict=True)
    ]
    assert_array_equal(Table.constant(edges, values, index)(x).T, expected)


@given(seeds, n_rows, map_indices)
def test_lines_equal_numpy(seed, n, index):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 7, size=index.max() + 1)
    knots = [np.sort(rng.normal(size=size)) for size in sizes]
    values = [rng.normal(size=size) for size in sizes]
    x = 2 * rng.normal(size=(n, 3))
    expected = [
        np.interp(column, knots[m], values[m])
        for m, column in zip(index, x.T, strict=True)
    ]
    assert_allclose(Table.linear(knots, values, index)(x).T, expected, atol=1e-12)


@given(seeds)
def test_even_knots_with_draws_and_sloping_ends(seed):
    rng = np.random.default_rng(seed)
    knots, draws = np.linspace(-1, 2, 7), rng.normal(size=(4, 7))
    x = np.vstack([2 * rng.normal(size=(20, 7)), knots, 1e30 * knots])
    table = Table.linear([knots], [draws], end_slope=0.5, is_even=True)
    expected = [np.interp(x, knots, y) + (x - x.clip(-1, 2)) / 2 for y in draws]
    assert_allclose(table(x), expected, atol=1e-12)


@given(seeds, n_rows, map_indices)
def test_splines_equal_scipy(seed, n, index):
    rng = np.random.default_rng(seed)
    knots = np.cumsum(rng.uniform(0.2, 1, (index.max() + 1, 5)), axis=1) - 2
    values = rng.normal(size=knots.shape)
    splines = [
        CubicSpline(x, y, bc_type="natural") for x, y in zip(knots, values, strict=True)
    ]
    table = Table.cubic(knots, values, np.array([s(s.x, 2) for s in splines]), index)
    x = 2 * rng.normal(size=(n, 3))
    for m, column, actual in zip(index, x.T, table(x).T, strict=True):
        inside = column.clip(knots[m, 0], knots[m, -1])
        expected = splines[m](inside) + (column - inside) * splines[m](inside, 1)
        assert_allclose(actual, expected, atol=1e-10)


@pytest.mark.parametrize("cls", CALIBRATORS, ids=name_of)
def test_steps_are_no_state(cls):
    model = cls("logits", cv=2).fit(Z, Y)
    before = pickle.dumps(model)
    model.predict_proba(Z)
    assert pickle.dumps(model) == before
    assert b"steps" not in before
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None


def test_steps_follow_the_attributes_and_options():
    model = sc.TemperatureScaling("logits").fit(Z, Y)
    model.predict_proba(Z)
    model.temperature_ = 7.0
    assert_allclose(model.predict_proba(Z), softmax(Z / 7, axis=1))

    process = sc.GaussianProcessCalibration("logits", random_state=0).fit(Z, Y)
    process.predict_proba(Z)
    switched = process.set_params(inference="sample").predict_proba(Z)
    assert_array_equal(switched, process.fit(Z, Y).predict_proba(Z))


@pytest.mark.parametrize("cls", CALIBRATORS, ids=name_of)
def test_a_change_in_place_is_seen(cls):
    def shrink(value):
        if isinstance(value, np.ndarray) and value.dtype == float:
            value *= 0.9
        elif isinstance(value, list | dict):
            for item in value.values() if isinstance(value, dict) else value:
                shrink(item)
        elif isinstance(value, BaseCalibrator):
            shrink(vars(value))
            if getattr(value, "temperature_", None):
                value.temperature_ *= 2

    model = cls("logits", cv=2).fit(Z, Y)
    before = model.predict_proba(Z)
    shrink(model)
    assert not np.allclose(model.predict_proba(Z), before)
    assert_array_equal(model.predict_proba(Z), deepcopy(model).predict_proba(Z))


def test_a_calibrator_needs_a_map():
    with pytest.raises(TypeError, match="_describe_map"):
        BaseCalibrator("logits")
