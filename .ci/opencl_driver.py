"""Give this environment an OpenCL device that works, without root.

That is pyopencl's PoCL, except on a CPU newer than its LLVM, such as Zen 5. There it is
conda-forge's, which is registered with the loader inside pyopencl's wheel.
"""

import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import webnn

try:
    print(f"OpenCL: {webnn.create_context(backend='opencl', fallback=False).device.name}")
except webnn.NotSupportedError as error:
    tool = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if tool is None:
        sys.exit(f"{error}\nWith micromamba or conda on the path, this installs a newer PoCL.")
    prefix = Path(sys.prefix, "pocl")
    print(f"{error}\nInstalling conda-forge's PoCL in {prefix}.")
    subprocess.run(
        [tool, "create", "-qy", "-p", prefix, "-c", "conda-forge", "pocl-cpu"], check=True
    )
    vendors = Path(find_spec("pyopencl").origin).with_name(".libs")
    shutil.copy(prefix / "etc/OpenCL/vendors/pocl.icd", vendors / "newer-pocl.icd")
