"""Reads, compares and restores single items of Python state, without running a user's methods."""

from __future__ import annotations

import types
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from oarlock.paddle.jit import purity
from oarlock.runtime.eager import EagerTensor
from oarlock.runtime.static import StaticVariable

MISSING: Any = object()
"""The value of an absent key, an unset slot or an empty cell."""


class Location(NamedTuple):
    """A variable, attribute or item, and its value before the function ran."""

    name: str
    value: Any
    read: Callable[[], Any]
    write: Callable[[Any], object] | None = None
    owner: Any = None
    """The container or instance that refers to the value directly, if there is one."""

    def get_current_value(self) -> Any:
        try:
            return self.read()
        except IndexError:
            return MISSING


class Structure(NamedTuple):
    """A summary that is compared by equality: the keys of a mapping, the length of a list, the bytes of an array."""

    name: str
    value: Any
    read: Callable[[], Any]
    restore: Callable[[], object] | None = None
    owner: Any = None


class Change(NamedTuple):
    name: str
    undo: Callable[[], object]
    value: Any
    location: Location | None = None
    """None if the change adds, removes or reorders entries."""


def is_eager_tensor(item: Any) -> bool:
    """Unlike `isinstance`, it ignores `__class__`, which a traced variable overrides."""
    return issubclass(type(item), EagerTensor)


def is_variable(item: Any) -> bool:
    return issubclass(type(item), StaticVariable)


def is_equivalent(first: Any, second: Any) -> bool:
    if first is second:
        return True
    cls = type(first)
    if cls is not type(second):
        return False
    if issubclass(cls, tuple):
        return len(first) == len(second) and all(map(is_equivalent, first, second))
    return issubclass(cls, purity.VALUE_TYPES) and repr(first) == repr(second)


def write_item(mapping: Any, key: Any, value: Any) -> None:
    base = OrderedDict if isinstance(mapping, OrderedDict) else dict
    if value is not MISSING:
        base.__setitem__(mapping, key, value)
    elif dict.__contains__(mapping, key):
        base.__delitem__(mapping, key)


def write_attribute(owner: Any, name: str, value: Any) -> None:
    base: Any = type if isinstance(owner, type) else object
    if value is MISSING:
        base.__delattr__(owner, name)
    else:
        base.__setattr__(owner, name, value)


def read_cell(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def read_slot(descriptor: Any, owner: Any) -> Any:
    try:
        return descriptor.__get__(owner)
    except AttributeError:
        return MISSING


def write_slot(descriptor: Any, owner: Any, value: Any) -> None:
    if value is MISSING:
        descriptor.__delete__(owner)
    else:
        descriptor.__set__(owner, value)


def read_array(array: Any) -> tuple[Any, ...]:
    return array.shape, array.dtype, np.ndarray.tobytes(array)


def restore_array(array: Any, copy: Any) -> None:
    if array.shape != copy.shape:
        array.resize(copy.shape, refcheck=False)
    np.copyto(array, copy)


def refill_container(base: Any, container: Any, items: Any) -> None:
    base.clear(container)
    if issubclass(base, dict):
        for key, value in items:
            base.__setitem__(container, key, value)
    else:
        (base.update if base is set else base.extend)(container, items)


def get_instance_dict(item: Any) -> dict[str, Any] | None:
    try:
        attributes: dict[str, Any] = object.__getattribute__(item, "__dict__")
    except AttributeError:
        return None
    return attributes
