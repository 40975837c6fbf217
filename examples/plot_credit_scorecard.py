"""
Review and correct a credit scorecard
=====================================

A scorecard was fitted on past loans, and the lender's book has changed since. This
example asks a risk reviewer's questions: is the default rate right overall, is it right
in every segment, and what does a correction change? The loans are simulated, so that
the answers can be checked.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skcredal import Multicalibration
from skcredal.metrics import calibration_report, worst_segments
from skcredal.plot import ReliabilityDisplay, WorstSegmentsDisplay

rng = np.random.default_rng(0)


def draw_loans(n, today):
    """Today, loans from brokers and those without a stated income default more."""
    loans = pd.DataFrame(
        {
            "bureau_score": rng.normal(680, 60, n).round(),
            "utilisation": rng.beta(2, 3, n).round(2),
            "income": np.where(
                rng.random(n) < 0.1, np.nan, rng.lognormal(10.5, 0.5, n)
            ),
            "age": rng.integers(20, 75, n),
            "channel": rng.choice(["branch", "online", "broker"], n, p=[0.4, 0.4, 0.2]),
        }
    )
    risk = -4.6 - (loans["bureau_score"] - 680) / 60 + 2 * loans["utilisation"]
    if today:
        risk += 1.2 * (loans["channel"] == "broker") + 1.0 * loans["income"].isna()
    return loans, (rng.random(n) < expit(risk)).astype(int)


columns = make_column_transformer((StandardScaler(), ["bureau_score", "utilisation"]))
scorecard = make_pipeline(columns, LogisticRegression())
scorecard.fit(*draw_loans(20_000, today=False))

recent, y_recent = draw_loans(12_000, today=True)
test, y_test = draw_loans(20_000, today=True)

# %%
# Correct the scorecard
# ---------------------
#
# ``FrozenEstimator`` keeps the scorecard as it is. By default the correction would use
# only the two columns that the scorecard sees, so ``features`` names the income and the
# channel too. Age stays out, as a lender may be bound to ensure. The text column and
# the missing incomes need no preprocessing.

allowed = ["bureau_score", "utilisation", "income", "channel"]
model = Multicalibration(FrozenEstimator(scorecard), features=allowed, random_state=0)
model.fit(recent, y_recent)

predictions = {
    "scorecard": scorecard.predict_proba(test),
    "score map": model.calibrator_.predict_proba(test),
    "corrected": model.predict_proba(test),
}

# %%
# Is it right overall?
# --------------------
#
# O/E is observed over expected defaults. The scorecard expects too few. The score map
# alone repairs that, and the reliability diagram finds little fault with it.

print(calibration_report(y_test, predictions, digits=3))
ReliabilityDisplay.from_predictions(y_test, predictions, scale="log", n_bins=8)

# %%
# Is it right in every segment?
# -----------------------------
#
# The score map is right on average only: it expects too few defaults from brokers and
# too many from the other channels.

for name in ("score map", "corrected"):
    report = calibration_report(y_test, predictions[name], by=test["channel"], digits=3)
    print(f"{name}\n{report}\n")

# %%
# A search finds such segments without being told where to look, and also covers age.
# Gaps that may be chance are grey.

_, axes = plt.subplots(2, figsize=(8, 6), layout="constrained")
for ax, name in zip(axes, ("score map", "corrected"), strict=True):
    found = worst_segments(y_test, predictions[name], test, n=3, random_state=0)
    WorstSegmentsDisplay(found).plot(ax=ax)
    ax.set_title(name, pad=24)

# %%
# What did the correction change?
# -------------------------------
#
# It has found both causes. ``changes_`` shows the segment of each column that moved
# most, with its mean probability before and after, beside the observed default rate.

print(f"held-out log loss: {model.loss_before_:.4f} to {model.loss_after_:.4f}")
print(pd.DataFrame(model.changes_).round(3).to_string(index=False))
plt.show()
