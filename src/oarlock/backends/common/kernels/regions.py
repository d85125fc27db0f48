"""Bins of boxes, read from images whose channels lie last."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from oarlock.backends.common.context import CHANNELS_LAST, Context
from oarlock.backends.common.kernels.base import BAD_INDEX, Kernel, KernelBuilder, Work
from oarlock.backends.common.rules import lowers
from oarlock.backends.common.views import View
from oarlock.codegen.target import Target
from oarlock.codegen.values import Index, Type, Val
from oarlock.ir.dims import Dim, ceil_div, product
from oarlock.ir.dtypes import int64
from oarlock.ir.graph import Node
from oarlock.ops.regions import MAX_SAMPLES, align, peaks

BLOCK = 64
"""Channels in a unit of the transpose, whose boxes overlap and so cannot be shared among threads."""


def _image(b: KernelBuilder, images: View, box: Val, count: Dim) -> Val:
    image = b.at(images, box)[0]
    with b.when(~image.below(count)):
        b.fail(BAD_INDEX, image, count)
    return image


@dataclass(frozen=True)
class Align(Kernel):
    planes: View
    bins: View
    regions: View
    images: View
    ratio: int
    back: bool

    def work(self, target: Target) -> Work:
        cycles = self.bins.size + self.planes.size * self.back
        return Work(
            ceil_div(self.bins.shape[3], BLOCK) if self.back else product(self.bins.shape[:2]), cycles
        )

    def _samples(self, b: KernelBuilder, box: Val, axis: int, index: Val) -> Iterator[list[tuple[Val, Val]]]:
        """Along axis 1 or 2 of a bin: for each sample in the image, its two pixels with their weights."""
        dtype, size = self.planes.dtype, b.index(self.planes.shape[axis])
        start, extent = (b.at(self.regions, box, at - axis)[0] for at in (2, 4))
        side, edge = extent / b.convert(b.index(self.bins.shape[axis]), dtype), b.convert(size, dtype)
        origin = start + side * b.convert(index, dtype)
        if self.ratio > 0:
            samples = b.index(self.ratio)
        else:
            samples = b.clamp(b.convert(b.math("ceil", side), int64), 0, MAX_SAMPLES)
        count = b.convert(samples, dtype)
        first, last = b.index(0), samples
        if self.ratio <= 0:
            first = b.clamp(b.convert((-2 - origin) / (side / count), int64), 0, samples)
            last = b.min(samples, first + size * 2 + 8)
        for number in b.loop(first, last):
            place = origin + (b.convert(number, dtype) + 0.5) * (side / count)
            with b.when((place >= -1) & (place <= edge)):
                place = b.max(place, 0)
                below = b.min(b.convert(place, int64), size - 1)
                beyond = place - b.convert(below, dtype)
                yield [(below, (1 - beyond) / count), (b.min(below + 1, size - 1), beyond / count)]

    def _bin(self, b: KernelBuilder, box: Val, row: Val, column: Val, start: Index, channels: Index) -> None:
        image, lanes = _image(b, self.images, box, self.planes.shape[0]), b.target.lanes(self.bins.dtype)
        own = b.at(self.bins, box, row, column) + start
        for rows in self._samples(b, box, 1, row):
            for columns in self._samples(b, box, 2, column):
                corners = [
                    (b.at(self.planes, image, y, x) + start, b.splat(down * across, lanes))
                    for (y, down), (x, across) in itertools.product(rows, columns)
                ]
                for at, count in b.chunks(channels, lanes):
                    held = b.load(own + at, lanes, count)
                    for pixel, weight in corners:
                        if self.back:
                            b.store(pixel + at, b.fma(held, weight, b.load(pixel + at, lanes, count)), count)
                        else:
                            held = b.fma(b.load(pixel + at, lanes, count), weight, held)
                    if not self.back:
                        b.store(own + at, held, count)

    def emit(self, b: KernelBuilder) -> None:
        channels = self.bins.shape[3]
        for unit in b.units():
            if self.back:
                start, count = unit * BLOCK, b.min(channels - unit * BLOCK, BLOCK)
                for pixel in b.loop(product(self.planes.shape[:3])):
                    b.clear(b.at(self.planes, *b.unravel(pixel, self.planes.shape[:3])) + start, count)
                for place in b.loop(product(self.bins.shape[:3])):
                    box, row, column = b.unravel(place, self.bins.shape[:3])
                    self._bin(b, box, row, column, start, count)
            else:
                box, row = b.unravel(unit, self.bins.shape[:2])
                for column in b.loop(self.bins.shape[2]):
                    b.clear(b.at(self.bins, box, row, column), channels)
                    self._bin(b, box, row, column, 0, channels)


@dataclass(frozen=True)
class Peaks(Kernel):
    """Its views have the channels second."""

    out: View
    planes: View
    rows: View
    columns: View
    images: View

    def work(self, target: Target) -> Work:
        return Work(self.out.size, self.out.size * 30)

    def emit(self, b: KernelBuilder) -> None:
        count, channels, height, width = self.planes.shape
        for unit in b.units():
            box, channel, row, column = b.unravel(unit, self.out.shape)
            image = _image(b, self.images, box, count)
            best, place = b.var(-math.inf, Type(self.planes.dtype)), b.var(-1)
            for y in b.loop(*(b.at(self.rows, box, row, end)[0] for end in (0, 1))):
                for x in b.loop(*(b.at(self.columns, box, column, end)[0] for end in (0, 1))):
                    element = b.at(self.planes, image, channel, y, x)[0]
                    with b.when(element > best.value):
                        best.value, place.value = (
                            element,
                            ((image * channels + channel) * height + y) * width + x,
                        )
            b.at(self.out, box, channel, row, column)[0] = place.value


@lowers(align)
def _align(context: Context, node: Node) -> None:
    (x, regions, images), back = node.inputs, node.attrs["back"]
    source = context.contiguous(x, CHANNELS_LAST)
    out = context.allocate(node.outputs[0], CHANNELS_LAST).picked(CHANNELS_LAST)
    planes, bins = (out, source) if back else (source, out)
    context.add(Align(planes, bins, context.plain(regions), context.plain(images), node.attrs["ratio"], back))


@lowers(peaks)
def _peaks(context: Context, node: Node) -> None:
    context.add(Peaks(context.allocate(node.outputs[0], range(4)), *map(context.plain, node.inputs)))
