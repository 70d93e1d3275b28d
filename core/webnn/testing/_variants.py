"""Calls that exercise each operator's options, in float32 and float16."""

import math
from collections.abc import Iterator
from typing import Any

from webnn import ops
from webnn._builder.samples import sample_arguments, usual_rank
from webnn._types import FLOATS, Descriptor
from webnn.ops._definition import reordered

Arguments = dict[str, Any]

# A tuple is the shape of a float operand.
_WINDOWS: list[Arguments] = [
    {"padding": [1, 2, 0, 1]},
    {"strides": [2, 3], "padding": [1, 1, 1, 1]},
    {"dilations": [2, 1], "strides": [1, 2], "padding": [2, 1, 0, 0]},
    {"auto_pad": "same-upper", "strides": [2, 2]},
    {"auto_pad": "same-lower"},
]
_BROADCASTS = [((2, 1, 5), (3, 1)), ((), (2, 3)), ((4, 19), (19,))]


def _convolutions(transposed: bool) -> Iterator[Arguments]:
    order = "iohw" if transposed else "oihw"
    for window in _WINDOWS:
        yield {"input": (2, 3, 7, 8), "filter": (3, 3, 3, 2), **window}
    for groups, features in ((2, 6), (4, 4), (4, 8)):
        filter: tuple[int, ...] = (4, features // groups) if transposed else (features, 4 // groups)
        yield {"input": (1, 4, 5, 6), "filter": (*filter, 3, 3), "groups": groups,
               "bias": (features,), "padding": [1, 1, 1, 1], "strides": [2, 1]}  # fmt: skip
    for layout in ("hwoi", "ohwi") if transposed else ("hwio", "ohwi", "ihwo"):
        filter = reordered((4, 3, 3, 2) if transposed else (6, 2, 3, 2), order, layout)
        yield {"input": (1, 5, 6, 4), "filter": filter, "bias": (6,), "groups": 2,
               "input_layout": "nhwc", "filter_layout": layout}  # fmt: skip
    if transposed:
        strided = {"input": (1, 2, 3, 4), "filter": (2, 3, 2, 3), "bias": (3,), "strides": [3, 2]}
        yield strided | {"output_padding": [2, 1], "padding": [0, 1, 3, 0]}
        yield strided | {"output_sizes": [9, 10]}


def _pools() -> Iterator[Arguments]:
    for window in _WINDOWS:
        yield {"input": (2, 3, 7, 8), "window_dimensions": [3, 2], **window}
    image = {"input": (1, 6, 7, 3), "layout": "nhwc"}
    yield image
    yield image | {"window_dimensions": [3, 2], "strides": [2, 2], "output_shape_rounding": "ceil"}
    yield image | {"window_dimensions": [2, 2], "padding": [2, 3, 0, 2], "strides": [2, 1]}


def _recurrences(operator: ops.Operator) -> Iterator[Arguments]:
    sample = sample_arguments(operator, {"input": "float32"}, usual_rank(operator))
    full = {k: v.shape if isinstance(v, Descriptor) else v for k, v in sample.items()}
    optional = {name for name, rule in operator.operands.items() if rule.optional}
    bare = {k: v for k, v in full.items() if k not in optional}
    is_gru = operator.name.startswith("gru")
    yield bare
    yield full | {"layout": "rzn" if is_gru else "ifgo"}
    yield full | {"activations": ["tanh", "relu", "sigmoid"][: 2 if is_gru else 3]}
    if is_gru:
        yield full | {"reset_after": False}
    if "steps" in full:
        yield bare | {"direction": "backward", "return_sequence": False}
        doubled = {k: (2, *v[1:]) for k, v in full.items() if isinstance(v, tuple) and k != "input"}
        yield full | doubled | {"direction": "both"}


def _indices(*shape: int) -> Descriptor:
    return Descriptor(shape, "int32")


def _quantizations(quantized: str, other: str) -> list[Arguments]:
    return [
        {other: (4, 6), quantized: Descriptor((4, 6), kind)}
        | {"scale": blocks, "zero_point": Descriptor(blocks, kind)}
        for kind in ("int8", "uint4")
        for blocks in ((4, 1), (1, 6), (2, 3), (4, 2))
    ]


def _on(shape: tuple[int, ...], *rows: Arguments) -> list[Arguments]:
    return [{"input": shape} | row for row in rows]


_CUBE = (3, 4, 5)
_PADDING = {"beginning_padding": [0, 2, 1], "ending_padding": [2, 3, 0]}
_TABLE: dict[str, list[Arguments]] = {
    "elu": _on(_CUBE, {"alpha": -0.3}),
    "leaky_relu": _on(_CUBE, {"alpha": 2.5}),
    "linear": _on(_CUBE, {"alpha": -1.5, "beta": 0.25}),
    "hard_sigmoid": _on(_CUBE, {"alpha": -0.7, "beta": 0.3}),
    "clamp": _on(_CUBE, {}, {"min_value": -0.3}, {"max_value": 0.1, "min_value": math.nan}),
    "prelu": [{"input": a, "slope": b} for a, b in [*_BROADCASTS, ((2, 3, 3), (3,))]],
    "where": [
        {"condition": Descriptor((3, 1), "uint8"), "true_value": (2, 1, 5), "false_value": ()}
    ],
    "softmax": _on(_CUBE, {"axis": 0}, {"axis": 1}) + _on((2, 70), {"axis": 1}),
    "cumulative_sum": _on(
        _CUBE,
        *(
            {"axis": 1 + int(e), "exclusive": e, "reversed": r}
            for e in (False, True)
            for r in (False, True)
        ),
    ),
    "transpose": _on(_CUBE, {"permutation": [1, 2, 0]}, {"permutation": [0, 1, 2]}),
    "expand": _on((3, 1), {"new_shape": [2, 3, 4]}) + _on((), {"new_shape": [2, 2]}),
    "slice": _on(_CUBE, {"starts": [0, 1, 0], "sizes": [3, 3, 5], "strides": [2, 5, 3]}),
    "concat": [
        {"inputs": [(2, 1, 3), (2, 4, 3), (2, 2, 3)], "axis": 1},
        {"inputs": [(2,)], "axis": 0},
    ],
    "split": _on(_CUBE, {"splits": 2, "axis": 1}, {"splits": [2, 1, 2], "axis": 2}, {"splits": 1}),
    "pad": _on(
        _CUBE,
        *(_PADDING | {"mode": mode} for mode in ("edge", "reflection")),
        _PADDING | {"value": -2.5},
        _PADDING | {"value": -math.inf},
    ),
    "tile": _on(_CUBE, {"repetitions": [1, 3, 2]}, {"repetitions": [1, 1, 1]}),
    "reverse": _on(_CUBE, {"axes": [2, 0]}, {"axes": []}),
    "triangular": _on(
        _CUBE, *({"upper": u, "diagonal": d} for u in (False, True) for d in (-1, 2, 99))
    ),
    "gather": _on(
        _CUBE, {"indices": _indices(2, 3), "axis": 1}, {"indices": _indices(), "axis": 2}
    ),
    "gather_elements": _on(_CUBE, {"indices": _indices(3, 7, 5), "axis": 1}),
    "gather_nd": _on(_CUBE, {"indices": _indices(2, 3, 2)}, {"indices": _indices(3)}),
    "scatter_elements": _on(_CUBE, {"indices": _indices(3, 4, 2), "updates": (3, 4, 2), "axis": 2}),
    "scatter_nd": _on(
        _CUBE,
        {"indices": _indices(2, 3, 2), "updates": (2, 3, 5)},
        {"indices": _indices(3), "updates": ()},
    ),
    "matmul": [
        {"a": (2, 1, 5, 7), "b": (3, 7, 4)},
        {"a": (2, 9, 33), "b": (33, 18)},
        {"a": (1, 6), "b": (2, 6, 1)},
    ],
    "gemm": [
        {"a": (5, 3), "b": (4, 5), "a_transpose": True, "b_transpose": True},
        {"a": (3, 5), "b": (5, 4), "c": (4,), "alpha": -0.5, "beta": 2.0},
        {"a": (3, 5), "b": (5, 4), "c": (3, 1)},
        {"a": (1, 1), "b": (1, 1), "c": ()},
    ],
    "resample2d": [
        {"input": (2, 3, 4, 5), "mode": mode} | size
        for mode in ("nearest-neighbor", "linear")
        for size in (
            {"sizes": [7, 3]},
            {"scales": [1.5, 0.5], "axes": [1, 2]},
            {"sizes": [10, 1], "axes": [3, 0]},
            {"sizes": [2, 15]},
        )
    ],
    "batch_normalization": _on(
        _CUBE,
        {"mean": (4,), "variance": (4,)},
        {"mean": (5,), "variance": (5,), "bias": (5,), "axis": 2, "epsilon": 0.1},
    ),
    "instance_normalization": _on(
        (2, 3, 4, 5), {}, {"scale": (5,), "layout": "nhwc", "epsilon": 0.1}
    ),
    "layer_normalization": _on(
        _CUBE,
        {},
        {"axes": []},
        {"axes": [1], "bias": (4,), "epsilon": 0.1},
        {"axes": [2, 0], "scale": (5, 3), "bias": (5, 3)},
    ),
    "quantize_linear": _quantizations("zero_point", "input"),
    "dequantize_linear": _quantizations("input", "scale"),
}


def _rows(operator: ops.Operator) -> Iterator[Arguments]:
    name = operator.name
    if name.startswith("conv"):
        yield from _convolutions(operator is ops.conv_transpose2d)
    elif name.endswith("pool2d"):
        yield from _pools()
    elif name.startswith(("gru", "lstm")):
        yield from _recurrences(operator)
    elif name.startswith("reduce"):
        yield from _on(_CUBE, {}, {"axes": []}, {"axes": [2, 0], "keep_dimensions": True})
    elif name.startswith("arg"):
        yield from _on(_CUBE, {"axis": 1, "keep_dimensions": True}, {"axis": 2})
    elif operator.elementwise and "b" in operator.operands and not name.startswith("logical"):
        yield from ({"a": a, "b": b} for a, b in _BROADCASTS)
    yield from _TABLE.get(name, [])


def typed(row: Arguments, data_type: str) -> Arguments:
    """The row with a descriptor of that type in the place of each tuple."""

    def described(value: Any) -> Any:
        if isinstance(value, list):
            return [described(item) for item in value]
        return Descriptor(value, data_type) if isinstance(value, tuple) else value

    return {name: described(value) for name, value in row.items()}


def option_variants(operator: ops.Operator) -> Iterator[Arguments]:
    """The builder method's arguments, with a descriptor for each operand."""
    return (typed(row, data_type) for row in _rows(operator) for data_type in FLOATS)
