"""The compile cache that all backends share."""

import functools
import hashlib
import os
import stat
import sys
import time
from contextlib import suppress
from pathlib import Path

from webnn._system.files import replacing
from webnn._system.fork_locks import import_lock

MAX_BYTES = 2 << 30
_SUFFIX = ".webnn-cache"
_DIGEST_BYTES = hashlib.sha256().digest_size
_DAMAGED = "its entry is damaged"
_ABANDONED_SECONDS = 3600
_BLOCK_BYTES = 4096
_SCANS_PER_FILLING = 64
_KEPT_SHARE = 7 / 8  # leaves room for what is written until the next scan


def default_folder() -> Path:
    if override := os.environ.get("WEBNN_CACHE_DIR"):
        return Path(override)
    with import_lock:
        import platformdirs  # slow to import

    return platformdirs.user_cache_path("webnn", appauthor=False, opinion=False)


def _is_private(status: os.stat_result) -> bool:
    """Entries hold machine code, so one that another user could have written is not trusted."""
    return sys.platform == "win32" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


def _checksum(name: str, data: bytes | memoryview) -> bytes:
    digest = hashlib.sha256(name.encode())
    digest.update(data)
    return digest.digest()


@functools.cache
def source_digest(*folders: Path) -> str:
    """For a key: a backend's source decides what it compiles, and changes within a version."""
    sources = sorted(path for folder in folders for path in folder.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


class Cache:
    """Bytes by key, on disk. A damaged, full or read-only cache only ever causes a miss.

    A key names everything that the bytes depend on: the backend and its version, the device, the
    driver, the options and the source. Near `max_bytes`, the least recently used entries go.
    """

    def __init__(self, folder: Path | None, max_bytes: int = MAX_BYTES) -> None:
        self._folder = folder
        self._max_bytes = max_bytes

    @property
    def enabled(self) -> bool:
        """False where the user turned caching off, so that making keys would be wasted work."""
        return self._folder is not None

    def _path(self, key: str) -> Path:
        assert self._folder is not None
        name = hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()
        return self._folder / (name + _SUFFIX)

    def get(self, key: str) -> bytes | None:
        """The bytes last stored under `key`, if they are whole."""
        found = self.look_up(key)
        return None if isinstance(found, str) else found

    def look_up(self, key: str) -> bytes | str:
        """As `get`, but a miss gives its reason."""
        if not self.enabled:
            return "it is turned off"
        path = self._path(key)
        try:
            if not stat.S_ISREG(path.stat().st_mode):  # opening a pipe would wait for ever
                return _DAMAGED
            with path.open("rb", buffering=0) as file:
                if not _is_private(os.fstat(file.fileno())):
                    return "its entry belongs to another user, or others may write to it"
                checksum, data = file.read(_DIGEST_BYTES), file.readall()
        except FileNotFoundError:
            return "it has no such entry"
        except PermissionError:
            return "this user may not read it"
        except OSError as error:
            return f"it cannot be read ({error.strerror})"
        with suppress(OSError):
            os.utime(path)
        return data if checksum == _checksum(path.name, data) else _DAMAGED

    def put(self, key: str, data: bytes | memoryview) -> None:
        """Store `data`, if the disk allows."""
        if not self.enabled or len(data) + _DIGEST_BYTES > self._max_bytes * _KEPT_SHARE:
            return
        path = self._path(key)
        with suppress(OSError):
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with replacing(path, private=True) as draft, draft.open("wb") as file:
                file.write(_checksum(path.name, data))
                file.write(data)
            if self._is_due_for_scan(max(len(data), _BLOCK_BYTES)):
                self._evict(path.parent)

    def _is_due_for_scan(self, written: int) -> bool:
        """By chance, so that processes need no shared count of what they have written."""
        return int.from_bytes(os.urandom(8)) % self._max_bytes < written * _SCANS_PER_FILLING

    def _evict(self, folder: Path) -> None:
        entries = []
        for path in folder.glob(f"*{_SUFFIX}*"):
            with suppress(OSError):  # another process may be evicting too
                status = path.stat()
                if path.suffix == _SUFFIX:
                    entries.append((status.st_mtime_ns, status.st_size, path))
                elif status.st_mtime < time.time() - _ABANDONED_SECONDS:
                    path.unlink()  # the draft of a writer that was killed
        total = 0
        for _, size, path in sorted(entries, reverse=True):
            total += size
            if total > self._max_bytes * _KEPT_SHARE:
                with suppress(OSError):
                    path.unlink()
