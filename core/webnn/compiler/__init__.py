"""What the backends that generate kernels share. It is not stable: see docs/compiler.md."""

from webnn.compiler import fits
from webnn.compiler.convolution import Convolution, Pooling
from webnn.compiler.formula import Sink, Term
from webnn.compiler.memory import plan_arena
from webnn.compiler.packing import as_stencil, in_panels, tile_cycles, widened, with_dense_image
from webnn.compiler.schedule import Scheduled, objection, schedule
from webnn.compiler.spaces import abstracted, affines, arranged, by_stride, transformed
from webnn.compiler.steps import (
    Index,
    Lookup,
    Map,
    Normalization,
    Product,
    Reduction,
    Scatter,
    Stencil,
    copy,
    fill,
    in_lines,
)
from webnn.compiler.titles import dimensions, flops, title
from webnn.compiler.views import Affine, Bound, Storage, View
from webnn.compiler.weights import Prepared, SharedWeights, Weights

__all__ = [
    "Affine",
    "Bound",
    "Convolution",
    "Index",
    "Lookup",
    "Map",
    "Normalization",
    "Pooling",
    "Prepared",
    "Product",
    "Reduction",
    "Scatter",
    "Scheduled",
    "SharedWeights",
    "Sink",
    "Stencil",
    "Storage",
    "Term",
    "View",
    "Weights",
    "abstracted",
    "affines",
    "arranged",
    "as_stencil",
    "by_stride",
    "copy",
    "dimensions",
    "fill",
    "fits",
    "flops",
    "in_lines",
    "in_panels",
    "objection",
    "plan_arena",
    "schedule",
    "tile_cycles",
    "title",
    "transformed",
    "widened",
    "with_dense_image",
]  # fmt: skip
