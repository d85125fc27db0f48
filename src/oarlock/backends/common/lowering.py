"""From a graph to steps.

Nothing fixes a layout beforehand. A convolution writes channels last, other kernels follow their input,
and operators that only rearrange make a new view of the same memory.
"""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from oarlock.backends.common import kernels
from oarlock.backends.common.context import CHANNELS_LAST, Context, flattened
from oarlock.backends.common.epilogue import operands_of, sink_for
from oarlock.backends.common.kernels.base import Window, scratch
from oarlock.backends.common.kernels.maps import Count, Gather, Scatter
from oarlock.backends.common.kernels.pooling import Pool
from oarlock.backends.common.kernels.ranking import TopK
from oarlock.backends.common.kernels.reducing import Reduce, Softmax, Standardize
from oarlock.backends.common.kernels.sink import Sink
from oarlock.backends.common.rules import ANCHORS, OTHERS, Anchored, anchors, lowers
from oarlock.backends.common.steps import Step, buffer_of
from oarlock.backends.common.views import Home, View, merged, with_rank
from oarlock.compiler.fusion import Group, fuse
from oarlock.ir.dims import Dim, maximum, product, round_up
from oarlock.ir.dtypes import int64, working
from oarlock.ir.graph import Node, Operation, Value, constant
from oarlock.ir.rewrite import Rule, Uses
from oarlock.ops.arguments import with_dim
from oarlock.ops.base import Op, sizes
from oarlock.ops.conv import conv2d
from oarlock.ops.creation import iota
from oarlock.ops.elementwise import Elementwise
from oarlock.ops.indexing import put_along_axis, take, take_along_axis
from oarlock.ops.interpolate import upsample
from oarlock.ops.linalg import matmul
from oarlock.ops.movement import concat, narrow
from oarlock.ops.norms import softmax, standardize
from oarlock.ops.pool import pool2d
from oarlock.ops.ranking import top_k
from oarlock.ops.reductions import reduce
from oarlock.ops.reshaping import depth_to_space, expand, reshape, transpose


def lower(context: Context, own: Mapping[Operation, Anchored]) -> list[Step]:
    """`own` holds the place's own lowerings, those of convolution and the matrix product among them."""
    graph, anchored = context.graph, {**ANCHORS, **own}
    for index, value in enumerate(graph.inputs):
        context.views[value] = View.new(value.dtype, value.shape, home=Home.ARRAYS + index)
    for item in fuse(graph, lambda node: node.op in anchored):
        if isinstance(item, Node):
            context.origins = (item.origin,)
            OTHERS[item.op](context, item)
        else:
            context.origins = item.origins
            if item.anchor:
                anchored[item.anchor.op](context, item, item.anchor)
            else:
                _formula(context, item)
    for index, value in enumerate(graph.outputs, Home.ARRAYS + len(graph.inputs)):
        _deliver(context, value, index)
    return context.steps


def lacks_kernel(node: Node) -> str | None:
    """Why no kernel computes the node, if none does."""
    if unknown := {value.dtype for value in (*node.inputs, *node.outputs) if value.dtype.kind == "c"}:
        return f"no kernel takes {unknown.pop()}"
    known = isinstance(node.op, Elementwise) or node.op in ANCHORS or node.op in OTHERS
    return None if known or node.op in (conv2d, matmul) else f"{node.op.name} has no kernel"


def _decomposed(node: Node, uses: Uses) -> Value | None:
    """An operator with no kernel is replaced by what it is made of."""
    if not lacks_kernel(node):
        return None
    assert isinstance(node.op, Op)
    result: Value = node.op.decompose(*node.inputs, **node.attrs)
    return result


def _without_elements(node: Node, uses: Uses) -> Value | None:
    """A result that is always empty needs no kernel, and no tile would fit it."""
    result, *others = node.outputs
    if others or 0 not in result.shape or (node.op is expand and node.inputs[0].data is not None):
        return None
    if node.op in (take, take_along_axis, put_along_axis):  # Their indices are still checked.
        return None
    return expand.bind(constant(np.zeros((1,) * result.ndim), result.dtype), shape=result.shape)


def _at_most_two_batch_axes(node: Node, uses: Uses) -> Value | None:
    """The product kernel walks three axes, the rows among them."""
    if node.op is not matmul or node.inputs[0].ndim <= 4:
        return None
    batch = node.outputs[0].shape[:-2]
    x, y = (
        v if v.ndim == 2 else reshape.to(expand(v, batch + v.shape[-2:]), (product(batch), *v.shape[-2:]))
        for v in node.inputs
    )
    return reshape.to(matmul.bind(x, y), node.outputs[0].shape)


