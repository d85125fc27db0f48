"""Losses, element by element or row by row. As in Paddle, most give their labels no gradient."""

from __future__ import annotations

from oarlock.ir.dims import Dim
from oarlock.ir.dtypes import FLOATS, INTEGERS, float32, int64, working
from oarlock.ir.graph import Value
from oarlock.ir.guards import need, same
from oarlock.ops.arguments import need_choice, need_type, round_to_float32, with_dim, wrap_axis
from oarlock.ops.base import sizes
from oarlock.ops.creation import iota
from oarlock.ops.elementwise import absolute, cast, clip, equal, exp, log, not_equal, sigmoid, where
from oarlock.ops.indexing import take, take_along_axis
from oarlock.ops.maths import detach, log1p
from oarlock.ops.norms import SOFTMAX_FLOOR
from oarlock.ops.precision import rounded_once
from oarlock.ops.reductions import mean, reduce_max, reduce_sum
from oarlock.ops.reshaping import along, reshape, unsqueeze
from oarlock.ops.samples import case, data, index
from oarlock.ops.selection import checked
from oarlock.ops.spelling import Legacy, Pir, spelled
from oarlock.ops.steering import with_slope

_SHARES = data(3, 11, low=0.05, high=0.95)
_LABELS = _SHARES._replace(graded=False)


def need_alike(x: Value, label: Value) -> None:
    need_type(x, FLOATS, "the input")
    for fits in (x.ndim == label.ndim, *map(same, x.shape, label.shape)):
        need(fits, "the label must have the input's shape {}, got {}", x.shape, label.shape)


def _paired(x: Value, label: Value) -> Value:
    need_alike(x, label)
    need_type(label, [x.dtype], "the label, like the input,")
    return detach(label)


def reduced(loss: Value, reduction: str) -> Value:
    need_choice(reduction, ("mean", "sum", "none"), "the reduction")
    return loss if reduction == "none" else mean(loss) if reduction == "mean" else reduce_sum(loss)


@spelled(
    Legacy("bce_loss", x="X", label="Label"), Pir("bce_loss", "x label"), samples=[case(_SHARES, _LABELS)]
)
def bce_loss(x: Value, label: Value) -> Value:
    label = _paired(x, label)
    loss = (label - 1) * clip(log(1 - x), -100) - label * clip(log(x), -100)
    return with_slope(loss, x, (x - label) / clip((1 - x) * x, 1e-12))


@spelled(
    Legacy("sigmoid_cross_entropy_with_logits", x="X", label="Label", pos_weight="pos_weight"),
    Pir("sigmoid_cross_entropy_with_logits", "x label pos_weight"),
    samples=[case(data(3, 11), _LABELS), case(data(3, 11), _LABELS, normalize=True)],
)
def sigmoid_cross_entropy_with_logits(
    x: Value, label: Value, pos_weight: Value | None = None, normalize: bool = False, ignore_index: int = -100
) -> Value:
    """`pos_weight` is 1 for a negative label, and the weight for a positive one."""
    label, weight = _paired(x, label), 1.0 if pos_weight is None else pos_weight
    loss = (1 - label) * x + weight * (log1p(exp(-absolute(x))) + clip(-x, 0))
    counted = not_equal(cast(label, int64), ignore_index)
    loss = where(counted, with_slope(loss, x, 1 - label - weight * sigmoid(-x)), 0)
    return loss / clip(reduce_sum(cast(counted, x.dtype)), 1e-5) if normalize else loss


def class_numbers(label: Value, classes: Dim, ignore_index: int) -> tuple[Value, Value]:
    """The labels, checked against the classes and with 0 for the ignored, and which of them count."""
    need_type(label, INTEGERS, "the label")
    counted = not_equal(cast(label, int64), ignore_index)
    return checked(where(counted, cast(label, int64), 0), classes, wraps=False), counted


@spelled(
    Legacy("softmax_with_cross_entropy", "Softmax Loss", x="Logits", label="Label"),
    Pir("cross_entropy_with_softmax", "x label", inert="numeric_stable_mode"),
    samples=[case(data(3, 11), index(3, 1, high=11)), case(data(2, 4, 3), index(2, 1, 3, high=4), axis=1)],
)
def cross_entropy_with_softmax(
    x: Value,
    label: Value,
    soft_label: bool = False,
    use_softmax: bool = True,
    ignore_index: int = -100,
    axis: int = -1,
) -> tuple[Value, Value]:
    """The probabilities, and the loss with a size of 1 on the axis."""
    need_type(x, FLOATS, "the input")
    need(x.ndim > 0, "the input must not be 0-D")
    axis, wide = wrap_axis(axis, x.ndim), cast(x, working(x.dtype))
    if use_softmax:
        shifted = clip(wide - reduce_max(wide, axis, keepdim=True), SOFTMAX_FLOOR)
        total = reduce_sum(exp(shifted), axis, keepdim=True)
        shares, logs = exp(shifted) / total, shifted - log(total)
    else:
        shares, logs = wide, clip(log(wide), -1e20)
    if soft_label:
        wanted = cast(_paired(x, label), wide.dtype)
        loss, counted = -reduce_sum(wanted * logs, axis, keepdim=True), None
    else:
        shape, classes = with_dim(x.shape, axis, 1), iota(length=x.shape[axis])
        for fits in (x.ndim == label.ndim, *map(same, shape, label.shape)):
            need(fits, "the label must have shape {}, got {}", shape, label.shape)
        numbers, counted = class_numbers(reshape.to(label, shape), x.shape[axis], ignore_index)
        loss = -take_along_axis(logs, numbers, axis)
        wanted = cast(equal(along(classes, axis, x.ndim), numbers), wide.dtype)
    loss = with_slope(
        loss, wide, shares - wanted if use_softmax else where(equal(wanted, 0), 0, -wanted / wide)
    )
    return cast(shares, x.dtype), cast(loss if counted is None else where(counted, loss, 0), x.dtype)


