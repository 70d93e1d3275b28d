"""The models that scale.py measures. Each takes the one size that grows."""

import numpy as np
import onnx
import onnx.parser

import webnn
from webnn.importing import Budget, Emitter, control

WIDTH, HEADS = 32, 2  # narrow layers, so that the count of nodes decides the cost
DECODER_HEADS = 4
LAYER_SIDE = 1024  # of a matrix, where weights are measured
FEATURES, TREE_DEPTH = 20, 8

_random = np.random.default_rng(0)


def noise(*shape):
    return (_random.random(shape, np.float32) - 0.5) / shape[0] ** 0.5


def _transformer_layer(b, x):
    """20 nodes."""
    tokens = x.shape[1]

    def dense(x):
        return x @ b.constant(noise(WIDTH, WIDTH))

    def heads(order):
        split = b.reshape(dense(x), [1, tokens, HEADS, WIDTH // HEADS])
        return b.transpose(split, permutation=order)

    scores = heads([0, 2, 1, 3]) @ heads([0, 2, 3, 1]) * 0.25
    mixed = b.transpose(b.softmax(scores, 3) @ heads([0, 2, 1, 3]), permutation=[0, 2, 1, 3])
    hidden = b.gelu(dense(b.reshape(mixed, x.shape)) + b.constant(noise(WIDTH)))
    return b.layer_normalization(x + hidden, axes=[2])


def transformer(nodes, tokens="tokens"):
    b = webnn.GraphBuilder()
    x = b.input("x", [1, tokens, WIDTH])
    for _ in range(nodes // 20):
        x = _transformer_layer(b, x)
    return b.model({"y": x})


def fixed_transformer(nodes):
    return transformer(nodes, 16)


def quantized_network(nodes):
    """Convolutions between quantizations, as a quantizer leaves them."""
    b = webnn.GraphBuilder()
    x = b.input("x", [1, WIDTH, 8, 8])

    def filled(value, data_type):
        return b.constant(np.full((1, 1, 1, 1), value, data_type))

    for _ in range(nodes // 5):
        steps = filled(0.01 + _random.random() / 100, "float32"), filled(128, "uint8")
        x = b.dequantize_linear(b.quantize_linear(x, *steps), *steps)
        stored = b.constant(_random.integers(-127, 128, (WIDTH, WIDTH, 1, 1), np.int8))
        weights = b.dequantize_linear(stored, filled(0.003, "float32"), filled(0, "int8"))
        x = b.relu(b.conv2d(x, weights))
    return b.model({"y": x})


def branching_network(nodes):
    """Every 50 nodes have a branch, a loop, and a size that depends on the data."""
    b = Emitter(Budget(0, nodes))
    x = b.input("x", [1, "tokens", WIDTH])
    for _ in range(nodes // 50):
        x = _transformer_layer(b, x)
        is_high = b.greater(b.reduce_max(x), 1)
        (x,) = control.branch(b, is_high, lambda high, x=x: [b.tanh(x) if high else b.relu(x)])
        (x,) = control.scan(b, x.shape[1] // 4, [x], lambda _, states: [b.sin(states[0])])
        x = _transformer_layer(b, x + b.non_zero(b.relu(x)).shape[1] % 2)
    return b.model({"y": x})


def _file(inputs, outputs, lines, weights=None):
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21, "com.microsoft": 1, "ai.onnx.ml": 3]>
        model ({", ".join(inputs)}) => ({", ".join(outputs)}) {{ {" ".join(lines)} }}
    """)
    for name, array in (weights or {}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def _columns(count):
    return [f"float[batch, 4] x{n}" for n in range(count)]


def joined_columns(count):
    """A table's columns side by side. A file's axes are only equal where a node needs that."""
    names = ", ".join(f"x{n}" for n in range(count))
    return _file(_columns(count), ["float[a, b] y"], [f"y = Concat<axis = 1>({names})"])


def summed_columns(count):
    """Each input's axis may broadcast against all the others."""
    lines = ["s0 = Relu(x0)", *(f"s{n} = Add(s{n - 1}, x{n})" for n in range(1, count))]
    return _file(_columns(count), [f"float[a, b] s{count - 1}"], lines)


def separate_columns(count):
    """Every input keeps a size of its own, up to the end."""
    inputs = [f"float[rows{n}, 4] x{n}" for n in range(count)]
    lines = [f"t{n} = Softmax<axis = 1>(x{n}) u{n} = Softmax<axis = 0>(t{n})" for n in range(count)]
    lines.append(f"y = Concat<axis = 0>({', '.join(f'u{n}' for n in range(count))})")
    return _file(inputs, ["float[a, b] y"], lines)


def chained_sizes(count):
    """Each length is a formula of the last: a strided convolution, and then a concat."""
    lines = [
        f"c{n} = Conv<strides = [2], pads = [1, 1]>(x{n}, w) x{n + 1} = Concat<axis = 2>(c{n}, x0)"
        for n in range(count)
    ]
    outputs = [f"float[a, b, c] x{count}"]
    return _file(["float[1, 4, length] x0"], outputs, lines, {"w": noise(4, 4, 3)})


def decoder(layers, width):
    """Its caches are joined with Concat, as in Hugging Face's exports."""
    size = width // DECODER_HEADS
    cache = f"float[batch, {DECODER_HEADS}, past, {size}]"
    inputs, outputs = [f"float[batch, tokens, {width}] x0"], [f"float[a, b, c] x{layers}"]
    lines, weights = [], {"split": [0, 0, DECODER_HEADS, size], "whole": [0, 0, width]}
    for n in range(layers):
        weights |= {f"w{part}{n}": noise(width, width) for part in "qkvo"}
        lines += [
            f"{part}a{n} = MatMul(x{n}, w{part}{n}) {part}b{n} = Reshape({part}a{n}, split)"
            f"{part}{n} = Transpose<perm = [0, 2, 1, 3]>({part}b{n})"
            for part in "qkv"
        ]
        for part in "kv":
            inputs.append(f"{cache} past_{part}{n}")
            outputs.append(f"float[a, b, c, d] present_{part}{n}")
            lines.append(f"present_{part}{n} = Concat<axis = 2>(past_{part}{n}, {part}{n})")
        lines.append(f"""
            t{n} = Transpose<perm = [0, 1, 3, 2]>(present_k{n})
            s{n} = MatMul(q{n}, t{n})
            p{n} = Softmax<axis = -1>(s{n})
            m{n} = MatMul(p{n}, present_v{n})
            r{n} = Transpose<perm = [0, 2, 1, 3]>(m{n})
            j{n} = Reshape(r{n}, whole)
            o{n} = MatMul(j{n}, wo{n})
            x{n + 1} = Add(x{n}, o{n})
        """)
    return _file(inputs, outputs, lines, weights)


def scanning_loop():
    body = """trip (int64 i, bool go, float[1, 64] h) => (bool on, float[1, 64] g, float[1, 64] s)
        { on = Identity(go) p = MatMul(h, w) g = Cos(p) s = Identity(g) }"""
    lines = [f"last, y = Loop(trips, , x) <body = {body}>"]
    inputs = ["float[1, 64] x", "int64 trips"]
    return _file(inputs, ["float[a, b, c] y"], lines, {"w": noise(64, 64)})


def sequence_loop(reads):
    """Each trip appends to a sequence. It `reads` the last element, or else carries that."""
    source = "end = Constant<value_int = -1>() e = SequenceAt(old, end)"
    body = f"""trip (int64 i, bool go, float[1, 64] h, seq(float[1, 64]) old)
        => (bool on, float[1, 64] g, seq(float[1, 64]) new) {{
        on = Identity(go) {source if reads else "e = Identity(h)"}
        p = MatMul(e, w) g = Cos(p) new = SequenceInsert(old, g) }}"""
    lines = [
        "first = SequenceConstruct(x)",
        f"last, whole = Loop(trips, , x, first) <body = {body}>",
        "y = ConcatFromSequence<axis = 0>(whole)",
    ]
    inputs = ["float[1, 64] x", "int64 trips"]
    return _file(inputs, ["float[a, b] y"], lines, {"w": noise(64, 64)})


def float_layers(megabytes):
    b = webnn.GraphBuilder()
    x = b.input("x", [1, LAYER_SIDE])
    for _ in range(round(megabytes * 1e6 / (4 * LAYER_SIDE**2))):
        x = b.tanh(x @ b.constant(noise(LAYER_SIDE, LAYER_SIDE)))
    return b.model({"y": x})


def four_bit_layers(megabytes):
    side, lines, weights = 2 * LAYER_SIDE, [], {}
    count = round(megabytes * 1e6 / (side**2 // 2))
    for n in range(count):
        packed = np.frombuffer(_random.bytes(side**2 // 2), np.uint8)
        weights |= {f"w{n}": packed.reshape(side, -1, 16), f"s{n}": noise(side * side // 32)}
        lines.append(f"""
            p{n} = com.microsoft.MatMulNBits<K = {side}, N = {side}, bits = 4, block_size = 32>
                (x{n}, w{n}, s{n})
            x{n + 1} = Tanh(p{n})
        """)
    return _file([f"float[1, {side}] x0"], [f"float[a, b] x{count}"], lines, weights)


def forest(trees):
    model = _file([f"float[rows, {FEATURES}] x"], ["float[a, b] y"], [])
    size = 2 ** (TREE_DEPTH + 1) - 1
    tree, node = np.divmod(np.arange(trees * size), size)
    is_leaf = node >= size // 2
    attributes = {
        "nodes_treeids": tree,
        "nodes_nodeids": node,
        "nodes_featureids": _random.integers(0, FEATURES, len(node)),
        "nodes_values": _random.random(len(node)) - 0.5,
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_truenodeids": np.where(is_leaf, 0, 2 * node + 1),
        "nodes_falsenodeids": np.where(is_leaf, 0, 2 * node + 2),
        "target_treeids": tree[is_leaf],
        "target_nodeids": node[is_leaf],
        "target_ids": 0 * node[is_leaf],
        "target_weights": _random.random(is_leaf.sum()),
    }
    lists = {name: array.tolist() for name, array in attributes.items()}
    model.graph.node.append(
        onnx.helper.make_node(
            "TreeEnsembleRegressor", ["x"], ["y"], domain="ai.onnx.ml", n_targets=1, **lists
        )
    )
    return model


def save_encoder(path, most_tokens):
    """MiniLM's shape with more positions, as PyTorch exports it."""
    import torch
    import transformers

    config = transformers.BertConfig(
        hidden_size=384,
        num_hidden_layers=6,
        num_attention_heads=12,
        intermediate_size=1536,
        max_position_embeddings=most_tokens,
    )

    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.bert = transformers.BertModel(config, add_pooling_layer=False)

        def forward(self, ids, mask):
            return self.bert(input_ids=ids, attention_mask=mask)[0]

    ids, axes = torch.tensor([[5, 6, 7, 0]]), {name: {1: "tokens"} for name in ("ids", "mask")}
    options = {"dynamic_axes": axes, "input_names": list(axes), "dynamo": False}
    torch.onnx.export(Encoder().eval(), (ids, ids.sign()), path, **options)
