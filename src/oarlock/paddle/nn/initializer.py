"""First values for parameters."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from oarlock.errors import AssertedError, InputError, OperandTypeError
from oarlock.ir.dims import Evaluator
from oarlock.ir.dtypes import Array, DType, as_dtype, working
from oarlock.ir.graph import Value
from oarlock.ops import randomness
from oarlock.ops.base import interpret
from oarlock.paddle.missing import also_named, lazily
from oarlock.paddle.pir_utils import Eager
from oarlock.paddle.static.programs import default_startup_program
from oarlock.paddle.tensor.classes import Tensor
from oarlock.paddle.tensor.creation import as_array
from oarlock.paddle.writing import overwrite_data, rebind_data
from oarlock.runtime.dispatch import Mode, apply

Shape = tuple[int, ...]
__getattr__ = lazily(__name__)


class Initializer:
    """Calling one fills a tensor. For a static parameter, the startup program does the filling."""

    _writes_in_place = False
    """Whether a pending backward pass reads a parameter's new elements, as it does in Paddle."""

    def __call__(self, param: Any, block: object = None) -> None:
        self.forward(param, block)

    def forward(self, param: Any, block: object = None) -> None:
        shape, dtype = tuple(param.shape), as_dtype(param.dtype)

        def first_value() -> Array:
            return np.asarray(self.draw(shape, dtype)).astype(dtype, order="C", copy=True)

        if isinstance(param, Tensor) and param.persistable and not self._writes_in_place:
            rebind_data(param, Tensor.of(first_value()))
        elif isinstance(param, Tensor):
            overwrite_data(param.detach(), Tensor.of(first_value()))
        else:
            default_startup_program().initializers[param.name] = first_value

    def draw(self, shape: Shape, dtype: DType) -> Array:
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def _compute_fans(self, var: Any) -> tuple[int, int]:
        return fans(tuple(var.shape))


def fans(shape: Shape) -> tuple[int, int]:
    """The inputs and the outputs that each weight meets. A matrix is [in, out], and a filter [out, in, ...]."""
    if len(shape) <= 2:
        return (shape[0], shape[-1]) if shape else (1, 1)
    return shape[1] * math.prod(shape[2:]), shape[0] * math.prod(shape[2:])


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    slope = 0.01 if param is None else float(param)
    gains = {"tanh": 5 / 3, "relu": math.sqrt(2), "leaky_relu": math.sqrt(2 / (1 + slope**2)), "selu": 0.75}
    convolutions = (
        name.format(n) for n in "123" for name in ("conv{}d", "conv{}d_transpose", "conv_transpose{}d")
    )
    gains |= dict.fromkeys(("sigmoid", "linear", *convolutions), 1)
    if nonlinearity not in gains:
        raise InputError(f"the nonlinearity must be one of {', '.join(gains)}, got {nonlinearity!r}")
    return gains[nonlinearity]


class Constant(Initializer):
    _writes_in_place = True

    def __init__(self, value: float = 0.0) -> None:
        if value is None:
            raise InputError("Constant's value must not be None")
        self._value = value

    def draw(self, shape: Shape, dtype: DType) -> Array:
        return np.full(shape, float(self._value))


class Assign(Initializer):
    _writes_in_place = True

    def __init__(self, value: Any, name: str | None = None) -> None:
        if not isinstance(value, np.ndarray | list | tuple | Tensor):
            raise OperandTypeError(f"Assign takes an array, a list or a tensor, got {type(value).__name__}")
        self._value = as_array(value if isinstance(value, Tensor) else np.asarray(value))

    def forward(self, param: Any, block: object = None) -> None:
        if isinstance(param, Tensor) and tuple(param.shape) != self._value.shape:
            # As in Paddle, the value's shape wins.
            param._array = np.zeros(self._value.shape, param._array.dtype)
        super().forward(param, block)

    def draw(self, shape: Shape, dtype: DType) -> Array:
        return self._value.reshape(shape)


def _seed() -> int:
    """As in Paddle, a program that has a seed starts every initialiser from it."""
    return default_startup_program().random_seed if Mode.static else Eager.seed


def _drawn(numbers: Value) -> Array:
    """Through NumPy, since code compiled for one parameter would run once."""
    return interpret([numbers], {}, Evaluator({}))[0]


class Uniform(Initializer):
    def __init__(self, low: float = -1.0, high: float = 1.0, name: str | None = None) -> None:
        if high < low:
            raise AssertedError(f"high must not be below low, got {high} and {low}")
        self._low, self._high = low, high

    def draw(self, shape: Shape, dtype: DType) -> Array:
        return _drawn(randomness.uniform(shape, dtype, self._low, self._high, _seed()))


class Normal(Initializer):
    def __init__(self, mean: float = 0.0, std: float = 1.0, name: str | None = None) -> None:
        # Paddle passes both as float32, whatever the type.
        self._mean, self._std_dev = float(np.float32(mean)), float(np.float32(std))

    def draw(self, shape: Shape, dtype: DType) -> Array:
        return _drawn(randomness.gaussian(shape, self._mean, self._std_dev, _seed(), dtype))


