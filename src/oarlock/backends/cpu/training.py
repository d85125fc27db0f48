"""Lowers what training adds: convolutions whose filters change between runs, and gradients of windows.

Rules turn the operators that these kernels suit into nodes of the CPU's own. The others are decomposed.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from oarlock.backends.common.context import CHANNELS_LAST, Context
from oarlock.backends.common.epilogue import sink_for
from oarlock.backends.common.kernels.base import Kernel, Window, scratch
from oarlock.backends.common.kernels.tiles import Tile
from oarlock.backends.common.rules import anchors, lowers
from oarlock.backends.common.views import View
from oarlock.backends.cpu.filtering import winograd_kernel
from oarlock.backends.cpu.kernels.correlating import Correlate, CorrelateDepthwise, block_lines
from oarlock.backends.cpu.kernels.minimal_filtering import Cut
from oarlock.backends.cpu.kernels.spreading import SpreadDepthwise, Unpool
from oarlock.backends.cpu.kernels.sweeping import BLOCK, SLOTS, EvaluateFilter, Sweep
from oarlock.backends.cpu.packing import panels_of
from oarlock.backends.cpu.products import MAX_PLANES
from oarlock.codegen.target import Target
from oarlock.compiler.fusion import Group
from oarlock.ir.dims import Shape, product
from oarlock.ir.dtypes import DType, float32, int64, working
from oarlock.ir.graph import Node, TensorType, Value
from oarlock.ir.guards import assume, at_least
from oarlock.ir.rewrite import Rule, Uses
from oarlock.ops.arguments import ints
from oarlock.ops.base import Op
from oarlock.ops.conv import conv2d, filter_gradient, input_gradient
from oarlock.ops.elementwise import cast
from oarlock.ops.movement import narrow
from oarlock.ops.pool import pool_gradient
from oarlock.ops.reductions import reduce
from oarlock.ops.reshaping import reshape, transpose
from oarlock.ops.windows import NO_PADS

GRADIENTS = (input_gradient, filter_gradient, pool_gradient)
FEWEST_UNITS = 8
"""A filter's gradient is cut into at least this many pieces of work, however many threads there are."""
RUN_LENGTH = 576
"""About how many consecutive elements of a filter one piece computes."""
DEPTHWISE_PARTS = 16
WINOGRAD_CHANNELS, WINOGRAD_SIDE, WINOGRAD_PIXELS = 24, 7, 1024
"""The least for which it is used."""


class _Own(Op):
    def __init__(self, name: str) -> None:
        self.name = name
        super().__init__()

    def infer(self, first: Value, *others: Value, shape: Shape, **attrs: Any) -> TensorType:
        return TensorType(shape, first.dtype)

    def _folded(self, node: Node) -> None:
        return None

    def of(self, node: Node, *inputs: Value, **attrs: Any) -> Value:
        """It works in float32 where the node's type is narrower."""
        wide = (cast(x, working(x.dtype)) for x in inputs)
        return self.bind(*wide, **{"shape": node.outputs[0].shape, **attrs})


_sweep, _correlate, _correlate_depthwise, _spread_depthwise, _unpool = map(
    _Own, ("sweep", "correlate", "correlate_depthwise", "spread_depthwise", "unpool")
)


def _window(size: Shape, attrs: Any) -> Window:
    rows, columns = ints(size)
    return Window(
        (rows, columns), attrs["strides"], attrs["dilations"], (attrs["pads"][0][0], attrs["pads"][1][0])
    )


def _taps(weight: Value) -> int:
    return math.prod(ints(weight.shape[2:]))


def _is_pointwise(weight: Value, attrs: Any) -> bool:
    return bool(weight.shape[2:] == (1, 1) == attrs["strides"] and attrs["pads"] == NO_PADS)


