"""What a backend or a file format is written against. See docs/backends.md."""

from webnn._model import Node, Options, Value
from webnn._passes.empties import without_empty_tensors
from webnn._protocol.archive import Archive, ArchiveWriter
from webnn._protocol.backend import (
    API_VERSION,
    Backend,
    Buffer,
    Device,
    DeviceLost,
    DeviceOptions,
    Executable,
    KernelTime,
    OpenDevice,
)
from webnn._protocol.cache import Cache, source_digest
from webnn._protocol.caption import Caption
from webnn._protocol.geometry import window
from webnn._protocol.hooks import Format, hookimpl
from webnn._protocol.lowering import LoweringTable
from webnn._protocol.source import Source, SourceNode
from webnn._protocol.subgraph import ROOM, Growth, Subgraph
from webnn._runtime.routine import bound_body, stopping_when
from webnn._system.collecting import fewer_collections
from webnn._system.errors import describe
from webnn._system.files import copy_access, replacing
from webnn._system.fork_locks import hold_across_fork, import_lock
from webnn._system.interrupts import interrupts_deferred
from webnn._system.machine import require_memory
from webnn._system.properties import cached_property
from webnn._types import (
    ALL_TYPES,
    FLOATS,
    FOUR_BIT,
    INTEGERS,
    Array,
    Descriptor,
    Shape,
    value_range,
)
from webnn._types.arrays import pack_four_bit, unpack_four_bit
from webnn._types.binding import sources as dimension_sources
from webnn._types.dim import (
    Dim,
    UnknownSize,
    as_tree,
    ceil_div,
    from_tree,
    interpret,
    is_fixed,
    is_natural,
    public_name,
    substituted,
)
from webnn._types.size_program import SizeProgram
from webnn.backend._caches import GrowingCaches, InPlaceCall
from webnn.backend._pieces import decompose, simplify
from webnn.backend._sharing import buffer_of, open_device_of, tensor_over
from webnn.ops._definition import permutation, reordered
from webnn.ops._window import WindowAxis

__all__ = [
    "ALL_TYPES", "API_VERSION", "FLOATS", "FOUR_BIT", "INTEGERS", "ROOM", "Archive",
    "ArchiveWriter", "Array", "Backend", "Buffer", "Cache", "Caption", "Descriptor", "Device",
    "DeviceLost", "DeviceOptions", "Dim", "Executable", "Format", "GrowingCaches", "Growth",
    "InPlaceCall", "KernelTime", "LoweringTable", "Node", "OpenDevice", "Options", "Shape",
    "SizeProgram", "Source", "SourceNode", "Subgraph", "UnknownSize", "Value", "WindowAxis",
    "as_tree", "bound_body", "buffer_of", "cached_property", "ceil_div", "copy_access", "decompose",
    "describe", "dimension_sources", "fewer_collections", "from_tree", "hold_across_fork",
    "hookimpl", "import_lock", "interpret", "interrupts_deferred", "is_fixed", "is_natural",
    "open_device_of", "pack_four_bit", "permutation", "public_name", "reordered", "replacing",
    "require_memory", "simplify", "source_digest", "stopping_when", "substituted", "tensor_over",
    "unpack_four_bit", "value_range", "window", "without_empty_tensors",
]  # fmt: skip
