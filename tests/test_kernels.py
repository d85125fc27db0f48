"""Each kernel against the NumPy reference, on every target, with sizes below, at and above its tiles."""

import math

import ml_dtypes
import numpy as np
import pytest

from oarlock.backends.common.kernels.reducing import Reduce
from oarlock.backends.cpu import products
from oarlock.backends.cpu.executable import CpuExecutable
from oarlock.backends.cpu.kernels.minimal_filtering import Cut
from oarlock.ir.dims import symbols_of
from oarlock.ir.graph import constant
from oarlock.ops import activations, creation, elementwise, indexing, movement, norms, ranking, reductions
from oarlock.ops.conv import conv2d, conv2d_transpose
from oarlock.ops.interpolate import interpolate
from oarlock.ops.linalg import matmul
from oarlock.ops.pool import pool2d
from oarlock.ops.reshaping import along, reshape, transpose
from tests.graphs import check, noise, program, weights

SIZES = [(1, 5, 5), (1, 6, 13), (2, 9, 8), (1, 7, 16), (3, 17, 29), (1, 5, 230), (0, 6, 6)]
LENGTHS = [1, 3, 4, 7, 8, 9, 16, 17, 33, 64, 65, 300]
FLOATS = ["float32", "float64", "float16", ml_dtypes.bfloat16]


def images(channels, sizes=SIZES):
    return [(None, channels, None, None)], [[noise(n, channels, h, w)] for n, h, w in sizes]


