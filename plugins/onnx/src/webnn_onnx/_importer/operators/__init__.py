"""The converters, by family. An operator without one is expanded as the standard defines it."""

from webnn_onnx._importer.operators import (  # noqa: F401
    attention,
    bits,
    constants,
    control,
    convolution,
    einsum,
    elementwise,
    fourier,
    indexing,
    linear,
    loops,
    movement,
    ngrams,
    normalization,
    pooling,
    quantization,
    quantized_products,
    random,
    recurrent,
    reduction,
    resize,
    sampling,
    sequences,
    transcendental,
)

INEXPRESSIBLE = {
    "ImageDecoder": "WebNN cannot decode images",
    "RegexFullMatch": "WebNN has no strings",
    "StringConcat": "WebNN has no strings",
    "StringNormalizer": "WebNN has no strings",
    "StringSplit": "WebNN has no strings",
}
