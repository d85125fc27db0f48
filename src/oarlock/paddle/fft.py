"""`paddle.fft`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.errors import ShapeError
from oarlock.ir.dtypes import COMPLEX, working
from oarlock.ir.graph import Value
from oarlock.ir.guards import need
from oarlock.ops import fourier
from oarlock.ops.arguments import Ints, wrap_axes
from oarlock.ops.creation import iota
from oarlock.ops.elementwise import cast, where
from oarlock.ops.selection import roll
from oarlock.paddle.api import Function, api, public
from oarlock.paddle.dtypes import float_or, real
from oarlock.paddle.missing import lazily
from oarlock.runtime.dispatch import apply

__getattr__ = lazily(__name__)


def _transformed(x: Value, s: Any, axes: Any, norm: str, kind: str, forward: bool) -> Value:
    """`kind` says which side is real: `from` or `to`, with half a spectrum on the other, or `neither`."""
    for given in (s, axes):
        listed = isinstance(given, list | tuple) and all(isinstance(item, int) for item in given)
        need(
            given is None or (listed and 0 < len(given) <= x.ndim),
            "{} must be 1 to {} integers",
            given,
            x.ndim,
        )
    need(x.ndim > 0, "the input must not be 0-D")
    named = wrap_axes(range(-len(s or x.shape), 0) if axes is None else axes, x.ndim)
    need(
        s is None or (len(s) == len(named) and min(s) > 0),
        "axes {} need a positive size each, got {}",
        named,
        s,
    )
    x = cast(real(x), working(real(x).dtype))
    for axis, size in zip(named[:-1] if kind == "to" else named, s or (), strict=False):
        x = fourier.resized(x, axis, size)
    if kind == "to":
        return fourier.fft_c2r(x, named, norm, forward, s[-1] if s else 0)
    need(
        kind == "neither" or x.dtype not in COMPLEX,
        "the input must be real, got {}",
        x.dtype,
        error=ShapeError,
    )
    return fourier.fft_r2c(x, named, norm, forward, onesided=kind == "from")


def _family(name: str, kind: str, forward: bool) -> list[Function]:
    def one(x: Value, n: int | None = None, axis: int | None = -1, norm: str = "backward") -> Value:
        return _transformed(
            x, None if n is None else [n], [-1 if axis is None else axis], norm, kind, forward
        )

    def two(x: Value, s: Any = None, axes: Any = (-2, -1), norm: str = "backward") -> Value:
        for given in (s, axes):
            need(
                given is None or (isinstance(given, Sequence) and len(given) == 2), "{} must be a pair", given
            )
        need(x.ndim >= 2, "the input must have at least 2 axes, got shape {}", x.shape)
        return _transformed(x, s, axes, norm, kind, forward)

    def many(x: Value, s: Any = None, axes: Any = None, norm: str = "backward") -> Value:
        return _transformed(x, s, axes, norm, kind, forward)

    one.__name__, two.__name__, many.__name__ = name, f"{name}2", f"{name}n"
    return [api(one), api(two), api(many)]


fft, fft2, fftn = _family("fft", "neither", forward=True)
ifft, ifft2, ifftn = _family("ifft", "neither", forward=False)
rfft, rfft2, rfftn = _family("rfft", "from", forward=True)
irfft, irfft2, irfftn = _family("irfft", "to", forward=False)
hfft, hfft2, hfftn = _family("hfft", "to", forward=True)
ihfft, ihfft2, ihfftn = _family("ihfft", "from", forward=False)


def _frequencies(n: int, d: float, dtype: object, half: bool) -> Value:
    need(n * d != 0, "n and d must not be 0, got {} and {}", n, d)
    steps = iota(length=n // 2 + 1 if half else n)
    return cast(steps if half else where(steps < (n + 1) // 2, steps, steps - n), dtype) * (1 / (n * d))


@public
def fftfreq(n: int, d: float = 1.0, dtype: object = None) -> Any:
    return apply(_frequencies, (n, d, float_or(dtype), False))


@public
def rfftfreq(n: int, d: float = 1.0, dtype: object = None) -> Any:
    return apply(_frequencies, (n, d, float_or(dtype), True))


def _shifted(x: Value, axes: Ints | None, direction: int) -> Value:
    named = wrap_axes(range(x.ndim) if axes is None else axes, x.ndim)
    return roll(x, [x.shape[axis] // 2 * direction for axis in named], named) if x.ndim else x


@api
def fftshift(x: Value, axes: Ints | None = None) -> Value:
    return _shifted(x, axes, 1)


@api
def ifftshift(x: Value, axes: Ints | None = None) -> Value:
    return _shifted(x, axes, -1)
