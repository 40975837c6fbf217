"""
Flag unseen classes
===================

Two classifiers learn three digits and then meet all ten: a Credal Deep Ensemble, and
a logistic model that was trained beforehand. Both must name a class for every image,
but their novelty tells the strangers.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skcredal import CreNetClassifier, DistanceAwareClassifier
from skcredal.plot import SimplexDisplay

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(
    X, y, test_size=0.4, stratify=y, random_state=0
)
known, is_known = np.isin(y_train, [3, 5, 8]), np.isin(y_test, [3, 5, 8])
X_train, y_train = X_train[known], y_train[known]

logistic = make_pipeline(StandardScaler(), LogisticRegression()).fit(X_train, y_train)
wrapper = DistanceAwareClassifier(FrozenEstimator(logistic)).fit(X_train, y_train)
network = CreNetClassifier(random_state=0).fit(X_train, y_train)

# %%
# Novelty is a percentile among familiar rows, so a cut at 0.95 flags about 5% of them.
# No stranger is needed to choose it.

for name, model in {"logistic": wrapper, "CreNet": network}.items():
    is_flagged = model.predict_novelty(X_test) > 0.95
    print(
        f"{name}: flags {is_flagged[~is_known].mean():.0%} of the unseen digits "
        f"and {is_flagged[is_known].mean():.0%} of the known ones"
    )

# %%
# Known digits spread evenly over the scale, and the others pile up at its end. From a
# familiar image to a strange one, the credal set grows from a speck in a corner to a
# large part of the triangle.

_, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
novelty = network.predict_novelty(X_test)
for rows, label in ((is_known, "3, 5 and 8"), (~is_known, "other digits")):
    left.ecdf(novelty[rows], label=label)
left.axvline(0.95, color="grey", linestyle=":", label="cut")
left.set(xlabel="CreNet's novelty", ylabel="Share of images below", xlim=(0, 1))
left.legend()

epistemic = network.predict_uncertainty(X_test).epistemic
rows = [np.abs(epistemic - bits).argmin() for bits in (0.2, 0.6, 1.0, 1.4)]
SimplexDisplay.from_estimator(network, X_test[rows], ax=right)
plt.show()
