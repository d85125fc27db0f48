"""Which function lowers which operator. An operator with none is replaced by its decomposition."""

from __future__ import annotations

from collections.abc import Callable

from oarlock.backends.common.context import Context
from oarlock.compiler.fusion import Group
from oarlock.ir.graph import Node, Operation

Anchored = Callable[[Context, Group, Node], None]
Plain = Callable[[Context, Node], None]

ANCHORS: dict[Operation, Anchored] = {}
"""For operators whose kernels finish with a formula."""
OTHERS: dict[Operation, Plain] = {}


def anchors(*ops: Operation) -> Callable[[Anchored], Anchored]:
    def register(function: Anchored) -> Anchored:
        ANCHORS.update(dict.fromkeys(ops, function))
        return function

    return register


def lowers(*ops: Operation) -> Callable[[Plain], Plain]:
    def register(function: Plain) -> Plain:
        OTHERS.update(dict.fromkeys(ops, function))
        return function

    return register
