"""Features read from boxes, or from places that a network predicts."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from oarlock.errors import OutOfRangeError
from oarlock.ir.dims import Dim, Shape
from oarlock.ir.dtypes import FLOATS, Array, float64, int64, working
from oarlock.ir.graph import TensorType, Value, constant
from oarlock.ir.guards import at_least, need, same
from oarlock.ops.arguments import Ints, ints, need_rank, need_type, pair, round_to_float32
from oarlock.ops.base import Op, sizes
from oarlock.ops.creation import full, iota
from oarlock.ops.elementwise import absolute, cast, ceil, floor, maximum, minimum, remainder, where
from oarlock.ops.indexing import out_of_range
from oarlock.ops.linalg import matmul
from oarlock.ops.maths import detach, signed_like
from oarlock.ops.movement import concat, narrow, pad, split, stack, unbind
from oarlock.ops.reshaping import along, reshape, transpose, unsqueeze
from oarlock.ops.samples import IMAGE, case, corners, counts, data
from oarlock.ops.scans import cumsum
from oarlock.ops.spelling import Legacy, Pir, spelled
from oarlock.ops.suppression import images_of, picked
from oarlock.ops.windows import Pair

MAX_SAMPLES = 1 << 30
"""Along a bin's side. Only those near the image are visited."""


def _bin_weights(start: Any, extent: Any, bins: int, ratio: int, size: int) -> Array:
    """Along one axis of a box: how much each pixel counts in each bin."""
    weights, side = np.zeros((bins, size), start.dtype), extent / bins
    samples = ratio if ratio > 0 else int(np.clip(np.nan_to_num(np.ceil(side)), 0, MAX_SAMPLES))
    for index in range(bins if samples else 0):
        origin, step = start + side * index, side / samples
        first = 0 if ratio > 0 else int(np.clip(np.nan_to_num((-2 - origin) / step), 0, samples))
        numbers = np.arange(first, samples if ratio > 0 else min(samples, first + 2 * size + 8))
        places = origin + (numbers.astype(start.dtype) + 0.5) * step
        places = np.clip(places[(places >= -1) & (places <= size)], 0, size - 1)
        below = places.astype(int)
        np.add.at(weights[index], below, 1 - (places - below))
        np.add.at(weights[index], np.minimum(below + 1, size - 1), places - below)
    return weights / max(samples, 1)


class Align(Op):
    """The mean of bilinear samples in each bin of each region, which is a left, a top, a width and a height.

    A `ratio` below 1 takes about one sample a pixel. With `back` it is the transpose, from bins to images.
    """

    name = "align"

    def infer(self, x: Value, regions: Value, images: Value, *, shape: Shape, **settings: Any) -> TensorType:
        return TensorType(shape, x.dtype)

    def ref(
        self, x: Array, regions: Array, images: Array, *, shape: tuple[int, ...], ratio: int, back: bool
    ) -> Array:
        result = np.zeros(shape, x.dtype)
        planes, bins = (result, x) if back else (x, result)
        for index, (region, image) in enumerate(zip(regions, images, strict=True)):
            _check_image(image, len(planes))
            across, down = (
                _bin_weights(
                    region[side], region[side + 2], bins.shape[3 - side], ratio, planes.shape[3 - side]
                )
                for side in (0, 1)
            )
            if back:
                planes[image] += down.T @ bins[index] @ across
            else:
                bins[index] = down @ planes[image] @ across.T
        return result

    def grad(
        self,
        g: Value,
        y: Value,
        x: Value,
        regions: Value,
        images: Value,
        *,
        shape: Shape,
        ratio: int,
        back: bool,
    ) -> Value:
        return self.bind(g, regions, images, shape=x.shape, ratio=ratio, back=not back)


