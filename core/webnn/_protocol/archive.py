"""The container of a compiled file: numbered parts with checksums, and an index of them.

docs/deployment.md describes the layout.
"""

import hashlib
import io
import json
import os
import struct
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from webnn._system.errors import NotSupportedError, OperationError, ValidationError
from webnn._system.machine import require_memory
from webnn._system.process import inheritables
from webnn._types import Array
from webnn._types.json_fields import damaged, field, parse_json, rows

FORMAT_VERSION = 1
MAGIC = b"\x89WNNC\r\n\n"
_HEADER = struct.Struct("<8sQQ32s")  # then the index's start, length and SHA-256
_SHA256, _SUMS = "sha256", "sums"
_ROW_BYTES = 4096
_BLOCK_BYTES = 128 * _ROW_BYTES  # it is still in the L2 cache when it is summed
_ALIGNMENT = 64
_MOST_READERS = 8
_WORTH_A_THREAD = 4 << 20


def _add_block(digest: Any, kind: str, block: Array) -> None:
    """Hashing all weights would take longer than the rest of a start, so their sums are hashed."""
    whole = len(block) // _ROW_BYTES * _ROW_BYTES if kind == _SUMS else 0
    if whole:
        words = block[:whole].view("<u8").reshape(-1, _ROW_BYTES // 8)
        digest.update(np.add.reduce(words, 0))
        digest.update(np.add.reduce(words, 1))
    digest.update(block[whole:])


class ArchiveWriter:
    """The writer of a compiled file. Parts with equal bytes are stored once."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._parts: list[tuple[int, str, str]] = []
        self._numbers: dict[tuple[str, bytes], int] = {}
        file.write(bytes(_HEADER.size))

    def _add(self, data: Array, kind: str) -> int:
        key = kind, hashlib.sha256(data.data).digest()
        if key not in self._numbers:
            digest = hashlib.sha256()
            for start in range(0, len(data), _BLOCK_BYTES):
                _add_block(digest, kind, data[start : start + _BLOCK_BYTES])
            self._file.write(data.data)
            self._numbers[key] = len(self._parts)
            self._parts.append((len(data), kind, digest.hexdigest()))
        return self._numbers[key]

    def add_bytes(self, data: bytes) -> int:
        """The number of a part for code or a table."""
        return self._add(np.frombuffer(data, np.uint8), _SHA256)

    def add_array(self, array: Array) -> int:
        """The number of a part for weights."""
        return self._add(np.ascontiguousarray(array).reshape(-1).view(np.uint8), _SUMS)

    def finish(self, index: dict[str, Any]) -> None:
        """End the file with `index`, which must be fit for JSON."""
        index = {"format_version": FORMAT_VERSION, "parts": self._parts} | index
        text, start = json.dumps(index, separators=(",", ":")).encode(), self._file.tell()
        self._file.write(text)
        self._file.seek(0)
        self._file.write(_HEADER.pack(MAGIC, start, len(text), hashlib.sha256(text).digest()))


def _opened(source: Path | bytes) -> io.FileIO | io.BytesIO:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    if source.exists() and not (source.is_file() or source.is_dir()):  # a pipe would wait
        raise ValidationError("it is not a regular file")
    return io.FileIO(source)


class Archive:
    """The reader of a compiled file, which it keeps open.

    All that it gives is a checked copy, so the file may change.
    """

    def __init__(self, source: Path | bytes) -> None:
        self._path = source if isinstance(source, Path) else "the compiled file"
        self._file = _opened(source)
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        inheritables.add(self)
        self.index = self._read_index()
        """What the writer's `finish` was given, with the table of the parts."""
        self._parts: list[tuple[int, str, str]] = rows(self.index, "parts", int, str, str)
        self._starts = list(accumulate((part[0] for part in self._parts), initial=_HEADER.size))
        if self._starts[-1] != self._end or any(part[0] < 0 for part in self._parts):
            raise damaged("its parts do not add up to its size")
        self._unchecked = set(range(len(self._parts)))
        self._shared = weakref.WeakValueDictionary[int, Array]()

    def _after_fork(self) -> None:
        self._lock = threading.Lock()

    def _read_index(self) -> Any:
        header = self._file.read(_HEADER.size)
        if len(header) < _HEADER.size or not header.startswith(MAGIC):
            raise ValidationError("it is empty, damaged or no compiled file")
        _, self._end, length, checksum = _HEADER.unpack(header)
        if self._end + length != (size := self._file.seek(0, os.SEEK_END)):
            raise damaged(f"it has {size} bytes, not {self._end + length}")
        self._file.seek(self._end)
        if hashlib.sha256(text := self._file.read()).digest() != checksum:
            raise damaged("its index does not match its checksum")
        index = parse_json(text, "its index")
        if (version := field(index, "format_version", int)) != FORMAT_VERSION:
            raise NotSupportedError(
                f"it has format version {version}, and this webnn reads up to {FORMAT_VERSION}; "
                "upgrade webnn"
            )
        return index

    def _read_at(self, start: int, block: Array) -> int:
        # A forked child shares the file's position.
        if hasattr(os, "preadv") and isinstance(self._file, io.FileIO):
            return os.preadv(self._file.fileno(), [block.data], start)
        with self._lock:
            self._file.seek(start)
            return self._file.readinto(block.data)

    def _read(self, number: int, target: Array | None) -> None:
        """Without a target, the part is only checked."""
        size, kind, checksum = self._parts[number]
        digest, spare = hashlib.sha256(), np.empty(min(size, _BLOCK_BYTES), np.uint8)
        for start in range(0, size, _BLOCK_BYTES):
            block = spare[: size - start] if target is None else target[start:][:_BLOCK_BYTES]
            done, place = 0, self._starts[number] + start
            try:
                while done < len(block) and (count := self._read_at(place + done, block[done:])):
                    done += count
            except OSError as error:
                raise OperationError(f"cannot read {self._path}: {error.strerror}") from error
            _add_block(digest, kind, block[:done])
        if digest.hexdigest() != checksum:
            raise ValidationError(
                f"{self._path} is damaged, or has changed since it was opened: "
                f"part {number} does not match its checksum"
            )
        self._unchecked.discard(number)

    def size(self, number: int) -> int:
        """The length of a part, in bytes."""
        if not 0 <= number < len(self._parts):
            raise damaged(f"it refers to part {number}, and has {len(self._parts)}")
        return self._parts[number][0]

    def array(self, number: int) -> Array:
        """A part's bytes, in new memory."""
        require_memory(self.size(number), f"reading {self._path}")
        self._read(number, array := np.empty(self.size(number), np.uint8))
        return array

    def read(self, number: int) -> bytes:
        """A part, as `bytes`."""
        return self.array(number).tobytes()

    def weights(
        self, numbers: Iterable[int], allocate: Callable[[int], Array], threads: int
    ) -> dict[int, Array]:
        """These parts, each aligned in one block of memory. All others are checked meanwhile.

        Callers share a part for as long as one of them holds it.
        """
        found = {number: self._shared.get(number) for number in numbers}
        missing = [number for number, array in found.items() if array is None]
        rooms = (self.size(number) + -self.size(number) % _ALIGNMENT for number in missing)
        *starts, total = accumulate(rooms, initial=0)
        memory = allocate(total)
        fresh = {n: memory[start:][: self.size(n)] for n, start in zip(missing, starts)}
        self._read_all([*dict.fromkeys([*fresh, *sorted(self._unchecked)])], fresh, threads)
        self._shared.update(fresh)
        return {number: fresh[number] if x is None else x for number, x in found.items()}

    def check(self) -> None:
        """Raise `ValidationError` if a part that has not been read yet is damaged."""
        self._read_all(sorted(self._unchecked), {}, 1)

    def _read_all(self, numbers: Sequence[int], targets: dict[int, Array], threads: int) -> None:
        total = sum(map(self.size, numbers))
        count = max(min(threads, _MOST_READERS, total // _WORTH_A_THREAD), 1)
        ends = accumulate(map(self.size, numbers))
        shares: list[list[int]] = [[] for _ in range(count)]
        for number, end in zip(numbers, ends):  # neighbours, so that threads touch other pages
            shares[(end - self.size(number) // 2) * count // (total + 1)].append(number)

        def read(share: list[int]) -> None:
            for number in share:
                self._read(number, targets.get(number))

        with ThreadPoolExecutor(count) as others:
            running = others.map(read, shares[1:])
            read(shares[0])
            list(running)
