"""Rewrites that do less arithmetic, mostly by moving constants into weights."""

from __future__ import annotations

import numpy as np

from oarlock.compiler.patterns import Affine, Linear, affine, biased_linear, invertible, linear
from oarlock.compiler.sensitivity import reaches_output, reaches_step_function
from oarlock.ir.dims import product
from oarlock.ir.dtypes import Array, float64, int64
from oarlock.ir.graph import Node, Value, constant, rounded
from oarlock.ir.rewrite import Rule, Uses
from oarlock.ops.arguments import ints
from oarlock.ops.base import sizes
from oarlock.ops.conv import conv2d
from oarlock.ops.elementwise import Elementwise, add, cast, multiply
from oarlock.ops.interpolate import upsample
from oarlock.ops.linalg import matmul
from oarlock.ops.movement import concat
from oarlock.ops.reductions import reduce
from oarlock.ops.reshaping import depth_to_space, reshape, transpose

SAFE_SHIFT = 16.0
"""A larger constant stays out of a layer, where it could cancel against the input and cost precision."""
LEAST_COARSE_SHARE = 1 / 4
"""Of a layer's inputs, to repay a second pass over its results."""


def _plus(x: Value, shift: Array) -> Value:
    return add.bind(x, rounded(shift.reshape((1,) * (x.ndim - shift.ndim) + shift.shape), x.dtype))


def _times(x: Value, factor: Array) -> Value:
    return multiply.bind(x, rounded(factor.reshape((1,) * (x.ndim - factor.ndim) + factor.shape), x.dtype))


def _widens(a: Affine, b: Affine) -> bool:
    return np.broadcast(a.by, b.by).size > max(a.by.size, b.by.size)


def _is_rounded_for_output(uses: Uses) -> bool:
    """Whether the node's result goes through a step function, such as floor, after the last layer."""
    value = uses.original.outputs[0]
    return reaches_output(uses.graph, value) and reaches_step_function(uses.graph, value)


def scale_into_weights(node: Node, uses: Uses) -> Value | None:
    """(W x + b) s = (W s) x + b s, for a scale per output channel."""
    if not (scale := affine(node.outputs[0], multiply)):
        return None
    layer, bias = biased_linear(scale.x, uses)
    if not layer or not scale.per_channel(layer.channel_axis):
        return None
    # A scale per channel is a batch norm, which Paddle's predictor folds too.
    if scale.by.size == 1 and _is_rounded_for_output(uses):
        return None
    y = layer.applied(layer.x, layer.per_output(scale.by))
    return _plus(y, bias.by * scale.by) if bias else y


def merge_biases(node: Node, uses: Uses) -> Value | None:
    """(W x + a) + b = W x + (a + b)."""
    outer = affine(node.outputs[0], add)
    inner = outer and affine(outer.x, add, uses)
    if not outer or not inner or not linear(inner.x) or _widens(inner, outer):
        return None
    if outer.by.size == 1 and _is_rounded_for_output(uses):
        return None
    return _plus(inner.x, inner.by + outer.by)


def merge_scales(node: Node, uses: Uses) -> Value | None:
    """(x a) b = x (a b)."""
    outer = affine(node.outputs[0], multiply)
    inner = outer and affine(outer.x, multiply, uses)
    if not outer or not inner or _widens(inner, outer) or not invertible(inner.by * outer.by):
        return None
    if reaches_step_function(uses.graph, uses.original.outputs[0]):
        return None
    return _times(inner.x, inner.by * outer.by)


def input_affine_into_weights(node: Node, uses: Uses) -> Value | None:
    """W (x s + b) = (W s) x + W b. With zero padding b cannot move, and W (x s + b) = (W s) (x + b / s)."""
    if not (layer := linear(node.outputs[0])):
        return None
    shift = affine(layer.x, add, uses)
    if shift and (not shift.per_channel(layer.channel_axis) or np.abs(shift.by).max(initial=0) > SAFE_SHIFT):
        return None
    scale = affine(shift.x if shift else layer.x, multiply, uses)
    if scale and scale.per_channel(layer.channel_axis) and invertible(scale.by):
        x = _plus(scale.x, shift.by / scale.by) if shift and layer.padded else scale.x
        y = layer.applied(x, layer.per_input(scale.by))
    elif shift and not layer.padded and not linear(shift.x):
        y = layer.applied(shift.x)
    else:
        return None
    return _plus(y, layer.of_constant(shift.by)) if shift and not layer.padded else y


