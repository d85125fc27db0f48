"""The values that kernel code computes with. Python's operators on them append instructions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from oarlock.ir.dims import Expr
from oarlock.ir.dtypes import DType

if TYPE_CHECKING:
    from oarlock.codegen.builder import Builder

ADDRESS: DType = np.dtype(np.uintp)

Index: TypeAlias = "int | Expr | Val"
Operand: TypeAlias = "float | Expr | Val"


class Type(NamedTuple):
    dtype: DType
    lanes: int = 1


def _operator(name: str, swapped: bool = False) -> Callable[[Val, Operand], Val]:
    def apply(self: Val, other: Operand) -> Val:
        return self.builder.binary(name, *((other, self) if swapped else (self, other)))

    return apply


@dataclass(frozen=True, eq=False, slots=True)
class Val:
    """A scalar or a vector. A Python number or a scalar beside it takes on its type.

    `//` and `%` are for indices and take no negative operand.
    """

    builder: Builder
    type: Type
    id: int = -1
    constant: float | None = None

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__, __rfloordiv__ = _operator("index_div"), _operator("index_div", True)
    __mod__, __rmod__ = _operator("index_rem"), _operator("index_rem", True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    __lt__, __le__ = _operator("lt"), _operator("le")
    __gt__, __ge__ = _operator("lt", True), _operator("le", True)
    eq, ne, rem = _operator("eq"), _operator("ne"), _operator("rem")
    below = _operator("below")
    """`0 <= self < other` in one comparison."""

    def __neg__(self) -> Val:
        return self * -1

    def __invert__(self) -> Val:
        return self ^ True

    def __bool__(self) -> bool:
        raise TypeError("a value of generated code has no truth in Python; use Builder.when or select")

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def lanes(self) -> int:
        return self.type.lanes


@dataclass(frozen=True, slots=True)
class Ptr:
    """An address and the type of what lies there. Offsets count elements."""

    address: Val
    dtype: DType

    def __add__(self, offset: Index) -> Ptr:
        b = self.address.builder
        step = b.index(offset)
        if step.constant == 0:
            return self
        return Ptr(b.emit("offset", Type(ADDRESS), self.address, step, detail=self.dtype), self.dtype)

    def __getitem__(self, offset: Index) -> Val:
        return self.address.builder.load(self + offset)

    def __setitem__(self, offset: Index, value: Operand) -> None:
        b = self.address.builder
        b.store(self + offset, b.value(value, Type(self.dtype)))

    def to(self, dtype: DType) -> Ptr:
        return Ptr(self.address, dtype)


class Var:
    """A value that a loop or a branch may change."""

    def __init__(self, initial: Val) -> None:
        self._builder, self._type = initial.builder, initial.type
        self._cell = self._builder.reserve(initial.type, 1)
        self.value = initial

    @property
    def value(self) -> Val:
        return self._builder.emit("get", self._type, self._cell)

    @value.setter
    def value(self, new: Operand) -> None:
        self._builder.emit("set", None, self._cell, self._builder.value(new, self._type))
