"""Small TFLite models that cover each operator, in float32, int8 and uint8."""

import itertools
import struct

import numpy as np
from flatbuffers import flexbuffers
from tflite_models import Graph, constant, given, op, result

SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6, TANH = 1, 2, 3, 4
random = np.random.default_rng(0)


def normal(*shape):
    return random.standard_normal(shape, np.float32)


def integers(low, high, *shape, dtype="int32"):
    return random.integers(low, high, shape).astype(dtype)


def floats(*shape):
    return given(normal(*shape) * 2)


def flags(*shape):
    return given(normal(*shape) > 0)


def several(count, like):
    return [result(like.type, like.steps) for _ in range(count)]


class Kind:
    """Makes the tensors of one case in float32, or in one of the quantized types."""

    def __init__(self, type):
        self.type, self.quantized = type, type != "float32"
        self.middle = 128 if type == "uint8" else 0

    def steps(self, scale, offset=0):
        return (scale, self.middle + offset) if self.quantized else None

    def _codes(self, *shape, low=-127):
        return integers(self.middle + low, self.middle + 128, *shape, dtype=self.type)

    def x(self, *shape, scale=0.03, offset=-3):
        return (
            given(self._codes(*shape), self.steps(scale, offset))
            if self.quantized
            else floats(*shape)
        )

    def positive(self, *shape):
        if self.quantized:
            return given(self._codes(*shape, low=-90), self.steps(0.03, -128))
        return given(np.abs(normal(*shape)) + 0.5)

    def y(self, scale=0.05, offset=5):
        return result(self.type, self.steps(scale, offset))

    def weights(self, *shape, axis=0):
        """A filter and its bias. int8 has a scale for each channel, and uint8 a zero point."""
        count = shape[axis]
        if not self.quantized:
            return normal(*shape), normal(count)
        scale = random.uniform(0.001, 0.003, count if self.type == "int8" else 1).astype("f")
        steps = (scale, 0 if self.type == "int8" else 120, axis)
        bias = constant(integers(-5000, 5000, count), (scale * np.float32(0.03), 0))
        return constant(self._codes(*shape), steps), bias


def convolutions(k):
    for padding, stride, dilation, activation in [
        (SAME, 1, 1, 0),
        (SAME, 2, 1, RELU6),
        (VALID, 3, 1, RELU),
        (SAME, 1, 2, RELU_N1_TO_1),
    ]:
        window = {"padding": padding, "strideH": stride, "strideW": min(stride, 2)}
        fused = window | {"fusedActivationFunction": activation}
        conv = fused | {"dilationHFactor": dilation}
        yield op("CONV_2D", [k.x(2, 8, 7, 4), *k.weights(5, 3, 2, 4)], k.y(), "Conv2D", **conv)
        inputs = [k.x(1, 8, 7, 4), *k.weights(1, 3, 2, 8, axis=3)]
        yield op("DEPTHWISE_CONV_2D", inputs, k.y(), "DepthwiseConv2D", depthMultiplier=2, **conv)
        for name in ("AVERAGE_POOL_2D", "MAX_POOL_2D", *([] if k.quantized else ["L2_POOL_2D"])):
            yield op(
                name, [k.x(1, 8, 7, 3)], None, "Pool2D", filterHeight=3, filterWidth=2, **fused
            )
    unit = {"strideH": 1, "strideW": 1}
    yield op("CONV_2D", [k.x(1, 5, 5, 6), *k.weights(4, 3, 3, 3)], k.y(), "Conv2D", **unit)
    for padding, stride, taps, size in [
        (SAME, 2, 3, 8),
        (SAME, 2, 4, 7),
        (VALID, 2, 3, 9),
        (VALID, 2, 3, 10),
        (SAME, 3, 2, 12),
    ]:
        w, bias = k.weights(2, taps, taps, 3)
        inputs = [[1, size, size, 2], w, k.x(1, 4, 4, 3), bias]
        window = {"padding": padding, "strideH": stride, "strideW": stride}
        yield op("TRANSPOSE_CONV", inputs, k.y(), "TransposeConv", **window)
    for keep in (False, True):
        inputs, options = [k.x(2, 3, 16), *k.weights(5, 16)], {"fusedActivationFunction": RELU}
        yield op("FULLY_CONNECTED", inputs, k.y(), "FullyConnected", keepNumDims=keep, **options)


