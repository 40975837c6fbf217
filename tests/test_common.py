"""scikit-learn's own checks, over every public estimator."""

import subprocess
import sys

import pytest
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

import skcredal
from tests.estimators import ESTIMATORS, build, logistic, name_of

pytestmark = pytest.mark.filterwarnings("ignore")


@parametrize_with_checks([build(cls) for cls in ESTIMATORS])
def test_estimator_checks(estimator, check):
    check(estimator)


# With precomputed scores, X must hold one valid score for each class. These checks pass
# arbitrary features instead, or expect the messages that features would get.
NOT_LOGITS = """
classifiers_classes classifiers_train dtype_object estimators_dtypes
estimators_empty_data_messages estimators_fit_returns_self estimators_nan_inf
estimators_overwrite_params estimators_pickle fit2d_predict1d
n_features_in_after_fitting pipeline_consistency positive_only_tag_during_fit
readonly_memmap_input sample_weight_equivalence_on_dense_data
"""
NOT_PROBABILITIES = f"""{NOT_LOGITS}
classifier_data_not_an_array dict_unchanged dont_overwrite_parameters
f_contiguous_array_estimator fit2d_1feature fit_check_is_fitted fit_idempotent
fit_score_takes_y methods_sample_order_invariance methods_subset_invariance
n_features_in sample_weights_list sample_weights_not_an_array
sample_weights_not_overwritten sample_weights_pandas_series sample_weights_shape
supervised_y_2d
"""
RESAMPLED = """
sample_weight_equivalence_on_dense_data sample_weight_equivalence_on_sparse_data
"""


def expected_failures(model):
    if model.estimator == "logits":
        names, reason = NOT_LOGITS, "X must have a column for each class"
    elif model.estimator == "probabilities":
        names, reason = NOT_PROBABILITIES, "each row of X must be a distribution"
    else:
        names, reason = RESAMPLED, "weights equal repeats only in distribution"
    return {f"check_{name}": reason for name in names.split()}


@parametrize_with_checks(
    [
        skcredal.TemperatureScaling("logits"),
        skcredal.TemperatureScaling("probabilities"),
        skcredal.CredalEnsembleClassifier(logistic(), n_members=2, random_state=0),
    ],
    expected_failed_checks=expected_failures,
)
def test_configurations_with_expected_failures(estimator, check):
    check(estimator)


@pytest.mark.parametrize("cls", ESTIMATORS, ids=name_of)
def test_column_names(cls):
    check_dataframe_column_names_consistency(cls.__name__, build(cls))


def test_calibrating_loads_no_heavy_package():
    script = """
import sys
import skcredal
from sklearn.datasets import load_iris
from sklearn.naive_bayes import GaussianNB
X, y = load_iris(return_X_y=True)
for name in skcredal.calibration.__all__:
    if name[0].isupper():
        getattr(skcredal, name)(GaussianNB()).fit(X, y).predict_proba(X)
print(sorted({"torch", "skorch", "cvxpy", "matplotlib", "onnx"} & set(sys.modules)))
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.strip() == "[]"
