"""What only eager tensors have: views by strides and by type, and exchange with other libraries."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided as strided_array

from oarlock.errors import InputError, OperandTypeError
from oarlock.ir.dtypes import Array, as_dtype
from oarlock.ir.guards import need
from oarlock.ops import reshaping, selection
from oarlock.ops.arguments import wrap_axes, wrap_axis
from oarlock.paddle.api import api, public, view_api
from oarlock.paddle.tensor.classes import Tensor
from oarlock.paddle.tensor.creation import zeros
from oarlock.paddle.tensor.manipulation import concat
from oarlock.paddle.writing import replace
from oarlock.runtime.dispatch import Mode, apply
from oarlock.runtime.eager import LEAF_IN_PLACE, compute_flat_indices, gather_flat, view_of

_diagonal = api(selection.diagonal)
_reshape_view = view_api(reshaping.reshape)


def require_eager(x: Any) -> Tensor:
    if Mode.capturing or not isinstance(x, Tensor):
        raise OperandTypeError(f"only an eager tensor has storage, got {type(x).__name__}")
    return x


def _viewed(x: Tensor, array: Array) -> Any:
    """A view of some of x's elements."""
    view = view_of(x, array)
    if not x.stop_gradient:
        view._port = apply(gather_flat, (x, Tensor.of(compute_flat_indices(array, x._array)))).port()
    return view


@public
def diagonal(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    if Mode.capturing or not isinstance(x, Tensor) or x.ndim < 2:
        return _diagonal(x, offset, axis1, axis2)
    elements = x._array.diagonal(offset, *wrap_axes([axis1, axis2], x.ndim))
    elements.setflags(write=x._array.flags.writeable)
    return _viewed(x, elements)


@public
def as_strided(x: Any, shape: Sequence[int], stride: Sequence[int], offset: int = 0) -> Any:
    """Strides count elements. The offset counts bytes from the start of the storage."""
    base = x if require_eager(x)._base is None else x._base
    whole, storage_array = base._array, x._storage.array
    if base.stop_gradient and storage_array is not None and storage_array.dtype == whole.dtype:
        whole = storage_array  # A view that was created under `no_grad` has no base.
    need(whole.flags.c_contiguous, "the storage must be contiguous")
    first, spare = divmod(offset, whole.itemsize)
    need(
        len(shape) == len(stride) and min([0, *shape, *stride, offset]) == spare == 0,
        "shape {} needs as many strides, none negative, and an aligned offset; got {} and {}",
        shape,
        stride,
        offset,
    )
    last = first + sum((size - 1) * step for size, step in zip(shape, stride, strict=True))
    need(0 in shape or last < whole.size, "the view reaches element {} of a storage of {}", last, whole.size)
    return _viewed(
        base, strided_array(whole.reshape(-1)[first:], shape, [step * whole.itemsize for step in stride])
    )


@public
def unfold(x: Any, axis: int, size: int, step: int) -> Any:
    array, at = require_eager(x)._array, wrap_axis(axis, x.ndim)
    length = array.shape[at] if array.ndim else 1
    need(
        0 <= size <= length and step > 0,
        "windows of {} in steps of {} do not fit size {}",
        size,
        step,
        length,
    )
    if array.ndim == 0:
        return _viewed(x, array.reshape(1)[:size])
    windows = np.lib.stride_tricks.sliding_window_view(array, size, at, writeable=True)
    return _viewed(x, windows[(*[slice(None)] * at, slice(None, None, step))])


@partial(public, sizes_from=1)
def view(x: Any, shape_or_dtype: Any) -> Any:
    if isinstance(shape_or_dtype, list | tuple):
        return _reshape_view(x, shape_or_dtype)
    dtype = as_dtype(shape_or_dtype)
    if dtype == as_dtype(x.dtype):
        return x
    try:
        return Tensor.of(require_eager(x)._array.view(dtype), x._storage)
    except ValueError as error:
        raise InputError(f"{x.dtype.name}{list(x.shape)} cannot be viewed as {dtype}: {error}") from None


@public
def view_as(x: Any, other: Any) -> Any:
    return _reshape_view(x, other.shape)


def set_(
    x: Tensor,
    source: Tensor | None = None,
    shape: Sequence[int] | None = None,
    stride: Sequence[int] | None = None,
    offset: int = 0,
) -> Any:
    """x becomes a view of the source's storage."""
    if x.is_leaf and not x.stop_gradient:
        raise InputError(LEAF_IN_PLACE)
    if source is None:
        return replace(x, zeros([0], x.dtype))
    if shape is None and stride is None and not offset:
        return replace(x, require_eager(source).detach())
    sizes = source.shape if shape is None else shape
    steps = source.strides if shape is None else [math.prod(sizes[at + 1 :]) for at in range(len(sizes))]
    return replace(
        x, as_strided(require_eager(source).detach(), sizes, steps if stride is None else stride, offset)
    )


def resize_(x: Any, shape: Sequence[int], fill_zero: bool = False) -> Any:
    """New elements are zeros even where that is not asked for."""
    need(isinstance(shape, list | tuple), "shape must be a list, got {}", shape)
    flat, count = x.detach().flatten(), math.prod(shape)
    return set_(x, concat([flat, zeros([count - x.size], x.dtype)]) if count > x.size else flat, shape)
