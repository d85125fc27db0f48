"""Paddle's element types."""

from __future__ import annotations

import builtins
import enum
import functools
import importlib
import math
from functools import cache
from typing import Any

import numpy as np

from oarlock.errors import OperandTypeError
from oarlock.ir import dtypes
from oarlock.ir.dtypes import Array, DType, as_dtype
from oarlock.ir.graph import Value
from oarlock.ops.elementwise import cast
from oarlock.runtime.routines import forget_calls


class dtype(enum.IntEnum):
    """Each has the legacy format's code, and answers to its old and new upper-case names too."""

    bool = BOOL = 0
    int16 = INT16 = 1
    int32 = INT32 = 2
    int64 = INT64 = 3
    float16 = FP16 = FLOAT16 = 4
    float32 = FP32 = FLOAT32 = 5
    float64 = FP64 = FLOAT64 = 6
    uint8 = UINT8 = 20
    int8 = INT8 = 21
    bfloat16 = BF16 = BFLOAT16 = 22
    complex64 = COMPLEX64 = 23
    complex128 = COMPLEX128 = 24

    def __bool__(self) -> builtins.bool:
        return True

    def __repr__(self) -> str:
        return f"paddle.{self.name}"

    __str__ = __repr__


TYPE_NAMES = {
    **{member.name: member.name for member in dtype},
    **{
        "half": "float16",
        "float": "float32",
        "double": "float64",
        "cfloat": "complex64",
        "cdouble": "complex128",
    },
    **{"short": "int16", "int": "int32", "long": "int64"},
}
"""As attributes of `paddle` and as methods that cast."""
TENSOR_TYPES = {
    **{
        name.title(): TYPE_NAMES[name] for name in ("bool", "short", "int", "long", "half", "float", "double")
    },
    **{"Byte": "uint8", "Char": "int8", "BFloat16": "bfloat16"},
}


@functools.cache
def paddle_dtype(spelling: object) -> dtype:
    return _member(as_dtype(spelling))


@cache
def _member(element: DType) -> dtype:
    return dtype[element.name]


def from_numpy(array: Array) -> Array:
    """NumPy has no bfloat16, so Paddle passes its bits as uint16."""
    return array.view(as_dtype("bfloat16")) if array.dtype == np.uint16 else array


def to_storable(array: Array) -> Array:
    """The array as a tensor holds it: in native byte order, with uint16 as bfloat16. Other dtypes are refused."""
    array = from_numpy(array.astype(array.dtype.newbyteorder("="), copy=False))
    if array.dtype not in dtypes.STORABLE:
        names = ", ".join(dtypes.STORABLE.names)
        raise OperandTypeError(f"a tensor holds numbers of a type in {names}, got {array.dtype}")
    return array


def to_numpy(array: Array) -> Array:
    return array.view(np.uint16) if array.dtype in dtypes.BFLOAT16 else array


class _Default:
    dtype: DType = dtypes.float32


def get_default_dtype() -> str:
    return _Default.dtype.name


def set_default_dtype(d: object) -> None:
    if as_dtype(d) not in dtypes.FLOATS:
        raise OperandTypeError(f"the default type must be a float, got {d}")
    _Default.dtype = as_dtype(d)
    forget_calls()


def float_or(spelling: object) -> DType:
    return _Default.dtype if spelling is None else as_dtype(spelling)


def real(x: Value) -> Value:
    """An integer or a truth value as the default float."""
    return x if x.dtype in dtypes.INEXACT else cast(x, _Default.dtype)


class Limits:
    """What `finfo` and `iinfo` give."""

    def __init__(self, kind: str, **fields: Any) -> None:
        vars(self).update(fields)
        self._kind = kind

    def __repr__(self) -> str:
        fields = (
            f"{name}={value:g}" if isinstance(value, float) else f"{name}={value}"
            for name, value in vars(self).items()
            if name != "_kind"
        )
        return f"paddle.{self._kind}({', '.join(fields)})"


def finfo(dtype: object = None, *, type: object = None) -> Limits:
    element = as_dtype(type if dtype is None else dtype)
    if element not in dtypes.INEXACT:
        raise OperandTypeError(f"finfo takes a float or complex type, got {element}")
    limits = importlib.import_module("ml_dtypes").finfo(element)
    names = ("min", "max", "eps", "resolution", "smallest_normal", "tiny")
    fields = {name: float(getattr(limits, name)) for name in names} | {"resolution": 10.0**-limits.precision}
    return Limits("finfo", **fields, bits=8 * element.itemsize, dtype=limits.dtype.name)


def iinfo(dtype: object) -> Limits:
    element = as_dtype(dtype)
    if element not in dtypes.INTEGERS:
        raise OperandTypeError(f"iinfo takes an integer type, got {element}")
    limits = np.iinfo(element)
    return Limits("iinfo", min=limits.min, max=limits.max, bits=limits.bits, dtype=element.name)


class Size(list[int]):
    """A tensor's shape. It is a list that also equals a tuple."""

    __slots__ = ()

    def numel(self) -> int:
        return math.prod(self)

    def __eq__(self, other: object) -> bool:
        return super().__eq__(list(other) if isinstance(other, tuple) else other)

    def __ne__(self, other: object) -> bool:
        return super().__ne__(list(other) if isinstance(other, tuple) else other)

    def __getitem__(self, at: Any) -> Any:
        found = super().__getitem__(at)
        return Size(found) if isinstance(at, slice) else found

    def __add__(self, other: Any) -> Any:
        return Size([*self, *other]) if isinstance(other, list | tuple) else NotImplemented

    def __repr__(self) -> str:
        return f"paddle.Size({super().__repr__()})"


class Count(int):
    """A tensor's `size`, which gives the shape when it is called."""

    shape: Size

    def __call__(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]
