import numpy as np
import pytest
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from imblearn.under_sampling import RandomUnderSampler
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import skcredal
from tests.estimators import build

X, Y = load_iris(return_X_y=True)


def search_of(model, **options):
    pipeline = make_pipeline(StandardScaler(), "passthrough", model)
    return GridSearchCV(
        pipeline, {"standardscaler__with_mean": [True, False]}, cv=2, **options
    )


def test_any_nesting_is_seen_through():
    search = search_of(build(skcredal.CreNetClassifier), n_jobs=2).fit(-X, Y)
    model = make_sampling_pipeline(
        FunctionTransformer(np.negative), RandomUnderSampler(), FrozenEstimator(search)
    ).fit(X, Y)
    inner, features = (
        search.best_estimator_[-1],
        search.best_estimator_[0].transform(-X),
    )
    for name in ("predict_interval", "predict_set", "predict_uncertainty"):
        assert_allclose(
            getattr(skcredal, name)(model, X), getattr(inner, name)(features)
        )
    assert skcredal.predict_credal_set(model, X).contains(model.predict_proba(X)).all()
    hartley = skcredal.predict_uncertainty(model, X, measure="hartley").epistemic
    assert_allclose(hartley, inner.predict_credal_set(features).hartley(), atol=1e-12)


def test_models_come_back_from_parallel_cross_validation():
    model = make_pipeline(StandardScaler(), build(skcredal.CreNetClassifier))
    results = cross_validate(model, X, Y, cv=2, n_jobs=2, return_estimator=True)
    assert skcredal.predict_interval(results["estimator"][0], X).shape == (150, 3, 2)


def test_errors_name_the_remedy():
    plain = search_of(GaussianNB()).fit(X, Y)
    with pytest.raises(TypeError, match="GaussianNB has no predict_set.*credal"):
        skcredal.predict_set(plain, X)
    with pytest.raises(TypeError, match="AbstainingClassifier"):
        skcredal.predict_abstain(plain, X)
    search = search_of(build(skcredal.CreNetClassifier), refit=False)
    with pytest.raises(NotFittedError):
        skcredal.predict_set(search, X)
    with pytest.raises(ValueError, match="refit=True"):
        skcredal.predict_set(search.fit(X, Y), X)
