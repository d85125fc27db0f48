"""Operators that are made of others here, and that the writer keeps whole: Paddle and its tools know them so.

Each takes the results and the operator's arguments. It gives a function that writes them, or None to decline.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from oarlock.ir.dims import unknown
from oarlock.ir.dtypes import float32, float64, int32, int64, uint8
from oarlock.ir.graph import Node, TensorType, Value
from oarlock.ops.arguments import ints, pair, wrap_axis
from oarlock.ops.base import Op
from oarlock.ops.creation import full
from oarlock.ops.elementwise import cast
from oarlock.ops.indexing import take
from oarlock.ops.ranking import argsort
from oarlock.ops.reductions import reduced_axes
from oarlock.ops.reshaping import reshape
from oarlock.ops.spelling import PIR

if TYPE_CHECKING:
    from oarlock.formats.pir_writer import Writer

Write = Callable[[], Any] | None


class _Whole(Op):
    """It stands in a graph that is only ever written."""

    name = "whole"


_whole = _Whole()


def tensors(item: Any) -> list[Value]:
    parts = item.values() if isinstance(item, dict) else item if isinstance(item, list | tuple) else None
    return [item] * isinstance(item, Value) if parts is None else [x for part in parts for x in tensors(part)]


def kept(w: Writer, name: str, arguments: dict[str, Any], results: Any) -> Any:
    """The results, with the first or all of them now made by one operator, if Paddle has one for this call."""
    values = tensors(results) if name in _WHOLES else []
    if not values or not values[0].node or values[0] in tensors(arguments):
        return results
    own = values if name in _SEVERAL else values[:1]
    if not (write := _WHOLES[name](w, own if name in _SEVERAL else own[0], **arguments)):
        return results
    node = Node(_whole, tuple(tensors(arguments)), {"write": write}, tuple(value.type for value in own))
    made = iter([*node.outputs, *values[len(own) :]])

    def replaced(item: Any) -> Any:
        return type(item)(map(replaced, item)) if isinstance(item, list | tuple) else next(made)

    return replaced(results)


def _fixed(*settings: Any) -> bool:
    return all(
        _fixed(*item) if isinstance(item, list | tuple) else isinstance(item, int | float | str | None)
        for item in settings
    )


def _typed(x: Value, *others: Value | None) -> bool:
    return x.dtype in (float32, float64) and all(other is None or other.dtype == x.dtype for other in others)


def _plainly(name: str, **kinds: str) -> Callable[..., Write]:
    """For a function with the operator's own operands and attributes. `kinds` has PIR's type for each of these."""
    python = {"f32": float, "f64": float, "bool": bool, "i32": int, "str": str}

    def attribute(kind: str, given: Any) -> Any:
        return (
            list(ints(given))
            if kind == "ints"
            else list(pair(given, ""))
            if kind == "pair"
            else (kind, python[kind](given))
        )

    def whole(w: Writer, y: Any, **settings: Any) -> Write:
        operands = [settings.pop(key) for key in PIR[name][1].operands]
        if not _fixed(*settings.values()) or not _typed(operands[0]) or settings.keys() != kinds.keys():
            return None
        attrs = {key: attribute(kind, settings[key]) for key, kind in kinds.items()}
        return partial(w.op, name, operands, [x.type for x in y] if isinstance(y, list) else y.type, **attrs)

    return whole


def _vectors(size: Any, *vectors: Value | None) -> bool:
    return all(vector is None or vector.shape == (size,) for vector in vectors)


def _batch_norm(
    w: Writer, y: Value, x: Value, mean: Value, variance: Value, scale: Any, bias: Any, **settings: Any
) -> Write:
    stored = settings["use_global_stats"] or (settings["is_test"] and not settings["trainable_statistics"])
    vectors = [mean, variance, scale, bias]
    if not (stored and scale and bias and _typed(x, *vectors) and _vectors(mean.size, *vectors)):
        return None
    types = [y.type, *[mean.type] * 4, TensorType((unknown(),), uint8)]
    attrs = {"is_test": True, "momentum": 0.9, "use_global_stats": True, "trainable_statistics": False}
    layout, epsilon = settings["data_format"], float(settings["epsilon"])
    return lambda: w.op("batch_norm", [x, *vectors], types, epsilon=epsilon, data_format=layout, **attrs)[0]


def _layer_norm(
    w: Writer, y: Value, x: Value, scale: Any, bias: Any, epsilon: float, begin_norm_axis: int
) -> Write:
    axis = wrap_axis(begin_norm_axis, x.ndim)
    if not _typed(x, scale, bias) or axis != x.ndim - 1 or not axis or not _vectors(x.shape[-1], scale, bias):
        return None
    types = [y.type, *[TensorType(x.shape[:axis], x.dtype)] * 2]
    return lambda: w.op("layer_norm", [x, scale, bias], types, epsilon=float(epsilon), begin_norm_axis=axis)[
        0
    ]


def _group_norm(
    w: Writer, y: Value, x: Value, scale: Any, bias: Any, epsilon: float, groups: Any, data_format: str
) -> Write:
    if not (
        _typed(x, scale, bias)
        and _fixed(groups)
        and data_format == "NCHW"
        and _vectors(x.shape[1], scale, bias)
    ):
        return None
    types = [y.type, *[TensorType((x.shape[0], groups), x.dtype)] * 2]
    attrs: dict[str, Any] = {"epsilon": ("f64", float(epsilon)), "groups": groups, "data_format": data_format}
    return lambda: w.op("group_norm", [x, scale, bias], types, **attrs)[0]


def _mean(w: Writer, y: Value, x: Value, axis: Any, keepdim: bool, reduce_all: bool) -> Write:
    if not (_typed(x) and x.ndim and _fixed(axis)):
        return None
    return lambda: w.op(
        "mean", [x, w.vector(reduced_axes(x, axis, reduce_all))], y.type, keepdim=bool(keepdim)
    )


def _conv2d_transpose(w: Writer, y: Value, x: Value, weight: Value, bias: Any, **settings: Any) -> Write:
    if bias is not None or not _fixed(*settings.values()):
        return None
    size = ints(settings.pop("output_size"))
    settings |= {key: list(pair(settings[key], key)) for key in ("strides", "dilations")}
    settings |= {key: list(ints(settings[key])) for key in ("paddings", "output_padding")}
    return lambda: w.op("conv2d_transpose", [x, weight, w.vector(size)], y.type, **settings)


def _interpolate(
    w: Writer, y: Value, x: Value, out_size: Any, size_tensor: Any, scale_tensor: Any, **settings: Any
) -> Write:
    layout, method, scale = settings["data_format"], settings["interp_method"], settings["scale"]
    if x.ndim != 4 or not _typed(x) or scale_tensor or settings["antialias"] or not _fixed(scale):
        return None
    out = y.shape[2:] if layout.startswith("NC") else y.shape[1:3]
    factors = [float(factor) for factor in (scale if isinstance(scale, list | tuple) else [scale]) if factor]
    if out_size and factors and not size_tensor:
        return None
    factors = [] if size_tensor else factors * (2 // (len(factors) or 2))
    height, width = out if _fixed(*out) and not factors else (-1, -1)
    attrs: dict[str, Any] = {
        "data_format": "NCHW" if layout.startswith("NC") else "NHWC",
        **{"out_d": -1, "out_h": height, "out_w": width, "scale": ("f64", factors), "interp_method": method},
        **{"align_corners": bool(settings["align_corners"]), "align_mode": int(settings["align_mode"])},
    }

    def write() -> Any:
        size = None if factors or _fixed(*out) else cast(w.vector(out), int32)
        return w.op(f"{method}_interp", [x, size, None, None], y.type, **attrs)

    return write


def _recurrent_layer(
    w: Writer,
    y: list[Value],
    x: Value,
    states: list[Value],
    weights: list[Value],
    lengths: Value | None,
    mode: str,
) -> Write:
    if not _typed(x, *states, *weights):
        return None
    first = list(states) or [full(last.shape, 0, x.dtype) for last in y[1:]]
    ordered = [weight for bias in (False, True) for at, weight in enumerate(weights) if (at % 4 > 1) == bias]
    attrs = {"dropout_prob": 0.0, "is_bidirec": len(weights) > 4, "input_size": x.shape[2]}
    attrs |= {"hidden_size": y[1].shape[2], "num_layers": 1, "seed": 0, "is_test": True}
    unused = TensorType((), x.dtype)

    def write() -> list[Value]:
        operands = [x, first, ordered, lengths and cast(lengths, int32), full((), 0, x.dtype)]
        out = w.op("rnn", operands, [y[0].type, unused, unused, unused], mode=mode, **attrs)[0]
        return [out, *w.several(2, [last.type for last in y[1:]])]

    return write


def _nms_by_score(w: Writer, y: Value, boxes: Value, scores: Value, threshold: float, **more: Any) -> Write:
    if more["labels"] is not None or more["most"] != -1:
        return None
    order = argsort(reshape.to(scores, boxes.shape[:1]), descending=True)[1]
    return lambda: take(order, w.op("nms", [take(boxes, order)], y.type, threshold=float(threshold)))


def _embedding(w: Writer, y: Value, x: Value, weight: Value, padding_idx: int) -> Write:
    if not _typed(weight) or not x.ndim:
        return None
    return partial(
        w.op, "embedding", [x, weight], y.type, padding_idx=("i64", int(padding_idx)), sparse=False
    )


def _accuracy(w: Writer, y: list[Value], x: Value, indices: Value, label: Value) -> Write:
    """Paddle's kernel takes only a column of int64."""
    if not _typed(x) or label.shape[1:] != (1,) or (indices.dtype, label.dtype) != (int64, int64):
        return None
    return partial(w.op, "accuracy", [x, indices, label], [result.type for result in y])


