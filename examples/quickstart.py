"""
Quickstart
==========

Calibrate a random forest, then ask a Credal Deep Ensemble what it does not know.
Both use the handwritten digits that ship with scikit-learn.
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import train_test_split

from skcredal import CreNetClassifier, Multicalibration

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

# %%
# A forest's probabilities are too timid. :class:`~skcredal.Multicalibration` picks the
# remedy by cross-validation, and then corrects what the features show to be still
# wrong. Any classifier can stand in the forest's place.

forest = RandomForestClassifier(random_state=0)
model = Multicalibration(forest, random_state=0).fit(X_train, y_train)

print("A random forest's test log loss, lower is better")
for name, fitted in {
    "as it comes": forest.fit(X_train, y_train),
    "calibrated by its scores": model.calibrator_,
    "and corrected by the features": model,
}.items():
    print(f"  {name:30}{log_loss(y_test, fitted.predict_proba(X_test)):.3f}")

# %%
# The ensemble trains on the digits 0 to 7, and then meets 8 and 9 too. Its intervals
# widen where it has no evidence.

ensemble = CreNetClassifier(random_state=0)
ensemble.fit(X_train[y_train < 8], y_train[y_train < 8])
unseen = y_test >= 8
guess = ensemble.predict(X_test)
interval = ensemble.predict_interval(X_test)
total, aleatoric, epistemic = ensemble.predict_uncertainty(X_test)

print("\nA Credal Deep Ensemble that never saw an 8 or a 9")
print("  digit   guess  its probability  aleatoric  epistemic (bits)")
# Of the known digits and of the new ones, show the rows at the three quartiles.
ranked = epistemic.argsort()
groups = ranked[~unseen[ranked]], ranked[unseen[ranked]]
for row in [rows[len(rows) * k // 4] for rows in groups for k in (1, 2, 3)]:
    lower, upper = interval[row, guess[row]]
    print(
        f"  {y_test[row]} {'(new)' if unseen[row] else '':5} {guess[row]:5}"
        f"     {lower:.2f} to {upper:.2f} {aleatoric[row]:10.2f} {epistemic[row]:10.2f}"
    )
print(f"\n  accuracy on 0 to 7: {np.mean(guess[~unseen] == y_test[~unseen]):.1%}")
auroc = roc_auc_score(unseen, epistemic)
print(f"  AUROC of epistemic uncertainty for finding 8 and 9: {auroc:.3f}")
