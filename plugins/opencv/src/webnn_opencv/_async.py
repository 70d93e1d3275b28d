"""The result of `forwardAsync`."""

from concurrent.futures import Future, wait
from typing import overload

from webnn import InvalidStateError
from webnn.backend import Array


class AsyncArray:
    """An output that is still being computed. As in OpenCV, it can be fetched once."""

    def __init__(self, future: Future[Array]) -> None:
        self._future: Future[Array] | None = future

    def valid(self) -> bool:
        """Whether the output is yet to be fetched."""
        return self._future is not None

    def wait_for(self, timeoutNs: float) -> bool:
        """Whether the output is ready within that many nanoseconds. A negative time has no end."""
        return not wait([self._pending()], None if timeoutNs < 0 else timeoutNs / 1e9).not_done

    @overload
    def get(self) -> Array: ...
    @overload
    def get(self, timeoutNs: float) -> tuple[bool, Array | None]: ...
    def get(self, timeoutNs: float | None = None) -> Array | tuple[bool, Array | None]:
        """Wait for the output. With a time limit, give whether it came, and it or None."""
        if timeoutNs is not None:
            return (True, self.get()) if self.wait_for(timeoutNs) else (False, None)
        future, self._future = self._pending(), None
        return future.result()

    def release(self) -> None:
        """Give up the output."""
        if self._future is not None:
            self._future.cancel()
        self._future = None

    def _pending(self) -> Future[Array]:
        if self._future is None:
            raise InvalidStateError("this result has already been fetched or released")
        return self._future
