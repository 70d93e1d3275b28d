"""What the backends that generate kernels share. It is not stable: see docs/compiler.md."""

from webnn.compiler.convolution import Convolution, Pooling
from webnn.compiler.formula import Sink, Term
from webnn.compiler.memory import plan_arena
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
    padded,
)
from webnn.compiler.views import Affine, Bound, Storage, View
from webnn.compiler.weights import derived_constant, release_pages

__all__ = [
    "Affine", "Bound", "Convolution", "Index", "Lookup", "Map", "Normalization", "Pooling",
    "Product", "Reduction", "Scatter", "Scheduled", "Sink", "Stencil", "Storage", "Term", "View",
    "abstracted", "affines", "arranged", "by_stride", "copy", "derived_constant", "fill",
    "objection", "padded", "plan_arena", "release_pages", "schedule", "transformed",
]  # fmt: skip
