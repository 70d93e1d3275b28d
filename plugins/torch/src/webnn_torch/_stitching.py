"""An ATen graph with its convertible parts replaced by calls to compiled graphs."""

import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

import webnn
from webnn_torch._lowering import Lowering, Weights
from webnn_torch._plan import Plan
from webnn_torch._tensors import as_array, memory_order


class Part(torch.nn.Module):  # type: ignore[misc]
    """One WebNN graph, which reads and writes PyTorch's own memory."""

    def __init__(
        self, context: webnn.Context, lowering: Lowering, inputs: list[Node], outputs: list[Node]
    ) -> None:
        super().__init__()
        model = lowering.model({n.name: n for n in inputs}, {n.name: n for n in outputs})
        self._context, self._graph = context, context.compile(model)
        self._inputs = [(node.name, memory_order(node.meta["val"])) for node in inputs]
        self._outputs = [
            (node.name, memory_order(value), value.shape, value.stride(), value.dtype)
            for node in outputs
            for value in [node.meta["val"]]
        ]

    def forward(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        inputs = {n: as_array(x).transpose(order) for (n, order), x in zip(self._inputs, tensors)}
        results, out = [], {}
        for name, order, shape, strides, dtype in self._outputs:
            results.append(torch.empty_strided(shape, strides, dtype=dtype, device="cpu"))
            out[name] = as_array(results[-1]).transpose(order)
        self._context.compute(self._graph, inputs, out=out)
        return results


def _stages(plan: Plan) -> list[list[Node]]:
    """Even stages run in PyTorch and odd ones in WebNN, each node as early as it can.

    PyTorch's nodes keep their order, so that random numbers are drawn as in eager mode.
    """
    levels: dict[Node, int] = {}
    stages: dict[int, list[Node]] = defaultdict(list)
    latest = 0
    for node in plan.graph.nodes:
        if plan.is_free(node):
            continue
        level = max((levels[source] for source in plan.sources(node)), default=0)
        if node in plan.accepted:
            level |= 1
        else:
            latest = level = max(level + level % 2, latest)
        levels[node] = level
        stages[level].append(node)
    return [stages[level] for level in range(max(stages) + 1)]


def stitched(plan: Plan, weights: Weights, context: webnn.Context) -> Callable[..., Sequence[Any]]:
    """A function of the graph's placeholders. Only the caller's arguments keep weights alive."""
    graph, stages, copies = Graph(), _stages(plan), dict[Node, Node]()
    members: dict[str, Any] = {}
    reads = [{source for node in stage for source in plan.sources(node)} for stage in stages]
    for level, stage in enumerate(stages):
        if level % 2 == 0:
            free = plan.ancestry(stage, lambda node: node not in copies)
            for node in (node for node in free if node not in copies):
                copies[node] = graph.node_copy(node, copies.__getitem__)
                if node.op == "get_attr":
                    members[node.target] = operator.attrgetter(node.target)(
                        plan.graph.owning_module
                    )
            continue
        wanted = set().union(*reads[level + 1 :])
        if outputs := [node for node in stage if node in wanted]:
            inputs = sorted(reads[level] - set(stage))
            name = f"webnn_part_{level}"
            members[name] = Part(context, Lowering(plan, weights, as_stored=True), inputs, outputs)
            call = graph.call_module(name, tuple(copies[node] for node in inputs))
            for index, node in enumerate(outputs):
                copies[node] = graph.call_function(operator.getitem, (call, index))
    function: Callable[..., Sequence[Any]] = GraphModule(members, graph)
    return function
