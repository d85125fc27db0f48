"""Convolution and pooling in three dimensions, from those in two."""

from __future__ import annotations

from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.guards import at_least, need
from oarlock.ops.arguments import Ints, dims, ints, need_choice, need_rank
from oarlock.ops.conv import conv2d, conv2d_transpose
from oarlock.ops.movement import narrow, pad_axis, spaced, stack
from oarlock.ops.pool import pool2d
from oarlock.ops.reshaping import reshape, transpose
from oarlock.ops.samples import case, data
from oarlock.ops.spelling import Legacy, Pir, spelled
from oarlock.ops.windows import resolve_pads

VOLUME = data(2, 4, 3, 4, 5)


def channels_second(x: Value, data_format: str) -> Value:
    """For any number of axes. A format that ends in C has the channels last."""
    return transpose(x, (0, x.ndim - 1, *range(1, x.ndim - 1))) if _last(data_format) else x


def as_format(x: Value, data_format: str) -> Value:
    return transpose(x, (0, *range(2, x.ndim), 1)) if _last(data_format) else x


def _last(data_format: str) -> bool:
    formats = ("NC", "NCL", "NLC", "NCW", "NWC", "NCHW", "NHWC", "NCDHW", "NDHWC", "AnyLayout")
    need_choice(data_format, formats, "the data format")
    return data_format.endswith("C") and data_format != "NC"


