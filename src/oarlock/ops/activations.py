"""Activations, nearly all decompositions.

Paddle 3 reads no attribute of the legacy `hard_swish`, `relu6` and `swish`, so they have none here.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from oarlock.errors import UnsupportedError
from oarlock.ir.dtypes import FLOATS, Array, DType
from oarlock.ir.graph import Value, rounded
from oarlock.ir.guards import need, same
from oarlock.ops.arguments import Number, need_choice, need_rank, need_type, number, round_to_float32
from oarlock.ops.creation import full_like
from oarlock.ops.elementwise import Elementwise, absolute, clip, erf, exp, sigmoid, tanh, where
from oarlock.ops.maths import log1p
from oarlock.ops.movement import split
from oarlock.ops.precision import rounded_once
from oarlock.ops.ranking import top_k
from oarlock.ops.reshaping import along, reshape, squeeze
from oarlock.ops.samples import ANY, IMAGE, case, data
from oarlock.ops.spelling import Legacy, Pir, spelled
from oarlock.ops.steering import with_slope

SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


class _ExactGelu(Elementwise):
    """A primitive, since a kernel for the whole takes half the work of one through `erf`."""

    name = "gelu"

    def result(self, x: Value) -> DType:
        return _real(x).dtype

    def ref(self, x: Array) -> Any:
        return x * (erf.ref(x * math.sqrt(0.5)) + 1) * 0.5

    def decompose(self, x: Value) -> Value:
        return x * (erf(x * math.sqrt(0.5)) + 1) * 0.5


exact_gelu = _ExactGelu()


def _real(x: Value) -> Value:
    need_type(x, FLOATS, "the input")
    return x


@spelled(Legacy("relu", x="X"), Pir("relu"), samples=ANY)
def relu(x: Value) -> Value:
    return clip.open(x, 0)


@spelled(Legacy("relu6", x="X"), Pir("relu6"), samples=[case(data(3, 11, low=-8, high=8))])
def relu6(x: Value) -> Value:
    return clip.open(x, 0, 6)


@spelled(
    Legacy("leaky_relu", x="X", negative_slope="alpha"), Pir("leaky_relu"), samples=[case(data(3, 11), 0.25)]
)
def leaky_relu(x: Value, negative_slope: Number = 0.02) -> Value:
    return where(_real(x) < 0, x * negative_slope, x)


@spelled(
    Legacy("prelu", x="X", alpha="Alpha"),
    Pir("prelu", "x alpha"),
    samples=[case(IMAGE, data(4), mode="channel")],
)
def prelu(x: Value, alpha: Value, data_format: str = "NCHW", mode: str = "all") -> Value:
    need_choice(mode, ("all", "channel", "element"), "the mode")
    if mode == "channel":
        slopes = along(alpha, 1 if data_format.startswith("NC") else x.ndim - 1, x.ndim)
    else:
        slopes = reshape.to(alpha, () if mode == "all" else x.shape[1:])
    # Unlike leaky_relu's, its gradient at 0 is the slope.
    return where(_real(x) > 0, x, x * slopes)


@spelled(Legacy("elu", x="X"), Pir("elu"), samples=[case(data(3, 11), 0.5)])
def elu(x: Value, alpha: float = 1.0) -> Value:
    return where(x > 0, x, (exp(clip(x, max=1)) - 1) * round_to_float32(alpha))


@spelled(Legacy("hard_sigmoid", x="X"), Pir("hardsigmoid"), samples=[case(data(3, 11), 0.25, 0.5)])
def hardsigmoid(x: Value, slope: float = 0.2, offset: float = 0.5) -> Value:
    return clip.open(_real(x) * round_to_float32(slope) + round_to_float32(offset), 0, 1)


@spelled(Legacy("hard_swish", x="X"), Pir("hardswish"), samples=[case(data(3, 11, low=-8, high=8))])
def hardswish(x: Value) -> Value:
    return _real(x) * clip.open(x + 3, 0, 6) * rounded(np.full((1,) * x.ndim, 1 / 6), x.dtype)


@spelled(Legacy("swish silu", x="X"), Pir("swish silu"), samples=ANY)
def swish(x: Value) -> Value:
    return x * sigmoid(x)


@spelled(Legacy("gelu", x="X"), Pir("gelu"), samples=[case(data(3, 11)), case(data(3, 11), True)])
def gelu(x: Value, approximate: bool = False) -> Value:
    if approximate:
        return x * (tanh(x * (x * x * 0.044715 + 1) * math.sqrt(2 / math.pi)) + 1) * 0.5
    return exact_gelu.bind(x)


@spelled(
    Legacy("dropout", x="X", seed_tensor="Seed", p="dropout_prob", mode="dropout_implementation"),
    Pir("dropout", "x seed_tensor p", inert="seed fix_seed"),
    samples=[case(data(3, 11), p=0.25, is_test=True)],
)
def dropout(
    x: Value,
    seed_tensor: Value | None = None,
    p: Number = 0.5,
    is_test: bool = False,
    mode: str = "downgrade_in_infer",
) -> Value:
    # Paddle's own default is spelled "downgrade", and its Python API says "downscale".
    need_choice(mode, ("upscale_in_train", "downgrade_in_infer", "downscale_in_infer"), "the mode")
    x, rate = _real(x), number(p, "the rate")
    if is_test or rate == 0:
        return x if mode == "upscale_in_train" else x * round_to_float32(1 - round_to_float32(rate))
    if rate == 1:
        return full_like(x, 0)
    raise UnsupportedError("random dropout is not supported; export the model after calling eval()")


@spelled(Legacy("rrelu", x="X"), Pir("rrelu"), samples=[case(data(3, 11), 0.25, 0.5, True)])
def rrelu(x: Value, lower: float = 1 / 8, upper: float = 1 / 3, is_test: bool = True) -> Value:
    if not is_test:
        raise UnsupportedError("is_test=False is not supported; export the model after calling eval()")
    return leaky_relu(x, round_to_float32(round_to_float32(lower) + round_to_float32(upper)) / 2)


@spelled(Legacy("celu", x="X"), Pir("celu"), samples=[case(data(3, 11), 0.5)])
def celu(x: Value, alpha: float = 1.0) -> Value:
    alpha = round_to_float32(alpha)
    return where(x > 0, x, (exp(where(x > 0, 0, x) / alpha) - 1) * alpha)


@spelled(Legacy("selu", x="X"), Pir("selu"), samples=ANY)
def selu(x: Value, scale: float = SELU_SCALE, alpha: float = SELU_ALPHA) -> Value:
    return elu(x, alpha) * round_to_float32(scale)


@spelled(Legacy("brelu", x="X"), Pir("hardtanh"), samples=[case(data(3, 11), -1.0, 2.0)])
def hardtanh(x: Value, t_min: float = 0.0, t_max: float = 24.0) -> Value:
    return clip.open(_real(x), round_to_float32(t_min), round_to_float32(t_max))


@spelled(Legacy("hard_shrink", x="X"), Pir("hardshrink"), samples=ANY)
def hardshrink(x: Value, threshold: float = 0.5) -> Value:
    return where(absolute(_real(x)) < round_to_float32(threshold), 0, x)


@spelled(Legacy("softshrink", x="X", threshold="lambda"), Pir("softshrink"), samples=ANY)
def softshrink(x: Value, threshold: float = 0.5) -> Value:
    need(threshold >= 0, "the threshold must not be negative, got {}", threshold)
    threshold = round_to_float32(threshold)
    return x - clip(_real(x), -threshold, threshold)


@spelled(Legacy("tanh_shrink", x="X"), Pir("tanh_shrink"), samples=ANY)
def tanhshrink(x: Value) -> Value:
    return x - tanh(x)


@spelled(Legacy("thresholded_relu", x="X"), Pir("thresholded_relu"), samples=ANY)
def thresholded_relu(x: Value, threshold: float = 1.0, value: float = 0.0) -> Value:
    return where(_real(x) > round_to_float32(threshold), x, round_to_float32(value))


@spelled(Legacy("softsign", x="X"), Pir("softsign"), samples=ANY)
def softsign(x: Value) -> Value:
    return x / (absolute(_real(x)) + 1)


def _smooth_relu(x: Value) -> Value:
    """log(1 + exp(x)), with nothing that overflows."""
    return with_slope(clip(x, 0) + log1p(exp(-absolute(x))), x, sigmoid(x))


@spelled(Legacy("softplus", x="X"), Pir("softplus"), samples=[case(data(3, 11), 2.0, 4.0)])
def softplus(x: Value, beta: float = 1.0, threshold: float = 20.0) -> Value:
    return where(_real(x) * beta > threshold, x, _smooth_relu(x * beta) / beta)


@spelled(Legacy("logsigmoid", x="X"), Pir("logsigmoid"), samples=ANY)
def log_sigmoid(x: Value) -> Value:
    return -_smooth_relu(-_real(x))


@rounded_once
def mish(x: Value) -> Value:
    """x * tanh(softplus(x)), from one exponential."""
    power = exp(clip(_real(x), max=20))
    grown = power * (power + 2)
    return x * (grown / (grown + 2))


@spelled(Legacy("mish", x="X"), Pir("mish", threshold="lambda"), samples=ANY)
@rounded_once
def thresholded_mish(x: Value, threshold: float = 20.0) -> Value:
    """Above `threshold`, x replaces softplus(x). From 20 on, tanh of either is 1."""
    if threshold >= 20:
        return mish(x)
    gate = tanh(x)
    # Paddle's gradient keeps softplus's slope, 1 - exp(-softplus(x)), above the threshold too.
    slope = gate + x * (1 - gate * gate) * (1 - exp(-x))
    return where(x > round_to_float32(threshold), with_slope(x * gate, x, slope), mish(x))


@spelled(Legacy("swiglu", "out", x="x", y="y"), Pir("swiglu", "x y"), samples=[case(data(3, 8))])
def swiglu(x: Value, y: Value | None = None) -> Value:
    gate, signal = split(x, num=2, axis=-1) if y is None else (x, y)
    return swish(gate) * signal


@spelled(Legacy("maxout", x="X"), Pir("maxout"), samples=[case(IMAGE, 2)])
def maxout(x: Value, groups: int, axis: int = 1) -> Value:
    need_rank(_real(x), 4, "the input")
    need(axis in (1, -1, 3), "the axis must be 1, -1 or 3, got {}", axis)
    channels, axis = x.shape[axis], axis % 4
    need(
        groups > 1 and same(channels % groups, 0),
        "the {} channels must divide by groups above 1, got {}",
        channels,
        groups,
    )
    grouped = reshape.to(x, (*x.shape[:axis], channels // groups, groups, *x.shape[axis + 1 :]))
    return squeeze(top_k(grouped, axis=axis + 1)[0], axis + 1)
