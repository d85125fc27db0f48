"""Small Paddle programs. Real Paddle saves each in both formats and computes the answers that we must match.

A case is a function of `paddle` and its inputs. A size written as a string is left open in the saved program.
"""

import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Input(NamedTuple):
    shape: tuple
    dtype: str = "float32"
    low: float = -2
    high: float = 2

    def draw(self, random):
        shape = tuple(map(int, self.shape))
        if self.dtype.startswith("float"):
            return random.uniform(self.low, self.high, shape).astype(self.dtype)
        return random.integers(self.low, self.high, shape).astype(self.dtype)


class Case(NamedTuple):
    function: Callable
    inputs: tuple[Input, ...]
    formats: tuple[str, ...]


CASES: dict[str, Case] = {}
BOTH, LEGACY, PIR = ("legacy", "pir"), ("legacy",), ("pir",)


def case(name, function, *inputs, formats=BOTH):
    assert name not in CASES
    CASES[name] = Case(function, inputs, formats)


def feeds(name):
    random = np.random.default_rng(zlib.crc32(name.encode()))
    return {f"x{index}": spec.draw(random) for index, spec in enumerate(CASES[name].inputs)}


def f(*shape, low=-2, high=2):
    return Input(shape, "float32", low, high)


def ints(*shape, low=0, high=3, dtype="int64"):
    return Input(shape, dtype, low, high)


def weight(p, *shape, low=-1, high=1):
    values = np.random.default_rng(sum(shape)).uniform(low, high, shape).astype("float32")
    return p.static.create_parameter(
        list(shape), "float32", default_initializer=p.nn.initializer.Assign(values)
    )


def raw(p, name, inputs, attrs, output="Out", dtype="float32"):
    """A legacy operator with attributes that Paddle's Python API no longer writes."""
    helper = p.base.layer_helper.LayerHelper(name)
    out = helper.create_variable_for_type_inference(dtype)
    helper.append_op(type=name, inputs=inputs, outputs={output: out}, attrs=attrs)
    return out


def nn(name, *args, **kwargs):
    return lambda p, *xs: getattr(p.nn.functional, name)(*xs, *args, **kwargs)


def top(name, *args, **kwargs):
    return lambda p, *xs: getattr(p, name)(*xs, *args, **kwargs)


def layer(name, *shape, **kwargs):
    return lambda p, x: getattr(p.nn.functional, name)(x, weight(p, *shape), **kwargs)


IMAGE, LAST = f("2", 6, "9", "11"), f("2", "9", "11", 6)

for name, shape, options in [
    ("plain", (5, 6, 3, 3), {}),
    ("pointwise", (20, 6, 1, 1), {}),
    ("strided", (5, 6, 3, 2), {"stride": (2, 3), "padding": (1, 2)}),
    ("uneven_padding", (5, 6, 2, 3), {"padding": [0, 1, 2, 3]}),
    ("dilated", (5, 6, 3, 3), {"dilation": (2, 3), "padding": 2}),
    ("same", (5, 6, 4, 3), {"padding": "SAME", "stride": 2}),
    ("same_dilated", (5, 6, 3, 3), {"padding": "SAME", "dilation": 2}),
    ("valid", (5, 6, 3, 3), {"padding": "VALID", "stride": 2}),
    ("grouped", (9, 2, 3, 3), {"groups": 3, "padding": 1}),
    ("depthwise", (6, 1, 5, 5), {"groups": 6, "padding": 2, "stride": (2, 1)}),
    ("depthwise_same", (6, 1, 3, 3), {"groups": 6, "padding": "SAME", "stride": 2}),
    ("multiplier", (12, 1, 3, 3), {"groups": 6}),
]:
    case(f"conv2d_{name}", layer("conv2d", *shape, **options), IMAGE)
case("conv2d_nhwc", layer("conv2d", 5, 6, 3, 3, padding=1, data_format="NHWC"), LAST)
case("conv2d_fed_filter", nn("conv2d", padding=1), IMAGE, f(19, 6, 3, 3), f(19))
case("conv2d_float64", nn("conv2d"), Input((1, 3, 7, 7), "float64"), Input((4, 3, 3, 3), "float64"))

