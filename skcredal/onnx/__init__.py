"""Export calibrators and CreNet to ONNX.

Importing this module registers the converters with skl2onnx.
"""

try:
    from ._convert import to_onnx
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"skcredal.onnx needs {error.name}. Install skcredal with its extra: "
        'pip install ".[onnx]".',
        name=error.name,
    ) from error

__all__ = ["to_onnx"]
