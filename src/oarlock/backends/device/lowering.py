"""Lowers a graph for a device: into units small enough to keep thousands of work items busy."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from oarlock.backends.common.context import CHANNELS_LAST, Context, flattened
from oarlock.backends.common.epilogue import sink_for
from oarlock.backends.common.kernels.base import Window
from oarlock.backends.common.kernels.maps import Map
from oarlock.backends.common.kernels.sink import Sink
from oarlock.backends.common.kernels.tiles import Tile
from oarlock.backends.common.lowering import LEGALIZING, lower, reduction
from oarlock.backends.common.plan import Plan
from oarlock.backends.common.steps import Step, Typical
from oarlock.backends.common.views import View, merged
from oarlock.backends.device.kernels import Conv, Depthwise, Matmul, Partial
from oarlock.codegen.target import Target
from oarlock.compiler import algebra
from oarlock.compiler.fusion import Group
from oarlock.ir.dims import Dim, Shape, ceil_div, clamp, product
from oarlock.ir.dtypes import DType, working
from oarlock.ir.graph import Graph, Node, Value
from oarlock.ir.rewrite import Uses, rewrite
from oarlock.ops.arguments import ints, with_dim
from oarlock.ops.base import Op
from oarlock.ops.conv import conv2d
from oarlock.ops.elementwise import cast
from oarlock.ops.linalg import matmul
from oarlock.ops.norms import softmax, standardize
from oarlock.ops.reductions import reduce

ROWS, VECTORS = 4, 2
"""A tile of 32 sums leaves a GPU the registers to hide its memory's latency."""
LONG = 256
"""From this many elements, a line is too long for one work item."""
SHARE, MOST_SHARES = 32, 4096
"""A long reduction is shared so that each work item takes about the first of these."""


class DeviceContext(Context):
    def blocks(self, views: Sequence[View]) -> Shape:
        return (*[1] * (views[0].ndim - 1), self.target.lanes(views[0].dtype))

    def map(self, sink: Sink) -> None:
        views = flattened(sink.views)
        self.add(Map(sink.with_views(views), self.blocks(views)))


def _tile(context: Context, dtype: DType, rows: Dim, columns: Dim, vectors: int = VECTORS) -> Tile:
    lanes = context.target.lanes(dtype)
    tall = max(min(rows, ROWS), 1) if isinstance(rows, int) else ROWS
    return Tile(tall, vectors if context.typical(columns) > lanes else 1, lanes)


def _matmul(context: Context, group: Group, node: Node) -> None:
    x, y = node.inputs
    *leading, columns = node.outputs[0].shape
    sink, batched = sink_for(context, group, range(x.ndim)), y.ndim - 2
    source = context.plain(x).expanded((*leading, x.shape[-1]))
    weights = context.contiguous(y, range(y.ndim)).expanded((*leading[:batched], *y.shape[-2:]))
    tile = _tile(context, x.dtype, product(leading[batched:]), columns)
    context.add(Matmul(source, weights, sink, tile, 1, batched), 2 * sink.out.size * x.shape[-1])


def _conv(context: Context, group: Group, node: Node) -> None:
    x, weight = node.inputs
    (filters, depth, rows, columns), groups, pads = (
        ints(weight.shape),
        node.attrs["groups"],
        node.attrs["pads"],
    )
    window = Window((rows, columns), node.attrs["strides"], node.attrs["dilations"], (pads[0][0], pads[1][0]))
    sink, weights = sink_for(context, group, CHANNELS_LAST), context.contiguous(weight, (2, 3, 1, 0))
    source, pixels = context.plain(x).picked(CHANNELS_LAST), product(sink.out.shape[:3])
    kernel: Conv
    if groups == filters and depth == 1:
        kernel = Depthwise(source, weights, sink, _tile(context, x.dtype, pixels, filters, 1), 1, 0, window)
    else:
        kernel = Conv(
            source, weights, sink, _tile(context, x.dtype, pixels, filters // groups), groups, 0, window
        )
    context.add(kernel, 2 * sink.out.size * depth * rows * columns)


def _reduce(context: Context, group: Group, node: Node) -> None:
    source, axes = context.plain(node.inputs[0]), node.attrs["axes"]
    order = context.order_of(source)
    (joined,) = merged([source], [axis for axis in order if axis in axes])
    if joined.ndim == 1:  # The reduced axes are as good as one.
        last = next(axis for axis in reversed(order) if axis in axes)
        for axis in axes:
            size, stride = (joined.shape[0], joined.strides[0]) if axis == last else (1, 0)
            source = replace(
                source,
                shape=with_dim(source.shape, axis, size),
                strides=with_dim(source.strides, axis, stride),
            )
    longest = max(axes, key=lambda axis: context.typical(source.shape[axis]), default=None)
    while longest is not None and context.typical(source.shape[longest]) >= LONG:
        shares = clamp(ceil_div(source.shape[longest], SHARE), 1, MOST_SHARES)
        out = View.new(working(source.dtype), with_dim(source.shape, longest, shares), order)
        context.add(
            Partial(source.picked(order), out.picked(order), order.index(longest), node.attrs["kind"])
        )
        source = out
    reduction(context, group, node, source)


def planned(graph: Graph, target: Target) -> tuple[Graph, list[Step], Plan]:
    """The graph as it is rewritten, its steps, and their plan."""
    typical = Typical(graph)

    def shared_lines(node: Node, uses: Uses) -> Value | None:
        """Long lines go through reductions and formulas, which many work items share."""
        if (
            node.op not in (softmax, standardize)
            or typical(node.inputs[0].shape[node.attrs.get("axis", -1)]) < LONG
        ):
            return None
        assert isinstance(node.op, Op)
        (x,) = node.inputs
        return cast(node.op.decompose(cast(x, working(x.dtype)), **node.attrs), x.dtype)

    graph = rewrite(rewrite(graph, [*LEGALIZING, *algebra.RULES]), [shared_lines])
    steps = lower(DeviceContext(graph, target, typical), {conv2d: _conv, matmul: _matmul, reduce: _reduce})
    return graph, steps, Plan(steps, target, typical)