def _position(name: str) -> Callable[..., Write]:
    def whole(
        w: Writer, y: Value, x: Value, axis: Any, keepdims: bool, flatten: bool, dtype: object
    ) -> Write:
        if not (_typed(x) or x.dtype in (int32, int64)) or not _fixed(axis) or flatten or not x.ndim:
            return None
        attrs: dict[str, Any] = {"keepdims": bool(keepdims), "flatten": False, "dtype": y.dtype}
        return lambda: w.op(name, [x, w.vector([wrap_axis(axis, x.ndim)])], y.type, **attrs)

    return whole


_NMS = {"score_threshold": "f32", "normalized": "bool"} | dict.fromkeys(
    ("nms_top_k", "keep_top_k", "background_label"), "i32"
)
_REGIONS = {"pooled_height": "i32", "pooled_width": "i32", "spatial_scale": "f32"}
_WINDOW = {"strides": "pair", "dilations": "pair"}
COUNTING = {"nms", "nms_by_score", "multiclass_nms", "matrix_nms", "generate_proposals"}
"""The data decides the size of their results."""
_SEVERAL = {"accuracy", "roi_pool", "recurrent_layer", "multiclass_nms", "matrix_nms", "generate_proposals"}
"""All their results are used. The others are kept whole for their first alone."""
_WHOLES: dict[str, Callable[..., Write]] = {
    "hardswish": _plainly("hardswish"),
    "swish": _plainly("silu"),
    "hardsigmoid": _plainly("hardsigmoid", slope="f32", offset="f32"),
    "leaky_relu": _plainly("leaky_relu", negative_slope="f64"),
    "gelu": _plainly("gelu", approximate="bool"),
    "log_softmax": _plainly("log_softmax", axis="i32"),
    "rsqrt": _plainly("rsqrt"),
    "batch_norm": _batch_norm,
    "layer_norm": _layer_norm,
    "group_norm": _group_norm,
    "mean": _mean,
    "conv2d_transpose": _conv2d_transpose,
    "interpolate": _interpolate,
    "grid_sample": _plainly("grid_sample", mode="str", padding_mode="str", align_corners="bool"),
    "recurrent_layer": _recurrent_layer,
    "nms_by_score": _nms_by_score,
    "nms": _plainly("nms", threshold="f32"),
    "multiclass_nms": _plainly("multiclass_nms3", **_NMS, nms_threshold="f32", nms_eta="f32"),
    "matrix_nms": _plainly(
        "matrix_nms", **_NMS, post_threshold="f32", use_gaussian="bool", gaussian_sigma="f32"
    ),
    "generate_proposals": _plainly(
        "generate_proposals",
        **dict.fromkeys(("pre_nms_top_n", "post_nms_top_n"), "i32"),
        **dict.fromkeys(("nms_thresh", "min_size", "eta"), "f32"),
        pixel_offset="bool",
    ),
    "roi_pool": _plainly("roi_pool", **_REGIONS),
    "roi_align": _plainly("roi_align", **_REGIONS, sampling_ratio="i32", aligned="bool"),
    "deformable_conv": _plainly(
        "deformable_conv",
        **_WINDOW,
        paddings="ints",
        deformable_groups="i32",
        groups="i32",
        im2col_step="i32",
    ),
    "accuracy": _accuracy,
    "embedding": _embedding,
    "argmax": _position("argmax"),
    "argmin": _position("argmin"),
}
"""By the name of the function."""