def arithmetic(k):
    for name, table in [("ADD", "Add"), ("SUB", "Sub"), ("MUL", "Mul")]:
        inputs = [k.x(2, 3, 4), k.x(3, 1, scale=0.02, offset=9)]
        yield op(name, inputs, k.y(), table, fusedActivationFunction=RELU6)
    yield op("DIV", [k.x(2, 5), k.positive(5)], k.y(), "Div")
    for name in ("MAXIMUM", "MINIMUM"):
        yield op(name, [k.x(2, 5), k.x(5)])
    for name in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
        yield op(name, [k.x(20, 30), k.x(30)], result("bool"))
    for name in ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "HARD_SWISH"):
        yield op(name, [k.x(300)], k.y(0.03))
    yield op("LEAKY_RELU", [k.x(300)], k.y(), "LeakyRelu", alpha=0.2)
    yield op("PRELU", [k.x(1, 4, 4, 3), k.x(1, 1, 3, scale=0.005)], k.y())
    for approximate in (False, True):
        yield op("GELU", [k.x(300)], k.y(), "Gelu", approximate=approximate)
    yield op("LOGISTIC", [k.x(300)], k.y(1 / 256, -128))
    yield op("TANH", [k.x(300)], k.y(1 / 128, 0))
    yield op("SOFTMAX", [k.x(3, 10)], k.y(1 / 256, -128), "Softmax", beta=0.7)
    yield op("LOG_SOFTMAX", [k.x(3, 10)], k.y(16 / 256, 127))
    yield op("L2_NORMALIZATION", [k.x(3, 10)], k.y(1 / 128, 0), "L2Norm")
    for keep in (False, True):
        yield op("MEAN", [k.x(2, 4, 5, 3), [1, 2]], k.y(0.01), "Reducer", keepDims=keep)
    for name in ("SUM", "REDUCE_MAX", "REDUCE_MIN"):
        yield op(name, [k.x(2, 3, 4), [-1, 2, 0]], k.y(0.1) if name == "SUM" else None, "Reducer")
    yield op("ARG_MAX", [k.x(3, 7), [-1]], result("int64"), "ArgMax", outputType=4)
    yield op("ARG_MIN", [k.x(3, 7), 0], result("int32"), "ArgMin", outputType=2)
    yield op("TOPK_V2", [x := k.x(3, 40), 5], [*several(1, x), result("int32")])
    if k.type != "uint8":
        yield op("SQUARED_DIFFERENCE", [k.x(3, 4), k.x(4)], k.y(0.2))
        yield op("RSQRT", [k.positive(50)], k.y(0.01))
        for name in ("ABS", "ELU", "EXP"):
            yield op(name, [k.x(300)], k.y())
        for flip in (False, True):
            inputs = [k.x(2, 1, 4, 4), k.x(3, 4, 4, offset=0)]
            yield op("BATCH_MATMUL", inputs, k.y(0.2), "BatchMatMul", adjX=flip, adjY=not flip)


