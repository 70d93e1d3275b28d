"""Small ONNX files for the importer's tests, written in ONNX's text syntax."""

import numpy as np
import onnx
import onnx.parser

import webnn


def parse(text, opset=21, **weights):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>\n'
    model = onnx.parser.parse_model(header + text)
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def write(folder, model):
    path = folder / "model.onnx"
    path.write_bytes(model.SerializeToString())
    return path


def run(model, inputs):
    context = webnn.create_context(backend="reference")
    return context.compute(context.compile(model), inputs)


def operators(model):
    return [node.operator.name for node in model.nodes]
