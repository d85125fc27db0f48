"""A convolution, or the gradient of its input, that multiplies nothing in the padding or between strides.

Where images are small, a tile holds the same pixel of several, so that its rows share the taps that count.
"""

from __future__ import annotations

from dataclasses import dataclass

from oarlock.backends.common.kernels.base import Kernel, KernelBuilder, Window, Work
from oarlock.backends.common.kernels.sink import Sink
from oarlock.backends.common.kernels.tiles import Sums, Tile
from oarlock.backends.common.views import View
from oarlock.backends.cpu.kernels.minimal_filtering import Cut, combination
from oarlock.codegen.target import Target
from oarlock.codegen.values import Index, Ptr, Val
from oarlock.ir.dims import Dim, Shape, ceil_div, exceeds
from oarlock.ir.dtypes import int64

SLOTS = 8
"""Words in an entry of the tables: one for each row of a tile."""
BLOCK = 16
"""Tiles that each panel serves before the next is taken."""
SMALL_IMAGE = 64
UNROLL = 4
_NOWHERE = 1 << 30


@dataclass(frozen=True)
class Sweep(Kernel):
    """A unit is a tile of output pixels."""

    source: View
    weights: View
    """[groups, panels, channels * taps, tile width]"""
    sink: Sink
    tile: Tile
    window: Window
    backward: bool
    """The source is the gradient of the window's results, and the output that of its input."""
    pixels: View
    """Scratch: [tiles, image or row or column, slots]"""
    taps: View
    """Scratch: [tiles, taps + 1], the taps that count, and last how many they are."""
    addresses: View
    """Scratch: [tiles, taps, slots], for the taps that count."""
    zeros: View

    @property
    def _order(self) -> Shape:
        """How pixels are numbered. Going backward, columns a stride apart share their taps, so they are neighbours."""
        n, height, width, _ = self.sink.out.shape
        phases = self.window.strides[1] if self.backward else 1
        apart = exceeds(height * width, SMALL_IMAGE)
        return 1 + (n - 1) * apart, height, phases, ceil_div(width, phases), n - (n - 1) * apart

    @property
    def _count(self) -> Dim:
        _, height, phases, columns, _ = self._order
        return self.sink.out.shape[0] * height * phases * columns

    def work(self, target: Target) -> Work:
        groups, panels, depth, _ = self.weights.shape
        count, tiles = self._count, ceil_div(self._count, self.tile.rows)
        share = self.window.strides[0] * self.window.strides[1] if self.backward else 1
        cycles = tiles * self.tile.rows * groups * panels * self.tile.vectors * (depth // (2 * share) + 8)
        # Threads divide whichever is larger, so that only the smaller is read by all.
        return Work(
            tiles, cycles, 1 + (groups * panels - 1) * exceeds(self.sink.out.shape[3], count), count // 128
        )

    def emit(self, b: KernelBuilder) -> None:
        groups, panels = self.weights.shape[:2]
        columns, width = self.sink.out.shape[3] // groups, self.tile.width
        first_panel, end_panel = b.share(groups * panels)
        b.clear(b.at(self.zeros), self.zeros.size)
        for first in b.loop(b.start, b.stop, BLOCK):
            tiles = b.min(b.stop - first, BLOCK)
            for turn in b.loop(tiles):
                self._locate(b, turn, (first + turn) * self.tile.rows)
                self._list_taps(b, turn)
            for index in b.loop(first_panel, end_panel):
                group, panel = b.unravel(index, (groups, panels))
                for counts in self.tile.panels(b, b.index(columns) - panel * width, columns):
                    for turn in b.loop(tiles):
                        sums = self._multiply(b, turn, group, b.at(self.weights, group, panel), len(counts))
                        self._store(b, turn, group * columns + panel * width, counts, sums)

    def _locate(self, b: KernelBuilder, turn: Val, first: Val) -> None:
        for slot in b.loop(SLOTS):
            outer, y, phase, step, inner = b.unravel(first + slot, self._order)
            x = step * self._order[2] + phase
            real = (slot < self.tile.rows) & (first + slot < self._count) & (x < self.sink.out.shape[2])
            for field, number in enumerate((outer + inner, b.select(real, y, _NOWHERE), x)):
                b.at(self.pixels, turn, field)[slot] = number

    def _reached(self, b: KernelBuilder, axis: int, places: Val, tap: Val) -> tuple[Val, Val]:
        """Where in the source a tap reads, and whether there is such a place."""
        stride, shift = (
            self.window.strides[axis],
            tap * self.window.dilations[axis] - self.window.before[axis],
        )
        size = self.source.shape[1 + axis]
        if not self.backward:
            found = places * stride + shift
            return found, found.below(size)
        found = b.max(places - shift, 0) // stride
        return found, (found * stride).eq(places - shift) & (found < size)

    def _list_taps(self, b: KernelBuilder, turn: Val) -> None:
        n, y, x = (b.load(b.at(self.pixels, turn, field), SLOTS) for field in range(3))
        (rows, columns), size = self.window.size, self.source.dtype.itemsize
        start, nothing = (b.convert(b.at(view).address, int64) for view in (self.source, self.zeros))
        listed = b.var(0)
        for tap_y in b.loop(rows):
            source_y, inside_y = self._reached(b, 0, y, tap_y)
            lines = (n * self.source.strides[0] + source_y * self.source.strides[1]) * size + start
            for tap_x in b.loop(columns):
                source_x, inside_x = self._reached(b, 1, x, tap_x)
                inside = inside_y & inside_x & (y < _NOWHERE)
                found = b.select(inside, lines + source_x * (self.source.strides[2] * size), nothing)
                b.store(b.at(self.addresses, turn, listed.value), found)
                b.at(self.taps, turn)[listed.value] = tap_y * columns + tap_x
                listed.value += b.convert(b.across(inside, lambda p, q: p | q), int64)
        b.at(self.taps, turn)[rows * columns] = listed.value

    def _multiply(self, b: KernelBuilder, turn: Val, group: Val, panel: Ptr, vectors: int) -> Sums:
        taps, width = self.window.size[0] * self.window.size[1], self.tile.width
        depth, sums = self.weights.shape[2] // taps, Sums(b, self.tile, vectors, panel.dtype)
        for listed in b.loop(b.at(self.taps, turn)[taps]):
            entries, weights = (
                b.at(self.addresses, turn, listed),
                panel + b.at(self.taps, turn)[listed] * width,
            )
            rows = [b.pointer(entries[row], panel.dtype) + group * depth for row in range(self.tile.rows)]
            for first, count in b.chunks(depth, UNROLL):
                assert isinstance(count, int)
                for channel in (first + offset for offset in range(count)):
                    sums.add([row + channel for row in rows], weights + channel * (taps * width))
        return sums

    def _store(self, b: KernelBuilder, turn: Val, column: Val, counts: list[Index], sums: Sums) -> None:
        lanes, width = self.tile.lanes, self.tile.width
        held = b.stack(self.weights.dtype, self.tile.rows * width)
        for row, vectors in enumerate(sums.values):
            for at, vector in enumerate(vectors):
                b.store(held + (row * width + at * lanes), vector)
        for slot in b.loop(self.tile.rows):
            n, y, x = (b.at(self.pixels, turn, field)[slot] for field in range(3))
            with b.when(y < _NOWHERE):
                line = self.sink.row(b, n, y)
                for at, count in enumerate(counts):
                    line.store(
                        x,
                        column + at * lanes,
                        count,
                        lanes,
                        b.load(held + (slot * width + at * lanes), lanes),
                    )


@dataclass(frozen=True)
class EvaluateFilter(Kernel):
    """Prepares a 3x3 filter for `Winograd`. A unit is one channel of a panel."""

    source: View
    """[panels, channels * taps, tile width]"""
    out: View
    """[panels, points, channels, tile width]"""
    cut: Cut
    flipped: bool

    def work(self, target: Target) -> Work:
        return Work(self.out.shape[0] * self.out.shape[2], self.out.size // 4)

    def emit(self, b: KernelBuilder) -> None:
        panels, _, channels, width = self.out.shape
        lanes, rows = b.target.lanes(self.out.dtype), self.cut.for_taps().tolist()
        for unit in b.units():
            panel, channel = b.unravel(unit, (panels, channels))
            for column in b.loop(0, width, lanes):
                taps = [
                    b.load(b.at(self.source, panel, channel * 9 + tap, column), lanes) for tap in range(9)
                ]
                taps = taps[::-1] if self.flipped else taps
                for y, down in enumerate(rows):
                    line = [combination(down, taps[x::3]) for x in range(3)]
                    for x, across in enumerate(rows):
                        point = b.at(self.out, panel, y * len(rows) + x, channel, column)
                        b.store(point, combination(across, line))
