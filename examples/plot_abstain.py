"""
Abstain to keep an error rate
=============================

State the error rate that you accept among the answers, and the classifier withholds
the rest. A cut-off that meets it on the held-out rows exceeds it on new rows about half
the time. With ``confidence=0.95``, at most one fit in twenty does, and a few more rows
go unanswered.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from skcredal import AbstainingClassifier

rng = np.random.default_rng(0)
X = rng.normal(size=(171_000, 4))
y = X @ [4, 3, 2, 1] + rng.logistic(size=len(X)) > 0
head = LogisticRegression().fit(X[:1000], y[:1000])
X_new, y_new = X[1000:21_000], y[1000:21_000]
is_wrong = head.predict(X_new) != y_new

# %%
# There are 100 fits, each on its own 1,500 rows that the frozen model has not seen.

_, ax = plt.subplots(figsize=(5.8, 3.8), layout="constrained")
for confidence in (None, 0.95):
    model = AbstainingClassifier(
        FrozenEstimator(head), max_risk=0.05, confidence=confidence
    )
    shares, risks = [], []
    for rows in np.split(np.arange(21_000, len(y)), 100):
        answered = ~model.fit(X[rows], y[rows]).predict_abstain(X_new)
        shares.append(answered.mean())
        risks.append(100 * is_wrong[answered].mean())
    label = f"{confidence=}: {np.mean(shares):.0%} of rows answered"
    print(f"{label}, {np.mean(np.array(risks) > 5):.0%} of fits above max_risk")
    ax.hist(risks, np.arange(2, 7.1, 0.25), alpha=0.6, label=label)
ax.axvline(5, color="black", linestyle=":", label="max_risk")
ax.set(xlabel="Wrong answers on new rows (%)", ylabel="Fits")
ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False)
plt.show()
