"""Bounds on the work and memory that a file can ask of an importer, in proportion to its size."""

from collections.abc import Iterable

from webnn._system.errors import NotSupportedError
from webnn._types import MAX_OPERATIONS
from webnn._types.dim import Dim

_SPARE_NODES = 100_000
_NODES_PER_FILE_NODE = 32
_MAX_DEPTH = 48
_MAX_ITERATIONS = 8192  # as many tensors as one concat joins
_TERMS_PER_NODE, _CHARACTERS_PER_TERM = 16, 128  # of formulas
_SPARE_BYTES = 256 << 20
_BYTES_PER_FILE_BYTE = 8  # a number that takes one byte in the file may take eight in memory


class Budget:
    """Bounds the work and the memory that a file can ask for, in proportion to its size.

    Work is counted in nodes: those emitted or visited, and as much of any other work.
    """

    def __init__(self, file_bytes: int, file_nodes: int) -> None:
        if file_nodes > MAX_OPERATIONS:  # the builder would notice only after that many
            raise NotSupportedError(f"it has {file_nodes} nodes; the limit is {MAX_OPERATIONS}")
        self._nodes = _SPARE_NODES + _NODES_PER_FILE_NODE * file_nodes
        self._bytes = _SPARE_BYTES
        self.admit_file(file_bytes)

    def admit_file(self, nbytes: int) -> None:
        """Allow more memory for a further file, such as one of external weights."""
        self._bytes += _BYTES_PER_FILE_BYTE * nbytes

    @staticmethod
    def require_depth(depth: int) -> None:
        """Refuse functions and subgraphs that are nested too deeply."""
        if depth > _MAX_DEPTH:
            raise NotSupportedError(
                f"functions and subgraphs are recursive, or nested more than {_MAX_DEPTH} deep"
            )

    @staticmethod
    def require_iterations(count: int) -> None:
        """Refuse a loop that would be unrolled too many times."""
        if count > _MAX_ITERATIONS:
            raise NotSupportedError(f"it runs more than {_MAX_ITERATIONS} times")

    def can_unroll(self, trips: int, nodes: int) -> bool:
        """Whether a loop may have that many trips in all, and that many more nodes are left."""
        return trips <= _MAX_ITERATIONS and nodes <= self._nodes

    def require_nodes(self, count: int, what: str) -> None:
        """Refuse `what` unless `count` nodes are left."""
        if count > self._nodes:
            raise NotSupportedError(
                f"{what} is out of proportion to the file: an import makes at most "
                f"{_SPARE_NODES} nodes, and {_NODES_PER_FILE_NODE} for each one in the file"
            )

    def spend_nodes(self, count: int, what: str) -> None:
        """Take `count` nodes from the budget, or refuse `what`."""
        self.require_nodes(count, what)
        self._nodes -= max(count, 0)

    def spend_on_formulas(self, sizes: Iterable[object]) -> None:
        """Pay for sizes that were just computed. Only long formulas cost anything."""
        formulas = (size for size in sizes if type(size) is Dim)
        terms = sum(len(x.terms) + len(repr(x)) // _CHARACTERS_PER_TERM for x in formulas)
        self.spend_nodes(terms // _TERMS_PER_NODE, "its arithmetic on sizes")

    def spend_bytes(self, nbytes: int, what: str) -> None:
        """Call this before the memory is taken."""
        if nbytes > self._bytes:
            raise NotSupportedError(
                f"{what} takes {nbytes} bytes, which is out of proportion to the file; "
                f"{self._bytes} are left for constants"
            )
        self._bytes -= max(nbytes, 0)
