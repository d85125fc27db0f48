"""Non-maximum suppression: of boxes that overlap, the best stays."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.errors import UnsupportedError
from oarlock.ir import dims
from oarlock.ir.dims import Dim
from oarlock.ir.dtypes import Array, Types, bool_, int32, int64
from oarlock.ir.graph import TensorType, Value, constant
from oarlock.ir.guards import need, same
from oarlock.ops.arguments import need_rank, need_type, round_to_float32
from oarlock.ops.base import Op, sizes
from oarlock.ops.counted import counted, positions
from oarlock.ops.creation import full, full_like, iota
from oarlock.ops.elementwise import cast, equal, floor_divide, maximum, minimum, not_equal, where
from oarlock.ops.indexing import put_along_axis, take, take_along_axis
from oarlock.ops.movement import concat, narrow
from oarlock.ops.ranking import top_k
from oarlock.ops.reductions import reduce_sum
from oarlock.ops.reshaping import along, expand, reshape, transpose, unsqueeze
from oarlock.ops.samples import case, corners, counts, data, ungraded
from oarlock.ops.scans import cumsum
from oarlock.ops.spelling import Legacy, Pir, spelled, whole

WIDE_FLOATS = Types("float32", "float64")


def _overlaps(box: Array, others: Array, pixel: int) -> Array:
    """Intersection over union. `pixel` is 1 where a box includes its far edges."""

    def area(boxes: Array) -> Array:
        sides = boxes[..., 2:] - boxes[..., :2]
        return np.where((sides < 0).any(-1), 0, (sides + pixel).prod(-1))

    shared = (np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2]) + pixel).prod(-1)
    apart = ((others[:, :2] > box[2:]) | (others[:, 2:] < box[:2])).any(-1)
    return np.where(apart, 0, shared / (area(box) + area(others) - shared))


def _best_first(scores: Array, least: float, candidates: int) -> Array:
    above = np.flatnonzero(scores > least)
    return above[np.argsort(-scores[above], kind="stable")][:candidates]


class Suppress(Op):
    """For each line of scores [N, C, M] with its boxes [N, C, M, 4]: those that stay, best first, and then -1.

    Of the best `candidates` above `least`, one stays unless it overlaps one that stayed by more than `limit`,
    which shrinks by `eta` each time down to a half. Two boxes with no area have no defined overlap, and with
    `wary` that counts as too much.
    """

    name = "suppress"

    def infer(self, boxes: Value, scores: Value, *, most: Dim, **settings: Any) -> TensorType:
        return TensorType((*scores.shape[:2], most), int64)

    def ref(
        self,
        boxes: Array,
        scores: Array,
        *,
        most: int,
        candidates: int,
        least: float,
        limit: float,
        eta: float,
        pixel: int,
        wary: bool,
    ) -> Array:
        result = np.full((*scores.shape[:2], most), -1)
        for line in np.ndindex(scores.shape[:2]):
            kept, bar = list[int](), scores.dtype.type(limit)
            for index in _best_first(scores[line], least, candidates):
                overlaps = _overlaps(boxes[line][index], boxes[line][kept], pixel)
                if len(kept) < most and ((overlaps <= bar) if wary else ~(overlaps > bar)).all():
                    kept.append(index)
                    bar = bar * scores.dtype.type(eta) if eta < 1 and bar > 0.5 else bar
            result[line][: len(kept)] = kept
        return result


class Decay(Op):
    """The best `candidates` scores above `least`, each lowered by how its box overlaps the better ones.

    The other scores become minus infinity. With a `sigma` the decay is Gaussian, and without it is linear.
    """

    name = "decay"

    def infer(self, boxes: Value, scores: Value, **settings: Any) -> TensorType:
        return scores.type

    def ref(
        self, boxes: Array, scores: Array, *, candidates: int, least: float, pixel: int, sigma: float | None
    ) -> Array:
        result = np.full_like(scores, -np.inf)
        for line in np.ndindex(scores.shape[:2]):
            order = _best_first(scores[line], least, candidates)
            worst = np.zeros(len(order), scores.dtype)
            for rank, index in enumerate(order):
                overlaps, own = _overlaps(boxes[line][index], boxes[line][order[:rank]], pixel), worst[:rank]
                factors = (
                    (1 - overlaps) / (1 - own) if sigma is None else np.exp((own**2 - overlaps**2) * sigma)
                )
                worst[rank] = np.fmax.reduce(overlaps, initial=0)
                result[line][index] = scores[line][index] * np.fmin.reduce(factors, initial=1)
        return result


suppress, decay = Suppress(), Decay()


def at_most(size: Dim, limit: int) -> Dim:
    """A negative limit is none."""
    return size if limit < 0 else dims.minimum(size, limit)


def survivors(
    boxes: Value,
    scores: Value,
    limit: float,
    least: float = -math.inf,
    candidates: int = -1,
    most: int = -1,
    eta: float = 1.0,
    pixel: bool = False,
    wary: bool = True,
) -> Value:
    considered = at_most(scores.shape[2], candidates)
    return suppress.bind(
        expand(boxes, (*scores.shape, 4)),
        scores,
        most=at_most(considered, most),
        candidates=considered,
        least=round_to_float32(least),
        limit=round_to_float32(limit),
        eta=round_to_float32(eta),
        pixel=int(pixel),
        wary=wary,
    )


def images_of(rows: Dim, rois_num: Value) -> Value:
    """Which image each row belongs to, from how many rows each image has."""
    need_rank(rois_num, 1, "the numbers of boxes")
    ends = cumsum(cast(rois_num, int64), 0)
    return reduce_sum(along(iota(length=rows), 0, 2) >= along(ends, 1, 2), 1)


def picked(x: Value, places: Value, axes: int) -> Value:
    """Rows of x with its first axes joined."""
    rows = reshape.to(x, (dims.product(x.shape[:axes]), *x.shape[axes:]))
    return take.bind(rows, places, axis=0, wraps=False)


def chosen(mask: Value, most: Dim) -> tuple[Value, Value, Value]:
    """For a mask with the images first: its true places, padded to `most` an image; how many; how many an image."""
    places, count = positions.bind_all(reshape.to(mask, (mask.size,)))
    each = reduce_sum(mask, list(range(1, mask.ndim)), dtype=int32)
    return narrow(places, 0, 0, mask.shape[0] * most), count, each


def quotient(places: Value, size: Dim) -> Value:
    return floor_divide(places, sizes(dims.maximum(size, 1), int64))


def _detections(
    count: Value, each: Value, labels: Value, scores: Value, boxes: Value, index: Value
) -> tuple[Value, ...]:
    rows = concat([unsqueeze(cast(labels, scores.dtype), 1), unsqueeze(scores, 1), boxes], 1)
    return tuple(counted(count, rows, unsqueeze(cast(index, int32), 1), whole=[each]))


def _need_boxes(bboxes: Value, scores: Value) -> None:
    need_type(scores, WIDE_FLOATS, "the scores")
    need_type(bboxes, [scores.dtype], "the boxes, like the scores,")
    need_rank(bboxes, 3, "the boxes")
    need(scores.ndim in (2, 3), "the scores must have 2 or 3 axes, got shape {}", scores.shape)
    if bboxes.shape[2] in (8, 16, 24, 32):
        raise UnsupportedError("boxes that are polygons are not supported")
    for own, wanted in zip(bboxes.shape, (scores.shape[0], scores.shape[-1], 4), strict=True):
        need(same(own, wanted), "boxes of shape {} do not fit scores of shape {}", bboxes.shape, scores.shape)


@spelled(
    Legacy("multiclass_nms3", "Out Index NmsRoisNum", bboxes="BBoxes", scores="Scores", rois_num="RoisNum"),
    Pir("multiclass_nms3", "bboxes scores rois_num"),
    samples=ungraded(
        case(corners(2, 30), data(2, 3, 30), None, 0.1, 20, 9, 0.6, False, 0.9, 1),
        case(corners(12, 3), data(12, 3), counts(7, 5), -1.0, -1, 6, 0.3, True, 1.0, -1),
    ),
)
def multiclass_nms(
    bboxes: Value,
    scores: Value,
    rois_num: Value | None = None,
    score_threshold: float = 0.0,
    nms_top_k: int = -1,
    keep_top_k: int = -1,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
) -> tuple[Value, ...]:
    """Rows of a label, a score and a box, by image and label; each box's index; and the rows of each image.

    Scores are [N, C, M] for boxes [N, M, 4], or [R, C] for boxes [R, C, 4] that `rois_num` shares out.
    """
    _need_boxes(bboxes, scores)
    if scores.ndim == 3:
        lines, boxes = scores, unsqueeze(bboxes, 1)
    elif rois_num is None:
        raise UnsupportedError("scores with two axes need rois_num, since tensors carry no LoD")
    else:
        own = equal(
            along(images_of(scores.shape[0], rois_num), 2, 3), along(iota(length=rois_num.size), 0, 3)
        )
        lines, boxes = where(own, transpose(scores, (1, 0)), -math.inf), transpose(bboxes, (1, 0, 2))
    images, classes, length = lines.shape
    kept = survivors(
        boxes, lines, nms_threshold, score_threshold, nms_top_k, keep_top_k, nms_eta, not normalized
    )
    room = classes * kept.shape[2]
    mask = (kept >= 0) * not_equal(along(iota(length=classes), 1, 3), background_label)
    if keep_top_k >= 0:
        own_scores = take_along_axis.bind(lines, maximum(kept, 0), axis=2)
        ranked = reshape.to(where(mask, own_scores, -math.inf), (images, room))
        _, best = top_k.bind_all(ranked, k=at_most(room, keep_top_k), axis=1, largest=True)
        marks = put_along_axis(full((images, room), 0, bool_), best, full_like(best, 1, bool_), 1)
        mask = mask * reshape.to(marks, mask.shape)
    if scores.ndim == 2:
        # Within a label, these come in the boxes' own order.
        last = sizes(length, int64)
        kept, _ = top_k.bind_all(where(mask, kept, last), k=kept.shape[2], axis=2, largest=False)
        mask = kept < last
    places, count, each = chosen(mask, at_most(room, keep_top_k))
    line, box = quotient(places, kept.shape[2]), picked(where(mask, kept, 0), places, 3)
    image = quotient(line, classes)
    label = line - image * sizes(classes, int64)
    if scores.ndim == 3:
        index, at = image * sizes(length, int64) + box, line * sizes(length, int64) + box
    else:
        index = at = box * sizes(classes, int64) + label
    return _detections(count, each, label, picked(scores, at, scores.ndim), picked(bboxes, index, 2), index)


@spelled(
    Legacy("matrix_nms", "Out Index RoisNum", bboxes="BBoxes", scores="Scores"),
    Pir("matrix_nms", "bboxes scores"),
    samples=ungraded(
        case(corners(2, 30), data(2, 3, 30), 0.1, 20, 9, 0.2, True, 2.0, 1, False),
        case(corners(1, 20), data(1, 2, 20), 0.0, -1, -1, 0.5, False, 2.0, -1),
    ),
)
def matrix_nms(
    bboxes: Value,
    scores: Value,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float = 0.0,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
) -> tuple[Value, ...]:
    """Like `multiclass_nms`, but an overlap lowers a score, and an image's rows come best first."""
    need_rank(scores, 3, "the scores")
    _need_boxes(bboxes, scores)
    images, classes, length = scores.shape
    lowered = decay.bind(
        expand(unsqueeze(bboxes, 1), (*scores.shape, 4)),
        scores,
        candidates=at_most(length, nms_top_k),
        least=round_to_float32(score_threshold),
        pixel=int(not normalized),
        sigma=round_to_float32(gaussian_sigma) if use_gaussian else None,
    )
    lowered = where(equal(along(iota(length=classes), 1, 3), background_label), -math.inf, lowered)
    most = at_most(classes * at_most(length, nms_top_k), keep_top_k)
    best, at = top_k.bind_all(reshape.to(lowered, (images, classes * length)), k=most, axis=1, largest=True)
    places, count, each = chosen(best > round_to_float32(post_threshold), most)
    at = picked(at, places, 2)
    label = quotient(at, length)
    index = at + (quotient(places, most) - label) * sizes(length, int64)
    return _detections(count, each, label, picked(best, places, 2), picked(bboxes, index, 2), index)


