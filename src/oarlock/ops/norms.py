"""Softmax and the normalisations."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.ir.dims import Dim, product
from oarlock.ir.dtypes import FLOATS, Array, int64, working
from oarlock.ir.graph import TensorType, Value
from oarlock.ir.guards import at_least, expect, need, same
from oarlock.ops.arguments import Ints, need_choice, need_type, round_to_float32, wrap_axis
from oarlock.ops.base import Composite, Op, sizes
from oarlock.ops.creation import full, full_like
from oarlock.ops.elementwise import cast, clip, exp, like, log, maximum, rsqrt, square
from oarlock.ops.reductions import mean as mean_of
from oarlock.ops.reductions import reduce_max, reduce_sum
from oarlock.ops.reshaping import MAX_RANK, along, reshape
from oarlock.ops.samples import IMAGE, case, data, positive
from oarlock.ops.spelling import Legacy, Pir, spelled
from oarlock.ops.steering import with_slope

SOFTMAX_FLOOR = -64.0
"""Paddle raises a logit to at most this far below the largest, so no probability is exactly 0."""


class Softmax(Op):
    name = "softmax"
    spellings = (Legacy("softmax", x="X"), Pir("softmax"))
    samples = (
        case(data(3, 11)),
        case(IMAGE, 1),
    )

    def __call__(self, x: Value, axis: int = -1) -> Value:
        index = wrap_axis(axis, x.ndim)
        return self.bind(x, axis=index) if x.ndim else full_like(x, 1)

    def infer(self, x: Value, *, axis: int) -> TensorType:
        need_type(x, FLOATS, "the input")
        return x.type

    def ref(self, x: Array, *, axis: int) -> Any:
        powers = np.exp(np.maximum(x - x.max(axis, keepdims=True, initial=-np.inf), SOFTMAX_FLOOR))
        return powers / powers.sum(axis, keepdims=True)

    def decompose(self, x: Value, *, axis: int) -> Value:
        powers = exp(maximum(x - reduce_max(x, axis, keepdim=True), SOFTMAX_FLOOR))
        return powers / reduce_sum(powers, axis, keepdim=True)

    def grad(self, g: Value, y: Value, x: Value, *, axis: int) -> Value:
        return y * (g - reduce_sum(g * y, axis, keepdim=True))


class Standardize(Op):
    """Gives the last axis a mean of 0 and a variance of 1."""

    name = "standardize"

    def infer(self, x: Value, *, epsilon: float) -> TensorType:
        need_type(x, FLOATS, "the input")
        return x.type

    def ref(self, x: Array, *, epsilon: float) -> Any:
        centred = x - x.sum(-1, keepdims=True) / x.shape[-1]
        return centred / np.sqrt(np.square(centred).sum(-1, keepdims=True) / x.shape[-1] + epsilon)

    def decompose(self, x: Value, *, epsilon: float) -> Value:
        centre, variance = _moments(x, (x.ndim - 1,))
        return (x - centre) * rsqrt(variance + epsilon)

    def grad(self, g: Value, y: Value, x: Value, *, epsilon: float) -> Value:
        g, y, x = (cast(value, working(value.dtype)) for value in (g, y, x))
        factor = rsqrt(_moments(x, (x.ndim - 1,))[1] + epsilon)
        return (g - mean_of(g, -1, keepdim=True) - y * mean_of(g * y, -1, keepdim=True)) * factor


class _Normalized(Composite):
    """`centre` and `spread` are the mean and variance of x over the axes, and x's gradient accounts for them."""

    name = "normalized"

    def infer(self, x: Value, *others: Value, **attrs: Any) -> TensorType:
        return x.type

    def decompose(
        self, x: Value, centre: Value, spread: Value, scale: Value, bias: Value, *, epsilon: float, axes: Ints
    ) -> Value:
        return (x - centre) * (rsqrt(spread + epsilon) * scale) + bias

    def grad(
        self, g: Value, y: Value, *inputs: Value, epsilon: float, axes: tuple[int, ...]
    ) -> list[Value | None]:
        x, centre, spread, scale, _ = inputs
        count = cast(sizes(product(x.shape[axis] for axis in axes), int64), x.dtype)
        factor = rsqrt(spread + epsilon)
        total, moment = reduce_sum(g, axes, True), reduce_sum(g * (x - centre), axes, True) * factor
        for_x = (g - total / count - (x - centre) * (moment * factor / count)) * (factor * scale)
        return [for_x, None, None, moment, total]


