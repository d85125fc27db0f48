"""Builds programs straight from operator functions, and runs them between guard pages."""

import ctypes
import dataclasses
import mmap
from functools import partial
from unittest import mock

import numpy as np

from oarlock.backends.common.steps import views_in
from oarlock.backends.common.views import Home
from oarlock.backends.cpu import executable, planning
from oarlock.backends.cpu.kernels.chain import Chain
from oarlock.backends.cpu.pool import pool
from oarlock.backends.cpu.scheduler import STATUS_WORDS
from oarlock.backends.reference import Interpreter
from oarlock.codegen import target as targets
from oarlock.formats.program import Instruction, Program, TensorSpec, Variable
from oarlock.ir.graph import constant
from oarlock.ops.spelling import Entry
from oarlock.runtime.model import Model
from tests.devices import FencedDevice


def program(function, *inputs, results=1):
    """Each input is a shape, with None for an open size, or a shape and a type."""
    typed = [item if len(item) == 2 and isinstance(item[0], tuple) else (item, "float32") for item in inputs]
    specs = [TensorSpec(f"x{index}", shape, np.dtype(dtype)) for index, (shape, dtype) in enumerate(typed)]

    def call(xs):
        made = function(*xs)
        return tuple(made) if results > 1 else made

    names = [f"y{index}" for index in range(results)]
    step = Instruction("test", Entry(call), {"xs": [Variable(spec.name) for spec in specs]}, names)
    return Program("test model", specs, [], [step], [(name, name) for name in names])


def model(function, *inputs, results=1, place="cpu", threads=None):
    return Model(program(function, *inputs, results=results), place, threads)


def noise(*shape, dtype="float32", seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def weights(*shape, seed=1):
    return constant(noise(*shape, seed=seed) / np.float32(np.sqrt(np.prod(shape[1:]))))


def target_named(name):
    """ "wide" has AVX-512's lanes and registers on this CPU's instructions, so its tiles run anywhere."""
    if name == "wide":
        return dataclasses.replace(targets.for_level("native"), level="avx512", vector_bytes=64, registers=32)
    return targets.for_level(name)


def fenced(shape, dtype, at_end):
    """An array that touches an inaccessible page, before its first byte or after its last."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    room = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), np.uint8)
    memory[:] = 0xFF  # NaN, so that reading what was never written shows.
    for page in (0, room + mmap.PAGESIZE):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + page), mmap.PAGESIZE, 0) == 0
    start = mmap.PAGESIZE + (room - size if at_end else 0)
    return memory[start : start + size].view(dtype).reshape(shape)


class FencedFrame:
    """Stands in for a frame, and gives every single buffer its own fenced memory."""

    def __init__(self, compiled, arrays, threads, at_end):
        evaluate = compiled.evaluator(arrays)
        self.status, self.threads = np.zeros(STATUS_WORDS, np.int64), threads
        self.memory, rows = (
            [],
            [[0, 0, 0, self.status.ctypes.data, *(a.ctypes.data for a in arrays)] for _ in range(threads)],
        )
        for buffer, private, data in compiled.buffers:
            for thread, row in enumerate(rows):
                if private or thread == 0:
                    self.memory.append(fenced((evaluate(buffer.size),), np.uint8, at_end))
                    if data is not None:
                        self.memory[-1][:] = np.frombuffer(data.tobytes(), np.uint8)
                row.append(self.memory[-1].ctypes.data)
        self.bases = np.array(rows, np.int64)

    def walk(self, table):
        bases = self.bases
        pool().walk(
            pool().address, table.ctypes.data, bases.ctypes.data, len(table), bases.shape[1], self.threads
        )
        assert self.status[0] == 0


class Compiled(executable.CpuExecutable):
    """Compiled so that each buffer has a base address of its own."""

    def __init__(self, graph, target):
        self.buffers, planner = [], planning.Plan

        def separately(steps, *rest):

            first = Home.ARRAYS + len(graph.inputs) + len(graph.outputs)
            for buffer in dict.fromkeys(view.buffer for step in steps for view in views_in(step.kernel)):
                if buffer.home < Home.ARRAYS:
                    self.buffers.append((buffer, buffer.home == Home.SCRATCH, buffer.data))
                    buffer.home = first + len(self.buffers) - 1
            return planner(steps, *rest)

        with mock.patch.object(planning, "Plan", separately):
            super().__init__(graph, target)

    def run_fenced(self, arrays, threads, at_end):
        sized = self.sized_for(tuple(array.shape for array in arrays))
        assert sized, "a guard failed"
        types = [(a.shape, a.dtype) for a in arrays] + list(
            zip(sized.outputs, self.output_types, strict=True)
        )
        memory = [fenced(*type_, at_end) for type_ in types]
        for copy, array in zip(memory, arrays, strict=False):
            copy[...] = array
        FencedFrame(self, memory, pool().ready(threads), at_end).walk(sized.table)
        return memory[len(arrays) :]


def kernels_of(compiled):
    """The names of the kernels, with a chain's stages after it."""
    names = []
    for step in compiled.steps:
        stages = [link.stage for link in step.kernel.links] if isinstance(step.kernel, Chain) else []
        names += [type(kernel).__name__ for kernel in (step.kernel, *stages)]
    return names


def assert_close(result, expected, tolerance=2e-5):
    """Floats are held to a share of the largest finite value, and all else must be equal."""
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind in "iub":
        np.testing.assert_array_equal(result, expected)
        return
    result, expected = result.astype(np.float64), expected.astype(np.float64)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance * scale)


def check(function, inputs, feeds, target, results=1, tolerance=2e-5):
    """Compiled code must give the reference's results on every feed: as planned, and with every buffer fenced."""
    source = program(function, *inputs, results=results)
    graph = source.trace()

    def compiled(graph):
        """The devices' kernels do not vary with the CPU, so they are checked beside one target only."""
        device = FencedDevice(graph) if target == targets.for_level("native") else None
        return executable.CpuExecutable(graph, target), Compiled(graph, target), device

    planned, separate, device = compiled(graph)
    for arrays in feeds:
        arrays = [np.require(array, requirements="C") for array in arrays]
        if (expected := Interpreter(graph).run(arrays, 1)) is None:
            # These shapes change the graph's structure.
            graph = source.trace(
                {spec.name: array for spec, array in zip(source.inputs, arrays, strict=True)}
            )
            planned, separate, device = compiled(graph)
            expected = Interpreter(graph).run(arrays, 1)
        runs = [
            separate.run_fenced(arrays, 1, False),
            separate.run_fenced(arrays, 2, True),
            planned.run(arrays, 2),
            *(device.run(arrays, partial(fenced, at_end=at_end)) for at_end in (False, True) if device),
        ]
        for outputs in runs:
            for result, answer in zip(outputs, expected, strict=True):
                assert_close(result, answer, tolerance)
    return kernels_of(planned)
