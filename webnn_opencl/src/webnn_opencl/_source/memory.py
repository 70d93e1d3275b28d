"""Loads and stores of vectors along the last axis of a view."""

from webnn.compiler import View
from webnn_opencl._source.code import Code, Int, Place, plus, position
from webnn_opencl._source.types import NARROW_BITS, STORED, held, lane, vector, wrapped


def _is_aligned(code: Code, view: View, lanes: int, axis: int) -> bool:
    """GPUs read a vector at once only through a pointer to vectors. It starts at a multiple."""
    others = [s for a, s in enumerate(view.strides) if a != axis % len(view.strides)]
    is_whole = all(number % lanes == 0 for number in (view.offset, *others))
    return is_whole and lanes > 1 and not code.traits.is_cpu


def read(code: Code, view: View, at: Int, lanes: int, axis: int = -1) -> str:
    """An expression for the elements from position `at`."""
    pointer, stride, data_type = code.pointer(view), view.strides[axis], view.data_type
    if lanes > 1 and stride != 1:
        starts = (plus(at, i * stride) for i in range(lanes if stride else 1))
        return f"({held(data_type, lanes)})({', '.join(read(code, view, i, 1) for i in starts)})"
    if data_type == "float16":
        return f"{vector('vload_half', lanes)}(0, {pointer} + {at})"
    if _is_aligned(code, view, lanes, axis):
        text = f"*(global const {STORED[data_type]}{lanes} *)({pointer} + {at})"
    else:
        text = f"{pointer}[{at}]" if lanes == 1 else f"vload{lanes}(0, {pointer} + {at})"
    if data_type in NARROW_BITS:
        text = f"convert_{vector('int', lanes)}({text})"
    return wrapped(text, data_type) if NARROW_BITS.get(data_type) == 4 else text


def load(code: Code, view: View, place: Place, lanes: int = 1, moved: Int = 0) -> str:
    at = code.index(plus(position(view, place), moved))
    return code.let(held(view.data_type, lanes), read(code, view, at, lanes))


def store(code: Code, view: View, place: Place, value: str, lanes: int, moved: Int = 0) -> None:
    pointer, data_type = code.pointer(view, writes=True), view.data_type
    at = code.index(plus(position(view, place), moved))
    if data_type in NARROW_BITS:
        bits = f"{value} & 15" if NARROW_BITS[data_type] == 4 else value
        kind = vector(STORED[data_type], lanes)
        value = code.let(kind, f"convert_{kind}({bits})")
    parts = [(at, value)]
    if view.strides[-1] != 1:
        parts = [(plus(at, i * view.strides[-1]), lane(value, i, lanes)) for i in range(lanes)]
        lanes = 1
    for start, part in parts:
        if data_type == "float16" and lanes > 1 and code.traits.is_cpu:
            # Intel's vstore_halfn takes its address to be aligned as a vector, and crashes.
            bits = code.let(vector("ushort", lanes), 0)
            code.line(f"vstore_half{lanes}_rte({part}, 0, (private half *)&{bits});")
            code.line(f"vstore{lanes}({bits}, 0, (global ushort *){pointer} + {start});")
        elif data_type == "float16":
            code.line(f"{vector('vstore_half', lanes)}_rte({part}, 0, {pointer} + {start});")
        elif _is_aligned(code, view, lanes, -1):
            code.line(f"*(global {STORED[data_type]}{lanes} *)({pointer} + {start}) = {part};")
        elif lanes == 1:
            code.line(f"{pointer}[{start}] = {part};")
        else:
            code.line(f"vstore{lanes}({part}, 0, {pointer} + {start});")
