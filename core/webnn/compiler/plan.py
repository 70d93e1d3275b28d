"""All that the compiler gives a backend to link: kernels, their arguments, and the memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from webnn._protocol.caption import Caption
from webnn._protocol.subgraph import Subgraph
from webnn._types import Array
from webnn._types.dim import Size, names_in, opaque_max
from webnn.compiler.kernels.base import Launch, Planner
from webnn.compiler.memory import plan_arena
from webnn.compiler.planning import launches, usual_sizes
from webnn.compiler.scheduling.views import Storage, array_type
from webnn.compiler.sharing import Invocation, SharedKernel, shared


@dataclass(frozen=True)
class Plan:
    """`offsets` places each temporary in the arena, in bytes."""

    kernels: list[SharedKernel]
    invocations: list[Invocation]
    constants: list[Storage]
    offsets: dict[Storage, Size]
    arena_bytes: Size
    scratch_bytes: Size

    @staticmethod
    def of(subgraph: Subgraph, planner: Planner, alignment: int) -> Plan:
        others = dict.fromkeys(names_in([planner.hardware.units]), planner.usual_units - 1)
        planner = replace(planner, expected=usual_sizes(subgraph) | others)
        return Plan.of_launches(launches(subgraph, planner), planner, alignment)

    @staticmethod
    def of_launches(planned: Sequence[Launch], planner: Planner, alignment: int) -> Plan:
        kernels, invocations = shared(planned, aligns=not planner.hardware.is_cpu)
        uses = [[view.storage for view in each.views] for each in invocations]
        constants = dict.fromkeys(each for step in uses for each in step if each.is_constant)
        offsets, arena_bytes = plan_arena(uses, alignment, planner.typical, planner.hardware.units)
        scratch = opaque_max(launch.scratch_floats for launch in planned)
        return Plan(kernels, invocations, list(constants), offsets, arena_bytes, 4 * scratch)


def caption_of(launch: Launch) -> Caption:
    remark = f" ({launch.variant})" if launch.variant else ""
    return Caption(*launch.title, remark, launch.labels, launch.flops, launch.operator)


def _restored(unpack: Callable[[Array], Array], data_type: str, read: Callable[[], Array]) -> Array:
    return unpack(read().view(array_type(data_type)))


def restorers(
    constants: Iterable[tuple[Storage, Callable[[], Array]]],
) -> dict[tuple[int, int], Callable[[], Array]]:
    """For `Executable.packed_weights`, given a way to read the bytes of each linked constant."""
    found = {}
    for storage, read in constants:
        packing = storage.packing
        if packing and packing.unpack and packing.source is not None:
            place = packing.source.ctypes.data, packing.source.nbytes
            found[place] = partial(_restored, packing.unpack, storage.data_type, read)
    return dict(found)
