"""Decides where minimal filtering beats a direct convolution, and sets its kernel up."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from oarlock.backends.common.context import Context
from oarlock.backends.common.kernels.base import Window, scratch
from oarlock.backends.common.kernels.sink import Sink
from oarlock.backends.common.kernels.tiles import Tile
from oarlock.backends.common.views import View
from oarlock.backends.cpu.kernels.minimal_filtering import Cut, transformed_filter
from oarlock.backends.cpu.kernels.winograd import Winograd, squares_in
from oarlock.backends.cpu.kernels.winograd_guard import GuardScratch
from oarlock.backends.cpu.packing import Tiling, fetches_for, packed_array, packed_view
from oarlock.codegen.target import CACHE_LINE
from oarlock.ir.dims import product
from oarlock.ir.dtypes import Array, float32

STREAMED_BYTE = 0.25
"""Cycles to bring a byte of weights from memory."""
TRANSFORMED_VECTOR = 5
"""Cycles to evaluate or interpolate one point of one vector of channels."""


def winograd_cuts(
    context: Context, window: Window, source: View, sink: Sink, direct: float
) -> tuple[Cut, Cut] | None:
    """The cuts of the window that take the fewest cycles, or None if direct convolution does.

    That takes the share `direct` of the time that its products suggest.
    """
    shape, between = tuple(map(context.typical, sink.out.shape)), source.strides[2]
    lanes = context.target.lanes(float32)
    channels, filters = context.typical(source.shape[3]), shape[3]
    is_dilated_and_strided = window.strides != (1, 1) != window.dilations
    if is_dilated_and_strided or source.dtype != float32 or not isinstance(between, int):
        return None
    inputs, outputs = -(-channels // lanes), -(-filters // lanes)

    def cycles(cuts: tuple[Cut, Cut]) -> float:
        points, pieces = cuts[0].points * cuts[1].points, cuts[0].pieces * cuts[1].pieces
        transforms = TRANSFORMED_VECTOR * (pieces * inputs + outputs) if points > 1 else 0
        squares = context.typical(product(squares_in(shape, window, cuts)))
        arithmetic = squares * points * (pieces * channels * outputs / 2 + transforms)
        arithmetic *= 1 if points > 1 else direct
        memory = points * pieces * channels * filters * 4 * STREAMED_BYTE
        return max(arithmetic, memory) + min(arithmetic, memory) / 4

    down, across = min(itertools.product(*map(Cut.options, window.size, window.strides)), key=cycles)  # type: ignore[arg-type]
    return (down, across) if down.points * across.points > 1 and between >= channels >= lanes else None


def needs_direct_sums(weight: Array) -> bool:
    """Whether the transforms would lose what direct sums keep: exact counts over a mask, or an infinity's sign."""
    is_integral = all(np.array_equal(taps, np.rint(taps)) for taps in weight)
    return is_integral or not np.isfinite(weight).all()


def constant_winograd(
    context: Context, weight: Array, window: Window, source: View, sink: Sink, cuts: tuple[Cut, Cut]
) -> Winograd:
    transformed = transformed_filter(weight.astype(float32, copy=False), *cuts)

    def panels(tile: Tile) -> View:
        return packed_view(packed_array(transformed, tile.width, tile.fold).swapaxes(0, 1))

    return winograd_kernel(context, panels, weight.shape[1], window, source, sink, cuts, folds=True)


def winograd_kernel(
    context: Context,
    panels: Callable[[Tile], View],
    channels: int,
    window: Window,
    source: View,
    sink: Sink,
    cuts: tuple[Cut, Cut],
    folds: bool = False,
) -> Winograd:
    """`panels` gives the transformed filter for a tile."""
    points, depth = cuts[0].points * cuts[1].points, cuts[0].pieces * cuts[1].pieces * channels
    filters = context.typical(sink.out.shape[3])
    squares = product(squares_in(sink.out.shape, window, cuts))
    tile, _, fetches = Tiling.of(context, float32, squares, depth, filters, points, depth if folds else 1)
    # Weights that must be fetched for every block call for large blocks.
    most = (
        64
        if points * depth * filters * 4 > context.target.l2
        else context.target.l2 // 4 // (points * depth * 4)
    )
    block = -(-min(max(most, 12), 64) // tile.rows) * tile.rows

    def per_point(length: int) -> View:
        """The planes lie a cache line out of step, so that one square's points fall in different sets."""
        room = scratch(float32, points, block * length + CACHE_LINE // 4)
        return replace(room, shape=(points, block, length), strides=(room.strides[0], length, 1))

    fetches = fetches and fetches_for(context.target, tile, min(block, context.typical(squares)))
    weights = panels(tile)
    evaluated = per_point(depth + -channels % tile.lanes)
    products = per_point(tile.width + -tile.width % tile.lanes)
    between = source.strides[2] * window.dilations[1] * window.strides[1]
    patch = scratch(float32, cuts[0].points, cuts[1].points, between)
    guard_scratch = GuardScratch(scratch(float32, depth * tile.width), scratch(float32, depth))
    return Winograd(
        source, weights, sink, tile, cuts, window, fetches, evaluated, products, patch, guard_scratch
    )
