"""Pooling in one, two and three dimensions."""

from __future__ import annotations

import math
from typing import Any

from oarlock.errors import InputError
from oarlock.ir.dtypes import float32
from oarlock.ir.graph import Value
from oarlock.ir.guards import at_least, need
from oarlock.ops import extremes
from oarlock.ops.arguments import dims, need_choice
from oarlock.ops.elementwise import pow_scalar
from oarlock.ops.movement import narrow, pad_axis
from oarlock.ops.pool import pool2d
from oarlock.ops.reshaping import squeeze
from oarlock.ops.volumes import as_format, pool3d
from oarlock.ops.windows import resolve_pads
from oarlock.paddle.api import Function, api, public
from oarlock.paddle.nn.functional.geometry import FORMATS, as_planar, each_axis, padded, planar
from oarlock.runtime import generator
from oarlock.runtime.dispatch import apply


def _ranked(function: Function, name: str) -> Function:
    function.__name__ = name
    return api(function)


def _window(
    rank: int, size: Any, stride: Any, padding: Any, ceil_mode: bool, data_format: str
) -> dict[str, Any]:
    pads = padded(padding, rank, data_format)
    need(not ceil_mode or pads.get("padding_algorithm") != "VALID", "VALID padding takes no ceil_mode")
    steps = planar(size if stride is None else stride, rank, "stride")
    return {
        "kernel_size": planar(size, rank, "kernel_size"),
        "strides": steps,
        "ceil_mode": ceil_mode,
        **pads,
    }


def _pooled(rank: int, x: Value, data_format: str, return_mask: bool = False, **options: Any) -> Any:
    def restored(y: Value) -> Value:
        return as_format(squeeze(y, 2) if rank == 1 else y, data_format)

    x = as_planar(x, rank, data_format)
    if not return_mask:
        return restored((pool3d if rank == 3 else pool2d)(x, **options))
    need(data_format[1] == "C", "return_mask needs the channels second, got {}", data_format)
    # With a mask, Paddle takes a padding's name as no padding.
    options.pop("padding_algorithm", None)
    defaults: dict[str, Any] = {"strides": 1, "paddings": (0,) * (x.ndim - 2)}
    return tuple(map(restored, extremes.max_pool_with_index(x, **(defaults | options))))


def _average(rank: int) -> Function:
    def pool(
        x: Value,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        exclusive: bool = True,
        divisor_override: float | None = None,
        data_format: str = FORMATS[rank][0],
    ) -> Any:
        window = _window(rank, kernel_size, stride, padding, ceil_mode, data_format)
        y = _pooled(rank, x, data_format, pooling_type="avg", exclusive=exclusive, **window)
        return y if divisor_override is None else y * math.prod(window["kernel_size"]) / divisor_override

    return _ranked(pool, f"avg_pool{rank}d")


def _maximum(rank: int) -> Function:
    def pool(
        x: Value,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        data_format: str = FORMATS[rank][0],
    ) -> Any:
        window = _window(rank, kernel_size, stride, padding, ceil_mode, data_format)
        return _pooled(rank, x, data_format, return_mask, **window)

    return _ranked(pool, f"max_pool{rank}d")


@api
def avg_pool1d(
    x: Value,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    exclusive: bool = True,
    ceil_mode: bool = False,
) -> Any:
    window = _window(1, kernel_size, stride, padding, ceil_mode, "NCL")
    return _pooled(1, x, "NCL", pooling_type="avg", exclusive=exclusive, **window)


def _power(rank: int) -> Function:
    def pool(
        x: Value,
        norm_type: float,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        data_format: str = FORMATS[rank][0],
    ) -> Any:
        need(norm_type != 0, "norm_type must not be 0")
        if isinstance(padding, bool):
            padding, ceil_mode = 0, padding
        window = _window(rank, kernel_size, stride, padding, ceil_mode, data_format)
        if norm_type == math.inf:
            return _pooled(rank, x, data_format, **window)
        # Zeros all round make every window whole, so that its mean is its sum over a fixed area.
        powers, steps = as_planar(pow_scalar(x, norm_type), rank, data_format), window["strides"]
        out = pool2d(powers, **window).shape
        pads = resolve_pads(
            window["paddings"],
            window.get("padding_algorithm", "EXPLICIT"),
            powers.shape[2:],
            window["kernel_size"],
            steps,
        )
        for axis, (before, after) in enumerate(pads):
            powers = pad_axis(powers, 2 + axis, before, after + steps[axis] + window["kernel_size"][axis])
        means = pool2d(powers, window["kernel_size"], steps, pooling_type="avg")
        y = pow_scalar(
            narrow(narrow(means, 2, 0, out[2]), 3, 0, out[3]) * math.prod(window["kernel_size"]),
            1 / norm_type,
        )
        return as_format(squeeze(y, 2) if rank == 1 else y, data_format)

    return _ranked(pool, f"lp_pool{rank}d")


