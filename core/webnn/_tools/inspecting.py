"""What a model costs, and where it would run, found without compiling it."""

import math
import warnings
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from webnn import ops
from webnn._model import Model, Node, Value, free_names
from webnn._placement import Placement, host_placement
from webnn._placement.stages import for_target, stages
from webnn._reference.table import kernels
from webnn._runtime.compilation import Compilation
from webnn._runtime.context import Context
from webnn._runtime.report import Report
from webnn._runtime.routine import bound_body
from webnn._runtime.sizing import Sizing
from webnn._runtime.strategy import ONCE, Strategy
from webnn._system.errors import FallbackWarning, NotSupportedError
from webnn._types import Descriptor
from webnn._types.binding import dimensions_of
from webnn._types.dim import Dim, Size, namesake, public_name, substituted, substitution
from webnn.ops._definition import reordered
from webnn.ops._guards import GUARDS


class Planned(NamedTuple):
    """The model as `compile` would place it, its nodes' records, and the graph's report.

    Checks and the host's conversions have no record. Those of bodies are only in the report.
    """

    model: Model
    placement: dict[Node, Placement]
    report: Report


def as_named(size: Size) -> Size:
    """A size in the names that its file gave, which may give one name to several axes."""
    return substituted(size, lambda name: Dim(public_name(name)))


def shown(tensor: Descriptor) -> Descriptor:
    return Descriptor(tuple(map(as_named, tensor.shape)), tensor.data_type)


def flops(node: Node) -> Size:
    """Two for each multiply-add, one for each element of other arithmetic, none for a move."""
    if node.operator in (ops.shape, ops.range) or node.operator.is_host:
        return 0
    operator, options, x, y = node.operator, node.options, node.inputs[0], node.output
    if operator in (ops.conv2d, ops.quantized_conv2d):
        return 2 * y.size * math.prod(reordered(node.inputs[1].shape, options.filter_layout, "ihw"))
    if operator is ops.conv_transpose2d:
        return 2 * x.size * math.prod(reordered(node.inputs[1].shape, options.filter_layout, "ohw"))
    if operator in (ops.matmul, ops.gemm, ops.quantized_matmul):
        return 2 * y.size * x.shape[0 if options.get("a_transpose") else -1]
    if operator is ops.attention:  # both products, with the keys that are hidden
        return 2 * (x.size + y.size) * node.inputs[1].shape[2]
    if "hidden_size" in options:
        return 2 * math.prod(x.shape[:-1]) * (node.inputs[1].size + node.inputs[2].size)
    if "window_dimensions" in options:
        return math.prod((y.size, *options.window_dimensions))
    return 0 if kernels[operator].moves_only else Dim.max(x.size, y.size)


def _costs_inside(node: Node) -> Iterator[tuple[Node, Size]]:
    outer = dict(zip(node.options.names, node.options.sizes))
    resize = substitution(lambda name: outer.get(name, Dim(name)))
    runs = node.options.get("trips", 1)
    if node.operator is ops.loop:
        runs = namesake("trips", node.options.place)
    for body in node.bodies:
        yield from ((inner, runs * resize(cost)) for inner, cost in costs(body))


def costs(model: Model) -> Iterator[tuple[Node, Size]]:
    """Each node with its flops, also those of both branches and of all the trips of a loop."""
    for node in model.nodes:
        yield node, flops(node)
        if node.bodies:
            yield from _costs_inside(node)


class _Planner:
    """It goes the way of `Context.compile`, and stops short of each device's compiler."""

    def __init__(self, context: Context) -> None:
        self.target, self._may_fall_back = context._require_alive(), context._fallback
        self.report, self.placement = Report(), dict[Node, Placement]()
        fallbacks = context._fallbacks if context._fallback else None
        self._prepare = partial(
            Compilation, primary=self.target, fallbacks=fallbacks, simplify=True
        )

    def _compilation(self, model: Model) -> tuple[Compilation | None, str]:
        """With a remark. Where the device compiles for each set of sizes, it is for a sample."""
        if not free_names(model):
            return self._prepare(model), ""
        device = self.target.device.id
        strategy = Strategy(self.target, self._prepare, Sizing.of(model))
        with suppress(NotSupportedError):
            return strategy.for_all_sizes(model, guesses=True)[0], ONCE
        if (sample := strategy.at_sample(model)) is None:
            return None, f"{device} needs the sizes of a part to place it, so this plan omits it."
        compilation, sizes = sample
        facts = dict.fromkeys(f"{public_name(name)} is {size}" for name, size in sizes.items())
        return compilation, (
            f"{device} compiles the model for each new set of sizes. "
            f"This plan is for the case where {' and '.join(facts)}."
        )

    def on_devices(self, model: Model) -> Model | None:
        """As it is placed, or None if no sizes were found at which it is valid."""
        part = self.report.part()
        compilation, part.remark = self._compilation(model)
        if compilation is None:
            return None
        plan = compilation.plan
        self.placement.update(
            zip(dict.fromkeys(plan.origins.values()), plan.placement, strict=True)
        )
        part.update(self.target, plan.placement, [each for each, _ in compilation.partitions()])
        return compilation.model

    def _on_host(self, node: Node) -> None:
        if node.operator in GUARDS:
            self.report.checks += 1
            return
        self.placement[node] = record = host_placement(node, self.target, self._may_fall_back)
        self.report.part().update(self.target, [record], [])
        for body in node.bodies:
            inner = for_target(bound_body(node, body), self.target)
            self.in_stages(inner, free_names(inner))

    def in_stages(self, model: Model, known: Collection[str]) -> Model:
        """The stages are joined again, to be drawn. Simplifying has replaced their ports."""
        staged, nodes = stages(model, known, self.target), list[Node]()
        same = dict[Value | None, Value]()

        def add(node: Node) -> None:
            nodes.append(replace(node, operands=tuple(v and same.get(v, v) for v in node.operands)))
            if node in self.placement:
                self.placement[nodes[-1]] = self.placement.pop(node)

        for step in staged.steps:
            if isinstance(step, Node):
                self._on_host(step)
                add(step)
                continue
            placed = self.on_devices(step) or step
            for name, value in placed.input_values.items():
                same[value] = same.get(step.input_values[name], step.input_values[name])
            for node in placed.nodes:
                add(node)
            same.update((step.output_values[name], y) for name, y in placed.output_values.items())
        outputs = {name: same.get(y, y) for name, y in zip(model.outputs, staged.outputs)}
        return Model(model.input_values, outputs, nodes)


def planned(context: Context, model: Model) -> Planned:
    planner = _Planner(context)
    model = for_target(model, planner.target)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FallbackWarning)
        with planner.report.assembling(planner.target):
            if model._has_host_nodes():
                known = dimensions_of(model.inputs)
                model = planner.in_stages(model, known)
            elif placed := planner.on_devices(model):
                model = placed
            else:
                raise NotSupportedError(
                    f"{context.device.id} needs the sizes of {model.inputs}; fix them with --shape"
                )
    return Planned(model, planner.placement, planner.report)
