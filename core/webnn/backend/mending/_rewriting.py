"""Replacing nodes of a subgraph with forms that are written on a builder."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeAlias

from webnn._model import Node, Value, resized_nodes
from webnn._protocol.backend import Executable
from webnn._protocol.lowering import Objection
from webnn._protocol.subgraph import Subgraph
from webnn._types.dim import UnknownSize, substitution
from webnn.backend._pieces import decompose
from webnn.ops import PRIMITIVES, Operator

if TYPE_CHECKING:
    from webnn import Operand

# Called as `form(builder, node, *operands)`, with float16 operands widened to float32.
Form: TypeAlias = Callable[..., "Operand"]
Compile: TypeAlias = Callable[[Subgraph], Executable]
Sizes: TypeAlias = Mapping[str, int]


@dataclass(frozen=True)
class Mend:
    """`pieces(subgraph)` gives a function from a node to its replacement, or to None to keep it.

    With `repeats`, the replacement is mended in its turn.
    """

    pieces: Callable[[Subgraph], Callable[[Node], list[Node] | None]]
    repeats: bool = False


class _Respelled(Operator):
    """Stands in for a node's operator with another decomposition, and is not registered."""

    def __init__(self, node: Node, form: Form) -> None:
        self.name, self._widens = node.operator.name, True
        self._decomposition = lambda b, *operands, **options: form(b, node, *operands)


def spelled(node: Node, form: Form) -> list[Node]:
    """The nodes of a form, which read the node's operands and write its output."""
    return decompose(replace(node, operator=_Respelled(node, form)))


def accepts(check: Objection, node: Node) -> bool:
    try:
        return check(node) is None
    except UnknownSize:
        return False


def accepted(nodes: list[Node], check: Objection) -> Iterator[Node]:
    """The nodes, with the pieces of each one that `check` declines."""
    for node in nodes:
        if node.operator in PRIMITIVES or accepts(check, node):
            yield node
        else:
            yield from accepted(decompose(node), check)


def mended(subgraph: Subgraph, check: Objection, *mends: Mend) -> Subgraph:
    """The subgraph after each of `mends`. A new node that `check` declines is decomposed."""
    for mend in mends:
        pieces_of = mend.pieces(subgraph)
        nodes, pending = [], list(reversed(subgraph.nodes))
        while pending:
            node = pending.pop()
            if (pieces := pieces_of(node)) is None:
                nodes.append(node)
            elif mend.repeats:
                pending += reversed(list(accepted(pieces, check)))
            else:
                nodes += accepted(pieces, check)
        subgraph = replace(subgraph, nodes=tuple(nodes))
    return subgraph


def at_sizes(subgraph: Subgraph, sizes: Sizes) -> Subgraph:
    """The subgraph with these sizes for its named dimensions."""
    resize = substitution(sizes.__getitem__)
    new: dict[Value | None, Value] = {
        x: Value(tuple(map(resize, x.shape)), x.data_type) for x in subgraph.inputs
    }
    nodes = tuple(resized_nodes(subgraph.nodes, new, resize))
    inputs, outputs = (tuple(new[x] for x in side) for side in (subgraph.inputs, subgraph.outputs))
    return Subgraph(inputs, outputs, nodes)