softmax, standardize, _normalized = Softmax(), Standardize(), _Normalized()


@spelled(Legacy("log_softmax", x="X"), Pir("log_softmax"), samples=[case(IMAGE, 1)])
def log_softmax(x: Value, axis: int = -1) -> Value:
    return log_shares(x, axis, SOFTMAX_FLOOR)


def log_shares(x: Value, axis: int, floor: float = -np.inf) -> Value:
    if x.ndim and not expect(at_least(x.shape[wrap_axis(axis, x.ndim)], 1)):
        return softmax(x, axis)
    wide = cast(x, working(x.dtype))
    shifted = with_slope(clip(wide - reduce_max(wide, axis, keepdim=True), floor), wide, like(1, wide))
    return cast(shifted - log(reduce_sum(exp(shifted), axis, keepdim=True)), x.dtype)


def _moments(x: Value, axes: tuple[int, ...]) -> tuple[Value, Value]:
    centre = mean_of(x, axes, keepdim=True)
    return centre, mean_of(square(x - centre), axes, keepdim=True)


def _parameter(vector: Value, x: Value, axis: int, what: str) -> Value:
    need(
        same(vector.size, x.shape[axis]),
        "{} has {} elements for {} channels",
        what,
        vector.size,
        x.shape[axis],
    )
    return along(cast(vector, x.dtype), axis, x.ndim)


def _scaled_and_shifted(x: Value, axis: int, scale: Value | None, bias: Value | None) -> Value:
    if scale is not None:
        x = x * _parameter(scale, x, axis, "the scale")
    return x if bias is None else x + _parameter(bias, x, axis, "the bias")


@spelled(
    Legacy("layer_norm", "Y Mean Variance", x="X", scale="Scale", bias="Bias"),
    Pir("layer_norm", "x scale bias"),
    samples=[case(data(2, 3, 4), data(12), data(12))],
)
def layer_norm(
    x: Value,
    scale: Value | None = None,
    bias: Value | None = None,
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
) -> tuple[Value, Value, Value]:
    outer = x.shape[: wrap_axis(begin_norm_axis, x.ndim)]
    rows = reshape.to(cast(x, working(x.dtype)), (*outer, product(x.shape[len(outer) :])))
    y = _scaled_and_shifted(standardize(rows, epsilon=round_to_float32(epsilon)), len(outer), scale, bias)
    centre, variance = _moments(rows, (len(outer),))
    return reshape.to(cast(y, x.dtype), x.shape), reshape.to(centre, outer), reshape.to(variance, outer)


@spelled(
    Legacy(
        "batch_norm sync_batch_norm",
        "Y MeanOut VarianceOut",
        x="X",
        mean="Mean",
        variance="Variance",
        scale="Scale",
        bias="Bias",
        momentum="MomentumTensor momentum",
        data_format="data_layout",
    ),
    Pir("batch_norm sync_batch_norm", "x mean variance scale bias"),
    samples=[
        case(IMAGE, data(4), positive(4), data(4), data(4), is_test=True),
        case(IMAGE, data(4), positive(4), data(4), data(4)),
    ],
)
def batch_norm(
    x: Value,
    mean: Value,
    variance: Value,
    scale: Value | None = None,
    bias: Value | None = None,
    is_test: bool = False,
    momentum: float | Value = 0.9,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
) -> tuple[Value, Value, Value]:
    """Returns the result, and the running mean and variance after this batch."""
    if use_global_stats or (is_test and not trainable_statistics):
        wide, axis = _by_channel(x, data_format)
        centre = _parameter(mean, wide, axis, "the mean")
        factor, shift = _factor_and_shift(
            wide, axis, _parameter(variance, wide, axis, "the variance"), scale, bias, epsilon
        )
        return cast(wide * factor + (shift - centre * factor), x.dtype), mean, variance
    y, centre, spread = batch_normalized(x, scale, bias, epsilon, data_format)
    return y, *running_statistics(mean, variance, centre, spread, momentum)


def _by_channel(x: Value, data_format: str, most: int = 5) -> tuple[Value, int]:
    """The input in the type that it is computed in, and its channels' axis."""
    need_type(x, FLOATS, "the input")
    need(2 <= x.ndim <= most, "the input must have 2 to {} axes, got shape {}", most, x.shape)
    need_choice(data_format, ("NCHW", "NHWC", "AnyLayout"), "the data format")
    return cast(x, working(x.dtype)), x.ndim - 1 if data_format == "NHWC" else 1


