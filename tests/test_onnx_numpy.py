"""A function of tensors gives in ONNX Runtime what it gives NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose
from scipy import sparse, special

from skcredal._utils.numerics import replace_where, softmax
from skcredal.onnx import _numpy
from skcredal.onnx._graph import Graph
from tests.serving import serve

EDGES = np.array([-3.0, -1, 0, 0, 0.5, 2])
MATRIX = sparse.random_array((4, 5), density=0.4, random_state=0, format="csr")
FUNCTIONS = {
    "clip": lambda x: np.clip(np.where(x > 2, np.nan, x), -1, 0.5),
    "clip by column": lambda x: np.clip(np.where(x > 2, np.nan, x), EDGES[:4], 1),
    "tiny term": lambda x: x / (np.abs(x) + 1e-100),
    "floor": np.floor,
    "cos": np.cos,
    "arcsinh": np.arcsinh,
    "log1p": lambda x: np.log1p(np.abs(x) * 1e-12) * 1e12,
    "logaddexp": lambda x: np.logaddexp(0, 300 * x),
    "log of expit": lambda x: np.log(special.expit(100 * x)),
    "logit": lambda x: special.logit(np.clip(x, 0, 1)),
    "softmax": lambda x: softmax(np.where(x < x[:, :1], -np.inf, x)),
    "round": lambda x: (x / 7).round(2),
    "left": lambda x: np.searchsorted(EDGES, x),
    "right": lambda x: np.searchsorted(EDGES, x[:, 0], side="right"),
    "many edges": lambda x: np.searchsorted(np.arange(-4, 4, 2**-12), x),
    "no edges": lambda x: np.searchsorted(EDGES[:0], x),
    "interp": lambda x: np.interp(x[:, 1], EDGES, EDGES**2 + np.arange(6)),
    "argsort": lambda x: np.argsort(-x, axis=1, kind="stable"),
    "lexsort": lambda x: np.lexsort((x, np.sign(x)), axis=1),
    "argmin": lambda x: np.argmin(x, axis=1),
    "median": lambda x: np.median(x.T, axis=0),
    "quantile": lambda x: np.quantile(x, [0.1, 1], axis=1).T,
    "cumsum": lambda x: np.cumsum(x[:, ::-1], axis=1)[..., None],
    "sparse": lambda x: x @ MATRIX,
    "no columns": lambda x: x[:, :0] @ np.ones((0, 2)) + x[:, :0].sum(axis=1)[:, None],
    "stored": lambda x: np.take(_numpy.stored({"a": EDGES})["a"], x.argmax(axis=1)),
    "replace": lambda x: replace_where(x[:, :1] > 0, x, np.multiply, x, x),
}
VALUES = st.sampled_from([*EDGES]) | st.floats(-5, 5, allow_subnormal=False)


@pytest.fixture(scope="module")
def exported():
    graph = Graph()
    x = graph.add_input("X", np.float64, (1, 4))
    outputs = {name: function(x) for name, function in FUNCTIONS.items()}
    return graph.to_model("functions", outputs)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(X=arrays(np.float64, st.sampled_from([(1, 4), (30, 4)]), elements=VALUES))
def test_functions(exported, X):
    for name, found in serve(exported, X).items():
        assert_allclose(
            found, FUNCTIONS[name](X), 1e-9, 1e-12, err_msg=name, strict=True
        )


def test_a_large_sparse_matrix_is_not_made_dense():
    matrix = sparse.random_array(
        (3000, 2000), density=1e-3, random_state=0, format="csr"
    )
    graph, X = Graph(), np.random.default_rng(0).normal(size=(3, 3000))
    product = graph.add_input("X", X.dtype, X.shape) @ matrix
    model = graph.to_model("product", {"product": product})
    assert model.ByteSize() < 2e5
    assert_allclose(serve(model, X)["product"], X @ matrix, atol=1e-9)


@pytest.mark.parametrize("function", [np.tanh, np.asarray, len, bool])
def test_what_has_no_graph_is_refused(function):
    with pytest.raises(TypeError, match="cannot be exported to ONNX"):
        function(Graph().add_input("X", np.float64, (1, 4)))
