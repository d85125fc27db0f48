"""A graph compiled for the CPU, and its runs."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Sequence
from operator import call
from typing import NamedTuple

import numpy as np

from oarlock.backends import Backend, Executable, keeping_denormals
from oarlock.backends.common.lowering import lacks_kernel
from oarlock.backends.common.sizing import REMEMBERED_SHAPES, Form, Shapes, Sized, Sizer, raise_failure
from oarlock.backends.cpu import scheduler, training
from oarlock.backends.cpu.frame import BASES, Layout
from oarlock.backends.cpu.memory import Block, Workspaces, maker_of
from oarlock.backends.cpu.planning import planned
from oarlock.backends.cpu.pool import pool, usable_cores
from oarlock.backends.cpu.quotas import need_memory
from oarlock.codegen import target as targets
from oarlock.codegen.jit import Library
from oarlock.codegen.target import Target
from oarlock.compiler import batching
from oarlock.ir.dims import Dim, ceil_div, maximum, minimum
from oarlock.ir.dtypes import Array
from oarlock.ir.graph import Graph, Node

PAUSE_EVERY = 1 << 28
"""Cycles. A long run returns to Python this often, since that is where Ctrl-C and other signals are handled."""


class Leg:
    """One native call. `table` is `sized`'s or repeats it, and each array is taken from its offset on."""

    def __init__(
        self,
        sized: Sized,
        table: Array,
        layout: Layout,
        weights: Block,
        keep_denormals: bool,
        offsets: Sequence[int],
    ) -> None:
        self.sized, self.table, self.layout, self.size = sized, table, layout, layout.size
        self._job = np.array(
            [*layout, weights.address, table.ctypes.data, len(table), keep_denormals, *offsets], np.int64
        )
        self.job: int = self._job.ctypes.data


class Route(NamedTuple):
    """How a run goes for one set of input shapes."""

    makers: list[Callable[[], Array]]
    """Of the outputs."""
    legs: list[Leg]
    items: int | None = None
    """If given, the first leg hands each thread pieces of this many items, and any second takes the rest."""


