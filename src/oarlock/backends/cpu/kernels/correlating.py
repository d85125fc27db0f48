"""The gradient of a convolution's filter: for each tap, a sum over all the pixels where it meets the image.

The rows of all images are cut into parts, and each part gives a sum of its own.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from oarlock.backends.common.kernels.base import Kernel, KernelBuilder, Window, Work
from oarlock.backends.common.kernels.tiles import Sums, Tile
from oarlock.backends.common.views import View
from oarlock.backends.cpu.kernels.transposing import move
from oarlock.codegen.target import Target
from oarlock.codegen.values import Index, Ptr, Val
from oarlock.ir.dims import Dim, Shape, ceil_div, maximum, product
from oarlock.ir.dtypes import int64

BLOCK_PIXELS = 160
"""Their gradients stay in the L1 cache."""


@dataclass(frozen=True)
class _Correlating(Kernel):
    source: View
    gradient: View
    out: View
    window: Window
    tile: Tile

    def _part(self, b: KernelBuilder, part: Val) -> tuple[Val, Val]:
        lines, parts = self.gradient.shape[0] * self.gradient.shape[1], self.out.shape[0]
        return part * lines // parts, (part + 1) * lines // parts

    def _meeting(self, b: KernelBuilder, axis: int, tap: Val) -> tuple[Val, Val, Val]:
        """The range of outputs for which a tap is inside the image, and where it is for output 0."""
        stride, shift = (
            self.window.strides[axis],
            tap * self.window.dilations[axis] - self.window.before[axis],
        )
        end = (b.max(b.index(self.source.shape[1 + axis]) - shift, 0) + (stride - 1)) // stride
        return (b.max(-shift, 0) + (stride - 1)) // stride, b.min(end, self.gradient.shape[1 + axis]), shift

    def _lines(self, b: KernelBuilder, first: Val, end: Val) -> Iterator[tuple[Val, Val, Val]]:
        """Each line's number, image and row."""
        n, y = map(b.var, b.unravel(first, self.gradient.shape[:2]))
        for line in b.loop(first, end):
            yield line, n.value, y.value
            wraps = (y.value + 1).eq(self.gradient.shape[1])
            n.value, y.value = b.select(wraps, n.value + 1, n.value), b.select(wraps, 0, y.value + 1)


