"""Time models that do next to no arithmetic, on the stand-in and on ONNX Runtime."""

import argparse
import importlib
import sys
from functools import partial

import numpy as np
import onnx.parser
from rounds import best_of_rounds, median_ms

MODULES = {"stand-in": "webnn_onnx.compat", "ONNX Runtime": "onnxruntime"}
HEADER = '<ir_version: 10, opset_import: ["" : 21]>'
X = np.random.default_rng(0).standard_normal((1, 8400), np.float32)
# Each model's text, its inputs, and its first output.
MODELS = {
    "relu": (
        "g (float[1, 16] x) => (float[1, 16] y) { y = Relu(x) }",
        {"x": X[:, :16]},
        np.maximum(X[:, :16], 0),
    ),
    "top-k": (
        """g (float[1, 8400] x) => (float[1, 300] y, int64[1, 300] places) <int64[1] k = {300}> {
            y, places = TopK(x, k)
        }""",
        {"x": X},
        np.sort(X)[:, ::-1][:, :300],
    ),
    "loop": (
        """g (float[1, 16] x, int64 trips) => (float[1, 16] y) {
            y = Loop(trips, "", x) <body = b (int64 trip, bool on, float[1, 16] before)
                => (bool still_on, float[1, 16] after) {
                still_on = Identity(on)
                after = Neg(before)
            }>
        }""",
        {"x": X[:, :16], "trips": np.array(1001)},
        -X[:, :16],
    ),
}


def measure(engine: str, arguments: argparse.Namespace) -> dict:
    text, inputs, expected = MODELS[arguments.model]
    ort = importlib.import_module(MODULES[engine])
    options = ort.SessionOptions()
    options.intra_op_num_threads = arguments.threads
    model = onnx.parser.parse_model(HEADER + text).SerializeToString()
    call = partial(ort.InferenceSession(model, options).run, None, inputs)
    np.testing.assert_array_equal(call()[0], expected)
    return {"ms": median_ms(call, arguments.seconds)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    meaning = "one small node, the 300 largest of 8,400, or 1,001 trips of one small node"
    parser.add_argument("model", choices=list(MODELS), help=meaning)
    results = best_of_rounds(parser, list(MODULES), measure)
    for engine, run in results.items():
        print(f"{engine}: {1000 * run['ms']:.1f} µs")
    return int(len(results) < len(MODULES))


if __name__ == "__main__":
    sys.exit(main())
