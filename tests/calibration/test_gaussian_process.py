import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, log_softmax, softmax
from sklearn.base import clone
from sklearn.metrics import log_loss

from skcredal import GaussianProcessCalibration, TemperatureScaling
from skcredal.calibration._solvers import gaussian_process as gp
from skcredal.metrics import top_label_ece
from tests.scores import make_logits

M, LENGTH, AMPLITUDE = 4, 0.25, 0.15
both_covariances = pytest.mark.parametrize("is_full", [False, True])


@pytest.fixture
def problem():
    rng = np.random.default_rng(0)
    cell = rng.integers(0, gp.N_CELLS, (30, 3))
    data = gp.GridData(cell / 700, cell, rng.integers(0, 3, 30), rng.uniform(1, 2, 30))
    root = np.eye(M) + 0.2 * rng.normal(size=(M, M))
    return data, rng.normal(size=M), root @ root.T


def evaluate(data, is_full, mean, covariance, amplitude=AMPLITUDE):
    tables = (amplitude * table for table in gp.kernel_tables(M, LENGTH))
    return gp.evaluate(data, *tables, is_full, mean, covariance)


def marginals(data, is_full, mean, covariance):
    """Return q(g) of each row and the KL term, by the unwhitened textbook formulas."""

    def kernel(a, b):
        return AMPLITUDE**2 * np.exp(-0.5 * ((a[:, None] - b) / LENGTH) ** 2)

    inducing = (np.arange(M) + 0.5) / M
    prior = kernel(inducing, inducing)
    root, inverse = np.linalg.cholesky(prior), np.linalg.inv(prior)
    m, S = root @ mean, root @ covariance @ root.T
    log_ratio = np.linalg.slogdet(prior)[1] - np.linalg.slogdet(S)[1]
    divergence = (np.trace(inverse @ S) + m @ inverse @ m - M + log_ratio) / 2
    rows = []
    for x, prior_mean in zip(data.cell / (gp.N_CELLS - 1), data.prior, strict=True):
        A = kernel(x, inducing) @ inverse
        C = kernel(x, x) + A @ (S - prior) @ A.T
        rows.append((prior_mean + A @ m, C if is_full else np.diag(np.diag(C))))
    return rows, divergence


@both_covariances
def test_objective_equals_its_definition_and_monte_carlo(problem, is_full):
    data, mean, covariance = problem
    rows, divergence = marginals(data, is_full, mean, covariance)
    noise = np.random.default_rng(0).normal(size=(20_000, 3))
    taylor = sampled = at_mean = -divergence
    for (phi, C), y, weight in zip(rows, data.y, data.weight, strict=True):
        p = softmax(phi)
        at_mean += weight * np.log(p[y])
        taylor += weight * (np.log(p[y]) + (p @ C @ p - np.diag(C) @ p) / 2)
        draws = phi + np.r_[noise, -noise] @ np.linalg.cholesky(C + 1e-12 * np.eye(3)).T
        sampled += weight * log_softmax(draws, axis=1)[:, y].mean()
    value = evaluate(data, is_full, mean, covariance).objective(mean, covariance)
    assert value == pytest.approx(taylor, abs=1e-5)
    assert abs(value - sampled) < 0.03 * abs(at_mean - sampled)


def finite_differences(data, is_full, mean, covariance, amplitude):
    def objective(m, S):
        return evaluate(data, is_full, m, S, amplitude).objective(m, S)

    steps = 1e-5 * np.eye(M)
    in_mean = [
        objective(mean + h, covariance) - objective(mean - h, covariance) for h in steps
    ]
    shifts = [(np.outer(h, e) + np.outer(e, h)) / 2 for h in steps for e in np.eye(M)]
    in_covariance = [
        objective(mean, covariance + H) - objective(mean, covariance - H)
        for H in shifts
    ]
    return np.array(in_mean) / 2e-5, np.reshape(in_covariance, (M, M)) / 2e-5


@both_covariances
def test_gradients_equal_finite_differences(problem, is_full):
    data, mean, covariance = problem
    in_mean, in_covariance = finite_differences(data, is_full, mean, covariance, 1.0)
    point = evaluate(data, is_full, mean, covariance, 1.0)
    assert_allclose(point.gradient, in_mean, atol=1e-6)
    expected = (np.linalg.inv(covariance) - np.eye(M) - point.cost) / 2
    assert_allclose(expected, in_covariance, atol=1e-6)


