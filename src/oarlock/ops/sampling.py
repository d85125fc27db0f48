"""Reading an image at places outside it or between its pixels."""

from __future__ import annotations

from oarlock.ir.dims import Dim, product
from oarlock.ir.dtypes import FLOATS, int64, working
from oarlock.ir.graph import Value
from oarlock.ir.guards import at_least, by_sign, need, same
from oarlock.ops.arguments import Ints, Number, dims, need_choice, need_rank, need_type
from oarlock.ops.base import sizes
from oarlock.ops.creation import iota
from oarlock.ops.elementwise import absolute, cast, equal, floor, maximum, minimum, remainder, where
from oarlock.ops.indexing import take, take_along_axis
from oarlock.ops.movement import narrow, pad_axis, unbind
from oarlock.ops.reshaping import along, expand, reshape
from oarlock.ops.samples import IMAGE, case, data
from oarlock.ops.spelling import Legacy, Pir, spelled


@spelled(
    Legacy("pad3d", x="X", paddings="Paddings paddings", pad_value="value"),
    Pir("pad3d", "x paddings"),
    samples=[
        case(data(1, 2, 3, 4, 3), [1, 2, 3, 0, 0, 1], mode)
        for mode in ("constant", "reflect", "replicate", "circular")
    ],
)
def pad3d(
    x: Value, paddings: Ints, mode: str = "constant", pad_value: float = 0.0, data_format: str = "NCDHW"
) -> Value:
    """`paddings` holds what goes before and after the width, the height and the depth."""
    need_rank(x, 5, "the input")
    need_choice(mode, ("constant", "reflect", "replicate", "circular"), "the mode")
    need_choice(data_format, ("NCDHW", "NDHWC"), "the data format")
    amounts = dims(paddings)
    need(len(amounts) == 6, "there must be 6 paddings, got {}", amounts)
    for index in range(3):
        axis, (before, after) = (
            (4 if data_format == "NCDHW" else 3) - index,
            amounts[2 * index : 2 * index + 2],
        )
        x = extended(x, axis, before, after, mode, pad_value)
    return x


def extended(x: Value, axis: int, before: Dim, after: Dim, mode: str, value: Number) -> Value:
    """Pads one axis. A constant padding that is negative cuts it."""
    if mode != "constant":
        places = _shown(x.shape[axis], before, after, mode)
        return x if (before, after) == (0, 0) else take.bind(x, places, axis=axis, wraps=False)
    first, last = (by_sign(amount, 0, -amount) for amount in (before, after))
    need(
        at_least(x.shape[axis], first + last),
        "cannot cut {} from an axis of size {}",
        first + last,
        x.shape[axis],
    )
    return pad_axis(
        narrow(x, axis, first, x.shape[axis] - first - last), axis, before + first, after + last, value
    )


def _shown(size: Dim, before: Dim, after: Dim, mode: str) -> Value:
    """Which element each place of the padded axis shows."""
    for amount in (before, after):
        need(at_least(amount, 0), "paddings must not be negative, got {}", amount)
        least = amount + 1 if mode == "reflect" else 1
        need(at_least(size, least), "an axis of size {} is too short to {} by {}", size, mode, amount)
    places, last = iota(length=before + size + after) - sizes(before, int64), sizes(size - 1, int64)
    if mode == "reflect":
        return last - absolute(last - absolute(places))
    return minimum(maximum(places, 0), last) if mode == "replicate" else remainder(places, last + 1)


def _neighbours(
    coordinate: Value, size: Dim, mode: str, padding_mode: str, align_corners: bool
) -> list[tuple[Value, Value]]:
    """Along one axis: the index of each pixel that is read, and its weight."""
    last = cast(sizes(size - 1, int64), coordinate.dtype)
    margin = 0.0 if align_corners else 0.5
    span = last + 2 * margin
    place = (coordinate + 1) * (span * 0.5) - margin
    if padding_mode == "reflection":
        folded = remainder(absolute(place + margin), maximum(span * 2, 1))
        place = minimum(folded, span * 2 - folded) - margin
    if padding_mode != "zeros":
        place = minimum(maximum(place, 0), last)
    below = floor(place)
    if mode == "nearest":
        # A tie goes to the even pixel.
        up = where(equal(place - below, 0.5), remainder(below, 2), cast(place - below > 0.5, place.dtype))
        candidates = [(below + up, cast(equal(place, place), place.dtype))]
    else:
        candidates = [(below, below + 1 - place), (below + 1, place - below)]
    inside = [(pixel >= 0) * (pixel <= last) for pixel, _ in candidates]
    return [
        (cast(where(ok, pixel, 0), int64), where(ok, weight, 0))
        for (pixel, weight), ok in zip(candidates, inside, strict=True)
    ]