def movement(k):
    image = k.x(2, 4, 6, 8)
    yield op("RESHAPE", [image, [-1, 3, 2]])
    yield op("RESHAPE", [image], None, "Reshape", newShape=[8, -1])
    yield op("SQUEEZE", [k.x(1, 3, 1)], None, "Squeeze", squeezeDims=[-1])
    yield op("SQUEEZE", [k.x(1, 3, 1)], None, "Squeeze")
    yield op("EXPAND_DIMS", [image, -2])
    yield op("TRANSPOSE", [image, [3, 0, 2, 1]])
    yield op("CONCATENATION", [k.x(2, 3), k.x(2, 1)], None, "Concatenation", axis=-1)
    yield op("PACK", [k.x(2, 3), k.x(2, 3)], None, "Pack", valuesCount=2, axis=-1)
    yield op("UNPACK", [image], several(4, image), "Unpack", num=4, axis=1)
    yield op("SPLIT", [-2, image], several(3, image), "Split", numSplits=3)
    yield op("SPLIT_V", [image, [1, -1, 2], 3], several(3, image), "SplitV", numSplits=3)
    yield op("SLICE", [image, [0, 1, 2, 3], [1, -1, 3, 2]])
    yield op("SLICE", [image, given([0, 1, 2, 3]), [2, 2, 3, 2]])
    for masks in [
        {},
        {"beginMask": 1, "endMask": 6},
        {"shrinkAxisMask": 1},
        {"newAxisMask": 1},
        {"ellipsisMask": 2},
        {"ellipsisMask": 1, "newAxisMask": 4},
    ]:
        inputs = [image, [1, -1, 0], [9, -4, 5], [1, -2, 2]]
        yield op("STRIDED_SLICE", inputs, None, "StridedSlice", **masks)
    inputs = [image, [0, 1, 2, 3], [1, 2, 3, 4], [1, 1, 2, 1]]
    yield op("STRIDED_SLICE", inputs, None, "StridedSlice", offset=True)
    amounts = [[0, 0], [1, 2], [2, 0], [0, 1]]
    yield op("PAD", [image, amounts])
    yield op("PADV2", [image, amounts, k.x(1)])
    for mode in (0, 1):
        yield op("MIRROR_PAD", [image, amounts], None, "MirrorPad", mode=mode)
    yield op("TILE", [k.x(2, 3), [2, 3]])
    yield op("BROADCAST_TO", [k.x(3, 1), [2, 3, 4]])
    yield op("REVERSE_V2", [image, [-2]])
    yield op("DEPTH_TO_SPACE", [image], None, "DepthToSpace", blockSize=2)
    yield op("SPACE_TO_DEPTH", [image], None, "SpaceToDepth", blockSize=2)
    yield op("SPACE_TO_BATCH_ND", [image, [2, 3], [[1, 1], [0, 3]]])
    yield op("SPACE_TO_BATCH_ND", [k.x(2, 7, 3), [4], [[1, 0]]])
    yield op("BATCH_TO_SPACE_ND", [k.x(12, 2, 3, 2), [2, 3], [[1, 0], [1, 2]]])
    yield op("GATHER", [image, given([[0, 5], [2, 2]])], None, "Gather", axis=2)
    yield op("GATHER", [image, given([[0, 5], [2, 1]])], None, "Gather", axis=2, batchDims=1)
    yield op("GATHER_ND", [image, given([[1, 3], [0, 2]])])
    yield op("SELECT", [flags(4), x := k.x(4, 4), k.x(4, 4)], several(1, x))
    yield op("SELECT_V2", [flags(4), x := k.x(4, 4), k.x(4, 1)], several(1, x))
    for size, (corners, half) in itertools.product(
        [[8, 12], [3, 7], [1, 18]], [(0, 0), (1, 0), (0, 1)]
    ):
        options = {"alignCorners": corners, "halfPixelCenters": half}
        yield op("RESIZE_BILINEAR", [image, size], None, "ResizeBilinear", **options)
        yield op("RESIZE_NEAREST_NEIGHBOR", [image, size], None, "ResizeNearestNeighbor", **options)
    if k.quantized:
        yield op("QUANTIZE", [floats(300)], k.y(0.02))
        yield op("QUANTIZE", [k.x(300)], Kind("int8").y())
        yield op("DEQUANTIZE", [k.x(300)], result())
    if k.type == "uint8":
        yield op("CONCATENATION", [k.x(2, 3), k.x(2, 3, scale=0.01)], k.y(), "Concatenation")


def state(*shape):
    return result(shape=list(shape), isVariable=True)


def lstm(coupled=False, peepholes=False, projected=False, normalized=False, width=3, **options):
    width = width if projected else 4

    def gates(*shape, present=True, gates=4):
        wanted = [present and (gate or not coupled) for gate in range(gates)]
        return [normal(*shape) if each else None for each in wanted]

    inputs = [floats(5, 2, 6) if options.get("timeMajor") else floats(2, 5, 6)]
    inputs += gates(4, 6) + gates(4, width) + gates(4, present=peepholes, gates=3) + gates(4)
    inputs += [normal(width, 4), normal(width)] if projected else [None, None]
    inputs += [state(2, width), state(2, 4), *gates(4, present=normalized)]
    name, table = "UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM"
    return op(name, inputs, None, table, fusedActivationFunction=TANH, **options)


