import numpy as np
import pytest
from PIL import Image

from webnn._vision.photos import read_photo


def pixels(path):
    return read_photo(path, layout="nhwc", mean=[0], std=[1])[0]


@pytest.fixture
def photo(cat):
    with Image.open(cat) as opened:
        return opened.convert("RGB")


@pytest.mark.parametrize(
    ("suffix", "mode"),
    [("jpg", "RGB"), ("webp", "RGB"), ("png", "RGBA"), ("png", "P"), ("jpg", "CMYK"), ("gif", "P")],
)
def test_formats_and_modes_show_the_same_picture(cat, photo, tmp_path, suffix, mode):
    photo.convert(mode).save(path := tmp_path / f"cat.{suffix}")
    assert np.abs(pixels(path) - pixels(cat)).mean() < 0.03


@pytest.mark.parametrize("mode", ["L", "LA", "16 bits"])
def test_grey(photo, tmp_path, mode):
    grey = photo.convert("L")
    grey.convert("RGB").save(expected := tmp_path / "expected.png")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    (deep if mode == "16 bits" else grey.convert(mode)).save(path := tmp_path / "grey.png")
    np.testing.assert_array_equal(pixels(path), pixels(expected))


def test_exif_rotation_is_undone(cat, photo, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    photo.rotate(90, expand=True).save(path := tmp_path / "sideways.png", exif=exif)
    np.testing.assert_array_equal(pixels(path), pixels(cat))


@pytest.mark.parametrize("size", [(30, 20), (1, 1), (5000, 1)])
def test_transparent_pixels_are_white_at_any_size(tmp_path, size):
    Image.new("RGBA", size, (255, 0, 0, 0)).save(path := tmp_path / "clear.png")
    np.testing.assert_array_equal(pixels(path), np.ones((224, 224, 3)))
