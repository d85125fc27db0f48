"""Products that skip the zeros which a ReLU leaves. The terms that remain keep their order, so no result changes.

A pixel takes a wide panel alone, with a load of weights for every product. That keeps pace only from the L1
cache, so the depth is cut into chunks, and every pixel of a block passes through one chunk before the next.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

from oarlock.backends.common.kernels.base import KernelBuilder, scratch
from oarlock.backends.common.kernels.tiles import Tile, rows_that_fit
from oarlock.backends.common.views import View
from oarlock.backends.cpu.kernels.errands import Errands
from oarlock.codegen.target import CACHE_LINE, Target
from oarlock.codegen.values import Index, Ptr, Val
from oarlock.ir.dtypes import float32, int64

VECTORS = (8, 10, 12)
"""Of a wide panel: enough to hide a multiply-add's latency."""
WORD = 64
BLOCK, FEWEST_PIXELS, SAMPLES = 200, 24, 4
SLOWER, PER_CHUNK = 1.22, 11
"""What a term costs, and what a pixel's way through a chunk costs besides, beside a term of the dense product."""
USUAL_SHARE = 0.7
"""Of the dense product's time, where half the inputs are zero."""

Inputs: TypeAlias = Callable[[Val, Val], Ptr]
"""Where the channels of a block's pixel lie, for a tap."""


class Skipping(NamedTuple):
    tile: Tile
    """The dense product's, whose panels make up a wide one."""
    panels: int
    channels: int
    chunk: int
    masks: View
    """Scratch: [taps, chunks, pixels], with a bit for each input that is not zero."""
    partial: View
    """Scratch: [pixels, wide panel's width]"""

    @classmethod
    def of(cls, target: Target, taps: int, channels: int, columns: int) -> Skipping | None:
        lanes = target.lanes(float32)
        vectors = next((count for count in VECTORS if columns % (count * lanes) == 0), 0)
        if not vectors or not target.is_x86 or not target.fuses_multiply_add or channels < WORD:
            return None
        chunk = min(target.l1 * 3 // 4 // (vectors * target.vector_bytes) // lanes * lanes, WORD)
        masks, partial = (
            scratch(int64, taps, -(-channels // chunk), BLOCK),
            scratch(float32, BLOCK, vectors * lanes),
        )
        return cls(Tile(rows_that_fit(target, 2), 2, lanes), vectors // 2, channels, chunk, masks, partial)

    @property
    def width(self) -> int:
        return self.panels * self.tile.width

    def _chunks(self, b: KernelBuilder, inputs: Ptr) -> Iterator[tuple[Val, Val]]:
        """Each chunk's number and its mask."""
        for first, count in b.chunks(self.channels, self.chunk):
            word = b.index(0)
            for index, used in enumerate(self.tile.counts(count)):
                at = index * self.tile.lanes
                word |= b.bits(b.load(inputs + (first + at), self.tile.lanes, used).ne(0)) << at
            yield first // self.chunk, word

    def pays(self, b: KernelBuilder, size: Val, inputs: Inputs) -> Val:
        """Judges a block by the middle tap of a few of its pixels."""
        terms = b.var(0)
        for sample in b.loop(SAMPLES):
            pixel = (sample * 2 + 1) * size // (2 * SAMPLES)
            for _, word in self._chunks(b, inputs(pixel, b.index(self.masks.shape[0] // 2))):
                terms.value += b.count_bits(word)
        most = SAMPLES * self.channels * (1 - PER_CHUNK / self.chunk) / SLOWER
        return (size >= FEWEST_PIXELS) & (terms.value <= int(most))

    def mark(self, b: KernelBuilder, size: Val, inputs: Inputs) -> None:
        for pixel in b.loop(size):
            for tap in b.loop(self.masks.shape[0]):
                for chunk, word in self._chunks(b, inputs(pixel, tap)):
                    b.at(self.masks, tap, chunk, pixel)[0] = word

    def sums(
        self, b: KernelBuilder, size: Val, inputs: Inputs, panel: Ptr, upcoming: Ptr, errands: Errands | None
    ) -> Iterator[tuple[Val, list[Val]]]:
        """Each marked pixel, with its products with a wide panel. The last chunk prefetches from `upcoming`."""
        (taps, chunks, _), (_, _, lanes, *_), width = self.masks.shape, self.tile, self.tile.width
        between = taps * self.channels * width
        places = [between * (at // width) + at % width for at in range(0, self.width, lanes)]
        share = (size + (self.chunk * width - 1)) // size
        for step in b.loop(taps * chunks):
            (tap, chunk), is_last = b.unravel(step, (taps, chunks)), step.eq(taps * chunks - 1)
            weights = panel + (tap * self.channels + chunk * self.chunk) * width
            ahead = Ptr(b.select(is_last, upcoming.address, (weights + self.chunk * width).address), float32)
            for pixel in b.loop(size):
                self._fetch(b, ahead + pixel * share, share, between)
                if errands:
                    errands.run(b, self.chunk * len(places) // 3)
                totals, kept = [b.var(b.zeros(float32, lanes)) for _ in places], b.at(self.partial, pixel)
                with b.when(step > 0):
                    for index, total in enumerate(totals):
                        total.value = b.load(kept + index * lanes, lanes)
                row = inputs(pixel, tap) + chunk * self.chunk
                for term in b.set_bits(b.at(self.masks, tap, chunk, pixel)[0]):
                    x, line = b.splat(row[term], lanes), weights + term * width
                    for total, place in zip(totals, places, strict=True):
                        total.value = b.fma(x, b.load(line + place, lanes), total.value)
                with b.when(is_last):
                    yield pixel, [total.value for total in totals]
                with b.otherwise():
                    for index, total in enumerate(totals):
                        b.store(kept + index * lanes, total.value)

    def _fetch(self, b: KernelBuilder, start: Ptr, length: Val, between: Index) -> None:
        for at in b.loop(0, length, CACHE_LINE // 4):
            for panel in range(self.panels):
                b.prefetch(start + (at + b.index(between) * panel))
