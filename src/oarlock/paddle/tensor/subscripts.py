"""`x[...]`, to read and to write.

Integers and slices apply first. The axes that tensors and lists index then give way to the indices' shape: in
their place where they are neighbours, and otherwise in front.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.errors import OperandTypeError, OutOfRangeError
from oarlock.ir.dims import Dim
from oarlock.ir.dtypes import INDICES, INEXACT, INTEGERS, as_dtype, bool_, int64
from oarlock.ir.graph import Value
from oarlock.ir.guards import need, same
from oarlock.ops.arguments import one_dim
from oarlock.ops.elementwise import cast, where
from oarlock.ops.movement import OPEN_END, Cut, cuts_of, narrow
from oarlock.ops.reshaping import broadcast, common_shape, reshape, transpose
from oarlock.ops.selection import fitted, index_put, overlaid, picked_by, unmasked
from oarlock.paddle.api import is_size
from oarlock.paddle.tensor.classes import Tensor
from oarlock.paddle.tensor.creation import as_array, literal, to_tensor
from oarlock.paddle.writing import overwrite
from oarlock.runtime import inplace
from oarlock.runtime.dispatch import Mode, apply, is_tensor
from oarlock.runtime.eager import KINDS, create_alias, view_of
from oarlock.runtime.inplace import snapshot_for_write

_WHOLE = (0, OPEN_END, 1)
_BOUNDS = (int, type(None))

Entry = Any
"""None for a new axis, an integer, a start with an end and a step, or in a list, indices or a mask."""


class _Selection:
    def __init__(self, x: Value, entries: Sequence[Entry]) -> None:
        self.cuts: list[Cut] = []
        self.indices: dict[int, Value] = {}
        """By axis of `view`."""
        self.region, shape, axis = x, list[Dim](), 0
        for entry in entries:
            if entry is None or (isinstance(entry, list) and entry[0].ndim == 0):
                if entry:
                    self.indices[len(shape)] = unmasked(reshape.to(entry[0], (1,)))[0]
                shape.append(1)
            elif isinstance(entry, list):
                for indices in self._spread(entry[0], x, axis):
                    self.indices[len(shape)] = indices
                    shape.append(x.shape[axis])
                    axis += 1
            else:
                sliced = isinstance(entry, tuple)
                bounds = entry if sliced else (at := one_dim(entry, "an index"), at + 1, 1, [axis])
                (cut,) = cuts_of(x, axis, *bounds)
                if (part := narrow(self.region, *cut)) is not self.region:
                    self.cuts.append(cut)
                self.region, axis = part, axis + 1
                shape += [cut.length] * sliced
        self.view = reshape.to(self.region, (*shape, *x.shape[axis:]))
        self._order = [*self.indices, *(at for at in range(self.view.ndim) if at not in self.indices)]

    @staticmethod
    def _spread(index: Value, x: Value, axis: int) -> list[Value]:
        if index.dtype != bool_:
            return [index if index.dtype in INDICES else cast(index, int64)]
        _need_fit(index, x, axis)
        return unmasked(index)

    def _placed(self) -> list[int]:
        """The order that takes the indices' axes from the front to their place."""
        first, count = min(self.indices), len(self.indices)
        first *= max(self.indices) - first + 1 == count
        rank = max(index.ndim for index in self.indices.values())
        rest = list(range(rank, rank + self.view.ndim - count))
        return [*rest[:first], *range(rank), *rest[first:]]

    def read(self) -> Value:
        if not self.indices:
            return self.view
        picked = picked_by(transpose(self.view, self._order), list(self.indices.values()))
        return transpose(picked, self._placed())

    def written(self, values: Value) -> Value:
        """The region with the values in it."""
        if not self.indices:
            return reshape.to(fitted(values, self.view.shape), self.region.shape)
        indices, front, placed = (
            list(self.indices.values()),
            transpose(self.view, self._order),
            self._placed(),
        )
        shape = common_shape(*(index.shape for index in broadcast(*indices))) + front.shape[len(indices) :]
        values = transpose(fitted(values, tuple(shape[axis] for axis in placed)), np.argsort(placed).tolist())
        changed = transpose(index_put(front, indices, values), np.argsort(self._order).tolist())
        return reshape.to(changed, self.region.shape)


def _need_fit(mask: Value, x: Value, axis: int) -> None:
    for fits in map(same, mask.shape, x.shape[axis:]):
        rule = "a mask of shape {} does not fit shape {} from axis {}"
        need(fits, rule, mask.shape, x.shape, axis, error=OutOfRangeError)


def getitem(x: Value, entries: Sequence[Entry]) -> Value:
    return _Selection(x, entries).read()


