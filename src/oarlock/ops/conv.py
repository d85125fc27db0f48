"""Convolution and its transpose."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.ir.dims import Dim, Shape, ceil_div, maximum
from oarlock.ir.dtypes import FLOATS, Array
from oarlock.ir.graph import TensorType, Value
from oarlock.ir.guards import at_least, need, same
from oarlock.ops.arguments import Ints, dims, ints, need_rank, need_type, pair, with_dim
from oarlock.ops.base import Composite, Op
from oarlock.ops.linalg import matmul
from oarlock.ops.movement import flip, narrow, pad, spaced, stack
from oarlock.ops.reshaping import along, channels_first, depth_to_space, in_format, reshape, transpose
from oarlock.ops.samples import IMAGE, case, data
from oarlock.ops.spelling import Legacy, Pir, spelled
from oarlock.ops.windows import Pads, Pair, resolve_pads, taps


def _checked_filter(x: Value, weight: Value, groups: int) -> Value:
    need_rank(weight, 4, "the filter")
    need_type(x, FLOATS, "the input")
    need_type(weight, [x.dtype], "the filter, like the input,")
    need(not isinstance(groups, Value), "groups must be a number, not a tensor or a size that may vary")
    need(groups > 0, "groups must be positive, got {}", groups)
    shape = ints(weight.shape)
    need(min(shape) > 0, "the filter must not be empty, got shape {}", shape)
    need(shape[0] % groups == 0, "the filter's first size {} must divide by groups {}", shape[0], groups)
    return reshape.to(weight, shape)


def _with_channels(x: Value, channels: Dim) -> Value:
    need(same(x.shape[1], channels), "the input must have {} channels, got {}", channels, x.shape[1])
    return reshape.to(x, with_dim(x.shape, 1, channels))


def _finished(y: Value, bias: Value | None, data_format: str) -> Value:
    return in_format(y if bias is None else y + along(bias, 1, 4), data_format)


def _output_size(image: Shape, window: Shape, strides: Pair, pads: Pads, dilations: Pair) -> Shape:
    out = []
    for size, extent, stride, (before, after), dilation in zip(
        image, window, strides, pads, dilations, strict=True
    ):
        reach, room = (extent - 1) * dilation + 1, size + before + after
        need(at_least(room, reach), "the window spans {}, more than the padded input's {}", reach, room)
        out.append((room - reach) // stride + 1)
    return tuple(out)


class Conv2d(Op):
    name = "conv2d"
    spellings = (
        Legacy("conv2d depthwise_conv2d", "Output", x="Input", weight="Filter", bias="Bias"),
        Pir("conv2d depthwise_conv2d", "x weight"),
    )
    samples = (case(IMAGE, data(6, 2, 3, 2), strides=[2, 1], paddings=[1, 2], dilations=[1, 2], groups=2),)

    def __call__(
        self,
        x: Value,
        weight: Value,
        bias: Value | None = None,
        strides: Ints = 1,
        paddings: Ints = (0, 0),
        padding_algorithm: str = "EXPLICIT",
        dilations: Ints = 1,
        groups: int = 1,
        data_format: str = "NCHW",
    ) -> Value:
        x, weight = channels_first(x, data_format), _checked_filter(x, weight, groups)
        steps = pair(strides, "strides")
        y = self.bind(
            _with_channels(x, weight.shape[1] * groups),
            weight,
            strides=steps,
            pads=resolve_pads(paddings, padding_algorithm, x.shape[2:], weight.shape[2:], steps),
            # Paddle drops the dilation when it pads to the same size.
            dilations=(1, 1) if padding_algorithm == "SAME" else pair(dilations, "dilations"),
            groups=groups,
        )
        return _finished(y, bias, data_format)

    def infer(self, x: Value, weight: Value, *, groups: int, **geometry: Any) -> TensorType:
        out = _output_size(x.shape[2:], weight.shape[2:], **geometry)
        return TensorType((x.shape[0], weight.shape[0], *out), x.dtype)

    def ref(
        self, x: Array, weight: Array, *, groups: int, strides: Pair, pads: Any, dilations: Pair
    ) -> Array:
        filters, depth, rows, columns = weight.shape
        height, width = ints(_output_size(x.shape[2:], (rows, columns), strides, pads, dilations))
        grouped = weight.reshape(groups, filters // groups, depth, rows, columns)
        total = np.zeros((len(x), groups, filters // groups, height * width), x.dtype)
        before = pads[0][0], pads[1][0]
        for row, column, met in taps(x, (height, width), (rows, columns), strides, before, dilations):
            tap = np.ascontiguousarray(grouped[..., row, column])
            total += tap @ met.reshape(len(x), groups, depth, height * width)
        return total.reshape(len(x), filters, height, width)

    def grad(self, g: Value, y: Value, x: Value, weight: Value, **geometry: Any) -> list[Value]:
        return [
            input_gradient.bind(g, weight, image=x.shape[2:], **geometry),
            filter_gradient.bind(x, g, window=ints(weight.shape[2:]), **geometry),
        ]


class InputGradient(Composite):
    """Of a convolution, from its result's gradient and its filter."""

    name = "conv2d_input_grad"

    def infer(self, g: Value, weight: Value, *, image: Shape, groups: int, **geometry: Any) -> TensorType:
        return TensorType((g.shape[0], weight.shape[1] * groups, *image), g.dtype)

    def decompose(self, g: Value, weight: Value, *, image: Shape, **geometry: Any) -> Value:
        return _transposed(g, weight, image, **geometry)

    def grad(
        self, h: Value, dx: Value, g: Value, weight: Value, *, image: Shape, **geometry: Any
    ) -> list[Value]:
        return [
            reshape.to(conv2d.bind(h, weight, **geometry), g.shape),
            filter_gradient.bind(h, g, window=ints(weight.shape[2:]), **geometry),
        ]


