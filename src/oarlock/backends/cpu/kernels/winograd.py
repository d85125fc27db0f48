"""Convolution by minimal filtering, with up to 4 times fewer products.

The output is cut into small rectangles, called squares here. The products at each point of evaluation are
one matrix product, of squares by filters, summed over the channels of every piece of the window.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from oarlock.backends.common.kernels.base import KernelBuilder, Reach, Stage, Window, Work
from oarlock.backends.common.kernels.sink import Sink
from oarlock.backends.common.kernels.tiles import Lookahead, Sums, Tile
from oarlock.backends.common.views import View
from oarlock.backends.cpu.kernels.errands import Errands
from oarlock.backends.cpu.kernels.minimal_filtering import Cut
from oarlock.backends.cpu.kernels.winograd_guard import GuardScratch, WinogradGuard
from oarlock.codegen.target import Target
from oarlock.codegen.values import Index, Ptr, Val
from oarlock.ir.dims import Dim, Shape, ceil_div, exceeds
from oarlock.ir.dtypes import int64
from oarlock.ops.arguments import ints


def squares_in(shape: Shape, window: Window, cuts: Sequence[Cut]) -> Shape:
    """Images, and squares down and across. With a dilation, a square's pixels lie that far apart, like the taps."""
    counts = zip(shape[1:3], window.dilations, cuts, strict=True)
    return shape[0], *(gap * ceil_div(size, gap * cut.side) for size, gap, cut in counts)


