"""The places where a mask is true."""

from __future__ import annotations

from dataclasses import dataclass

from oarlock.backends.common.context import Context
from oarlock.backends.common.kernels.base import Kernel, KernelBuilder, Work
from oarlock.backends.common.rules import lowers
from oarlock.backends.common.views import View
from oarlock.codegen.target import Target
from oarlock.ir.dtypes import int64
from oarlock.ir.graph import Node
from oarlock.ops.counted import positions


@dataclass(frozen=True)
class Positions(Kernel):
    mask: View
    places: View
    count: View

    def work(self, target: Target) -> Work:
        return Work(1, self.mask.shape[0] * 2 + 1)

    def emit(self, b: KernelBuilder) -> None:
        (length,) = self.mask.shape
        for _ in b.units():
            found = b.var(0)
            for place in b.loop(length):
                # Every place is written, and kept by moving on, so nothing branches on the data.
                b.at(self.places, found.value)[0] = place
                found.value = found.value + b.convert(b.at(self.mask, place)[0], int64)
            for rest in b.loop(found.value, length):
                b.at(self.places, rest)[0] = 0
            b.at(self.count)[0] = found.value


@lowers(positions)
def _positions(context: Context, node: Node) -> None:
    places, count = (context.allocate(value, range(value.ndim)) for value in node.outputs)
    context.add(Positions(context.plain(node.inputs[0]), places, count))
