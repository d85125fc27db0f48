"""The optimisers' rules. Each takes a parameter, its gradient, the rate and its state, and gives the new parameter
and state."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.ir.dtypes import float32, float64, working
from oarlock.ir.graph import Value, constant
from oarlock.ops.arguments import Number
from oarlock.ops.elementwise import (
    absolute,
    cast,
    clip,
    equal,
    like,
    maximum,
    minimum,
    power,
    remainder,
    sqrt,
    where,
)
from oarlock.ops.reductions import reduce_any, reduce_sum
from oarlock.ops.reshaping import reshape

Rule = Callable[..., Sequence[Value]]


def _sign(x: Value) -> Value:
    return cast(x > 0, x.dtype) - cast(x < 0, x.dtype)


def penalty(p: Value, l1: float, l2: float) -> Value:
    """The gradient of a regulariser."""
    return _sign(p) * l1 if l1 else p * l2


def update(
    rule: Rule, held: list[Value], g: Value, rate: Value, decay: tuple[float, float], settings: Any
) -> list[Value]:
    """The new values of what is `held`: a parameter and its state. 16-bit floats are worked on in float32."""
    p, *state = (cast(x, working(x.dtype)) for x in held)
    g = cast(g, p.dtype) + penalty(p, *decay) if any(decay) else cast(g, p.dtype)
    results = rule(p, g, like(rate, p), *state, **dict(settings))
    return [cast(reshape.to(new, old.shape), old.dtype) for new, old in zip(results, held, strict=True)]


def _blend(old: Value, new: Value, keep: Number) -> Value:
    kept = like(keep, old)
    return old * kept + new * (1 - kept)


def sgd(p: Value, g: Value, rate: Value) -> list[Value]:
    return [p - rate * g]


def momentum(
    p: Value, g: Value, rate: Value, velocity: Value, *,
    momentum: Number, use_nesterov: bool, rescale_grad: float, l2: float,
) -> list[Value]:  # fmt: skip
    g = g if rescale_grad == 1 else g * rescale_grad
    g = g + p * l2 if l2 else g
    velocity = velocity * like(momentum, p) + g
    return [p - rate * (g + velocity * like(momentum, p) if use_nesterov else velocity), velocity]


def adam(
    p: Value, g: Value, rate: Value, mean: Value, square: Value, power1: Value, power2: Value, *peak: Value,
    beta1: Number, beta2: Number, epsilon: Number, weight_decay: float = 0.0, sparse: bool = False,
    lazy: bool = False,
) -> list[Value]:  # fmt: skip
    """With `peak`, the largest second moment so far, it is AMSGrad. If `lazy`, rows with no gradient stand still."""

    def moved(new: Value, old: Value) -> Value:
        return where(reduce_any(absolute(g) > 0, [-1], True), new, old) if lazy else new

    mean, square = moved(_blend(mean, g, beta1), mean), moved(_blend(square, g * g, beta2), square)
    peaks = [maximum(before, square) for before in peak]
    powers = power1 * like(beta1, p), power2 * like(beta2, p)
    # For a sparse gradient, Paddle's CPU kernel advances the powers before it uses them.
    power1, power2 = powers if sparse else (power1, power2)
    unbias = sqrt(1 - power2)
    spread = sqrt(peaks[0] if peaks else square) + like(epsilon, p) * unbias
    p = p * (1 - rate * weight_decay) if weight_decay else p
    p = moved(p - rate * unbias / (1 - power1) * (mean / spread), p)
    return [p, mean, square, *powers, *peaks]


def lamb(
    p: Value, g: Value, rate: Value, mean: Value, square: Value, power1: Value, power2: Value, *,
    beta1: float, beta2: float, epsilon: float, lamb_weight_decay: float, always_adapt: bool,
) -> list[Value]:  # fmt: skip
    mean, square = _blend(mean, g, beta1), _blend(square, g * g, beta2)
    step = mean / (1 - power1) / (sqrt(square / (1 - power2)) + epsilon) + p * lamb_weight_decay
    if lamb_weight_decay > 0 or always_adapt:
        size, length = sqrt(squared_norm(p)), sqrt(squared_norm(step))
        rate = where(minimum(size, length) > 0, rate * size / length, rate)
    return [p - rate * step, mean, square, power1 * beta1, power2 * beta2]


def adamax(
    p: Value, g: Value, rate: Value, mean: Value, peak: Value, power1: Value, *,
    beta1: Number, beta2: Number, epsilon: Number,
) -> list[Value]:  # fmt: skip
    mean, peak = _blend(mean, g, beta1), maximum(absolute(g), peak * like(beta2, p) + like(epsilon, p))
    return [p - rate / (1 - power1) * (mean / peak), mean, peak, power1 * like(beta1, p)]


def nadam(
    p: Value, g: Value, rate: Value, fading: Value, power2: Value, product: Value, mean: Value, square: Value, *,
    beta1: Number, beta2: Number, epsilon: float, momentum_decay: float,
) -> list[Value]:  # fmt: skip
    fading, power2 = fading * 0.96, power2 * like(beta2, p)
    faded = power(fading, momentum_decay)
    now, coming = (like(beta1, p) * (1 - 0.5 * x) for x in (faded, faded * 0.96**momentum_decay))
    product, mean, square = product * now, _blend(mean, g, beta1), _blend(square, g * g, beta2)
    ahead = coming * mean / (1 - product * coming) + (1 - now) * g / (1 - product)
    return [p - rate * ahead / (sqrt(square / (1 - power2)) + epsilon), fading, power2, product, mean, square]


def radam(
    p: Value, g: Value, rate: Value, power1: Value, power2: Value, lag: Value, mean: Value, square: Value, *,
    beta1: Number, beta2: Number, epsilon: float,
) -> list[Value]:  # fmt: skip
    """`lag` is t * beta2^t / (1 - beta2^t), kept by a recurrence."""
    keep = like(beta2, p)
    power1, power2 = power1 * like(beta1, p), power2 * keep
    lag = (lag * (keep - power2) + power2) / (1 - power2)
    mean, square = _blend(mean, g, beta1), _blend(square, g * g, beta2)
    longest = 2 / (1 - keep) - 1
    span = longest - 2 * lag
    rectified = sqrt((span - 4) * (span - 2) * longest / ((longest - 4) * (longest - 2) * span))
    adapted = where(span > 5, rectified * sqrt(1 - power2) / (sqrt(square) + epsilon), like(1, p))
    return [p - rate * mean / (1 - power1) * adapted, power1, power2, lag, mean, square]


def adagrad(p: Value, g: Value, rate: Value, total: Value, *, epsilon: float) -> list[Value]:
    total = total + g * g
    return [p - rate * g / (sqrt(total) + epsilon), total]


def adadelta(
    p: Value, g: Value, rate: Value, square: Value, moved: Value, *, rho: float, epsilon: float
) -> list[Value]:
    square = _blend(square, g * g, rho)
    step = sqrt((moved + epsilon) / (square + epsilon)) * g
    return [p - rate * step, square, _blend(moved, step * step, rho)]


def rmsprop(
    p: Value, g: Value, rate: Value, velocity: Value, square: Value, mean: Value, *,
    rho: float, epsilon: float, momentum: float, centered: bool,
) -> list[Value]:  # fmt: skip
    square, mean = _blend(square, g * g, rho), _blend(mean, g, rho) if centered else mean
    velocity = velocity * momentum + rate * g / sqrt((square - mean * mean if centered else square) + epsilon)
    return [p - velocity, velocity, square, mean]


def asgd(
    p: Value, g: Value, rate: Value, total: Value, recent: Value, count: Value, *, batch_num: int
) -> list[Value]:
    """`recent` is a ring of the last gradients, and `total` their sum."""
    turn = equal(constant(np.arange(batch_num)), remainder(count, batch_num))
    turn = reshape.to(turn, (batch_num,) + (1,) * p.ndim)
    total, count = total - reduce_sum(where(turn, recent, like(0, p)), [0]) + g, count + 1
    return [p - rate / like(minimum(count, batch_num), p) * total, total, where(turn, g, recent), count]


def rprop(
    p: Value, g: Value, rate: Value, before: Value, rates: Value, *,
    learning_rate_range: Sequence[float], etas: Sequence[float],
) -> list[Value]:  # fmt: skip
    turned, kept = g * before < 0, g * before > 0
    rates = clip(where(turned, rates * etas[0], where(kept, rates * etas[1], rates)), *learning_rate_range)
    g = where(turned, like(0, g), g)
    return [p - _sign(g) * rates, g, rates]


def squared_norm(x: Value) -> Value:
    x = cast(x, working(x.dtype))
    return reduce_sum(x * x)


def shrinkage(squares: list[Value], limit: float) -> Value:
    """The factor that brings a norm, given as its parts' squares, down to the limit."""
    dtype = float64 if any(x.dtype == float64 for x in squares) else float32
    return limit / maximum(sqrt(sum((cast(x, dtype) for x in squares[1:]), cast(squares[0], dtype))), limit)


def scaled(x: Value, factor: Value) -> Value:
    wide = cast(x, working(x.dtype))
    return cast(wide * like(factor, wide), x.dtype)
