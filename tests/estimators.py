"""Find every public estimator, so that the common tests need no list."""

import inspect

from sklearn.base import BaseEstimator
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LogisticRegression

import skcredal
from skcredal.calibration._core.base import BaseCalibrator

ESTIMATORS = [
    member
    for member in (getattr(skcredal, name) for name in skcredal.__all__)
    if inspect.isclass(member) and issubclass(member, BaseEstimator)
]
CALIBRATORS = [cls for cls in ESTIMATORS if issubclass(cls, BaseCalibrator)]


def name_of(value):
    return getattr(value, "__name__", None)


def seeded(model):
    keys = [key for key in model.get_params() if key.endswith("random_state")]
    return model.set_params(**dict.fromkeys(keys, 0))


def logistic(C=1.0):
    """A classifier solved so exactly that weights equal repeated rows."""
    return LogisticRegression(C=C, solver="newton-cholesky", tol=1e-12)


def build(cls):
    """Make a small, deterministic instance of any estimator, on features."""
    parameters = inspect.signature(cls).parameters
    if "max_epochs" in parameters:
        return cls(n_members=2, hidden_layer_sizes=(16,), max_epochs=15, random_state=0)
    if cls.__name__ == "CredalEnsembleClassifier":
        members = [("weak", logistic(0.1)), ("strong", logistic())]
        return seeded(cls(VotingClassifier(members, voting="soft")))
    return seeded(cls(logistic(), cv=2))
