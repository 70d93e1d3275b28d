"""Forks and the interpreter's exit, neither of which a vendor's runtime expects."""

import atexit
import os
import sys
import threading
import time
import weakref
from typing import Any, Protocol


class Inheritable(Protocol):
    def _after_fork(self) -> None:
        """Called in the child, which has none of the threads that may have held its locks."""


inheritables = weakref.WeakSet[Inheritable]()

_callers: list[int] = []  # the thread of each call in flight: append and remove are atomic
_exiting_thread: int | None = None
# The process that started each backend. A fork's hook would come too late to note it: before any
# runs, Python frees what only the other threads held, such as their `threading.local` values.
_starters: dict[str, int] = {}


def begin_call() -> int:
    """Precedes work in a backend, and gives `end_call`'s argument. At exit it ends a daemon."""
    _callers.append(thread := threading.get_ident())
    if _exiting_thread is not None and _exiting_thread != thread:
        _callers.remove(thread)
        raise SystemExit
    return thread


end_call = _callers.remove


def release(things: list[Any]) -> None:
    """Empty the list. The destructors of a backend's objects are work in that backend too."""
    try:
        call = begin_call()
    except SystemExit:
        abandon(things)
    else:
        things.clear()
        end_call(call)


@atexit.register
def _finish_calls() -> None:
    """Python kills a daemon thread as it returns from C++, and that aborts the process."""
    global _exiting_thread
    _exiting_thread = threading.get_ident()
    while set(_callers) - {_exiting_thread}:
        time.sleep(0.001)


def note_started(backend: Any) -> None:
    if not backend.survives_fork:
        _starters.setdefault(backend.name, os.getpid())


def fork_objection(backend_name: str) -> str | None:
    """Why this process cannot use the backend, if a parent started it."""
    if backend_name not in _starters or _starters[backend_name] == os.getpid():
        return None
    return (
        f"backend {backend_name!r} was started before this process was forked, and does not "
        'survive that. Fork first, or use multiprocessing\'s "spawn" or "forkserver" method'
    )


def abandon(thing: object) -> None:
    """Never free it, since its destructor could hang or abort."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


def _after_fork() -> None:
    _callers[:] = [thread for thread in _callers if thread == threading.get_ident()]
    for each in list(inheritables):
        each._after_fork()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
