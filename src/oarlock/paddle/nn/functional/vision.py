"""Resizing, sampling and rearranging images."""

from __future__ import annotations

import functools
from typing import Any

from oarlock.errors import AssertedError, OperandTypeError
from oarlock.ir.dims import scaled
from oarlock.ir.graph import Value
from oarlock.ir.guards import need
from oarlock.ops import interpolate as resizing
from oarlock.ops import patches, reshaping, sampling
from oarlock.ops.arguments import content, dims, ints, need_choice, number
from oarlock.paddle.api import Function, api, public
from oarlock.paddle.nn.functional import pooling
from oarlock.paddle.nn.functional.geometry import each_axis
from oarlock.runtime.dispatch import apply, is_tensor

grid_sample = api(sampling.grid_sample)

_FORMATS = {3: ("NCW", "NWC"), 4: ("NCHW", "NHWC"), 5: ("NCDHW", "NDHWC")}


def _with_steady_target(resize: Function) -> Function:
    """A size or a factor that is a tensor gets no gradient."""

    @functools.wraps(resize)
    def called(x: Any, size: Any = None, scale_factor: Any = None, *args: Any, **kwargs: Any) -> Any:
        size = size.astype("int32") if is_tensor(size) else size
        return resize(
            x, size, scale_factor.detach() if is_tensor(scale_factor) else scale_factor, *args, **kwargs
        )

    return public(called)


@_with_steady_target
@api
def interpolate(
    x: Value,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: Any = 0,
    data_format: str | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    need(x.ndim in _FORMATS, "the input must have 3 to 5 axes, got shape {}", x.shape)
    if align_mode is None or isinstance(align_mode, bool):
        # PyTorch's order has these two in their place.
        align_mode, data_format, recompute_scale_factor, antialias = (
            0,
            None,
            align_mode,
            bool(data_format) or antialias,
        )
    mode, data_format, rank = mode.lower(), (data_format or _FORMATS[x.ndim][0]).upper(), x.ndim - 2
    need_choice(data_format, _FORMATS[x.ndim], "the data format")
    need((size is None) != (scale_factor is None), "give either size or scale_factor")
    need(
        isinstance(align_corners, bool),
        "align_corners must be a bool, got {}",
        align_corners,
        error=OperandTypeError,
    )
    need(align_mode in (0, 1), "align_mode must be 0 or 1, got {}", align_mode)
    need(not align_corners or mode != "nearest", "align_corners does not go with nearest")
    need(
        not antialias or mode in ("bilinear", "bicubic"),
        "antialias is for bilinear and bicubic, got {}",
        mode,
    )
    if size is not None:
        need(not recompute_scale_factor, "recompute_scale_factor needs a scale_factor")
        whole = (
            [int(n) if isinstance(n, float) else n for n in size] if isinstance(size, list | tuple) else size
        )
        target: dict[str, Any] = {"out_size": dims(whole) * (rank if isinstance(size, int) else 1)}
    else:
        factors = content(scale_factor).tolist() if isinstance(scale_factor, Value) else scale_factor
        factors = (
            [number(n, "a factor") for n in factors]
            if isinstance(factors, list | tuple)
            else [factors] * rank
        )
        need(min(factors) > 0, "the factors must be positive, got {}", factors)
        need(
            len(factors) == rank or isinstance(scale_factor, Value), "give {} factors, got {}", rank, factors
        )
        target = {"scale": factors}
        if recompute_scale_factor:
            # Paddle scales the sizes of the last axes, whatever data_format is.
            target = {"out_size": [scaled(n, factor) for n, factor in zip(x.shape[2:], factors, strict=True)]}
    if mode == "area":
        need(size is not None, "area needs a size")
        pool = (pooling.adaptive_avg_pool1d, pooling.adaptive_avg_pool2d, pooling.adaptive_avg_pool3d)[
            rank - 1
        ]
        # Paddle pools the last axes, whatever data_format is.
        return pool(x, list(target["out_size"]))
    options: dict[str, Any] = {
        "align_corners": align_corners,
        "align_mode": align_mode,
        "antialias": antialias,
    }
    return resizing.interpolate(x, data_format=data_format, interp_method=mode, **target, **options)


upsample = interpolate


@api
def affine_grid(theta: Value, out_shape: Any, align_corners: bool = True) -> Value:
    return sampling.affine_grid(theta, out_shape, align_corners)


def _window(kernel_sizes: Any, strides: Any, paddings: Any, dilations: Any) -> tuple[Any, ...]:
    pads = ints(paddings)
    need(len(pads) in (1, 2, 4), "paddings must be 1, 2 or 4 sizes, got {}", pads)
    window, steps = each_axis(kernel_sizes, 2, "kernel_sizes"), each_axis(strides, 2, "strides")
    return window, steps, pads * (4 // len(pads)), each_axis(dilations, 2, "dilations")


@api
def unfold(x: Value, kernel_sizes: Any, strides: Any = 1, paddings: Any = 0, dilations: Any = 1) -> Value:
    need(x.ndim == 4, "the input must have 4 axes, got shape {}", x.shape, error=AssertedError)
    return patches.unfold(x, *_window(kernel_sizes, strides, paddings, dilations))


@api
def fold(
    x: Value, output_sizes: Any, kernel_sizes: Any, strides: Any = 1, paddings: Any = 0, dilations: Any = 1
) -> Value:
    need(x.ndim == 3, "the input must have 3 axes, got shape {}", x.shape, error=AssertedError)
    out = each_axis(output_sizes, 2, "output_sizes")
    return patches.fold(x, out, *_window(kernel_sizes, strides, paddings, dilations))


def _whole(given: object, what: str) -> int:
    if not isinstance(given, int):
        raise OperandTypeError(f"{what} must be an integer, got {given!r}")
    return given


@api
def pixel_shuffle(x: Value, upscale_factor: int, data_format: str = "NCHW") -> Value:
    return reshaping.pixel_shuffle(x, _whole(upscale_factor, "upscale_factor"), data_format)


@api
def pixel_unshuffle(x: Value, downscale_factor: int, data_format: str = "NCHW") -> Value:
    return patches.pixel_unshuffle(x, _whole(downscale_factor, "downscale_factor"), data_format)


@api
def channel_shuffle(x: Value, groups: int, data_format: str = "NCHW") -> Value:
    return patches.channel_shuffle(x, _whole(groups, "groups"), data_format)


def temporal_shift(
    x: Any, seg_num: int, shift_ratio: float = 0.25, name: str | None = None, data_format: str = "NCHW"
) -> Any:
    return apply(patches.temporal_shift, (x, _whole(seg_num, "seg_num"), shift_ratio, data_format))
