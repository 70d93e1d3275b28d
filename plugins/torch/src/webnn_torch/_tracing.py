"""Bringing PyTorch's graphs into the few forms that the converters know."""

import math
from collections.abc import Callable, Collection
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions
from torch.fx import Graph, Node
from torch.nn import functional

from webnn_torch._operators import CONVERTERS

aten = torch.ops.aten

# PyTorch has decompositions for these too, outside its default table.
_MORE = (
    aten._native_batch_norm_legit, aten._native_batch_norm_legit_functional, aten.native_batch_norm,
    aten._log_softmax, aten.glu, aten.grid_sampler_2d, aten.upsample_bicubic2d,
    aten.upsample_linear1d, aten.upsample_bilinear2d, aten.upsample_trilinear3d,
    aten.upsample_nearest1d, aten.upsample_nearest2d, aten.upsample_nearest3d,
    aten._upsample_nearest_exact1d, aten._upsample_nearest_exact2d, aten._upsample_nearest_exact3d,
)  # fmt: skip


def _multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The fused kernel that nn.MultiheadAttention takes for inference."""
    q, k, v = (
        functional.linear(*each).unflatten(2, (heads, -1)).transpose(1, 2)
        for each in zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3))
    )
    scores = q @ k.mT / math.sqrt(width // heads)
    if mask is not None:
        hidden = mask[:, None, None] if mask_type == 1 else mask  # 1: a mask of padded keys
        scores = scores.masked_fill(hidden != 0, -math.inf)
    shares = scores.softmax(-1)
    result = functional.linear((shares @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not need_weights:
        return result, query.new_empty(0)
    return result, shares.mean(1) if average_weights else shares


def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    """The fused kernel that nn.TransformerEncoderLayer takes for inference."""
    projections, (use_gelu, norm_first, epsilon) = rest[:4], rest[4:7]
    norms, up, down = (rest[7:9], rest[9:11]), rest[11:13], rest[13:15]
    mask, mask_type = (*rest[15:], None, None)[:2]

    def attend(y: Tensor) -> Tensor:
        options: dict[str, Any] = {"mask": mask, "need_weights": False, "mask_type": mask_type}
        return _multi_head_attention(y, y, y, width, heads, *projections, **options)[0]

    def feed(y: Tensor) -> Tensor:
        activation = functional.gelu if use_gelu else functional.relu
        return functional.linear(activation(functional.linear(y, *up)), *down)

    for block, (scale, bias) in zip((attend, feed), norms):
        if norm_first:
            x = x + block(functional.layer_norm(x, [width], scale, bias, epsilon))
        else:
            x = functional.layer_norm(x + block(x), [width], scale, bias, epsilon)
    return x


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    table = torch.export.default_decompositions().materialize() | get_decompositions(_MORE)
    table[aten._native_multi_head_attention.default] = _multi_head_attention
    table[aten._transformer_encoder_layer_fwd.default] = _encoder_layer
    return {
        operator: rule
        for operator, rule in table.items()
        if operator.overloadpacket not in CONVERTERS or operator._can_decompose()
    }


def has_fixed_shape(tensor: Tensor) -> bool:
    return all(isinstance(each, int) for each in (*tensor.shape, *tensor.stride()))


def is_empty(node: Node) -> bool:
    value = node.meta.get("val")
    return isinstance(value, Tensor) and has_fixed_shape(value) and value.numel() == 0


def tidy(graph: Graph, ignored: Collection[Any] = ()) -> None:
    """Make empty tensors constants, and drop checks of metadata and the `ignored` operators."""
    for node in list(graph.nodes):
        if getattr(node.target, "overloadpacket", None) in (aten._assert_tensor_metadata, *ignored):
            graph.erase_node(node)
        elif is_empty(node):
            value = node.meta["val"]
            options = {"dtype": value.dtype, "device": value.device}
            with graph.inserting_before(min(node.users, default=graph.output_node())):
                empty = graph.call_function(aten.empty.memory_format, (list(value.shape),), options)
            empty.meta["val"] = value
            node.replace_all_uses_with(empty)
    graph.eliminate_dead_code()
