"""`paddle.nn.utils`: weights that are computed before each call, and work on many parameters at once."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from oarlock.errors import AssertedError, InputError, UnsupportedError
from oarlock.ir.graph import Value
from oarlock.ir.guards import need
from oarlock.ops.elementwise import clip, sqrt, square
from oarlock.ops.linalg import matmul
from oarlock.ops.maths import isfinite
from oarlock.ops.movement import concat, stack
from oarlock.ops.reductions import reduce_sum, vector_norm
from oarlock.ops.reshaping import along, reshape
from oarlock.paddle.autograd import no_grad
from oarlock.paddle.missing import lazily
from oarlock.paddle.nn.functional.norm import as_rows, normalize
from oarlock.paddle.nn.functional.norm import spectral_norm as _divided
from oarlock.paddle.nn.initializer import Normal
from oarlock.paddle.nn.layer.common import Linear
from oarlock.paddle.nn.layer.conv import _ConvTranspose
from oarlock.paddle.static.programs import default_startup_program
from oarlock.paddle.tensor.classes import Tensor
from oarlock.paddle.tensor.creation import overwrite, to_tensor
from oarlock.paddle.writing import rebind_data
from oarlock.runtime.dispatch import Mode, apply, is_tensor

__getattr__ = lazily(__name__)


class _Computed:
    """A hook that sets one of its layer's weights."""

    def __init__(self, layer: Any, name: str, dim: int) -> None:
        if self.on(layer, name):
            raise RuntimeError(f"{name!r} already has a {type(self).__name__}")
        self.name, self.dim = name, dim

    @classmethod
    def on(cls, layer: Any, name: str) -> list[int]:
        return [
            key for key, hook in layer._forward_pre_hooks.items() if type(hook) is cls and hook.name == name
        ]

    def compute_weight(self, layer: Any) -> Any:
        raise NotImplementedError

    def __call__(self, layer: Any, inputs: object) -> None:
        vars(layer)[self.name] = self.compute_weight(layer)


def _lengths(weight: Value, dim: int) -> Value:
    """The norm of each slice along the axis, or for -1, of the whole."""
    return sqrt(
        (reduce_sum(square(weight)) if dim == -1 else reduce_sum(square(as_rows(weight, dim)), 1)) + 1e-12
    )


def _stretched(direction: Value, length: Value, dim: int) -> Value:
    factor = length / _lengths(direction, dim)
    return direction * (factor if dim == -1 else along(factor, dim, direction.ndim))


class WeightNorm(_Computed):
    def compute_weight(self, layer: Any) -> Any:
        return apply(
            _stretched, (getattr(layer, f"{self.name}_v"), getattr(layer, f"{self.name}_g"), self.dim)
        )


def _add_from(layer: Any, name: str, source: Any, function: Callable[[Any], Any] = lambda x: x) -> None:
    """A new parameter, whose first value is a function of another's."""
    value = function(source)
    parameter = layer.add_parameter(name, layer.create_parameter(value.shape, dtype=value.dtype))
    if isinstance(parameter, Tensor):
        overwrite(parameter.detach(), value.detach())
    else:
        startup = default_startup_program().initializers
        first = startup[source.name] = functools.cache(startup[source.name])
        startup[parameter.name] = lambda: function(Tensor.of(first()))._array


def _need_eager(what: str) -> None:
    if Mode.static:
        raise UnsupportedError(f"{what} is for layers that are made in eager mode")


def weight_norm(layer: Any, name: str = "weight", dim: int | None = 0) -> Any:
    """The weight becomes a direction, NAME_v, times a length, NAME_g (Salimans and Kingma, 2016)."""
    hook, weight = WeightNorm(layer, name, -1 if dim is None else dim), getattr(layer, name)
    if not -weight.ndim <= hook.dim < weight.ndim:
        raise AssertedError(f"shape {weight.shape} has no axis {dim}")
    hook.dim = hook.dim if hook.dim == -1 else hook.dim % weight.ndim
    delattr(layer, name)
    _add_from(layer, f"{name}_v", weight)
    _add_from(layer, f"{name}_g", weight, lambda x: apply(_lengths, (x, hook.dim)))
    layer.register_forward_pre_hook(hook)
    hook(layer, ())
    return layer


def remove_weight_norm(layer: Any, name: str = "weight") -> Any:
    _need_eager("remove_weight_norm")
    if not (keys := WeightNorm.on(layer, name)):
        raise InputError(f"{name!r} of {type(layer).__name__} has no weight norm")
    weight = layer._forward_pre_hooks.pop(keys[0]).compute_weight(layer)
    for suffix in ("", "_v", "_g"):
        delattr(layer, name + suffix)
    _add_from(layer, name, weight)
    return layer


