"""Fourier transforms. The primitive takes real and imaginary parts apart, so any place can run it as products."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from oarlock.errors import UnsupportedError
from oarlock.ir.dims import Dim, product
from oarlock.ir.dtypes import Array, float32, float64, int64
from oarlock.ir.graph import TensorType, Value, constant
from oarlock.ir.guards import at_least, by_sign, need
from oarlock.ops.arguments import Ints, need_choice, need_type, wrap_axes
from oarlock.ops.base import Op, sizes
from oarlock.ops.complexes import imag, join, real
from oarlock.ops.elementwise import cast, sqrt
from oarlock.ops.linalg import matmul
from oarlock.ops.movement import concat, flip, narrow, pad_axis, stack, unbind
from oarlock.ops.reshaping import reshape
from oarlock.ops.samples import case, data
from oarlock.ops.selection import moved_back, moved_last
from oarlock.ops.spelling import Legacy, Pir, spelled

LONGEST_PRODUCT = 256
"""A longer axis, or one whose length varies, is left to NumPy."""


class Dft(Op):
    """Of [..., n, 2], where the last axis holds the two parts. It does not scale."""

    name = "dft"

    def infer(self, x: Value, *, forward: bool) -> TensorType:
        need_type(x, [float32, float64], "the input")
        need(at_least(x.shape[-2], 1), "a transform needs at least one point")
        return x.type

    def ref(self, x: Array, *, forward: bool) -> Array:
        points = np.ascontiguousarray(x).view(np.promote_types(x.dtype, np.complex64))[..., 0]
        spectrum = np.fft.fft(points) if forward else np.fft.ifft(points, norm="forward")
        return spectrum[..., None].view(spectrum.real.dtype)

    def decompose(self, x: Value, *, forward: bool) -> Value:
        length = x.shape[-2]
        if not isinstance(length, int) or length > LONGEST_PRODUCT:
            raise UnsupportedError(
                f"no kernel transforms more than {LONGEST_PRODUCT} points, or a varying number"
            )
        matrix = self.ref(np.eye(2 * length).reshape(-1, length, 2), forward=forward).reshape(2 * length, -1)
        rows = reshape.to(x, (product(x.shape[:-2]), 2 * length))
        return reshape.to(matmul(rows, constant(matrix, x.dtype)), x.shape)

    def grad(self, g: Value, y: Value, x: Value, *, forward: bool) -> Value:
        return self.bind(g, forward=not forward)


dft = Dft()


def _along(pairs: Value, axes: Sequence[int], forward: bool) -> Value:
    for axis in axes:
        last = axis, pairs.ndim - 1
        pairs = moved_back(dft.bind(moved_last(pairs, *last), forward=forward), *last)
    return pairs


def _scaled(x: Value, points: Dim, normalization: str, forward: bool) -> Value:
    need_choice(normalization, ("backward", "forward", "ortho"), "the norm")
    count = cast(sizes(points, int64), x.dtype)
    if normalization == "ortho":
        return x / sqrt(count)
    return x / count if forward == (normalization == "forward") else x


def _pairs(x: Value) -> Value:
    return stack([real(x), imag(x)], -1)


def fft_c2c(x: Value, axes: Ints, normalization: str, forward: bool) -> Value:
    named = wrap_axes(axes, x.ndim)
    points = product(x.shape[axis] for axis in named)
    return join(*unbind(_scaled(_along(_pairs(x), named, forward), points, normalization, forward), -1))


@spelled(Legacy("fft_r2c", x="X"), Pir("fft_r2c"), samples=[case(data(3, 6), [0, 1], "ortho", True, True)])
def fft_r2c(x: Value, axes: Ints, normalization: str, forward: bool, onesided: bool) -> Value:
    """With `onesided`, the last named axis keeps only what its other half mirrors."""
    *others, last = named = wrap_axes(axes, x.ndim)
    pairs = _along(_pairs(x), [last], forward)
    pairs = narrow(pairs, last, 0, x.shape[last] // 2 + 1) if onesided else pairs
    points = product(x.shape[axis] for axis in named)
    return join(*unbind(_scaled(_along(pairs, others, forward), points, normalization, forward), -1))


def fft_c2r(x: Value, axes: Ints, normalization: str, forward: bool, last_dim_size: Dim = 0) -> Value:
    *others, last = wrap_axes(axes, x.ndim)
    length = last_dim_size or 2 * (x.shape[last] - 1)
    need(at_least(length, 1), "a transform needs at least one point, got {}", length)
    half = _along(_pairs(resized(x, last, length // 2 + 1)), others, forward)
    mirrored = flip(narrow(half, last, 1, (length - 1) // 2), last) * constant([1, -1], half.dtype)
    signal = unbind(_along(concat([half, mirrored], last), [last], forward), -1)[0]
    return _scaled(signal, length * product(x.shape[axis] for axis in others), normalization, forward)


def resized(x: Value, axis: int, length: Dim) -> Value:
    """Cut, or padded with zeros."""
    kept = by_sign(x.shape[axis] - length, length, x.shape[axis])
    return pad_axis(narrow(x, axis, 0, kept), axis, 0, length - kept)
