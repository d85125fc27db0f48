"""The writes of `async_save`. Each has a thread, which first waits for the previous one."""

from __future__ import annotations

import logging
import os
import sys
import threading
from collections import deque
from collections.abc import Callable

_writer_threads: deque[_WriterThread] = deque()
_errors: deque[Exception] = deque()
_lock = threading.Lock()


class _WriterThread(threading.Thread):
    """It is not a daemon, so Python waits for it at exit."""

    def __init__(self, key: object, write: Callable[[], None], previous: _WriterThread | None) -> None:
        super().__init__(name="paddle.async_save", daemon=False)
        self.key, self._job = key, [(write, previous)]

    def run(self) -> None:
        write, previous = self._job.pop()
        if previous:
            previous.join()
        try:
            write()
        except Exception as error:
            # The program may never call `clear_async_save_task_queue`.
            logging.getLogger(__name__).exception("paddle.async_save failed to write %r", self.key)
            error.add_note(f"paddle.async_save failed to write {self.key!r}")
            # The traceback would keep the checkpoint's data in memory.
            error.__context__ = None
            _errors.append(error.with_traceback(None))


def start_write(key: object, write: Callable[[], None]) -> None:
    """`key` identifies the destination."""
    if not threading.main_thread().is_alive():
        # In an `atexit` handler, Python no longer starts or waits for threads.
        wait_for_writes()
        return write()
    with _lock:
        while _writer_threads and not _writer_threads[0].is_alive():
            _writer_threads.popleft()
        thread = _WriterThread(key, write, _writer_threads[-1] if _writer_threads else None)
        thread.start()
        return _writer_threads.append(thread)


def wait_for_writes(key: object = None) -> None:
    """Waits for the writes to the destination `key`, or for all."""
    for thread in _writer_threads.copy():
        if key is None or thread.key == key:
            thread.join()


def raise_write_error() -> None:
    """Raises the first error since the last call. All were logged."""
    if errors := [_errors.popleft() for _ in range(len(_errors))]:
        raise errors[0]


def _reset_after_fork() -> None:
    """The parent's writes and errors are not the child's."""
    global _lock
    _lock = threading.Lock()
    _writer_threads.clear()
    _errors.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_reset_after_fork)