class FilterGradient(Composite):
    """Of a convolution, from its input and its result's gradient."""

    name = "conv2d_filter_grad"

    def infer(self, x: Value, g: Value, *, window: Pair, groups: int, **geometry: Any) -> TensorType:
        return TensorType((g.shape[1], x.shape[1] // groups, *window), x.dtype)

    def decompose(
        self, x: Value, g: Value, *, window: Pair, groups: int, strides: Pair, pads: Pads, dilations: Pair
    ) -> Value:
        (n, filters, height, width), depth, (rows, columns) = g.shape, x.shape[1] // groups, window
        padded = pad(x, [0, 0, 0, 0, *pads[0], *pads[1]])
        lines = [narrow(padded, 2, row * dilations[0], height, strides[0]) for row in range(rows)]
        met = [
            narrow(line, 3, at * dilations[1], width, strides[1]) for line in lines for at in range(columns)
        ]
        pixels = n * height * width
        patches = reshape.to(
            transpose(stack(met, 2), (1, 2, 0, 3, 4)), (groups, depth * rows * columns, pixels)
        )
        by_filter = reshape.to(transpose(g, (1, 0, 2, 3)), (groups, filters // groups, pixels))
        return reshape.to(matmul(by_filter, patches, transpose_y=True), (filters, depth, *window))

    def grad(self, h: Value, dw: Value, x: Value, g: Value, *, window: Pair, **geometry: Any) -> list[Value]:
        return [
            input_gradient.bind(g, h, image=x.shape[2:], **geometry),
            reshape.to(conv2d.bind(x, h, **geometry), g.shape),
        ]


conv2d, input_gradient, filter_gradient = Conv2d(), InputGradient(), FilterGradient()


def _phase_filters(weight: Value, strides: Pair, groups: int) -> Value:
    """An ordinary filter for each of the stride x stride phases of the output, group by group."""
    inputs, filters, rows, columns = weight.shape
    tall, wide = ceil_div(rows, strides[0]), ceil_div(columns, strides[1])
    weight = pad(weight, [0] * 5 + [tall * strides[0] - rows, 0, wide * strides[1] - columns])
    weight = reshape.to(weight, (groups, inputs // groups, filters, tall, strides[0], wide, strides[1]))
    weight = transpose(flip(weight, (3, 5)), (0, 4, 6, 2, 1, 3, 5))
    return reshape.to(weight, (groups * strides[0] * strides[1] * filters, inputs // groups, tall, wide))


@spelled(
    Legacy("conv2d_transpose depthwise_conv2d_transpose", "Output", x="Input", weight="Filter", bias="Bias"),
    Pir("conv2d_transpose depthwise_conv2d_transpose", "x weight output_size"),
    samples=[case(IMAGE, data(4, 3, 3, 2), strides=[2, 1], paddings=[1, 0], groups=2)],
)
def conv2d_transpose(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    strides: Ints = 1,
    paddings: Ints = (0, 0),
    output_padding: Ints = (),
    output_size: Ints = (),
    padding_algorithm: str = "EXPLICIT",
    groups: int = 1,
    dilations: Ints = 1,
    data_format: str = "NCHW",
) -> Value:
    x, weight = channels_first(x, data_format), _checked_filter(x, weight, groups)
    x, steps = _with_channels(x, weight.shape[0]), pair(strides, "strides")
    pads = resolve_pads(paddings, padding_algorithm, x.shape[2:], weight.shape[2:], steps)
    gaps = (1, 1) if padding_algorithm == "SAME" else pair(dilations, "dilations")
    extras, asked = ints(output_padding) or (0, 0), dims(output_size)
    need(len(extras) == 2 and min(extras) >= 0, "output_padding must be two sizes, got {}", extras)
    within = all(extra < max(step, gap) for extra, step, gap in zip(extras, steps, gaps, strict=True))
    need(within, "output_padding must be below the stride or the dilation, got {}", extras)
    need(len(asked) in (0, 2), "output_size must be two sizes, got {}", asked)
    out = []
    for axis, (before, after) in enumerate(pads):
        stride, reach = steps[axis], (weight.shape[2 + axis] - 1) * gaps[axis] + 1
        least = (x.shape[2 + axis] - 1) * stride + reach - before - after
        out.append(asked[axis] if asked else least + extras[axis])
        need(at_least(out[axis], 1), "the padding leaves an output of size {}", out[axis])
        for fits in (at_least(out[axis], least), at_least(least + stride - 1, out[axis])) if asked else ():
            need(fits, "output_size must lie in [{}, {}), got {}", least, least + stride, out[axis])
    return _finished(_transposed(x, weight, tuple(out), steps, pads, gaps, groups), bias, data_format)


def _transposed(
    x: Value, weight: Value, out: Shape, strides: Pair, pads: Pads, dilations: Pair, groups: int
) -> Value:
    """One convolution computes every phase of the output, so no product meets a zero put between pixels."""
    phases = _phase_filters(spaced(spaced(weight, 2, dilations[0]), 3, dilations[1]), strides, groups)
    margins = tuple(
        (
            phases.shape[2 + axis] - 1,
            maximum(ceil_div(pads[axis][0] + out[axis], strides[axis]) - x.shape[2 + axis], 0),
        )
        for axis in (0, 1)
    )
    y = conv2d.bind(x, phases, strides=(1, 1), pads=margins, dilations=(1, 1), groups=groups)
    if strides != (1, 1):
        n, _, height, width = y.shape
        by_group = reshape.to(y, (n, groups, strides[0] * strides[1], weight.shape[1], height, width))
        if groups > 1:
            y = reshape.to(transpose(by_group, (0, 2, 1, 3, 4, 5)), y.shape)
        y = depth_to_space(y, block=strides)
    return narrow(narrow(y, 2, pads[0][0], out[0]), 3, pads[1][0], out[1])
