"""The order of a context's writes, dispatches and reads."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from webnn._system.errors import Error
from webnn._system.process import inheritables

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

T = TypeVar("T")

_MAX_QUEUED_BYTES = 256 << 20


class Timeline:
    """Jobs run one at a time, in the order of the calls.

    A job leaves the queue only once it is done, so one that Ctrl-C or a fork cut short runs again.
    """

    def __init__(self) -> None:
        self._queue = deque[tuple[Callable[[], None], int]]()
        self._after_fork()
        inheritables.add(self)

    def _after_fork(self) -> None:
        self._turn = threading.RLock()
        self._worker: ThreadPoolExecutor | None = None

    def run(self, job: Callable[[], T]) -> T:
        """Run a job on this thread, after those that are queued."""
        with self._turn:
            for _ in range(len(self._queue)):
                with suppress(Error):  # the job has left it on the tensors that it writes
                    self._queue[0][0]()
                self._queue.popleft()
            return job()

    def finish(self) -> None:
        self.run(lambda: None)

    def queue(self, job: Callable[[], None], nbytes: int = 0) -> None:
        """Run a job on another thread. `nbytes` is the memory that it holds until then."""
        from concurrent.futures import ThreadPoolExecutor  # slow to import

        if nbytes and sum(held for _, held in list(self._queue)) > _MAX_QUEUED_BYTES:
            self.finish()
        self._queue.append((job, nbytes))
        self._worker = self._worker or ThreadPoolExecutor(1, "webnn-timeline")
        self._worker.submit(self.finish)

    def promise(self, job: Callable[[], T]) -> Future[T]:
        """As `queue`, for a job with a result."""
        from concurrent.futures import Future

        future = Future[T]()
        future.set_running_or_notify_cancel()  # so that it cannot be cancelled

        def fulfil() -> None:
            if not future.done():
                try:
                    future.set_result(job())
                except Exception as error:
                    future.set_exception(error)

        self.queue(fulfil)
        return future
