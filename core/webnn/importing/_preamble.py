"""The nodes from outside a body that it repeats, so that it sees through a dequantized weight."""

from collections.abc import Iterable

from webnn._model import Node, Repeatable, Value


class Preambles:
    """For the nodes of one builder, each of which it looks at once."""

    def __init__(self) -> None:
        self._repeatable, self._seen = Repeatable(), 0
        self._writers: dict[Value, int] = {}

    def of(self, nodes: list[Node], start: int, read: Iterable[Value]) -> list[Node]:
        """Those before `start` that compute the values `read` from weights and sizes alone."""
        for index in range(self._seen, start):
            if self._repeatable.admit(nodes[index]):
                self._writers.update(dict.fromkeys(nodes[index].outputs, index))
        self._seen, needed = max(self._seen, start), set[int]()
        for value in (pending := list(read)):
            if (index := self._writers.get(value, start)) < start and index not in needed:
                needed.add(index)
                pending += nodes[index].inputs
        return [nodes[index] for index in sorted(needed)]
