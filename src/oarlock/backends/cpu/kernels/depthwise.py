"""Depthwise convolution: a vector of channels, over a tile of neighbouring pixels held in registers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from oarlock.backends.common.kernels.base import KernelBuilder, Reach, Stage, Window, Work
from oarlock.backends.common.kernels.sink import Row, Sink
from oarlock.backends.common.kernels.tiles import Tile
from oarlock.backends.common.views import View
from oarlock.codegen.target import Target
from oarlock.codegen.values import Index, Ptr, Val, Var
from oarlock.ir.dims import exceeds
from oarlock.ir.dtypes import int64

MAX_PIXELS = 16
BAND = 8
"""Rows that a tile moves down through, so that the lines they share are still in the L1 cache."""


def choose_pixels(target: Target, window: Window, width: int) -> int:
    """The widest tile that the registers hold beside a row of weights, evened out over the image's width."""
    spare = 1 if target.fuses_multiply_add else 2
    most = max(min(target.registers - window.size[1] - spare, MAX_PIXELS), 4)
    return -(-width // -(-width // most))


@dataclass(frozen=True)
class Depthwise(Stage):
    source: View
    weights: View
    """[vectors of channels, taps, lanes]"""
    sink: Sink
    window: Window
    pixels: int
    totals: View | None = None
    """[N, H, C], for the sum of each row of the output."""

    @property
    def output(self) -> View:
        return self.sink.out

    def reads(self) -> Sequence[tuple[View, Reach]]:
        return [(self.source, self.window.reach), *self.sink.reads()]

    def work(self, target: Target) -> Work:
        n, height, width, _ = self.sink.out.shape
        vectors, taps, _ = self.weights.shape
        cycles = n * height * width * vectors * (taps * 2 // 3 + self.sink.cost)
        # The threads divide the channels where the product that made them did, so each reads what it wrote.
        return Work(
            n * height, cycles, 1 + (vectors - 1) * exceeds(self.sink.out.shape[3], n * height * width)
        )

    def emit(self, b: KernelBuilder) -> None:
        images, height, width, channels = self.sink.out.shape
        vectors, _, lanes = self.weights.shape
        assert isinstance(lanes, int) and isinstance(channels, int)
        first_vector, end_vector = b.share(vectors)
        band, unit = _Band(b, self), b.var(b.start)
        for _ in b.repeat(lambda: unit.value < b.stop):
            n, top = b.unravel(unit.value, (images, height))
            rows = b.min(b.min(b.stop - unit.value, b.index(height) - top), BAND)
            band.fill(n, top, rows)
            for x in b.loop(0, width, self.pixels):
                for vector in b.loop(first_vector, end_vector):
                    for (count,) in Tile(1, 1, lanes).panels(b, channels - vector * lanes, channels):
                        for y in b.loop(rows):
                            sums = self._sums(b, band, y, x, vector, lanes, count)
                            self._store(b, band.row(n, y), (n, top + y, x), vector * lanes, count, sums)
            unit.value += rows

    def _store(
        self,
        b: KernelBuilder,
        row: Row,
        pixel: Sequence[Val],
        column: Val,
        count: Index,
        sums: list[list[Val]],
    ) -> None:
        (n, y, x), lanes = pixel, sums[0][0].lanes
        total = b.var(b.zeros(self.weights.dtype, lanes))
        if self.totals:
            row.total = total
            with b.when(x > 0):
                total.value = b.load(b.at(self.totals, n, y, column), lanes, count)
        row.store_tile(x, b.index(self.sink.out.shape[2]) - x, column, [count], sums)
        if self.totals:
            b.store(b.at(self.totals, n, y, column), total.value, count)

    def _sums(
        self, b: KernelBuilder, band: _Band, y: Val, x: Val, vector: Val, lanes: int, count: Index
    ) -> list[list[Val]]:
        size, strides, _, before = self.window
        sums = [b.var(b.zeros(self.weights.dtype, lanes)) for _ in range(self.pixels)]
        left = x * strides[1] - before[1]
        span = (self.pixels - 1) * strides[1] + self.window.span(1)
        is_inside = (left >= 0) & (left + span <= self.source.shape[2])
        for branch, edge in ((b.when(is_inside), None), (b.otherwise(), left)):
            with branch:
                for tap, line in band.lines(y):
                    start = line + (left * self.source.strides[2] + vector * lanes)
                    weights = b.at(self.weights, vector, tap * size[1])
                    self._add_line(b, sums, start, edge, weights, lanes, count)
        return [[total.value] for total in sums]

    def _add_line(
        self,
        b: KernelBuilder,
        sums: list[Var],
        line: Ptr,
        left: Val | None,
        weights: Ptr,
        lanes: int,
        count: Index,
    ) -> None:
        """Loads each input pixel once, for all the sums that it feeds.

        Given the line's first column, it skips the pixels in the padding.
        """
        taps = [b.load(weights + tap * lanes, lanes) for tap in range(self.window.size[1])]
        feeds: dict[int, list[tuple[Var, Val]]] = {}
        for pixel, total in enumerate(sums):
            for tap, weight in enumerate(taps):
                offset = pixel * self.window.strides[1] + tap * self.window.dilations[1]
                feeds.setdefault(offset, []).append((total, weight))
        padding = self.window.before[1]
        for offset in sorted(feeds):
            with ExitStack() as conditions:
                if left is not None:
                    inside = b.index(self.source.shape[2]) - left > offset
                    if not isinstance(padding, int) or offset < padding:
                        inside &= left >= -offset
                    conditions.enter_context(b.when(inside))
                vector = b.load(line + offset * self.source.strides[2], lanes, count)
                for total, weight in feeds[offset]:
                    total.value = b.fma(vector, weight, total.value)
            if left is None:
                b.settle([total.value for total, _ in feeds[offset]])


class _Band:
    """For each of a few output rows, the addresses that it needs, worked out once for all its tiles."""

    def __init__(self, b: KernelBuilder, kernel: Depthwise) -> None:
        self._b, self._kernel = b, kernel
        self._taps = kernel.window.size[0]
        self._words = 2 + self._taps + len(kernel.sink.views)
        """The first and the end of the taps that are not in the padding, a line for each tap, and the sink's rows."""
        self._table = b.stack(int64, BAND * self._words)

    def fill(self, n: Val, top: Val, rows: Val) -> None:
        b, source, (_, strides, (gap, _), before) = self._b, self._kernel.source, self._kernel.window
        for row in b.loop(rows):
            entry, first = self._table + row * self._words, (top + row) * strides[0] - before[0]
            entry[0] = (b.max(-first, 0) + (gap - 1)) // gap
            entry[1] = b.min((b.max(b.index(source.shape[1]) - first, 0) + (gap - 1)) // gap, self._taps)
            for tap in b.loop(entry[0], entry[1]):
                entry[tap + 2] = b.convert(b.at(source, n, first + tap * gap).address, int64)
            for index, view in enumerate(self._kernel.sink.views, 2 + self._taps):
                if view.strides[1] != 0:
                    entry[index] = b.convert(b.at(view, n, top + row).address, int64)

    def lines(self, row: Val) -> Iterator[tuple[Val, Ptr]]:
        entry = self._table + row * self._words
        for tap in self._b.loop(entry[0], entry[1]):
            yield tap, self._b.pointer(entry[tap + 2], self._kernel.source.dtype)

    def row(self, n: Val, row: Val) -> Row:
        b, sink, entry = self._b, self._kernel.sink, self._table + (row * self._words + (2 + self._taps))
        starts = [
            b.at(view, n) if view.strides[1] == 0 else b.pointer(entry[index], view.dtype)
            for index, view in enumerate(sink.views)
        ]
        return Row(b, sink, starts)
