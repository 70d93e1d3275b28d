"""Asks the drivers from a process of its own, where a broken one can crash and harm no other.

Listing devices this way also keeps drivers and their threads out of a program that uses none.
"""

import json
import os
import subprocess
import sys
from typing import Any

from webnn import NotSupportedError

Place = tuple[str, str, int]  # a platform's name and version, and the number of its device

_SECONDS = 120
_MARK = "webnn-opencl:"  # drivers print too
_NVIDIA = "libnvidia-opencl.so.1"
_FIX = (
    'To fix it, install the OpenCL driver of the GPU, or for the CPU run "pip install '
    f'pyopencl[pocl]". In a container with an NVIDIA GPU, set OCL_ICD_FILENAMES={_NVIDIA}'
)

_LIST = """
import json, pyopencl as cl
try:
    platforms = cl.get_platforms()
except cl.LogicError:
    platforms = []
found = []
for platform in platforms:
    try:
        devices = platform.get_devices()
    except cl.Error:
        continue
    found += [
        dict(
            place=[platform.name, platform.version, d], name=device.name, platform=platform.name,
            kind=device.type, version=device.version, unified=bool(device.host_unified_memory),
        )
        for d, device in enumerate(devices) if device.available and device.compiler_available
    ]
answer = found
"""

_RUN = """
import json, numpy, pyopencl as cl
from webnn_opencl._driver import device_at
context = cl.Context([device_at(*json.loads(sys.argv[2]))])
queue, buffer = cl.CommandQueue(context), cl.Buffer(context, cl.mem_flags.READ_WRITE, 4)
program = cl.Program(context, "kernel void k(global int *p) { *p = 7; }").build()
cl.Kernel(program, "k")(queue, (1,), None, buffer)
cl.enqueue_copy(queue, result := numpy.zeros(1, numpy.int32), buffer)
assert result[0] == 7, "a kernel that stores one number gave a wrong result"
answer = None
"""


def _ask(script: str, argument: object, what: str, fix: str, **variables: str) -> Any:
    prologue = "import json, sys; sys.path[:] = json.loads(sys.argv[1])"
    source = f"{prologue}\n{script}\nprint('\\n{_MARK}' + json.dumps(answer), flush=True)"
    arguments = [json.dumps([str(path) for path in sys.path]), json.dumps(argument)]
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-c", source, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS,
            env=os.environ | variables,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise NotSupportedError(f"{what} took over {_SECONDS} seconds. {fix}") from None
    if _MARK not in done.stdout:
        cause = done.stderr.strip().rpartition("\n")[2] or "no message"
        raise NotSupportedError(f"{what} failed with status {done.returncode} ({cause}). {fix}")
    return json.loads(done.stdout.partition(_MARK)[2].splitlines()[0])


def _flaw(version: str) -> str | None:
    if version.split()[1:2] < ["1.2"]:
        return f"has {version}, and 1.2 is needed. To fix it, update its driver"
    if "pocl" in version.lower() and "x86_64" in version and version.endswith("-generic"):
        return (
            "has a PoCL whose LLVM is older than this CPU, and builds nothing for it. "
            "To fix it, install a newer PoCL, such as conda-forge's"
        )
    return None


def listed() -> list[dict[str, Any]]:
    """The devices that can compile OpenCL C 1.2."""
    fix = "To fix it, reinstall pyopencl, and update or remove the OpenCL driver at fault"
    found = _ask(_LIST, None, "listing the OpenCL devices", fix)
    if not found:
        raise NotSupportedError(f"no OpenCL platform has a device. {_FIX}")
    if usable := [each for each in found if not _flaw(each["version"])]:
        return usable
    raise NotSupportedError(f"{found[0]['name']} {_flaw(found[0]['version'])}")


def try_a_kernel(place: Place) -> None:
    """PoCL aborts at its first launch where there is no linker, for one."""
    fix = "To fix it, update the driver. PoCL also needs a linker and a C library: install gcc"
    _ask(_RUN, place, "running a trial kernel", fix, POCL_KERNEL_CACHE="0")