@spelled(
    Legacy("huber_loss", "Out Residual", x="X", label="Y"),
    Pir("huber_loss", "x label"),
    samples=[case(data(3, 11), data(3, 11), 1.5)],
)
def huber_loss(x: Value, label: Value, delta: float = 1.0) -> tuple[Value, Value]:
    need_alike(x, label)
    gap, delta = absolute(label - x), round_to_float32(delta)
    return where(gap <= delta, gap * gap * 0.5, (gap - 0.5 * delta) * delta), label - x


@spelled(
    Legacy("kldiv_loss", "Loss", x="X", label="Target"),
    Pir("kldiv_loss", "x label"),
    samples=[case(data(3, 11), _LABELS, "none")],
)
def kldiv_loss(x: Value, label: Value, reduction: str = "mean", log_target: bool = False) -> Value:
    label = _paired(x, label)
    loss = exp(label) * (label - x) if log_target else where(label <= 0, 0, label * (log(label) - x))
    if reduction != "batchmean":
        return reduced(loss, reduction)
    return reduce_sum(loss) / cast(sizes(x.shape[0], int64), x.dtype) if x.ndim else loss


@spelled(
    Legacy("nll_loss", "Out Total_weight", x="X", label="Label", weight="Weight"),
    Pir("nll_loss", "x label weight"),
    samples=[case(data(5, 4), index(5, high=4), ignore_index=1)],
)
def nll_loss(
    x: Value, label: Value, weight: Value | None = None, ignore_index: int = -100, reduction: str = "mean"
) -> tuple[Value, Value]:
    need_type(x, FLOATS, "the input")
    need(x.ndim >= 2, "the input must have at least 2 axes, got shape {}", x.shape)
    shape = (x.shape[0], *x.shape[2:])
    for fits in (label.ndim in (x.ndim - 1, x.ndim), same(label.size * x.shape[1], x.size)):
        need(fits, "the label must have shape {}, got {}", shape, label.shape)
    numbers, counted = class_numbers(reshape.to(label, shape), x.shape[1], ignore_index)
    weights = cast(counted, x.dtype) * (1 if weight is None else class_weights(detach(weight), numbers, x, 1))
    loss = where(counted, -reshape.to(take_along_axis(x, unsqueeze(numbers, 1), 1), shape) * weights, 0)
    total = reduce_sum(weights)
    return reduce_sum(loss) / nonzero_or_one(total) if reduction == "mean" else reduced(
        loss, reduction
    ), total


def class_weights(weight: Value, numbers: Value, x: Value, axis: int) -> Value:
    for fits in (weight.ndim == 1, same(weight.size, x.shape[axis])):
        need(fits, "there must be a weight for each of {} classes, got shape {}", x.shape[axis], weight.shape)
    return take.bind(weight, numbers, axis=0, wraps=False)


def nonzero_or_one(total: Value) -> Value:
    return where(equal(total, 0), 1, total)


@spelled(
    Legacy("log_loss", "Loss", x="Predicted", label="Labels"),
    Pir("log_loss", "x label"),
    samples=[case(_SHARES._replace(shape=(9, 1)), _LABELS._replace(shape=(9, 1)), 0.01)],
)
@rounded_once
def log_loss(x: Value, label: Value, epsilon: float = 1e-4) -> Value:
    label = _paired(x, label)
    return (label - 1) * log(1 - x + epsilon) - label * log(x + epsilon)


@spelled(
    Legacy("label_smooth", label="X", prior_dist="PriorDist"),
    Pir("label_smooth", "label prior_dist"),
    samples=[case(_SHARES, epsilon=0.25)],
)
def label_smooth(label: Value, prior_dist: Value | None = None, epsilon: float = 0.1) -> Value:
    need_type(label, FLOATS, "the label")
    need(label.ndim > 0, "the label must not be 0-D")
    need(0 <= epsilon <= 1, "epsilon must lie in [0, 1], got {}", epsilon)
    epsilon = round_to_float32(epsilon)
    weighted = label * round_to_float32(1 - epsilon)
    if prior_dist is None:
        return weighted + cast(epsilon / cast(sizes(label.shape[-1], int64), float32), label.dtype)
    return weighted + reshape.to(detach(prior_dist), label.shape[-1:]) * epsilon
