"""Memory that a thread needs soon, which its products fetch a little at a time while they keep the core busy.

Left to the hardware, a layer that streams through memory waits for it, and one that multiplies leaves it idle.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from oarlock.backends.common.kernels.base import KernelBuilder, scratch
from oarlock.backends.common.views import View
from oarlock.codegen.target import CACHE_LINE
from oarlock.codegen.values import Index, Ptr, Val
from oarlock.ir.dtypes import int8, int64

MOST = 8
"""Ranges in a list."""
FASTEST = 8
"""Bytes a cycle, which is about what memory gives one core."""

_AT, _END, _RATE, _LEFT, _RANGES = range(5)
_BURST = 4 * CACHE_LINE
_ONE = 256
"""The rate is in these parts of a byte."""


Range: TypeAlias = tuple[Ptr, Val]
"""A start and a length in bytes."""


class Errands(NamedTuple):
    words: View
    """Scratch that holds the list."""

    @classmethod
    def new(cls) -> Errands:
        return cls(scratch(int64, _RANGES + 2 * MOST))

    def post(self, b: KernelBuilder, ranges: Sequence[Range], cycles: Index) -> None:
        """Replaces the list by one that is to be fetched within about so many cycles."""
        words, total, ranges = b.at(self.words), b.index(0), ranges[:MOST]
        words[_AT], words[_END], count = 0, 0, b.index(0)
        for start, length in reversed(ranges):
            first, entry = b.convert(start.address, int64), words + (count * 2 + _RANGES)
            entry[0], entry[1] = first, first + length
            total, count = total + length, count + b.convert(length > 0, int64)
        words[_LEFT], words[_RATE] = count, b.min(total * _ONE // b.max(cycles, 1), FASTEST * _ONE)

    def run(self, b: KernelBuilder, cycles: Index) -> None:
        """Fetches the share that is due in so many cycles."""
        words = b.at(self.words)
        with b.when((words[_AT] >= words[_END]) & (words[_LEFT] > 0)):
            words[_LEFT] -= 1
            words[_AT], words[_END] = (words[words[_LEFT] * 2 + (_RANGES + end)] for end in (0, 1))
        at, stop = b.var(words[_AT]), b.min(words[_AT] + words[_RATE] * cycles // _ONE + 1, words[_END])
        for _ in b.repeat(lambda: at.value < stop):
            for offset in range(0, _BURST, CACHE_LINE):
                b.prefetch(b.pointer(at.value, int8) + offset)
            at.value += _BURST
        words[_AT] = at.value
