import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn.ensemble import HistGradientBoostingClassifier

from skcredal.shift import shift_test
from tests.metrics.related import make_related

pytestmark = pytest.mark.filterwarnings("error")


def draw(rng, n, prior, lead=1.5, noise=1.0, sharpness=1.0, n_votes=None):
    """Score rows by Gaussian evidence; only a sharpness of 1 can be calibrated."""
    y = rng.choice(len(prior), n, p=np.divide(prior, np.sum(prior)))
    evidence = noise * rng.normal(size=(n, len(prior)))
    evidence[np.arange(n), y] += lead
    proba = softmax(sharpness * lead * evidence, axis=1)
    return y, proba if n_votes is None else rng.multinomial(n_votes, proba) / n_votes


CASES = {
    "small": (40, 40, [1, 1], [1, 4], {}),
    "overconfident": (3000, 1000, [9, 1], [2, 1], {"sharpness": 4}),
    "few positives": (300, 3000, [24, 1], [1, 1], {}),
    "weak": (300, 2000, [1, 1], [1, 9], {"lead": 0.4}),
    "votes": (400, 400, [1, 1, 1], [0, 1, 3], {"n_votes": 5}),
    "many classes": (400, 400, [1] * 20, np.geomspace(1, 20, 20), {"lead": 3}),
}
SLOW = "overconfident", "weak", "many classes"


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n in SLOW)) for n in CASES]
)
def test_both_tests_keep_their_size(name):
    n_old, n_new, source, target, options = CASES[name]
    rng, pvalues = np.random.default_rng(0), []
    for seed in range(60):
        reference = draw(rng, n_old, source, **options)
        same, moved = (
            shift_test(*reference, draw(rng, n_new, p, **options)[1], random_state=seed)
            for p in (source, target)
        )
        pvalues.append([same.pvalue, moved.pvalue_beyond_prior, moved.pvalue])
    # At the level of 20%, 60 draws tell a valid test from one of twice the size.
    same, beyond, moved = np.mean(np.less_equal(pvalues, 0.2), axis=0)
    assert 0.06 < same < 0.34
    assert beyond < 0.34
    assert moved > 0.55


@pytest.mark.parametrize("n_classes", [2, 5, 40])
def test_a_new_prior_is_told_from_noisier_features(n_classes):
    rng, target = np.random.default_rng(0), np.geomspace(1, 5, n_classes)
    options = {"lead": np.log(3 * n_classes) * 0.8, "sharpness": 3}
    reference = draw(rng, 4000, np.ones(n_classes), **options)
    result = shift_test(
        *reference, draw(rng, 4000, target, **options)[1], random_state=0
    )
    assert result.pvalue < 0.01 < result.pvalue_beyond_prior
    assert_allclose(result.prior, target / target.sum(), atol=0.03)
    noisier = draw(rng, 4000, target, noise=1.5, **options)[1]
    assert shift_test(*reference, noisier, random_state=0).pvalue_beyond_prior < 0.01


def test_forms_of_input_agree():
    rng, names = np.random.default_rng(0), np.array(["no", "yes"])
    (y, old), (_, new) = draw(rng, 200, [1, 1]), draw(rng, 200, [2, 3])
    expected = shift_test(y, old, new, random_state=0)
    other = shift_test(
        pd.Series(names[y]), old[:, 1].tolist(), new[:, 1:], random_state=0
    )
    assert_allclose(other[:2], expected[:2])
    flipped = shift_test(names[y], old[:, ::-1], new[:, ::-1], labels=names[::-1])
    assert_allclose(flipped.prior[::-1], expected.prior)
    assert shift_test(y, old, new[:1], random_state=0).pvalue > 0.05


def test_columns_are_read_by_name():
    rng, names = np.random.default_rng(0), np.array(list("abc"))
    (y, old), (_, new) = draw(rng, 300, [1, 1, 1]), draw(rng, 300, [2, 3, 3])
    expected = shift_test(y, old, new, random_state=0)
    for header, order, new_order in [
        (names, [2, 0, 1], [1, 0, 2]),
        (["p", "q", "r"], [0, 1, 2], [1, 2, 0]),
    ]:
        frames = (
            pd.DataFrame(proba, columns=header).iloc[:, columns]
            for proba, columns in ((old, order), (new, new_order))
        )
        found = shift_test(names[y], *frames, random_state=0)
        assert_allclose(found[:2], expected[:2])
        assert_allclose(found.prior, expected.prior[order])


