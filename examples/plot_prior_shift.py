"""
Correct a shifted prior
=======================

A model learns from balanced digits, and is then used where low digits are far more
common. The new frequencies are estimated from unlabelled rows alone.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from skcredal import CalibratorCV
from skcredal.metrics import calibration_report
from skcredal.shift import adjust_to_prior, estimate_prior

pixels, y = load_digits(return_X_y=True)
# A prior matters when the evidence is weak, so the model sees two rows of pixels.
X = pixels[:, 24:40] / 16
X_train, X_new, y_train, y_new = train_test_split(
    X, y, test_size=0.6, stratify=y, random_state=0
)
is_kept = np.random.default_rng(0).uniform(size=len(y_new)) < 0.7**y_new
X_new, y_new = X_new[is_kept], y_new[is_kept]

# %%
# Both steps rely on calibrated probabilities. One pseudo-row for each class keeps a
# rare digit from being ruled out.

proba = CalibratorCV(LogisticRegression()).fit(X_train, y_train).predict_proba(X_new)
source = np.bincount(y_train) / len(y_train)
estimate = estimate_prior(proba, source, alpha=1)
adjusted = adjust_to_prior(proba, source, estimate)
print(
    calibration_report(
        y_new, {"as trained": proba, "adjusted": adjusted}, labels=range(10)
    )
)

_, ax = plt.subplots(figsize=(5.4, 3.6), layout="constrained")
ax.bar(
    range(10), np.bincount(y_new, minlength=10) / len(y_new), color="0.8", label="True"
)
ax.plot(source, ":", color="black", label="In training")
ax.plot(estimate, "o", label="Estimated")
ax.set(xlabel="Digit", ylabel="Share of the new rows", xticks=range(10))
ax.legend()
plt.show()