def scale_before_rearranging(node: Node, uses: Uses) -> Value | None:
    """A scale by one number moves up past reshapes and transposes to the layer that can absorb it."""
    scale = affine(node.outputs[0], multiply)
    if not scale or scale.by.size != 1:
        return None
    x = scale.x
    moves: list[Node] = []
    while (move := x.made_by(reshape) or x.made_by(transpose)) and uses.single(x):
        x, moves = move.inputs[0], [move, *moves]
    if not moves or not biased_linear(x, uses)[0] or _is_rounded_for_output(uses):
        return None
    x = _times(x, scale.by.reshape(()))
    for move in moves:
        (x,) = move.with_inputs(x).outputs
    return x


def scale_after_product(node: Node, uses: Uses) -> Value | None:
    """(x s) y = (x y) s, where the scale would otherwise take a pass of its own."""
    scale = affine(node.inputs[0], multiply, uses) if node.op is matmul else None
    if not scale or scale.by.size != 1 or not 1 / 256 <= abs(scale.by.item()) <= 256:
        return None
    return _times(node.with_inputs(scale.x, node.inputs[1]).outputs[0], scale.by)


def compose_pointwise(node: Node, uses: Uses) -> Value | None:
    """B (A x + a) = (B A) x + B a, where that has fewer weights."""
    outer = linear(node.outputs[0])
    if not outer or not outer.pointwise or not outer.ungrouped:
        return None
    inner, bias = biased_linear(outer.x, uses)
    if not inner or not inner.ungrouped or (bias and not bias.per_channel(1)):
        return None
    if len(outer.weight) * inner.weight[0].size >= outer.weight.size + inner.weight.size:
        return None
    weight = np.tensordot(outer.weight[:, :, 0, 0].astype(float64), inner.weight, 1)
    y = conv2d.bind(inner.x, constant(weight, outer.weight.dtype), **inner.node.attrs)
    return _plus(y, outer.of_constant(bias.by)) if bias else y


