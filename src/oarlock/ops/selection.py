"""Reading and writing by several indices at once, by slices and by diagonals."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.ir.dims import Dim, Shape, clamp, maximum, minimum, product
from oarlock.ir.dtypes import INDICES, bool_, float32, int64
from oarlock.ir.graph import Value, constant
from oarlock.ir.guards import assume, at_least, need, same
from oarlock.ops.arguments import (
    Ints,
    Number,
    dims,
    dtype_or,
    ints,
    need_rank,
    need_type,
    one_dim,
    round_to_float32,
    with_dim,
    wrap_axes,
    wrap_axis,
)
from oarlock.ops.base import sizes
from oarlock.ops.counted import nonzero
from oarlock.ops.creation import full, full_like, iota, positions
from oarlock.ops.elementwise import cast, equal, where
from oarlock.ops.indexing import put_along_axis, take, take_along_axis
from oarlock.ops.movement import Cut, concat, cuts_of, narrow, unbind
from oarlock.ops.reshaping import (
    along,
    broadcast,
    common_shape,
    expand,
    flatten_to_matrix,
    reshape,
    transpose,
    unsqueeze,
)
from oarlock.ops.samples import IMAGE, case, data, index
from oarlock.ops.spelling import Legacy, Pir, spelled


def checked(indices: Value, size: Dim, wraps: bool = True) -> Value:
    """The indices counted from the start. One that lies outside an axis of this size raises."""
    return take.bind(iota(length=size), indices, axis=0, wraps=wraps)


def _rows(x: Value, indices: Sequence[Value]) -> Value:
    """One index for each of x's first axes, as one index of those axes flattened."""
    need(len(indices) <= x.ndim, "shape {} takes at most {} indices, got {}", x.shape, x.ndim, len(indices))
    if len(indices) == 1:
        return indices[0]
    rows = constant(0, int64)
    for size, picked in zip(x.shape, indices, strict=False):
        rows = rows * sizes(size, int64) + checked(picked, size)
    return rows


def picked_by(x: Value, indices: Sequence[Value]) -> Value:
    """x[indices], where the indices broadcast together."""
    rows, rest = _rows(x, indices), x.shape[len(indices) :]
    table = reshape.to(x, (product(x.shape[: len(indices)]), *rest))
    return take.bind(table, rows, axis=0, wraps=True)


def _put_rows(x: Value, axes: int, rows: Value, values: Value, kind: str) -> Value:
    table = flatten_to_matrix(x, axes)
    shape = (rows.size, table.shape[1])
    values = reshape.to(fitted(values, rows.shape + x.shape[axes:]), shape)
    return reshape.to(put_along_axis(table, expand(along(rows, 0, 2), shape), values, 0, kind), x.shape)


def fitted(values: Value, shape: Shape) -> Value:
    """Broadcast as an assignment does it, which also drops leading ones."""
    spare = max(values.ndim - len(shape), 0)
    need(
        same(product(values.shape[:spare]), 1), "values of shape {} do not fit shape {}", values.shape, shape
    )
    return expand(reshape.to(values, values.shape[spare:]), shape)


def unmasked(mask: Value) -> list[Value]:
    """For each axis of the mask, the indices at which it holds."""
    return unbind(nonzero(mask), 1)


def _coordinates(index: Value) -> list[Value]:
    need(index.ndim > 0, "the index must not be 0-D")
    need_type(index, INDICES, "the index")
    return unbind(index, -1) if assume(at_least(index.shape[-1], 1)) else []


@spelled(
    Legacy("gather_nd", x="X", index="Index"),
    Pir("gather_nd", "x index"),
    samples=[case(data(4, 5, 3), index(2, 6, 2, high=4))],
)
def gather_nd(x: Value, index: Value) -> Value:
    coordinates = _coordinates(index)
    return picked_by(x, coordinates) if coordinates else expand(x, index.shape[:-1] + x.shape)


