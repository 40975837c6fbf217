"""Survey weights: far from whole numbers, and far above the number of rows."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.metrics import log_loss

import skcredal as sc
from skcredal.calibration import from_json
from tests.estimators import CALIBRATORS, name_of
from tests.scores import make_logits

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize("cls", CALIBRATORS, ids=name_of)
@pytest.mark.parametrize(("K", "exponents"), [(2, (11, 12)), (3, (0, 12))])
def test_every_map_gives_probabilities(cls, K, exponents):
    logits, y = make_logits(400, K)
    weight = 10 ** np.random.default_rng(0).uniform(*exponents, 200)
    weight = weight.round()
    model = cls("logits", cv=2).fit(logits[:200], y[:200], weight)
    proba = from_json(model.to_json()).predict_proba(logits)
    assert proba.min() >= 0
    assert_allclose(proba.sum(axis=1), 1)
    assert model.score(logits[:200], y[:200], weight) > 1.2 / K


@pytest.mark.parametrize(
    "cls",
    [sc.VennAbers, sc.BayesianBinning, sc.IMaxBinning, sc.IsotonicCalibration],
    ids=name_of,
)
def test_a_total_weight_that_dwarfs_one_row(cls):
    logits, y = make_logits(20_000, 2, temperature=1)
    weight = np.random.default_rng(0).integers(1e11, 3e11, len(y))
    model = cls("logits").fit(logits, y, weight)
    error = model.predict_proba(logits)[:, 1] - expit(logits[:, 1] - logits[:, 0])
    assert np.abs(error).mean() < 0.1


def test_bbq_takes_its_bins_from_the_rows_at_hand():
    logits, y = make_logits(200, 2)
    tracemalloc.start()
    try:
        sc.BayesianBinning("logits").fit(logits, y, np.full(200, 1e12))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 100e6


@pytest.mark.parametrize("scale", [1, 2.9, 1e3, 1e200])
def test_bbq_is_not_misled_by_survey_weights(scale):
    logits, y = make_logits(3300, 2)
    weight = np.random.default_rng(0).lognormal(size=300)
    losses = []
    for given in (None, scale * weight / weight.mean()):
        model = sc.BayesianBinning("logits").fit(logits[:300], y[:300], given)
        losses.append(log_loss(y[300:], model.predict_proba(logits[300:])))
    assert losses[1] < 1.2 * losses[0]


@pytest.mark.parametrize("cls", CALIBRATORS, ids=name_of)
@pytest.mark.parametrize("mean", [1e-200, 1e3])
def test_fractional_weights_are_as_with_a_mean_of_one(cls, mean):
    logits, y = make_logits(100, 2)
    weight = np.random.default_rng(0).lognormal(size=100)
    scaled, plain = (
        cls("logits", cv=2).fit(logits, y, weight / weight.mean() * scale)
        for scale in (mean, 1)
    )
    assert_allclose(
        scaled.predict_proba(logits), plain.predict_proba(logits), atol=1e-6
    )
