"""Holding an exported model to the sizes for which PyTorch's trace is valid."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import sympy
import torch
from torch.fx import Node

import webnn
from webnn import Dim
from webnn.backend import substituted
from webnn_torch._sizes import violation

_ASSUMED_LEAST = 2  # PyTorch traces as if no size were 0 or 1. `wrong_small_sizes` tries those.
_SIZE_LIMIT = 2**31


def assumed_conditions(
    program: torch.export.ExportedProgram, inputs: Iterable[Node]
) -> list[sympy.Basic]:
    """The ranges of the inputs' sizes, and the outcome of each test that the trace made of them."""
    sizes = [n for x in inputs for n in x.meta["val"].shape if isinstance(n, torch.SymInt)]
    symbols = {symbol for size in sizes for symbol in size.node.expr.free_symbols}
    conditions = []
    for symbol, limits in program.range_constraints.items():
        if limits.lower > _ASSUMED_LEAST:
            conditions.append(sympy.Ge(symbol, limits.lower))
        if limits.upper.is_Integer and limits.upper < _SIZE_LIMIT:
            conditions.append(sympy.Le(symbol, limits.upper))
    environment = sizes[0].node.shape_env
    for tests in environment.guards, *environment.deferred_runtime_asserts.values():
        conditions += [environment.replace(each.expr) for each in tests]
    # Other symbols stand for strides or for data.
    return [each for each in dict.fromkeys(conditions) if each.free_symbols <= symbols]


def _excesses(conditions: Sequence[sympy.Basic], names: Mapping[str, Dim]) -> dict[int, str]:
    """Sizes that must be 0, each with a text that states its condition."""
    excesses = dict[int, str]()
    for condition in conditions:
        text = re.sub(r"\w+", lambda word: str(names.get(word[0], word[0])), str(condition))
        try:
            excess = substituted(violation(condition), names.__getitem__)
        except webnn.NotSupportedError as error:
            raise webnn.NotSupportedError(
                f"the trace holds only for {text}, which a model cannot check: {error}. "
                "Leave those axes out of dynamic_shapes"
            ) from None
        if excess != 0:
            excesses.setdefault(excess, f"traced for {text}")
    return excesses


def within_conditions(
    model: webnn.Model, conditions: Sequence[sympy.Basic], names: Mapping[str, Dim]
) -> webnn.Model:
    """Where a condition fails, `forward` may branch another way than it did in the trace.

    So an input is reshaped to a size that is its own only where the condition holds, and back.
    That is checked at each call, moves no data, and survives every file format.
    """
    if not (excesses := _excesses(conditions, names)):
        return model
    name, value = next(pair for pair in model.input_values.items() if not pair[1].is_fixed)
    b = webnn.GraphBuilder()
    x = {n: b.input(n, each.shape, each.data_type) for n, each in model.inputs.items()}[name]
    for excess, label in excesses.items():
        x = b.reshape(x, [size + excess for size in value.shape], label=label)
        x = b.reshape(x, value.shape, label=label)
    checks = b.model({"checked": x})
    *first, last = checks.nodes
    nodes = *first, replace(last, outputs=(value,)), *model.nodes
    inputs = {**model.input_values, name: checks.input_values[name]}
    return webnn.Model(inputs, model.output_values, nodes)