@spelled(
    Legacy("scatter_nd_add", x="X", index="Index", updates="Updates"),
    Pir("scatter_nd_add", "x index updates"),
    samples=[case(data(4, 5, 3), index(6, 2, high=4), data(6, 3))],
)
def scatter_nd_add(x: Value, index: Value, updates: Value) -> Value:
    coordinates = _coordinates(index)
    _need_shape(updates, index.shape[:-1] + x.shape[len(coordinates) :], "the updates")
    return _put_rows(x, len(coordinates), expand(_rows(x, coordinates), index.shape[:-1]), updates, "add")


def _need_shape(x: Value, shape: Shape, what: str) -> None:
    for fits in (x.ndim == len(shape), *map(same, x.shape, shape)):
        need(fits, "{} must have shape {}, got {}", what, shape, x.shape)


@spelled(
    Legacy("index_put", "out", x="x", indices="*indices", value="value"),
    Pir("index_put", "x indices value"),
    samples=[case(data(4, 5, 3), [index(6, high=4), index(6, high=5)], data(6, 3), True)],
)
def index_put(x: Value, indices: Sequence[Value], value: Value, accumulate: bool = False) -> Value:
    need_type(value, [x.dtype], "the value, like the input,")
    indices = [
        part for picked in indices for part in (unmasked(picked) if picked.dtype == bool_ else [picked])
    ]
    return _put_rows(x, len(indices), _rows(x, indices), value, "add" if accumulate else "assign")


@spelled(
    Legacy("scatter", x="X", index="Ids", updates="Updates"),
    Pir("scatter", "x index updates"),
    samples=[case(data(5, 3), index(4, high=5), data(4, 3), False)],
)
def scatter(x: Value, index: Value, updates: Value, overwrite: bool = True) -> Value:
    """Without `overwrite`, a named row becomes the sum of its updates."""
    need(index.shape[1:] in ((), (1,)), "the index must be a vector or a column, got shape {}", index.shape)
    need(x.ndim > 0, "the input must not be 0-D")
    rows, updates = reshape.to(index, (index.size,)), updates if index.ndim else unsqueeze(updates, 0)
    need_rank(updates, x.ndim, "the updates, like the input,")
    need(
        at_least(updates.shape[0], rows.size),
        "{} rows need as many updates, got {}",
        rows.size,
        updates.shape,
    )
    updates = narrow(updates, 0, 0, rows.size)
    _need_shape(updates, with_dim(x.shape, 0, rows.size), "the updates")
    if overwrite:
        return _put_rows(x, 1, rows, updates, "assign")
    return _put_rows(_put_rows(x, 1, rows, full_like(updates, 0), "assign"), 1, rows, updates, "add")


def index_add(x: Value, index: Value, add_value: Value, axis: int = 0) -> Value:
    need_rank(index, 1, "the index")
    at = wrap_axis(axis, x.ndim)
    _need_shape(add_value, with_dim(x.shape, at, index.size), "the value")
    return put_along_axis(x, expand(along(index, at, x.ndim), add_value.shape), add_value, at, "add")


@spelled(
    Legacy("index_sample", x="X", index="Index"),
    Pir("index_sample", "x index"),
    samples=[case(data(3, 5), index(3, 7, high=5))],
)
def index_sample(x: Value, index: Value) -> Value:
    need_rank(x, 2, "the input")
    need_rank(index, 2, "the index")
    need(same(x.shape[0], index.shape[0]), "shapes {} and {} must have as many rows", x.shape, index.shape)
    return take_along_axis(x, checked(index, x.shape[1], wraps=False), 1)


