"""The operators of quantised models. As in Paddle's plain CPU path, the levels are computed with as floats."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.errors import UnsupportedError
from oarlock.ir.graph import Value
from oarlock.ir.guards import need
from oarlock.ops.arguments import need_type, wrap_axis
from oarlock.ops.elementwise import absolute, cast, clip, like, maximum, minimum, where
from oarlock.ops.maths import detach, rint
from oarlock.ops.reductions import reduce_max
from oarlock.ops.regions import rounded_away
from oarlock.ops.reshaping import along, reshape
from oarlock.ops.samples import case, data, positive, ungraded
from oarlock.ops.spelling import Legacy, Pir, spelled
from oarlock.ops.suppression import WIDE_FLOATS


def _top(bit_length: int) -> int:
    need(1 <= bit_length <= 16, "bit_length must lie in [1, 16], got {}", bit_length)
    return (1 << bit_length - 1) - 1


def _spread(scale: Value, x: Value, axis: int) -> Value:
    """One scale for the whole tensor where the axis is negative, and else one for each index along it."""
    return like(scale, x) if axis < 0 else along(cast(scale, x.dtype), wrap_axis(axis, x.ndim), x.ndim)


def _levels(x: Value, scale: Value, top: int, round_type: int) -> Value:
    """Type 0 rounds ties to even and then clips. Type 1 clips first, and rounds ties away from zero."""
    need_type(x, WIDE_FLOATS, "the input")
    need(round_type in (0, 1), "round_type must be 0 or 1, got {}", round_type)
    factor = top * (1 / where(scale <= 1e-30, scale + 1e-6, scale))
    if round_type == 0:
        return detach(clip(rint(factor * x), -top - 1, top))
    return detach(rounded_away(factor * minimum(maximum(x, -scale), scale)))


def _need_frozen(is_test: bool) -> None:
    if not is_test:
        raise UnsupportedError("a scale that is still being learned is not supported")


def _linear(name: str) -> tuple[Legacy, Pir]:
    slots = {"x": "X", "scale": "Scale", "zero_point": "ZeroPoint", "accum": "InAccum", "state": "InState"}
    return Legacy(name, "Y", **slots), Pir(name, " ".join(slots), inert="qmin bit_length moving_rate")


_LINEAR = ungraded(
    case(data(3, 11), positive(3), data(3, low=0, high=0)),
    case(data(3, 11), positive(1), data(1, low=0, high=0), quant_axis=-1, round_type=1),
)


@spelled(*_linear("quantize_linear"), samples=_LINEAR)
def quantize_linear(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    accum: Value | None = None,
    state: Value | None = None,
    quant_axis: int = 0,
    qmax: int = 127,
    round_type: int = 0,
    is_test: bool = True,
    only_observer: bool = False,
) -> Value:
    """Paddle's levels are symmetric, and it never reads the zero point."""
    _need_frozen(is_test)
    return x if only_observer else _levels(x, _spread(scale, x, quant_axis), qmax, round_type)


@spelled(*_linear("dequantize_linear"), samples=_LINEAR)
def dequantize_linear(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    accum: Value | None = None,
    state: Value | None = None,
    quant_axis: int = 0,
    qmax: int = 127,
    round_type: int = 0,
    is_test: bool = True,
    only_observer: bool = False,
) -> Value:
    need_type(scale, WIDE_FLOATS, "the scale")
    x = cast(x, scale.dtype)
    return x if only_observer else detach(x * _spread(scale, x, quant_axis) / qmax)


def _largest(x: Value, axis: int) -> Value:
    others = [other for other in range(x.ndim) if other != axis]
    found = reduce_max(absolute(x), others) if others else absolute(x)
    return detach(reshape.to(found, (found.size,)))


def _simulated(x: Value, scale: Value, axis: int, bit_length: int, round_type: int) -> tuple[Value, Value]:
    top, each = _top(bit_length), _spread(scale, x, axis)
    return detach(_levels(x, each, top, round_type) * each / top), detach(scale)


