"""
From a prompt to probabilities, sets and abstention
===================================================

A small language model sorts a shop's messages into eight topics. It favours the short
label "refund" whatever the message says. Centring its scores mends most of that
without any labels, and 30 labels then give calibrated probabilities, short lists of
topics, and a rule for passing messages to a person.

``shop_messages.csv``, beside this script, holds 240 model-written, model-labelled
messages. Its other columns are HuggingFaceTB/SmolLM2-135M-Instruct's log-probability of
each topic, from ``label_scores`` in :doc:`../language_models`, with the prompt
``A customer wrote to a shop: "<text>"`` and then ``The topic of this message is:``.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import log_loss

from skcredal import (
    AbstainingClassifier,
    CalibratorCV,
    CenteredScaling,
    ConformalClassifier,
)

messages = pd.read_csv(Path(sys.argv[0]).with_name("shop_messages.csv"))
topics = sorted(messages.columns.drop(["text", "topic"]))
scores, y = messages[topics], messages["topic"].to_numpy()
labelled, unlabelled, new = slice(30), slice(30, 120), slice(120, None)

# %%
# Probabilities. ``classes`` names the topics, since 30 labels can miss one.

centred = CenteredScaling("logits", classes=topics).fit(scores[unlabelled])
calibrated = CalibratorCV("logits", classes=topics).fit(scores[labelled], y[labelled])
probabilities = {
    "Raw": softmax(scores[new].to_numpy(), axis=1),
    "Centred, no labels": centred.predict_proba(scores[new]),
    "Calibrated on 30 labels": calibrated.predict_proba(scores[new]),
}

_, ax = plt.subplots(figsize=(6.5, 4.2), layout="constrained")
for offset, (name, proba) in zip([-0.27, 0, 0.27], probabilities.items(), strict=True):
    accuracy = np.mean(np.take(topics, proba.argmax(axis=1)) == y[new])
    label = f"{name}: {accuracy:.0%} right, log loss {log_loss(y[new], proba):.2f}"
    print(label)
    ax.barh(np.arange(8) + offset, proba.mean(axis=0), height=0.27, label=label)
shares = [np.mean(y[new] == topic) for topic in topics]
ax.plot(shares, range(8), "k|", markersize=22, label="True share")
ax.set_yticks(range(8), topics)
ax.set(xlabel="Mean probability on new messages", ylim=(7.6, -0.6))
ax.legend(loc="upper right", frameon=False, fontsize="small", markerscale=0.5)
plt.show()

# %%
# Sets that hold the topic for 90% of messages. The centring used no labels, so all 30
# can set the cut-off. With so few, the coverage of one fit is easily ten points off.

for name, model in [
    ("Raw", ConformalClassifier("logits", classes=topics)),
    ("Centred", ConformalClassifier(FrozenEstimator(centred))),
]:
    sets = model.fit(scores[labelled], y[labelled]).predict_set(scores[new])
    coverage = sets[np.arange(len(sets)), np.searchsorted(topics, y[new])].mean()
    print(f"{name}: {sets.sum(axis=1).mean():.1f} topics a set, {coverage:.0%} covered")

# %%
# Answer the surest half, and pass the rest to a person. 30 labels can set that share,
# but cannot prove a low error rate.

careful = AbstainingClassifier(FrozenEstimator(centred), coverage=0.5)
is_answered = ~careful.fit(scores[labelled], y[labelled]).predict_abstain(scores[new])
is_right = careful.predict(scores[new]) == y[new]
print(f"Answers {is_answered.mean():.0%}, and {is_right[is_answered].mean():.0%} right")
