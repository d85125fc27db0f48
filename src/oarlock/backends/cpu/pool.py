"""The process's one pool of worker threads."""

from __future__ import annotations

import ctypes
import os
import threading
from functools import cache
from typing import Any

from oarlock.backends.cpu import quotas, scheduler
from oarlock.backends.cpu.frame import Begin
from oarlock.codegen.jit import Library, immortal
from oarlock.codegen.target import current

MAX_THREADS = 1024
_POINTER, _WORD = ctypes.c_void_p, ctypes.c_int64


def usable_cores() -> int:
    affinity = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(int(min(affinity, quotas.cores(), MAX_THREADS)), 1)


def _python_function(name: str, returns: Any, *parameters: Any) -> Any:
    """CPython's thread and lock primitives need no interpreter state, so native workers can use them."""
    return ctypes.PYFUNCTYPE(returns, *parameters)((name, ctypes.pythonapi))


@cache
def code() -> Library:
    # Workers may still be running this code while the interpreter shuts down.
    return immortal(
        Library([scheduler.Walk(), scheduler.Worker(), scheduler.EachPiece(), Begin()], current())
    )


class Pool:
    """Workers start when first wanted, and live as long as the process. Idle ones sleep."""

    def __init__(self) -> None:
        walk, self._worker, self.each_piece, begin = code().addresses
        self.begin = ctypes.CFUNCTYPE(_WORD, _WORD, ctypes.py_object, _WORD, _WORD, _WORD, _WORD)(begin)
        self.walk_address = walk
        self.walk = ctypes.CFUNCTYPE(None, _POINTER, _POINTER, _POINTER, _WORD, _WORD, _WORD)(walk)
        words, line = scheduler.THREADS + MAX_THREADS * scheduler.LINE, 8 * scheduler.LINE
        memory = _python_function("PyMem_RawCalloc", _POINTER, _WORD, _WORD)(words + scheduler.LINE, 8)
        self.address: int = -(-memory // line) * line
        self._state = (_WORD * words).from_address(self.address)
        for slot, name in (
            (scheduler.WAIT, "PyThread_acquire_lock"),
            (scheduler.WAKE, "PyThread_release_lock"),
        ):
            self._state[slot] = ctypes.cast(_python_function(name, None), _POINTER).value or 0
        self._threads = 1
        self._growing = threading.Lock()

    def ready(self, ceiling: int | None) -> int:
        """How many threads a run may use, the caller's included."""
        self._state[scheduler.CORES] = cores = usable_cores()
        wanted = min(ceiling or cores, cores)
        if wanted > self._threads:
            with self._growing:
                while self._threads < wanted:
                    # Counted first, in case of Ctrl-C: others do a missing worker's tasks, but twins would clash.
                    self._threads += 1
                    self._start(self._threads - 1)
        return wanted

    def _start(self, number: int) -> None:
        lock = _python_function("PyThread_allocate_lock", _POINTER)()
        _python_function("PyThread_acquire_lock", ctypes.c_int, _POINTER, ctypes.c_int)(lock, 1)
        line = scheduler.THREADS + number * scheduler.LINE
        for slot, value in (
            (scheduler.LOCK, lock),
            (scheduler.POOL, self.address),
            (scheduler.NUMBER, number),
        ):
            self._state[line + slot] = value
        start = _python_function("PyThread_start_new_thread", ctypes.c_long, _POINTER, _POINTER)
        start(self._worker, self.address + 8 * line)


_pools: dict[int, Pool] = {}


def pool() -> Pool:
    """A forked child has none of its parent's threads, so it gets a pool of its own."""
    process = os.getpid()
    return _pools.get(process) or _pools.setdefault(process, Pool())


os.register_at_fork(after_in_child=_pools.clear)
