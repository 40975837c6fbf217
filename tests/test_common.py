"""scikit-learn's own checks, over every public estimator."""

import subprocess
import sys

import pytest
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from tests.estimators import ESTIMATORS, build, name_of

pytestmark = pytest.mark.filterwarnings("ignore")


@parametrize_with_checks([build(cls) for cls in ESTIMATORS])
def test_estimator_checks(estimator, check):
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
print(sorted({"torch", "skorch", "cvxpy", "matplotlib"} & set(sys.modules)))
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.strip() == "[]"
