"""Weights of a few bits each, with a scale for each block."""

import numpy as np

from webnn import Operand, ValidationError
from webnn.backend import FLOATS, FOUR_BIT, Array, Descriptor, ceil_div, pack_four_bit
from webnn.importing import Emitter, Term, may_be_zero
from webnn.importing import tensors as t
from webnn_onnx._importer.call import Call
from webnn_onnx._importer.contrib.defining import INT, defines, refuse
from webnn_onnx._importer.operators.linear import matmul
from webnn_onnx._importer.operators.quantization import dequantize

# What the 16 codes of bitsandbytes stand for, as 4-bit floats and as quantiles of a normal curve.
_FP4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
_NF4 = [
    -1.0, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0.0,
    0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0,
]  # fmt: skip
_CODES = {0: np.concatenate([_FP4, -_FP4]), 1: np.array(_NF4)}


def _bits_and_block(n: Call) -> tuple[int, int]:
    bits, block = n["bits"], n["block_size"]
    if bits not in (2, 4, 8):
        raise ValidationError(f"bits is {bits}; expected 2, 4 or 8")
    if block < 16 or block & (block - 1):
        raise ValidationError(f"block_size is {block}; expected a power of 2 from 16 on")
    return bits, block


def _by_column(n: Call, index: int, columns: int, count: int) -> Array:
    """An input with `count` numbers for each column, as [columns, bytes]."""
    packed = n.known(index)
    if packed.dtype != np.uint8:
        raise ValidationError(f"input {index} is {packed.dtype}; expected uint8")
    return t.reshape(n.b, packed, [columns, ceil_div(count * n["bits"], 8)])


def _packed(n: Call, index: int, columns: int, count: int) -> Array:
    """Such an input as [count, columns], with a byte for each number."""
    rows, bits = _by_column(n, index, columns, count).T, n["bits"]
    per_byte = 8 // bits
    n.b.budget.spend_bytes(rows.size * per_byte, "unpacking its weights")
    rows = np.ascontiguousarray(rows)
    numbers = np.empty((len(rows) * per_byte, columns), np.uint8)
    for place in range(per_byte):
        np.bitwise_and(rows >> place * bits, (1 << bits) - 1, out=numbers[place::per_byte])
    return numbers[:count]


def _constant(b: Emitter, numbers: Array, data_type: str) -> Operand:
    """The bytes as that type, without a copy."""
    numbers = numbers.view(Descriptor((), data_type).dtype)
    numbers.flags.writeable = False
    return b.constant(numbers, data_type)


def _by_block(n: Call, index: int, columns: int, blocks: int) -> Operand:
    """An input of floats, as [blocks, columns]."""
    x = t.reshape(n.b, n.tensor(index), [columns, blocks])
    if isinstance(x, Operand):
        return n.b.transpose(x)
    is_float = x.dtype.name in FLOATS
    return n.b.constant_by_columns(x, x.dtype.name) if is_float else n.b.operand(x.T)


def _grouped_order(n: Call, depth: int, blocks: int) -> Array:
    """The rows that `g_idx` puts in each block, one block after another. `depth` fills the gaps."""
    groups = n.known(4).reshape(-1)[:depth]
    if len(groups) != depth or groups.min() < 0 or groups.max() >= blocks:
        raise ValidationError(f"expected g_idx to have {depth} numbers from 0 to {blocks - 1}")
    counts = np.bincount(groups, minlength=blocks)
    n.b.reserve(blocks, counts.max())
    order = np.full((blocks, counts.max()), depth)
    order[np.arange(counts.max()) < counts[:, None]] = np.argsort(groups, kind="stable")
    return order.reshape(-1)


def _weights(n: Call, depth: int, order: Array | None, data_type: str) -> Operand:
    """With their rows in that `order`. A signed type has them less the middle of their range."""
    b, bits, columns = n.b, n["bits"], n["N"]
    if order is None and bits > 2:
        return b.constant_by_columns(_by_column(n, 1, columns, depth), data_type)
    weights = _packed(n, 1, columns, depth)
    if order is not None:
        b.budget.spend_bytes(len(order) * columns, "reordering its weights")
        weights = weights.take(order, 0, mode="clip")
    if not data_type.startswith("u"):
        weights -= 1 << (bits - 1)
        weights &= 255 if bits == 8 else 15
    return _constant(b, weights, data_type)


