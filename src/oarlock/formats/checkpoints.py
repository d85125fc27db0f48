"""Paddle's checkpoints, which are pickles. Reading one builds data, and calls nothing that the file names."""

from __future__ import annotations

import enum
import pickle
import struct
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from oarlock.errors import ModelError
from oarlock.formats.pickles import numpy_types, standard_types
from oarlock.formats.pickles.traversal import iterate_children
from oarlock.formats.pickles.unpickler import Deferred, Global, RestrictedUnpickler, raise_forbidden_global
from oarlock.formats.pickles.user_types import resolve_user_class
from oarlock.ir.dtypes import Array


def _get_static_tensor(expression: Any, names: Any) -> Any:
    """Paddle pickles a scope's tensor as `eval("data", {"data": array})`."""
    if expression != "data":
        raise ModelError("it asks to evaluate code, which a checkpoint may not do")
    return names["data"]


_MODULE_ALIASES = standard_types.MODULE_ALIASES | numpy_types.MODULE_ALIASES
_CONSTANTS = standard_types.CONSTANTS | numpy_types.CONSTANTS
_CONSTRUCTORS = {
    **standard_types.CONSTRUCTORS,
    **numpy_types.CONSTRUCTORS,
    "builtins.eval": _get_static_tensor,
}


def is_named_array(value: Any) -> bool:
    """Paddle pickles a tensor as `tuple((name, array))`."""
    return type(value) is tuple and len(value) == 2 and (type(value[0]), type(value[1])) == (str, np.ndarray)


def _check_no_placeholder(root: Any) -> None:
    """A `Global` remains where the file holds a class or a function as a value."""
    stack, visited_ids = [root], set()
    while stack:
        value = stack.pop()
        if type(value) is Global:
            raise_forbidden_global(value.name)
        if type(value) is Deferred:
            raise ValueError("an object has no state")
        if id(value) not in visited_ids and not isinstance(value, enum.Enum):
            visited_ids.add(id(value))
            stack += [child for _, _, child in iterate_children(value)]


def read(
    file: IO[bytes],
    find_global: Callable[[str], Global | None] = lambda name: None,
    create_tensor: Callable[[str, Array], Any] = lambda name, array: array,
) -> Any:
    """Leaves the file just after the object, since several may be saved to one buffer.

    `find_global` resolves the qualified names of Paddle's own classes.
    """

    def resolve_global(module: str, qualified_name: str) -> Any:
        name = f"{_MODULE_ALIASES.get(module, module)}.{qualified_name}"
        if name in _CONSTANTS:
            return _CONSTANTS[name]
        if module == "ml_dtypes":
            return numpy_types.get_ml_dtypes_scalar_type(qualified_name)
        if name in _CONSTRUCTORS:
            return Global(name, _CONSTRUCTORS[name])
        return find_global(name) or resolve_user_class(module, qualified_name)

    def create_tuple(items: Any) -> Any:
        return (
            create_tensor(*items)
            if is_named_array(items)
            else standard_types.CLASS_CONSTRUCTORS[tuple](items)
        )

    constructors = standard_types.CLASS_CONSTRUCTORS | {tuple: create_tuple}
    try:
        result = RestrictedUnpickler(file, resolve_global, constructors).load()
    except (
        pickle.UnpicklingError,
        EOFError,
        MemoryError,
        OverflowError,
        AttributeError,
        struct.error,
    ) as error:
        raise ValueError(str(error)) from None
    _check_no_placeholder(result)
    # With protocols 2 and 3, Paddle cuts an array of more than 1 GB into slices.
    for key, cut in result.pop("UnpackBigParamInfor@@", {}).items() if type(result) is dict else ():
        result[key] = np.concatenate([result.pop(part) for part in cut["slices"]]).reshape(cut["OriginShape"])
    return result
