"""Matrix products and convolutions: pixels times packed weights. They differ in how a pixel's inputs are found."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from oarlock.backends.common.kernels.base import KernelBuilder, Reach, Stage, Window, Work
from oarlock.backends.common.kernels.sink import Row, Sink
from oarlock.backends.common.kernels.tiles import Lookahead, Sums, Tile
from oarlock.backends.common.views import View
from oarlock.backends.cpu.kernels.errands import Errands
from oarlock.backends.cpu.kernels.skipping import Inputs, Skipping
from oarlock.codegen.target import Target
from oarlock.codegen.values import Ptr, Val
from oarlock.ir.dims import Dim, ceil_div, exceeds
from oarlock.ir.dtypes import int64
from oarlock.ops.arguments import ints

TASK_PIXELS = 192
"""A task with fewer pixels wastes too much on its last tile and on reading the weights."""
UNROLLED_PRODUCTS = 256


class Block(NamedTuple):
    """`size` pixels, starting `first` pixels after the start of row y of image n."""

    n: Val
    y: Val
    first: Val
    size: Val


Multiply: TypeAlias = Callable[[Sums, Val, Val, Ptr, Lookahead | None], None]
"""Takes the sums, the tile's first pixel in the block, the first input channel, the panel and what to prefetch."""


@dataclass(frozen=True)
class Gemm(Stage):
    """Each output pixel comes from the same pixel of `source`."""

    source: View
    weights: View
    """[N, H, groups, panels, depth, tile width], where the first two are broadcast unless weights vary."""
    sink: Sink
    joined: int
    """How far pixels lie evenly spaced in every view: 0 along a row, 1 through an image, 2 through all."""
    tile: Tile
    block: int
    """Pixels that each panel serves before the next is taken."""
    fetches: int
    """See `Lookahead.lines`. Weights that stay in the cache need none."""
    errands: Errands | None = field(default=None, kw_only=True)
    """Those of the chain that it runs in."""
    following: View | None = field(default=None, kw_only=True)
    """The bytes at which threads may start on the next product's weights. The last panel fetches from there."""
    skipping: Skipping | None = field(default=None, kw_only=True)
    """Given where many inputs may be zero."""

    @property
    def output(self) -> View:
        return self.sink.out

    def reads(self) -> Sequence[tuple[View, Reach]]:
        return [(self.source, Reach()), *self.sink.reads()]

    def work(self, target: Target) -> Work:
        n, height, width, columns = self.sink.out.shape
        *_, groups, panels, depth, _ = self.weights.shape
        pixels, vectors = n * height * width, groups * ceil_div(columns // groups, self.tile.lanes)
        products = (
            groups * ceil_div(columns // groups * self.tile.fold, self.tile.lanes) * (depth // self.tile.fold)
        )
        cycles = (
            ceil_div(pixels, self.tile.rows) * self.tile.rows * (products // 2 + vectors * self.sink.cost)
        )
        # Threads divide whichever is larger, so that only the smaller is read by all.
        shared = self.weights.strides[:2] == (0, 0)
        parts = 1 + (groups * panels // self._together - 1) * exceeds(columns, pixels) if shared else 1
        return Work(n * height, cycles, parts, pixels // TASK_PIXELS if shared else n * height)

    @property
    def _together(self) -> int:
        """Panels that no two threads divide."""
        return self.skipping.panels if self.skipping else 1

    def emit(self, b: KernelBuilder) -> None:
        groups, panels = self.weights.shape[2:4]
        first, end = (at * self._together for at in b.share(groups * panels // self._together))
        self._start(b)
        for block in self._blocks(b):
            row, multiply = self.sink.row(b, block.n, block.y), self._prepare(b, block)
            if not self.skipping:
                self._dense(b, block, row, multiply, first, end)
                continue
            inputs = self._inputs(b, block)
            with b.when(self.skipping.pays(b, block.size, inputs)):
                self._sparse(b, block, row, inputs, first, end)
            with b.otherwise():
                self._dense(b, block, row, multiply, first, end)

    def _dense(
        self, b: KernelBuilder, block: Block, row: Row, multiply: Multiply, first: Val, end: Val
    ) -> None:
        groups, panels = self.weights.shape[2:4]
        columns, width, cover = (
            self.sink.out.shape[3] // groups,
            self.tile.width,
            self.tile.cover(b, block.size),
        )
        for index in b.loop(first, end):
            group, panel = b.unravel(index, (groups, panels))
            weights, ahead = b.at(self.weights, block.n, block.y, group, panel), None
            if self.fetches:
                upcoming = self._upcoming(b, weights, 1, index + 1 < end)
                ahead = Lookahead(b, weights, upcoming, self.tile, cover.turns, self.fetches)
            for counts in self.tile.panels(b, b.index(columns) - panel * width, columns):
                column, channel = group * columns + panel * width, group * (self.source.shape[3] // groups)
                for tile, pixel, valid in cover.tiles(b):
                    if self.errands:
                        self.errands.run(b, self._cycles(tile))
                    sums = Sums(b, tile, len(counts), weights.dtype)
                    multiply(sums, pixel, channel, weights, ahead)
                    row.store_tile(block.first + pixel, valid, column, counts, sums.values)

    def _sparse(self, b: KernelBuilder, block: Block, row: Row, inputs: Inputs, first: Val, end: Val) -> None:
        assert self.skipping
        self.skipping.mark(b, block.size, inputs)
        counts = self.tile.counts(self.skipping.width)
        for panel in b.loop(first, end, self._together):
            weights = b.at(self.weights, 0, 0, 0, panel)
            upcoming = self._upcoming(b, weights, self._together, panel + self._together < end)
            for pixel, sums in self.skipping.sums(b, block.size, inputs, weights, upcoming, self.errands):
                row.store_tile(block.first + pixel, 1, panel * self.tile.width, counts, [sums])

    def _cycles(self, tile: Tile) -> Dim:
        return tile.rows * tile.vectors * (self.weights.shape[4] // (2 * tile.fold) + self.sink.cost)

    def _upcoming(self, b: KernelBuilder, panel: Ptr, count: int, has_next: Val) -> Ptr:
        """The weights that this thread needs after `count` panels."""
        after = panel
        if self.following:
            units = self.sink.out.shape[0] * self.sink.out.shape[1]
            after = b.at(self.following, b.like_share(units, self.following.shape[0]))
        own = panel + self.weights.shape[4] * (count * self.tile.width)
        return Ptr(b.select(has_next, own.address, after.address), panel.dtype)

    @property
    def _channels(self) -> Dim:
        """That each output reads."""
        return self.tile.apart or self.source.shape[3] // self.weights.shape[2]

    def _blocks(self, b: KernelBuilder) -> Iterator[Block]:
        images, height, width, _ = self.sink.out.shape
        unit = b.var(b.start)
        for _ in b.repeat(lambda: unit.value < b.stop):
            n, y = b.unravel(unit.value, (images, height))
            rows = b.stop - unit.value if self.joined else b.index(1)
            if self.joined == 1:
                rows = b.min(rows, b.index(height) - y)
            for view in self._even_views:
                if view.ring != 0:
                    rows = b.min(rows, b.index(view.ring) - y % view.ring)
            pixels = rows * width
            size = self.tile.even_blocks(b, pixels, self.block)
            for first in b.loop(0, pixels, size):
                yield Block(n, y, first, b.min(size, pixels - first))
            unit.value += rows

    @property
    def _even_views(self) -> Sequence[View]:
        return self.source, *self.sink.views

    def _start(self, b: KernelBuilder) -> None:
        """Sets up what a whole task shares."""

    def _inputs(self, b: KernelBuilder, block: Block) -> Inputs:
        start = b.at(self.source, block.n, block.y, block.first)
        return lambda pixel, tap: start + pixel * self.source.strides[2]

    def _prepare(self, b: KernelBuilder, block: Block) -> Multiply:
        *_, between, stride = self.source.strides
        start = b.at(self.source, block.n, block.y, block.first)

        def multiply(sums: Sums, pixel: Val, channel: Val, panel: Ptr, ahead: Lookahead | None) -> None:
            first = start + (pixel * between + channel * stride)
            offsets = list(map(b.index, range(sums.tile.rows)))
            if (
                sums.tile == self.tile.short
            ):  # Rows past the block's end repeat its last pixel and are not stored.
                offsets[1:] = (b.min(offset, block.size - 1 - pixel) for offset in offsets[1:])
            rows = [first + offset * between for offset in offsets]
            sums.add_rows(rows, stride, panel, self._channels, ahead)

        return multiply


@dataclass(frozen=True)
class TapGemm(Gemm):
    """Any convolution. A table holds the address of each tap of each pixel; a tap in the padding reads zeros."""

    window: Window
    table: View
    zeros: View

    def reads(self) -> Sequence[tuple[View, Reach]]:
        return [(self.source, self.window.reach), *self.sink.reads()]

    @property
    def _even_views(self) -> Sequence[View]:
        return self.sink.views

    def _start(self, b: KernelBuilder) -> None:
        b.clear(b.at(self.zeros), self.zeros.size)

    def _prepare(self, b: KernelBuilder, block: Block) -> Multiply:
        self._fill_table(b, block)
        depth, width = self._channels, self.tile.width

        def multiply(sums: Sums, pixel: Val, channel: Val, panel: Ptr, ahead: Lookahead | None) -> None:
            for tap in b.loop(self.table.shape[0]):
                entries = b.at(self.table, tap, pixel)
                rows = [b.pointer(entries[i], self.source.dtype) + channel for i in range(sums.tile.rows)]
                sums.add_rows(rows, 1, panel + tap * (depth * width), depth, ahead)

        return multiply

    def _inputs(self, b: KernelBuilder, block: Block) -> Inputs:
        return lambda pixel, tap: b.pointer(b.at(self.table, tap, pixel)[0], self.source.dtype)

    def _fill_table(self, b: KernelBuilder, block: Block) -> None:
        images, height, width, _ = self.sink.out.shape
        size, strides, dilations, before = self.window
        nothing = b.convert(b.at(self.zeros).address, int64)
        done = b.var(0)
        for _ in b.repeat(lambda: done.value < block.size):
            passed, first_x = (block.first + done.value) // width, (block.first + done.value) % width
            n, y = b.unravel(block.n * height + block.y + passed, (images, height))
            count = b.min(b.index(width) - first_x, block.size - done.value)
            for tap_y in b.loop(size[0]):
                source_y = y * strides[0] + tap_y * dilations[0] - before[0]
                inside = source_y.below(self.source.shape[1])
                line = b.at(self.source, n, b.select(inside, source_y, 0))
                limit = b.select(inside, self.source.shape[2], 0)
                for tap_x in b.loop(size[1]):
                    entries = b.at(self.table, tap_y * size[1] + tap_x, done.value)
                    origin = first_x * strides[1] + tap_x * dilations[1] - before[1]
                    for index in b.loop(count):
                        x = origin + index * strides[1]
                        address = b.convert((line + x * self.source.strides[2]).address, int64)
                        entries[index] = b.select(x.below(limit), address, nothing)
            done.value += count
        for tap in b.loop(self.table.shape[0]):
            for spare in range(self.tile.short.rows - 1):
                b.at(self.table, tap, block.size)[spare] = nothing


@dataclass(frozen=True)
class LineGemm(Gemm):
    """A convolution of a few planes, such as a picture's colours, whose pixels lie side by side.

    The lines under a block are copied with their padding, so every tap is at a fixed offset.
    """

    window: Window
    lines: View
    """[channels * window rows, pixels]"""

    def reads(self) -> Sequence[tuple[View, Reach]]:
        return [(self.source, self.window.reach), *self.sink.reads()]

    @property
    def _even_views(self) -> Sequence[View]:
        return self.sink.views

    def _prepare(self, b: KernelBuilder, block: Block) -> Multiply:
        size, strides, dilations, before = self.window
        _, height, width, channels = self.source.shape
        lanes = self.tile.lanes
        left = block.first * strides[1] - before[1]
        needed = (block.size + (self.tile.short.rows - 2)) * strides[1] + self.window.span(1)
        start, stop = b.clamp(-left, 0, needed), b.clamp(b.index(width) - left, 0, needed)
        for index in b.loop(self.lines.shape[0]):
            channel, tap_y = b.unravel(index, (channels, size[0]))
            y = block.y * strides[0] + tap_y * dilations[0] - before[0]
            inside = y.below(height)
            line, end = b.at(self.lines, index), b.select(inside, stop, start)
            source = b.at(self.source, block.n, b.select(inside, y, 0), 0, channel) + left
            # Whole vectors of zeros may run over: into what is copied next, or into the line's spare end.
            for at in b.loop(0, start, lanes):
                b.store(line + at, b.zeros(line.dtype, lanes))
            for at in b.loop(start, end, lanes):
                with b.when(at + lanes <= end):
                    b.store(line + at, b.load(source + at, lanes))
                with b.otherwise():
                    b.store(line + at, b.load(source + at, lanes, end - at))
            for at in b.loop(end, needed, lanes):
                b.store(line + at, b.zeros(line.dtype, lanes))

        def multiply(sums: Sums, pixel: Val, channel: Val, panel: Ptr, ahead: Lookahead | None) -> None:
            (count,) = ints(self.lines.shape[:1])
            few = count * size[1] * sums.tile.rows * sums.tile.vectors <= UNROLLED_PRODUCTS
            for index in map(b.index, range(count)) if few else b.loop(count):
                line = b.at(self.lines, index, pixel * strides[1])
                for tap_x in range(size[1]):
                    taps = [line + (row * strides[1] + tap_x * dilations[1]) for row in range(sums.tile.rows)]
                    sums.add(taps, panel + (index * size[1] + tap_x) * self.tile.width)

        return multiply
