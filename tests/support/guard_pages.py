"""Arrays beside pages that may not be touched, so that a stray access crashes."""

import ctypes
import mmap
import sys
from dataclasses import replace

import numpy as np

from webnn._types.dim import ceil_div
from webnn.backend import substituted
from webnn.compiler import plan
from webnn_cpu import _device, _memory
from webnn_cpu._executable import CpuExecutable

GAP, POISON = 256, 0xFF  # NaN as any float, so that a stray read shows too


def guarded(size, at_end):
    """Poisoned bytes, with a page that may not be touched right after them or right before."""
    page = mmap.PAGESIZE
    raw = np.frombuffer(mmap.mmap(-1, size + -size % page + 2 * page), np.uint8)
    raw[:] = POISON
    for address in map(ctypes.c_void_p, (raw.ctypes.data, raw[-page:].ctypes.data)):
        if sys.platform == "win32":
            old = ctypes.byref(ctypes.c_ulong())
            assert ctypes.windll.kernel32.VirtualProtect(address, page, 1, old)
        else:
            assert not ctypes.CDLL(None).mprotect(address, page, 0)
    inside = raw[page:-page]
    return inside[len(inside) - size :] if at_end else inside[:size]


def guarded_like(descriptor, at_end):
    return guarded(descriptor.nbytes, at_end).view(descriptor.dtype).reshape(descriptor.shape)


def computed_in_guards(context, graph, inputs, at_end):
    """An output whose size depends on the data has no guard, since `compute` allocates it."""
    given = {name: guarded_like(each, at_end) for name, each in inputs.items()}
    for name, array in inputs.items():
        given[name][...] = array
    shapes = graph.compute_shapes({name: array.shape for name, array in inputs.items()})
    out = {
        name: guarded_like(replace(graph.outputs[name], shape=shape), at_end)
        for name, shape in shapes.items()
        if None not in shape
    }
    results = context.compute(graph, given, out=out)
    for name, array in inputs.items():
        assert given[name].tobytes() == array.tobytes(), f"input {name} was changed"
    return results


def guard_cpu_memory(monkeypatch, apart):
    """From now on the `cpu` backend's packed weights and temporaries end at guard pages.

    Each run gets a new arena, which is poisoned and has no slack. With `apart`, temporaries share
    no memory, and a run fails if it touches the gaps between them.
    """
    latest_gaps = []

    def plan_apart(uses, alignment, *_):
        offsets, end = {}, GAP
        latest_gaps[:] = [(0, GAP)]
        for storage in (each for step in uses for each in step if each.is_temporary):
            if storage not in offsets:
                offsets[storage], last = end, end + storage.nbytes
                end += ceil_div(storage.nbytes, alignment) * alignment + GAP
                latest_gaps.append((last, end))
        return offsets, end

    def allocate(size, what):
        memory = guarded(size, at_end=True)
        if "temporaries" not in what:
            memory[:] = 0
        return memory

    class GuardedExecutable(CpuExecutable):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self._gaps = list(latest_gaps)

        def run(self, inputs, outputs):
            self._idle.clear()
            super().run(inputs, outputs)
            arena, sizes = self._idle[-1]._memory, {**self._sizes, **self._workers}
            for gap in self._gaps:
                start, end = (substituted(each, sizes.__getitem__) for each in gap)
                assert (arena[start:end] == POISON).all(), "it wrote between two temporaries"

    monkeypatch.setattr(_device, "CpuExecutable", GuardedExecutable)
    monkeypatch.setattr(_memory, "zeros", allocate)
    if apart:
        monkeypatch.setattr(plan, "plan_arena", plan_apart)
