"""Gives a place the nodes that it takes. The rest go to `cpu` or, failing that, to `reference`."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from oarlock.backends import Executable, backend
from oarlock.errors import FallbackWarning, UnsupportedError
from oarlock.ir.dims import symbols_of
from oarlock.ir.dtypes import Array, uint8
from oarlock.ir.graph import Graph, Node, Value, ordered, substituted
from oarlock.ir.rewrite import Uses, rewrite
from oarlock.ops.base import Op, sizes

LAST_RESORTS = ("cpu", "reference")

_refusing: ContextVar[bool] = ContextVar("refusing", default=False)


class Fallback(NamedTuple):
    layer: str
    """The model's operator."""
    reason: str
    place: str
    """Where it runs instead."""

    def __str__(self) -> str:
        return f"{self.layer} runs on {self.place} ({self.reason})"


@contextmanager
def no_fallback() -> Iterator[None]:
    """Compiling a graph that its place cannot run whole raises `UnsupportedError`."""
    token = _refusing.set(True)
    try:
        yield
    finally:
        _refusing.reset(token)


def _decomposition(node: Node, place: str) -> Value | None:
    """What the node is made of, if the place can run all of that."""
    if not isinstance(node.op, Op) or type(node.op).decompose is Op.decompose or len(node.types) > 1:
        return None
    try:
        result: Value = node.op.decompose(*node.inputs, **node.attrs)
    except UnsupportedError:
        return None
    parts = ordered([result], stop=set(node.inputs))
    runs = all(not backend(place).declines(part) or _decomposition(part, place) for part in parts)
    return result if runs else None


def assigned(graph: Graph, place: str) -> tuple[Graph, dict[Node, Fallback]]:
    """The graph with declined nodes decomposed where that helps, and the nodes that must run elsewhere."""
    declines = backend(place).declines
    if not any(map(declines, graph.nodes)):
        return graph, {}

    def decomposed(node: Node, uses: Uses) -> Value | None:
        for candidate in (place, *LAST_RESORTS):
            if not backend(candidate).declines(node):
                break
            if (result := _decomposition(node, candidate)) is not None:
                return result
        return None

    graph = rewrite(graph, [decomposed])
    return graph, {
        node: Fallback(
            node.origin or node.op.name,
            reason,
            next(other for other in LAST_RESORTS if not backend(other).declines(node)),
        )
        for node in graph.nodes
        if (reason := declines(node))
    }


def declined(place: str, graph: Graph) -> list[Fallback]:
    """What would run elsewhere. It compiles nothing."""
    return list(dict.fromkeys(assigned(graph, place)[1].values()))


def report(place: str, fallbacks: str) -> None:
    message = f"the {place} place cannot run it all: {fallbacks}"
    if _refusing.get():
        raise UnsupportedError(message)
    # `reference` is the same processor as `cpu`, so that is news only to a profile.
    if place != "cpu":
        warnings.warn(message, FallbackWarning, stacklevel=2)


def partitioned(graph: Graph, place: str) -> Executable:
    graph, elsewhere = assigned(graph, place)
    if not elsewhere:
        return backend(place).prepare(graph)
    fallbacks = list(dict.fromkeys(elsewhere.values()))
    listing = "; ".join(map(str, fallbacks[:3])) + f"; and {len(fallbacks) - 3} more" * (len(fallbacks) > 3)
    report(place, listing)
    homes = {node: elsewhere[node].place if node in elsewhere else place for node in graph.nodes}
    return Partitioned(graph, homes, fallbacks)


def _runs(homes: dict[Node, str]) -> Iterator[tuple[str, set[Node]]]:
    """The nodes in runs that share a place, each as long as the order allows. Any run may compute sizes."""
    waiting = dict.fromkeys(node for node in homes if node.op is not sizes)
    while waiting:
        place, run = homes[next(iter(waiting))], set()
        for node in list(waiting):
            if homes[node] == place and not any(value.node in waiting for value in node.inputs):
                run.add(node)
                del waiting[node]
        yield place, run


class Part(NamedTuple):
    place: str
    executable: Executable
    takes: list[Value]
    gives: list[Value]


class Partitioned:
    """A graph that runs as parts, one after another, each on its own place."""

    def __init__(self, graph: Graph, homes: dict[Node, str], fallbacks: list[Fallback]) -> None:
        self.graph, self.fallbacks = graph, fallbacks
        # A part learns the symbols' numbers from empty arrays that are shaped like the inputs.
        self._measured = [index for index, value in enumerate(graph.inputs) if symbols_of(value.shape)]
        rulers = [Value((*graph.inputs[i].shape, 0), uint8, name=f"ruler{i}") for i in self._measured]
        self.parts: list[Part] = []
        made: set[Value] = set()
        runs = list(_runs(homes))
        for number, (place, run) in enumerate(runs, 1):
            own = [value for node in homes if node in run for value in node.outputs]
            gives = [value for value in own if not run.issuperset(graph.users.get(value, ()))]
            known = made.union(graph.inputs)
            if number == len(runs):
                gives += [value for value in graph.outputs if value not in made and value not in gives]
            used = [*gives, *(value for node in ordered(gives, stop=known) for value in node.inputs)]
            takes = [value for value in dict.fromkeys(used) if value in known]
            inputs = [Value(*value.type, name=f"x{index}") for index, value in enumerate(takes)]
            outputs = substituted(gives, dict(zip(takes, inputs, strict=True)))
            part = Graph((*inputs, *rulers), tuple(outputs), graph.premises)
            self.parts.append(Part(place, backend(place).prepare(part), takes, gives))
            made.update(gives)
        self._last_use = {value: index for index, part in enumerate(self.parts) for value in part.takes}

    def run(self, arrays: Sequence[Array], threads: int | None) -> list[Array] | None:
        held, outputs = dict(zip(self.graph.inputs, arrays, strict=True)), self.graph.outputs
        rulers = [np.empty((*arrays[index].shape, 0), uint8) for index in self._measured]
        for index, (_, executable, takes, gives) in enumerate(self.parts):
            results = executable.run([*(held[value] for value in takes), *rulers], threads)
            if results is None:
                return None
            for value in takes:
                if self._last_use[value] == index and value not in outputs:
                    del held[value]
            held.update(zip(gives, results, strict=True))
        return [
            held[value].copy() if value in outputs[:at] else held[value] for at, value in enumerate(outputs)
        ]

    def shrink(self) -> None:
        for part in self.parts:
            part.executable.shrink()
