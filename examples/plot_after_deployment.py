"""
Keep a deployed model right
===========================

A lender scores 500 loans a month, and learns the outcomes two months later. In the
second year the market turns: defaults become more common, and debt matters more. One
model is left as it was fitted. The other takes in the labels as they come, though its
classifier is never refitted.
"""

from copy import deepcopy

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from skcredal import ConformalClassifier, OnlineCalibration
from skcredal.plot import MonitorDisplay
from skcredal.shift import monitor

rng = np.random.default_rng(0)
months = pd.period_range("2022-01", periods=30, freq="M")
age = np.arange(30).repeat(500)
X = pd.DataFrame(rng.normal(size=(len(age), 3)), columns=["debt", "income", "tenure"])
turn = np.clip((age - 13) / 5, 0, 1)
risk = (1 + turn) * X["debt"] - (1.5 - 1.2 * turn) * X["income"] - 2 + 1.6 * turn
y = (risk + rng.logistic(size=len(age)) > 0).astype(int)

# %%
# Fit on the first four months. When a month's labels arrive, the two months after it
# have been scored, which is a delay of 1,000 rows.

live = ConformalClassifier(
    OnlineCalibration(LogisticRegression(), delay=1000, random_state=0), coverage=0.9
).fit(X[age < 4], y[age < 4])
models = {"As fitted": deepcopy(live), "Updated": live}

# %%
# Each month, score the new loans and log what was predicted. Then pass on the labels
# that have come.

entries = []
for now in range(4, 30):
    rows, labels = X[age == now], y[age == now].to_numpy()
    for name, model in models.items():
        entry = {"model": name, "month": months[now], "label": labels}
        entry["proba"] = model.predict_proba(rows)[:, 1]
        entry["covered"] = model.predict_set(rows)[np.arange(500), labels]
        entries.append(pd.DataFrame(entry))
    if now >= 6:
        live.partial_fit(X[age == now - 2], y[age == now - 2])
log = pd.concat(entries, ignore_index=True)

# %%
# The monitor needs only the log, in which the last two months have no labels yet. It
# estimates those. The first model's alarm comes on and stays on. The updated one lags
# while the market turns, and then catches up.

log["known"] = log["label"].where(log["month"] < months[-2])
for name, part in log.groupby("model"):
    table = monitor(
        part["known"], part["proba"], part["month"], metrics=["accuracy", "log_loss"]
    )
    print(name, pd.DataFrame(table).set_index("period").tail(3).round(3).T, sep="\n")
    display = MonitorDisplay(table, confidence_level=0.9, tolerance=0.02).plot()
    display.figure_.suptitle(name)

# %%
# The updated sets make up for their misses, and then return to their target. It holds
# in the long run, not in each month.

_, ax = plt.subplots(figsize=(6.4, 3.4), layout="constrained")
log.pivot_table("covered", "month", "model").plot(ax=ax, marker="o", markersize=3)
ax.axhline(0.9, color="black", linestyle=":", label="Target")
ax.set(xlabel="Month", ylabel="Sets that hold the label")
ax.legend()
plt.show()
