"""A graph compiled for a device, and its runs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock.backends import Backend, Executable
from oarlock.backends.common.lowering import lacks_kernel
from oarlock.backends.common.sizing import REMEMBERED_SHAPES, Form, Shapes, Sized, Sizer, raise_failure
from oarlock.backends.common.steps import buffer_of, views_in
from oarlock.backends.common.views import Home
from oarlock.backends.device import builder as words
from oarlock.backends.device.builder import GROUP, DeviceRecipe
from oarlock.backends.device.driver import Driver, Launch
from oarlock.backends.device.lowering import planned
from oarlock.codegen.jit import Library
from oarlock.codegen.target import for_level
from oarlock.ir.dtypes import FLOATS, Array, float64
from oarlock.ir.graph import Graph, Node

ALIGNMENT = 256
MOST_WORKERS = 1 << 20
SCRATCH_BYTES = 64 << 20
"""A step that needs scratch has no more work items than fit in this."""


class _Run(NamedTuple):
    """All that one set of input shapes decides."""

    offsets: list[int]
    """Of each input and output in the run's memory, which starts with the status."""
    outputs: Shapes
    header: int
    """Words before the first step of the table."""
    queue: Callable[[], None]
    launches: int


class DeviceExecutable:
    """Runs take turns on a device, so one block of its memory serves them all."""

    def __init__(self, graph: Graph, driver: Driver) -> None:
        graph, self.steps, plan = planned(graph, driver.target)
        self.driver, self._starts, self._types = driver, plan.starts, [value.dtype for value in graph.outputs]
        form = Form.of(graph, plan)
        self._measure = Library([form.measure], for_level("native"))
        self._sized_for = Sizer(graph, plan, form, self._measure.addresses[0], range(len(form.recipes)))
        self._needs_scratch = [
            any(buffer_of(view).home == Home.SCRATCH for view in views_in(step.kernel)) for step in self.steps
        ]
        weights = np.zeros(plan.weights_size + 1, np.uint8)
        plan.pack_weights(weights)
        with driver.in_turn():
            self._kernels = driver.load(list(map(DeviceRecipe, form.recipes)))
            self._weights = self._holding(weights)
        self._forget()

    def _forget(self) -> None:
        self._memory, self._room = None, 0
        self._runs: dict[Shapes, _Run] = {}

    def _holding(self, array: Array) -> Any:
        memory = self.driver.allocate(array.nbytes)
        self.driver.upload(memory, 0, array)
        return memory

    def run(self, arrays: Sequence[Array], threads: int | None) -> list[Array] | None:
        driver, shapes, status = self.driver, tuple(array.shape for array in arrays), np.zeros(4, np.int64)
        with driver.in_turn():
            if (run := self._runs.get(shapes)) is None:
                if (sized := self._sized_for(shapes)) is None:
                    return None
                self._runs[shapes] = run = self._prepared(sized, arrays)
            for array, offset in zip([status, *arrays], [0, *run.offsets], strict=False):
                if array.size:
                    driver.upload(self._memory, offset, array)
            run.queue()
            driver.launched += run.launches
            results = list(map(np.empty, run.outputs, self._types))
            for array, offset in zip([status, *results], [0, *run.offsets[len(arrays) :]], strict=True):
                if array.size:
                    driver.download(self._memory, offset, array)
        reason, position, index, size = status.tolist()
        if reason:
            raise_failure(self.steps, self._starts, reason, position - run.header, index, size)
        return results

    def _prepared(self, sized: Sized, arrays: Sequence[Array]) -> _Run:
        table, header = sized.table.copy(), words.HOMES + Home.ARRAYS + len(arrays) + len(self._types)
        launches, scratch = [], 0
        for start, needs_scratch in zip(self._starts, self._needs_scratch, strict=True):
            code, units, cycles, parts = table[start + words.CODE : start + words.WORKERS].tolist()
            most = max(SCRATCH_BYTES // sized.scratch, 1) if needs_scratch else MOST_WORKERS
            table[start + words.WORKERS] = workers = min(units * parts, most)
            if workers > 0 and cycles > 0:
                launches.append(Launch(self._kernels[code], -(-workers // GROUP), header + start))
                scratch = max(scratch, workers * sized.scratch * needs_scratch)
        sizes = [ALIGNMENT, sized.arena, scratch, *(array.nbytes for array in arrays)]
        sizes += [
            math.prod(shape) * dtype.itemsize for shape, dtype in zip(sized.outputs, self._types, strict=True)
        ]
        arena, scratch, *offsets, end = itertools.accumulate(
            -(-size // ALIGNMENT) * ALIGNMENT for size in sizes
        )
        if end > self._room:
            self._forget()
            self._memory, self._room = self.driver.allocate(end + end // 8), end + end // 8
        if len(self._runs) >= REMEMBERED_SHAPES:
            self._runs.clear()
        homes = {Home.WEIGHTS: 0, Home.ARENA: arena, Home.SCRATCH: scratch, Home.STATUS: 0}
        head = np.array([sized.scratch, *(homes[home] for home in sorted(homes)), *offsets], np.int64)
        queue = self.driver.record(
            launches, self._weights, self._memory, self._holding(np.append(head, table))
        )
        return _Run(offsets, sized.outputs, header, queue, len(launches))

    def shrink(self) -> None:
        with self.driver.in_turn():
            self._forget()


class Device(Backend):
    driver: Driver

    def declines(self, node: Node) -> str | None:
        types = [value.dtype for value in (*node.inputs, *node.outputs)]
        # A power of integers is taken in float64.
        takes_float64 = float64 in types or (node.op.name == "elementwise_pow" and types[0] not in FLOATS)
        if takes_float64 and not self.driver.has_float64:
            return f"{self.driver.name} has no float64"
        return lacks_kernel(node)

    def prepare(self, graph: Graph) -> Executable:
        return DeviceExecutable(graph, self.driver)
