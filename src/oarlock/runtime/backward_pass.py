"""The backward pass over eager tensors, and the accumulation of their `grad`."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.errors import GradientError, InputError
from oarlock.ir.dtypes import Array
from oarlock.ir.graph import Value
from oarlock.ops.elementwise import cast
from oarlock.runtime.eager import (
    EagerTensor,
    GradSink,
    copied,
    copy_contiguous,
    create_tensor_call,
    is_leaf_port,
    owning,
    recording,
    retaining_graph,
)
from oarlock.runtime.inplace import copy_data, update
from oarlock.runtime.routines import COMPILED_FROM, routine_of, zeros
from oarlock.runtime.tape import Port, sweep


def _added(total: Value, more: Value) -> Value:
    return total + cast(more, total.dtype)


_ADD = create_tensor_call(_added, 2)


def gradients(
    outputs: Sequence[EagerTensor],
    upstream: Sequence[EagerTensor | None],
    targets: Sequence[Port] | None,
    retain: bool,
    create: bool = False,
    blocked: Sequence[Port] = (),
) -> dict[Port, Any]:
    seeds = []
    for output, given in zip(outputs, upstream, strict=True):
        array = output._held
        if given is not None and (given._held.shape, given._held.dtype) != (array.shape, array.dtype):
            got = f"{given._held.dtype}{list(given._held.shape)}"
            raise InputError(
                f"an output's gradient must be {array.dtype}{list(array.shape)} like it, got {got}"
            )
        if port := output.port():
            seeds.append((port, _ones_like(array) if given is None else copied(given)))
    tokens = retaining_graph.set(retain), recording.set(create)
    try:
        found = sweep(seeds, None if targets is None else set(targets), blocked and set(blocked))
    finally:
        retaining_graph.reset(tokens[0])
        recording.reset(tokens[1])
    # One gradient may have passed unchanged to several tensors.
    seen = set()
    for port, gradient in found.items():
        if gradient._exposed or id(gradient) in seen:
            found[port] = copied(gradient)
        seen.add(id(gradient))
    return found


def _ones_like(array: Array) -> Any:
    if array.size < COMPILED_FROM:
        return owning(np.ones(array.shape, array.dtype))
    return owning(np.broadcast_to(np.ones((), array.dtype), array.shape))


def clear_gradient(tensor: EagerTensor, to_zeros: bool) -> None:
    """Zeros that nothing can see are not written, and the next gradient takes their place."""
    if (gradient := tensor._grad) is None or not to_zeros:
        tensor._grad = None
        return
    tensor._grad_is_cleared = True
    if gradient._exposed:
        gradient._storage.begin_write()
        gradient._held.fill(0)
    else:
        gradient._held = zeros(gradient._held.shape, gradient._held.dtype)


def assign_gradient(tensor: EagerTensor, gradient: EagerTensor) -> None:
    """Copies `gradient` into `tensor.grad`, reusing the existing gradient's memory if the shapes match."""
    current, elements = tensor._grad, gradient._held
    if current is not None and current._held.dtype != elements.dtype:
        raise GradientError(
            f"grad has dtype {current._held.dtype}, but the assigned tensor has {elements.dtype}"
        )
    if current is None or current._held.shape != elements.shape:
        tensor._grad = owning(copy_contiguous(elements))
    else:
        copy_data(current, gradient)


def _accumulate(leaf: EagerTensor, gradient: Any) -> None:
    if (total := leaf._grad) is None or leaf._grad_is_cleared or total._held.shape != gradient._held.shape:
        leaf._grad, leaf._grad_is_cleared = gradient, False
    else:
        arrays = [total._held, gradient._held]
        routine = routine_of(_ADD, arrays)
        if total._exposed:
            update(routine, [total, gradient], arrays, [total])
        else:
            (total._held,) = routine.run(arrays)


def retain(tensor: EagerTensor) -> None:
    """Makes each backward pass replace the `grad` of a tensor that is not a leaf."""
    port, sink = tensor.port() or tensor._stopped_port, tensor._grad_sink
    if port is None or is_leaf_port(port) or not recording.get() or (sink and sink.retains_grad):
        return
    sink = tensor._grad_sink = sink or GradSink(tensor)
    sink.retains_grad = True
    port.record.hooks = (*port.record.hooks, (port.output, sink.store_gradient))


backward_watchers: weakref.WeakKeyDictionary[Any, None] = weakref.WeakKeyDictionary()
"""In order, each one's `_after_backward` gets the ids of the tensors whose `grad` a backward pass has added to."""


def backward(outputs: Sequence[EagerTensor], upstream: Sequence[EagerTensor | None], retain: bool) -> None:
    """Adds to the `grad` of every leaf."""
    reached = set()
    for (record, output), gradient in gradients(outputs, upstream, None, retain).items():
        if (leaf := record.keepers[output].get_tensor()) is not None:
            _accumulate(leaf, gradient)
            reached.add(id(leaf))
    for watcher in list(backward_watchers) if backward_watchers else ():
        watcher._after_backward(reached)
