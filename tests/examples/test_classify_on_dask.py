import csv
import subprocess
import sys

import numpy as np
import psutil
import pytest
from PIL import Image

import webnn

COLOURS = ["red", "green", "blue"]


def strongest_channel():
    b = webnn.GraphBuilder()
    means = b.reduce_mean(b.input("image", [1, 3, 8, 12]), axes=[2, 3])
    return b.model({"scores": means @ b.constant(np.eye(3))})


@pytest.fixture
def photos(tmp_path):
    """Each photo's path and class, in order."""
    (tmp_path / "más, fotos").mkdir()
    paths = [tmp_path / "más, fotos" / f"{i:02}.{('png', 'JPG')[i % 2]}" for i in range(40)]
    for index, path in enumerate(paths):
        Image.new("RGB", (20 + index, 30), COLOURS[index % 3]).save(path)
    return {path: index % 3 for index, path in enumerate(paths)}


def test_each_worker_compiles_once(photos):
    from classify_on_dask import classify_all, local_cluster
    from distributed import Client

    def count_compiles():
        compile, webnn.compiled = webnn.Context.compile, []
        webnn.Context.compile = lambda *a, **k: webnn.compiled.append(1) or compile(*a, **k)

    with local_cluster(2) as cluster, Client(cluster) as client:
        client.run(count_compiles)
        assert list(classify_all(client, strongest_channel(), list(photos))) == [*photos.values()]
        assert list(client.run(lambda: len(webnn.compiled)).values()) == [1, 1]
        left = client.run(lambda dask_worker: list(dask_worker.plugins))
        assert "classifier" not in str(left)
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [each for process in processes for each in process.net_connections()]
        assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


def test_the_script_goes_on_after_a_damaged_photo(examples, photos, tmp_path):
    webnn.save(strongest_channel(), tmp_path / "model.wnn")
    (tmp_path / "labels.txt").write_bytes(b"\xef\xbb\xbfred\r\ngreen \r\nblue\r\n\r\n")
    for name in ("damaged.jpg", "._hidden.jpg"):
        (tmp_path / name).write_text("no photo")
    command = [
        sys.executable,
        "-X",
        "utf8",
        examples / "classify_on_dask.py",
        "model.wnn",
        tmp_path,
    ]
    command += ["--labels", "labels.txt", "--workers", "1"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
    rows = list(csv.reader(result.stdout.splitlines()))
    assert rows == [[str(path), COLOURS[index]] for path, index in photos.items()], result.stderr
    assert result.returncode == 1
    assert "damaged.jpg" in result.stderr and "hidden" not in result.stderr


def test_photos_as_people_have_them(tmp_path):
    from classify_on_dask import read_photo

    def read(photo, **options):
        photo.save(tmp_path / "photo.png", **options)
        return read_photo(tmp_path / "photo.png", (4, 4))

    grey = np.arange(16, dtype=np.uint8).reshape(4, 4) * 17
    plain, exif = read(Image.fromarray(grey)), Image.Exif()
    exif[0x0112] = 3  # upside down
    assert np.array_equal(read(Image.fromarray(grey).rotate(180), exif=exif), plain)
    assert np.allclose(read(Image.fromarray(grey.astype(np.uint16) * 257)), plain, atol=0.02)
    assert np.array_equal(read(Image.new("RGBA", (4, 4))), read(Image.new("L", (4, 4), 255)))


def test_a_model_of_another_kind_is_refused():
    from classify_on_dask import Classifier

    b = webnn.GraphBuilder()
    with pytest.raises(ValueError, match=r"expected \[1, 3, height, width\]"):
        Classifier(b.model({"y": b.relu(b.input("x", [1, 8]))}), None)
