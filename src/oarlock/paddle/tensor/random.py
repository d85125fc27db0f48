"""Random tensors. After the same seed, most hold the numbers that Paddle draws on the CPU."""

from __future__ import annotations

import importlib
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from oarlock.errors import OperandTypeError
from oarlock.ir.dtypes import COMPLEX, FLOATS, INDICES, as_dtype, float64, int64, working
from oarlock.ir.graph import Value
from oarlock.ir.guards import need
from oarlock.ops import creation, randomness, rare
from oarlock.ops.arguments import Ints, Number, dims, need_type, round_to_float32
from oarlock.ops.complexes import as_complex
from oarlock.ops.elementwise import cast
from oarlock.ops.selection import broadcast_tensors
from oarlock.paddle.api import constant_api, public
from oarlock.paddle.dtypes import finfo, float_or, iinfo
from oarlock.paddle.writing import overwrite
from oarlock.runtime.dispatch import apply, is_tensor
from oarlock.runtime.routines import start_cold


def _generator() -> Any:
    """Imported late, since it compiles."""
    return importlib.import_module("oarlock.runtime.generator").default


@public
def seed(seed: int) -> Any:
    start_cold()
    return _generator().manual_seed(seed)


manual_seed = seed


@public
def get_rng_state(device: str | None = None) -> list[Any]:
    need(device in (None, "cpu"), "random numbers are drawn on the cpu, not on {}", device)
    return [_generator().get_state()]


@public
def set_rng_state(state_list: Sequence[Any], device: str | None = None) -> None:
    need(device in (None, "cpu") and len(state_list) == 1, "there is one generator, on the cpu")
    _generator().set_state(state_list[0])


@public
def get_cuda_rng_state() -> list[Any]:
    """No device has a generator of its own."""
    return []


@public
def set_cuda_rng_state(state_list: Sequence[Any]) -> None:
    need(len(state_list) == 0, "no device has a generator of its own, got {} states", len(state_list))


def _parts(shape: Ints, dtype: object) -> tuple[Ints, str]:
    return (*dims(shape), 2), "float32" if as_dtype(dtype).itemsize == 8 else "float64"


@constant_api
def _uniform(shape: Ints, dtype: object, min: Number, max: Number, seed: int) -> Value:
    if as_dtype(dtype) in COMPLEX:
        return as_complex(randomness.uniform(*_parts(shape, dtype), min, max, seed))
    return randomness.uniform(shape, dtype, min, max, seed)


@constant_api
def _gaussian(shape: Ints, dtype: object, mean: complex, std: float, seed: int) -> Value:
    if isinstance(mean, complex):
        need(as_dtype(dtype) in COMPLEX, "a complex mean needs a complex type", error=OperandTypeError)
        need(mean.real == mean.imag, "a complex mean must have equal parts, got {}", mean)
    if as_dtype(dtype) in COMPLEX:
        pairs, part = _parts(shape, dtype)
        return as_complex(randomness.gaussian(pairs, mean.real, std / math.sqrt(2), seed, part))
    return randomness.gaussian(shape, mean.real, std, seed, dtype)


def _shape_of(x: Any) -> Any:
    return x.shape if -1 not in x.shape else apply(creation.shape64, (x,))


def _type_of(x: Any, dtype: object) -> object:
    return x.dtype if dtype is None else dtype


@public
def uniform(shape: Ints, dtype: object = None, min: Number = 0.0, max: Number = 1.0, seed: int = 0) -> Any:
    return _uniform(shape, float_or(dtype), min, max, seed)


@partial(public, sizes_from=0)
def rand(shape: Ints, dtype: object = None) -> Any:
    return _uniform(shape, float_or(dtype), 0.0, 1.0, 0)


@public
def gaussian(shape: Ints, mean: complex = 0.0, std: float = 1.0, seed: int = 0, dtype: object = None) -> Any:
    return _gaussian(shape, float_or(dtype), mean, std, seed)


@partial(public, sizes_from=0)
def randn(shape: Ints, dtype: object = None) -> Any:
    return gaussian(shape, dtype=dtype)


standard_normal = randn


@public
def rand_like(input: Any, *, dtype: object = None) -> Any:
    return uniform(_shape_of(input), _type_of(input, dtype))


@public
def randn_like(x: Any, dtype: object = None) -> Any:
    return gaussian(_shape_of(x), dtype=_type_of(x, dtype))


