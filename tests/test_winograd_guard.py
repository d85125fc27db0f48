"""An output of a Winograd convolution depends only on the pixels in its window."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from oarlock import paddle
from oarlock.backends.cpu import products
from oarlock.backends.cpu.executable import CpuExecutable
from oarlock.backends.cpu.kernels.minimal_filtering import Cut
from oarlock.codegen.target import current
from oarlock.ir.graph import constant
from oarlock.ops.conv import conv2d
from tests.graphs import Compiled, kernels_of, noise, program

OUTLIERS = [1e4, -1e20, 3e38, np.inf, -np.inf, np.nan]


def convolve(x, weight, paddings, strides=(1, 1), dilations=(1, 1)):
    """The definition, in float64."""
    padded = np.pad(x.astype("float64"), [(0, 0), (0, 0), *((pad, pad) for pad in paddings)])
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(weight.shape[2:], dilations, strict=True)]
    windows = sliding_window_view(padded, spans, (2, 3))
    windows = windows[:, :, :: strides[0], :: strides[1], :: dilations[0], :: dilations[1]]
    with np.errstate(invalid="ignore"):
        return np.einsum("nchwyx,fcyx->nfhw", windows, weight.astype("float64"))


def assert_accurate_per_window(actual, x, weight, **options):
    """Each finite output is within 1e-4 of the scale of its own window, so an all-zero window gives exactly 0."""
    expected = convolve(x, weight, **options)
    is_finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~is_finite], expected[~is_finite])
    magnitudes = np.abs(np.nan_to_num(x, posinf=0, neginf=0)).max(1, keepdims=True)
    scale = convolve(magnitudes, np.ones((1, 1, *weight.shape[2:])), **options) * np.abs(weight).max()
    with np.errstate(invalid="ignore"):
        assert (np.abs(actual - expected) <= 1e-4 * scale)[is_finite].all()


def create_image(channel_count, seed):
    """Noise with a zero rectangle, a rectangle of tiny values and a few outliers, each in one channel."""
    rng = np.random.default_rng(seed)
    x = noise(2, channel_count, *rng.integers(14, 26, 2), seed=seed)
    for factor in (0, 1e-9):
        top, left = rng.integers(0, 10, 2)
        x[:, :, top : top + rng.integers(3, 15), left : left + rng.integers(3, 15)] *= factor
    for outlier in rng.choice(OUTLIERS, rng.integers(4)):
        x[tuple(rng.integers(0, x.shape))] = outlier
    return x


def trace_convolution(weight, **options):
    def function(x):
        return conv2d(x, constant(weight), **options)

    return program(function, (None, weight.shape[1], None, None)).trace()


def check_convolution(weight, target, example_count, **options):
    graph = trace_convolution(weight, **options)
    planned, fenced = CpuExecutable(graph, target), Compiled(graph, target)
    assert "Winograd" in kernels_of(planned)

    @settings(max_examples=example_count)
    @given(st.integers(0, 2**31))
    def check_image(seed):
        x = create_image(weight.shape[1], seed)
        (actual,) = planned.run([x], 2)
        assert_accurate_per_window(actual, x, weight, **options)
        np.testing.assert_array_equal(fenced.run_fenced([x], 1, seed % 2)[0], actual)

    check_image()


@pytest.mark.parametrize(("channel_count", "filter_count"), [(37, 71), (48, 24), (64, 4)])
def test_outliers_and_zeros_stay_in_their_windows(target, monkeypatch, channel_count, filter_count):
    monkeypatch.setattr(products, "winograd_cuts", lambda *layer: (Cut(4, 3, 1), Cut(4, 3, 1)))
    check_convolution(noise(filter_count, channel_count, 3, 3) / 20, target, 8, paddings=(1, 1))


@pytest.mark.parametrize("cut", [*Cut.options(7), *Cut.options(7, 2)], ids=str)
def test_every_cut_confines_outliers(monkeypatch, cut):
    monkeypatch.setattr(products, "winograd_cuts", lambda *layer: (Cut(3, 4, 2), cut))
    options = {"strides": (1, cut.stride), "dilations": (1, 1) if cut.stride > 1 else (3, 2)}
    check_convolution(noise(19, 16, 5, 7) / 20, current(), 5, paddings=(2, 3), **options)


def test_eager_convolution_and_its_gradient_confine_outliers():
    weight, image, gradient = noise(32, 32, 3, 3) / 20, noise(1, 32, 40, 40), noise(1, 32, 40, 40, seed=1)
    for array in (image, gradient):
        array[:, :, 9:22, 13:30], array[0, 5, 30, 31], array[0, 7, 2, 3] = 0, -1e20, np.inf
    x = paddle.to_tensor(image, stop_gradient=False)
    y = paddle.nn.functional.conv2d(x, paddle.to_tensor(weight), padding=1)
    y.backward(paddle.to_tensor(gradient))
    assert_accurate_per_window(y.numpy(), image, weight, paddings=(1, 1))
    flipped = weight[:, :, ::-1, ::-1].swapaxes(0, 1)
    assert_accurate_per_window(x.grad.numpy(), gradient, flipped, paddings=(1, 1))


def test_integer_filter_counts_a_mask_exactly():
    weight, mask = np.ones((64, 64, 3, 3), "float32"), (noise(1, 64, 30, 30) > 0).astype("float32")
    (counts,) = CpuExecutable(trace_convolution(weight, paddings=(1, 1)), current()).run([mask], 1)
    np.testing.assert_array_equal(counts, convolve(mask, weight, (1, 1)))


def test_infinite_weight_gives_signed_infinities():
    weight, x = noise(64, 64, 3, 3), noise(1, 64, 30, 30)
    weight[3, 5, 1, 2] = np.inf
    (actual,) = CpuExecutable(trace_convolution(weight, paddings=(0, 0)), current()).run([x], 1)
    np.testing.assert_array_equal(actual[:, 3], convolve(x, weight, (0, 0))[:, 3])