def _iterated(weight: Value, u: Value, dim: int, rounds: int, eps: float) -> tuple[Value, Value]:
    matrix = as_rows(weight, dim)
    for _ in range(rounds):
        v = normalize(matmul(u, matrix), axis=0, epsilon=eps)
        u = normalize(matmul(matrix, v), axis=0, epsilon=eps)
    return u, v


class SpectralNorm(_Computed):
    rounds: int
    eps: float

    def compute_weight(self, layer: Any) -> Any:
        weight, *vectors = (getattr(layer, f"{self.name}_{suffix}") for suffix in ("orig", "u", "v"))
        if layer.training:
            with no_grad():
                better = apply(_iterated, (weight, vectors[0], self.dim, self.rounds, self.eps))
                for kept, new in zip(vectors, better, strict=True):
                    overwrite(kept, new)
            vectors = better
        return _divided(weight, *vectors, self.dim, 0, self.eps)


def spectral_norm(
    layer: Any, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> Any:
    """The weight, kept as NAME_orig, is divided by its largest singular value (Miyato et al., 2018)."""
    _need_eager("spectral_norm")
    need(n_power_iterations > 0, "n_power_iterations must be positive, got {}", n_power_iterations)
    hook = SpectralNorm(layer, name, int(isinstance(layer, Linear | _ConvTranspose)) if dim is None else dim)
    hook.rounds, hook.eps, weight = n_power_iterations, eps, layer._parameters.pop(name)
    layer.add_parameter(f"{name}_orig", weight)
    for suffix, size in (("u", weight.shape[hook.dim]), ("v", weight.size // weight.shape[hook.dim])):
        vector = layer.create_parameter([size], dtype=weight.dtype)
        Normal()(vector)
        layer.register_buffer(f"{name}_{suffix}", normalize(vector.detach(), axis=0, epsilon=eps))
    vars(layer)[name] = weight * 1
    layer.register_forward_pre_hook(hook)
    return layer


def _joined(parts: Sequence[Value]) -> Value:
    return concat([reshape.to(part, (part.size,)) for part in parts])


def parameters_to_vector(parameters: Iterable[Any], name: str | None = None) -> Any:
    vector = apply(_joined, ([parameter.detach() for parameter in parameters],))
    vector.stop_gradient = False
    return vector


def vector_to_parameters(vec: Any, parameters: Iterable[Any], name: str | None = None) -> None:
    """Elements beyond the parameters' are left over."""
    parameters, start = list(parameters), 0
    need(vec.ndim == 1, "the vector must have one axis, got shape {}", vec.shape, error=AssertedError)
    total = sum(parameter.size for parameter in parameters)
    need(total <= vec.size, "the parameters need {} elements, got {}", total, vec.size)
    for parameter in parameters:
        part = vec.detach()[start : (start := start + parameter.size)]
        rebind_data(parameter, part.reshape(parameter.shape).clone())


def _gradients(parameters: Any) -> list[Any]:
    return [
        x.grad.detach() for x in ([parameters] if is_tensor(parameters) else parameters) if x.grad is not None
    ]


def _total_norm(norms: Sequence[Value], order: float) -> tuple[Value, Value]:
    total = vector_norm(stack(norms), order)
    return total, isfinite(total)


def _shrunk(gradient: Value, total: Value, limit: float) -> Value:
    return gradient * clip(limit / (total + 1e-6), max=1)


def clip_grad_norm_(
    parameters: Any, max_norm: float, norm_type: float = 2.0, error_if_nonfinite: bool = False
) -> Any:
    """Gives the norm that all the gradients together had before."""
    need(norm_type in (0, 1, 2, math.inf), "norm_type must be 0, 1, 2 or inf, got {}", norm_type)
    gradients = _gradients(parameters)
    norms = [apply(vector_norm, (gradient, norm_type)) for gradient in gradients]
    total, finite = apply(_total_norm, (norms or [to_tensor(0.0)], norm_type))
    if error_if_nonfinite and not finite:
        raise RuntimeError(f"the gradients' norm is {float(total)}, so they cannot be clipped")
    for gradient in gradients:
        overwrite(gradient, apply(_shrunk, (gradient, total, float(max_norm))))
    return total


def clip_grad_value_(parameters: Any, clip_value: float) -> None:
    for gradient in _gradients(parameters):
        overwrite(gradient, apply(clip, (gradient, -float(clip_value), float(clip_value))))
