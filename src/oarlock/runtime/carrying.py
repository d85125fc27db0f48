"""How a variable's content passes from one stage of a program to the next.

A constant stays a constant, and a tensor becomes an input. An integer that may serve as a size becomes a
symbol, which the next stage learns from the length of an empty array, its ruler.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from oarlock.ir.dims import Dim, Evaluator
from oarlock.ir.dtypes import Array, uint8
from oarlock.ir.graph import Value
from oarlock.ops.base import sizes
from oarlock.ops.movement import OPEN_END


class Open(NamedTuple):
    """A size that the stage which made it had as a symbol."""

    guess: int


Declared = tuple[int | Open, ...]
LARGEST_UNASKED = 1 << 15
COUNTED = Open(256)
"""A number that comes from the data, such as how many boxes were kept."""


class Data(NamedTuple):
    array: Array
    declared: Declared
    """Its shape."""

    def key(self) -> Hashable:
        return self.array.dtype, self.array.ndim

    def inputs(self) -> list[Data]:
        return [self]

    def value(self, inputs: Iterator[Value]) -> Value:
        return next(inputs)


class Sizes(NamedTuple):
    array: Array
    declared: Declared
    """Its elements, without their signs."""

    def _forms(self) -> list[int | str]:
        """Operators give 0, -1 and an open end meanings of their own, so those stay numbers."""
        return [
            n if n in (0, -1) or abs(n) >= OPEN_END else "+" if n > 0 else "-"
            for n in self.array.ravel().tolist()
        ]

    def key(self) -> Hashable:
        return self.array.dtype, self.array.shape, *self._forms()

    def inputs(self) -> list[Data]:
        return [
            Data(np.empty((abs(n), 0), uint8), (known, 0))
            for n, known in zip(self.array.ravel().tolist(), self.declared, strict=True)
            if n not in (0, -1) and abs(n) < OPEN_END
        ]

    def value(self, inputs: Iterator[Value]) -> Value:
        elements: list[Dim] = [
            form if isinstance(form, int) else next(inputs).shape[0] * (1 if form == "+" else -1)
            for form in self._forms()
        ]
        return sizes(np.array(elements, object).reshape(self.array.shape), self.array.dtype)


Carried = Data | Sizes


def declared(shape: Iterable[Dim], guess: Evaluator) -> Declared:
    return tuple(abs(size) if isinstance(size, int) else Open(abs(guess(size))) for size in shape)


def as_sizes_if_small(array: Array, numbers: Declared) -> Carried:
    """Large integers are seldom sizes, and arithmetic on them must wrap around as their type does."""
    small = all(abs(n) < LARGEST_UNASKED for n in array.ravel().tolist())
    return Sizes(array, numbers) if small else Data(array, array.shape)


def carried(array: Array) -> Carried:
    """For an array that no stage made. Its sizes are taken as fixed until others turn up."""
    array = np.require(array, requirements="C")
    if array.shape in ((), (1,)) and array.dtype.kind == "i" and array.itemsize >= 4:
        return as_sizes_if_small(array, (abs(array.item()),))
    return Data(array, array.shape)


def array_of(item: Any) -> Any:
    return item.array if isinstance(item, Data | Sizes) else item.data if isinstance(item, Value) else item


def mapped(item: Any, change: Callable[[Any], Any]) -> Any:
    """Changes each leaf of nested lists."""
    return [mapped(part, change) for part in item] if isinstance(item, list) else change(item)
