"""
Abstain under unequal costs
===========================

Missing a malignant tumour costs far more than a needless treatment, and a second
opinion costs least. With a cost matrix, a credal set picks the action whose worst
expected cost is smallest. That refers more patients than the expected cost of a point
prediction would: it is the price of caution.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split

from skcredal import AbstainingClassifier, CredalEnsembleClassifier
from skcredal.plot import RejectionCurveDisplay

X, y = load_breast_cancer(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(
    X, y, test_size=0.5, stratify=y, random_state=0
)
forest = CredalEnsembleClassifier(RandomForestClassifier(), random_state=0)
forest.fit(X_train, y_train)

costs = np.array(
    [
        # malignant, benign
        [0, 5],  # treat
        [50, 0],  # discharge
        [1, 1],  # refer for a second opinion
    ]
)
rules = {
    "most probable class": forest.predict(X_test),
    "least expected cost": (forest.predict_proba(X_test) @ costs.T).argmin(axis=1),
    "least worst-case cost": forest.predict_credal_set(X_test).maximin(costs),
}
for name, action in rules.items():
    missed = np.sum((action == 1) & (y_test == 0))
    print(
        f"{name:22} cost {costs[action, y_test].mean():.2f}, "
        f"referred {np.mean(action == 2):3.0%}, tumours missed {missed}"
    )

# %%
# Without costs, state the error rate that you accept among the answers. The cut-off is
# learnt out of fold.

model = AbstainingClassifier(forest, max_risk=0.02).fit(X_train, y_train)
answered = ~model.predict_abstain(X_test)
error = 1 - model.score(X_test[answered], y_test[answered])
print(f"answered {answered.mean():.0%} of the test rows, {error:.1%} of them wrongly")

RejectionCurveDisplay.from_estimator(forest, X_test, y_test, name="Total uncertainty")
plt.show()
