"""
Choose a calibrator for a data frame
====================================

Will a patient's diabetes progress faster than the median? Boosted trees on a few
hundred rows are far too sure. :class:`~skcredal.CalibratorCV` wraps the whole pipeline,
so the data frame reaches the ``ColumnTransformer`` untouched.
"""

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_diabetes
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from skcredal import CalibratorCV
from skcredal.metrics import calibration_report, calibration_test
from skcredal.plot import CalibratorRankingDisplay, ReliabilityDisplay

X, progression = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
X["sex"] = X["sex"].map({1: "first", 2: "second"})
X["weight"] = pd.cut(X["bmi"], [0, 25, 30, 99], labels=["normal", "high", "very high"])
y = (progression > progression.median()).map({True: "fast", False: "slow"})

# %%
# Rows of one group must not be on both sides of a split. Here a group is the patients
# of one age; in your data it may be a hospital or a customer.

groups = X["age"]
is_test = groups % 3 == 0
columns = make_column_transformer(
    (OneHotEncoder(sparse_output=False), ["sex", "weight"]), remainder="passthrough"
)
pipeline = make_pipeline(columns, HistGradientBoostingClassifier(learning_rate=0.3))
model = CalibratorCV(pipeline, cv=GroupKFold(5))
model.fit(X[~is_test], y[~is_test], groups=groups[~is_test])

results = pd.DataFrame(model.cv_results_)
print(results[["name", "mean_test_score", "weight", "note"]].round(3).to_string())
CalibratorRankingDisplay.from_estimator(model)

# %%
# The test patients show the gain. A small p-value is evidence of miscalibration.

predictions = {
    "raw": model.estimator_.predict_proba(X[is_test]),
    "calibrated": model.predict_proba(X[is_test]),
}
print(calibration_report(y[is_test], predictions, n_bins=5))
for name, proba in predictions.items():
    test = calibration_test(y[is_test], proba, n_bins=5, random_state=0)
    print(f"{name}: p = {test.pvalue:.3f}")

ReliabilityDisplay.from_predictions(y[is_test], predictions, pos_label="fast", n_bins=5)
plt.show()