@spelled(
    Legacy("grid_sampler", "Output", x="X", grid="Grid"),
    Pir("grid_sample", "x grid"),
    samples=[
        case(IMAGE, data(2, 3, 2, 2, low=-1.4, high=1.4), *options)
        for options in (
            ("bilinear", "zeros", True),
            ("bilinear", "reflection", False),
            ("nearest", "border", False),
        )
    ],
)
def grid_sample(
    x: Value, grid: Value, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool = True
) -> Value:
    """`grid` holds an x, a y and for a volume a z, in [-1, 1], for each output pixel."""
    need(x.ndim in (4, 5), "the input must have 4 or 5 axes, got shape {}", x.shape)
    need_type(x, FLOATS, "the input")
    need_rank(grid, x.ndim, "the grid")
    need_type(grid, [x.dtype], "the grid, like the input,")
    need_choice(mode, ("bilinear", "nearest"), "the mode")
    need_choice(padding_mode, ("zeros", "border", "reflection"), "padding_mode")
    n, channels, *image = x.shape
    for fits in (same(grid.shape[0], n), same(grid.shape[-1], len(image))):
        need(fits, "the grid must have shape [{}, ..., {}], got {}", n, len(image), grid.shape)
    pixels, wide = product(grid.shape[1:-1]), working(x.dtype)
    coordinates = unbind(reshape.to(cast(grid, wide), (n, 1, pixels, len(image))), 3)
    corners, *inner = (
        _neighbours(coordinate, size, mode, padding_mode, align_corners)
        for coordinate, size in zip(reversed(coordinates), image, strict=True)
    )
    for size, neighbours in zip(image[1:], inner, strict=True):
        corners = [
            (outer * sizes(size, int64) + place, share * weight)
            for outer, share in corners
            for place, weight in neighbours
        ]
    planes = reshape.to(cast(x, wide), (n, channels, product(image)))
    terms = [take_along_axis(planes, expand(at, (n, channels, pixels)), 2) * weight for at, weight in corners]
    return reshape.to(cast(sum(terms[1:], terms[0]), x.dtype), (n, channels, *grid.shape[1:-1]))


@spelled(
    Legacy("affine_grid", "Output", theta="Theta", output_shape="OutputShape output_shape"),
    Pir("affine_grid", "theta output_shape"),
    samples=[case(data(2, 2, 3), [2, 1, 3, 4], corners) for corners in (True, False)],
)
def affine_grid(theta: Value, output_shape: Ints, align_corners: bool = True) -> Value:
    """Where each pixel of the output lies in the input, for `grid_sample`."""
    need_type(theta, FLOATS, "theta")
    image = dims(output_shape)[2:]
    rank = len(image)
    for fits in (rank in (2, 3), theta.ndim == 3, *map(same, theta.shape[1:], (rank, rank + 1))):
        need(
            fits,
            "theta must be [N, 2, 3] for 4 sizes or [N, 3, 4] for 5, got {} for {}",
            theta.shape,
            rank + 2,
        )
    *factors, grid = (reshape.to(column, (theta.shape[0], *[1] * rank, rank)) for column in unbind(theta, 2))
    for axis, (size, factor) in enumerate(zip(image, reversed(factors), strict=True), 1):
        count, twice = (cast(whole, theta.dtype) for whole in (sizes(size, int64), iota(length=size) * 2))
        places = twice / maximum(count - 1, 1) if align_corners else (twice + 1) / count
        grid = grid + factor * along(places - 1, axis, rank + 2)
    return grid
