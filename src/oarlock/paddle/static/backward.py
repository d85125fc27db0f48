"""Adds gradients to a static program."""

from __future__ import annotations

from typing import Any

from oarlock.errors import InputError, UnsupportedError
from oarlock.paddle.autograd import as_list
from oarlock.paddle.checks import require, require_type
from oarlock.paddle.static.programs import default_main_program, program_guard
from oarlock.paddle.tensor.classes import Variable
from oarlock.paddle.tensor.creation import ones_like
from oarlock.runtime.tape import sweep


def _resolved(items: Any) -> list[Any]:
    listed = list(items) if isinstance(items, set) else as_list(items)
    found = [default_main_program().var(item) if isinstance(item, str) else item for item in listed]
    for item in found:
        require_type("what a gradient is of or for", item, Variable)
    return found


def gradients(targets: Any, inputs: Any, target_gradients: Any = None, no_grad_set: Any = None) -> list[Any]:
    """None for an input that stops gradients, or that the targets do not use."""
    outputs, sources = _resolved(targets), _resolved(inputs)
    upstream = as_list(target_gradients) or [None] * len(outputs)
    if len(upstream) != len(outputs):
        raise InputError(f"there must be a gradient for each of {len(outputs)} targets, got {len(upstream)}")
    seeds = [(y._slot.port, ones_like(y) if g is None else g) for y, g in zip(outputs, upstream, strict=True)]
    found = sweep(seeds, {x._slot.port for x in sources}, {x._slot.port for x in _resolved(no_grad_set)})
    results = [found.get(x._slot.port) for x in sources]
    for x, gradient in zip(sources, results, strict=True):
        if gradient is not None:
            default_main_program().vars[f"{x.name}@GRAD"] = gradient
    return results


def append_backward(
    loss: Any,
    parameter_list: Any = None,
    no_grad_set: Any = None,
    callbacks: None = None,
    checkpoints: Any = None,
) -> list[tuple[Any, Any]]:
    """Pairs each parameter with its gradient. Any input's gradient can then be fetched as NAME@GRAD.

    `checkpoints` trades time for memory in Paddle, and changes no result.
    """
    require_type("the loss", loss, Variable)
    require(callbacks is None, "callbacks", "be None", callbacks, UnsupportedError)
    program = loss.block
    parameters = program.all_parameters() if parameter_list is None else _resolved(parameter_list)
    inputs = [x for x in program.list_vars() if x._slot.spec and not x.persistable]
    with program_guard(program):
        found = gradients(loss, parameters + inputs, no_grad_set=no_grad_set)
    return [(parameter, g) for parameter, g in zip(parameters, found, strict=False) if g is not None]
