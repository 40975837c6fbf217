"""Where calibration meets credal sets."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skcredal as sc
from skcredal.calibration._core.fold_models import move_bound
from tests.estimators import CALIBRATORS, build, logistic, name_of
from tests.scores import make_logits

X, Y = make_classification(160, 6, n_informative=4, n_classes=3, random_state=0)


@pytest.fixture(scope="module", params=["forest", "crenet"])
def credal(request):
    model = build(sc.CreNetClassifier)
    if request.param == "forest":
        model = sc.CredalEnsembleClassifier(RandomForestClassifier(15), random_state=0)
    return make_pipeline(StandardScaler(), model).fit(X[:80], Y[:80])


@pytest.mark.parametrize("cls", CALIBRATORS, ids=name_of)
def test_calibrator_around_a_credal_classifier_is_credal(cls, credal):
    assert hasattr(cls(credal), "predict_interval")
    assert hasattr(cls(logistic()), "predict_interval") == (
        cls in (sc.VennAbers, sc.GaussianProcessCalibration)
    )
    model = cls(FrozenEstimator(credal), cv=2).fit(X[80:], Y[80:])
    rows = np.r_[X[:30], 50 * X[:5]]
    proba, interval = model.predict_proba(rows), model.predict_interval(rows)
    assert (interval[..., 0] <= proba + 1e-12).all()
    assert (proba <= interval[..., 1] + 1e-12).all()
    assert model.score_samples(rows).min() < -0.1


def test_bounds_keep_their_log_odds_distance():
    inner = sc.CredalEnsembleClassifier(logistic(), random_state=0).fit(X[:80], Y[:80])
    model = sc.TemperatureScaling(FrozenEstimator(inner)).fit(X[80:], Y[80:])
    sets = inner.predict_credal_set(X)
    shift = logit(model.predict_proba(X)) - logit(inner.predict_proba(X))
    expected = sc.CredalSet(
        expit(logit(sets.lower) + shift), expit(logit(sets.upper) + shift)
    )
    assert_allclose(
        model.predict_interval(X),
        np.dstack([expected.lower, expected.upper]),
        atol=1e-9,
    )


def test_bounds_at_zero_and_one():
    bound, before = np.array([0, 1, 0, 1.0]), np.array([0.3, 0.3, 0, 1])
    assert_allclose(move_bound(bound, before, np.full(4, 0.6)), [0, 1, 0.6, 0.6])


@pytest.mark.parametrize(
    "cls", [sc.VennAbers, sc.GaussianProcessCalibration], ids=name_of
)
def test_own_intervals_narrow_with_more_rows(cls):
    logits, y = make_logits(5000, 2)
    widths = [
        np.diff(
            cls("logits").fit(logits[:n], y[:n]).predict_interval(logits[:500])
        ).mean()
        for n in (50, 5000)
    ]
    assert 0 < widths[1] < widths[0] / 2
