"""The models of the zoo, by the library that holds their source, and their inputs."""

import time
from typing import NamedTuple

import numpy as np

from benchmarks.workloads import ROOT

FOLDER, SOURCES = ROOT / "build" / "zoo", ROOT / "build" / "sources"


class Entry(NamedTuple):
    library: str
    arguments: tuple
    shape: tuple
    """Of the first input. A negative size is left open in the export."""
    options: dict

    @property
    def detects(self):
        return self.library == "detection"

    def forms(self, name):
        """The whole model's files and, for a detector, those that end before its top-k or NMS."""
        return [name, f"{name}.raw"] if self.detects else [name]

    def declared(self):
        return [None if size < 0 else size for size in self.shape]

    def inputs(self):
        shape, random = tuple(map(abs, self.shape)), np.random.default_rng(0)
        if self.library == "nlp":
            return {"x": random.integers(1, 8000, shape)}
        image = random.standard_normal(shape, np.float32)
        if not self.detects:
            return {"x": image}
        sizes = np.tile(np.float32(shape[2:]), (shape[0], 1))
        return {"image": image, "im_shape": sizes, "scale_factor": np.full_like(sizes, 0.75)}


def median_seconds(run, budget):
    """Of calls after a first one, for that many seconds."""
    run()
    stamps = [time.perf_counter()]
    while stamps[-1] < stamps[0] + budget:
        run()
        stamps.append(time.perf_counter())
    return float(np.median(np.diff(stamps)))


def entry(library, shape, *arguments, **options):
    return Entry(library, arguments, shape, options)


def blocks(before, *stages):
    """PaddleX's table of a backbone, from each stage's width and its blocks' windows, strides and gates."""
    widths = [before, *(width for width, _ in stages)]
    return [
        [
            [window, width if at else first, width, stride, gated]
            for at, (window, stride, gated) in enumerate(rows)
        ]
        for first, (width, rows) in zip(widths, stages, strict=False)
    ]


# PaddleX reads these from the published model's folder, and its defaults are those of another model. The sizes
# are from PaddleOCR's PP-OCRv5_mobile_rec.yml and PP-OCRv6_tiny_rec.yml, and the backbones that they name.
SAME, GATED, SHORTER, WIDE = (3, 1, False), (3, 1, True), (3, [2, 1], False), (5, 1, False)
MOBILE_READER = {
    "scale": 0.95,
    "divisor": 16,
    "block_configs": blocks(
        16,
        (32, [SAME]),
        (64, [SAME, SAME]),
        (128, [SHORTER, SAME]),
        (256, [(3, [1, 2], False), *[WIDE] * 4]),
        (512, [(5, [2, 1], True), (5, 1, True), (5, [2, 1], False), WIDE]),
    ),
}
TINY_READER = {
    "stem_type": "small",
    "stem_channels": [3, 24, 48],
    "block_configs": blocks(
        48, (48, [GATED]), (48, [SAME]), (96, [SHORTER, GATED, SAME]), (160, [SHORTER, GATED, SAME, SAME])
    ),
}
PAGE, LINES, PHOTO, STREET = (-1, 3, -480, -640), (-6, 3, 48, -320), (-1, 3, 224, 224), (-1, 3, -512, -512)
MODELS = {
    "ocr5_mobile_det": entry("paddlex", PAGE, "text_detection", "pp_ocrv5_mobile_det", "PPOCRV5MobileDet"),
    "ocr5_server_det": entry("paddlex", PAGE, "text_detection", "pp_ocrv5_server_det", "PPOCRV5ServerDet"),
    "ocr6_small_det": entry("paddlex", PAGE, "text_detection", "pp_ocrv6_small_det", "PPOCRV6SmallDet"),
    "ocr6_medium_det": entry("paddlex", PAGE, "text_detection", "pp_ocrv6_medium_det", "PPOCRV6MediumDet"),
    "ocr5_mobile_rec": entry(
        "paddlex",
        LINES,
        "text_recognition",
        "pp_ocrv5_mobile_rec",
        "PPOCRV5MobileRec",
        backbone_config=MOBILE_READER,
    ),
    "ocr5_server_rec": entry("paddlex", LINES, "text_recognition", "pp_ocrv5_server_rec", "PPOCRV5ServerRec"),
    "ocr6_small_rec": entry("paddlex", LINES, "text_recognition", "pp_ocrv6_small_rec", "PPOCRV6SmallRec"),
    "ocr6_tiny_rec": entry(
        "paddlex",
        LINES,
        "text_recognition",
        "pp_ocrv6_tiny_rec",
        "PPOCRV6TinyRec",
        backbone_config=TINY_READER,
        hidden_size=80,
    ),
    "slanet": entry("paddlex", (-1, 3, -488, -488), "table_structure_recognition", "slanet", "SLANet"),
    "picodet": entry("detection", (-1, 3, 320, 320), "picodet/picodet_s_320_coco_lcnet"),
    "ppyoloe": entry("detection", (-1, 3, 640, 640), "ppyoloe/ppyoloe_plus_crn_s_80e_coco"),
    "rtdetr": entry("detection", (-1, 3, 640, 640), "rtdetr/rtdetr_r18vd_6x_coco"),
    "yolov3": entry("detection", (-1, 3, 608, 608), "yolov3/yolov3_mobilenet_v1_270e_coco"),
    "ssd": entry("detection", (-1, 3, 300, 300), "ssd/ssd_mobilenet_v1_300_120e_voc"),
    "faster_rcnn": entry("detection", (-1, 3, -320, -416), "faster_rcnn/faster_rcnn_r34_fpn_1x_coco"),
    "mask_rcnn": entry("detection", (-1, 3, -256, -320), "mask_rcnn/mask_rcnn_r50_fpn_1x_coco"),
    "pp_liteseg": entry("seg", STREET, "PPLiteSeg", "STDC1"),
    "bisenet": entry("seg", STREET, "BiSeNetV2"),
    "segformer": entry("seg", STREET, "SegFormer", "MixVisionTransformer_B0", embedding_dim=256),
    "ocrnet": entry("seg", (-1, 3, -256, -256), "OCRNet", "HRNet_W18", backbone_indices=[0]),
    "swin": entry("clas", PHOTO, "SwinTransformer_tiny_patch4_window7_224"),
    "pp_lcnet": entry("clas", PHOTO, "PPLCNet_x1_0"),
    "pp_hgnet_v2": entry("clas", PHOTO, "PPHGNetV2_B0"),
    "convnext": entry("clas", PHOTO, "ConvNeXt_tiny"),
    "efficientnet": entry("clas", PHOTO, "EfficientNetB0"),
    "mobilevit": entry("clas", (-1, 3, 256, 256), "MobileViT_XS"),
    "ernie": entry(
        "nlp",
        (-2, -128),
        "ernie",
        "ErnieForSequenceClassification",
        num_hidden_layers=6,
        vocab_size=40000,
        use_task_id=True,
        num_labels=15,
    ),
}
