"""CalibratorCV's map of two classes never falls."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import log_loss, roc_auc_score

import skcredal as sc
from skcredal.calibration import from_json
from tests.scores import EchoLogits, make_logits, make_votes

pytestmark = pytest.mark.filterwarnings("error")
LOGITS = np.sinh(np.linspace(-12, 12, 20_001))
TAIL = np.geomspace(1e-300, 1e-3, 500)
PROBABILITIES = np.unique(np.r_[TAIL, np.linspace(0, 1, 5001), 1 - TAIL])


def largest_dip(model, grid):
    proba = model.predict_proba(grid)[:, 1]
    return (np.maximum.accumulate(proba) - proba).max()


def wavy(n, depth, seed=0):
    """Return logits whose true probability dips if `depth` is above 0.5."""
    rng = np.random.default_rng(seed)
    z = rng.uniform(-4, 4, n)
    return z, (rng.logistic(size=n) < z - depth * np.sin(2 * z)).astype(int)


@pytest.mark.parametrize(("n", "depth"), [(40, 1), (300, 0), (300, 1), (1500, 2.5)])
def test_the_map_of_logits_never_falls(n, depth):
    model = sc.CalibratorCV("logits", cv=3).fit(*wavy(n, depth))
    assert largest_dip(model, LOGITS) < 1e-9


@pytest.mark.parametrize("has_zeros", [False, True])
def test_an_exact_zero_stays_below_every_probability(has_zeros):
    z, y = wavy(300, 1)
    proba, y = make_votes(300, 2) if has_zeros else (expit(z), y)
    proba = proba[:, 1] if has_zeros else proba
    model = sc.CalibratorCV("probabilities", cv=3).fit(proba, y)
    assert largest_dip(model, PROBABILITIES) < 1e-9


def test_a_real_dip_is_flattened_unless_that_is_lifted():
    data, (z, y) = wavy(1500, 2.5), wavy(5000, 2.5, seed=1)
    free, rising = (
        sc.CalibratorCV("logits", monotone=monotone, cv=3).fit(*data)
        for monotone in (False, "auto")
    )
    assert largest_dip(free, LOGITS) > 0.2
    assert free.monotone_map_ is None
    assert rising.monotone_map_ is not None
    proba = rising.predict_proba(z)
    assert roc_auc_score(y, proba[:, 1]) == pytest.approx(roc_auc_score(y, z))
    isotonic = sc.IsotonicCalibration("logits").fit(*data)
    assert log_loss(y, proba) < 1.02 * log_loss(y, isotonic.predict_proba(z))
    assert_array_equal(from_json(rising.to_json()).predict_proba(z), proba)


def test_a_blend_that_rises_is_the_mixture_that_the_weights_describe():
    z, y = wavy(400, 0)
    candidates = {"platt": sc.PlattScaling("logits"), "none": "passthrough"}
    model = sc.CalibratorCV("logits", candidates=candidates, cv=3).fit(z, y)
    assert model.monotone_map_ is None
    members = model.calibrators_
    mixture = sum(w * members[k].predict_proba(z) for k, w in model.weights_.items())
    assert_allclose(model.predict_proba(z), mixture)


def test_your_own_candidate_is_kept_and_flattened():
    candidates = {"bins": sc.HistogramBinning("logits", n_bins=30)}
    model = sc.CalibratorCV("logits", candidates=candidates).fit(*wavy(300, 1))
    assert model.weights_ == {"bins": 1.0}
    assert largest_dip(model.best_calibrator_, LOGITS) > 0.1
    assert largest_dip(model, LOGITS) < 1e-9


@pytest.mark.parametrize(
    ("is_frozen", "monotone", "is_reversed"),
    [(False, "auto", True), (False, True, False), (True, "auto", False)],
)
def test_scores_that_point_backwards_warn(is_frozen, monotone, is_reversed):
    logits, y = make_logits(200, 2)
    source = FrozenEstimator(EchoLogits().fit(logits, y)) if is_frozen else "logits"
    model = sc.CalibratorCV(source, monotone=monotone, cv=2)
    with pytest.warns(UserWarning, match="point away"):
        model.fit(-logits, y)
    auc = roc_auc_score(y, model.predict_proba(-logits)[:, 1])
    assert auc > 0.75 if is_reversed else auc <= 0.5
