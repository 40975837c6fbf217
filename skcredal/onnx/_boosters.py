"""What boosted trees need beyond their converters."""

from typing import Any

import numpy as np
from onnx import ModelProto
from skl2onnx import update_registered_converter
from skl2onnx.common.shape_calculator import calculate_linear_classifier_output_shapes
from sklearn.ensemble import HistGradientBoostingClassifier

from ._inputs import Input, encode_levels, split_columns


def _library(model: Any) -> str:
    return type(model).__module__.partition(".")[0]


def is_lightgbm(model: Any) -> bool:
    return _library(model) == "lightgbm"


def register(model: Any) -> None:
    """Register the converter that onnxmltools has for a LightGBM or XGBoost model."""
    is_histogram_model = isinstance(model, HistGradientBoostingClassifier)
    if is_histogram_model and np.any(getattr(model, "is_categorical_", None)):
        raise TypeError(
            "HistGradientBoostingClassifier with categorical features cannot be "
            "exported to ONNX, as skl2onnx reads its splits as numeric. Encode the "
            "categories in a pipeline, or use LightGBM."
        )
    # These modules load their libraries, which need not be installed.
    if is_lightgbm(model):
        from onnxmltools.convert.lightgbm.operator_converters.LightGbm import (
            convert_lightgbm as converter,
        )
    elif _library(model) == "xgboost":
        from onnxmltools.convert.xgboost.operator_converters.XGBoost import (
            convert_xgboost as converter,
        )
    else:
        return
    update_registered_converter(
        type(model),
        f"{_library(model)}_{type(model).__name__}",
        calculate_linear_classifier_output_shapes,
        converter,
        options={"nocl": [True, False], "zipmap": [True, False, "columns"]},
    )


def drop_link_function(model: ModelProto) -> None:
    """Make converted trees return their raw scores instead of probabilities."""
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.name == "post_transform":
                attribute.s = b"NONE"


def encode_categories(model: Any, inputs: list[Input]) -> list[Input]:
    """Replace a frame's categories by the codes that LightGBM was trained on."""
    booster = model.booster_
    if not booster.pandas_categorical:
        return inputs
    columns = split_columns(inputs)
    positions = booster.params.get("categorical_column", [])
    if len(positions) != len(booster.pandas_categorical):
        # LightGBM encodes ordered categories too, but does not record where they are.
        positions = [j for j, column in enumerate(columns) if column.is_text]
    if len(positions) != len(booster.pandas_categorical):
        raise TypeError(
            "This LightGBM model cannot be exported to ONNX, as it does not record "
            "which columns its categories belong to. Use unordered category dtypes, "
            "and leave categorical_feature at its default."
        )
    for j, levels in zip(positions, booster.pandas_categorical, strict=True):
        codes = encode_levels(columns[j], levels, range(len(levels)), np.nan)
        columns[j] = columns[j]._replace(tensor=codes, dtype=np.dtype(np.float32))
    return columns
