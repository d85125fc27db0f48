"""Seeded random graphs, compiled against the reference. OARLOCK_TEST_GRAPHS asks for more of them."""

import os
import random

import numpy as np
import pytest

from oarlock.backends.cpu import chaining
from oarlock.ir.graph import constant
from oarlock.ops import activations, creation, elementwise, indexing, movement, norms, reductions, reshaping
from oarlock.ops.autodiff import pull_back
from oarlock.ops.conv import conv2d, conv2d_transpose
from oarlock.ops.interpolate import interpolate
from oarlock.ops.linalg import matmul
from oarlock.ops.pool import pool2d
from tests.graphs import check, model, noise, target_named, weights

CHANNELS = [1, 3, 4, 8, 12, 16, 17, 32, 40]


class Maker:
    """Each method takes an [N, C, H, W] value with a known channel count, and gives another."""

    def __init__(self, seed, x):
        self.random, self.values = random.Random(seed), [x]
        self.pick = self.random.choice

    def grow(self):
        steps = [getattr(self, name) for name in vars(Maker) if name.startswith("step_")]
        steps += [self.step_convolve] * 8 + [self.step_affine, self.step_residual] * 2
        for _ in range(self.random.randint(2, 10)):
            x = self.values[-1] if self.random.random() < 0.85 else self.pick(self.values)
            self.values.append(self.pick(steps)(x))
        return self.values[-1], self.pick([self.values[-1], self.pick(self.values)])

    def weights(self, *shape):
        return weights(*shape, seed=self.random.randrange(1000))

    def twin(self, x, axes=(0, 1, 2, 3)):
        return self.pick(
            [v for v in [x, *self.values] if all(v.shape[axis] == x.shape[axis] for axis in axes)]
        )

    def step_convolve(self, x):
        channels, size = x.shape[1], self.pick([(1, 1), (1, 1), (3, 3), (3, 3), (5, 5), (1, 3), (2, 2)])
        groups = self.pick([1, 1, 1, channels, 2 - channels % 2])
        filters = channels if groups == channels > 1 else self.pick(CHANNELS) * groups
        dilation = self.pick([1, 1, 1, 2])
        return conv2d(
            x,
            self.weights(filters, channels // groups, *size),
            self.pick([None, self.weights(filters)]),
            strides=self.pick([1, 1, 1, 2, (2, 1)]),
            paddings=[side // 2 * dilation for side in size],
            dilations=dilation,
            groups=groups,
        )

    def step_deconvolve(self, x):
        size = self.pick([2, 2, 3])
        return conv2d_transpose(x, self.weights(x.shape[1], self.pick(CHANNELS), size, size), strides=2)

    def step_affine(self, x):
        def number():
            return self.pick([self.random.uniform(-2, 2), self.weights(x.shape[1], 1, 1)])

        return self.pick([lambda: x * number(), lambda: x + number(), lambda: number() * x + number()])()

    def step_activate(self, x):
        return self.pick([activations.relu, activations.hardswish, activations.gelu, elementwise.tanh])(x)

    def step_residual(self, x):
        return self.pick([elementwise.add, elementwise.subtract, elementwise.maximum])(x, self.twin(x))

    def step_gate(self, x):
        return x * elementwise.sigmoid(
            reductions.mean(x, self.pick([(2, 3), (2, 3), (1,), (0,)]), keepdim=True)
        )

    def step_join(self, x):
        axis = self.pick([1, 1, 1, 0, 2, 3])
        others = [other for other in range(4) if other != axis]
        return movement.concat([x, self.twin(x, others), self.twin(x, others)][: self.pick([2, 3])], axis)

    def step_cut(self, x):
        if x.shape[1] > 1 and self.pick([True, False]):
            return self.pick(movement.split(x, [x.shape[1] // 2, -1], axis=1))
        return movement.strided_slice(
            x, [self.pick([0, 2, 3])], *self.pick([(0, 2**31, 2), (-1, -(2**31), -1), (0, 3, 1)])
        )

    def step_pool(self, x):
        return pool2d(x, 3, self.pick([1, 2]), (1, 1), pooling_type=self.pick(["max", "avg"]))

    def step_resize(self, x):
        method, scale = self.pick([("nearest", (2, 2)), ("nearest", (3, 1)), ("bilinear", (1.5, 2))])
        return interpolate(x, scale=scale, interp_method=method, align_corners=False)

    def step_rearrange(self, x):
        n, c, h, w = x.shape
        if c % 2 == 0 and self.pick([True, False]):
            halves = reshaping.reshape.to(x, (n, 2, c // 2, h, w))
            return reshaping.reshape.to(reshaping.transpose(halves, (0, 2, 1, 3, 4)), x.shape)
        swapped = reshaping.transpose(x, self.pick([(0, 1, 3, 2), (2, 1, 0, 3)]))
        return self.pick([swapped, reshaping.reshape.to(swapped, x.shape), reshaping.flatten(x, 2, 2)])

    def step_normalize(self, x):
        return norms.softmax(x, self.random.randrange(4))

    def step_tokens(self, x):
        n, _, h, w = x.shape
        tokens = reshaping.transpose(reshaping.flatten(x, 2, 3), (0, 2, 1))
        tokens = matmul(tokens, self.weights(x.shape[1], width := self.pick(CHANNELS[3:]))) + self.weights(
            width
        )
        tokens = norms.layer_norm(tokens, self.weights(width), epsilon=0.1, begin_norm_axis=2)[0]
        return reshaping.reshape.to(reshaping.transpose(tokens, (0, 2, 1)), (n, width, h, w))

    def step_attend(self, x):
        return matmul(norms.softmax(matmul(x * 0.3, self.twin(x), transpose_y=True)), x)

    def step_select(self, x):
        return indexing.take(x, constant([self.random.randrange(x.shape[1]) for _ in range(5)]), 1)

    def step_count(self, x):
        return x + elementwise.cast(
            movement.narrow(creation.shape(x), 0, self.random.randrange(4), 1), "float32"
        )


@pytest.mark.parametrize("seed", range(int(os.environ.get("OARLOCK_TEST_GRAPHS", 120))))
def test_random_graph(seed, monkeypatch):
    chooser = random.Random(seed)
    if seed % 2:
        # Every chain that is legal then looks worthwhile.
        monkeypatch.setattr(chaining, "BARRIER", 1e12)
    channels = chooser.choice(CHANNELS)
    shapes = [
        (chooser.randint(1, 5), channels, chooser.randint(1, 24), chooser.randint(1, 24)) for _ in range(3)
    ]
    declared = (None, channels, None, None) if seed % 5 else shapes[0]

    def function(x):
        return Maker(seed, x).grow()

    feeds = [[noise(*shape)] for shape in (shapes if seed % 5 else shapes[:1])]
    target = target_named(chooser.choice(["native", "native", "wide"]))
    check(function, [declared], feeds, target, results=2, tolerance=1e-4)


@pytest.mark.parametrize("seed", range(int(os.environ.get("OARLOCK_TEST_GRAPHS", 120)) // 4))
def test_gradient_of_a_random_graph(seed):
    """The compiled gradient against the reference's, and that against a central difference along it."""
    x = noise(2, random.Random(seed).choice(CHANNELS), 5, 6, seed=seed)

    def loss(x):
        return [reductions.reduce_sum(elementwise.sin(Maker(seed, x).grow()[0]))]

    def gradient(x):
        return pull_back(loss, [x], loss(x), [constant(np.float32(1))], [0])[0]

    declared = (None, x.shape[1], None, None)
    check(gradient, [declared], [[x]], target_named("native"), tolerance=1e-3)
    slope, forward = model(gradient, declared, place="reference")(x), model(lambda x: loss(x)[0], declared)
    step = np.sign(slope) * np.float32(1e-3)
    assert forward(x + step) - forward(x - step) == pytest.approx(2 * (slope * step).sum(), rel=0.1, abs=2e-3)