for name, shape, options in [
    ("plain", (6, 4, 3, 3), {}),
    ("blocks", (6, 4, 2, 2), {"stride": 2}),
    ("overlapping", (6, 4, 4, 3), {"stride": 2, "padding": 1}),
    ("sparse", (6, 4, 1, 2), {"stride": 3}),
    ("output_padding", (6, 4, 3, 3), {"stride": 2, "padding": 1, "output_padding": 1}),
    ("output_size", (6, 4, 3, 3), {"stride": 2, "output_size": (20, 23)}),
    ("dilated", (6, 4, 3, 2), {"stride": (1, 2), "dilation": (2, 3), "padding": [1, 0, 2, 1]}),
    ("same", (6, 4, 3, 3), {"stride": 2, "padding": "SAME"}),
    ("grouped", (6, 2, 3, 3), {"stride": 2, "groups": 3}),
    ("depthwise", (6, 1, 4, 4), {"stride": 2, "groups": 6, "padding": 1}),
]:
    case(f"conv2d_transpose_{name}", layer("conv2d_transpose", *shape, **options), IMAGE)
case("conv2d_transpose_nhwc", layer("conv2d_transpose", 6, 4, 3, 3, stride=2, data_format="NHWC"), LAST)

for kind in ("max", "avg"):
    for name, args, options in [
        ("plain", (2,), {}),
        ("padded", (3, 2, 1), {}),
        ("ceil", (2, 2), {"ceil_mode": True}),
        ("ceil_padded", ((3, 4), (2, 3), 1), {"ceil_mode": True}),
        ("same", (3, 2, "SAME"), {}),
        ("uneven_padding", (3, 2, [0, 1, 2, 1]), {}),
        ("overhanging", ((10, 3), (3, 1)), {}),
    ]:
        case(f"{kind}_pool_{name}", nn(f"{kind}_pool2d", *args, **options), IMAGE)
        if kind == "avg":
            case(f"avg_pool_{name}_inclusive", nn("avg_pool2d", *args, exclusive=False, **options), IMAGE)
    case(f"{kind}_pool_nhwc", nn(f"{kind}_pool2d", 3, 2, data_format="NHWC"), LAST)
    attrs = {"pooling_type": kind, "ksize": [4, 3], "global_pooling": True}
    case(f"{kind}_pool_global", lambda p, x, a=attrs: raw(p, "pool2d", {"X": x}, a), IMAGE, formats=LEGACY)
    case(f"{kind}_pool_adaptive", nn(f"adaptive_{kind}_pool2d", (4, 13)), IMAGE)
    case(f"{kind}_pool_whole", nn(f"adaptive_{kind}_pool2d", 1), IMAGE)

for mode in ("nearest", "bilinear"):
    for name, options in [
        ("double", {"scale_factor": 2}),
        ("whole", {"scale_factor": (3, 5)}),
        ("fraction", {"scale_factor": (1.7, 0.7)}),
        ("barely", {"scale_factor": 1.05}),
        ("size", {"size": (14, 5)}),
        ("one", {"size": (1, 1)}),
    ]:
        case(f"{mode}_{name}", nn("interpolate", mode=mode, **options), IMAGE)
    case(f"{mode}_nhwc", nn("interpolate", mode=mode, scale_factor=2, data_format="NHWC"), LAST)
    case(
        f"{mode}_like",
        lambda p, x, y, mode=mode: p.nn.functional.interpolate(x, p.shape(y)[2:], mode=mode),
        *(IMAGE, f(1, 1, "13", "7")),
    )
case("bilinear_corners", nn("interpolate", (14, 5), mode="bilinear", align_corners=True), IMAGE)
case("bilinear_mode_1", nn("interpolate", (14, 5), mode="bilinear", align_mode=1), IMAGE)
case(
    "nearest_corners",
    lambda p, x: raw(p, "nearest_interp_v2", {"X": x}, {"out_h": 17, "out_w": 7, "interp_method": "nearest"}),
    IMAGE,
    formats=LEGACY,
)


