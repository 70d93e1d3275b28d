"""What another backend on ONNX Runtime builds on. See docs/onnxruntime.md.

Importing this module loads onnx. ONNX Runtime itself loads on the first call of `library`.
"""

from webnn_onnx._library import library
from webnn_onnx._lowering import Operation, Tensor, check, operations
from webnn_onnx._session import Session, session_options

__all__ = ["Operation", "Session", "Tensor", "check", "library", "operations", "session_options"]