def _deliver(context: Context, value: Value, home: int) -> None:
    """A buffer that holds exactly the output becomes the caller's array. Anything else is copied there."""
    view, out = context.view(value), View.new(value.dtype, value.shape, home=home)
    buffer = buffer_of(view)
    sizes = (buffer.size, *view.strides), (buffer_of(out).size, *out.strides)
    if buffer.home == Home.ARENA and view.offset == 0 and not view.repeats and context.takes_as_equal(*sizes):
        buffer.home = home
    else:
        context.origins = ("output",)
        context.copy(out, view)


def _formula(context: Context, group: Group) -> None:
    """The result is laid out like its largest operand."""
    views = [context.view(value) for value in operands_of(group) if value.node and value.size != 1]
    views += [context.view(value) for value in operands_of(group) if value.name]
    leader = max(views, key=lambda view: sum(stride != 0 for stride in view.strides), default=None)
    shape = group.result.shape
    order = context.order_of(leader, shape) if leader else range(len(shape))
    context.map(sink_for(context, group, order))


def _with_last(context: Context, view: View, axis: int) -> list[int]:
    return [*(other for other in context.order_of(view) if other != axis), axis]


@anchors(softmax, standardize)
def _lines(context: Context, group: Group, node: Node) -> None:
    (x,) = node.inputs
    order = _with_last(context, context.view(x), node.attrs.get("axis", x.ndim - 1))
    sink = sink_for(context, group, order)
    lines = merged([*sink.views, context.contiguous(x, order)], range(x.ndim - 1), keep=[-1])
    *views, source = (with_rank(view, 2) for view in lines)
    if node.op is standardize:
        context.add(Standardize(source, sink.with_views(views), node.attrs["epsilon"]))
    else:
        powers = scratch(working(x.dtype), round_up(source.shape[-1], context.target.lanes(x.dtype)))
        context.add(Softmax(source, sink.with_views(views), powers))


@anchors(pool2d)
def _pool(context: Context, group: Group, node: Node) -> None:
    attrs, source = node.attrs, context.contiguous(node.inputs[0], CHANNELS_LAST)
    window = attrs["window"] and Window(attrs["window"], attrs["strides"], (1, 1), attrs["before"])
    context.add(
        Pool(source, sink_for(context, group, CHANNELS_LAST), attrs["kind"], window, attrs["exclusive"])
    )


@anchors(reduce)
def _reduce(context: Context, group: Group, node: Node) -> None:
    reduction(context, group, node, context.plain(node.inputs[0]))


def reduction(context: Context, group: Group, node: Node, source: View) -> None:
    order = context.order_of(source)
    kept, reduced = (
        [axis for axis in order if (axis in node.attrs["axes"]) == flag] for flag in (False, True)
    )
    sink = sink_for(context, group, reduced + kept)
    *views, outer = flattened([*sink.views, source.picked([*[None] * len(reduced), *kept])])
    (inner,) = merged([source], reduced)
    inner = with_rank(inner, 1)
    source = replace(outer, shape=outer.shape + inner.shape, strides=outer.strides + inner.strides)
    context.add(Reduce(source, sink.with_views(views), node.attrs["kind"], outer.strides[-1] == 1))


@anchors(take, take_along_axis)
def _gather(context: Context, group: Group, node: Node) -> None:
    x, indices = node.inputs
    source, index = context.plain(x), context.plain(indices)
    axis, shape = node.attrs["axis"], node.outputs[0].shape
    spanned = indices.ndim if node.op is take else 1
    before, after = range(axis), range(axis + 1, x.ndim)
    others = source.picked([*before, *[None] * spanned, *after])
    if node.op is take:
        index = index.picked([*[None] * len(before), *range(spanned), *[None] * len(after)])
    order = context.order_of(source, shape) if len(shape) == x.ndim and node.op is take else range(len(shape))
    sink = sink_for(context, group, order)
    spread = [replace(view, shape=shape).picked(order) for view in (others, index)]
    *views, others, index = flat = flattened([*sink.views, *spread])
    reach = x.shape[axis], source.strides[axis], node.attrs.get("wraps", True)
    context.add(Gather(sink.with_views(views), context.blocks(flat[:1]), others, index, *reach))