def batch_norm(**options):
    def function(p, x):
        mean, variance = weight(p, 6), weight(p, 6, low=0.5, high=2)
        return p.nn.functional.batch_norm(
            x, mean, variance, weight(p, 6, low=1, high=3), weight(p, 6), **options
        )

    return function


case("batch_norm", batch_norm(epsilon=0.001), IMAGE)
case("batch_norm_nhwc", batch_norm(data_format="NHWC"), LAST)
case("batch_norm_matrix", batch_norm(data_format="NC"), f("3", 6))
case("batch_norm_own_statistics", batch_norm(use_global_stats=False), IMAGE)
case(
    "layer_norm",
    lambda p, x: p.nn.functional.layer_norm(x, 21, weight(p, 21), weight(p, 21)),
    f("2", "5", 21),
)
case("layer_norm_two_axes", nn("layer_norm", (5, 7), epsilon=0.001), f("2", 5, 7))
for axis in (-1, 0, 1):
    case(f"softmax_{axis}", nn("softmax", axis), IMAGE)
case("softmax_far_apart", lambda p, x: p.log(p.nn.functional.softmax(x)), f(3, 9, low=-90, high=90))
case("log_softmax", nn("log_softmax", 1), IMAGE)

for name in (
    "relu",
    "relu6",
    "hardswish",
    "hardsigmoid",
    "swish",
    "silu",
    "sigmoid",
    "gelu",
    "leaky_relu",
    "elu",
):
    case(name, nn(name), f("3", 37, low=-8, high=8))
for name in ("abs", "floor", "ceil", "exp", "sin", "cos", "tanh", "erf", "square"):
    case(name, top(name), f("3", 37))
for name in ("sqrt", "rsqrt", "log", "reciprocal"):
    case(name, top(name), f("3", 37, low=0.1))
case("gelu_tanh", nn("gelu", approximate=True), f(3, 37))
case("hardsigmoid_slope", nn("hardsigmoid", 0.3, 0.2), f(3, 37))
case("prelu", layer("prelu", 6), IMAGE)
case("prelu_shared", layer("prelu", 1), IMAGE)
for name, attrs in [
    ("hard_swish", {"threshold": 4.0, "scale": 5.0, "offset": 1.0}),
    ("swish", {"beta": 2.0}),
    ("relu6", {"threshold": 1.0}),
]:
    case(
        f"{name}_old_attributes",
        lambda p, x, n=name, a=attrs: raw(p, n, {"X": x}, a),
        f(3, 37),
        formats=LEGACY,
    )
for mode in ("upscale_in_train", "downscale_in_infer"):
    case(f"dropout_{mode}", nn("dropout", 0.3, training=False, mode=mode), f("3", 5))
case("clip", top("clip", -0.5, 1), f("3", 5))
case("clip_by_tensor", lambda p, x, low: p.clip(x, low), f("3", 5), f(1, high=0))
case("clip_integers", top("clip", min=1), ints("3", 5))
case("scale", top("scale", 1.5, 2), f("3", 5))
case("scale_bias_first", top("scale", 1.5, 2, bias_after_scale=False), f("3", 5))
case("scale_by_tensor", top("scale"), f("3", 5), f(1))
case("scale_integers", top("scale", 2.5, 1.5), ints("3", 5, low=-9, high=9))
for exponent in (2, 0.5, -1.5):
    case(f"pow_{exponent}", top("pow", exponent), f("3", 5, low=0.1))
case("pow_tensor", top("pow"), f("3", 5, low=0.1), f(5))

for name in ("add", "subtract", "multiply", "divide", "maximum", "minimum", "remainder", "floor_divide"):
    case(name, top(name), f("2", 1, "5"), f("3", "5", low=0.3))
for name in ("add", "multiply", "remainder", "floor_divide", "maximum"):
    case(f"{name}_integers", top(name), ints("4", 9, low=-20, high=20), ints(9, low=1, high=7))
for name in ("equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal"):
    case(name, top(name), ints("4", 9), ints(9))
for name in ("logical_and", "logical_or"):
    case(name, top(name), ints("4", 9), ints(9))
