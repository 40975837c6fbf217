"""
Fine-tune a text encoder
========================

A pretrained transformer becomes the backbone of a credal ensemble, at the defaults. It
needs ``pip install transformers``, downloads 90 MB, and takes minutes on a CPU, so the
gallery does not run it. A language model wrote the texts.
"""

import numpy as np
from torch import nn
from transformers import AutoModel, AutoTokenizer

from skcredal import CreNetClassifier

NAME = "sentence-transformers/all-MiniLM-L6-v2"
REQUESTS = {
    "billing": (
        "I was charged twice; my invoice is wrong; why did the price go up; "
        "send me a receipt; my card was declined; what is this extra fee; "
        "can I pay monthly; the discount was not applied; you took too much money; "
        "I need last month's bill; the payment did not go through; "
        "the tax looks too high; update my bank details; when is the amount due"
    ),
    "delivery": (
        "where is my parcel; the courier never came; can you ship it faster; "
        "the tracking link is dead; it went to my neighbour; when will it arrive; "
        "do you deliver on Sundays; leave it by the door; my order is a week late; "
        "send it to my office; the package is stuck at customs; nobody rang the bell; "
        "has it been dispatched; I missed the driver"
    ),
    "login": (
        "I forgot my password; my account is locked; the sign-in code never came; "
        "I cannot log in; it says wrong username; reset my PIN; "
        "turn off two-step checks; someone hacked my profile; I keep being signed out; "
        "the reset link has expired; I lost my authenticator; access is denied; "
        "it does not know my email; how do I change my passphrase"
    ),
    "fault": (
        "the screen is cracked; it will not turn on; the battery dies quickly; "
        "it makes a strange noise; the button is stuck; it gets very hot; "
        "water leaks from the lid; the motor has stopped; the handle came off; "
        "there is no sound; the display flickers; it smells of burning; "
        "it does not charge; the hinge snapped"
    ),
}
OPENINGS = (
    "",
    "hi, ",
    "help, ",
    "hello, ",
    "sorry, ",
    "urgent: ",
    "hey, ",
    "excuse me, ",
)


class Encoder(nn.Module):
    """The mean of the token vectors. The keys of ``X`` name the arguments."""

    def __init__(self):
        super().__init__()
        self.model = AutoModel.from_pretrained(NAME)

    def forward(self, input_ids, attention_mask):
        vectors = self.model(input_ids, attention_mask).last_hidden_state
        mask = attention_mask.unsqueeze(-1)
        return (vectors * mask).sum(dim=1) / mask.sum(dim=1)


def tokenize(texts):
    options = {"padding": True, "return_token_type_ids": False, "return_tensors": "np"}
    return tokenizer(list(texts), **options)


# %%
# Nine requests of each kind train, and five others test. Each comes with several
# openings, so ``groups`` keeps its variants on one side of a member's held-out rows.

tokenizer = AutoTokenizer.from_pretrained(NAME)
rows = [
    (opening + request, request, label, position < 9)
    for label, requests in REQUESTS.items()
    for position, request in enumerate(requests.split("; "))
    for opening in OPENINGS
]
texts, groups, y, train = map(np.array, zip(*rows, strict=True))

model = CreNetClassifier(module=Encoder, verbose=1, random_state=0)
model.fit(tokenize(texts[train]), y[train], groups=groups[train])
print(f"{train.sum()} texts; the trial chose the rate {model.nets_[0].lr:g}")
print(
    f"accuracy on new requests: {model.score(tokenize(texts[~train]), y[~train]):.1%}"
)

# %%
# A question of another kind leaves more classes open.

queries = ["my parcel has not come", "who won the football match"]
for query, is_open in zip(queries, model.predict_set(tokenize(queries)), strict=True):
    print(f"{query}: {model.classes_[is_open]}")