def layer(x, filters, size=1, **options):
    size = size if isinstance(size, tuple) else (size, size)
    weight = weights(filters, x.shape[1] // options.get("groups", 1), *size)
    return conv2d(x, weight, weights(filters), **options)


@pytest.mark.parametrize(
    ("kernel", "channels", "filters", "size", "options"),
    [
        ("Gemm", 5, 1, 1, {}),
        ("Gemm", 16, 16, 1, {}),
        ("Gemm", 19, 75, 1, {}),
        ("Gemm", 12, 30, 1, {"groups": 3}),
        ("Gemm", 520, 520, 1, {}),
        ("Gemm", 36, 4, 1, {}),
        ("Gemm", 64, 24, 1, {}),
        ("Gemm", 48, 16, 1, {"groups": 4}),
        ("TapGemm", 32, 32, 3, {"groups": 8, "paddings": (1, 1)}),
        ("TapGemm", 12, 48, 3, {"groups": 6, "strides": 2}),
        ("TapGemm", 28, 40, 3, {"strides": 2}),
        ("Winograd", 32, 48, 5, {"strides": 2, "paddings": (2, 2)}),
        ("TapGemm", 9, 21, 1, {"strides": 2}),
        ("TapGemm", 7, 35, (2, 3), {"strides": (2, 1), "paddings": (3, 0, 1, 4)}),
        ("TapGemm", 12, 18, 3, {"dilations": (2, 1), "groups": 2, "paddings": (1, 1)}),
        ("TapGemm", 6, 12, 3, {"groups": 6, "padding_algorithm": "SAME", "strides": 2}),
        ("LineGemm", 3, 16, 3, {"strides": 2, "paddings": (1, 1)}),
        ("LineGemm", 1, 37, (5, 4), {"paddings": (0, 6, 20, 2), "dilations": (1, 2)}),
        ("LineGemm", 4, 8, 4, {"strides": 4}),
        ("Depthwise", 3, 3, 3, {"groups": 3}),
        ("Depthwise", 32, 32, 5, {"groups": 32, "paddings": (2, 2)}),
        ("Depthwise", 21, 21, 3, {"groups": 21, "strides": 2, "padding_algorithm": "SAME"}),
        ("Depthwise", 16, 16, (3, 7), {"groups": 16, "dilations": 2, "paddings": (7, 6)}),
        ("Winograd", 32, 32, 3, {"paddings": (1, 1)}),
        ("Winograd", 37, 71, 3, {}),
        ("Winograd", 48, 48, 5, {"paddings": (2, 2)}),
        ("Winograd", 40, 48, 5, {"paddings": (6, 4), "dilations": (3, 2)}),
        ("Winograd", 32, 33, 3, {"paddings": (1, 7), "dilations": (1, 7)}),
        ("Winograd", 24, 40, 3, {"paddings": (2, 0, 3, 1)}),
    ],
)
def test_convolution(target, kernel, channels, filters, size, options):
    def function(x):
        return activations.relu(layer(x, filters, size, **options))

    assert kernel in check(function, *images(channels), target)


@pytest.mark.parametrize("cut", [*Cut.options(7), *Cut.options(7, 2), *Cut.options(7, 3)], ids=str)
def test_each_cut_of_a_winograd_window(target, cut, monkeypatch):
    monkeypatch.setattr(products, "winograd_cuts", lambda *layer: (Cut(3, 4, 2), cut))

    def function(x):
        return layer(activations.relu(layer(x, 21)), 50, (5, 7), paddings=(2, 3), strides=(1, cut.stride))

    assert "Winograd" in check(function, *images(8), target)


@pytest.mark.parametrize("dtype", FLOATS[1:])
def test_convolution_in_another_type_that_ends_as_float32(target, dtype):
    def function(x):
        return elementwise.cast(conv2d(x, elementwise.cast(weights(32, 32, 3, 3), dtype)), "float32")

    tolerance = 1e-6 if dtype == "float64" else 8e-3
    check(
        function,
        [((1, 32, 20, 20), dtype)],
        [[noise(1, 32, 20, 20, dtype=dtype)]],
        target,
        tolerance=tolerance,
    )


@pytest.mark.parametrize(("groups", "filters"), [(1, 21), (2, 6), (6, 6)])
def test_convolution_with_a_fed_filter(target, groups, filters):
    shape = (filters, 6 // groups, 3, 2)
    inputs, feeds = images(6)
    feeds = [[x, noise(*shape)] for (x,) in feeds]
    check(lambda x, w: conv2d(x, w, groups=groups, paddings=(1, 1)), [*inputs, shape], feeds, target)


def test_transposed_convolutions(target):
    def function(x):
        x = activations.relu(conv2d_transpose(x, weights(6, 10, 2, 2), weights(10), strides=2))
        x = elementwise.sigmoid(conv2d_transpose(x, weights(10, 3, 2, 2), weights(3), strides=2))
        return conv2d_transpose(x, weights(3, 2, 3, 3), strides=(2, 1), paddings=(1, 0))

    check(function, *images(6), target)


def inverted_residual(x):
    x = layer(x, 16, 3, strides=2, paddings=(1, 1))
    wide = activations.hardswish(layer(x, 48))
    x = x + layer(activations.relu(layer(wide, 48, 5, groups=48, paddings=(2, 2))), 16)
    return layer(pool2d(layer(x, 32, 3, strides=(1, 2), paddings=(1, 1)), 3, 2, (1, 1)), 20)


def joined_scales(x):
    x = layer(x, 16, 3, strides=2, paddings=(1, 1))
    doubled = interpolate(x, scale=(2, 2), interp_method="nearest", align_corners=False)
    return layer(movement.concat([doubled, doubled * 0.3], 1), 24, 3, paddings=(1, 1))


@pytest.mark.parametrize("function", [inverted_residual, joined_scales])
def test_chains(target, function):
    assert "Chain" in check(function, *images(3, [*SIZES, (1, 1, 1), (1, 131, 70), (3, 64, 11)]), target)


@pytest.mark.parametrize("kind", ["max", "avg"])
@pytest.mark.parametrize("channels", [3, 64, 77])
def test_pooling(target, kind, channels):
    def function(x):
        x = layer(x, channels)
        yield pool2d(x, (3, 2), 2, (1, 1), ceil_mode=True, exclusive=False, pooling_type=kind)
        yield pool2d(x, (4, 7), adaptive=True, pooling_type=kind)
        yield pool2d(x, 1, global_pooling=True, pooling_type=kind)

    assert "Pool" in check(function, *images(5), target, results=3)


@pytest.mark.parametrize("columns", [1, 8, 50, 130])
def test_matmul_with_constant_weights(target, columns):
    feeds = [[noise(2, rows, 13)] for rows in [0, *LENGTHS]]
    check(lambda x: activations.gelu(matmul(x, weights(13, columns))), [(None, None, 13)], feeds, target)


@pytest.mark.parametrize("columns", [3, 8, 24])
@pytest.mark.parametrize("depth", [44, None])
def test_matmul_with_few_columns(target, depth, columns):
    """A vector then holds two or four steps of each sum."""
    feeds = [[noise(rows, 44)] for rows in LENGTHS]
    check(lambda x: matmul(x, weights(44, columns)) + 1, [(None, depth)], feeds, target)


@pytest.mark.parametrize("dtype", [*FLOATS, "int64"])
def test_matmul_of_two_inputs(target, dtype):
    def function(x, y):
        return matmul(x, y, transpose_y=True)

    sizes = [(1, 1, 1), (5, 0, 3), (7, 3, 16), (13, 9, 17), (4, 33, 65), (30, 8, 130), (3, 3, 0)]
    feeds = [
        [(noise(2, 3, m, k) * 3).astype(dtype), (noise(2, 1, n, k) * 3).astype(dtype)] for m, k, n in sizes
    ]
    inputs = [((None, 3, None, None), dtype), ((None, 1, None, None), dtype)]
    check(function, inputs, feeds, target, tolerance=2e-5 if np.dtype(dtype).itemsize > 2 else 8e-3)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_lines(target, dtype):
    def function(x):
        return norms.softmax(x), norms.softmax(x, 1), norms.layer_norm(x, begin_norm_axis=2)[0]

    feeds = [[noise(2, 3, length, dtype=dtype) * 20 + 50] for length in [0, *LENGTHS, 9000]]
    assert {"Softmax", "Standardize"} <= set(
        check(function, [((None, None, None), dtype)], feeds, target, results=3)
    )


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32"])
@pytest.mark.parametrize("axes", [(0,), (2,), (0, 2), (0, 1, 2)])
def test_reductions(target, dtype, axes):
    def function(x):
        return [reductions.reduce(x, kind, axes) for kind in ("sum", "max", "min")]

    feeds = [[(noise(rows, 3, n) * 9).astype(dtype)] for n in LENGTHS for rows in (1, 300)]
    assert "Reduce" in check(
        function, [((None, 3, None), dtype)], feeds, target, 3, 1e-3 if dtype == "float16" else 2e-5
    )


def test_a_long_sum_keeps_its_precision(target):
    check(reductions.mean, [(None,)], [[np.full(3_000_000, 0.1, "float32")]], target, tolerance=1e-5)


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "float32", "int64"])
def test_copies(target, dtype):
    def function(x):
        yield transpose(x, (2, 0, 1))
        yield movement.concat([movement.flip(x, 2), x], 1)
        yield movement.strided_slice(x, [2], [1], [2**31], [3])
        yield reshape(transpose(x, (1, 0, 2)), [-1])

    feeds = [[(noise(rows, 3, n) * 50).astype(dtype)] for n in [0, *LENGTHS, 5000] for rows in (1, 70)]
    assert "Map" in check(function, [((None, 3, None), dtype)], feeds, target, results=4, tolerance=0)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_gathers(target, dtype):
    def function(x, index):
        line = reshape(index, [-1])
        return indexing.take(x, line), indexing.take(x, line, 1) + 1, indexing.take_along_axis(x, index, 0)

    random = np.random.default_rng(0)
    feeds = [[noise(n + 2, n), random.integers(-n, n, (3, n)).astype(dtype)] for n in LENGTHS]
    assert "Gather" in check(
        function, [(None, None), ((3, None), dtype)], feeds, target, results=3, tolerance=0
    )


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int64", "uint8"])
@pytest.mark.parametrize("largest", [True, False])
def test_top_k(target, dtype, largest):
    def function(x):
        return *ranking.top_k(x, 3, largest=largest), *ranking.top_k(x, x.shape[0], 0, largest)

    feeds = [[np.abs(noise(11, n + 2) * 4).round().astype(dtype)] for n in LENGTHS]
    if dtype.startswith("float"):
        feeds.append([np.resize(np.array([1, np.nan, -0.0, -np.inf, 0, np.inf, -3], dtype), (5, 9))])
    assert "TopK" in check(function, [((None, None), dtype)], feeds, target, results=4, tolerance=0)


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint8", "float32"])
def test_division(target, dtype):
    def function(x, y):
        return x / y, elementwise.floor_divide(x, y), elementwise.remainder(x, y)

    lowest = np.iinfo(dtype).min if "int" in dtype else -9
    x, y = (
        np.array(values).astype(dtype) for values in ([7, -7, 7, -7, 0, 6, lowest], [2, 2, -2, -2, 5, 3, -1])
    )
    check(function, [((None,), dtype)] * 2, [[x, y], [np.tile(x, 9), np.tile(y, 9)]], target, 3, tolerance=0)


