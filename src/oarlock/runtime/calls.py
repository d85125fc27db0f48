"""A call of an operator function with its tensors taken out. Eager mode and static programs both record these."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from oarlock.formats.program import Instruction, Variable
from oarlock.ir.graph import Value
from oarlock.ops.autodiff import pull_back
from oarlock.ops.creation import full_like
from oarlock.ops.spelling import Entry


class Flat(Protocol):
    """A hashable function from tensors to a list of tensors."""

    @property
    def name(self) -> str: ...

    def __hash__(self) -> int: ...

    def __call__(self, *values: Value) -> list[Value]: ...


def instruction(call: Flat, inputs: Sequence[str], outputs: str | list[str]) -> Instruction:
    arguments = {"values": [Variable(name) for name in inputs]}
    return Instruction(call.name, Entry(lambda values: call(*values)), arguments, [outputs])


def flattened(item: Any, is_tensor: Callable[[Any], bool], tensors: list[Any]) -> Any:
    """Appends the tensors in nested lists to `tensors`, and gives a hashable template of the rest."""
    if is_tensor(item):
        tensors.append(item)
        return None
    if isinstance(item, np.ndarray | np.generic):
        item = item.tolist()
    if isinstance(item, list | tuple | range):
        return list if isinstance(item, list) else tuple, tuple(
            flattened(part, is_tensor, tensors) for part in item
        )
    # The type keeps 1, 1.0 and True apart, and the text 0.0 and -0.0.
    return type(item), item, repr(item)


def filled(template: Any, tensors: Iterator[Any]) -> Any:
    if template is None:
        return next(tensors)
    kind, content, *plain = template
    return content if plain else kind(filled(part, tensors) for part in content)


class Call:
    def __init__(self, function: Callable[..., Any], template: Any) -> None:
        self._key = function, template
        self.name: str = getattr(function, "name", None) or function.__name__
        self.structure: Any = None
        """A template of the results, known once the call has been traced."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Call) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __call__(self, *values: Value) -> list[Value]:
        function, template = self._key
        args, kwargs = filled(template, iter(values))
        results: list[Value] = []
        self.structure = flattened(
            function(*args, **dict(kwargs)), lambda item: isinstance(item, Value), results
        )
        return results


class Pullback(NamedTuple):
    """Takes a call's inputs, its outputs and the gradients of those `given`, and gives those of the `wanted` inputs."""

    forward: Flat
    inputs: int
    given: tuple[bool, ...]
    wanted: tuple[int, ...]

    @property
    def name(self) -> str:
        return f"{self.forward.name}_grad"

    def __call__(self, *values: Value) -> list[Value]:
        saved = self.inputs + len(self.given)
        inputs, gradients = values[: self.inputs], iter(values[saved:])
        upstream = [next(gradients) if given else None for given in self.given]
        found = pull_back(self.forward, inputs, values[self.inputs : saved], upstream, self.wanted)
        return [
            full_like(inputs[at], 0) if g is None else g for at, g in zip(self.wanted, found, strict=True)
        ]
