"""Reads a checkpoint, and converts arrays to tensors where Paddle does."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from oarlock.formats import checkpoints
from oarlock.formats.checkpoints import is_named_array
from oarlock.formats.pickles.traversal import PRIMITIVE_TYPES
from oarlock.ir.dtypes import STORABLE, Array
from oarlock.paddle.dtypes import from_numpy
from oarlock.paddle.serialization.paddle_types import find_paddle_global
from oarlock.paddle.tensor.classes import Tensor

NAME_TABLE = "StructuredToParameterName@@"
PLAIN_CONTAINERS = (dict, OrderedDict, list, tuple)
"""The containers that Paddle searches for tensors."""


def _has_tensor_dtype(array: Array) -> bool:
    return from_numpy(array).dtype in STORABLE


def convert_array(array: Array, return_numpy: bool, name: str | None = None) -> Any:
    """An array whose dtype no tensor has stays an array."""
    if return_numpy or not _has_tensor_dtype(array):
        return array
    tensor = Tensor.of(from_numpy(array))
    if name:
        tensor.name = name
    return tensor


def contains_match(root: Any, is_match: Callable[[Any], bool]) -> bool:
    """Searches `root` and the plain containers in it."""
    stack, visited_ids = [root], set()
    while stack:
        if is_match(value := stack.pop()):
            return True
        if type(value) in PLAIN_CONTAINERS and id(value) not in visited_ids:
            visited_ids.add(id(value))
            children = value.values() if isinstance(value, dict) else value
            stack += [child for child in children if type(child) not in PRIMITIVE_TYPES]
    return False


def _replace_in_place(value: Any, replace: Callable[[Any], Any], memo: dict[int, tuple[Any, Any]]) -> Any:
    """Visits each value in plain containers once. `memo` keeps the originals alive, so their ids stay unique."""
    if type(value) in PRIMITIVE_TYPES:
        return value
    if id(value) not in memo:
        memo[id(value)] = value, (result := replace(value))
        if result is value and type(value) in PLAIN_CONTAINERS:
            items = list(value) if type(value) is tuple else value
            for key in list(items) if isinstance(items, dict) else range(len(items)):
                items[key] = _replace_in_place(items[key], replace, memo)
            if type(value) is tuple and any(new is not old for new, old in zip(items, value, strict=True)):
                memo[id(value)] = value, tuple(items)
    return memo[id(value)][1]


def read_checkpoint(file: IO[bytes], return_numpy: bool = False, keep_name_table: bool = False) -> Any:
    def create_tensor(name: str, array: Array) -> Any:
        return convert_array(array, return_numpy, name)

    def is_tensor_pair(value: Any) -> bool:
        return is_named_array(value) and _has_tensor_dtype(value[1])

    result = checkpoints.read(file, find_paddle_global, create_tensor)
    if isinstance(result, dict) and NAME_TABLE in result:
        for key, name in (result[NAME_TABLE] if keep_name_table else result.pop(NAME_TABLE)).items():
            if isinstance(result.get(key), np.ndarray):
                result[key] = create_tensor(name, result[key])
        return result
    # Paddle converts bare arrays only in a file without tensors.
    has_tensors = contains_match(result, lambda value: isinstance(value, Tensor) or is_tensor_pair(value))

    def convert_value(value: Any) -> Any:
        if is_tensor_pair(value):
            return create_tensor(*value)
        return convert_array(value, return_numpy or has_tensors) if type(value) is np.ndarray else value

    return _replace_in_place(result, convert_value, {})