def test_casts(target):
    types = ["bool", "uint8", "int32", "int64", "float64", "float16", "bfloat16"]
    x = np.float32(
        [0, -0.0, 0.9, -1.5, 255, 300, 65519, 65520, 1e-7, 3e9, -3e9, 1e19, np.inf, -np.inf, np.nan]
    )
    check(
        lambda x: [elementwise.cast(x, to) for to in types], [(None,)], [[x]], target, len(types), tolerance=0
    )


@pytest.mark.parametrize("dtype", FLOATS[2:])
def test_every_half_converts_exactly(target, dtype):
    every = np.arange(1 << 16).astype(np.uint16).view(dtype)
    between = np.random.default_rng(0).integers(0, 1 << 32, 1 << 16).astype(np.uint32).view(np.float32)

    def function(half, single):
        return elementwise.cast(half, "float32"), elementwise.cast(single, half.dtype)

    with np.errstate(invalid="ignore"):
        ties = (every[:-1].astype("float32") / 2 + every[1:].astype("float32") / 2).astype("float32")
        check(
            function, [((None,), dtype), (None,)], [[every, between], [every, ties]], target, 2, tolerance=0
        )


def test_special_values(target):
    functions = [activations.relu, activations.hardswish, elementwise.exp, elementwise.tanh, elementwise.erf]
    functions += [
        elementwise.sigmoid,
        lambda x: elementwise.maximum(x, 1.5),
        lambda x: elementwise.minimum(0.3, x),
    ]
    functions += [reductions.reduce_max, norms.softmax]
    x = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1e30, -1e30, 89, -104, 1])
    check(lambda x: [f(x) for f in functions], [(None,)], [[x], [x[1:]], [x[2:]]], target, len(functions))


