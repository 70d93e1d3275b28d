"""Writing a file so that readers see the old one or the new one, never a part."""

import errno
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def _copy_owner(old: os.stat_result, path: Path) -> None:
    if sys.platform != "win32":
        for user, group in (-1, old.st_gid), (old.st_uid, -1):
            with suppress(OSError):  # only root can give a file away
                os.chown(path, user, group)


def copy_access(old: Path, new: Path) -> None:
    """Give a file or folder the owner, group and permissions of the one that it will replace.

    Raises `PermissionError` where it cannot, if that would lock readers out or let others in.
    """
    before = old.stat()
    shutil.copystat(old, new)  # with access control lists
    os.utime(new)
    for path in (new, *new.rglob("*")):
        _copy_owner(before, path)
    after = new.stat()
    group_reads, all_read = (bool(before.st_mode & bit) for bit in (stat.S_IRGRP, stat.S_IROTH))
    if (after.st_gid != before.st_gid and group_reads != all_read) or (
        after.st_uid != before.st_uid and not group_reads
    ):
        raise PermissionError(
            errno.EPERM, "it is private to another user or group, which a new file would not be"
        )


@contextmanager
def replacing(path: Path, *, private: bool = False, like: Path | None = None) -> Iterator[Path]:
    """Give a draft file to write, which replaces `path` when the block ends without an error.

    The new file has the owner and permissions of the old one, or of the file `like`.
    """
    target = path if private else path.resolve()  # a user's link keeps pointing at their file
    old = like or target
    inherits = not private and old.is_file()
    draft = target.with_name(f".{target.name[:100]}.{os.urandom(6).hex()}.draft")
    try:
        draft.touch(0o600 if private or inherits else 0o666, exist_ok=False)
        mode = stat.S_IMODE(draft.stat().st_mode)
        yield draft
        draft.chmod(mode)  # a writer may have put a file of its own there
        if not private:  # a cache entry has a checksum, and is not worth waiting for
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        if inherits:
            copy_access(old, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
