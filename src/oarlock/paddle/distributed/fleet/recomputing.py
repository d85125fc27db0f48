"""Saves memory by running a function again in the backward pass, where its inner results would have been kept."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.paddle.autograd import backward, enable_grad, is_grad_enabled
from oarlock.paddle.autograd.py_layer import PyLayer
from oarlock.paddle.nests import leaves, mapped
from oarlock.paddle.tensor.classes import Tensor
from oarlock.runtime import generator
from oarlock.runtime.dispatch import Mode, is_tensor


class _Recomputed(PyLayer):
    @staticmethod
    def forward(ctx: Any, run: Any, same_draws: bool, anchor: Any, *inputs: Any) -> Any:
        """The anchor needs a gradient, so that the function's parameters get theirs when no input does."""
        ctx.run, ctx.inputs, ctx.draws = run, inputs, generator.default.get_state() if same_draws else None
        ctx.mark_not_inplace(*inputs)
        return run(inputs)

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> Any:
        inputs, now = [x.detach() for x in ctx.inputs], generator.default.get_state()
        for fresh, x in zip(inputs, ctx.inputs, strict=True):
            fresh.stop_gradient = x.stop_gradient
        with enable_grad():
            generator.default.set_state(ctx.draws or now)
            outputs = filter(is_tensor, leaves(ctx.run(inputs)))
            if ctx.draws:
                generator.default.set_state(now)
            pairs = [(y, g) for y, g in zip(outputs, leaves(upstream), strict=True) if not y.stop_gradient]
            backward([y for y, _ in pairs], [g for _, g in pairs])
        return [None, *(x.grad for x in inputs)]


def recompute(
    function: Callable[..., Any],
    *args: Any,
    preserve_rng_state: bool = True,
    use_reentrant: bool = True,
    **kwargs: Any,
) -> Any:
    """`use_reentrant` changes no result."""
    if Mode.static or not is_grad_enabled():
        return function(*args, **kwargs)

    def run(inputs: Any) -> Any:
        rest = iter(inputs)
        positional, named = mapped((args, kwargs), lambda item: next(rest) if is_tensor(item) else item)
        return function(*positional, **named)

    anchor = Tensor.of(np.zeros((), "float32"))
    anchor.stop_gradient = False
    return _Recomputed.apply(run, preserve_rng_state, anchor, *filter(is_tensor, leaves((args, kwargs))))
