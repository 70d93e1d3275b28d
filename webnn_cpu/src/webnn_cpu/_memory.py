"""Aligned memory."""

import ctypes
import mmap
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from webnn.backend import Array, require_memory

ALIGNMENT = 64
_HUGE_PAGE = 2 << 20


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT


_address, _first_byte = ctypes.addressof, ctypes.c_char.from_buffer


def addresses_of(arrays: Sequence[Any]) -> list[Any]:
    """Of each array's first byte. The quick way goes on after an array that it cannot take."""
    found: list[int] = []
    rest = iter(arrays)
    while True:
        try:  # several times as fast as `ctypes.data`, which counts in a call of a small graph
            found.extend(map(_address, map(_first_byte, rest)))
            return found
        except (TypeError, ValueError):  # it is read-only, empty, or of a type that buffers lack
            found.append(arrays[len(found)].ctypes.data)


def zeros(size: int, what: str) -> Array:
    """Aligned bytes, on huge pages where the system has them: weights overflow the TLB."""
    require_memory(size, what)
    if sys.platform == "linux" and size >= _HUGE_PAGE // 2:
        pages = mmap.mmap(-1, size + 2 * _HUGE_PAGE, mmap.MAP_PRIVATE)
        with suppress(OSError):
            pages.madvise(mmap.MADV_HUGEPAGE)
        raw, alignment = np.frombuffer(pages, np.uint8), _HUGE_PAGE
    else:
        raw, alignment = np.zeros(size + ALIGNMENT, np.uint8), ALIGNMENT
    start = -raw.ctypes.data % alignment
    return raw[start : start + size]
