"""Atomic file replacement, and removal of the temporary files of killed writers.

A writer holds a lock on its temporary file, which the operating system releases when the process ends. On Windows
the open handle has that role, since an open file cannot be deleted.
"""

from __future__ import annotations

import contextlib
import io
import os
import platform
import re
import secrets
import stat
import sys
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

if sys.platform != "win32":
    import fcntl

_TEMPORARY_NAME = re.compile(r"\.[0-9a-f]{16}(\.[0-9a-f]{8})?\.part")
_HOST_SUFFIX = f".{zlib.crc32(os.fsencode(platform.node())):08x}.part"
_OTHER_HOST_SECONDS = 3600
"""Another host's lock may be invisible here, so its file must also be unmodified for this long."""
_ENTRIES_PER_WRITE = 256
"""A larger directory is not scanned on every write, or filling it would take quadratic time."""
_writes_until_scan: dict[Path, int] = {}


def _remove_if_abandoned(path: Path) -> None:
    status = path.lstat()
    is_expired = path.name.endswith(_HOST_SUFFIX) or time.time() - status.st_mtime > _OTHER_HOST_SECONDS
    if not (stat.S_ISREG(status.st_mode) and is_expired):
        return
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            fcntl.flock(stack.enter_context(open(path, "rb")), fcntl.LOCK_SH | fcntl.LOCK_NB)
        path.unlink()


def _remove_abandoned_files(directory: Path) -> None:
    if not (write_count := _writes_until_scan.pop(directory, 0)):
        names = os.listdir(directory)
        write_count = 1 + len(names) // _ENTRIES_PER_WRITE
        for name in filter(_TEMPORARY_NAME.fullmatch, names):
            with contextlib.suppress(OSError):  # It is locked, already removed or another user's.
                _remove_if_abandoned(directory / name)
    if write_count > 1:
        _writes_until_scan[directory] = write_count - 1


def _create_temporary_file(directory: Path) -> io.BufferedWriter:
    while True:
        file = open(directory / f".{secrets.token_hex(8)}{_HOST_SUFFIX}", "xb")  # noqa: SIM115
        if sys.platform != "win32":
            with contextlib.suppress(OSError):  # On a file system without locks, no file is removed either.
                fcntl.flock(file, fcntl.LOCK_EX)
        # Another writer can remove the file before it is locked.
        if os.path.exists(file.name):
            return file
        file.close()


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[io.BufferedWriter]:
    """Yields a temporary file, which replaces `path` once it is complete and on disk."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        with open(target, "wb") as device:
            yield device
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(OSError):  # The directory may be writable but not listable.
        _remove_abandoned_files(target.parent)
    file = _create_temporary_file(target.parent)
    temporary_path = Path(file.name)
    try:
        with file:
            if target.exists():
                temporary_path.chmod(stat.S_IMODE(target.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "win32":
                file.close()  # Windows cannot rename an open file. Elsewhere the lock covers the rename.
            temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)
