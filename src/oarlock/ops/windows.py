"""The geometry that convolution and pooling share: a window that slides over a padded image."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from oarlock.ir.dims import Dim, Shape, ceil_div, maximum
from oarlock.ir.dtypes import Array
from oarlock.ir.guards import need
from oarlock.ops.arguments import Ints, ints, need_choice

Pair: TypeAlias = tuple[int, int]
Pads: TypeAlias = tuple[tuple[Dim, Dim], ...]
"""Before and after, for the height and then the width."""

NO_PADS: Pads = ((0, 0), (0, 0))
MAX_PADDING = 1 << 16


def resolve_pads(paddings: Ints, algorithm: str, image: Shape, window: Shape, strides: Pair) -> Pads:
    need_choice(algorithm, ("EXPLICIT", "SAME", "VALID"), "padding_algorithm")
    if algorithm == "VALID":
        return NO_PADS
    if algorithm == "SAME":
        totals = [
            maximum((ceil_div(size, stride) - 1) * stride + extent - size, 0)
            for size, extent, stride in zip(image, window, strides, strict=True)
        ]
        return tuple((total // 2, total - total // 2) for total in totals)
    given = ints(paddings)
    need(
        len(given) in (2, 4) and 0 <= min(given) <= max(given) <= MAX_PADDING,
        "paddings must be 2 or 4 integers in [0, {}], got {}",
        *(MAX_PADDING, given),
    )
    return (
        tuple((pad, pad) for pad in given)
        if len(given) == 2
        else ((given[0], given[1]), (given[2], given[3]))
    )


def taps(
    x: Array, out: Pair, window: Pair, strides: Pair, before: Pair, dilations: Pair = (1, 1), fill: float = 0
) -> Iterator[tuple[int, int, Array]]:
    """For each position in the window, the [N, C, *out] elements that it meets, with `fill` outside x."""
    reach = [
        (o - 1) * s + (k - 1) * d + 1 for o, s, k, d in zip(out, strides, window, dilations, strict=True)
    ]
    pads = [(b, max(r - b - size, 0)) for b, r, size in zip(before, reach, x.shape[2:], strict=True)]
    padded = np.pad(x, [(0, 0), (0, 0), *pads], constant_values=fill)
    for row, column in np.ndindex(window):
        met = padded[:, :, row * dilations[0] :: strides[0], column * dilations[1] :: strides[1]]
        yield row, column, met[:, :, : out[0], : out[1]]
