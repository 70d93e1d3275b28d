"""Sums whose length is free. They keep the engine's fast kernels until a call makes one long."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from webnn._protocol.backend import Executable
from webnn._protocol.lowering import Objection
from webnn._protocol.subgraph import Subgraph
from webnn._types import Array
from webnn._types.size_program import SizeProgram
from webnn.backend.mending._rewriting import Compile, Sizes, at_sizes, mended
from webnn.backend.mending._sums import excess_terms, split_free_sums, split_long_sums


class _ByLength(Executable):
    """`usual` at the sizes where no `excess` is positive, and otherwise what `other` gives."""

    def __init__(
        self, usual: Executable, excess: Sequence[int], other: Callable[[Sizes], Executable]
    ) -> None:
        self.reentrant = usual.reentrant
        self._usual, self._excess, self._other = usual, SizeProgram(excess), other

    def at(self, sizes: Sizes) -> Executable:
        return (self._other(sizes) if max(self._excess(sizes)) > 0 else self._usual).at(sizes)

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        self._usual.run(inputs, outputs)


def compile_for_any_length(subgraph: Subgraph, check: Objection, compile: Compile) -> Executable:
    """Compile a subgraph that has been through `split_long_sums`.

    The first call with a long sum compiles a second executable, which adds in blocks at any size.
    A sum with no such form, as in a convolution with a free filter, is compiled for each size.
    """

    def unless_long(graph: Subgraph, other: Callable[[Sizes], Executable]) -> Executable:
        excess = excess_terms(graph) if graph.dimensions else []
        return _ByLength(compile(graph), excess, other) if excess else compile(graph)

    def for_one_size(sizes: Sizes) -> Executable:
        return compile(mended(at_sizes(subgraph, sizes), check, split_long_sums))

    @functools.cache
    def in_blocks() -> Executable:
        return unless_long(mended(subgraph, check, split_free_sums), for_one_size)

    return unless_long(subgraph, lambda sizes: in_blocks())
