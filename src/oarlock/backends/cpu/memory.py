"""Blocks of memory straight from the system, which go back to it when dropped."""

from __future__ import annotations

import math
import mmap
import os
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial

import numpy as np

from oarlock.codegen.values import Ptr, Val
from oarlock.ir.dtypes import Array, DType, int64

HUGE_PAGE = 2 << 20
RECENT_RUNS = 64
POOLED_FROM = 1 << 20
SPARE_BYTES = 128 << 20
DATA_FIELD = object.__basicsize__
"""Where, by NumPy's ABI, an array holds the address of its elements."""


def data_of_item(arrays: Ptr, index: Val) -> Val:
    """In generated code, the address of the elements of one of a tuple of arrays."""
    return index.builder.pointer(arrays[index + tuple.__basicsize__ // 8], int64)[DATA_FIELD // 8]


class Block:
    def __init__(self, size: int) -> None:
        try:
            memory = mmap.mmap(-1, max(size, 1), flags=mmap.MAP_PRIVATE)
        except OSError:
            raise MemoryError(f"the system refused {size / 2**30:.1f} GiB of memory for this run") from None
        if size >= HUGE_PAGE and _has_huge_pages():
            memory.madvise(mmap.MADV_HUGEPAGE)
        self.memory, self.size = memory, len(memory)
        self.bytes: Array = np.frombuffer(memory, np.uint8)
        self.address: int = self.bytes.ctypes.data


class Workspaces:
    """Working memory for runs, reused because fresh pages cost more than most layers."""

    def __init__(self, most: int) -> None:
        self._idle: deque[Block] = deque(maxlen=most)
        self._recent: deque[int] = deque([0], maxlen=RECENT_RUNS)

    def take(self, size: int) -> Block:
        self._recent.append(size)
        block = self._any_idle()
        if block is None or block.size < size or (block.size > 2 * size and block.size > self._generous()):
            del block
            return Block(size + size // 4)
        return block

    def give_back(self, block: Block) -> None:
        self._idle.append(block)

    def shrink(self) -> None:
        """Keeps one block, if recent runs needed most of it."""
        block = self._any_idle()
        self._idle.clear()
        if block and block.size <= self._generous():
            self._idle.append(block)

    def _generous(self) -> int:
        return 2 * max(self._recent.copy()) + HUGE_PAGE

    def _any_idle(self) -> Block | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None


class Recycler:
    """Makes arrays in the memory of those that are no longer referred to. It keeps at most `most` idle bytes."""

    def __init__(self, smallest: int, most: int) -> None:
        self._smallest, self._most = smallest, most
        self._idle: defaultdict[int, deque[Block]] = defaultdict(deque)
        """By size, oldest first. Sizes are in the order of their last use."""
        self._lent: dict[int, tuple[object, Block]] = {}
        self._idle_bytes = self._lent_bytes = self._peak = 0
        self._lock = threading.RLock()
        os.register_at_fork(after_in_child=lambda: setattr(self, "_lock", threading.RLock()))

    def array(self, shape: tuple[int, ...], dtype: DType) -> Array:
        """Uninitialised."""
        count = math.prod(shape)
        if (size := count * dtype.itemsize) < self._smallest:
            return np.empty(shape, dtype)
        # Pages that are never touched cost nothing, and a round size suits more arrays.
        grain = 1 << max((size - 1).bit_length() - 2, 0)
        with self._lock:
            block = self._take(-(-size // grain) * grain)
        # Every view of this array keeps it alive.
        owner = np.frombuffer(block.memory, dtype, count)
        watcher = weakref.ref(owner, self._release)
        self._lent[id(watcher)] = watcher, block
        return owner.reshape(shape)

    def _take(self, size: int) -> Block:
        self._idle[size] = alike = self._idle.pop(size, None) or deque()
        # The latest may still be in the cache.
        if alike:
            block = alike.pop()
            self._idle_bytes -= size
        else:
            self._trim(max(self._peak - self._lent_bytes, 0) + self._peak // 2)
            block = Block(size)
        self._lent_bytes += size
        self._peak = max(self._peak, self._lent_bytes)
        return block

    def _release(self, watcher: object) -> None:
        block = self._lent.pop(id(watcher))[1]
        with self._lock:
            self._idle[block.size].append(block)
            self._lent_bytes -= block.size
            self._idle_bytes += block.size
            self._trim(self._most)

    def _trim(self, room: int) -> None:
        for size in list(self._idle) if self._idle_bytes > room else ():
            while self._idle_bytes > room and self._idle[size]:
                self._idle_bytes -= self._idle[size].popleft().size


new_array = Recycler(POOLED_FROM, SPARE_BYTES).array


def maker_of(shape: tuple[int, ...], dtype: DType) -> Callable[[], Array]:
    return partial(np.empty if math.prod(shape) * dtype.itemsize < POOLED_FROM else new_array, shape, dtype)


def _has_huge_pages() -> bool:
    return os.path.exists("/sys/kernel/mm/transparent_hugepage")
