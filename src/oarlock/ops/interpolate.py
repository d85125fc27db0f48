"""Resizing images."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from oarlock.ir.dims import Dim, Shape, exact_div, exceeds, maximum, scaled
from oarlock.ir.dtypes import FLOATS, INTEGERS, Array, DType, float32, float64, int64, working
from oarlock.ir.graph import TensorType, Value, constant
from oarlock.ir.guards import at_least, expect, need, same
from oarlock.ops import elementwise
from oarlock.ops.arguments import Ints, content, dims, need_choice, need_type, with_dim
from oarlock.ops.base import Composite, Op, sizes
from oarlock.ops.creation import iota
from oarlock.ops.elementwise import absolute, cast, clip, floor, where
from oarlock.ops.indexing import take
from oarlock.ops.linalg import matmul
from oarlock.ops.reductions import reduce
from oarlock.ops.reshaping import along, reshape, transpose
from oarlock.ops.samples import IMAGE, case
from oarlock.ops.spelling import Legacy, Pir, spelled
from oarlock.ops.volumes import as_format, channels_second


class Upsample(Op):
    """Repeats each pixel a whole number of times, which a back end can do by addressing alone."""

    name = "upsample"
    moves_only = True

    def infer(self, x: Value, *, factors: tuple[int, int]) -> TensorType:
        n, c, h, w = x.shape
        return TensorType((n, c, h * factors[0], w * factors[1]), x.dtype)

    def ref(self, x: Array, *, factors: tuple[int, int]) -> Array:
        return x.repeat(factors[0], 2).repeat(factors[1], 3)

    def grad(self, g: Value, y: Value, x: Value, *, factors: tuple[int, int]) -> Value:
        n, c, h, w = x.shape
        return reduce(reshape.to(g, (n, c, h, factors[0], w, factors[1])), "sum", (3, 5))


class Blend(Composite):
    """Along an axis, each result lies `share` of the way from the element at `before` to the one at `after`."""

    name = "blend"

    def infer(self, x: Value, before: Value, after: Value, share: Value, *, axis: int) -> TensorType:
        return TensorType(with_dim(x.shape, axis, before.shape[0]), x.dtype)

    def decompose(self, x: Value, before: Value, after: Value, share: Value, *, axis: int) -> Value:
        near, far = (take.bind(x, positions, axis=axis, wraps=False) for positions in (before, after))
        share = along(share, axis, x.ndim)
        return near * (1 - share) + far * share


upsample, blend = Upsample(), Blend()


def _real(size: Dim) -> Value:
    return cast(sizes(size, int64), float32)


def _ratio(size: Dim, out: Dim, factor: float | None, align_corners: bool) -> Value:
    """Input pixels per output pixel, rounded as Paddle rounds it."""
    if align_corners:
        ratio = _real(size - 1) / _real(maximum(out - 1, 1))
    else:
        ratio = _real(size) / _real(out) if factor is None else constant(1 / factor, float32)
    return ratio


def _pixels(x: Value, axis: int, positions: Value) -> Value:
    last = sizes(x.shape[axis] - 1, int64)
    return take.bind(x, elementwise.minimum(positions, last), axis=axis, wraps=False)


def _nearest(x: Value, axis: int, out: Dim, ratio: Value, align_corners: bool) -> Value:
    source = cast(iota(length=out), float32) * ratio
    return _pixels(x, axis, cast(cast(source, float64) + 0.5 if align_corners else source, int64))


def _compute_coordinates(out: Dim, ratio: Value, half_pixel: bool, dtype: DType) -> Value:
    """The input coordinate of each output index, in `dtype`. Without `half_pixel`, Paddle multiplies in float32."""
    if half_pixel:
        return (cast(iota(length=out), dtype) + 0.5) * cast(ratio, dtype) - 0.5
    return cast(cast(iota(length=out), float32) * ratio, dtype)


def _linear(x: Value, axis: int, out: Dim, ratio: Value, half_pixel: bool) -> Value:
    # Paddle's weights have the input's precision for one spatial axis, and are float32 for several.
    weight_dtype = working(x.dtype) if x.ndim == 3 else float32
    is_bilinear_height = (x.ndim, axis) == (4, 2)
    source = _compute_coordinates(
        out, ratio, half_pixel, working(x.dtype) if is_bilinear_height else weight_dtype
    )
    source = cast(clip(source, 0) if half_pixel else source, weight_dtype)
    before = cast(source, int64)
    share = source - cast(before, weight_dtype)
    ends = (elementwise.minimum(end, sizes(x.shape[axis] - 1, int64)) for end in (before, before + 1))
    if x.dtype == float64 and weight_dtype == float32:
        # The two float32 weights need not sum to 1 in float64, which `blend` assumes.
        total = cast(1 - share, float64) + cast(share, float64)
        return blend.bind(x, *ends, cast(share, float64) / total, axis=axis) * along(total, axis, x.ndim)
    return blend.bind(x, *ends, cast(share, x.dtype), axis=axis)


def _cubic(distance: Value, bend: float) -> Value:
    """Keys' kernel (1981), for a distance that is not negative."""
    near = ((bend + 2) * distance - (bend + 3)) * distance * distance + 1
    return where(
        distance < 1, near, where(distance < 2, (((distance - 5) * distance + 8) * distance - 4) * bend, 0)
    )


def _bicubic(x: Value, axis: int, out: Dim, ratio: Value, half_pixel: bool) -> Value:
    source = _compute_coordinates(out, ratio, half_pixel, working(x.dtype))
    terms = []
    for offset in range(-1, 3):
        pixel = floor(source) + offset
        weight = along(_cubic(cast(absolute(source - pixel), x.dtype), -0.75), axis, x.ndim)
        terms.append(_pixels(x, axis, cast(clip(pixel, 0), int64)) * weight)
    return sum(terms[1:], terms[0])


