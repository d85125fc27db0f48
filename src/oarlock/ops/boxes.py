"""Anchors, and boxes from what a detector predicts about them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from oarlock.ir import dims
from oarlock.ir.dims import Dim
from oarlock.ir.dtypes import DType, int32, int64
from oarlock.ir.graph import Value, constant
from oarlock.ir.guards import at_least, need, same
from oarlock.ops.arguments import need_choice, need_rank, need_type, one_dim, round_to_float32, settled
from oarlock.ops.base import sizes
from oarlock.ops.counted import counted
from oarlock.ops.creation import full_like, iota
from oarlock.ops.elementwise import (
    absolute,
    cast,
    clip,
    equal,
    exp,
    floor,
    log,
    maximum,
    minimum,
    pow_scalar,
    sigmoid,
    sqrt,
    where,
)
from oarlock.ops.indexing import put_along_axis, take_along_axis
from oarlock.ops.maths import detach
from oarlock.ops.movement import concat, flip, split
from oarlock.ops.ranking import top_k
from oarlock.ops.reductions import reduce_all, reduce_any, reduce_prod, reduce_sum
from oarlock.ops.reshaping import along, expand, reshape, transpose, unsqueeze
from oarlock.ops.samples import case, corners, counts, data, index, positive, ungraded
from oarlock.ops.spelling import Legacy, Pir, spelled
from oarlock.ops.suppression import WIDE_FLOATS, at_most, chosen, images_of, picked, survivors

LARGEST_GROWTH = math.log(1000 / 16)
"""Of a proposal's side over its anchor's, as a logarithm."""


def halves(boxes: Value) -> list[Value]:
    """The first two and the last two of each box's numbers. Pairs hold x and then y."""
    need(boxes.ndim > 0 and same(boxes.shape[-1], 4), "a box must be 4 numbers, got shape {}", boxes.shape)
    return split(boxes, [2, 2], axis=-1)


def _cells(height: Dim, width: Dim, dtype: DType) -> Value:
    """Each cell's column and row, as [height, width, 1, 2]."""
    columns, rows = along(iota(length=width), 1, 4), along(iota(length=height), 0, 4)
    return cast(where(constant([True, False]), columns, rows), dtype)


def _sides(x: Value, dtype: DType) -> Value:
    return cast(sizes([x.shape[3], x.shape[2]], int64), dtype)


def _with_variances(boxes: Value, variances: Sequence[float]) -> tuple[Value, Value]:
    need(len(variances) == 4, "there must be 4 variances, got {}", variances)
    return boxes, expand(constant(list(map(round_to_float32, variances)), boxes.dtype), boxes.shape)


@spelled(
    Legacy("prior_box", "Boxes Variances", x="Input", image="Image"),
    Pir("prior_box", "x image"),
    samples=ungraded(
        case(data(1, 2, 3, 4), data(1, 3, 9, 10), [2.0, 4.0], [5.0, 6.0], [2.0, 3.0], [0.1, 0.1, 0.2, 0.2]),
        case(
            data(1, 2, 3, 4),
            data(1, 3, 9, 9),
            [2.0],
            [5.0],
            [2.0],
            [1.0] * 4,
            False,
            False,
            2.0,
            3.0,
            0.25,
            True,
        ),
    ),
)
def prior_box(
    x: Value,
    image: Value,
    min_sizes: Sequence[float],
    max_sizes: Sequence[float] = (),
    aspect_ratios: Sequence[float] = (),
    variances: Sequence[float] = (),
    flip: bool = True,
    clip: bool = True,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Value, Value]:
    """SSD's anchors for each cell of a feature map, in shares of the image."""
    need_rank(x, 4, "the input")
    need_rank(image, 4, "the image")
    need_type(x, WIDE_FLOATS, "the input")
    need(
        min([*min_sizes, *aspect_ratios], default=0) > 0,
        "sizes and ratios must be positive, got {}",
        min_sizes,
    )
    need(len(max_sizes) in (0, len(min_sizes)), "there must be a max_size for each min_size, or none")
    min_sizes, max_sizes = list(map(round_to_float32, min_sizes)), list(map(round_to_float32, max_sizes))
    step_w, step_h, offset = map(round_to_float32, (step_w, step_h, offset))
    ratios, sides = [1.0], []
    for ratio in map(round_to_float32, aspect_ratios):
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, round_to_float32(1 / ratio)] if flip else [ratio]
    for position, size in enumerate(min_sizes):
        roots = [round_to_float32(math.sqrt(ratio)) for ratio in ratios]
        shapes = [(round_to_float32(size * root), round_to_float32(size / root)) for root in roots]
        if max_sizes:
            need(max_sizes[position] > size, "max_sizes {} must exceed min_sizes {}", max_sizes, min_sizes)
            square = round_to_float32(math.sqrt(round_to_float32(size * max_sizes[position])))
            shapes.insert(1 if min_max_aspect_ratios_order else len(shapes), (square, square))
        sides += shapes
    whole = _sides(image, x.dtype)
    step = constant([step_w, step_h], x.dtype) if step_w and step_h else whole / _sides(x, x.dtype)
    centres, reach = (_cells(x.shape[2], x.shape[3], x.dtype) + offset) * step, constant(sides, x.dtype) / 2
    boxes = concat([(centres - reach) / whole, (centres + reach) / whole], 3)
    return _with_variances(minimum(maximum(boxes, 0), 1) if clip else boxes, variances)


