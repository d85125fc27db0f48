"""The library's generated functions that size a run and make it: what `CpuExecutable` does in Python."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from oarlock.backends.common.kernels.base import BAD_INDEX
from oarlock.backends.common.plan import Plan
from oarlock.backends.common.sizing import Form
from oarlock.backends.cpu import scheduler
from oarlock.backends.cpu.executable import cut_batch
from oarlock.backends.cpu.frame import BASES, Layout
from oarlock.backends.library import model as slots
from oarlock.backends.library.interface import Status, rank_of
from oarlock.backends.library.model import is_null, mapped, refuse, unmap
from oarlock.codegen.builder import Builder
from oarlock.codegen.jit import symbol_for
from oarlock.codegen.target import Target
from oarlock.codegen.values import ADDRESS, Index, Ptr, Val
from oarlock.compiler.batching import separable
from oarlock.ir.dims import symbol
from oarlock.ir.dtypes import int32, int64
from oarlock.ir.graph import Graph, Value

_TOO_MUCH = 1 << 48
"""Bytes that no system grants. Below it, a size times the threads cannot overflow."""


@dataclass(frozen=True)
class Running:
    name: str
    target: Target
    graph: Graph
    plan: Plan
    form: Form

    def functions(self) -> list[Builder]:
        bodies = [self._fill(), self._shapes(), self._walk(), self._run()]
        return [*bodies, self._in_turn("shapes"), self._in_turn("run")]

    def _function(self, name: str, addresses: int, numbers: int = 0) -> tuple[Builder, list[Ptr], list[Val]]:
        b = Builder(f"{self.name}_{name}", [ADDRESS] * addresses + [int64] * numbers, self.target, int32)
        return b, [Ptr(address, int64) for address in b.parameters[:addresses]], b.parameters[addresses:]

    def _call(self, b: Builder, name: str, *args: Ptr | Val) -> Val:
        return b.call(f"{self.name}_{name}", *args, returns=int32)

    def _each(self, tensors: Ptr, values: Sequence[Value]) -> list[tuple[Ptr, Value]]:
        return [(tensors + index * (1 + rank_of(self.graph)), value) for index, value in enumerate(values)]

    def _in_turn(self, name: str) -> Builder:
        b, (model, inputs, outputs), _ = self._function(name, 3)
        for pointer in [model, outputs] + [inputs] * bool(self.graph.inputs):
            refuse(b, is_null(b, pointer.address), Status.BAD_ARGUMENT)
        b.call("pthread_mutex_lock", model, returns=int32)
        status = self._call(b, f"{name}_now", model, inputs, outputs)
        b.call("pthread_mutex_unlock", model, returns=int32)
        b.leave(status)
        return b

    def _fill(self) -> Builder:
        """Fills a form for the inputs' shapes, with a batch of `items` unless that is 0."""
        b, (words, inputs), (items,) = self._function("fill", 2, 1)
        tensors, count = self._each(inputs, self.graph.inputs), len(self.form.measure.sizes)
        for tensor, value in tensors:
            for axis, size in enumerate(value.shape, 1):
                refuse(
                    b, tensor[axis].ne(size) if isinstance(size, int) else tensor[axis] < 0, Status.BAD_SHAPE
                )
        symbols, sizes = b.stack(int64, len(self.form.sources) + 1), b.stack(int64, count + 1)
        for slot, (index, axis) in enumerate(self.form.sources.values()):
            given = tensors[index][0][1 + axis]
            symbols[slot] = given if axis else b.select(items.eq(0), given, items)
        b.call(symbol_for(self.form.measure, self.target), symbols, sizes)
        refuse(b, sizes[count].eq(0), Status.BAD_SHAPE)
        blanks = self.form.blanks()
        positions, sources = map(b.data, blanks)
        for blank in b.loop(blanks.shape[1]):
            words[positions[blank]] = sizes[sources[blank]]
        b.leave(Status.OK)
        return b

    def _output_sizes(self, b: Builder, words: Ptr, outputs: Ptr) -> Iterator[tuple[Ptr, Val]]:
        """Where each size of each output goes, and what it is."""
        position = len(self.plan.table) + 2
        for tensor, value in self._each(outputs, self.graph.outputs):
            for axis in range(value.ndim):
                yield tensor + (1 + axis), words[position + axis]
            position += value.ndim

    def _shapes(self) -> Builder:
        b, (model, inputs, outputs), _ = self._function("shapes_now", 3)
        whole = model + slots.TABLES
        refuse(b, self._call(b, "fill", whole, inputs, b.index(0)).ne(0), Status.BAD_SHAPE)
        for place, size in self._output_sizes(b, whole, outputs):
            place[0] = size
        for tensor, value in self._each(outputs, self.graph.outputs):
            for axis in range(value.ndim, rank_of(self.graph)):
                tensor[1 + axis] = 1
        b.leave(Status.OK)
        return b

    def _run(self) -> Builder:
        b, (model, inputs, outputs), _ = self._function("run_now", 3)
        whole, zero = model + slots.TABLES, b.index(0)
        refuse(b, self._call(b, "fill", whole, inputs, zero).ne(0), Status.BAD_SHAPE)
        for place, size in self._output_sizes(b, whole, outputs):
            refuse(b, place[0].ne(size), Status.BAD_SHAPE)
        tensors = self._each(inputs, self.graph.inputs) + self._each(outputs, self.graph.outputs)
        for tensor, value in tensors:
            lacks_data = tensor[0].eq(0)
            for axis in range(value.ndim):
                lacks_data &= tensor[1 + axis] > 0
            refuse(b, lacks_data, Status.BAD_ARGUMENT)
        if separable(self.graph):
            batch, threads = inputs[1], model[slots.THREADS]
            splits = batch >= b.max(threads, 2)
            for tensor, _value in tensors:
                splits &= tensor[1].eq(batch)
            with b.when(splits):
                self._run_in_pieces(b, model, inputs, outputs)
        b.leave(self._call(b, "walk", model, whole, inputs, outputs, zero, zero, zero))
        return b

    def _run_in_pieces(self, b: Builder, model: Ptr, inputs: Ptr, outputs: Ptr) -> None:
        """Returns from the function, unless the model does not take a batch of a piece's size."""
        whole, zero = model + slots.TABLES, b.index(0)
        piece = whole + len(self.form.words)
        b.symbols = {
            "batch": inputs[1],
            "threads": model[slots.THREADS],
            "arena": whole[len(self.plan.table)],
        }
        batch, threads, arena = map(symbol, b.symbols)
        items, pieces = map(b.index, cut_batch(batch, threads, arena, self.plan.weights_size, self.target))
        left = inputs[1] - items * pieces
        with b.when(
            (self._call(b, "fill", piece, inputs, items) | self._call(b, "fill", whole, inputs, left)).eq(0)
        ):
            status = self._call(b, "walk", model, piece, inputs, outputs, zero, items, pieces)
            with b.when(status.ne(0) | left.eq(0)):
                b.leave(status)
            b.leave(self._call(b, "walk", model, whole, inputs, outputs, items * pieces, zero, zero))
        self._call(b, "fill", whole, inputs, zero)

    def _walk(self) -> Builder:
        """Runs a filled form from item `first` of the batch on: once, or on each of `pieces` of `items`."""
        b, (model, words, inputs, outputs), (first, items, pieces) = self._function("walk", 4, 3)
        tensors = self._each(inputs, self.graph.inputs) + self._each(outputs, self.graph.outputs)
        length, threads = len(self.plan.table), model[slots.THREADS]
        arena, scratch, arenas = words[length], words[length + 1], b.select(pieces > 0, threads, 1)
        refuse(b, arena + scratch >= _TOO_MUCH, Status.NO_MEMORY)
        layout = Layout(threads, b.index(len(tensors)), scratch, arena, arenas)
        start, addresses, strides = self._workspace(b, model, layout.size), b.stack(int64, len(tensors)), []
        for tensor, value in tensors:
            strides.append(b.index(value.dtype.itemsize))
            for axis in range(1, value.ndim):
                strides[-1] *= tensor[1 + axis]
            addresses[len(strides) - 1] = tensor[0] + first * strides[-1]
        status = layout.fill(b, start, model[slots.WEIGHTS], addresses.__getitem__)
        arguments: list[Index] = [
            b.convert(words.address, int64),
            length,
            len(tensors),
            *(items * s for s in strides),
        ]
        each_piece = b.address_of(symbol_for(scheduler.EachPiece(), self.target))
        entry: list[Index] = [
            scheduler.STEP_HEADER + len(arguments),
            each_piece,
            pieces,
            _TOO_MUCH,
            1,
            pieces,
            *arguments,
        ]
        step = b.stack(int64, len(entry))
        for index, item in enumerate(entry):
            step[index] = item
        table, size = (
            b.select(pieces > 0, step.address, words.address),
            b.select(pieces > 0, len(entry), length),
        )
        walk = symbol_for(scheduler.Walk(), self.target)
        b.call(walk, model + slots.POOL, table, status + BASES, size, layout.between, threads)
        model[slots.FAILURE] = (status[1] - b.convert(words.address, int64)) // 8
        model[slots.FAILURE + 1], model[slots.FAILURE + 2] = status[2], status[3]
        refuse(b, status[0].eq(BAD_INDEX), Status.BAD_INDEX)
        refuse(b, status[0].ne(0), Status.ZERO_DIVISOR)
        b.leave(Status.OK)
        return b

    def _workspace(self, b: Builder, model: Ptr, size: Val) -> Val:
        with b.when(size > model[slots.WORK_SIZE]):
            unmap(b, model[slots.WORK], model[slots.WORK_SIZE])
            model[slots.WORK] = mapped(b, size + size // 4)
            model[slots.WORK_SIZE] = b.select(model[slots.WORK].eq(0), 0, size + size // 4)
            refuse(b, model[slots.WORK].eq(0), Status.NO_MEMORY)
        return model[slots.WORK]
