"""Operators with their inputs and then their attributes in order, as the vision libraries call a few of them."""

from __future__ import annotations

from typing import Any

from oarlock.ops import boxes, ranking, regions, suppression
from oarlock.paddle.api import api, each
from oarlock.paddle.missing import lazily

anchor_generator, box_coder, distribute_fpn_proposals, generate_proposals, prior_box, yolo_box = each(
    api,
    *(boxes.anchor_generator, boxes.box_coder, boxes.distribute_fpn_proposals),
    *(boxes.generate_proposals, boxes.prior_box, boxes.yolo_box),
)
matrix_nms, multiclass_nms3, nms = each(
    api, suppression.matrix_nms, suppression.multiclass_nms, suppression.nms
)
deformable_conv, psroi_pool, roi_align = each(
    api, regions.deformable_conv, regions.psroi_pool, regions.roi_align
)


def argsort(x: Any, axis: int = -1, descending: bool = False, stable: bool = False) -> Any:
    """The sorted values and their indices. The sort is always stable."""
    return api(ranking.argsort)(x, axis, descending)


def roi_pool(*arguments: Any) -> Any:
    return api(regions.roi_pool)(*arguments)[0]


__getattr__ = lazily(__name__)