@spelled(
    Legacy("anchor_generator", "Anchors Variances", x="Input"),
    Pir("anchor_generator"),
    samples=ungraded(case(data(1, 2, 3, 4), [32.0, 64.0], [0.5, 1.0, 2.0], [1.0] * 4, [16.0, 8.0])),
)
def anchor_generator(
    x: Value,
    anchor_sizes: Sequence[float],
    aspect_ratios: Sequence[float],
    variances: Sequence[float],
    stride: Sequence[float] = (16.0, 16.0),
    offset: float = 0.5,
) -> tuple[Value, Value]:
    """Faster R-CNN's anchors for each cell of a feature map, in pixels."""
    need_rank(x, 4, "the input")
    need_type(x, WIDE_FLOATS, "the input")
    need(len(stride) == 2, "the stride must be two numbers, got {}", stride)
    need(min([*stride, *anchor_sizes, *aspect_ratios]) > 0, "strides, sizes and ratios must be positive")
    sides = []
    for ratio in aspect_ratios:
        width = math.floor(math.sqrt(stride[0] * stride[1] / ratio) + 0.5)
        height = math.floor(width * ratio + 0.5)
        sides += [(size / stride[0] * width, size / stride[1] * height) for size in anchor_sizes]
    step, reach = constant(stride, x.dtype), (constant(sides, x.dtype) - 1) / 2
    centres = _cells(x.shape[2], x.shape[3], x.dtype) * step + (step - 1) * offset
    return _with_variances(concat([centres - reach, centres + reach], 3), variances)


def _decoded(priors: Value, deltas: Value, pixel: int, most: float = math.inf) -> list[Value]:
    """The near and the far corners of boxes that are given as shifts and logarithms of growth."""
    (near, far), (shift, growth) = halves(priors), halves(deltas)
    sides = far - near + pixel
    centres, reach = shift * sides + (near + sides / 2), exp(minimum(growth, most)) * sides / 2
    return [centres - reach, centres + reach - pixel]


@spelled(
    Legacy(
        "box_coder", "OutputBox", prior_box="PriorBox", prior_box_var="PriorBoxVar", target_box="TargetBox"
    ),
    Pir("box_coder", "prior_box prior_box_var target_box"),
    samples=ungraded(
        case(corners(5), positive(5, 4), target_box=corners(3), box_normalized=False),
        case(corners(3), None, data(3, 5, 4), "decode_center_size", True, 1),
        case(corners(5), data(5, 4, low=0, high=1), data(3, 5, 4), "decode_center_size", False),
    ),
)
def box_coder(
    prior_box: Value,
    prior_box_var: Value | None = None,
    target_box: Value | None = None,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
    variance: Sequence[float] = (),
) -> Value:
    need_choice(code_type, ("encode_center_size", "decode_center_size"), "code_type")
    need(target_box is not None and axis in (0, 1), "it needs target boxes, and an axis of 0 or 1")
    assert target_box
    need_rank(prior_box, 2, "the prior boxes")
    need_type(prior_box, WIDE_FLOATS, "the prior boxes")
    need_rank(target_box, 2 if code_type == "encode_center_size" else 3, "the target boxes")
    spread = prior_box_var or constant(list(map(round_to_float32, variance)) or [1] * 4, prior_box.dtype)
    pixel = int(not box_normalized)
    if code_type == "decode_center_size":
        if axis == 1:
            prior_box, spread = unsqueeze(prior_box, 1), unsqueeze(spread, -2)
        return detach(concat(_decoded(prior_box, spread * target_box, pixel), 2))
    (near, far), (low, high) = halves(prior_box), halves(unsqueeze(target_box, 1))
    sides = far - near + pixel
    shift = ((low + high) / 2 - (near + sides / 2)) / sides
    return detach(concat([shift, log(absolute((high - low + pixel) / sides))], 2) / spread)


