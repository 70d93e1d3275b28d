"""Whether a trace also serves free sizes of 0 and 1.

PyTorch takes for granted that a free size is neither, and keeps no record of a test such as
`x.shape[0] == 1`. Most modules are right there all the same, and a batch of 1 is too usual to
refuse. So the module and its trace are run at those sizes, and compared.
"""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

Arguments: TypeAlias = tuple[tuple[Any, ...], dict[str, Any]]
Sizes: TypeAlias = Mapping[sympy.Symbol, sympy.Integer]
Group: TypeAlias = tuple[sympy.Symbol, ...]

_TOLERANCE = 1e-2  # of the largest element, which float16's rounding stays within


def _cut(example: Any, traced: Any, sizes: Sizes, generator: torch.Generator) -> Any:
    """The example at those sizes. Floats are moved, since all branches may agree on zeros."""
    if not torch.is_tensor(example):
        return example
    ends = (n.node.expr.xreplace(sizes) if isinstance(n, torch.SymInt) else n for n in traced.shape)
    part = example.detach()[tuple(slice(int(end)) for end in ends)]
    part = part.clone(memory_format=torch.contiguous_format)
    if part.is_floating_point():
        part += torch.rand(part.shape, generator=generator).to(part)
    return part


def _are_close(ours: torch.Tensor, theirs: torch.Tensor) -> bool:
    if ours.shape != theirs.shape:
        return False
    if not (theirs.is_floating_point() and theirs.numel()):
        return bool(torch.equal(ours, theirs))
    bound = _TOLERANCE * theirs.nan_to_num(0, 0, 0).abs().max().item()
    return bool(torch.allclose(ours, theirs, rtol=0, atol=bound, equal_nan=True))


class _TracedRanks(torch.fx.Interpreter):  # type: ignore[misc]
    """A model's ranks are those of the trace, but `squeeze` would drop a free axis of size 1."""

    def run_node(self, node: torch.fx.Node) -> Any:
        result, traced = super().run_node(node), node.meta.get("val")
        if torch.is_tensor(result) and torch.is_tensor(traced) and result.dim() != traced.dim():
            raise ValueError(f"{node} has another rank than it had in the trace")
        return result


class _Trial:
    def __init__(
        self, module: torch.nn.Module, arguments: Arguments, program: ExportedProgram
    ) -> None:
        self._module, self._program = module, program
        self._examples, self._structure = tree_flatten(arguments)
        self._specs = program.graph_signature.input_specs
        nodes = zip(program.graph.find_nodes(op="placeholder"), self._specs)
        self._traced = [n.meta.get("val") for n, s in nodes if s.kind == InputKind.USER_INPUT]

    def traced_sizes(self) -> Sizes:
        axes = (n for x in self._traced if torch.is_tensor(x) for n in x.shape)
        return {
            symbol: size.node.shape_env.backed_var_to_val[symbol]
            for size in axes
            if isinstance(size, torch.SymInt)
            for symbol in sorted(size.node.expr.free_symbols, key=str)
        }

    def _results(self, sizes: Sizes) -> tuple[Any, Any]:
        generator = torch.Generator().manual_seed(0)
        inputs = [_cut(*pair, sizes, generator) for pair in zip(self._examples, self._traced)]
        given = iter(tree_map_only(torch.Tensor, torch.clone, inputs))
        state = self._program.state_dict | self._program.constants
        flat = [
            next(given) if spec.kind == InputKind.USER_INPUT else state[spec.target]
            for spec in self._specs
        ]
        positional, named = tree_unflatten(inputs, self._structure)
        ours = _TracedRanks(self._program.graph_module).run(*flat, enable_io_processing=False)
        return ours, self._module(*positional, **named)

    def agrees(self, sizes: Sizes) -> bool:
        try:
            with torch.no_grad(), warnings.catch_warnings(action="ignore"):
                results = self._results(sizes)
        except Exception:  # whatever the module's own code raises at these sizes
            return False
        ours, theirs = (list(filter(torch.is_tensor, tree_leaves(each))) for each in results)
        return len(ours) == len(theirs) and all(map(_are_close, ours, theirs))


def _may_hold(condition: sympy.Basic, sizes: Sizes) -> bool:
    try:
        return condition.xreplace(sizes) is not sympy.false
    except ZeroDivisionError:
        return False


def _groups(traced: Sizes) -> list[Group]:
    """Each symbol alone, and then those of one example size, which may well stand for one axis."""
    alike = ([other for other in traced if traced[other] == size] for size in traced.values())
    return list(dict.fromkeys([*((symbol,) for symbol in traced), *map(tuple, alike)]))


def _exclusions(verdicts: Mapping[Group, bool], size: int) -> Iterator[sympy.Basic]:
    """A group that failed may have that size only as a part of a larger one that passed."""

    def compared(kind: Any, group: Group) -> list[sympy.Basic]:
        # Unevaluated, since sympy too believes that the symbols are positive.
        return [kind(symbol, size, evaluate=False) for symbol in group]

    passed = [group for group, agrees in verdicts.items() if agrees]
    for group in (group for group in verdicts if group not in passed):
        larger = (sympy.And(*compared(sympy.Eq, each)) for each in passed if {*group} < {*each})
        yield sympy.Or(*compared(sympy.Ne, group), *larger)


def wrong_small_sizes(
    module: torch.nn.Module,
    arguments: Arguments,
    program: ExportedProgram,
    assumed: Sequence[sympy.Basic],
) -> list[sympy.Basic]:
    """Conditions that rule out the small sizes at which the trace differs from the module."""
    trial = _Trial(module, arguments, program)
    traced = trial.traced_sizes()

    def tried(groups: Iterable[Group], size: int) -> dict[Group, bool]:
        cases = {group: {**traced, **dict.fromkeys(group, sympy.Integer(size))} for group in groups}
        return {
            group: trial.agrees(sizes)
            for group, sizes in cases.items()
            if all(_may_hold(condition, sizes) for condition in assumed)
        }

    zeros, ones = (tried(_groups(traced), size) for size in (0, 1))
    together = tuple(symbol for symbol in traced if any(ones[g] for g in ones if symbol in g))
    if together and together not in ones:
        ones |= tried([together], 1)
    return [*_exclusions(zeros, 0), *_exclusions(ones, 1)]