class Peaks(Op):
    """Where in the flattened x each channel of each bin has its largest element, or -1 for an empty bin.

    `rows` and `columns` hold each bin's first pixel and the one after its last, inside the image.
    """

    name = "peaks"

    def infer(self, x: Value, rows: Value, columns: Value, images: Value) -> TensorType:
        return TensorType((images.shape[0], x.shape[1], rows.shape[1], columns.shape[1]), int64)

    def ref(self, x: Array, rows: Array, columns: Array, images: Array) -> Array:
        result = np.full((len(images), x.shape[1], rows.shape[1], columns.shape[1]), -1)
        places = np.arange(x.size).reshape(x.shape)
        for box, row, column in np.ndindex(len(images), *result.shape[2:]):
            _check_image(images[box], len(x))
            window = images[box], slice(None), slice(*rows[box, row]), slice(*columns[box, column])
            if x[window].size:
                held = np.nan_to_num(x[window], nan=-np.inf, neginf=-np.inf, posinf=np.inf).reshape(
                    x.shape[1], -1
                )
                best = places[window].reshape(held.shape)[np.arange(len(held)), held.argmax(1)]
                result[box, :, row, column] = np.where(held.max(1) > -np.inf, best, -1)
        return result


align, peaks = Align(), Peaks()


def _check_image(image: Any, count: int) -> None:
    if not 0 <= image < count:
        raise OutOfRangeError(out_of_range(image, count))


def _regions(x: Value, boxes: Value, boxes_num: Value | None, bins: Pair) -> tuple[Value, Value, Value]:
    """The input and the boxes in the type of arithmetic, and each box's image."""
    need_rank(x, 4, "the input")
    need_type(x, FLOATS, "the input")
    need_rank(boxes, 2, "the boxes")
    need(same(boxes.shape[1], 4), "a box must be 4 numbers, got shape {}", boxes.shape)
    need(min(bins) > 0, "the output's height and width must be positive, got {}", bins)
    for size in x.shape[2:]:
        need(at_least(size, 1), "the input must have pixels, got shape {}", x.shape)
    given = 1 if boxes_num is None else boxes_num.size
    need(
        same(given, x.shape[0]),
        "boxes_num must have a number for each of {} images, got {}",
        x.shape[0],
        given,
    )
    images = images_of(boxes.shape[0], boxes_num) if boxes_num else full(boxes.shape[:1], 0, int64)
    return cast(x, working(x.dtype)), detach(cast(boxes, working(x.dtype))), images


def _pooling(name: str, returns: str = "Out") -> tuple[Legacy, Pir]:
    return Legacy(name, returns, x="X", boxes="ROIs", boxes_num="RoisNum"), Pir(name, "x boxes boxes_num")


