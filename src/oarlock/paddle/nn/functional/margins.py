"""Losses that ask for a margin between scores or distances."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from oarlock.errors import UnsupportedError
from oarlock.ir.dtypes import int64
from oarlock.ir.graph import Value
from oarlock.ir.guards import at_least, need, same
from oarlock.ops.activations import relu
from oarlock.ops.arguments import need_rank
from oarlock.ops.counted import counted
from oarlock.ops.creation import full, iota
from oarlock.ops.elementwise import cast, clip, cos, equal, maximum, minimum, pow_scalar, sqrt, square, where
from oarlock.ops.indexing import take, take_along_axis
from oarlock.ops.linalg import matmul
from oarlock.ops.losses import class_weights, cross_entropy_with_softmax, need_alike, reduced
from oarlock.ops.maths import acos
from oarlock.ops.randomness import randperm
from oarlock.ops.ranking import argsort
from oarlock.ops.reductions import mean, reduce_any, reduce_sum
from oarlock.ops.reshaping import reshape, transpose, unsqueeze
from oarlock.ops.scans import cumsum
from oarlock.ops.selection import checked, scatter
from oarlock.paddle.api import api
from oarlock.paddle.nn.functional.distance import pairwise_distance
from oarlock.paddle.nn.functional.loss import need_within
from oarlock.runtime.dispatch import apply


@api
def margin_ranking_loss(
    input: Value, other: Value, label: Value, margin: float = 0.0, reduction: str = "mean"
) -> Value:
    return reduced(relu((other - input) * label + margin), reduction)


def _by_sign(label: Value, alike: Value, unlike: Value) -> Value:
    return where(equal(label, 1), alike, 0) + where(equal(label, -1), unlike, 0)


@api
def hinge_embedding_loss(input: Value, label: Value, margin: float = 1.0, reduction: str = "mean") -> Value:
    return reduced(_by_sign(label, input, relu(margin - input)), reduction)


@api
def cosine_embedding_loss(
    input1: Value, input2: Value, label: Value, margin: float = 0, reduction: str = "mean"
) -> Value:
    need_rank(label, 1, "the label")
    need(input1.ndim <= 2, "the inputs must have 1 or 2 axes, got shape {}", input1.shape)
    need_alike(input1, input2)
    first, second = (reduce_sum(square(x), -1) + 1e-11 for x in (input1, input2))
    cosine = reduce_sum(input1 * input2, -1) / sqrt(first * second)
    return reduced(_by_sign(label, 1 - cosine, clip(cosine - margin, 0)), reduction)


def _triplet_loss(near: Value, far: Value, other: Value | None, margin: float, reduction: str) -> Value:
    return reduced(clip(near - (far if other is None else minimum(far, other)) + margin, 0), reduction)


def triplet_margin_with_distance_loss(
    input: Any,
    positive: Any,
    negative: Any,
    distance_function: Callable[[Any, Any], Any] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
    name: str | None = None,
) -> Any:
    need(margin >= 0, "the margin must not be negative, got {}", margin)
    shapes = [x.shape for x in (input, positive, negative)]
    need(shapes[0] == shapes[1] == shapes[2], "the three inputs must have one shape, got {}", shapes)
    measure = distance_function or pairwise_distance
    near, far = measure(input, positive), measure(input, negative)
    for distances in (near, far) if distance_function and not isinstance(measure, partial) else ():
        need_within(distances, 0, math.inf, "a distance")
    return apply(_triplet_loss, (near, far, measure(positive, negative) if swap else None, margin, reduction))


def triplet_margin_loss(
    input: Any,
    positive: Any,
    negative: Any,
    margin: float = 1.0,
    p: float = 2,
    epsilon: float = 1e-6,
    swap: bool = False,
    reduction: str = "mean",
    name: str | None = None,
) -> Any:
    measure = partial(pairwise_distance, p=p, epsilon=epsilon)
    return triplet_margin_with_distance_loss(input, positive, negative, measure, margin, swap, reduction)


def _labels(x: Value, label: Value) -> tuple[Value, Value]:
    """Each row's class as a column, and a mask of it."""
    need_rank(x, 2, "the input")
    need(same(label.size, x.shape[0]), "there must be {} labels, got shape {}", x.shape[0], label.shape)
    column = checked(reshape.to(label, (x.shape[0], 1)), x.shape[1], wraps=False)
    return column, equal(column, iota(length=x.shape[1]))


