"""
Export a calibrated model to ONNX
=================================

This writes ``model.onnx``, which holds the scaler, the five fold models and the
calibration map. ``onnx_serve.py`` then predicts with it.
"""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skcredal import CalibratorCV
from skcredal.onnx import to_onnx

wine = load_wine()
X, y = wine.data.astype(np.float32), wine.target_names[wine.target]
classifier = make_pipeline(StandardScaler(), LogisticRegression())
model = CalibratorCV(classifier, ensemble=True).fit(X, y)

# The rows give the input's type and width, and the export is checked on them.
Path("model.onnx").write_bytes(to_onnx(model, X).SerializeToString())
np.save("rows.npy", X[::60])
print(model.predict_proba(X[::60]).round(3))
