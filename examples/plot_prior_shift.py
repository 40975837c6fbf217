"""
Correct a shifted prior
=======================

A model learns from a sample that was balanced on purpose, and is then used where low
digits are far more common. The cause of the change is known: each digit looks the same,
and only the shares differ. So they can be estimated without labels, and adjusted to.

Do not adjust to a drift whose cause is unknown. The scores cannot tell new shares from
other changes, after which adjusting does harm. Update the model with labels instead.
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
    X, y, train_size=500, stratify=y, random_state=0
)
is_kept = np.random.default_rng(0).uniform(size=len(y_new)) < 0.7**y_new
X_new, y_new = X_new[is_kept], y_new[is_kept]
model = CalibratorCV(LogisticRegression()).fit(X_train, y_train)
proba = model.predict_proba(X_new)

# %%
# Estimating and adjusting rely on calibrated probabilities. One pseudo-row for each
# class keeps a rare digit from being ruled out.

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
