"""Times each step of a compiled graph, beside the most that the cores can do."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Sequence
from dataclasses import dataclass
from operator import call
from typing import NamedTuple

import numpy as np

from oarlock.backends.common.steps import Step, buffer_of, views_in
from oarlock.backends.common.views import Home
from oarlock.backends.cpu.executable import CpuExecutable
from oarlock.backends.cpu.kernels.chain import Chain
from oarlock.backends.cpu.pool import pool
from oarlock.codegen.builder import Builder
from oarlock.codegen.jit import Library
from oarlock.codegen.target import Target
from oarlock.codegen.values import ADDRESS, Ptr
from oarlock.ir.dims import Evaluator
from oarlock.ir.dtypes import Array, float32, int64


class StepProfile(NamedTuple):
    kernel: str
    shape: tuple[int, ...]
    """Of its output, in the order of memory."""
    layers: tuple[str, ...]
    seconds: float
    flops: int
    bytes: int
    """Read or written outside the threads' scratch memory, each counted once."""
    place: str = "cpu"


class Timed(NamedTuple):
    steps: list[StepProfile]
    threads: int
    """That worked on each step."""
    items: int | None
    """Where each thread takes its own items of the batch: how many the steps were timed on."""


def timed(
    executable: CpuExecutable, arrays: Sequence[Array], threads: int | None, runs: int, may_split: bool
) -> Timed:
    """Takes the median of whole runs, so each step finds the caches as it would in use."""
    route = executable.route(tuple(array.shape for array in arrays), pool().ready(threads), may_split)
    assert route is not None
    sized, items = route.legs[0].sized, route.items
    workers, arrays = (
        1 if items else route.legs[0].layout.threads,
        [a[:items] if items else a for a in arrays],
    )
    tables, times = [*np.split(sized.table, executable.starts[1:]), sized.table[:0]], []
    legs, memory = (
        [executable.leg(sized, table, workers) for table in tables],
        (*arrays, *map(call, route.makers)),
    )
    block = executable.workspaces.take(legs[0].size)
    for _ in range(runs):
        stamps = [time.perf_counter()]
        for leg in legs:
            executable.walk(leg, memory, block)
            stamps.append(time.perf_counter())
        times.append(np.diff(stamps))
    executable.workspaces.give_back(block)
    *medians, overhead = np.median(times, 0)
    evaluate = executable.evaluator(arrays)
    steps = [
        _described(step, max(seconds - overhead, 1e-7), evaluate)
        for step, seconds in zip(executable.steps, medians, strict=False)
    ]
    return Timed(steps, workers, items)


def _described(step: Step, seconds: float, evaluate: Evaluator) -> StepProfile:
    kernels = [link.stage for link in step.kernel.links] if isinstance(step.kernel, Chain) else [step.kernel]
    last = kernels[-1]
    out = next(views_in(getattr(last, "sink", last)))
    moved = {
        (buffer, view.offset): min(evaluate(buffer.size), evaluate(view.size) * view.dtype.itemsize)
        for view in views_in(step.kernel)
        if (buffer := buffer_of(view)).home != Home.SCRATCH
    }
    name = " > ".join(type(kernel).__name__ for kernel in kernels)
    shape = tuple(map(evaluate, out.shape))
    return StepProfile(name, shape, step.origins, seconds, evaluate(step.flops), sum(moved.values()))


@dataclass(frozen=True)
class _Burn:
    """Independent multiply-adds in registers, and nothing else."""

    chains: int

    def build(self, name: str, target: Target) -> Builder:
        b = Builder(name, [ADDRESS, int64], target)
        memory, lanes = Ptr(b.parameters[0], float32), target.lanes(float32)
        factor, sums = b.load(memory, lanes), [b.var(b.load(memory + i, lanes)) for i in range(self.chains)]
        for _ in b.loop(b.parameters[1]):
            for total in sums:
                total.value = b.fma(total.value, factor, factor)
        for index, total in enumerate(sums):
            b.store(memory + index * lanes, total.value)
        return b


def peak_flops(target: Target) -> float:
    """Of one core, in float32."""
    chains, turns, lanes = target.registers * 3 // 4, 500_000, target.lanes(float32)
    library, memory = Library([_Burn(chains)], target), np.zeros(chains * lanes, float32)
    burn = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(library.addresses[0])

    def seconds() -> float:
        start = time.perf_counter()
        burn(memory.ctypes.data, turns)
        return time.perf_counter() - start

    return 2 * chains * lanes * turns / min(seconds() for _ in range(10))
