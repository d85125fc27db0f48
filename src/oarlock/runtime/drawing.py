"""Runs a graph that draws random numbers: each draw becomes an input that is filled anew for every run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from oarlock.backends import Executable
from oarlock.ir.dims import symbol
from oarlock.ir.dtypes import Array
from oarlock.ir.graph import Graph, Node, Value, substituted
from oarlock.ops.movement import narrow
from oarlock.ops.randomness import Draw, draw
from oarlock.ops.reshaping import reshape


def _drawn(**attrs: Any) -> Array:
    # Imported late, since most models draw nothing.
    from oarlock.runtime.generator import drawn

    return drawn(**attrs)


Draw.source = _drawn


@dataclass(frozen=True)
class Drawing:
    inner: Executable
    graph: Graph
    draws: Sequence[Node]

    def run(self, arrays: Sequence[Array], threads: int | None) -> list[Array] | None:
        if (evaluate := self.graph.evaluator_for(array.shape for array in arrays)) is None:
            return None
        fresh = []
        for node in self.draws:
            sized = {"shape": (evaluate(node.outputs[0].size),), "bound": evaluate(node.attrs["bound"])}
            fresh.append(draw.ref(**{**node.attrs, **sized}))
        return self.inner.run([*arrays, *fresh], threads)

    def shrink(self) -> None:
        self.inner.shrink()


def with_draws(graph: Graph, compiled: Callable[[Graph], Executable]) -> Executable:
    draws = sorted((node for node in graph.nodes if node.op is draw), key=lambda node: node.attrs["turn"])
    if not draws:
        return compiled(graph)
    lines, shaped = [], {}
    for number, (value,) in enumerate(node.outputs for node in draws):
        # An input's size is a number or a symbol of its own.
        size = value.size if isinstance(value.size, int) else symbol(f"draw{number}")
        lines.append(Value((size,), value.dtype, name=f"%draw{number}"))
        shaped[value] = reshape.to(narrow(lines[-1], 0, 0, value.size), value.shape)
    outputs = tuple(substituted(graph.outputs, shaped))
    return Drawing(compiled(Graph((*graph.inputs, *lines), outputs, graph.premises)), graph, draws)
