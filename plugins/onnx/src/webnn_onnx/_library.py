"""Starting ONNX Runtime, without its telemetry."""

import functools
import os
from typing import Any

from webnn import NotSupportedError
from webnn.backend import describe


@functools.cache
def library() -> Any:
    """The `onnxruntime` module, or `NotSupportedError` with the fix."""
    # Only the variable stops the upload at start-up, and only the call stops Windows' tracing.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "onnxruntime":
            raise NotSupportedError(
                'ONNX Runtime is not installed. To fix it, run "pip install onnxruntime"'
            ) from error
        raise NotSupportedError(
            f"ONNX Runtime failed to load ({describe(error)}). To fix it, uninstall every "
            "onnxruntime distribution, since they overwrite each other, and install one"
        ) from error
    return onnxruntime