@spelled(
    Legacy("fake_quantize_dequantize_abs_max", "Out OutScale", x="X"),
    Pir("fake_quantize_dequantize_abs_max"),
    samples=ungraded(case(data(3, 11), 4)),
)
def simulate_by_largest(x: Value, bit_length: int = 8, round_type: int = 1) -> tuple[Value, Value]:
    return _simulated(x, _largest(x, -1), -1, bit_length, round_type)


@spelled(
    Legacy("fake_channel_wise_quantize_dequantize_abs_max", "Out OutScale", x="X"),
    Pir("fake_channel_wise_quantize_dequantize_abs_max"),
    samples=ungraded(case(data(3, 11), 4, 0, 1)),
)
def simulate_by_channel(
    x: Value, bit_length: int = 8, round_type: int = 1, quant_axis: int = 0
) -> tuple[Value, Value]:
    return _simulated(x, _largest(x, wrap_axis(quant_axis, x.ndim)), quant_axis, bit_length, round_type)


def _learned(name: str) -> tuple[Legacy, Pir]:
    slots = {"x": "X", "scale": "InScale", "accum": "InAccum", "state": "InState"}
    return Legacy(name, **slots), Pir(name, " ".join(slots), inert="moving_rate")


_LEARNED = ungraded(case(data(3, 11), positive(1), bit_length=4))


@spelled(*_learned("fake_quantize_dequantize_moving_average_abs_max"), samples=_LEARNED)
def simulate_by_learned(
    x: Value,
    scale: Value,
    accum: Value | None = None,
    state: Value | None = None,
    bit_length: int = 8,
    is_test: bool = True,
    round_type: int = 1,
) -> Value:
    _need_frozen(is_test)
    return _simulated(x, scale, -1, bit_length, round_type)[0]


@spelled(*_learned("fake_quantize_moving_average_abs_max"), samples=_LEARNED)
def quantize_by_learned(
    x: Value,
    scale: Value,
    accum: Value | None = None,
    state: Value | None = None,
    bit_length: int = 8,
    is_test: bool = True,
    round_type: int = 1,
) -> Value:
    _need_frozen(is_test)
    return _levels(x, like(scale, x), _top(bit_length), round_type)


@spelled(
    Legacy("fake_dequantize_max_abs", x="X", scale="Scale"),
    Pir("fake_dequantize_max_abs", "x scale"),
    samples=ungraded(case(data(3, 11), positive(1), 127.0)),
)
def dequantize_by_range(x: Value, scale: Value, max_range: float) -> Value:
    need_type(x, WIDE_FLOATS, "the input")
    return detach(x * like(scale, x) / max_range)


@spelled(
    Legacy("fake_channel_wise_dequantize_max_abs", x="X", scales="*Scales"),
    Pir("fake_channel_wise_dequantize_max_abs", "x scales"),
    samples=ungraded(
        case(data(3, 4), [positive(3)], [8]), case(data(3, 4, 2), [positive(4), positive(1)], [8, 4])
    ),
)
def dequantize_by_channel(
    x: Value,
    scales: Sequence[Value],
    quant_bits: Sequence[int] = (8,),
    quant_axis: int = 0,
    x_num_col_dims: int = 1,
) -> Value:
    """One scale undoes a weight's levels. Two undo a product's: the weight's by channel, and the input's."""
    need_type(x, WIDE_FLOATS, "the input")
    need(len(scales) == len(quant_bits) in (1, 2), "there must be one or two scales, each with its bits")
    axis = quant_axis if len(scales) == 1 else x_num_col_dims
    for scale, bits, scaled_axis in zip(scales, quant_bits, (axis, -1), strict=False):
        x = x * _spread(scale, x, scaled_axis) / _top(bits)
    return detach(x)


@spelled(
    Legacy("moving_average_abs_max_scale", x="X", accum="InAccum", state="InState"),
    Pir("moving_average_abs_max_scale", "x accum state", inert="moving_rate"),
    samples=[case(data(3, 11))],
)
def observe(x: Value, accum: Value | None = None, state: Value | None = None, is_test: bool = True) -> Value:
    _need_frozen(is_test)
    need_type(x, WIDE_FLOATS, "the input")
    return x
