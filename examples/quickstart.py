"""
Quickstart
==========

Follow a model through its life: fit it, update it as labels come in, and monitor it.
Then ask a Credal Deep Ensemble what it does not know. Nothing is downloaded.
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import train_test_split

from skcredal import CreNetClassifier, OnlineCalibration
from skcredal.shift import monitor

rng = np.random.default_rng(0)


def customers(month, n=1500):
    """Draw a month's rows. As time passes, the third column comes to matter."""
    X = rng.normal(size=(n, 4))
    log_odds = 2 * X[:, 0] - X[:, 1] + 0.3 * month * (X[:, 2] + 0.5)
    return X, rng.logistic(size=n) < log_odds


# %%
# **Fit.** The trees are scored out of fold, calibrated, and corrected where the
# features show them wrong. Any classifier can stand in their place. Use
# :class:`~skcredal.Multicalibration` in the same way if no more labels will come.

X, y = customers(month=0)
trees = HistGradientBoostingClassifier(max_iter=50, random_state=0)
model = OnlineCalibration(trees, random_state=0).fit(X, y)
trees.fit(X, y)

# %%
# **Update.** Each month's labels move a small correction. The trees are never refitted.

print("Log loss, lower is better\n  month  the trees  calibrated and updated")
log = []
for month in range(7):
    X, y = customers(month)
    raw, proba = trees.predict_proba(X)[:, 1], model.predict_proba(X)[:, 1]
    print(f"  {month:5} {log_loss(y, raw):10.3f} {log_loss(y, proba):10.3f}")
    log.append((y, proba, np.full(len(y), month)))
    model.partial_fit(X, y)

# %%
# **Monitor.** From a log in which the last month has no labels yet, estimate how good
# the model is now.

labels, proba, months = map(np.concatenate, zip(*log, strict=True))
report = monitor(np.where(months < 6, labels, np.nan), proba, months, random_state=0)
low, high = report["accuracy_low"][-1], report["accuracy_high"][-1]
print(f"\nThe last month's accuracy, estimated without labels: {low:.1%} to {high:.1%}")
print(f"What its labels will show: {np.mean((proba > 0.5)[months == 6] == y):.1%}")

# %%
# **Know what is unknown.** The ensemble trains on the handwritten digits 0 to 7, and
# then meets 8 and 9 too. Its intervals widen where it has no evidence.

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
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