@pytest.mark.parametrize(
    ("function", "exact", "ulps"),
    [
        (elementwise.exp, np.exp, 2),
        (elementwise.tanh, np.tanh, 3),
        (elementwise.erf, np.vectorize(math.erf), 3),
        (elementwise.sigmoid, lambda x: 1 / (1 + np.exp(-x)), 4),
    ],
)
def test_vector_maths(target, function, exact, ulps):
    sizes = np.concatenate([np.geomspace(1e-30, 87, 50_000), np.linspace(0, 6, 50_000)])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    (result,) = CpuExecutable(program(function, (None,)).trace(), target).run([x], 1)
    truth = exact(x.astype(np.float64))
    assert (np.abs(result - truth) / np.spacing(np.abs(truth).astype(np.float32))).max() <= ulps


@pytest.mark.parametrize("name", ["log", "sin", "cos"])
def test_logarithms_and_waves_over_every_size(target, name):
    turns = np.arange(1, 9000) * np.pi / 2
    sizes = np.concatenate(
        [np.geomspace(2e-38, 3e38, 50_000), np.linspace(0, 9, 50_000), turns, [np.inf, np.nan]]
    )
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    (result,) = CpuExecutable(program(getattr(elementwise, name), (None,)).trace(), target).run([x], 1)
    with np.errstate(all="ignore"):
        truth = getattr(np, name)(x.astype(np.float64)).astype(np.float32)
    finite = np.isfinite(truth)
    np.testing.assert_array_equal(result[~finite], truth[~finite])
    np.testing.assert_array_max_ulp(result[finite], truth[finite], 2)


def test_gelu(target):
    x = np.concatenate([np.linspace(-9, 9, 100_000), np.geomspace(1e-20, 1e20, 999)]).astype(np.float32)
    (result,) = CpuExecutable(program(activations.gelu, (None,)).trace(), target).run([x], 1)
    truth = x * np.vectorize(math.erfc)(-x.astype(np.float64) / math.sqrt(2)) / 2
    assert (np.abs(result - truth) <= 2.5e-7 * np.abs(x)).all()


def test_sizes_as_data(target):
    def function(x):
        counted = creation.iota(length=x.shape[1])
        return creation.shape(x), x + along(elementwise.cast(counted, "float32"), 1, 2), constant([1, 2])

    assert "Count" in check(function, [(None, None)], [[noise(2, n)] for n in (0, 1, 9)], target, results=3)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_linear_resizes(target, dtype):
    def function(x):
        planes = elementwise.cast(x, dtype)
        pixels = elementwise.cast(layer(x, 19), dtype)
        yield interpolate(planes, scale=(0.7, 1.5), align_corners=False, align_mode=0)
        yield interpolate(pixels, scale=(3, 2))
        yield activations.relu(interpolate(pixels, out_h=1, out_w=9, align_corners=False))

    assert "Blend" in check(function, *images(5), target, results=3)


@pytest.mark.parametrize(("groups", "channels"), [(2, 58), (3, 16), (4, 5)])
def test_channel_shuffles(target, groups, channels):
    def function(x):
        x = layer(x, groups * channels)
        n, _, height, width = x.shape
        mixed = transpose(reshape.to(x, (n, groups, channels, height, width)), (0, 2, 1, 3, 4))
        return layer(reshape.to(mixed, x.shape), 7)

    assert "Interleaving" in check(function, *images(5), target)


def test_two_planes_are_interleaved(target):
    feeds = [[noise(2, length)] for length in (0, *LENGTHS, 5000)]
    assert "Interleaving" in check(lambda x: transpose(x, (1, 0)), [(2, None)], feeds, target)


@pytest.mark.parametrize("channels", [8, 40])
def test_a_depthwise_layer_sums_its_own_rows(target, channels):
    def function(x):
        x = activations.hardswish(layer(layer(x, channels), channels, 3, groups=channels, paddings=(1, 1)))
        yield layer(x, channels, 3, groups=channels, strides=2)
        yield layer(x * elementwise.sigmoid(reductions.mean(x, (2, 3), True)), 5)

    check(function, *images(5), target, results=2)
    compiled = CpuExecutable(program(function, (None, 5, None, None), results=2).trace(), target)
    sources = [step.kernel.source for step in compiled.steps if isinstance(step.kernel, Reduce)]
    assert [len(symbols_of(source.shape)) for source in sources] == [2], "the width is summed already"
