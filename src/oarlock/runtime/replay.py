"""Runs a graph of fixed shapes through the NumPy references, with all else worked out beforehand."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from oarlock.ir.dtypes import HALVES, Array
from oarlock.ir.graph import Node, Value, ordered
from oarlock.ops.base import Op
from oarlock.ops.elementwise import Binary, Unary
from oarlock.ops.reshaping import reshape

_quiet = contextvars.Context()
"""Where NumPy warns of nothing. Entering a copy takes a tenth of the time of `np.errstate`."""
_quiet.run(np.seterr, all="ignore")


def ufunc_of(node: Node) -> np.ufunc | None:
    """A NumPy function that gives the node's result as a new array of the right type."""
    function = node.op.function if isinstance(node.op, Unary | Binary) else None
    plain = node.outputs[0].ndim > 0 and node.inputs[0].dtype not in HALVES if function else False
    return function if plain and isinstance(function, np.ufunc) else None


def only_ufunc(inputs: Sequence[Value], results: Sequence[Value]) -> np.ufunc | None:
    """One that does all the work, since it adds leading axes of size 1 by itself."""
    if len(results) != 1 or (node := results[0].node) is None or len(node.inputs) != len(inputs):
        return None
    for operand, x in zip(node.inputs, inputs, strict=True):
        raised = (made := operand.made_by(reshape)) and made.inputs == (x,)
        if operand is not x and not (raised and operand.shape == (1,) * (operand.ndim - x.ndim) + x.shape):
            return None
    return ufunc_of(node) if any(x.ndim == results[0].ndim for x in inputs) else None


def _step(node: Node) -> Callable[..., Any]:
    """From the node's inputs to its result, or to a list of several."""
    op, attrs, types = node.op, node.attrs, node.types
    if len(types) > 1:
        return lambda *arrays: op.evaluate(arrays, attrs, types)
    if function := ufunc_of(node):
        return function
    assert isinstance(op, Op)
    if type(op).evaluate is not Op.evaluate or any(value.dtype in HALVES for value in node.inputs):
        return lambda *arrays: op.evaluate(arrays, attrs, types)[0]
    ref, dtype = partial(op.ref, **attrs), types[0].dtype
    if op.moves_only and types[0].shape:
        return ref
    return lambda *arrays: np.asarray(ref(*arrays)).astype(dtype, copy=False)


def replay(
    inputs: Sequence[Value], results: Sequence[Value], views: bool
) -> Callable[[Sequence[Array]], list[Array]]:
    """Unless they may be `views` of the first input, the results share memory with nothing."""
    nodes = ordered(results)
    used = (*(value for node in nodes for value in node.inputs), *results)
    constants = list(dict.fromkeys(value for value in used if value.data is not None))
    made = (value for node in nodes for value in node.outputs)
    slots = {value: slot for slot, value in enumerate((*inputs, *constants, *made))}
    known = [value.data for value in constants]
    steps = [(_step(node), [slots[value] for value in node.inputs], len(node.types) > 1) for node in nodes]
    given = [
        (slots[y], not views and (y in results[:at] or not (y.node and ufunc_of(y.node))))
        for at, y in enumerate(results)
    ]

    def run(arrays: Sequence[Array]) -> list[Array]:
        held: list[Any] = [*arrays, *known]
        for function, operands, several in steps:
            if len(operands) == 1:
                result = function(held[operands[0]])
            elif len(operands) == 2:
                result = function(held[operands[0]], held[operands[1]])
            else:
                result = function(*[held[slot] for slot in operands])
            if several:
                held += result
            else:
                held.append(result)
        found = []
        for slot, copied in given:
            found.append(held[slot].copy() if copied else held[slot])
        return found

    if only := only_ufunc(inputs, results):
        return lambda arrays: [_quiet.copy().run(only, *arrays)]
    if all(isinstance(node.op, Op) and node.op.moves_only for node in nodes):
        return run
    return lambda arrays: _quiet.copy().run(run, arrays)