def _without_idle_taps(node: Node, uses: Uses) -> Value | None:
    """On a tiny image, a filter's outer taps only ever meet the padding. Where they are most, they are not packed."""
    if node.op not in (conv2d, input_gradient) or node.inputs[1].data is not None:
        return None
    (x, weight), attrs, pads = node.inputs, node.attrs, list(node.attrs["pads"])
    image, out = (x, node.outputs[0]) if node.op is conv2d else (node.outputs[0], x)
    for axis in (0, 1):
        numbers = image.shape[2 + axis], out.shape[2 + axis], weight.shape[2 + axis], *pads[axis]
        if all(isinstance(number, int) for number in numbers):
            (size, count, taps, before, after), gap = ints(numbers), attrs["dilations"][axis]
            first = max(-(((count - 1) * attrs["strides"][axis] - before) // gap), 0)
            last = min((size - 1 + before) // gap, taps - 1)
            rest = before - first * gap, after - (taps - 1 - last) * gap
            if first <= last and min(rest) >= 0:
                weight, pads[axis] = narrow(weight, 2 + axis, first, last + 1 - first), rest
    return (
        None
        if 4 * _taps(weight) > _taps(node.inputs[1])
        else node.op.bind(x, weight, **{**attrs, "pads": tuple(pads)})
    )


def _convolution(node: Node, uses: Uses) -> Value | None:
    if node.op is not conv2d or node.inputs[1].data is not None:
        return None
    x, weight = node.inputs
    if ints(weight.shape)[1] <= MAX_PLANES or _is_pointwise(weight, node.attrs):
        return None
    window = _window(weight.shape[2:], node.attrs)
    return _sweep.of(node, x, weight, window=window, groups=node.attrs["groups"], backward=False)


def _input_gradient(node: Node, uses: Uses) -> Value | None:
    if node.op is not input_gradient:
        return None
    (g, weight), groups = node.inputs, node.attrs["groups"]
    window = _window(weight.shape[2:], node.attrs)
    if weight.shape[:2] == (groups, 1):
        return None if window.strides == (1, 1) else _spread_depthwise.of(node, g, weight, window=window)
    if _is_pointwise(weight, node.attrs):
        return None
    return _sweep.of(node, g, weight, window=window, groups=groups, backward=True)


def _run_of(channels: int, taps: int) -> int:
    """Whole vectors of channels, and whole tiles, on any target."""
    return min(max(min(RUN_LENGTH // taps, 256) // 16 * 16, 16), channels)


def _filter_gradient(node: Node, uses: Uses) -> Value | None:
    if node.op is not filter_gradient:
        return None
    shape, groups = node.outputs[0].shape, node.attrs["groups"]
    (filters, channels, rows, columns), window = ints(shape), _window(shape[2:], node.attrs)
    if (filters, channels) == (groups, 1):
        parts = _correlate_depthwise.of(
            node, *node.inputs, shape=(DEPTHWISE_PARTS, rows * columns, filters), window=window
        )
        return reshape.to(transpose(reduce(parts, "sum", 0), (1, 0)), shape)
    units = -(-filters // 32) * -(-channels // _run_of(channels, rows * columns))
    count = -(-FEWEST_UNITS // units)
    each = (groups, filters // groups, channels * rows * columns)
    parts = _correlate.of(node, *node.inputs, shape=(count, *each), window=window)
    return reshape.to(parts if count == 1 else reduce(parts, "sum", 0), shape)


def _pool_gradient(node: Node, uses: Uses) -> Value | None:
    if node.op is not pool_gradient:
        return None
    attrs = node.attrs
    window = attrs["window"] and Window(attrs["window"], attrs["strides"], (1, 1), attrs["before"])
    return _unpool.of(node, *node.inputs, window=window, exclusive=attrs["exclusive"])


def _sums_by_image(node: Node, uses: Uses) -> Value | None:
    """A sum for each channel of a batch has too few results for threads to share."""
    if node.op is not reduce or node.attrs["kind"] != "sum" or node.attrs["axes"] != (0, 2, 3):
        return None
    (x,) = node.inputs
    if x.ndim != 4 or x.shape[0] == 1 or x.shape[2:] in ((1, 1), (2, 2)) or x.dtype != working(x.dtype):
        return None
    return reduce(reduce(x, "sum", (2, 3), keepdim=True), "sum", 0, keepdim=True)


def _own_kernels(node: Node, uses: Uses) -> Value | None:
    for rule in (_without_idle_taps, _convolution, _input_gradient, _filter_gradient, _pool_gradient):
        empty = any(0 in value.shape for value in (*node.inputs, *node.outputs))
        if not empty and (result := rule(node, uses)) is not None:
            return reshape.to(cast(result, node.outputs[0].dtype), node.outputs[0].shape)
    return None


RULES: list[Rule] = [_own_kernels, _sums_by_image]


def _tile(target: Target, dtype: DType, columns: int) -> Tile:
    """Rows that divide the usual batches and channel counts, where the registers allow it."""
    lanes = target.lanes(dtype)
    if columns <= lanes:
        return Tile(8, 1, lanes)
    return Tile(8 if target.registers >= 32 else 6 if target.fuses_multiply_add else 4, 2, lanes)


def _images(context: Context, node: Node) -> list[View]:
    return [context.contiguous(value, CHANNELS_LAST) for value in node.inputs]


def _suits_winograd(context: Context, node: Node) -> bool:
    """There must be enough pixels to repay transforming the filter in every run."""
    (x, weight), window, (n, _, height, width) = node.inputs, node.attrs["window"], node.outputs[0].shape
    if window[:3] != ((3, 3), (1, 1), (1, 1)) or any(pad not in (0, 1, 2) for pad in window.before):
        return False
    if node.attrs["groups"] > 1 or x.dtype != float32 or min(ints(weight.shape[:2])) < WINOGRAD_CHANNELS:
        return False
    with (premises := context.graph.premises).collecting():
        large = (
            at_least(height, WINOGRAD_SIDE),
            at_least(width, WINOGRAD_SIDE),
            at_least(n * height * width, WINOGRAD_PIXELS),
        )
        # Without inputs at hand, no guard may come of it, since nothing could compile the other case.
        return all(map(assume, large)) if premises.evaluate else all(answer is True for answer in large)


def _winograd(context: Context, group: Group, node: Node) -> Kernel:
    """The gradient of the input is a convolution too, by the filter turned around."""
    (x, weight), window, backward = node.inputs, node.attrs["window"], node.attrs["backward"]
    shape, axes, cut = ints(weight.shape), (0, 2, 3, 1) if backward else (1, 2, 3, 0), Cut(4, 3, 1)
    sink, source = sink_for(context, group, CHANNELS_LAST), context.contiguous(x, CHANNELS_LAST)
    channels = shape[axes[0]]
    if not context.takes_as_equal(source.strides[2:3], (channels,)):
        source = context.copied(source)
    source = replace(source, shape=(*source.shape[:3], channels), strides=(*source.strides[:2], channels, 1))

    def panels(tile: Tile) -> View:
        width = tile.width
        taps = panels_of(context, weight, shape, axes, 3, width)
        points = View.new(float32, (taps.shape[0], cut.points**2, channels, width))
        context.add(EvaluateFilter(taps, points, cut, backward))
        return points

    window = window._replace(before=tuple(2 - pad for pad in window.before)) if backward else window
    return winograd_kernel(context, panels, channels, window, source, sink, (cut, cut))


@anchors(_sweep)
def _lower_sweep(context: Context, group: Group, node: Node) -> None:
    (x, weight), (window, groups, backward) = (
        node.inputs,
        map(node.attrs.__getitem__, ("window", "groups", "backward")),
    )
    filters, channels, rows, columns = ints(weight.shape)
    if _suits_winograd(context, node):
        context.add(_winograd(context, group, node), 2 * node.outputs[0].size * x.shape[1] * rows * columns)
        return
    taps, tile = rows * columns, _tile(context.target, x.dtype, channels if backward else filters // groups)
    sink, source = sink_for(context, group, CHANNELS_LAST), context.contiguous(x, CHANNELS_LAST)
    axes = (0, 1, 3, 4, 2) if backward else (0, 2, 3, 4, 1)
    weights = panels_of(
        context, weight, (groups, filters // groups, channels, rows, columns), axes, 3, tile.width
    )
    tables = (
        scratch(int64, BLOCK, 3, SLOTS),
        scratch(int64, BLOCK, taps + 1),
        scratch(int64, BLOCK, taps, SLOTS),
    )
    kernel = Sweep(source, weights, sink, tile, window, backward, *tables, scratch(x.dtype, x.shape[1]))
    context.add(kernel, 2 * (x if backward else node.outputs[0]).size * channels * taps)


@lowers(_correlate)
def _lower_correlate(context: Context, node: Node) -> None:
    (source, gradient), window = _images(context, node), node.attrs["window"]
    out, taps = context.allocate(node.outputs[0], range(4)), window.size[0] * window.size[1]
    filters, channels = ints((out.shape[2], out.shape[3] // taps))
    tile = _tile(context.target, out.dtype, filters)
    if channels <= MAX_PLANES and context.target.registers >= 32:
        tile = tile._replace(vectors=min(-(-filters // tile.lanes), 4))
    tile, run = tile._replace(rows=min(tile.rows, channels)), _run_of(channels, taps)
    if run < channels and run % tile.rows:
        run = max(run // 48, 1) * 48
    pixels = block_lines(gradient.shape[2]) * gradient.shape[2]
    sums = scratch(out.dtype, -(-run // tile.rows) * tile.rows * taps, tile.width)
    rooms = scratch(out.dtype, pixels, tile.width), scratch(int64, pixels, 2), sums
    context.add(
        Correlate(source, gradient, out, window, tile, run, *rooms), 2 * gradient.size * channels * taps
    )


@lowers(_correlate_depthwise)
def _lower_correlate_depthwise(context: Context, node: Node) -> None:
    (source, gradient), out = _images(context, node), context.allocate(node.outputs[0], range(3))
    tile = Tile(1, 4, context.target.lanes(out.dtype))
    context.add(
        CorrelateDepthwise(source, gradient, out, node.attrs["window"], tile),
        2 * gradient.size * out.shape[1],
    )


def _new_image(context: Context, node: Node) -> View:
    return context.allocate(node.outputs[0], CHANNELS_LAST).picked(CHANNELS_LAST)


@lowers(_spread_depthwise)
def _lower_spread_depthwise(context: Context, node: Node) -> None:
    g, weight = node.inputs
    weights = context.contiguous(weight, (1, 2, 3, 0)).picked((1, 2, 3))
    gradient = context.contiguous(g, CHANNELS_LAST)
    kernel = SpreadDepthwise(gradient, _new_image(context, node), node.attrs["window"], weights)
    context.add(kernel, 2 * g.size * product(weight.shape[2:]))


@lowers(_unpool)
def _lower_unpool(context: Context, node: Node) -> None:
    gradient, *maxima = _images(context, node)
    context.add(
        Unpool(
            gradient, _new_image(context, node), node.attrs["window"], node.attrs["exclusive"], tuple(maxima)
        )
    )
