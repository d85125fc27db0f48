"""Lowers convolutions and matrix products: picks a kernel, and arranges the operands for it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from oarlock.backends.common.context import CHANNELS_LAST, Context, inverse
from oarlock.backends.common.epilogue import sink_for
from oarlock.backends.common.kernels.base import Kernel, Window, scratch
from oarlock.backends.common.kernels.tiles import Tile, tile_of_groups
from oarlock.backends.common.lowering import reduction
from oarlock.backends.common.views import View, merged
from oarlock.backends.cpu.filtering import constant_winograd, needs_direct_sums, winograd_cuts
from oarlock.backends.cpu.kernels.depthwise import Depthwise, choose_pixels
from oarlock.backends.cpu.kernels.gemm import Gemm, LineGemm, TapGemm
from oarlock.backends.cpu.kernels.skipping import FEWEST_PIXELS, USUAL_SHARE, Skipping
from oarlock.backends.cpu.packing import Tiling, panels_of
from oarlock.compiler.fusion import Group
from oarlock.ir.dims import Dim, product
from oarlock.ir.dtypes import float32, int64, working
from oarlock.ir.graph import Node, Value
from oarlock.ops.arguments import ints
from oarlock.ops.elementwise import clip
from oarlock.ops.movement import concat
from oarlock.ops.reshaping import reshape, transpose
from oarlock.ops.windows import NO_PADS

MAX_PLANES = 4
"""An image with at most this many channels is convolved from its planes."""
MAX_UNROLLED_TAPS = 16
LINE_PIXELS = 192
RECENT_STEPS = 4


def _widened(context: Context, view: View) -> View:
    dtype = working(view.dtype)
    return view if dtype == view.dtype else context.copied(view, context.order_of(view), dtype)


def _evenly_spaced(views: list[View]) -> int:
    """See `Gemm.joined`."""
    for joined, axes in ((2, (0, 1, 2)), (1, (1, 2))):
        if merged(views, axes)[0].ndim <= 1 and all(
            view.repeat(axis) == 1 for view in views for axis in axes
        ):
            return joined
    return 0


def _stepping(views: list[View], joined: int) -> list[View]:
    """Kernels step through a run of pixels along axis 2, so where its size is 1 it takes the run's stride."""
    axes = [axis for axis in range(2 - joined, 3) if views[0].shape[axis] != 1] or [2]
    return [
        replace(view, strides=(*view.strides[:2], view.strides[axes[-1]], view.strides[3])) for view in views
    ]


def _is_rectified(x: Value) -> bool:
    if node := x.made_by(concat):
        return all(map(_is_rectified, node.inputs))
    if node := x.made_by(reshape) or x.made_by(transpose):
        return _is_rectified(node.inputs[0])
    return (node := x.made_by(clip)) is not None and node.attrs["low"] == 0


def _skipping(
    context: Context, node: Node, pixels: Dim, taps: int, channels: Dim, columns: Dim
) -> Skipping | None:
    """Zero times an infinite weight is no zero."""
    x, weight = node.inputs
    if (
        weight.data is None
        or x.dtype != float32
        or context.typical(pixels) < FEWEST_PIXELS
        or not _is_rectified(x)
    ):
        return None
    skipping = Skipping.of(context.target, taps, *ints((channels, columns)))
    return skipping if skipping and np.isfinite(weight.data).all() else None


def lower_matmul(context: Context, group: Group, node: Node) -> None:
    x, y = node.inputs
    *leading, columns = node.outputs[0].shape
    sink = sink_for(context, group, range(x.ndim))
    left = _widened(context, context.plain(x)).expanded((*leading, x.shape[-1]))
    pixels, depth = leading[-1] if y.ndim > 2 else product(leading), x.shape[-1]
    run = y.shape[-2] if y.data is not None and left.is_contiguous(-1) else 1
    tiling = Tiling.of(context, x.dtype, pixels, depth, columns, run=run)
    skipping = _skipping(context, node, pixels, 1, run, columns) if y.ndim == 2 else None
    if skipping:
        tiling = tiling.for_skipping(context.target, skipping, context.typical(pixels))
    panels = panels_of(context, y, y.shape, tuple(range(y.ndim)), 1, tiling.tile.width, tiling.tile.fold)
    # Where each row's panels start, as a view that can be merged along with the others.
    starts = panels.picked([*(range(y.ndim - 2) if y.ndim > 2 else [None] * (x.ndim - 2)), None, None])
    views = [*sink.views, left, starts.expanded((*leading, 1))]
    flat = merged(views, range(len(leading)), keep=[-1])
    remaining: list[int | None] = [*range(flat[0].ndim - 1)] or [None]
    *batch, rows = remaining
    if flat[-1].strides[-2:-1] not in ((), (0,)):
        batch, rows = [*batch, rows], None
    # Threads divide the first two axes, so the rows go second where that is free.
    axes = [*batch, rows] if len(batch) > 1 else [*[None] * (1 - len(batch)), *batch, rows, None]
    *even, left, starts = (view.picked([*axes, -1]) for view in flat)
    joined = _evenly_spaced([*even, left, starts])
    joined = min(joined, 1 if starts.strides[0] != 0 else 2) if starts.strides[1] == 0 else 0
    *even, left = _stepping([*even, left], joined)
    weights = replace(
        starts,
        shape=(*starts.shape[:2], 1, *panels.shape[-3:]),
        strides=(*starts.strides[:2], 0, *panels.strides[-3:]),
    )
    kernel = Gemm(left, weights, sink.with_views(even), joined, *tiling, skipping=skipping)
    context.add(kernel, 2 * sink.out.size * depth)


