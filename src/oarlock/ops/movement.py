"""Operators that cut tensors apart or join them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from oarlock.errors import OutOfRangeError
from oarlock.ir.dims import Dim, Shape, ceil_div, clamp, maximum
from oarlock.ir.dtypes import Array
from oarlock.ir.graph import TensorType, Value
from oarlock.ir.guards import at_least, by_sign, need, same
from oarlock.ops.arguments import Ints, Number, dims, fixed, ints, with_dim, wrap_axes, wrap_axis
from oarlock.ops.base import Op
from oarlock.ops.creation import full
from oarlock.ops.reshaping import reshape, unsqueeze
from oarlock.ops.samples import IMAGE, case, data
from oarlock.ops.spelling import Legacy, Pir, spelled

OPEN_END = 2**31 - 1
"""Exporters write an open end as this or more."""


class Narrow(Op):
    """`length` elements of one axis, from `start` in steps of `step`. Callers keep them inside the axis."""

    name = "narrow"
    moves_only = True

    def __call__(self, x: Value, axis: int, start: Dim, length: Dim, step: int = 1) -> Value:
        if (start, length, step) == (0, x.shape[axis], 1):
            return x
        return self.bind(x, axis=axis, start=start, length=length, step=step)

    def infer(self, x: Value, *, axis: int, start: Dim, length: Dim, step: int) -> TensorType:
        return TensorType(with_dim(x.shape, axis, length), x.dtype)

    def ref(self, x: Array, *, axis: int, start: int, length: int, step: int) -> Array:
        before = (slice(None),) * axis
        return x[(*before, slice(start, None, step))][(*before, slice(length))]

    def grad(self, g: Value, y: Value, x: Value, *, axis: int, start: Dim, length: Dim, step: int) -> Value:
        span = maximum((length - 1) * abs(step) + 1, 0)
        if step < 0:
            g, start = flip(g, axis), start - maximum(span - 1, 0)
        return pad_axis(spaced(g, axis, abs(step)), axis, start, x.shape[axis] - start - span)


class Concat(Op):
    name = "concat"
    spellings = (Legacy("concat", x="*X", axis="AxisTensor axis"), Pir("concat", "x axis"))
    moves_only = True
    samples = (case([data(2, 3, 2), data(2, 1, 2)], -2),)

    def __call__(self, x: Sequence[Value], axis: Ints = 0) -> Value:
        need(len(x) > 0, "there must be at least one input")
        need(x[0].ndim > 0, "0-D tensors cannot be joined")
        along = wrap_axis(axis, x[0].ndim)
        return x[0] if len(x) == 1 else self.bind(*x, axis=along)

    def infer(self, *parts: Value, axis: int) -> TensorType:
        first, rule = parts[0], "shapes {} and {} may differ only on axis {}"
        for part in parts[1:]:
            need(
                part.dtype == first.dtype, "inputs must have one type, got {} and {}", first.dtype, part.dtype
            )
            need(part.ndim == first.ndim, rule, first.shape, part.shape, axis)
            for index in set(range(first.ndim)) - {axis}:
                need(same(part.shape[index], first.shape[index]), rule, first.shape, part.shape, axis)
        return TensorType(with_dim(first.shape, axis, sum(part.shape[axis] for part in parts)), first.dtype)

    def ref(self, *parts: Array, axis: int) -> Array:
        return np.concatenate(parts, axis)

    def grad(self, g: Value, y: Value, *parts: Value, axis: int) -> list[Value]:
        return split(g, [part.shape[axis] for part in parts], axis=axis)


narrow, concat = Narrow(), Concat()


@spelled(
    Legacy("split", "*Out", x="X", sections="*SectionsTensorList sections", axis="AxisTensor axis"),
    Pir("split", "x sections axis"),
    Pir("split_with_num", "x axis"),
    samples=[case(IMAGE, num=2, axis=1), case(IMAGE, [2, -1, 1], axis=3)],
)
def split(x: Value, sections: Ints = (), num: int = 0, axis: Ints = 0) -> list[Value]:
    """`sections` wins over `num`, and may hold one -1 for what is left."""
    need(x.ndim > 0, "a 0-D tensor cannot be split")
    along = wrap_axis(axis, x.ndim)
    total, lengths = x.shape[along], dims(sections)
    if lengths:
        need(lengths.count(-1) <= 1, "only one section may be -1, got {}", lengths)
        asked, lengths = lengths, tuple(total - sum(lengths) - 1 if n == -1 else n for n in lengths)
        rule = "sections {} must not be negative and must add up to {}, the size of axis {}"
        for fits in (same(sum(lengths), total), *(at_least(length, 0) for length in lengths)):
            need(fits, rule, asked, total, along)
    else:
        need(0 < num <= 1 << 16, "without sections, num must lie in [1, 65536], got {}", num)
        need(same(total % num, 0), "axis {} has size {}, which does not divide by num {}", along, total, num)
        lengths = (total // num,) * num
    parts: list[Value] = []
    start: Dim = 0
    for length in lengths:
        parts.append(narrow(x, along, start, length))
        start += length
    return parts


def _bound(index: Dim, size: Dim, low: int) -> Dim:
    """One end of a slice, as Python takes it. `low` is -1 when stepping backwards."""
    if isinstance(index, int) and abs(index) >= OPEN_END and not isinstance(size, int):
        need(at_least(abs(index), size + 1), "an axis of size {} is too long to slice", size)
        return size + low if index > 0 else low
    return by_sign(index, clamp(index, 0, size + low), maximum(index + size, low))


def _slice_spelling(name: str, **more: str) -> Legacy:
    starts, ends = "StartsTensor *StartsTensorList starts", "EndsTensor *EndsTensorList ends"
    return Legacy(name, x="Input", starts=starts, ends=ends, **more)


@spelled(
    _slice_spelling("slice"),
    _slice_spelling("strided_slice", strides="StridesTensor *StridesTensorList strides"),
    Pir("slice", "x starts ends", inert="infer_flags"),
    Pir("strided_slice", "x starts ends strides"),
    samples=[case(IMAGE, [1, 3], [1, -5], [9, -1]), case(IMAGE, [2, 3], [0, -1], [5, 0], [2, -3])],
)
def strided_slice(
    x: Value, axes: Ints, starts: Ints, ends: Ints, strides: Ints = (), decrease_axis: Ints = ()
) -> Value:
    need(x.ndim > 0, "a 0-D tensor cannot be sliced")
    dropped = wrap_axes(decrease_axis, x.ndim)
    for cut in cuts_of(x, axes, starts, ends, strides, dropped):
        x = narrow(x, *cut)
    return reshape.to(x, without(x.shape, dropped))


class Cut(NamedTuple):
    axis: int
    start: Dim
    length: Dim
    step: int = 1


def cuts_of(
    x: Value, axes: Ints, starts: Ints, ends: Ints, strides: Ints = (), dropped: Collection[int] = ()
) -> list[Cut]:
    """Python's slices, brought inside their axes. On a dropped axis the start is an index, which must exist."""
    named, firsts, lasts = wrap_axes(axes, x.ndim), dims(starts), dims(ends)
    steps, cuts = ints(strides) or (1,) * len(named), []
    need(
        len(named) == len(firsts) == len(lasts) == len(steps) and 0 not in steps,
        "axes {} need one start, end and non-zero stride each, got {}, {} and {}",
        *(named, firsts, lasts, steps),
    )
    for axis, first, last, step in zip(named, firsts, lasts, steps, strict=True):
        size, low = x.shape[axis], 0 if step > 0 else -1
        if axis in dropped and (last - first == 1 or first == -1):
            start = by_sign(first, first, first + size)
            for inside in (at_least(start, 0), at_least(size, start + 1)):
                rule = "index {} is out of range for axis {} of size {}"
                need(inside, rule, first, axis, size, error=OutOfRangeError)
            cuts.append(Cut(axis, start, 1))
        else:
            start, stop = _bound(first, size, low), _bound(last, size, low)
            span = stop - start if step > 0 else start - stop
            cuts.append(Cut(axis, maximum(start, 0), ceil_div(maximum(span, 0), abs(step)), step))
    return cuts


