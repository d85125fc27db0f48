"""Gradients in eager mode."""

from oarlock.paddle.autograd.gradients import (
    as_list,
    backward,
    enable_grad,
    grad,
    is_grad_enabled,
    no_grad,
    set_grad_enabled,
)
from oarlock.paddle.missing import lazily

__all__ = ["as_list", "backward", "enable_grad", "grad", "is_grad_enabled", "no_grad", "set_grad_enabled"]
__getattr__ = lazily(
    __name__,
    **{
        "autograd.py_layer": "PyLayer PyLayerContext Function saved_tensors_hooks",
        "autograd.matrices": "jacobian hessian",
    },
)
