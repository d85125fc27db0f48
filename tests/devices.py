"""Runs the devices' kernels on the CPU, one work item after another, so that they need no device."""

import ctypes
import dataclasses
from unittest import mock

import numpy as np

from oarlock.backends.common.sizing import Form
from oarlock.backends.common.steps import views_in
from oarlock.backends.common.views import Home
from oarlock.backends.device import builder, lowering
from oarlock.backends.device.builder import DeviceBuilder, DeviceRecipe
from oarlock.codegen import target as targets
from oarlock.codegen.jit import Library
from oarlock.ir.dims import Evaluator


class _Pretended(targets.Target):
    is_device = True


HOST = _Pretended(
    *dataclasses.astuple(dataclasses.replace(targets.for_level("native"), level="sse2", vector_bytes=16))
)
ITEM_BITS = 24


class _HostBuilder(DeviceBuilder):
    """The work item's number arrives below the step's position."""

    def work_item(self):
        packed = self.parameters[3]
        self._position = packed >> ITEM_BITS
        return packed & (1 << ITEM_BITS) - 1


@dataclasses.dataclass(frozen=True)
class OnHost:
    recipe: DeviceRecipe

    def build(self, name, target):
        with mock.patch.object(builder, "DeviceBuilder", _HostBuilder):
            return self.recipe.build(name, target)


class HostKernels:
    def __init__(self, recipes):
        self._library = Library(map(OnHost, recipes), HOST)

    def launch(self, number, items, weights, memory, table, position):
        kernel = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)(self._library.addresses[number])
        for item in range(items):
            kernel(weights, memory, table, position << ITEM_BITS | item)


class FencedDevice:
    """A graph lowered for a device, with each buffer in memory of its own from `fenced`."""

    WORKERS = 3

    def __init__(self, graph):
        self.buffers, planner = {}, lowering.Plan

        def separately(steps, *rest):
            first = Home.ARRAYS + len(graph.inputs) + len(graph.outputs)
            for buffer in dict.fromkeys(view.buffer for step in steps for view in views_in(step.kernel)):
                if buffer.home < Home.ARRAYS:
                    buffer.home = first + len(self.buffers)
                    self.buffers[buffer] = buffer.data
            return planner(steps, *rest)

        with mock.patch.object(lowering, "Plan", separately):
            self.graph, self.steps, self.plan = lowering.planned(graph, HOST)
        self.form = Form.of(self.graph, self.plan)
        self.kernels = HostKernels(map(DeviceRecipe, self.form.recipes))

    def run(self, arrays, fenced):
        evaluate = Evaluator(self.graph.symbols(array.shape for array in arrays))
        results = [fenced(tuple(map(evaluate, value.shape)), value.dtype) for value in self.graph.outputs]
        memory = [fenced(array.shape, array.dtype) for array in arrays]
        for copy, array in zip(memory, arrays, strict=True):
            copy[...] = array
        for buffer, data in self.buffers.items():
            results.append(fenced((evaluate(buffer.size),), np.uint8))
            if data is not None:
                results[-1][:] = np.frombuffer(data.tobytes(), np.uint8)
        status, numbers = np.zeros(4, np.int64), iter(range(len(self.form.recipes)))
        head = [0, 0, 0, 0, *(array.ctypes.data for array in (status, *memory, *results))]
        words = [next(numbers) if hasattr(word, "kernel") else evaluate(word) for word in self.plan.table]
        table = np.array(head + words, np.int64)
        for position in len(head) + np.array(self.plan.starts, int):
            table[position + builder.WORKERS] = self.WORKERS
            if min(table[position + builder.UNITS : position + builder.WORKERS]) > 0:
                number = table[position + builder.CODE]
                self.kernels.launch(number, self.WORKERS + 1, 0, 0, table.ctypes.data, position)
        assert status[0] == 0
        return results[: len(self.graph.outputs)]
