"""From a photo as people have it to the array that a classifier takes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from webnn._errors import ValidationError
from webnn._types import Array
from webnn._vision.extra import require

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
_CROP = 0.95  # the share of the photo that the pretrained ResNets were evaluated on


def _upright_rgb(path: Path) -> Any:
    pillow, operations = require("PIL.Image"), require("PIL.ImageOps")
    try:
        with pillow.open(path) as opened:
            photo = operations.exif_transpose(opened)
    except (OSError, ValueError, SyntaxError, pillow.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ValidationError(f"cannot read the image {path}: {cause}") from error
    if photo.mode.startswith("I"):  # Pillow would clip 16-bit grey at 255
        photo = pillow.fromarray((np.asarray(photo) >> 8).astype(np.uint8))
    if photo.has_transparency_data:
        white = pillow.new("RGBA", photo.size, "white")
        photo = pillow.alpha_composite(white, photo.convert("RGBA"))
    return photo.convert("RGB")


def read_photo(
    path: Path,
    size: Sequence[int] = (224, 224),
    *,
    layout: str = "nchw",
    channel_order: str = "rgb",
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
) -> Array:
    """The middle of a photo as a batch of one. `mean` and `std` follow `channel_order`."""
    photo, (height, width) = _upright_rgb(path), size
    zoom = _CROP * min(photo.width / width, photo.height / height)
    left, top = (photo.width - width * zoom) / 2, (photo.height - height * zoom) / 2
    box = (left, top, photo.width - left, photo.height - top)
    resized = photo.resize((width, height), require("PIL.Image").Resampling.BICUBIC, box)
    step = 1 if channel_order == "rgb" else -1
    pixels = np.asarray(resized)[None, :, :, ::step] / 255
    pixels = (pixels - (mean or IMAGENET_MEAN[::step])) / (std or IMAGENET_STD[::step])
    ordered = pixels.transpose(0, 3, 1, 2) if layout == "nchw" else pixels
    return np.ascontiguousarray(ordered, np.float32)
