"""Holding Ctrl-C back from code that cannot be left halfway."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def interrupts_deferred() -> Iterator[None]:
    """A Ctrl-C that comes within it is raised at its end.

    Python can raise `KeyboardInterrupt` after any call, so a library that takes a lock or hands
    over a pointer in Python code can be left with the lock held, or free the pointer twice.
    """
    is_main = threading.get_ident() == threading.main_thread().ident  # no other gets signals
    if not is_main or not callable(handler := signal.getsignal(signal.SIGINT)):
        yield
        return
    process, frames = os.getpid(), list[FrameType | None]()

    def note(number: int, frame: FrameType | None) -> None:
        if os.getpid() == process:
            frames.append(frame)
        else:  # another thread forked meanwhile, so the block never ends here
            handler(number, frame)

    signal.signal(signal.SIGINT, note)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if frames and os.getpid() == process:
            handler(signal.SIGINT, frames.pop())
