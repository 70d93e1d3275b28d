"""A whole model as the graph of a file, in which branches and loops have subgraphs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from webnn import Model, NotSupportedError, ValidationError, ops
from webnn.backend import (
    Dim,
    Node,
    Shape,
    Subgraph,
    UnknownSize,
    Value,
    bound_body,
    decompose,
    substituted,
    without_empty_tensors,
)
from webnn.backend.mending import mended
from webnn_onnx._file_mends import FILE_MENDS
from webnn_onnx._lowering import Body, Dialect, Net, Port, Tensor, check, constant, translate
from webnn_onnx._lowering.host import lower_host, with_found_sizes
from webnn_onnx._lowering.recurrent import has_finite_weights, has_free_steps

FOR_FILES = Dialect(overrides=lower_host)


def _is_mishandled(piece: Node, whole: Node) -> bool:
    """Whether ONNX Runtime's optimiser would spoil this step of a quantized product.

    It rounds a MatMul's floats to 8 bits, unless the steps around it make up a QLinearMatMul. And
    it copies an int8 step with one scale past a Transpose, and then fails to load the file.
    """
    if piece.operator not in (ops.quantize_linear, ops.dequantize_linear):
        return False
    if whole.operator is ops.quantized_matmul:
        has_steps = whole.operand("a_scale") and whole.operand("output_scale")
        return not has_steps or whole.operand("bias") is not None
    if whole.operator is ops.quantized_conv2d:
        zero_point, options = piece.inputs[2], whole.options
        is_transposed = (options.input_layout, options.filter_layout) != ("nchw", "oihw")
        return is_transposed and zero_point.data_type == "int8" and zero_point.size == 1
    return False


def _in_float32(node: Node) -> Node:
    """The rules for float32 serve for float64 too."""

    def single(x: Value) -> Value:
        return Value(x.shape, "float32", x.constant) if x.data_type == "float64" else x

    operands = tuple(x and single(x) for x in node.operands)
    return replace(node, operands=operands, outputs=tuple(map(single, node.outputs)))


def _objection(node: Node) -> str | None:
    if node.operator in lower_host:
        return None
    if node.operator is ops.gru and not (has_finite_weights(node) or has_free_steps(node)):
        return "ONNX Runtime's GRU would lose a NaN in weights that are not finite constants"
    return check(_in_float32(node))


def _lowerable(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        if (reason := _objection(node)) is None:
            yield node
            continue
        try:
            pieces = decompose(node)
        except ValidationError as error:  # a piece would pass the limits on size or rank
            raise NotSupportedError(f"ONNX cannot express {node}: {reason} ({error})") from error
        except UnknownSize as error:
            raise NotSupportedError(
                f"ONNX cannot express {node} with free dimensions: {reason}, and {error}; "
                "fix that size first, with model.bind({...})"
            ) from error
        for piece in pieces:
            yield from _lowerable(decompose(piece) if _is_mishandled(piece, node) else [piece])


def translate_model(net: Net, model: Model, inputs: Sequence[Tensor]) -> list[Tensor]:
    """The tensors of the model's outputs, in order."""
    sources = dict(zip(model.input_values.values(), inputs))
    outputs = tuple(model.output_values.values())
    nodes = tuple(_lowerable(without_empty_tensors(model).nodes))
    whole = mended(Subgraph(tuple(sources), outputs, nodes), _objection, *FILE_MENDS)
    return translate(net, whole.nodes, sources, outputs)


def _port(tensor: Tensor, shape: Shape = ()) -> Port:
    return Port(tensor, [None if isinstance(size, Dim) else size for size in shape])


def _net_inside(net: Net, node: Node) -> Net:
    inner = net.for_body()
    for name, size in zip(node.options.names, node.options.sizes):
        inner.sizes.define(name, net.sizes.vector((size,)))
    return inner


def _subgraph(inner: Net, inputs: Sequence[Port], results: Sequence[Port]) -> Body:
    outputs = [Port(inner.emit("Identity", each.tensor), each.shape) for each in results]
    return Body(inputs, outputs, inner.operations(each.tensor for each in outputs))


