"""Give this environment an OpenCL device that works, without root.

That is pyopencl's PoCL, except on a CPU newer than its LLVM, such as Zen 5. There it is Intel's
runtime for x86 CPUs, which is registered with the loader inside pyopencl's wheel.
"""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import webnn

try:
    print(f"OpenCL: {webnn.create_context(backend='opencl', fallback=False).device.name}")
except webnn.NotSupportedError as error:
    print(f"{error}\nInstalling Intel's OpenCL runtime for CPUs in this environment.")
    # Later ones do not load beside the older TBB library in OpenVINO's wheel.
    packages = ["intel-opencl-rt==2024.2.1", "intel-cmplr-lib-rt==2024.2.1"]
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", *packages], check=True)
    vendors = Path(find_spec("pyopencl").origin).with_name(".libs")
    (vendors / "intel.icd").write_text(f"{Path(sys.prefix, 'lib', 'libintelocl.so')}\n")