def _factor_and_shift(
    x: Value, axis: int, variance: Value, scale: Value | None, bias: Value | None, epsilon: float
) -> tuple[Value, Value | float]:
    factor = rsqrt(variance + round_to_float32(epsilon))
    if scale is not None:
        factor = factor * _parameter(scale, x, axis, "the scale")
    return factor, 0.0 if bias is None else _parameter(bias, x, axis, "the bias")


def batch_normalized(
    x: Value, scale: Value | None, bias: Value | None, epsilon: float, data_format: str
) -> tuple[Value, Value, Value]:
    """The result from the batch's own mean and variance, and those two."""
    wide, axis = _by_channel(x, data_format)
    axes = tuple(index for index in range(x.ndim) if index != axis)
    centre, spread = _moments(wide, axes)
    factor = (
        full((1,) * x.ndim, 1, wide.dtype) if scale is None else _parameter(scale, wide, axis, "the scale")
    )
    shift = full((1,) * x.ndim, 0, wide.dtype) if bias is None else _parameter(bias, wide, axis, "the bias")
    epsilon = round_to_float32(epsilon)
    y = cast(_normalized.bind(wide, centre, spread, factor, shift, epsilon=epsilon, axes=axes), x.dtype)
    channels = (x.shape[axis],)
    return y, reshape.to(centre, channels), reshape.to(spread, channels)


def running_statistics(
    mean: Value, variance: Value, centre: Value, spread: Value, momentum: float | Value
) -> tuple[Value, Value]:
    momentum = round_to_float32(momentum)

    def moved(old: Value, new: Value, what: str) -> Value:
        kept = _parameter(old, new, 0, what) * momentum
        return reshape.to(cast(kept + new * (1 - momentum), old.dtype), old.shape)

    return moved(mean, centre, "the mean"), moved(variance, spread, "the variance")


@spelled(
    Legacy("group_norm", "Y Mean Variance", x="X", scale="Scale", bias="Bias", data_format="data_layout"),
    Pir("group_norm", "x scale bias"),
    samples=[case(IMAGE, data(4), data(4), groups=2)],
)
def group_norm(
    x: Value,
    scale: Value | None = None,
    bias: Value | None = None,
    epsilon: float = 1e-5,
    groups: Dim = 1,
    data_format: str = "NCHW",
) -> tuple[Value, Value, Value]:
    wide, axis = _by_channel(x, data_format, MAX_RANK)
    n, channels = x.shape[0], x.shape[axis]
    need(at_least(groups, 1), "groups must be positive, got {}", groups)
    need(same(channels % groups, 0), "the {} channels must divide by groups {}", channels, groups)
    pixels = product(size for at, size in enumerate(x.shape) if at not in (0, axis))
    if axis == 1:
        grouped = reshape.to(wide, (n, groups, channels // groups * pixels))
        y, (centre, variance) = standardize(grouped, epsilon=float(epsilon)), _moments(grouped, (2,))
    else:
        grouped = reshape.to(wide, (n, pixels, groups, channels // groups))
        centre, variance = _moments(grouped, (1, 3))
        y = (grouped - centre) * rsqrt(variance + epsilon)
    y = _scaled_and_shifted(reshape.to(y, x.shape), axis, scale, bias)
    return cast(y, x.dtype), reshape.to(centre, (n, groups)), reshape.to(variance, (n, groups))


@spelled(
    Legacy("instance_norm", "Y", x="X", scale="Scale", bias="Bias"),
    Pir("instance_norm", "x scale bias"),
    samples=[case(IMAGE, data(4), data(4))],
)
def instance_norm(
    x: Value, scale: Value | None = None, bias: Value | None = None, epsilon: float = 1e-5
) -> Value:
    need(x.ndim >= 2, "the input must have at least 2 axes, got shape {}", x.shape)
    return group_norm(x, scale, bias, round_to_float32(epsilon), x.shape[1])[0]


def rms_norm(x: Value, scale: Value | None, epsilon: float, axes: int) -> tuple[Value, Value]:
    """Over the last `axes` axes. It also gives the factor that each row was scaled by."""
    need_type(x, FLOATS, "the input")
    wide = cast(x, working(x.dtype))
    factor = rsqrt(mean_of(square(wide), range(x.ndim - axes, x.ndim), keepdim=True) + epsilon)
    y = wide * factor if scale is None else wide * factor * reshape.to(scale, x.shape[x.ndim - axes :])
    return cast(y, x.dtype), reshape.to(factor, x.shape[: x.ndim - axes])
