"""Running sums, products and extremes."""

from __future__ import annotations

from dataclasses import dataclass

from oarlock.backends.common.context import Context
from oarlock.backends.common.kernels.base import Kernel, KernelBuilder, Work
from oarlock.backends.common.kernels.formula import PLAIN, extreme
from oarlock.backends.common.rules import lowers
from oarlock.backends.common.views import View
from oarlock.codegen import vmath
from oarlock.codegen.target import Target
from oarlock.codegen.values import Index, Val
from oarlock.ir.dims import ceil_div, product
from oarlock.ir.graph import Node
from oarlock.ops.scans import scan


def _logaddexp(x: Val, y: Val) -> Val:
    b = x.builder
    gap = b.select(x.eq(y), 0, b.math("fabs", x - y))
    return extreme("max", x, y) + b.math("log", vmath.exp(-gap) + 1)


_STEPS = {
    "sum": PLAIN["add"],
    "prod": PLAIN["multiply"],
    "max": PLAIN["maximum"],
    "min": PLAIN["minimum"],
    "logsumexp": _logaddexp,
}


@dataclass(frozen=True)
class Scan(Kernel):
    """Along the middle axis of dense views of three. Each lane of a vector follows a line of its own."""

    source: View
    out: View
    kind: str

    def _lanes(self, target: Target) -> int:
        return 1 if self.out.shape[2] == 1 else target.lanes(self.out.dtype)

    def work(self, target: Target) -> Work:
        outer, length, inner = self.out.shape
        units = outer * ceil_div(inner, self._lanes(target))
        return Work(units, units * length * 4)

    def emit(self, b: KernelBuilder) -> None:
        (outer, length, inner), lanes = self.out.shape, self._lanes(b.target)
        for unit in b.units():
            row, block = b.unravel(unit, (outer, ceil_div(inner, lanes)))
            count: Index = 1 if lanes == 1 else b.index(inner) - block * lanes
            total = b.var(b.load(b.at(self.source, row, 0, block * lanes), lanes, count))
            b.store(b.at(self.out, row, 0, block * lanes), total.value, count)
            for step in b.loop(1, length):
                term = b.load(b.at(self.source, row, step, block * lanes), lanes, count)
                total.value = _STEPS[self.kind](total.value, term)
                b.store(b.at(self.out, row, step, block * lanes), total.value, count)


@lowers(scan)
def _scan(context: Context, node: Node) -> None:
    (x,), axis = node.inputs, node.attrs["axis"]
    shape = (product(x.shape[:axis]), x.shape[axis], product(x.shape[axis + 1 :]))
    source = context.plain(x).reshaped(shape)
    if source is None or not source.is_contiguous(-1):
        source = context.copied(context.view(x)).reshaped(shape)
    context.views[node.outputs[0]] = whole = View.new(x.dtype, x.shape)
    out = whole.reshaped(shape)
    assert source and out
    context.add(Scan(source, out, node.attrs["kind"]))
