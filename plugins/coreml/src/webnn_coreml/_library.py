"""Importing coremltools."""

import functools
import logging
from typing import Any

from webnn import NotSupportedError
from webnn.backend import describe


@functools.cache
def coremltools() -> Any:
    logger = logging.getLogger("coremltools")
    level = logger.level
    logger.setLevel(logging.ERROR)  # it warns about each framework that is absent or untested
    try:
        import coremltools.converters.mil.backend.mil.load
        import coremltools.libmilstoragepython  # missing where pip had no wheel, as on Windows
    except ImportError as error:
        raise NotSupportedError(
            f"Core ML needs a wheel of coremltools, made for Linux and macOS: {describe(error)}"
        ) from error
    finally:
        logger.setLevel(level)
    return coremltools
