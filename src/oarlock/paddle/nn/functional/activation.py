"""Activations."""

from __future__ import annotations

from typing import Any

from oarlock.errors import AssertedError, OperandTypeError
from oarlock.ir.dtypes import int64, working
from oarlock.ir.graph import Value
from oarlock.ir.guards import need, same
from oarlock.ops import activations, elementwise, norms, randomness
from oarlock.ops.arguments import need_choice, round_to_float32, wrap_axis
from oarlock.ops.creation import iota
from oarlock.ops.elementwise import cast, equal, log
from oarlock.ops.indexing import take
from oarlock.ops.maths import detach
from oarlock.ops.movement import split
from oarlock.ops.ranking import top_k
from oarlock.ops.reshaping import along, reshape
from oarlock.ops.scans import cumsum
from oarlock.ops.steering import with_slope
from oarlock.paddle.api import api, each, public
from oarlock.paddle.nn.functional.geometry import layout_of
from oarlock.paddle.tensor.math import sigmoid as sigmoid
from oarlock.paddle.tensor.math import tanh as tanh
from oarlock.paddle.tensor.methods import in_place
from oarlock.runtime.dispatch import apply
from oarlock.runtime.static import or_in_tests

relu, relu6, elu, swish = each(api, activations.relu, activations.relu6, activations.elu, activations.swish)
hardswish, hardshrink, mish = each(api, activations.hardswish, activations.hardshrink, activations.mish)
softplus, softshrink, softsign = each(api, activations.softplus, activations.softshrink, activations.softsign)
tanhshrink, thresholded_relu = each(api, activations.tanhshrink, activations.thresholded_relu)
log_sigmoid, maxout, swiglu = each(api, activations.log_sigmoid, activations.maxout, activations.swiglu)
logsigmoid = log_sigmoid


@public
def silu(x: Any, inplace: bool = False, name: str | None = None) -> Any:
    return in_place(swish)(x) if inplace is True else swish(x)


@api
def gelu(x: Value, approximate: bool | str = False) -> Value:
    if isinstance(approximate, str):
        need_choice(approximate, ("none", "tanh"), "approximate")
    return activations.gelu(x, approximate not in (False, "none"))


@api
def celu(x: Value, alpha: float = 1.0) -> Value:
    if alpha == 0:
        raise ZeroDivisionError("celu divides by alpha, which is 0")
    return activations.celu(x, alpha)


@api
def selu(x: Value, scale: float = activations.SELU_SCALE, alpha: float = activations.SELU_ALPHA) -> Value:
    need(
        scale > 1 and alpha >= 0,
        "the scale must exceed 1 and alpha must not be negative, got {} and {}",
        scale,
        alpha,
    )
    return activations.selu(x, scale, alpha)


@api
def leaky_relu(x: Value, negative_slope: float = 0.01) -> Value:
    return activations.leaky_relu(x, negative_slope)


@api
def hardsigmoid(x: Value, slope: float = 0.1666667, offset: float = 0.5) -> Value:
    return activations.hardsigmoid(x, slope, offset)


@api
def hardtanh(x: Value, min: float = -1.0, max: float = 1.0) -> Value:
    return activations.hardtanh(x, min, max)


@api
def prelu(x: Value, weight: Value, data_format: str = "NCHW") -> Value:
    need(
        weight.ndim <= 1,
        "the weight must have at most one axis, got shape {}",
        weight.shape,
        error=AssertedError,
    )
    if weight.size == 1:
        return activations.prelu(x, weight)
    layout = layout_of(data_format)
    fits = x.ndim > 1 and same(weight.size, x.shape[1 if layout == "NCHW" else -1])
    need(fits, "{} weights do not fit the channels of {}", weight.size, x.shape, error=AssertedError)
    return activations.prelu(x, weight, layout, "channel")


def _slopes(x: Value, lower: float, upper: float) -> Value:
    """As in Paddle, only the negative elements use up a random number."""
    turns = cumsum(cast(x < 0, int64), flatten=True, exclusive=True)
    return reshape.to(take(randomness.uniform((x.size,), x.dtype, lower, upper), turns), x.shape)


def apply_random_slopes(x: Any, lower: float, upper: float) -> Any:
    return apply(activations.leaky_relu, (x, apply(_slopes, (apply(detach, (x,)), lower, upper))))


def rrelu(
    x: Any, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = True, name: str | None = None
) -> Any:
    if not isinstance(lower, float) or not isinstance(upper, float):
        raise OperandTypeError(f"lower and upper must be floats, got {lower!r} and {upper!r}")
    need(0 <= lower <= upper <= 1, "0 <= lower <= upper <= 1 must hold, got {} and {}", lower, upper)
    if not training:
        return apply(activations.rrelu, (x, lower, upper))
    return or_in_tests(apply_random_slopes(x, lower, upper), lambda: rrelu(x, lower, upper, training=False))


@api
def softmax(x: Value, axis: int = -1, dtype: object = None) -> Value:
    return norms.softmax(x if dtype is None else cast(x, dtype), axis)


@api
def log_softmax(x: Value, axis: int = -1, dtype: object = None) -> Value:
    return norms.log_softmax(x if dtype is None else cast(x, dtype), axis)


@api
def glu(x: Value, axis: int = -1) -> Value:
    signal, gate = split(x, num=2, axis=axis)
    return signal * elementwise.sigmoid(gate)


def _gumbel_noise(x: Value) -> Value:
    return -log(-log(randomness.uniform(x.shape, working(x.dtype), 1e-5, 1)))


def _gumbel_softmax(x: Value, noise: Value, temperature: float, hard: bool, axis: int) -> Value:
    need(temperature > 0, "the temperature must be positive, got {}", temperature)
    # Paddle leaves the temperature out of the gradient.
    logits = with_slope(cast((x + noise) / round_to_float32(temperature), x.dtype), x, elementwise.like(1, x))
    y, at = norms.softmax(logits, axis), wrap_axis(axis, x.ndim)
    if not hard or not x.ndim:
        return y
    hot = equal(along(iota(length=x.shape[at]), at, x.ndim), top_k(y, axis=at)[1])
    return with_slope(cast(hot, x.dtype), y, elementwise.like(1, y))


def gumbel_softmax(
    x: Any, temperature: float = 1.0, hard: bool = False, axis: int = -1, name: str | None = None
) -> Any:
    return apply(_gumbel_softmax, (x, apply(_gumbel_noise, (x.detach(),)), temperature, hard, axis))


relu_, elu_, leaky_relu_, hardtanh_ = each(in_place, relu, elu, leaky_relu, hardtanh)
softmax_, tanh_, thresholded_relu_ = each(in_place, softmax, tanh, thresholded_relu)
