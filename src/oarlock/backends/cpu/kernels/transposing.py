"""A copy that changes which axis is contiguous, a square of vectors at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from oarlock.backends.common.kernels.base import Kernel, KernelBuilder, Work
from oarlock.backends.common.kernels.maps import Map, blocks_for, nest
from oarlock.backends.common.steps import Step, Typical
from oarlock.backends.common.views import View, with_rank
from oarlock.codegen.target import CACHE_LINE, Target
from oarlock.codegen.values import Index, Ptr, Val
from oarlock.ir.dims import Dim, Shape, ceil_div, product
from oarlock.ops.arguments import ints

ALONG, ACROSS, STACKED = 512, 64, 16
"""A unit's extent along the source's lines, across them, and where lines are short, on the axis before."""
SHORTEST = 4
AHEAD = 64
"""Elements between what is moved and what is prefetched."""


def transposed(b: KernelBuilder, square: Sequence[Val]) -> list[Val]:
    """Swaps the blocks off the diagonal, from the largest to single lanes."""
    vectors, lanes = list(square), len(square)
    gap = lanes // 2
    while gap:
        low = [lanes + lane - gap if lane & gap else lane for lane in range(lanes)]
        high = [lanes + lane if lane & gap else lane + gap for lane in range(lanes)]
        for at in (at for at in range(lanes) if not at & gap):
            pair = vectors[at], vectors[at + gap]
            vectors[at], vectors[at + gap] = b.shuffle(*pair, low), b.shuffle(*pair, high)
        gap //= 2
    return vectors


def _move_square(
    b: KernelBuilder, out: Ptr, between: Dim, source: View, first: Ptr, lines: int, length: int
) -> None:
    """Reads `lines` lines along the source's last axis, and writes `length` lines that lie `between` apart."""
    lanes, vectors = b.target.lanes(out.dtype), []
    for line in range(lanes):
        start = first + min(line, lines - 1) * source.strides[-2]
        vectors.append(b.read(source, start, 0, lanes, length))
        for ahead in range(source.strides[-1] if isinstance(source.strides[-1], int) else 0):
            b.prefetch(start + (AHEAD * source.strides[-1] + ahead * lanes))
    for line, vector in enumerate(transposed(b, vectors)[:length]):
        b.store(out + line * between, vector, lines)
        b.prefetch(out + (line * between + AHEAD))


@dataclass(frozen=True)
class Transposing(Kernel):
    """The source's elements lie closest along the last axis, and the output is contiguous along the one before."""

    source: View
    out: View

    @property
    def _blocks(self) -> Shape:
        length = self.out.shape[-1]
        return STACKED if isinstance(length, int) and length < 32 else 1, ACROSS, ALONG

    @property
    def _counts(self) -> Shape:
        return *self.out.shape[:-3], *map(ceil_div, self.out.shape[-3:], self._blocks)

    def work(self, target: Target) -> Work:
        return Work(product(self._counts), ceil_div(self.out.size, 4 if self.source.strides[-1] == 1 else 1))

    def emit(self, b: KernelBuilder) -> None:
        lanes = b.target.lanes(self.out.dtype)
        for unit in b.units():
            *leading, plane, across, along = b.unravel(unit, self._counts)
            planes, lines, columns = (
                (at * block, b.min((at + 1) * block, size))
                for at, block, size in zip(
                    (plane, across, along), self._blocks, self.out.shape[-3:], strict=True
                )
            )
            for at in b.loop(*planes):
                for line in b.loop(*lines, lanes):
                    for column in b.loop(*columns, lanes):
                        out, first = (
                            b.at(view, *leading, at, line, column) for view in (self.out, self.source)
                        )
                        move(b, out, self.out.strides[-1], self.source, first, line, column)


def move(b: KernelBuilder, out: Ptr, between: Dim, source: View, first: Ptr, line: Val, column: Val) -> None:
    """The square from this line and column of the source's last two axes on, as far as they reach."""
    lanes = b.target.lanes(out.dtype)
    counts = [_count(b, size, at, lanes) for size, at in zip(source.shape[-2:], (line, column), strict=True)]
    lines, length = (count if isinstance(count, int) else lanes for count in counts)
    if all(isinstance(count, int) for count in counts):
        _move_square(b, out, between, source, first, lines, length)
        return
    with b.when(b.index(counts[0]).eq(lines) & b.index(counts[1]).eq(length)):
        _move_square(b, out, between, source, first, lines, length)
    with b.otherwise():
        _move_edge(b, out, between, source, first, *counts)


