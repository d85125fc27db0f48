"""Losses of classification and regression."""

from __future__ import annotations

import math
from typing import Any

from oarlock.errors import AssertedError, InputError
from oarlock.ir.dtypes import FLOATS, INTEGERS, working
from oarlock.ir.graph import Value
from oarlock.ir.guards import need, same
from oarlock.ops import losses
from oarlock.ops.activations import log_sigmoid
from oarlock.ops.arguments import need_choice, wrap_axis
from oarlock.ops.creation import iota
from oarlock.ops.elementwise import (
    absolute,
    cast,
    clip,
    equal,
    exp,
    log,
    not_equal,
    pow_scalar,
    sigmoid,
    square,
    where,
)
from oarlock.ops.losses import need_alike, nonzero_or_one, reduced
from oarlock.ops.maths import detach
from oarlock.ops.reductions import mean, reduce_all, reduce_sum
from oarlock.ops.reshaping import along, squeeze, unsqueeze
from oarlock.ops.selection import checked, one_hot
from oarlock.paddle.api import api, public
from oarlock.paddle.tensor.classes import Tensor
from oarlock.runtime.dispatch import apply


def need_reduction(reduction: str, batchmean: bool = False) -> None:
    need_choice(reduction, ("mean", "sum", "none", *["batchmean"] * batchmean), "the reduction")


def _weighted(loss: Value, weight: Value | None) -> Value:
    return loss if weight is None else loss * weight


def _with_class_axis(x: Value, label: Value, axis: int) -> Value:
    need(
        x.ndim > 0 and label.ndim in (x.ndim - 1, x.ndim),
        "a label of {} does not fit {}",
        label.shape,
        x.shape,
    )
    return label if label.ndim == x.ndim else unsqueeze(label, axis)


@api
def cross_entropy(
    input: Value,
    label: Value,
    weight: Value | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    soft_label: bool = False,
    axis: int = -1,
    use_softmax: bool = True,
    label_smoothing: float = 0.0,
) -> Value:
    """As in Paddle, an unweighted mean leaves ignored rows out of its count only if `ignore_index` is not negative."""
    need(not soft_label or ignore_index <= 0, "soft labels take no ignore_index, got {}", ignore_index)
    axis, short = wrap_axis(axis, input.ndim), label.ndim < input.ndim
    label = _with_class_axis(input, label, axis)
    classes = iota(length=input.shape[axis])
    if label_smoothing > 0:
        if short:
            label = equal(checked(label, input.shape[axis], wraps=False), along(classes, axis, input.ndim))
        label, soft_label, short = (
            losses.label_smooth(cast(label, input.dtype), None, label_smoothing),
            True,
            False,
        )
    loss = losses.cross_entropy_with_softmax(input, label, soft_label, use_softmax, ignore_index, axis)[1]
    counted = not_equal(label, ignore_index)
    if weight is not None:
        if soft_label:
            shares = reduce_sum(
                cast(label, weight.dtype) * along(weight, axis, input.ndim), axis, keepdim=True
            )
        else:
            shares = losses.class_weights(
                weight, losses.class_numbers(label, input.shape[axis], ignore_index)[0], input, axis
            )
            shares = shares * cast(counted, loss.dtype)
        loss = cast(loss, shares.dtype) * shares
    if reduction != "mean" or (weight is None and ignore_index < 0):
        return reduced(squeeze(loss, axis) if short else loss, reduction)
    wide = working(loss.dtype)
    total = reduce_sum(cast(counted if weight is None else shares, wide))
    return cast(reduce_sum(cast(loss, wide)) / nonzero_or_one(total), loss.dtype)


@api
def softmax_with_cross_entropy(
    logits: Value,
    label: Value,
    soft_label: bool = False,
    ignore_index: int = -100,
    numeric_stable_mode: bool = True,
    return_softmax: bool = False,
    axis: int = -1,
) -> Any:
    label = _with_class_axis(logits, label, axis)
    shares, loss = losses.cross_entropy_with_softmax(logits, label, soft_label, True, ignore_index, axis)
    return (loss, detach(shares)) if return_softmax else loss


@api
def nll_loss(
    input: Value, label: Value, weight: Value | None = None, ignore_index: int = -100, reduction: str = "mean"
) -> Value:
    return losses.nll_loss(input, label, weight, ignore_index, reduction)[0]


def _binary_cross_entropy(input: Value, label: Value, weight: Value | None, reduction: str) -> Value:
    return reduced(_weighted(losses.bce_loss(input, label), weight), reduction)


def _all_within(x: Value, low: float, high: float) -> Value:
    return reduce_all((x >= low) * (x <= high))


def need_within(x: Any, low: float, high: float, what: str) -> None:
    if isinstance(x, Tensor) and not apply(_all_within, (x, low, high)):
        raise InputError(
            f"{what} must lie in [{low}, {high}], got values from {x.numpy().min()} to {x.numpy().max()}"
        )


@public
def binary_cross_entropy(
    input: Any, label: Any, weight: Any = None, reduction: str = "mean", name: str | None = None
) -> Any:
    need_within(input, 0, 1, "the probabilities")
    return apply(_binary_cross_entropy, (input, label, weight, reduction))


