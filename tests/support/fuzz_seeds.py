"""The valid models that the fuzzer spoils. Most are those of the importers' own tests."""

import functools
import runpy
import tempfile
from pathlib import Path

import numpy as np
from host_models import MODELS

import webnn
from webnn.testing import free_dimension_cases, generated_cases

LARGEST_SEED = 20_000  # bytes

_FUNCTION = '<domain: "local", opset_import: ["": 21, "local": 1]>'
_CONSTANTS = {
    "yes": True, "zero": [0], "one": [1], "two": [2], "minus": [-1], "three": 3, "many": 40,
    "scale": np.float32(0.1), "point": np.uint8(9), "bytes": np.eye(4, 3, dtype="u1") * 7,
}  # fmt: skip
_FLOW = [
    """(bool c, float[n, 3] x) => (float[m, 3] y) {
        y = If(c) <then_branch = a () => (float[p, 3] r) { r = Concat<axis=0>(x, x) },
                   else_branch = b () => (float[q, 3] s) { s = Gather(x, zero) }> }""",
    """(float[n] x) => (float[m] y) {
        size = Shape(x) long = Greater(size, two)
        shape = If(long) <then_branch = a () => (int64[1] r) { r = Mul(size, two) },
                          else_branch = b () => (int64[1] s) { s = Div(size, two) }>
        y = ConstantOfShape(shape) }""",
    *(
        f"""(float[n] x, int64 count) => (float[n] y, float[m, n] all) {{
        y, all = Loop({trips}, yes, x) <body = b (int64 i, bool c, float[n] s)
            => (bool d, float[n] next, float[n] part) {{
            d = Identity(c) step = Cast<to=1>(i) next = Add(s, step) part = Neg(next) }}> }}"""
        for trips in ("count", "three", "many")
    ),
    """(float[1] x, int64[1] most) => (float[n] y) {
        y = Loop("", yes, x) <body = b (int64 i, bool c, float[m] s) => (bool d, float[k] next) {
            next = Concat<axis=0>(s, x) size = Shape(next) d = Less(size, most) }> }""",
    """(float[2] start, float[2, n] x) => (float[2] y, float[2, n] all) {
        y, all = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
            scan_output_axes=[-1], scan_output_directions=[1],
            body = b (float[2] s, float[2] e) => (float[2] next, float[2] part) {
                next = Sub(e, s) part = Abs(next) }>(start, x) }""",
    """(float[n] x) => (float[m] y, int64 length) {
        none = SequenceEmpty()
        all = Loop(many, yes, none) <body = b (int64 i, bool c, seq(float) s)
            => (bool d, seq(float) next) {
            d = Identity(c) odd = Cast<to=9>(i) end = Unsqueeze(i, zero)
            next = If(odd) <then_branch = a () => (seq(float) r) {
                    head = Slice(x, zero, end) r = SequenceInsert(s, head) },
                else_branch = e () => (seq(float) q) { q = Identity(s) }> }>
        y = ConcatFromSequence<axis=0>(all) length = SequenceLength(all) }""",
    """(float[2, 3] a, float[2, n] b, int64 i) => (float[2, k] y, float[2, m] z) {
        s = SequenceConstruct(a, b, a) y = SequenceAt(s, i)
        longer = SequenceInsert(s, b, i) shorter = SequenceErase(longer, three)
        z = ConcatFromSequence<axis=1>(shorter) }""",
    """(float[n] x) => (float[m] y) {
        pieces = SplitToSequence(x, three)
        sums = SequenceMap<body = b (float[p] e) => (float r) {
            r = ReduceSum<keepdims=0>(e) }>(pieces)
        y = ConcatFromSequence<axis=0, new_axis=1>(sums) }""",
    """(float[n] x, int64[1] k) => (int64[1, a] at, float[a] kept, float[b] values, float[c] best) {
        at = NonZero(x) set = Cast<to=9>(x) kept = Compress(x, set)
        values, firsts, numbers = Unique<sorted=0>(x) best, ranks = TopK(x, k) }""",
    """(float[n, 4] x, int64[1] k) => (float[a, b] y, int64[c] z) {
        rows = Shape<end=1>(x) more = Add(rows, k) half = Div(more, two) rest = Mod(more, two)
        ends = Concat<axis=0>(rest, zero, half, one) padded = Pad(x, ends)
        y = Slice(padded, one, minus, zero, two) last = Squeeze(more) z = Range(three, last, three)
    }""",
    f"""(float[n, 4] x) => (float[n, 4] y) {{ a = local.F<by=0.5>(x) y = local.G(a, x) }}
    {_FUNCTION} F <by> (p) => (q) {{ q = LeakyRelu<alpha: float = @by>(p) }}
    {_FUNCTION} G (p, r) => (q) {{ s = local.F<by=2.0>(p) t = Softmax(s) q = Mul(t, r) }}""",
    """(float[n, 4] x) => (float[n, 3] y, uint8[n, 3] z, int32[n, 3] sums) {
        q = QuantizeLinear(x, scale, point) d = DequantizeLinear(q, scale, point)
        w = DequantizeLinear(bytes, scale, point) y = MatMul(d, w)
        z = QLinearMatMul(q, scale, point, bytes, scale, point, scale, point)
        e, step, mid = DynamicQuantizeLinear(x) sums = MatMulInteger(e, bytes, mid, point) }""",
]


