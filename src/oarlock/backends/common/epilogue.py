"""Turns a fused group of nodes into a formula and its operands."""

from __future__ import annotations

from collections import Counter

from oarlock.backends.common.context import Context, Order
from oarlock.backends.common.kernels.formula import Term
from oarlock.backends.common.kernels.sink import Sink
from oarlock.backends.common.views import View
from oarlock.compiler.fusion import Group
from oarlock.compiler.sensitivity import is_step_function
from oarlock.ir.dtypes import FLOATS, working
from oarlock.ir.graph import Node, Value
from oarlock.ops.base import sizes
from oarlock.ops.elementwise import add, clip, multiply

LITERALS = (0, 1, -1, 2, 3, 6, 0.5)
"""These go into the code. Other numbers are operands, so that layers which differ only in them share code."""


def sink_for(context: Context, group: Group, order: Order) -> Sink:
    """Allocates the group's result. The sink's axes are in `order`."""
    return _Writer(context, group, order).sink()


def operands_of(group: Group) -> list[Value]:
    inner = {value for node in (*group.nodes, group.anchor) if node for value in node.outputs}
    return list(dict.fromkeys(value for node in group.nodes for value in node.inputs if value not in inner))


class _Writer:
    def __init__(self, context: Context, group: Group, order: Order) -> None:
        self.context, self.group, self.order = context, group, order
        self.uses = Counter(value for node in group.nodes for value in node.inputs)
        # A product is left unrounded only after a kernel, whose own rounding already differs from Paddle's.
        self.allows_fma = group.anchor is not None and not any(map(is_step_function, group.nodes))
        self.terms: list[Term] = []
        self.known: dict[Value, int] = {}
        self.operands: list[View] = []

    def sink(self) -> Sink:
        if anchor := self.group.anchor:
            self._put(anchor.outputs[0], Term("result", working(anchor.outputs[0].dtype)))
        self._term(self.group.result)
        out = self.context.allocate(self.group.result, self.order).picked(self.order)
        return Sink(out, tuple(self.terms), tuple(self.operands))

    def _view(self, value: Value) -> View:
        return self.context.view(value, self.order).expanded(self.group.result.shape).picked(self.order)

    def _put(self, value: Value, term: Term) -> int:
        self.terms.append(term)
        self.known[value] = len(self.terms) - 1
        return self.known[value]

    def _term(self, value: Value) -> int:
        if value in self.known:
            return self.known[value]
        if value.node in self.group.nodes:
            assert value.node
            return self._put(value, self._operation(value.node))
        if value.data is not None and value.size == 1 and value.data.item() in LITERALS:
            return self._put(value, Term("literal", value.dtype, detail=value.data.item()))
        if (node := value.made_by(sizes)) and value.size == 1:
            return self._put(value, Term("size", value.dtype, detail=node.attrs["elements"][0]))
        self.operands.append(self._view(value))
        return self._put(value, Term("operand", value.dtype, detail=len(self.operands) - 1))

    def _operation(self, node: Node) -> Term:
        dtype, inputs = node.outputs[0].dtype, node.inputs
        if node.op is add and dtype in FLOATS and self.allows_fma:
            for product, other in (inputs, inputs[::-1]):
                factors = product.made_by(multiply)
                if factors in self.group.nodes and factors and self.uses[product] == 1:
                    return Term("fma", dtype, tuple(map(self._term, (*factors.inputs, other))))
        detail = (node.attrs["low"], node.attrs["high"]) if node.op is clip else None
        return Term(node.op.name, dtype, tuple(map(self._term, inputs)), detail)
