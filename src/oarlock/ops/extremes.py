"""Pooling that tells where each maximum was, and putting the maxima back."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from oarlock.ir.dims import Dim, ceil_div, product
from oarlock.ir.dtypes import FLOATS, INDICES, int32, int64
from oarlock.ir.graph import Value, constant
from oarlock.ir.guards import need
from oarlock.ops.arguments import Ints, dims, ints, need_type
from oarlock.ops.base import sizes
from oarlock.ops.creation import full, iota
from oarlock.ops.elementwise import cast, maximum, minimum
from oarlock.ops.indexing import put_along_axis, take, take_along_axis
from oarlock.ops.pool import pool2d
from oarlock.ops.ranking import top_k
from oarlock.ops.reshaping import expand, reshape, squeeze, unsqueeze
from oarlock.ops.samples import IMAGE, case, data, index
from oarlock.ops.selection import checked
from oarlock.ops.spelling import Legacy, Pir, spelled
from oarlock.ops.volumes import pool3d

Spans = tuple[Value, Value, Dim]
"""Along one axis: where each window starts, where it stops, and the most that one spans."""


def _maxima(x: Value, spans: Sequence[Spans]) -> tuple[Value, Value]:
    """Each window's first maximum, and its place in the flattened image."""
    need_type(x, FLOATS, "the input")
    places = expand(reshape.to(iota(length=product(x.shape[2:])), x.shape[2:]), x.shape)
    for axis, (start, stop, length) in reversed(list(enumerate(spans, 2))):
        # Past its end, a window repeats its last element, which then cannot come first.
        last = minimum(stop, sizes(x.shape[axis], int64)) - 1
        met = maximum(minimum(unsqueeze(start, 1) + iota(length=length), unsqueeze(last, 1)), 0)
        x, best = top_k(take.bind(x, met, axis=axis, wraps=False), axis=axis + 1)
        places = take_along_axis(take.bind(places, met, axis=axis, wraps=False), best, axis + 1)
        x, places = squeeze(x, axis + 1), squeeze(places, axis + 1)
    return x, cast(places, int32)


@spelled(
    Legacy("max_pool2d_with_index max_pool3d_with_index", "Out Mask", x="X", kernel_size="ksize"),
    Pir("max_pool2d_with_index max_pool3d_with_index"),
    samples=[case(IMAGE, [3, 4], [1, 1], [0, 0], adaptive=True)],
)
def max_pool_with_index(
    x: Value,
    kernel_size: Ints,
    strides: Ints,
    paddings: Ints,
    global_pooling: bool = False,
    adaptive: bool = False,
    ceil_mode: bool = False,
) -> tuple[Value, Value]:
    pool = pool3d if x.ndim == 5 else pool2d
    y = pool(x, kernel_size, strides, paddings, ceil_mode, global_pooling=global_pooling, adaptive=adaptive)
    spans: list[Spans] = []
    for axis, (size, count) in enumerate(zip(x.shape[2:], y.shape[2:], strict=True)):
        place = iota(length=count)
        if adaptive or global_pooling:
            extent, outputs = sizes(size, int64), sizes(count, int64)
            stop = ((place + 1) * extent + outputs - 1) / outputs
            spans.append((place * extent / outputs, stop, ceil_div(size, count) + 1))
        else:
            before, window = ints(paddings)[:: len(ints(paddings)) // (x.ndim - 2)], ints(kernel_size)[axis]
            start = place * ints(strides)[axis] - before[axis]
            spans.append((start, start + window, window))
    return y, _maxima(x, spans)[1]


def _fractional_spans(size: int, count: int, window: int, shift: float) -> Spans:
    """Graham's pseudo-random windows (2014), in float32 as Paddle computes them."""
    need(
        0 < count < size - window + 1, "the output size must lie in [1, {}), got {}", size - window + 1, count
    )
    step, u = np.float32(size - window) / np.float32(max(count - (window > 0), 1)), np.float32(shift)
    if not window:
        u *= min((size // count + 2) / step - 1, (size + 1 - size // count) / step - (count - 1))
    edges = ((np.arange(count + 1, dtype=np.float32) + u) * step).astype(int64) - int(u * step)
    stops = edges[:-1] + window if window else edges[1:]
    return constant(edges[:-1]), constant(stops), int((stops - edges[:-1]).max())


@spelled(
    Legacy("fractional_max_pool2d fractional_max_pool3d", "out mask", x="x"),
    Pir("fractional_max_pool2d fractional_max_pool3d", inert="return_mask"),
    samples=[case(IMAGE, [3, 4], [0, 0], 0.25)],
)
def fractional_max_pool(
    x: Value, output_size: Ints, kernel_size: Ints, random_u: float
) -> tuple[Value, Value]:
    need(0 < random_u < 1, "random_u must lie in (0, 1), got {}", random_u)
    sizes, kernel = ints(output_size), ints(kernel_size)
    need(
        x.ndim - 2 == len(sizes) == len(kernel),
        "sizes {} and {} do not suit shape {}",
        sizes,
        kernel,
        x.shape,
    )
    axes = zip(ints(x.shape[2:]), sizes, kernel, strict=True)
    return _maxima(x, [_fractional_spans(*axis, random_u) for axis in axes])


@spelled(
    Legacy("unpool unpool3d", x="X", indices="Indices"),
    Pir("unpool unpool3d", "x indices output_size", inert="ksize strides padding paddings data_format"),
    samples=[case(data(2, 3, 2, 2), index(2, 3, 2, 2, high=16, dtype="int32"), [4, 4])],
)
def unpool(x: Value, indices: Value, output_size: Ints) -> Value:
    need_type(indices, INDICES, "the indices")
    out, rows = dims(output_size), (*x.shape[:2], product(x.shape[2:]))
    places = checked(reshape.to(indices, rows), product(out), wraps=False)
    y = put_along_axis(full((*rows[:2], product(out)), 0, x.dtype), places, reshape.to(x, rows), 2)
    return reshape.to(y, (*rows[:2], *out))
