"""The one-vs-rest maps, each against a plain implementation of its definition."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import quad
from scipy.interpolate import CubicSpline
from scipy.optimize import minimize
from scipy.special import expit, gammaln, logit, logsumexp, softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import log_loss, mutual_info_score

import skcredal as sc
from skcredal.calibration._core.one_vs_rest import OneVsRestCalibrator
from skcredal.metrics import top_label_ece
from tests.estimators import CALIBRATORS, name_of
from tests.scores import make_logits, make_proba, make_votes

ONE_VS_REST = [cls for cls in CALIBRATORS if issubclass(cls, OneVsRestCalibrator)]
seeds = st.integers(0, 9999)


def binary(seed, n=150):
    proba, y = make_proba(n, 2, seed)
    return proba[:, 1], y


def smoothed(y):
    return np.where(y, (y.sum() + 1) / (y.sum() + 2), 1 / (len(y) - y.sum() + 2))


def cross_entropy(margin, target):
    return np.sum(np.logaddexp(0, margin) - target * margin)


def second(model, scores):
    return model.predict_proba(scores)[:, 1]


@pytest.mark.parametrize("cls", ONE_VS_REST, ids=name_of)
@pytest.mark.parametrize("shared", [False, True])
def test_many_classes_are_binary_problems(cls, shared):
    proba, y = make_proba(200, 4)
    hits = y[:, None] == np.arange(4)
    model = cls("probabilities", shared=shared).fit(proba, y)
    values = model.predict_one_vs_rest(proba)
    for k in range(4):
        rows = (proba.ravel(), hits.ravel()) if shared else (proba[:, k], hits[:, k])
        expected = second(cls("probabilities").fit(*rows), proba[:, k])
        assert_allclose(values[:, k], expected, atol=1e-6)
    normalised = values / values.sum(axis=1, keepdims=True)
    assert_allclose(model.predict_proba(proba), normalised, atol=1e-4)


@pytest.mark.parametrize("cls", ONE_VS_REST, ids=name_of)
@pytest.mark.parametrize("score", [0.0, 0.3, 1.0])
def test_equal_scores_give_the_positive_rate(cls, score):
    model = cls("probabilities").fit([score] * 200, np.arange(200) < 40)
    assert second(model, [score]) == pytest.approx(0.2, abs=0.01)


def test_log_odds_keep_their_precision():
    logits = np.array([[0, -900, -905], [0, 0, -50], [3.0, 1, 2]])
    model = sc.PlattScaling("logits").fit(*make_logits())
    expected = [
        [row[k] - logsumexp(np.delete(row, k)) for k in range(3)] for row in logits
    ]
    assert_allclose(model._reader_.read(logits).log_odds(), expected, atol=1e-12)


@given(seeds, st.sampled_from([1e-5, 1, 1e5]), st.sampled_from([30, 3000]))
def test_platt(seed, scale, n):
    p, y = binary(seed, n)
    z = logit(p)
    best = minimize(
        lambda v: cross_entropy(v[0] * z + v[1], smoothed(y)) / n, [0, 0], tol=1e-9
    )
    model = sc.PlattScaling("logits").fit(scale * z, y)
    assert_allclose(
        second(model, scale * z), expit(best.x[0] * z + best.x[1]), atol=1e-5
    )


@pytest.mark.parametrize("truth", [(1, 0.5), (-1, 2), (2, -1), (-1, -1)])
def test_beta_respects_its_bounds(truth):
    rng = np.random.default_rng(0)
    p = rng.uniform(size=400)
    features = np.c_[np.log(p), -np.log1p(-p), np.ones(400)]
    y = rng.uniform(size=400) < expit(features[:, :2] @ truth)
    coef = cp.Variable(3)
    loss = cp.sum(cp.logistic(features @ coef)) - smoothed(y) @ features @ coef
    cp.Problem(cp.Minimize(loss), [coef[:2] >= 0]).solve(solver="CLARABEL")
    model = sc.BetaCalibration("probabilities").fit(p, y)
    assert_allclose(second(model, p), expit(features @ coef.value), atol=1e-4)


def test_spline_minimises_its_penalised_loss_and_finds_a_bend():
    rng = np.random.default_rng(0)
    z = rng.choice(np.linspace(-4, 4, 41), 3000)
    y = rng.uniform(size=3000) < expit(2 * np.sin(z))
    model = sc.SplineCalibration("logits").fit(z, y)
    knots = model.knots_[0]
    basis = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")
    bend = [
        [
            quad(
                lambda x, i=i, j=j: basis(x, 2)[i] * basis(x, 2)[j],
                *knots[[0, -1]],
                points=knots,
            )[0]
            for i in range(len(knots))
        ]
        for j in range(len(knots))
    ]

    def design(x):
        edge = np.clip(x, knots[0], knots[-1])
        return basis(edge) + basis(edge, 1) * (x - edge)[:, None]

    rows, penalty = design(z), model.penalty_[0] * np.array(bend)
    best = minimize(
        lambda v: (cross_entropy(rows @ v, smoothed(y)) + v @ penalty @ v / 2) / 3000,
        np.zeros(len(knots)),
        tol=1e-9,
    )
    grid = np.linspace(-6, 6, 50)
    assert_allclose(second(model, grid), expit(design(grid) @ best.x), atol=1e-4)
    assert np.abs(second(model, z) - expit(2 * np.sin(z))).mean() < 0.03


@given(seeds)
def test_step_isotonic_equals_scikit_learn(seed):
    p, y = binary(seed)
    p, weight = p.round(1), np.random.default_rng(seed).uniform(0.5, 2, len(y))
    model = sc.IsotonicCalibration("probabilities", interpolation="step").fit(
        p, y, weight
    )
    assert_allclose(
        second(model, p), IsotonicRegression().fit(p, y, weight).predict(p), atol=1e-12
    )


@given(st.permutations(range(5)))
def test_step_isotonic_pools_ties_in_any_order(order):
    p, y = np.array([0, 0.25, 0.25, 0.5, 0.75]), np.array([0, 0, 1, 0, 1])
    model = sc.IsotonicCalibration("probabilities", interpolation="step").fit(
        p[order], y[order]
    )
    assert_allclose(second(model, p), [0, 1 / 3, 1 / 3, 1 / 3, 1])


@given(seeds)
def test_linear_isotonic_keeps_rank_and_passes_through_the_blocks(seed):
    p, y = binary(seed)
    z = logit(p)
    model = sc.IsotonicCalibration("logits").fit(z, y)
    assert (np.diff(second(model, np.linspace(-40, 40, 400))) > 0).all()
    ends, weight = [z.min(), z.max()], np.r_[np.ones(len(z)), 0.5, 0.5]
    steps = (
        IsotonicRegression()
        .fit(np.r_[z, ends], np.r_[y, 1, 0], weight)
        .predict(z)
        .round(10)
    )
    centers = [z[steps == value].mean() for value in np.unique(steps)]
    assert_allclose(second(model, centers), np.unique(steps), atol=1e-8)


@given(seeds, st.booleans(), st.booleans())
def test_isotonic_of_rare_positives_equals_scikit_learn(seed, is_weighted, is_tied):
    """Most negatives lie below every positive, as with many classes."""
    rng = np.random.default_rng(seed)
    y = np.arange(300) < 8
    score = rng.normal(size=300) + np.where(y, 1 + rng.exponential(size=300), -1)
    score = score.round(1) if is_tied else score
    weight = rng.uniform(0.5, 2, 300) if is_weighted else np.ones(300)
    step = sc.IsotonicCalibration("logits", interpolation="step").fit(score, y, weight)
    expected = IsotonicRegression().fit_transform(score, y, sample_weight=weight)
    assert_allclose(second(step, score), expected, atol=1e-12)

    # The linear map adds half a contrary row at each end, and joins the blocks' means.
    padded = np.r_[score, score.min(), score.max()], np.r_[y, 1, 0]
    fit = IsotonicRegression().fit(*padded, np.r_[weight, 0.5, 0.5]).predict(score)
    values, block = np.unique(fit.round(12), return_inverse=True)
    centers = np.bincount(block, weight * score) / np.bincount(block, weight)
    linear = sc.IsotonicCalibration("logits").fit(score, y, weight)
    assert_allclose(linear.values_[0], values, atol=1e-11)
    assert_allclose(linear.thresholds_[0], centers, atol=1e-9)


def test_all_zero_row_falls_back_to_the_raw_probabilities():
    model = sc.IsotonicCalibration("probabilities", interpolation="step")
    model.fit(np.eye(3).repeat(3, axis=0), np.arange(3).repeat(3))
    assert not model.predict_one_vs_rest([[0.3, 0.3, 0.4]]).any()
    assert_allclose(model.predict_proba([[0.3, 0.3, 0.4]]), [[0.3, 0.3, 0.4]])


@given(seeds, st.booleans())
def test_venn_abers_equals_two_isotonic_fits_for_each_row(seed, tied):
    p, y = binary(seed, 40)
    p = np.clip(p.round(1), 0.1, 0.9) if tied else p
    weight = np.random.default_rng(seed).uniform(0.5, 2, len(y))
    new = np.r_[p[:4], 1e-9, 0.33, 0.77, 1 - 1e-9]
    p0, p1 = (
        np.array(
            [
                IsotonicRegression()
                .fit(np.r_[p, s], np.r_[y, label], np.r_[weight, 1])
                .predict([s])[0]
                for s in new
            ]
        )
        for label in (0, 1)
    )
    model = sc.VennAbers("probabilities").fit(p, y, weight)
    assert_allclose(model.predict_interval(new)[:, 1], np.c_[p0, p1], atol=1e-10)
    assert_allclose(second(model, new), p1 / (1 - p0 + p1), atol=1e-10)


def equal_mass_edges(p, n_bins):
    return np.sort(p)[[-(-len(p) * b // n_bins) - 1 for b in range(1, n_bins)]]


@given(seeds, st.sampled_from(["uniform", "quantile"]), st.integers(1, 30))
def test_histogram(seed, strategy, n_bins):
    p, y = binary(seed)
    inner = (
        np.arange(1, n_bins) / n_bins
        if strategy == "uniform"
        else equal_mass_edges(p, n_bins)
    )
    edges, new = np.r_[0, inner, 1], np.r_[p, np.linspace(0.011, 0.991, 9)]
    expected = []
    for score in new:
        b = np.searchsorted(inner, score)
        members, middle = (p > edges[b]) & (p <= edges[b + 1]), edges[b : b + 2].mean()
        prior = np.clip(middle, 0.5 / n_bins, 1 - 0.5 / n_bins)
        expected.append((y[members].sum() + prior) / (members.sum() + 1))
    model = sc.HistogramBinning("probabilities", n_bins=n_bins, strategy=strategy).fit(
        p, y
    )
    assert_allclose(second(model, new), expected, atol=1e-10)


def test_histogram_keeps_a_vote_share_on_an_edge_in_the_lower_bin():
    votes, y = make_votes(K=2)
    model = sc.HistogramBinning("probabilities", n_bins=5).fit(votes, y)
    assert_array_equal(
        second(model, [0.2, 0.6, 3 * 0.2]), second(model, [0.1, 0.5, 0.5])
    )


@pytest.mark.parametrize("seed", range(3))
def test_bbq(seed):
    p, y = binary(seed, 100)
    new, evidence, outputs = np.linspace(0.001, 0.999, 50), [], []
    for n_bins in range(1, 48):
        inner = equal_mass_edges(p, n_bins)
        edges, bins = np.r_[0, inner, 1], np.searchsorted(inner, p)
        a = (edges[:-1] + edges[1:]) / n_bins
        b = 2 / n_bins - a
        yes, no = (np.bincount(bins[y == label], minlength=n_bins) for label in (1, 0))
        terms = gammaln(a + b) - gammaln(a + b + yes + no)
        evidence.append(
            np.sum(terms + gammaln(a + yes) - gammaln(a) + gammaln(b + no) - gammaln(b))
        )
        outputs.append(((a + yes) / (a + b + yes + no))[np.searchsorted(inner, new)])
    model = sc.BayesianBinning("probabilities").fit(p, y)
    assert_allclose(second(model, new), softmax(evidence) @ outputs, atol=1e-6)


@given(seeds)
def test_imax_edges_are_a_fixed_point_of_the_papers_updates(seed):
    z = logit(binary(seed, 400)[0])
    edges = sc.IMaxBinning("logits", n_bins=6).fit(z, z > 0).bin_edges_[0]
    bins = np.searchsorted(edges, z)
    phi = np.log(np.bincount(bins, expit(z)) / np.bincount(bins, expit(-z)))
    up, down = np.logaddexp(0, phi), np.logaddexp(0, -phi)
    assert len(edges) == 5
    assert_allclose(edges, np.log(np.diff(up) / -np.diff(down)), atol=1e-8)


def test_imax_groups():
    proba, y = make_proba(200, 4)
    names = np.array(list("abcd"))
    model = sc.IMaxBinning("probabilities", shared=[["d", "a"], ["b", "c"]]).fit(
        proba, names[y]
    )
    pooled = sc.IMaxBinning("probabilities").fit(
        proba[:, [0, 3]].ravel(), (y[:, None] == [0, 3]).ravel()
    )
    assert_allclose(
        model.predict_one_vs_rest(proba)[:, 3], second(pooled, proba[:, 3]), atol=1e-8
    )
    with pytest.raises(ValueError, match=r"missing or repeated: \['c', 'd'\]"):
        model.set_params(shared=[["a"], ["b"]]).fit(proba, names[y])


@pytest.mark.parametrize("cls", [sc.IMaxBinning, sc.HistogramBinning], ids=name_of)
@pytest.mark.parametrize(
    "scaler", [sc.TemperatureScaling, sc.GaussianProcessCalibration], ids=name_of
)
def test_scaler_gives_each_bin_its_mean_scaled_probability(cls, scaler):
    logits, y = make_logits()
    scaled = scaler("logits").fit(logits, y).predict_proba(logits)
    values = (
        cls("logits", shared=True, scaler=scaler("logits"))
        .fit(logits, y)
        .predict_one_vs_rest(logits)
    )
    for value in np.unique(values):
        assert scaled[values == value].mean() == pytest.approx(value)
    with pytest.raises(ValueError, match='built on "logits"'):
        cls("logits", scaler=scaler("probabilities")).fit(logits, y)


def test_imax_on_cifar100(load_data):
    data = load_data("logits_cifar100_resnet50")
    rows, logits, y = (
        (data["logits_val"][:1000], data["y_val"][:1000]),
        data["logits_test"],
        data["y_test"],
    )
    model = sc.IMaxBinning("logits").fit(*rows)
    assert top_label_ece(y, model.predict_one_vs_rest(logits), check_sum=False) <= 0.025
    assert model.score(logits, y) >= np.mean(logits.argmax(axis=1) == y) - 0.003

    def information(fitted):
        bins = np.unique(fitted.predict_one_vs_rest(logits), return_inverse=True)[1]
        return mutual_info_score((y[:, None] == np.arange(100)).ravel(), bins.ravel())

    for strategy in ("uniform", "quantile"):
        other = sc.HistogramBinning("logits", strategy=strategy, shared=True).fit(*rows)
        assert information(model) > 1.05 * information(other)


@pytest.mark.parametrize("cls", ONE_VS_REST, ids=name_of)
def test_overconfidence_is_removed(cls):
    proba, y = make_proba(6000)
    model = cls("probabilities").fit(proba[:3000], y[:3000])
    assert log_loss(y[3000:], model.predict_proba(proba[3000:])) < 0.9 * log_loss(
        y, proba
    )


@pytest.mark.parametrize(
    ("cls", "module"),
    [
        (sc.PlattScaling, "calibration._solvers.logistic"),
        (sc.TemperatureScaling, "calibration._solvers.temperature"),
        (sc.MatrixScaling, "calibration._solvers.softmax_regression"),
        (sc.EnsembleTemperatureScaling, "_utils.mixture"),
        (sc.BinwiseTemperatureScaling, "calibration._binwise_temperature"),
        (sc.GaussianProcessCalibration, "calibration._solvers.gaussian_process"),
    ],
)
def test_solver_that_stops_early_warns(cls, module, monkeypatch):
    monkeypatch.setattr(f"skcredal.{module}._MAX_ITER", 1)
    logits, y = make_logits(1000)
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        cls("logits").fit(np.sinh(logits / 2), y)
