"""Serving an exported model as the manual says, with none of the export's own code."""

import numpy as np
import onnx
import onnxruntime
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from skcredal.onnx import to_onnx

DTYPES = {
    "tensor(float)": np.float32,
    "tensor(double)": np.float64,
    "tensor(int64)": np.int64,
    "tensor(bool)": bool,
}


def as_input(values, kind):
    if kind in DTYPES:
        return np.where(pd.isna(values), np.nan, values.astype(object)).astype(
            DTYPES[kind]
        )
    cells = ["" if pd.isna(value) else str(value) for value in values.flat]
    return np.array(cells, dtype=object).reshape(values.shape)


def serve(exported, X):
    """Feed rows by name, and return the outputs by name."""
    onnx.checker.check_model(exported)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(exported.SerializeToString(), options)
    if hasattr(X, "columns"):
        arrays = {str(k): np.array(X[k].to_list(), object)[:, None] for k in X.columns}
    else:
        arrays = {"X": X.toarray() if sparse.issparse(X) else np.asarray(X)}
    feeds = {i.name: as_input(arrays[i.name], i.type) for i in session.get_inputs()}
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def assert_agrees(model, X, new=None, atol=1e-4):
    """Export with the rows X, and compare labels and probabilities on other rows."""
    new = X if new is None else new
    found, expected = serve(to_onnx(model, X), new), model.predict_proba(new)
    assert_allclose(found["probabilities"], expected, atol=atol, rtol=0)
    is_clear = np.diff(np.sort(expected)[:, -2:])[:, 0] > 1e-4
    assert_array_equal(found["label"][is_clear], np.ravel(model.predict(new))[is_clear])
    return found