def unquantized(k):
    for name in ("CEIL", "COS", "FLOOR", "NEG", "ROUND", "SIGN", "SIN", "SQUARE", "ZEROS_LIKE"):
        yield op(name, [floats(3, 5)])
    for name in ("LOG", "SQRT"):
        yield op(name, [k.positive(9)])
    yield op("POW", [k.positive(9), floats(9)])
    yield op("ADD_N", [floats(4), floats(4), floats(4)])
    for name, table in [("FLOOR_DIV", ""), ("FLOOR_MOD", ""), ("DIV", "Div")]:
        yield op(name, [given(integers(-9, 9, 20, 1)), given([-3, 2, 4])], None, table)
        yield op(name, [floats(20, 1), given([-0.3, 0.7])], None, table)
    for name in ("LOGICAL_AND", "LOGICAL_OR"):
        yield op(name, [flags(4, 5), flags(5)])
    yield op("LOGICAL_NOT", [flags(9)])
    for name in ("REDUCE_ANY", "REDUCE_ALL"):
        yield op(name, [flags(9, 2), [1]], None, "Reducer")
    yield op("REDUCE_PROD", [floats(3, 4), 0], None, "Reducer")
    yield op("MEAN", [given(integers(-9, 9, 5, 4)), [1]], None, "Reducer")
    yield op("CUMSUM", [floats(3, 4), -1], None, "Cumsum", exclusive=True, reverse=True)
    for source, target in [(floats(9), "int32"), (floats(9), "bool"), (flags(9), "float32")]:
        yield op("CAST", [source], result(target))
    yield op("SHAPE", [floats(2, 3)], result("int32"), "Shape", outType=2)
    yield op("RANK", [floats(2, 3)], result("int32"))
    yield op("RANGE", [9, 1, -3])
    yield op("RANGE", [0.5, 2.0, 0.25])
    yield op("FILL", [[2, 3], given(3.0)], result())
    yield op("BROADCAST_ARGS", [[3, 1], [2, 1, 4]])
    yield op("WHERE", [normal(3, 4) > 0], result("int64"))
    yield op("ONE_HOT", [given([[0, -1], [3, 2]]), 3, 5.0, -1.0], result(), "OneHot", axis=1)
    inputs = [floats(3, 5, 2), given([2, 5, 1])]
    yield op("REVERSE_SEQUENCE", inputs, None, "ReverseSequence", seqDim=1, batchDim=0)
    yield op("DYNAMIC_UPDATE_SLICE", [floats(2, 5, 6), floats(2, 2, 3), given([1, 2, 9])])
    yield op("EMBEDDING_LOOKUP", [given([4, 0, 4]), normal(5, 3)], result())
    for scale in (0.1, [0.1, 0.2, 0.3, 0.4, 0.5]):
        table = constant(integers(-127, 128, 5, 3, dtype="int8"), (scale, 0))
        yield op("EMBEDDING_LOOKUP", [given([4, 0, 1]), table], result())
    for radius in (2, 20):
        options = {"radius": radius, "bias": 2, "alpha": 0.1, "beta": 0.75}
        name, table = "LOCAL_RESPONSE_NORMALIZATION", "LocalResponseNormalization"
        yield op(name, [floats(1, 2, 3, 7)], None, table, **options)
    for padding in (SAME, VALID):
        inputs = [floats(2, 5, 6, 4, 3), normal(3, 2, 3, 3, 4), normal(4)]
        yield op(
            "CONV_3D", inputs, None, "Conv3D", padding=padding, strideD=2, strideH=1, strideW=1
        )
    yield lstm(cellClip=0.8)
    yield lstm(coupled=True, peepholes=True, timeMajor=True)
    yield lstm(peepholes=True, projected=True, normalized=True, projClip=1.5)
    inputs = [floats(2, 5, 6), normal(4, 6), normal(4, 4), normal(4), state(2, 4)]
    yield op(
        "UNIDIRECTIONAL_SEQUENCE_RNN", inputs, None, "SequenceRNN", fusedActivationFunction=TANH
    )


def spectra():
    for shape, lengths in [((3, 1, 12), [1, 16]), ((2, 5, 9), [4, 8])]:
        for name in ("COMPLEX_ABS", "REAL", "IMAG"):
            transform = op("RFFT2D", [floats(*shape), lengths], result("complex64"))
            flat = op("RESHAPE", [*transform.outputs, [shape[0], -1]])
            yield [Graph([transform, flat, op(name, flat.outputs, result())])]