@dataclass(frozen=True)
class Winograd(Stage):
    """A unit is a row of squares."""

    source: View
    weights: View
    """[panels, points, pieces * channels, tile width]"""
    sink: Sink
    tile: Tile
    cuts: tuple[Cut, Cut]
    window: Window
    fetches: int
    """See `Gemm.fetches`."""
    evaluated: View
    """Scratch: [points, squares in a block, pieces * channels]"""
    products: View
    """Scratch: [points, squares in a block, tile width]"""
    patch: View
    """Scratch for pixels that overlap the padding: [points down, points across, the stride between taps]"""
    guard_scratch: GuardScratch
    errands: Errands | None = field(default=None, kw_only=True)
    """Those of the chain that it runs in."""

    @property
    def output(self) -> View:
        return self.sink.out

    @property
    def rows_per_unit(self) -> int:
        return self.cuts[0].side

    @property
    def _squares(self) -> Shape:
        return squares_in(self.sink.out.shape, self.window, self.cuts)

    @property
    def _pixel_stride(self) -> Dim:
        """Elements between neighboring pixels of a patch's row."""
        return self.source.strides[2] * self.window.dilations[1] * self.cuts[1].stride

    def reads(self) -> Sequence[tuple[View, Reach]]:
        if self.window.dilations[0] > 1:
            return [(view, Reach(stride=0)) for view in (self.source, *self.sink.operands)]
        down = self.cuts[0]
        reach = Reach(down.side * down.stride, self.window.before[0], down.span)
        return [(self.source, reach), *self.sink.reads(down.side)]

    def work(self, target: Target) -> Work:
        n, down, across = self._squares
        panels, points, depth, _ = self.weights.shape
        filters, squares = self.sink.out.shape[3], n * down * across
        cycles = squares * points * (ceil_div(filters, self.tile.lanes) * (depth // 2 + 3) + depth // 2)
        return Work(n * down, cycles, 1 + (panels - 1) * exceeds(filters, 4 * squares), squares // 128)

    def emit(self, b: KernelBuilder) -> None:
        panels, points, depth, _ = self.weights.shape
        filters = self.sink.out.shape[3]
        first_panel, end_panel = b.share(panels)
        start, stop = b.start * self._squares[2], b.stop * self._squares[2]
        (block_size,) = ints(self.evaluated.shape[1:2])
        block = self.tile.even_blocks(b, stop - start, block_size)
        guard = WinogradGuard(
            b, self.source, self.tile, self.cuts, self.window, self.guard_scratch, block_size
        )
        for first in b.loop(start, stop, block):
            size = b.min(block, stop - first)
            cover = self.tile.cover(b, size)
            for square in b.loop(size):
                for piece in b.loop(self.cuts[0].pieces * self.cuts[1].pieces):
                    self._evaluate(b, guard, first + square, square, piece)
                guard.classify_outputs(
                    square, partial(self._patch_lines, b, first + square), self._pixel_stride
                )
            for panel in b.loop(first_panel, end_panel):
                ahead = None
                if self.fetches:
                    first_weights, length = b.at(self.weights, panel), depth * self.tile.width
                    ahead = Lookahead(
                        b, first_weights, first_weights + length, self.tile, cover.turns, self.fetches
                    )
                for counts in self.tile.panels(b, b.index(filters) - panel * self.tile.width, filters):
                    for point in b.loop(points):
                        for tile, square, _ in cover.tiles(b):
                            if self.errands:
                                self.errands.run(b, tile.rows * tile.vectors * depth // tile.fold)
                            sums = Sums(b, tile, len(counts), self.weights.dtype)
                            self._multiply(b, sums, b.at(self.weights, panel, point), point, square, ahead)
                for square in b.loop(size):
                    self._interpolate(b, guard, first + square, square, panel)

    def _corner(self, b: KernelBuilder, number: Val) -> list[Val]:
        """A square's image, and its first output's row and column."""
        n, *places = b.unravel(number, self._squares)
        steps = zip(places, self.window.dilations, self.cuts, strict=True)
        return [n, *(at // gap * (gap * cut.side) + at % gap for at, gap, cut in steps)]

    def _evaluate(self, b: KernelBuilder, guard: WinogradGuard, number: Val, square: Val, piece: Val) -> None:
        (down, across), lanes, channels = self.cuts, self.tile.lanes, self.source.shape[3]
        lines, between = self._patch_lines(b, number, piece), self._pixel_stride
        half_done = b.stack(self.source.dtype, down.points * across.points * lanes)
        for channel, count in b.chunks(channels, lanes):
            for y in b.loop(down.points):
                line = b.pointer(lines[y], self.source.dtype) + channel
                loaded = [b.load(line + x * between, lanes, count) for x in range(across.points)]
                guard.track_maximum(loaded)
                for x, vector in enumerate(across.evaluated(loaded)):
                    b.store(half_done + (y + x * down.points) * lanes, vector)
            for column in b.loop(across.points):
                loaded = [
                    b.load(half_done + (column * down.points + row) * lanes, lanes)
                    for row in range(down.points)
                ]
                # A whole vector may run over: into what the next piece overwrites, or into the spare end.
                first = b.at(self.evaluated, column, square, piece * channels + channel)
                for row, vector in enumerate(down.evaluated(loaded)):
                    b.store(first + row * across.points * self.evaluated.strides[0], vector)
        with b.when(piece.eq(0)):
            guard.sample_windows(lines, between)

    def _patch_lines(self, b: KernelBuilder, number: Val, piece: Val) -> Ptr:
        """The address of each line that a piece reads: in the image, or in a copy that has the padding."""
        (down, across), (tall, wide) = self.cuts, self.window.dilations
        _, height, width, channels = self.source.shape
        (n, top, left), (piece_y, piece_x) = (
            self._corner(b, number),
            b.unravel(piece, (down.pieces, across.pieces)),
        )
        top = top * down.stride + down.start(piece_y) * tall - self.window.before[0]
        left = left * across.stride + across.start(piece_x) * wide - self.window.before[1]
        tall, wide = tall * down.stride, wide * across.stride
        lines = b.stack(int64, down.points)
        for row in b.loop(down.points):
            inside = (top + row * tall).below(height)
            line = b.at(self.source, n, b.select(inside, top + row * tall, 0)) + left * self.source.strides[2]
            with b.when(inside & (left >= 0) & (left + (across.points - 1) * wide < width)):
                lines[row] = b.convert(line.address, int64)
            with b.otherwise():
                lines[row] = b.convert(b.at(self.patch, row).address, int64)
                for x in b.loop(across.points):
                    with b.when(inside & (left + x * wide).below(width)):
                        b.copy(b.at(self.patch, row, x), line + x * wide * self.source.strides[2], channels)
                    with b.otherwise():
                        b.clear(b.at(self.patch, row, x), channels)
        return lines

    def _multiply(
        self, b: KernelBuilder, sums: Sums, weights: Ptr, point: Val, first: Val, ahead: Lookahead | None
    ) -> None:
        """A row past the block's last square holds leftovers, and its products are never read."""
        inputs, products = b.at(self.evaluated, point, first), b.at(self.products, point, first)
        rows = [inputs + row * self.evaluated.strides[1] for row in range(sums.tile.rows)]
        sums.add_rows(rows, 1, weights, self.weights.shape[2], ahead)
        for row, line in enumerate(sums.values):
            for index, vector in enumerate(line):
                b.store(products + (row * self.products.strides[1] + index * sums.tile.lanes), vector)

    def _interpolate(
        self, b: KernelBuilder, guard: WinogradGuard, number: Val, square: Val, panel: Val
    ) -> None:
        (down, across), (tall, wide), lanes = self.cuts, self.window.dilations, self.tile.lanes
        _, height, width, filters = self.sink.out.shape
        first_column = panel * self.tile.width
        columns = b.min(b.index(filters) - first_column, self.tile.width)
        n, top, left = corner = self._corner(b, number)
        valid = (b.max(b.index(width) - left, 0) + (wide - 1)) // wide
        rows = b.select(valid > 0, (b.max(b.index(height) - top, 0) + (tall - 1)) // tall, 0)
        inaccurate = guard.recompute_outputs(square, corner, rows, valid, self.weights, panel)
        half_done = b.stack(self.source.dtype, down.side * across.points * lanes)

        def finish(offset: Val, count: Index) -> None:
            for x in b.loop(across.points):
                first, between = (
                    b.at(self.products, x, square, offset),
                    across.points * self.products.strides[0],
                )
                loaded = [b.load(first + y * between, lanes) for y in range(down.points)]
                for y, vector in enumerate(down.interpolated(loaded)):
                    b.store(half_done + (x + y * across.points) * lanes, vector)
            for row in b.loop(b.min(down.side, rows)):
                loaded = [
                    b.load(half_done + (row * across.points + x) * lanes, lanes) for x in range(across.points)
                ]
                outputs = guard.replace_outputs(inaccurate, row, offset, across.interpolated(loaded))
                results = [[vector] for vector in outputs]
                self.sink.row(b, n, top + row * tall).store_tile(
                    left, valid, first_column + offset, [count], results, wide
                )

        for offset in b.loop(0, columns, lanes):
            for (count,) in Tile(1, 1, lanes).panels(b, b.index(filters) - first_column - offset, filters):
                finish(offset, count)