@defines(
    "MatMulNBits",
    "A B scales zero_points? g_idx? bias?",
    K=INT,
    N=INT,
    bits=4,
    block_size=INT,
    accuracy_level=0,
    weight_prepacked=0,
)
def _(n: Call) -> Operand:
    refuse(n, "weight_prepacked")
    b, given, depth, columns = n.b, n.operand(0), n["K"], n["N"]
    bits, block = _bits_and_block(n)
    if min(depth, columns) < 1 or not given.shape or not may_be_zero(given.shape[-1] - depth):
        raise ValidationError(f"cannot multiply {list(given.shape)} by {[depth, columns]}")
    x = t.reshape(b, given, [*(given.shape[:-1] or [1]), depth])
    last, blocks, middle = len(x.shape) - 1, ceil_div(depth, block), 1 << (bits - 1)
    scales, data_type, zeros = _by_block(n, 2, columns, blocks), f"int{max(bits, 4)}", None
    if n.has(3) and b.dtype(n.tensor(3)) == np.uint8:
        data_type = f"u{data_type}"
        zeros = _constant(b, _packed(n, 3, columns, blocks), data_type)
    order = _grouped_order(n, depth, blocks) if n.has(4) else None
    if order is None:  # zeros fill a last block that is short
        x = t.pad_axis(b, x, last, 0, blocks * block - depth)
    else:
        x = t.take(b, t.pad_axis(b, x, last, 0, int(order.max() == depth)), order, last)
    weights = _weights(n, blocks * block, order, data_type)
    y = b.quantized_matmul(
        x,
        weights,
        b_scale=scales,
        b_zero_point=zeros,
        bias=n.optional(5),
        activations="int8" if n["accuracy_level"] == 4 else "float",
    )
    if n.has(3) and zeros is None:  # a zero point that is a float shifts its whole block
        by_block = b.reshape(x, [*x.shape[:-1], blocks, weights.shape[0] // blocks])
        shifts = (_by_block(n, 3, columns, blocks) - middle) * scales
        y = y - b.reduce_sum(by_block, axes=[last + 1]) @ shifts
    return t.reshape(b, y, [*given.shape[:-1], columns])


def _as_bytes(b: Emitter, x: Term) -> Operand:
    """Nothing gathers 4-bit data."""
    name = b.dtype(x).name
    if "int4" not in name:
        return b.operand(x)
    wide = name.replace("4", "8")
    return b.cast(x, wide) if isinstance(x, Operand) else b.operand(x.astype(wide))


def _unpacked(b: Emitter, packed: Operand, bits: int) -> Operand:
    """The numbers in each byte, lowest first, along the last axis."""
    *outer, size = packed.shape
    places = b.constant(1 << np.arange(0, 8, bits), "int32")
    shifted = b.reshape(b.cast(packed, "int32"), [*outer, size, 1]) / places
    numbers = shifted - shifted / (1 << bits) * (1 << bits)
    return b.cast(b.reshape(numbers, [*outer, size * 8 // bits]), "uint8")


def _embeddings(n: Call, indices: Operand) -> Operand | None:
    """Rows of a constant table, if its blocks are whole and the other inputs are constants too."""
    b, (bits, block) = n.b, _bits_and_block(n)
    given = [n.tensor(index) for index in (0, 2, 3) if n.has(index)]
    if len(known := [x for x in given if isinstance(x, np.ndarray) and x.size]) != len(given):
        return None
    data, scales, *zero_points = known
    in_bytes, count = data.dtype == np.uint8, len(data)
    blocks, rest = divmod(data.shape[1] * (8 // bits if in_bytes else 1), block)
    if rest or scales.shape != (count, blocks) or scales.dtype.name not in FLOATS:
        return None
    if in_bytes and bits > 2:
        data_type = f"uint{bits}" if zero_points else f"int{bits}"
        zeros = [_constant(b, _packed(n, 3, count, blocks), data_type) for _ in zero_points]
    elif data.dtype.name in FOUR_BIT:
        data_type, zeros = data.dtype.name, [b.operand(x.T) for x in zero_points]
        data = pack_four_bit(data).reshape(count, -1)
        data ^= np.uint8(0x88 if data_type == "int4" else 0)
    else:
        return None
    table = b.constant_by_columns(data, data_type)
    return b.quantized_gather(table, indices, _by_block(n, 2, count, blocks), *zeros)


@defines(
    "GatherBlockQuantized",
    "data indices scales zero_points?",
    bits=4,
    block_size=128,
    gather_axis=0,
    quantize_axis=1,
)
def _(n: Call) -> Operand:
    """Only the rows that are gathered are dequantized. An index out of range gives zeros."""
    b, data, (bits, block) = n.b, n.tensor(0), _bits_and_block(n)
    rank, in_bytes = len(data.shape), b.dtype(data) == np.uint8
    axis, blocked = (t.axis_of(n[name], rank) for name in ("gather_axis", "quantize_axis"))
    if in_bytes and (axis, blocked) != (0, max(rank - 1, 1)):
        raise ValidationError("uint8 data must be gathered by rows and quantized by its last axis")
    size, indices = data.shape[axis], n.operand(1)
    is_valid = b.logical_and(b.greater_or_equal(indices, -size), b.lesser(indices, size))
    if (axis, blocked, rank) == (0, 1, 2) and (embeddings := _embeddings(n, indices)):
        return b.where(b.reshape(is_valid, [*indices.shape, 1]), embeddings, 0)
    rows = b.gather(_as_bytes(b, data), indices, axis=axis)
    if axis == blocked:
        indices, block = b.where(b.lesser(indices, 0), indices + size, indices) / block, 0
    elif axis < blocked:
        blocked += len(indices.shape) - 1
    is_valid = b.reshape(is_valid, [*indices.shape, *[1] * (rank - axis - 1)])
    scales = b.where(is_valid, b.gather(n.operand(2), indices, axis=axis), 0)
    zeros: Term = np.array(1 << (bits - 1) if in_bytes else 0, b.dtype(rows))
    if n.has(3):
        zeros = b.gather(_as_bytes(b, n.tensor(3)), indices, axis=axis)
    if in_bytes and bits < 8:
        rows = _unpacked(b, rows, bits)
        if isinstance(zeros, Operand):
            zeros = t.narrow(b, _unpacked(b, zeros, bits), blocked, 0, scales.shape[blocked])
    return dequantize(b, rows, scales, zeros, blocked, block)


@defines(
    "MatMulBnb4",
    "A B absmax",
    K=INT,
    N=INT,
    block_size=INT,
    quant_type=INT,
    training_mode=0,
    transB=1,
)
def _(n: Call) -> Operand:
    """The codes are not evenly spaced, so the graph looks them up. The higher half comes first."""
    b, x, block, count = n.b, n.operand(0), n["block_size"], n["N"] * n["K"]
    if n["quant_type"] not in _CODES or block < 1:
        raise ValidationError("expected a quant_type of 0 or 1, and a positive block_size")
    codes, blocks = _CODES[n["quant_type"]], ceil_div(count, block)
    pairs = b.constant(np.stack([codes.repeat(16), np.tile(codes, 16)], 1), x.data_type)
    numbers = b.gather(pairs, b.cast(n.operand(1), "int32"))
    flat = b.reshape(numbers, [t.size_of(numbers)])
    by_block = b.reshape(t.pad_axis(b, flat, 0, 0, blocks * block - flat.shape[0]), [blocks, block])
    flat = b.reshape(by_block * b.reshape(n.operand(2), [blocks, 1]), [blocks * block])
    weights = b.reshape(t.narrow(b, flat, 0, 0, count), [n["N"], n["K"]])
    return matmul(b, x, b.transpose(weights) if n["transB"] else weights)
