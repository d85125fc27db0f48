"""Pooling over windows, a few vectors of channels at a time."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from oarlock.backends.common.kernels.base import KernelBuilder, Reach, Stage, Window, Work, spread_of
from oarlock.backends.common.kernels.formula import extreme
from oarlock.backends.common.kernels.sink import Sink
from oarlock.backends.common.kernels.tiles import Tile
from oarlock.backends.common.views import View
from oarlock.codegen.target import Target
from oarlock.codegen.values import Index, Ptr, Type, Val
from oarlock.ir.dims import ceil_div
from oarlock.ir.dtypes import working

VECTORS = 4
UNROLLED = 5


def window_span(
    b: KernelBuilder, window: Window | None, exclusive: bool, axis: int, index: Val, source: View, out: View
) -> tuple[Val, Val, Val]:
    """The range of an output's inputs along one axis, and the length that an average divides by."""
    size, outputs = source.shape[1 + axis], out.shape[1 + axis]
    if window is None:
        start, stop = index * size // outputs, ((index + 1) * size + outputs - 1) // outputs
        return start, stop, stop - start
    start = index * window.strides[axis] - window.before[axis]
    stop = b.min(start + window.size[axis], size + window.before[axis])
    first, end = b.max(start, 0), b.min(stop, size)
    return first, end, b.max(end - first, 0) if exclusive else stop - start


@dataclass(frozen=True)
class Pool(Stage):
    source: View
    sink: Sink
    kind: str
    window: Window | None
    """None divides the image evenly among the outputs."""
    exclusive: bool

    @property
    def output(self) -> View:
        return self.sink.out

    def reads(self) -> Sequence[tuple[View, Reach]]:
        return [(self.source, self.window.reach if self.window else Reach(stride=0)), *self.sink.reads()]

    def work(self, target: Target) -> Work:
        n, height, width, channels = self.sink.out.shape
        vectors = n * ceil_div(channels, target.lanes(self.source.dtype))
        cycles = vectors * 2 * (self.source.shape[1] * self.source.shape[2] + height * width)
        return Work(n * height, cycles, spread_of(width, target))

    def _span(self, b: KernelBuilder, axis: int, index: Val) -> tuple[Val, Val, Val]:
        return window_span(b, self.window, self.exclusive, axis, index, self.source, self.sink.out)

    def emit(self, b: KernelBuilder) -> None:
        images, height, width, channels = self.sink.out.shape
        dtype = working(self.source.dtype)
        tile = Tile(1, VECTORS, b.target.lanes(dtype))
        averages = self.kind == "avg"
        for unit in b.units():
            n, y = b.unravel(unit, (images, height))
            row, (top, bottom, tall) = self.sink.row(b, n, y), self._span(b, 0, y)
            for x in b.spread(width):
                left, right, wide = self._span(b, 1, x)
                for column, columns in b.chunks(channels, tile.width):
                    counts = tile.counts(columns)
                    results = self._pooled(b, n, column, counts, (top, bottom), (left, right))
                    if averages:
                        results = [total / b.convert(tall * wide, dtype) for total in results]
                    row.store_tile(x, 1, column, counts, [results])

    def _pooled(
        self,
        b: KernelBuilder,
        n: Val,
        column: Val,
        counts: list[Index],
        rows: tuple[Val, Val],
        pixels: tuple[Val, Val],
    ) -> list[Val]:
        dtype, (left, right), between = working(self.source.dtype), pixels, self.source.strides[2]
        lanes, averages = b.target.lanes(dtype), self.kind == "avg"
        totals = [b.var(0 if averages else float(np.finfo(dtype).min), Type(dtype, lanes)) for _ in counts]

        def take_in(line: Ptr, places: Sequence[Val]) -> None:
            combine = operator.add if averages else partial(extreme, "max")
            for index, (total, count) in enumerate(zip(totals, counts, strict=True)):
                met = [b.load(line + (x * between + index * lanes), lanes, count) for x in places]
                total.value = combine(reduce(combine, met), total.value)

        # A line of the window that lies wholly inside the image is taken in one piece.
        whole = self.window.size[1] if self.window and self.window.size[1] <= UNROLLED else 0
        with b.when((right - left).eq(whole) & (whole > 0)):
            for y in b.loop(*rows) if whole else ():
                take_in(b.at(self.source, n, y) + column, [left + offset for offset in range(whole)])
        with b.otherwise():
            for y in b.loop(*rows):
                for x in b.loop(left, right):
                    take_in(b.at(self.source, n, y) + column, [x])
        return [total.value for total in totals]
