"""The ways in which a file may store its weights."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from tflite_cases import Kind, floats, integers, normal
from tflite_models import Graph, assemble, constant, given, op, pack, result, run_litert, write

import webnn
from webnn.backend import pack_four_bit
from webnn.testing import relative_error

DEVICES = [device.id for device in webnn.devices() if device.precision != "float16"]


def ours(path, graph, device="reference"):
    model = webnn.load(path)
    with webnn.create_context(device=device, fallback=False) as context:
        (y,) = context.compute(
            context.compile(model), dict(zip(model.inputs, graph.feeds))
        ).values()
    return y


def dense_layer(x, w):
    return op("FULLY_CONNECTED", [x, w, None], result(), "FullyConnected")


def test_float16_weights_are_widened(tmp_path):
    widen = op("DEQUANTIZE", [normal(70, 80).astype(np.float16)], result())
    graph = Graph([widen, dense_layer(floats(2, 80), *widen.outputs)])
    path = write(tmp_path, graph)
    assert relative_error(ours(path, graph), *run_litert(path, graph.feeds)) < 1e-5


def compressed(rows):
    """The segments and indices of a matrix of flags."""
    segments = np.cumsum([0, *rows.sum(1)])
    return schema.DimensionMetadataT(
        format=schema.DimensionType.SPARSE_CSR,
        arraySegmentsType=schema.SparseIndexVector.Int32Vector,
        arraySegments=schema.Int32VectorT(segments.tolist()),
        arrayIndicesType=schema.SparseIndexVector.Uint8Vector,
        arrayIndices=schema.Uint8VectorT(np.nonzero(rows)[1].tolist()),
    )


def sparse_weights(block):
    kept = normal(6 // block[0], 8 // block[1]) > 0
    blocks = normal(*kept.shape, *block) * kept[..., None, None]
    levels = [schema.DimensionMetadataT(denseSize=len(kept)), compressed(kept)]
    axes = [axis for axis in (0, 1) if block[axis] > 1]
    levels += [schema.DimensionMetadataT(denseSize=block[axis]) for axis in axes]
    layout = schema.SparsityParametersT(list(range(len(levels))), axes, levels)
    dense = blocks.transpose(0, 2, 1, 3).reshape(6, 8)
    return constant(blocks[kept], shape=[6, 8], sparsity=layout), dense


@pytest.mark.parametrize("block", [(1, 1), (1, 4), (2, 2), (3, 1)])
def test_sparse_weights_are_filled_in(tmp_path, block):
    stored, dense = sparse_weights(block)
    fill = op("DENSIFY", [stored])
    graph = Graph([fill, dense_layer(given(np.eye(8, dtype=np.float32)), *fill.outputs)])
    path = write(tmp_path, graph)
    np.testing.assert_array_equal(*run_litert(path, graph.feeds), dense.T)
    np.testing.assert_array_equal(ours(path, graph), dense.T)


def test_a_sparse_index_out_of_range_is_refused(tmp_path):
    stored, _ = sparse_weights((1, 1))
    stored.fields["sparsity"].dimMetadata[1].arrayIndices.values[0] = 8
    with pytest.raises(webnn.ValidationError, match="sparse indices are out of range"):
        webnn.load(write(tmp_path, Graph([dense_layer(floats(1, 8), stored)])))


@pytest.mark.parametrize("declared", ["INT8", "UINT8", "INT4"])
def test_quantized_weights_beside_a_float_input(tmp_path, declared):
    """LiteRT rounds the input to 8 bits for the product, so it is the less exact of the two."""
    codes, x = integers(-7, 8, 4, 32, dtype="int8"), floats(3, 32)
    stored = pack_four_bit(codes) if declared == "INT4" else codes
    w = constant(stored, (0.1, 0), shape=[4, 32])
    w.type = declared
    path = write(tmp_path, graph := Graph([dense_layer(x, w)]))
    assert relative_error(ours(path, graph), x.data @ (codes.T * 0.1)) < 1e-6
    assert relative_error(ours(path, graph), *run_litert(path, graph.feeds)) < 2e-2


def test_16_bit_activations_match_litert_within_a_step(tmp_path):
    narrow = op("QUANTIZE", [floats(1, 5, 5, 3)], result("int16", (1e-4, 0)))
    w = constant(integers(-127, 128, 2, 3, 3, 3, dtype="int8"), ([0.001, 0.002], 0))
    bias = constant(integers(-(10**6), 10**6, 2, dtype="int64"), ([1e-7, 2e-7], 0))
    unit, step = {"strideH": 1, "strideW": 1}, 1e-4
    conv = op("CONV_2D", [*narrow.outputs, w, bias], result("int16", (step, 0)), "Conv2D", **unit)
    path = write(tmp_path, graph := Graph([narrow, conv, op("DEQUANTIZE", conv.outputs, result())]))
    assert np.abs(ours(path, graph) - run_litert(path, graph.feeds)[0]).max() < 1.01 * step


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("type", ["int8", "uint8"])
def test_a_quantized_convolution_runs_on_every_device(tmp_path, type, device):
    k, options = Kind(type), {"strideH": 1, "strideW": 1, "fusedActivationFunction": 3}
    conv = op("CONV_2D", [k.x(1, 9, 9, 8), *k.weights(16, 3, 3, 8)], k.y(), "Conv2D", **options)
    path = write(tmp_path, graph := Graph([conv]))
    (expected,) = run_litert(path, graph.feeds)
    assert np.abs(ours(path, graph, device).astype(int) - expected).max() <= 1


def test_weights_may_follow_the_flatbuffer(tmp_path):
    w, x, offset = normal(4, 8), floats(2, 8), 4097
    model = assemble(graph := Graph([dense_layer(x, w)]))
    model.buffers[1] = schema.BufferT(offset=offset, size=w.nbytes)
    (path := tmp_path / "model.tflite").write_bytes(pack(model).ljust(offset) + w.tobytes())
    assert relative_error(ours(path, graph), x.data @ w.T) < 1e-6


def test_quantization_in_blocks_is_refused(tmp_path):
    blocks = schema.QuantizationParametersT(detailsType=2, details=schema.BlockwiseQuantizationT())
    w = constant(integers(-7, 8, 4, 32, dtype="int8"), quantization=blocks)
    with pytest.raises(webnn.NotSupportedError, match="per tensor or per channel"):
        webnn.load(write(tmp_path, Graph([dense_layer(floats(1, 32), w)])))
