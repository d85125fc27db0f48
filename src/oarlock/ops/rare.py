"""Elementwise functions that no model spends time in. They have a NumPy reference and no kernel."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial

from oarlock.ir.dtypes import FLOATS, INTEGERS, Array, Types, float32, float64
from oarlock.ir.graph import TensorType, Value
from oarlock.ops.arguments import need_type
from oarlock.ops.base import Op
from oarlock.ops.elementwise import equal, exp, log, where
from oarlock.ops.maths import sign
from oarlock.ops.reshaping import broadcast, common_shape


class Rare(Op):
    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        slopes: Callable[..., Sequence[Value | None]] = lambda *values: (),
        types: Types = FLOATS,
    ) -> None:
        """`slopes` takes the result, the inputs and the attributes."""
        self.name, self.function, self.slopes, self.types = name, function, slopes, types
        super().__init__()

    def __call__(self, *inputs: Value, **attrs: Any) -> Value:
        return self.bind(*broadcast(*inputs), **attrs)

    def infer(self, first: Value, *others: Value, **attrs: Any) -> TensorType:
        need_type(first, self.types, "the input")
        for other in others:
            need_type(other, [first.dtype], "the second input, like the first,")
        return TensorType(common_shape(first.shape, *(other.shape for other in others)), first.dtype)

    def ref(self, *arrays: Array, **attrs: Any) -> Any:
        return self.function(*arrays, **attrs)

    def grad(self, g: Value, *values: Value, **attrs: Any) -> list[Value | None]:
        return [slope and g * slope for slope in self.slopes(*values, **attrs)]


_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}
_SHIFT = 16
"""From here on, Stirling's series with those numbers is as exact as float64."""


def _lgamma(x: Array) -> Any:
    x = x.astype(float64)
    near = np.where(x < 0, 1 - x, x)
    far = near + _SHIFT
    series = sum(number / (k * (k - 1)) / far ** (k - 1) for k, number in _BERNOULLI.items())
    value = (far - 0.5) * np.log(far) - far + math.log(2 * math.pi) / 2 + series
    value -= sum(np.log(near + step) for step in range(_SHIFT))
    value = np.where(x < 0, np.log(math.pi / np.abs(np.sin(math.pi * (x % 1)))) - value, value)
    return np.where(np.isinf(x), np.inf, np.where((x == 1) | (x == 2), 0, value))


def _polygamma(x: Array, n: int) -> Any:
    """A negative argument is reflected, through the cotangent's nth derivative."""
    x = x.astype(float64)
    near = np.where(x < 0, 1 - x, x)
    far = near + _SHIFT
    total = math.factorial(n - 1) / far**n if n else -np.log(far)
    total += math.factorial(n) * (
        0.5 / far ** (n + 1) + sum((near + step) ** -(n + 1) for step in range(_SHIFT))
    )
    total += sum(
        b * math.factorial(k + n - 1) / math.factorial(k) / far ** (k + n) for k, b in _BERNOULLI.items()
    )
    cotangent = Polynomial([0, math.pi])
    for _ in range(n):
        cotangent = cotangent.deriv() * Polynomial([-math.pi, 0, -math.pi])
    reflected = np.where(
        x % 1 == 0, np.inf if n else np.nan, -total - cotangent(1 / np.tan(math.pi * (x % 1)))
    )
    return np.where(x < 0, reflected, total * (-1) ** (n + 1))


def _scaled_bessel(x: Array, order: int) -> Any:
    """I(x) / exp(|x|): the power series up to 25, and the asymptotic one beyond."""
    size = np.abs(x.astype(float64))
    near, far = np.minimum(size, 25), np.maximum(size, 25)
    rising = falling = np.ones_like(size)
    for k in range(60, 0, -1):
        rising = 1 + rising * near * near / (4 * k * (k + order))
    for k in range(24, 0, -1):
        falling = 1 + falling * ((2 * k - 1) ** 2 - 4 * order) / (8 * k * far)
    value = np.where(
        size < 25, rising * (near / 2) ** order * np.exp(-near), falling / np.sqrt(2 * math.pi * far)
    )
    return value * np.sign(x) ** order


def _upper_gamma(a: Array, x: Array) -> Any:
    """Regularised: a series below a + 1, and a continued fraction above. Both are summed from their far end."""
    a, x = a.astype(float64), x.astype(float64)
    series, fraction = np.ones_like(a * x), np.zeros_like(a * x)
    for k in range(200 + int(10 * min(np.nanmax(a, initial=0), 1e8) ** 0.5), 0, -1):
        series = 1 + series * x / (a + k)
        fraction = k * (a - k) / (x + 2 * k + 1 - a + fraction)
    factor = np.exp(a * np.log(x) - x - _lgamma(a))
    value = np.where(x < a + 1, 1 - factor * series / a, factor / (x + 1 - a + fraction))
    return np.where((a <= 0) | (x < 0), np.nan, np.where(np.isposinf(x), 0, value))


def _shift_right(x: Array, y: Array, arithmetic: bool) -> Any:
    bits = x if arithmetic else x.view(f"u{x.itemsize}")
    return (bits >> y.astype(bits.dtype)).view(x.dtype)


polygamma: Rare = Rare("polygamma", _polygamma, lambda y, x, n: [polygamma(x, n=n + 1)])
lgamma = Rare("lgamma", _lgamma, lambda y, x: [polygamma(x, n=0)])
i0e: Rare = Rare("i0e", lambda x: _scaled_bessel(x, 0), lambda y, x: [i1e(x) - sign(x) * y])
i1e: Rare = Rare(
    "i1e",
    lambda x: _scaled_bessel(x, 1),
    lambda y, x: [where(equal(x, 0), 0.5, i0e(x) - y * (sign(x) + 1 / x))],
)
gammaincc = Rare("gammaincc", _upper_gamma, lambda y, a, x: [None, -exp((a - 1) * log(x) - x - lgamma(a))])
nextafter = Rare("nextafter", np.nextafter, types=Types(float32.name, float64.name))
gcd, lcm = Rare("gcd", np.gcd, types=INTEGERS), Rare("lcm", np.lcm, types=INTEGERS)
shift_left = Rare("bitwise_left_shift", np.left_shift, types=INTEGERS)
shift_right = Rare("bitwise_right_shift", _shift_right, types=INTEGERS)


def _sampled(*parameters: Array, law: str) -> Any:
    """The last input holds random bits, which seed NumPy's generator."""
    *given, noise = np.broadcast_arrays(*parameters)
    generator = np.random.default_rng(noise.ravel()[:4].view(np.uint8))
    return getattr(generator, law)(*((given[0].astype(np.int64), given[1]) if law == "binomial" else given))


sampled = Rare("sampled", _sampled, lambda *values, law: ())
