"""A context's blocking calls, for a caller in an `asyncio` event loop."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from webnn._types import Array

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")


def in_event_loop() -> bool:
    asyncio = sys.modules.get("asyncio")  # slow to import, and no loop runs without it
    with suppress(RuntimeError):
        return bool(asyncio and asyncio.get_running_loop())
    return False


async def in_thread(function: Callable[[], T], out: object = None) -> T:
    """A device cannot be stopped, so a cancelled call that writes to `out` is waited for."""
    import asyncio  # slow to import, and already loaded for anyone who gets here

    if out is None:
        return await asyncio.to_thread(function)
    call = asyncio.get_running_loop().run_in_executor(None, function)
    try:
        return await asyncio.shield(call)
    finally:
        while not call.done():
            with suppress(asyncio.CancelledError):  # the first one is on its way out
                await asyncio.wait([call])


async def awaited_read(read: Future[Array], out: Array | None) -> Array:
    """The array of a read that is queued, copied into `out` if there is one."""
    import asyncio

    result = await asyncio.wrap_future(read)
    if out is None:
        return result
    await in_thread(lambda: np.copyto(out, result), out)
    return out
