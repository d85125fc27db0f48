"""What lowering keeps track of: where each value lies, and the steps so far."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from oarlock.backends.common.kernels.base import Kernel
from oarlock.backends.common.kernels.formula import Term
from oarlock.backends.common.kernels.maps import Count, Map, RowMap, blocks_for
from oarlock.backends.common.kernels.sink import Sink
from oarlock.backends.common.steps import Step, Typical
from oarlock.backends.common.views import View, merged, with_rank
from oarlock.codegen.target import Target
from oarlock.ir.dims import Dim, Shape, symbols_of
from oarlock.ir.dtypes import HALVES, DType, int16
from oarlock.ir.graph import Graph, Value
from oarlock.ir.guards import assume, same
from oarlock.ops.base import sizes
from oarlock.ops.movement import concat

Order = Sequence[int]
"""Axes from the outermost in memory to the innermost."""

CHANNELS_LAST = (0, 2, 3, 1)


def inverse(order: Order) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


class Context:
    def __init__(self, graph: Graph, target: Target, typical: Typical) -> None:
        self.graph, self.target, self.typical = graph, target, typical
        self.views: dict[Value, View] = {}
        self.steps: list[Step] = []
        self.origins: tuple[str, ...] = ()
        self._joined: dict[Value, View] = {}
        self._copies: dict[tuple[View, tuple[int, ...], DType], View] = {}

    def add(self, kernel: Kernel, flops: Dim = 0) -> None:
        self.steps.append(Step(kernel, self.origins, flops))

    def view(self, value: Value, order: Order | None = None) -> View:
        """A constant is laid out in `order`. Anything else lies as it was made."""
        if value.data is not None:
            axes = range(value.ndim) if order is None else order
            # An axis that repeats one element is stored once.
            compact = value.data[(*(slice(None if step else 1) for step in value.data.strides), ...)]
            return View.of(compact.transpose(axes)).picked(inverse(axes)).expanded(value.shape)
        if value not in self.views and (node := value.made_by(sizes)):
            self.views[value] = View.new(value.dtype, value.shape)
            self.add(Count(self.views[value], node.attrs["elements"]))
        return self.views[value]

    def takes_as_equal(self, a: Shape, b: Shape) -> bool:
        """Sizes are often equal and spelled differently. Where the inputs at hand show that, guards keep it so."""
        premises = self.graph.premises
        if a == b or len(a) != len(b) or (evaluate := premises.evaluate) is None:
            return a == b
        known = evaluate.known.keys() >= symbols_of((*a, *b))
        if not known or any(
            evaluate(x) != evaluate(y) or (x == 1) != (y == 1) for x, y in zip(a, b, strict=True)
        ):
            return False
        with premises.collecting():
            return all(map(assume, map(same, a, b)))

    def order_of(self, view: View, shape: Shape | None = None) -> list[int]:
        """The order of the view's axes, for a tensor of its shape or of `shape`.

        Axes that the view broadcasts keep their places, and axes of size 1 go where they are in nobody's way.
        """

        def stride(axis: int) -> int:
            return max(self.typical(view.strides[axis]), self.typical(-view.strides[axis]))

        by_stride = iter(
            sorted((axis for axis in range(view.ndim) if view.strides[axis] != 0), key=stride, reverse=True)
        )
        order = [axis if view.strides[axis] == 0 else next(by_stride) for axis in range(view.ndim)]
        return sorted(order, key=lambda axis: (shape or view.shape)[axis] != 1)

    def allocate(self, value: Value, order: Order) -> View:
        """Room for a value: inside the concatenation that uses it, if that keeps the last axis contiguous."""
        view = self.part_of_join(value, order)
        if view is None or (order and not view.is_contiguous(order[-1])):
            view = View.new(value.dtype, value.shape, order)
        self.views[value] = view
        return view

    def part_of_join(self, value: Value, order: Order) -> View | None:
        join = next((user for user in self.graph.users.get(value, ()) if user and user.op is concat), None)
        if join is None:
            return None
        axis = join.attrs["axis"]
        start: Dim = sum(part.shape[axis] for part in join.inputs[: join.inputs.index(value)])
        return self.joined(join.outputs[0], order).narrowed(axis, start, value.shape[axis])

    def joined(self, value: Value, order: Order) -> View:
        """Room for a concatenation. The first of its parts to be made decides the order."""
        if value not in self._joined:
            self._joined[value] = View.new(value.dtype, value.shape, order)
        return self._joined[value]

    def blocks(self, views: Sequence[View]) -> Shape:
        """How many indices of each axis a unit of a `Map` covers."""
        return blocks_for(views)

    def map(self, sink: Sink) -> None:
        """Computes a formula over views whose axes are in the output's order."""
        out, lanes = sink.out, self.target.lanes(sink.out.dtype)
        along_channels = all(
            view.strides[-1] == 0 or view.is_contiguous(-1) for view in sink.views if view.ndim
        )
        channels = out.shape[-1] if out.ndim == 4 and out.is_contiguous(-1) else 0
        if isinstance(channels, int) and channels >= lanes and along_channels and 1 not in out.shape[1:3]:
            self.add(RowMap(sink))
        else:
            views = flattened(sink.views)
            self.add(Map(sink.with_views(views), blocks_for(views)))

    def copy(self, destination: View, source: View) -> None:
        """Converts too, where the types differ."""
        if source.dtype == destination.dtype and source.dtype in HALVES:
            destination, source = replace(destination, dtype=int16), replace(source, dtype=int16)
        order = self.order_of(destination)
        formula = (Term("operand", source.dtype, detail=0),)
        self.map(
            Sink(destination.picked(order), formula, (source.expanded(destination.shape).picked(order),))
        )

    def copied(self, view: View, order: Order | None = None, dtype: DType | None = None) -> View:
        key = (
            view,
            tuple(range(view.ndim) if order is None else order),
            view.dtype if dtype is None else dtype,
        )
        if key not in self._copies:
            self._copies[key] = View.new(key[2], view.shape, key[1])
            self.copy(self._copies[key], view)
        return self._copies[key]

    def plain(self, value: Value) -> View:
        """A view that strides alone describe."""
        view = self.view(value)
        return self.copied(view, self.order_of(view)) if view.repeats else view

    def contiguous(self, value: Value, order: Order) -> View:
        """The value with its axes in this order, the last of them contiguous."""
        view = self.view(value, order)
        if view.repeats or not view.is_contiguous(order[-1]):
            view = self.copied(view, order)
        return view.picked(order)


def flattened(views: Sequence[View]) -> list[View]:
    """In as few axes as all allow, but at least two, and with the first view's last axis contiguous."""
    flat = merged(views, range(views[0].ndim))
    if flat[0].ndim and not flat[0].is_contiguous(-1):
        flat = [view.picked([*range(view.ndim), None]) for view in flat]
    return [with_rank(view, 2) for view in flat]
