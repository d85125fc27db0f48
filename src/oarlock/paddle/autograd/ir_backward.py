"""`paddle.autograd.ir_backward`: gradients in a static program."""

from __future__ import annotations

from typing import Any

from oarlock.paddle.checks import require
from oarlock.paddle.static.backward import append_backward as append_backward
from oarlock.paddle.static.backward import gradients


def grad(
    outputs: Any, inputs: Any, grad_outputs: Any = None, retain_graph: bool | None = None, create_graph: bool = False,
    only_inputs: bool = True, allow_unused: bool = False, no_grad_vars: Any = None,
) -> list[Any]:  # fmt: skip
    """A program's gradients can always be taken and differentiated again, and an unused input's is None."""
    require(only_inputs, "only_inputs", "be True", only_inputs)
    return gradients(outputs, inputs, grad_outputs, no_grad_vars)


calc_gradient = gradients
