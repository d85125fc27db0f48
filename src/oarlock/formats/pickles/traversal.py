"""Iteration over the values inside a checkpoint's containers."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np

PRIMITIVE_TYPES = frozenset({type(None), bool, int, float, str, bytes})


def iterate_children(value: Any) -> Iterator[tuple[str, Any, Any]]:
    """Yields `(template, key, child)` for each non-primitive child. `template.format(key)` is its accessor."""
    groups: list[tuple[str, Any]] = []
    if isinstance(value, dict) or type(value).__name__ == "frozendict":
        groups = [(".keys()[{}]", enumerate(value)), ("[{!r}]", value.items())]
    elif isinstance(value, list | tuple | set | frozenset | deque):
        groups = [("[{}]", enumerate(value))]
    elif isinstance(value, np.ndarray | np.generic | np.dtype):
        groups = (
            [(".flat[{}]", enumerate(value.flat))]
            if isinstance(value, np.ndarray) and value.dtype == object
            else []
        )
    elif isinstance(value, slice):
        groups = [(".{}", [("start", value.start), ("stop", value.stop), ("step", value.step)])]
    if type(value) not in (dict, list, tuple, np.ndarray) and not isinstance(value, type | ModuleType):
        with contextlib.suppress(TypeError):  # An extension type's state is not visible.
            state: Any = object.__getstate__(value)
            groups += [
                (".{}", names.items()) for names in (state if type(state) is tuple else [state]) if names
            ]
    for template, items in groups:
        for key, child in items:
            if type(child) not in PRIMITIVE_TYPES:
                yield template, key, child
