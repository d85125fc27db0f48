"""The graph: immutable nodes in SSA form, each value pointing at the node that made it."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from oarlock.ir.dims import Dim, Evaluator, Shape, product
from oarlock.ir.dtypes import Array, DType
from oarlock.ir.guards import Premises

origin: ContextVar[str] = ContextVar("origin", default="")
"""Where in the user's model the nodes being made come from."""


class TensorType(NamedTuple):
    shape: Shape
    dtype: DType


class Operation(Protocol):
    name: str

    def bind(self, *inputs: Value, **attrs: Any) -> Value: ...

    def evaluate(
        self, arrays: Sequence[Array], attrs: Mapping[str, Any], types: Sequence[TensorType]
    ) -> list[Array]: ...


@dataclass(frozen=True, eq=False)
class Node:
    op: Operation
    inputs: tuple[Value, ...]
    attrs: Mapping[str, Any]
    types: tuple[TensorType, ...]
    origin: str = field(default_factory=origin.get)

    @cached_property
    def outputs(self) -> tuple[Value, ...]:
        return tuple(Value(*result, node=self) for result in self.types)

    def with_inputs(self, *inputs: Value) -> Node:
        """The same operation on other inputs that give results of the same types."""
        return Node(self.op, inputs, self.attrs, self.types, self.origin)


def _binary(name: str, swapped: bool = False) -> Callable[[Value, Value | float], Value]:
    def apply(self: Value, other: Value | float) -> Value:
        return Value.arithmetic[name](*((other, self) if swapped else (self, other)))

    return apply


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """A tensor in a graph: a node's result, a constant (`data`) or a named input."""

    shape: Shape
    dtype: DType
    node: Node | None = None
    data: Array | None = None
    name: str = ""
    exact: Array | None = None
    """A constant before it was rounded. Rewrites combine these, so that their rounding errors do not pile up."""

    arithmetic: ClassVar[dict[str, Callable[..., Value]]] = {}
    """Filled by the operator library, which lies above this layer."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    @property
    def type(self) -> TensorType:
        return TensorType(self.shape, self.dtype)

    def made_by(self, op: Operation) -> Node | None:
        return self.node if self.node and self.node.op is op else None

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    def __neg__(self) -> Value:
        return self * -1

    __add__, __radd__ = _binary("add"), _binary("add", swapped=True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", swapped=True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", swapped=True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", swapped=True)
    __lt__, __le__ = _binary("less_than"), _binary("less_equal")
    __gt__, __ge__ = _binary("less_than", swapped=True), _binary("less_equal", swapped=True)


def constant(data: object, dtype: DType | None = None) -> Value:
    array = np.asarray(data, dtype)
    return Value(array.shape, array.dtype, data=array)


def rounded(exact: object, dtype: DType) -> Value:
    array = np.asarray(exact, np.float64)
    return Value(array.shape, dtype, data=array.astype(dtype), exact=array)


def ordered(results: Iterable[Value], stop: Container[Value] = ()) -> list[Node]:
    """The nodes that the results depend on, each after its inputs. It looks no further than `stop`."""
    done: dict[Node, None] = {}
    stack = [(value.node, False) for value in reversed(list(results)) if value.node and value not in stop]
    while stack:
        node, inputs_done = stack.pop()
        if inputs_done:
            done[node] = None
        elif node not in done:
            stack.append((node, True))
            stack.extend(
                (value.node, False) for value in reversed(node.inputs) if value.node and value not in stop
            )
    return list(done)


def substituted(results: Sequence[Value], replacements: Mapping[Value, Value]) -> list[Value]:
    """The results, computed from other values of the same types."""
    new = dict(replacements)
    for node in ordered(results, stop=replacements):
        outputs = node.with_inputs(*(new.get(value, value) for value in node.inputs)).outputs
        new.update({old: value for old, value in zip(node.outputs, outputs, strict=True) if old not in new})
    return [new.get(value, value) for value in results]


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    premises: Premises

    @cached_property
    def nodes(self) -> list[Node]:
        return ordered(self.outputs)

    @cached_property
    def users(self) -> dict[Value, list[Node | None]]:
        """Each use of each value. `None` stands for the caller, who takes the outputs."""
        users: dict[Value, list[Node | None]] = {}
        for node in self.nodes:
            for value in node.inputs:
                users.setdefault(value, []).append(node)
        for value in self.outputs:
            users.setdefault(value, []).append(None)
        return users

    def symbols(self, shapes: Iterable[Sequence[int]]) -> dict[str, int]:
        """The symbols' numbers when the inputs have these shapes."""
        return {
            str(size): actual
            for value, shape in zip(self.inputs, shapes, strict=True)
            for size, actual in zip(value.shape, shape, strict=True)
            if not isinstance(size, int)
        }

    def guessed_symbols(self) -> dict[str, int]:
        """One image of 256 pixels a side, or one sequence of 128, unless the premises know better."""
        shapes = [(1, *[256 if x.ndim > 3 else 128] * (x.ndim - 1))[: x.ndim] for x in self.inputs]
        return self.symbols(shapes) | self.premises.typical

    def evaluator_for(self, shapes: Iterable[Sequence[int]]) -> Evaluator | None:
        """What numbers the sizes when the inputs have these shapes, or None if a guard fails."""
        evaluate = Evaluator(self.symbols(shapes))
        return evaluate if all(guard.holds(evaluate) for guard in self.premises.guards) else None

    def __str__(self) -> str:
        names = {value: repr(value.name) for value in self.inputs}
        lines = [f"input {names[value]}: {value}" for value in self.inputs]
        for node in self.nodes:
            names.update({value: f"%{len(names) + i}" for i, value in enumerate(node.outputs)})
            results = ", ".join(f"{names[value]}: {value}" for value in node.outputs)
            arguments = [names.get(value, str(value)) for value in node.inputs]
            arguments += [f"{key}={attr}" for key, attr in node.attrs.items()]
            lines.append(f"{results} = {node.op.name}({', '.join(arguments)})")
        return "\n".join([*lines, "return " + ", ".join(names.get(v, str(v)) for v in self.outputs)])
