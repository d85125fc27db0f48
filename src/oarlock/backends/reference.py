"""The `reference` place: each operator's NumPy definition, with no rewrite. Slow, and the measure of the rest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oarlock.backends import Backend
from oarlock.ir.dtypes import Array
from oarlock.ir.graph import Graph, Node
from oarlock.ops.base import interpret


@dataclass(frozen=True)
class Interpreter:
    graph: Graph

    def run(self, arrays: Sequence[Array], threads: int | None) -> list[Array] | None:
        if (evaluate := self.graph.evaluator_for(array.shape for array in arrays)) is None:
            return None
        feeds = {value.name: array for value, array in zip(self.graph.inputs, arrays, strict=True)}
        return [np.array(result, order="C") for result in interpret(self.graph.outputs, feeds, evaluate)]

    def shrink(self) -> None:
        """It keeps no working memory."""


class Reference(Backend):
    def declines(self, node: Node) -> None:
        """Every operator has a definition."""

    def prepare(self, graph: Graph) -> Interpreter:
        return Interpreter(graph)
