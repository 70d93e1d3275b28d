"""Made-up inputs for a model, and the time and memory that it takes."""

import ctypes
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from webnn._model import Model
from webnn._types import FLOATS, Array


def sample_inputs(model: Model) -> dict[str, Array]:
    """Seeded values. Integers are 0 or 1, which suits masks, tokens and indices alike."""
    random = np.random.default_rng(0)
    return {
        name: np.asarray(
            random.standard_normal(each.shape, np.float32)
            if each.data_type in FLOATS
            else random.integers(0, 2, each.shape, np.uint8)
        ).astype(each.dtype)
        for name, each in model.inputs.items()
    }


def latencies(call: Callable[[], object], seconds: float, least: int = 3) -> list[float]:
    """The time of each call, for about `seconds` after a fifth of that to warm up."""
    warm = time.perf_counter() + seconds / 5
    call()
    while time.perf_counter() < warm:
        call()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < least:
        call()
        times.append(time.perf_counter() - start)
    return times


def peak_memory() -> int:
    """The most bytes that this process has had resident."""
    if sys.platform == "win32":
        counters = (ctypes.c_size_t * 9)()  # PROCESS_MEMORY_COUNTERS
        this_process = ctypes.c_void_p(-1)
        ctypes.windll.psapi.GetProcessMemoryInfo(this_process, counters, ctypes.sizeof(counters))
        return int(counters[1])
    elif sys.platform == "linux":  # getrusage would count the parent process too
        status: Mapping[str, str] = dict(
            line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines()
        )
        return int(status["VmHWM"].split()[0]) * 1024
    else:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