@spelled(
    Legacy("yolo_box", "Boxes Scores", x="X", img_size="ImgSize"),
    Pir("yolo_box", "x img_size"),
    samples=ungraded(
        case(data(2, 14, 3, 4), index(2, 2, low=20, high=40, dtype="int32"), [9, 13, 16, 30], 2, 0.3, 8),
        case(
            data(1, 16, 3, 3),
            index(1, 2, low=9, high=40, dtype="int32"),
            [5, 7, 9, 4],
            2,
            0.2,
            4,
            False,
            1.2,
            True,
            0.4,
        ),
    ),
)
def yolo_box(
    x: Value,
    img_size: Value,
    anchors: Sequence[int] = (),
    class_num: int = 1,
    conf_thresh: float = 0.01,
    downsample_ratio: int = 32,
    clip_bbox: bool = True,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Value, Value]:
    """A box and the scores for each anchor and cell. Both are zeros where the confidence is too low."""
    need_rank(x, 4, "the input")
    need_type(x, WIDE_FLOATS, "the input")
    need_type(img_size, [int32], "the images' sizes")
    need(len(anchors) > 0 and len(anchors) % 2 == 0, "anchors must be widths and heights, got {}", anchors)
    (images, channels, height, width), count, extra = x.shape, len(anchors) // 2, int(iou_aware)
    wanted = count * (5 + class_num + extra)
    need(
        same(channels, wanted),
        "{} anchors and {} classes need {} channels, got {}",
        count,
        class_num,
        wanted,
        channels,
    )
    ious, rest = (
        transpose(reshape.to(part, (images, count, depth, height, width)), (0, 1, 3, 4, 2))
        for part, depth in zip(split(x, [count * extra, -1], axis=1), (extra, 5 + class_num), strict=True)
    )
    shift, growth, confidence, classes = split(rest, [2, 2, 1, class_num], axis=4)
    confidence, conf_thresh, scale_x_y = (
        sigmoid(confidence),
        round_to_float32(conf_thresh),
        round_to_float32(scale_x_y),
    )
    if iou_aware:
        confidence = pow_scalar(confidence, 1 - iou_aware_factor) * pow_scalar(
            sigmoid(ious), iou_aware_factor
        )
    whole, grid = reshape.to(cast(flip(img_size, 1), x.dtype), (images, 1, 1, 1, 2)), _sides(x, x.dtype)
    cells = reshape.to(_cells(height, width, x.dtype), (height, width, 2))
    centres = (cells + sigmoid(shift) * scale_x_y - 0.5 * (scale_x_y - 1)) * whole / grid
    sides = reshape.to(constant(anchors, x.dtype), (count, 1, 1, 2))
    reach = exp(growth) * sides * whole / (grid * downsample_ratio) / 2
    near, far = centres - reach, centres + reach
    if clip_bbox:
        near, far = maximum(near, 0), minimum(far, whole - 1)
    boxes, scores = (
        reshape.to(
            detach(where(confidence < conf_thresh, 0, part)), (images, count * height * width, part.shape[4])
        )
        for part in (concat([near, far], 4), confidence * sigmoid(classes))
    )
    return boxes, scores