def lower_conv(context: Context, group: Group, node: Node) -> None:
    context.add(
        _convolution(context, group, node), 2 * node.outputs[0].size * product(node.inputs[1].shape[1:])
    )


def _convolution(context: Context, group: Group, node: Node) -> Kernel:
    x, weight = node.inputs
    filters, channels, rows, columns = ints(weight.shape)
    groups, pads, dtype = node.attrs["groups"], node.attrs["pads"], working(x.dtype)
    window = Window((rows, columns), node.attrs["strides"], node.attrs["dilations"], (pads[0][0], pads[1][0]))
    sink = sink_for(context, group, CHANNELS_LAST)
    area = product(sink.out.shape[1:3])
    skipping = _skipping(context, node, area, rows * columns, channels, filters) if groups == 1 else None

    def panels(axes: tuple[int, ...], tile: Tile) -> View:
        together = tile.vectors if tile.apart else 1
        grouped = (groups // together, filters // groups * together, channels, rows, columns)
        packed = panels_of(context, weight, grouped, axes, 3, tile.width, tile.fold)
        return packed.picked([None, None, 0, 1, 2, 3])

    def tiled(even: list[View], joined: int, run: int = channels) -> tuple[list[View], Tiling]:
        pixels = product(sink.out.shape[2 - joined : 3])
        depth = channels * rows * columns
        run = 1 if weight.data is None else run
        tiling = Tiling.of(context, dtype, pixels, depth, filters // groups, groups, run)
        tile = tile_of_groups(context.target, tiling.tile.lanes, groups, channels, filters // groups)
        if tile and weight.data is not None and dtype == float32:
            tiling = tiling._replace(tile=tile, block=-(-tiling.block // tile.rows) * tile.rows)
        if skipping:
            tiling = tiling.for_skipping(context.target, skipping, context.typical(pixels))
        return _stepping(even, joined), tiling

    source = _widened(context, context.plain(x)).picked(CHANNELS_LAST)
    if (
        groups == 1
        and channels <= MAX_PLANES
        and source.strides[2] == 1
        and window.span(1) <= MAX_UNROLLED_TAPS
    ):
        tile = tiled(list(sink.views), 0, 1)[1].tile
        block = -(-LINE_PIXELS // tile.rows) * tile.rows
        length = (block + tile.rows) * window.strides[1] + window.span(1) + tile.lanes
        lines = scratch(dtype, channels * rows, length)
        return LineGemm(source, panels((0, 2, 3, 4, 1), tile), sink, 0, tile, block, 0, window, lines)
    if not source.is_contiguous(3):
        source = context.copied(source.picked(inverse(CHANNELS_LAST)), CHANNELS_LAST).picked(CHANNELS_LAST)
    if groups == filters > 1 == channels and columns <= MAX_UNROLLED_TAPS:
        weights = panels_of(
            context, weight, (filters, rows, columns), (1, 2, 0), 2, context.target.lanes(dtype)
        )
        pixels = choose_pixels(context.target, window, context.typical(sink.out.shape[2]))
        return Depthwise(source, weights, sink, window, pixels)
    if window.size == (1, 1) == window.strides and pads == NO_PADS:
        joined = _evenly_spaced([*sink.views, source])
        (*even, source), tiling = tiled([*sink.views, source], joined)
        weights = panels((0, 3, 4, 2, 1), tiling.tile)
        return Gemm(source, weights, sink.with_views(even), joined, *tiling, skipping=skipping)
    direct = USUAL_SHARE if skipping else 1
    if (
        groups == 1
        and weight.data is not None
        and (cuts := winograd_cuts(context, window, source, sink, direct))
        and not needs_direct_sums(weight.data)
    ):
        return constant_winograd(context, weight.data, window, source, sink, cuts)
    joined = _evenly_spaced(list(sink.views))
    even, tiling = tiled(list(sink.views), joined)
    table, zeros = scratch(int64, rows * columns, tiling.block + tiling.tile.rows), scratch(dtype, x.shape[1])
    weights = panels((0, 3, 4, 2, 1), tiling.tile)
    return TapGemm(
        source, weights, sink.with_views(even), joined, *tiling, window, table, zeros, skipping=skipping
    )


def lower_reduce(context: Context, group: Group, node: Node) -> None:
    """A depthwise convolution sums each row that it makes, so an image's total need not read the image again."""
    source = context.plain(node.inputs[0])
    if node.attrs == {"kind": "sum", "axes": (2, 3)} and source.ndim == 4 and source.dtype == float32:
        image = source.picked(CHANNELS_LAST)
        for at in range(len(context.steps))[-RECENT_STEPS:]:
            kernel = (step := context.steps[at]).kernel
            if isinstance(kernel, Depthwise) and kernel.output == image:
                totals = kernel.totals or View.new(float32, (*image.shape[:2], image.shape[3]))
                context.steps[at] = step._replace(kernel=replace(kernel, totals=totals))
                source = totals.picked([0, 2, 1, None])
                break
    reduction(context, group, node, source)
