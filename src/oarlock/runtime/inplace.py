"""Writes to eager tensors, and the gradient nodes that they record."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.errors import InputError
from oarlock.ir.dtypes import Array
from oarlock.runtime.eager import (
    LEAF_IN_PLACE,
    SCATTER_FLAT,
    WRITE_LOG_LENGTH,
    EagerTensor,
    OpGradNode,
    compute_flat_indices,
    copy_contiguous,
    is_differentiable,
    is_leaf_port,
    owning,
    record_call,
    recording,
)
from oarlock.runtime.routines import Routine, routine_of
from oarlock.runtime.tape import Port


def update(
    routine: Routine, inputs: Sequence[EagerTensor], arrays: list[Array], targets: Sequence[EagerTensor]
) -> None:
    """Writes each result to one of the inputs, with no copy where that is safe. No gradient follows.

    As with `copy_data`, a pending backward pass reads the new elements.
    """
    storages = [x._own_storage or x._storage for x in inputs]
    for target in targets:
        target._storage.begin_write()
    if routine.launcher and len(set(storages)) == len(storages):
        results = routine.launcher.over(arrays, [storages.index(target._storage) for target in targets])
    else:
        results = routine.run(arrays)
    for target, result in zip(targets, results, strict=True):
        if result is not target._held:
            target._array[...] = result


def snapshot_for_write(tensor: EagerTensor) -> Any:
    """The input of an in-place operator that has an operand with a gradient: a copy, if gradients are recorded."""
    if not recording.get():
        return tensor
    copy = owning(copy_contiguous(tensor._held))
    copy._port = _get_port_for_write(tensor)
    return copy


def _get_port_for_write(tensor: EagerTensor) -> Port | None:
    """As in Paddle, a recorded write clears the target's `stop_gradient` for its previous elements too."""
    return tensor.port() or (tensor.get_stopped_port() if is_differentiable(tensor._held.dtype) else None)


def copy_data(target: EagerTensor, source: EagerTensor, region: Array | None = None) -> None:
    """Copies `source` into `target`, or into `region` of its elements, without autograd.

    It does not increment `inplace_version`, so a pending backward pass reads the new elements, as in Paddle.
    """
    destination, elements = target._array if region is None else region, source._held
    if (elements.shape, elements.dtype) != (destination.shape, destination.dtype):
        shown = [f"{array.dtype}{list(array.shape)}" for array in (elements, destination)]
        raise InputError(f"a result of {shown[0]} cannot be written in place to {shown[1]}")
    target._storage.begin_write()
    destination[...] = elements


def write(target: EagerTensor, source: EagerTensor, region: Array | None = None) -> None:
    """An in-place operator's write of `source` into `target`, or into `region` of its elements."""
    is_recorded = recording.get() and bool(target.port() or source.port())
    if is_recorded and is_leaf_port(target._port):
        raise InputError(LEAF_IN_PLACE)
    copy_data(target, source, region)
    storage = target._storage
    storage.inplace_version += 1
    if not is_recorded:
        return
    source.port()  # A view of the same storage must be rebased before `target` gets a new node.
    destination = target._array if region is None else region
    if region is None and source._port:
        target._port = source._port
    else:
        target._port = _get_port_for_write(target)
        _record_scatter(target, source, destination)
    target._stopped_port = None
    base = target if target._base is None else target._base
    if base is not target:
        is_frozen = base._port is None and base._stopped_port is not None
        if is_frozen or is_leaf_port(base._port) or base._storage is not storage:
            target._base = None
            return
        _record_scatter(base, target, target._array)
    base._recent_writes = (*base._recent_writes[1 - WRITE_LOG_LENGTH :], destination)
    target._history = base._history = base._history + 1


def move_saved_output(result: EagerTensor, target: EagerTensor) -> None:
    """After `result` was written to `target`, its gradient node reads `target` instead."""
    if result._port and isinstance(record := result._port.record, OpGradNode):
        saved, storage = record._saved or [], target._storage
        for index, (at, _, saved_storage, _) in enumerate(saved):
            if saved_storage is result._own_storage and at not in record._routine.copied_on_write:
                saved[index] = at, target._held, storage, storage.inplace_version


def _record_scatter(target: EagerTensor, source: EagerTensor, region: Array) -> None:
    """Gives `target` the gradient node of a write of `source` into `region` of its elements."""
    inputs = [target, source, EagerTensor.of(compute_flat_indices(region, target._array))]
    record_call(routine_of(SCATTER_FLAT, [x._held for x in inputs]), inputs, [target])