case("logical_not", top("logical_not"), ints("4", 9))
case("add_open_size_of_one", top("add"), f("3", "1"), f("1", "5"))
case("add_n", lambda p, x, y: p.add_n([x, y, x]), f("3", 5), f("3", 5))
case(
    "add_at_axis",
    lambda p, x, y: raw(p, "elementwise_add", {"X": x, "Y": y}, {"axis": 1}),
    *(IMAGE, f(6, 9)),
    formats=LEGACY,
)
case("where", lambda p, x, y: p.where(x > y, x, y), f("3", 5), f("3", 5))
for dtype in ("int32", "int64", "bool", "float64", "float16", "uint8"):
    case(f"cast_{dtype}", top("cast", dtype), f("3", 19, low=0 if dtype == "uint8" else -9, high=9))

for name, left, right, options in [
    ("matrices", ("5", 7), (7, "19"), {}),
    ("transposed", (7, "5"), ("19", 7), {"transpose_x": True, "transpose_y": True}),
    ("batches", ("2", 3, "5", "7"), ("2", 3, "7", "20"), {}),
    ("broadcast", (2, 1, 5, 7), (3, 7, 4), {}),
    ("five_axes", (2, 1, 3, 5, 7), (4, 1, 7, 4), {}),
    ("vector_left", (7,), (3, 7, 4), {}),
    ("vector_right", (3, 5, 7), (7,), {}),
    ("vectors", (7,), (7,), {}),
]:
    case(f"matmul_{name}", top("matmul", **options), f(*left), f(*right))
case("linear", lambda p, x: p.nn.functional.linear(x, weight(p, 7, 33), weight(p, 33)), f("2", "5", 7))
case("bmm", top("bmm"), f("2", 5, 7), f("2", 7, 4))
case(
    "old_matmul",
    lambda p, x, y: raw(p, "matmul", {"X": x, "Y": y}, {"transpose_Y": True, "alpha": 0.5}),
    *(f(2, 5, 7), f(4, 7)),
    formats=LEGACY,
)
case(
    "old_mul",
    lambda p, x, y: raw(p, "mul", {"X": x, "Y": y}, {"x_num_col_dims": 2}),
    *(f(2, 3, 2, 4), f(8, 5)),
    formats=LEGACY,
)

for name in ("sum", "mean", "max", "min", "prod"):
    case(f"{name}_axes", top(name, axis=(0, -1), keepdim=True), f("3", 4, "5"))
    case(f"{name}_middle", top(name, axis=1), f("3", 4, "5"))
    case(f"{name}_whole", top(name), f("3", "5"))
case("sum_integers", top("sum", 1), ints("3", 5, dtype="int32"))
case("sum_as_float64", top("sum", 1, "float64"), f("3", 5))
case("any_and_all", lambda p, x: (p.any(x > 1, 1), p.all(x > -1, 1)), f("9", 3))

