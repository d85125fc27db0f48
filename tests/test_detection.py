"""The detection operators: their API against real Paddle, and their kernels between guard pages."""

import numpy as np
import pytest

from oarlock.errors import OutOfRangeError
from oarlock.ops import regions
from oarlock.ops.counted import positions
from oarlock.ops.reshaping import expand, unsqueeze
from oarlock.ops.suppression import decay, multiclass_nms, survivors
from tests import parity
from tests.graphs import check, model, noise

BOXES = "t(np.concatenate([arr({0}, 2, low=0, high=5), arr({0}, 2, low=5, high=11)], -1))".format
TRUTH = "c(2, 3, 4, low=0.1, high=0.9) * t([[1.0], [0.5], [0.0]]), i(2, 3, high=3, dtype='int32')"
SPLIT = "t([2, 4], 'int32')"
ANCHORS = "'anchor_sizes', [32.0], 'aspect_ratios', [0.5, 2.0], 'variances', [1.0] * 4"
LEVELS = "'min_level', 2, 'max_level', 4, 'refer_level', 3, 'refer_scale', 5, 'pixel_offset', False"
LIMITS = "'score_threshold', 0.1, 'nms_top_k', 9, 'keep_top_k', 6"

test_vision_ops = parity.test_of(
    f"""
    paddle.vision.ops.roi_align(f(2, 3, 9, 8), {BOXES(6)}, {SPLIT}, (2, 3), 0.8)
    paddle.vision.ops.RoIAlign(2, 0.5)(f(2, 3, 9, 8), {BOXES(6)}, {SPLIT}, aligned=False)
    paddle.vision.ops.roi_align(c(2, 3, 9, 8), {BOXES(6)}, None, 2)  # raises
    paddle.vision.ops.roi_pool(f(2, 3, 9, 8), {BOXES(6)}, {SPLIT}, (2, 3))
    paddle.vision.ops.RoIPool(3, 0.7)(f(2, 3, 9, 8), {BOXES(6)}, {SPLIT})
    paddle.vision.ops.PSRoIPool(2)(f(2, 8, 9, 8), {BOXES(6)}, {SPLIT})
    paddle.vision.ops.deform_conv2d(f(2, 4, 5, 5), f(2, 18, 5, 5), f(6, 2, 3, 3), f(6),
        1, 1, groups=2, mask=f(2, 9, 5, 5))
    paddle.seed(1); paddle.vision.ops.DeformConv2D(4, 6, 2, 2, 0, 1, 2)(f(1, 4, 4, 6), f(1, 16, 2, 3))  # eager
    paddle.seed(1); paddle.vision.ops.ConvNormActivation(2, 3, 3, 2)(c(2, 2, 5, 5))  # eager, nograd
    paddle.vision.ops.yolo_box(c(2, 16, 3, 3), i(2, 2, low=30, high=60, dtype='int32'),
        [5, 7, 9, 4], 2, 0.3, 8, iou_aware=True)
    paddle.vision.ops.yolo_loss(f(2, 16, 6, 6), {TRUTH}, [2, 3, 9, 7, 14, 20], [1, 2], 3, 0.2, 8)
    paddle.vision.ops.yolo_loss(f(2, 8, 5, 5), {TRUTH}, [9, 7, 14, 20], [1], 3, 0.3, 8,
        c(2, 3, low=0, high=1), False, scale_x_y=1.2)
    paddle.vision.ops.yolo_loss(c(2, 8, 1, 1), {TRUTH}, [9, 7], [0], 3, 0.3, 32, c(2, 3, low=0, high=1))
    paddle.vision.ops.yolo_loss(c(2, 9, 5, 5), {TRUTH}, [9, 7], [0], 3, 0.3, 8)  # raises
    paddle.vision.ops.read_file("LICENSE")  # eager
    paddle.vision.ops.prior_box(c(1, 2, 3, 4), c(1, 3, 9, 12), 2, [4], 2,
        steps=[3, 2], min_max_aspect_ratios_order=True)
    paddle.vision.ops.prior_box(c(1, 2, 3, 4), c(1, 3, 9, 12), 2, steps=3)  # raises
    paddle.vision.ops.box_coder({BOXES(4)}, c(4, 4, low=1), {BOXES(3)})
    paddle.vision.ops.box_coder({BOXES(4)}, [1, 1, 2, 2], c(4, 3, 4), 'decode_center_size', False, 1)
    paddle.vision.ops.box_coder({BOXES(4)}, 1.0, {BOXES(3)})  # raises
    paddle.vision.ops.nms({BOXES(30)}, 0.5)
    paddle.vision.ops.nms({BOXES(30)}, 0.5, c(30))
    paddle.vision.ops.nms({BOXES(30)}, 0.5, c(30), i(30, high=4), [0, 1, 3])
    paddle.vision.ops.nms({BOXES(30)}, 0.5, c(30), i(30, high=3), [0, 1, 2], 5)
    paddle.vision.ops.nms({BOXES(3)}, 0.5, c(3), i(3, high=3))  # raises
    paddle.vision.ops.matrix_nms({BOXES("2, 9")}, c(2, 3, 9), 0.1, 0.2, 5, 7)
    paddle.vision.ops.distribute_fpn_proposals({BOXES(6)}, 2, 5, 4, 6, rois_num={SPLIT})
    paddle.vision.ops.generate_proposals(c(2, 2, 3, 3), c(2, 8, 3, 3), c(2, 2, low=8, high=12),
        {BOXES("3, 3, 2")}, c(3, 3, 2, 4, low=0, high=1), return_rois_num=True)
    paddle._C_ops.argsort(f(3, 5), 0, True, False)
    paddle._C_ops.multiclass_nms3({BOXES("2, 9")}, c(2, 3, 9), None, 0.1, 5, 7, 0.5, True, 1.0, 2)
    paddle._legacy_C_ops.argsort(f(3, 5), 'axis', 0, 'descending', True)
    paddle._legacy_C_ops.anchor_generator(c(1, 2, 3, 4), {ANCHORS}, 'stride', [8.0, 8.0], 'offset', 0.5)
    paddle._legacy_C_ops.box_coder({BOXES(4)}, None, {BOXES(3)}, 'variance', [1.0, 1.0, 2.0, 2.0])
    paddle._legacy_C_ops.distribute_fpn_proposals({BOXES(6)}, {SPLIT}, 3, 3, {LEVELS})
    paddle._legacy_C_ops.matrix_nms({BOXES("2, 9")}, c(2, 3, 9), {LIMITS}, 'post_threshold', 0.2)
    paddle._legacy_C_ops.multiclass_nms3({BOXES("2, 9")}, c(2, 3, 9), None, {LIMITS})
    """,
    modes="eager static",
)


