"""Kernels that visit each element once: formulas and copies, gathers and scatters."""

from webnn.compiler import Index, Lookup, Map, Scatter, arranged, by_stride
from webnn_opencl._source import Code, Int, Kernel, Place, constant, held, load, plus, store, write
from webnn_opencl._traits import Traits


def _distance(code: Code, index: Index, place: Place) -> Int:
    data_type = index.positions.data_type
    lowest, highest = (constant(each, data_type) for each in (-index.size, index.size - 1))
    given = load(code, index.positions, place)
    clamped = code.let("int", code.let(held(data_type), f"clamp({given}, {lowest}, {highest})"))
    return f"({clamped} < 0 ? {clamped} + {index.size} : {clamped}) * {index.stride}"


def kernel(step: Map | Lookup | Scatter, traits: Traits) -> Kernel:
    leader = step.updates if isinstance(step, Scatter) else step.sink.output
    step, _ = arranged(step, by_stride(leader, range(len(leader.shape))))
    if isinstance(step, Scatter):
        shape, cycles = step.updates.shape, 0.0  # in order on a CPU: repeated indices do not race
    else:
        shape, cycles = step.sink.output.shape, leader.size * (1 + len(step.sink.terms)) / 4
    indices = () if isinstance(step, Map) else step.indices
    is_scattered = any(index.positions.strides[-1] for index in indices)
    code = Code(traits)
    for place, lanes in code.cover(shape, 1 if is_scattered else traits.lanes, cycles):
        moved = plus(*(_distance(code, index, place) for index in indices))
        if isinstance(step, Scatter):
            store(code, step.table, place, load(code, step.updates, place, lanes), lanes, moved)
        elif isinstance(step, Lookup):
            write(code, step.sink, place, load(code, step.table, place, lanes, moved), lanes)
        else:
            write(code, step.sink, place, None, lanes)
    return code.finished(step)
