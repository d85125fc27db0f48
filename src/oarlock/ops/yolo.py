"""YOLOv3's loss."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.ir.dtypes import int32, int64
from oarlock.ir.graph import Value, constant
from oarlock.ir.guards import need, same
from oarlock.ops.arguments import need_rank, need_type
from oarlock.ops.base import sizes
from oarlock.ops.creation import full, iota
from oarlock.ops.elementwise import absolute, cast, equal, exp, log, maximum, minimum, sigmoid, where
from oarlock.ops.indexing import take, take_along_axis
from oarlock.ops.losses import sigmoid_cross_entropy_with_logits
from oarlock.ops.maths import detach
from oarlock.ops.movement import pad_axis, split, stack, unbind
from oarlock.ops.ranking import argmax
from oarlock.ops.reductions import reduce_any, reduce_max, reduce_prod, reduce_sum
from oarlock.ops.reshaping import expand, reshape, transpose, unsqueeze
from oarlock.ops.selection import checked, picked_by
from oarlock.ops.suppression import WIDE_FLOATS

Box = tuple[Value, Value]
"""Centres and sides, each with x and y on the last axis."""


def _overlap(a: Box, b: Box) -> Value:
    """The intersection over the union."""
    span = minimum(a[0] + a[1] / 2, b[0] + b[1] / 2) - maximum(a[0] - a[1] / 2, b[0] - b[1] / 2)
    shared = reduce_prod(maximum(span, 0), -1)
    ratio: Value = shared / (reduce_prod(a[1], -1) + reduce_prod(b[1], -1) - shared)
    return ratio


def _entropy(x: Value, target: Value) -> Value:
    return sigmoid_cross_entropy_with_logits(x, expand(cast(target, x.dtype), x.shape))


def _need_fit(x: Value, boxes: Value, labels: Value, scores: Value, channels: int) -> None:
    need_rank(x, 4, "x")
    need_rank(boxes, 3, "gt_box")
    need_type(x, WIDE_FLOATS, "x")
    need_type(labels, [int32], "gt_label")
    for name, given, shape in (
        ("x", x, (x.shape[0], channels, x.shape[2], x.shape[2])),
        ("gt_box", boxes, (x.shape[0], boxes.shape[1], 4)),
        ("gt_label", labels, boxes.shape[:2]),
        ("gt_score", scores, boxes.shape[:2]),
    ):
        for fits in (given.ndim == len(shape), *map(same, given.shape, shape)):
            need(fits, "{} must have shape {}, got {}", name, shape, given.shape)
    for given in (boxes, scores):
        need_type(given, [x.dtype], "gt_box and gt_score, like x,")


def yolo_loss(
    x: Value, gt_box: Value, gt_label: Value, anchors: Sequence[int], anchor_mask: Sequence[int], class_num: int,
    ignore_thresh: float, downsample_ratio: int, gt_score: Value | None = None, use_label_smooth: bool = True,
    scale_x_y: float = 1.0,
) -> Value:  # fmt: skip
    """One loss for each image. A box belongs to the anchor most like it, and counts if that is in `anchor_mask`."""
    mask, count = list(anchor_mask), len(anchors) // 2
    need(count > 0 and len(anchors) % 2 == 0, "anchors must be widths and heights, got {}", anchors)
    need(all(0 <= at < count for at in mask), "anchor_mask must choose among {} anchors, got {}", count, mask)
    need(class_num > 0, "class_num must be positive, got {}", class_num)
    scores = full(gt_label.shape, 1, x.dtype) if gt_score is None else detach(gt_score)
    _need_fit(x, gt_box, gt_label, scores, len(mask) * (5 + class_num))
    images, _, side, _ = x.shape
    places, grid = len(mask) * side * side, cast(sizes(side, int64), x.dtype)
    rows = transpose(reshape.to(x, (images, len(mask), 5 + class_num, side, side)), (0, 1, 3, 4, 2))
    priors = reshape.to(constant(anchors, x.dtype), (count, 2)) / (grid * downsample_ratio)

    centres, sides = split(detach(gt_box), 2 * [2], axis=2)
    real = equal(reduce_any(sides < 1e-6, -1, True), False)
    centres, sides = where(real, centres, 0), where(real, sides, 1)
    origin = constant(0, x.dtype)
    best = argmax(_overlap((origin, unsqueeze(sides, 2)), (origin, priors)), -1)
    own = picked_by(constant([mask.index(at) if at in mask else -1 for at in range(count)], int64), [best])
    counts = (own >= 0) * reshape.to(real, own.shape)
    cells = checked(where(unsqueeze(counts, 2), cast(centres * grid, int64), 0), side, wraps=False)
    column, row = unbind(cells, 2)
    place = (maximum(own, 0) * sizes(side, int64) + row) * sizes(side, int64) + column

    flat = reshape.to(rows, (images, places, 5 + class_num))
    picked = take_along_axis(flat, expand(unsqueeze(place, 2), (-1, -1, 5 + class_num)), 1)
    shift, growth, _, classes = split(picked, [2, 2, 1, class_num], axis=2)
    missed = _entropy(shift, centres * grid - cast(cells, x.dtype)) + absolute(
        growth - log(sides / picked_by(priors, [best]))
    )
    blur = min(1 / class_num, 1 / 40) * use_label_smooth
    hit = cast(equal(iota(length=class_num), unsqueeze(cast(gt_label, int64), 2)), x.dtype)
    mistaken = reduce_sum(_entropy(classes, blur + hit * (1 - 2 * blur)), 2)
    each = reduce_sum(missed, 2) * (2 - reduce_prod(sides, 2)) + mistaken

    guessed = _guesses(detach(rows), take(priors, constant(mask, int64)), grid, scale_x_y)
    overlaps = _overlap(guessed, (unsqueeze(centres, 1), unsqueeze(sides, 1)))
    near = reduce_any((overlaps > ignore_thresh) * reshape.to(real, (images, 1, own.shape[1])), 2)
    # Of several boxes in one place, the last gives the weight. Position 0 stands for none.
    there = equal(unsqueeze(iota(length=places), 1), unsqueeze(place, 1)) * unsqueeze(counts, 1)
    last = reduce_max(pad_axis(where(there, iota(length=own.shape[1]) + 1, 0), 2, 1, 0), 2)
    weight = where(last > 0, take_along_axis(pad_axis(scores, 1, 1, 0), last, 1), -cast(near, x.dtype))
    sure = reshape.to(split(flat, [4, 1, class_num], axis=2)[1], (images, places))
    objects = _entropy(sure, weight > 1e-5) * where(weight > 1e-5, weight, cast(weight > -0.5, x.dtype))
    loss: Value = reduce_sum(where(counts, each * scores, 0), 1) + reduce_sum(objects, 1)
    return loss


def _guesses(rows: Value, priors: Value, grid: Value, stretch: float) -> Box:
    """The predicted boxes of [images, anchors, height, width, features], as [images, places, 1, 2]."""
    images, count, side, _, features = rows.shape
    shift, growth, _ = split(rows, [2, 2, features - 4], axis=4)
    steps = cast(iota(length=side), rows.dtype)
    cells = stack([expand(unsqueeze(steps, axis), (side, side)) for axis in (0, 1)], 2)
    centres = (cells + sigmoid(shift) * stretch - (stretch - 1) / 2) / grid
    sides, shape = exp(growth) * reshape.to(priors, (count, 1, 1, 2)), (images, count * side * side, 1, 2)
    return reshape.to(centres, shape), reshape.to(sides, shape)