@spelled(
    *_pooling("roi_align"),
    samples=[
        case(IMAGE, corners(5), counts(2, 3), 2, 3, *rest) for rest in ((0.9, -1, True), (0.5, 2, False))
    ],
)
def roi_align(
    x: Value,
    boxes: Value,
    boxes_num: Value | None = None,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Value:
    wide, boxes, images = _regions(x, boxes, boxes_num, (pooled_height, pooled_width))
    need(sampling_ratio <= 1024, "sampling_ratio must be at most 1024, got {}", sampling_ratio)
    near, far = split(boxes * round_to_float32(spatial_scale) - 0.5 * aligned, [2, 2], axis=1)
    regions = concat([near, far - near if aligned else maximum(far - near, 1)], 1)
    shape = (boxes.shape[0], x.shape[1], pooled_height, pooled_width)
    return cast(align.bind(wide, regions, images, shape=shape, ratio=sampling_ratio, back=False), x.dtype)


def rounded_away(x: Value) -> Value:
    """A half goes away from zero."""
    whole = floor(absolute(x))
    return signed_like(whole + cast(absolute(x) - whole >= 0.5, x.dtype), x)


def _edges(start: Value, side: Value, bins: int, size: Dim, inside: bool) -> Value:
    """[boxes, bins, 2]: each bin's first pixel and the one past its last. `inside` rounds, then adds the start."""
    start, steps = unsqueeze(start, 1), unsqueeze(side, 1) * constant(np.arange(bins + 1), side.dtype)
    first, last = (
        to_whole(narrow(steps, 1, at, bins)) + start
        if inside
        else to_whole(narrow(steps, 1, at, bins) + start)
        for at, to_whole in enumerate((floor, ceil))
    )
    return minimum(maximum(cast(stack([first, last], 2), int64), 0), sizes(size, int64))


@spelled(*_pooling("roi_pool", "Out Argmax"), samples=[case(IMAGE, corners(5), counts(2, 3), 2, 3, 0.8)])
def roi_pool(
    x: Value,
    boxes: Value,
    boxes_num: Value | None = None,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
) -> tuple[Value, Value]:
    """Each bin's largest element, and where in its plane that lies."""
    wide, boxes, images = _regions(x, boxes, boxes_num, (pooled_height, pooled_width))
    left, top, right, bottom = unbind(rounded_away(boxes * round_to_float32(spatial_scale)), 1)
    rows = _edges(top, maximum(bottom - top + 1, 1) / pooled_height, pooled_height, x.shape[2], True)
    columns = _edges(left, maximum(right - left + 1, 1) / pooled_width, pooled_width, x.shape[3], True)
    best = peaks.bind(wide, rows, columns, images)
    within = remainder(best, sizes(x.shape[2] * x.shape[3], int64))
    return where(best < 0, 0, picked(x, maximum(best, 0), 4)), where(best < 0, -1, within)


@spelled(*_pooling("psroi_pool"), samples=[case(data(2, 12, 5, 6), corners(5), counts(2, 3), 2, 3, 2, 0.8)])
def psroi_pool(
    x: Value,
    boxes: Value,
    boxes_num: Value | None = None,
    pooled_height: int = 1,
    pooled_width: int = 1,
    output_channels: int = 1,
    spatial_scale: float = 1.0,
) -> Value:
    """Each bin's mean, from a channel of its own. Sums over all that lies above and to the left give those."""
    _, boxes, images = _regions(x, boxes, boxes_num, (pooled_height, pooled_width))
    (_, channels, height, width), bins = x.shape, (output_channels, pooled_height, pooled_width)
    need(
        same(channels, math.prod(bins)),
        "an output of {} needs {} channels, got {}",
        bins,
        math.prod(bins),
        channels,
    )
    left, top, right, bottom = unbind(
        (rounded_away(boxes) + constant([0, 0, 1, 1], boxes.dtype)) * round_to_float32(spatial_scale), 1
    )
    rows = _edges(top, maximum(bottom - top, 0.1) / pooled_height, pooled_height, height, False)
    columns = _edges(left, maximum(right - left, 0.1) / pooled_width, pooled_width, width, False)
    sums = pad(cumsum(cumsum(cast(x, float64), 2), 3), [0, 0, 0, 0, 1, 0, 1, 0])
    planes = along(images, 0, 4) * sizes(channels, int64) + reshape.to(iota(length=channels), bins)
    down, across = unbind(unsqueeze(rows, [1, 3]), 4), unbind(unsqueeze(columns, [1, 1]), 4)
    (a, b), (c, d) = (
        [
            picked(sums, (planes * sizes(height + 1, int64) + y) * sizes(width + 1, int64) + z, 4)
            for z in across
        ]
        for y in down
    )
    area = maximum(down[1] - down[0], 0) * maximum(across[1] - across[0], 0)
    return cast(where(area > 0, ((d - c) - (b - a)) / cast(maximum(area, 1), float64), 0), x.dtype)


def _neighbours(place: Value, size: Dim) -> list[tuple[Value, Value]]:
    """Along one axis: each of the two nearest pixels, and its weight, which is 0 outside the image."""
    below, last = floor(place), cast(sizes(size - 1, int64), place.dtype)
    found = []
    for pixel, weight in ((below, below + 1 - place), (below + 1, place - below)):
        inside = (pixel >= 0) * (pixel <= last)
        found.append((cast(where(inside, pixel, 0), int64), where(inside, weight, 0)))
    return found


_DEFORMED = [2, 1], [1, 1], [1, 2], 2, 2, 1


@spelled(
    Legacy(
        "deformable_conv deformable_conv_v1",
        "Output",
        x="Input",
        offset="Offset",
        weight="Filter",
        mask="Mask",
    ),
    Pir("deformable_conv", "x offset weight mask"),
    samples=[
        case(data(1, 4, 4, 3), data(1, 16, 3, 3), data(6, 2, 2, 2), data(1, 8, 3, 3), *_DEFORMED),
        case(data(1, 2, 3, 3), data(1, 8, 2, 2), data(3, 2, 2, 2), data(1, 4, 2, 2), im2col_step=1),
    ],
)
def deformable_conv(
    x: Value,
    offset: Value,
    weight: Value,
    mask: Value | None = None,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    dilations: Ints = (1, 1),
    deformable_groups: int = 1,
    groups: int = 1,
    im2col_step: int = 1,
) -> Value:
    """A convolution whose every tap is shifted by `offset`, a y and then an x, and scaled by `mask`.

    `im2col_step` only says how Paddle shares out its work.
    """
    for tensor, what in ((x, "the input"), (offset, "the offset"), (weight, "the filter")):
        need_rank(tensor, 4, what)
        need_type(tensor, FLOATS, what)
    (images, channels, height, width), (filters, depth, *window) = x.shape, ints(weight.shape)
    steps, gaps, margins = pair(strides, "strides"), pair(dilations, "dilations"), ints(paddings)
    need(len(margins) == 2, "paddings must be two integers, got {}", margins)
    need(groups > 0 and filters % groups == 0, "groups must divide the {} filters, got {}", filters, groups)
    need(same(channels, depth * groups), "the filter takes {} channels, got {}", depth * groups, channels)
    parts = deformable_groups
    need(
        parts > 0 and depth * groups % parts == 0, "deformable_groups must divide the channels, got {}", parts
    )
    out = [(x.shape[2 + a] + 2 * margins[a] - (window[a] - 1) * gaps[a] - 1) // steps[a] + 1 for a in (0, 1)]
    wide, taps, pixels = working(x.dtype), math.prod(window), images * out[0] * out[1]

    def by_pixel(tensor: Value, count: int, what: str) -> list[Value]:
        """Each of its `count` numbers for a tap, as [N, H, W, taps down, taps across, parts]."""
        wanted = (images, parts * taps * count, *out)
        for own, size in zip(tensor.shape, wanted, strict=True):
            need(same(own, size), "{} must have shape {}, got {}", what, wanted, tensor.shape)
        spread = reshape.to(cast(tensor, wide), (images, parts, *window, count, *out))
        return unbind(transpose(spread, (4, 0, 5, 6, 2, 3, 1)))

    rows, columns = (
        _neighbours(
            shift
            + cast(
                along(iota(length=out[a]), 1 + a, 6) * steps[a]
                + along(iota(length=window[a]), 3 + a, 6) * gaps[a]
                - margins[a],
                wide,
            ),
            x.shape[2 + a],
        )
        for a, shift in enumerate(by_pixel(offset, 2, "the offset"))
    )
    source = reshape.to(
        transpose(cast(x, wide), (0, 2, 3, 1)), (images, height, width, parts, depth * groups // parts)
    )
    terms = []
    for (row, row_weight), (column, column_weight) in itertools.product(rows, columns):
        pixel = (along(iota(length=images), 0, 6) * sizes(height, int64) + row) * sizes(width, int64) + column
        share = row_weight * column_weight * (by_pixel(mask, 1, "the mask")[0] if mask else 1)
        terms.append(picked(source, pixel * parts + iota(length=parts), 4) * unsqueeze(share, -1))
    patches = transpose(reshape.to(sum(terms[1:], terms[0]), (pixels, taps, groups, depth)), (2, 0, 1, 3))
    kernel = transpose(reshape.to(cast(weight, wide), (groups, filters // groups, depth, taps)), (0, 3, 2, 1))
    batch = (groups,) if groups > 1 else ()
    y = matmul(
        reshape.to(patches, (*batch, pixels, taps * depth)),
        reshape.to(kernel, (*batch, taps * depth, filters // groups)),
    )
    y = transpose(reshape.to(y, (groups, images, *out, filters // groups)), (1, 0, 4, 2, 3))
    return cast(reshape.to(y, (images, filters, *out)), x.dtype)
