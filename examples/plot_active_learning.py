"""
Choose the rows to label
========================

Labels are costly. Each round asks for the 25 digits that the ensemble knows least
about, spread over different parts of the pool, and is compared with random picks.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from skcredal import CreNetClassifier
from skcredal.active import query

X, y = load_digits(return_X_y=True)
X_pool, X_test, y_pool, y_test = train_test_split(X, y, stratify=y, random_state=0)
first, _ = train_test_split(
    np.arange(len(y_pool)), train_size=25, stratify=y_pool, random_state=0
)
rng = np.random.default_rng(0)
model = CreNetClassifier(n_members=3, max_epochs=40, random_state=0)

strategies = {
    "Random": lambda model, pool: rng.choice(len(pool), 25, replace=False),
    "Epistemic, diverse": lambda model, pool: query(model, pool, 25, diverse=True),
    "Margin": lambda model, pool: query(model, pool, 25, uncertainty="margin"),
}
_, ax = plt.subplots(figsize=(5.4, 4), layout="constrained")
for (name, pick), style in zip(strategies.items(), (":o", "-s", "--^"), strict=True):
    labelled, accuracy = first, {}
    for _ in range(5):
        model.fit(X_pool[labelled], y_pool[labelled])
        accuracy[len(labelled)] = model.score(X_test, y_test)
        rest = np.setdiff1d(np.arange(len(y_pool)), labelled)
        labelled = np.r_[labelled, rest[pick(model, X_pool[rest])]]
    print(f"{name:20} {accuracy[125]:.1%} with 125 labels")
    ax.plot(accuracy.keys(), accuracy.values(), style, label=name)
ax.set(xlabel="Labels", ylabel="Test accuracy")
ax.legend()
plt.show()
