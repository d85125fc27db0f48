"""Gradients of windows within each channel: each result's gradient is added to the pixels that it was made from."""

from __future__ import annotations

from dataclasses import dataclass

from oarlock.backends.common.kernels.base import Kernel, KernelBuilder, Window, Work
from oarlock.backends.common.kernels.pooling import window_span
from oarlock.backends.common.kernels.tiles import Tile
from oarlock.backends.common.views import View
from oarlock.codegen.target import Target
from oarlock.codegen.values import Index, Ptr, Val
from oarlock.ir.dims import Shape, ceil_div, product

VECTORS = 4


@dataclass(frozen=True)
class _Spreading(Kernel):
    """A unit is a few vectors of one image's channels, so no two tasks write to one place."""

    gradient: View
    out: View

    def _tile(self, target: Target) -> Tile:
        return Tile(1, VECTORS, target.lanes(self.out.dtype))

    def _units(self, target: Target) -> Shape:
        return self.out.shape[0], ceil_div(self.out.shape[3], self._tile(target).width)

    def work(self, target: Target) -> Work:
        elements = 4 * self.out.size + 8 * self.gradient.size
        return Work(product(self._units(target)), ceil_div(elements, self._tile(target).lanes))

    def emit(self, b: KernelBuilder) -> None:
        tile, (_, height, width, channels) = self._tile(b.target), self.out.shape
        for unit in b.units():
            n, piece = b.unravel(unit, self._units(b.target))
            column = piece * tile.width
            for counts in tile.panels(b, b.index(channels) - column, channels):
                at = _Place(b, n, column, counts, tile.lanes)
                for y in b.loop(height):
                    for x in b.loop(width):
                        at.store(b.at(self.out, n, y, x), [b.zeros(self.out.dtype, tile.lanes)] * len(counts))
                for y in b.loop(self.gradient.shape[1]):
                    for x in b.loop(self.gradient.shape[2]):
                        self._spread(b, at, y, x, at.load(b.at(self.gradient, n, y, x)))

    def _spread(self, b: KernelBuilder, at: _Place, y: Val, x: Val, gradient: list[Val]) -> None:
        raise NotImplementedError

    def _add(self, b: KernelBuilder, at: _Place, y: Val, x: Val, shares: list[Val]) -> None:
        pixel = b.at(self.out, at.n, y, x)
        at.store(pixel, [old + share for old, share in zip(at.load(pixel), shares, strict=True)])


@dataclass(frozen=True)
class _Place:
    """A unit's image and channels."""

    b: KernelBuilder
    n: Val
    column: Val
    counts: list[Index]
    lanes: int

    def load(self, pixel: Ptr) -> list[Val]:
        starts = (pixel + (self.column + at * self.lanes) for at in range(len(self.counts)))
        return [
            self.b.load(start, self.lanes, count) for start, count in zip(starts, self.counts, strict=True)
        ]

    def store(self, pixel: Ptr, vectors: list[Val]) -> None:
        for at, (vector, count) in enumerate(zip(vectors, self.counts, strict=True)):
            self.b.store(pixel + (self.column + at * self.lanes), vector, count)


@dataclass(frozen=True)
class Unpool(_Spreading):
    window: Window | None
    exclusive: bool
    maxima: tuple[View, ...]
    """The input and the result of a maximum, whose first occurrence takes the gradient. An average has none."""

    def _spread(self, b: KernelBuilder, at: _Place, y: Val, x: Val, gradient: list[Val]) -> None:
        (top, bottom, tall), (left, right, wide) = (
            window_span(b, self.window, self.exclusive, axis, index, self.out, self.gradient)
            for axis, index in enumerate((y, x))
        )
        peaks = at.load(b.at(self.maxima[1], at.n, y, x)) if self.maxima else []
        unspent = [b.var(g if self.maxima else g / b.convert(tall * wide, g.dtype)) for g in gradient]
        for row in b.loop(top, bottom):
            for column in b.loop(left, right):
                shares = [share.value for share in unspent]
                for index, met in enumerate(
                    at.load(b.at(self.maxima[0], at.n, row, column)) if peaks else ()
                ):
                    unspent[index].value = b.select(found := met.eq(peaks[index]), 0, shares[index])
                    shares[index] = b.select(found, shares[index], 0)
                self._add(b, at, row, column, shares)


@dataclass(frozen=True)
class SpreadDepthwise(_Spreading):
    window: Window
    weights: View
    """[rows, columns, channels]"""

    def _spread(self, b: KernelBuilder, at: _Place, y: Val, x: Val, gradient: list[Val]) -> None:
        size, strides, dilations, before = self.window
        for tap_y in b.loop(size[0]):
            row = y * strides[0] + tap_y * dilations[0] - before[0]
            for tap_x in b.loop(b.select(row.below(self.out.shape[1]), size[1], 0)):
                column = x * strides[1] + tap_x * dilations[1] - before[1]
                with b.when(column.below(self.out.shape[2])):
                    weights = at.load(b.at(self.weights, tap_y, tap_x))
                    self._add(b, at, row, column, [g * w for g, w in zip(gradient, weights, strict=True)])
