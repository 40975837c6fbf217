"""Tests keep their size and intervals their coverage, by simulation."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, softmax

from skcredal import metrics
from skcredal.metrics._bins import Forecasts
from skcredal.metrics._noise import excess_pvalue
from tests.metrics.related import make_related
from tests.scores import make_proba, make_weighted


def brier(y, proba, *, labels, sample_weight):
    return np.average((y - proba) ** 2, weights=sample_weight)


def test_the_default_sees_a_base_rate_that_the_top_label_hides():
    rng = np.random.default_rng(0)
    p = rng.uniform(0.3, 0.7, 5000)
    y = rng.random(5000) < p + 0.15
    test = partial(metrics.calibration_test, y, p, n_resamples=99, random_state=0)
    assert test().pvalue == 0.01
    assert test().statistic == pytest.approx(0.15, abs=0.02)
    assert test(kind="top_label").statistic < 0.03
    assert metrics.maximum_calibration_error(y, p) > 0.15
    proba, y = make_proba()
    assert metrics.calibration_test(y, proba, n_resamples=1).statistic == pytest.approx(
        metrics.top_label_ece(y, proba)
    )


@pytest.mark.parametrize("design", ["lognormal", "survey", "subsampled"])
def test_the_test_keeps_its_size_and_power_under_weights(design):
    def pvalue(seed, shift=0):
        y, z, weight = make_weighted(design, 300, seed)
        return metrics.calibration_test(
            y, expit(z + shift), sample_weight=weight, n_resamples=19, random_state=seed
        ).pvalue

    assert np.mean([pvalue(seed) <= 0.1 for seed in range(100)]) <= 0.16
    assert np.mean([pvalue(seed, 1.5) <= 0.1 for seed in range(10)]) >= 0.8


@pytest.mark.parametrize(
    "measure",
    [
        lambda *a, **k: metrics.calibration_test(
            *a, n_resamples=9, random_state=0, **k
        )[2],
        partial(
            metrics.bootstrap_interval,
            metrics.binary_ece,
            n_resamples=9,
            random_state=0,
        ),
        partial(metrics.binary_ece, norm="l2", debias=True),
    ],
    ids=["test", "bootstrap", "debias"],
)
def test_the_scale_of_weights_does_not_matter(measure):
    y, z, _ = make_weighted("survey", 300, 0)
    for scale in (1 / 300, 20, 1e25):
        weighted = measure(y, expit(3 * z), sample_weight=np.full(300, scale))
        assert_allclose(weighted, measure(y, expit(3 * z)))


RELATED = {
    "copies": {"design": "copies"},
    "rare copies": {"design": "copies", "offset": -4},
    "customers": {"design": "customers"},
    "days": {"design": "days"},
}


@pytest.mark.parametrize("options", RELATED.values(), ids=RELATED)
def test_tests_and_intervals_keep_their_level_on_related_rows(options):
    def errs(seed, shift=0):
        y, z, groups = make_related(seed=seed, **options)
        given = {"groups": None if options["design"] == "copies" else groups}
        p, draws = expit(z + shift), {"n_resamples": 19, "random_state": seed}
        row = metrics.calibration_report(y, p, output_dict=True, **given)["model"]
        return (
            metrics.calibration_test(y, p, **given, **draws).pvalue <= 0.1,
            row["observed_over_expected_low"] > 1,
            row["observed_over_expected_high"] < 1,
        )

    test, above, below = np.mean([errs(seed) for seed in range(50)], axis=0)
    assert test <= 0.2
    assert above + below <= 0.12
    assert all(errs(seed, 2)[::2] == (True, True) for seed in range(3))


def test_the_bootstrap_resamples_whole_groups():
    y, z, groups = make_related("days", n_groups=60)
    means = np.bincount(groups, (y - expit(z)) ** 2) / np.bincount(groups)
    result = metrics.bootstrap_interval(
        brier, y, expit(z), groups=groups, n_resamples=300, random_state=0
    )
    expected = stats.ttest_1samp(means, 0).confidence_interval()
    assert_allclose(result[1:], expected, atol=0.1 * np.ptp(expected))
    with pytest.raises(ValueError, match="two rows or groups"):
        metrics.bootstrap_interval(brier, y, expit(z), groups=0 * y)


@pytest.mark.parametrize("design", ["copies", "days"])
def test_related_noise_is_not_taken_for_a_calibration_error(design):
    lows = [
        metrics.bootstrap_interval(
            metrics.binary_ece, y, expit(z), groups=g, n_resamples=25, random_state=0
        ).low
        for y, z, g in (make_related(design, seed=seed) for seed in range(10))
    ]
    assert np.count_nonzero(lows) <= 1


def test_copies_count_once_in_few_rows_but_saturated_scores_are_no_copies():
    y, z, _ = make_weighted("plain", 20)

    def width(y, p):
        _, low, high = metrics.bootstrap_interval(brier, y, p, random_state=0)
        return high - low

    assert width(y.repeat(3), expit(z).repeat(3)) == pytest.approx(width(y, expit(z)))
    y, z, _ = make_weighted("plain", 300)
    saturated = width(np.r_[y, np.ones(300)], np.r_[expit(z), np.ones(300)])
    assert saturated < 0.7 * width(y, expit(z))


def test_groups_follow_their_rows_past_weights_of_zero():
    y, z, groups = make_related("days")
    kept = np.arange(len(y)) % 3 > 0
    test = partial(metrics.calibration_test, n_resamples=9, random_state=0)
    assert_allclose(
        test(y, expit(z), groups=groups, sample_weight=kept)[2],
        test(y[kept], expit(z[kept]), groups=groups[kept])[2],
    )
    assert test(y, expit(z + 3), groups=0 * y).pvalue == 1


@pytest.mark.parametrize(
    ("metric", "n_classes", "widest"),
    [
        (metrics.binary_ece, 2, 0.12),
        (lambda *a, **k: metrics.top_label_ece(*a, norm="l2", **k), 3, 0.17),
        (metrics.classwise_ece, 3, 0.09),
    ],
    ids=["binary", "own function", "classwise"],
)
@pytest.mark.parametrize("factor", [1, 2])
def test_the_interval_of_a_calibration_error_covers(metric, n_classes, widest, factor):
    rng = np.random.default_rng(0)
    z = 1.5 * rng.normal(size=(20_000, n_classes))
    stated, true = softmax(factor * z, axis=1), softmax(z, axis=1)
    every_label = np.tile(np.arange(n_classes), len(z))
    truth = metric(every_label, stated.repeat(n_classes, 0), sample_weight=true.ravel())
    y = (z + rng.gumbel(size=z.shape)).argmax(axis=1)
    _, low, high = np.transpose(
        [
            metrics.bootstrap_interval(
                metric, y[rows], stated[rows], n_resamples=25, random_state=0
            )
            for rows in np.arange(10_000).reshape(20, 500)
        ]
    )
    assert np.mean((low <= truth + 1e-9) & (truth <= high)) >= 0.85
    assert np.mean(high - low) < widest
    assert np.median(low) > 0 if factor > 1 else np.median(low) == 0


def test_the_interval_of_a_loss_follows_survey_weights():
    y, z, weight = make_weighted("survey", 1000, 0)
    loss, share = (y - expit(z)) ** 2, weight / weight.sum()
    margin = 1.96 * np.linalg.norm(share * (loss - share @ loss))
    result = metrics.bootstrap_interval(
        brier, y, expit(z), sample_weight=weight, n_resamples=300, random_state=0
    )
    assert_allclose(result, share @ loss + margin * np.r_[0, -1, 1], atol=0.2 * margin)


@pytest.mark.parametrize(
    ("n", "p", "k"), [(200, 0.3, 80), (300, 0.002, 4), (20, 0.9, 20)]
)
def test_the_tail_of_a_segment_is_near_the_binomial_one(n, p, k):
    outcome, ones = np.arange(n) < k, np.ones(n)
    exact = stats.binom.sf(k - 1, n, p)
    for forecasts, sign in (((p * ones, outcome), 1), (((1 - p) * ones, ~outcome), -1)):
        found = excess_pvalue(Forecasts(*forecasts, ones, np.arange(n)), sign)
        assert 0.8 < found / exact < 2