def _output_size(x: Value, rank: int, given: Any, data_format: str) -> list[Any]:
    """None keeps an axis as it is."""
    image = as_planar(x, rank, data_format).shape[-rank:]
    if isinstance(given, list | tuple):
        given = [own if size is None else size for own, size in zip(image, given, strict=False)] + [
            *given[rank:]
        ]
    return planar(dims(given) if isinstance(given, Value) else given, rank, "output_size")


def _adaptive_average(rank: int) -> Function:
    def pool(x: Value, output_size: Any, data_format: str = FORMATS[rank][0]) -> Any:
        size = _output_size(x, rank, output_size, data_format)
        return _pooled(rank, x, data_format, kernel_size=size, pooling_type="avg", adaptive=True)

    return _ranked(pool, f"adaptive_avg_pool{rank}d")


def _adaptive_maximum(rank: int) -> Function:
    def pool(x: Value, output_size: Any, return_mask: bool = False) -> Any:
        size = _output_size(x, rank, output_size, FORMATS[rank][0])
        return _pooled(rank, x, FORMATS[rank][0], return_mask, kernel_size=size, adaptive=True)

    return _ranked(pool, f"adaptive_max_pool{rank}d")


def _fractional(rank: int) -> Function:
    def fractional_max_pool(x: Value, output_size: Any, window: list[int], u: float) -> Any:
        return extremes.fractional_max_pool(
            x, _output_size(x, rank, output_size, FORMATS[rank][0]), window, u
        )

    def pool(
        x: Any,
        output_size: Any,
        kernel_size: Any = None,
        random_u: float | None = None,
        return_mask: bool = False,
        name: str | None = None,
    ) -> Any:
        if random_u is not None and not 0 < random_u < 1:
            raise InputError(f"random_u must lie in (0, 1), got {random_u}")
        u = random_u or float(generator.default.unit(1, float32)[0]) or 0.5
        y, mask = apply(
            fractional_max_pool, (x, output_size, each_axis(kernel_size or 0, rank, "kernel_size"), u)
        )
        return (y, mask) if return_mask else y

    return public(pool)


def _unpooling(rank: int) -> Function:
    def unpool(
        x: Value,
        indices: Value,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        data_format: str = FORMATS[rank][0],
        output_size: Any = None,
    ) -> Value:
        need_choice(data_format, FORMATS[rank][:1], "the data format")
        image, steps = (
            as_planar(x, rank, data_format).shape[-rank:],
            each_axis(stride or kernel_size, rank, "stride"),
        )
        axes = zip(
            image,
            steps,
            each_axis(kernel_size, rank, "kernel_size"),
            each_axis(padding, rank, "padding"),
            strict=True,
        )
        usual = tuple((size - 1) * step + window - 2 * pad for size, step, window, pad in axes)
        asked = usual if output_size is None else dims(output_size)
        need(
            len(asked) in (rank, rank + 2),
            "output_size must have {} or {} sizes, got {}",
            rank,
            rank + 2,
            asked,
        )
        for size, near, step in zip(asked[-rank:], usual, steps, strict=True):
            for fits in (at_least(size, near - step + 1), at_least(near + step - 1, size)):
                need(fits, "output_size must lie between {} and {}, got {}", near - step, near + step, size)
        return extremes.unpool(x, indices, asked[-rank:])

    return _ranked(unpool, f"max_unpool{rank}d")


avg_pool2d, avg_pool3d = map(_average, (2, 3))
max_pool1d, max_pool2d, max_pool3d = map(_maximum, (1, 2, 3))
lp_pool1d, lp_pool2d = map(_power, (1, 2))
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = map(_adaptive_average, (1, 2, 3))
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = map(_adaptive_maximum, (1, 2, 3))
fractional_max_pool2d, fractional_max_pool3d = map(_fractional, (2, 3))
max_unpool1d, max_unpool2d, max_unpool3d = map(_unpooling, (1, 2, 3))
