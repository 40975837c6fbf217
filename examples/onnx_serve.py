"""
Serve it with NumPy and ONNX Runtime
====================================

Run ``onnx_export.py`` first. This script needs neither skcredal nor scikit-learn.
"""

import json

import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession("model.onnx")
classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])

labels, proba = session.run(["label", "probabilities"], {"X": np.load("rows.npy")})
for label, row in zip(labels, proba, strict=True):
    print(label, *(f"{name}={p:.3f}" for name, p in zip(classes, row, strict=True)))