def _tests(path):
    return runpy.run_path(str(Path(__file__).parent.parent / path))


def _classical_models():
    ml = _tests("onnx/test_import_ml.py")
    x, numbers, trees, targets = ml["X"], ml["numbers"], ml["trees"], ml["TARGETS"]
    whole = x.astype(np.int64)
    svm = {"kernel_type": "RBF", "kernel_params": [0.3, 0.0, 2.0], "support_vectors": numbers(12)}
    duels = {"vectors_per_class": [2, 1, 1], "coefficients": numbers(8), "rho": numbers(3)}
    linear = {"coefficients": numbers(9), "intercepts": numbers(3), "post_transform": "SOFTMAX"}
    labels, odds = {"classlabels_ints": [7, 3, 5]}, {"prob_a": [-2.0] * 3, "prob_b": numbers(3)}
    members = ml["from_array"](np.float32([7, 3, 5, np.nan, 4, np.nan]))
    chain = ml["ensemble"]("float32", ml["GRID"], [1, 0, 4, 6, 6], membership_values=members)
    nodes = [
        *(("TreeEnsembleRegressor", [x], trees("target", each) | {"n_targets": 3})
          for each in targets.values()),
        *(("TreeEnsembleClassifier", [x], trees("class", each) | {"classlabels_strings": names})
          for each, names in ((targets["by leaf"], [*"abc"]), (lambda *_: [0], [*"ab"]))),
        *[("TreeEnsemble", [x], chain)] * 2,
        ("SVMClassifier", [x], svm | duels | labels),
        ("SVMClassifier", [x], svm | duels | labels | odds),
        ("SVMRegressor", [x], svm | {"n_supports": 4, "coefficients": numbers(4), "rho": [0.1]}),
        ("LinearClassifier", [x], linear | labels),
        ("LinearRegressor", [x], linear | {"targets": 3}),
        ("Scaler", [x], {"offset": numbers(3), "scale": numbers(3)}),
        ("Imputer", [x], {"imputed_value_floats": numbers(3), "replaced_value_float": 0.0}),
        ("OneHotEncoder", [whole], {"cats_int64s": [2, 0, -1]}),
        ("LabelEncoder", [whole], {"keys_int64s": [1, -1], "values_floats": [0.5, 2.0]}),
        ("CategoryMapper", [whole], {"cats_int64s": [0, 1], "cats_strings": ["a", "b"]}),
        ("ArrayFeatureExtractor", [x, np.int64([2, 0])], {}),
        ("FeatureVectorizer", [x, x], {"inputdimensions": [2, 4]}),
    ]  # fmt: skip
    return [ml["onnx"].load_from_string(ml["model_of"](*each, opset=5)[0]) for each in nodes]