def cut_batch(batch: Dim, threads: Dim, arena: Dim, weights: int, target: Target) -> tuple[Dim, Dim]:
    """The items in a piece of a batch, and how many pieces the threads share evenly.

    A piece is as small as the cache likes, yet large enough to be worth reading the weights for.
    """
    room = max(target.l2 // 2, weights // 4)
    rounds = maximum(minimum(ceil_div(arena, threads * room), batch // threads), 1)
    items = batch // threads // rounds
    return items, batch // items // threads * threads


class CpuExecutable:
    def __init__(self, graph: Graph, target: Target, keep_denormals: bool = False) -> None:
        self._keep_denormals = keep_denormals
        cores = targets.USUAL_CORES if target == targets.named(target.level) else usable_cores()
        graph, self.steps, plan = planned(graph, target, cores)
        self.target, self._separable, self.starts = target, batching.separable(graph), plan.starts
        self.output_types = [value.dtype for value in graph.outputs]
        self._item_sizes = [value.dtype.itemsize for value in (*graph.inputs, *graph.outputs)]
        self._routes: dict[tuple[Shapes, int, bool], Route | None] = {}
        form = Form.of(graph, plan)
        self._library = Library([form.measure, *form.recipes], target, usable_cores())
        measure, *code = self._library.addresses
        self.sized_for = Sizer(graph, plan, form, measure, code)
        self.evaluator = self.sized_for.evaluator
        self.weights = Block(plan.weights_size)
        plan.pack_weights(self.weights.bytes)
        self.workspaces = Workspaces(usable_cores())

    def run(self, arrays: Sequence[Array], threads: int | None) -> list[Array] | None:
        route = self.route(tuple([array.shape for array in arrays]), pool().ready(threads))
        if route is None:
            return None
        results = list(map(call, route.makers))
        self.follow(route, (*arrays, *results))
        return results

    def route(self, shapes: Shapes, threads: int, may_split: bool = True) -> Route | None:
        """None if a guard fails."""
        try:
            return self._routes[shapes, threads, may_split]
        except KeyError:
            if len(self._routes) >= REMEMBERED_SHAPES:
                self._routes = {}
            self._routes[shapes, threads, may_split] = route = self._route(shapes, threads, may_split)
            return route

    def _route(self, shapes: Shapes, threads: int, may_split: bool) -> Route | None:
        if (whole := self.sized_for(shapes)) is None:
            return None
        arrays = zip((*shapes, *whole.outputs), self._item_sizes, strict=True)
        sizes = [math.prod(shape) * size for shape, size in arrays]
        split = self._split(shapes, whole, threads, sizes) if may_split and self._separable else None
        legs, items = split or ([self.leg(whole, whole.table, threads)], None)
        need_memory(max(leg.size for leg in legs) + sum(sizes))
        return Route(list(map(maker_of, whole.outputs, self.output_types)), legs, items)

    def _split(
        self, shapes: Shapes, whole: Sized, threads: int, sizes: list[int]
    ) -> tuple[list[Leg], int] | None:
        """Gives each thread items of its own where it can, so that threads meet once and not at every step."""
        batch = shapes[0][0]
        if batch < max(threads, 2) or any(shape[0] != batch for shape in (*shapes, *whole.outputs)):
            return None

        def sized_for(items: int) -> Sized | None:
            return self.sized_for(tuple((items, *shape[1:]) for shape in shapes))

        def bytes_of(items: int) -> list[int]:
            return [size // batch * items for size in sizes]

        items, pieces = cut_batch(batch, threads, whole.arena, self.weights.size, self.target)
        assert isinstance(items, int) and isinstance(pieces, int)
        left = batch - pieces * items
        piece, rest = sized_for(items), sized_for(left) if left else None
        # A run cannot pause for Ctrl-C within a piece, and threads that meet so rarely lose nothing by it.
        if piece is None or piece.cycles > 8 * PAUSE_EVERY or (left and rest is None):
            return None
        step = [pool().each_piece, pieces, piece.cycles * pieces, 1, pieces]
        step += [piece.table.ctypes.data, len(piece.table), len(sizes), *bytes_of(items)]
        legs = [self.leg(piece, np.array([len(step) + 1, *step], np.int64), threads, arenas=threads)]
        if rest:
            legs.append(self.leg(rest, rest.table, threads, offsets=bytes_of(pieces * items)))
        return legs, items

    def leg(
        self, sized: Sized, table: Array, threads: int, arenas: int = 1, offsets: Sequence[int] = ()
    ) -> Leg:
        layout = Layout(threads, len(self._item_sizes), sized.scratch, sized.arena, arenas)
        return Leg(sized, table, layout, self.weights, self._keep_denormals, offsets or [0] * layout.arrays)

    def follow(self, route: Route, arrays: tuple[Array, ...]) -> None:
        """`arrays` holds the inputs and then the outputs."""
        for leg in route.legs:
            block = self.workspaces.take(leg.size)
            self.walk(leg, arrays, block)
            self.workspaces.give_back(block)

    def walk(self, leg: Leg, arrays: tuple[Array, ...], block: Block) -> None:
        workers = pool()
        if not workers.begin(
            leg.job, arrays, block.address, workers.address, workers.walk_address, PAUSE_EVERY
        ):
            return
        status, layout = block.bytes[: 8 * BASES].view(np.int64), leg.layout
        while status[scheduler.PAUSED]:
            if threading.current_thread() is not threading.main_thread():
                status[scheduler.BUDGET] = 0  # Signals are not handled here.
            table, bases = leg.table.ctypes.data, block.address + 8 * BASES
            workers.walk(workers.address, table, bases, len(leg.table), layout.between, layout.threads)
        reason, arguments, index, size = status[:4].tolist()
        if reason:
            position = (arguments - leg.sized.table.ctypes.data) // 8
            raise_failure(self.steps, self.starts, reason, position, index, size)

    def shrink(self) -> None:
        self.workspaces.shrink()


class Cpu(Backend):
    def declines(self, node: Node) -> str | None:
        return None if node.op in training.GRADIENTS else lacks_kernel(node)

    def prepare(self, graph: Graph) -> Executable:
        return CpuExecutable(graph, targets.current(), keeping_denormals.get())
