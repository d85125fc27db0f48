"""Boxes taken best first from a heap, each compared with a vector of the earlier ones at a time."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from oarlock.backends.common.context import Context
from oarlock.backends.common.kernels.base import Kernel, KernelBuilder, Work, scratch
from oarlock.backends.common.kernels.ranking import Heap, keys_of
from oarlock.backends.common.rules import lowers
from oarlock.backends.common.views import View
from oarlock.codegen import vmath
from oarlock.codegen.target import Target
from oarlock.codegen.values import Type, Val
from oarlock.ir.dims import Dim
from oarlock.ir.dtypes import bool_, int64
from oarlock.ir.graph import Node
from oarlock.ops.suppression import decay, suppress

AREA, WORST = 4, 5
"""The rows that follow a box's corners in the memory of earlier boxes."""


@dataclass(frozen=True)
class _BestFirst(Kernel):
    boxes: View
    scores: View
    out: View
    heap: View
    earlier: View
    candidates: Dim
    least: float
    pixel: int

    def work(self, target: Target) -> Work:
        images, classes, length = self.scores.shape
        return Work(images * classes, images * classes * (length * 2 + self.candidates * 20))

    def ranked(self, b: KernelBuilder, line: Sequence[Val], wanted: Callable[[], Val]) -> Iterator[Val]:
        """The candidates' indices, while more are wanted. Only those that are taken get sorted."""
        heap, size, scores = Heap(b, self.heap), b.var(0), b.at(self.scores, *line)
        lanes = b.target.lanes(self.scores.dtype)
        for start, count in b.chunks(self.scores.shape[2], lanes):
            with b.when(b.across(b.load(scores + start, lanes, count) > self.least, operator.or_)):
                for index in b.loop(start, start + count):
                    # The heap's root is its worst entry, so both orders are reversed.
                    heap.keys[size.value] = b.convert(keys_of(scores[index], largest=False), int64)
                    heap.indices[size.value] = -index
                    size.value = size.value + b.convert(scores[index] > self.least, int64)
        for done in b.loop(size.value // 2):
            place = size.value // 2 - 1 - done
            heap.sink(place, size.value, heap.keys[place], heap.indices[place])
        left = b.max(size.value - self.candidates, 0)
        for _ in b.repeat(lambda: (size.value > left) & wanted()):
            index, last = -heap.indices[0], size.value - 1
            heap.sink(0, last, heap.keys[last], heap.indices[last])
            size.value = last
            yield index

    def box(self, b: KernelBuilder, line: Sequence[Val], index: Val) -> list[Val]:
        """The corners and the area."""
        left, top, right, bottom = corners = [b.at(self.boxes, *line, index, side)[0] for side in range(4)]
        area = (right - left + self.pixel) * (bottom - top + self.pixel)
        return [*corners, b.select((right < left) | (bottom < top), 0, area)]

    def overlaps(self, b: KernelBuilder, box: Sequence[Val], count: Val) -> Iterator[tuple[Val, Val, Val]]:
        """For each vector of the first `count` earlier boxes: its start, its overlaps, and the lanes in use."""
        lanes = b.target.lanes(self.scores.dtype)
        for start in b.loop(0, count, lanes):
            other = [b.load(b.at(self.earlier, row, start), lanes, count - start) for row in range(AREA + 1)]
            width, height = (b.min(box[x + 2], other[x + 2]) - b.max(box[x], other[x]) for x in (0, 1))
            apart = (other[0] > box[2]) | (other[2] < box[0]) | (other[1] > box[3]) | (other[3] < box[1])
            shared = (width + self.pixel) * (height + self.pixel)
            overlap = b.select(apart, 0, shared / (box[AREA] + other[AREA] - shared))
            yield start, overlap, b.first_lanes(count - start, lanes)

    def remember(self, b: KernelBuilder, place: Val, rows: Sequence[Val]) -> None:
        for row, number in enumerate(rows):
            b.at(self.earlier, row, place)[0] = number


@dataclass(frozen=True)
class Suppress(_BestFirst):
    limit: float
    eta: float
    wary: bool

    def emit(self, b: KernelBuilder) -> None:
        most, lanes = self.out.shape[2], b.target.lanes(self.scores.dtype)
        kept, bar = b.var(0), b.var(0, Type(self.scores.dtype))
        for unit in b.units():
            line = b.unravel(unit, self.scores.shape[:2])
            kept.value, bar.value = 0, self.limit
            for index in self.ranked(b, line, lambda: kept.value < most):
                box, hit = self.box(b, line, index), b.var(False, Type(bool_, lanes))
                for _, overlap, used in self.overlaps(b, box, kept.value):
                    hit.value = hit.value | (
                        used & (~(overlap <= bar.value) if self.wary else overlap > bar.value)
                    )
                with b.when(~b.across(hit.value, operator.or_)):
                    self.remember(b, kept.value, box)
                    b.at(self.out, *line, kept.value)[0] = index
                    kept.value = kept.value + 1
                    if self.eta < 1:
                        bar.value = b.select(bar.value > 0.5, bar.value * self.eta, bar.value)
            for rest in b.loop(kept.value, most):
                b.at(self.out, *line, rest)[0] = -1


@dataclass(frozen=True)
class Decay(_BestFirst):
    sigma: float | None

    def emit(self, b: KernelBuilder) -> None:
        vector, taken = Type(self.scores.dtype, b.target.lanes(self.scores.dtype)), b.var(0)
        for unit in b.units():
            line = b.unravel(unit, self.scores.shape[:2])
            for index in b.loop(self.scores.shape[2]):
                b.at(self.out, *line, index)[0] = -math.inf
            taken.value = 0
            for index in self.ranked(b, line, lambda: taken.value < self.candidates):
                box, worst, factor = self.box(b, line, index), b.var(0, vector), b.var(1, vector)
                for start, overlap, used in self.overlaps(b, box, taken.value):
                    own = b.load(b.at(self.earlier, WORST, start), vector.lanes, taken.value - start)
                    if self.sigma is None:
                        lowered = (1 - overlap) / (1 - own)
                    else:
                        lowered = vmath.exp((own * own - overlap * overlap) * self.sigma)
                    worst.value = b.max(b.select(used, overlap, 0), worst.value)
                    factor.value = b.min(b.select(used, lowered, 1), factor.value)
                self.remember(b, taken.value, [*box, b.across(worst.value, b.max)])
                score = b.at(self.scores, *line, index)[0]
                b.at(self.out, *line, index)[0] = score * b.across(factor.value, b.min)
                taken.value = taken.value + 1


@lowers(suppress, decay)
def _best_first(context: Context, node: Node) -> None:
    (boxes, scores), settings = node.inputs, dict(node.attrs)
    room = settings.pop("most", settings["candidates"])
    context.add(
        (Suppress if node.op is suppress else Decay)(
            context.plain(boxes),
            context.contiguous(scores, range(3)),
            context.allocate(node.outputs[0], range(3)),
            scratch(int64, 2, scores.shape[2]),
            scratch(scores.dtype, WORST + 1, room),
            **settings,
        )
    )
