"""Element types, which are NumPy dtypes, and Paddle's ways of naming them."""

from __future__ import annotations

import importlib
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from oarlock.errors import OperandTypeError, OperatorError

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = NDArray[Any]

bool_: DType = np.dtype("bool")
int8: DType = np.dtype("int8")
uint8: DType = np.dtype("uint8")
int16: DType = np.dtype("int16")
int32: DType = np.dtype("int32")
int64: DType = np.dtype("int64")
float16: DType = np.dtype("float16")
float32: DType = np.dtype("float32")
float64: DType = np.dtype("float64")

NAMES = {
    0: "bool",
    1: "int16",
    2: "int32",
    3: "int64",
    4: "float16",
    5: "float32",
    6: "float64",
    20: "uint8",
    21: "int8",
    22: "bfloat16",
}
"""By their codes in the legacy format."""
COMPLEX_NAMES = {23: "complex64", 24: "complex128"}

_OTHER_NAMES = {
    # NumPy has no bfloat16, so Paddle passes it as uint16.
    "uint16": "bfloat16",
    **{
        "half": "float16",
        "float": "float64",
        "double": "float64",
        "short": "int16",
        "int": "int64",
        "long": "int64",
    },
}

_names: dict[DType, str] = {}


class Types:
    """A set of types, held by name: bfloat16's library takes longer to import than a model does to load."""

    def __init__(self, *names: str) -> None:
        self.names = names

    def __contains__(self, dtype: DType) -> bool:
        return (_names.get(dtype) or _names.setdefault(dtype, dtype.name)) in self.names

    def __or__(self, other: Types) -> Types:
        return Types(*self.names, *other.names)


BFLOAT16 = Types("bfloat16")
HALVES = Types("float16") | BFLOAT16
FLOATS = HALVES | Types("float32", "float64")
INDICES = Types("int32", "int64")
INTEGERS = Types("int8", "uint8", "int16") | INDICES
NUMBERS = FLOATS | INTEGERS
ALL = NUMBERS | Types("bool")
"""The types that kernels take."""
COMPLEX = Types("complex64", "complex128")
INEXACT = FLOATS | COMPLEX
"""The types that have gradients."""
STORABLE = ALL | COMPLEX


def as_dtype(spelling: object) -> DType:
    """Takes a type code of the legacy format, a name or a dtype."""
    if isinstance(spelling, np.dtype) and spelling in STORABLE and spelling.isnative:
        return spelling
    return _named(spelling if isinstance(spelling, int | type) else str(spelling))


@lru_cache(256)
def _named(spelling: int | type | str) -> DType:
    if isinstance(spelling, int):
        if spelling in COMPLEX_NAMES:
            return np.dtype(COMPLEX_NAMES[spelling])
        if spelling not in NAMES:
            known = ", ".join(f"{code} ({name})" for code, name in NAMES.items())
            raise OperatorError(f"type code {spelling} is not one of {known}")
        spelling = NAMES[spelling]
    name = np.dtype(spelling).name if isinstance(spelling, type) else str(spelling)
    name = _OTHER_NAMES.get(name, name)
    if name not in STORABLE.names:
        raise OperandTypeError(f"type {name!r} is not one of {', '.join(STORABLE.names)}")
    if name == "bfloat16":
        importlib.import_module("ml_dtypes")
    return np.dtype(name)


def every_type() -> list[DType]:
    return list(map(as_dtype, NAMES))


def promoted_type(a: DType, b: DType) -> DType:
    """Where two types meet. An integer never widens a float."""
    if (a in INEXACT) != (b in INEXACT) or a == b:
        return a if a in INEXACT else b
    return np.promote_types(working(a), working(b))


def working(dtype: DType) -> DType:
    """The type that arithmetic is done in: 16-bit floats are only a way of storing."""
    return float32 if dtype in HALVES else dtype
