"""Writes a checkpoint, after checking that the reader accepts every value in it."""

from __future__ import annotations

import datetime
import io
import pathlib
import pickle
from collections import OrderedDict
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from oarlock.errors import InputError, UnsupportedError
from oarlock.formats.pickles.traversal import PRIMITIVE_TYPES, iterate_children
from oarlock.formats.pickles.user_types import reduce_user_instance
from oarlock.ir.dtypes import Array
from oarlock.paddle.checks import require
from oarlock.paddle.dtypes import Count, Size, to_numpy
from oarlock.paddle.nn.layer.layers import Layer
from oarlock.paddle.serialization.paddle_types import Reduction, reduce_paddle_object
from oarlock.paddle.serialization.reader import NAME_TABLE, PLAIN_CONTAINERS, contains_match, read_checkpoint
from oarlock.paddle.static.programs import Program, global_scope
from oarlock.paddle.tensor.classes import Tensor, Variable
from oarlock.runtime.dispatch import is_tensor

_MAX_DEPTH = 200
"""Of nested containers. The reader recurses once for each level."""
_CONTAINER_MODULES = ("argparse", "builtins", "collections", "numpy", "types")


def get_array(tensor: Any) -> Array:
    if isinstance(tensor, Variable):
        stored_value = global_scope().find_var(tensor.name)
        require(stored_value is not None, "a saved variable", "have a value in the scope", tensor)
        return np.array(stored_value)
    return to_numpy(tensor._array) if isinstance(tensor, Tensor) else np.asarray(tensor)


def _is_numeric_data(value: Any) -> bool:
    is_numpy = type(value) is np.ndarray or isinstance(value, np.generic)
    return is_tensor(value) or (is_numpy and value.dtype.kind in "biufc")


def _reduce_value(value: Any) -> Any:
    cls = type(value)
    if is_tensor(value):
        return tuple, ((value.name, get_array(value)),)
    if cls is np.memmap or (hasattr(cls, "get_tensor") and hasattr(cls, "__array__")):
        return np.array(value).__reduce__()
    if cls is datetime.datetime or cls is datetime.time:
        return value.__reduce_ex__(4)  # Lower protocols would drop `fold`.
    if isinstance(value, Layer | Program):
        raise pickle.PicklingError(f"{cls.__name__} is not data")
    return NotImplemented if cls is np.ndarray else reduce_user_instance(value)


class _PlainPickler(pickle.Pickler):
    """The fast pickler in C, for tensors, numeric arrays and primitives in plain containers."""

    def reducer_override(self, value: Any) -> Any:
        return _reduce_value(value)


class _ObjectPickler(pickle._Pickler):
    """The pickler in Python, which can name a class without importing it."""

    write: Callable[[bytes], Any]

    def reducer_override(self, value: Any) -> Any:
        return _reduce_value(value)

    def save(self, value: Any, save_persistent_id: bool = True) -> None:
        cls, base = type(value), vars(pickle._Pickler)
        if cls is Size or cls is Count:
            # Paddle cannot load its own Size.
            return self.save(list(value) if cls is Size else int(value))
        reduction = None
        if id(value) not in self.memo:  # type: ignore[attr-defined]
            # Python 3.13 would name the private module `pathlib._local`, which older versions lack.
            is_path = isinstance(value, pathlib.PurePath) and cls.__module__.startswith("pathlib")
            reduction = (
                Reduction(f"pathlib.{cls.__name__}", (str(value),))
                if is_path
                else reduce_paddle_object(value)
            )
        if reduction is None:
            base["save"](self, value)
            return None
        module, _, name = reduction.class_name.rpartition(".")
        self.write(pickle.GLOBAL + f"{module}\n{name}\n".encode())
        self.save(reduction.arguments)
        self.write(pickle.REDUCE if reduction.state is None else pickle.NEWOBJ)
        base["memoize"](self, value)
        if reduction.state is not None:
            self.save(reduction.state)
            self.write(pickle.BUILD)
        return None


