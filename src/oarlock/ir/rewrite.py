"""The one driver of graph rewrites."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeAlias

from oarlock.ir.graph import Graph, Node, Value, origin

MAX_SWEEPS = 12


class Uses:
    """Tells a rule whether it may absorb a value, or would only compute it twice."""

    original: Node
    """The node of `graph` that is being rewritten."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.counts: Counter[Value] = Counter()

    def single(self, value: Value) -> bool:
        return self.counts[value] <= 1


Rule: TypeAlias = Callable[[Node, Uses], Value | None]
"""Returns what replaces the node's one result, or None. The node's inputs are already rewritten."""


def rewrite(graph: Graph, rules: Sequence[Rule]) -> Graph:
    """Sweeps the graph, inputs first, until no rule fires."""
    with graph.premises.collecting():
        for _ in range(MAX_SWEEPS):
            swept = _sweep(graph, rules)
            if swept.outputs == graph.outputs:
                break
            graph = swept
    return graph


def _sweep(graph: Graph, rules: Sequence[Rule]) -> Graph:
    replaced: dict[Value, Value] = {}
    uses = Uses(graph)
    for old in graph.nodes:
        uses.original = old
        inputs = tuple(replaced.get(value, value) for value in old.inputs)
        node = old if inputs == old.inputs else old.with_inputs(*inputs)
        for before, after in zip(old.outputs, _apply(rules, node, uses), strict=True):
            replaced[before] = after
            uses.counts[after] += len(graph.users.get(before, ()))
    return Graph(graph.inputs, tuple(replaced.get(value, value) for value in graph.outputs), graph.premises)


def _apply(rules: Sequence[Rule], node: Node, uses: Uses) -> tuple[Value, ...]:
    token = origin.set(node.origin)
    try:
        for rule in rules:
            if (result := rule(node, uses)) is not None:
                _verify(rule, node.outputs[0], result)
                return (result,)
        return node.outputs
    finally:
        origin.reset(token)


def _verify(rule: Rule, before: Value, after: Value) -> None:
    """Symbolic sizes may be spelled differently, since guards make them equal; all else must be kept."""
    kept = (before.dtype, before.ndim) == (after.dtype, after.ndim) and all(
        a == b for a, b in zip(before.shape, after.shape, strict=True) if isinstance(a + b, int)
    )
    assert kept, f"{rule.__name__} turned {before} into {after}"
