"""Pooling over windows of an image."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.ir.dims import Dim, Shape, ceil_div
from oarlock.ir.dtypes import FLOATS, Array, int64
from oarlock.ir.graph import TensorType, Value
from oarlock.ir.guards import at_least, by_sign, need
from oarlock.ops.arguments import Ints, need_choice, need_type, pair
from oarlock.ops.autodiff import pull_back
from oarlock.ops.base import Composite, Op, sizes
from oarlock.ops.creation import full, iota
from oarlock.ops.elementwise import cast, maximum, minimum, where
from oarlock.ops.indexing import take
from oarlock.ops.maths import detach
from oarlock.ops.ranking import top_k
from oarlock.ops.reductions import mean, reduce_max, reduce_sum
from oarlock.ops.reshaping import channels_first, in_format, reshape, squeeze, unsqueeze
from oarlock.ops.samples import IMAGE, case
from oarlock.ops.spelling import Legacy, Pir
from oarlock.ops.windows import Pair, resolve_pads


def _output_size(size: Dim, window: int, stride: int, padding: Dim, ceil_mode: bool) -> Dim:
    room = size + padding - window + (stride - 1 if ceil_mode else 0)
    # Paddle rounds towards zero, so a window that overhangs by less than a stride still counts.
    need(
        at_least(room, 1 - stride),
        "the window spans {}, more than the padded input's {}",
        window,
        size + padding,
    )
    return by_sign(room, room, 0) // stride + 1


class Pool2d(Op):
    """Without a `window`, the image is divided evenly among the outputs.

    An average divides by the elements inside the image, or unless `exclusive`, by those inside it
    once `before` is added on both sides.
    """

    name = "pool2d"
    spellings = (Legacy("pool2d", x="X", kernel_size="ksize"), Pir("pool2d", "x kernel_size"))
    samples = (
        case(IMAGE, [3, 2], [2, 2], [1, 0], ceil_mode=True, pooling_type="max"),
        case(IMAGE, [3, 3], [2, 1], [1, 1], exclusive=False, pooling_type="avg"),
        case(IMAGE, [2, 4], adaptive=True, pooling_type="avg"),
    )

    def __call__(
        self,
        x: Value,
        kernel_size: Ints,
        strides: Ints = 1,
        paddings: Ints = (0, 0),
        ceil_mode: bool = False,
        exclusive: bool = True,
        data_format: str = "NCHW",
        pooling_type: str = "max",
        global_pooling: bool = False,
        adaptive: bool = False,
        padding_algorithm: str = "EXPLICIT",
    ) -> Value:
        x = channels_first(x, data_format)
        need_type(x, FLOATS, "the input")
        need_choice(pooling_type, ("max", "avg"), "pooling_type")
        for size in x.shape[2:]:
            need(at_least(size, 1), "the image must not be empty, got shape {}", x.shape)
        if global_pooling or (adaptive and pair(kernel_size, "the output size") == (1, 1)):
            whole = mean if pooling_type == "avg" else reduce_max
            return in_format(whole(x, (2, 3), keepdim=True), data_format)
        window = pair(kernel_size, "the window")
        geometry: dict[str, object]
        if adaptive:
            geometry = {"out": window, "window": None, "strides": (1, 1), "before": (0, 0), "exclusive": True}
        else:
            steps = pair(strides, "strides")
            pads = resolve_pads(paddings, padding_algorithm, x.shape[2:], window, steps)
            out = tuple(
                _output_size(x.shape[2 + i], window[i], steps[i], sum(pads[i]), ceil_mode) for i in (0, 1)
            )
            before = pads[0][0], pads[1][0]
            geometry = {
                "out": out,
                "window": window,
                "strides": steps,
                "before": before,
                "exclusive": exclusive,
            }
        return in_format(self.bind(x, kind=pooling_type, **geometry), data_format)

    def infer(self, x: Value, *, out: Shape, **geometry: Any) -> TensorType:
        return TensorType((*x.shape[:2], *out), x.dtype)

    def ref(
        self,
        x: Array,
        *,
        kind: str,
        out: Pair,
        window: Pair | None,
        strides: Pair,
        before: Pair,
        exclusive: bool,
    ) -> Array:
        # The height and the width pool one after the other.
        for axis in (0, 1):
            size, lines = x.shape[2 + axis], []
            for index in range(out[axis]):
                if window is None:
                    start, stop = index * size // out[axis], -(-(index + 1) * size // out[axis])
                else:
                    start = index * strides[axis] - before[axis]
                    stop = min(start + window[axis], size + before[axis])
                met = x.take(np.arange(max(start, 0), min(stop, size)), 2 + axis)
                if kind == "max":
                    lines.append(met.max(2 + axis, initial=np.finfo(x.dtype).min))
                else:
                    lines.append(met.sum(2 + axis) / (met.shape[2 + axis] if exclusive else stop - start))
            x = np.stack(lines, 2 + axis)
        return x

    def decompose(
        self,
        x: Value,
        *,
        kind: str,
        out: Shape,
        window: Pair | None,
        strides: Pair,
        before: Pair,
        exclusive: bool,
    ) -> Value:
        """Gathers each window's elements along the width and then the height. A maximum takes the first of ties."""
        for axis in (3, 2):
            size, count = x.shape[axis], out[axis - 2]
            extent, place = sizes(size, int64), unsqueeze(iota(length=count), 1)
            if window is None:
                outputs, length = sizes(count, int64), ceil_div(size, count) + 1
                start, stop = place * extent / outputs, ((place + 1) * extent + outputs - 1) / outputs
            else:
                padding, length = sizes(before[axis - 2], int64), window[axis - 2]
                start = place * strides[axis - 2] - padding
                stop = minimum(start + sizes(length, int64), extent + padding)
            first, end, positions = maximum(start, 0), minimum(stop, extent), start + iota(length=length)
            met = take.bind(x, minimum(maximum(positions, 0), extent - 1), axis=axis, wraps=False)
            trailing = (1,) * (3 - axis)
            inside = reshape.to((positions >= first) * (positions < end), (count, length, *trailing))
            if kind == "max":
                x = squeeze(top_k(where(inside, met, -np.inf), axis=axis + 1)[0], axis + 1)
            else:
                divisor = reshape.to(
                    cast(end - first if exclusive else stop - start, x.dtype), (count, *trailing)
                )
                x = reduce_sum(where(inside, met, 0), axis + 1) / divisor
        return x

    def grad(self, g: Value, y: Value, x: Value, *, kind: str, **geometry: Any) -> Value:
        return pool_gradient.bind(g, *((x, y) if kind == "max" else ()), image=x.shape[2:], **geometry)


class PoolGradient(Composite):
    """That of a maximum also takes the pooling's input and result."""

    name = "pool2d_grad"

    def infer(self, g: Value, *maxima: Value, image: Shape, **geometry: Any) -> TensorType:
        return TensorType((*g.shape[:2], *image), g.dtype)

    def decompose(self, g: Value, *maxima: Value, image: Shape, **geometry: Any) -> Value:
        def pooled(x: Value) -> list[Value]:
            return [pool2d.decompose(x, kind="max" if maxima else "avg", **geometry)]

        x = detach(maxima[0]) if maxima else full((*g.shape[:2], *image), 0, g.dtype)
        (gradient,) = pull_back(pooled, [x], [], [g], [0])
        assert gradient
        return gradient


pool2d, pool_gradient = Pool2d(), PoolGradient()