@api
def multi_margin_loss(
    input: Value,
    label: Value,
    p: int = 1,
    margin: float = 1.0,
    weight: Value | None = None,
    reduction: str = "mean",
) -> Value:
    column, own = _labels(input, label)
    misses = where(own, 0, pow_scalar(clip(margin - take_along_axis(input, column, 1) + input, 0), p))
    return reduced(
        mean(misses if weight is None else misses * class_weights(weight, column, input, 1), 1), reduction
    )


@api
def multi_label_margin_loss(input: Value, label: Value, reduction: str = "mean") -> Value:
    """A row's labels end at its first -1."""
    need_rank(input, 2, "the input")
    need_rank(label, 2, "the label")
    listed = equal(cumsum(cast(equal(label, -1), int64), 1), 0)
    numbers = checked(where(listed, label, 0), input.shape[1], wraps=False)
    wanted = reduce_any(
        equal(unsqueeze(numbers, 2), iota(length=input.shape[1])) * unsqueeze(listed, 2), 1, True
    )
    misses = maximum(1 - unsqueeze(take_along_axis(input, numbers, 1), 2) + unsqueeze(input, 1), 0)
    return reduced(
        mean(reduce_sum(where(unsqueeze(listed, 2), where(wanted, 0, misses), 0), 1), 1), reduction
    )


@api
def npair_loss(anchor: Value, positive: Value, labels: Value, l2_reg: float = 0.002) -> Value:
    column = reshape.to(labels, (labels.shape[0], 1))
    alike = cast(equal(column, transpose(column, (1, 0))), anchor.dtype)
    shares = alike / reduce_sum(alike, 1, keepdim=True)
    loss = cross_entropy_with_softmax(matmul(anchor, positive, transpose_y=True), shares, soft_label=True)[1]
    lengths = mean(reduce_sum(square(anchor), 1)) + mean(reduce_sum(square(positive), 1))
    return lengths * (0.25 * l2_reg) + mean(reduce_sum(shares * loss, 0))


@api
def margin_cross_entropy(
    logits: Value,
    label: Value,
    margin1: float = 1.0,
    margin2: float = 0.5,
    margin3: float = 0.0,
    scale: float = 64.0,
    group: Any = None,
    return_softmax: bool = False,
    reduction: str | None = "mean",
) -> Any:
    """The logits are cosines. The label's own becomes cos(margin1 * angle + margin2) - margin3."""
    if group:
        raise UnsupportedError("the classes cannot be split among a group of processes")
    column, own = _labels(logits, label)
    widened = cos(acos(take_along_axis(logits, column, 1)) * margin1 + margin2) - margin3
    shares, loss = cross_entropy_with_softmax(where(own, widened, logits) * scale, column)
    loss = reduced(loss, reduction or "none")
    return (loss, shares) if return_softmax else loss


@api
def class_center_sample(
    label: Value, num_classes: int, num_samples: int, group: Any = None
) -> tuple[Value, Value]:
    """The labels as positions among the sampled classes; and those: the labels' in order, then others at random."""
    if group:
        raise UnsupportedError("the classes cannot be split among a group of processes")
    need_rank(label, 1, "the label")
    need(at_least(label.size, 1), "the label must not be empty")
    need(0 < num_samples <= num_classes, "num_samples must lie in [1, {}], got {}", num_classes, num_samples)
    classes = cast(checked(label, num_classes, wraps=False), int64)
    present = scatter(full([num_classes], 0, int64), classes, full(label.shape, 1, int64))
    order = argsort(where(present > 0, iota(length=num_classes) - num_classes, randperm(num_classes)))[1]
    (sampled,) = counted(maximum(reduce_sum(present), num_samples), order)
    return cast(take(cumsum(present, 0), classes) - 1, label.dtype), cast(sampled, label.dtype)
