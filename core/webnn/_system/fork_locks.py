"""Work that a fork waits for, since the child would inherit it half done and hang on it."""

# These register hooks too, and the last runs first. So ours must come after theirs, or a fork would
# hold their locks while it waits for a thread that needs them.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from webnn._system.interrupts import interrupts_deferred

T = TypeVar("T")


class Lock(Protocol):
    def acquire(self) -> object: ...
    def release(self) -> None: ...


class _Calls:
    """Calls that any number of threads can be in at once, but none during a fork."""

    def __init__(self) -> None:
        self._door = threading.RLock()
        self._inside: set[int] = set()

    def run(self, function: Callable[..., T], *arguments: Any) -> T:
        thread = threading.get_ident()
        try:
            with self._door:
                self._inside.add(thread)
            return function(*arguments)
        finally:
            self._inside.discard(thread)

    def acquire(self) -> None:
        self._door.acquire()
        while self._inside.copy() - {threading.get_ident()}:
            time.sleep(0.001)

    def release(self) -> None:
        self._door.release()


import_lock = threading.RLock()
"""Hold it during a lazy import: a module that another thread is importing stays locked in a
child."""

_calls = _Calls()
between_forks = _calls.run

_locks: list[Lock] = [import_lock, _calls]
_held: dict[int, ExitStack] = {}  # by the thread that forks


def matmul(a: NDArray[Any], b: NDArray[Any], out: NDArray[Any] | None = None) -> Any:
    """The core's only way into NumPy's BLAS.

    OpenBLAS stops its threads at a fork, and a product under way hangs in both processes.
    """
    return between_forks(np.matmul, a, b, out)


def hold_across_fork(lock: Lock) -> None:
    """Make every fork wait for the lock. Whoever holds it must take none that was given earlier."""
    _locks.append(lock)


def _acquire() -> None:
    """Python forks even if this raises, so a Ctrl-C must not end the wait or skip the release."""
    _held[threading.get_ident()] = held = ExitStack()
    held.enter_context(interrupts_deferred())
    for lock in _locks:  # a plugin that is being imported can add one meanwhile
        lock.acquire()
        held.callback(lock.release)


def _release() -> None:
    if held := _held.pop(threading.get_ident(), None):
        held.close()


if sys.platform != "win32":
    os.register_at_fork(before=_acquire, after_in_parent=_release, after_in_child=_release)
