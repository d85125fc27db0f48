"""Keeps the steps inside a formula from overflowing 16-bit floats."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec

from oarlock.ir.dtypes import FLOATS, HALVES, float32
from oarlock.ir.graph import Value
from oarlock.ops.elementwise import cast

P = ParamSpec("P")


def rounded_once(function: Callable[P, Value]) -> Callable[P, Value]:
    """Where its floats are all of one 16-bit type, the function works in float32."""

    def is_float(argument: Any) -> bool:
        return isinstance(argument, Value) and argument.dtype in FLOATS

    def wide(argument: Any) -> Any:
        return cast(argument, float32) if is_float(argument) else argument

    @functools.wraps(function)
    def called(*args: Any, **kwargs: Any) -> Value:
        types = {argument.dtype for argument in (*args, *kwargs.values()) if is_float(argument)}
        if len(types) != 1 or (stored := types.pop()) not in HALVES:
            return function(*args, **kwargs)
        return cast(function(*map(wide, args), **{k: wide(v) for k, v in kwargs.items()}), stored)

    return called