def block_lines(width: Dim) -> Dim:
    return maximum(BLOCK_PIXELS // maximum(width, 1), 1)


@dataclass(frozen=True)
class Correlate(_Correlating):
    """`out` is [parts, groups, filters, channels * taps]. A unit is a panel of filters by a run of channels."""

    channels: int
    """In a run. A tile's rows are channels."""
    panel: View
    """Scratch: [pixels in a block, tile width]"""
    pairs: View
    """Scratch: [pixels in a block, 2], the addresses that one tap multiplies."""
    sums: View
    """Scratch: [channels in a run * taps, tile width]"""

    @property
    def _taps(self) -> int:
        return self.window.size[0] * self.window.size[1]

    @property
    def _depth(self) -> Dim:
        return self.out.shape[3] // self._taps

    @property
    def _units(self) -> Shape:
        parts, groups, filters, _ = self.out.shape
        return parts, groups, ceil_div(filters, self.tile.width), ceil_div(self._depth, self.channels)

    def work(self, target: Target) -> Work:
        steps = product(self.gradient.shape[:3]) * product(self.out.shape[1:]) // (2 * self.tile.lanes)
        return Work(product(self._units), steps + self.out.size)

    def emit(self, b: KernelBuilder) -> None:
        filters, lines = self.out.shape[2], block_lines(self.gradient.shape[2])
        for unit in b.units():
            part, group, panel, run = b.unravel(unit, self._units)
            column, channel = panel * self.tile.width, run * self.channels
            channels, (start, stop) = (
                b.min(b.index(self._depth) - channel, self.channels),
                self._part(b, part),
            )
            b.clear(b.at(self.sums), self.sums.size)
            for first in b.loop(start, stop, lines):
                end = b.min(first + lines, stop)
                self._pack(b, first, end, group * filters + column, b.index(filters) - column)
                for tap in b.loop(self._taps):
                    count = self._pair(b, first, end, tap, group * self._depth + channel)
                    for row in b.loop(0, b.select(count > 0, channels, 0), self.tile.rows):
                        self._multiply(b, tap, row, channels, count)
            self._deliver(b, part, group, column, channel * self._taps, channels * self._taps)

    def _pack(self, b: KernelBuilder, first: Val, end: Val, column: Val, left: Val) -> None:
        width, lanes, filters = self.gradient.shape[2], self.tile.lanes, self.out.shape[2]
        whole = isinstance(filters, int) and filters % self.tile.width == 0
        for line, n, y in self._lines(b, first, end):
            for x in b.loop(width):
                pixel, room = (
                    b.at(self.gradient, n, y, x) + column,
                    b.at(self.panel, (line - first) * width + x),
                )
                for at in range(0, self.tile.width, lanes):
                    b.store(room + at, b.load(pixel + at, lanes, lanes if whole else left - at))

    def _pair(self, b: KernelBuilder, first: Val, end: Val, tap: Val, channel: Val) -> Val:
        """Lists the block's pixels where the tap is inside the image, and gives how many they are."""
        tap_y, tap_x = b.unravel(tap, self.window.size)
        (top, bottom, down), (left, right, across) = self._meeting(b, 0, tap_y), self._meeting(b, 1, tap_x)
        count, (tall, wide) = b.var(0), self.window.strides
        for line, n, y in self._lines(b, first, b.select((top < bottom) & (left < right), end, first)):
            for x in b.loop(left, b.select((y >= top) & (y < bottom), right, left)):
                met = b.at(self.source, n, y * tall + down, x * wide + across) + channel
                packed = b.at(self.panel, (line - first) * self.gradient.shape[2] + x)
                for side, pointer in enumerate((met, packed)):
                    b.at(self.pairs, count.value)[side] = b.convert(pointer.address, int64)
                count.value += 1
        return count.value

    def _multiply(self, b: KernelBuilder, tap: Val, row: Val, channels: Val, count: Val) -> None:
        """Rows past the last channel repeat it, and their sums are never read."""
        tile, dtype, depth = self.tile, self.sums.dtype, self._depth
        even = isinstance(depth, int) and depth % tile.rows == 0
        rows = [row + at if even else b.min(row + at, channels - 1) for at in range(tile.rows)]
        sums = Sums(b, tile, tile.vectors, dtype)
        for index in b.loop(count):
            met, packed = (b.pointer(b.at(self.pairs, index)[side], dtype) for side in (0, 1))
            sums.add([met + channel for channel in rows], packed)
        for at, vectors in enumerate(sums.values):
            line = b.at(self.sums, (row + at) * self._taps + tap)
            for offset, vector in zip(range(0, tile.width, tile.lanes), vectors, strict=True):
                b.store(line + offset, b.load(line + offset, tile.lanes) + vector)

    def _deliver(self, b: KernelBuilder, part: Val, group: Val, column: Val, start: Val, length: Val) -> None:
        """A run is whole vectors long, unless it is the last."""
        lanes, (filters, total) = self.tile.lanes, self.out.shape[2:]
        whole = replace(self.sums, shape=(total, filters))
        for offset in b.loop(0, b.min(b.index(filters) - column, self.tile.width), lanes):
            for line in b.loop(0, length, lanes):
                out = b.at(self.out, part, group, column + offset, start + line)
                first = b.at(self.sums, line, offset)
                move(b, out, self.out.strides[2], whole, first, start + line, column + offset)


@dataclass(frozen=True)
class CorrelateDepthwise(_Correlating):
    """`out` is [parts, taps, channels]. A unit is a few vectors of channels."""

    @property
    def _units(self) -> Shape:
        return self.out.shape[0], ceil_div(self.out.shape[2], self.tile.width)

    def work(self, target: Target) -> Work:
        return Work(
            product(self._units), self.gradient.size * self.out.shape[1] // self.tile.lanes + self.out.size
        )

    def emit(self, b: KernelBuilder) -> None:
        _, taps, channels = self.out.shape
        for unit in b.units():
            part, piece = b.unravel(unit, self._units)
            column = piece * self.tile.width
            for counts in self.tile.panels(b, b.index(channels) - column, channels):
                for tap in b.loop(taps):
                    b.clear(
                        b.at(self.out, part, tap, column), b.min(b.index(channels) - column, self.tile.width)
                    )
                for _, n, y in self._lines(b, *self._part(b, part)):
                    for tap_y in b.loop(self.window.size[0]):
                        top, bottom, down = self._meeting(b, 0, tap_y)
                        for tap_x in b.loop(b.select((y >= top) & (y < bottom), self.window.size[1], 0)):
                            out = b.at(self.out, part, tap_y * self.window.size[1] + tap_x, column)
                            lines = (
                                b.at(self.source, n, y * self.window.strides[0] + down) + column,
                                b.at(self.gradient, n, y) + column,
                            )
                            self._add_line(b, out, *lines, tap_x, counts)

    def _add_line(
        self, b: KernelBuilder, out: Ptr, source: Ptr, gradient: Ptr, tap: Val, counts: list[Index]
    ) -> None:
        lanes, (left, right, across) = self.tile.lanes, self._meeting(b, 1, tap)
        sums = [b.var(b.zeros(out.dtype, lanes)) for _ in counts]
        for x in b.loop(left, right):
            met = source + (x * self.window.strides[1] + across) * self.source.strides[2]
            for at, (total, count) in enumerate(zip(sums, counts, strict=True)):
                factors = (
                    b.load(p + at * lanes, lanes, count)
                    for p in (met, gradient + x * self.gradient.strides[2])
                )
                total.value = b.fma(next(factors), next(factors), total.value)
        for at, (total, count) in enumerate(zip(sums, counts, strict=True)):
            b.store(out + at * lanes, b.load(out + at * lanes, lanes, count) + total.value, count)
