"""From a module to a `Model`, through `torch.export`."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import GraphModule, Node
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_unflatten

import webnn
from webnn.backend import describe
from webnn_torch._aliasing import MemoryUse
from webnn_torch._composites import insert_stand_ins
from webnn_torch._conditions import assumed_conditions, within_conditions
from webnn_torch._lowering import Lowering
from webnn_torch._plan import Plan
from webnn_torch._small_sizes import Arguments, wrong_small_sizes
from webnn_torch._tracing import decompositions, is_empty, tidy
from webnn_torch._weights import Snapshot


def export(
    module: torch.nn.Module,
    example_inputs: torch.Tensor | Sequence[Any] | Mapping[str, Any],
    *,
    dynamic_shapes: Any = None,
) -> webnn.Model:
    """The module as it is now, as a model for any device.

    `example_inputs` is one tensor, the positional arguments, or the keyword arguments. Inputs are
    named after the parameters of `forward`. Outputs are named after their keys or fields, else
    "output", or "output_0" and so on. All operators without a conversion are listed in one error.

    Shapes are those of the examples, but for the axes that `dynamic_shapes` frees. It takes what
    `torch.export.export` takes, and each `torch.export.Dim` keeps its name.
    """
    if not isinstance(module, torch.nn.Module):
        raise webnn.ValidationError(f"module is a {type(module).__name__}; expected an nn.Module")
    module, arguments = getattr(module, "_orig_mod", module), _arguments(example_inputs)
    program = _traced(module, arguments, dynamic_shapes)
    graph, signature = program.graph, program.graph_signature
    changed = [s.target for s in signature.output_specs if s.kind != OutputKind.USER_OUTPUT]
    if changed:
        advice = "; call module.eval() first" if module.training else ""
        raise webnn.NotSupportedError(f"a model cannot change {changed} in place{advice}")

    state, inputs, weights = program.state_dict | program.constants, {}, {}
    for node, spec in zip(graph.find_nodes(op="placeholder"), signature.input_specs):
        if spec.kind != InputKind.USER_INPUT:
            tensor = state[spec.target].cpu()
            weights[node] = tensor, Snapshot(tensor)
        elif torch.is_tensor(node.meta.get("val")) and not is_empty(node):
            inputs[node.name] = node
        elif isinstance(node.meta.get("val"), torch.SymInt):
            raise webnn.NotSupportedError(f"{node.name!r} is a free integer; inputs are tensors")
    if names := _dimension_names(inputs):
        conditions = assumed_conditions(program, inputs.values())
        conditions += wrong_small_sizes(module, arguments, program, conditions)
    tidy(graph, ignored=[torch.ops.aten._assert_async, torch.ops.aten._assert_scalar])
    plan = Plan(graph, weights)
    if objection := plan.objection():
        raise objection
    model = Lowering(plan, weights, as_stored=False).model(inputs, _named_outputs(program))
    return within_conditions(model._resized(names), conditions, names) if names else model


def _dimension_names(inputs: Mapping[str, Node]) -> dict[str, webnn.Dim]:
    """For each symbol, its `torch.export.Dim`, or else INPUT:AXIS of the first axis with it."""
    given, automatic = dict[str, str](), dict[str, str]()
    for input, node in inputs.items():
        for axis, size in enumerate(node.meta["val"].shape):
            if not isinstance(size, torch.SymInt):
                continue
            environment = size.node.shape_env
            names = environment.source_name_to_debug_name
            for symbol in size.node.expr.free_symbols:
                automatic.setdefault(symbol.name, f"{input}:{axis}")
                for source in environment.var_to_sources.get(symbol, ()):
                    # A dimension that only others are derived from is a source of its own.
                    if (name := names.get(source.name, source.name)).isidentifier():
                        given.setdefault(symbol.name, name)
    return {symbol: webnn.Dim(name) for symbol, name in (automatic | given).items()}


def _arguments(example_inputs: Any) -> Arguments:
    if isinstance(example_inputs, Mapping):
        return (), dict(example_inputs)
    if isinstance(example_inputs, tuple | list):
        return tuple(example_inputs), {}
    if torch.is_tensor(example_inputs):
        return (example_inputs,), {}
    raise webnn.ValidationError(
        f"example_inputs is a {type(example_inputs).__name__}; "
        "expected a tensor, or a tuple or dictionary of arguments"
    )


def _traced(
    module: torch.nn.Module, arguments: Arguments, dynamic_shapes: Any
) -> torch.export.ExportedProgram:
    # One tensor given twice would be traced as one input.
    arguments = torch.utils._pytree.tree_map_only(torch.Tensor, torch.clone, arguments)
    try:
        with torch.no_grad():
            as_written = torch.export.export(module, *arguments, dynamic_shapes=dynamic_shapes)
            insert_stand_ins(as_written.graph_module)
            program = as_written.run_decompositions(decompositions())
            hazard = _hazard(as_written.graph_module, is_symbolic=dynamic_shapes is not None)
    except Exception as error:  # whatever the module's own code raises
        cause = describe(error).splitlines()[0]
        raise webnn.NotSupportedError(f"torch.export cannot trace the module: {cause}") from error
    if hazard:
        raise webnn.NotSupportedError(f"a model has only values, but {hazard}")
    return program


def _hazard(module: GraphModule, *, is_symbolic: bool) -> str | None:
    examples = [node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")]
    return MemoryUse(module, examples, is_symbolic=is_symbolic).hazard


def _named_outputs(program: torch.export.ExportedProgram) -> dict[str, Node]:
    leaves = program.graph.output_node().args[0]
    structure = tree_unflatten(leaves, program.call_spec.out_spec)
    outputs = {}
    for path, node in tree_flatten_with_path(structure)[0]:
        if isinstance(node, Node):
            steps = [str(getattr(s, "key", None) or keystr((s,)).strip(".[]")) for s in path]
            name = "_".join(steps if steps and not steps[0].isdigit() else ["output", *steps])
            if not torch.is_tensor(node.meta.get("val")):
                raise webnn.NotSupportedError(f"the output {name!r} is no tensor")
            if name in outputs or is_empty(node):
                fault = "is empty" if is_empty(node) else "is named twice"
                raise webnn.NotSupportedError(f"the output {name!r} {fault}")
            outputs[name] = node
    return outputs
