"""The one way that an operator function is applied to tensors, in either mode."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock.ir.dtypes import Array
from oarlock.ir.graph import Value, constant
from oarlock.runtime import eager, inplace
from oarlock.runtime.calls import Call, filled, flattened
from oarlock.runtime.eager import KINDS, EagerTensor
from oarlock.runtime.launch import forced_place
from oarlock.runtime.routines import Routine, known, remembered
from oarlock.runtime.static import Mode as Mode
from oarlock.runtime.static import StaticVariable

_TENSORS = (EagerTensor, StaticVariable, Value)
_PLAIN = frozenset((int, str, type(None)))
_END = object()


def is_tensor(item: object) -> bool:
    return isinstance(item, _TENSORS)


def _eager(items: Iterable[Any], key: list[Any], tensors: list[Any], arrays: list[Array]) -> bool:
    """Whether all the tensors are eager. It collects them, and adds to the key all that decides the call."""
    for item in items:
        kind = type(item)
        if kind in KINDS:
            array = item._held
            key.append(array.shape)
            key.append(array.dtype)
            tensors.append(item)
            arrays.append(array)
        elif kind in _PLAIN:
            key.append(item)
        elif kind is float or kind is bool:
            # The type keeps 1, 1.0 and True apart, and the text 0.0 and -0.0.
            key.append(kind)
            key.append(item if item or kind is bool else repr(item))
        elif isinstance(item, (list, tuple, range)):
            key.append(kind)
            if not _eager(item, key, tensors, arrays):
                return False
            key.append(_END)
        elif isinstance(item, _TENSORS):
            return False
        elif isinstance(item, (np.ndarray, np.generic, complex)):
            key.append(flattened(item, is_tensor, []))
        else:
            key.append(kind)
            key.append(item)
    return True


def _call(function: Callable[..., Any], args: Sequence[Any], kwargs: Any, tensors: list[Any]) -> Call:
    return Call(function, flattened((tuple(args), tuple((kwargs or {}).items())), is_tensor, tensors))


def apply(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    views: bool = False,
) -> Any:
    """Runs the function now on eager tensors, or records it on static variables.

    On a graph's own values, as inside another operator's definition, it just calls the function.
    """
    key: list[Any] = [function, views, forced_place.get()]
    tensors: list[Any] = []
    arrays: list[Array] = []
    now = _eager(args, key, tensors, arrays)
    if kwargs and now:
        key.append(tuple(kwargs))
        now = _eager(kwargs.values(), key, tensors, arrays)
    if not now or (Mode.capturing if tensors else Mode.static):
        return _traced(function, args, kwargs, views)
    try:
        routine = known.get(tuple(key))
    except TypeError:
        routine = None
    routine = routine or _learnt(key, Routine(_call(function, args, kwargs, []), arrays, views))
    results = eager.run(routine, tensors, arrays)
    structure = routine.structure if routine.results is not None else getattr(routine.call, "structure", None)
    return results[0] if structure is None else _arranged(structure, results)


def apply_in_place(function: Callable[..., Any], args: Sequence[Any], targets: Sequence[Any]) -> bool:
    """Gives the targets, which are among the arguments, the function's results, which are of their types.

    No gradient follows. It does nothing, and says so, unless all the tensors are eager.
    """
    key: list[Any] = [function, False, forced_place.get()]
    tensors: list[Any] = []
    arrays: list[Array] = []
    if Mode.capturing or not _eager(args, key, tensors, arrays):
        return False
    routine = known.get(tuple(key)) or _learnt(key, Routine(_call(function, args, None, []), arrays))
    inplace.update(routine, tensors, arrays, targets)
    return True


def _learnt(key: list[Any], routine: Routine) -> Routine:
    with contextlib.suppress(TypeError):  # An argument cannot be hashed.
        remembered(tuple(key), routine)
    return routine


def _traced(function: Callable[..., Any], args: Sequence[Any], kwargs: Any, views: bool) -> Any:
    tensors: list[Any] = []
    call = _call(function, args, kwargs, tensors)
    if any(isinstance(tensor, Value) for tensor in tensors):
        results = call(*(x if isinstance(x, Value) else constant(x._array) for x in tensors))
    else:
        results = Mode.program.record(call, tensors, views)
    return _arranged(call.structure, results)


def _arranged(structure: Any, results: Sequence[Any]) -> Any:
    if structure and structure[0] in (list, tuple) and not any(structure[1]):
        # How many results a list holds may depend on the sizes.
        return structure[0](results)
    return filled(structure, iter(results))
