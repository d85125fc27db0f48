"""Loops over time: a recurrent network's, and the one that sums a sequence's alignments."""

from __future__ import annotations

import math
from dataclasses import dataclass

from oarlock.backends.common.context import Context
from oarlock.backends.common.kernels.base import Kernel, KernelBuilder, Work
from oarlock.backends.common.kernels.tiles import Sums, Tile
from oarlock.backends.common.rules import lowers
from oarlock.backends.common.views import View
from oarlock.codegen import vmath
from oarlock.codegen.target import Target
from oarlock.codegen.values import Index, Ptr, Type, Val
from oarlock.ir.dims import ceil_div
from oarlock.ir.graph import Node
from oarlock.ops.alignment import paths
from oarlock.ops.arguments import ints
from oarlock.ops.cells import CELLS, Curves
from oarlock.ops.recurrent import recur

_CURVES = Curves(vmath.sigmoid, vmath.tanh, lambda x, y: x.builder.select(x > 0, y, 0))


@dataclass(frozen=True)
class Recurrence(Kernel):
    """A unit takes a few sequences through all the steps of one direction, so threads never wait for each other.

    A panel of the weights holds the same columns of every gate, and the cell follows its product at once.
    """

    x: View
    panels: View
    """[D, panels, carried, gates, columns]. The last panel's spare columns are never written, and reach no result."""
    bias: View
    framed: View
    """The output with one more step at each end, which holds the first state of the direction that starts there."""
    out: View
    mode: str
    backwards: tuple[bool, ...]
    rows: int

    def work(self, target: Target) -> Work:
        steps, n, directions, _ = self.out.shape
        units = directions * ceil_div(n, self.rows)
        return Work(units, units * steps * (self.panels.size // directions // 4 + 50))

    def emit(self, b: KernelBuilder) -> None:
        (steps, n, directions, width), cell, dtype = self.out.shape, CELLS[self.mode], self.out.dtype
        hidden, depth, columns = ints((width // cell.blocks, self.panels.shape[2], self.panels.shape[4]))
        lanes = b.target.lanes(dtype)
        tile = Tile(self.rows, cell.gates * columns // lanes, lanes)
        products = b.stack(dtype, tile.rows * tile.width)
        for unit in b.units():
            d, block = b.unravel(unit, (directions, ceil_div(n, self.rows)))
            backward = b.select(d.eq(0), int(self.backwards[0]), int(self.backwards[-1]))
            top = block * self.rows
            for turn in b.loop(steps):
                t = turn + backward * (b.index(steps) - 1 - turn * 2)
                previous = t + backward * 2
                rows = [b.at(self.framed, previous, b.min(top + row, n - 1), d) for row in range(tile.rows)]
                for start, count in b.chunks(hidden, columns):
                    sums = Sums(b, tile, tile.vectors, dtype)
                    sums.add_rows(rows, 1, b.at(self.panels, d, start // columns), depth)
                    for index, total in enumerate(total for row in sums.values for total in row):
                        b.store(products + index * lanes, total)
                    for row in b.loop(b.min(b.index(n) - top, tile.rows)):
                        at = (top + row, d)
                        lines = (
                            b.at(self.bias, d),
                            b.at(self.x, t, *at),
                            b.at(self.framed, previous, *at),
                            b.at(self.out, t, *at),
                        )
                        for column, used in b.chunks(count, lanes):
                            own = products + row * tile.width + column
                            self._step(b, own, [line + start + column for line in lines], hidden, used)

    def _step(self, b: KernelBuilder, products: Ptr, lines: list[Ptr], hidden: int, count: Index) -> None:
        (bias, x, before, out), cell, lanes = lines, CELLS[self.mode], b.target.lanes(self.out.dtype)
        columns, inputs = ints((self.panels.shape[4], self.x.shape[3] // hidden))

        def blocks(line: Ptr, number: int) -> list[Val]:
            return [b.load(line + index * hidden, lanes, count) for index in range(number)]

        m = [
            b.load(products + gate * columns, lanes) + shift
            for gate, shift in enumerate(blocks(bias, cell.gates))
        ]
        for index, result in enumerate(cell.step(_CURVES, m, blocks(x, inputs), blocks(before, cell.blocks))):
            b.store(out + index * hidden, result, count)


def _panels(context: Context, weight: View, gates: int, columns: int) -> View:
    directions, depth, hidden = ints((*weight.shape[:2], weight.shape[2] // gates))
    panels = View.new(weight.dtype, (directions, -(-hidden // columns), depth, gates, columns))
    by_gate = weight.reshaped((directions, depth, gates, hidden))
    assert by_gate
    for first, count, width in ((0, hidden // columns, columns), (hidden // columns, 1, hidden % columns)):
        if count * width:
            part = by_gate.narrowed(3, first * columns, count * width).reshaped(
                (directions, depth, gates, count, width)
            )
            assert part
            context.copy(panels.narrowed(1, first, count).narrowed(4, 0, width), part.picked([0, 3, 1, 2, 4]))
    return panels


@lowers(recur)
def _recur(context: Context, node: Node) -> None:
    x, weight, bias, first = node.inputs
    (steps, n, directions, width), dtype = node.outputs[0].type
    mode, backwards, gates = node.attrs["mode"], node.attrs["backwards"], CELLS[node.attrs["mode"]].gates
    framed = View.new(dtype, (steps + 2, n, directions, width))
    for d, backward in enumerate(backwards):
        place = framed.narrowed(0, steps + 1 if backward else 0, 1).picked([1, 2, 3])
        context.copy(place.narrowed(1, d, 1), context.plain(first).narrowed(1, d, 1))
    context.views[node.outputs[0]] = out = framed.narrowed(0, 1, steps)
    panels = _panels(context, context.plain(weight), gates, 4 // gates * context.target.lanes(dtype))
    rows = min(max(context.target.registers // 8, 1), n if isinstance(n, int) else 4, 4)
    source, shifts = context.contiguous(x, range(4)), context.contiguous(bias, range(2))
    kernel = Recurrence(source, panels, shifts, framed, out, mode, backwards, max(rows, 1))
    context.add(kernel, 2 * steps * n * weight.size)


@dataclass(frozen=True)
class Paths(Kernel):
    """Over [T, S, N]. Each lane of a vector follows a sequence of its own."""

    scores: View
    skips: View
    out: View

    def work(self, target: Target) -> Work:
        steps, states, n = self.out.shape
        units = ceil_div(n, target.lanes(self.out.dtype))
        return Work(units, units * steps * states * 60)

    def emit(self, b: KernelBuilder) -> None:
        (steps, states, n), lanes = self.out.shape, b.target.lanes(self.out.dtype)
        never = b.value(-math.inf, Type(self.out.dtype, lanes))
        for unit in b.units():
            column, count = unit * lanes, 1 if lanes == 1 else b.index(n) - unit * lanes
            for s in b.loop(states):
                score = b.load(b.at(self.scores, 0, s, column), lanes, count)
                b.store(b.at(self.out, 0, s, column), b.select(s < 2, score, never), count)
            for t in b.loop(1, steps):
                one_back, two_back = b.var(never), b.var(never)
                for s in b.loop(states):
                    stay = b.load(b.at(self.out, t - 1, s, column), lanes, count)
                    ways = (
                        stay,
                        one_back.value,
                        two_back.value + b.load(b.at(self.skips, s, column), lanes, count),
                    )
                    best = b.max(b.max(ways[0], ways[1]), b.max(ways[2], -1e30))
                    first, second, third = (vmath.exp(way - best) for way in ways)
                    score = b.load(b.at(self.scores, t, s, column), lanes, count)
                    b.store(
                        b.at(self.out, t, s, column),
                        b.math("log", first + second + third) + best + score,
                        count,
                    )
                    two_back.value, one_back.value = one_back.value, stay


@lowers(paths)
def _paths(context: Context, node: Node) -> None:
    scores, skips = (context.contiguous(value, range(value.ndim)) for value in node.inputs)
    context.views[node.outputs[0]] = out = View.new(scores.dtype, node.outputs[0].shape)
    context.add(Paths(scores, skips, out))