def setitem(x: Value, values: Value, entries: Sequence[Entry]) -> Value:
    values = cast(values, x.dtype)
    if (
        len(entries) == 1
        and isinstance(entries[0], list)
        and entries[0][0].dtype == bool_
        and values.size == 1
    ):
        # One value needs no count of the places that it goes to.
        _need_fit(mask := entries[0][0], x, 0)
        return where(reshape.to(mask, mask.shape + (1,) * (x.ndim - mask.ndim)), reshape.to(values, ()), x)
    selection = _Selection(x, entries)
    return overlaid(x, selection.cuts, selection.written(values))


def _bound(item: Any) -> Any:
    """An eager tensor is read now, so that the result can be a view."""
    return (
        int(item)
        if isinstance(item, np.integer) or (isinstance(item, Tensor) and not Mode.capturing)
        else item
    )


def _entry(item: Any) -> Entry:
    if type(item) is int or item is None or item is ...:
        return item
    if isinstance(item, slice):
        step = 1 if item.step is None else _bound(item.step)
        first, last = (OPEN_END, -OPEN_END) if isinstance(step, int) and step < 0 else (0, OPEN_END)
        return (
            first if item.start is None else _bound(item.start),
            last if item.stop is None else _bound(item.stop),
            step,
        )
    if isinstance(item, list | tuple | range | np.ndarray | bool | np.bool_):
        item = to_tensor(
            list(item) if isinstance(item, range) else item, None if np.shape(item) != (0,) else int64
        )
    if is_size(item):
        return _bound(item)
    if not is_tensor(item) or (as_dtype(item.dtype) not in INTEGERS and as_dtype(item.dtype) != bool_):
        raise OperandTypeError(f"an index is made of integers, slices, None, ... and masks, got {item!r}")
    return [item]


def _entries(x: Any, index: Any) -> list[Entry]:
    entries = [_entry(item) for item in (index if isinstance(index, tuple) else (index,))]
    spare = x.ndim
    for entry in entries:
        masks = isinstance(entry, list) and as_dtype(entry[0].dtype) == bool_
        spare -= entry[0].ndim if masks else entry is not None and entry is not ...
    dots = [at for at, entry in enumerate(entries) if entry is ...]
    if spare < 0 or len(dots) > 1:
        raise OutOfRangeError(f"the index has too many entries for shape {list(x.shape)}")
    return [*entries[: dots[0]], *[_WHOLE] * spare, *entries[dots[0] + 1 :]] if dots else entries


def _is_basic(entries: Sequence[Entry]) -> bool:
    return not any(isinstance(entry, list) for entry in entries)


def _is_plain(index: tuple[Any, ...]) -> bool:
    for item in index:
        if type(item) is slice:
            if type(item.start) not in _BOUNDS or type(item.stop) not in _BOUNDS or item.step is not None:
                return False
        elif type(item) not in _BOUNDS:
            return False
    return True


def read(x: Any, index: Any) -> Any:
    items = index if type(index) is tuple else (index,)
    if type(x) in KINDS and _is_plain(items) and x.port() is None and not Mode.capturing:
        # NumPy's view is the same, and a loop over rows then has no new call to trace for each.
        try:
            array = x._array[(*items, ...)]
            is_whole = array.shape == x._held.shape and None not in items
            return create_alias(x) if is_whole else view_of(x, array)
        except IndexError:
            pass  # It is met again, and explained.
    entries = _entries(x, index)
    result = apply(getitem, (x, entries), views=_is_basic(entries))
    # As in Paddle, a slice of all the elements shares `stop_gradient`, `grad` and hooks with `x`.
    is_whole = type(result) in KINDS and result._held.shape == x._held.shape and _has_unit_steps(entries)
    return create_alias(x) if is_whole else result


def _has_unit_steps(entries: Sequence[Entry]) -> bool:
    return all(type(entry) is tuple and entry[2] == 1 for entry in entries)


def _values(value: Any, x: Any) -> Any:
    return value if is_tensor(value) else literal(as_array(value, x.dtype), x)


def replaced(x: Any, indices: Any, values: Any) -> Any:
    """A copy of x after `x[indices] = values`."""
    return apply(setitem, (x, _values(values, x), _entries(x, indices)))


def _fitted(values: Value, shape: Sequence[int], dtype: object) -> Value:
    return fitted(cast(values, dtype), tuple(shape))


def write(x: Any, index: Any, value: Any) -> None:
    if Mode.capturing or not isinstance(x, Tensor):
        overwrite(x, replaced(x, index, value))
    elif _is_basic(entries := _entries(x, index)):
        view, values = read(x.detach(), index), _values(value, x)
        fits = (values.shape, values.dtype) == (view.shape, view.dtype)
        values = values if fits else apply(_fitted, (values, tuple(view.shape), view.dtype))
        inplace.write(x, values, view._array)
    else:
        values = _values(value, x)
        previous = snapshot_for_write(x) if x.port() or values.port() else x
        overwrite(x, apply(setitem, (previous, values, entries)))
    # Paddle passes the flag on even under `no_grad`.
    if isinstance(value, Tensor) and value.port() and isinstance(x, Tensor) and not Mode.capturing:
        x.track(x._held.dtype in INEXACT)
