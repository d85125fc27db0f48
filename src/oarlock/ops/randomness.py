"""Random tensors. After the same seed they hold the numbers that Paddle draws on the CPU."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from oarlock.errors import UnsupportedError
from oarlock.ir.dims import Dim, Shape
from oarlock.ir.dtypes import FLOATS, Array, DType, as_dtype, float32, int64, working
from oarlock.ir.graph import Node, TensorType, Value
from oarlock.ir.guards import need
from oarlock.ops.arguments import Ints, Number, dims, need_type, one_dim, round_to_float32
from oarlock.ops.base import Op
from oarlock.ops.elementwise import cast, clip, like
from oarlock.ops.maths import isfinite
from oarlock.ops.movement import narrow
from oarlock.ops.reductions import need_all, reduce_all, reduce_sum
from oarlock.ops.reshaping import need_sizes
from oarlock.ops.samples import case
from oarlock.ops.scans import cumsum
from oarlock.ops.searching import searchsorted
from oarlock.ops.special import erfinv
from oarlock.ops.spelling import Legacy, Pir, spelled


class Draw(Op):
    """New numbers for every run: `unit` in [0, 1), `normal`, `below` a bound, or a `permutation`.

    No place compiles it. A session draws the numbers, in the order of `turn`, and passes them as an input.
    With a seed other than 0, every run gets the same ones.
    """

    name = "draw"
    source: ClassVar[Callable[..., Array]]
    """Set by the runtime, which holds the generator."""
    _turns = itertools.count()

    def __call__(self, kind: str, shape: Shape, dtype: DType, seed: int = 0, bound: Dim = 0) -> Value:
        seed = operator.index(seed)
        return self.bind(kind=kind, shape=shape, dtype=dtype, seed=seed, bound=bound, turn=next(self._turns))

    def infer(self, *, shape: Shape, dtype: DType, **attrs: Any) -> TensorType:
        need_sizes(shape)
        return TensorType(shape, dtype)

    def ref(self, *, turn: int, **attrs: Any) -> Array:
        return Draw.source(**attrs)

    def _folded(self, node: Node) -> None:
        return None


draw = Draw()


def _floats(kind: str, shape: Ints, dtype: object, seed: int) -> Value:
    need_type(Value((), as_dtype(dtype)), FLOATS, "the result")
    return draw(kind, dims(shape), working(as_dtype(dtype)), seed)


def noise_like(x: Value, seed: int = 0) -> Value:
    """float32 in [0, 1)."""
    return draw("unit", x.shape, float32, seed)


_SHAPE = "ShapeTensor *ShapeTensorList shape"


@spelled(
    Legacy("uniform_random", shape=_SHAPE), Pir("uniform", "shape min max"), samples=[case([3, 4], 5, seed=3)]
)
def uniform(
    shape: Ints,
    dtype: object = "float32",
    min: Number = -1.0,
    max: Number = 1.0,
    seed: int = 0,
    diag_num: int = 0,
) -> Value:
    if diag_num:
        raise UnsupportedError("diag_num is not supported")
    unit = _floats("unit", shape, dtype, seed)
    low, high = like(round_to_float32(min), unit), like(round_to_float32(max), unit)
    return cast(unit * (high - low) + low, dtype)


@spelled(
    Legacy("gaussian_random", shape=_SHAPE), Pir("gaussian", "shape"), samples=[case([3, 5], 1.0, 2.0, 3, 5)]
)
def gaussian(
    shape: Ints, mean: float = 0.0, std: float = 1.0, seed: int = 0, dtype: object = "float32"
) -> Value:
    return cast(_floats("normal", shape, dtype, seed) * round_to_float32(std) + round_to_float32(mean), dtype)


def truncated_gaussian(
    shape: Ints,
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
    a: float = -2.0,
    b: float = 2.0,
    dtype: object = "float32",
) -> Value:
    """`a` and `b` bound the results themselves."""
    return cast(truncated(_floats("unit", shape, dtype, seed), mean, std, a, b), dtype)


def truncated(unit: Value, mean: float, std: float, a: float, b: float) -> Value:
    """Normal numbers within [a, b], from even ones in [0, 1)."""
    low, high = (like(math.erf((bound - mean) / std / math.sqrt(2)), unit) for bound in (a, b))
    return clip(erfinv(unit * (high - low) + low) * (math.sqrt(2) * std) + mean, a, b)


@spelled(Legacy("randint", shape=_SHAPE), Pir("randint", "shape"), samples=[case(-3, 9, [3, 4], 3, 5)])
def randint(low: int, high: int, shape: Ints, dtype: object = "int64", seed: int = 0) -> Value:
    need(low < high, "low must be less than high, got {} and {}", low, high)
    return cast(draw("below", dims(shape), int64, seed, high - low) + low, dtype)


def randperm(n: Ints, dtype: object = "int64") -> Value:
    return cast(draw("permutation", (one_dim(n, "n"),), int64), dtype)


def bernoulli(x: Value) -> Value:
    need_type(x, FLOATS, "the probabilities")
    return cast(draw("unit", x.shape, working(x.dtype)) <= cast(x, working(x.dtype)), x.dtype)


class Choose(Op):
    """For each chance in [0, 1), the index whose weight covers it. A chosen index has no weight afterwards."""

    name = "choose"

    def infer(self, weights: Value, chances: Value) -> TensorType:
        return TensorType(chances.shape, int64)

    def ref(self, weights: Array, chances: Array) -> Array:
        left, chosen = weights.copy(), np.empty(chances.shape, int64)
        for turn in range(chances.shape[-1]):
            bounds = left.cumsum(-1)
            chosen[..., turn] = (bounds / bounds[..., -1:] <= chances[..., turn, None]).sum(-1)
            np.put_along_axis(left, chosen[..., turn, None], 0, -1)
        return chosen


_choose = Choose()


def multinomial(x: Value, num_samples: int = 1, replacement: bool = False) -> Value:
    """Indices on the last axis, each as likely as its weight."""
    drawable = reduce_sum(x > 0, -1) >= (1 if replacement else num_samples)
    sound = reduce_all((x >= 0) * isfinite(x)) * drawable
    need_all(sound, "weights must be finite and not negative, and each draw needs a positive one")
    chances = draw("unit", (*x.shape[:-1], num_samples), x.dtype)
    if not replacement and num_samples > 1:
        return _choose.bind(x, chances)
    bounds = cumsum(x)
    return searchsorted(bounds / narrow(bounds, x.ndim - 1, x.shape[-1] - 1, 1), chances, right=True)
