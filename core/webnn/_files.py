"""Writing a file so that readers see the old one or the new one, never a part."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[Path]:
    """Give a draft file to write, which replaces `path` when the block ends without an error."""
    target = path if private else path.resolve()  # a user's link keeps pointing at their file
    draft = target.with_name(f".{target.name[:100]}.{os.urandom(6).hex()}.draft")
    draft.touch(0o600 if private else 0o666, exist_ok=False)
    try:
        mode = (target if target.is_file() and not private else draft).stat().st_mode
        yield draft
        if not private:  # a cache entry has a checksum, and is not worth waiting for
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        draft.chmod(stat.S_IMODE(mode))
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
