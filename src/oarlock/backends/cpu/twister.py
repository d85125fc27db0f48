"""The 64-bit Mersenne Twister, which Paddle draws from and NumPy lacks."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from oarlock.codegen.builder import Builder
from oarlock.codegen.jit import Library, immortal
from oarlock.codegen.target import Target, for_level
from oarlock.codegen.values import ADDRESS, Ptr, Val
from oarlock.ir.dtypes import Array, DType, int64

WORDS = 312
"""In a state, which one more word follows: how many of them have been used."""
_MIDDLE, _LOW_BITS = 156, (1 << 31) - 1


def _signed(word: int) -> int:
    return word - (word >> 63 << 64)


def _right(word: Val, bits: int) -> Val:
    return (word >> bits) & ((1 << 64 - bits) - 1)


@dataclass(frozen=True)
class _Fill:
    """Writes `count` draws: whole words as int64, or floats in [0, 1)."""

    dtype: DType

    def build(self, name: str, target: Target) -> Builder:
        b = Builder(name, [ADDRESS, ADDRESS, int64], target)
        state, out, total = Ptr(b.parameters[0], int64), Ptr(b.parameters[1], self.dtype), b.parameters[2]
        lanes, done = target.lanes(int64), b.var(0)
        for _ in b.repeat(lambda: done.value < total):
            with b.when(state[WORDS] >= WORDS):
                self._twist(b, state, lanes)
                state[WORDS] = 0
            used = state[WORDS]
            run = b.min(WORDS - used, total - done.value)
            for at, count in b.chunks(run, lanes):
                b.store(out + done.value + at, self._drawn(b, b.load(state + used + at, lanes, count)), count)
            state[WORDS], done.value = used + run, done.value + run
        return b

    def _twist(self, b: Builder, state: Ptr, lanes: int) -> None:
        last = WORDS - 1
        runs = (0, _MIDDLE, 1, _MIDDLE), (_MIDDLE, last - _MIDDLE, _MIDDLE + 1, 0), (last, 1, 0, _MIDDLE - 1)
        for first, length, after, far in runs:
            for at, count in b.chunks(length, lanes):
                own, following, distant = (
                    b.load(state + at + start, lanes, count) for start in (first, after, far)
                )
                joined = (own & ~_LOW_BITS) | (following & _LOW_BITS)
                twisted = distant ^ _right(joined, 1) ^ (-(joined & 1) & _signed(0xB5026F5AA96619E9))
                b.store(state + at + first, twisted, count)

    def _drawn(self, b: Builder, word: Val) -> Val:
        word = word ^ (_right(word, 29) & 0x5555555555555555)
        word = word ^ ((word << 17) & 0x71D67FFFEDA60000)
        word = word ^ ((word << 37) & _signed(0xFFF7EEE000000000))
        word = word ^ _right(word, 43)
        if self.dtype == int64:
            return word
        # Halved to fit a signed conversion. The lowest bit stays, so that it rounds as the whole word would.
        unit = b.convert(_right(word, 1) | (word & 1), self.dtype) * 2.0**-63
        return b.min(unit, float(np.nextafter(self.dtype.type(1), 0)))


@cache
def _function(dtype: DType) -> Any:
    (address,) = immortal(Library([_Fill(dtype)], for_level("native"))).addresses
    # It keeps the GIL, so threads that share a state take turns.
    return ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)(address)


def fill(state: Array, count: int, dtype: DType) -> Array:
    out = np.empty(count, dtype)
    _function(dtype)(state.ctypes.data, out.ctypes.data, count)
    return out


def from_word(seed: int) -> Array:
    """The state that C++ makes of a plain seed."""
    words = [seed % 2**64]
    for at in range(1, WORDS):
        words.append((6364136223846793005 * (words[-1] ^ words[-1] >> 62) + at) % 2**64)
    return np.array([*words, WORDS], np.uint64)


def from_sequence(seed: int) -> Array:
    """The state that C++ makes of a `seed_seq` of one number."""
    size, near, far, mask = 2 * WORDS, 306, 317, 2**32 - 1
    cells = [0x8B8B8B8B] * size
    for at in range(size):
        mixed = cells[at] ^ cells[(at + near) % size] ^ cells[at - 1]
        first = 1664525 * (mixed ^ mixed >> 27) & mask
        cells[at] = second = (first + (at or 1) + (seed if at == 1 else 0)) & mask
        cells[(at + near) % size] = (cells[(at + near) % size] + first) & mask
        cells[(at + far) % size] = (cells[(at + far) % size] + second) & mask
    for at in range(size):
        mixed = (cells[at] + cells[(at + near) % size] + cells[at - 1]) & mask
        first = 1566083941 * (mixed ^ mixed >> 27) & mask
        cells[at] = second = (first - at) & mask
        cells[(at + near) % size] ^= first
        cells[(at + far) % size] ^= second
    return np.array([*cells, WORDS, 0], "<u4").view("<u8")
