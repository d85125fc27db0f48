"""Backward passes, and the switch for recording."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from oarlock.errors import InputError
from oarlock.paddle.api import Function
from oarlock.paddle.tensor.classes import Tensor
from oarlock.runtime import backward_pass, eager


def as_list(items: Any) -> list[Any]:
    return list(items) if isinstance(items, (list, tuple, set)) else [] if items is None else [items]


def is_grad_enabled() -> bool:
    return eager.recording.get()


class set_grad_enabled:
    """Takes effect at once. As a `with` block, it is undone at the end."""

    def __init__(self, mode: bool) -> None:
        self._before = is_grad_enabled()
        eager.recording.set(mode)

    def __enter__(self) -> None: ...

    def __exit__(self, *details: object) -> None:
        eager.recording.set(self._before)


def no_grad(func: Function | None = None) -> Any:
    """A `with` block or a decorator, with or without brackets."""
    return (
        eager.recording_set(False)
        if func is None
        else functools.wraps(func)(eager.recording_set(False)(func))
    )


def enable_grad() -> Any:
    return eager.recording_set(True)


def _upstream(outputs: Sequence[Tensor], given: Any) -> list[Any]:
    gradients = as_list(given) or [None] * len(outputs)
    if len(gradients) != len(outputs):
        raise InputError(f"there must be a gradient for each of {len(outputs)} outputs, got {len(gradients)}")
    return gradients


def backward(tensors: Any, grad_tensors: Any = None, retain_graph: bool = False) -> None:
    backward_pass.backward(as_list(tensors), _upstream(as_list(tensors), grad_tensors), retain_graph)


def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    no_grad_vars: Any = None,
) -> list[Any]:
    if not only_inputs:
        raise InputError("only_inputs must be True, as in Paddle")
    outputs, ports = as_list(outputs), list(map(Tensor.port, as_list(inputs)))
    found = backward_pass.gradients(
        outputs,
        _upstream(outputs, grad_outputs),
        list(filter(None, ports)),
        create_graph if retain_graph is None else retain_graph,
        create_graph,
        [port for x in as_list(no_grad_vars) if (port := x.port())] if no_grad_vars is not None else (),
    )
    for position, port in enumerate(ports):
        if port not in found and not allow_unused:
            cause = "has stop_gradient set" if port is None else "is not used by the outputs"
            raise InputError(f"input {position} {cause}; pass allow_unused=True to get None for it")
    return list(map(found.get, ports))  # type: ignore[arg-type]
