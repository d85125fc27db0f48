"""Kernels that combine many elements: reductions, softmax and standardisation."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from oarlock.backends.common.kernels.base import Kernel, KernelBuilder, Work
from oarlock.backends.common.kernels.formula import extreme
from oarlock.backends.common.kernels.sink import Sink
from oarlock.backends.common.kernels.tiles import Tile
from oarlock.backends.common.views import View
from oarlock.codegen import vmath
from oarlock.codegen.target import Target
from oarlock.codegen.values import Index, Ptr, Type, Val, Var
from oarlock.ir.dims import Dim, ceil_div, product
from oarlock.ir.dtypes import FLOATS, DType, working
from oarlock.ops.norms import SOFTMAX_FLOOR

VECTORS = 4
"""Independent running totals, which hide the latency of each step."""
RUN = 256
"""Steps that a running total takes before it is set aside, so that rounding errors stay small."""


class Totals:
    """Vectors that gather a sum, a product, a maximum or a minimum."""

    def __init__(self, b: KernelBuilder, kind: str, dtype: DType, count: int, lanes: int = 0) -> None:
        self.b, self.kind, self.lanes = b, kind, lanes or b.target.lanes(dtype)
        self.type = Type(working(dtype), self.lanes)
        low, high = (-math.inf, math.inf) if dtype in FLOATS else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        self.neutral = {"sum": 0, "prod": 1, "max": low, "peak": low, "min": high}[kind]
        self.vars = self._fresh(count)

    def _fresh(self, count: int) -> list[Var]:
        return [self.b.var(self.neutral, self.type) for _ in range(count)]

    def combine(self, x: Val, y: Val) -> Val:
        if self.kind == "peak":  # A maximum for callers that meet any NaN again.
            return self.b.max(x, y)
        return x + y if self.kind == "sum" else x * y if self.kind == "prod" else extreme(self.kind, x, y)

    def gather(self, steps: Index, vectors: Callable[[Val], Sequence[Val]]) -> None:
        b = self.b
        for first in b.loop(0, steps, RUN):
            recent = self._fresh(len(self.vars))
            for step in b.loop(first, b.min(first + RUN, steps)):
                for total, vector in zip(recent, vectors(step), strict=True):
                    total.value = self.combine(vector, total.value)
            for total, part in zip(self.vars, recent, strict=True):
                total.value = self.combine(part.value, total.value)

    def gather_line(self, size: Dim, vector: Callable[[Val, Index], Val]) -> None:
        """Takes in `vector(column, count)` for each piece of a line."""
        b, lanes = self.b, self.lanes
        width = len(self.vars) * lanes
        whole = b.index(size) // width
        self.gather(whole, lambda step: [vector(step * width + at, lanes) for at in range(0, width, lanes)])
        for offset, count in b.chunks(b.index(size) - whole * width, lanes):
            piece = vector(whole * width + offset, count)
            if not isinstance(count, int) or count < lanes:
                piece = b.select(b.first_lanes(count, lanes), piece, self.neutral)
            self.vars[0].value = self.combine(piece, self.vars[0].value)

    def scalar(self) -> Val:
        total = self.vars[0].value
        for other in self.vars[1:]:
            total = self.combine(other.value, total)
        return self.b.across(total, self.combine)


def _over_line(
    b: KernelBuilder, kind: str, dtype: DType, size: Dim, vector: Callable[[Val, Index], Val]
) -> Val:
    totals = Totals(b, kind, dtype, VECTORS)
    totals.gather_line(size, vector)
    return totals.scalar()


@dataclass(frozen=True)
class Reduce(Kernel):
    source: View
    """The output's axes, then those that are reduced."""
    sink: Sink
    kind: str
    along_output: bool
    """Vectors lie along the output's last axis, and not along the last reduced one."""

    def _tile(self, target: Target) -> Tile:
        vectors = 1 if target.is_device else VECTORS
        return Tile(1, vectors, target.lanes(self.source.dtype)) if self.along_output else Tile(1, 1, 1)

    def _units(self, target: Target) -> tuple[Dim, ...]:
        *leading, columns = self.sink.out.shape
        return (*leading, ceil_div(columns, self._tile(target).width))

    def work(self, target: Target) -> Work:
        units = product(self._units(target))
        return Work(units, self.source.size // target.lanes(self.source.dtype) + units * 8)

    def _lines(self, b: KernelBuilder, start: Ptr, axis: int) -> Iterator[Ptr]:
        """Each line along the last reduced axis."""
        if axis == self.source.ndim - 1:
            yield start
            return
        for index in b.loop(self.source.shape[axis]):
            yield from self._lines(b, start + b.step(self.source, axis, index), axis + 1)

    def emit(self, b: KernelBuilder) -> None:
        tile, columns = self._tile(b.target), self.sink.out.shape[-1]
        for unit in b.units():
            *leading, x, piece = b.unravel(unit, self._units(b.target))
            row, column = self.sink.row(b, *leading), piece * tile.width
            start = b.at(self.source, *leading, x, column)
            if not self.along_output:
                row.store(x, column, 1, 1, self._one(b, start))
                continue
            for counts in tile.panels(b, b.index(columns) - column, columns):
                row.store_tile(x, 1, column, counts, [self._several(b, start, counts)])

    def _one(self, b: KernelBuilder, start: Ptr) -> Val:
        totals = Totals(b, self.kind, self.source.dtype, VECTORS)
        for line in self._lines(b, start, self.sink.out.ndim):

            def vector(column: Val, count: Index, line: Ptr = line) -> Val:
                return b.read(self.source, line, column, totals.lanes, count)

            totals.gather_line(self.source.shape[-1], vector)
        return totals.scalar()

    def _several(self, b: KernelBuilder, start: Ptr, counts: Sequence[Index]) -> list[Val]:
        totals = Totals(b, self.kind, self.source.dtype, len(counts))
        for line in self._lines(b, start, self.sink.out.ndim):

            def vectors(step: Val, line: Ptr = line) -> list[Val]:
                first = line + step * self.source.strides[-1]
                return [
                    b.load(first + i * totals.lanes, totals.lanes, count) for i, count in enumerate(counts)
                ]

            totals.gather(self.source.shape[-1], vectors)
        return [total.value for total in totals.vars]


@dataclass(frozen=True)
class _LineKernel(Kernel):
    """Makes each line of the output, along the last axis, from the same line of the source."""

    source: View
    sink: Sink

    def work(self, target: Target) -> Work:
        *leading, size = self.sink.out.shape
        vectors = ceil_div(size, target.lanes(self.source.dtype))
        return Work(product(leading), product(leading) * vectors * (12 + self.sink.cost))

    def emit(self, b: KernelBuilder) -> None:
        lanes = b.target.lanes(self.source.dtype)
        for unit in b.units():
            *leading, x = b.unravel(unit, self.sink.out.shape[:-1])
            row, result = self.sink.row(b, *leading), self._line(b, b.at(self.source, *leading, x), lanes)
            for column, count in b.chunks(self.source.shape[-1], lanes):
                row.store(x, column, count, lanes, result(column, count))

    def _line(self, b: KernelBuilder, line: Ptr, lanes: int) -> Callable[[Val, Index], Val]:
        """Studies a line, and returns how to compute a piece of its result."""
        raise NotImplementedError


@dataclass(frozen=True)
class Softmax(_LineKernel):
    powers: View
    """Scratch for a line, rounded up to whole vectors."""

    def _line(self, b: KernelBuilder, line: Ptr, lanes: int) -> Callable[[Val, Index], Val]:
        size, powers = self.source.shape[-1], b.at(self.powers)
        peak = _over_line(
            b, "peak", line.dtype, size, lambda column, count: b.load(line + column, lanes, count)
        )

        def power(column: Val, count: Index) -> Val:
            result = vmath.moderate_exp(b.max(SOFTMAX_FLOOR, b.load(line + column, lanes, count) - peak))
            b.store(powers + column, result)
            return result

        share = 1 / _over_line(b, "sum", line.dtype, size, power)
        return lambda column, count: b.load(powers + column, lanes) * share


@dataclass(frozen=True)
class Standardize(_LineKernel):
    epsilon: float

    def _line(self, b: KernelBuilder, line: Ptr, lanes: int) -> Callable[[Val, Index], Val]:
        size = self.source.shape[-1]
        length = b.convert(b.index(size), working(line.dtype))
        mean = (
            _over_line(b, "sum", line.dtype, size, lambda at, count: b.load(line + at, lanes, count)) / length
        )

        def centred(column: Val, count: Index) -> Val:
            return b.load(line + column, lanes, count) - mean

        def squared(column: Val, count: Index) -> Val:
            deviation = centred(column, count)
            return deviation * deviation

        factor = 1 / b.math("sqrt", _over_line(b, "sum", line.dtype, size, squared) / length + self.epsilon)
        return lambda column, count: centred(column, count) * factor
