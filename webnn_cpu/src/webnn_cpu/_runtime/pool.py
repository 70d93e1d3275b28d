"""The threads. They are started, and sleep, through CPython's portable C functions.

They never run Python or take the GIL. They last as long as the process, as does their memory.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from webnn import OperationError
from webnn_cpu._library import Library
from webnn_cpu._runtime.records import FIRST_THREAD, LINE, Pool, Thread

_WORD = ctypes.c_ssize_t
_lock = threading.Lock()
_pools: dict[int, "ThreadPool"] = {}
_library: Library | None = None


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _python(name: str, *arguments: int) -> int:
    prototype = ctypes.PYFUNCTYPE(_WORD, *[_WORD] * len(arguments))
    return int(prototype((name, ctypes.pythonapi))(*arguments))


def run_function(scheduler: Callable[[], bytes]) -> Any:
    """`run(call)`, which releases the GIL, and gives 0 once the call is done.

    The first caller in a process gives the machine code.
    """
    global _library
    with _lock:
        if _library is None:
            (library := Library(scheduler())).keep_forever()
            _library = library
        return ctypes.CFUNCTYPE(_WORD, _WORD)(_library.address("run"))


class ThreadPool:
    def __init__(self, threads: int) -> None:
        assert _library, "a graph has asked for `run_function`"
        size, worker = FIRST_THREAD + threads * LINE, _library.address("worker")
        start = _python("PyMem_RawCalloc", size + LINE, 8)
        self.address = start + -start % (8 * LINE)
        words = (_WORD * size).from_address(self.address)
        words[Pool.ACQUIRE] = _address(ctypes.pythonapi.PyThread_acquire_lock)
        words[Pool.RELEASE] = _address(ctypes.pythonapi.PyThread_release_lock)
        if sys.platform == "win32":
            words[Pool.YIELD] = _address(ctypes.windll.kernel32.SwitchToThread)
        else:
            words[Pool.YIELD] = _address(ctypes.CDLL(None).sched_yield)
        for number in range(1, threads):
            line = FIRST_THREAD + number * LINE
            if not (lock := _python("PyThread_allocate_lock")):
                raise OperationError("there is no memory for the CPU backend's threads")
            _python("PyThread_acquire_lock", lock, 1)
            words[line + Thread.LOCK], words[line + Thread.POOL] = lock, self.address
            words[line + Thread.NUMBER] = number
            # If the system refuses a thread, the others take its tasks.
            _python("PyThread_start_new_thread", worker, self.address + 8 * line)


def pool_of(threads: int) -> ThreadPool:
    """The one that all graphs with this many threads share."""
    if threads not in _pools:
        with _lock:
            _pools[threads] = _pools.get(threads) or ThreadPool(threads)
    return _pools[threads]


def _forget_threads() -> None:
    global _lock
    _lock = threading.Lock()
    _pools.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_threads)