@spelled(
    Legacy("nms", "KeepBoxesIdxs", boxes="Boxes", threshold="iou_threshold"),
    Pir("nms", "boxes"),
    samples=ungraded(case(corners(40), 0.4)),
)
def nms(boxes: Value, threshold: float = 1.0) -> Value:
    """The indices of the boxes that stay, where an earlier box is a better one."""
    need_rank(boxes, 2, "the boxes")
    # Equal scores leave the boxes in their order.
    return nms_by_score(boxes, full(boxes.shape[:1], 0, boxes.dtype), threshold)


@whole
def nms_by_score(
    boxes: Value,
    scores: Value,
    threshold: float,
    labels: Value | None = None,
    categories: Sequence[int] = (),
    most: int = -1,
) -> Value:
    """The indices of the boxes that stay, best first. With labels, only boxes of one category compete."""
    need_type(boxes, WIDE_FLOATS, "the boxes")
    need_rank(boxes, 2, "the boxes")
    need(same(boxes.shape[1], 4), "a box must be 4 numbers, got shape {}", boxes.shape)
    length = boxes.shape[0]
    need(
        same(scores.size, length), "there must be a score for each of {} boxes, got {}", length, scores.shape
    )
    lines = scores = reshape.to(cast(scores, boxes.dtype), (1, 1, length))
    if labels is not None:
        own = equal(labels, along(constant(list(dict.fromkeys(categories)), labels.dtype), 1, 3))
        lines = where(own, scores, -math.inf)
    kept = reshape.to(survivors(boxes, lines, threshold, wary=False), (lines.size,))
    count = reduce_sum(kept >= 0)
    if labels is not None:
        ranked = where(kept >= 0, picked(scores, maximum(kept, 0), 3), -math.inf)
        _, order = top_k.bind_all(ranked, k=at_most(kept.size, most), axis=0, largest=True)
        kept, count = picked(kept, order, 1), minimum(count, sizes(order.size, int64))
    return counted(count, kept)[0]
