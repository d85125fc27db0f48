"""Keeps each output of a Winograd convolution independent of the pixels outside its window.

The outputs of a tile share one input patch, so each gets a rounding error in proportion to the largest value in the
patch. That would make an all-zero window nonzero, and spread a huge value or a NaN. The guard finds the outputs whose
window is much smaller in magnitude than the patch, and computes those by direct convolution.

Magnitudes are compared as the bit patterns of absolute values, where infinity and then NaN are the largest.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from oarlock.backends.common.kernels.base import KernelBuilder, Window
from oarlock.backends.common.kernels.tiles import Sums, Tile
from oarlock.backends.common.views import View
from oarlock.backends.cpu.kernels.minimal_filtering import Cut
from oarlock.codegen.values import Ptr, Type, Val
from oarlock.ir.dims import Dim
from oarlock.ir.dtypes import float32, int32, int64

MAX_EXPONENT_GAP = 6
"""An output is recomputed if its window's magnitude is less than the patch's divided by 2 to this power."""
MAX_SAFE_BITS = int(np.float32(2.0**100).view(np.int32))
"""From this magnitude the transforms could overflow, so the whole tile is recomputed."""
MIN_NAN_BITS = int(np.float32(np.inf).view(np.int32)) + 1
MANTISSA_BITS = 23
OUTPUT_SLOTS = 32
"""The output at (row, column) of a tile has the slot row * patch width + column, in vectors and in bit masks."""


class GuardScratch(NamedTuple):
    tap_weights: View
    """[pieces * channels * tile width], one tap of a panel."""
    tap_inputs: View
    """[pieces * channels], the pixels under one tap."""


class WinogradGuard:
    """Emits the guard within one `Winograd` kernel, whose blocks have up to `block_size` tiles."""

    def __init__(
        self,
        b: KernelBuilder,
        source: View,
        tile: Tile,
        cuts: tuple[Cut, Cut],
        window: Window,
        scratch: GuardScratch,
        block_size: int,
    ) -> None:
        self._b, self._source, self._cuts, self._window, self._scratch = b, source, cuts, window, scratch
        self._tile, self._patch_width = tile._replace(rows=1), cuts[1].points
        self._slot_stride = tile.width + -tile.width % tile.lanes
        self._patch_maxima = b.var(b.zeros(int32, tile.lanes))
        self._window_lower_bound = b.var(0, Type(int32))
        self._inaccurate_masks, self._nonzero_masks = b.stack(int64, block_size), b.stack(int64, block_size)
        self._direct_sums = b.stack(float32, OUTPUT_SLOTS * self._slot_stride)

    def track_maximum(self, vectors: Sequence[Val]) -> None:
        """Takes every vector of the patch, as the input transform loads it."""
        magnitudes = [self._get_magnitudes(vector) for vector in vectors]
        self._patch_maxima.value = functools.reduce(self._b.max, [*magnitudes, self._patch_maxima.value])

    def sample_windows(self, lines: Ptr, pixel_stride: Dim) -> None:
        """Bounds the windows' magnitudes from below, by a few pixels of the first piece: each window covers one."""
        b = self._b
        rows, columns = (
            [min(first + cut.taps, cut.side) - 1 for first in range(0, cut.side, cut.taps)]
            for cut in self._cuts
        )
        pixels = [b.pointer(lines[y], float32) + x * pixel_stride for y in rows for x in columns]
        self._window_lower_bound.value = functools.reduce(b.min, self._measure_pixels(pixels))

    def classify_outputs(self, tile_index: Val, get_lines: Callable[[Val], Ptr], pixel_stride: Dim) -> None:
        """Records which outputs of a transformed tile are inaccurate. `get_lines` gives a piece's row addresses."""
        b = self._b
        patch, self._patch_maxima.value = b.across(self._patch_maxima.value, b.max), 0
        threshold = b.max(patch - (MAX_EXPONENT_GAP << MANTISSA_BITS), b.min(patch, 1))
        # A window that holds a NaN gives NaN either way.
        threshold = b.select(patch < MAX_SAFE_BITS, threshold, MIN_NAN_BITS)
        self._inaccurate_masks[tile_index] = self._nonzero_masks[tile_index] = 0
        with b.when(self._window_lower_bound.value < threshold):
            windows = self._measure_windows(get_lines, pixel_stride)
            self._inaccurate_masks[tile_index] = b.bits(windows < threshold)
            self._nonzero_masks[tile_index] = b.bits(windows > 0)

    def recompute_outputs(
        self,
        tile_index: Val,
        corner: Sequence[Val],
        row_count: Val,
        column_count: Val,
        weights: View,
        panel: Val,
    ) -> Val:
        """Computes one panel of a tile's inaccurate outputs directly, and returns the mask of their slots.

        `corner` is the image, row and column of the first output, from which so many rows and columns exist.
        """
        b, (down, across), width = self._b, self._cuts, self._patch_width
        first_column = sum(1 << row * width for row in range(down.side))
        columns = ((b.index(1) << b.min(column_count, across.side)) - 1) * first_column
        rows = (b.index(1) << b.min(row_count, down.side) * width) - 1
        inaccurate = self._inaccurate_masks[tile_index] & columns & rows
        for slot in b.set_bits(inaccurate):
            b.clear(self._direct_sums + slot * self._slot_stride, self._slot_stride)
        nonzero = inaccurate & self._nonzero_masks[tile_index]
        for tap in b.loop(b.select(nonzero.ne(0), down.taps * across.taps, 0)):
            self._recover_weights(weights, panel, tap)
            for slot in b.set_bits(nonzero):
                self._gather_inputs(corner, slot, tap)
                self._accumulate_products(slot)
        return inaccurate

    def replace_outputs(self, inaccurate: Val, row: Val, offset: Val, outputs: Sequence[Val]) -> list[Val]:
        """One row of a tile, at `offset` in the panel, with the recomputed outputs in their positions."""
        b, results = self._b, [self._b.var(output) for output in outputs]
        with b.when(inaccurate.ne(0)):
            for x, result in enumerate(results):
                slot = row * self._patch_width + x
                direct = b.load(self._direct_sums + slot * self._slot_stride + offset, self._tile.lanes)
                result.value = b.select(((inaccurate >> slot) & 1).ne(0), direct, result.value)
        return [result.value for result in results]

    def _get_magnitudes(self, vector: Val) -> Val:
        return self._b.bitcast(vector, int32) & 0x7FFFFFFF

    def _measure_pixels(self, pixels: Sequence[Ptr]) -> list[Val]:
        """The largest magnitude among each pixel's channels."""
        b, lanes = self._b, self._tile.lanes
        maxima = [b.var(b.zeros(int32, lanes)) for _ in pixels]
        for channel, count in b.chunks(self._source.shape[3], lanes):
            for pixel, maximum in zip(pixels, maxima, strict=True):
                maximum.value = b.max(
                    maximum.value, self._get_magnitudes(b.load(pixel + channel, lanes, count))
                )
        return [b.across(maximum.value, b.max) for maximum in maxima]

    def _measure_windows(self, get_lines: Callable[[Val], Ptr], pixel_stride: Dim) -> Val:
        """The largest magnitude in each output's window, by slot."""
        b, (down, across), width = self._b, self._cuts, self._patch_width
        windows, pixels = b.var(b.zeros(int32, OUTPUT_SLOTS)), b.stack(int32, 2 * OUTPUT_SLOTS)
        b.clear(pixels, 2 * OUTPUT_SLOTS)
        for piece in b.loop(down.pieces * across.pieces):
            lines = get_lines(piece)
            for y in b.loop(down.points):
                for x in b.loop(width):
                    pixel = b.pointer(lines[y], float32) + x * pixel_stride
                    (pixels[y * width + x],) = self._measure_pixels([pixel])
            for y in b.loop(down.taps):
                for x in b.loop(across.taps):
                    row, column = self._locate_tap(piece, y, x)
                    with b.when((row < self._window.size[0]) & (column < self._window.size[1])):
                        windows.value = b.max(windows.value, b.load(pixels + (y * width + x), OUTPUT_SLOTS))
        return windows.value

    def _locate_tap(self, piece: Val, *tap: Val) -> list[Val]:
        """The row and column in the window of a piece's tap. The last pieces may extend past the window."""
        pieces = self._b.unravel(piece, tuple(cut.pieces for cut in self._cuts))
        return [
            cut.start(index) + at * cut.stride for cut, index, at in zip(self._cuts, pieces, tap, strict=True)
        ]

    def _recover_weights(self, weights: View, panel: Val, tap: Val) -> None:
        """Inverts the filter transform for one tap, so that the model keeps no second copy of its weights."""
        b, lanes, tap_weights = self._b, self._tile.lanes, self._scratch.tap_weights
        inverse = functools.reduce(np.kron, (cut.invert_tap_transform() for cut in self._cuts))
        coefficients, point_count = b.data(inverse.astype(float32)), inverse.shape[1]
        b.clear(b.at(tap_weights), tap_weights.size)
        for point in b.loop(point_count):
            coefficient = coefficients[tap * point_count + point]
            with b.when(coefficient.ne(0)):
                for index in b.loop(0, tap_weights.size, lanes):
                    total, term = b.at(tap_weights, index), b.load(b.at(weights, panel, point) + index, lanes)
                    b.store(total, b.fma(term, coefficient, b.load(total, lanes)))

    def _gather_inputs(self, corner: Sequence[Val], slot: Val, tap: Val) -> None:
        """Copies the pixel that each piece's `tap` reads for the output in `slot`, or zeros for the padding."""
        b, window, (down, across), (image, *origin) = self._b, self._window, self._cuts, corner
        _, height, width, channels = self._source.shape
        output = slot // self._patch_width, slot % self._patch_width
        for piece in b.loop(down.pieces * across.pieces):
            row, column = position = self._locate_tap(piece, tap // across.taps, tap % across.taps)
            y, x = (
                (origin[axis] + output[axis] * dilation) * window.strides[axis]
                + position[axis] * dilation
                - window.before[axis]
                for axis, dilation in enumerate(window.dilations)
            )
            destination = b.at(self._scratch.tap_inputs, piece * channels)
            with b.when(
                (row < window.size[0]) & (column < window.size[1]) & y.below(height) & x.below(width)
            ):
                b.copy(destination, b.at(self._source, image, y, x), channels)
            with b.otherwise():
                b.clear(destination, channels)

    def _accumulate_products(self, slot: Val) -> None:
        b, tile, (weights, inputs) = self._b, self._tile, self._scratch
        sums = Sums(b, tile, tile.vectors, float32)
        for step in b.loop(0, inputs.size, tile.fold):
            sums.add([b.at(inputs, step)], b.at(weights, step * tile.width))
        for index, vector in enumerate(sums.values[0]):
            total = self._direct_sums + (slot * self._slot_stride + index * tile.lanes)
            b.store(total, b.load(total, tile.lanes) + vector)
