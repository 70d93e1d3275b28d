"""A cache that goes wrong, and a save that is killed."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from graphs import assert_close, model_of, normal, on_reference
from present_backends import BACKENDS, context_on

import webnn
from webnn.backend import Cache

CACHING = [name for name in BACKENDS if name not in ("reference", "onnxruntime")]
X = {"x": normal(5, 7)}
needs_posix = pytest.mark.skipif(os.name != "posix", reason="it needs file modes or size limits")


def long_model(step=0.5):
    def chain(b, x):
        for _ in range(20):  # OpenVINO caches no short graph
            x = b.abs(x - step)
        return x

    return model_of(chain, **X)


def check(backend, folder, model=None):
    model = model or long_model()
    with context_on(backend, cache=folder, threads=1, fallback=False) as context:
        assert_close(context.compute(context.compile(model), X), on_reference(model, X))


@pytest.fixture(params=CACHING)
def backend(request, monkeypatch):
    # Other drivers' binaries go through the cache, so here PoCL's do too.
    monkeypatch.setattr("webnn_opencl._driver.Queue._caches_programs", False)
    return request.param


@pytest.fixture
def writes(monkeypatch):
    """The key of each entry that a backend has tried to store."""
    keys, put = [], Cache.put

    def record(cache, key, data):
        keys.extend([key] * cache.enabled)
        put(cache, key, data)

    monkeypatch.setattr(Cache, "put", record)
    return keys


def _flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 4
    path.write_bytes(data)


DAMAGE = {
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "emptied": lambda path: os.truncate(path, 0),
    "one bit flipped": _flip_a_bit,
    "removed": Path.unlink,
}
if os.name == "posix":
    DAMAGE["writable by others"] = lambda path: path.chmod(0o666)
    DAMAGE["replaced by a pipe"] = lambda path: (path.unlink(), os.mkfifo(path, 0o600))


def test_a_damaged_entry_costs_one_rebuild(backend, tmp_path, writes):
    check(backend, tmp_path)
    for name, damage in DAMAGE.items():
        for path in list(tmp_path.iterdir()):
            damage(path)
        for is_rebuilt in (True, False):
            writes.clear()
            check(backend, tmp_path)
            assert bool(writes) == is_rebuilt, name


def test_a_stale_entry_is_never_run(backend, tmp_path):
    check(backend, tmp_path, long_model())
    stale = max(tmp_path.iterdir(), key=lambda path: path.stat().st_mtime_ns).read_bytes()
    other = model_of(lambda b, x: [x := b.sin(x) for _ in range(40)][-1], **X)
    check(backend, tmp_path, other)
    for path in tmp_path.iterdir():
        path.write_bytes(stale)
    check(backend, tmp_path, other)
    check(backend, tmp_path, long_model(step=0.25))


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EROFS], ids=["full", "read-only"])
def test_a_cache_that_cannot_be_written_is_left_as_it_was(backend, tmp_path, monkeypatch, number):
    # File modes do not stop root. A full disk still takes the empty draft, and fails on its data.
    method = "open" if number == errno.ENOSPC else "touch"
    original = getattr(Path, method)

    def failing(path, *arguments, **options):
        if path.parent == tmp_path and path.suffix == ".draft":
            raise OSError(number, os.strerror(number))
        return original(path, *arguments, **options)

    monkeypatch.setattr(Path, method, failing)
    check(backend, tmp_path)
    assert list(tmp_path.iterdir()) == []


@needs_posix
def test_entries_are_private(backend, tmp_path):
    previous = os.umask(0)
    try:
        check(backend, folder := tmp_path / "cache")
    finally:
        os.umask(previous)
    modes = {path.stat().st_mode & 0o777 for path in folder.iterdir()}
    assert (folder.stat().st_mode & 0o777, modes) == (0o700, {0o600})


def python(program, *arguments):
    folders = [str(Path(__file__).parents[1] / name) for name in ("robustness", "support")]
    source = f"import sys; sys.path[:0] = {folders}\n{program}"
    return subprocess.Popen([sys.executable, "-c", source, *map(str, arguments)])


def test_two_processes_share_a_cache(tmp_path, writes):
    program = "from test_faults import *\nfor name in CACHING: check(name, sys.argv[1])"
    assert [each.wait(300) for each in [python(program, tmp_path) for _ in "ab"]] == [0, 0]
    for backend in CACHING:
        check(backend, tmp_path)
    assert writes == []


def test_the_bound_holds_while_two_processes_write_and_evict(tmp_path):
    program = """
from pathlib import Path
from webnn.backend import Cache
cache = Cache(Path(sys.argv[1]), max_bytes=10_000)
for turn in range(200):
    cache.put(str(turn % 30), bytes([turn % 30]) * 1000)
    assert cache.get(str(turn % 7)) in (None, bytes([turn % 7]) * 1000)
"""
    assert [each.wait(300) for each in [python(program, tmp_path) for _ in "ab"]] == [0, 0]
    assert 0 < sum(path.stat().st_size for path in tmp_path.iterdir()) <= 10_000


@needs_posix
@pytest.mark.parametrize("suffix", [".wnn", ".onnx"])
def test_a_save_that_is_killed_leaves_the_old_file_whole(tmp_path, suffix):
    webnn.save(long_model(), path := tmp_path / f"model{suffix}")
    before = path.read_bytes()
    program = """
import numpy, resource, signal, webnn
b = webnn.GraphBuilder()
model = b.model({"y": b.input("x", [1]) + b.constant(numpy.ones(1_000_000))})
sys.dont_write_bytecode = True
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, 2_000_000))
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # the system kills it halfway through the weights
webnn.save(model, sys.argv[1])
"""
    assert python(program, path).wait(300) == -signal.SIGXFSZ
    assert path.read_bytes() == before
    webnn.save(long_model(step=2), path)
    assert np.array_equal(*(on_reference(m, X)["y"] for m in (webnn.load(path), long_model(2))))