@both_covariances
def test_gradients_vanish_at_the_fit(problem, is_full):
    data, mean, covariance = problem
    fit = gp.maximize(data, is_full, gp.Posterior(LENGTH, 1.0, mean, covariance, 0))
    for gradient in finite_differences(data, is_full, fit.mean, fit.covariance, 1.0):
        assert_allclose(gradient, 0, atol=1e-3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("covariance", ["diag", "full"])
@pytest.mark.parametrize("inference", ["mean", "sample"])
def test_a_bent_latent_function_is_recovered(covariance, inference):
    true, y = make_logits(5000, 5, temperature=1)
    logits = np.sinh(true)
    model = GaussianProcessCalibration(
        "logits",
        input_space="logits",
        covariance=covariance,
        inference=inference,
        random_state=0,
    ).fit(logits, y)
    error = np.abs(model.predict_proba(logits) - softmax(true, axis=1)).mean()
    scaled = TemperatureScaling("logits").fit(logits, y).predict_proba(logits)
    assert error < 0.5 * np.abs(scaled - softmax(true, axis=1)).mean()
    mean, std = model.latent_function(logits)
    assert (std > 0).all()
    gap = np.abs(softmax(mean, axis=1) - model.predict_proba(logits)).mean()
    assert gap < 1e-12 if inference == "mean" else 1e-6 < gap < 2e-3


def test_falls_back_to_temperature_and_ignores_row_shifts():
    logits, y = make_logits(300)
    model = GaussianProcessCalibration("logits").fit(logits, y)
    expected = TemperatureScaling("logits").fit(logits, y).predict_proba(logits)
    assert_allclose(model.predict_proba(logits), expected, atol=0.02)
    assert_allclose(
        model.predict_proba(logits + logits[:, :1]), model.predict_proba(logits)
    )


def test_intervals_follow_the_level_and_the_seed():
    logits, y = make_logits(1000)

    def width(**options):
        model = GaussianProcessCalibration("logits", random_state=0, **options).fit(
            np.sinh(logits), y
        )
        return np.diff(model.predict_interval(np.sinh(logits)))

    assert_array_equal(width(), width())
    assert 0 < width(interval_level=0.5).mean() < 0.6 * width().mean()


@pytest.mark.parametrize("covariance", ["diag", "full"])
def test_cifar100(load_data, covariance):
    data = load_data("logits_cifar100_resnet50")
    model = GaussianProcessCalibration("logits", covariance=covariance)
    proba = model.fit(data["logits_val"], data["y_val"]).predict_proba(
        data["logits_test"]
    )
    assert log_loss(data["y_test"], proba) <= 0.925
    assert top_label_ece(data["y_test"], proba) <= 0.03


def rare_positives(n, seed):
    rng = np.random.default_rng(seed)
    margin = 2 * rng.normal(size=n)
    truth = expit(margin - 3)
    return margin, rng.uniform(size=n) < truth, truth


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("input_space", ["log_proba", "logits", "log_log"])
@pytest.mark.parametrize("inference", ["mean", "sample"])
def test_two_classes_get_their_base_rate(input_space, inference):
    margin, y, truth = rare_positives(3000, 0)
    model = GaussianProcessCalibration(
        "logits", input_space=input_space, inference=inference, random_state=0
    )
    proba = model.fit(margin, y).predict_proba(margin)
    assert proba[:, 1].mean() == pytest.approx(y.mean(), abs=0.003)
    assert np.abs(proba[:, 1] - truth).mean() < 0.02
    mirrored = clone(model).fit(-margin, ~y).predict_proba(-margin)
    assert_allclose(mirrored[:, ::-1], proba, atol=1e-6)


def test_two_classes_add_the_intercept_to_the_latent_function():
    margin, y, _ = rare_positives(500, 0)
    model = GaussianProcessCalibration("logits", input_space="logits").fit(margin, y)
    latent = model.latent_function(np.c_[-margin, margin] / 2)[0]
    expected = expit(latent[:, 1] + model.intercept_ - latent[:, 0])
    assert_allclose(model.predict_proba(margin)[:, 1], expected, atol=1e-12)


def test_the_interval_at_a_logit_of_zero_holds_the_truth():
    def intervals(n, seeds):
        model = GaussianProcessCalibration("logits", random_state=0)
        fits = (model.fit(*rare_positives(n, seed)[:2]) for seed in seeds)
        return np.array([fit.predict_interval([0.0])[0, 1] for fit in fits]).T

    lower, upper = intervals(400, range(25))
    assert np.mean((lower <= expit(-3)) & (expit(-3) <= upper)) >= 0.75
    # Sixteen times the rows give a quarter of the width.
    ratio = np.ptp(intervals(6400, [0])) / np.mean(upper - lower)
    assert 0.15 < ratio < 0.4
