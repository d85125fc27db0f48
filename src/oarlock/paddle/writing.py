"""Puts a result into a tensor that already exists."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock.errors import OperandTypeError
from oarlock.runtime import inplace
from oarlock.runtime.dispatch import Mode, is_tensor
from oarlock.runtime.eager import KINDS, EagerTensor


def overwrite(target: Any, source: Any, write_eager: Callable[[Any, Any], None] = inplace.write) -> Any:
    """Gives the target the source's elements."""
    if isinstance(target, EagerTensor) and not Mode.capturing:
        write_eager(target, source)
    else:
        Mode.program.write(target, source)
    return target


def overwrite_data(target: Any, source: Any) -> Any:
    """Like `overwrite`, without autograd: a pending backward pass reads the new elements instead of raising."""
    return overwrite(target, source, inplace.copy_data)


def rebind_data(target: Any, source: Any) -> Any:
    """Gives the target the storage of `source`. Its views, and a pending backward pass, keep the old elements."""
    if Mode.capturing or type(target) not in KINDS:
        overwrite(target.detach() if type(target) in KINDS else target, source)
        return target
    target._array, target._storage, target._base = source._array, source._storage, None
    return target


def replace(target: Any, source: Any) -> Any:
    """The target becomes the source, whatever their shapes and types. Its views keep the old elements."""
    if Mode.capturing or not isinstance(target, EagerTensor):
        return overwrite(target, source)
    target._port = target._stopped_port = target._base = None
    target.become(source)
    return target


def stored(result: Any, out: Any) -> Any:
    """Paddle's `out` argument."""
    if isinstance(result, list | tuple):
        return tuple(stored(part, place) for part, place in zip(result, out, strict=True))
    if not is_tensor(out):
        raise OperandTypeError(f"out must be a tensor, got {type(out).__name__}")
    fits = (out.shape, out.dtype) == (result.shape, result.dtype)
    if not fits or not out.stop_gradient:
        return replace(out, result)
    return (overwrite_data if result.stop_gradient else overwrite)(out, result)