def _triple(argument: Ints, what: str) -> tuple[int, ...]:
    found = ints(argument)
    need(len(found) in (1, 3) and min(found) > 0, "{} must be three positive integers, got {}", what, found)
    return found * (3 // len(found))


def _split(paddings: Ints) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Before and after the depth, and then the same for the height and the width."""
    given = ints(paddings)
    need(len(given) in (3, 6), "paddings must be 3 or 6 integers, got {}", given)
    both = given if len(given) == 6 else tuple(pad for pad in given for _ in "ab")
    return both[:2], both[2:]


def _depth_pads(paddings: Ints, algorithm: str, depth: Dim, window: int, stride: int) -> tuple[Dim, Dim]:
    return resolve_pads(_split(paddings)[0] * 2, algorithm, (depth,) * 2, (window,) * 2, (stride,) * 2)[0]


def _as_images(x: Value, starts: range, count: Dim, stride: int) -> Value:
    """An image for each depth of the output, whose channels hold the slices that the window meets there."""
    n, channels, _, height, width = x.shape
    met = transpose(stack([narrow(x, 2, start, count, stride) for start in starts], 2), (0, 3, 1, 2, 4, 5))
    return reshape.to(met, (n * count, channels * len(starts), height, width))


def _as_volume(images: Value, n: Dim, depth: Dim) -> Value:
    return transpose(reshape.to(images, (n, depth, *images.shape[1:])), (0, 2, 1, 3, 4))


@spelled(
    Legacy("conv3d", "Output", x="Input", weight="Filter"),
    Pir("conv3d", "x weight"),
    samples=[case(VOLUME, data(4, 2, 2, 3, 2), [2, 1, 2], [1, 0, 1], groups=2)],
)
def conv3d(
    x: Value,
    weight: Value,
    strides: Ints = 1,
    paddings: Ints = (0, 0, 0),
    padding_algorithm: str = "EXPLICIT",
    dilations: Ints = 1,
    groups: int = 1,
    data_format: str = "NCDHW",
) -> Value:
    need_rank(x, 5, "the input")
    need_rank(weight, 5, "the filter")
    x, steps = channels_second(x, data_format), _triple(strides, "strides")
    gaps = _triple(1 if padding_algorithm == "SAME" else dilations, "dilations")
    filters, channels, window, rows, columns = ints(weight.shape)
    x = pad_axis(x, 2, *_depth_pads(paddings, padding_algorithm, x.shape[2], window, steps[0]))
    reach = (window - 1) * gaps[0] + 1
    need(
        at_least(x.shape[2], reach), "the window spans {}, more than the padded input's {}", reach, x.shape[2]
    )
    depth = (x.shape[2] - reach) // steps[0] + 1
    images = _as_images(x, range(0, reach, gaps[0]), depth, steps[0])
    flat = reshape.to(weight, (filters, channels * window, rows, columns))
    y = conv2d(images, flat, None, steps[1:], _split(paddings)[1], padding_algorithm, gaps[1:], groups)
    return as_format(_as_volume(y, x.shape[0], depth), data_format)


@spelled(
    Legacy("conv3d_transpose", "Output", x="Input", weight="Filter"),
    Pir("conv3d_transpose", "x weight"),
    samples=[case(VOLUME, data(4, 2, 3, 2, 2), [2, 1, 2], [1, 0, 0], groups=2)],
)
def conv3d_transpose(
    x: Value,
    weight: Value,
    strides: Ints = 1,
    paddings: Ints = (0, 0, 0),
    output_padding: Ints = (),
    output_size: Ints = (),
    padding_algorithm: str = "EXPLICIT",
    groups: int = 1,
    dilations: Ints = 1,
    data_format: str = "NCDHW",
) -> Value:
    need_rank(x, 5, "the input")
    need_rank(weight, 5, "the filter")
    x, steps = channels_second(x, data_format), _triple(strides, "strides")
    gaps = _triple(1 if padding_algorithm == "SAME" else dilations, "dilations")
    channels, filters, window, rows, columns = ints(weight.shape)
    before, after = _depth_pads(paddings, padding_algorithm, x.shape[2], window, steps[0])
    extras, asked, margin = ints(output_padding) or (0, 0, 0), dims(output_size), (window - 1) * gaps[0]
    least = (x.shape[2] - 1) * steps[0] + margin + 1 - before - after
    depth = asked[0] if asked else least + extras[0]
    for fits in (
        at_least(depth, 1),
        at_least(depth, least),
        not asked or at_least(least + steps[0] - 1, depth),
    ):
        need(
            fits,
            "the output's depth must be positive and lie in [{}, {}), got {}",
            least,
            least + steps[0],
            depth,
        )
    spread = pad_axis(spaced(x, 2, steps[0]), 2, margin, margin + depth - least)
    images = _as_images(narrow(spread, 2, before, depth + margin), range(margin, -1, -gaps[0]), depth, 1)
    flat = reshape.to(transpose(weight, (0, 2, 1, 3, 4)), (channels * window, filters, rows, columns))
    geometry = steps[1:], _split(paddings)[1], extras[1:], asked[1:], padding_algorithm
    y = conv2d_transpose(images, flat, None, *geometry, groups, gaps[1:])
    return as_format(_as_volume(y, x.shape[0], depth), data_format)


@spelled(
    Legacy("pool3d", x="X", kernel_size="ksize"),
    Pir("pool3d", "x kernel_size"),
    samples=[case(VOLUME, [2, 3, 2], [1, 2, 2], [1, 1, 0], pooling_type=kind) for kind in ("max", "avg")],
)
def pool3d(
    x: Value,
    kernel_size: Ints,
    strides: Ints = 1,
    paddings: Ints = (0, 0, 0),
    ceil_mode: bool = False,
    exclusive: bool = True,
    data_format: str = "NCDHW",
    pooling_type: str = "max",
    global_pooling: bool = False,
    adaptive: bool = False,
    padding_algorithm: str = "EXPLICIT",
) -> Value:
    """Each slice is pooled, and then the depth."""
    need_rank(x, 5, "the input")
    x, window, steps = (
        channels_second(x, data_format),
        _triple(kernel_size, "the window"),
        _triple(strides, "strides"),
    )
    if global_pooling:
        window, adaptive = (1, 1, 1), True
    (n, channels, depth, height, width), (deep, flat) = x.shape, _split(paddings)
    shared = ceil_mode, exclusive, "NCHW", pooling_type, False, adaptive, padding_algorithm
    y = pool2d(reshape.to(x, (n, channels * depth, height, width)), window[1:], steps[1:], flat, *shared)
    area = y.shape[2] * y.shape[3]
    columns = reshape.to(y, (n, channels, depth, area))
    z = pool2d(columns, (window[0], area if adaptive else 1), (steps[0], 1), (*deep, 0, 0), *shared)
    return as_format(reshape.to(z, (n, channels, z.shape[2], *y.shape[2:])), data_format)
