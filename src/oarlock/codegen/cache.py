"""Compiled code on disk. It is disposable: a failure to read or write it only costs a compilation."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

import platformdirs

LIMIT = 256 << 20
"""Bytes. Past it, the entries written longest ago are removed."""
SUFFIX = ".oarlock"
"""Of entries and of unfinished ones. No other file is ever removed."""

_DIGEST = 32
_unpruned: dict[Path, int] = {}
"""Bytes that this process has written to each folder since it last pruned it."""
_used: ContextVar[set[Path] | None] = ContextVar("used", default=None)


class CodeCache:
    def __init__(self) -> None:
        self.folder = (
            Path(os.environ.get("OARLOCK_CACHE_DIR") or platformdirs.user_cache_dir("oarlock")) / "code"
        )

    def get(self, key: str) -> bytes | None:
        path = self.folder / (key + SUFFIX)
        if (used := _used.get()) is not None:
            used.add(path)
        try:
            with open(path, "rb") as file:
                status = os.fstat(file.fileno())
                # Code that another user could have written is never run.
                if status.st_uid not in (os.geteuid(), 0) or status.st_mode & 0o022:
                    return None
                entry = file.read()
        except OSError:
            return None
        code = entry[_DIGEST:]
        return code if entry[:_DIGEST] == _checksum(key, code) else None

    def put(self, entries: dict[str, bytes]) -> None:
        with contextlib.suppress(OSError):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            for key, code in entries.items():
                self._write(key, _checksum(key, code) + code)
            # Pruning lists the whole folder, so a process does it at its first write and then only now and then.
            unpruned = _unpruned.get(self.folder, LIMIT) + sum(map(len, entries.values()))
            _unpruned[self.folder] = 0 if unpruned > LIMIT // 16 else unpruned
            if not _unpruned[self.folder]:
                self._prune()

    def _write(self, key: str, entry: bytes) -> None:
        """Readers see all of an entry or none of it."""
        descriptor, unfinished = tempfile.mkstemp(SUFFIX, dir=self.folder)
        try:
            with open(descriptor, "wb") as file:
                file.write(entry)
            os.replace(unfinished, self.folder / (key + SUFFIX))
        except BaseException:
            Path(unfinished).unlink(missing_ok=True)
            raise

    def _prune(self) -> None:
        entries, total = [], 0
        for path in self.folder.glob("*" + SUFFIX):
            with contextlib.suppress(FileNotFoundError):  # Another process is at work here too.
                status = path.stat()
                entries.append((status.st_mtime, status.st_size, path))
        for _, size, path in sorted(entries, reverse=True):
            total += size
            if total > LIMIT:
                path.unlink(missing_ok=True)


@contextlib.contextmanager
def recording() -> Iterator[set[Path]]:
    """Collects the entries that are asked for meanwhile."""
    used: set[Path] = set()
    token = _used.set(used)
    try:
        yield used
    finally:
        _used.reset(token)


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()
