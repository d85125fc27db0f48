"""Cases of the detection and quantisation operators, as PIR saves them. Importing this adds them to the others.

Their legacy spellings are compared with Paddle through the samples in their definitions.
"""

from tests.oracle.cases import PIR, case, f, ints


def boxes_of(p, raw):
    """Four numbers in [0, 1) as a box of up to 30 by 30."""
    near, sides = p.split(raw, 2, -1)
    return p.concat([near * 20, near * 20 + sides * 10], -1)


def unit(*shape):
    return f(*shape, low=0, high=1)


def shares(p, *numbers):
    return p.to_tensor(numbers, "int32")


def add(name, function, *inputs):
    case(name, function, *inputs, formats=PIR)


for name, settings in {
    "limited": (0.3, 50, 20, 0.4, False, 1.0, 1),
    "unlimited": (0.5, -1, -1, 0.7, True, 0.9, -1),
    "nothing": (2.0, 50, 20, 0.4, True, 1.0, 0),
}.items():
    add(
        f"multiclass_nms_{name}",
        lambda p, x, scores, s=settings: p._C_ops.multiclass_nms3(boxes_of(p, x), scores, None, *s),
        unit("2", "90", 4),
        unit("2", 3, "90"),
    )
    add(
        f"multiclass_nms_of_regions_{name}",
        lambda p, x, scores, s=settings: p._C_ops.multiclass_nms3(
            boxes_of(p, x), scores, shares(p, 40, 0, 20), *s
        ),
        unit("60", 3, 4),
        unit("60", 3),
    )
for gaussian in (False, True):
    add(
        f"matrix_nms_{gaussian}",
        lambda p, x, scores, g=gaussian: p.vision.ops.matrix_nms(
            boxes_of(p, x), scores, 0.2, 0.4, 40, 30 if g else -1, g, normalized=g, return_index=True
        ),
        unit("2", "70", 4),
        unit("2", 3, "70"),
    )
    add(
        f"generate_proposals_{gaussian}",
        lambda p, scores, deltas, anchors, spread, size, g=gaussian: p.vision.ops.generate_proposals(
            scores, deltas, size, boxes_of(p, anchors), spread, 50, 20, 0.4, 3.0, 1.0, g, True
        ),
        *(unit("2", 3, "5", "6"), f("2", 12, "5", "6"), unit("5", "6", 3, 4), unit("5", "6", 3, 4)),
        f("2", 2, low=15, high=25),
    )
add("nms", lambda p, x, scores: p.vision.ops.nms(boxes_of(p, x), 0.2, scores), unit("80", 4), unit("80"))


def distributed(p, x):
    levels, restore, counts = p.vision.ops.distribute_fpn_proposals(
        boxes_of(p, x), 2, 6, 4, 6, rois_num=shares(p, 11, 19)
    )
    return *levels, restore, *counts


add("distribute_fpn_proposals", distributed, unit("30", 4))
for name, options in {
    "roi_align": {},
    "roi_align_unaligned": {"aligned": False},
    "roi_align_sampled": {"sampling_ratio": 3},
    "roi_pool": {},
    "psroi_pool": {},
}.items():
    add(
        name,
        lambda p, x, raw, name=name, options=options: getattr(p.vision.ops, "_".join(name.split("_")[:2]))(
            x, boxes_of(p, raw) - 4, shares(p, 5, 9), (2, 3), 0.7, **options
        ),
        f("2", 18, "13", "11"),
        unit("14", 4),
    )
add(
    "deformable_conv",
    lambda p, x, offset, weight, mask: [
        p.vision.ops.deform_conv2d(x, offset, weight, None, 2, 1, 1, 2, 2, given) for given in (mask, None)
    ],
    *(f("2", 4, 7, 5), f("2", 36, 4, 3), f(6, 2, 3, 3), unit("2", 18, 4, 3)),
)
add(
    "anchors",
    lambda p, x, image: [
        *p.vision.ops.prior_box(x, image, [4.0], [9.0], [2.0, 3.0], flip=True, clip=True),
        *p._C_ops.anchor_generator(x, [32.0, 48.0], [0.5, 2.0], [1.0] * 4, [8.0, 8.0], 0.5),
    ],
    *(f(1, 2, 3, 4), f(1, 3, 20, 30)),
)
add(
    "yolo_box",
    lambda p, x, size: p.vision.ops.yolo_box(x, size, [9, 13, 16, 30], 3, 0.4, 8, scale_x_y=1.05),
    *(f("2", 16, "4", "5"), ints("2", 2, low=30, high=60, dtype="int32")),
)
add(
    "box_coder",
    lambda p, priors, x: p.vision.ops.box_coder(
        boxes_of(p, priors), [0.1, 0.1, 0.2, 0.2], x, "decode_center_size"
    ),
    *(unit(7, 4), f("2", 7, 4)),
)
add("unique", lambda p, x: p.unique(x, True, True, True), ints("5", 6, high=12))
add("unique_rows", lambda p, x: p.unique(x, True, True, True, axis=0), ints("14", 3, high=2))


def quantized(p, x, scale):
    """Paddle's PIR `dequantize_linear` quantises again, so only its legacy form is an oracle."""
    unused = p.zeros_like(scale), p.ones([1]), p.ones([1])
    levels = p._C_ops.quantize_linear(x, scale, *unused, 1, 8, -128, 127, 0, True, False)[0]
    return levels, *p._C_ops.fake_channel_wise_quantize_dequantize_abs_max(x, 8, 1, 0)


add("quantized", quantized, f("3", 4, 5), f(4, low=1, high=3))
