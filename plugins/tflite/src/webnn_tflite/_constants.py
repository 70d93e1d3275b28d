"""Data types, and a tensor's stored bytes as an array."""

import math

import ml_dtypes
import numpy as np

from webnn import Descriptor, NotSupportedError, ValidationError
from webnn.backend import Array, Shape, unpack_four_bit
from webnn.importing import Budget, DType
from webnn_tflite._file import Compressed, Sparsity, Tensor

_MAX_RANK = 16
_NOT_NUMBERS = ("string", "resource", "variant", "number")


def numpy_type(tensor: Tensor) -> DType:
    """4-bit integers are held in int8, which takes no more memory in NumPy."""
    if tensor.type.startswith(_NOT_NUMBERS):
        raise NotSupportedError(f"WebNN has no data type {tensor.type}")
    special = {"int4": np.int8, "bfloat16": ml_dtypes.bfloat16}
    dtype: DType = np.dtype(special.get(tensor.type, tensor.type))
    return dtype


def read_constant(tensor: Tensor, budget: Budget) -> Array:
    """Dense data is a view of the file. A variable, or an empty tensor, has no bytes there."""
    dtype, shape = numpy_type(tensor), tensor.shape
    if len(shape) > _MAX_RANK or min(shape, default=0) < 0:
        raise ValidationError(f"{list(shape[:_MAX_RANK])} is not a shape")
    count = math.prod(shape)
    budget.spend_bytes(count * dtype.itemsize, f"a tensor of shape {list(shape)}")
    if tensor.sparsity:
        positions = _sparse_positions(shape, tensor.sparsity, budget)
        dense = np.zeros(count, dtype)
        dense[positions] = _values(tensor, len(positions))
        return dense.reshape(shape)
    if tensor.variable or not count:
        return np.zeros(shape, dtype)
    return _values(tensor, count).reshape(shape)


def _values(tensor: Tensor, count: int) -> Array:
    dtype, data = numpy_type(tensor), np.empty(0, np.uint8) if tensor.data is None else tensor.data
    nbytes = (count + 1) // 2 if tensor.type == "int4" else count * dtype.itemsize
    if data.size < nbytes:
        raise ValidationError(f"it has {data.size} bytes; {count} of {tensor.type} take {nbytes}")
    data = data[:nbytes]
    if tensor.type == "int4":
        return unpack_four_bit(data, Descriptor((count,), "int4")).astype(dtype)
    return data.astype(dtype) if dtype == np.bool_ else np.require(data.view(dtype), None, "A")


def _sparse_positions(shape: Shape, sparsity: Sparsity, budget: Budget) -> Array:
    """Where each stored value lies in the flattened tensor.

    The dimensions are the tensor's axes, counted in blocks, then the axes within a block.
    """
    order, blocked_axes, levels = sparsity
    rank = len(shape) + len(blocked_axes)
    if rank > 2 * len(shape) or sorted(order) != list(range(rank)) or len(levels) != rank:
        raise ValidationError(f"its sparse layout does not fit the shape {list(shape)}")
    sizes, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    for dimension, axis in enumerate(blocked_axes, len(shape)):
        block = levels[order.index(dimension)]
        if isinstance(block, Compressed) or block < 1 or sizes[axis] % block:
            raise ValidationError(f"its sparse blocks do not fit the shape {list(shape)}")
        sizes.append(block)
        strides.append(strides[axis])
        sizes[axis] //= block
        strides[axis] *= block
    positions: Array = np.zeros(1, np.int64)
    for dimension, level in zip(order, levels):
        size, stride = sizes[dimension], strides[dimension]
        if isinstance(level, Compressed):
            counts: Array = np.diff(level.segments.astype(np.int64))
            indices = level.indices
            fits = len(counts) == len(positions) and counts.sum() == len(indices)
            if not fits or (counts < 0).any() or ((indices < 0) | (indices >= size)).any():
                raise ValidationError("its sparse indices are out of range")
            positions = np.repeat(positions, counts) + indices.astype(np.int64) * stride
        else:
            budget.spend_bytes(8 * (len(positions) + 1) * size, "a sparse tensor's positions")
            positions = (positions[:, None] + np.arange(size) * stride).reshape(-1)
    return positions