def control():
    def scalar(type="float32"):
        return given(np.ones(1, type))

    for condition in (given([True]), given([False]), constant([False])):
        choice = {"thenSubgraphIndex": 1, "elseSubgraphIndex": 2}
        branches = [Graph([op(name, [floats(3)])]) for name in ("NEG", "SIN")]
        yield [
            Graph([op("IF", [condition, floats(3)], result(shape=[3]), "If", **choice)]),
            *branches,
        ]
    outputs, graphs = [result("int32"), result()], {"condSubgraphIndex": 1, "bodySubgraphIndex": 2}
    loop = op("WHILE", [[0], floats(1)], outputs, "While", **graphs)
    goes_on = op("LESS", [scalar("int32"), [4]], result("bool"))
    count, step = op("ADD", [scalar("int32"), [1]], None, "Add"), op("COS", [scalar()])
    body = Graph([count, step], outputs=count.outputs + step.outputs)
    yield [Graph([loop]), Graph([goes_on], [goes_on.inputs[0], scalar()]), body]
    options = {"name": "wave", "decompositionSubgraphIndex": 1, "compositeAttributes": [0, 0, 1]}
    composite = op("STABLEHLO_COMPOSITE", [floats(3)], None, "StableHLOComposite", **options)
    yield [Graph([composite]), Graph([op("SIN", [floats(3)])])]


def shape_arithmetic():
    """How the converter writes x.reshape(len(x), -1) when the batch is free."""
    shape = op("SHAPE", [x := floats(2, 3, 4)], result("int32"), "Shape", outType=2)
    batch = op(
        "STRIDED_SLICE", [*shape.outputs, [0], [1], [1]], None, "StridedSlice", shrinkAxisMask=1
    )
    packed = op("PACK", [*batch.outputs, -1], None, "Pack", valuesCount=2)
    return [Graph([shape, batch, packed, op("RESHAPE", [x, *packed.outputs])])]


def bidirectional_lstms():
    # With a batch first and merged outputs, LiteRT reads the second sample's state amiss.
    for time_major, merged in (True, True), (False, False):
        forward, backward = (lstm(peepholes=True, timeMajor=time_major).inputs for _ in range(2))
        inputs = [*forward[:18], *backward[1:18], *forward[18:20], *backward[18:20], *[None] * 9]
        options = {"timeMajor": time_major, "mergeOutputs": merged, "fusedActivationFunction": TANH}
        outputs = [result() for _ in range(1 if merged else 2)]
        name, table = "BIDIRECTIONAL_SEQUENCE_LSTM", "BidirectionalSequenceLSTM"
        yield op(name, inputs, outputs, table, **options)


def suppression(*limits):
    corners = random.random((40, 2), np.float32)
    boxes = given(np.hstack([corners, corners + random.random((40, 2), np.float32)]))
    outputs = [result("int32"), *[result()] * (len(limits) - 3), result("int32")]
    inputs = [boxes, given(random.random(40, np.float32)), *limits]
    return op(f"NON_MAX_SUPPRESSION_V{len(limits) + 1}", inputs, outputs)


def sizes_from_data():
    yield op("WHERE", [flags(4, 5)], result("int64"))
    for x in given(integers(0, 6, 20)), given(integers(0, 6, 20, dtype="float32")):
        yield op("UNIQUE", [x], [result(x.type), result("int32")], "Unique", idxOutType=2)
    for k in given(3), 300:
        yield op("TOPK_V2", [floats(2, 400), k], [result(), result("int32")])
    for target in [2, 6], [-1, 3]:
        yield op("RESHAPE", [floats(12), given(target)])
    for make in given, constant:
        yield op("SEGMENT_SUM", [floats(4, 3), make([0, 0, 1, 2])])
        inputs = [given([[1, 0], [0, 2], [1, 0]]), floats(3, 2), make([2, 3, 2])]
        yield op("SCATTER_ND", inputs, result())
    yield op("FILL", [given([2, 3]), 1.5], result())
    yield op("TILE", [floats(2, 3), given([2, 1])])
    yield op("BROADCAST_TO", [floats(3), given([2, 3])])
    yield op("PAD", [floats(2, 3), given([[1, 0], [2, 3]])])
    yield op("SLICE", [floats(5, 6), given([1, 2]), given([-1, 3])])
    yield op("SLICE", [floats(5, 6), given([1, 2]), [-1, 3]])
    yield op(
        "STRIDED_SLICE",
        [floats(5, 6), given([1, -2]), given([-1, 0]), [2, -1]],
        None,
        "StridedSlice",
    )
    yield op("SPLIT_V", [floats(7), given([2, -1]), 0], [result(), result()], "SplitV", numSplits=2)
    yield op("ONE_HOT", [given([0, 2]), given(4), 1.0, 0.0], result(), "OneHot", axis=-1)
    yield op("RESIZE_BILINEAR", [floats(1, 3, 4, 2), given([5, 7])], None, "ResizeBilinear")
    yield op("RANGE", [given(9), given(-2), given(-3)])
    yield op("RANGE", [0.5, given(3.0), 0.75])
    for limits in (30, 0.3, 0.2), (5, 0.0, 0.0), (given(4), given(0.5), given(0.1)), (3, 0.5, 2.0):
        yield suppression(*limits)
    for sigma in 0.0, 0.25:
        yield suppression(35, 0.6, 0.2, sigma)


