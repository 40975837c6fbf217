"""
Short lists that cover a rare class
===================================

Conformal sets hold the label for 90% of rows. That is an average, which the common
classes decide: the rare class is missed far more often. ``by_class=True`` gives each
class its 90%, for somewhat longer lists.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator

from skcredal import ConformalClassifier

X, y = make_classification(
    12_000, n_informative=6, n_classes=4, weights=[0.5, 0.3, 0.16], random_state=0
)
train, held_out, new = slice(2000), slice(2000, 6000), slice(6000, None)
forest = RandomForestClassifier(50, random_state=0).fit(X[train], y[train])

# %%
# The guarantee is for a frozen model, and rows that it was not trained on.

_, ax = plt.subplots(figsize=(5.8, 3.8), layout="constrained")
counts = np.bincount(y[new])
for by_class, offset in [(False, -0.2), (True, 0.2)]:
    model = ConformalClassifier(FrozenEstimator(forest), by_class=by_class)
    sets = model.fit(X[held_out], y[held_out]).predict_set(X[new])
    is_covered = sets[np.arange(len(sets)), y[new]]
    label = f"{by_class=}: {sets.sum(axis=1).mean():.2f} classes in a set"
    print(f"{label}, coverage {is_covered.mean():.1%}")
    coverage = np.bincount(y[new], is_covered) / counts
    ax.bar(np.arange(4) + offset, coverage, width=0.4, label=label)
ax.axhline(0.9, color="black", linestyle=":")
ax.set_xticks(range(4), [f"{share:.0%}" for share in counts / counts.sum()])
ax.set(xlabel="Class, by its share of the rows", ylabel="Coverage", ylim=(0, 1))
ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False)
plt.show()