@spelled(
    Legacy("one_hot_v2", x="X", num_classes="depth_tensor depth"),
    Pir("one_hot", "x num_classes"),
    samples=[case(index(3, 5, high=4), 4)],
)
def one_hot(x: Value, num_classes: Ints, dtype: object = None) -> Value:
    depth = one_dim(num_classes, "num_classes")
    need(at_least(depth, 0), "num_classes must not be negative, got {}", depth)
    hot = equal(unsqueeze(checked(x, depth, wraps=False), -1), iota(length=depth))
    return cast(hot, dtype_or(dtype, float32))


def overlaid(x: Value, cuts: Sequence[Cut], values: Value) -> Value:
    """x, with the values in place of the part that the cuts leave."""
    if not cuts:
        return values
    (axis, start, length, step), *rest = cuts
    part = overlaid(narrow(x, *cuts[0]), rest, values)
    if step != 1:
        places = positions(part, axis) * step + sizes(start, int64)
        return put_along_axis(x, expand(places, part.shape), part, axis)
    parts = narrow(x, axis, 0, start), part, narrow(x, axis, start + length, x.shape[axis] - start - length)
    return concat([piece for piece in parts if piece is part or piece.shape[axis] != 0], axis)


@spelled(
    Legacy(
        "set_value",
        x="Input",
        values="ValueTensor fp32_values fp64_values int32_values int64_values bool_values values",
        starts="*StartsTensorList starts",
        ends="*EndsTensorList ends",
        steps="*StepsTensorList steps",
    ),
    Pir("set_value", "x starts ends steps"),
    Pir("set_value_with_tensor", "x values starts ends steps"),
    samples=[case(IMAGE, data(3), [1, 0], [2, 6], [1, 2], [1, 3], [1])],
)
def set_value(
    x: Value,
    values: Value | Sequence[float],
    starts: Ints = (),
    ends: Ints = (),
    steps: Ints = (),
    axes: Ints = (),
    decrease_axes: Ints = (),
    none_axes: Ints = (),
    shape: Ints = (),
) -> Value:
    if not isinstance(values, Value):
        values = constant(values)
        values = reshape.to(values, dims(shape) if values.size != 1 else ())
    dropped = wrap_axes(decrease_axes, x.ndim)
    cuts, region = cuts_of(x, axes, starts, ends, steps, dropped), x.shape
    for cut in cuts:
        region = with_dim(region, cut.axis, cut.length)
    seen = list(region)
    # New axes are counted among the dropped ones, which go afterwards.
    marks = [axis in dropped for axis in range(x.ndim)]
    for axis in ints(none_axes):
        seen.insert(axis, 1)
        marks.insert(axis, False)
    target = tuple(size for size, drop in zip(seen, marks, strict=True) if not drop)
    return overlaid(x, cuts, reshape.to(fitted(cast(values, x.dtype), target), region))


def _above_diagonal(x: Value) -> Value:
    need(x.ndim >= 2, "the input must have at least 2 axes, got shape {}", x.shape)
    return positions(x, x.ndim - 1) - positions(x, x.ndim - 2)


@spelled(Pir("tril"), samples=[case(data(2, 4, 5), 1)])
def tril(x: Value, diagonal: int = 0) -> Value:
    return where(_above_diagonal(x) <= diagonal, x, 0)


@spelled(Pir("triu"), samples=[case(data(2, 4, 5), -1)])
def triu(x: Value, diagonal: int = 0) -> Value:
    return where(_above_diagonal(x) >= diagonal, x, 0)


@spelled(Legacy("tril_triu", x="X"), samples=[case(data(2, 4, 5), 1, True)])
def tril_triu(x: Value, diagonal: int = 0, lower: bool = False) -> Value:
    return (tril if lower else triu)(x, diagonal)


def moved_last(x: Value, *axes: int) -> Value:
    return transpose(x, [*(axis for axis in range(x.ndim) if axis not in axes), *axes])


def moved_back(x: Value, *axes: int) -> Value:
    """Undoes `moved_last`."""
    order = [*(axis for axis in range(x.ndim) if axis not in axes), *axes]
    return transpose(x, [order.index(axis) for axis in range(x.ndim)])


