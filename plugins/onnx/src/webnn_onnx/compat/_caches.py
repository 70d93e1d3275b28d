"""Caches that grow in place where a program feeds `OrtValue`s back, or binds one buffer as both.

A `present` that has grown in place is a view of memory with spare room, and shares its first rows
with its `past`. A program could tell such an array from ONNX Runtime's, by writing to it or by
taking its address. So the view stays inside an `OrtValue`, which gives out only a copy.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from webnn import Context
from webnn.backend import Array, GrowingCaches
from webnn_onnx.compat._cache_memory import claimed, room_of
from webnn_onnx.compat._feeds import Feed

_WORTH_GROWING = 1 << 18  # bytes in all caches; to copy fewer takes no time


class Sharing(NamedTuple):
    """What memory the results of a run may share with its inputs."""

    buffers: Mapping[str, Array]  # the outputs that are bound to the very array of an input
    allows_views: bool


class Caches:
    """Runs a graph that has caches. It may be called from many threads."""

    def __init__(self, context: Context, growing: GrowingCaches) -> None:
        self._context, self._growing, self._caches = context, growing, growing.caches
        self._are_converted: bool | None = None

    def compute(self, feed: Feed, sharing: Sharing) -> dict[str, Array]:
        if self._are_converted is None:  # as booleans are, which the graph holds as uint8
            taken = self._growing.graph.inputs
            self._are_converted = any(feed[n].dtype != taken[n].dtype for n, _, _ in self._caches)
        if not self._are_converted:
            if sharing.buffers and (results := self._over_buffers(feed, sharing.buffers)):
                return results
            if sharing.allows_views and (results := self._appended(feed)):
                return results
        return self._context.compute(self._growing.graph, feed)

    def _appended(self, feed: Feed) -> dict[str, Array] | None:
        first = self._caches[0]
        if feed[first.input].nbytes * len(self._caches) < _WORTH_GROWING:
            return None
        if not (call := self._growing.call(feed)):
            return None
        room = room_of(feed[first.input], first.axis)
        if room < call.length and not (room := call.ample_room()):
            return None
        memories: list[Any] = [claimed(feed[input], axis, room) for input, _, axis in self._caches]
        if (results := call.run(memories, room)) is None:
            return None
        for (_, output, _), memory in zip(self._caches, memories):
            results[output] = memory.filled(call.outputs[output].shape)
        return results

    def _over_buffers(self, feed: Feed, buffers: Mapping[str, Array]) -> dict[str, Array] | None:
        """The program has asked for its caches to be overwritten."""
        if any(buffers.get(output) is not feed[input] for input, output, _ in self._caches):
            return None
        memories = [feed[input] for input, _, _ in self._caches]
        if not (call := self._growing.call(feed, overwrites=True)):
            return None
        results = {}
        for (_, output, axis), memory in zip(self._caches, memories):
            fits = memory.shape == call.outputs[output].shape and memory.shape[axis] == call.length
            if not (fits and memory.flags.carray):
                return None
            results[output] = memory
        others = call.run(memories, call.length)
        return None if others is None else others | results
