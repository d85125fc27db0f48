"""A program as Paddle spells it, whatever the format, and its tracing into a graph."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from oarlock.errors import ModelError, OarlockError, UnsupportedError
from oarlock.ir.dims import Evaluator, symbol
from oarlock.ir.dtypes import Array, DType
from oarlock.ir.graph import Graph, Value, constant, origin
from oarlock.ir.guards import Premises
from oarlock.ops.base import listed
from oarlock.ops.spelling import Entry

MALFORMED = (TypeError, ValueError, LookupError, AttributeError, ArithmeticError)
"""What Python raises when a file holds something of the wrong kind."""


Invoke = Callable[[Callable[..., Any], dict[str, Any]], Any]


class Variable(NamedTuple):
    """Stands for a tensor among an instruction's arguments."""

    name: str


class TensorSpec(NamedTuple):
    """A tensor as a model declares it. None is a size that may vary."""

    name: str
    shape: tuple[int | None, ...]
    dtype: DType

    @classmethod
    def of(cls, name: str, sizes: Iterable[int], dtype: DType) -> TensorSpec:
        return cls(name, tuple(None if size < 0 else int(size) for size in sizes), dtype)

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join('?' if size is None else str(size) for size in self.shape)}]"


@dataclass(frozen=True)
class Instruction:
    name: str
    entry: Entry
    arguments: Mapping[str, Any]
    results: Sequence[str | list[str] | None]
    """A variable for each result, or a list of them for a result that is a list."""
    jump: int | None = None
    """How far ahead the next instruction lies, unless the one argument, if there is one, is true."""
    on_host: bool = False
    """Its function takes arrays, and not a graph's values."""
    attributes: Mapping[str, Any] = field(default_factory=dict)
    """All attributes of a legacy operator, including those that only its training mode reads."""

    @property
    def reads(self) -> list[str]:
        return [item.name for item in leaves(list(self.arguments.values())) if isinstance(item, Variable)]

    @property
    def writes(self) -> list[str]:
        return [name for name in leaves(list(self.results)) if name]


def leaves(item: Any) -> list[Any]:
    return [leaf for part in item for leaf in leaves(part)] if isinstance(item, list) else [item]


@dataclass
class Program:
    source: str
    """The file, or nothing for a program made in Python."""
    inputs: list[TensorSpec] = field(default_factory=list)
    parameters: list[TensorSpec] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)
    outputs: list[tuple[str, str]] = field(default_factory=list)
    """Each output's public name and its variable."""
    weights: dict[str, Array] = field(default_factory=dict)
    stored: bytes = field(default=b"", repr=False)
    """What the file holds."""
    frozen: set[str] = field(default_factory=set)
    """The weights that the file marks as not to be trained."""
    declared: dict[str, TensorSpec] = field(default_factory=dict)
    """The outputs' types by their public names, where the file gives them."""
    state_names: list[str] = field(default_factory=list)
    """The weights whose values pass from one run to the next. `weights` holds their initial values."""

    def trace(self, feeds: Mapping[str, Array] | None = None) -> Graph:
        """Builds the one graph of a program that needs no stages. `feeds` are as for `placeholders`."""
        inputs, premises = placeholders(self.inputs, feeds)
        scope: dict[str, Any] = self.constants() | {value.name: value for value in inputs}
        with premises.collecting():
            self.execute(scope, call)
        premises.feeds, premises.state_names = None, self.state_names
        return Graph(inputs, self.results(scope), premises)

    def constants(self) -> dict[str, Value]:
        return {name: constant(array) for name, array in self.weights.items()}

    def results(self, scope: Mapping[str, Any]) -> tuple[Value, ...]:
        return tuple(value for output in self.outputs for value in listed(self.result(scope, *output)))

    @property
    def has_control_flow(self) -> bool:
        return any(instruction.jump is not None or instruction.on_host for instruction in self.instructions)

    @property
    def prefix(self) -> str:
        return f"{self.source}: " if self.source else ""

    def result(self, scope: Mapping[str, Any], name: str, variable: str) -> Any:
        if variable not in scope or (self.source and not hasattr(scope[variable], "shape")):
            raise ModelError(f"{self.prefix}nothing that Oarlock computes gives output {name!r}")
        return scope[variable]

    def execute(self, scope: dict[str, Any], invoke: Invoke) -> None:
        """Adds every variable to a scope that holds the inputs and the weights."""
        if self.has_control_flow:
            raise UnsupportedError(
                f"{self.prefix}a model with branches, loops or tensor arrays is not one graph; "
                "run it with oarlock.load or a predictor"
            )
        for position in range(len(self.instructions)):
            self.apply(position, scope, invoke)

    def where(self, position: int) -> str:
        name = self.instructions[position].name
        return f"{name} (operator {position})" if self.source else name

    def apply(self, position: int, scope: dict[str, Any], invoke: Invoke) -> None:
        """Adds one instruction's results to the scope."""
        instruction, where = self.instructions[position], self.where(position)

        def resolved(argument: Any) -> Any:
            if not isinstance(argument, Variable):
                return list(map(resolved, argument)) if isinstance(argument, list) else argument
            if argument.name not in scope:
                raise ModelError(f"it reads {argument.name!r}, which nothing that Oarlock computes gives")
            return scope[argument.name]

        token = origin.set(where)
        try:
            results = invoke(
                instruction.entry.function, {key: resolved(a) for key, a in instruction.arguments.items()}
            )
            for names, result in zip(
                instruction.results, results if isinstance(results, tuple) else (results,), strict=False
            ):
                if isinstance(names, list):
                    scope.update(zip(names, result, strict=bool(names)))
                elif names:
                    scope[names] = result
        except OarlockError as error:
            raise type(error)(f"{self.prefix}{where}: {error}") from None
        except MALFORMED as error:
            if not self.source:
                raise
            raise ModelError(f"{self.prefix}{where} has malformed inputs or attributes ({error})") from error
        finally:
            origin.reset(token)


def call(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    return function(**arguments)


def placeholders(
    specs: Sequence[TensorSpec], feeds: Mapping[str, Array] | None
) -> tuple[tuple[Value, ...], Premises]:
    """A graph's inputs, with a symbol for each size that may vary.

    `feeds` settles the questions that symbols leave open. A declared size that they contradict becomes a
    symbol too.
    """

    def placeholder(index: int, spec: TensorSpec) -> Value:
        shape = tuple(
            symbol(f"x{index}.{axis}")
            if size is None or (feeds and feeds[spec.name].shape[axis] != size)
            else size
            for axis, size in enumerate(spec.shape)
        )
        return Value(shape, spec.dtype, name=spec.name)

    inputs, premises = tuple(itertools.starmap(placeholder, enumerate(specs))), Premises(feeds)
    if feeds is not None:
        shapes = [feeds[value.name].shape for value in inputs]
        premises.evaluate = Evaluator(Graph(inputs, (), premises).symbols(shapes))
    return inputs, premises


def refuse(source: str, unsupported: Iterable[str]) -> None:
    """Raises one error for everything in a model that cannot run."""
    if names := sorted(set(unsupported)):
        raise UnsupportedError(f"{source} uses operators that Oarlock does not support: {', '.join(names)}")