def data_control():
    def scalar(type="float32"):
        return given(np.ones(1, type))

    for taken in True, False:  # the branches give different shapes
        choice = {"thenSubgraphIndex": 1, "elseSubgraphIndex": 2}
        branches = [Graph([op("TILE", [floats(3), [count]])]) for count in (1, 2)]
        yield [Graph([op("IF", [given([taken]), floats(3)], result(), "If", **choice)]), *branches]
    for trips in 0, 3:  # a state doubles in length, and another is only handed on
        outputs = [result("int32"), result(), result("int32")]
        graphs = {"condSubgraphIndex": 1, "bodySubgraphIndex": 2}
        loop = op("WHILE", [[0], floats(1), given([trips])], outputs, "While", **graphs)
        test = op("LESS", [scalar("int32"), scalar("int32")], result("bool"))
        count, grown = op("ADD", [scalar("int32"), [1]], None, "Add"), op("TILE", [scalar(), [2]])
        limit = scalar("int32")
        yield [
            Graph([loop], outputs=outputs[:2]),
            Graph([test], [test.inputs[0], scalar(), test.inputs[1]]),
            Graph(
                [count, grown],
                [count.inputs[0], grown.inputs[0], limit],
                [*count.outputs, *grown.outputs, limit],
            ),
        ]
    found = op(
        "UNIQUE", [given([3, 3, 5])], [result("int32"), result("int32")], "Unique", idxOutType=2
    )
    first = op("REDUCE_MIN", [found.outputs[0], [0]], None, "Reducer")
    packed = op("PACK", [*first.outputs, -1, 2], None, "Pack", valuesCount=3)
    yield [Graph([found, first, packed, op("RESHAPE", [floats(24), *packed.outputs])])]


def detection(type="float32", background=1, **options):
    """Quantized scores tie often, and some equal the threshold."""

    def stored(make, values, scale, zero_point=0):
        if type == "float32":
            return make(values.astype(type))
        return make(np.clip(values / scale + zero_point, 0, 255).astype(type), (scale, zero_point))

    inputs = [
        stored(given, normal(1, 60, 6), 1 / 32, 128),
        stored(given, random.random((1, 60, 4 + background)) ** 3, 1 / 256),
        stored(constant, random.uniform(0.2, 0.8, (60, 4)), 1 / 256),
    ]
    usual = {
        "max_detections": 10, "max_classes_per_detection": 1, "num_classes": 4, "y_scale": 10.0,
        "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0, "nms_score_threshold": 0.5,
        "nms_iou_threshold": 0.4,
    }  # fmt: skip
    each = op("TFLite_Detection_PostProcess", inputs, [result() for _ in range(4)])
    each.packed = bytes(flexbuffers.Dumps(usual | options))
    return each


def custom_layer(name, inputs, outputs, *options):
    each = op(name, inputs, [result(shape=list(shape)) for shape in outputs])
    each.packed = struct.pack(f"<{len(options)}i", *options)
    return each


def _cases():
    for kind in map(Kind, ("float32", "int8", "uint8")):
        families = convolutions, arithmetic, movement, *([] if kind.quantized else [unquantized])
        for each in itertools.chain(*(family(kind) for family in families)):
            yield f"{kind.type} {each.name} ", [Graph([each])]
    later = [[Graph([each])] for each in (*bidirectional_lstms(), *sizes_from_data())]
    for graphs in (*spectra(), *control(), shape_arithmetic(), *data_control(), *later):
        yield f"{graphs[0].ops[0].name} ", graphs


CASES = list(_cases())  # each is a name and the model's subgraphs
