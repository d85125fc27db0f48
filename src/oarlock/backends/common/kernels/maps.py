"""Kernels that compute each output element from one element of each operand: formulas, copies and gathers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from oarlock.backends.common.kernels.base import (
    BAD_INDEX,
    Kernel,
    KernelBuilder,
    Reach,
    Stage,
    Work,
    spread_of,
)
from oarlock.backends.common.kernels.formula import PLAIN
from oarlock.backends.common.kernels.sink import Row, Sink
from oarlock.backends.common.views import View
from oarlock.codegen.target import Target
from oarlock.codegen.values import Index, Val
from oarlock.ir.dims import Dim, Shape, ceil_div, clamp, product
from oarlock.ir.dtypes import int64, working

BLOCK = 4096
"""Elements per unit of work."""
COPY_UNROLL = 4
STRIDED_RUN = 64
"""Where an operand is read across its lines, so few are in flight at once that they stay in the L1 cache."""


_COMBINERS = {"add": "add", "mul": "multiply", "amax": "maximum", "amin": "minimum"}


def blocks_for(views: Sequence[View]) -> Shape:
    """How many indices of each axis a unit covers."""
    strided = any(view.strides[-1] not in (0, 1) for view in views)
    blocks: list[Dim] = []
    for size in reversed(views[0].shape):
        room = STRIDED_RUN if strided and not blocks else BLOCK // product(blocks)
        small = isinstance(size, int) and size <= 4
        blocks.append(
            max(size, 1) if small and isinstance(size, int) else clamp(size, 1, clamp(room, 1, BLOCK))
        )
    return tuple(reversed(blocks))


def _lanes(sink: Sink, target: Target) -> int:
    types = [view.dtype for view in sink.views] + [term.dtype for term in sink.formula]
    widest = max(working(dtype).itemsize for dtype in types)
    return min(target.vector_bytes // widest, 32)


@dataclass(frozen=True)
class Map(Kernel):
    """Over views of any rank from 2, in blocks."""

    sink: Sink
    blocks: Shape

    @property
    def _counts(self) -> Shape:
        return tuple(map(ceil_div, self.sink.out.shape, self.blocks))

    def work(self, target: Target) -> Work:
        gathered = sum(view.strides[-1] not in (0, 1) for view in self.sink.operands)
        vectors = product(self.sink.out.shape[:-1]) * ceil_div(self.sink.out.shape[-1], self._lanes(target))
        return Work(product(self._counts), vectors * (self.sink.cost + gathered * self._lanes(target)))

    def _lanes(self, target: Target) -> int:
        return _lanes(self.sink, target)

    def emit(self, b: KernelBuilder) -> None:
        for unit in b.units():
            self.emit_unit(b, unit)

    def _extents(self, b: KernelBuilder, unit: Val) -> tuple[list[Val], list[Val]]:
        """Where a unit starts on each axis, and how far it goes."""
        shape = self.sink.out.shape
        firsts = [
            index * block for index, block in zip(b.unravel(unit, self._counts), self.blocks, strict=True)
        ]
        sizes = [
            b.index(block) if block in (1, size) else b.min(block, b.index(size) - first)
            for size, block, first in zip(shape, self.blocks, firsts, strict=True)
        ]
        return firsts, sizes

    def emit_unit(self, b: KernelBuilder, unit: Val) -> None:
        lanes, (firsts, sizes) = self._lanes(b.target), self._extents(b, unit)
        for *leading, x in nest(b, firsts[:-1], sizes[:-1]):
            row = self.sink.row(b, *leading)
            self._line(b, row, [*leading, x], firsts[-1], sizes[-1], lanes)

    def _line(
        self, b: KernelBuilder, row: Row, indices: list[Val], first: Val, size: Val, lanes: int
    ) -> None:
        # A plain copy has so little to do that the loop itself would hold it back.
        plain = len(self.sink.formula) == 1 and all(view.is_contiguous(-1) for view in self.sink.operands)
        plain &= not b.target.is_device
        unrolled = size // (COPY_UNROLL * lanes) * (COPY_UNROLL * lanes) if plain else b.index(0)
        for offset in b.loop(0, unrolled, COPY_UNROLL * lanes):
            for vector in range(COPY_UNROLL):
                row.store(indices[-1], first + offset + vector * lanes, lanes, lanes)
        for offset, count in b.chunks(size - unrolled, lanes):
            row.store(indices[-1], first + unrolled + offset, count, lanes)


def nest(b: KernelBuilder, firsts: Sequence[Val], sizes: Sequence[Val]) -> Iterator[list[Val]]:
    if not firsts:
        yield []
        return
    for offset in b.loop(sizes[0]):
        for inner in nest(b, firsts[1:], sizes[1:]):
            yield [firsts[0] + offset, *inner]


def checked_index(b: KernelBuilder, stored: Val, size: Dim, wraps: bool) -> Val:
    index = b.convert(stored, int64)
    position = b.select(index < 0, index + size, index) if wraps else index
    with b.when(~position.below(size)):
        b.fail(BAD_INDEX, index, size)
    return position


@dataclass(frozen=True)
class Gather(Map):
    """Each result lies `index` steps of `stride` past its element of `source`, among `size` such steps."""

    source: View
    index: View
    size: Dim
    stride: Dim
    wraps: bool

    def _lanes(self, target: Target) -> int:
        return super()._lanes(target) if self.index.strides[-1] == 0 else 1

    def _line(
        self, b: KernelBuilder, row: Row, indices: list[Val], first: Val, size: Val, lanes: int
    ) -> None:
        source, index = b.at(self.source, *indices), b.at(self.index, *indices)

        def jump(column: Index) -> Val:
            return (
                checked_index(b, b.read(self.index, index, column, 1, 1), self.size, self.wraps) * self.stride
            )

        shared = jump(0) if self.index.strides[-1] == 0 else None
        for offset, count in b.chunks(size, lanes):
            column = first + offset
            line = source + (jump(column) if shared is None else shared)
            row.store(indices[-1], column, count, lanes, b.read(self.source, line, column, lanes, count))


@dataclass(frozen=True)
class Scatter(Map):
    """Each value goes `index` steps of `stride` past its element of the sink's output, among `size` such steps.

    The sink's operands are the index and the values. A unit spans the whole indexed axis, so no two tasks
    write to one place.
    """

    kind: str
    size: Dim
    stride: Dim

    def _lanes(self, target: Target) -> int:
        return 1

    def _line(
        self, b: KernelBuilder, row: Row, indices: list[Val], first: Val, size: Val, lanes: int
    ) -> None:
        for column in b.loop(first, first + size):
            place, index, value = (b.at(view, *indices, column) for view in self.sink.views)
            place += checked_index(b, index[0], self.size, wraps=True) * self.stride
            place[0] = value[0] if self.kind == "assign" else PLAIN[_COMBINERS[self.kind]](place[0], value[0])


@dataclass(frozen=True)
class RowMap(Stage):
    """A formula over an image, row by row."""

    sink: Sink

    @property
    def output(self) -> View:
        return self.sink.out

    def reads(self) -> Sequence[tuple[View, Reach]]:
        return self.sink.reads()

    def work(self, target: Target) -> Work:
        n, height, width, channels = self.sink.out.shape
        return Work(
            n * height, n * height * width * ceil_div(channels, _lanes(self.sink, target)) * self.sink.cost
        )

    def emit(self, b: KernelBuilder) -> None:
        n, height, width, channels = self.sink.out.shape
        lanes = _lanes(self.sink, b.target)
        for unit in b.units():
            row = self.sink.row(b, *b.unravel(unit, (n, height)))
            for x in b.loop(width):
                for column, count in b.chunks(channels, lanes):
                    row.store(x, column, count, lanes)


@dataclass(frozen=True)
class Count(Kernel):
    """Writes `elements`, or where there are none, 0, 1, 2 and so on."""

    out: View
    elements: Shape = ()

    def work(self, target: Target) -> Work:
        return Work(1, self.out.size, 1 if self.elements else spread_of(self.out.size, target))

    def emit(self, b: KernelBuilder) -> None:
        out = b.at(self.out)
        for _ in b.units():
            for index, element in enumerate(self.elements):
                out[index] = b.convert(b.index(element), self.out.dtype)
            for position in () if self.elements else b.spread(self.out.size):
                out[position] = position
