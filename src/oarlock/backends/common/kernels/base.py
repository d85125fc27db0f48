"""What a kernel is, and the builder that its code is written against.

A kernel is a frozen dataclass of views, sizes and settings. Before it is compiled, each buffer and each
symbolic size in it is replaced by an argument, so one piece of code serves every input shape, and every
layer that differs only in those.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from oarlock.backends.common.views import Home, Located, View
from oarlock.codegen.builder import Builder
from oarlock.codegen.target import Target
from oarlock.codegen.values import ADDRESS, Index, Ptr, Val
from oarlock.ir.dims import Dim, Shape
from oarlock.ir.dtypes import DType, int8, int64
from oarlock.ops.windows import Pair

BAD_INDEX, ZERO_DIVISOR = 1, 2
"""Why a run stopped. The status block holds the reason, the address of the step's arguments and two numbers."""


class Work(NamedTuple):
    """How a kernel's work divides among threads."""

    units: Dim
    """A task takes a range of these."""
    cycles: Dim
    """A rough cost on one core. A step that costs nothing is skipped."""
    parts: Dim = 1
    """If above 1, tasks should divide this second range, the output's channels, in preference."""
    pieces: Dim = 1 << 20
    """The most tasks worth making beyond one per thread. Small tasks balance the load."""


def spread_of(count: Dim, target: Target) -> Dim:
    return count if target.is_device else 1


class KernelBuilder(Builder):
    """A task covers units [start, stop), and one of `parts` shares of the second range."""

    def __init__(self, name: str, target: Target, arguments: int) -> None:
        super().__init__(name, [ADDRESS, ADDRESS, int64, int64, int64, int64], target)
        self.bases = Ptr(self.parameters[0], int64)
        self.start, self.stop, self._part, self._parts = self.parameters[2:]
        self._take_arguments(Ptr(self.parameters[1], int64), arguments)

    def _take_arguments(self, arguments: Ptr, count: int) -> None:
        self.arguments = arguments
        self.symbols = {f"${index}": arguments[index] for index in range(count)}
        self._starts: dict[Located, Ptr] = {}

    def locate(self, place: Located) -> None:
        self._starts[place] = self.pointer(self.bases[place.home], int8) + place.offset

    def units(self) -> Iterator[Val]:
        return self.loop(self.start, self.stop)

    def share(self, count: Dim) -> tuple[Val, Val]:
        """This task's range of the second kind."""
        if count == 1:
            return self.index(0), self.index(1)
        return self._part * count // self._parts, (self._part + 1) * count // self._parts

    def like_share(self, units: Dim, count: Dim) -> Val:
        """The index that lies as far along a range of `count` as this task does among its step's work."""
        return (self._part * units + self.start) * count // (self._parts * units)

    def spread(self, count: Dim) -> Iterator[Val]:
        """A loop within a unit. A device gives each turn its own work item, if `Work.parts` is `spread_of(count)`."""
        return self.loop(count)

    def unravel(self, unit: Val, shape: Shape) -> list[Val]:
        indices = []
        for size in reversed(shape[1:]):
            indices.append(unit % size)
            unit = unit // size
        return [self.index(0) if shape[0] == 1 else unit, *reversed(indices)] if shape else []

    def step(self, view: View, axis: int, index: Index) -> Val:
        """The offset in elements of an index along one axis."""
        position = self.index(index) // view.repeat(axis)
        return (position % view.ring if axis == 1 and view.ring != 0 else position) * view.strides[axis]

    def at(self, view: View, *indices: Index) -> Ptr:
        """The element at these leading indices."""
        assert isinstance(view.buffer, Located)
        pointer = self._starts[view.buffer].to(view.dtype)
        return pointer + sum(
            (self.step(view, axis, index) for axis, index in enumerate(indices)), self.index(0)
        )

    def read(self, view: View, line: Ptr, column: Index, lanes: int, count: Index) -> Val:
        """`count` elements along the view's last axis, whatever its stride. `line` points at its start."""
        if view.strides[-1] == 0:
            return self.splat(line[0], lanes)
        if view.is_contiguous(-1):
            return self.load(line + column, lanes, count)
        # Lanes past the count read the last element that it covers, or the one before the column.
        places = [self.index(column) + self.min(lane, self.index(count) - 1) for lane in range(lanes)]
        return self.vector([line[self.step(view, view.ndim - 1, place)] for place in places], lanes)

    def clear(self, pointer: Ptr, size: Index) -> None:
        lanes = self.target.lanes(pointer.dtype)
        for column, count in self.chunks(size, lanes):
            self.store(pointer + column, self.zeros(pointer.dtype, lanes), count)

    def copy(self, destination: Ptr, source: Ptr, size: Index) -> None:
        lanes = self.target.lanes(source.dtype)
        for column, count in self.chunks(size, lanes):
            self.store(destination + column, self.load(source + column, lanes, count), count)

    def fail(self, reason: int, *numbers: Index) -> None:
        """Ends the task, and the run after this step. The first failure is the one reported."""
        status = self.pointer(self.bases[Home.STATUS], int64)
        with self.when(self.atomic("cmpxchg", status, 0, reason).eq(0)):
            for index, number in enumerate((self.convert(self.arguments.address, int64), *numbers), 1):
                status[index] = number
        self.leave()


@dataclass(frozen=True)
class Kernel:
    def work(self, target: Target) -> Work:
        raise NotImplementedError

    def emit(self, b: KernelBuilder) -> None:
        raise NotImplementedError


class Callee(NamedTuple):
    """Stands for a kernel inside a compiled one: where its address lies among the arguments. Its own follow."""

    position: int


class Passed(int):
    """A number that reaches the code as an argument, so that kernels which differ only in it share their code."""


class Reach(NamedTuple):
    """Unit y of a stage reads rows [y * stride - before, y * stride - before + rows) of a view."""

    stride: int = 1
    before: Dim = 0
    rows: int = 1


class Window(NamedTuple):
    size: Pair
    strides: Pair
    dilations: Pair
    before: tuple[Dim, Dim]

    def span(self, axis: int) -> int:
        return (self.size[axis] - 1) * self.dilations[axis] + 1

    @property
    def reach(self) -> Reach:
        return Reach(self.strides[0], self.before[0], self.span(0))


@dataclass(frozen=True)
class Stage(Kernel):
    """A kernel on [N, H, W, C] views whose units are the rows of all images, so it can run in a chain."""

    @property
    def output(self) -> View:
        raise NotImplementedError

    @property
    def rows_per_unit(self) -> int:
        return 1

    def reads(self) -> Sequence[tuple[View, Reach]]:
        raise NotImplementedError


def scratch(dtype: DType, *shape: Dim) -> View:
    return View.new(dtype, shape, home=Home.SCRATCH)