def without(shape: Shape, axes: Collection[int]) -> Shape:
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


@spelled(Legacy("flip", x="X"), Pir("flip"), samples=[case(IMAGE, [0, 2])])
def flip(x: Value, axis: Ints) -> Value:
    for along in wrap_axes(axis, x.ndim)[: x.ndim]:
        x = narrow(x, along, maximum(x.shape[along] - 1, 0), x.shape[along], -1)
    return x


@spelled(Legacy("stack", "Y", x="*X"), Pir("stack"), samples=[case([data(2, 3), data(2, 3)], 1)])
def stack(x: Sequence[Value], axis: int = 0) -> Value:
    need(len(x) > 0, "there must be at least one input")
    if all(part.shape in ((), (1,)) for part in x):
        # Programs from before 0-D tensors mix the two shapes when they build a shape.
        x = [reshape.to(part, x[0].shape) for part in x]
    along = wrap_axis(axis, x[0].ndim + 1)
    return concat([unsqueeze(part, along) for part in x], along)


@spelled(
    Legacy("unbind", "*Out", x="X"),
    Legacy("unstack", "*Y", x="X"),
    Pir("unbind"),
    Pir("unstack", inert="num"),
    samples=[case(data(2, 3, 4), 1)],
)
def unbind(x: Value, axis: int = 0) -> list[Value]:
    need(x.ndim > 0, "a 0-D tensor cannot be split")
    along = wrap_axis(axis, x.ndim)
    parts = split(x, num=fixed(x.shape[along]), axis=along)
    return [reshape.to(part, x.shape[:along] + x.shape[along + 1 :]) for part in parts]


@spelled(Legacy("pad", x="X"), Pir("pad", "x pad_value"), samples=[case(data(2, 3), [1, 0, 2, 1], 2.0)])
def pad(x: Value, paddings: Ints, pad_value: Number = 0.0) -> Value:
    """`paddings` holds what goes before and after each axis."""
    amounts = dims(paddings)
    need(len(amounts) == 2 * x.ndim, "shape {} needs {} paddings, got {}", x.shape, 2 * x.ndim, amounts)
    for axis in range(x.ndim):
        x = pad_axis(x, axis, amounts[2 * axis], amounts[2 * axis + 1], pad_value)
    return x


def pad_axis(x: Value, axis: int, before: Dim, after: Dim, value: Number = 0.0) -> Value:
    first, last = (
        [full(with_dim(x.shape, axis, n), value, x.dtype)] if n != 0 else [] for n in (before, after)
    )
    return concat([*first, x, *last], axis)


def spaced(x: Value, axis: int, step: int) -> Value:
    """With `step - 1` zeros between neighbours along the axis."""
    length = x.shape[axis]
    spread = reshape.to(
        pad_axis(unsqueeze(x, axis + 1), axis + 1, 0, step - 1), with_dim(x.shape, axis, length * step)
    )
    return narrow(spread, axis, 0, maximum((length - 1) * step + 1, 0)) if step > 1 else x
