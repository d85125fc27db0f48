"""The k best elements of each line, through a heap of integer keys."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from oarlock.backends.common.kernels.base import Kernel, KernelBuilder, Work
from oarlock.backends.common.views import View
from oarlock.codegen.target import Target
from oarlock.codegen.values import Index, Val
from oarlock.ir.dims import minimum, product
from oarlock.ir.dtypes import FLOATS, float32, int32, int64


class Heap:
    """Keys and their indices, with the worst at the root. Of equal keys, the later index is the worse."""

    def __init__(self, b: KernelBuilder, store: View) -> None:
        self.b, self.keys, self.indices = b, b.at(store, 0), b.at(store, 1)

    def _worse(self, place: Val, key: Val, index: Val) -> Val:
        held = self.keys[place]
        return (held < key) | (held.eq(key) & (self.indices[place] > index))

    def sink(self, start: Index, size: Index, key: Val, index: Val) -> None:
        """Puts an entry at `start`, or as far below it as it belongs."""
        b = self.b
        place, end = b.var(b.index(start)), b.var(b.index(size))
        for _ in b.repeat(lambda: place.value * 2 + 1 < end.value):
            left = place.value * 2 + 1
            right = b.min(left + 1, end.value - 1)
            child = b.select(self._worse(right, self.keys[left], self.indices[left]), right, left)
            with b.when(self._worse(child, key, index)):
                self.keys[place.value], self.indices[place.value] = self.keys[child], self.indices[child]
                place.value = child
            with b.otherwise():
                end.value = 0
        self.keys[place.value], self.indices[place.value] = key, index


def keys_of(x: Val, largest: bool) -> Val:
    """Integers that rise towards the best, with NaN above infinity and both zeros equal."""
    b = x.builder
    if x.dtype in FLOATS:
        dtype = int32 if x.dtype == float32 else int64
        bits, top = b.bitcast(x, dtype), int(np.iinfo(dtype).max)
        x = b.select(x.ne(x), top, b.select(bits < 0, -(bits & top), bits))
    elif x.dtype != int64:
        x = b.convert(x, int32)
    return x if largest else x ^ -1


@dataclass(frozen=True)
class TopK(Kernel):
    """Along the last axis, which is contiguous in the source."""

    source: View
    values: View
    indices: View
    largest: bool
    heap: View
    """[2, k]"""

    def work(self, target: Target) -> Work:
        lines, k = product(self.source.shape[:-1]), self.values.shape[-1]
        return Work(lines, minimum(k, 1) * lines * (self.source.shape[-1] // 4 + k * 100))

    def emit(self, b: KernelBuilder) -> None:
        *leading, size = self.source.shape
        k, lanes, heap = (
            b.index(self.values.shape[-1]),
            b.target.lanes(self.source.dtype),
            Heap(b, self.heap),
        )
        for unit in b.units():
            where = b.unravel(unit, tuple(leading))
            line = b.at(self.source, *where)
            for filled in b.loop(k):
                index = k - 1 - filled
                heap.sink(index, k, b.convert(keys_of(line[index], self.largest), int64), index)
            for offset, count in b.chunks(b.index(size) - k, lanes):
                # Most vectors hold nothing better than the heap's worst.
                keys = keys_of(b.load(line + (k + offset), lanes, count), self.largest)
                with b.when(b.across(keys > b.convert(heap.keys[0], keys.dtype), lambda p, q: p | q)):
                    for index in b.loop(k + offset, k + offset + count):
                        key = b.convert(keys_of(line[index], self.largest), int64)
                        with b.when(key > heap.keys[0]):
                            heap.sink(0, k, key, index)
            for taken in b.loop(k):
                last, index = k - 1 - taken, heap.indices[0]
                b.at(self.values, *where, last)[0] = line[index]
                b.at(self.indices, *where, last)[0] = index
                heap.sink(0, last, heap.keys[last], heap.indices[last])
