"""What a profile calls a step."""

from webnn._types.dim import Size
from webnn.compiler.scheduling.spaces import affines
from webnn.compiler.scheduling.steps import Map, Matmul, Normalization, Reduction, Stencil
from webnn.compiler.scheduling.views import Sizes


def title(step: object) -> tuple[str, Sizes]:
    """A name and the extents of its loops."""
    name, sizes = type(step).__name__.lower(), affines(step)[0].shape
    match step:
        case Map() if len(step.epilogue.instructions) == 1:
            name = "copy" if step.epilogue.operands else "fill"
        case Reduction() | Normalization():
            name = step.kind
        case Stencil():
            name = "depthwise" if step.weights else f"{step.kind} pool"
        case Matmul():
            name = "int8 matmul" if step.accumulator == "int32" else name
            sizes = step.sizes[1:] if step.sizes[0] == 1 else step.sizes
    return name, sizes


def flops(step: object) -> Size:
    """Two for each multiply-add. Steps that are no sums of products count none."""
    is_weighted = isinstance(step, Matmul) or (isinstance(step, Stencil) and step.weights)
    return 2 * affines(step)[0].size if is_weighted else 0