def _move_edge(
    b: KernelBuilder, out: Ptr, between: Dim, source: View, first: Ptr, lines: Index, length: Index
) -> None:
    """Through loops and the stack, which keeps the code small."""
    lanes = b.target.lanes(out.dtype)
    square = b.stack(out.dtype, lanes * lanes)
    for line in b.loop(lanes):
        start = first + b.min(line, b.index(lines) - 1) * source.strides[-2]
        b.store(square + line * lanes, b.read(source, start, 0, lanes, length))
    for at, vector in enumerate(transposed(b, [b.load(square + at * lanes, lanes) for at in range(lanes)])):
        b.store(square + at * lanes, vector)
    for column in b.loop(length):
        b.store(out + column * between, b.load(square + column * lanes, lanes), lines)


def _count(b: KernelBuilder, size: Dim, at: Val, lanes: int) -> Index:
    if isinstance(size, int) and (size <= lanes or size % lanes == 0):
        return min(size, lanes)
    return b.min(b.index(size) - at, lanes)


@dataclass(frozen=True)
class Interleaving(Map):
    """A copy whose last axis is short, and whose source is contiguous along the axis before."""

    def work(self, target: Target) -> Work:
        return Work(product(self._counts), ceil_div(self.sink.out.size, 8))

    def emit_unit(self, b: KernelBuilder, unit: Val) -> None:
        (out, source), lanes = self.sink.views, b.target.lanes(self.sink.out.dtype)
        (ways,), ((*firsts, start, _), (*sizes, length, _)) = ints(out.shape[-1:]), self._extents(b, unit)
        for place in nest(b, firsts, sizes):
            for offset, count in b.chunks(length, lanes):
                vectors = [
                    b.load(b.at(source, *place, start + offset, way), lanes, count) for way in range(ways)
                ]
                for index in range(ways):
                    picks = [divmod(index * lanes + lane, ways) for lane in range(lanes)]
                    merged = b.shuffle(vectors[0], vectors[0], [at for at, _ in picks])
                    for way in range(1, ways):
                        mix = [lanes + at if own == way else lane for lane, (at, own) in enumerate(picks)]
                        merged = b.shuffle(merged, vectors[way], mix)
                    left = count * ways - index * lanes
                    b.store(b.at(out, *place, start + offset) + index * lanes, merged, left)


def with_transposing(step: Step, typical: Typical) -> Step:
    """Takes over a plain copy that would gather each vector from far apart."""
    if not isinstance(kernel := step.kernel, Map) or type(kernel) is not Map:
        return step
    if [term.op for term in kernel.sink.formula] != ["operand"]:
        return step
    out, source = kernel.sink.views
    if source.dtype != out.dtype or out.dtype.itemsize < 4 or source.repeats or source.strides[-1] in (0, 1):
        return step

    ways = out.shape[-1]
    if isinstance(ways, int) and ways <= SHORTEST and source.strides[-2] == 1 and out.strides[-2] == ways:
        return step._replace(kernel=Interleaving(kernel.sink, blocks_for([out])))

    def distance(axis: int) -> int:
        """A stride that is not known is taken to be longer than those that are."""
        stride = source.strides[axis]
        return abs(stride) if isinstance(stride, int) else typical(stride) + typical(-stride) + CACHE_LINE

    def is_long(axis: int) -> bool:
        size = out.shape[axis]
        return source.strides[axis] != 0 and (not isinstance(size, int) or size >= SHORTEST)

    *outer, closest = sorted(range(out.ndim), key=lambda axis: (is_long(axis), -distance(axis)))
    last = out.ndim - 1
    if (
        closest == last
        or not is_long(last)
        or distance(closest) > 16
        or (distance(closest) > 1 and distance(last) < 64)
    ):
        return step
    order = [*sorted((axis for axis in outer if axis != last), key=distance, reverse=True), last, closest]
    return step._replace(kernel=Transposing(*(with_rank(view.picked(order), 3) for view in (source, out))))
