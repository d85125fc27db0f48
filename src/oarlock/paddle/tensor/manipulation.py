"""Reshaping, cutting and joining."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from oarlock.errors import InputError, OperandTypeError, OutOfRangeError
from oarlock.ir.dims import Dim, exceeds
from oarlock.ir.dtypes import INDICES, int32, int64
from oarlock.ir.graph import Value, constant
from oarlock.ir.guards import at_least, need, premises, same
from oarlock.ops import complexes, creation, elementwise, indexing, movement, reshaping, searching, selection
from oarlock.ops.arguments import Ints, dims, fixed, ints, need_type, one_dim, with_dim, wrap_axes, wrap_axis
from oarlock.paddle.api import Aliasing, Function, api, each, insist, is_size, public, view_api
from oarlock.paddle.dtypes import Size
from oarlock.paddle.tensor.creation import to_tensor
from oarlock.paddle.tensor.stat import line_of, without_aliases
from oarlock.runtime.dispatch import is_tensor
from oarlock.runtime.eager import KINDS


def _get_reshape_aliasing(x: Any, shape: Any) -> Aliasing:
    if type(shape) in (list, tuple, Size) and tuple(shape) == x._held.shape:
        return Aliasing.IDENTITY
    return Aliasing.VIEW if x._held.ndim else Aliasing.COPY


def _get_flatten_aliasing(x: Any = None, *axes: Any, input: Any = None, **named_axes: Any) -> Aliasing:
    return Aliasing.VIEW if (input if x is None else x)._held.ndim else Aliasing.COPY


def _get_expand_aliasing(x: Any, shape: Any) -> Aliasing:
    return Aliasing.IDENTITY if isinstance(shape, list | tuple) and not shape else Aliasing.COPY


def _share_storage(x: Any, result: Any, get_view: Callable[[Any], Any]) -> Any:
    """Makes an eager `result` a view of `x` with another dtype, unless the elements of a pair are not adjacent."""
    if type(result) in KINDS and (x._array.dtype.kind == "c" or x._array.strides[-1] == x._array.itemsize):
        result._array, result._storage = get_view(x._array), x._storage
    return result


@public
def as_real(x: Any) -> Any:
    return _share_storage(x, _as_real(x), lambda array: array[..., None].view(array.real.dtype))


@public
def as_complex(x: Any) -> Any:
    result = _as_complex(x)
    return _share_storage(x, result, lambda array: array.view(result._held.dtype)[..., 0])


reshape = api(reshaping.reshape, views=True, sizes_from=1, get_aliasing=_get_reshape_aliasing)
expand = api(reshaping.expand, sizes_from=1, get_aliasing=_get_expand_aliasing)
tile = api(reshaping.tile, sizes_from=1)
unsqueeze, _permuted = each(view_api, reshaping.unsqueeze, reshaping.transpose)
flip, numel, _as_real, _as_complex = each(
    api, movement.flip, creation.numel, complexes.as_real, complexes.as_complex
)
cast = api(elementwise.cast)
broadcast_to, reverse, view_as_real, view_as_complex = expand, flip, as_real, as_complex


@api
def shape(input: Value) -> Value:
    return creation.shape64(input)


@api
def rank(input: Value) -> Value:
    return constant(input.ndim, int32)


@public
def tolist(x: Any) -> Any:
    return x.tolist()


@view_api
def _swapped(x: Value, first: int, second: int) -> Value:
    order, (a, b) = list(range(x.ndim)), (wrap_axis(axis, x.ndim) for axis in (first, second))
    return reshaping.transpose(x, [{a: b, b: a}.get(axis, axis) for axis in order])


@public
def transpose(x: Any, perm: Any = None, dim1: Any = None, **pair: int) -> Any:
    """It takes the order of all the axes, or two axes to swap."""
    if dim1 is None and not pair:
        return _permuted(x, perm)
    if unknown := pair.keys() - {"dim0", "axis0", "axis1"}:
        raise OperandTypeError(f"transpose does not take {', '.join(unknown)}")
    first, second = pair.get("dim0", pair.get("axis0", perm)), pair.get("axis1", dim1)
    return _swapped(x, first, second) if is_size(second) else _permuted(x, perm, second)


swapaxes = swapdims = transpose
permute = api(reshaping.transpose, views=True, sizes_from=1)


@partial(api, views=True, get_aliasing=lambda input: Aliasing.VIEW if input.ndim > 1 else Aliasing.IDENTITY)
def t(input: Value) -> Value:
    need(input.ndim <= 2, "t takes at most 2 axes, got shape {}; use transpose", input.shape)
    return reshaping.transpose(input, range(input.ndim)[::-1])


@view_api
def matrix_transpose(x: Value) -> Value:
    need(x.ndim >= 2, "x must have at least 2 axes, got shape {}", x.shape)
    return selection.moved_last(x, x.ndim - 1, x.ndim - 2)


@view_api
def moveaxis(x: Value, source: Ints, destination: Ints) -> Value:
    insist(len(ints(source)) == len(ints(destination)), "source and destination must be as long")
    for axis in ints([source, destination]):  # type: ignore[list-item]
        insist(-x.ndim <= axis < x.ndim, "axis {} is not one of shape {}", axis, x.shape)
    moved = selection.moved_last(x, *wrap_axes(source, x.ndim))
    return selection.moved_back(moved, *wrap_axes(destination, x.ndim))


@partial(api, views=True, get_aliasing=_get_flatten_aliasing)
def flatten(x: Value, start_axis: int = 0, stop_axis: int = -1) -> Value:
    return reshaping.flatten(x, start_axis, stop_axis)


@partial(api, views=True, get_aliasing=_get_flatten_aliasing)
def ravel(input: Value) -> Value:
    return reshaping.flatten(input, 0, -1)


@view_api
def unflatten(x: Value, axis: int, shape: Ints) -> Value:
    need(
        isinstance(shape, list | tuple | Value), "shape must be a list, got {}", shape, error=OperandTypeError
    )
    at = wrap_axis(axis, x.ndim)
    return reshaping.reshape(x, (*x.shape[:at], *dims(shape), *x.shape[at + 1 :]))


@view_api
def squeeze(x: Value, axis: Ints | None = None) -> Value:
    return reshaping.squeeze(x, () if axis is None else axis)


def _with_axes(x: Value, rank: int) -> Value:
    """A third axis goes last, and the others first."""
    x = reshaping.with_rank(x, min(rank, 2))
    return reshaping.unsqueeze(x, 2) if x.ndim < rank else x


def _at_least(rank: int) -> Function:
    def get_aliasing(x: Any) -> Aliasing:
        return Aliasing.IDENTITY if x.ndim >= rank else _get_flatten_aliasing(x)

    widen = api(lambda x: _with_axes(x, rank), views=True, get_aliasing=get_aliasing)

    def at_least_rank(*inputs: Any) -> Any:
        if len(inputs) == 1 and isinstance(inputs[0], list | tuple) and any(map(is_tensor, inputs[0])):
            inputs = tuple(inputs[0])
        results = [widen(x if is_tensor(x) else to_tensor(x)) for x in inputs]
        return results[0] if len(results) == 1 else results

    return public(at_least_rank)


atleast_1d, atleast_2d, atleast_3d = map(_at_least, (1, 2, 3))


@api
def expand_as(x: Value, y: Value) -> Value:
    return reshaping.expand_as(x, y)


@partial(api, sizes_from=1)
def repeat(input: Value, repeats: Ints) -> Value:
    return reshaping.tile(input, repeats)


@api
def repeat_interleave(
    x: Value, repeats: int | Value, axis: int | None = None, *, output_size: int | None = None
) -> Value:
    line, at = line_of(x, axis)
    return searching.repeat_interleave(line, repeats, at, -1 if output_size is None else output_size)


@api
def broadcast_tensors(input: Sequence[Value]) -> list[Value]:
    return selection.broadcast_tensors(_tensors(input))


@public
def broadcast_shapes(*shapes: Sequence[int]) -> list[int]:
    """A size of -1 is unknown."""
    known = np.broadcast_shapes(*([1 if size == -1 else size for size in shape] for shape in shapes))
    given = itertools.zip_longest(*(list(shape)[::-1] for shape in shapes))
    return [-1 if size == 1 and -1 in each else size for size, each in zip(known[::-1], given, strict=True)][
        ::-1
    ]


@public
def broadcast_shape(x_shape: Sequence[int], y_shape: Sequence[int]) -> Any:
    return broadcast_shapes(x_shape, y_shape)


@api
def roll(x: Value, shifts: Ints, axis: Ints | None = None) -> Value:
    return selection.roll(x, shifts, () if axis is None else axis)


def _get_rot90_aliasing(x: Any, k: int = 1, axes: Any = None) -> Aliasing:
    return Aliasing.COPY if k % 4 else Aliasing.IDENTITY


@partial(api, get_aliasing=_get_rot90_aliasing)
def rot90(x: Value, k: int = 1, axes: Sequence[int] = (0, 1)) -> Value:
    need(len(axes) == 2 and x.ndim >= 2, "it turns 2 axes, got axes {} of shape {}", axes, x.shape)
    first, second = wrap_axes(axes, x.ndim)
    for _ in range(k % 4):
        x = _swapped(movement.flip(x, second), first, second)
    return x


def _tensors(x: Any) -> list[Value]:
    """One tensor stands for the list of its rows."""
    if isinstance(x, Value):
        return _slices(x, 0)
    if not isinstance(x, list | tuple) or not all(isinstance(part, Value) for part in x):
        raise OperandTypeError(f"the input must be a list of tensors, got {x!r}")
    need(len(x) > 0, "there must be at least one input")
    return list(x)


@api
def concat(x: Sequence[Value], axis: Ints = 0) -> Value:
    return movement.concat(_tensors([x] if isinstance(x, Value) else x), axis)


cat = concatenate = concat


@api
def stack(x: Sequence[Value], axis: int | None = 0) -> Value:
    return movement.stack(_tensors(x), axis or 0)


@api
def hstack(x: Sequence[Value]) -> Value:
    parts = [_with_axes(part, 1) for part in _tensors(x)]
    return movement.concat(parts, int(parts[0].ndim > 1))


@api
def vstack(x: Sequence[Value]) -> Value:
    return movement.concat([_with_axes(part, 2) for part in _tensors(x)], 0)


@api
def dstack(x: Sequence[Value]) -> Value:
    return movement.concat([_with_axes(part, 3) for part in _tensors(x)], 2)


@api
def column_stack(x: Sequence[Value]) -> Value:
    return movement.concat(
        [part if part.ndim > 1 else reshaping.along(part, 0, 2) for part in _tensors(x)], 1
    )


row_stack = vstack


@api
def block_diag(inputs: Sequence[Value]) -> Value:
    blocks, rows = [_with_axes(block, 2) for block in _tensors(inputs)], []
    need(all(block.ndim == 2 for block in blocks), "a block may have at most 2 axes")
    widths = [block.shape[1] for block in blocks]
    for at, block in enumerate(blocks):
        rows.append(movement.pad_axis(block, 1, sum(widths[:at]), sum(widths[at + 1 :])))
    return movement.concat(rows, 0)


@public
def cartesian_prod(x: Sequence[Any]) -> Any:
    result = _cartesian_prod(x)
    return x[0] if len(x) == 1 and type(result) in KINDS else result


@api
def _cartesian_prod(x: Sequence[Value]) -> Value:
    need(all(line.ndim == 1 for line in _tensors(x)), "each input must have one axis")
    return x[0] if len(x) == 1 else reshaping.flatten(movement.stack(creation.meshgrid(x), -1), 0, -2)


@api
def combinations(x: Value, r: int = 2, with_replacement: bool = False) -> Value:
    need(x.ndim == 1, "x must have one axis, got shape {}", x.shape, error=OperandTypeError)
    need(isinstance(r, int) and r >= 0, "r must be an integer from 0, got {}", r)
    choose: Function = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    picks = np.array(list(choose(range(fixed(x.size)), r)), int64)
    return indexing.take.bind(x, constant(picks.reshape((-1, r) if r else 0)), axis=0, wraps=False)


def _slices(x: Value, axis: int) -> list[Value]:
    size = x.shape[wrap_axis(axis, x.ndim)] if x.ndim else 1
    if premises().sketching and not isinstance(size, int):
        raise InputError(
            f"the size of axis {axis} is not known before a run, so neither is the number of parts"
        )
    return [] if size == 0 else movement.unbind(x, axis)


@view_api
def unbind(input: Value, axis: int = 0) -> list[Value]:
    need(isinstance(axis, int), "axis must be an integer, got {}", axis, error=OperandTypeError)
    return _slices(input, axis)


@api
def unstack(x: Value, axis: int = 0, num: int | None = None) -> list[Value]:
    along = wrap_axis(axis, x.ndim)
    if num is not None:
        need(same(x.shape[along], num), "num is {}, but axis {} has size {}", num, axis, x.shape[along])
        x = reshaping.reshape.to(x, with_dim(x.shape, along, num))
    return _slices(x, axis)


@view_api
def strided_slice(x: Value, axes: Ints, starts: Ints, ends: Ints, strides: Ints) -> Value:
    return movement.strided_slice(x, axes, starts, ends, strides)


@view_api
def slice(input: Value, axes: Ints, starts: Ints, ends: Ints) -> Value:
    """As in Paddle, an axis beyond the first or last means that one."""
    need(
        isinstance(axes, list | tuple) and len(axes) > 0,
        "axes must be a list that is not empty, got {}",
        axes,
    )
    named = [min(max(axis, -input.ndim), input.ndim - 1) for axis in ints(axes)]
    return movement.strided_slice(input, named, starts, ends)


@view_api
def narrow(input: Value, dim: int, start: Ints, length: int) -> Value:
    insist(input.ndim > 0, "the input must not be 0-D")
    need(
        -input.ndim <= dim < input.ndim,
        "dim {} is not one of shape {}",
        dim,
        input.shape,
        error=OutOfRangeError,
    )
    size, first = input.shape[dim], one_dim(start, "start")
    first += exceeds(0, first) * size
    for fits in (length >= 0, at_least(first, 0), at_least(size, first + length)):
        insist(fits, "{} elements from {} do not lie in an axis of size {}", length, dims(start)[0], size)
    return movement.narrow(input, dim % input.ndim, first, length)


@api
def crop(x: Value, shape: Ints | None = None, offsets: Ints | None = None) -> Value:
    lengths = x.shape if shape is None else dims(shape)
    starts = (0,) * x.ndim if offsets is None else dims(offsets)
    need(len(lengths) == len(starts) == x.ndim, "shape {} needs a size and an offset for each axis", x.shape)
    for axis, (start, length, size) in enumerate(zip(starts, lengths, x.shape, strict=True)):
        length = size - start if length == -1 else length
        for fits in (at_least(start, 0), at_least(length, 0), at_least(size, start + length)):
            need(fits, "{} elements from {} do not lie in an axis of size {}", length, start, size)
        x = movement.narrow(x, axis, start, length)
    return x


@api
def _split(x: Value, num_or_sections: int | Sequence[int | Value], axis: Ints = 0) -> list[Value]:
    """The parts are copies, so writing to one never changes x."""
    if isinstance(axis, int):
        insist(axis + x.ndim >= 0, "axis {} is not one of shape {}", axis, x.shape)
    if isinstance(num_or_sections, int):
        return movement.split(x, num=num_or_sections, axis=axis)
    if not isinstance(num_or_sections, list | tuple):
        raise OperandTypeError(f"num_or_sections must be an integer or a list, got {num_or_sections!r}")
    return movement.split(x, num_or_sections, axis=axis)


split = without_aliases(_split, "tensor", "dim")


@view_api
def split_with_sizes(x: Value, split_sizes: Sequence[int], dim: int = 0) -> list[Value]:
    need(-1 not in split_sizes, "sizes must not be negative, got {}", split_sizes)
    return movement.split(x, split_sizes, axis=dim)


@api
def chunk(x: Value, chunks: int, axis: Ints = 0) -> list[Value]:
    return movement.split(x, num=chunks, axis=axis)


def _get_tensor_split_aliasing(x: Any, num_or_indices: Any, axis: int = 0) -> Aliasing:
    return Aliasing.COPY if isinstance(num_or_indices, int) else Aliasing.VIEW


@partial(api, get_aliasing=_get_tensor_split_aliasing)
def tensor_split(x: Value, num_or_indices: int | Sequence[int], axis: int = 0) -> list[Value]:
    need(x.ndim > 0, "a 0-D tensor cannot be split")
    size = x.shape[wrap_axis(axis, x.ndim)]
    if isinstance(num_or_indices, int):
        need(num_or_indices > 0, "there must be at least one part, got {}", num_or_indices)
        lengths = [(size + num_or_indices - 1 - at) // num_or_indices for at in range(num_or_indices)]
        return movement.split(x, lengths, axis=axis)
    need(isinstance(num_or_indices, list | tuple), "num_or_indices must be an integer or a list")
    bounds: list[Dim] = [0, *num_or_indices, size]
    return [movement.strided_slice(x, axis, *ends) for ends in itertools.pairwise(bounds)]


def _splitting(axis: int, rank: int) -> Function:
    def split_along(x: Any, num_or_indices: int | Sequence[int]) -> Any:
        need(x.ndim >= rank, "x must have at least {} axes, got shape {}", rank, x.shape)
        return tensor_split(x, num_or_indices, min(axis, x.ndim - 1))

    return public(split_along)


hsplit, vsplit, dsplit = _splitting(1, 1), _splitting(0, 2), _splitting(2, 3)


@api
def shard_index(input: Value, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1) -> Value:
    need_type(input, INDICES, "the input")
    need(0 <= shard_id < nshards, "shard_id must lie in [0, {}), got {}", nshards, shard_id)
    size = -(-index_num // nshards)
    own = elementwise.cast(selection.checked(input, index_num, wraps=False), input.dtype) - shard_id * size
    return elementwise.where((own >= 0) * (own < size), own, ignore_value)