@spelled(
    Legacy(
        "generate_proposals_v2",
        "RpnRois RpnRoiProbs RpnRoisNum",
        scores="Scores",
        bbox_deltas="BboxDeltas",
        im_shape="ImShape",
        anchors="Anchors",
        variances="Variances",
        pre_nms_top_n="pre_nms_topN",
        post_nms_top_n="post_nms_topN",
    ),
    Pir("generate_proposals", "scores bbox_deltas im_shape anchors variances"),
    samples=ungraded(
        *(
            case(
                data(2, 3, 4, 5),
                data(2, 12, 4, 5, low=-1, high=1),
                data(2, 2, low=6, high=9),
                corners(4, 5, 3),
                data(4, 5, 3, 4, low=0, high=1),
                *settings,
            )
            for settings in (
                (40, 10, 0.6, 2.0, 0.9, True),
                (-1, -1, 0.5, 0.0, 1.0, False),
                (9, 5, 0.5, 99.0, 1.0, False),
            )
        )
    ),
)
def generate_proposals(
    scores: Value,
    bbox_deltas: Value,
    im_shape: Value,
    anchors: Value,
    variances: Value,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
    pixel_offset: bool = True,
) -> tuple[Value, Value, Value]:
    """The best boxes of each image, their scores, and how many each image has. One with none gets a box of zeros."""
    need_rank(scores, 4, "the scores")
    need_rank(bbox_deltas, 4, "the deltas")
    need_type(scores, WIDE_FLOATS, "the scores")
    images, total, pixel = scores.shape[0], dims.product(scores.shape[1:]), int(pixel_offset)
    need(at_least(total, 1), "there must be at least one anchor, got scores of shape {}", scores.shape)
    count = at_most(total, pre_nms_top_n or -1)
    line = reshape.to(transpose(scores, (0, 2, 3, 1)), (images, total))
    best, order = top_k.bind_all(line, k=count, axis=1, largest=True)
    deltas = reshape.to(transpose(bbox_deltas, (0, 2, 3, 1)), (images, total, 4))
    deltas = take_along_axis(deltas, expand(unsqueeze(order, 2), (images, count, 4)), 1)
    priors, spread = (picked(reshape.to(x, (total, 4)), order, 1) for x in (anchors, variances))
    whole = reshape.to(cast(flip(im_shape, 1), scores.dtype), (images, 1, 2))
    near, far = (
        maximum(minimum(x, whole - pixel), 0)
        for x in _decoded(priors, spread * deltas, pixel, LARGEST_GROWTH)
    )
    sides, boxes = far - near + pixel, concat([near, far], 2)
    fits = sides >= max(min_size, 1)
    ranked = where(reduce_all(fits * (near + sides / 2 <= whole) if pixel else fits, 2), best, -math.inf)
    limit, most = (nms_thresh, post_nms_top_n or -1) if nms_thresh > 0 else (math.inf, -1)
    kept = survivors(unsqueeze(boxes, 1), unsqueeze(ranked, 1), limit, most=most, eta=eta, pixel=pixel_offset)
    room = kept.shape[2]
    places, found, each = chosen((kept >= 0) + equal(iota(length=room), 0), room)
    at = picked(maximum(kept, 0) + along(iota(length=images), 0, 3) * sizes(count, int64), places, 3)
    real = unsqueeze(picked(kept, places, 3) >= 0, 1)
    padded = [where(real, picked(x, at, 2), 0) for x in (boxes, unsqueeze(best, 2))]
    rois, probs, each = counted(found, *padded, whole=[each])
    return rois, probs, each


@spelled(
    Legacy(
        "distribute_fpn_proposals",
        "*MultiFpnRois *MultiLevelRoIsNum RestoreIndex",
        fpn_rois="FpnRois",
        rois_num="RoisNum",
    ),
    Pir("distribute_fpn_proposals", "fpn_rois rois_num"),
    samples=ungraded(*(case(corners(20), counts(12, 8), 2, 4, 3, 4, pixel) for pixel in (False, True))),
)
def distribute_fpn_proposals(
    fpn_rois: Value,
    rois_num: Value | None = None,
    min_level: int = 2,
    max_level: int = 5,
    refer_level: int = 4,
    refer_scale: int = 224,
    pixel_offset: bool = True,
) -> tuple[list[Value], list[Value], Value]:
    """Each level's boxes, chosen by their size; how many of them each image has; and where each box went."""
    need_rank(fpn_rois, 2, "the boxes")
    need_type(fpn_rois, WIDE_FLOATS, "the boxes")
    need(
        0 <= max_level - min_level < 100, "there must be 1 to 100 levels, got {} to {}", min_level, max_level
    )
    rows, levels, (near, far) = fpn_rois.shape[0], range(min_level, max_level + 1), halves(fpn_rois)
    area = where(reduce_any(far < near, 1), 0, reduce_prod(far - near + int(pixel_offset), 1))
    height = floor(log(sqrt(area) / refer_scale + 1e-6) / math.log(2) + refer_level)
    level = clip(cast(height, int64), min_level, max_level)
    _, order = top_k.bind_all(level, k=rows, axis=0, largest=False)
    restore = cast(put_along_axis(full_like(order, 0), order, iota(length=rows), 0), int32)
    rois_num = rois_num or sizes([rows], int32)
    own = equal(along(images_of(rows, rois_num), 1, 2), along(iota(length=rois_num.size), 0, 2))
    each = [reduce_sum(own * equal(level, number), 1, dtype=int32) for number in levels]
    ordered, restore, *rest = settled(
        detach(picked(fpn_rois, order, 1)),
        restore,
        *each,
        *(reduce_sum(equal(level, number)) for number in levels),
    )
    lengths = [one_dim(total, "the count") for total in rest[len(levels) :]]
    return split(ordered, lengths), rest[: len(levels)], unsqueeze(restore, 1)