@api
def binary_cross_entropy_with_logits(
    logit: Value,
    label: Value,
    weight: Value | None = None,
    reduction: str = "mean",
    pos_weight: Value | None = None,
) -> Value:
    stress = None if pos_weight is None else label * (pos_weight - 1) + 1
    return reduced(
        _weighted(losses.sigmoid_cross_entropy_with_logits(logit, label, stress), weight), reduction
    )


@api
def sigmoid_focal_loss(
    logit: Value,
    label: Value,
    normalizer: Value | None = None,
    alpha: float = 0.25,
    gamma: float = 2.0,
    reduction: str = "sum",
) -> Value:
    share = sigmoid(logit)
    missed = 1 - (share * label + (1 - share) * (1 - label))
    balance = label * alpha + (1 - label) * (1 - alpha)
    loss = pow_scalar(missed, gamma) * (balance * losses.sigmoid_cross_entropy_with_logits(logit, label))
    if normalizer is not None:
        need(
            normalizer.ndim <= 1, "the normalizer must have at most one axis, got shape {}", normalizer.shape
        )
        loss = loss / normalizer
    return reduced(loss, reduction)


@api
def kl_div(input: Value, label: Value, reduction: str = "mean", log_target: bool = False) -> Value:
    wider = max(input.dtype, label.dtype, key=lambda dtype: (dtype in FLOATS, dtype.itemsize))
    return losses.kldiv_loss(cast(input, wider), cast(label, wider), reduction, log_target)


@api
def l1_loss(input: Value, label: Value, reduction: str = "mean") -> Value:
    return reduced(absolute(input - label), reduction)


@api
def mse_loss(input: Value, label: Value, reduction: str = "mean") -> Value:
    return reduced(square(input - label), reduction)


@api
def square_error_cost(input: Value, label: Value) -> Value:
    return square(input - label)


@api
def smooth_l1_loss(
    input: Value, label: Value, reduction: str = "mean", delta: float = 1.0, is_huber: bool = True
) -> Value:
    loss = losses.huber_loss(input, label, delta)[0]
    return reduced(loss if is_huber else loss / delta, reduction)


@api
def log_loss(input: Value, label: Value, epsilon: float = 1e-4) -> Value:
    return losses.log_loss(input, label, epsilon)


@api
def dice_loss(input: Value, label: Value, epsilon: float = 1e-5) -> Value:
    wanted = (*input.shape[:-1], 1)
    for fits in (input.ndim == label.ndim >= 2, label.dtype in INTEGERS, *map(same, wanted, label.shape)):
        need(fits, "the label must be integers of shape {}, got {}", wanted, label, error=AssertedError)
    hot, axes = cast(one_hot(squeeze(label, -1), input.shape[-1]), input.dtype), range(1, input.ndim)
    return mean(1 - reduce_sum(input * hot, axes) * 2 / (reduce_sum(input + hot, axes) + epsilon))


@api
def poisson_nll_loss(
    input: Value,
    label: Value,
    log_input: bool = True,
    full: bool = False,
    epsilon: float = 1e-8,
    reduction: str = "mean",
) -> Value:
    need(epsilon > 0, "epsilon must be positive, got {}", epsilon)
    need_alike(input, label)
    loss = exp(input) - label * input if log_input else input - label * log(input + epsilon)
    if full:
        loss = loss + where(label > 1, label * log(label) - label + log(label * (2 * math.pi)) * 0.5, 0)
    return reduced(loss, reduction)


def _gaussian_nll_loss(
    input: Value, label: Value, variance: Value, full: bool, least: float, reduction: str
) -> Value:
    variance = unsqueeze(variance, -1) if variance.ndim == input.ndim - 1 else variance
    last = variance.shape[-1:] == (1,)
    for fits in (
        variance.ndim == input.ndim,
        *map(same, variance.shape[: variance.ndim - last], input.shape),
    ):
        need(fits, "a variance of shape {} does not fit an input of {}", variance.shape, input.shape)
    variance = detach(clip(variance, least))
    loss = (log(variance) + square(input - label) / variance) * 0.5
    return reduced(loss + math.log(2 * math.pi) / 2 if full else loss, reduction)


def gaussian_nll_loss(
    input: Any,
    label: Any,
    variance: Any,
    full: bool = False,
    epsilon: float = 1e-6,
    reduction: str = "mean",
    name: str | None = None,
) -> Any:
    need_within(variance, 0, math.inf, "the variance")
    return apply(_gaussian_nll_loss, (input, label, variance, full, epsilon, reduction))


@api
def soft_margin_loss(input: Value, label: Value, reduction: str = "mean") -> Value:
    need_alike(input, label)
    return reduced(-log_sigmoid(cast(label, input.dtype) * input), reduction)


@api
def multi_label_soft_margin_loss(
    input: Value, label: Value, weight: Value | None = None, reduction: str = "mean"
) -> Value:
    need_alike(input, label)
    loss = (label - 1) * log_sigmoid(-input) - label * log_sigmoid(input)
    return reduced(mean(_weighted(loss, weight), -1), reduction)
