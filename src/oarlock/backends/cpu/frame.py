"""The memory of one run: one block with the status, each thread's base addresses and scratch, and the arenas."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from oarlock.backends.common.views import Home
from oarlock.backends.cpu.memory import data_of_item
from oarlock.backends.cpu.scheduler import BUDGET, KEEP_DENORMALS, PAUSED, STATUS_WORDS
from oarlock.codegen.builder import Builder
from oarlock.codegen.target import CACHE_LINE, Target
from oarlock.codegen.values import ADDRESS, Index, Ptr, Val
from oarlock.ir.dtypes import int64

_LINE = CACHE_LINE // 8
BASES = STATUS_WORDS
"""The word at which the first thread's row of base addresses starts."""


class Layout(NamedTuple):
    """Numbers, or values of generated code. Sizes are in bytes."""

    threads: Any
    arrays: Any
    scratch: Any
    arena: Any
    arenas: Any

    @property
    def between(self) -> Any:
        """Words from one thread's row to the next."""
        return (self.arrays + (Home.ARRAYS + _LINE - 1)) // _LINE * _LINE

    @property
    def header(self) -> Any:
        return (self.threads * self.between + BASES) * 8

    @property
    def size(self) -> Any:
        return self.header + self.threads * self.scratch + self.arenas * self.arena

    def fill(self, b: Builder, start: Val, weights: Val, address: Callable[[Val], Index]) -> Ptr:
        """Writes the header at `start`, given each array's address, and returns the status block."""
        status, scratch = b.pointer(start, int64), start + self.header
        for word in range(STATUS_WORDS):
            status[word] = 0
        for thread in b.loop(self.threads):
            row = status + (thread * self.between + BASES)
            row[Home.WEIGHTS], row[Home.STATUS] = weights, start
            row[Home.SCRATCH] = scratch + thread * self.scratch
            row[Home.ARENA] = scratch + self.threads * self.scratch + thread % self.arenas * self.arena
            for array in b.loop(self.arrays):
                row[array + Home.ARRAYS] = address(array)
        return status


@dataclass(frozen=True)
class Begin:
    """Fills a block's header for a tuple of arrays and walks a table. It returns 0 if the run ended well.

    A job lists a `Layout`, the weights' address, the table and its length, whether to keep denormals, and an offset
    for each array.
    """

    def build(self, name: str, target: Target) -> Builder:
        b = Builder(name, [ADDRESS, ADDRESS, int64, ADDRESS, int64, int64], target, int64)
        job, arrays = (Ptr(address, int64) for address in b.parameters[:2])
        start, pool, walk, budget = b.parameters[2:]
        *sizes, weights, table, length, keep_denormals = (
            job[index] for index in range(len(Layout._fields) + 4)
        )
        layout, offsets = Layout(*sizes), job + (len(sizes) + 4)
        status = layout.fill(b, start, weights, lambda array: data_of_item(arrays, array) + offsets[array])
        status[BUDGET], status[KEEP_DENORMALS] = budget, keep_denormals
        b.call(walk, pool, b.pointer(table, int64), status + BASES, length, layout.between, layout.threads)
        b.leave(status[0] | status[PAUSED])
        return b
