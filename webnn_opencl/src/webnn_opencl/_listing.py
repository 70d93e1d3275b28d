"""The devices of all drivers. It imports nothing of webnn, so that a child lists them quickly."""

import ctypes
import functools
import os
import signal
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyopencl as cl

_NVIDIA = "libnvidia-opencl.so.1"
_LIBRARIES, _VENDORS = "OCL_ICD_FILENAMES", "OCL_ICD_VENDORS"
_PROGRAMS_SIGNALS = "HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "XCPU", "XFSZ"
_ACTION_BYTES = 256  # more than a `struct sigaction` has on any system

_starting = threading.Lock()


def _has_unregistered_nvidia_driver() -> bool:
    """Containers get NVIDIA's library from the host, but not the .icd file that names it."""
    if sys.platform != "linux" or _LIBRARIES in os.environ:
        return False
    try:
        files = Path(os.environ.get(_VENDORS) or "/etc/OpenCL/vendors").glob("*.icd")
        if any(b"nvidia" in file.read_bytes() for file in files):
            return False
        ctypes.CDLL(_NVIDIA)
    except OSError:
        return False
    return True


@functools.cache
def _platforms() -> list[Any]:
    """The loader reads its variables once, when it is first asked."""
    if is_added := _has_unregistered_nvidia_driver():
        os.environ[_LIBRARIES] = _NVIDIA
    try:
        return list(cl.get_platforms())
    except cl.LogicError:
        return []
    finally:
        if is_added:
            del os.environ[_LIBRARIES]


@contextmanager
def _signals_kept() -> Iterator[None]:
    """PoCL's LLVM takes these over as it starts, and on each deletes the files of running builds.

    So a Ctrl-C in the main thread would fail a build in another.
    """
    if sys.platform == "win32":
        yield
        return
    numbers = [signal.Signals[f"SIG{name}"] for name in _PROGRAMS_SIGNALS]
    actions = {number: ctypes.create_string_buffer(_ACTION_BYTES) for number in numbers}
    sigaction = ctypes.CDLL(None).sigaction  # `signal.signal` serves only the main thread
    for number, action in actions.items():
        sigaction(number, None, action)
    try:
        yield
    finally:
        for number, action in actions.items():
            sigaction(number, action, None)


def _devices_of(platform: Any) -> list[Any]:
    with _starting, _signals_kept():
        return list(platform.get_devices())


def placed_devices() -> Iterator[tuple[tuple[str, str, str, int], Any]]:
    """Each with its platform's name and version, its own name, and its number among such twins.

    Another process may get other platforms, or another order. Two of Intel's can be alike in name
    and version.
    """
    seen = Counter[tuple[str, str, str]]()
    for platform in _platforms():
        with suppress(cl.Error):
            for device in _devices_of(platform):
                names = platform.name, platform.version, device.name
                yield (*names, seen[names]), device
                seen[names] += 1


def devices() -> list[dict[str, Any]]:
    return [
        {
            "place": place,
            "name": device.name,
            "platform": place[0],
            "kind": device.type,
            "version": device.version,
            "unified": bool(device.host_unified_memory),
        }
        for place, device in placed_devices()
        if device.available and device.compiler_available
    ]