@functools.cache
def onnx_families():
    """Control flow and the like, ONNX Runtime's own operators, and `ai.onnx.ml`."""
    from onnx_models import parse

    flow = [
        parse(f"g {text}", **{name: x for name, x in _CONSTANTS.items() if name in text})
        for text in _FLOW
    ]
    contrib = [model for model, _ in _tests("onnx/test_import_contrib.py")["CASES"].values()]
    return flow, contrib, _classical_models()


@functools.cache
def onnx_standard_cases():
    """Those of the onnx package, in a list for each operator."""
    from onnx_node_cases import node_cases

    by_operator = {}
    for name, case in sorted(node_cases().items()):
        if case.model.ByteSize() < LARGEST_SEED:
            kind = "expanded" if "expanded" in name else case.model.graph.node[0].op_type
            by_operator.setdefault(kind, []).append(case)
    return list(by_operator.values())


@functools.cache
def tflite_families():
    """Each model is a list of subgraphs."""
    from tflite_cases import CASES, custom_layer, detection, floats, lstm, normal
    from tflite_models import Graph

    free, integer = _tests("tflite/test_free_dimensions.py"), _tests("tflite/test_lstm.py")
    chains = [free["Chain"]() for _ in free["CASES"]]
    for chain, grow in zip(chains, free["CASES"].values()):
        grow(chain)
    hybrid = lstm(peepholes=True, projected=True)
    for index in integer["MATRICES"]:
        integer["quantize"](hybrid.inputs[index], "int8", 1 / 32)
    window = 1, 2, 2, 2, 2, 0, 0, 0, 0, 0
    pool = custom_layer("MaxPoolingWithArgmax2D", [floats(1, 4, 6, 3)], [(1, 2, 3, 3)] * 2, *window)
    image = [floats(2, 4, 5, 3), normal(2, 2, 2, 3), normal(2)]
    layers = [
        [detection()],
        [detection("uint8", use_regular_nms=True, detections_per_class=2)],
        [hybrid],
        [pool, custom_layer("MaxUnpooling2D", pool.outputs, [(1, 4, 6, 3)], *window)],
        [custom_layer("Convolution2DTransposeBias", image, [(2, 8, 10, 2)], 1, 2, 2)],
    ]
    every = [graphs for _, graphs in CASES]
    return (
        every,
        [graphs for name, graphs in CASES if "int8 " in name],
        [graphs for graphs in every if len(graphs) > 1],
        [graphs for name, graphs in CASES if "LSTM" in name or "SUPPRESSION" in name]
        + [[Graph(ops)] for ops in layers],
        [[Graph(chain.ops)] for chain in chains],
    )


def _imported(proto):
    return lambda: [webnn.load(proto)]


@functools.cache
def model_families():
    """Each model is a function that gives it first."""
    cases = generated_cases()
    extensions = tuple(f"{name}:" for name in webnn.ops.EXTENSIONS)
    flow, contrib, classical = ([*map(_imported, each)] for each in onnx_families())
    return (
        [case.make for case in cases],
        [case.make for case in cases if case.name.startswith(extensions)] + contrib,
        [case.make for case in free_dimension_cases()],
        MODELS + flow,
        MODELS + flow + classical,
    )


@functools.cache
def saved(make, save=webnn.save, suffix=".wnn"):
    """The bytes of the model's file."""
    with tempfile.TemporaryDirectory() as folder:
        save(make()[0], path := Path(folder) / f"seed{suffix}")
        return path.read_bytes()


def _layer():
    """Its weights fill several rows of the checksum."""
    b = webnn.GraphBuilder()
    weights = np.random.default_rng(0).standard_normal((48, 64), np.float32)
    y = b.relu(b.input("x", ["n", 48]) @ b.constant(weights))
    return [b.model({"y": y}).with_metadata({"classes": "a b"})]


@functools.cache
def models_to_compile():
    flow, contrib, classical = onnx_families()
    return [_layer, *MODELS[:6:2], *map(_imported, (flow[-1], contrib[0], classical[0]))]