case("reshape", top("reshape", [0, -1, 3]), IMAGE)
case("reshape_by_shape", lambda p, x: x.reshape([p.shape(x)[0] * 2, -1, p.shape(x)[3]]), IMAGE)
case("flatten", top("flatten", 1, 2), IMAGE)
case("transpose", top("transpose", [2, 0, 3, 1]), IMAGE)
case("squeeze", top("squeeze", [0, 1, -1]), f(1, 3, "4", "1"))
case("squeeze_all", top("squeeze"), f(1, 3, "4", 1))
case("unsqueeze", top("unsqueeze", [0, 3, -1]), f(3, "4"))
case("expand", top("expand", [2, -1, 5]), f("3", 1))
case("expand_as", top("expand_as"), f(3, 1), f(2, 3, 5))
case("tile", top("tile", [2, 1, 3]), f("3", "2"))
case("pixel_shuffle", nn("pixel_shuffle", 2), f("2", 12, "3", "5"))
case("flip", top("flip", [1, 3]), IMAGE)
case("pad", nn("pad", [0, 0, 1, 0, 2, 3], value=1.5), f("2", 3, "4"))
case("concat", lambda p, x, y: p.concat([x, y, x], -2), f("2", "3", 4), f("2", "5", 4))
case("stack", lambda p, x, y: p.stack([x, y], 1), f("2", 4), f("2", 4))
case("unbind", top("unbind", 1), f("2", 3, 4))
case("unstack", top("unstack", 1), f("2", 3, 4))
case("slice", top("slice", [1, 3], [1, -7], [100, -2]), IMAGE)
case("slice_open", lambda p, x: (x[:, 2:], x[..., :-3], x[1], x[:, -1, 3]), IMAGE)
case("slice_by_shape", lambda p, x: x[:, :, : p.shape(x)[2] // 2], IMAGE)
case("strided_slice", top("strided_slice", [2, 3], [1, -1], [8, 2], [3, -2]), IMAGE)
case("strided_slice_reversed", lambda p, x: x[:, ::-1, ::2], IMAGE)
case("split_evenly", top("split", 3, 1), IMAGE)
case("split_sections", top("split", [2, -1, 4], -1), IMAGE)
case(
    "split_by_tensors",
    lambda p, x, axis: p.split(x, [p.full([1], 2, "int32"), -1], axis),
    IMAGE,
    ints(1, low=2),
)
case("shape", lambda p, x: (p.shape(x) * 2 + 1, p.numel(x)), IMAGE)
case(
    "shape_through_floats",
    lambda p, x: x[:, :, : (p.shape(x)[2].astype("float32") * 0.6).astype("int32")],
    IMAGE,
)
case("full", lambda p, x: (p.full([p.shape(x)[0], 2], 1.5), p.full_like(x, 7, "int64")), f("3", 4))
case("full_large_integer", lambda p, x: x + p.full([1], 2**40 + 1, "int64"), ints(3))
case("arange", lambda p, x: (p.arange(p.shape(x)[0]), p.arange(p.shape(x)[0], 0, -2)), f("7"))
case("arange_floats", lambda p, x: x + p.arange(0.5, 2.0, 0.25), f(6))
for dtype in ("float32", "int32", "int64", "bool"):
    values = np.array([[1.5, 0], [-3, 70000]]).astype(dtype)
    case(f"assign_value_{dtype}", lambda p, x, v=values: (p.assign(v), p.assign(x)), f(1))

case("embedding", layer("embedding", 11, 20), ints("2", "7", high=11))
case("embedding_padding", layer("embedding", 3, 20, padding_idx=1), ints("2", "7", dtype="int32"))
case("gather", top("gather", axis=1), IMAGE, ints("9", high=6))
case("index_select", top("index_select", axis=-1), IMAGE, ints("4", high=11, dtype="int32"))
case("take_along_axis", top("take_along_axis", 1), f(3, 5, 4), ints(3, 7, 4, low=-5, high=5))
case("take_along_axis_broadcast", top("take_along_axis", 0), f(3, 5), ints(2, 1, dtype="int32"))
case("take_along_axis_smaller", top("take_along_axis", 1, broadcast=False), f(4, 5), ints(2, 3))
case("topk", top("topk", 3), f("4", "50"))
case("topk_smallest", top("topk", 2, axis=1, largest=False), IMAGE)
case("topk_by_tensor", top("topk"), f("4", 9), ints(1, low=2, high=5, dtype="int32"))
case("argmax", lambda p, x: (p.argmax(x, 1), p.argmin(x, -1, True, "int32"), p.argmax(x)), IMAGE)
for k in (1, 3):
    case(f"accuracy_{k}", lambda p, x, y, k=k: p.static.accuracy(x, y, k), f("40", 6), ints("40", 1, high=6))
for reduce in ("assign", "add", "mul"):
    case(f"put_along_axis_{reduce}", top("put_along_axis", 1, reduce), f(3, 5), ints(3, 4, high=5), f(3, 4))
for mode in ("reflect", "replicate", "circular", "constant"):
    case(f"pad_image_{mode}", nn("pad", [1, 2, 3, 0], mode), IMAGE)
for mode, padding in (("bilinear", "zeros"), ("bilinear", "border"), ("nearest", "reflection")):
    case(
        f"grid_sample_{padding}",
        nn("grid_sample", mode, padding, False),
        IMAGE,
        f("2", "4", "5", 2),
        formats=PIR,
    )
