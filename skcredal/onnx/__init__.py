"""Export fitted models to ONNX.

Importing this module registers the estimators with skl2onnx too.
"""

try:
    # Each of these registers its converters.
    from . import (  # noqa: F401
        _boosters,
        _calibrators,
        _catboost,
        _classifiers,
        _credal,
        _decisions,
        _networks,
        _novelty,
        _transformers,
    )
    from ._convert import to_onnx
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"skcredal.onnx needs {error.name}. Install skcredal with its extra: "
        'pip install ".[onnx]".',
        name=error.name,
    ) from error

__all__ = ["to_onnx"]
