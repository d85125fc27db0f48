"""Groups elementwise nodes, so that each group is one pass over memory or rides on the node before it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from oarlock.ir.graph import Graph, Node, Value
from oarlock.ops.elementwise import Elementwise

MAX_GROUP = 32
"""Nodes. It bounds a kernel's size and the operands that it streams."""


@dataclass(eq=False)
class Group:
    """Elementwise nodes with one result, and perhaps the `anchor` whose result they finish."""

    result: Value
    nodes: list[Node] = field(default_factory=list)
    anchor: Node | None = None

    @property
    def origins(self) -> tuple[str, ...]:
        members = [self.anchor, *self.nodes] if self.anchor else self.nodes
        return tuple(dict.fromkeys(node.origin for node in members))


def fuse(graph: Graph, takes_epilogue: Callable[[Node], bool]) -> list[Group | Node]:
    """The graph's work in an order that can run. Whatever cannot join a group stays a node."""
    group_of: dict[Node | None, Group] = {}
    schedule: list[Group | Node] = []
    for node in reversed(graph.nodes):
        elementwise = isinstance(node.op, Elementwise)
        if not elementwise and not takes_epilogue(node):
            schedule.append(node)
            continue
        (value,) = node.outputs
        group = _only_group({group_of.get(user) for user in graph.users[value]}, value)
        if group is None or len(group.nodes) >= MAX_GROUP or (group.anchor and not elementwise):
            group = Group(value)
            schedule.append(group)
        if elementwise:
            group.nodes.insert(0, node)
            group_of[node] = group
        else:
            group.anchor = node
    return schedule[::-1]


def _only_group(groups: set[Group | None], value: Value) -> Group | None:
    """The one group that uses the value, unless it would compute each element several times over."""
    group = groups.pop() if len(groups) == 1 else None
    if group is None or any(
        (a == 1) != (b == 1) for a, b in zip(value.shape, group.result.shape, strict=True)
    ):
        return None
    return group
