"""The many ways to give a window, a padding or a data format."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.ir.graph import Value
from oarlock.ir.guards import need
from oarlock.ops.arguments import ints, need_choice, need_rank
from oarlock.ops.reshaping import unsqueeze
from oarlock.ops.volumes import channels_second

FORMATS = {1: ("NCL", "NLC"), 2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}


def layout_of(data_format: str) -> str:
    """NCHW where the channels come second, and NHWC where they come last."""
    need_choice(data_format, ("NC", *(name for pair in FORMATS.values() for name in pair)), "the data format")
    return "NCHW" if data_format[1] == "C" else "NHWC"


def each_axis(given: Any, rank: int, what: str) -> list[Any]:
    one = isinstance(given, int | np.integer)
    sizes = (
        [int(given)] * rank if one else list(given) if isinstance(given, list | tuple | np.ndarray) else []
    )
    fits = len(sizes) == rank and not any(isinstance(size, float | str | None) for size in sizes)
    need(fits, "{} must be one integer or {} of them, got {}", what, rank, given)
    return sizes


def planar(given: Any, rank: int, what: str, neutral: int = 1) -> list[Any]:
    """One dimension is computed as two, with a height of 1."""
    return [neutral] * (rank == 1) + each_axis(given, rank, what)


def as_planar(x: Value, rank: int, data_format: str) -> Value:
    """With the channels second, and at least a height and a width."""
    need_choice(data_format, FORMATS[rank], "the data format")
    need_rank(x, rank + 2, "the input")
    x = channels_second(x, data_format)
    return unsqueeze(x, 2) if rank == 1 else x


def padded(padding: Any, rank: int, data_format: str) -> dict[str, Any]:
    """An operator's arguments for a name, one size, one or two for each image axis, or a pair for every axis."""
    need_choice(data_format, FORMATS[rank], "the data format")
    if isinstance(padding, str):
        need_choice(padding.upper(), ("SAME", "VALID"), "a padding's name")
        return {"padding_algorithm": padding.upper(), "paddings": (0,) * max(rank, 2)}
    sizes = ints(padding.tolist() if isinstance(padding, np.ndarray) else padding)
    if isinstance(padding, list | tuple) and isinstance(next(iter(padding), 0), list | tuple):
        need(
            len(sizes) == 2 * rank + 4, "there must be a pair for each of {} axes, got {}", rank + 2, padding
        )
        last = data_format.endswith("C")
        outer, sizes = (sizes[:2] + sizes[-2:], sizes[2:-2]) if last else (sizes[:4], sizes[4:])
        need(not any(outer), "the batch and the channels take no padding, got {}", padding)
    elif not isinstance(padding, list | tuple | np.ndarray):
        sizes *= rank
    need(len(sizes) in (rank, 2 * rank), "padding must have {} or {} sizes, got {}", rank, 2 * rank, padding)
    need(min(sizes) >= 0, "padding must not be negative, got {}", padding)
    return {"paddings": (0,) * len(sizes) + sizes if rank == 1 else sizes}