def _diagonal_of(x: Value, offset: int, axis1: int, axis2: int) -> tuple[Value, Value]:
    """x with its two axes flattened into a last one, and where the diagonal lies on that."""
    need(x.ndim >= 2, "the input must have at least 2 axes, got shape {}", x.shape)
    x = moved_last(x, *wrap_axes([axis1, axis2], x.ndim))
    *batch, rows, columns = x.shape
    down, right = max(-offset, 0), max(offset, 0)
    steps = iota(length=maximum(minimum(rows - down, columns - right), 0))
    places = steps * sizes(columns + 1, int64) + sizes(down * columns + right, int64)
    return reshape.to(x, (*batch, rows * columns)), places


@spelled(Legacy("diagonal", x="Input"), Pir("diagonal"), samples=[case(data(4, 2, 5), 1, 0, 2)])
def diagonal(x: Value, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    flat, places = _diagonal_of(x, offset, axis1, axis2)
    return take(flat, places, -1)


def with_diagonal(x: Value, values: Value, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    flat, places = _diagonal_of(x, offset, axis1, axis2)
    shape, axes = (*flat.shape[:-1], places.size), wrap_axes([axis1, axis2], x.ndim)
    flat = put_along_axis(flat, expand(places, shape), fitted(values, shape), -1)
    return moved_back(reshape.to(flat, moved_last(x, *axes).shape), *axes)


def diag_embed(x: Value, offset: int = 0, dim1: int = -2, dim2: int = -1, padding_value: Number = 0) -> Value:
    need(x.ndim > 0, "the input must not be 0-D")
    side = x.shape[-1] + abs(offset)
    square = with_diagonal(full((*x.shape[:-1], side, side), padding_value, x.dtype), x, offset, -2, -1)
    return moved_back(square, *wrap_axes([dim1, dim2], square.ndim))


@spelled(Legacy("diag_v2", x="X"), Pir("diag"), samples=[case(data(4), 1, 2.0), case(data(4, 5), -1)])
def diag(x: Value, offset: int = 0, padding_value: float = 0.0) -> Value:
    need(x.ndim <= 2, "the input must have at most 2 axes, got shape {}", x.shape)
    if x.ndim == 2:
        return diagonal(x, offset)
    return diag_embed(reshape.to(x, (x.size,)), offset, padding_value=round_to_float32(padding_value))


@spelled(
    Legacy("roll", x="X", shifts="ShiftsTensor shifts"),
    Pir("roll", "x shifts"),
    samples=[case(IMAGE, [2, -7], [1, 3]), case(data(3, 4), [5], [])],
)
def roll(x: Value, shifts: Ints, axis: Ints = ()) -> Value:
    """With no axis, it rolls the flattened tensor."""
    amounts, axes = dims(shifts), ints(axis)
    if not axes:
        return reshape.to(roll(reshape.to(x, (x.size,)), amounts, 0), x.shape)
    need(len(amounts) == len(axes), "axes {} need one shift each, got {}", axes, amounts)
    for amount, named in zip(amounts, axes, strict=True):
        at = wrap_axis(named, x.ndim)
        size = x.shape[at] if x.ndim else 0
        if size != 0 and (moved := clamp(amount % size, 0, size)) != 0:
            x = concat([narrow(x, at, size - moved, moved), narrow(x, at, 0, size - moved)], at)
    return x


@spelled(
    Legacy("broadcast_tensors", "*Out", inputs="*X"),
    Pir("broadcast_tensors", "inputs"),
    samples=[case([data(3, 1), data(2, 1, 4)])],
)
def broadcast_tensors(inputs: Sequence[Value]) -> list[Value]:
    need(len(inputs) > 0, "there must be at least one input")
    aligned = broadcast(*inputs)
    return [expand(x, common_shape(*(x.shape for x in aligned))) for x in aligned]
