"""One axis of a linear resize, in one pass."""

from __future__ import annotations

from dataclasses import dataclass, replace

from oarlock.backends.common.context import Context, flattened
from oarlock.backends.common.epilogue import sink_for
from oarlock.backends.common.kernels.base import KernelBuilder
from oarlock.backends.common.kernels.maps import Gather, checked_index
from oarlock.backends.common.kernels.sink import Row
from oarlock.backends.common.rules import anchors
from oarlock.backends.common.views import View
from oarlock.codegen.values import Index, Val
from oarlock.compiler.fusion import Group
from oarlock.ir.graph import Node
from oarlock.ops.interpolate import blend


@dataclass(frozen=True)
class Blend(Gather):
    """Each result lies `share` of the way from the element that `index` picks to the one that `after` does."""

    after: View
    share: View

    def _line(
        self, b: KernelBuilder, row: Row, indices: list[Val], first: Val, size: Val, lanes: int
    ) -> None:
        source = b.at(self.source, *indices)

        def taps(column: Index) -> tuple[list[Val], Val]:
            *ends, share = (b.at(view, *indices, column)[0] for view in (self.index, self.after, self.share))
            return [checked_index(b, end, self.size, self.wraps) * self.stride for end in ends], share

        shared = taps(0) if self.index.strides[-1] == 0 else None
        for offset, count in b.chunks(size, lanes):
            jumps, share = shared or taps(first + offset)
            near, far = (b.read(self.source, source + jump, first + offset, lanes, count) for jump in jumps)
            row.store(indices[-1], first + offset, count, lanes, near * (1 - share) + far * share)


@anchors(blend)
def _lower(context: Context, group: Group, node: Node) -> None:
    (x, *tables), axis, shape = node.inputs, node.attrs["axis"], node.outputs[0].shape
    source = context.plain(x)
    # An output is row-major, and an image is turned that way more cheaply before it is enlarged.
    grows = context.typical(shape[axis]) > context.typical(x.shape[axis])
    if group.result in context.graph.outputs and grows and axis < x.ndim - 1 and not source.is_contiguous(-1):
        source = context.copied(source)
    order, others = context.order_of(source, shape), [None if at == axis else at for at in range(x.ndim)]
    sink = sink_for(context, group, order)
    lines = [context.plain(table).picked([0 if at is None else None for at in others]) for table in tables]
    spread = [replace(view, shape=shape).picked(order) for view in (source.picked(others), *lines)]
    *views, near, before, after, share = flat = flattened([*sink.views, *spread])
    reach = x.shape[axis], source.strides[axis], False
    context.add(Blend(sink.with_views(views), context.blocks(flat[:1]), near, before, *reach, after, share))