class TruncatedNormal(Normal):
    """The limits `a` and `b` are values, not numbers of deviations."""

    def __init__(
        self, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0, name: str | None = None
    ) -> None:
        super().__init__(mean, std)
        self._a, self._b = a, b

    def draw(self, shape: Shape, dtype: DType) -> Array:
        # NumPy has no inverse error function, so a large parameter is worth a compiled call.
        unit = Tensor.of(Uniform(0, 1).draw((math.prod(shape),), working(dtype)))
        drawn: Array = apply(randomness.truncated, (unit, self._mean, self._std_dev, self._a, self._b))._array
        return drawn.reshape(shape)


class _Scaled(Initializer):
    """Draws around 0, with a deviation that the shape decides."""

    uniform = False

    def deviation(self, fan_in: int, fan_out: int) -> float:
        raise NotImplementedError

    def draw(self, shape: Shape, dtype: DType) -> Array:
        spread = self.deviation(*fans(shape)) if all(shape) else 0.0
        limit = abs(spread) * math.sqrt(3)
        return (Uniform(-limit, limit) if self.uniform else Normal(0, abs(spread))).draw(shape, dtype)


class _Xavier(_Scaled):
    def __init__(
        self,
        fan_in: float | None = None,
        fan_out: float | None = None,
        gain: float = 1.0,
        name: str | None = None,
    ) -> None:
        self._fan_in, self._fan_out, self._gain = fan_in, fan_out, gain

    def deviation(self, fan_in: int, fan_out: int) -> float:
        if 0 in (self._fan_in, self._fan_out):
            return 0.0
        return self._gain * math.sqrt(2 / ((self._fan_in or fan_in) + (self._fan_out or fan_out)))


class _Kaiming(_Scaled):
    def __init__(
        self,
        fan_in: float | None = None,
        negative_slope: float = 0.0,
        nonlinearity: str = "relu",
        mode: str = "fan_in",
    ) -> None:
        if mode not in (("fan_in", "fan_out") if fan_in is None else ("fan_in",)):
            raise InputError(f"the mode must be fan_in, or fan_out with no fan_in given; got {mode!r}")
        self._fan_in, self._negative_slope, self._nonlinearity = fan_in, negative_slope, nonlinearity
        self._mode = mode

    def deviation(self, fan_in: int, fan_out: int) -> float:
        fan = fan_out if self._mode == "fan_out" else self._fan_in or fan_in
        return calculate_gain(self._nonlinearity, self._negative_slope) / math.sqrt(fan)


class XavierNormal(_Xavier): ...


class XavierUniform(_Xavier):
    uniform = True


class KaimingNormal(_Kaiming): ...


class KaimingUniform(_Kaiming):
    uniform = True


class Orthogonal(Initializer):
    def __init__(self, gain: float = 1.0, name: str | None = None) -> None:
        self._gain = gain

    def draw(self, shape: Shape, dtype: DType) -> Array:
        if len(shape) < 2:
            raise AssertedError(f"an orthogonal tensor needs at least 2 axes, got shape {list(shape)}")
        rows, columns = shape[0], math.prod(shape[1:])
        q, r = np.linalg.qr(Normal().draw((max(rows, columns), min(rows, columns)), working(dtype)))
        q *= np.sign(np.diag(r)) * self._gain
        return (q.T if rows < columns else q).reshape(shape)


class Dirac(Initializer):
    """A filter that passes each channel through."""

    def __init__(self, groups: int = 1, name: str | None = None) -> None:
        if not isinstance(groups, int) or groups < 1:
            raise AssertedError(f"groups must be a positive integer, got {groups!r}")
        self._groups = groups

    def draw(self, shape: Shape, dtype: DType) -> Array:
        if not 3 <= len(shape) <= 5 or shape[0] % self._groups:
            raise AssertedError(f"Dirac needs 3 to 5 axes, the first a multiple of groups; got {list(shape)}")
        filters = np.zeros(shape)
        passing = np.tile(np.eye(shape[0] // self._groups, shape[1]), (self._groups, 1))
        middle: tuple[Any, ...] = (..., *(size // 2 for size in shape[2:]))
        filters[middle] = passing
        return filters


class Bilinear(Initializer):
    """A filter with which a transposed convolution enlarges an image."""

    def draw(self, shape: Shape, dtype: DType) -> Array:
        if len(shape) != 4 or shape[2] != shape[3]:
            raise InputError(f"Bilinear needs 4 axes and a square window, got shape {list(shape)}")
        size, places = shape[3], np.arange(math.prod(shape))
        half = math.ceil(size / 2)
        centre = (2 * half - 1 - half % 2) / (2 * half)
        # Paddle does not round the row down.
        across, down = (1 - abs(place % size / half - centre) for place in (places, places / size))
        return np.reshape(across * down, shape)


_global: dict[bool, Initializer | None] = {}


def set_global_initializer(weight_init: Initializer | None, bias_init: Initializer | None = None) -> None:
    """These win over a layer's own defaults, and lose to a ParamAttr's."""
    if not all(isinstance(given, Initializer | None) for given in (weight_init, bias_init)):
        raise OperandTypeError(f"give initializers or None, got {weight_init!r} and {bias_init!r}")
    _global.update({False: weight_init, True: bias_init})


def global_initializer(is_bias: bool) -> Initializer | None:
    return _global.get(bool(is_bias))


also_named(__name__, "assign bilinear constant dirac initializer kaiming normal orthogonal uniform xavier")