@lower_host(ops.branch)
def _(net: Net, node: Node, condition: Tensor, *captured: Tensor) -> list[Tensor]:
    def subgraph(body: Model) -> Body:
        inner = _net_inside(net, node)
        results = translate_model(inner, bound_body(node, body), captured)
        return _subgraph(inner, [], [_port(y, out.shape) for y, out in zip(results, node.outputs)])

    first, second = map(subgraph, node.bodies)
    data_types = [output.data_type for output in node.outputs]
    results = net.emit_many(
        "If", [net.truth(condition)], data_types, then_branch=first, else_branch=second
    )
    return with_found_sizes(net, node, results)


@dataclass(frozen=True)
class _State:
    """What a Loop carries: its first value, and the body's input and output."""

    initial: Tensor
    before: Tensor
    after: Tensor
    shape: Sequence[int | str | None]


def _from_outside(node: Node, shape: Shape) -> list[int | None]:
    """A body's shape as it is seen around the node, with None for what a trip may change."""
    outer = dict(zip(node.options.names, node.options.sizes))

    def seen(size: int) -> int | None:
        try:
            return substituted(size, outer.__getitem__)
        except KeyError:
            return None

    return list(map(seen, shape))


def _collecting(net: Net, inner: Net, part: Tensor, shape: Sequence[int | None]) -> list[_State]:
    """A scan output cannot change its shape. Such parts are carried as elements, and a shape."""
    elements, sizes = Tensor(part.data_type), Tensor("int64")
    more = inner.emit("Concat", elements, inner.emit("Reshape", part, constant([-1])), axis=0)
    rows = inner.emit("Mul", sizes, constant([1] + [0] * (len(shape) - 1)))
    grown = inner.emit("Add", rows, inner.emit("Shape", part, result="int64"))
    no_rows = net.sizes.vector((0, *(0 if size is None else size for size in shape[1:])))
    return [
        _State(constant([], part.data_type), elements, more, [None]),
        _State(no_rows, sizes, grown, [len(shape)]),
    ]


def _joined(net: Net, stacked: Tensor, part: Shape) -> Tensor:
    """The shape is spelled out, since that of a scan output with no trips is unreliable."""
    trips = net.emit("Shape", stacked, result="int64", end=1)
    shape = net.emit("Mul", trips, net.sizes.vector(part[:1]))
    if len(part) > 1:
        shape = net.emit("Concat", shape, net.sizes.vector(part[1:]), axis=0)
    return net.emit("Reshape", stacked, shape, allowzero=1)


@lower_host(ops.scan, ops.loop)
def _(net: Net, node: Node, *operands: Tensor) -> list[Tensor]:
    is_scan, count = node.operator is ops.scan, node.options.carried
    if is_scan:
        limit, first = net.sizes.scalar(node.options.trips), constant(True, "bool")
    else:
        limit, first, operands = operands[0], net.truth(operands[1]), operands[2:]
    inner, body = _net_inside(net, node), bound_body(node, node.options.body)
    trip, going = Tensor("int64"), Tensor("bool")
    current = [Tensor(each.data_type) for each in operands[:count]]
    results = translate_model(inner, body, [trip, *current, *operands[count:]])
    goes_on = going if is_scan else inner.truth(results.pop(0))
    states = [
        _State(initial, before, after, _port(after, output.shape).shape)
        for initial, before, after, output in zip(operands, current, results, node.outputs)
    ]
    declared = list(node.options.body.outputs.values())[count + (not is_scan) :]
    parts = [(y, _from_outside(node, d.shape)) for y, d in zip(results[count:], declared)]
    steady = []
    for part, shape in parts:
        if None in shape:
            states += _collecting(net, inner, part, shape)
        else:
            steady.append(_port(part, tuple(shape)))  # type: ignore[arg-type]
    inputs = [_port(trip), _port(going), *(Port(each.before, each.shape) for each in states)]
    outputs = [*(Port(each.after, each.shape) for each in states), *steady]
    given = net.emit_many(
        "Loop",
        [limit, first, *(each.initial for each in states)],
        [each.tensor.data_type for each in outputs],
        body=_subgraph(inner, inputs, [_port(goes_on), *outputs]),
    )
    collected, stacked = iter(given[count : len(states)]), iter(given[len(states) :])
    joined = [
        net.emit("Reshape", next(collected), next(collected), allowzero=1)
        if None in shape
        else _joined(net, next(stacked), tuple(shape))  # type: ignore[arg-type]
        for _, shape in parts
    ]
    return with_found_sizes(net, node, [*given[:count], *joined])
