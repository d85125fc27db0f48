"""Users' functions in a backward pass."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock.errors import GradientError, InputError
from oarlock.ir.graph import TensorType, Value
from oarlock.ops.elementwise import cast
from oarlock.ops.reshaping import reshape
from oarlock.runtime.dispatch import apply
from oarlock.runtime.eager import EagerTensor, copied


class HookHandle:
    """A hook gets a gradient of its own, and gives another or None."""

    def __init__(self, tensor: EagerTensor, hook: Callable[[Any], Any]) -> None:
        if (port := tensor.port()) is None:
            raise GradientError("a hook cannot be put on a tensor that has stop_gradient set")

        def hooked(gradient: EagerTensor) -> Any:
            if not self._is_registered:  # A view that was rebased has the hook on a second node.
                return gradient
            new = hook(own := copied(gradient))
            return checked_gradient(own if new is None else new, type_of(gradient), "a hook")

        self._record, self._entry, self._is_registered = port.record, (port.output, hooked), True
        port.record.hooks = (*port.record.hooks, self._entry)

    def remove(self) -> bool:
        """Tells whether the hook was still there."""
        was_registered, self._is_registered = self._is_registered, False
        self._record.hooks = tuple(entry for entry in self._record.hooks if entry is not self._entry)
        return was_registered


def type_of(tensor: EagerTensor) -> TensorType:
    return TensorType(tensor._held.shape, tensor._held.dtype)


def checked_gradient(gradient: Any, like: TensorType, giver: str) -> Any:
    """A copy of what a user's function gave, in the type that the next kernel expects."""
    if not isinstance(gradient, EagerTensor) or gradient._held.size != Value(*like).size:
        got = list(gradient._held.shape) if isinstance(gradient, EagerTensor) else type(gradient).__name__
        raise InputError(f"{giver} must give a gradient of shape {list(like.shape)}, got {got}")
    return apply(_fitted, (gradient, *like))


def _fitted(x: Value, shape: tuple[int, ...], dtype: object) -> Value:
    return reshape.to(cast(x, dtype), shape)
