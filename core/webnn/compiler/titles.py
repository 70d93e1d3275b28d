"""What a profile calls a step."""

from webnn.compiler.spaces import affines
from webnn.compiler.steps import Map, Normalization, Product, Reduction, Stencil


def dimensions(*sizes: int) -> str:
    return "x".join(map(str, sizes))


def title(step: object) -> str:
    name, sizes = type(step).__name__.lower(), affines(step)[0].shape
    match step:
        case Map() if len(step.sink.terms) == 1:
            name = "copy" if step.sink.operands else "fill"
        case Reduction() | Normalization():
            name = step.kind
        case Stencil():
            name = "depthwise" if step.weights else f"{step.kind} pool"
        case Product():
            sizes = step.sizes[step.sizes[0] == 1 :]
    return f"{name} {dimensions(*sizes)}"


def flops(step: object) -> int:
    """Two for each multiply-add. Steps that are no sums of products count none."""
    is_weighted = isinstance(step, Product) or (isinstance(step, Stencil) and step.weights)
    return 2 * affines(step)[0].size if is_weighted else 0
