"""What the algebraic rewrites look for: a constant scale or shift, and a layer with constant weights."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from oarlock.ir.dtypes import Array, float32, float64
from oarlock.ir.graph import Node, Operation, Value, constant
from oarlock.ir.rewrite import Uses
from oarlock.ops.conv import conv2d
from oarlock.ops.elementwise import add
from oarlock.ops.linalg import matmul

MODERATE = 1e15
"""Products of smaller numbers neither overflow nor hide an infinity or a NaN."""


def _may_absorb(value: Value, uses: Uses | None) -> bool:
    return value.dtype in (float32, float64) and (uses is None or uses.single(value))


class Affine(NamedTuple):
    """`x` plus or times a constant, which is given in float64."""

    x: Value
    by: Array

    def per_channel(self, axis: int) -> bool:
        return bool(self.by.size == self.by.shape[axis])


def affine(value: Value, op: Operation, uses: Uses | None = None) -> Affine | None:
    """Matches `op(x, constant)`, either way round, unless the constant widens x or the value is shared."""
    node = value.made_by(op)
    if node is None or not _may_absorb(value, uses):
        return None
    for x, by in (node.inputs, node.inputs[::-1]):
        if by.data is not None and x.shape == value.shape and (np.abs(by.data) < MODERATE).all():
            return Affine(x, by.data.astype(float64) if by.exact is None else by.exact)
    return None


def invertible(data: Array) -> bool:
    return bool(((np.abs(data) > 1 / MODERATE) & (np.abs(data) < MODERATE)).all())


class Linear(NamedTuple):
    """A convolution, or a product with a constant matrix."""

    node: Node
    weight: Array

    @property
    def x(self) -> Value:
        return self.node.inputs[0]

    @property
    def channel_axis(self) -> int:
        return 1 if self.node.op is conv2d else self.x.ndim - 1

    @property
    def padded(self) -> bool:
        return any(pad != (0, 0) for pad in self.node.attrs.get("pads", ()))

    @property
    def pointwise(self) -> bool:
        """It is a convolution in which each output pixel comes from the same input pixel alone."""
        return self.weight.shape[2:] == (1, 1) == self.node.attrs.get("strides") and not self.padded

    @property
    def ungrouped(self) -> bool:
        return self.node.attrs.get("groups") == 1

    def applied(self, x: Value, factors: Array | None = None) -> Value:
        """The layer on an input of the same shape, its weights times `factors` and rounded once."""
        weight = self.weight
        if factors is not None:
            weight = np.multiply(weight, factors, out=np.empty_like(weight), casting="same_kind")
        return self.node.with_inputs(x, constant(weight)).outputs[0]

    def per_output(self, values: Array) -> Array:
        """Shapes a number per output channel to broadcast against the weight."""
        return values.reshape((-1, 1, 1, 1) if self.node.op is conv2d else (-1,))

    def per_input(self, values: Array) -> Array:
        if self.node.op is matmul or values.size == 1:
            return values.reshape(-1, *[1] * (self.weight.ndim - 1))
        groups = self.node.attrs["groups"]
        return values.reshape(groups, -1, 1, 1).repeat(len(self.weight) // groups, 0)

    def of_constant(self, values: Array) -> Array:
        """What an unpadded layer gives where each input channel holds one number everywhere."""
        products = self.weight * self.per_input(values)
        sums: Array = products.sum((1, 2, 3))[:, None, None] if self.node.op is conv2d else products.sum(0)
        return sums


def linear(value: Value, uses: Uses | None = None) -> Linear | None:
    node = value.made_by(conv2d) or value.made_by(matmul)
    weight = node.inputs[1].data if node and _may_absorb(value, uses) else None
    if node is None or weight is None or (node.op is matmul and weight.ndim != 2):
        return None
    return Linear(node, weight)


def biased_linear(value: Value, uses: Uses | None = None) -> tuple[Linear | None, Affine | None]:
    """Matches a layer, with or without a constant added after it."""
    bias = affine(value, add, uses)
    return linear(bias.x if bias else value, uses), bias
