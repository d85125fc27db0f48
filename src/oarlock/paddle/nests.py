"""Arguments and results: tensors among nested lists, tuples and dictionaries."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable
from typing import Any


def map_items(container: Any, change: Callable[[Any], Any]) -> Any:
    """A dict, list or tuple of the same type, with `change` applied to each direct item."""
    if isinstance(container, dict):
        result = copy.copy(container)
        for key, item in container.items():
            result[key] = change(item)
        return result
    items = [change(item) for item in container]
    return type(container)(*items) if hasattr(container, "_fields") else type(container)(items)


def mapped(item: Any, change: Callable[[Any], Any]) -> Any:
    """The same nest with each leaf changed, in order."""
    if isinstance(item, dict | list | tuple):
        return map_items(item, lambda part: mapped(part, change))
    return change(item)


def leaves(item: Any) -> list[Any]:
    if isinstance(item, dict | list | tuple):
        return [leaf for part in (item.values() if isinstance(item, dict) else item) for leaf in leaves(part)]
    return [item]


def described(item: Any, describe: Callable[[Any], Hashable]) -> Hashable:
    """Equal for nests that are made alike, of leaves that are described alike."""
    if isinstance(item, dict):
        return type(item), tuple(item), described(list(item.values()), describe)
    if isinstance(item, list | tuple):
        return type(item), *(described(part, describe) for part in item)
    return describe(item)
