"""Builds a kernel for a device, where many work items each take a few units."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from oarlock.backends.common.kernels.base import KernelBuilder
from oarlock.backends.common.plan import KernelRecipe
from oarlock.backends.common.views import Home, Located
from oarlock.codegen.builder import INDEX, Builder
from oarlock.codegen.target import Target
from oarlock.codegen.values import ADDRESS, Index, Ptr, Val
from oarlock.ir.dims import Dim
from oarlock.ir.dtypes import int8, int64

GROUP = 64
"""Work items that are launched together."""
# A device's table starts with the scratch that each work item has, and then each home's offset in the run's memory.
SCRATCH_SIZE, HOMES = 0, 1
# Words of a step. A device's table gives the number of work items where the CPU's gives the pieces.
CODE, UNITS, CYCLES, PARTS, WORKERS, ARGUMENTS = range(1, 7)


class DeviceBuilder(KernelBuilder):
    """A kernel takes the weights, the run's memory, the table, and its step's position in the table."""

    def __init__(self, name: str, target: Target, arguments: int, parts: Dim) -> None:
        Builder.__init__(self, name, [ADDRESS, ADDRESS, ADDRESS, int64], target)
        self._weights, self._memory = (Ptr(address, int8) for address in self.parameters[:2])
        self._table, self._position = Ptr(self.parameters[2], int64), self.parameters[3]
        self._item = self.work_item()
        self._step = self._table + self._position
        self._take_arguments(self._step + ARGUMENTS, arguments)
        self._parts = self.max(parts, 1)

    def work_item(self) -> Val:
        return self.emit("work_item", INDEX)

    def locate(self, place: Located) -> None:
        home = self.index(place.home)
        own = self.select(home.eq(Home.SCRATCH), self._item * self._table[SCRATCH_SIZE], 0)
        in_memory = self._memory + (self._table[home + HOMES] + own)
        start = self.select(home.eq(Home.WEIGHTS), self._weights.address, in_memory.address)
        self._starts[place] = Ptr(start, int8) + place.offset

    def units(self) -> Iterator[Val]:
        """Neighbouring work items take neighbouring parts of a unit, or where it has one, neighbouring units."""
        workers = self._step[WORKERS]
        tasks = self.select(self._item < workers, self._step[UNITS] * self._parts, 0)
        for task in self.loop(self._item, tasks, workers):
            self._part = task % self._parts
            yield task // self._parts

    def share(self, count: Dim) -> tuple[Val, Val]:
        return (
            (self.index(0), self.index(count)) if self._parts.constant == 1 else (self._part, self._part + 1)
        )

    def spread(self, count: Dim) -> Iterator[Val]:
        return self.loop(*self.share(count))

    def fail(self, reason: int, *numbers: Index) -> None:
        """Later steps still run, and check for themselves. Of one step's failures, any may be the one reported."""
        status = (self._memory + self._table[HOMES + Home.STATUS]).to(int64)
        with self.when(status[0].eq(0)):
            for index, number in enumerate((reason, self._position, *numbers)):
                status[index] = number
        self.leave()


@dataclass(frozen=True)
class DeviceRecipe:
    recipe: KernelRecipe

    def build(self, name: str, target: Target) -> Builder:
        parts = self.recipe.kernel.work(target).parts
        return self.recipe.emit(DeviceBuilder(name, target, self.recipe.arguments, parts))
