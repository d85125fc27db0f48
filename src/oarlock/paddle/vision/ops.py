"""`paddle.vision.ops`: anchors, suppression, and features from boxes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.errors import AssertedError, InputError, OperandTypeError
from oarlock.ops import suppression, yolo
from oarlock.paddle import _C_ops, nn
from oarlock.paddle.api import api
from oarlock.paddle.missing import lazily
from oarlock.paddle.nn.functional.geometry import each_axis
from oarlock.paddle.nn.layer.container import Sequential
from oarlock.paddle.nn.layer.conv import Conv2D
from oarlock.paddle.nn.layer.layers import Layer
from oarlock.paddle.tensor.creation import to_tensor
from oarlock.runtime.dispatch import is_tensor


def _need(holds: object, message: str) -> None:
    if not holds:
        raise AssertedError(message)


def _floats(given: Any) -> list[float]:
    return [float(item) for item in (given if isinstance(given, list | tuple) else [given])]


def yolo_box(
    x: Any,
    img_size: Any,
    anchors: Sequence[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> Any:
    decoding = clip_bbox, scale_x_y, iou_aware, iou_aware_factor
    return _C_ops.yolo_box(x, img_size, anchors, class_num, conf_thresh, downsample_ratio, *decoding)


def yolo_loss(
    x: Any, gt_box: Any, gt_label: Any, anchors: Sequence[int], anchor_mask: Sequence[int], class_num: int,
    ignore_thresh: float, downsample_ratio: int, gt_score: Any = None, use_label_smooth: bool = True,
    name: str | None = None, scale_x_y: float = 1.0,
) -> Any:  # fmt: skip
    settings = anchors, anchor_mask, class_num, ignore_thresh, downsample_ratio
    return api(yolo.yolo_loss)(x, gt_box, gt_label, *settings, gt_score, use_label_smooth, scale_x_y)


def read_file(filename: str, name: str | None = None) -> Any:
    return to_tensor(np.fromfile(filename, np.uint8))


def prior_box(
    input: Any,
    image: Any,
    min_sizes: Any,
    max_sizes: Any = None,
    aspect_ratios: Any = (1.0,),
    variance: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    flip: bool = False,
    clip: bool = False,
    steps: Any = (0.0, 0.0),
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
    name: str | None = None,
) -> Any:
    if len(_floats(steps)) != 2:
        raise InputError(f"steps must be a width and a height, got {steps!r}")
    shapes = map(_floats, (min_sizes, () if max_sizes is None else max_sizes, aspect_ratios))
    return _C_ops.prior_box(
        input, image, *shapes, variance, flip, clip, *_floats(steps), offset, min_max_aspect_ratios_order
    )


def box_coder(
    prior_box: Any,
    prior_box_var: Any,
    target_box: Any,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
    name: str | None = None,
) -> Any:
    if is_tensor(prior_box_var):
        return _C_ops.box_coder(prior_box, prior_box_var, target_box, code_type, box_normalized, axis)
    if not isinstance(prior_box_var, list | tuple):
        raise OperandTypeError(f"prior_box_var must be a tensor or 4 numbers, got {prior_box_var!r}")
    _need(len(prior_box_var) == 4, f"prior_box_var must be a tensor or 4 numbers, got {prior_box_var!r}")
    return _C_ops.box_coder(prior_box, None, target_box, code_type, box_normalized, axis, prior_box_var)


def deform_conv2d(
    x: Any,
    offset: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    deformable_groups: int = 1,
    groups: int = 1,
    mask: Any = None,
    name: str | None = None,
) -> Any:
    given = {"stride": stride, "padding": padding, "dilation": dilation}
    geometry = [each_axis(sizes, 2, what) for what, sizes in given.items()]
    y = _C_ops.deformable_conv(x, offset, weight, mask, *geometry, deformable_groups, groups)
    return y if bias is None else y + bias.reshape([-1, 1, 1])


def distribute_fpn_proposals(
    fpn_rois: Any,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = False,
    rois_num: Any = None,
    name: str | None = None,
) -> Any:
    _need(
        0 < min_level < max_level < min_level + 99,
        f"levels {min_level} to {max_level} must be 2 to 99 positive ones",
    )
    _need(rois_num is not None, "rois_num must be given, since tensors carry no LoD")
    levels = min_level, max_level, refer_level, refer_scale
    by_level, counts, restore = _C_ops.distribute_fpn_proposals(fpn_rois, rois_num, *levels, pixel_offset)
    return by_level, restore, counts


def generate_proposals(
    scores: Any,
    bbox_deltas: Any,
    img_size: Any,
    anchors: Any,
    variances: Any,
    pre_nms_top_n: int = 6000,
    post_nms_top_n: int = 1000,
    nms_thresh: float = 0.5,
    min_size: float = 0.1,
    eta: float = 1.0,
    pixel_offset: bool = False,
    return_rois_num: bool = False,
    name: str | None = None,
) -> Any:
    _need(return_rois_num, "return_rois_num must be True, since tensors carry no LoD")
    settings = pre_nms_top_n, post_nms_top_n, nms_thresh, min_size, eta, pixel_offset
    return _C_ops.generate_proposals(scores, bbox_deltas, img_size, anchors, variances, *settings)


def nms(
    boxes: Any,
    iou_threshold: float = 0.3,
    scores: Any = None,
    category_idxs: Any = None,
    categories: Sequence[int] | None = None,
    top_k: int | None = None,
) -> Any:
    """As in Paddle, `top_k` counts only together with categories."""
    if scores is None:
        return _C_ops.nms(boxes, iou_threshold)
    if category_idxs is None:
        return api(suppression.nms_by_score)(boxes, scores, iou_threshold)
    length = scores.shape[0]
    _need(top_k is None or length < 0 or top_k <= length, f"top_k {top_k} must not exceed the {length} boxes")
    _need(categories is not None, "category_idxs needs categories, the list of those that there are")
    most = -1 if top_k is None else top_k
    return api(suppression.nms_by_score)(boxes, scores, iou_threshold, category_idxs, categories, most)


def matrix_nms(
    bboxes: Any,
    scores: Any,
    score_threshold: float,
    post_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
    return_index: bool = False,
    return_rois_num: bool = True,
    name: str | None = None,
) -> Any:
    limits = score_threshold, nms_top_k, keep_top_k, post_threshold
    rows, index, each = _C_ops.matrix_nms(
        bboxes, scores, *limits, use_gaussian, gaussian_sigma, background_label, normalized
    )
    return rows, each if return_rois_num else None, index if return_index else None


def _bins(output_size: Any, boxes_num: Any) -> list[int]:
    if not isinstance(output_size, int | tuple | list):
        raise OperandTypeError(f"output_size must be an integer or two, got {output_size!r}")
    _need(boxes_num is not None, "boxes_num must be given, since tensors carry no LoD")
    return each_axis(output_size, 2, "output_size")


def roi_align(
    x: Any,
    boxes: Any,
    boxes_num: Any,
    output_size: Any,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = True,
    name: str | None = None,
) -> Any:
    return _C_ops.roi_align(
        x, boxes, boxes_num, *_bins(output_size, boxes_num), spatial_scale, sampling_ratio, aligned
    )


def roi_pool(
    x: Any, boxes: Any, boxes_num: Any, output_size: Any, spatial_scale: float = 1.0, name: str | None = None
) -> Any:
    return _C_ops.roi_pool(x, boxes, boxes_num, *_bins(output_size, boxes_num), spatial_scale)


def psroi_pool(
    x: Any, boxes: Any, boxes_num: Any, output_size: Any, spatial_scale: float = 1.0, name: str | None = None
) -> Any:
    bins = _bins(output_size, boxes_num)
    _need(x.ndim == 4, f"the input must have 4 axes, got shape {x.shape}")
    return _C_ops.psroi_pool(x, boxes, boxes_num, *bins, x.shape[1] // max(math.prod(bins), 1), spatial_scale)


class _FromBoxes(Layer):
    def __init__(self, output_size: Any, spatial_scale: float = 1.0) -> None:
        super().__init__()
        self._output_size, self._spatial_scale = output_size, spatial_scale

    def extra_repr(self) -> str:
        return f"output_size={self._output_size}, spatial_scale={self._spatial_scale}"


class RoIAlign(_FromBoxes):
    def forward(self, x: Any, boxes: Any, boxes_num: Any, aligned: bool = True) -> Any:
        return roi_align(x, boxes, boxes_num, self._output_size, self._spatial_scale, aligned=aligned)


class RoIPool(_FromBoxes):
    def forward(self, x: Any, boxes: Any, boxes_num: Any) -> Any:
        return roi_pool(x, boxes, boxes_num, self._output_size, self._spatial_scale)


class PSRoIPool(_FromBoxes):
    def forward(self, x: Any, boxes: Any, boxes_num: Any) -> Any:
        return psroi_pool(x, boxes, boxes_num, self._output_size, self._spatial_scale)


class DeformConv2D(Conv2D):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        deformable_groups: int = 1,
        groups: int = 1,
        weight_attr: Any = None,
        bias_attr: Any = None,
    ) -> None:
        geometry = kernel_size, stride, padding, dilation, groups
        super().__init__(in_channels, out_channels, *geometry, weight_attr=weight_attr, bias_attr=bias_attr)
        self._deformable_groups = deformable_groups

    def forward(self, x: Any, offset: Any, mask: Any = None) -> Any:
        geometry = self._stride, self._padding, self._dilation, self._deformable_groups, self._groups
        return deform_conv2d(x, offset, self.weight, self.bias, *geometry, mask)


class ConvNormActivation(Sequential):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = 3,
        stride: Any = 1,
        padding: Any = None,
        groups: int = 1,
        norm_layer: Any = nn.BatchNorm2D,
        activation_layer: Any = nn.ReLU,
        dilation: int = 1,
        bias: bool | None = None,
    ) -> None:
        padding = (kernel_size - 1) // 2 * dilation if padding is None else padding
        biased = norm_layer is None if bias is None else bias
        layers = [
            Conv2D(
                in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias_attr=biased
            )
        ]
        layers += [norm_layer(out_channels)] if norm_layer else []
        super().__init__(*layers, *([activation_layer()] if activation_layer else []))


__getattr__ = lazily(__name__)
