"""
Correct a shifted prior
=======================

A model learns from balanced digits, and is then used where low digits are far more
common. The change is noticed, and the new frequencies are estimated, without labels for
the new rows.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from skcredal import CalibratorCV
from skcredal.metrics import calibration_report
from skcredal.shift import adjust_to_prior, estimate_prior, shift_test

pixels, y = load_digits(return_X_y=True)
# A prior matters when the evidence is weak, so the model sees two rows of pixels.
X = pixels[:, 24:40] / 16
X_train, X_rest, y_train, y_rest = train_test_split(
    X, y, train_size=500, stratify=y, random_state=0
)
X_old, X_new, y_old, y_new = train_test_split(
    X_rest, y_rest, train_size=400, stratify=y_rest, random_state=0
)
is_kept = np.random.default_rng(0).uniform(size=len(y_new)) < 0.7**y_new
X_new, y_new = X_new[is_kept], y_new[is_kept]
model = CalibratorCV(LogisticRegression()).fit(X_train, y_train)
proba = model.predict_proba(X_new)

# %%
# First compare the new scores with those of labelled rows from before. Adjusting is
# right if they have moved, and new frequencies explain that. Fainter ink moves them in
# another way, which no prior would mend.

for name, rows in [("new frequencies", X_new), ("fainter ink too", 0.5 * X_new)]:
    result = shift_test(
        y_old, model.predict_proba(X_old), model.predict_proba(rows), random_state=0
    )
    print(
        f"{name}: pvalue {result.pvalue:.4f}, "
        f"beyond the prior {result.pvalue_beyond_prior:.4f}"
    )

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