def antialiased(x: Value, axis: int, out: Dim, ratio: Value, cubic: bool) -> Value:
    """When shrinking, the kernel widens to take in every pixel."""
    ratio = cast(ratio, working(x.dtype))
    centres = along((cast(iota(length=out), ratio.dtype) + 0.5) * ratio, 1, 2)
    pixels = along(cast(iota(length=x.shape[axis]), ratio.dtype) + 0.5, 0, 2)
    distance = cast(absolute(pixels - centres) / clip(ratio, 1), x.dtype)
    weights = _cubic(distance, -0.5) if cubic else clip(1 - distance, 0)
    order = (
        [*range(axis), x.ndim - 1, *range(axis + 1, x.ndim - 1), axis] if axis < x.ndim - 1 else range(x.ndim)
    )
    return transpose(matmul(transpose(x, order), weights / reduce(weights, "sum", 0, keepdim=True)), order)


def _whole_factor(size: Dim, out: Dim, factor: float | None) -> int | None:
    """A factor for which Paddle's float32 arithmetic gives exactly `index // factor`.

    That holds up to a million pixels whenever the reciprocal is not rounded down.
    """
    whole = exact_div(out, size)
    if not isinstance(whole, int) or factor not in (None, whole) or float(np.float32(1 / whole)) < 1 / whole:
        return None
    return whole if expect(at_least(1 << 20, out)) else None


def _target(
    image: Shape, size_tensor: Ints, out_size: Ints, scale: Value | Sequence[float] | float, fallback: Shape
) -> tuple[Shape, Sequence[float | None]]:
    """The output size, and the factors that set the sampling step, which only `size_tensor` overrides."""
    if asked := dims(size_tensor):
        return asked, (None,) * len(image)
    asked = dims(out_size)
    factors = np.ravel(content(scale) if isinstance(scale, Value) else scale).astype(float64).tolist()
    if not any(factors):
        return asked or fallback, (None,) * len(image)
    fits = len(factors) in (1, len(image)) and 0 < min(factors) <= max(factors) < 1e6
    need(fits, "bad scale factors {}", factors)
    factors *= len(image) // len(factors)
    return asked or tuple(map(scaled, image, factors)), factors


_METHODS = {"nearest": (4, 5), "linear": (3,), "bilinear": (4,), "trilinear": (5,), "bicubic": (4,)}
"""With the ranks that each takes."""


@spelled(
    Legacy(
        " ".join(f"{method}_interp_v2" for method in _METHODS),
        x="X",
        out_size="OutSize",
        size_tensor="*SizeTensor",
        scale_tensor="Scale",
        data_format="data_layout",
    ),
    Pir(" ".join(f"{method}_interp" for method in _METHODS), "x out_size size_tensor scale_tensor"),
    samples=[
        case(IMAGE, scale=[2.0, 3.0], interp_method="nearest", align_corners=False),
        case(IMAGE, out_h=7, out_w=4, align_corners=False, align_mode=0),
    ],
)
def interpolate(
    x: Value,
    out_size: Ints = (),
    size_tensor: Ints = (),
    scale_tensor: Value | None = None,
    data_format: str = "NCHW",
    out_d: int = -1,
    out_h: int = -1,
    out_w: int = -1,
    scale: Sequence[float] | float = (),
    interp_method: str = "bilinear",
    align_corners: bool = True,
    align_mode: int = 1,
    antialias: bool = False,
) -> Value:
    need_choice(interp_method, _METHODS, "interp_method")
    ranks = _METHODS[interp_method]
    need(
        x.ndim in ranks,
        "{} takes {} axes, got shape {}",
        interp_method,
        " or ".join(map(str, ranks)),
        x.shape,
    )
    x = channels_second(x, data_format)
    image, fallback = x.shape[2:], (out_d, out_h, out_w)[5 - x.ndim :]
    out, factors = _target(image, size_tensor, out_size, scale_tensor or scale, fallback)
    need(len(out) == len(image), "the output size must have {} numbers, got {}", len(image), out)
    for size in (*image, *out):
        need(at_least(size, 1), "cannot resize an image of {} to {}", image, out)
    if out == image or (
        any(factors) and all(expect(same(a, b), False) for a, b in zip(out, image, strict=True))
    ):
        return as_format(x, data_format)
    if interp_method == "nearest" and not align_corners and x.ndim == 4:
        tall, wide = map(_whole_factor, image, out, factors)
        if tall and wide:
            return as_format(upsample(x, factors=(tall, wide)), data_format)
    given = x.dtype
    if interp_method != "nearest" and given not in FLOATS:
        need_type(x, INTEGERS, "the input")
        x = cast(x, float32)
    for axis in range(x.ndim - 1, 1, -1):
        count, ratio = out[axis - 2], _ratio(image[axis - 2], out[axis - 2], factors[axis - 2], align_corners)
        if align_corners or not (antialias or interp_method in ("linear", "trilinear")):
            # A lone output takes the first pixel.
            ratio = ratio * _real(exceeds(count, 1))
        if interp_method == "nearest":
            x = _nearest(x, axis, count, ratio, align_corners)
        elif antialias:
            x = antialiased(x, axis, count, ratio, interp_method == "bicubic")
        elif interp_method == "bicubic":
            x = _bicubic(x, axis, count, ratio, half_pixel=not align_corners)
        else:
            x = _linear(x, axis, count, ratio, half_pixel=align_mode == 0 and not align_corners)
    return as_format(cast(x, given), data_format)
