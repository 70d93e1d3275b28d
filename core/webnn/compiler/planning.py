"""Which kernels run each step."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from types import ModuleType
from typing import Any, assert_never

from webnn._protocol.subgraph import ROOM, Subgraph
from webnn._types.dim import is_fixed, name_of
from webnn.compiler.kernels import (
    amx_matmul,
    attention,
    block_lookup,
    block_matmul,
    cache,
    dynamic_quantization,
    elementwise,
    forest,
    integer_depthwise,
    interpolation,
    local_matmul,
    matmul,
    matmul_variants,
    matvec,
    narrow_winograd,
    recurrent,
    reduction,
    scan,
    stencil,
    toom_cook,
    winograd,
)
from webnn.compiler.kernels.base import Launch, Planner
from webnn.compiler.kernels.microkernels import AmxTile, LocalTile, RegisterTile, Variant
from webnn.compiler.language.dots import Dot
from webnn.compiler.operand_types import in_operand_types
from webnn.compiler.packing import as_stencil, with_dense_image
from webnn.compiler.scheduling.convolution import Convolution, Pooling, Step
from webnn.compiler.scheduling.interpolation import Interpolation
from webnn.compiler.scheduling.recurrence import Recurrence
from webnn.compiler.scheduling.schedule import schedule
from webnn.compiler.scheduling.spaces import affines
from webnn.compiler.scheduling.steps import (
    Attention,
    BlockLookup,
    BlockMatmul,
    CacheUpdate,
    DynamicQuantization,
    Forest,
    Lookup,
    Map,
    Matmul,
    Normalization,
    Range,
    Reduction,
    Scan,
    Scatter,
)
from webnn.compiler.scheduling.views import View
from webnn.compiler.sharing import signature
from webnn.compiler.trials import Alone

_USUAL_SIDE, _USUAL_LENGTH = 256, 128

LONG_INTEGERS = frozenset({"int64", "uint64"})


def _all(steps: Iterable[Step | Launch], planner: Planner) -> list[Launch]:
    return [
        launch
        for step in steps
        for launch in ([step] if isinstance(step, Launch) else _launches(step, planner))
    ]


def _in_variant(step: Matmul, variant: Variant, planner: Planner) -> list[Launch]:
    if variant.splits > 1:
        parts, total = matmul_variants.split(step, variant.splits)
        return _in_variant(parts, Variant(variant.tile), planner) + _launches(total, planner)
    if isinstance(variant.tile, RegisterTile):
        return _all(matmul.plan(step, variant.tile, planner), planner)
    if isinstance(variant.tile, AmxTile):
        return _all(amx_matmul.plan(step, variant.tile, planner), planner)
    assert isinstance(variant.tile, LocalTile)
    return _all(local_matmul.plan(step, variant.tile, planner), planner)


def _chosen(
    step: Any, variants: list[Variant], plan: Callable[..., list[Launch]], planner: Planner
) -> list[Launch]:
    """`plan` takes the step, a variant and the planner."""
    if planner.choose is None:
        return plan(step, variants[0], planner)
    views = (view for view in affines(step) if isinstance(view, View))
    key = repr((signature(step), [view.storage.is_constant for view in views]))
    variant = planner.choose(key, variants, Alone(step, planner, plan))
    return [replace(each, variant=variant) for each in plan(step, variant, planner)]


def _matmul(step: Matmul, dot: Dot | None, planner: Planner) -> list[Launch]:
    return _chosen(step, matmul_variants.variants(step, dot, planner), _in_variant, planner)


def _in_rows(step: Attention | BlockMatmul, kernels: ModuleType, planner: Planner) -> list[Launch]:
    """For kernels whose variants, if they have any, are numbers of rows."""

    def plan(step: Step, variant: Variant, planner: Planner) -> list[Launch]:
        return _all(kernels.plan(step, planner, variant.tile.results), planner)

    if variants := kernels.variants(step, planner):
        return _chosen(step, variants, plan, planner)
    return _all(kernels.plan(step, planner), planner)


def _dot_for(step: Matmul | Convolution, planner: Planner) -> Dot | None:
    if not planner.hardware.dots or (isinstance(step, Convolution) and step.is_depthwise):
        return None
    return matmul_variants.dot_for(step if isinstance(step, Matmul) else step.matmul(), planner)


def _convolution(step: Convolution, planner: Planner) -> list[Launch]:
    if stencil.has_narrow_groups(step, planner):
        copies, window = as_stencil(stencil.in_rotations(step))
        return _all(copies, planner) + stencil.plan(window, planner, int(step.filter.shape[2]))
    dot = _dot_for(step, planner)
    copies, step = with_dense_image(step, dot)
    if dot and narrow_winograd.is_better(step, dot, planner):
        return _all(copies, planner) + narrow_winograd.plan(step, dot, planner)
    if not dot and (size := winograd.best_size(step, planner)):
        return _all(copies, planner) + winograd.plan(step, size, planner)
    if not dot and toom_cook.is_better(in_lines := toom_cook.along_width(step), planner):
        return _all(copies, planner) + toom_cook.plan(in_lines, planner)
    return _all(copies, planner) + _matmul(step.matmul(), dot, planner)


def _launches(step: Step, planner: Planner) -> list[Launch]:
    if isinstance(step, DynamicQuantization):
        return _all(dynamic_quantization.plan(step, planner), planner)
    hardware = planner.hardware
    if hardware.long_lanes < hardware.lanes and not isinstance(step, Recurrence | CacheUpdate):
        parts = (step.updates,) if isinstance(step, Scatter) else step.epilogue.instructions
        if isinstance(step, Attention) and step.mask:
            parts = step.epilogue.instructions + step.mask.instructions
        if not LONG_INTEGERS.isdisjoint(part.data_type for part in parts):
            planner = replace(planner, hardware=replace(hardware, lanes=hardware.long_lanes))
    match step:
        case Map() | Range() | Lookup() | Scatter():
            return elementwise.plan(step, planner)
        case Reduction() | Normalization():
            return reduction.plan(step, planner)
        case Interpolation():
            return interpolation.plan(step, planner)
        case Attention():
            return _in_rows(step, attention, planner)
        case CacheUpdate():
            return cache.plan(step, planner)
        case Forest():
            return forest.plan(step, planner)
        case Scan():
            return scan.plan(step, planner)
        case Recurrence():
            return _all(recurrent.plan(step, planner), planner)
        case Matmul() if matvec.suits(step, planner):
            return matvec.plan(step, planner)
        case Matmul():
            return _matmul(step, _dot_for(step, planner), planner)
        case BlockLookup():
            return block_lookup.plan(step, planner)
        case BlockMatmul():
            return _in_rows(step, block_matmul, planner)
        case Convolution() | Pooling():
            if isinstance(step, Convolution) and not step.is_depthwise:
                return _convolution(step, planner)
            if isinstance(step, Convolution) and step.accumulator == "int32":
                return _all(integer_depthwise.plan(step, planner), planner)
            copies, window = as_stencil(step)
            return _all(copies, planner) + stencil.plan(window, planner)
        case _:
            assert_never(step)


def launches(subgraph: Subgraph, planner: Planner) -> list[Launch]:
    """In the order in which they run. Those that never have a task are left out."""
    items = schedule(subgraph)
    steps = in_operand_types([item.step for item in items], lambda step: _dot_for(step, planner))
    return [
        replace(launch, labels=item.labels, operator=item.operator)
        for item, step in zip(items, steps)
        for launch in _launches(step, planner)
        if launch.tasks != 0
    ]


def usual_sizes(subgraph: Subgraph) -> dict[str, int]:
    """A guess at the named dimensions, for choosing tiles. Any sizes give the right result."""
    usual = {ROOM: 0}
    for value in sorted(subgraph.inputs, key=lambda value: -value.rank):
        for axis, name in enumerate(map(name_of, value.shape)):
            is_batch = axis == 0 and (value.rank > 2 or not is_fixed(value.shape[1:]))
            if name and value.rank > 1:
                usual.setdefault(
                    name, 1 if is_batch else _USUAL_SIDE if value.rank == 4 else _USUAL_LENGTH
                )
    return usual
