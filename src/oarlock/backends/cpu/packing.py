"""Cuts a product into tiles and blocks, and packs its weights into panels to suit."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from oarlock.backends.common.context import Context
from oarlock.backends.common.kernels.tiles import UNROLL, Tile, choose_tile
from oarlock.backends.common.steps import buffer_of
from oarlock.backends.common.views import View
from oarlock.backends.cpu.kernels.skipping import BLOCK, Skipping
from oarlock.codegen.target import CACHE_LINE, Target
from oarlock.ir.dims import Dim, Shape, ceil_div, product
from oarlock.ir.dtypes import Array, DType, float32, working
from oarlock.ir.graph import Value
from oarlock.ops.arguments import ints

FETCHED_FROM = 64 << 10
"""Bytes. Smaller weights are not prefetched."""


class Tiling(NamedTuple):
    """How a product's pixels and columns are cut up."""

    tile: Tile
    block: int
    fetches: int

    @classmethod
    def of(
        cls,
        context: Context,
        dtype: DType,
        pixels: Dim,
        depth: Dim,
        columns: Dim,
        groups: int = 1,
        run: Dim = 1,
    ) -> Tiling:
        """`run` is how many of a pixel's inputs lie side by side, where the weights may be packed to suit."""
        target, typical = context.target, context.typical
        sizes = typical(pixels), typical(columns), isinstance(pixels, int), typical(depth)
        folds = isinstance(run, int) and isinstance(columns, int) and dtype == float32
        tile = choose_tile(target, target.lanes(dtype), *sizes, typical(run) if folds else 1)
        line = typical(depth) * working(dtype).itemsize
        size = line * typical(columns) * groups
        most = min(max(target.l2 // 2 // line, 192), 768) if size > target.l2 // 2 else 24
        block = -(-most // tile.rows) * tile.rows
        return cls(
            tile, block, fetches_for(target, tile, min(block, typical(pixels))) if size > FETCHED_FROM else 0
        )

    def for_skipping(self, target: Target, skipping: Skipping, pixels: int) -> Tiling:
        tile = skipping.tile
        block = BLOCK // tile.rows * tile.rows
        return Tiling(tile, block, self.fetches and fetches_for(target, tile, min(block, pixels)))


def fetches_for(target: Target, tile: Tile, pixels: int) -> int:
    """Enough for somewhat fewer pixels than were guessed."""
    turns = max(min(pixels * 3 // 4 // tile.rows, 8), 1)
    return -(-UNROLL * tile.vectors * target.vector_bytes // (turns * CACHE_LINE))


def packed_array(matrices: Array, width: int, fold: int = 1) -> Array:
    """[..., depth, columns] to [..., panels, depth / fold, width, fold], with zeros in spare columns."""
    matrices = matrices.astype(working(matrices.dtype), copy=False)
    *leading, depth, columns = matrices.shape
    if spare := -columns % width:
        matrices = np.concatenate([matrices, np.zeros((*leading, depth, spare), matrices.dtype)], -1)
    runs = matrices.reshape(*leading, depth // fold, fold, -(-columns // width), width)
    return np.moveaxis(runs, (-2, -3), (-4, -1))


def packed_view(data: Array) -> View:
    """A view of what `packed_array` gives, as [..., panels, depth, width]."""
    *leading, steps, width, fold = data.shape
    return View.dense(buffer_of(View.of(data)), data.dtype, (*leading, steps * fold, width))


def panels_of(
    context: Context,
    value: Value,
    shape: Shape,
    axes: tuple[int, ...],
    depth_axes: int,
    width: int,
    fold: int = 1,
) -> View:
    """Panels of a value, once it is reshaped and transposed to [..., depth axes, columns].

    A constant is packed now, and anything else, which cannot be folded, by steps of each run.
    """
    *leading, columns = (shape[axis] for axis in axes)
    batch, depth = leading[:-depth_axes], leading[-depth_axes:]
    if value.data is not None:
        matrices = value.data.reshape(ints(shape)).transpose(axes)
        return packed_view(
            packed_array(matrices.reshape(ints([*batch, product(depth), columns])), width, fold)
        )
    view = context.plain(value)
    source = (view if view.shape == shape else view.reshaped(shape)) or context.copied(view).reshaped(shape)
    assert source
    source, whole, at = source.picked(axes), columns // width, len(batch)
    panels = View.new(working(value.dtype), (*batch, ceil_div(columns, width), *depth, width))
    like_source = panels.picked([*range(at), *range(at + 1, panels.ndim - 1), at, -1])
    for first, count, length in (
        (0, whole, width),
        (whole, ceil_div(columns, width) - whole, columns % width),
    ):
        if count != 0:
            part = source.narrowed(source.ndim - 1, first * width, length).picked(
                [*range(len(leading)), None, -1]
            )
            step = 0 if count == 1 else width * source.strides[-1]
            part = replace(
                part, shape=(*leading, count, length), strides=(*part.strides[:-2], step, part.strides[-1])
            )
            context.copy(
                like_source.narrowed(len(leading), first, count).narrowed(len(leading) + 1, 0, length), part
            )
    return View.dense(buffer_of(panels), panels.dtype, (*batch, panels.shape[at], product(depth), width))
