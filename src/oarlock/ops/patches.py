"""Operators that rearrange an image's pixels and channels."""

from __future__ import annotations

from oarlock.ir.dims import Dim, Shape
from oarlock.ir.graph import Value
from oarlock.ir.guards import at_least, need, same
from oarlock.ops.arguments import Ints, dims, ints, need_rank, pair, round_to_float32
from oarlock.ops.movement import concat, narrow, pad, pad_axis, spaced, stack
from oarlock.ops.reshaping import channels_first, in_format, reshape, transpose
from oarlock.ops.samples import IMAGE, case, data
from oarlock.ops.spelling import Legacy, Pir, spelled
from oarlock.ops.windows import Pair


def _places(
    image: Shape, window: Pair, strides: Pair, paddings: Ints, dilations: Pair
) -> tuple[Shape, list[int]]:
    """How many places the window takes, and the padding of each axis. `paddings` is top, left, bottom, right."""
    given = ints(paddings)
    need(len(given) == 4 and min(given) >= 0, "paddings must be 4 sizes, got {}", given)
    counts: list[Dim] = []
    for axis in (0, 1):
        reach, room = (window[axis] - 1) * dilations[axis] + 1, image[axis] + given[axis] + given[axis + 2]
        need(at_least(room, reach), "the window spans {}, more than the padded input's {}", reach, room)
        counts.append((room - reach) // strides[axis] + 1)
    return tuple(counts), [given[0], given[2], given[1], given[3]]


@spelled(
    Legacy("unfold", "Y", x="X"), Pir("unfold"), samples=[case(IMAGE, [2, 3], [2, 1], [1, 0, 0, 1], [1, 2])]
)
def unfold(x: Value, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints) -> Value:
    need_rank(x, 4, "the input")
    window, steps, gaps = (
        pair(kernel_sizes, "the window"),
        pair(strides, "strides"),
        pair(dilations, "dilations"),
    )
    counts, pads = _places(x.shape[2:], window, steps, paddings, gaps)
    y = pad(x, [0, 0, 0, 0, *pads])
    for at in (0, 1):
        y = stack(
            [narrow(y, 2 + 2 * at, tap * gaps[at], counts[at], steps[at]) for tap in range(window[at])],
            2 + at,
        )
    return reshape.to(y, (x.shape[0], x.shape[1] * window[0] * window[1], counts[0] * counts[1]))


@spelled(
    Legacy("fold", "Y", x="X"),
    Pir("fold"),
    samples=[case(data(2, 8, 6), [4, 4], [2, 2], [2, 1], [0, 0, 0, 0], [1, 1])],
)
def fold(
    x: Value, output_sizes: Ints, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints
) -> Value:
    """Adds each patch to the place that `unfold` takes it from."""
    need_rank(x, 3, "the input")
    window, steps, gaps = (
        pair(kernel_sizes, "the window"),
        pair(strides, "strides"),
        pair(dilations, "dilations"),
    )
    out, area = dims(output_sizes), window[0] * window[1]
    counts, pads = _places(out, window, steps, paddings, gaps)
    for fits in (same(x.shape[1] % area, 0), same(x.shape[2], counts[0] * counts[1])):
        need(
            fits,
            "the input must hold {} patches of {} pixels, got shape {}",
            counts[0] * counts[1],
            area,
            x.shape,
        )
    y = reshape.to(x, (x.shape[0], x.shape[1] // area, *window, *counts))
    for at in (0, 1):
        y, room = spaced(y, 4 + at, steps[at]), out[at] + sum(pads[2 * at : 2 * at + 2])
        parts = [
            pad_axis(
                narrow(y, 2 + at, tap, 1), 4 + at, tap * gaps[at], room - tap * gaps[at] - y.shape[4 + at]
            )
            for tap in range(window[at])
        ]
        y = narrow(sum(parts[1:], parts[0]), 4 + at, pads[2 * at], out[at])
    return reshape.to(y, (*y.shape[:2], *out))


@spelled(Legacy("pixel_unshuffle", x="X"), Pir("pixel_unshuffle"), samples=[case(data(2, 3, 4, 6), 2)])
def pixel_unshuffle(x: Value, downscale_factor: int = 1, data_format: str = "NCHW") -> Value:
    x, side = channels_first(x, data_format), downscale_factor
    n, c, h, w = x.shape
    need(side > 0, "downscale_factor must be positive, got {}", side)
    for size in (h, w):
        need(same(size % side, 0), "the image of {} must divide by downscale_factor {}", (h, w), side)
    blocks = transpose(reshape.to(x, (n, c, h // side, side, w // side, side)), (0, 1, 3, 5, 2, 4))
    return in_format(reshape.to(blocks, (n, c * side * side, h // side, w // side)), data_format)


@spelled(Legacy("channel_shuffle", x="X"), Pir("channel_shuffle"), samples=[case(IMAGE, 2)])
def channel_shuffle(x: Value, groups: int = 1, data_format: str = "NCHW") -> Value:
    x = channels_first(x, data_format)
    n, c, h, w = x.shape
    need(groups > 0 and same(c % groups, 0), "the {} channels must divide by groups {}", c, groups)
    mixed = transpose(reshape.to(x, (n, groups, c // groups, h, w)), (0, 2, 1, 3, 4))
    return in_format(reshape.to(mixed, x.shape), data_format)


@spelled(Legacy("temporal_shift", x="X"), Pir("temporal_shift"), samples=[case(IMAGE, 2)])
def temporal_shift(x: Value, seg_num: int, shift_ratio: float = 0.25, data_format: str = "NCHW") -> Value:
    """A share of the channels comes from the frame before, and as many from the frame after."""
    x = channels_first(x, data_format)
    frames, (channels,) = x.shape[0], ints(x.shape[1])
    need(
        seg_num > 0 and same(frames % seg_num, 0), "the {} frames must divide by seg_num {}", frames, seg_num
    )
    need(0 < shift_ratio < 0.5, "shift_ratio must lie in (0, 0.5), got {}", shift_ratio)
    clips = pad_axis(reshape.to(x, (frames // seg_num, seg_num, *x.shape[1:])), 1, 1, 1)
    # Paddle multiplies in float32 before it truncates.
    shifted_count = round_to_float32(channels * round_to_float32(shift_ratio))
    edges = 0, int(shifted_count), int(2 * shifted_count), channels
    parts = [
        narrow(narrow(clips, 1, first, seg_num), 2, start, stop - start)
        for first, start, stop in zip((0, 2, 1), edges, edges[1:], strict=False)
    ]
    return in_format(reshape.to(concat(parts, 2), x.shape), data_format)
