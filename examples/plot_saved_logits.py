"""
Calibrate saved logits and export the map
=========================================

A network is often trained in one place and served in another. Calibrating it takes only
its logits on held-out rows, and the fitted map travels as JSON.
"""

import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch
from sklearn.datasets import load_digits

from skcredal import GaussianProcessCalibration, IMaxBinning, TemperatureScaling
from skcredal.calibration import from_json
from skcredal.metrics import calibration_report
from skcredal.plot import CalibrationMapDisplay, ReliabilityDisplay

pixels, digits = load_digits(return_X_y=True)
X, y = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(digits)
torch.manual_seed(0)
train, valid, test = torch.randperm(len(y)).tensor_split([150, 900])

# %%
# Long training on few rows makes the network overconfident.

network = torch.nn.Sequential(
    torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10)
)
optimizer = torch.optim.Adam(network.parameters(), lr=0.05)
for _ in range(300):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(network(X[train]), y[train]).backward()
    optimizer.step()

workspace = tempfile.TemporaryDirectory()
folder = Path(workspace.name)
np.save(folder / "logits.npy", network(X[valid]).detach())

# %%
# ``"logits"`` says what the scores are. Arrays and tensors both work.

saved, test_logits = np.load(folder / "logits.npy"), network(X[test])
calibrators = {
    "temperature": TemperatureScaling("logits"),
    "GP": GaussianProcessCalibration("logits", random_state=0),
    "I-Max": IMaxBinning("logits"),
}
predictions = {"raw": test_logits.softmax(dim=1)}
for name, calibrator in calibrators.items():
    predictions[name] = calibrator.fit(saved, y[valid]).predict_proba(test_logits)
print(calibration_report(y[test], predictions))

ReliabilityDisplay.from_predictions(
    y[test], {name: predictions[name] for name in ("raw", "GP")}, n_bins=8
)

# %%
# What the maps look like:

_, (left, right) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
CalibrationMapDisplay.from_estimator(calibrators["GP"], name="GP", ax=left)
CalibrationMapDisplay.from_estimator(calibrators["I-Max"], ax=right)

# %%
# Loading the JSON needs neither torch nor pickle.

(folder / "map.json").write_text(calibrators["GP"].to_json())
served = from_json((folder / "map.json").read_bytes())
print(
    "same output:", np.array_equal(served.predict_proba(test_logits), predictions["GP"])
)
workspace.cleanup()
plt.show()
