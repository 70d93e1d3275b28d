"""Exported files on ONNX Runtime as it comes, with none of the backend's settings."""

import webnn
from webnn_onnx.runtime import library


def stock_session(path):
    """A function from the file's inputs to its outputs."""
    options = library().SessionOptions()
    options.intra_op_num_threads = 1
    session = library().InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [each.name for each in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs)))


class StockRuntime:
    """Stands where a context does, and computes each model from its exported file."""

    def __init__(self, folder):
        self._path = folder / "model.onnx"

    def compile(self, model, simplify=False):
        webnn.save(model, self._path)
        return stock_session(self._path)

    def compute(self, graph, inputs):
        return graph(inputs)
