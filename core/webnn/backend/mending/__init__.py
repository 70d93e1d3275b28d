"""Rewrites of a subgraph for an engine whose kernels are fast but not always right.

They change together with the backends `openvino`, `onnxruntime` and `dml`, and are not stable.
"""

from webnn.backend.mending._activations import watching_activations
from webnn.backend.mending._fusing import Fused, Links, fused
from webnn.backend.mending._integers import (
    QUANTIZED_PRODUCTS,
    are_usual_scales,
    is_by_channel,
    is_integer_network,
    is_one_step,
    may_saturate,
    unusual_layer,
)
from webnn.backend.mending._lengths import compile_for_any_length
from webnn.backend.mending._nan import keep_nan, keeping_nan
from webnn.backend.mending._rewriting import Mend, mended, spelled
from webnn.backend.mending._sums import centre_normalizations, split_long_sums
from webnn.backend.mending._tails import attention_weights, between_products, keep_tails

__all__ = [
    "QUANTIZED_PRODUCTS", "Fused", "Links", "Mend", "are_usual_scales", "attention_weights",
    "between_products", "centre_normalizations", "compile_for_any_length", "fused", "is_by_channel",
    "is_integer_network", "is_one_step", "keep_nan", "keep_tails", "keeping_nan", "may_saturate",
    "mended", "spelled", "split_long_sums", "unusual_layer", "watching_activations",
]  # fmt: skip