class _TrialPickler(_ObjectPickler):
    """Omits the elements of tensors and numeric arrays, so that a trial costs no copy of them."""

    def reducer_override(self, value: Any) -> Any:
        # A small array can be a random generator's state, which the reader checks.
        if _is_numeric_data(value) and (is_tensor(value) or value.size > 1024):
            return np.zeros(1).__reduce__() if type(value) is np.ndarray else (complex, ())
        return _reduce_value(value)


def _find_round_trip_error(value: Any, protocol: int) -> Exception | None:
    try:
        _TrialPickler(buffer := io.BytesIO(), protocol).dump(value)
        buffer.seek(0)
        read_checkpoint(buffer, return_numpy=True)
    except Exception as error:  # A `__reduce__` method can raise anything.
        return error
    return None


def _collect_objects(value: Any, depth: int, visited_ids: set[int], objects: list[Any]) -> None:
    """Appends to `objects` each value that `_PlainPickler` does not cover."""
    if id(value) in visited_ids:
        return
    visited_ids.add(id(value))
    # An OrderedDict can have attributes.
    if type(value) not in PLAIN_CONTAINERS or (type(value) is OrderedDict and vars(value)):
        if not _is_numeric_data(value):
            objects.append(value)
        return
    if depth >= _MAX_DEPTH:
        raise InputError(
            f"paddle.save cannot save obj: its containers are nested {_MAX_DEPTH} or more levels deep"
        )
    for child in [*value, *value.values()] if isinstance(value, dict) else value:
        if type(child) not in PRIMITIVE_TYPES:
            _collect_objects(child, depth + 1, visited_ids, objects)


def _raise_unsupported_value(path: str, value: Any, protocol: int, visited_ids: set[int]) -> None:
    """Raises for the innermost value that fails the round trip, if `value` does."""
    if id(value) in visited_ids or (error := _find_round_trip_error(value, protocol)) is None:
        return
    visited_ids.add(id(value))
    cls = type(value)
    prefix = f"paddle.save cannot save {path:.300} of type {cls.__module__}.{cls.__qualname__}"
    if isinstance(value, Layer):
        raise InputError(f"{prefix}: save a Layer's state_dict(), or export it with jit.save")
    if isinstance(value, Program):
        raise UnsupportedError(f"{prefix}: save a Program with static.save_inference_model")
    if hasattr(cls, "state_dict"):
        raise InputError(f"{prefix}: save its state_dict() instead") from error
    is_container = cls.__module__ in _CONTAINER_MODULES or reduce_user_instance(value) is not NotImplemented
    for template, key, child in iterate_children(value) if is_container else ():
        _raise_unsupported_value(path + template.format(key), child, protocol, visited_ids)
    raise InputError(
        f"{prefix}: paddle.load could not restore it without running code. Convert it to tensors, arrays, "
        "built-in values, or an enum, namedtuple or dataclass that is defined at module level"
    ) from error


def _convert_state_dict(obj: Any) -> Any:
    """Paddle stores a dict of tensors as arrays with a table of their names, and any other tensor as a pair."""
    if not isinstance(obj, dict):
        return obj
    other_values = [value for value in obj.values() if not is_tensor(value)]
    if not all(isinstance(value, dict) for value in other_values) or contains_match(other_values, is_tensor):
        return obj
    names = {key: value.name for key, value in obj.items() if is_tensor(value)}
    return {key: get_array(value) if key in names else value for key, value in obj.items()} | {
        NAME_TABLE: names
    }


def write_checkpoint(file: IO[bytes], obj: Any, protocol: int) -> None:
    """Writes nothing if `obj` holds a value that the reader would reject."""
    stored = _convert_state_dict(obj)
    objects: list[Any] = []
    if type(stored) not in PRIMITIVE_TYPES:
        _collect_objects(stored, 0, set(), objects)
    if objects and _find_round_trip_error(objects, protocol):
        _raise_unsupported_value("obj", stored, protocol, set())
    (_ObjectPickler if objects else _PlainPickler)(file, protocol).dump(stored)
