"""An executable for one set of shapes, as eager mode calls it: many times, and with little time to spare."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from operator import call

import numpy as np

from oarlock.backends.common.kernels.maps import Map, RowMap
from oarlock.backends.common.sizing import Shapes, Sized
from oarlock.backends.common.steps import buffer_of, views_in
from oarlock.backends.common.views import Home
from oarlock.backends.cpu import quotas
from oarlock.backends.cpu.executable import CpuExecutable
from oarlock.backends.cpu.kernels.together import Together
from oarlock.backends.cpu.memory import Block, Recycler, Workspaces, data_of_item
from oarlock.backends.cpu.pool import pool, usable_cores
from oarlock.backends.cpu.scheduler import busy_steps, run_alone
from oarlock.codegen.builder import Builder
from oarlock.codegen.jit import Library
from oarlock.codegen.target import CACHE_LINE, Target, current
from oarlock.codegen.values import ADDRESS, Ptr
from oarlock.ir.dtypes import Array, int64

SHORT_CYCLES, SHORT_BYTES, SHORT_ARRAYS = 30_000, 1 << 20, 60
"""A run within all these is made by the calling thread alone, which keeps the GIL."""
FEW_STEPS = 4
"""For so few, cutting a batch into pieces takes longer than it saves."""

# A training step drops all its tensors and makes them again, so it needs far more room than a model's outputs do.
_KEPT = quotas.memory() // 8
recycled = Recycler(64 << 10, _KEPT).array


class _Shared(Workspaces):
    """The call that needs the most may come only once in a long step."""

    def _generous(self) -> int:
        return _KEPT


_workspaces = _Shared(usable_cores())


@dataclass(frozen=True)
class _Enter:
    """Runs a table on a tuple of arrays, and returns the status. A job lists the table, its length, the count of
    arrays, and the first three bases."""

    def build(self, name: str, target: Target) -> Builder:
        b = Builder(name, [ADDRESS, ADDRESS], target, int64)
        job, arrays = (Ptr(address, int64) for address in b.parameters)
        bases, status = b.stack(int64, Home.ARRAYS + SHORT_ARRAYS), b.stack(int64, 4)
        for home in (Home.WEIGHTS, Home.ARENA, Home.SCRATCH):
            bases[int(home)] = job[3 + int(home)]
        bases[int(Home.STATUS)], status[0] = b.convert(status.address, int64), 0
        for index in b.loop(job[2]):
            bases[index + int(Home.ARRAYS)] = data_of_item(arrays, index)
        for step in busy_steps(b, b.pointer(job[0], int64), job[1], bases):
            run_alone(b, step, bases, b.index(0), step[2])
        b.leave(status[0])
        return b


@cache
def _entrance() -> tuple[Callable[[object, object], int], Block, Library]:
    """The GIL makes the one block of working memory safe to share."""
    library = Library([_Enter()], current())
    prototype = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.py_object)
    return prototype(library.addresses[0]), Block(SHORT_BYTES + CACHE_LINE), library


class Binding:
    """Nothing is checked again. Each array that is `touched` must lie in memory as the first ones did."""

    def __init__(self, executable: CpuExecutable, sized: Sized, shapes: Shapes) -> None:
        inputs, self._shapes = len(shapes), shapes
        executable.workspaces = _workspaces
        self._executable, self._sized, self._inputs = executable, sized, inputs
        self._homes = [{buffer_of(view).home for view in views_in(step.kernel)} for step in executable.steps]
        self.touched = [any(Home.ARRAYS + at in homes for homes in self._homes) for at in range(inputs)]
        self._may_split = len(executable.steps) > FEW_STEPS
        self.is_short = (
            sized.cycles <= SHORT_CYCLES
            and sized.arena + sized.scratch <= SHORT_BYTES
            and inputs + len(sized.outputs) <= SHORT_ARRAYS
        )
        types = zip(sized.outputs, executable.output_types, strict=True)
        self.makers = [partial(np.empty if self.is_short else recycled, *type_) for type_ in types]
        """Of the outputs."""
        if self.is_short:
            self._enter, block, _ = _entrance()
            table, memory = sized.table, block.address
            job = table.ctypes.data, len(table), inputs + len(self.makers), executable.weights.address
            self._job = (ctypes.c_int64 * 6)(*job, memory, memory + sized.arena)
            self._address = ctypes.c_void_p(ctypes.addressof(self._job))

    def fill(self, arrays: tuple[Array, ...]) -> None:
        """Takes the inputs and then the outputs. A short run that fails is repeated, to find out why."""
        if not self.is_short or self._enter(self._address, arrays):
            route = self._executable.route(self._shapes, pool().ready(None), self._may_split)
            assert route
            self._executable.follow(route, arrays)

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        makers = self.makers
        results = [makers[0]()] if len(makers) == 1 else list(map(call, makers))
        if not self.is_short or self._enter(self._address, (*arrays, *results)):
            self.fill((*arrays, *results))
        return results

    def may_overwrite(self, source: int, output: int) -> bool:
        """Whether an output may be written over an input of its type: each element is read for the last time first."""
        old, new = Home.ARRAYS + source, Home.ARRAYS + self._inputs + output
        first = next((at for at, homes in enumerate(self._homes) if new in homes), None)
        if first is None or any(old in homes for homes in self._homes[first + 1 :]):
            return False
        kernel = self._executable.steps[first].kernel
        if old not in self._homes[first]:
            return True
        if isinstance(kernel, Together):
            sinks = kernel.sinks
        elif isinstance(kernel, Map | RowMap) and type(kernel) in (Map, RowMap):
            sinks = (kernel.sink,)
        else:
            return False
        writer = next(at for at, sink in enumerate(sinks) if buffer_of(sink.out).home == new)
        views = [(at, view) for at, sink in enumerate(sinks) for view in sink.views]
        places = {(v.offset, v.strides, v.repeats) for _, v in views if buffer_of(v).home in (old, new)}
        return len(places) == 1 and all(at <= writer for at, view in views if buffer_of(view).home == old)
