"""What another backend on ONNX Runtime builds on. See docs/onnxruntime.md.

Importing this module loads onnx. ONNX Runtime itself loads on the first call of `library`.
"""

from webnn_onnx._library import library
from webnn_onnx._lowering import Dialect, Net, Operation, Tensor, check, constant, operations
from webnn_onnx._session import Session, session_options

__all__ = [
    "Dialect", "Net", "Operation", "Session", "Tensor", "check", "constant", "library",
    "operations", "session_options",
]  # fmt: skip
