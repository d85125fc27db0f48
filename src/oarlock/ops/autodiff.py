"""Reverse-mode differentiation of a graph, from the rules in the operator definitions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from oarlock.ir.dtypes import INEXACT, Array
from oarlock.ir.graph import Node, Value, ordered, substituted
from oarlock.ops.arguments import Unsettled
from oarlock.ops.base import Op, known_sizes, listed
from oarlock.ops.complexes import conj
from oarlock.ops.creation import full_like
from oarlock.ops.elementwise import cast
from oarlock.ops.reductions import reduce
from oarlock.ops.reshaping import expand, reshape


class _Watch(Op):
    """Marks where differentiation ends. No operator looks through it, and nothing after it is folded."""

    name = "watch"

    def ref(self, x: Array) -> Array:
        return x


_watch = _Watch()


def pull_back(
    function: Callable[..., Sequence[Value]],
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    upstream: Sequence[Value | None],
    wanted: Sequence[int],
) -> list[Value | None]:
    """The gradients of the wanted inputs of a call, given those of its outputs. None stands for no effect.

    The function is traced again to see what it is made of. The result uses any `outputs`, and does not recompute them.
    """
    # A complex gradient is the conjugate of what the chain rule carries, so that real rules serve unchanged.
    found = _carried_back(function, inputs, outputs, [g and conj(g) for g in upstream], wanted)
    return [gradient and conj(gradient) for gradient in found]


def _carried_back(
    function: Callable[..., Sequence[Value]],
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    upstream: Sequence[Value | None],
    wanted: Sequence[int],
) -> list[Value | None]:
    originals: dict[Value, Value] = {}

    def watch(x: Value) -> Value:
        (marked,) = Node(_watch, (x,), {}, (x.type,)).outputs
        originals[marked] = x
        return marked

    watched = [watch(x) if at in wanted or known_sizes(x) is None else x for at, x in enumerate(inputs)]
    try:
        results, sources = function(*watched), [watched[position] for position in wanted]
    except Unsettled as pause:
        pause.values = substituted(pause.values, originals)
        raise
    gradients: dict[Value, Value] = {}

    def accumulate(value: Value, gradient: Value | None) -> None:
        if gradient is not None and value in varying:
            gradient = _fitted(gradient, value)
            gradients[value] = gradients[value] + gradient if value in gradients else gradient

    nodes, varying = ordered(results, stop=originals), set(sources)
    for node in nodes:
        if not varying.isdisjoint(node.inputs):
            varying.update(value for value in node.outputs if value.dtype in INEXACT)
    for result, gradient in zip(results, upstream, strict=True):
        accumulate(result, gradient and watch(gradient))
    for node in reversed(nodes):
        if any(value in gradients for value in node.outputs):
            for value, gradient in zip(
                node.inputs, _rule(node, [gradients.get(y) for y in node.outputs]), strict=False
            ):
                accumulate(value, gradient)
    known: dict[Value, Value] = {}
    for result, output in zip(results, outputs, strict=False):
        inner = last.inputs[0] if (last := result.made_by(reshape)) and last.inputs[0].node else result
        known |= {value: reshape.to(output, value.shape) for value in (inner, result)}
    found = iter(substituted([gradients[x] for x in sources if x in gradients], known | originals))
    return [next(found) if x in gradients else None for x in sources]


def _rule(node: Node, upstream: list[Value | None]) -> list[Any]:
    op = node.op
    assert isinstance(op, Op)
    given = [full_like(y, 0) if g is None else g for y, g in zip(node.outputs, upstream, strict=True)]
    g, y = (given[0], node.outputs[0]) if len(given) == 1 else (given, node.outputs)
    if (gradients := op.grad(g, y, *node.inputs, **node.attrs)) is not NotImplemented:
        return listed(gradients)

    def decomposed(*inputs: Value) -> list[Value]:
        return listed(op.decompose(*inputs, **node.attrs))

    return _carried_back(decomposed, node.inputs, node.outputs, upstream, range(len(node.inputs)))


def _fitted(gradient: Value, value: Value) -> Value:
    """Adds up over the axes on which the value was broadcast, and repeats over those that were reduced."""
    pairs = list(zip(value.shape, gradient.shape, strict=True))
    if broadcast := [axis for axis, (own, spread) in enumerate(pairs) if own == 1 != spread]:
        gradient = reduce(gradient, "sum", broadcast, keepdim=True)
    return reshape.to(expand(cast(gradient, value.dtype), value.shape), value.shape)