@pytest.mark.parametrize("design", ["copies", "customers", "days"])
def test_size_and_power_on_related_rows(design):
    def pvalue(seed, shift=0):
        y, z, old = make_related(design, seed=seed)
        _, later, new = make_related(
            design, n_groups=25 if design == "days" else 90, seed=seed + 99
        )
        groups = (
            {} if design == "copies" else {"groups_reference": old, "groups_new": new}
        )
        return shift_test(y, expit(z), expit(later + shift), random_state=0, **groups)[
            0
        ]

    assert np.mean([pvalue(seed) <= 0.1 for seed in range(30)]) <= 0.2
    assert pvalue(0, shift=1.5) < 0.01


@pytest.mark.parametrize(
    "save",
    [
        lambda p: p.round(1),
        lambda p: p.round(2).astype(np.float32),
        lambda p: np.array([float(f"{value:.1g}") for value in p]),
        lambda p: p.astype(np.float16),
        lambda p: np.c_[1 - p, p].round(1),
    ],
)
def test_rounding_on_one_side_is_no_shift(save):
    y, proba = draw(np.random.default_rng(0), 20_000, [1, 1], sharpness=2)
    p = proba[:, 1]
    assert shift_test(y, save(p), p, random_state=0).pvalue > 0.99
    assert shift_test(y, p, save(p), random_state=0).pvalue > 0.99
    assert shift_test(y, p, save(p**1.2), random_state=0).pvalue < 0.01


def test_scores_that_say_too_little_warn():
    y = np.arange(100) % 4 == 0
    with pytest.warns(UserWarning, match="so few values"):
        result = shift_test(y, np.full(100, 0.3), np.full(50, 0.3))
    assert result[:2] == (1, 1)
    assert_allclose(result.prior, [0.75, 0.25], atol=1e-3)
    with pytest.warns(UserWarning, match="so few values"):
        assert shift_test(y, 1.0 * y, 1.0 * ~y).prior[1] == pytest.approx(
            0.75, abs=0.02
        )


def test_a_class_that_the_reference_lacks():
    rng = np.random.default_rng(0)
    reference, new = draw(rng, 500, [1, 0, 1]), draw(rng, 500, [1, 1, 1])[1]
    with pytest.raises(ValueError, match="Pass `labels`"):
        shift_test(*reference, new)
    with pytest.warns(UserWarning, match=r"lacks the classes \[1\]"):
        result = shift_test(*reference, new, labels=range(3))
    assert result.prior[1] == 0
    assert result.pvalue_beyond_prior < 0.01


@pytest.mark.parametrize(
    ("y", "new", "message"),
    [
        ([0, 1], np.eye(3), "2 classes, but proba_new for 3"),
        ([0, 1], [2.5], "proba_new.*logits"),
        ([0, 1], [0.5, np.nan], "proba_new.*row 1"),
        ([0, 1], [], "at least 1 row"),
        ([0, 1, 1], [0.5], "proba_reference has 2 rows but y_reference has 3"),
    ],
)
def test_refused(y, new, message):
    with pytest.raises(ValueError, match=message):
        shift_test(y, [0.2, 0.7], new)


@pytest.mark.slow
def test_a_new_prior_does_not_explain_the_last_fifth_of_bank_marketing(load_data):
    data = load_data("table_bank_marketing")
    X, y, past = data["X"], data["y"], len(data["y"]) * 4 // 5
    model = HistGradientBoostingClassifier(random_state=0).fit(X[:past:2], y[:past:2])
    old, new = model.predict_proba(X[1:past:2]), model.predict_proba(X[past:])
    assert shift_test(y[1:past:2], old, new, random_state=0).pvalue_beyond_prior < 0.01
