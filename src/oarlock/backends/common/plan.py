"""Turns steps into what a run needs: memory offsets, code to compile, and a table of every step's arguments."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from oarlock.backends.common.kernels.base import Callee, Kernel, KernelBuilder, Passed
from oarlock.backends.common.steps import Step, Typical, buffer_of, rebuilt, views_in
from oarlock.backends.common.views import Buffer, Home, Located, View
from oarlock.codegen.builder import Builder
from oarlock.codegen.target import CACHE_LINE, Target
from oarlock.compiler.memory import share
from oarlock.ir.dims import Dim, Expr, maximum, round_up, symbol
from oarlock.ir.dtypes import Array
from oarlock.ops.arguments import ints

STAGGER = 5 * CACHE_LINE
"""Left between buffers, so that equal indices of neighbours fall in different cache sets."""


@dataclass(frozen=True)
class KernelRecipe:
    """A kernel with arguments in place of its buffers and symbolic sizes."""

    kernel: Kernel
    arguments: int
    places: tuple[Located, ...]

    def build(self, name: str, target: Target) -> Builder:
        return self.emit(KernelBuilder(name, target, self.arguments))

    def emit(self, b: KernelBuilder) -> Builder:
        for place in self.places:
            b.locate(place)
        self.kernel.emit(b)
        return b


Word = int | Expr | KernelRecipe
"""An entry of the table. A recipe stands for its code's address."""


class Plan:
    """The table holds, for each step: its length, its code, the four numbers of its `Work`, and its arguments."""

    def __init__(self, steps: Sequence[Step], target: Target, typical: Typical) -> None:
        self.offsets: dict[Buffer, Dim] = {}
        touched = [list(dict.fromkeys(map(buffer_of, views_in(step.kernel)))) for step in steps]

        def at_home(home: Home) -> list[list[Buffer]]:
            return [[buffer for buffer in buffers if buffer.home == home] for buffers in touched]

        self.weights = list(dict.fromkeys(buffer for buffers in at_home(Home.WEIGHTS) for buffer in buffers))
        (self.weights_size,) = ints([self._stack([buffer] for buffer in self.weights)])
        regions = share(at_home(Home.ARENA), lambda buffer: typical(buffer.size))
        self.arena_size = self._stack(region.buffers for region in regions)
        self.scratch_size = _largest(self._stack([buffer] for buffer in own) for own in at_home(Home.SCRATCH))
        self.table: list[Word] = []
        self.starts: list[int] = []
        for step in steps:
            code, *arguments = self._call(step.kernel)
            entry = [code, *step.kernel.work(target), *arguments]
            self.starts.append(len(self.table))
            self.table += [len(entry) + 1, *entry]

    def pack_weights(self, memory: Array) -> None:
        """Moves the weights to their offsets among `weights_size` bytes."""
        for buffer in self.weights:
            data, buffer.data, offset = buffer.data, None, self.offsets[buffer]
            assert data is not None and isinstance(offset, int)
            np.ndarray(data.shape, data.dtype, memory, offset)[...] = data

    def _stack(self, regions: Iterable[Sequence[Buffer]]) -> Dim:
        """Lays the regions end to end, and gives their total size."""
        end: Dim = 0
        for buffers in regions:
            self.offsets.update(dict.fromkeys(buffers, end))
            end += round_up(_largest(buffer.size for buffer in buffers), CACHE_LINE) + STAGGER
        return end

    def _call(self, kernel: Kernel) -> list[Word]:
        """The kernel's code, then its arguments."""
        arguments: list[Word] = []
        named: dict[Expr, Expr] = {}
        places: list[Located] = []

        def passed(size: Dim) -> Expr:
            arguments.append(size)
            return symbol(f"${len(arguments) - 1}")

        def abstract(field: Any) -> Any:
            if isinstance(field, Passed):
                return passed(int(field))
            if isinstance(field, int | str):
                return field
            if isinstance(field, Expr):
                return named.get(field) or named.setdefault(field, passed(field))
            if isinstance(field, Kernel):
                position = len(arguments)
                arguments.extend(self._call(field))
                return Callee(position)
            if isinstance(field, View):
                buffer = buffer_of(field)
                offset = self.offsets.get(buffer, 0) + field.offset * field.dtype.itemsize
                places.append(Located(passed(int(buffer.home)), passed(offset)))
                sizes = abstract((field.shape, field.strides, field.ring))
                return replace(
                    field, buffer=places[-1], offset=0, shape=sizes[0], strides=sizes[1], ring=sizes[2]
                )
            return rebuilt(field, abstract)

        abstracted = rebuilt(kernel, abstract)
        return [KernelRecipe(abstracted, len(arguments), tuple(places)), *arguments]


def _largest(sizes: Iterable[Dim]) -> Dim:
    return reduce(maximum, dict.fromkeys([0, *sizes]))
