"""
Choose the cheapest action
==========================

A sorter reads the digits 0 to 6. A wrong guess costs 10, and asking a person costs 1.
The least expected cost is the best rule on familiar rows. Caution costs more on those,
and pays once enough rows are of digits that the model never saw.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from skcredal import DistanceAwareClassifier, predict_action

X, y = load_digits(return_X_y=True)
X_train, X_new, y_train, y_new = train_test_split(
    X[y < 7] / 16, y[y < 7], test_size=0.5, random_state=0
)
X_new, y_new = np.r_[X_new, X[y >= 7] / 16], np.r_[y_new, y[y >= 7]]
model = DistanceAwareClassifier(LogisticRegression(C=100), random_state=0)
model.fit(X_train, y_train)

# %%
# There is a row of costs for each action, and a column for each class that the model
# knows. The first seven actions name a digit, and the last one asks.

ASK = 7
costs = np.vstack([10 * (1 - np.eye(7)), np.ones(7)])
expected = predict_action(model, X_new, costs)
actions = {
    "Most probable digit": model.predict(X_new),
    "Least expected cost": expected,
    "Least worst-case cost": predict_action(model, X_new, costs, rule="maximin"),
    "Least expected cost, but ask if novel": np.where(
        model.predict_novelty(X_new) > 0.95, ASK, expected
    ),
}

_, ax = plt.subplots(figsize=(5.8, 3.8), layout="constrained")
shares = np.array([0, 0.1])
for name, action in actions.items():
    cost = np.where(action == ASK, 1, 10 * (action != y_new))
    familiar, unseen = cost[y_new < 7].mean(), cost[y_new >= 7].mean()
    print(f"{name:38} familiar rows {familiar:.2f}, unseen digits {unseen:5.2f}")
    ax.plot(100 * shares, (1 - shares) * familiar + shares * unseen, label=name)
ax.set(xlabel="Rows of unseen digits (%)", ylabel="Mean cost", ylim=(0, 0.6))
ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False)
plt.show()
