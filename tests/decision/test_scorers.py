import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

import skcredal as sc
from skcredal.metrics import get_scorer, ood_scores
from tests.estimators import logistic
from tests.scores import make_logits

X, CODES = make_logits(300)
NAMES, WEIGHT = np.array(["ant", "bee", "cat"]), np.arange(300) % 3
COSTS = np.array([[0, 4, 4], [2, 0, 9], [3, 3, 0], [1, 1, 1]])


@pytest.mark.parametrize("classes", [NAMES, np.arange(1, 4), np.arange(3.0)])
def test_scores_equal_their_definitions_with_weights_as_repeats(classes):
    inner = sc.AbstainingClassifier(sc.ConformalClassifier(logistic(), cv=2), cv=2)
    model = make_pipeline(StandardScaler(), inner).fit(X, classes[CODES])
    rows, codes = X.repeat(WEIGHT, axis=0), CODES.repeat(WEIGHT)
    sets, answered = sc.predict_set(model, rows), ~sc.predict_abstain(model, rows)
    expected = {
        "set_coverage": sets[np.arange(300), codes].mean(),
        "set_efficiency": 1 - sets.mean(),
        "answered_share": answered.mean(),
        "answered_precision": model.score(rows[answered], classes[codes][answered]),
        "action_utility": -COSTS[sc.predict_action(model, rows, COSTS), codes].mean(),
    }
    assert expected["set_coverage"] > model.score(rows, classes[codes])
    for name, value in expected.items():
        scorer = get_scorer(name, **({"costs": COSTS} if "action" in name else {}))
        assert scorer(model, X, classes[CODES], WEIGHT) == pytest.approx(value), name


@pytest.mark.filterwarnings("ignore:.*cannot be met")
@pytest.mark.parametrize(
    ("wrapper", "name"),
    [
        (sc.ConformalClassifier(logistic(), cv=2), "set_efficiency"),
        (sc.AbstainingClassifier(logistic(), max_risk=0.25, cv=2), "answered_share"),
    ],
)
def test_a_search_finds_the_informative_features(wrapper, name):
    noise = np.random.default_rng(0).normal(size=X.shape)
    steps = [make_column_transformer(("passthrough", c)) for c in ([3, 4], [0, 1, 2])]
    model = Pipeline([("pick", steps[0]), ("decide", wrapper)])
    search = GridSearchCV(model, {"pick": steps}, scoring=get_scorer(name), cv=2)
    assert search.fit(np.c_[X, noise], NAMES[CODES]).best_index_ == 1


def test_an_unseen_class_is_missed_and_novel():
    rows, is_seen = X + 9 * (CODES == 2)[:, None], CODES < 2
    base = sc.DistanceAwareClassifier(logistic(), random_state=0)
    model = sc.ConformalClassifier(base, cv=2).fit(rows[is_seen], NAMES[CODES][is_seen])
    assert get_scorer("set_coverage")(model, rows, NAMES[CODES]) <= is_seen.mean()
    novelty = model.predict_novelty(rows)
    scorer = get_scorer("ood_auroc", uncertainty="novelty")
    assert scorer(model, rows, NAMES[CODES]) == pytest.approx(
        ood_scores(novelty[is_seen], novelty[~is_seen]).auroc
    )


def test_answering_nothing_does_not_win_on_risk():
    with pytest.warns(UserWarning, match="cannot be met"):
        model = sc.AbstainingClassifier(logistic(), max_risk=0).fit(X, CODES)
    assert np.isnan(get_scorer("answered_precision")(model, X, CODES))


def test_a_wrong_option_fails_before_the_search():
    with pytest.raises(TypeError, match="costs"):
        get_scorer("action_utility")
    with pytest.raises(ValueError, match="rule must be one of"):
        get_scorer("action_utility", costs=COSTS, rule="cheap")
    with pytest.raises(ValueError, match="uncertainty must be one of.*novelty"):
        get_scorer("ood_auroc", uncertainty="novel")
