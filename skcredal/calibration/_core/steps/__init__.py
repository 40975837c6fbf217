"""The steps in which every fitted map describes itself.

A step is a plain record that is also a function. Prediction calls it, and the ONNX
export reads its fields, so no map is written twice. A map takes `Scores`, which `Read`
turns into an array of shape (n_samples, n_columns). No step changes its input.
"""

from .arrays import (
    Affine,
    BothColumns,
    Clip,
    Elementwise,
    LogSoftmax,
    Read,
    RowMax,
    SecondColumn,
    Softmax,
)
from .compose import Average, Chain, Mixture, Normalize, Product, Step
from .table import Table

__all__ = [
    "Affine",
    "Average",
    "BothColumns",
    "Chain",
    "Clip",
    "Elementwise",
    "LogSoftmax",
    "Mixture",
    "Normalize",
    "Product",
    "Read",
    "RowMax",
    "SecondColumn",
    "Softmax",
    "Step",
    "Table",
]
