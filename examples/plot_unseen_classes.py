"""
Flag unseen classes
===================

A Credal Deep Ensemble learns three digits inside a pipeline, and then meets all ten.
It must name a class for every image, but its epistemic uncertainty tells the strangers.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.feature_selection import VarianceThreshold
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from skcredal import CreNetClassifier, predict_uncertainty
from skcredal.metrics import ood_scores
from skcredal.plot import CredalIntervalDisplay, SimplexDisplay

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
known, is_known = np.isin(y_train, [3, 5, 8]), np.isin(y_test, [3, 5, 8])

model = make_pipeline(VarianceThreshold(1.0), CreNetClassifier(random_state=0))
model.fit(X_train[known], y_train[known])

# %%
# A pipeline does not forward the credal methods, so the free function is used. The
# scores of the training rows suggest a threshold without any stranger at hand.

epistemic = predict_uncertainty(model, X_test).epistemic
threshold = np.quantile(model[-1].epistemic_, 0.95)
print(f"AUROC {ood_scores(epistemic[is_known], epistemic[~is_known]).auroc:.3f}")
print(f"flagged: {np.mean(epistemic[~is_known] > threshold):.0%} of the unseen digits")
print(f"         {np.mean(epistemic[is_known] > threshold):.0%} of the known ones")

# %%
# From a familiar image to a strange one, the set grows from a speck in a corner to the
# whole triangle.

rows = [np.abs(epistemic - bits).argmin() for bits in (0.2, 0.6, 1.0, 1.4)]
_, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
SimplexDisplay.from_estimator(model, X_test[rows], ax=left)
CredalIntervalDisplay.from_estimator(model, X_test, row=rows[-1], ax=right)
right.set_title(f"Intervals for an image of a {y_test[rows[-1]]}")
plt.show()
