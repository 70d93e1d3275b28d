"""Cutting a model at the host's nodes, into stages that devices compile as models of their own."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from webnn import ops
from webnn._model import Model, Node, Repeatable, Value
from webnn._passes.duplicates import merged
from webnn._passes.host_nodes import lowered
from webnn._passes.rewriter import make_node
from webnn._placement.ranges import Ranges
from webnn._placement.target import Target
from webnn._system.errors import ValidationError
from webnn._types import INTEGERS, value_range
from webnn._types.dim import bounds
from webnn.ops._guards import GUARDS


@dataclass(frozen=True)
class Stages:
    """`steps` are in order: models for the device, and nodes for the host.

    An output may be any value, even an input, a constant or another output.
    """

    steps: list[Model | Node]
    outputs: list[Value]


def _cannot_fail(guard: Node, ranges: Ranges) -> bool:
    if 0 in guard.output.shape:
        return True
    low, high = ranges[guard.inputs[0]]
    if guard.operator is ops.check_divisor:
        return not low <= 0 <= high
    size = min(bounds(each)[0] for each in guard.options.sizes)
    return (-size if guard.options.from_end else 0) <= low and high < size


def for_target(model: Model, target: Target) -> Model:
    """Without the checks that cannot fail, and with what the device should do itself in pieces."""
    if not model._has_host_nodes():
        return model
    ranges, is_cpu = Ranges(model.nodes), target.device.type == "cpu"

    def wanted(node: Node) -> bool:
        if node.operator in GUARDS:
            return _cannot_fail(node, ranges)
        return not is_cpu or (node.operator is ops.top_k and node.options.count == 1)

    model = lowered(model, wanted)
    if sum(node.operator in GUARDS for node in model.nodes) > 1:
        # Each layer may compute and check the same indices anew.
        return merged(model, lambda node: node.outputs[0].data_type in INTEGERS)
    return model


def _saturated(value: Value) -> list[Node]:
    """So that reading indices back does not ask a device for a type that it lacks."""
    lowest, highest = value_range("int32")
    clamp = make_node(ops.clamp, [value], "", min_value=lowest, max_value=highest)
    return [clamp, make_node(ops.cast, [clamp.output], "", data_type="int32")]


def _with_checks_aside(model: Model, missing: Collection[str]) -> tuple[list[Node], list[Value]]:
    """Nothing reads the result of a check, and no check or copy is made needlessly."""
    nodes, same = list[Node](), dict[Value | None, Value]()
    computed, checked = set[Value](), set[object]()
    for node in model.nodes:
        if any(value in same for value in node.operands):
            node = replace(node, operands=tuple(v and same.get(v, v) for v in node.operands))
        if node.operator is ops.identity or node.operator in GUARDS:
            same[node.output] = source = node.inputs[0]
            check = node.operator, node.operands, *node.options.values()
            if node.operator is ops.identity or check in checked:
                continue
            checked.add(check)
            if source in computed and source.data_type in missing:
                nodes += _saturated(source)
                node = node._remade([nodes[-1].output, node.operands[1]], lambda size: size)
        elif not node.is_for_host:
            computed.update(node.outputs)
        nodes.append(node)
    return nodes, [same.get(value, value) for value in model.output_values.values()]


def _levels(nodes: Iterable[Node], known: Collection[str]) -> dict[Node, int]:
    """Each node runs as early as it can. At one level the device runs first, and then the host."""
    origins: dict[object, Node | None] = dict.fromkeys(known)
    levels = dict[Node, int]()
    for node in nodes:
        if twice := [name for name in node.found_names if name in origins]:
            raise ValidationError(f"{node} finds the size {twice[0]!r}, which is known already")
        names = [name for name in node.names if name not in node.found_names]
        if unknown := [name for name in names if name not in origins]:
            raise ValidationError(f"{node} needs the size {unknown[0]!r} before anything tells it")
        sources = {source for each in (*node.inputs, *names) if (source := origins.get(each))}
        if node.is_for_host:
            levels[node] = max((levels[source] for source in sources), default=-1)
        else:
            levels[node] = max((levels[each] + each.is_for_host for each in sources), default=0)
        origins.update(dict.fromkeys((*node.outputs, *node.found_names), node))
    return levels


def stages(model: Model, known: Collection[str], target: Target) -> Stages:
    """`known` names the dimensions whose sizes are known before the model runs."""
    nodes, outputs = _with_checks_aside(model, target.opened.missing_integers)
    levels, order = _levels(nodes, known), {node: index for index, node in enumerate(nodes)}
    writers = {value: node for node in nodes if not node.is_for_host for value in node.outputs}
    # What comes from weights and sizes alone is repeated in each stage, where it can be fused.
    repeated = Repeatable()
    handed_on, hosts = dict.fromkeys(outputs), defaultdict(list)
    for node in nodes:
        if node.is_for_host:
            hosts[levels[node]].append(node)
            handed_on.update(dict.fromkeys(node.inputs))
        elif not repeated.admit(node):
            computed = (v for v in node.inputs if v in writers and v not in repeated)
            handed_on.update((v, None) for v in computed if levels[writers[v]] < levels[node])
    results = defaultdict(list)
    for value in filter(writers.__contains__, handed_on):
        results[levels[writers[value]]].append(value)
    names = {value: name for name, value in model.input_values.items()}

    def stage(level: int) -> Model:
        members, inputs = set[Node](), dict[Value, None]()
        for value in (pending := list(results[level])):
            writer = writers.get(value)
            if writer is None or (levels[writer] < level and value not in repeated):
                if not value.is_constant:
                    inputs[value] = None
            elif writer not in members:
                members.add(writer)
                pending += writer.inputs
        return Model(
            {f"{names.get(value, 'value')} ({n})": value for n, value in enumerate(inputs)},
            {str(n): value for n, value in enumerate(results[level])},
            sorted(members, key=order.__getitem__),
        )

    steps: list[Model | Node] = []
    for level in sorted({*results, *hosts}):
        if results[level]:
            steps.append(stage(level))
        steps += hosts[level]
    return Stages(steps, outputs)