def boxes(count, dtype="float32"):
    near = np.abs(noise(1, count, 2, dtype=dtype))
    return np.concatenate([near, near + np.abs(noise(1, count, 2, dtype=dtype, seed=1))], -1)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_suppression_stays_in_bounds_and_matches_the_reference(target, dtype):
    def function(corners, scores):
        corners = expand(unsqueeze(corners, 1), (*scores.shape, 4))
        return (
            survivors(corners, scores, 0.7, -1.0, 40, 20, 0.95),
            survivors(corners, scores, 0.1, wary=False, pixel=True),
            decay.bind(corners, scores, candidates=scores.shape[2], least=-1.0, pixel=0, sigma=None),
            *positions.bind_all(regions.reshape.to(scores > 0, (scores.size,))),
        )

    feeds = [[boxes(count, dtype), noise(1, 3, count, dtype=dtype)] for count in (0, 1, 15, 16, 17, 33, 70)]
    for corners, scores in feeds[4:]:
        # Ties, scores that are no numbers, and boxes with no area.
        scores[..., :6], scores[..., 7], corners[:, 3:5] = 0.5, np.nan, 1
    kernels = check(function, [((1, None, 4), dtype), ((1, 3, None), dtype)], feeds, target, results=5)
    assert {"Suppress", "Decay", "Positions"} <= set(kernels)


def test_regions_stay_in_bounds_whatever_the_boxes(target):
    def function(x, corners, counts):
        bins = regions.roi_align(x, corners, counts, 2, 3, aligned=True)
        _, found, images = bins.node.inputs
        return (
            bins,
            regions.align.bind(bins, found, images, shape=x.shape, ratio=2, back=True),
            regions.roi_pool(x, corners, counts, 2, 3)[0],
        )

    wild = [[-50, -50, 90, 90], [3, 3, 1, 1], [0, 0, 1e30, 1e30], [-1e30, 0, 4, 4], [0, np.nan, 3, np.inf]]
    corners = np.float32([*boxes(4)[0] * 3, *wild])
    feeds = [[noise(2, channels, 5, 6), corners, np.int32([3, 6])] for channels in (1, 16, 67)]
    types = [(2, None, None, None), (None, 4), ((2,), "int32")]
    assert {"Align", "Peaks"} <= set(check(function, types, feeds, target, results=3))


def test_suppression_runs_once():
    def function(corners, scores):
        return multiclass_nms(corners, scores, keep_top_k=5)

    feeds = {"x0": boxes(20), "x1": noise(1, 3, 20)}
    steps = model(function, (None, 20, 4), (None, 3, 20), results=3).profile(feeds, runs=1).steps
    assert [step.kernel for step in steps].count("Suppress") == 1


@pytest.mark.parametrize("place", ["reference", "cpu"])
def test_more_boxes_than_the_images_own_is_an_error(place):
    aligned = model(regions.roi_align, (2, 3, 5, 6), (4, 4), ((2,), "int32"), place=place)
    with pytest.raises(OutOfRangeError, match="index 2 is out of range"):
        aligned(noise(2, 3, 5, 6), boxes(4)[0], np.int32([1, 2]))