@public
def normal(mean: Any = 0.0, std: Any = 1.0, shape: Ints | None = None) -> Any:
    if not is_tensor(mean) and not is_tensor(std):
        return gaussian(shape, mean, std, dtype="complex64" if isinstance(mean, complex) else None)
    if is_tensor(mean) and is_tensor(std):
        std = (std if mean.is_complex() else std.astype(mean.dtype)).reshape(_shape_of(mean))
    dtype = "complex64" if isinstance(mean, complex) else None
    return randn_like(mean if is_tensor(mean) else std, dtype) * std + mean


@public
def log_normal(mean: Any = 1.0, std: Any = 2.0, shape: Ints | None = None) -> Any:
    return normal(mean, std, shape).exp()


_randint = constant_api(randomness.randint)


@public
def randint(low: int = 0, high: int | None = None, shape: Ints = (1,), dtype: object = None) -> Any:
    need_type(Value((), element := int64 if dtype is None else as_dtype(dtype)), INDICES, "dtype")
    return _randint(*map(int, (0, low) if high is None else (low, high)), shape, element)


@public
def randint_like(x: Any, low: int = 0, high: int | None = None, dtype: object = None) -> Any:
    return randint(low, high, _shape_of(x)).astype(_type_of(x, dtype))


randperm = constant_api(randomness.randperm)


@constant_api
def bernoulli(x: Value, p: float | None = None) -> Value:
    need(p is None or 0 <= p <= 1, "p must lie in [0, 1], got {}", p)
    return randomness.bernoulli(x if p is None else creation.full_like(x, p))


@constant_api
def multinomial(x: Value, num_samples: int = 1, replacement: bool = False) -> Value:
    need_type(x, FLOATS, "x")
    need(x.ndim in (1, 2) and num_samples > 0, "x must have 1 or 2 axes, and num_samples be positive")
    return randomness.multinomial(cast(x, working(x.dtype)), num_samples, replacement)


def _sampled(law: str, *parameters: Value) -> Value:
    wide = broadcast_tensors([cast(parameter, float64) for parameter in parameters])
    return rare.sampled(*wide, randomness.draw("unit", wide[0].shape, float64), law=law)


@constant_api
def poisson(x: Value) -> Value:
    need_type(x, FLOATS, "x")
    return cast(_sampled("poisson", x), x.dtype)


@constant_api
def standard_gamma(x: Value) -> Value:
    need_type(x, FLOATS, "x")
    return cast(_sampled("standard_gamma", x), x.dtype)


@constant_api
def binomial(count: Value, prob: Value) -> Value:
    return cast(_sampled("binomial", count, prob), int64)


@public
def uniform_(x: Any, min: float = 0.0, max: float = 1.0, seed: int = 0) -> Any:
    return overwrite(x, uniform(_shape_of(x), x.dtype, min, max, seed))


@public
def normal_(x: Any, mean: complex = 0.0, std: float = 1.0) -> Any:
    return overwrite(x, gaussian(_shape_of(x), mean, std, dtype=x.dtype))


@public
def log_normal_(x: Any, mean: float = 1.0, std: float = 2.0) -> Any:
    return overwrite(x, gaussian(_shape_of(x), mean, std, dtype=x.dtype).exp())


@public
def bernoulli_(x: Any, p: Any = 0.5) -> Any:
    return overwrite(x, (rand_like(x) < p).astype(x.dtype))


@public
def exponential_(x: Any, lam: float = 1.0) -> Any:
    need(lam > 0, "lam must be positive, got {}", lam)
    return overwrite(x, (-rand_like(x)).log1p() / -round_to_float32(lam))


@public
def cauchy_(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    """As in Paddle, the angle comes from a normal number. Taken modulo a half turn, that is all but uniform."""
    return overwrite(x, ((randn_like(x) - 0.5) * math.pi).tan() * scale + loc)


@public
def geometric_(x: Any, probs: Any) -> Any:
    """As in Paddle, the results are not rounded to whole trials."""
    rate = (-probs).log1p().astype(x.dtype) if is_tensor(probs) else math.log1p(-probs)
    return overwrite(x, uniform(_shape_of(x), x.dtype, vars(finfo(x.dtype))["tiny"]).log() / rate)


@public
def random_(x: Any, from_: int = 0, to: int | None = None) -> Any:
    if to is None and from_ == 0:
        to = round(2 / vars(finfo(x.dtype))["eps"]) if x.is_floating_point() else vars(iinfo(x.dtype))["max"]
    return overwrite(x, randint_like(x, from_, to))