@lowers(put_along_axis)
def _scatter(context: Context, node: Node) -> None:
    x, indices, values = node.inputs
    out, axis = context.allocate(node.outputs[0], range(x.ndim)), node.attrs["axis"]
    context.copy(out, context.view(x))
    places = replace(out, shape=indices.shape, strides=with_dim(out.strides, axis, 0))
    views = [
        view.picked([None, *range(x.ndim)]) for view in (places, context.view(indices), context.view(values))
    ]
    blocks = with_dim(context.blocks(views), axis + 1, maximum(indices.shape[axis], 1))
    sink = Sink(views[0], (), tuple(views[1:]))
    context.add(Scatter(sink, blocks, node.attrs["kind"], x.shape[axis], out.strides[axis]))


@lowers(top_k)
def _top_k(context: Context, node: Node) -> None:
    (x,) = node.inputs
    order = _with_last(context, context.view(x), node.attrs["axis"])
    outputs = [context.allocate(value, order).picked(order) for value in node.outputs]
    source, values, indices = merged([context.contiguous(x, order), *outputs], range(x.ndim - 1), keep=[-1])
    context.add(TopK(source, values, indices, node.attrs["largest"], scratch(int64, 2, node.attrs["k"])))


@lowers(concat)
def _concat(context: Context, node: Node) -> None:
    """Parts that kernels made are already in place."""
    (result,), axis = node.outputs, node.attrs["axis"]
    made = [context.view(part) for part in node.inputs if part.data is None]
    order = context.order_of(made[0], result.shape) if made else range(result.ndim)
    context.views[result] = joined = context.joined(result, order)
    start: Dim = 0
    for part in node.inputs:
        place, view = (
            joined.narrowed(axis, start, part.shape[axis]),
            context.view(part, context.order_of(joined)),
        )
        if view != place:
            context.copy(place, view)
        start += part.shape[axis]


@lowers(depth_to_space)
def _depth_to_space(context: Context, node: Node) -> None:
    (x,), (rows, columns) = node.inputs, node.attrs["block"]
    (n, _, height, width), channels = x.shape, node.outputs[0].shape[1]
    source = _reshaped(context, context.view(x), (n, rows, columns, channels, height, width))
    out = context.allocate(node.outputs[0], CHANNELS_LAST).reshaped(
        (n, channels, height, rows, width, columns)
    )
    assert out
    context.copy(out, source.picked([0, 3, 4, 1, 5, 2]))


def _reshaped(context: Context, view: View, shape: tuple[Dim, ...]) -> View:
    if found := view.reshaped(shape):
        return found
    if context.takes_as_equal(view.shape, shape):
        return view
    joins_channels = view.ndim == 5 and shape == (view.shape[0], product(view.shape[1:3]), *view.shape[3:])
    if joins_channels and 1 in view.strides[1:3]:  # A shuffle of channels leaves them last.
        return View.dense(buffer_of(context.copied(view, (0, 3, 4, 1, 2))), view.dtype, shape, CHANNELS_LAST)
    return View.dense(buffer_of(context.copied(view)), view.dtype, shape)


@lowers(iota)
def _iota(context: Context, node: Node) -> None:
    context.add(Count(context.allocate(node.outputs[0], [0])))


def _upsampled(view: View, factors: tuple[int, int]) -> View:
    n, c, height, width = view.shape
    repeats = (view.repeat(0), view.repeat(1), view.repeat(2) * factors[0], view.repeat(3) * factors[1])
    return replace(view, shape=(n, c, height * factors[0], width * factors[1]), repeats=repeats)


def _viewing(make: Callable[[Context, Node, Value], View]) -> Callable[[Context, Node], None]:
    def lower_view(context: Context, node: Node) -> None:
        context.views[node.outputs[0]] = make(context, node, node.inputs[0])

    return lower_view


LEGALIZING: list[Rule] = [_without_elements, _decomposed, _at_most_two_batch_axes]
"""Rewrites after which every node has a kernel."""

OTHERS |= {
    sizes: lambda context, node: None,  # Written out only if a kernel asks for a view of it.
    reshape: _viewing(lambda context, node, x: _reshaped(context, context.view(x), node.attrs["shape"])),
    transpose: _viewing(lambda context, node, x: context.view(x).picked(node.attrs["perm"])),
    expand: _viewing(lambda context, node, x: context.view(x).expanded(node.attrs["shape"])),
    narrow: _viewing(lambda context, node, x: context.plain(x).narrowed(**node.attrs)),
    upsample: _viewing(lambda context, node, x: _upsampled(context.view(x), node.attrs["factors"])),
}

for _module in pkgutil.iter_modules(kernels.__path__):
    importlib.import_module(f"{kernels.__name__}.{_module.name}")