def _is_centred(layer: Linear) -> bool:
    """It is a convolution whose padding keeps an odd window centred on each pixel."""
    if layer.node.op is not conv2d:
        return False
    axes = zip(layer.weight.shape[2:], layer.node.attrs["dilations"], layer.node.attrs["pads"], strict=True)
    return all(length % 2 and pads == (length // 2 * gap,) * 2 for length, gap, pads in axes)


def _with_branch(layer: Linear, other: Linear) -> Array | None:
    """The sum of two layers' weights, if the second's window lies in the middle of the first's."""
    if other.x is not layer.x or not _is_centred(other):
        return None
    alike = all(other.node.attrs[key] == layer.node.attrs[key] for key in ("strides", "dilations", "groups"))
    lengths = zip(layer.weight.shape[2:], other.weight.shape[2:], strict=True)
    margins = [(whole - own) // 2 for whole, own in lengths]
    if not alike or min(margins) < 0:
        return None
    padded = np.pad(other.weight, [(0, 0), (0, 0), *((margin, margin) for margin in margins)])
    total: Array = np.add(layer.weight, padded, dtype=float64)
    return total


def _with_identity(layer: Linear, scale: Affine) -> Array | None:
    """The layer's weights with the scale added to each channel's own middle tap, if it scales the same input."""
    filters, channels, rows, columns = layer.weight.shape
    keeps_shape = layer.node.attrs["strides"] == (1, 1) and layer.x.shape[1] == filters
    if scale.x is not layer.x or not scale.per_channel(1) or not keeps_shape:
        return None
    weight, own = layer.weight.astype(float64), np.arange(filters)
    weight[own, own % channels, rows // 2, columns // 2] += scale.by.ravel()
    return weight


def merge_branches(node: Node, uses: Uses) -> Value | None:
    """(A x + a) + (B x + b) = (A + B) x + (a + b), where one window holds the other.

    Blocks that are trained as parallel branches are often exported so. A branch may also be x times a scale.
    """
    if node.op is not add or node.inputs[0].shape != node.inputs[1].shape:
        return None
    for first, second in (node.inputs, node.inputs[::-1]):
        (layer, bias), (other, shift) = biased_linear(first, uses), biased_linear(second, uses)
        terms = [term for term in (bias, shift) if term]
        if not layer or not _is_centred(layer) or not all(term.per_channel(1) for term in terms):
            continue
        scale = affine(shift.x if shift else second, multiply, uses)
        weight = _with_branch(layer, other) if other else _with_identity(layer, scale) if scale else None
        if weight is not None:
            y = layer.node.with_inputs(layer.x, constant(weight, layer.weight.dtype)).outputs[0]
            return _plus(y, np.asarray(sum(term.by for term in terms))) if terms else y
    return None


def pool_before_widening(node: Node, uses: Uses) -> Value | None:
    """The sum of A x + a over an image is A times the sum of x, plus a for each pixel.

    Squeeze-and-excitation then no longer waits for A x, whose own kernel can apply the gate.
    """
    if node.op is not reduce or node.attrs != {"kind": "sum", "axes": (2, 3)}:
        return None
    layer, bias = biased_linear(node.inputs[0])
    if not layer or not layer.pointwise or (bias and not bias.per_channel(1)):
        return None
    if layer.weight.shape[1] * layer.node.attrs["groups"] >= len(layer.weight):
        return None
    y = conv2d.bind(reduce.bind(layer.x, **node.attrs), layer.node.inputs[1], **layer.node.attrs)
    pixels = cast(sizes(product(layer.x.shape[2:]), int64), y.dtype)
    return y + pixels * rounded(bias.by, y.dtype) if bias else y


def elementwise_before_depth_to_space(node: Node, uses: Uses) -> Value | None:
    """Moving pixels commutes with a function of each element, which can then fuse with what came before."""
    varying = [value for value in node.inputs if value.data is None]
    if (
        not isinstance(node.op, Elementwise)
        or not varying
        or not (move := varying[0].made_by(depth_to_space))
    ):
        return None
    for value in node.inputs:
        if value.data is not None:
            fits = value.size == value.shape[1]
        else:
            other = value.made_by(depth_to_space)
            fits = other is not None and other.attrs == move.attrs and value.shape == node.outputs[0].shape
        if not fits:
            return None
    rows, columns = move.attrs["block"]

    def before(value: Value) -> Value:
        if value.data is None:
            assert value.node
            return value.node.inputs[0]
        return value if value.size == 1 else constant(np.tile(value.data, (1, rows * columns, 1, 1)))

    return depth_to_space.bind(node.op.bind(*map(before, node.inputs), **node.attrs), **move.attrs)


def pointwise_before_depth_to_space(node: Node, uses: Uses) -> Value | None:
    """A 1x1 convolution of the spread pixels is a grouped one of the pixels before they are spread."""
    layer = linear(node.outputs[0])
    move = layer and layer.x.made_by(depth_to_space)
    if not layer or not move or not layer.pointwise or not uses.single(layer.x):
        return None
    area = move.attrs["block"][0] * move.attrs["block"][1]
    attrs = {**node.attrs, "groups": node.attrs["groups"] * area}
    y = conv2d.bind(move.inputs[0], constant(np.tile(layer.weight, (area, 1, 1, 1))), **attrs)
    return depth_to_space.bind(y, **move.attrs)


def pointwise_before_upsampling(node: Node, uses: Uses) -> Value | None:
    """W [up(x), y] = up(W' x) + W" y. It cuts a layer in two, so it comes after `RULES` have folded into it."""
    layer = linear(node.outputs[0])
    if not layer or not layer.pointwise or not layer.ungrouped:
        return None
    join = layer.x.made_by(concat)
    parts = join.inputs if join and join.attrs["axis"] == 1 else (layer.x,)
    moves = [part.made_by(upsample) for part in parts]
    if not (first := next(filter(None, moves), None)) or not all(isinstance(p.shape[1], int) for p in parts):
        return None
    chosen = [move is not None and move.attrs == first.attrs for move in moves]
    is_coarse = np.repeat(chosen, ints([part.shape[1] for part in parts]))
    if is_coarse.mean() < LEAST_COARSE_SHARE:
        return None

    def convolved(values: list[Value], channels: Array) -> Value:
        x = values[0] if len(values) == 1 else concat(values, 1)
        return conv2d.bind(x, constant(layer.weight[:, channels]), **node.attrs)

    coarse = [move.inputs[0] for move, taken in zip(moves, chosen, strict=True) if move and taken]
    rest = [part for part, taken in zip(parts, chosen, strict=True) if not taken]
    y = upsample.bind(convolved(coarse, is_coarse), **first.attrs)
    return convolved(rest, ~is_coarse) + y if rest else y


RULES: list[Rule] = [
    elementwise_before_depth_to_space,
    pointwise_before_depth_to_space,
    scale_into_weights,
    merge_biases,
    merge_scales,
    scale_before_rearranging,
    compose_pointwise,
    merge_branches,
    input_affine_into_weights,
    scale_after_product,
    pool_before_widening,
]
