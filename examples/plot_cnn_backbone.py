"""
Bring your own backbone
=======================

Any torch module that maps a batch to features can carry the interval head. A small CNN
learns the digits, and its epistemic uncertainty rises as the images get noisier.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

from skcredal import CreNetClassifier


class SmallCNN(nn.Sequential):
    """Features of an 8 x 8 image. The output layer is left out."""

    def __init__(self, channels=8):
        super().__init__(
            nn.Conv2d(1, channels, 3, padding=1),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Linear(16 * channels, 64),
            nn.ReLU(),
        )


# %%
# Pass the class, not an instance, so that each member starts from its own weights. The
# images reach the module as they are, so scale them first.

pixels, y = load_digits(return_X_y=True)
images = (pixels / 16).reshape(-1, 1, 8, 8).astype(np.float32)
X_train, X_test, y_train, y_test = train_test_split(images, y, random_state=0)
model = CreNetClassifier(
    module=SmallCNN, module_params={"channels": 16}, max_epochs=30, random_state=0
)
model.fit(X_train, y_train)
print(f"accuracy {model.score(X_test, y_test):.1%} on {model.device_}")

# %%
# The uncertainty needs no labels, and warns as the accuracy falls.

noise = np.random.default_rng(0).normal(size=X_test.shape)
levels = np.linspace(0, 0.6, 7)
noisy = [np.clip(X_test + level * noise, 0, 1) for level in levels]
_, (left, right) = plt.subplots(1, 2, figsize=(8, 3.2), layout="constrained")
left.plot(levels, [model.score(X, y_test) for X in noisy], "o-")
right.plot(levels, [-model.score_samples(X).mean() for X in noisy], "o-")
left.set(xlabel="Noise", ylabel="Accuracy")
right.set(xlabel="Noise", ylabel="Mean epistemic uncertainty (bits)")
plt.show()
