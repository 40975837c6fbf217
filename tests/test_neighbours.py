"""skcredal around, and inside, the estimators of other libraries."""

import numpy as np
import pandas as pd
import pytest
import torch
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline
from lightgbm import LGBMClassifier
from mapie.classification import SplitConformalClassifier
from sklearn.datasets import make_classification
from sklearn.ensemble import StackingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, GroupKFold, TunedThresholdClassifierCV
from skorch import NeuralNetClassifier
from xgboost import XGBClassifier

import skcredal as sc
from tests.estimators import CALIBRATORS, ESTIMATORS, build, name_of

X, Y = make_classification(
    900, 8, n_informative=5, n_classes=3, flip_y=0.1, random_state=0
)
X = X.astype(np.float32)
TRAIN, TEST = slice(300), slice(300, None)


def lightgbm():
    return LGBMClassifier(n_estimators=30, learning_rate=0.6, verbose=-1, n_jobs=1)


def xgboost():
    return XGBClassifier(n_estimators=30, learning_rate=1, n_jobs=1)


class Logits(torch.nn.Sequential):
    def __init__(self):
        super().__init__(
            torch.nn.Linear(8, 64), torch.nn.ReLU(), torch.nn.Linear(64, 3)
        )


def skorch_net():
    torch.manual_seed(0)
    return NeuralNetClassifier(
        Logits,
        criterion=torch.nn.CrossEntropyLoss,
        optimizer=torch.optim.Adam,
        lr=0.1,
        max_epochs=25,
        train_split=None,
        verbose=0,
    )


@pytest.mark.parametrize("base", [lightgbm, xgboost, skorch_net])
def test_overconfident_neighbours_are_wrapped(base):
    model = sc.CalibratorCV(base(), cv=3).fit(X[TRAIN], Y[TRAIN])
    raw = log_loss(Y[TEST], model.estimator_.predict_proba(X[TEST]))
    assert log_loss(Y[TEST], model.predict_proba(X[TEST])) < 0.9 * raw
    credal = sc.CredalEnsembleClassifier(base(), n_members=2, random_state=0)
    careful = sc.AbstainingClassifier(credal, coverage=0.5, cv=2).fit(
        X[TRAIN], Y[TRAIN]
    )
    answered = ~careful.predict_abstain(X[TEST])
    assert careful.score(X[TEST][answered], Y[TEST][answered]) > careful.score(
        X[TEST], Y[TEST]
    )


def test_lightgbm_keeps_categorical_columns_and_weights():
    frame = pd.DataFrame(
        {"x": X[:, 0], "hint": pd.Categorical(np.array(list("abc"))[Y])}
    )
    model = sc.VectorScaling(lightgbm(), cv=2).fit(frame, frame["hint"], 1 + Y)
    assert model.score(frame, frame["hint"]) == 1


def test_oversampling_inside_the_calibrator_is_undone():
    rows, y = make_classification(1500, weights=[0.9], class_sep=0.5, random_state=0)
    model = sc.CalibratorCV(
        make_pipeline(SMOTE(random_state=0), LogisticRegression())
    ).fit(rows, y)
    assert model.estimator_.predict_proba(rows)[:, 1].mean() > 0.25
    assert model.predict_proba(rows)[:, 1].mean() == pytest.approx(y.mean(), abs=0.01)


def test_groups_reach_a_wrapped_search():
    search = GridSearchCV(LogisticRegression(), {"C": [0.1, 1]}, cv=GroupKFold(2))
    model = sc.TemperatureScaling(search, cv=2).fit(
        X, Y, 1 + Y, groups=np.arange(900) % 8
    )
    assert [search.n_splits_ for search in model.estimators_] == [2, 2]


# One calibrator stands for all, since they share their base class.
@pytest.mark.parametrize(
    "cls",
    [sc.VennAbers, *(cls for cls in ESTIMATORS if cls not in CALIBRATORS)],
    ids=name_of,
)
@pytest.mark.filterwarnings("ignore:Line search of Newton solver")
def test_inside_other_meta_estimators(cls):
    names = np.array(["no", "yes"])[(Y == 0) * 1]
    tuned = TunedThresholdClassifierCV(build(cls), cv=2).fit(X[TRAIN], names[TRAIN])
    assert tuned.score(X[TEST], names[TEST]) > 0.55
    stack = StackingClassifier([("ours", build(cls))], cv=2).fit(X[TRAIN], Y[TRAIN])
    assert stack.score(X[TEST], Y[TEST]) > 0.45
    conformal = SplitConformalClassifier(
        stack.estimators_[0], confidence_level=0.8, prefit=True
    )
    sets = conformal.conformalize(X[300:600], Y[300:600]).predict_set(X[600:])[1]
    assert sets[np.arange(300), Y[600:], 0].mean() > 0.72
