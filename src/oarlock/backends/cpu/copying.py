"""Copies of large arrays, made by all the cores into memory that is already mapped."""

from __future__ import annotations

import itertools
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import as_strided

from oarlock.backends.cpu.executable import CpuExecutable
from oarlock.backends.cpu.memory import POOLED_FROM
from oarlock.codegen.target import CACHE_LINE, current
from oarlock.ir.dims import symbol
from oarlock.ir.dtypes import ALL, Array, uint8
from oarlock.ir.graph import Graph, Value
from oarlock.ir.guards import Premises
from oarlock.ops.movement import narrow


@cache
def identity() -> CpuExecutable:
    line = Value((1, symbol("bytes")), uint8, name="x")
    return CpuExecutable(Graph((line,), (line,), Premises()), current())


@cache
def _heads() -> CpuExecutable:
    """The first bytes of each row. The second input is empty, and only tells how many."""
    rows, ruler = (
        Value((symbol("rows"), symbol("pitch")), uint8, name="x"),
        Value((0, symbol("bytes")), uint8, name="n"),
    )
    return CpuExecutable(Graph((rows, ruler), (narrow(rows, 1, 0, ruler.shape[1]),), Premises()), current())


def _as_rows(array: Array) -> Array | None:
    """The bytes, where they lie in long rows that are evenly spaced, as those of a slice do."""
    lead = next(axis for axis in range(array.ndim + 1) if array[(0,) * axis + (...,)].flags.c_contiguous)
    outer = [(size, step) for size, step in zip(array.shape[:lead], array.strides, strict=False) if size > 1]
    row = array[(0,) * lead + (...,)].reshape(-1).view(uint8)
    even = all(step == size * inner for (_, step), (size, inner) in itertools.pairwise(outer))
    if not even or not CACHE_LINE <= row.size <= outer[-1][1]:
        return None
    return as_strided(row, (array.nbytes // row.size, row.size), (outer[-1][1], 1))


def copy_of(array: Array, threads: int | None = None) -> Array:
    """A C-contiguous copy."""
    if array.nbytes < POOLED_FROM or array.dtype not in ALL:
        return np.array(array, order="C")
    if array.flags.c_contiguous:
        copies = identity().run([array.reshape(1, -1).view(uint8)], threads)
    elif (rows := _as_rows(array)) is not None:
        # The last row's gap may lie past the array's memory. No gap is read.
        with_gaps = as_strided(rows, (len(rows), rows.strides[0]))
        copies = _heads().run([with_gaps, np.empty((0, rows.shape[1]), uint8)], threads)
    else:
        return np.array(array, order="C")
    assert copies
    return copies[0].view(array.dtype).reshape(array.shape)
