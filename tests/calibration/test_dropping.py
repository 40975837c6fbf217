"""On large scores, CalibratorCV drops hopeless candidates early and loses nothing."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import skcredal as sc
from skcredal.calibration import _selection
from skcredal.calibration._comparison import cross_validation
from skcredal.calibration._comparison.results import find_redundant
from tests.scores import make_logits


def results(model):
    return pd.DataFrame(model.cv_results_).set_index("name")


def test_one_of_two_alike_stays_and_so_does_one_that_only_helps_in_a_blend():
    rng = np.random.default_rng(0)
    good = rng.uniform(0.2, 0.5, 500)
    partial = good * rng.choice([0.3, 2.0], 500)
    assert np.log(partial).sum() < np.log(good).sum()
    likelihood = np.column_stack([good / 2, good, good, partial])
    is_kept = np.array([True, False, False, False])
    is_needless = find_redundant(likelihood, np.ones(500), is_kept, 0.1)
    assert is_needless.tolist() == [False, False, True, False]


def test_what_adds_nothing_on_one_fold_is_dropped(monkeypatch):
    logits, y = make_logits(6000, 4)
    logits += [2, 0, 0, -2]
    full = sc.CalibratorCV("logits", cv=3).fit(logits[:1500], y[:1500])
    monkeypatch.setattr(_selection, "MANY_SCORES", 1000)
    model = sc.CalibratorCV("logits", cv=3).fit(logits[:1500], y[:1500])
    table = results(model)
    dropped = table[table.note.str.startswith("dropped after one fold")]
    assert len(dropped) >= 3
    assert (dropped.filter(like="split").count(axis=1) == 1).all()
    assert not dropped.weight.any()
    assert not results(full).note.str.startswith("dropped").any()
    loss, best = (
        log_loss(y[1500:], m.predict_proba(logits[1500:])) for m in (model, full)
    )
    assert loss < 1.005 * best


@pytest.mark.filterwarnings("ignore:The (calibration rows|classes|number of unique)")
@pytest.mark.parametrize("is_bent", [False, True])
def test_with_more_classes_than_rows_a_sample_screens_the_candidates(
    monkeypatch, is_bent
):
    monkeypatch.setattr(_selection, "MANY_SCORES", 1000)
    monkeypatch.setattr(cross_validation, "_SCREEN_SIZE", 20_000)
    logits, y = make_logits(300, 320)
    logits = np.exp(logits / 2) if is_bent else logits
    candidates = _selection.default_candidates(logits.shape, 300)
    few = {name: candidates[0][name] for name in ("uncalibrated", "temperature", "gp")}
    monkeypatch.setattr(_selection, "default_candidates", lambda *_: (few, {}))
    model = sc.CalibratorCV("logits", classes=range(320), cv=2).fit(logits, y)
    assert (
        results(model)
        .note["gp"]
        .startswith(
            "best score" if is_bent else "dropped: no gain when fitted on 62 rows"
        )
    )
