"""Weights that a call reads at most once, so that packing them gains nothing."""

import torch
from torch.fx import Node

from webnn_torch._sizes import has_fixed_shape, shape_of

aten = torch.ops.aten

_LEAST_ELEMENTS = 1 << 16  # a smaller weight is compared faster than it is passed
_FEW_ROWS = range(1, 9)
_PRODUCTS = aten.mm.default, aten.addmm.default


def _multiplies_few_rows(product: Node, factor: Node) -> bool:
    if product.target not in _PRODUCTS or product.args[-1] is not factor:
        return False
    rows, _ = shape_of(product.meta["val"])
    return isinstance(rows, int) and rows in _FEW_ROWS


def _reads_once(reader: Node) -> bool:
    if reader.target is aten.permute.default and list(reader.args[1]) == [1, 0]:
        return all(_multiplies_few_rows(product, reader) for product in reader.users)
    return reader.target is aten.embedding.default


def is_read_once(weight: Node) -> bool:
    """As a table of embeddings is, and the matrix of a linear layer in a decoder's step."""
    value = weight.meta["val"]
    if value.dim() != 2 or not has_fixed_shape(value) or not value.is_contiguous():
        return False
    return value.numel() >= _LEAST_ELEMENTS and all(map(_reads_once, weight.users))
