"""Lists of tensors that grow during a run. Their operators work on arrays, between a program's stages."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from oarlock.errors import OutOfRangeError
from oarlock.ir.dtypes import Array, int32, int64
from oarlock.ir.guards import need
from oarlock.ops.spelling import Entry, Legacy, Pir

MAX_LENGTH = 1 << 20

LEGACY: dict[str, tuple[Entry, Legacy]] = {}
PIR: dict[str, tuple[Entry, Pir]] = {}


@dataclass(eq=False)
class TensorArray:
    items: list[Array | None] = field(default_factory=list)
    """None where nothing has been written."""

    def position(self, index: Array | Sequence[int]) -> int:
        at, length = int(np.asarray(index).item()), len(self.items)
        if not -length <= at < length or self.items[at] is None:
            raise OutOfRangeError(f"nothing was written at index {at} of a tensor array of length {length}")
        return at


def _spelled(*spellings: Legacy | Pir) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        for spelling in spellings:
            table: dict[str, Any] = LEGACY if isinstance(spelling, Legacy) else PIR
            table.update(dict.fromkeys(spelling.names, (Entry(function), spelling)))
        return function

    return register


@_spelled(
    Legacy("assert", condition="Cond", data="*Data"), Pir("assert", "condition data", inert="summarize")
)
def asserted(condition: Array, data: Sequence[Array] = ()) -> None:
    """It too needs a tensor's content between stages."""
    need(bool(condition.all()), "the model's own assertion fails{}", "".join(f", with {x}" for x in data))


@_spelled(Legacy("create_array"), Pir("create_array", "", inert="dtype"))
def create() -> TensorArray:
    return TensorArray()


@_spelled(Legacy("assign", array="X"), Pir("assign_array", "array"))
def copy(array: TensorArray) -> TensorArray:
    return TensorArray(list(array.items))


@_spelled(Legacy("write_to_array", array="Array", x="X", index="I"), Pir("array_write_", "array x index"))
def write(array: TensorArray, x: Array, index: Array) -> TensorArray:
    at = int(index.item())
    need(0 <= at < MAX_LENGTH, "the index must lie in [0, {}), got {}", MAX_LENGTH, at)
    array.items += [None] * (at + 1 - len(array.items))
    array.items[at] = x
    return array


@_spelled(Legacy("read_from_array", array="X", index="I"), Pir("array_read slice_array_dense", "array index"))
def read(array: TensorArray, index: Array) -> Array | None:
    return array.items[array.position(index)]


@_spelled(Pir("array_pop", "array"))
def pop(array: TensorArray, index: int) -> tuple[TensorArray, Array | None]:
    return array, array.items.pop(array.position([index]))


@_spelled(Legacy("lod_array_length", array="X"), Pir("array_length", "array"))
def length(array: TensorArray) -> Array:
    return np.array([len(array.items)], int64)


@_spelled(
    Legacy(
        "slice",
        array="Input",
        starts="StartsTensor *StartsTensorList starts",
        ends="EndsTensor *EndsTensorList ends",
    ),
    Pir("slice_array", "array starts ends"),
)
def part(
    array: TensorArray, starts: Any, ends: Any, decrease_axis: Sequence[int] = (), axes: Sequence[int] = (0,)
) -> Any:
    need(list(axes) == [0], "a tensor array can be sliced only on axes [0], got {}", axes)
    if decrease_axis:
        return read(array, starts)
    return TensorArray(array.items[np.asarray(starts).item() : np.asarray(ends).item()])


@_spelled(Legacy("tensor_array_to_tensor", "Out OutIndex", array="X"), Pir("array_to_tensor", "array"))
def joined(array: TensorArray, axis: int = 0, use_stack: bool = False) -> tuple[Array, Array]:
    """The joined tensor, and each item's size along the axis."""
    need(bool(array.items), "the tensor array is empty")
    items = [read(array, [index]) for index in range(len(array.items))]
    result = (np.stack if use_stack else np.concatenate)(items, axis)
    return result, np.array([item.shape[axis] if axis < item.ndim else 1 for item in items], int32)
