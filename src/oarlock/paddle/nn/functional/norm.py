"""Normalisations."""

from __future__ import annotations

from functools import partial
from typing import Any

from oarlock.errors import AssertedError
from oarlock.ir.graph import Value
from oarlock.ir.guards import need, same
from oarlock.ops import norms
from oarlock.ops.arguments import Ints, dims, wrap_axis
from oarlock.ops.elementwise import maximum, pow_scalar, square
from oarlock.ops.linalg import matmul
from oarlock.ops.maths import detach
from oarlock.ops.movement import narrow, pad_axis
from oarlock.ops.reductions import vector_norm
from oarlock.ops.reshaping import flatten_to_matrix, transpose
from oarlock.paddle.api import api, public
from oarlock.paddle.nn.functional.geometry import layout_of
from oarlock.paddle.tensor.creation import assign, overwrite
from oarlock.runtime.dispatch import apply, apply_in_place
from oarlock.runtime.eager import recording_set
from oarlock.runtime.static import or_in_tests


@api
def _stored_batch_norm(
    x: Value, mean: Value, variance: Value, weight: Any, bias: Any, epsilon: float, layout: str
) -> Value:
    mean, variance = detach(mean), detach(variance)
    return norms.batch_norm(
        x, mean, variance, weight, bias, is_test=True, epsilon=epsilon, data_format=layout
    )[0]


@public
def batch_norm(
    x: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    use_global_stats: bool | None = None,
    name: str | None = None,
) -> Any:
    """Where it uses the batch's own statistics, it also moves the running ones towards them."""
    if x.ndim < 2:
        raise AssertedError(f"the input must have at least 2 axes, got shape {x.shape}")
    layout = layout_of(data_format)
    stored = partial(_stored_batch_norm, x, running_mean, running_var, weight, bias, epsilon, layout=layout)
    if not training if use_global_stats is None else use_global_stats:
        return stored()
    # With use_global_stats=False, inference also uses and updates the statistics of the batch.
    select_by_mode = or_in_tests if use_global_stats is None else lambda trained, _: trained
    others = [*x.shape[:1], *x.shape[2:]] if layout == "NCHW" else x.shape[:-1]
    if all(type(size) is int and size == 1 for size in others):
        # One number for each channel has no spread, and Paddle lets it pass as it is.
        return select_by_mode(x.clone(), stored)
    y, *own = apply(norms.batch_normalized, (x, weight, bias, epsilon, layout))
    y = select_by_mode(y, stored)
    arguments = running_mean, running_var, *own, momentum
    if apply_in_place(norms.running_statistics, arguments, arguments[:2]):
        return y
    with recording_set(False):
        moved = apply(norms.running_statistics, arguments)
        for running, new in zip((running_mean, running_var), moved, strict=True):
            overwrite(running, select_by_mode(new, partial(assign, running)))
    return y


def _normalized_axes(x: Value, normalized_shape: Ints) -> int:
    last = dims(normalized_shape)
    for fits in (0 < len(last) <= x.ndim, *map(same, x.shape[::-1], last[::-1])):
        need(fits, "the input's shape must end in {}, got {}", last, x.shape)
    return len(last)


@api
def layer_norm(
    x: Value,
    normalized_shape: Ints,
    weight: Value | None = None,
    bias: Value | None = None,
    epsilon: float = 1e-5,
) -> Value:
    need(0 <= epsilon <= 1e-3, "epsilon must lie in [0, 0.001], got {}", epsilon)
    return norms.layer_norm(x, weight, bias, epsilon, x.ndim - _normalized_axes(x, normalized_shape))[0]


@api
def rms_norm(input: Value, normalized_shape: Ints, weight: Value | None = None, eps: float = 1e-5) -> Any:
    return norms.rms_norm(input, weight, eps, _normalized_axes(input, normalized_shape))


@api
def _group_norm(
    x: Value,
    num_groups: int,
    epsilon: float = 1e-5,
    weight: Value | None = None,
    bias: Value | None = None,
    data_format: str = "NCHW",
) -> Value:
    return norms.group_norm(x, weight, bias, epsilon, num_groups, layout_of(data_format))[0]


def group_norm(*args: Any, **kwargs: Any) -> Any:
    """After `num_groups` come `epsilon, weight, bias, data_format`, or as in PyTorch `weight, bias, eps`."""
    if len(args) < 3 or isinstance(args[2], float):
        return _group_norm(*args, **kwargs)
    return _group_norm(
        *args[:2], **dict(zip(("weight", "bias", "epsilon"), args[2:], strict=False)), **kwargs
    )


@api
def instance_norm(
    x: Value,
    running_mean: Value | None = None,
    running_var: Value | None = None,
    weight: Value | None = None,
    bias: Value | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.9,
    eps: float = 1e-5,
    data_format: str = "NCHW",
) -> Value:
    """As in Paddle, it always uses the input's own statistics, and takes axis 1 for the channels."""
    return norms.instance_norm(x, weight, bias, eps)


@api
def local_response_norm(
    x: Value, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0, data_format: str = "NCHW"
) -> Value:
    need(
        x.ndim >= 3 and size > 0, "it takes a positive size and at least 3 axes, got {} and {}", size, x.shape
    )
    axis = 1 if layout_of(data_format) == "NCHW" else x.ndim - 1
    squares = pad_axis(square(x), axis, size // 2, (size - 1) // 2)
    first, *others = (narrow(squares, axis, start, x.shape[axis]) for start in range(size))
    return x / pow_scalar(sum(others, first) * (alpha / size) + k, beta)


@api
def _normalize(x: Value, p: float, axis: int, epsilon: float) -> Value:
    return x / maximum(vector_norm(x, p, axis, True), epsilon)


@public
def normalize(
    x: Any, p: float = 2, axis: int = 1, epsilon: float = 1e-12, out: Any = None, name: str | None = None
) -> Any:
    y = _normalize(x, p, axis, epsilon, name=name)
    return y if out is None else assign(y, out)


def as_rows(weight: Value, dim: int) -> Value:
    """A matrix with a row for each index of the axis."""
    axis = wrap_axis(dim, weight.ndim)
    return flatten_to_matrix(transpose(weight, (axis, *(at for at in range(weight.ndim) if at != axis))), 1)


@api
def spectral_norm(weight: Value, u: Value, v: Value, dim: int, power_iters: int, eps: float) -> Value:
    """Divides by the largest singular value, as power iteration from u and v estimates it."""
    matrix = as_rows(weight, dim)
    for _ in range(power_iters):
        v = matmul(u, matrix)
        v = v / (vector_norm(v, 2) + eps)
        u = matmul(matrix, v)
        u = u / (vector_norm(u, 2) + eps)
    return weight / matmul(detach(u), matmul(matrix, detach(v)))
