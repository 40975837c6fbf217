"""Detection of noisy and blurred images by ensembles of a small CNN."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_digits
from torch import nn

from skcredal import CreNetClassifier, DeepEnsembleClassifier
from skcredal.metrics import ood_scores

from .credal_quality import variant
from .data import read
from .tools import Options, spread, table

NOISE, BLUR = (0.05, 0.1, 0.2, 0.4), (0.5, 1.0, 2.0)


def small_cnn(side: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * (side // 4) ** 2, 64),
        nn.ReLU(),
    )


def run(options: Options) -> Iterator[str]:
    if options.quick:
        pixels, labels = load_digits(return_X_y=True)
        side, parts = 8, [pixels[::2] / 16, pixels[1::2] / 16]
        y, y_test = labels[::2], labels[1::2]
    else:
        data = read("fashion_mnist_subset")
        side, parts = 28, [data["X_train"] / 255, data["X_test"][:2000] / 255]
        y, y_test = data["y_train"], data["y_test"][:2000]
    X, X_test = (part.reshape(-1, 1, side, side).astype(np.float32) for part in parts)
    noise = np.random.default_rng(0).standard_normal(X_test.shape, dtype=np.float32)
    corrupted = {
        f"Noise {level}": np.clip(X_test + level * noise, 0, 1) for level in NOISE
    }
    corrupted |= {
        f"Blur {level}": gaussian_filter(X_test, (0, 0, level, level)) for level in BLUR
    }

    results = defaultdict(list)
    for seed in options.seeds:
        shared = {
            "module": small_cnn,
            "module_params": {"side": side},
            "device": options.device,
            "random_state": seed,
        }
        credal = CreNetClassifier(**shared).fit(X, y)
        for name, model in {
            "CreNet, default": credal,
            "CreNet, published": variant(
                credal, credal_set="mean", distance_aware=False
            ),
            "Deep ensemble": DeepEnsembleClassifier(**shared).fit(X, y),
        }.items():
            clean = -model.score_samples(X_test)
            areas = [
                ood_scores(clean, -model.score_samples(images)).auroc
                for images in corrupted.values()
            ]
            results[name].append([model.score(X_test, y_test), *areas])
    rows = [
        [name, *(spread(c, 1, 100) for c in np.transpose(runs))]
        for name, runs in results.items()
    ]
    title = "Clean accuracy, and epistemic AUROC against corrupted test images, %"
    yield table(title, ["Model", "Accuracy", *corrupted], rows)
