"""The network of OpenCV's DNN module, on any device of webnn. The names are OpenCV's."""

from webnn_opencv._async import AsyncArray
from webnn_opencv._net import Net, readNet

__all__ = ["AsyncArray", "Net", "readNet"]
